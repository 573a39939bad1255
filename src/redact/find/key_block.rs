//! Private key blocks.
//!
//! Only what looks like a key's body is masked. Were everything masked up to the closing marker,
//! anyone who can get an opening marker into a log could hide the rest of it.

use memchr::memmem;

use super::text::{byte_before, has, run_end, run_start};
use super::{Found, Rule};

/// Other programs' lines may fall between those of a key.
const MAX_OTHER_LINES: u8 = 20;
/// A base64 run this long is no ordinary word.
const BODY_LENGTH: usize = 24;
/// The widths of a full line in PEM and in OpenSSH's format.
const BODY_WIDTHS: [usize; 2] = [64, 70];

#[derive(Clone, Copy, Default)]
pub struct KeyBlock {
    /// How many more lines without a body the open block outlasts; 0 outside a block.
    remaining_other_lines: u8,
    /// After a full line of the body comes another, or the short last one.
    expects_body: bool,
    /// Within a certificate or another block that is no secret, and whose lines look the same.
    is_public: bool,
    /// Where the body started in the line before, if it had no opening marker.
    column: Option<usize>,
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=')
}

/// Where the next marker with this first word (`BEGIN` or `END`) starts and ends.
fn marker(line: &[u8], from: usize, word: &str) -> Option<(usize, usize)> {
    // `Y` is rare, so most lines are turned away at the speed of memchr.
    memchr::memchr_iter(b'Y', &line[from..]).map(|at| from + at + 1).find_map(|key_end| {
        line[..key_end].ends_with(b"PRIVATE KEY").then_some(())?;
        let reach = key_end.saturating_sub(40).max(from);
        let start = reach + memmem::rfind(&line[reach..key_end], word.as_bytes())?;
        let end = key_end + if has(line, key_end, " BLOCK") { 6 } else { 0 };
        let is_dash = |byte| byte == b'-';
        let is_one_marker = !line[start..key_end].contains(&b'-');
        is_one_marker.then(|| (run_start(line, start, is_dash), run_end(line, end, is_dash)))
    })
}

pub fn find(line: &[u8], found: &mut Found) {
    let mut block = found.context.key_block;
    block.find(line, found);
    found.context.key_block = block;
}

/// Whether `text` is one marker and nothing else.
pub fn is_marker(text: &[u8]) -> bool {
    ["BEGIN ", "END "].iter().any(|word| marker(text, 0, word) == Some((0, text.len())))
}

impl KeyBlock {
    fn find(&mut self, line: &[u8], found: &mut Found) {
        let mut from = 0;
        if self.remaining_other_lines > 0 {
            from = self.continue_block(line, found);
        } else {
            self.find_bare_body(line.trim_ascii_end(), found);
        }
        while let Some((start, body)) = marker(line, from, "BEGIN ") {
            let closing = marker(line, body, "END ");
            // A program that only names the marker goes on with code, where a key goes on with its body.
            let has_body =
                || line[body..].split(|&byte| !is_base64(byte)).any(|run| run.len() >= BODY_LENGTH);
            if found.context.source.is_source() && body < line.len() && closing.is_none() && !has_body() {
                *self = Self { remaining_other_lines: MAX_OTHER_LINES, ..Self::default() };
                return;
            }
            from = closing.map_or(line.len(), |(_, end)| end);
            found.text(Rule::PrivateKey, start..from);
            let remaining_other_lines = if closing.is_some() { 0 } else { MAX_OTHER_LINES };
            *self = Self { remaining_other_lines, expects_body: true, ..Self::default() };
        }
    }

    /// `tail` and `grep` show a body without its opening marker. Its lines are known by their width.
    fn find_bare_body(&mut self, line: &[u8], found: &mut Found) {
        let column = self.column.take();
        if line.ends_with(b"-----") {
            self.is_public = memmem::find(line, b"-----BEGIN ").is_some();
            return;
        }
        let is_full_width = line.len() >= BODY_WIDTHS[0]
            && line[line.len() - BODY_WIDTHS[0]..].iter().all(|&it| is_base64(it));
        if !is_full_width && column.is_none() {
            self.is_public = false;
            return;
        }
        let start = run_start(line, line.len(), is_base64);
        let body = &line[start..];
        let share = |is_of_case: fn(&u8) -> bool| {
            body.iter().filter(|byte| is_of_case(byte)).count() * 100 / body.len()
        };
        let is_full = BODY_WIDTHS.contains(&body.len())
            && matches!(byte_before(line, start), b'\n' | b' ' | b'\t' | b':')
            && share(u8::is_ascii_uppercase) >= 15
            && share(u8::is_ascii_lowercase) >= 5;
        let is_last = column == Some(start) && (start == 0 || body.len().is_multiple_of(4));
        if !self.is_public && (is_full || is_last) {
            found.text(Rule::PrivateKey, start..line.len());
            self.column = is_full.then_some(start);
        }
    }

    /// Gives the position at which the block ended, or 0.
    fn continue_block(&mut self, line: &[u8], found: &mut Found) -> usize {
        if let Some((start, end)) = marker(line, 0, "END ") {
            let opening = marker(line, 0, "BEGIN ").map_or(start, |(opening, _)| opening.min(start));
            found.text(Rule::PrivateKey, run_start(line, opening, is_base64)..end);
            *self = Self::default();
            return end;
        }
        let mut has_body = false;
        let mut start = 0;
        let last_end = run_start(line, line.len(), |byte| !is_base64(byte));
        while start < last_end {
            let mut end = run_end(line, start, is_base64);
            // In source code, each line of the body ends in a written-out `\n`.
            let is_last = end == last_end || (end + 2 == last_end && has(line, end, "\\n"));
            if end - start >= BODY_LENGTH || (is_last && (start == 0 || self.expects_body)) {
                has_body |= end - start >= BODY_LENGTH || start == 0;
                end = if is_last { last_end } else { end };
                found.text(Rule::PrivateKey, start..end);
            }
            start = end + 1;
        }
        self.remaining_other_lines = if has_body { MAX_OTHER_LINES } else { self.remaining_other_lines - 1 };
        self.expects_body = has_body || (self.expects_body && line.is_empty());
        0
    }
}
