//! Looks for up to 64 four-byte patterns at once, at four table look-ups a byte.
//!
//! In a pattern, a small letter matches either case and other characters match themselves, except:
//!
//! | `?` | `9` | `F` | `L` | `N` | `D` | `B` | `O` |
//! |---|---|---|---|---|---|---|---|
//! | any byte | digit | hex digit | letter | letter or digit | `-` or `_` | no letter or digit | a password option's letter |
//!
//! Rare patterns may share one of the 64 places, joined by commas. Mixtures of them then match too.
//! The line is read as if a line end stood before it and two after it.

use super::Finder;

const WIDTH: usize = 4;
const GROUP_BYTES: usize = 8;

pub struct Triggers {
    /// For each byte and each place in a pattern, one bit for every pattern that accepts it there.
    accepts: [[u64; WIDTH]; 256],
    finder_of: [u8; 64],
}

const fn accepts(symbol: u8, byte: u8) -> bool {
    match symbol {
        b'?' => true,
        b'9' => byte.is_ascii_digit(),
        b'F' => byte.is_ascii_hexdigit(),
        b'L' => byte.is_ascii_alphabetic(),
        b'N' => byte.is_ascii_alphanumeric(),
        b'D' => matches!(byte, b'-' | b'_'),
        b'B' => !byte.is_ascii_alphanumeric(),
        b'O' => {
            matches!(byte, b'a' | b'A' | b'b' | b'c' | b'h' | b'H' | b'p' | b'P' | b'u' | b'U' | b'w' | b'X')
        }
        _ => symbol == byte.to_ascii_lowercase(),
    }
}

impl Triggers {
    /// Runs at compile time, so start-up pays nothing.
    pub const fn new(finders: &[(Finder, &[&str])]) -> Self {
        let mut table = Self { accepts: [[0; WIDTH]; 256], finder_of: [0; 64] };
        let (mut finder, mut bit) = (0, 0);
        while finder < finders.len() {
            let mut patterns = finders[finder].1;
            while let [pattern, rest @ ..] = patterns {
                assert!(pattern.len() % (WIDTH + 1) == WIDTH);
                table.finder_of[bit] = finder as u8;
                let mut cell = 0;
                while cell < 256 * pattern.len() {
                    let (byte, index) = (cell % 256, cell / 256);
                    if index % (WIDTH + 1) < WIDTH && accepts(pattern.as_bytes()[index], byte as u8) {
                        table.accepts[byte][index % (WIDTH + 1)] |= 1 << bit;
                    }
                    cell += 1;
                }
                (patterns, bit) = (rest, bit + 1);
            }
            finder += 1;
        }
        table
    }

    /// Calls `hit` with the finder and the starting position of each match, from left to right.
    #[inline(always)]
    pub fn scan(&self, line: &[u8], mut hit: impl FnMut(usize, usize)) {
        // The patterns whose first one, two and three places match the bytes just read.
        let (mut one, mut two, mut three) = (self.accepts[usize::from(b'\n')][0], 0, 0);
        let mut step = |byte: u8| {
            let [first, second, third, fourth] = self.accepts[usize::from(byte)];
            let matched = three & fourth;
            (three, two, one) = (two & third, one & second, first);
            matched
        };
        let mut report = |end: usize, mut matched: u64| {
            while matched != 0 {
                let finder = self.finder_of[matched.trailing_zeros() as usize];
                hit(usize::from(finder), end.saturating_sub(WIDTH - 1));
                matched &= matched - 1;
            }
        };
        // One test for each group of bytes keeps the state in registers, and calls out of the hot loop.
        let (groups, rest) = line.as_chunks::<GROUP_BYTES>();
        let mut last_group = [b'\n'; 2 * GROUP_BYTES];
        last_group[..rest.len()].copy_from_slice(rest);
        let last_groups = &last_group.as_chunks().0[..(rest.len() + 2).div_ceil(GROUP_BYTES)];
        for (index, group) in groups.iter().chain(last_groups).enumerate() {
            let matches = group.map(&mut step);
            if matches.iter().fold(0, |any, matched| any | matched) != 0 {
                let mut offsets = (0..GROUP_BYTES)
                    .fold(0u32, |bits, offset| bits | u32::from(matches[offset] != 0) << offset);
                while offsets != 0 {
                    let offset = offsets.trailing_zeros() as usize;
                    let end = index * GROUP_BYTES + offset;
                    if end < line.len() + 2 {
                        report(end, matches[offset]);
                    }
                    offsets &= offsets - 1;
                }
            }
        }
    }
}
