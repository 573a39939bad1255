//! The value that follows a secret's name, in whichever syntax. `classify` decides whether it is a literal.

use std::ops::Range;

use super::classify::{Assignment, Binding};
use super::named::{Kind, looks_generated};
use super::replies::SECRET_SETTINGS;
use super::text::{
    byte, byte_before, ends_word, follows, has, is_blank, is_one_of, opening_quote, quoted, quoted_end,
    run_end, run_start, within,
};

const OPERATORS: [&str; 11] =
    ["===", "!==", "== ", "!= ", "==\"", "=='", "eq ", "|| ", "?? ", "?: ", ".equals("];
/// Longer text after a tag is an element's content, even if its closing tag is out of range.
const MAX_LABEL_BYTES: usize = 256;
const MAX_CALL_BYTES: usize = 40;
const MAX_DEFAULT_BYTES: usize = 200;
/// How many bytes of tags may stand between a label and its value.
const MAX_TAGS: usize = 100;

pub enum Given {
    Text(Assignment),
    /// A JSON number, list or object starts here. So many backslashes escape each quote around it.
    Json(usize, usize),
}

/// The value that the name is given, in whichever syntax.
pub fn value_of(line: &[u8], kind: Kind, name: &Range<usize>) -> Option<Given> {
    let closing_quote = opening_quote(line, name.end).map_or(0, |(_, depth)| depth + 1);
    let bracket = run_end(line, name.end + closing_quote, is_blank);
    let after_name = if byte(line, bracket) == b']' { bracket + 1 } else { name.end + closing_quote };
    let separator = run_end(line, after_name, is_blank);
    let is_option = line[name.start] == b'-';
    let assign =
        |binding, value, quote| Given::Text(Assignment { kind, name: name.clone(), binding, value, quote });
    let assign_quoted = |binding, start: usize| {
        let value = quoted(line, run_end(line, start, is_blank))?;
        let quote = line[value.start - 1];
        Some(assign(binding, value, Some(quote)))
    };
    let binding = match line[separator..] {
        [b'=', b'>', ..] | [b':', b'=', ..] => Binding::Spaced,
        [b'=', ..] if separator > after_name => Binding::Spaced,
        [b'=' | b'%', ..] => Binding::Compact,
        [b':', ..] => Binding::Colon,
        _ => Binding::Argument,
    };
    // A comparison with a literal, or a literal as the fallback for a variable.
    let operator =
        run_end(line, run_end(within(line, separator, 2), separator, |byte| byte == b')'), is_blank);
    if let Some(text) =
        OPERATORS.iter().find(|text| line[operator.min(line.len())..].starts_with(text.as_bytes()))
    {
        return assign_quoted(Binding::Operator, operator + text.len());
    }
    // `strcmp($_POST['password'], "literal")`
    if byte(line, separator) == b','
        && is_comparison_call(&line[name.start.saturating_sub(MAX_CALL_BYTES)..name.start])
    {
        return assign_quoted(Binding::Operator, separator + 1);
    }
    // The shell's `${DB_PASSWORD:-default}`.
    if follows(line, name.start, "${") && matches!(byte(line, name.end), b':' | b'=') {
        let start = name.end + 1 + usize::from(matches!(byte(line, name.end + 1), b'-' | b'='));
        let end = run_end(within(line, start, MAX_DEFAULT_BYTES), start, |byte| byte != b'}');
        let is_default = !matches!(byte(line, start), b'?' | b'+' | b' ')
            && (start > name.end + 1 || !byte(line, start).is_ascii_digit());
        return assign_quoted(Binding::Compact, start)
            .or(is_default.then(|| assign(Binding::Compact, start..end, None)));
    }
    let separator_end = match line[separator..] {
        // LDIF's sign for base64.
        [b':', b':', b' ', ..] => separator + 2,
        [b':', b':', ..] => return None,
        [b'=', b'>', ..] | [b':', b'=', ..] => separator + 2,
        [b'=', ..] => separator + 1,
        [b':', ..] if kind != Kind::Weak || closing_quote > 0 => separator + 1,
        [b'%', b'3', b'D' | b'd', ..] => separator + 3,
        [b'>', ..] if byte_before(line, name.start) == b'<' && kind != Kind::Weak => {
            let start = separator + 1;
            let end = run_end(line, start, |byte| byte != b'<');
            // Usage messages write `<password>` without a closing tag.
            let is_element = has(line, end, "</")
                || end - start > MAX_LABEL_BYTES && !is_blank(line[start])
                || name.start == run_end(line, 0, is_blank) + 1 && !is_blank(byte(line, start));
            return is_element.then(|| assign(binding, start..end, None));
        }
        // `<property name="password">x<`
        [b'>', ..] if closing_quote > 0 && follows(line, name.start - 1.min(name.start), "name=") => {
            let end = run_end(line, separator + 1, |byte| !matches!(byte, b'<' | b'>'));
            return (has(line, end, "</") || end - separator > MAX_LABEL_BYTES)
                .then(|| assign(binding, separator + 1..end, None));
        }
        // `<add key="DbPassword" value="x"/>`
        [b'v' | b'V', ..] if closing_quote > 0 && has(line, separator, "value=") => {
            separator + "value=".len()
        }
        // `define('DB_PASSWORD', 'x')`
        [b',', ..]
            if closing_quote > 0
                && (is_setter_call(line, name.start.saturating_sub(closing_quote))
                    || is_one_of(&line[name.clone()], SECRET_SETTINGS)) =>
        {
            return assign_quoted(binding, separator + 1);
        }
        [b'R', ..] if has(line, separator, "REG_SZ ") => separator + "REG_SZ".len(),
        // Cisco's `password 7 0822455D0A16` and `secret 0 x`.
        [b'0' | b'7', b' ', ..]
            if separator > after_name && is_one_of(&line[name.clone()], "password secret") =>
        {
            let start = separator + 2;
            let end = run_end(line, start, |byte| !ends_word(byte));
            return (end == line.trim_ascii_end().len()).then(|| assign(binding, start..end, None));
        }
        // FTP's and POP's `PASS x`, and Redis's directives.
        [_, ..] if separator > after_name && is_directive(line, name) => separator,
        // An argv written as a list: `"--password", "x"`.
        [b',', ..] if is_option && closing_quote > 0 => {
            return assign_quoted(binding, separator + 1)
                .filter(|given| !matches!(given, Given::Text(text) if has(line, text.value.start, "-")));
        }
        [next, ..] if separator > after_name && is_option && next != b'-' => separator,
        [b'\'' | b'"', ..] if separator > after_name && kind == Kind::Password => separator,
        _ if separator > after_name
            && matches!(kind, Kind::Password | Kind::Token)
            && looks_generated(line, separator) =>
        {
            separator
        }
        _ => return None,
    };
    let mut start = run_end(line, separator_end, is_blank);
    // On a page, a label's tags stand between it and the value.
    let is_on_page = ["</", "<br", "<input", "<td"].iter().any(|tag| has(line, start, tag));
    if is_on_page {
        while byte(line, start) == b'<' && start < separator_end + MAX_TAGS {
            start = run_end(
                line,
                run_end(within(line, start, MAX_TAGS), start, |byte| byte != b'>') + 1,
                is_blank,
            );
        }
        let end = run_end(line, start, |byte| !ends_word(byte) && byte != b'<');
        return (end <= line.len() && byte_before(line, run_start(line, start, is_blank)) == b'>')
            .then(|| assign(Binding::Argument, start..end, None));
    }
    // Python's and SQL's string prefixes.
    let prefix_length = usize::from(
        matches!(byte(line, start), b'b' | b'f' | b'r' | b'u' | b'N')
            && opening_quote(line, start + 1).is_some(),
    );
    if let Some(given) = assign_quoted(binding, start + prefix_length) {
        return Some(given);
    }
    let is_json =
        closing_quote > 0 && line[name.end + closing_quote - 1] == b'"' && byte(line, separator) == b':';
    let is_list = matches!(byte(line, start), b'[' | b'{') && !has(line, start, "[REDACTED");
    if closing_quote > 0 && (is_list || (is_json && super::json::number_end(line, start).is_some())) {
        return Some(Given::Json(start, closing_quote - 1));
    }
    let bare = Bare {
        line,
        start,
        is_encoded: byte(line, separator) == b'%',
        is_in_list: kind != Kind::Cookie,
        is_in_query: matches!(byte_before(line, name.start), b'?' | b'&'),
    };
    // Besides a line of settings, hydra's `login: a   password: b c` and mimikatz's `* Password : b c`.
    let indent = run_start(line, name.start, is_blank);
    let is_last_field =
        (name.start - indent == 3 && has(line, name.start, "password: ")) || follows(line, name.start, " * ");
    let is_setting = start > separator_end && (indent == 0 || is_last_field);
    let end = match kind {
        Kind::Authorization => bare.credentials_end(name),
        Kind::Cookie => bare.cookies_end(),
        // In a settings file, a pass phrase runs to the end of its line.
        Kind::Password if is_setting => line.trim_ascii_end().len().max(start),
        _ if closing_quote > 0 => run_end(line, start, |byte| !ends_word(byte) && !b",}".contains(&byte)),
        _ => bare.word_end(start),
    };
    Some(assign(binding, start..end, None))
}

/// Whether the quote at `at` opens the first argument of a call that stores a setting.
fn is_setter_call(line: &[u8], at: usize) -> bool {
    let bracket = run_start(line, at, is_blank);
    let name_end = run_start(line, bracket.saturating_sub(1), is_blank);
    byte_before(line, bracket) == b'('
        && [
            "define",
            "set",
            "put",
            "property",
            "env",
            "option",
            "add",
            "setdefault",
            "environ.get",
            "env.fetch",
        ]
        .iter()
        .any(|word| follows(line, name_end, word))
}

/// Whether `before` ends within the first argument of a call that compares two strings.
fn is_comparison_call(before: &[u8]) -> bool {
    let argument_start = run_start(before, before.len(), |byte| !b"(,".contains(&byte));
    ["strcmp(", "strcasecmp(", "hash_equals("].iter().any(|call| follows(before, argument_start, call))
}

fn is_directive(line: &[u8], name: &Range<usize>) -> bool {
    let is_first =
        name.start == 0 || (name.start == 2 && line[0] == b'>') || follows(line, name.start, "FTP: ");
    let is_one_word = || run_end(line, name.end + 1, |byte| !ends_word(byte)) == line.trim_ascii_end().len();
    let name = &line[name.clone()];
    is_first && (name == b"PASS" || is_one_of(name, SECRET_SETTINGS)) && is_one_word()
}

/// A value without quotes of its own.
struct Bare<'a> {
    line: &'a [u8],
    start: usize,
    is_in_query: bool,
    /// Whether the `=` was percent-encoded, so that the next `&` is too.
    is_encoded: bool,
    /// Whether a comma or semicolon can start the next field, as in a connection string.
    is_in_list: bool,
}

impl Bare<'_> {
    /// Runs to a blank, or to a quote that closes the text around it.
    fn word_end(&self, from: usize) -> usize {
        let ends_at = |at: &usize| match (self.line[*at], byte(self.line, at + 1)) {
            (b'"' | b'\'', b',') => matches!(byte(self.line, at + 2), b'"' | b'\'' | b' '),
            (b'"' | b'\'', next) => ends_word(next) || matches!(next, b'}' | b']'),
            (b'%', b'2') if self.is_encoded && has(self.line, *at, "%26") => true,
            (b'\\', b'u') if has(self.line, *at, "\\u0026") => self.is_in_query || self.starts_field(at + 6),
            (b'&', b'a') if has(self.line, *at, "&amp;") => self.is_in_query || self.starts_field(at + 5),
            (b'&', _) => self.is_in_query || self.starts_field(at + 1),
            (b';', next) if self.is_in_list => ends_word(next) || next == b'"' || self.starts_field(at + 1),
            (b',', b' ') if self.is_in_list => true,
            (byte, _) => ends_word(byte),
        };
        (from..self.line.len()).find(ends_at).unwrap_or(self.line.len())
    }

    /// Whether `name=` stands at `at`.
    fn starts_field(&self, at: usize) -> bool {
        let end = run_end(within(self.line, at, 32), at, |byte| {
            byte.is_ascii_alphabetic() || matches!(byte, b'_' | b' ')
        });
        end > at + 1 && byte(self.line, end) == b'='
    }

    fn credentials_end(&self, name: &Range<usize>) -> usize {
        let scheme_end = self.word_end(self.start);
        if is_one_of(&self.line[self.start..scheme_end], super::span::SCHEMES) {
            return self.word_end(run_end(self.line, scheme_end, is_blank));
        }
        match byte_before(self.line, name.start) {
            quote @ (b'"' | b'\'') => quoted_end(self.line, self.start, quote, 0),
            _ if self.is_in_query => scheme_end,
            _ => self.line.len(),
        }
    }

    fn cookies_end(&self) -> usize {
        let mut end = self.start;
        loop {
            end = self.word_end(run_end(self.line, end, is_blank));
            if byte_before(self.line, end) != b';' || !is_blank(byte(self.line, end)) {
                return end;
            }
        }
    }
}
