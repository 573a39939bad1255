//! A list of hashes, in the form that `sha256sum` writes. A name may hold any byte.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

pub const MAX_BYTES: u64 = 512 << 20;
/// Each byte that is written as a backslash and a letter. A line that has one starts with a backslash.
const ESCAPES: [(u8, u8); 3] = [(b'\\', b'\\'), (b'\n', b'n'), (b'\r', b'r')];

pub type Sums = BTreeMap<PathBuf, String>;

pub fn to_text(sums: &Sums) -> Vec<u8> {
    let mut text = Vec::new();
    for (name, hash) in sums {
        let (name, mut escaped) = (name.as_os_str().as_encoded_bytes(), Vec::new());
        for byte in name {
            match ESCAPES.iter().find(|(raw, _)| raw == byte) {
                Some((_, letter)) => escaped.extend([b'\\', *letter]),
                None => escaped.push(*byte),
            }
        }
        let mark = if escaped.len() == name.len() { "" } else { "\\" };
        text.extend([mark.as_bytes(), hash.as_bytes(), b"  ", &escaped, b"\n"].concat());
    }
    text
}

pub fn parse(text: &[u8]) -> Sums {
    let entry = |line: &[u8]| {
        let marked = line.strip_prefix(b"\\");
        let (hash, rest) = marked.unwrap_or(line).split_at_checked(64)?;
        let (mut bytes, mut name) = (rest.strip_prefix(b"  ")?.iter(), Vec::new());
        while let Some(byte) = bytes.next() {
            let letter = if *byte == b'\\' && marked.is_some() { bytes.next() } else { None };
            name.push(ESCAPES.iter().find(|(_, known)| Some(known) == letter).map_or(*byte, |(raw, _)| *raw));
        }
        Some((OsString::from_vec(name).into(), String::from_utf8_lossy(hash).into_owned()))
    };
    text.split(|byte| *byte == b'\n').filter_map(entry).collect()
}
