//! Recognises source code, where an unquoted word is a variable. In a configuration file it is the value.

use std::ops::Range;

use super::text::{byte, byte_before, follows, has, is_blank, is_one_of, quoted, run_end, run_start};
use super::words::{WordSet, split_identifier};

/// How many non-blank lines after a statement still count as source code.
const SOURCE_WINDOW_LINES: u8 = 25;
/// Bounds every backward search from a name, which keeps a long line linear.
const MAX_LOOKBEHIND_BYTES: usize = 256;

static DECLARATION_KEYWORDS: WordSet = WordSet::new(
    "var let const local my our val final static public private protected string char int auto return if \
     elif elsif unless while and or not",
);

static TRANSLATION_TABLES: WordSet =
    WordSet::new("lang language locale i18n l10n translations messages msg labels strings text");

/// Tracks whether the recent lines of a text were statements.
#[derive(Clone, Copy, Default)]
pub struct SourceTracker {
    lines_left: u8,
}

impl SourceTracker {
    pub fn is_source(self) -> bool {
        self.lines_left > 0
    }

    /// Call this for each line, before the line is searched.
    #[inline]
    pub fn update(&mut self, line: &[u8]) {
        let [first, .., last] = *line else { return };
        // Log lines start with a digit or a capital, and this test is all that most of them cost.
        let may_be_statement = !first.is_ascii_digit() && !first.is_ascii_uppercase()
            || matches!(last, b';' | b'{' | b':')
            || self.is_source();
        if may_be_statement {
            let statement = line[find_statement_start(line)..].trim_ascii_end();
            self.lines_left = match statement {
                _ if !is_blank(first) && is_log_or_prompt(statement) => 0,
                _ if is_statement(statement) => SOURCE_WINDOW_LINES,
                // An INI section, or the banner that `head` and `tail` print before the next file.
                [b'[', .., b']'] | [b'=', b'=', b'>', ..] if !is_blank(first) => 0,
                [] | [b'*' | b'#', ..] | [b'/', b'/', ..] | [b'-', b'-', ..] => self.lines_left,
                // The elements of a long initialiser.
                [.., b',' | b';' | b'(' | b')' | b'{' | b'}' | b'[' | b']'] => self.lines_left,
                _ => self.lines_left.saturating_sub(1),
            };
        }
    }
}

/// A log's entry starts with a time, an address or a JSON object. It may quote code, but is none.
fn is_log_or_prompt(text: &[u8]) -> bool {
    let first_word = &text[..run_end(text, 0, |byte| byte != b' ')];
    match text {
        [b'0'..=b'9', ..] | [b'[', b'0'..=b'9' | b' ', ..] | [b'{', b'"', ..] | [b'$', b' ', ..] => true,
        [b'A'..=b'Z', b'a'..=b'z', b'a'..=b'z', b' ', b' ' | b'0'..=b'3', b'0'..=b'9', ..] => true,
        _ => matches!(first_word, [_, .., b'$' | b'#']) || has(text, 0, "time=") || has(text, 0, "level="),
    }
}

/// Only forms that no common configuration format shares. Braces and a final `;` alone do not qualify.
fn is_statement(text: &[u8]) -> bool {
    let keyword_end = run_end(text, 0, |byte| byte.is_ascii_lowercase());
    let (last, next) = (byte_before(text, text.len()), byte(text, keyword_end));
    let is_assignment_to_keyword = has(text, keyword_end, " =") || !matches!(next, b' ' | b'(' | b'\n');
    let starts_with_keyword = match &text[..keyword_end] {
        b"self" | b"this" | b"exports" => next == b'.',
        _ if is_assignment_to_keyword => false,
        b"def" | b"elif" | b"elsif" | b"function" | b"func" | b"fn" | b"sub" | b"return" | b"raise"
        | b"throw" | b"import" | b"var" | b"let" | b"const" | b"my" | b"foreach" | b"esac" | b"fi" => true,
        b"class" | b"module" if byte(text, keyword_end + 1).is_ascii_uppercase() => true,
        b"end" | b"done" => text.len() == keyword_end,
        b"class" | b"if" | b"for" | b"while" | b"unless" | b"except" => {
            matches!(last, b':' | b'{' | b')') || text.ends_with(b"then") || text.ends_with(b" do")
        }
        b"public" | b"private" | b"protected" | b"static" | b"use" | b"package" => {
            matches!(last, b';' | b'{' | b')')
        }
        b"from" => memchr::memmem::find(text, b" import ").is_some(),
        b"local" => text.contains(&b'='),
        b"require" => matches!(last, b'\'' | b'"' | b')'),
        _ => false,
    };
    // An entry of PHP's, Perl's or Ruby's hash.
    let is_hash_entry =
        quoted(text, 0).is_some_and(|key| has(text, run_end(text, key.end + 1, is_blank), "=>"));
    starts_with_keyword
        || is_hash_entry
        || matches!(text, [.., b')' | b']', b';'] | [b'$', .., b';'] | [b'/', b'*', b'*', ..])
        || [&b"<?php"[..], b"'use strict", b"\"use strict", b"#!/", b"\"\"\""]
            .iter()
            .any(|start| text.starts_with(start))
}

/// Skips indentation, and the line number that `grep -n` or `cat -n` adds.
pub fn find_statement_start(line: &[u8]) -> usize {
    let start = run_end(line, 0, is_blank);
    let digits_end = run_end(line, start, |byte| byte.is_ascii_digit());
    let is_line_number = digits_end > start
        && matches!(byte(line, digits_end), b':' | b'\t')
        && !byte(line, digits_end + 1).is_ascii_digit();
    if is_line_number { run_end(line, digits_end + 1, is_blank) } else { start }
}

/// The syntax before a name.
pub struct Prefix<'a> {
    /// At most `MAX_LOOKBEHIND_BYTES`, ending where the name starts.
    text: &'a [u8],
    is_truncated: bool,
}

impl<'a> Prefix<'a> {
    pub fn new(line: &'a [u8], name: &Range<usize>) -> Self {
        let start = name.start.saturating_sub(MAX_LOOKBEHIND_BYTES);
        Self { text: &line[start..name.start], is_truncated: start > 0 }
    }

    /// Where the qualified name starts, as in `self.password` or `spring.datasource.password`.
    fn find_path_start(&self) -> usize {
        run_start(self.text, self.text.len(), |byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte))
    }

    /// Whether only indentation, a qualifier or an opening quote precedes the name.
    pub fn starts_statement(&self) -> bool {
        let start = run_start(self.text, self.find_path_start(), |byte| matches!(byte, b'"' | b'\''));
        !self.is_truncated && find_statement_start(self.text) >= start
    }

    pub fn is_unindented(&self) -> bool {
        !self.is_truncated && self.find_path_start() == 0
    }

    /// Whether a sigil, a receiver or a keyword shows the name to be a variable.
    pub fn declares_variable(&self) -> bool {
        let (text, start) = (self.text, self.find_path_start());
        let keyword_end = run_start(text, start, is_blank);
        let keyword_start = run_start(text, keyword_end, |byte| byte.is_ascii_alphabetic());
        let is_declared = keyword_end < start
            && find_statement_start(text) == keyword_start
            && DECLARATION_KEYWORDS.contains(&text[keyword_start..keyword_end]);
        is_declared
            || matches!(byte_before(text, start), b'$' | b'@')
            || ["->", "->{", "::", "String "]
                .iter()
                .any(|operator| text[..start].ends_with(operator.as_bytes()))
            || ["self.", "this.", "cls."].iter().any(|receiver| has(text, start, receiver))
            || byte(text, start) == b'.' && matches!(byte_before(text, start), b')' | b']')
    }

    /// Whether the name follows `(`, `{` or `,`, as a keyword argument or an object's key does.
    pub fn is_in_list(&self) -> bool {
        let start = run_start(self.text, self.find_path_start(), |byte| b" \t\"':".contains(&byte));
        matches!(byte_before(self.text, start), b'(' | b'{' | b',' | b'[')
    }

    /// Whether a word and one space precede the name, as in `Wrong password`.
    pub fn follows_word(&self) -> bool {
        matches!(self.text, [.., last, b' '] if last.is_ascii_alphabetic())
    }

    pub fn is_in_comment(&self) -> bool {
        let start = find_statement_start(self.text);
        ["#", "//", "/*", "*", "--", "<!--"].iter().any(|marker| has(self.text, start, marker))
    }

    /// Whether the name is a parameter that a documentation comment describes.
    pub fn documents_parameter(&self) -> bool {
        let tags = [":param ", "@param ", ":type ", "@type ", "@ivar ", ":ivar ", ":arg ", ":arg str "];
        tags.iter().any(|tag| follows(self.text, self.text.len(), tag))
    }

    /// Whether the name is a key in a table of translations: `$lang['password']`.
    pub fn indexes_translations(&self) -> bool {
        let table = &self.text[..run_end(self.text, 0, |byte| byte != b'[')];
        table.len() < self.text.len()
            && split_identifier(table).last().is_some_and(|word| TRANSLATION_TABLES.contains(word))
    }

    /// Whether the name is inside a string delimited by `quote`. `None` if the line's start is out of range.
    pub fn is_inside(&self, quote: u8) -> Option<bool> {
        let is_delimiter = |&index: &usize| {
            let is_apostrophe = quote == b'\''
                && byte_before(self.text, index).is_ascii_alphabetic()
                && matches!(self.text[index + 1..], [b's' | b't', b' ', ..]);
            byte_before(self.text, index) != b'\\' && !is_apostrophe
        };
        (!self.is_truncated)
            .then(|| memchr::memchr_iter(quote, self.text).filter(is_delimiter).count() % 2 == 1)
    }

    /// If `grep` labelled the line with a file's name, whether that file is source code.
    pub fn names_source_file(&self) -> Option<bool> {
        let label = &self.text[..run_end(self.text, 0, |byte| !b": (".contains(&byte))];
        let is_label = !self.is_truncated
            && byte(self.text, label.len()) == b':'
            && label.iter().any(|byte| b"./".contains(byte));
        let extension = label.rsplit(|&byte| byte == b'.').next().unwrap_or_default();
        is_label.then(|| is_one_of(extension, "py php js ts java rb pl pm lua go c cs"))
    }
}
