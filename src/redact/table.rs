//! The list that gives each hidden value its name.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::CollectedSecrets;
use super::find::Confidence;

/// A longer value is masked without a name, so that one line cannot fill the table.
pub(super) const MAX_VALUE_BYTES: usize = 32 << 10;

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Secret,
    User,
    Email,
    Ip,
    Mac,
}

impl Kind {
    pub(super) const ALL: [Self; 5] = [Self::Secret, Self::User, Self::Email, Self::Ip, Self::Mac];

    /// The word before a name's number.
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Secret => "SECRET",
            Self::User => "USER",
            Self::Email => "EMAIL",
            Self::Ip => "IP",
            Self::Mac => "MAC",
        }
    }
}

/// What is known about a value. The table stores it before the value's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    /// A secret that is masked only where a rule finds it.
    Tentative,
    Token,
    Password,
    /// A secret that replaced its name in a model's request.
    Filled,
    /// An account that is known to exist, or that replaced its name in a model's request.
    Account,
}

impl From<Confidence> for Mark {
    fn from(confidence: Confidence) -> Self {
        match confidence {
            Confidence::Tentative => Self::Tentative,
            Confidence::Token => Self::Token,
            Confidence::Password => Self::Password,
        }
    }
}

impl Mark {
    /// The confident values among `secrets` that a table can store.
    pub(super) fn list_confident(secrets: &CollectedSecrets) -> impl Iterator<Item = (Self, &str)> {
        secrets.iter().filter_map(|(value, &confidence)| {
            let is_storable = confidence != Confidence::Tentative && value.len() <= MAX_VALUE_BYTES;
            Some((confidence.into(), str::from_utf8(value).ok().filter(|_| is_storable)?))
        })
    }
}

/// Stored as a JSON pair, such as `["secret","x"]` or `["password","x"]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Entry {
    Name(Kind, String),
    Mark(Mark, String),
}

/// An append-only list of entries, which several redactors may share. A name's number is its
/// value's position among the names of the same kind, counted from 1.
pub trait Table: Send {
    /// Appends those of `new` that are not there yet. Gives, in order, every entry that no earlier
    /// call on this handle has given, whoever added it.
    fn add(&mut self, new: &[Entry]) -> Result<Vec<Entry>>;
}

/// A table in one redactor's own memory. A redactor remembers what it was given and never offers an
/// entry twice, so nothing needs to be stored here.
pub struct InMemory;

impl Table for InMemory {
    fn add(&mut self, new: &[Entry]) -> Result<Vec<Entry>> {
        Ok(new.to_vec())
    }
}
