//! Redis prints a setting's name on one line and its value on the next.

use std::ops::Range;

use super::Found;
use super::text::{has, is_blank, is_one_of, quoted, run_end};

pub const SECRET_SETTINGS: &str =
    "requirepass masterauth primaryauth tls-key-file-pass tls-client-key-file-pass";

/// The text of an array element, and its 1-based index where `redis-cli` prints one: `2) "value"`.
fn parse_element(line: &[u8]) -> (Range<usize>, Option<&[u8]>) {
    let start = run_end(line, 0, is_blank);
    let digits_end = run_end(line, start, |byte| byte.is_ascii_digit());
    match quoted(line, digits_end + 2).filter(|_| digits_end > start && has(line, digits_end, ") ")) {
        Some(text) => (text, Some(&line[start..digits_end])),
        None => (0..line.len(), None),
    }
}

/// Notes that the next line is a password, if the secret's name at `name` is a whole element.
/// A word list has `password` alone on a line too, so without an index only Redis's own settings count.
pub fn detect_key(line: &[u8], name: &Range<usize>, is_password: bool, found: &mut Found) {
    if line.len() - name.end <= 1 {
        let (text, index) = parse_element(line);
        let is_key_position = index.and_then(<[u8]>::last).is_some_and(|digit| digit % 2 == 1);
        found.context.expects_reply_value |=
            text == *name && (is_one_of(&line[text], SECRET_SETTINGS) || is_password && is_key_position);
    }
}

pub fn find_value(line: &[u8], found: &mut Found) {
    // The wire protocol puts the value's length first.
    found.context.expects_reply_value = matches!(line, [b'$', length @ ..] if (1..=3).contains(&length.len()) && length.iter().all(u8::is_ascii_digit));
    if !found.context.expects_reply_value {
        found.password(line, parse_element(line).0);
    }
}
