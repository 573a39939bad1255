//! Finds values that were seen before, in any letter case and in the encodings of [`decode`].
//!
//! Values arrive all the time, so an automaton would have to be rebuilt all the time. Instead a
//! Bloom filter tests every third offset of a line, and hash tables verify its candidates.

mod decode;
mod position;

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::Rule;
use super::find::{Confidence, Span};
use decode::Decoded;
use position::Occurrence;
pub use position::{Position, is_ubiquitous};

/// The filter covers values of at least this length. Shorter ones are looked up by their first byte.
const PREFIX_BYTES: usize = 6;
/// The filter reads this many bytes at a time, so one of its reads lies within any value's prefix.
const GRAM_BYTES: usize = 4;
const STRIDE: usize = PREFIX_BYTES - GRAM_BYTES + 1;
const FILTER_BYTES: usize = 128 << 10;
/// Up to three bits of one filter byte, for each value of a hash byte.
const TAGS: [u8; 256] = {
    let (mut tags, mut hash) = ([0; 256], 0);
    while hash < 256 {
        tags[hash] = 1 << (hash % 8) | 1 << (hash / 8 % 8) | 1 << ((hash / 64 * 2 + hash + 1) % 8);
        hash += 1;
    }
    tags
};
/// Past this, further values are still masked where a rule finds them, but not searched for elsewhere.
const MAX_BYTES: usize = 32 << 20;
/// What the tables take for each value besides its text.
pub const ENTRY_OVERHEAD_BYTES: usize = 128;
/// How many look-ups a line may cost for each of its bytes.
const WORK_PER_BYTE: usize = 16;
/// A URL within a URL, or within JSON, is encoded twice.
const MAX_DECODINGS: usize = 2;

#[derive(Clone)]
enum Entry {
    Secret(Position, Confidence),
    /// With its exact spelling, since account names are case-sensitive.
    Account(Box<[u8]>),
}

#[derive(Clone, Default)]
pub struct Known {
    /// Holds each run of `GRAM_BYTES` within a prefix. Empty until there is a value.
    filter: Vec<u8>,
    /// For each prefix, the lengths of the values that have it, shortest first.
    lengths: HashMap<[u8; PREFIX_BYTES], Vec<usize>>,
    /// For each first byte, one bit for each length of a short value. Empty until there is one.
    short_lengths: Vec<u8>,
    /// Keyed by the value in lower case.
    entries: HashMap<Box<[u8]>, Entry>,
    /// A value that is also a tool's name counts only as the password argument of a command.
    tool_names: HashSet<Box<[u8]>>,
    byte_count: usize,
    revision: usize,
}

type Filter = [u8; FILTER_BYTES];

/// The filter's index and bits for `gram`. Setting bit 5 of each byte folds the case of letters.
#[inline(always)]
fn hash_gram(gram: &[u8]) -> (usize, u8) {
    let gram = u32::from_le_bytes([gram[0], gram[1], gram[2], gram[3]]) | 0x2020_2020;
    let hash = gram.wrapping_mul(0x9e37_79b1);
    ((hash >> (u32::BITS - FILTER_BYTES.ilog2())) as usize, TAGS[usize::from((hash >> 7) as u8)])
}

#[inline(always)]
fn may_contain(filter: &Filter, gram: &[u8]) -> bool {
    let (index, bits) = hash_gram(gram);
    filter[index] & bits == bits
}

/// The first offset from `offset` on, in steps of `STRIDE`, that the filter accepts.
#[inline(never)]
fn find_candidate(filter: &Filter, line: &[u8], mut offset: usize) -> Option<usize> {
    while let Some(window) = line.get(offset..).and_then(<[u8]>::first_chunk::<{ 3 * STRIDE + GRAM_BYTES }>) {
        if let Some(step) = (0..4).find(|step| may_contain(filter, &window[step * STRIDE..])) {
            return Some(offset + step * STRIDE);
        }
        offset += 4 * STRIDE;
    }
    (offset..line.len().saturating_sub(GRAM_BYTES - 1))
        .step_by(STRIDE)
        .find(|&offset| may_contain(filter, &line[offset..]))
}

fn get_prefix(text: &[u8]) -> Option<[u8; PREFIX_BYTES]> {
    text.first_chunk().map(|prefix| prefix.map(|byte| byte.to_ascii_lowercase()))
}

/// The spellings of `value` that decoding a line and folding ASCII case do not reach.
fn list_spellings(value: &[u8]) -> Vec<Vec<u8>> {
    if value.iter().all(u8::is_ascii_alphanumeric) {
        return Vec::new();
    }
    let mut spellings = Vec::from_iter(Decoded::new(value).map(|decoded| decoded.text));
    if let Ok(text) = str::from_utf8(value) {
        let replacements = [
            (" ", "+"),
            ("+", " "),
            ("'", "''"),
            ("\"", "\"\""),
            ("''", "'"),
            ("\"\"", "\""),
            ("'", r"'\''"),
        ];
        let applicable = replacements.into_iter().filter(|(from, _)| text.contains(from));
        spellings.extend(applicable.map(|(from, to)| text.replace(from, to).into_bytes()));
        if !text.is_ascii() {
            spellings.extend([text.to_lowercase(), text.to_uppercase()].map(String::into_bytes));
        }
    }
    spellings.retain(|spelling| !is_ubiquitous(spelling));
    spellings
}

impl Known {
    /// Changes whenever the set of matches may have grown.
    pub fn revision(&self) -> usize {
        self.revision
    }

    pub fn is_full(&self) -> bool {
        self.byte_count >= MAX_BYTES
    }

    pub fn add_tool_name(&mut self, name: &str) {
        self.tool_names.insert(name.to_ascii_lowercase().into_bytes().into());
    }

    /// A value that is inserted twice keeps the wider `position`.
    pub fn insert_secret(&mut self, value: &[u8], position: Position, confidence: Confidence) {
        if self.insert(value, Entry::Secret(position, confidence)) {
            for spelling in list_spellings(value) {
                self.insert(&spelling, Entry::Secret(position, confidence));
            }
        }
    }

    pub fn insert_account(&mut self, name: &[u8]) {
        self.insert(name, Entry::Account(name.into()));
    }

    /// Returns whether anything changed.
    fn insert(&mut self, value: &[u8], entry: Entry) -> bool {
        let key = value.to_ascii_lowercase();
        let is_wider = match (self.entries.get(&*key), &entry) {
            (None, _) => !key.is_empty(),
            (Some(Entry::Secret(old, _)), Entry::Secret(new, _)) => new > old,
            (Some(Entry::Secret(old, _)), Entry::Account(_)) => *old < Position::Field,
            (Some(Entry::Account(_)), Entry::Secret(new, _)) => *new >= Position::Field,
            (Some(Entry::Account(_)), Entry::Account(_)) => false,
        };
        if !is_wider {
            return false;
        }
        if let Some(prefix) = get_prefix(&key) {
            let lengths = self.lengths.entry(prefix).or_default();
            if let Err(index) = lengths.binary_search(&key.len()) {
                lengths.insert(index, key.len());
            }
            self.filter.resize(FILTER_BYTES, 0);
            for (index, bits) in prefix.windows(GRAM_BYTES).map(hash_gram) {
                self.filter[index] |= bits;
            }
        } else {
            self.short_lengths.resize(256, 0);
            for first in [key[0], key[0].to_ascii_uppercase()] {
                self.short_lengths[usize::from(first)] |= 1 << key.len();
            }
        }
        self.byte_count += key.len() + ENTRY_OVERHEAD_BYTES;
        self.revision += 1;
        self.entries.insert(key.into(), entry);
        true
    }

    /// Appends a span for each occurrence in `line` of a value whose position is at least `min_position`.
    #[inline]
    pub fn find(&self, line: &[u8], min_position: Position, spans: &mut Vec<Span>) {
        if !self.entries.is_empty() {
            self.find_decoding(line, min_position, MAX_DECODINGS, spans);
        }
    }

    fn find_decoding(
        &self,
        line: &[u8],
        min_position: Position,
        decodings_left: usize,
        spans: &mut Vec<Span>,
    ) {
        self.find_long(line, min_position, spans);
        if !self.short_lengths.is_empty() {
            self.find_short(line, min_position, spans);
        }
        if let Some(decoded) = (decodings_left > 0).then(|| Decoded::new(line)).flatten() {
            let first = spans.len();
            self.find_decoding(&decoded.text, min_position, decodings_left - 1, spans);
            for span in &mut spans[first..] {
                Range { start: span.start, end: span.end } = decoded.get_encoded_range(span.range());
            }
        }
    }

    /// Values and a line can be crafted to make this search slow; then the rest of the line counts as found.
    fn find_long(&self, line: &[u8], min_position: Position, spans: &mut Vec<Span>) {
        let Some(filter) = self.filter.first_chunk::<FILTER_BYTES>() else { return };
        let mut work_left = WORK_PER_BYTE * line.len();
        let is_candidate = |gram: &[u8]| may_contain(filter, gram);
        let mut offset = 0;
        while let Some(candidate) = find_candidate(filter, line, offset) {
            offset = candidate + STRIDE;
            for start in candidate.saturating_sub(STRIDE - 1)..=candidate {
                let rest = &line[start..];
                let prefix =
                    rest.get(..PREFIX_BYTES).filter(|prefix| prefix.windows(GRAM_BYTES).all(is_candidate));
                let Some(lengths) = prefix.and_then(get_prefix).and_then(|prefix| self.lengths.get(&prefix))
                else {
                    continue;
                };
                for &length in lengths[..lengths.partition_point(|&length| length <= rest.len())].iter().rev()
                {
                    work_left = work_left.saturating_sub(1 + length / 32);
                    if work_left == 0 {
                        return spans.push(Span::text(Rule::Known, start..line.len()));
                    }
                    let key = rest[..length].to_ascii_lowercase();
                    if let Some(span) = self.match_key(&key, line, start, min_position) {
                        spans.push(span);
                        break;
                    }
                }
            }
        }
    }

    fn find_short(&self, line: &[u8], min_position: Position, spans: &mut Vec<Span>) {
        for (start, &first) in line.iter().enumerate() {
            let length_bits = self.short_lengths[usize::from(first)];
            if length_bits == 0 {
                continue;
            }
            let key: [u8; PREFIX_BYTES] =
                std::array::from_fn(|offset| line.get(start + offset).map_or(0, u8::to_ascii_lowercase));
            let lengths = (1..PREFIX_BYTES).rev().filter(|length| length_bits & 1 << length != 0);
            let mut fitting = lengths.filter(|length| start + length <= line.len());
            spans
                .extend(fitting.find_map(|length| self.match_key(&key[..length], line, start, min_position)));
        }
    }

    fn match_key(&self, key: &[u8], line: &[u8], start: usize, min_position: Position) -> Option<Span> {
        let (entry, range) = (self.entries.get(key)?, start..start + key.len());
        let occurrence = Occurrence::new(line, range.clone());
        let is_tool_name = self.tool_names.contains(key);
        match entry {
            Entry::Account(name) => (!is_tool_name && occurrence.value == &**name && occurrence.is_account())
                .then(|| Span::text(Rule::User, range)),
            &Entry::Secret(position, confidence) => {
                let is_match = match is_tool_name {
                    true => min_position == Position::Credential && occurrence.is_password_argument(),
                    false => position >= min_position && position.accepts(&occurrence),
                };
                is_match.then(|| Span::new(Rule::Known, range, confidence))
            }
        }
    }

    fn list_secrets(&self, min_position: Position) -> impl Iterator<Item = &[u8]> {
        let is_included =
            move |entry: &Entry| matches!(entry, Entry::Secret(position, _) if *position >= min_position);
        self.entries.iter().filter(move |(_, entry)| is_included(entry)).map(|(key, _)| &**key)
    }

    /// Where the earliest known secret starts that `line` ends in the middle of.
    pub fn find_truncated_end(&self, line: &[u8], min_position: Position) -> Option<usize> {
        (0..line.len()).find(|&start| {
            let rest = &line[start..];
            let may_start = match get_prefix(rest) {
                Some(prefix) => {
                    self.lengths.get(&prefix).is_some_and(|lengths| lengths.last() > Some(&rest.len()))
                }
                None => start == 0 || !line[start - 1].is_ascii_alphanumeric(),
            };
            let continues =
                |value: &[u8]| value.len() > rest.len() && value[..rest.len()].eq_ignore_ascii_case(rest);
            may_start && self.list_secrets(min_position).any(continues)
        })
    }

    /// The length of the longest proper suffix of a known secret with which `line` starts.
    pub fn find_truncated_start(&self, line: &[u8]) -> Option<usize> {
        let is_field_end = |length: usize| !line.get(length).is_some_and(u8::is_ascii_alphanumeric);
        let find_overlap = |value: &[u8]| {
            (1..value.len().min(line.len() + 1)).rev().find(|&length| {
                is_field_end(length) && value[value.len() - length..].eq_ignore_ascii_case(&line[..length])
            })
        };
        self.list_secrets(Position::Field).filter_map(find_overlap).max()
    }
}
