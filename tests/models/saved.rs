//! Files for the tests to read.

use std::io::Write;

use crate::common::{Fixture, json};

pub const BREAK_IN: &str = include_str!("data/break-in.log");
/// What in `BREAK_IN` must never reach a model.
pub const PRIVATE: [&str; 6] =
    ["7c1d90e4aa36", "198.51.100.77", "10.20.0.8", "svc_reports", "postgres", "duty@"];

pub fn folder_with(files: &[(&str, &[u8])]) -> Fixture {
    let folder = Fixture::new(json!({}));
    files.iter().for_each(|(name, content)| folder.write(name, content));
    folder
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

/// `text` as people and their tools save it.
pub fn as_saved(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let with_mark = format!("\u{feff}{text}");
    let (first, second) = text.as_bytes().split_at(text.len() / 2);
    vec![
        ("byte-order mark", with_mark.clone().into()),
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("no final newline", text.trim_end().into()),
        ("UTF-16LE", with_mark.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", with_mark.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("gzip", gzip(with_mark.as_bytes())),
        ("two gzip members", [gzip(first), gzip(second)].concat()),
    ]
}
