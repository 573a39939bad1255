//! Decides which values become known, and where each is then masked.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use labguard_display as display;

use super::collector::{CollectedSecrets, SecretCollector};
use super::find::{Confidence, is_plausible_secret};
use super::known::{Known, Position, is_ubiquitous};
use super::table::{Kind, Mark};
use super::{Redactor, Rule, lines};

/// A shorter part of a filled-in value reveals little, and is often an ordinary word.
const MIN_FRAGMENT_BYTES: usize = 4;
/// A shorter password would mask counts and other short results for a model.
const MIN_WEAK_BYTES: usize = 3;

/// Where a password is masked that is too short or too common to be distinctive.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum WeakPasswords {
    /// Only where a rule finds it.
    #[default]
    Ignored,
    /// Also where it is given as a password.
    InCredentials,
    /// Also as any whole field, unless it is a common word.
    InFields,
}

/// The values that one request is known to involve, and that are masked in its results however weak they
/// are: those filled in for its names, and the secrets of the files that it reads. Cloning is cheap.
#[derive(Clone, Default)]
pub struct RequestSecrets(pub(super) Arc<Known>);

impl RequestSecrets {
    /// Masks the rest of a secret with which `output` starts, for a command that starts at a byte offset.
    pub fn mask_truncated_start(&self, output: &mut Vec<u8>) {
        let first_line = lines::split(output).next().map(lines::without_end);
        if let Some(length) = first_line.and_then(|line| self.0.find_truncated_start(line)) {
            output.splice(..length, Rule::Known.mask().bytes());
        }
    }

    /// Masks the start of a secret in which `output` ends, for a command that ends at a byte offset.
    pub fn mask_truncated_end(&self, output: &mut Vec<u8>) {
        let line_start = memchr::memrchr(b'\n', output).map_or(0, |index| index + 1);
        if let Some(start) = self.0.find_truncated_end(&output[line_start..], Position::Field) {
            output.splice(line_start + start.., Rule::Known.mask().bytes());
        }
    }
}

/// Makes a value known that a rule found with `confidence`.
pub(super) fn learn_secret(known: &mut Known, value: &[u8], confidence: Confidence, weak: WeakPasswords) {
    if confidence != Confidence::Tentative && !known.is_full() {
        insert_secret(known, value, confidence, weak);
    }
}

fn insert_secret(known: &mut Known, value: &[u8], confidence: Confidence, weak: WeakPasswords) {
    let weak_position = || match weak {
        _ if confidence == Confidence::Token
            || value.len() < MIN_WEAK_BYTES && weak != WeakPasswords::InFields =>
        {
            None
        }
        WeakPasswords::Ignored => None,
        WeakPasswords::InFields if !is_ubiquitous(value) => Some(Position::Field),
        _ => Some(Position::Credential),
    };
    if let Some(position) = Position::for_distinctive(value).or_else(weak_position) {
        known.insert_secret(value, position, confidence);
    }
}

pub(super) fn learn_account(known: &mut Known, name: &[u8]) {
    if !is_ubiquitous(name) {
        known.insert_account(name);
    }
}

/// Applies one entry of the table. `mark` is `None` for a secret that was stored without any.
pub(super) fn learn_entry(known: &mut Known, mark: Option<Mark>, value: &str, weak: WeakPasswords) {
    let value = value.as_bytes();
    match mark {
        Some(Mark::Password) => insert_secret(known, value, Confidence::Password, weak),
        Some(Mark::Token) => insert_secret(known, value, Confidence::Token, weak),
        Some(Mark::Account) => learn_account(known, value),
        Some(Mark::Filled) => {
            let weak_position = if is_ubiquitous(value) { Position::Credential } else { Position::Word };
            let position = Position::for_distinctive(value).unwrap_or(weak_position);
            known.insert_secret(value, position, Confidence::Tentative);
        }
        None if is_plausible_secret(value) => insert_secret(known, value, Confidence::Tentative, weak),
        Some(Mark::Tentative) | None => {}
    }
}

impl Redactor {
    /// Fetches what others have added to the table, and stores what is new here.
    pub fn refresh(&mut self) -> Result<()> {
        self.pseudonyms
            .sync(|mark, value| learn_entry(&mut self.known, mark, value, WeakPasswords::InCredentials))
    }

    /// Sets the request whose results are redacted from now on.
    /// [`fill_buffer`](Self::fill) adds to the current request.
    pub fn set_request(&mut self, request: RequestSecrets) {
        self.request = request;
    }

    pub fn request(&self) -> &RequestSecrets {
        &self.request
    }

    /// Makes the confident ones among `secrets` known.
    pub fn learn(&mut self, secrets: &CollectedSecrets) {
        for (value, &confidence) in secrets {
            learn_secret(&mut self.known, value, confidence, WeakPasswords::InCredentials);
        }
    }

    /// As [`learn`](Self::learn), for the source of the current request's output. That output may be any
    /// excerpt of the source, so the weak values are masked in it too.
    pub fn learn_source(&mut self, secrets: &CollectedSecrets) {
        self.learn(secrets);
        for (value, &confidence) in secrets {
            let position = match Position::for_distinctive(value) {
                _ if confidence == Confidence::Tentative && is_ubiquitous(value) => continue,
                Some(position) if confidence != Confidence::Tentative => position,
                _ if is_ubiquitous(value) => Position::Cell,
                _ => Position::Field,
            };
            Arc::make_mut(&mut self.request.0).insert_secret(value, position, confidence);
        }
    }

    /// Stores the secrets of a text that is shown unredacted, for the report to mask.
    pub(super) fn record_secrets(&mut self, text: &[u8]) -> Result<()> {
        let mut collector = SecretCollector::default();
        collector.push_lines(text);
        for (mark, value) in Mark::list_confident(&collector.take_secrets()) {
            self.pseudonyms.mark(mark, value);
        }
        if self.pseudonyms.has_new() { self.refresh() } else { Ok(()) }
    }

    /// Records that `value` replaced the name at `name` in `text`, so that it never returns to the model.
    pub(super) fn record_filled(&mut self, kind: Kind, value: &str, text: &str, name: Range<usize>) {
        // Rules find the other kinds by their shape.
        let mark = match kind {
            Kind::Secret => Mark::Filled,
            Kind::User => Mark::Account,
            _ => return,
        };
        self.pseudonyms.mark(mark, value);
        learn_entry(&mut self.known, Some(mark), value, WeakPasswords::InCredentials);
        // The guard shows a word with a quote or a hidden character in it with escapes.
        if let Some(escaped) =
            display::quote_word(value).strip_prefix("$'").and_then(|rest| rest.strip_suffix('\''))
        {
            self.pseudonyms.add_spelling(kind, value, escaped);
        }

        // The shell joins the value to what stands beside the name, with any quotes between them removed.
        let joins_word = |neighbour: Option<char>| {
            neighbour.is_some_and(|it| it.is_alphanumeric() || "{}\\$".contains(it))
        };
        let before = text[..name.start].trim_end_matches(['"', '\'']);
        let is_after_option = matches!(before.as_bytes(), [.., b' ', b'-', _]);
        let is_attached = joins_word(before.chars().next_back()) && !is_after_option
            || joins_word(text[name.end..].trim_start_matches(['"', '\'']).chars().next());
        let request = Arc::make_mut(&mut self.request.0);
        if kind == Kind::User && !is_attached {
            return request.insert_account(value.as_bytes());
        }
        let position = if is_attached { Position::Anywhere } else { Position::Word };
        request.insert_secret(value.as_bytes(), position, Confidence::Tentative);
        // A parser that takes the value for a URL or a list quotes one part of it in its error.
        for fragment in value.split(|character: char| !character.is_alphanumeric()).map(str::as_bytes) {
            if fragment.len() >= MIN_FRAGMENT_BYTES && !is_ubiquitous(fragment) {
                request.insert_secret(fragment, Position::Word, Confidence::Tentative);
            }
        }
    }
}
