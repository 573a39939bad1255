//! Addresses written in groups of hex digits: IPv6 and MAC.

use std::net::Ipv6Addr;

use super::text::{byte, byte_before, follows, has, hex, run_end, run_start, starts_word};
use super::{Found, Value};

const MAC_LENGTH: usize = 17;
/// The packet filter logs two MACs and the frame's type as one run.
const FRAME_HEADER_LENGTH: usize = 41;
/// The longest address, with an IPv4 tail and a port.
const MAX_LENGTH: usize = 52;

pub fn ipv6_or_mac(line: &[u8], at: usize, found: &mut Found) -> usize {
    let is_in_run = |byte: u8| byte.is_ascii_hexdigit() || byte == b':';
    let mut end = run_end(line, at + 1, is_in_run);
    let mut start = run_start(line, at + 1, is_in_run);
    // Most triggers are times of day.
    if end - start < 11 && !line[start..end].windows(2).any(|pair| pair == b"::") {
        return end;
    }
    if byte(line, end) == b'.' {
        end = run_end(line, end, |byte| byte.is_ascii_digit() || byte == b'.');
    }
    let resume_at = end - 1;
    // The run may have begun within a word (`source:fe80::1`), or may end within one (`Base::add_on`).
    if byte_before(line, start) == b'%' && starts_word(line, end.min(start + 2)) {
        start += 2;
    } else if !starts_word(line, start) {
        start = run_end(line, start, |byte| byte != b':') + 1;
    }
    if byte(line, end).is_ascii_alphabetic() || byte(line, end) == b'_' {
        end = run_start(line, end, |byte| !matches!(byte, b':' | b'.')).saturating_sub(1);
    }
    if has(line, start, ":") && !has(line, start, "::") || has(line, start, ":::") {
        start += 1;
    }
    let mut run = line.get(start..end).unwrap_or_default();
    while let [rest @ .., b'.'] | [rest @ .., b':'] = run
        && (!run.ends_with(b"::") || run.ends_with(b":::"))
    {
        run = rest;
    }
    // Account files end a run of numbers with an empty field: `deploy:x:1000:1000::/srv/deploy`.
    let is_prefix = match line[start.min(line.len()) + run.len()..] {
        [b'/', next, ..] => next.is_ascii_digit(),
        [b':', ..] => false,
        _ => matches!(run, [b'2' | b'f' | b'F', _, _, _, b':', ..]),
    };
    if run.ends_with(b"::") && !is_prefix {
        return resume_at;
    }
    if !find_in_run(run, start, found) {
        // A label made of hex digits (`added:fe80::1`) is part of the run.
        let label = run.iter().position(|&byte| byte == b':').filter(|&length| length > 2);
        label.map(|length| find_in_run(&run[length + 1..], start + length + 1, found));
    }
    resume_at
}

fn find_in_run(run: &[u8], start: usize, found: &mut Found) -> bool {
    if let Some(mac) = mac(run, b':') {
        found.value(Value::Mac(mac), start..start + run.len());
        return true;
    }
    if run.len() == FRAME_HEADER_LENGTH
        && let [Some(to), Some(from)] = [0, MAC_LENGTH + 1].map(|at| mac(&run[at..at + MAC_LENGTH], b':'))
    {
        found.value(Value::Mac(to), start..start + MAC_LENGTH);
        found.value(Value::Mac(from), start + MAC_LENGTH + 1..start + 2 * MAC_LENGTH + 1);
        return true;
    }
    // Without a digit it is more likely code, such as `Face::add`.
    if run.len() > MAX_LENGTH || !run.iter().any(u8::is_ascii_digit) {
        return false;
    }
    let without_port = run.iter().rposition(|byte| matches!(byte, b':' | b'.')).unwrap_or(0);
    let parse =
        |length: usize| Some((str::from_utf8(&run[..length]).ok()?.parse::<Ipv6Addr>().ok()?, length));
    let parsed =
        parse(run.len()).or_else(|| parse(without_port).filter(|(address, _)| !address.is_unspecified()));
    parsed
        .map(|(address, length)| found.value(Value::Ip(address.to_canonical()), start..start + length))
        .is_some()
}

/// Six groups of hex digits. BSD tools drop leading zeros.
fn mac(text: &[u8], separator: u8) -> Option<[u8; 6]> {
    let mut groups = text.split(|&byte| byte == separator);
    let mut mac = [0; 6];
    for byte in &mut mac {
        *byte = hex(groups.next().filter(|group| matches!(group.len(), 1 | 2))?)? as u8;
    }
    let is_plausible = text.len() == MAC_LENGTH || text.iter().any(u8::is_ascii_alphabetic);
    (groups.next().is_none() && is_plausible).then_some(mac)
}

/// `00-1B-63-84-45-E6`
pub fn dashed_mac(line: &[u8], at: usize, found: &mut Found) -> usize {
    let Some(start) = at.checked_sub(2).filter(|_| byte(line, at + 6) == b'-') else { return at };
    let end = start + MAC_LENGTH;
    let is_whole = !byte_before(line, start).is_ascii_digit() && !byte(line, end).is_ascii_hexdigit();
    let goes_on = byte(line, end) == b'-' && byte(line, end + 3) == b'-';
    match line.get(start..end).and_then(|text| mac(text, b'-')) {
        Some(_) if goes_on => run_end(line, end, |byte| byte.is_ascii_hexdigit() || byte == b'-'),
        Some(mac) if is_whole => {
            found.value(Value::Mac(mac), start..end);
            end
        }
        _ => at,
    }
}

/// `001b.6384.45e6`
pub fn dotted_mac(line: &[u8], at: usize, found: &mut Found) -> usize {
    if at < 4 || byte(line, at + 5) != b'.' {
        return at;
    }
    let (start, end) = (at - 4, at + 10);
    let is_whole = starts_word(line, start)
        && byte_before(line, start) != b'.'
        && !byte(line, end).is_ascii_alphanumeric()
        && !(byte(line, end) == b'.' && byte(line, end + 1).is_ascii_alphanumeric());
    if let [Some(a), Some(b), Some(c)] = [0, 5, 10].map(|from| hex(line.get(start + from..start + from + 4)?))
        && is_whole
    {
        let [_, _, mac @ ..] = (a << 32 | b << 16 | c).to_be_bytes();
        found.value(Value::Mac(mac), start..end);
    }
    at
}

/// The 32 digits before `.ip6.arpa`, last first.
pub fn reverse_ipv6(line: &[u8], at: usize, found: &mut Found) -> usize {
    let Some(start) = at.checked_sub(63).filter(|_| follows(line, at + 5, ".ip6.")) else { return at };
    let bits = line[start..=at].chunks(2).rev().try_fold(0u128, |bits, pair| {
        hex(&pair[..1]).filter(|_| pair[1] == b'.').map(|digit| bits << 4 | u128::from(digit))
    });
    if let Some(bits) = bits {
        found.value(Value::Ip(Ipv6Addr::from_bits(bits).to_canonical()), start..at);
    }
    at
}
