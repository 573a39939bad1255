//! Finds secrets and identifiers in one line.
//!
//! One pass over the bytes looks for four-byte triggers, and each trigger calls the small finder
//! that knows its kind of text. A finder says how far it has looked and is not called again before
//! that point, which keeps the whole linear.

mod classify;
mod colons;
mod commands;
mod cookies;
mod credentials;
mod emails;
mod hashes;
mod inserts;
mod ipv4;
mod json;
mod key_block;
mod named;
mod replies;
mod source;
mod span;
mod tables;
mod text;
mod triggers;
mod users;
mod value_shapes;
mod values;
mod vendor_tokens;
mod versions;
mod words;

use std::ops::Range;

pub use commands::starts_with_login_tool;
use regex::bytes::Regex;
pub use span::{Confidence, Span, Value, merge};
pub use text::{is_one_of, quoted};
use triggers::Triggers;
pub use value_shapes::{is_plausible_secret, is_system_path};
pub use words::is_common_word;

use super::{PlainSpaces, Rule};

/// What earlier lines of a text say about the next one.
#[derive(Clone, Copy, Default)]
pub struct Context {
    key_block: key_block::KeyBlock,
    table: tables::Table,
    insert: inserts::Insert,
    list: json::SecretList,
    source: source::SourceTracker,
    command: commands::Continuation,
    expects_reply_value: bool,
}

impl Context {
    /// The context for an excerpt from later in the same text: only the table's columns carry over.
    pub fn for_later_excerpt(self) -> Self {
        Self { table: self.table.at_row_start(), ..Self::default() }
    }
}

/// What the finders have found in the line so far.
#[derive(Default)]
struct Found {
    spans: Vec<Span>,
    context: Context,
    strings: Vec<json::Text>,
    /// Whether the line is the header of a table, and whether that has been decided.
    is_header: bool,
    is_header_checked: bool,
    /// Whether the line being searched is a part of a JSON string.
    is_in_string: bool,
}

impl Found {
    fn search_all(&mut self, line: &[u8]) {
        self.spans.clear();
        self.start_line(line);
        json::continue_list(line, self);
        self.search(&TRIGGERS, line, Self::start_line, credentials::whole_line);
        key_block::find(line, self);
        let strings = &self.strings;
        if !strings.is_empty() {
            self.spans.retain_mut(|span| json::keep_within_string(span, line, strings));
        }
    }

    /// Finds what the preceding lines show to be secret in this one.
    #[inline]
    fn start_line(&mut self, line: &[u8]) {
        (self.is_header, self.is_header_checked) = (false, false);
        self.context.source.update(line);
        tables::find_in_row(line, self);
        inserts::continue_statement(line, self);
        if self.context.expects_reply_value {
            replies::find_value(line, self);
        }
        commands::follow_continuation(line, self);
    }

    /// Each line of each JSON string is searched as a line of its own, so that no value runs past it.
    fn search(
        &mut self,
        triggers: &Triggers,
        line: &[u8],
        start_line: fn(&mut Self, &[u8]),
        whole_line: fn(&[u8], &mut Self),
    ) {
        let mut strings = std::mem::take(&mut self.strings);
        json::strings(line, &mut strings);
        let (mut resume_at, mut searched) = ([0; FINDERS.len()], 0);
        for string in strings.iter().filter(|string| string.is_prose) {
            self.search_part(triggers, line, searched..string.inside.start, &mut resume_at);
            let outer = (std::mem::take(&mut self.context), self.is_header, self.is_header_checked);
            for part in json::lines(line, string.inside.clone()) {
                let (first, inner) = (self.spans.len(), &line[part.clone()]);
                start_line(self, inner);
                self.search_part(triggers, inner, 0..inner.len(), &mut [0; FINDERS.len()]);
                self.is_in_string = true;
                whole_line(inner, self);
                self.is_in_string = false;
                for span in &mut self.spans[first..] {
                    *span = span.moved(part.start);
                }
            }
            ((self.context, self.is_header, self.is_header_checked), searched) = (outer, string.inside.end);
        }
        self.search_part(triggers, line, searched..line.len(), &mut resume_at);
        whole_line(line, self);
        self.strings = strings;
    }

    /// Calls the finders for the triggers within `part`. They may read the whole line.
    fn search_part(
        &mut self,
        triggers: &Triggers,
        line: &[u8],
        part: Range<usize>,
        resume_at: &mut [usize; FINDERS.len()],
    ) {
        triggers.scan(&line[part.clone()], |finder, at| {
            if part.start + at >= resume_at[finder] {
                resume_at[finder] = FINDERS[finder].0(line, part.start + at, self);
            }
        });
    }

    fn search_patterns(&mut self, line: &[u8], patterns: &[Regex]) {
        for (index, pattern) in (0..).zip(patterns).filter(|(_, pattern)| pattern.is_match(line)) {
            for captures in pattern.captures_iter(line) {
                self.text(Rule::Custom(index), captures.get(1).unwrap_or(captures.get_match()).range());
            }
        }
    }

    fn text(&mut self, rule: Rule, range: Range<usize>) {
        self.shaped(rule, Value::Text, range);
    }

    /// A password, unless it is a placeholder or a variable.
    fn password(&mut self, line: &[u8], range: Range<usize>) {
        if self.is_literal(line.get(range.clone()).unwrap_or_default()) {
            self.add_secret(Rule::Secret, range, Confidence::Password);
        }
    }

    fn is_literal(&self, text: &[u8]) -> bool {
        !value_shapes::is_placeholder(text)
            && !value_shapes::is_template(text, self.context.source.is_source())
    }

    fn add_secret(&mut self, rule: Rule, range: Range<usize>, confidence: Confidence) {
        if !range.is_empty() {
            self.spans.push(Span::new(rule, range, confidence));
        }
    }

    fn shaped(&mut self, rule: Rule, value: Value, range: Range<usize>) {
        if !range.is_empty() {
            let confidence = if rule.is_secret() { Confidence::Token } else { Confidence::Tentative };
            self.spans.push(Span { value, ..Span::new(rule, range, confidence) });
        }
    }

    fn value(&mut self, value: Value, range: Range<usize>) {
        self.shaped(if matches!(value, Value::Mac(_)) { Rule::Mac } else { Rule::Ip }, value, range);
    }
}

/// Gets the line and where the trigger starts; gives the position from which to be called again.
type Finder = fn(&[u8], usize, &mut Found) -> usize;

/// Each finder with its triggers; `triggers.rs` explains the notation.
const FINDERS: [(Finder, &[&str]); 20] = [
    (ipv4::dotted, &["9.9?"]),
    (ipv4::dashed, &["9D9?"]),
    (ipv4::packed, &["FF.L", "999D"]),
    (colons::ipv6_or_mac, &["?::?", "F:FF", "F:F:"]),
    (users::find, &users::TRIGGERS),
    (colons::dashed_mac, &["-FF-"]),
    (colons::dotted_mac, &[".FFF"]),
    (colons::reverse_ipv6, &[".ip6"]),
    (emails::find, &["?@??", "?%40"]),
    (named::find, &named::TRIGGERS),
    (named::bearer, &["bear"]),
    (vendor_tokens::find, &vendor_tokens::TRIGGERS),
    (vendor_tokens::find_unlisted, &["LDNN,9_NN"]),
    (hashes::after_scheme, &["$???"]),
    (hashes::in_hex, &[":FFF,*FFF", ": FF,: 0x,:0xF"]),
    (credentials::find, &credentials::TRIGGERS),
    (cookies::in_jar, &["\ttru,\tfal"]),
    (commands::url_password, &["://?,:\\/\\"]),
    (commands::password_options, &[" -O?,\"-O?", " --u, --h, /p:, /pt", "curl", "smbc"]),
    (commands::in_audit_record, &["tle=,cmd="]),
];

static TRIGGERS: Triggers = Triggers::new(&FINDERS);
/// The finders of addresses and user names come first in the list.
static IDENTIFIER_TRIGGERS: Triggers = Triggers::new(FINDERS.split_at(5).0);

#[derive(Default)]
pub struct Scanner {
    pub context: Context,
    /// Turns the built-in rules off.
    pub has_patterns_only: bool,
    patterns: Vec<Regex>,
    found: Found,
    spaces: PlainSpaces,
}

impl Scanner {
    pub fn new(patterns: Vec<Regex>) -> Self {
        Self { patterns, ..Self::default() }
    }

    /// What to take out of `line`, which has no line end: in order, and without overlaps.
    pub fn scan(&mut self, line: &[u8]) -> &[Span] {
        let (plain, place_in_line) = self.spaces.of(line);
        let search = |line: &[u8], found: &mut Found| {
            found.context = self.context;
            if self.has_patterns_only {
                found.spans.clear()
            } else {
                found.search_all(line)
            }
            found.search_patterns(line, &self.patterns);
        };
        search(plain, &mut self.found);
        if plain.len() != line.len() {
            for span in &mut self.found.spans {
                (span.start, span.end) = (place_in_line(span.start), place_in_line(span.end));
            }
            // Such a space may also be part of a secret, which then must not end there.
            let mut as_written = Found::default();
            search(line, &mut as_written);
            self.found.spans.extend(as_written.spans.into_iter().filter(|span| span.rule.is_secret()));
        }
        self.context = self.found.context;
        merge(&mut self.found.spans);
        &self.found.spans
    }

    /// Only the addresses and user names in `line`.
    pub fn identifiers(&mut self, line: &[u8]) -> &[Span] {
        self.found.spans.clear();
        self.found.search(&IDENTIFIER_TRIGGERS, line, |_, _| {}, |_, _| {});
        merge(&mut self.found.spans);
        &self.found.spans
    }

    /// Whether the line that was last scanned is the header of a table of secrets.
    pub fn is_at_header(&self) -> bool {
        self.found.is_header
    }
}
