//! IPv4 addresses: dotted, and the forms that providers put in host names.

use std::net::Ipv4Addr;

use super::text::{byte, byte_before, follows, has, hex, is_one_of, run_end, run_start, starts_word, within};
use super::versions::{is_object_identifier, is_version};
use super::{Found, Value};

const FILE_ENDINGS: &str = "js css map json log txt gz xz zip tar tmp bak png jpg html xml pcap apk dex jar";

#[derive(Clone, Copy, Default)]
struct Number {
    start: usize,
    end: usize,
    octet: Option<u8>,
}

/// Numbers joined by separators. Only the first few are kept; longer chains are no addresses.
struct Chain {
    numbers: [Number; 8],
    count: usize,
    end: usize,
}

impl Chain {
    /// The chain whose first number has a digit at `at`.
    #[inline(always)]
    fn read(line: &[u8], at: usize, is_separator: impl Fn(u8) -> bool) -> Self {
        let mut start = run_start(line, at, |byte| byte.is_ascii_digit());
        // In `%2010.0.0.1`, the first two digits are an encoded space.
        if byte_before(line, start) == b'%' && at >= start + 2 {
            start += 2;
        } else if byte_before(line, start) == b'u' && follows(line, start, "\\u") && at >= start + 4 {
            start += 4;
        }
        let mut chain = Self { numbers: Default::default(), count: 0, end: start };
        loop {
            let end = run_end(line, start, |byte| byte.is_ascii_digit());
            if let Some(number) = chain.numbers.get_mut(chain.count) {
                *number = Number { start, end, octet: octet(&line[start..end]) };
            }
            (chain.count, chain.end) = (chain.count + 1, end);
            if !(is_separator(byte(line, end)) && byte(line, end + 1).is_ascii_digit()) {
                return chain;
            }
            start = end + 1;
        }
    }

    /// The address made of the four numbers from `first` on, and where it stands.
    fn address(&self, first: usize) -> Option<(Ipv4Addr, std::ops::Range<usize>)> {
        let [a, b, c, d] = self.numbers.get(first..first + 4)? else { return None };
        Some((Ipv4Addr::new(a.octet?, b.octet?, c.octet?, d.octet?), a.start..d.end))
    }

    /// Whether the first number ends a word, as in `ec2` or `web01`.
    fn starts_in_word(&self, line: &[u8]) -> bool {
        !starts_word(line, self.numbers[0].start)
    }
}

fn octet(digits: &[u8]) -> Option<u8> {
    let value =
        (digits.len() <= 3).then(|| digits.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')));
    u8::try_from(value?).ok()
}

/// Whether the host name that goes on at `at` ends in a domain, rather than in a file's ending.
fn domain_follows(line: &[u8], at: usize) -> bool {
    let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_');
    let rest = &line[at..run_end(within(line, at, 253), at, is_in_name)];
    let mut labels = rest.strip_suffix(b".").unwrap_or(rest).rsplit(|&byte| byte == b'.');
    let last = labels.next().unwrap_or_default();
    labels.next().is_some()
        && last.len() >= 2
        && last.iter().all(u8::is_ascii_alphabetic)
        && !is_one_of(last, FILE_ENDINGS)
}

pub fn dotted(line: &[u8], at: usize, found: &mut Found) -> usize {
    // Most triggers are decimal fractions.
    let second_end = run_end(line, at + 2, |byte| byte.is_ascii_digit());
    if byte(line, second_end) != b'.' {
        return second_end;
    }
    let chain = Chain::read(line, at, |byte| byte == b'.');
    let start = chain.numbers[0].start;
    let last = &line[chain.numbers[4].start..chain.numbers[4].end];
    let firsts: &[usize] = match chain.count {
        _ if is_object_identifier(line, start) => &[],
        4 | 5 if is_version(line, start..chain.end) => &[],
        4 => &[0],
        5 if chain.starts_in_word(line) || chain.numbers[0].octet.is_none() => &[1],
        // tcpdump adds the port as a fifth number; a version's fifth is small.
        5 if last.len() > 1 || has(line, chain.end, " > ") || follows(line, start, " > ") => &[0],
        8 if chain.numbers[0].octet > Some(2) => &[0, 4],
        _ => &[],
    };
    for (address, range) in firsts.iter().filter_map(|&first| chain.address(first)) {
        let value = match byte(line, range.end) {
            b'.' if has(line, range.end, ".in-addr.") => {
                Value::Ip(Ipv4Addr::from_bits(address.to_bits().swap_bytes()).into())
            }
            b'.' if domain_follows(line, range.end) => Value::IpInName(address),
            _ => Value::Ip(address.into()),
        };
        found.value(value, range);
    }
    chain.end
}

/// `ec2-203-0-113-45.example.net`, `ip-10-0-0-1`, `dsl-203-000-113-045.example.net`
pub fn dashed(line: &[u8], at: usize, found: &mut Found) -> usize {
    let is_separator = |byte| matches!(byte, b'-' | b'_');
    let second_end = run_end(line, at + 2, |byte| byte.is_ascii_digit());
    if !is_separator(byte(line, second_end)) {
        return second_end;
    }
    let chain = Chain::read(line, at, is_separator);
    let Number { start, end, .. } = chain.numbers[0];
    let is_date = matches!(line[start..end], [b'1', b'9', _, _] | [b'2', b'0', _, _]);
    let is_windows_sid = follows(line, start, "S-") && starts_word(line, start - 2) && has(line, start, "1-");
    if chain.count < 4 || is_date || is_windows_sid {
        return chain.end;
    }
    let skipped = usize::from(chain.count > 4 && chain.starts_in_word(line));
    if let Some((address, mut range)) = (skipped..=4).find_map(|first| chain.address(first)) {
        let is_after_word = is_separator(byte_before(line, range.start))
            && !byte(line, chain.end).is_ascii_alphanumeric()
            && !(byte(line, chain.end) == b'.' && byte(line, chain.end + 1).is_ascii_alphabetic())
            && chain.count == skipped + 4;
        if is_after_word || domain_follows(line, chain.end) {
            // With numbers to spare, any four could be the address.
            range.end = chain.end;
            found.value(Value::IpInName(address), range);
        }
    }
    chain.end
}

/// `n203000113045.example.net`, `pCB00712D.dip.example.net`
pub fn packed(line: &[u8], at: usize, found: &mut Found) -> usize {
    let end = run_end(line, at, |byte| byte.is_ascii_hexdigit());
    let digits = &line[run_start(line, end, |byte| byte.is_ascii_digit())..end];
    let hex_digits = &line[run_start(line, end, |byte| byte.is_ascii_hexdigit())..end];
    let decimal = || {
        let [a, b, c, d] = [0, 3, 6, 9].map(|from| octet(&digits[from..from + 3]));
        Some(Ipv4Addr::new(a?, b?, c?, d?))
    };
    let (address, length) = match (digits.len(), hex_digits.len()) {
        (12, _) => (decimal(), 12),
        // Eight decimal digits that start like this are a date.
        (8, 8) if digits.starts_with(b"20") => return end,
        (_, 8) if byte(line, end) == b'.' && hex_digits.iter().any(u8::is_ascii_digit) => {
            (hex(hex_digits).map(|bits| Ipv4Addr::from_bits(bits as u32)), 8)
        }
        _ => return end,
    };
    // A UUID's last group has twelve digits too.
    let is_in_uuid = length == 12 && end >= 23 && [13, 18, 23].iter().all(|back| line[end - back] == b'-');
    if let Some(address) = address.filter(|_| !is_in_uuid && domain_follows(line, end)) {
        found.value(Value::IpInName(address), end - length..end);
    }
    end
}
