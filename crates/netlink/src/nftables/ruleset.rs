//! The sets, counters and chains of one table, or a change to them, as a value that needs no kernel.

use std::time::Duration;

use super::rule::Rule;

/// Of two chains on one hook, the one with the lower priority sees a packet first.
#[derive(Clone, Debug)]
pub enum Hook {
    /// Frames that arrive on an interface.
    Ingress { link: String, priority: i32 },
    /// Frames that leave by an interface.
    Egress { link: String },
    /// Packets that this network namespace sends.
    Output,
}

/// The verdict for a packet that no rule accepts or drops.
#[derive(Clone, Copy, Debug)]
pub enum Policy {
    Accept,
    Drop,
}

/// The parts of a set's key, with the data type numbers that `nft list` uses.
#[derive(Clone, Copy, Debug)]
pub enum KeyType {
    Ipv4 = 7,
    Ipv6 = 8,
    Mac = 9,
    Protocol = 12,
    Port = 13,
}

impl KeyType {
    pub fn length(self) -> usize {
        match self {
            Self::Ipv4 => 4,
            Self::Ipv6 => 16,
            Self::Mac => 6,
            Self::Protocol => 1,
            Self::Port => 2,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum SetKind {
    Ranges,
    ByteMap,
    Growing { size: u32, timeout: Option<Duration> },
}

pub(super) enum Element {
    Key(Vec<u8>),
    Range(Vec<u8>, Vec<u8>),
    Mapping(u8, u8),
}

pub(super) enum Item {
    Counter(String),
    Set { name: String, key: Vec<KeyType>, kind: SetKind },
    Add { set: String, elements: Vec<Element> },
    Remove { set: String, elements: Vec<Element> },
    Chain { name: String, hook: Option<(Hook, Policy)>, rules: Vec<Rule> },
}

/// A rule can only name a set, a counter or a chain that was added before its own chain.
#[derive(Default)]
pub struct Ruleset(pub(super) Vec<Item>);

impl Ruleset {
    pub fn add_counter(&mut self, name: &str) {
        self.0.push(Item::Counter(name.into()));
    }

    /// Adds a regular chain, as a `goto` target.
    pub fn add_chain(&mut self, name: &str, rules: impl IntoIterator<Item = Rule>) {
        self.0.push(Item::Chain { name: name.into(), hook: None, rules: rules.into_iter().collect() });
    }

    /// Adds a base chain, attached to `hook`.
    pub fn add_base_chain(
        &mut self,
        name: &str,
        hook: Hook,
        policy: Policy,
        rules: impl IntoIterator<Item = Rule>,
    ) {
        self.0.push(Item::Chain {
            name: name.into(),
            hook: Some((hook, policy)),
            rules: rules.into_iter().collect(),
        });
    }

    /// Adds a set of sorted, disjoint, inclusive ranges of big-endian values.
    pub fn add_interval_set(
        &mut self,
        name: &str,
        part: KeyType,
        ranges: impl IntoIterator<Item = (Vec<u8>, Vec<u8>)>,
    ) {
        self.0.push(Item::Set { name: name.into(), key: vec![part], kind: SetKind::Ranges });
        self.add_ranges(name, ranges);
    }

    pub fn add_ranges(&mut self, set: &str, ranges: impl IntoIterator<Item = (Vec<u8>, Vec<u8>)>) {
        self.add(set, ranges.into_iter().map(|(first, last)| Element::Range(first, last)));
    }

    /// Adds a map from one byte to another.
    pub fn add_byte_map(&mut self, name: &str, pairs: impl Iterator<Item = (u8, u8)>) {
        self.0.push(Item::Set { name: name.into(), key: vec![KeyType::Protocol], kind: SetKind::ByteMap });
        self.add(name, pairs.map(|(from, to)| Element::Mapping(from, to)));
    }

    /// Adds a set that rules can add to, up to `size` keys.
    pub fn add_dynamic_set(&mut self, name: &str, key: &[KeyType], size: u32, timeout: Option<Duration>) {
        self.0.push(Item::Set {
            name: name.into(),
            key: key.into(),
            kind: SetKind::Growing { size, timeout },
        });
    }

    /// In a key of several parts, each is padded to four bytes.
    pub fn add_keys(&mut self, set: &str, keys: impl IntoIterator<Item = Vec<u8>>) {
        self.add(set, keys.into_iter().map(Element::Key));
    }

    pub fn remove_keys(&mut self, set: &str, keys: impl IntoIterator<Item = Vec<u8>>) {
        self.0.push(Item::Remove { set: set.into(), elements: keys.into_iter().map(Element::Key).collect() });
    }

    fn add(&mut self, set: &str, elements: impl Iterator<Item = Element>) {
        self.0.push(Item::Add { set: set.into(), elements: elements.collect() });
    }
}
