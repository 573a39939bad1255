//! Finds which of several hundred phrases a line holds, ignoring ASCII case.
//!
//! Each position's next four bytes are hashed into a table of the phrases' prefixes. Unlike the steps of an
//! Aho-Corasick automaton, these lookups do not depend on each other, so the processor overlaps them.

use anyhow::{Context, Result};

const PREFIX_BYTES: usize = 4;
const HASH_BITS: u32 = 14;

pub struct CueMatcher {
    /// By a prefix's hash, its index in `buckets`. Index 0 is an empty bucket.
    bucket_indexes: Box<[u16; 1 << HASH_BITS]>,
    /// The cues that share a hash, each with its row's bit.
    buckets: Vec<Vec<(&'static [u8], u64)>>,
}

fn hash_prefix(prefix: [u8; PREFIX_BYTES]) -> usize {
    let lower_case = u32::from_le_bytes(prefix) | 0x2020_2020;
    (lower_case.wrapping_mul(0x9e37_79b1) >> (u32::BITS - HASH_BITS)) as usize
}

impl CueMatcher {
    /// `rows` yields the cues of at most 64 rows.
    pub fn new(rows: impl Iterator<Item = &'static [&'static str]>) -> Result<Self> {
        let mut matcher = Self { bucket_indexes: Box::new([0; 1 << HASH_BITS]), buckets: vec![Vec::new()] };
        for (row, cue) in rows.enumerate().flat_map(|(row, cues)| cues.iter().map(move |cue| (row, cue))) {
            let prefix = cue.as_bytes().first_chunk();
            let prefix =
                prefix.with_context(|| format!("the cue {cue:?} is shorter than {PREFIX_BYTES} bytes"))?;
            let bucket_index = &mut matcher.bucket_indexes[hash_prefix(*prefix)];
            if *bucket_index == 0 {
                *bucket_index = matcher.buckets.len().try_into()?;
                matcher.buckets.push(Vec::new());
            }
            matcher.buckets[usize::from(*bucket_index)].push((cue.as_bytes(), 1 << row));
        }
        Ok(matcher)
    }

    /// One bit for each row that has a cue in `line`.
    pub fn find_rows(&self, line: &[u8]) -> u64 {
        let mut row_bits = 0;
        for (start, prefix) in line.array_windows().enumerate() {
            let bucket_index = self.bucket_indexes[hash_prefix(*prefix)];
            if bucket_index != 0 {
                row_bits |= self.match_bucket(bucket_index, &line[start..]);
            }
        }
        row_bits
    }

    #[inline(never)]
    fn match_bucket(&self, bucket_index: u16, text: &[u8]) -> u64 {
        let starts_text = |cue: &[u8]| {
            // The last byte turns most cues away without a full comparison.
            text.get(cue.len() - 1).is_some_and(|last| last.eq_ignore_ascii_case(&cue[cue.len() - 1]))
                && text[..cue.len()].eq_ignore_ascii_case(cue)
        };
        let bucket = self.buckets[usize::from(bucket_index)].iter();
        bucket.filter(|(cue, _)| starts_text(cue)).fold(0, |row_bits, (_, bit)| row_bits | bit)
    }
}

#[cfg(test)]
mod tests {
    use super::super::table::WORDINGS;
    use super::*;

    #[test]
    fn it_finds_the_rows_that_a_plain_search_finds() {
        let matcher = CueMatcher::new(WORDINGS.iter().map(|wording| wording.cues)).unwrap();
        for cue in WORDINGS.iter().flat_map(|wording| wording.cues) {
            for line in [cue.to_uppercase(), format!("é {cue}{cue}."), cue[..cue.len() - 1].to_owned()] {
                let has_cue = |cue: &&str| line.to_ascii_lowercase().contains(cue);
                let rows =
                    WORDINGS.iter().enumerate().filter(|(_, wording)| wording.cues.iter().any(has_cue));
                assert_eq!(
                    matcher.find_rows(line.as_bytes()),
                    rows.map(|(row, _)| 1 << row).sum::<u64>(),
                    "{line}"
                );
            }
        }
    }
}
