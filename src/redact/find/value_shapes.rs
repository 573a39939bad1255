//! Classifies a value by its own text: a reference to a value, a description of one, or a generated one.

use super::text::{byte, byte_before, has, run_end};
use super::words::{MESSAGE_WORDS, STATUS_WORDS, TECHNICAL_TERMS, VARIABLE_WORDS, split_identifier};

/// What usage messages and tools write where a password would stand.
const PLACEHOLDERS: [&str; 7] = ["PASSWORD", "PASS", "(null)", "(none)", "NULL", "FUZZ", "SECRET"];
/// No interpolation is longer. This bounds the search for its closing delimiter.
const MAX_INTERPOLATION_BYTES: usize = 120;

pub fn is_identifier_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// A mask, a placeholder or a CTF flag. No rule treats these as secrets.
pub fn is_placeholder(text: &[u8]) -> bool {
    let is_capital = |byte: &u8| byte.is_ascii_uppercase() || *byte == b'_';
    let is_label = |byte: &u8| byte.is_ascii_alphabetic() || b"_- ".contains(byte);
    matches!(text.strip_prefix(b"[REDACTED"), Some([kind @ .., b']']) if kind.iter().all(is_capital))
        || matches!(text, [b'<', label @ .., b'>'] if label.iter().all(is_label))
        || text.starts_with(b"^PASS^")
        || text.iter().all(|&byte| byte == b'*')
        || text == b"TOKEN"
        || PLACEHOLDERS.iter().any(|word| word.as_bytes() == text)
        || is_ctf_flag(text)
}

/// `flag{...}`, `picoCTF{...}`, `HTB{...}`
fn is_ctf_flag(text: &[u8]) -> bool {
    let prefix = &text[..run_end(text, 0, is_identifier_byte)];
    let Some(body) = text[prefix.len()..].strip_prefix(b"{") else { return false };
    let is_event_name = (3..=8).contains(&prefix.len()) && prefix.iter().all(u8::is_ascii_uppercase)
        || (0..prefix.len()).any(|index| has(prefix, index, "flag") || has(prefix, index, "ctf"));

    is_event_name && matches!(body, [_, .., b'}'] | [_, .., b'}', b'.' | b',' | b';' | b')' | b'!'])
}

/// `8.5.1`, `^4.18`, `>=1.0.0-beta.2`. Four numbers may be an address, and do not count.
pub fn is_version(text: &[u8]) -> bool {
    let start = run_end(text, 0, |byte| b"^~<>=v ".contains(&byte));
    let end = run_end(text, start, |byte| byte.is_ascii_digit() || b".x*".contains(&byte));
    let parts = || text[start..end].split(|&byte| byte == b'.');
    byte(text, start).is_ascii_digit()
        && (2..=3).contains(&parts().count())
        && parts().enumerate().all(|(index, part)| (1..=if index == 0 { 3 } else { 6 }).contains(&part.len()))
        && matches!(byte(text, end), b'\n' | b'-' | b'+' | b'_' | b' ' | b',')
}

/// A flag, an error code or an enumeration's value: `0x0400`, `8L`, `-1`. A key in hex is longer.
pub fn is_numeric_constant(text: &[u8]) -> bool {
    let digits = text.strip_suffix(b"L").or(text.strip_suffix(b"l")).unwrap_or(text);
    match digits {
        [b'0', b'x' | b'X', hex @ ..] => hex.len() <= 16 && hex.iter().all(u8::is_ascii_hexdigit),
        [b'-', decimal @ ..] | decimal => {
            (1..=2).contains(&decimal.len()) && decimal.iter().all(u8::is_ascii_digit)
        }
    }
}

pub fn is_system_path(text: &[u8]) -> bool {
    matches!(text, [b'/' | b'.' | b'~', ..])
        && [
            "/etc/", "/var/", "/usr/", "/run/", "/dev/", "/home/", "/tmp/", "/bin/", "/opt/", "/root/", "./",
            "../", "~/",
        ]
        .iter()
        .any(|directory| text.starts_with(directory.as_bytes()))
}

/// Whether `text` mixes letters with digits, or letter cases, as identifiers and words do not.
pub fn is_generated(text: &[u8]) -> bool {
    let has_many_digits = text.iter().filter(|byte| byte.is_ascii_digit()).count() > 6;
    let has_digits = |word: &[u8]| word.iter().any(u8::is_ascii_digit) && !is_numbered_name(word);
    let count_case_changes = || {
        text.windows(2).filter(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()).count()
    };
    text.len() >= 6
        && text.iter().any(u8::is_ascii_alphabetic)
        && (has_many_digits
            || split_identifier(text).any(has_digits)
            || text.len() >= 12 && count_case_changes() * 5 >= text.len())
}

/// `sha256` or `password2`
fn is_numbered_name(word: &[u8]) -> bool {
    TECHNICAL_TERMS.contains(word)
        || matches!(word, [name @ .., b'0'..=b'2'] if VARIABLE_WORDS.contains(name))
}

/// Whether each word of `identifier` is typical of a variable's name: `new_password`, `userInput`.
pub fn is_variable_name(identifier: &[u8]) -> bool {
    identifier.iter().all(|&byte| is_identifier_byte(byte))
        && split_identifier(identifier).all(|word| {
            VARIABLE_WORDS.contains(word)
                || is_numbered_name(word)
                || matches!(word, b"p" | b"v" | b"m") && identifier.len() > 2
        })
}

/// A status such as `expired`, or several words of a message.
pub fn is_message(text: &[u8]) -> bool {
    if text.iter().all(u8::is_ascii_alphanumeric) {
        return STATUS_WORDS.contains(text);
    }
    let words = || text.split(|byte| b" \t,.:;!()".contains(byte)).filter(|word| !word.is_empty()).take(12);
    match words().count() {
        0 => false,
        1 => words().all(|word| STATUS_WORDS.contains(word)) && !text.contains(&b'!'),
        _ => text.contains(&b' ') && words().any(|word| MESSAGE_WORDS.contains(word)),
    }
}

/// Whether `text` gets its value from an interpolation or a format specifier, and has no literal part that
/// could be a credential. Outside source code (`is_source`), `$ecret` is a literal and `$DB_PASS` is not.
pub fn is_template(text: &[u8], is_source: bool) -> bool {
    if !text.iter().any(|byte| matches!(byte, b'$' | b'{' | b'%' | b'<' | b'@')) {
        return false;
    }
    let (mut index, mut has_interpolation) = (0, false);
    while index < text.len() {
        if let Some(end) = find_interpolation_end(text, index, is_source) {
            (index, has_interpolation) = (end, true);
            continue;
        }
        let end = run_end(text, index, |byte| byte.is_ascii_alphanumeric());
        let is_literal_part = match is_source {
            true if text.iter().any(|byte| b" /=&".contains(byte)) => {
                end - index >= 8 && is_generated(&text[index..end])
            }
            true => text[index..end].iter().any(u8::is_ascii_digit) || b"!#^*~?".contains(&text[index]),
            false => text[index..end].iter().any(u8::is_ascii_digit) || b"!@#^*~$%+?".contains(&text[index]),
        };
        if is_literal_part {
            return false;
        }
        index = end.max(index + 1);
    }
    has_interpolation
}

fn find_interpolation_end(text: &[u8], start: usize, is_source: bool) -> Option<usize> {
    let window = &text[start..text.len().min(start + MAX_INTERPOLATION_BYTES)];
    let is_word_start = !byte_before(text, start).is_ascii_alphanumeric();
    let find_end = |closing: &str| {
        memchr::memmem::find(&window[1..], closing.as_bytes()).map(|index| start + 1 + index + closing.len())
    };
    // A value ends at a blank or a quote, which may be before the closing delimiter.
    let find_end_or_rest = |closing| find_end(closing).or((start == 0 || is_source).then_some(text.len()));
    let name_end = run_end(window, 1, is_identifier_byte);
    let name = &window[1..name_end];
    match window {
        [b'$' | b'#', b'{', ..] => find_end_or_rest("}").map(|end| run_end(text, end, |byte| byte == b'}')),
        [b'$', b'(', ..] => find_end_or_rest(")"),
        [b'{', b'{' | b'%', ..] => find_end_or_rest("}"),
        [b'<', b'?' | b'%', ..] | [b'[', b'%', ..] => Some(text.len()).filter(|_| start == 0 || is_source),
        [b'{', b'$', ..] => find_end_or_rest("}"),
        [b'{', ..] if is_word_start => {
            let is_field =
                !is_generated(name) && matches!(byte(window, name_end), b'}' | b'.' | b'[' | b'(' | b'!');
            is_field.then(|| find_end("}")).flatten()
        }
        [b'%', b'(', ..] => find_end(")s"),
        [b'%', b's' | b'd' | b'r' | b'q' | b'v', ..] if name.len() == 1 && is_word_start => Some(start + 2),
        [b'%', b'1'..=b'9', b'$', b's', ..] => Some(start + 4),
        [delimiter @ (b'%' | b'@'), ..] if byte(window, name_end) == *delimiter && is_constant_name(name) => {
            Some(start + name_end + 1)
        }
        [b'$', b'@' | b'*', ..] | [b'%', b'a'..=b'z', ..] if text.len() == 2 => Some(2),
        [b'$', ..] if !name.is_empty() && (is_word_start && byte_before(text, start) != b'$') => {
            let is_accessed =
                matches!(window[name_end..], [b'[' | b'{' | b'(', ..] | [b'-', b'>', ..] | [b':', b':', ..]);
            let is_name = name.len() <= 2
                || is_constant_name(name)
                || !is_generated(name)
                    && (is_source
                        || name.contains(&b'_')
                        || has(window, 0, "$env:")
                        || has_variable_word(name));
            match is_accessed && !is_generated(name) && (is_name || start == 0) {
                true => Some(run_end(text, start, |byte| byte != b' ')),
                false => is_name.then_some(start + name_end),
            }
        }
        _ => None,
    }
}

fn is_constant_name(name: &[u8]) -> bool {
    name.len() > 1
        && !name.iter().any(u8::is_ascii_lowercase)
        && !is_generated(name)
        && !name[0].is_ascii_digit()
}

fn has_variable_word(name: &[u8]) -> bool {
    split_identifier(name).any(|word| VARIABLE_WORDS.contains(word) || is_numbered_name(word))
        || (0..name.len())
            .any(|index| ["pass", "secret", "token", "user"].iter().any(|word| has(name, index, word)))
}

/// Whether `text` starts with a call, an index expression or a member access. `text` may run past the value.
pub fn starts_with_expression(text: &[u8]) -> bool {
    let start = run_end(text, 0, |byte| b"(!&*@\\".contains(&byte)).min(2);
    let end = run_end(text, start, |byte| is_identifier_byte(byte) || b".:->?".contains(&byte));
    let path = &text[start.min(end)..end];
    let segments = || path.split(|&byte| !is_identifier_byte(byte)).filter(|segment| !segment.is_empty());
    let is_lone_word =
        path.iter().all(|&byte| is_identifier_byte(byte)) && !matches!(byte(text, end), b'(' | b'[');
    if is_lone_word
        || !(byte(path, 0).is_ascii_alphabetic() || byte(path, 0) == b'_')
        || segments().any(is_generated)
    {
        return false;
    }
    let is_closed = |closing: u8| {
        let argument = &text[end + 1..];
        let argument_end = run_end(argument, 0, is_identifier_byte);
        let is_year = argument_end > 1 && argument[..argument_end].iter().all(u8::is_ascii_digit);
        let is_name = !is_generated(&argument[..argument_end])
            && b" ,.()[]{$'\":+=-\n".contains(&byte(argument, argument_end));
        let is_balanced = memchr::memrchr(closing, argument)
            .map_or(matches!(argument, [] | [.., b',' | b'(' | b'\'' | b'"']), |index| {
                !byte(argument, index + 1).is_ascii_alphanumeric()
            });
        let is_plain_name =
            segments().count() == 1 && !has_variable_word(path) && path[0].is_ascii_uppercase();
        is_name && is_balanced && !(is_year && is_plain_name)
    };
    match byte(text, end) {
        b'(' => is_closed(b')'),
        b'[' => is_closed(b']'),
        next => {
            let is_member_access =
                path.contains(&b'.') || path.windows(2).any(|pair| pair == b"->" || pair == b"::");
            let is_known = |segment: Option<&[u8]>| segment.is_some_and(is_variable_name);
            is_member_access
                && b" \t,;)]}\n\"'".contains(&next)
                && segments().count() > 1
                && !segments().any(|segment| segment[0].is_ascii_digit())
                && (is_known(segments().next()) && !has(path, 0, "pass") || is_known(segments().next_back()))
        }
    }
}

/// Whether a value, without any context, can be a credential.
pub fn is_plausible_secret(text: &[u8]) -> bool {
    let identifier = &text[..run_end(text, 0, is_identifier_byte)];
    let is_variable =
        matches!(text[identifier.len()..], [] | [b',' | b';' | b')' | b':'] | [b')', b';' | b',' | b':'])
            && !is_generated(identifier)
            && (is_variable_name(identifier)
                || is_constant_name(identifier)
                || identifier.len() < text.len());
    // A match that ended inside an expression: `f"Authorization:`, `" + input`
    let is_fragment = text.iter().any(|byte| b"\"'()[]{}".contains(byte)) && !is_generated(text);
    !(is_placeholder(text)
        || is_version(text)
        || is_message(text)
        || is_template(text, false)
        || starts_with_expression(text)
        || is_variable
        || is_fragment)
}
