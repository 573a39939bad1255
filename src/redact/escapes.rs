//! Removes terminal escape codes, which can split a secret in two: `grep --color` does just that.

use memchr::{memchr2, memrchr};

use super::{journal, lines};

const ESC: u8 = 0x1b;
const BELL: u8 = 0x07;

/// Whole lines as the rules read them: without escape codes, and with a journal's lists of bytes as
/// text. They are built in `scratch` if that may change anything.
pub fn readable<'a>(block: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if memchr2(ESC, 0, block).is_none() && !journal::may_have_byte_lists(block) {
        return block;
    }
    scratch.clear();
    let mut line_scratch = Vec::new();
    for line in lines::split(block) {
        let line = without_escapes(line, &mut line_scratch);
        scratch.extend_from_slice(journal::with_text_fields(line).as_deref().unwrap_or(line));
    }
    scratch
}

/// An unfinished line, up to an escape code whose end has not arrived.
pub(super) fn without_unfinished_escape(line: &[u8]) -> &[u8] {
    let Some(at) = memrchr(ESC, line) else { return line };
    let rest = &line[at + 1..];
    let has_body = matches!(rest.first(), Some(b'[' | b']' | b'P' | b'X' | b'^' | b'_' | b'(' | b')' | b'#'));
    if rest.is_empty() || (has_body && code_length(rest) == 1) { &line[..at] } else { line }
}

/// `line` without escape codes, built in `scratch` if it has any. The line end always stays.
pub fn without_escapes<'a>(line: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    if memchr2(ESC, 0, line).is_none() {
        return line;
    }
    scratch.clear();
    let mut from = 0;
    while let Some(at) = memchr2(ESC, 0, &line[from..]).map(|offset| from + offset) {
        let is_code = line[at] == ESC;
        let kept = !is_code && !pads_wide_text(line, at);
        scratch.extend_from_slice(&line[from..at + usize::from(kept)]);
        from = at + 1 + if is_code { code_length(&line[at + 1..]) } else { 0 };
    }
    scratch.extend_from_slice(&line[from..]);
    scratch
}

/// A tool that prints UTF-16 puts a NUL between all letters, and a model reads straight past them.
fn pads_wide_text(line: &[u8], at: usize) -> bool {
    let alternates = |near: usize, far: usize| line.get(far) == Some(&0) && line[near] != 0;
    alternates(at + 1, at + 2) || (at >= 2 && alternates(at - 1, at - 2))
}

/// How many bytes after an ESC belong to its code (ECMA-48).
fn code_length(rest: &[u8]) -> usize {
    let ended_by = |from: usize, first_final: u8| {
        let middle = rest[from..].iter().take_while(|byte| (b' '..first_final).contains(byte)).count();
        let is_ended = rest.get(from + middle).is_some_and(|byte| (first_final..=b'~').contains(byte));
        if is_ended { from + middle + 1 } else { from }
    };
    match rest.first() {
        Some(b'[') => ended_by(1, b'@'),
        Some(b']' | b'P' | b'X' | b'^' | b'_') => match memchr2(ESC, BELL, rest) {
            Some(end) if rest[end] == BELL => end + 1,
            Some(end) if rest.get(end + 1) == Some(&b'\\') => end + 2,
            _ => 1,
        },
        Some(b'(' | b')' | b'#') => ended_by(1, b'0'),
        Some(b'7' | b'8' | b'=' | b'>' | b'M') => 1,
        // Dropping an unknown code's letter could behead a word such as `password`.
        _ => 0,
    }
}
