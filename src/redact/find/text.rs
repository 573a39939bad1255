//! Steps through a line that never go out of bounds.

/// The byte at `at`; past either end of the line, a line end.
pub fn byte(line: &[u8], at: usize) -> u8 {
    line.get(at).copied().unwrap_or(b'\n')
}

pub fn byte_before(line: &[u8], at: usize) -> u8 {
    byte(line, at.wrapping_sub(1))
}

/// Where the run of accepted bytes that starts at `from` ends.
pub fn run_end(line: &[u8], from: usize, accept: impl Fn(u8) -> bool) -> usize {
    from + line.get(from..).unwrap_or_default().iter().take_while(|&&byte| accept(byte)).count()
}

/// Where the run of accepted bytes that ends at `to` starts.
pub fn run_start(line: &[u8], to: usize, accept: impl Fn(u8) -> bool) -> usize {
    to - line[..to].iter().rev().take_while(|&&byte| accept(byte)).count()
}

/// `line` up to `reach` bytes past `at`: a bound for searches that could otherwise be repeated.
pub fn within(line: &[u8], at: usize, reach: usize) -> &[u8] {
    &line[..line.len().min(at + reach)]
}

/// Whether `word` stands at `at`, in any case.
pub fn has(line: &[u8], at: usize, word: &str) -> bool {
    line.get(at..at + word.len()).is_some_and(|text| text.eq_ignore_ascii_case(word.as_bytes()))
}

/// Whether `word` ends at `at`, in any case.
pub fn follows(line: &[u8], at: usize, word: &str) -> bool {
    at >= word.len() && has(line, at - word.len(), word)
}

/// Whether `text` is among the space-separated `words`, in any case.
pub fn is_one_of(text: &[u8], words: &str) -> bool {
    words.as_bytes().split(|&byte| byte == b' ').any(|word| text.eq_ignore_ascii_case(word))
}

pub fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

pub fn ends_word(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0
}

/// Whether a word can start at `at`. Written-out escapes (`\n`, `%3D`, `[31m`) end in a letter or
/// digit, yet separate words.
pub fn starts_word(line: &[u8], at: usize) -> bool {
    match line[..at] {
        [.., b'\\', b'n' | b't' | b'r'] | [.., b'\\', b'u', _, _, _, _] | [.., b'[', b'K'] => true,
        [.., b'%', high, low] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => true,
        [.., b'm'] => byte_before(line, run_start(line, at - 1, |b| b.is_ascii_digit() || b == b';')) == b'[',
        [.., last] => !last.is_ascii_alphanumeric(),
        [] => true,
    }
}

/// The value of a run of hex digits.
pub fn hex(digits: &[u8]) -> Option<u64> {
    digits.iter().try_fold(0u64, |sum, &digit| Some(sum << 4 | u64::from(char::from(digit).to_digit(16)?)))
}

/// The end of a value that starts after `quote`: the closing quote, or else the end of the line.
/// `depth` counts the backslashes before the opening quote, as in JSON within JSON.
pub fn quoted_end(line: &[u8], from: usize, quote: u8, depth: usize) -> usize {
    let mut at = from;
    while let Some(offset) = memchr::memchr(quote, &line[at..]) {
        at += offset;
        let backslashes = at - run_start(line, at, |byte| byte == b'\\').max(from);
        let is_doubled = byte(line, at + 1) == quote && at > from;
        if backslashes % (2 * depth + 2) == depth && !is_doubled {
            return at - depth;
        }
        at += 1 + usize::from(is_doubled && backslashes == 0);
    }
    line.len()
}

/// The quote that opens at `at`, and how many backslashes stand before it.
pub fn opening_quote(line: &[u8], at: usize) -> Option<(u8, usize)> {
    let depth = run_end(within(line, at, 7), at, |byte| byte == b'\\') - at;
    Some((byte(line, at + depth), depth)).filter(|(quote, _)| matches!(quote, b'"' | b'\'' | b'`'))
}

/// The inside of the quoted text that opens at `at`, if any does.
pub fn quoted(line: &[u8], at: usize) -> Option<std::ops::Range<usize>> {
    let (quote, depth) = opening_quote(line, at)?;
    let start = at + depth + 1;
    Some(start..quoted_end(line, start, quote, depth))
}
