//! E-mail addresses, written with `@` or `%40`.

use super::text::{byte, byte_before, follows, has, is_one_of, run_end, run_start};
use super::{Found, Rule};

/// Endings of systemd units and of images such as `logo@2x.png`.
const NOT_A_DOMAIN: &str =
    "service socket target timer mount slice scope device path png jpg jpeg gif svg webp";
/// SSH names its algorithms like addresses at these.
const ALGORITHM_DOMAINS: &str = "openssh.com libssh.org";

pub fn find(line: &[u8], trigger: usize, found: &mut Found) -> usize {
    let at = trigger + 1;
    let domain_start = match byte(line, at) {
        b'@' => at + 1,
        _ if has(line, at, "%40") => at + 3,
        _ => return trigger,
    };
    let is_letter = |byte: u8| byte.is_ascii_alphabetic() || !byte.is_ascii();
    let mut end =
        run_end(line, domain_start, |b| is_letter(b) || b.is_ascii_digit() || matches!(b, b'.' | b'-'));
    super::credentials::before_host(line, at, found);
    end = domain_start + run_start(&line[domain_start..], end - domain_start, |b| !b.is_ascii_alphabetic());
    let domain = &line[domain_start..end];
    let Some(dot) = memchr::memrchr(b'.', domain) else { return trigger };
    let ending = &domain[dot + 1..];
    let start = local_start(line, at);
    let is_algorithm = is_one_of(domain, ALGORITHM_DOMAINS) && line[start..at].contains(&b'-');
    // In `scheme://user:password@host`, what stands before the `@` is already taken.
    let is_after_secret = found.spans.last().is_some_and(|span| span.end == at);
    if start < at
        && domain[0] != b'.'
        && ending.len() >= 2
        && !is_one_of(ending, NOT_A_DOMAIN)
        && !is_algorithm
        && !is_after_secret
    {
        found.text(Rule::Email, start..end);
    }
    trigger
}

fn local_start(line: &[u8], at: usize) -> usize {
    let is_in_local = |b: u8| b.is_ascii_alphanumeric() || !b.is_ascii() || b"._+-'".contains(&b);
    let mut start = run_start(line, at, is_in_local);
    while follows(line, start + 2, "%2b") {
        start = run_start(line, start - 1, is_in_local);
    }
    // The tail of an escape, as in `%3Dbob` or `\nbob`, is not part of the name.
    match byte_before(line, start) {
        b'%' if at > start + 2 && line[start..start + 2].iter().all(u8::is_ascii_hexdigit) => start += 2,
        b'\\' if at > start + 1 && matches!(line[start], b'n' | b't') => start += 1,
        _ => {}
    }
    run_end(&line[..at], start, |byte| matches!(byte, b'\'' | b'.'))
}
