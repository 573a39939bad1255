//! From lines to records: JSON and XML may spread one event over many lines, or put many events on one.

use memchr::memmem;

use crate::redact::find::quoted;

/// An object that is longer than this is given up on, and its lines count as not understood.
const MAX_RECORD_BYTES: usize = 256 << 10;

/// One event's text.
pub struct Record<'a> {
    /// The line to quote for it.
    pub number: u64,
    pub text: &'a [u8],
    /// For how many of the file's lines it accounts.
    pub lines: u64,
}

impl Record<'_> {
    /// Whether it is only the punctuation or the XML wrapper around events.
    pub fn is_structure(&self) -> bool {
        let text = self.text.trim_ascii();
        let is_declaration =
            text.starts_with(b"<?xml ") && text.iter().filter(|byte| **byte == b'<').count() == 1;
        is_declaration
            || matches!(text, b"<Events>" | b"</Events>")
            || text.iter().all(|byte| b"[]{}, ".contains(byte))
    }
}

/// The indented object or element that is being read, if any.
#[derive(Default)]
pub struct Grouping {
    text: Vec<u8>,
    first: u64,
    depth: isize,
    is_xml: bool,
}

/// The places of the braces outside strings, each with what it does to the depth.
fn braces(line: &[u8]) -> impl Iterator<Item = (usize, isize)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            at += memchr::memchr3(b'{', b'}', b'"', line.get(at..)?)?;
            if line[at] == b'"' {
                at = quoted(line, at)?.end + 1;
            } else {
                at += 1;
                return Some((at - 1, if line[at - 1] == b'{' { 1 } else { -1 }));
            }
        }
    })
}

impl Grouping {
    pub fn add(&mut self, number: u64, line: &[u8], mut visit: impl FnMut(Record)) {
        let trimmed = line.trim_ascii();
        let opens_event = trimmed.starts_with(b"<Event ") || trimmed.starts_with(b"<Event>");
        let closes_event = || trimmed.ends_with(b"</Event>") || trimmed.ends_with(b"</Events>");
        // An element that is never closed must not swallow the lines after it.
        let is_in_element = || trimmed.starts_with(b"<") || line.first().is_none_or(u8::is_ascii_whitespace);
        if self.depth > 0
            && (opens_event || self.is_xml && (!is_in_element() || self.text.len() > MAX_RECORD_BYTES))
        {
            self.finish(&mut visit);
        }
        if opens_event && !closes_event() {
            (self.first, self.depth, self.is_xml) = (number, 1, true);
        }
        if self.is_xml {
            self.text.extend_from_slice(trimmed);
            if closes_event() {
                split(Record { number: self.first, text: &self.text, lines: number - self.first + 1 }, visit);
                *self = Self::default();
            }
            return;
        }
        let is_member =
            matches!(trimmed.first(), Some(b'"' | b'{' | b'}' | b'[' | b']' | b'0'..=b'9' | b'n' | b'-'))
                && (line[0].is_ascii_whitespace() || trimmed.len() <= 2);
        if self.depth > 0 && (!is_member || self.text.len() > MAX_RECORD_BYTES) {
            self.finish(&mut visit);
        }
        if self.depth > 0 || matches!(trimmed, b"{" | b"[{") {
            if self.depth == 0 {
                self.first = number;
            }
            self.text.extend_from_slice(trimmed);
            self.depth += braces(trimmed).map(|(_, step)| step).sum::<isize>();
            if self.depth <= 0 {
                // The first line is a brace alone, which shows nothing.
                split(
                    Record { number: self.first + 1, text: &self.text, lines: number - self.first + 1 },
                    visit,
                );
                *self = Self::default();
            }
        } else {
            split(Record { number, text: line, lines: 1 }, visit);
        }
    }

    /// Hands over an object that was never closed. It may hold many events, so its lines do not count.
    pub fn finish(&mut self, visit: impl FnMut(Record)) {
        let Self { text, first, depth, .. } = std::mem::take(self);
        if depth > 0 {
            split(Record { number: first, text: &text, lines: 0 }, visit);
        }
    }
}

/// Takes apart `[{...},{...}]`, `{"events":[{...},{...}]}` and `<Event>...</Event><Event>...`.
fn split(Record { number, text, mut lines }: Record, mut visit: impl FnMut(Record)) {
    let mut part = |text| visit(Record { number, text, lines: std::mem::take(&mut lines) });
    let opening = match text.first() {
        Some(b'[') => Some(1),
        Some(b'{') => quoted(text, 1).and_then(|name| {
            let list = text.get(name.end + 1..)?.strip_prefix(b":")?.trim_ascii_start().strip_prefix(b"[")?;
            let is_only_member = text.trim_ascii_end().ends_with(b"]}");
            is_only_member.then_some(text.len() - list.len())
        }),
        _ => None,
    };
    let mut rest = text;
    if let Some(list) = opening.map(|at| &text[at..]).filter(|list| list.trim_ascii_start().starts_with(b"{"))
    {
        let (mut depth, mut start) = (0, 0);
        for (at, step) in braces(list) {
            start = if depth == 0 { at } else { start };
            depth += step;
            if depth == 0 {
                part(&list[start..=at]);
                rest = &list[at + 1..];
            }
        }
    } else if text.starts_with(b"<") {
        while let Some(end) = memmem::find(rest, b"</Event>") {
            let (event, after) = rest.split_at(end + "</Event>".len());
            part(event);
            rest = after;
        }
    }
    part(rest);
}
