//! The start and the end of a tool's output, kept for a model.

use crate::redact::find::Context;
use crate::redact::{CollectedSecrets, SecretCollector};

/// The log keeps more, and hashes all.
const HEAD_BYTES: usize = 1024 * 1024;
/// Between this much of the end and twice as much is kept.
const TAIL_BYTES: usize = 128 * 1024;
/// A cut moves back at most this far to reach the start of a line.
const MAX_LINE_BYTES: usize = 16 * 1024;
/// A cut moves back at most this far to get out of a word.
const MAX_WORD_BYTES: usize = 4096;

#[derive(Default)]
pub struct Captured {
    /// The head, then the tail.
    bytes: Vec<u8>,
    gap: Option<Box<Gap>>,
    pub total: usize,
}

/// The middle of a stream that was too long to keep.
struct Gap {
    /// Where the tail starts in `Captured::bytes`.
    offset: usize,
    /// Has scanned everything before the tail.
    collector: SecretCollector,
}

/// A contiguous part of a stream.
#[derive(Default)]
pub struct Segment {
    /// How many bytes were dropped just before this segment.
    pub omitted_bytes: usize,
    /// The scanner's state after those bytes, and the end of the line that they leave unfinished.
    pub context: Option<Context>,
    pub line_start: Vec<u8>,
    pub bytes: Vec<u8>,
}

impl Captured {
    pub fn push(&mut self, piece: &[u8]) {
        self.bytes.extend_from_slice(piece);
        self.total += piece.len();
        if self.bytes.len() <= HEAD_BYTES + 2 * TAIL_BYTES {
            return;
        }
        let gap = self.gap.get_or_insert_with(|| {
            let mut gap =
                Gap { offset: find_cut(&self.bytes[..HEAD_BYTES]), collector: SecretCollector::default() };
            gap.collector.push(&self.bytes[..gap.offset]);
            gap.into()
        });
        let dropped = gap.offset..find_cut(&self.bytes[..self.bytes.len() - TAIL_BYTES]);
        gap.collector.push(&self.bytes[dropped.clone()]);
        self.bytes.drain(dropped);
    }

    pub fn is_cut(&self) -> bool {
        self.gap.is_some()
    }

    /// The secrets in the dropped bytes that no earlier call has returned.
    pub fn take_dropped_secrets(&mut self) -> CollectedSecrets {
        self.gap.as_mut().map(|gap| gap.collector.take_secrets()).unwrap_or_default()
    }

    /// Whole lines only, unless the stream has ended: the redactor would not know half a secret.
    pub fn copy_segments(&self, has_ended: bool) -> Vec<Segment> {
        let copy_lines = |bytes: &[u8]| {
            let end =
                if has_ended { bytes.len() } else { memchr::memrchr(b'\n', bytes).map_or(0, |end| end + 1) };
            bytes[..end].to_vec()
        };
        let Some(gap) = &self.gap else {
            return vec![Segment { bytes: copy_lines(&self.bytes), ..Segment::default() }];
        };
        let (head, tail) = self.bytes.split_at(gap.offset);
        let tail = Segment {
            omitted_bytes: self.total - self.bytes.len(),
            context: Some(gap.collector.context()),
            line_start: gap.collector.get_unfinished_line().to_vec(),
            bytes: copy_lines(tail),
        };
        vec![Segment { bytes: head.to_vec(), ..Segment::default() }, tail]
    }
}

/// The last line start in `text`, or in a very long line the last word boundary.
fn find_cut(text: &[u8]) -> usize {
    let from = text.len().saturating_sub(MAX_LINE_BYTES);
    memchr::memrchr(b'\n', &text[from..]).map_or_else(|| whole_words(text), |index| from + index + 1)
}

/// Where to end a text that is cut off, so that it does not end in half a secret.
pub fn whole_words(text: &[u8]) -> usize {
    let from = text.len().saturating_sub(MAX_WORD_BYTES);
    let gap = text[from..].iter().rposition(|byte| b" \t,;&<".contains(byte));
    let is_inside_character = |at: &usize| text.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
    gap.map_or_else(|| (0..=from).rfind(|at| !is_inside_character(at)).unwrap_or(0), |gap| from + gap)
}
