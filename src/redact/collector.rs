//! Collects the secrets of a text that is not shown whole, so that they can be masked in the part that is.

use std::io::Read;

use anyhow::Result;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use memchr::memrchr;

use super::find::{Confidence, Context, Scanner};
use super::known::ENTRY_OVERHEAD_BYTES;
use super::lines::{self, Lines};
use super::readable;

/// Past this, the older half of the collected values is dropped.
const MAX_COLLECTED_BYTES: usize = 32 << 20;
/// A longer line is scanned in parts, which overlap by `OVERLAP_BYTES`.
const MAX_BUFFERED_BYTES: usize = 1 << 20;
const OVERLAP_BYTES: usize = 4096;

/// Each value with the highest confidence of any rule that found it, oldest first.
pub type CollectedSecrets = IndexMap<Box<[u8]>, Confidence, RandomState>;

#[derive(Default)]
pub struct SecretCollector {
    scanner: Scanner,
    unfinished_line: Vec<u8>,
    secrets: CollectedSecrets,
    byte_count: usize,
}

impl SecretCollector {
    /// Takes the next piece of a stream, which may end anywhere.
    pub fn push(&mut self, piece: &[u8]) {
        let mut buffer = std::mem::take(&mut self.unfinished_line);
        let lines_end = memrchr(b'\n', piece).map_or(0, |index| buffer.len() + index + 1);
        buffer.extend_from_slice(piece);
        self.push_lines(&buffer[..lines_end]);
        buffer.drain(..lines_end);
        if buffer.len() > MAX_BUFFERED_BYTES {
            self.push_lines(&buffer);
            buffer.drain(..buffer.len() - OVERLAP_BYTES);
        }
        self.unfinished_line = buffer;
    }

    /// Scans the stream's last line, and resets the context for another text.
    pub fn finish(&mut self) {
        let line = std::mem::take(&mut self.unfinished_line);
        self.push_lines(&line);
        self.scanner.context = Context::default();
    }

    /// Takes whole lines.
    pub fn push_lines(&mut self, block: &[u8]) {
        for line in lines::split(readable(block, &mut Vec::new())).map(lines::without_end) {
            for span in self.scanner.scan(line).iter().filter(|span| span.rule.is_built_in_secret()) {
                span.each_value(line, |part| match self.secrets.get_mut(&line[part.range()]) {
                    Some(confidence) => *confidence = part.confidence.max(*confidence),
                    None => {
                        self.byte_count += part.range().len() + ENTRY_OVERHEAD_BYTES;
                        self.secrets.insert(line[part.range()].into(), part.confidence);
                    }
                });
            }
            if self.byte_count > MAX_COLLECTED_BYTES {
                let dropped = self.secrets.drain(..self.secrets.len().div_ceil(2));
                self.byte_count -=
                    dropped.map(|(value, _)| value.len() + ENTRY_OVERHEAD_BYTES).sum::<usize>();
            }
        }
    }

    /// Takes a file in any of the forms that [`Lines`] reads, as far as its first `max_bytes` of text.
    /// Returns whether that was all of it.
    pub fn push_file(&mut self, file: impl Read, max_bytes: usize) -> Result<bool> {
        self.finish();
        let (mut lines, mut byte_count) = (Lines::new(file)?, 0);
        while let Some(block) = lines.next_block()? {
            self.push_lines(block);
            byte_count += block.len();
            if byte_count > max_bytes {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The context after the last whole line.
    pub fn context(&self) -> Context {
        self.scanner.context
    }

    /// The end of the line that the stream is in the middle of.
    pub fn get_unfinished_line(&self) -> &[u8] {
        &self.unfinished_line[self.unfinished_line.len().saturating_sub(OVERLAP_BYTES)..]
    }

    pub fn take_secrets(&mut self) -> CollectedSecrets {
        self.byte_count = 0;
        std::mem::take(&mut self.secrets)
    }
}
