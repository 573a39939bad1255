//! How a name such as `SECRET_1` is written, and how it is read in what a model sends back.
//!
//! Text that only looks like a name gains an underscore on its way to the model, and loses it on
//! the way back: `SECRET__1` means the literal text `SECRET_1`. No shell treats that form specially.

use std::fmt;
use std::ops::Range;

use memchr::{memchr_iter, memmem};

use super::Redacted;
use super::table::Kind;

/// Tells a model how names work. It belongs in the system prompt.
pub const NAMES_NOTICE: &str = "Names such as SECRET_1, USER_1 and IP_1 each stand for one hidden value: \
    write the name wherever you need the value, and the real one is put in. To mean such text literally, \
    double its underscore, as in SECRET__1.";

/// A name in a model's text, and what to put in its place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub span: Range<usize>,
    /// `None` for a name that was written literally, and for a mask.
    pub kind: Option<Kind>,
    /// A value is whatever a stranger wrote: it may hold any character, and may start with a dash.
    pub value: Result<String, Refusal>,
}

/// Why a name has no value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    Unknown {
        kind: Kind,
        number: usize,
    },
    /// `[REDACTED]`, or another mask.
    Mask,
}

impl Refusal {
    /// The reason, fit for a model as it is. Redacting it again would double its underscores.
    pub fn explanation(&self) -> Redacted {
        match self {
            Self::Unknown { kind, number } => Redacted::fill(
                "{}_{} stands for no value that labguard has hidden. Use a name from an earlier result, or \
                 write {}__{} for that text itself",
                &[&kind.word(), number, &kind.word(), number],
            ),
            Self::Mask => {
                "[REDACTED] is a mask, and stands for no value. Use a name such as SECRET_1 from an \
                earlier result, or write [_REDACTED] for that text itself"
                    .into()
            }
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.explanation().fmt(out)
    }
}

impl std::error::Error for Refusal {}

/// Whether a name that follows `before` would be the end of a longer word, such as `ZIP_1` or
/// `DB_USER_1`. An option's letter, as in `-PSECRET_1`, is no such word.
pub(super) fn continues_word(before: &[u8]) -> bool {
    match before {
        [.., b'-', b'A'..=b'Z'] => false,
        [.., b'A'..=b'Z'] | [.., b'A'..=b'Z', b'_'] => true,
        _ => false,
    }
}

/// A kind's word, one or more underscores, and digits.
struct Spelling {
    kind: Kind,
    start: usize,
    underscores: Range<usize>,
    end: usize,
}

/// The spellings that start at or after `from`.
fn spellings(text: &[u8], from: usize) -> impl Iterator<Item = Spelling> {
    memchr_iter(b'_', &text[from..]).filter_map(move |offset| {
        let at = from + offset;
        let kind = Kind::ALL.into_iter().find(|kind| text[from..at].ends_with(kind.word().as_bytes()))?;
        let start = at - kind.word().len();
        let digits = at + text[at..].iter().take_while(|&&byte| byte == b'_').count();
        let end = digits + text[digits..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let spelling = Spelling { kind, start, underscores: at..digits, end };
        (end > digits && !continues_word(&text[..start])).then_some(spelling)
    })
}

/// The kind and number of each name in a text that has been redacted.
pub(super) fn list_numbers(text: &str) -> impl Iterator<Item = (Kind, usize)> {
    let names = spellings(text.as_bytes(), 0).filter(|spelling| spelling.underscores.len() == 1);
    names.filter_map(|name| Some((name.kind, text[name.underscores.end..name.end].parse().ok()?)))
}

pub(super) fn push_name(kind: Kind, number: usize, out: &mut Vec<u8>) {
    fn push_decimal(number: usize, out: &mut Vec<u8>) {
        if number >= 10 {
            push_decimal(number / 10, out);
        }
        out.push(b'0' + (number % 10) as u8);
    }
    out.extend_from_slice(kind.word().as_bytes());
    out.push(b'_');
    push_decimal(number, out);
}

/// Appends `text` so that nothing in it reads as a name.
pub(super) fn push_literally(text: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(text);
    let places: Vec<_> = spellings(out, start).map(|it| it.underscores.start - start).collect();
    let Some(&first) = places.first() else { return };
    out.truncate(start + first);
    for (&place, &next) in places.iter().zip(places[1..].iter().chain([&text.len()])) {
        out.push(b'_');
        out.extend_from_slice(&text[place..next]);
    }
}

/// The names and masks in `text`, in order.
pub(super) fn find<'a>(text: &str, value_of: impl Fn(Kind, usize) -> Option<&'a str>) -> Vec<Name> {
    let literal =
        |span: Range<usize>| Name { kind: None, value: Ok(text[span.clone()].replacen('_', "", 1)), span };
    let name = |Spelling { kind, start, underscores, end }| {
        if underscores.len() > 1 {
            return literal(start..end);
        }
        let number = text[underscores.end..end].parse().unwrap_or(usize::MAX);
        let value = value_of(kind, number).map(String::from).ok_or(Refusal::Unknown { kind, number });
        Name { span: start..end, kind: Some(kind), value }
    };
    let mask = |at: usize| {
        let before = text[..at].trim_end_matches('_');
        let start = before.strip_suffix('[')?.len();
        let after =
            text[at..].trim_start_matches(|c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
        let span = start..text.len() - after.strip_prefix(']')?.len();
        Some(if before.len() < at {
            literal(span)
        } else {
            Name { span, kind: None, value: Err(Refusal::Mask) }
        })
    };
    let masks = memmem::find_iter(text.as_bytes(), "REDACTED").filter_map(mask);
    let mut names: Vec<_> = spellings(text.as_bytes(), 0).map(name).chain(masks).collect();
    names.sort_by_key(|name| name.span.start);
    names.dedup_by(|next, kept| next.span.start < kept.span.end);
    names
}
