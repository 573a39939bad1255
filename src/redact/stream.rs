//! Redacts output that arrives in pieces, where a secret may be split between two of them.

use memchr::memrchr;

use super::escapes::without_unfinished_escape;
use super::find::Context;
use super::known::Position;
use super::lines::MAX_LINE_BYTES;
use super::{Redacted, Redactor, readable};

/// A longer unfinished line is no prompt, and waits for its end.
const MAX_PROMPT_BYTES: usize = 4096;
/// Less than this of a secret's start tells nothing, and is more likely a prompt.
const TELLING_BYTES: usize = 4;
/// What a prompt ends in. Anything else may be the first half of a word.
const PROMPT_ENDS: &[u8] = b" \t\r:>$#%?)]";

/// One stream's place in its text. Several streams can share a redactor.
#[derive(Default)]
pub struct Stream {
    /// The line whose end has not arrived.
    held: Vec<u8>,
    /// How much of that line, without its escape codes, has been given out.
    shown: usize,
    context: Context,
}

impl Stream {
    /// Takes the next piece, and gives the lines that it completes.
    pub fn push(&mut self, redactor: &mut Redactor, piece: &[u8]) -> Redacted {
        let line_end = memrchr(b'\n', piece).map(|at| self.held.len() + at + 1);
        self.held.extend_from_slice(piece);
        match line_end {
            Some(end) => self.release(redactor, end),
            None if self.held.len() > MAX_LINE_BYTES => self.finish(redactor),
            None => Redacted::default(),
        }
    }

    /// As [`push`](Self::push), for whole lines from a terminal with this many columns. A pager breaks or cuts
    /// a long line at the margin by itself, so a known secret there is joined again, or its start is masked.
    pub fn push_rows(&mut self, redactor: &mut Redactor, rows: &str, columns: usize) -> Redacted {
        let (mut mended, mut rows) = (Vec::with_capacity(rows.len()), rows.lines().peekable());
        while let Some(row) = rows.next() {
            let is_full = row.chars().count() == columns;
            let (row, next) = (row.as_bytes(), rows.peek().map_or(&[][..], |next| next.as_bytes()));
            let mut goes_on = false;
            if is_full {
                let mut spans = Vec::new();
                redactor.find_known(&[row, next].concat(), Position::Word, &mut spans);
                goes_on = spans.iter().any(|span| span.start < row.len() && span.end > row.len());
            }
            // less ends a line that it has cut with `>`.
            let shown = row.strip_suffix(b">").unwrap_or(row);
            let cut_secret = (is_full && !goes_on).then(|| telling_start(redactor, shown)).flatten();
            mended.extend(cut_secret.map_or(row.to_vec(), |start| [&row[..start], b"[REDACTED]"].concat()));
            mended.extend((!goes_on).then_some(b'\n'));
        }
        self.push(redactor, &mended)
    }

    /// For after lines were dropped, whose effect on the context this stream has missed.
    pub fn set_context(&mut self, context: Context) {
        self.context = context;
    }

    /// For when the tool has fallen quiet: gives the unfinished line, such as a prompt, as far as no
    /// more text could make it part of a secret that has begun.
    pub fn pause(&mut self, redactor: &mut Redactor) -> Redacted {
        if self.held.len() > MAX_PROMPT_BYTES {
            return Redacted::default();
        }
        let mut scratch = Vec::new();
        let line = readable(without_unfinished_escape(&self.held), &mut scratch);
        let mut end = match line.last() {
            Some(last) if PROMPT_ENDS.contains(last) => line.len(),
            _ => line.iter().rposition(u8::is_ascii_whitespace).map_or(0, |blank| blank + 1),
        };
        end = redactor.known.find_truncated_end(line, Position::Word).map_or(end, |start| start.min(end));
        redactor.scanner.context = self.context;
        let open_from = end.min(line.trim_ascii_end().len().saturating_sub(1));
        let mut secrets = redactor.scanner.scan(line).iter().filter(|span| span.rule.is_secret());
        end = secrets.find(|span| span.end > open_from).map_or(end, |span| span.start.min(end));
        if end <= self.shown {
            return Redacted::default();
        }
        redactor.scanner.context = self.context;
        redactor.redact_from(&line[..end], std::mem::replace(&mut self.shown, end))
    }

    /// An unfinished line that will be pushed again later, as far as it is safe to show, and whether
    /// that is all of it. With `is_final`, only the start of a known secret is held back.
    pub fn peek(&self, redactor: &mut Redactor, line: &[u8], is_final: bool) -> (Redacted, bool) {
        let mut copy = Self { held: line.to_vec(), shown: 0, context: self.context };
        let started_secret = telling_start(redactor, line);
        if is_final {
            copy.held.truncate(started_secret.unwrap_or(line.len()));
            let mut text = copy.finish(redactor);
            text.push("{}", &[&if started_secret.is_some() { "[REDACTED]" } else { "" }]);
            return (text, true);
        }
        (copy.pause(redactor), copy.shown == line.len())
    }

    /// Gives all that is left, once the stream has ended.
    pub fn finish(&mut self, redactor: &mut Redactor) -> Redacted {
        self.release(redactor, self.held.len())
    }

    fn release(&mut self, redactor: &mut Redactor, end: usize) -> Redacted {
        redactor.scanner.context = self.context;
        let mut scratch = Vec::new();
        let text =
            redactor.redact_from(readable(&self.held[..end], &mut scratch), std::mem::take(&mut self.shown));
        self.context = redactor.scanner.context;
        self.held.drain(..end);
        text
    }
}

/// Where a known secret starts that `line` breaks off in, if enough of it is there to tell anything.
fn telling_start(redactor: &Redactor, line: &[u8]) -> Option<usize> {
    redactor
        .known
        .find_truncated_end(line, Position::Word)
        .filter(|start| line.len() - start >= TELLING_BYTES)
}
