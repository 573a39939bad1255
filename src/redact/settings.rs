//! What an operator can choose about redaction.

use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use labguard_policy::ScopeSummary;
use regex::bytes::{Regex, RegexBuilder};

use super::find::{Span, Value};

/// What the built-in rules hide. The operator's own patterns apply at every level; at `Off`, no text is a name.
pub type Level = labguard_policy::Redaction;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// `[REDACTED_IP]` instead of `IP_1`, in text for people.
    pub masks: bool,
    pub lab: Lab,
    pub patterns: Vec<Pattern>,
}

/// What a model must be able to name, and which therefore stays readable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lab {
    pub networks: Vec<IpNet>,
    pub names: Vec<String>,
}

impl Lab {
    pub(super) fn of(scope: &ScopeSummary) -> Self {
        // Over a tunnel, this machine's address lies outside the lab's networks.
        let own = scope.own_addresses.iter().filter_map(|text| text.parse::<IpAddr>().ok()).map(IpNet::from);
        Self {
            networks: scope.lab_networks.iter().filter_map(|text| text.parse().ok()).chain(own).collect(),
            names: scope.hosts.keys().map(|name| name.trim_start_matches("*.").to_owned()).collect(),
        }
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        self.networks.iter().any(|network| network.contains(&address))
    }

    pub(super) fn holds(&self, span: &Span, line: &[u8]) -> bool {
        let is_part_of = |name: &String| {
            let around = span.end.saturating_sub(name.len())..line.len().min(span.start + name.len());
            let mut places = line.get(around).unwrap_or_default().windows(name.len().max(1));
            places.any(|place| place.eq_ignore_ascii_case(name.as_bytes()))
        };
        let is_lab_address = match span.value {
            Value::Ip(address) => self.contains(address),
            Value::IpInName(address) => self.contains(address.into()),
            _ => false,
        };
        is_lab_address || self.names.iter().any(is_part_of)
    }
}

/// An operator's own rule, written `NAME=REGEX`. With a group, only the first group is masked.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub(super) name: String,
    pub(super) regex: Regex,
}

impl FromStr for Pattern {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_name =
            |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        let (name, regex) = text
            .split_once('=')
            .filter(|(name, _)| is_name(name))
            .context("write it as NAME=REGEX, for example 'badge=EMP-[0-9]{6}'")?;
        let regex = RegexBuilder::new(regex).unicode(false).build()?;
        ensure!(!regex.is_match(b""), "it matches empty text");
        Ok(Self { name: name.to_ascii_lowercase(), regex })
    }
}
