//! Cookies, in headers and in the jar that curl and wget write.

use std::ops::Range;

use super::text::{has, is_blank, is_one_of, run_end};
use super::{Found, Rule};

/// These describe a cookie, and a tester needs to read them.
const ATTRIBUTES: &str = "path domain expires max-age samesite secure httponly partitioned priority version";

/// Calls `visit` with the value of each cookie from `start` to the end of `text`.
pub fn values(text: &[u8], mut start: usize, mut visit: impl FnMut(Range<usize>)) {
    let first = start;
    while start < text.len() {
        let end = run_end(text, start, |byte| byte != b';');
        let name_end = run_end(&text[..end], start, |byte| byte != b'=');
        // Base64 with its padding, and no name, is not `name=`.
        let has_name = name_end < end && !text[name_end..end].iter().all(|&byte| byte == b'=');
        let value = if has_name { name_end + 1 } else { start }..end;
        if !value.is_empty() && (start == first || !is_one_of(&text[start..name_end], ATTRIBUTES)) {
            visit(value);
        }
        start = run_end(text, end + 1, is_blank);
    }
}

/// A jar's line has seven fields: the domain, a flag, the path, a flag, the expiry, the name and the value.
pub fn in_jar(line: &[u8], at: usize, found: &mut Found) -> usize {
    let tabs: Vec<_> = memchr::memchr_iter(b'\t', line).take(7).collect();
    let is_flag = |tab: usize| has(line, tab, "\tTRUE\t") || has(line, tab, "\tFALSE\t");
    if let [first, _, third, _, _, last] = tabs[..]
        && at == first
        && is_flag(first)
        && is_flag(third)
    {
        found.text(Rule::Header, last + 1..line.len());
    }
    usize::MAX
}
