//! Keeps JSON valid: a value ends with its string, and a list or number of secrets keeps its shape.

use std::ops::Range;

use memchr::{memchr, memchr2};

use super::text::{byte, byte_before, has, is_blank, is_one_of, quoted, run_end, run_start};
use super::value_shapes::{is_generated, is_message};
use super::{Confidence, Found, Rule, Span, Value};

/// A list of secrets that is never closed ends after this many lines.
const MAX_LIST_LINES: u16 = 1000;

/// One JSON string.
pub struct Text {
    pub inside: Range<usize>,
    /// A member's value or a sentence, rather than a key or one word of a command.
    pub is_prose: bool,
}

/// Lists the strings of the JSON that starts at the line's first quote, as far as it is well formed.
pub fn strings(line: &[u8], strings: &mut Vec<Text>) {
    strings.clear();
    let Some(mut at) = memchr(b'"', line) else { return };
    let mut before = byte_before(line, run_start(line, at, is_blank));
    if !matches!(before, b'{' | b'[' | b'\n') {
        return;
    }
    while byte(line, at) == b'"' {
        let mut end = at + 1;
        loop {
            let Some(offset) = memchr2(b'"', b'\\', line.get(end..).unwrap_or_default()) else { return };
            end += offset;
            if line[end] == b'"' {
                break;
            }
            end += 2;
        }
        let after = byte(line, run_end(line, end + 1, is_blank));
        if !matches!(after, b':' | b',' | b']' | b'}' | b'\n') {
            return;
        }
        let is_prose = after != b':' && (before == b':' || memchr2(b' ', b'\\', &line[at..end]).is_some());
        strings.push(Text { inside: at + 1..end, is_prose });
        at = run_end(line, end + 1, |byte| {
            matches!(
                byte,
                b'0'..=b'9' | b'[' | b']' | b'{' | b'}' | b',' | b':' | b'.' | b'+' | b'-' | b' ' | b'\t'
            ) || b"truefalsnE".contains(&byte)
        });
        before = byte_before(line, run_start(line, at, is_blank));
    }
}

/// The parts of a string between its written-out line ends.
pub fn lines(line: &[u8], inside: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let (line, mut start) = (&line[..inside.end], inside.start);
    std::iter::from_fn(move || {
        let mut end = start;
        loop {
            end += memchr(b'\\', line.get(end..)?).unwrap_or(line.len() - end);
            if matches!(byte(line, end + 1), b'n' | b'r' | b'\n') {
                return Some(std::mem::replace(&mut start, end + 2)..end);
            }
            end += 2;
        }
    })
}

/// Trims a span to the string in which it starts, and to whole escapes. Says whether any of it is left.
pub fn keep_within_string(span: &mut Span, line: &[u8], strings: &[Text]) -> bool {
    let index = strings.partition_point(|string| string.inside.end < span.start);
    let Some(Text { inside, .. }) = strings.get(index).filter(|it| it.inside.start <= span.start) else {
        return true;
    };
    let is_escaped = |at: usize| (at - run_start(line, at, |byte| byte == b'\\')) % 2 == 1;
    let escape_around = |at: usize| {
        let start = (at.saturating_sub(5).max(inside.start)..at)
            .rfind(|&it| line[it] == b'\\' && is_escaped(it + 1))?;
        let end = start + if line[start + 1] == b'u' { 6 } else { 2 };
        (end > at).then_some(start..end.min(inside.end))
    };
    span.end = span.end.min(inside.end);
    span.start = escape_around(span.start).map_or(span.start, |escape| escape.start);
    span.end = escape_around(span.end).map_or(span.end, |escape| escape.start);
    span.start < span.end
}

/// Where the JSON number at `start` ends, if it is one.
pub fn number_end(line: &[u8], start: usize) -> Option<usize> {
    let end = run_end(line, start, |byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    let is_number = matches!(byte(line, start), b'0'..=b'9' | b'-');
    (is_number && matches!(byte(line, end), b',' | b'}' | b']' | b' ' | b'\t' | b'\n')).then_some(end)
}

/// A list or object of secrets that goes on in the next line.
#[derive(Clone, Copy, Default)]
pub struct SecretList {
    open_brackets: usize,
    lines_left: u16,
}

/// Masks the number at `start`, or each string and number in the list or object there. Gives its end.
pub fn secret_value(line: &[u8], start: usize, backslashes: usize, found: &mut Found) -> usize {
    let (end, open_brackets) = mask_values(line, start, backslashes, 0, found);
    if open_brackets > 0 {
        found.context.list = SecretList { open_brackets, lines_left: MAX_LIST_LINES };
    }
    end
}

pub fn continue_list(line: &[u8], found: &mut Found) {
    let SecretList { open_brackets, lines_left } = std::mem::take(&mut found.context.list);
    if lines_left == 0 {
        return;
    }
    // Only lines that look like the list's own are masked, or an opening bracket could hide a whole log.
    let start = run_end(line, 0, is_blank);
    let is_member = matches!(byte(line, start), b'"' | b'\'' | b'[' | b']' | b'{' | b'}')
        || number_end(line, start).is_some()
        || ["true", "false", "null"].iter().any(|word| has(line, start, word));
    if is_member && (start > 0 || line.len() <= 2 || line[0] == b'"') {
        let (_, open_brackets) = mask_values(line, start, 0, open_brackets, found);
        let lines_left = if open_brackets > 0 { lines_left - 1 } else { 0 };
        found.context.list = SecretList { open_brackets, lines_left };
    }
}

/// An object under a secret's name also holds descriptions, so only a generated value is a confident hit.
fn mask_member(line: &[u8], range: Range<usize>, found: &mut Found) {
    let text = &line[range.clone()];
    let is_time_or_url = matches!(text, [b'1' | b'2', _, _, _, b'-', ..]) || has(text, 0, "http");
    if found.is_literal(text) && !is_message(text) {
        let is_confident = is_generated(text) && !is_time_or_url;
        found.add_secret(
            Rule::Secret,
            range,
            if is_confident { Confidence::Token } else { Confidence::Tentative },
        );
    }
}

/// Goes on until no bracket is open. Gives where it stopped, and how many are open at the line's end.
fn mask_values(
    line: &[u8],
    mut at: usize,
    backslashes: usize,
    mut open: usize,
    found: &mut Found,
) -> (usize, usize) {
    while at < line.len() {
        if let Some(inside) = quoted(line, at) {
            at = inside.end + (inside.start - at);
            let next = run_end(line, at, is_blank);
            if byte(line, next) != b':' && !has(line, next, "=>") {
                mask_member(line, inside, found);
            }
        } else if let Some(end) = number_end(line, at) {
            let confidence = if open == 0 { Confidence::Token } else { Confidence::Tentative };
            found.spans.push(Span {
                value: Value::Number(backslashes as u8),
                ..Span::new(Rule::Secret, at..end, confidence)
            });
            at = end;
        } else if line[at].is_ascii_alphanumeric() || line[at] == b'-' {
            let end = run_end(line, at, |byte| !b",]} \t\"".contains(&byte));
            if !found.context.source.is_source() && !is_one_of(&line[at..end], "true false null none") {
                mask_member(line, at..end, found);
            }
            at = end;
        } else {
            match line[at] {
                b'[' | b'{' => open += 1,
                b']' | b'}' => open = open.saturating_sub(1),
                _ => {}
            }
            at += 1;
        }
        if open == 0 {
            break;
        }
    }
    (at, open)
}
