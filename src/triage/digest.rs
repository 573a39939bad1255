//! A whole log in little space: repeated lines folded, rare ones whole.
//!
//! Lines fold when they differ only in numbers and identifiers. Words are never merged, or the one
//! `Accepted` would vanish among the many `Failed`.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};

use anyhow::Result;
use foldhash::HashMap;

use super::Log;
use super::detect::after_time_stamp;
use crate::redact::{Redacted, Redactor};

/// A kind of line that occurs this often or less is shown every time.
const RARE: usize = 3;
const MAX_KINDS: usize = 500_000;
/// What a line's number and a note on folding add to it, at most.
const FRAME_BYTES: usize = 80;

/// All lines that fold together.
struct Kind {
    count: u64,
    first: [u64; RARE],
    last: u64,
    /// The length of the first one, redacted.
    bytes: usize,
}

impl Kind {
    fn examples(&self) -> &[u64] {
        self.first.get(..self.count as usize).unwrap_or(&self.first[..1])
    }
}

/// As much of the digest as goes into one conversation.
#[derive(Default)]
pub struct Part {
    pub text: Redacted,
    pub lines: Vec<(u64, Redacted)>,
}

pub struct Digest {
    pub parts: Vec<Part>,
    pub total_lines: u64,
    /// Lines that no part shows whole or stands for.
    pub unseen_lines: u64,
}

pub struct Limits {
    pub parts: usize,
    pub part_bytes: usize,
}

impl Digest {
    /// The lines in `flagged` are shown even where they would fold.
    pub fn of(log: &Log, flagged: &BTreeSet<u64>, limits: &Limits, redactor: &mut Redactor) -> Result<Self> {
        let (kinds, total_lines, mut unseen_lines) = fold(log, redactor)?;
        // With too little room the rarest kinds go first: a break-in is one line among thousands.
        let mut kinds: Vec<_> = kinds.iter().collect();
        kinds.sort_unstable_by_key(|kind| (kind.count, kind.first[0]));
        let mut room = limits.parts.saturating_mul(limits.part_bytes);
        let mut examples = BTreeMap::new();
        for kind in kinds {
            let bytes = kind.examples().len() * (kind.bytes + FRAME_BYTES / 4).min(limits.part_bytes);
            if let Some(left) = room.checked_sub(bytes) {
                room = left;
                examples.extend(kind.examples().iter().map(|&number| (number, kind)));
            } else {
                unseen_lines += kind.count;
            }
        }

        let mut digest = Self { parts: vec![Part::default()], total_lines, unseen_lines };
        let wanted = examples.keys().chain(flagged).copied().collect();
        redactor.restart();
        log.fetch(&wanted, |number, line, is_wanted| {
            if !is_wanted {
                return redactor.pass_over(line);
            }
            let kind = examples.get(&number).copied();
            let folded = kind.filter(|kind| kind.count > RARE as u64);
            if !digest.push(number, redactor.redact_next(line), folded, limits) {
                digest.unseen_lines += folded.map_or(u64::from(kind.is_some()), |kind| kind.count);
            }
        })?;
        Ok(digest)
    }

    /// Says whether the line went in whole.
    fn push(&mut self, number: u64, line: Redacted, folded: Option<&Kind>, limits: &Limits) -> bool {
        let line_room = limits.part_bytes.saturating_sub(FRAME_BYTES);
        let is_whole = line.len() <= line_room;
        let line = line.cut(line_room);
        let mut entry = Redacted::fill("{}: {}\n", &[&number, &line]);
        if let Some(kind) = folded {
            entry.push("  (and {} more like it, up to line {})\n", &[&(kind.count - 1), &kind.last]);
        }
        let mut last = self.parts.len() - 1;
        if self.parts[last].text.len() + entry.len() > limits.part_bytes {
            if self.parts.len() >= limits.parts {
                return false;
            }
            self.parts.push(Part::default());
            last += 1;
        }
        self.parts[last].text.push("{}", &[&entry]);
        self.parts[last].lines.push((number, line));
        is_whole
    }
}

/// The kinds of line, the number of lines, and how many of them belong to kinds past the limit.
/// `redactor` learns every secret on the way, also those in lines that are never shown.
fn fold(log: &Log, redactor: &mut Redactor) -> Result<(Vec<Kind>, u64, u64)> {
    // Keyed at random, so that nobody can craft a line to fold into another.
    let hasher = RandomState::new();
    let mut kinds = HashMap::<u64, Kind>::default();
    let (mut masked, mut shape, mut untracked) = (Vec::new(), Vec::new(), 0);
    let total = log.each_line(|number, line| {
        masked.clear();
        redactor.write_masked(line, &mut masked);
        write_shape(after_time_stamp(&masked), &mut shape);
        let key = hasher.hash_one(&shape);
        if kinds.len() >= MAX_KINDS && !kinds.contains_key(&key) {
            untracked += 1;
            return;
        }
        let kind =
            kinds.entry(key).or_insert(Kind { count: 0, first: [0; RARE], last: 0, bytes: masked.len() });
        if let Some(place) = kind.first.get_mut(kind.count as usize) {
            *place = number;
        }
        (kind.count, kind.last) = (kind.count + 1, number);
    })?;
    Ok((kinds.into_values().collect(), total, untracked))
}

/// `line` with each number, decimal or hex, as `0`, and each run of spaces as one.
fn write_shape(line: &[u8], shape: &mut Vec<u8>) {
    shape.clear();
    for piece in line.chunk_by(|left, right| left.is_ascii_alphanumeric() && right.is_ascii_alphanumeric()) {
        let digits = piece.strip_prefix(b"0x").unwrap_or(piece);
        let is_status = matches!(piece, [b'1'..=b'5', _, _]) && follows_request(shape);
        if is_status || !piece.iter().any(u8::is_ascii_digit) {
            if piece != b" " || !shape.ends_with(b" ") {
                shape.extend_from_slice(piece);
            }
        } else if digits.iter().all(u8::is_ascii_hexdigit) {
            shape.push(b'0');
        } else {
            for run in piece.chunk_by(|left, right| left.is_ascii_digit() == right.is_ascii_digit()) {
                shape.extend_from_slice(if run[0].is_ascii_digit() { b"0" } else { run });
            }
        }
    }
}

/// A status code is a word in all but spelling: the one 200 among the 401s matters.
fn follows_request(shape: &[u8]) -> bool {
    let mut words = shape.rsplit(|&byte| byte == b' ');
    match (words.next(), words.next()) {
        (Some(b""), Some(before)) => before.starts_with(b"/") || before.starts_with(b"HTTP/"),
        (Some(label), _) => label.ends_with(b"status=") || label.ends_with(b"status\":"),
        (None, _) => false,
    }
}
