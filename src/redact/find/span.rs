//! A stretch of a line that is to be taken out.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;

use super::text::{is_blank, is_one_of, run_end};
use super::value_shapes::is_generated;
use super::{Rule, cookies, key_block};

const MIN_TOKEN_BYTES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: usize,
    pub end: usize,
    pub rule: Rule,
    pub value: Value,
    pub confidence: Confidence,
}

/// How sure a rule is of a value. Only a confident hit is searched for in other text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// The value may be a variable or a word, so it is masked only where the rule found it.
    Tentative,
    /// A key, a hash or another value that a program generated; or an account that is known to exist.
    Token,
    /// A value that a person chose, and which may therefore be weak.
    Password,
}

/// What the text means, whatever its spelling.
#[derive(Clone, Copy, Debug)]
pub enum Value {
    Text,
    /// A JSON number, whose replacement needs quotes, each after so many backslashes.
    Number(u8),
    /// `name=value; name=value`
    Cookies,
    /// An `Authorization` header's value, which may start with its scheme.
    Credentials,
    Ip(IpAddr),
    /// Four octets within a host name, in the order written.
    IpInName(Ipv4Addr),
    Mac([u8; 6]),
}

impl Span {
    pub fn text(rule: Rule, range: Range<usize>) -> Self {
        Self::new(rule, range, Confidence::Tentative)
    }

    pub fn new(rule: Rule, range: Range<usize>, confidence: Confidence) -> Self {
        Self { start: range.start, end: range.end, rule, value: Value::Text, confidence }
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    pub fn moved(&self, offset: usize) -> Self {
        Self { start: self.start + offset, end: self.end + offset, ..*self }
    }

    /// Calls `visit` with each value that a secret's span holds. A cookie's name and flags, a header's
    /// scheme and a key's marker are masked with it, but are no secrets themselves.
    pub fn each_value(&self, line: &[u8], mut visit: impl FnMut(Self)) {
        let line = &line[..self.end];
        // A header also carries preferences, such as `theme=midnight`.
        let classify_part = |range: Range<usize>| {
            let is_token = is_generated(&line[range.clone()]) || range.len() >= MIN_TOKEN_BYTES;
            Self::new(self.rule, range, if is_token { self.confidence } else { Confidence::Tentative })
        };
        match self.value {
            Value::Cookies => cookies::values(line, self.start, |value| visit(classify_part(value))),
            Value::Credentials => {
                let scheme_end = run_end(line, self.start, |byte| !is_blank(byte));
                let start = run_end(line, scheme_end, is_blank);
                let has_scheme = start < self.end && is_one_of(&line[self.start..scheme_end], SCHEMES);
                visit(classify_part(if has_scheme { start } else { self.start }..self.end));
            }
            _ if self.rule == Rule::PrivateKey && key_block::is_marker(&line[self.start..]) => {}
            _ => visit(*self),
        }
    }

    /// Appends the quote that keeps JSON valid around this span's replacement, if it needs one.
    pub fn push_quote(&self, out: &mut Vec<u8>) {
        if let Value::Number(backslashes) = self.value {
            out.extend(std::iter::repeat_n(b'\\', backslashes.into()).chain([b'"']));
        }
    }
}

/// The schemes of an `Authorization` header that are followed by one word.
pub const SCHEMES: &str = "bearer basic token negotiate ntlm";

/// Puts the spans in order and joins those that overlap, so that no part of either survives.
pub fn merge(spans: &mut Vec<Span>) {
    spans.sort_unstable_by_key(|span| (span.start, usize::MAX - span.end, span.rule));
    spans.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            // An identifier's name is mapped back more freely, so none may stand for text that holds a secret.
            if next.rule.is_secret() && !kept.rule.is_secret() {
                (kept.rule, kept.value, kept.confidence) = (next.rule, Value::Text, Confidence::Tentative);
            }
            if next.range() == kept.range() {
                kept.confidence = kept.confidence.max(next.confidence);
            }
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
}
