//! Where an occurrence of a known value counts. The weaker the value, the more its context must indicate a secret.

use std::net::IpAddr;
use std::ops::Range;

use crate::redact::find::{is_common_word, is_one_of, is_system_path, starts_with_login_tool};

/// A shorter value also occurs in unrelated text.
const MIN_DISTINCTIVE_BYTES: usize = 6;
/// The same for a value that is only a word or only a number.
const MIN_DISTINCTIVE_PLAIN_BYTES: usize = 8;
/// How much of the text on each side of an occurrence is examined.
const CONTEXT_BYTES: usize = 24;
const PASSWORD_OPTIONS: &str = "-p -w -a echo auth";
const USER_OPTIONS: &str = "-u -l -d --user --username --login";

/// From the narrowest to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Position {
    /// Where a password is given: `user:VALUE`, `-p VALUE`, a login tool's operand, or alone on a line.
    Credential,
    /// Also as a cell of a table's row.
    Cell,
    /// Between blanks, quotes or separators, so not within a path or a host name.
    Field,
    /// Not within a longer word or number.
    Word,
    Anywhere,
}

/// A number, or a word as prose would spell it.
fn is_plain(value: &[u8]) -> bool {
    value.iter().all(u8::is_ascii_digit)
        || value.iter().all(u8::is_ascii_uppercase)
        || value[0].is_ascii_alphabetic() && value[1..].iter().all(u8::is_ascii_lowercase)
}

/// Whether `value` occurs in ordinary text so often that only its context can mark it as a secret.
pub fn is_ubiquitous(value: &[u8]) -> bool {
    let min_length = if value.iter().all(u8::is_ascii_digit) { 5 } else { 3 };
    let is_address = || str::from_utf8(value).is_ok_and(|text| text.parse::<IpAddr>().is_ok());
    let word = value.strip_suffix(b".").or(value.strip_suffix(b",")).unwrap_or(value);
    value.len() < min_length
        || value.iter().all(|&byte| byte == value[0])
        || is_common_word(word)
        || is_system_path(value)
        || is_address()
}

impl Position {
    /// `None` if `value` is too short or too common to be recognised by its text alone.
    pub fn for_distinctive(value: &[u8]) -> Option<Self> {
        (value.len() >= MIN_DISTINCTIVE_BYTES && !is_ubiquitous(value)).then_some(())?;
        match is_plain(value.strip_suffix(b".").or(value.strip_suffix(b",")).unwrap_or(value)) {
            true => (value.len() >= MIN_DISTINCTIVE_PLAIN_BYTES).then_some(Self::Word),
            false => Some(Self::Anywhere),
        }
    }

    pub(super) fn accepts(self, occurrence: &Occurrence) -> bool {
        match self {
            Self::Anywhere => true,
            Self::Word => occurrence.is_word(),
            Self::Field => occurrence.is_field(),
            Self::Cell => occurrence.is_cell() || Self::Credential.accepts(occurrence),
            Self::Credential => occurrence.is_alone() || occurrence.is_password_argument(),
        }
    }
}

/// A value's bytes in a line, with the text around them.
pub(super) struct Occurrence<'a> {
    line: &'a [u8],
    before: &'a [u8],
    pub value: &'a [u8],
    after: &'a [u8],
}

impl<'a> Occurrence<'a> {
    pub fn new(line: &'a [u8], range: Range<usize>) -> Self {
        let before = &line[range.start.saturating_sub(CONTEXT_BYTES)..range.start];
        let after = &line[range.end..line.len().min(range.end + CONTEXT_BYTES)];
        Self { line, before, value: &line[range], after }
    }

    fn follows_short_option(&self) -> bool {
        matches!(self.before, [b'-', letter] | [.., b' ' | b'"' | b'\'', b'-', letter] if letter.is_ascii_alphabetic())
    }

    /// A word that digits follow still counts, since `dragon1` reveals `dragon`.
    fn is_word(&self) -> bool {
        let continues = |neighbour: Option<&u8>, edge: Option<&u8>| {
            neighbour.zip(edge).is_some_and(|(neighbour, edge)| {
                neighbour.is_ascii_alphabetic() && edge.is_ascii_alphabetic()
                    || neighbour.is_ascii_digit() && edge.is_ascii_digit()
            })
        };
        !continues(self.after.first(), self.value.last())
            && (!continues(self.before.last(), self.value.first()) || self.follows_short_option())
    }

    /// Whether the value is a whole account name: `ada`, but not `ada2` or `ada-test`.
    pub fn is_account(&self) -> bool {
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
        !self.after.first().is_some_and(is_in_name)
            && (!self.before.last().is_some_and(is_in_name) || self.follows_short_option())
    }

    fn ends_field(&self) -> bool {
        matches!(self.after, [] | [b'.'] | [b'.', b' ', ..])
            || b" \t\n\"'`,;:|&@)]}<\\".contains(&self.after[0])
    }

    fn is_field(&self) -> bool {
        let starts_field = self.before.last().is_none_or(|byte| b" \t\n\"'`,;:|=%([>".contains(byte));
        self.ends_field() && (starts_field || self.follows_short_option())
    }

    fn is_alone(&self) -> bool {
        self.line.len() <= self.value.len() + CONTEXT_BYTES && self.line.trim_ascii() == self.value
    }

    fn is_cell(&self) -> bool {
        let is_delimiter =
            |byte: Option<&u8>, delimiters: &[u8]| byte.is_none_or(|byte| delimiters.contains(byte));
        let is_significant = |byte: &&u8| !b" \"'".contains(byte);
        // `awk` joins the columns that it prints with one space.
        let is_last_of_few = self.after.is_empty()
            && self.before.len() < CONTEXT_BYTES
            && self.before.ends_with(b" ")
            && self.before.iter().filter(|&&byte| byte == b' ').count() <= 2;
        is_last_of_few
            || is_delimiter(self.before.iter().rfind(is_significant), b",;|\t:")
                && is_delimiter(self.after.iter().find(is_significant), b",;|\t")
    }

    pub fn is_password_argument(&self) -> bool {
        let before =
            self.before.strip_suffix(b"'").or(self.before.strip_suffix(b"\"")).unwrap_or(self.before);
        let get_last_word =
            |text: &'a [u8]| text.rsplit(|byte| b" &?;\"'".contains(byte)).next().unwrap_or_default();
        let ends_argument = self.after.first().is_none_or(|byte| b" \t\n\"'&;@|)".contains(byte));
        ends_argument
            && match before {
                [.., b'-', b'p' | b'P' | b'w'] => true,
                [.., user, b':' | b'%'] => user.is_ascii_alphanumeric(),
                [key @ .., b'='] => is_one_of(get_last_word(key), "p pw"),
                [words @ .., b' '] => {
                    let previous = get_last_word(words);
                    let is_operand = !is_one_of(previous, USER_OPTIONS) && !self.after.starts_with(b"@");
                    is_one_of(previous, PASSWORD_OPTIONS)
                        && self.value.iter().any(|byte| !byte.is_ascii_digit())
                        || is_operand && !previous.starts_with(b"-") && starts_with_login_tool(self.line)
                }
                _ => false,
            }
    }
}
