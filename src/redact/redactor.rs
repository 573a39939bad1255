//! Replaces what the scanner finds. A batch of lines is planned first, so that the table is asked
//! for all its new names at once, and written afterwards.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;

use anyhow::Result;
use foldhash::HashSet;
use labguard_display as display;
use labguard_policy::ScopeSummary;

use super::find::{Confidence, Context, Scanner, Span, Value, merge};
use super::known::{Known, Position};
use super::learning::{RequestSecrets, WeakPasswords, learn_secret};
use super::names::{self, Name};
use super::pseudonyms::{Key, Pseudonyms};
use super::table::{Kind, Mark, Table};
use super::{Lab, Level, Redacted, Rule, Settings, lines, readable};

/// What stands in a value's place.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    /// A name for everything, as a model gets it.
    Names,
    /// As `Names`, in labguard's own words, whose examples only look like secrets and accounts.
    Remark,
    /// As `Names`, without assigning any: a value that has no name yet gets the number 0.
    Preview,
    /// A name for an identifier, and a mask for a secret.
    Pseudonyms,
    Masks,
}

impl Style {
    fn is_for_model(self) -> bool {
        matches!(self, Self::Names | Self::Remark | Self::Preview)
    }
}

/// A span of the batch, and its name if it has one yet.
struct Replacement {
    span: Span,
    name: Option<(Kind, usize)>,
}

/// Keep one for a whole conversation: it remembers the secrets that it has seen.
#[derive(Default)]
pub struct Redactor {
    settings: Settings,
    level: Level,
    pub(super) scanner: Scanner,
    pub(super) known: Known,
    pub(super) request: RequestSecrets,
    /// For text that is not for a model.
    pub(super) weak_passwords: WeakPasswords,
    pub(super) pseudonyms: Pseudonyms,
    /// The names that a legend has described.
    pub(super) described_names: HashSet<(Kind, usize)>,
    counts: BTreeMap<Rule, u64>,
    plan: Vec<Replacement>,
    scratch: Vec<u8>,
}

impl Redactor {
    /// A redactor at the level `All`, whose names last as long as it does.
    pub fn new(settings: Settings) -> Self {
        let scanner = Scanner::new(settings.patterns.iter().map(|pattern| pattern.regex.clone()).collect());
        Self { settings, scanner, ..Self::default() }
    }

    /// A redactor that shares its names and its known secrets through `table`.
    pub fn with_table(settings: Settings, table: Box<dyn Table>) -> Self {
        Self { pseudonyms: Pseudonyms::new(table), ..Self::new(settings) }
    }

    /// Counts from the next text on. Names and known secrets are kept.
    pub fn set_level(&mut self, level: Level) {
        self.level = level;
        self.scanner.has_patterns_only = level == Level::Off;
    }

    /// Hides what the scope says, and leaves its lab readable. Names and known secrets are kept.
    pub fn set_scope(&mut self, scope: &ScopeSummary) {
        self.settings.lab = Lab::of(scope);
        scope.tools.keys().chain(&scope.unchecked_tools).for_each(|name| self.known.add_tool_name(name));
        self.set_level(scope.redact);
    }

    pub(super) fn lab(&self) -> &Lab {
        &self.settings.lab
    }

    pub(super) fn hides_values(&self) -> bool {
        self.level != Level::Off
    }

    /// labguard's own words, such as a hint. They can hold a secret only by quoting the model's command,
    /// so the values that were put there are hidden, and an example such as `-U USER%PASSWORD` stays whole.
    pub fn redact_remark(&mut self, text: &str) -> Redacted {
        self.restart();
        self.redact_as(Style::Remark, text.as_bytes(), 0)
    }

    /// A whole text, made fit for a model: names in place of secrets and identifiers, and no escape
    /// codes or hidden characters. Cut it afterwards, never before.
    ///
    /// If the table fails, the result is a notice with the cause, and none of the text.
    pub fn redact(&mut self, text: impl AsRef<[u8]>) -> Redacted {
        self.restart();
        self.redact_next(text.as_ref())
    }

    /// As [`redact`](Self::redact), for whole lines that continue the text given before.
    pub fn redact_next(&mut self, block: &[u8]) -> Redacted {
        let mut scratch = Vec::new();
        self.redact_from(readable(block, &mut scratch), 0)
    }

    /// As [`redact`](Self::redact), for an excerpt of a longer text. `context` and `line_start` are the state
    /// of that text where the excerpt begins; `line_start` is searched, and left out of the result.
    pub fn redact_excerpt(&mut self, context: Context, line_start: &[u8], excerpt: &[u8]) -> Redacted {
        self.scanner.context = context;
        let mut text = readable(line_start, &mut Vec::new()).to_vec();
        let from = text.len();
        text.extend_from_slice(readable(excerpt, &mut Vec::new()));
        self.redact_from(&text, from)
    }

    /// Redacts whole lines for a search, without adding to the table. See [`Style::Preview`].
    pub(super) fn preview_next(&mut self, block: &[u8]) -> String {
        let mut out = Vec::with_capacity(block.len());
        self.write_as(Style::Preview, block, &mut out);
        display::escape_bytes(&out)
    }

    /// Queues the values in `block` for naming, so that one [`refresh`](Self::refresh) names many blocks.
    pub(super) fn queue_names(&mut self, context: Context, block: &[u8]) {
        self.scanner.context = context;
        self.make_plan(readable(block, &mut Vec::new()), Style::Names);
    }

    /// Redacts `text`, which is already [`poll_readable`], and gives the part from the byte `from` on.
    pub(super) fn redact_from(&mut self, text: &[u8], from: usize) -> Redacted {
        self.redact_as(Style::Names, text, from)
    }

    fn redact_as(&mut self, style: Style, text: &[u8], from: usize) -> Redacted {
        let mut out = Vec::with_capacity(text.len());
        match self.plan_whole(text, style) {
            Ok(()) => self.write(text, from, style, &mut out),
            Err(error) => {
                let cause = super::mask_secrets(format!("{error:#}"));
                out = format!("[withheld, since the table of names failed: {cause}]\n").into_bytes();
            }
        }
        Redacted(display::escape_bytes(&out))
    }

    /// Appends whole lines to `out` as `labguard redact` prints them: secrets are masked for good.
    /// The result does not depend on how the text is split into blocks.
    pub fn write_next(&mut self, block: &[u8], out: &mut Vec<u8>) {
        self.write_as(if self.settings.masks { Style::Masks } else { Style::Pseudonyms }, block, out);
    }

    /// As [`write_next`](Self::write_next), with a mask for everything. Nothing gets a name.
    pub fn write_masked(&mut self, block: &[u8], out: &mut Vec<u8>) {
        self.write_as(Style::Masks, block, out);
    }

    fn write_as(&mut self, style: Style, block: &[u8], out: &mut Vec<u8>) {
        let mut scratch = std::mem::take(&mut self.scratch);
        let text = readable(block, &mut scratch);
        self.make_plan(text, style);
        // Where the table fails, a value has no name and is masked instead.
        let _ = (style != Style::Preview && self.pseudonyms.has_new()).then(|| self.refresh());
        self.write(text, 0, style, out);
        self.scratch = scratch;
    }

    /// Takes note of a line that is not shown, but may start a table or a private key block.
    pub fn pass_over(&mut self, line: &[u8]) {
        self.scanner.scan(lines::without_end(readable(line, &mut self.scratch)));
    }

    /// Starts on another text. Names, known secrets and counts are kept.
    pub fn restart(&mut self) {
        self.scanner.context = Context::default();
    }

    /// The names in a model's `text`, in order, each with its real value or a refusal. The table is
    /// asked only if a name is not known here.
    pub fn names_in(&mut self, text: &str) -> Result<Vec<Name>> {
        let names = self.known_names_in(text);
        if names.iter().all(|name| name.kind.is_none() || name.value.is_ok()) {
            return Ok(names);
        }
        self.refresh()?;
        Ok(self.known_names_in(text))
    }

    fn known_names_in(&self, text: &str) -> Vec<Name> {
        match self.level {
            Level::Off => Vec::new(),
            _ => names::find(text, |kind, number| self.pseudonyms.value(kind, number)),
        }
    }

    /// Puts back the identifiers in `text`, where `accept` takes the value. Secrets keep their names.
    pub fn restore(&self, text: &str, accept: impl Fn(&str) -> bool) -> String {
        let (mut restored, mut copied) = (String::with_capacity(text.len()), 0);
        for Name { span, kind, value } in self.known_names_in(text) {
            if let Some(value) = value.ok().filter(|value| kind != Some(Kind::Secret) && accept(value)) {
                restored.extend([&text[copied..span.start], &value]);
                copied = span.end;
            }
        }
        restored + &text[copied..]
    }

    /// How many replacements each rule has made.
    pub fn counts(&self) -> BTreeMap<&str, u64> {
        let mut named = BTreeMap::new();
        for (&rule, count) in &self.counts {
            let name = match rule {
                Rule::Custom(index) => &self.settings.patterns[usize::from(index)].name,
                _ => rule.name(),
            };
            *named.entry(name).or_default() += count;
        }
        named
    }

    /// Plans `text` so that a secret is also hidden before the line that shows it to be one.
    fn plan_whole(&mut self, text: &[u8], style: Style) -> Result<()> {
        let (context, revision) = (self.scanner.context, self.known.revision());
        self.make_plan(text, style);
        if self.level == Level::Off {
            // Nothing is hidden at this level, so a failed table is no reason to withhold the text.
            if let Err(error) = (style == Style::Names).then(|| self.record_secrets(text)).transpose() {
                display::print_notice(&format!("cannot store secrets for the report to mask: {error:#}"));
            }
            return Ok(());
        }
        self.refresh()?;
        if self.known.revision() != revision {
            self.scanner.context = context;
            self.make_plan(text, style);
        }
        if self.pseudonyms.has_new() { self.refresh() } else { Ok(()) }
    }

    /// Finds what to replace, a line at a time. Says whether there is anything.
    pub(super) fn make_plan(&mut self, text: &[u8], style: Style) -> bool {
        self.plan.clear();
        let (mut spans, mut offset) = (Vec::new(), 0);
        for whole_line in lines::split(text) {
            let line = lines::without_end(whole_line);
            self.spans_of(line, style, &mut spans);
            for span in &mut spans {
                if !is_shown(span, line, style, self.level, &self.settings.lab) {
                    let name = self.assign_name(span, line, style);
                    self.plan.push(Replacement { span: span.moved(offset), name });
                }
            }
            offset += whole_line.len();
        }
        !self.plan.is_empty()
    }

    /// `None` if `span` gets a mask, or if its value must wait for the next [`refresh`](Self::refresh).
    fn assign_name(&mut self, span: &mut Span, line: &[u8], style: Style) -> Option<(Kind, usize)> {
        let key = is_named(span, style).then(|| self.pseudonyms.key(span, line))??;
        match &key {
            _ if style == Style::Preview => {
                return Some((key.kind(), self.pseudonyms.find_number(&key).flatten().unwrap_or(0)));
            }
            // A later line must not change the order in which a host name's octets are read.
            Key::Address(address) => span.value = Value::Ip(*address),
            Key::Text(Kind::Secret, value) => self.pseudonyms.mark(span.confidence.into(), value),
            Key::Text(Kind::User, name)
                if style.is_for_model() && span.confidence != Confidence::Tentative =>
            {
                self.pseudonyms.mark(Mark::Account, name)
            }
            _ => {}
        }
        Some((key.kind(), self.pseudonyms.number(&key)?))
    }

    /// Appends the occurrences of known values, and of the current request's.
    #[inline]
    pub(super) fn find_known(&self, line: &[u8], min_position: Position, spans: &mut Vec<Span>) {
        self.known.find(line, min_position, spans);
        self.request.0.find(line, min_position, spans);
    }

    /// What the rules find in `line`, and the secrets that it shares with earlier lines or itself.
    fn spans_of(&mut self, line: &[u8], style: Style, spans: &mut Vec<Span>) {
        spans.clear();
        let weak = if style.is_for_model() { WeakPasswords::InCredentials } else { self.weak_passwords };
        let is_included = |span: &&Span| style != Style::Remark || !may_be_example(span, line);
        for span in self.scanner.scan(line).iter().filter(is_included) {
            let is_narrowed = style.is_for_model() && span.rule.is_built_in_secret();
            if span.rule.is_built_in_secret() {
                span.each_value(line, |value| {
                    learn_secret(&mut self.known, &line[value.range()], value.confidence, weak);
                    spans.extend(is_narrowed.then_some(value));
                });
            }
            spans.extend((!is_narrowed).then_some(*span));
        }
        let by_rules = spans.len();
        if self.level != Level::Off {
            // A column's name or a usage example may equal a weak password.
            let has_labels = style == Style::Remark || self.scanner.is_at_header();
            self.find_known(line, if has_labels { Position::Field } else { Position::Credential }, spans);
        }
        if spans.len() > by_rules {
            merge(spans);
        }
        if style.is_for_model() {
            // A name must not run into its neighbours: `SECRET_1` and a `2` would read as another.
            for index in 0..spans.len() {
                let earliest = index.checked_sub(1).map_or(0, |before| spans[before].end);
                let latest = spans.get(index + 1).map_or(line.len(), |after| after.start);
                widen(&mut spans[index], line, earliest..latest);
            }
        }
    }

    pub(super) fn write(&mut self, text: &[u8], from: usize, style: Style, out: &mut Vec<u8>) {
        let guards_names = style.is_for_model() && self.level != Level::Off;
        let copy = |part: &[u8], out: &mut Vec<u8>| match guards_names {
            true => names::push_literally(part, out),
            false => out.extend_from_slice(part),
        };
        let mut copied = from.min(text.len());
        for Replacement { span, name } in self.plan.iter().filter(|it| it.span.end > from) {
            copy(&text[copied..span.start.max(copied)], out);
            copied = span.end;
            *self.counts.entry(span.rule).or_default() += 1;
            let name = name.or_else(|| {
                let key = is_named(span, style).then(|| self.pseudonyms.key(span, text))??;
                Some((key.kind(), self.pseudonyms.number(&key)?))
            });
            span.push_quote(out);
            match (name, span.rule) {
                (Some((kind, number)), _) => names::push_name(kind, number, out),
                (None, Rule::Custom(index)) => {
                    let name = self.settings.patterns[usize::from(index)].name.to_ascii_uppercase();
                    out.extend_from_slice(format!("[REDACTED_{name}]").as_bytes());
                }
                (None, rule) => out.extend_from_slice(rule.mask().as_bytes()),
            }
            span.push_quote(out);
        }
        copy(&text[copied..], out);
    }
}

fn may_be_example(span: &Span, line: &[u8]) -> bool {
    span.rule.is_built_in_secret() || span.rule == Rule::User && !line[..span.start].ends_with(b"/home/")
}

fn is_named(span: &Span, style: Style) -> bool {
    match style {
        Style::Names | Style::Remark | Style::Preview => !matches!(span.rule, Rule::Custom(_)),
        Style::Pseudonyms => !span.rule.is_secret(),
        Style::Masks => false,
    }
}

fn is_shown(span: &Span, line: &[u8], style: Style, level: Level, lab: &Lab) -> bool {
    // That a service listens on loopback alone is a finding, and such an address identifies nobody.
    let is_everyones = match span.value {
        Value::Ip(IpAddr::V4(address)) if address.octets()[0] == 255 => true,
        Value::Ip(address) => address.is_loopback() || address.is_unspecified(),
        _ => false,
    };
    !span.rule.is_secret()
        && (level != Level::All || (style.is_for_model() && is_everyones) || lab.holds(span, line))
}

/// Takes into a secret the text around it that would change how its name is read.
fn widen(span: &mut Span, line: &[u8], room: Range<usize>) {
    if span.rule.is_built_in_secret() {
        span.end += line[span.end..room.end].iter().take_while(|byte| byte.is_ascii_digit()).count();
        while span.start > room.start && names::continues_word(&line[..span.start]) {
            span.start -= 1;
        }
    }
}
