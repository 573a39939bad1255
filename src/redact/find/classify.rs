//! Decides whether the value assigned to a secret's name is a literal, and how confident that decision is.
//!
//! An ambiguous value is masked, but as [`Confidence::Tentative`], so the mask does not spread to other text.

use std::ops::Range;

use super::named::Kind;
use super::source::Prefix;
use super::span::{Confidence, SCHEMES};
use super::text::{byte, byte_before, ends_word, follows, has, is_blank, is_one_of, run_end, within};
use super::value_shapes::{
    is_generated, is_identifier_byte, is_message, is_numeric_constant, is_placeholder, is_system_path,
    is_template, is_variable_name, is_version, starts_with_expression,
};
use super::words::{LANGUAGE_KEYWORDS, SENTENCE_WORDS, STATUS_WORDS, WordSet, split_identifier};

/// How much of a value, and of the text after it, is classified.
const MAX_CLASSIFIED_BYTES: usize = 256;

/// A name that ends in one of these holds the secret itself. `password_field` and `token_start` may not.
static HOLDER_WORDS: WordSet = WordSet::new(
    "password passwords passwd pass pwd pw passphrase passcode psk secret secrets token key keys auth credential \
     credentials cookie authorization value hash base confirmation plain admin root db",
);

/// Names of variables that people also choose as passwords.
const WEAK_PASSWORDS: &str =
    "password password1 password2 passwd pass pass1 default login user access client";

/// Names of variables that nobody chooses as a password.
const ABBREVIATIONS: &str = "pw pwd tok val var arg args argv param params input value tmp buf";

/// The syntax that joins a name to its value.
#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    /// `name=value`
    Compact,
    /// `name = value`, `name => value`
    Spaced,
    /// `name: value`
    Colon,
    /// `name == value`, `name || value`, `name.equals(value)`
    Operator,
    /// `--name value`, `<name>value<`, `define('name', value)`
    Argument,
}

pub struct Assignment {
    pub kind: Kind,
    pub name: Range<usize>,
    pub binding: Binding,
    /// Without its quotes.
    pub value: Range<usize>,
    pub quote: Option<u8>,
}

struct Classifier<'a> {
    assignment: &'a Assignment,
    line: &'a [u8],
    name: &'a [u8],
    value: &'a [u8],
    /// `value` without the comment that may follow an unquoted setting.
    uncommented: &'a [u8],
    prefix: Prefix<'a>,
    /// Whether this line or the lines before it are source code.
    is_source: bool,
}

/// `None` if the value is not a secret. `is_source` says whether the preceding lines were source code.
pub fn classify(line: &[u8], assignment: &Assignment, is_source: bool) -> Option<Confidence> {
    let Assignment { kind, name, value, .. } = assignment;
    let prefix = Prefix::new(line, name);
    let is_source = prefix.names_source_file().unwrap_or(is_source) || prefix.declares_variable();
    let value = &line[value.start..value.end.min(value.start + MAX_CLASSIFIED_BYTES)];
    let name = &line[name.clone()];
    let uncommented = if assignment.quote.is_some() { value } else { strip_comment(value) };
    let classifier = Classifier { assignment, line, name, value, uncommented, prefix, is_source };
    if is_placeholder(&line[assignment.value.clone()]) || classifier.is_description() {
        return None;
    }
    let is_literal = match assignment.quote {
        Some(quote) => classifier.is_quoted_literal(quote),
        None => classifier.is_unquoted_literal(),
    };
    is_literal.then_some(())?;
    match kind {
        Kind::Cookie => classifier.classify_cookies(),
        Kind::Authorization => classifier.classify_authorization(),
        _ => classifier.classify_literal(),
    }
}

fn strip_comment(value: &[u8]) -> &[u8] {
    let Some(first_end) = value.iter().position(|&byte| is_blank(byte)) else { return value };
    let starts_comment = |pair: &[u8]| matches!(pair, [b' ' | b'\t', b'#' | b';' | b'(' | b'/' | b'-']);
    match value.windows(2).position(starts_comment) {
        _ if is_generated(&value[..first_end]) => &value[..first_end],
        Some(end) => value[..end].trim_ascii_end(),
        None => value,
    }
}

impl Classifier<'_> {
    /// A status, a version or a path, however it is quoted.
    fn is_description(&self) -> bool {
        let is_password = self.assignment.kind == Kind::Password;
        let has_range_operator = !byte(self.value, 0).is_ascii_digit();
        let may_be_package = !is_password
            || has_range_operator
            || self.name.contains(&b'-')
            || follows(self.line, self.assignment.name.start, "::");
        is_version(self.value) && may_be_package
            || is_system_path(self.value)
            || self.assignment.kind != Kind::Cookie && is_message(self.uncommented)
    }

    fn is_quoted_literal(&self, quote: u8) -> bool {
        let value = self.value;
        // In `"password=" + input`, the quote after the name closes the string around the name.
        let is_name_quoted = self.line.get(self.assignment.name.end) == Some(&quote);
        let is_escaped = byte_before(self.line, self.assignment.value.start.saturating_sub(1)) == b'\\';
        let continues_code = b" \t+.,);%]}&|$/<>:".contains(&byte(value, 0));
        let closes_string = !is_name_quoted
            && !is_escaped
            && continues_code
            && self.prefix.is_inside(quote).unwrap_or(!value.contains(&b'$') && !is_generated(value));
        // In `"password='" + input + "'"`, the outer string ends inside the inner quotes.
        let operator = run_end(value, 1, is_blank);
        let is_concatenation = matches!(value, [b'"' | b'\'', ..])
            && (b"+.&|%,)$;".contains(&byte(value, operator))
                && !is_generated(&value[..value.len().min(12)])
                || value.len() == 1);
        // Single quotes stop interpolation, unless they are themselves inside a string.
        let is_in_string = self.prefix.is_inside(b'"') == Some(true);
        let interpolates = is_in_string || self.is_source && quote != b'\'';
        // `mode ? "password" : "text"`
        let before_name = self.line[..self.assignment.name.start.saturating_sub(1)].trim_ascii_end();
        let is_branch =
            self.assignment.binding == Binding::Colon && is_name_quoted && before_name.ends_with(b"?");
        let is_encoded_text = self.is_source && (value.starts_with(b"\\u") || value.starts_with(b"\\x00"));
        let is_prompt =
            self.assignment.binding == Binding::Argument && value.trim_ascii_end().ends_with(b":");
        let is_command = quote == b'`' && value.contains(&b' ');
        let has_content = value.iter().any(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii())
            || value.len() >= 6
                && !value.contains(&b' ')
                && (!self.is_source || self.assignment.kind == Kind::Password);
        has_content
            && !closes_string
            && !is_concatenation
            && !is_command
            && !is_prompt
            && !is_branch
            && !is_encoded_text
            && !self.is_switch_or_type()
            && !is_template(value, interpolates)
    }

    /// `must_change_password = "on"`, `typeof password === "string"`
    fn is_switch_or_type(&self) -> bool {
        let is_compound_name = split_identifier(self.name).count() > 1;
        // Validation rules: `'password' => 'required|string'`
        let is_rule = self.is_source
            && has(self.line, run_end(self.line, self.assignment.name.end + 1, is_blank), "=>")
            && self
                .value
                .split(|byte| b"| ".contains(byte))
                .next()
                .is_some_and(|rule| is_one_of(rule, "string required nullable db in int32 not_empty"));
        is_rule
            || is_one_of(self.value, "true false")
            || self.is_source && is_compound_name && is_one_of(self.value, "on off yes no none 0 1")
            || self.assignment.binding == Binding::Operator
                && is_one_of(self.value, "string function object number boolean table undefined")
    }

    fn is_unquoted_literal(&self) -> bool {
        let start = self.assignment.value.start;
        let rest =
            within(self.line, start, MAX_CLASSIFIED_BYTES).get(start..).unwrap_or_default().trim_ascii_end();
        let word = &self.value[..run_end(self.value, 0, |byte| !ends_word(byte))];
        let stem =
            &word[..word.iter().rposition(|byte| !b",;:.)]}".contains(byte)).map_or(0, |last| last + 1)];
        let has_content = stem.iter().any(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii())
            || stem.len() >= 5 && !self.is_source;
        let is_alone = word.len() == self.uncommented.len();
        let is_keyword = LANGUAGE_KEYWORDS.contains(stem)
            && (is_alone || self.assignment.binding != Binding::Colon)
            || is_one_of(word, "(null) (none)");
        let is_option = byte(self.name, 0) == b'-';
        let is_parameter = matches!(stem, [b':' | b'@', name @ ..] if is_variable_name(name))
            || is_option && is_variable_name(stem) && !stem.iter().any(u8::is_ascii_lowercase);
        // Ruby's `%w[...]`, a here-document, POD's `=E<gt>`, and the placeholders of a usage message.
        let is_syntax = word.starts_with(b"E<gt>")
            || matches!(
                rest,
                [b'%', b'w' | b'i' | b'q', b'[' | b'(' | b'{', ..]
                    | [b'<', b'<', b'A'..=b'Z' | b'~' | b'-' | b'\'' | b'"', ..]
            )
            || matches!(word, [b'<', ..])
                && is_placeholder(&rest[..rest.len().min(run_end(rest, 0, |byte| byte != b'>') + 1)]);
        let is_constant = self.assignment.binding == Binding::Spaced && is_numeric_constant(stem);
        let is_escape =
            matches!(stem, [b'\\', b'n' | b'r' | b't' | b'u' | b'$' | b'"' | b'\'', ..]) && self.is_source;
        has_content
            && !(is_keyword || is_parameter || is_syntax || is_constant || is_escape || is_java_object(word))
            && !is_template(word, self.is_source || rest.ends_with(b";"))
            && !starts_with_expression(rest)
            && !self.is_operand(rest)
            && !self.is_prose(stem, rest)
    }

    /// Whether the syntax around an unquoted value makes it an expression of a program.
    fn is_operand(&self, rest: &[u8]) -> bool {
        let Assignment { binding, kind, .. } = *self.assignment;
        let identifier = &rest[..run_end(rest, 0, is_identifier_byte)];
        let terminator = byte(rest, run_end(rest, identifier.len(), is_blank));
        let is_number = !identifier.is_empty()
            && identifier.iter().all(u8::is_ascii_digit)
            && matches!(rest[identifier.len()..], [] | [b' ' | b'\t' | b',' | b';' | b')' | b'}' | b']', ..]);
        let is_error_code = identifier.len() <= 4
            && !self.name.iter().any(u8::is_ascii_lowercase)
            && split_identifier(self.name).count() > if kind == Kind::Password { 2 } else { 1 };
        if is_number && binding == Binding::Spaced && is_error_code {
            return true;
        }
        if is_number && kind == Kind::Password && identifier.len() >= 3 && !self.is_source {
            return false;
        }
        if is_number && binding == Binding::Spaced {
            // `ERROR_INVALID_PASSWORD = 1326` is an error code.
            return kind != Kind::Password && self.is_source
                || identifier.len() < 4
                || split_identifier(self.name).count() > 2;
        }
        let ends_item = b",)}]".contains(&terminator);
        let is_item = self.prefix.is_in_list() || self.prefix.starts_statement() && ends_item;
        let is_minified = (1..=2).contains(&identifier.len())
            && !is_number
            && b",;)}".contains(&byte(rest, identifier.len()))
            && (self.is_source || self.prefix.is_inside(b'"').is_none());
        let is_in_text = self.prefix.is_in_comment()
            || !matches!(byte(self.line, self.assignment.name.end), b'"' | b'\'')
                && [b'"', b'\''].iter().any(|&quote| self.prefix.is_inside(quote) == Some(true));
        let is_variable =
            !identifier.is_empty() && is_variable_name(identifier) && b",;)}]\n".contains(&terminator);
        let is_shell_style = binding == Binding::Compact && !self.prefix.declares_variable();
        match binding {
            // In `SecretKey derive128(...)` the name is a type, and in `--password from the` it is prose.
            Binding::Argument if byte(self.name, 0) == b'-' => {
                is_in_text
                    && self.is_source
                    && (identifier.len() <= 3 || SENTENCE_WORDS.contains(identifier))
                    && terminator.is_ascii_alphabetic()
            }
            Binding::Argument => {
                self.is_source
                    && !is_in_text
                    && byte_before(self.line, self.assignment.value.start) == b' '
                    && byte(self.line, self.assignment.name.end) == b' '
            }
            Binding::Operator => true,
            _ if is_minified
                || self.is_source
                    && !is_in_text
                    && b"=(![{".contains(&byte(rest, 0))
                    && !is_generated(self.value) =>
            {
                true
            }
            _ if binding == Binding::Spaced && self.prefix.declares_variable() => true,
            _ if is_generated(identifier) && !b"(.[".contains(&terminator) => false,
            _ if is_variable && (is_item || terminator == b';' && !is_shell_style) => true,
            _ if is_shell_style => {
                self.is_source
                    && !is_in_text
                    && (is_item || terminator == b';' && !self.prefix.starts_statement())
            }
            // Outside source code, most lone words may be a weak password.
            _ if is_variable
                && binding == Binding::Spaced
                && (split_identifier(identifier).count() > 1 || is_one_of(identifier, ABBREVIATIONS)) =>
            {
                true
            }
            _ if is_in_text => self.is_source && (is_variable || identifier.is_empty()),
            // YAML often has scripts embedded in it, and an object's entry usually ends in a comma.
            _ if binding == Binding::Colon && b"\n#".contains(&terminator) => {
                self.is_source && is_variable && !is_one_of(identifier, WEAK_PASSWORDS)
            }
            _ if self.is_source => !self.prefix.is_unindented() || terminator != b'\n' || is_variable,
            _ => false,
        }
    }

    /// Whether an unquoted value continues a sentence, as in `Wrong password: try again`.
    fn is_prose(&self, first_word: &[u8], rest: &[u8]) -> bool {
        let word_count = rest.split(|&byte| byte == b' ').filter(|word| !word.is_empty()).take(5).count();
        let is_plain = first_word.iter().all(|byte| byte.is_ascii_alphabetic() || b"'-".contains(byte));
        let is_in_sentence = self.prefix.follows_word() || self.is_source || self.prefix.is_in_comment();
        let is_sentence_start = SENTENCE_WORDS.contains(first_word) || STATUS_WORDS.contains(first_word);
        let is_labelled = self.assignment.binding == Binding::Colon
            || self.is_source && self.assignment.binding != Binding::Compact;
        let is_followed_by_field = rest
            .split(|&byte| byte == b' ')
            .nth(1)
            .is_some_and(|word| word.is_empty() || word.contains(&b'='));
        is_labelled
            && is_plain
            && word_count > 1
            && !is_followed_by_field
            && (is_sentence_start && (is_in_sentence || !self.prefix.starts_statement())
                || self.is_source && word_count > 4 && !self.prefix.starts_statement()
                || self.assignment.kind != Kind::Password && is_message(rest))
    }

    /// `Missing HttpOnly on cookie: JSESSIONID` names a cookie, and shows no value.
    fn classify_cookies(&self) -> Option<Confidence> {
        let name_end = run_end(self.value, 0, |byte| is_identifier_byte(byte) || b"-.[]%".contains(&byte));
        let value = self.value.get(name_end + 1..).unwrap_or_default();
        let is_pair = byte(self.value, name_end) == b'=' && name_end > 0 && !value.is_empty();
        let is_secret = match is_pair {
            true => {
                !matches!(value, [b'"' | b'\'', b' ' | b'+' | b'.' | b')', ..])
                    && !is_template(value, self.is_source)
            }
            false => self.value.len() >= 12 && !self.value.contains(&b' ') && is_generated(self.value),
        };
        is_secret.then_some(Confidence::Token)
    }

    fn classify_authorization(&self) -> Option<Confidence> {
        let scheme_end = run_end(self.value, 0, |byte| !is_blank(byte));
        let has_scheme = is_one_of(&self.value[..scheme_end], SCHEMES);
        let credentials = self.value[if has_scheme { scheme_end } else { 0 }..].trim_ascii();
        let is_secret = credentials.first().is_some_and(|first| !b"\"'".contains(first))
            && !is_placeholder(credentials)
            && !is_template(credentials, self.is_source)
            && (is_generated(credentials)
                || !is_variable_name(credentials) && (has_scheme || !self.is_source));
        is_secret.then_some(Confidence::Token)
    }

    fn classify_literal(&self) -> Option<Confidence> {
        let Assignment { kind, binding, quote, .. } = *self.assignment;
        let value = self.uncommented;
        let last_word = split_identifier(self.name).last().unwrap_or_default();
        let last_word = &last_word
            [..last_word.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |last| last + 1)];
        let is_holder = HOLDER_WORDS.contains(last_word)
            || ["password", "passwd", "pass", "pwd", "secret", "key"]
                .iter()
                .any(|end| follows(last_word, last_word.len(), end));
        // Parsers and maps have tokens and keys too.
        let is_specific = kind == Kind::Password
            || is_one_of(self.name, "pass pw")
            || (0..self.name.len())
                .any(|index| ["secret", "api"].iter().any(|word| has(self.name, index, word)));
        let is_text = value.iter().any(|byte| b" \\".contains(byte))
            || self.is_source && value.iter().filter(|&&byte| byte == b'.').count() > 2;
        let is_generated = is_generated(value) && (is_specific && is_holder || !is_text);
        let is_translation = self.prefix.indexes_translations()
            || self.is_source
                && !value.is_ascii()
                && (value.contains(&b' ') || !value.iter().any(u8::is_ascii_alphanumeric));
        if !is_generated && (is_translation || self.prefix.documents_parameter() && quote.is_none()) {
            return None;
        }
        let is_setting =
            quote.is_none() && binding != Binding::Spaced && !self.prefix.is_in_comment() && value.len() > 3;
        if self.is_source && !is_setting && !is_generated && (!is_holder || !is_specific || self.is_label()) {
            return None;
        }
        let is_identifier =
            value.iter().all(|&byte| is_identifier_byte(byte)) && split_identifier(value).count() > 1;
        let is_followed_by_text = byte(self.line, self.assignment.value.end) == b' ';
        let is_ambiguous = quote.is_none()
            && match binding {
                Binding::Spaced => is_identifier,
                Binding::Colon => is_followed_by_text,
                _ => false,
            };
        let is_ambiguous = is_ambiguous || self.is_source && value.contains(&b' ');
        Some(match kind {
            _ if !is_generated && (is_ambiguous || !is_holder || !is_specific && value.len() < 16) => {
                Confidence::Tentative
            }
            Kind::Password => Confidence::Password,
            _ if is_one_of(self.name, "pass pw") => Confidence::Password,
            _ => Confidence::Token,
        })
    }

    /// In source code, a string that names a field or a setting: `PASSWORD_KEY = "db.password"`.
    fn is_label(&self) -> bool {
        let words = || split_identifier(self.value);
        let is_keyword =
            |word: &[u8]| is_one_of(word, "password passwords passwd pass pwd passphrase token credentials");
        let is_name = self.value.iter().all(|&byte| is_identifier_byte(byte) || b".-:/#[] ".contains(&byte));
        let repeats_name = words().count() > 1
            && words().zip(split_identifier(self.name)).all(|(left, right)| left.eq_ignore_ascii_case(right));
        let is_compound = words().count() > 1
            && words().any(is_keyword)
            && (words().all(is_variable_name) || self.value.iter().any(|byte| b".:/#[ ".contains(byte)));
        self.assignment.quote.is_some()
            && is_name
            && (repeats_name || is_compound || self.value == b"Password")
    }
}

/// `Token{a64f992` or `android.os.BinderProxy@2bd79ce`
fn is_java_object(text: &[u8]) -> bool {
    let class_end = run_end(text, 0, |byte| byte.is_ascii_alphabetic() || byte == b'.');
    let is_class = match byte(text, class_end) {
        b'{' => follows(text, class_end, "token"),
        b'@' => text[..class_end].iter().filter(|&&byte| byte == b'.').count() >= 2,
        _ => false,
    };
    is_class && text.len() - class_end <= 9 && text[class_end + 1..].iter().all(u8::is_ascii_hexdigit)
}
