//! Escapes untrusted text for a terminal, a web page or a model.

#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::fmt::Write;

use unicode_general_category::{GeneralCategory as Category, get_general_category};

/// A run of spaces this long could push the rest of a command off screen.
const PADDING: &str = "        ";

/// Whether a character is invisible, moves the cursor or reorders adjacent characters.
pub fn is_invisible(c: char) -> bool {
    if c.is_ascii() {
        return c.is_ascii_control();
    }
    // Fillers and variation selectors are letters and marks by category, yet blank on screen.
    let blank = matches!(c, '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}'
        | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0100}'..='\u{e01ef}');
    blank
        || matches!(
            get_general_category(c),
            Category::Control
                | Category::Format
                | Category::SpaceSeparator
                | Category::LineSeparator
                | Category::ParagraphSeparator
                | Category::PrivateUse
                | Category::Unassigned
        )
}

fn push_escaped(out: &mut String, c: char) {
    let _ = match c {
        '\n' => write!(out, "\\n"),
        '\r' => write!(out, "\\r"),
        '\t' => write!(out, "\\t"),
        '\0'..='\x7f' => write!(out, "\\x{:02x}", c as u32),
        '\u{80}'..='\u{ffff}' => write!(out, "\\u{:04x}", c as u32),
        _ => write!(out, "\\U{:08x}", c as u32),
    };
}

fn escape_where(text: &str, needs_escape: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.chars().any(&needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if needs_escape(c) { push_escaped(&mut out, c) } else { out.push(c) }
    }
    Cow::Owned(out)
}

/// Escapes `text` as one line: every invisible character and any long padding becomes an escape sequence.
pub fn escape_line(text: &str) -> Cow<'_, str> {
    let escaped = escape_where(text, is_invisible);
    if escaped.contains(PADDING) {
        escaped.replace(PADDING, &"\\x20".repeat(PADDING.len())).into()
    } else {
        escaped
    }
}

/// Escapes multi-line text: as [`escape_line`], but newlines, tabs and spaces are preserved.
pub fn escape_block(text: &str) -> String {
    escape_where(&text.replace("\r\n", "\n"), |c| is_invisible(c) && !matches!(c, '\n' | '\t')).into_owned()
}

/// Escapes each line of a script with [`escape_line`]. Indentation up to `MAX_INDENTATION` is preserved, since scripts
/// depend on it.
pub fn escape_script(text: &str) -> String {
    const MAX_INDENTATION: usize = 40;
    let format_line = |full_line: &str| {
        let body = full_line.trim_start_matches([' ', '\t']);
        let indentation = &full_line[..full_line.len() - body.len()];
        if indentation.replace('\t', PADDING).len() <= MAX_INDENTATION {
            format!("{indentation}{}", escape_line(body))
        } else {
            escape_line(full_line).into_owned()
        }
    };
    text.trim_end_matches('\n').split('\n').map(format_line).collect::<Vec<_>>().join("\n")
}

/// Prints one line to stderr, which under systemd is the journal.
pub fn print_notice(text: &str) {
    let _ = std::io::Write::write_all(
        &mut std::io::stderr(),
        format!("labguard: {}\n", escape_line(text)).as_bytes(),
    );
}

/// Escapes invisible characters in JSON text as `\uXXXX`, since a terminal may display it.
pub fn escape_json(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_invisible) {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_invisible(c) {
            out.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            out.push(c);
        }
    }
    Cow::Owned(out)
}

/// Quotes one word so that the lexer (and bash) parses it back unchanged.
pub fn quote_word(text: &str) -> Cow<'_, str> {
    let is_plain = |c: char| (c.is_alphanumeric() && !is_invisible(c)) || "-_./:,=+@%^".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        Cow::Borrowed(text)
    } else if text.contains('\'') || escape_line(text) != text {
        format!("$'{}'", escape_line(&text.replace('\\', "\\\\").replace('\'', "\\'"))).into()
    } else {
        format!("'{text}'").into()
    }
}

/// Formats `argv` as one line that parses back to it.
pub fn quote_words<S: AsRef<str>>(argv: &[S]) -> String {
    argv.iter().map(|text| quote_word(text.as_ref())).collect::<Vec<_>>().join(" ")
}

/// Formats one stage of a pipeline: the already quoted `words`, then its `redirects`.
pub fn format_stage(words: String, redirects: &[impl std::fmt::Display]) -> String {
    redirects.iter().fold(words, |text, redirect| format!("{text} {redirect}"))
}

/// Applies [`escape_block`] to bytes that arrive in chunks. Bytes that are not UTF-8 are escaped as `\xNN`.
#[derive(Default)]
pub struct Escaper {
    /// A carriage return or an incomplete character, whose meaning depends on the next chunk.
    pending: Vec<u8>,
}

impl Escaper {
    pub fn push(&mut self, input: &[u8]) -> String {
        self.pending.extend_from_slice(input);
        let incomplete_length = match self.pending.utf8_chunks().last() {
            Some(chunk) if chunk.invalid().is_empty() => usize::from(chunk.valid().ends_with('\r')),
            Some(chunk) => chunk.invalid().len(),
            None => 0,
        };
        let rest = self.pending.split_off(self.pending.len() - incomplete_length);
        escape_bytes(&std::mem::replace(&mut self.pending, rest))
    }

    pub fn finish(&mut self) -> String {
        escape_bytes(&std::mem::take(&mut self.pending))
    }
}

/// [`escape_block`] for bytes that may not be UTF-8.
pub fn escape_bytes(data: &[u8]) -> String {
    let mut out = String::with_capacity(data.len());
    for chunk in data.utf8_chunks() {
        out.push_str(&escape_block(chunk.valid()));
        for byte in chunk.invalid() {
            let _ = write!(out, "\\x{byte:02x}");
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invisible_characters_are_escaped() {
        assert_eq!(escape_line("a\r\x1b[2J\u{202e}\u{200b}é"), "a\\r\\x1b[2J\\u202e\\u200bé");
        assert_eq!(quote_word("it's\n"), "$'it\\'s\\n'");
        assert_eq!(quote_word("a b"), "'a b'");
    }

    #[test]
    fn escaped_stream_is_independent_of_chunk_boundaries() {
        let data = b"caf\xc3\xa9\r\nnext\rover\xff\xe2\x80\xae";
        for split_offset in 0..data.len() {
            let mut stream = Escaper::default();
            let output =
                stream.push(&data[..split_offset]) + &stream.push(&data[split_offset..]) + &stream.finish();
            assert_eq!(output, "café\nnext\\rover\\xff\\u202e");
        }
    }
}
