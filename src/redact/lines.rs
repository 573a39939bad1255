//! A log as lines, however it was saved: gzipped or not, with or without a byte-order mark.

use std::io::{self, Cursor, Read};
use std::ops::ControlFlow;

use anyhow::{Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use memchr::{memchr, memchr_iter, memrchr};

pub const MAX_LINE_BYTES: usize = 16 << 20;
pub const MAX_UNPACKED_BYTES: u64 = 8 << 30;

const READ_BYTES: usize = 128 << 10;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// How much of the start decides whether a file is text.
const OPENING_BYTES: usize = 4096;

pub struct Lines<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    /// `buffer[handed..filled]` is the start of a line whose end has not been read yet.
    handed: usize,
    filled: usize,
    opening: Option<Vec<u8>>,
    bytes_left: u64,
}

impl<'a> Lines<'a> {
    pub fn new(mut input: impl Read + 'a) -> io::Result<Self> {
        let mut magic = Vec::new();
        input.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
        let is_gzip = magic == GZIP_MAGIC;
        let whole = Cursor::new(magic).chain(input);
        let bytes: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
        Ok(Self {
            source: Box::new(
                DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes),
            ),
            buffer: vec![0; READ_BYTES],
            handed: 0,
            filled: 0,
            opening: Some(Vec::new()),
            bytes_left: if is_gzip { MAX_UNPACKED_BYTES } else { u64::MAX },
        })
    }

    /// The whole lines that have arrived so far, with their line ends; `None` at the end.
    pub fn next_block(&mut self) -> Result<Option<&[u8]>> {
        self.buffer.copy_within(self.handed..self.filled, 0);
        self.filled -= self.handed;
        self.handed = loop {
            let held = self.filled;
            let fresh = self.read_more()?;
            let first_line = held + memchr(b'\n', fresh).unwrap_or(fresh.len());
            ensure!(
                first_line <= MAX_LINE_BYTES,
                "a line is longer than the limit of {MAX_LINE_BYTES} bytes"
            );
            match memrchr(b'\n', fresh) {
                Some(last) => break held + last + 1,
                None if fresh.is_empty() => break held,
                None => {}
            }
        };
        Ok(Some(&self.buffer[..self.handed]).filter(|block| !block.is_empty()))
    }

    /// Calls `visit` with each line's number and text, without its end. Gives the last number.
    pub fn visit(mut self, mut visit: impl FnMut(u64, &[u8]) -> ControlFlow<()>) -> Result<u64> {
        let mut number = 0;
        while let Some(block) = self.next_block()? {
            for line in split(block) {
                number += 1;
                if visit(number, without_end(line)).is_break() {
                    return Ok(number);
                }
            }
        }
        Ok(number)
    }

    fn read_more(&mut self) -> Result<&[u8]> {
        let room = self.filled..self.filled + READ_BYTES;
        if self.buffer.len() < room.end {
            self.buffer.resize(room.end, 0);
        }
        let count = loop {
            match self.source.read(&mut self.buffer[room.clone()]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => break read?,
            }
        };
        let Some(bytes_left) = self.bytes_left.checked_sub(count as u64) else {
            bail!(
                "it unpacks to more than the limit of {MAX_UNPACKED_BYTES} bytes; unpack it with gunzip first"
            );
        };
        self.bytes_left = bytes_left;
        self.filled += count;
        let fresh = &self.buffer[room.start..self.filled];
        if let Some(opening) = &mut self.opening {
            opening.extend(fresh.iter().take(OPENING_BYTES - opening.len()));
            if opening.len() == OPENING_BYTES || count == 0 {
                ensure!(
                    is_text(opening),
                    "it is not text; unpack it, or save it as UTF-8 (gzip is read as it is)"
                );
                // Read as one line, such a file would slip past the rules that work line by line.
                let is_one_line = !opening.contains(&b'\n') && memchr_iter(b'\r', opening).count() > 1;
                ensure!(!is_one_line, "its lines end in CR alone; convert it with `tr '\\r' '\\n'`");
                self.opening = None;
            }
        }
        Ok(fresh)
    }
}

/// No rule or detector sees into an archive or a binary journal, so passing one would be a false all-clear.
fn is_text(opening: &[u8]) -> bool {
    // A run of NULs counts once: a crash leaves such runs in honest logs.
    let is_odd = |pair: &&[u8]| matches!(pair, [1..=255, 0] | [_, 1..=6 | 14..=26 | 28..=31]);
    let odd = opening.windows(2).filter(is_odd).count();
    odd < 8 || odd * 50 < opening.len()
}

/// The lines of `block`, each with its line end.
pub fn split(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    let unended = (!block.is_empty() && !block.ends_with(b"\n")).then_some(block.len());
    let mut start = 0;
    let ends = memchr_iter(b'\n', block).map(|at| at + 1).chain(unended);
    ends.map(move |end| &block[std::mem::replace(&mut start, end)..end])
}

pub fn without_end(line: &[u8]) -> &[u8] {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    line.strip_suffix(b"\r").unwrap_or(line)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn unpacking_stops_at_the_limit() {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(&b"line\n".repeat(1000)).unwrap();
        let mut lines = Lines::new(Cursor::new(packer.finish().unwrap())).unwrap();
        assert_eq!(lines.bytes_left, MAX_UNPACKED_BYTES);
        lines.bytes_left = 4999;
        let error = lines.visit(|_, _| ControlFlow::Continue(())).unwrap_err();
        assert!(error.to_string().contains("unpacks to more than the limit"));
    }
}
