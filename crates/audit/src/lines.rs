//! Reads a log's lines in bounded memory, from any offset, so that several threads can share one file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub const MAX_LINE_BYTES: usize = 16 * 1024 * 1024;
const READ_BLOCK_BYTES: usize = 256 * 1024;

pub struct Line<'a> {
    /// Without the newline. A line longer than `MAX_LINE_BYTES` is truncated.
    pub bytes: &'a [u8],
    /// The offset just past it.
    pub end: u64,
    pub has_newline: bool,
}

pub struct Lines<'a> {
    file: &'a File,
    /// The part of the file that is not yet in the buffer.
    unread: Range<u64>,
    buffer: Vec<u8>,
    buffered: Range<usize>,
}

impl<'a> Lines<'a> {
    pub fn new(file: &'a File, part: Range<u64>) -> Self {
        Self { file, unread: part, buffer: Vec::new(), buffered: 0..0 }
    }

    pub fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        let mut searched = 0;
        let (length, has_newline) = loop {
            if let Some(offset) =
                memchr::memchr(b'\n', &self.buffer[self.buffered.start + searched..self.buffered.end])
            {
                break (searched + offset, true);
            }
            searched = self.buffered.len();
            if searched >= MAX_LINE_BYTES || !self.read_more()? {
                break (searched, false);
            }
        };
        let start = self.buffered.start;
        self.buffered.start += length + usize::from(has_newline);
        let end = self.unread.start - self.buffered.len() as u64;
        Ok((has_newline || length > 0).then(|| Line {
            bytes: &self.buffer[start..start + length],
            end,
            has_newline,
        }))
    }

    fn read_more(&mut self) -> io::Result<bool> {
        self.buffer.copy_within(self.buffered.clone(), 0);
        self.buffered = 0..self.buffered.len();
        let buffer_end = self.buffered.end
            + self.unread.end.saturating_sub(self.unread.start).min(READ_BLOCK_BYTES as u64) as usize;
        self.buffer.resize(buffer_end.max(self.buffer.len()), 0);
        let count = self.file.read_at(&mut self.buffer[self.buffered.end..buffer_end], self.unread.start)?;
        self.buffered.end += count;
        self.unread.start += count as u64;
        Ok(count > 0)
    }
}

/// The line whose newline is the byte before `end`.
pub fn read_line_before(file: &File, end: u64) -> io::Result<Vec<u8>> {
    let mut window = 4096;
    loop {
        let start = end.saturating_sub(window);
        let mut bytes = vec![0; (end - start) as usize];
        file.read_exact_at(&mut bytes, start)?;
        bytes.pop_if(|byte| *byte == b'\n');
        match memchr::memrchr(b'\n', &bytes) {
            Some(offset) => return Ok(bytes.split_off(offset + 1)),
            None if start == 0 || window > MAX_LINE_BYTES as u64 => return Ok(bytes),
            None => window *= 4,
        }
    }
}
