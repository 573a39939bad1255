//! Judges from a file's bytes whether it may have been derived from known text.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

/// A line of at least this many characters, all from the Base64 or hexadecimal alphabet, may encode anything.
const MIN_ENCODED_LINE_BYTES: usize = 32;

fn split_lines(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    content.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty())
}

/// Whether `content` is binary or encoded, so that a comparison of lines says nothing about it.
pub fn is_opaque(content: &[u8]) -> bool {
    let is_encoded = |line: &[u8]| {
        line.len() >= MIN_ENCODED_LINE_BYTES
            && line.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=-_".contains(byte))
            && line.iter().any(u8::is_ascii_alphanumeric)
    };
    content.contains(&0) || str::from_utf8(content).is_err() || split_lines(content).any(is_encoded)
}

/// The hashes of the non-blank lines of some texts.
#[derive(Default)]
pub struct LineSet {
    hasher: RandomState,
    hashes: HashSet<u64>,
}

impl LineSet {
    pub fn insert_lines(&mut self, text: &[u8]) {
        self.hashes.extend(split_lines(text).map(|line| self.hasher.hash_one(line)));
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    /// Whether `content` is opaque, or has any line of this set.
    pub fn may_occur_in(&self, content: &[u8]) -> bool {
        is_opaque(content)
            || split_lines(content).any(|line| self.hashes.contains(&self.hasher.hash_one(line)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_text_without_a_common_line_is_unrelated() {
        let mut lines = LineSet::default();
        lines.insert_lines(b"root:toor\n\nadmin:admin\n");
        let related: [&[u8]; 4] =
            [b"admin:admin\r\n", b"a.txt\0\0", b"\x1f\x8b\x08", b"cm9vdDp0b29yCgphZG1pbjphZG1pbgo=\n"];
        assert!(related.iter().all(|content| lines.may_occur_in(content)));
        assert!(!lines.may_occur_in("22/tcp open ssh\n\ncaf\u{e9}\n".as_bytes()));
    }
}
