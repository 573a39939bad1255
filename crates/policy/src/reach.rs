//! Sets of addresses and ports: the types that argv validation and the kernel's rules share.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};
use rangemap::RangeInclusiveSet;
use serde::{Deserialize, Serialize};

/// A tool's level of network access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NetworkAccess {
    #[default]
    None,
    /// Ordinary sockets.
    Lab,
    /// Raw packets too.
    Raw,
}

/// The addresses, ports and interface that a tool may use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworkScope {
    pub networks: Vec<IpNet>,
    pub exclude: Vec<IpNet>,
    pub tcp: Ports,
    pub udp: Ports,
    pub interface: Option<String>,
}

impl NetworkScope {
    /// Whether the host address `own`, with its prefix, overlaps one of the lab's networks.
    pub fn overlaps_network(&self, own: &IpNet) -> bool {
        self.networks.iter().any(|lab| lab.contains(own) || own.contains(lab))
    }

    /// The lab's addresses, minus those excluded.
    pub fn get_addresses(&self) -> AddressSet {
        let mut addresses: AddressSet = self.networks.iter().map(span).collect();
        self.exclude.iter().for_each(|network| addresses.remove(&span(network)));
        addresses
    }
}

pub type Span = RangeInclusive<IpAddr>;

pub fn span(network: &IpNet) -> Span {
    network.network()..=network.broadcast()
}

/// An address, a network, or a range: `192.168.56.100-110` or `192.168.56.100-192.168.56.110`.
pub fn parse_span(text: &str) -> Option<Span> {
    let found = match text.split_once('-') {
        Some((first, last)) => {
            let first: Ipv4Addr = first.parse().ok()?;
            let [a, b, c, _] = first.octets();
            let last: Ipv4Addr = last.parse().or_else(|_| format!("{a}.{b}.{c}.{last}").parse()).ok()?;
            IpAddr::from(first)..=last.into()
        }
        None => span(&text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?),
    };
    Some(found).filter(|found| !found.is_empty())
}

/// The fewest networks that cover a span exactly.
pub fn span_to_networks(span: &Span) -> Vec<IpNet> {
    match (*span.start(), *span.end()) {
        (IpAddr::V4(first), IpAddr::V4(last)) => IpSubnets::from(Ipv4Subnets::new(first, last, 0)).collect(),
        (IpAddr::V6(first), IpAddr::V6(last)) => IpSubnets::from(Ipv6Subnets::new(first, last, 0)).collect(),
        _ => Vec::new(),
    }
}

/// Formats `network`, omitting the prefix length for a single address.
pub fn format_network(network: &IpNet) -> String {
    if network.prefix_len() == network.max_prefix_len() {
        network.addr().to_string()
    } else {
        network.to_string()
    }
}

/// A set of IPv4 and IPv6 addresses as `u128` ranges, with IPv4 in its IPv4-mapped form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressSet(RangeInclusiveSet<u128>);

fn to_integer_range(span: &Span) -> RangeInclusive<u128> {
    let number = |address: &IpAddr| match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    };
    number(span.start())..=number(span.end())
}

impl AddressSet {
    pub fn insert(&mut self, span: &Span) {
        self.0.insert(to_integer_range(span));
    }

    pub fn remove(&mut self, span: &Span) {
        self.0.remove(to_integer_range(span));
    }

    pub fn covers(&self, span: &Span) -> bool {
        self.0.gaps(&to_integer_range(span)).next().is_none()
    }

    pub fn overlaps(&self, span: &Span) -> bool {
        self.0.overlaps(&to_integer_range(span))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.overlaps(&(address..=address))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.intersection(&other.0).collect())
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        let address = |number: &u128| Ipv6Addr::from_bits(*number).to_canonical();
        self.0.iter().map(move |range| address(range.start())..=address(range.end()))
    }
}

/// Space-separated items that [`parse_span`] can parse.
impl std::fmt::Display for AddressSet {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let words = self.spans().flat_map(|span| match span_to_networks(&span) {
            several if several.len() > 1 && span.start().is_ipv4() => {
                vec![format!("{}-{}", span.start(), span.end())]
            }
            networks => networks.iter().map(format_network).collect(),
        });
        f.write_str(&Vec::from_iter(words).join(" "))
    }
}

impl FromIterator<Span> for AddressSet {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        Self(spans.into_iter().map(|span| to_integer_range(&span)).collect())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Ports(RangeInclusiveSet<u16>);

impl Ports {
    pub fn all() -> Self {
        Self([0..=u16::MAX].into())
    }

    /// Parses `22,80,8000-8100`. A range may omit a bound, as in `-1024` or `-`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let port = |digits: &str| {
            // Some tools read a leading zero as octal.
            let plain =
                digits.bytes().all(|b| b.is_ascii_digit()) && (digits == "0" || !digits.starts_with('0'));
            digits.parse::<u16>().ok().filter(|_| plain)
        };
        let end = |digits: &str, open: u16| if digits.is_empty() { Some(open) } else { port(digits) };
        let range = |item: &str| match item.split_once('-') {
            Some((first, last)) => {
                Some(end(first, 1)?..=end(last, u16::MAX)?).filter(|range| !range.is_empty())
            }
            None => port(item).map(|port| port..=port),
        };
        let ranges = text.split(',').map(|item| {
            range(item.trim())
                .ok_or_else(|| format!("{item:?} is not a port from 0 to 65535 or a range such as 8000-8100"))
        });
        ranges.collect::<Result<_, _>>().map(Self)
    }

    /// The first port of `other` that is not in this set.
    pub fn find_first_missing(&self, other: &Self) -> Option<u16> {
        other.0.iter().find_map(|range| self.0.gaps(range).next().map(|gap| *gap.start()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, range: RangeInclusive<u16>) {
        self.0.insert(range);
    }

    /// Iterates over the individual ports.
    pub fn iter(&self) -> impl Iterator<Item = u16> {
        self.0.iter().cloned().flatten()
    }

    pub fn ranges(&self) -> impl Iterator<Item = &RangeInclusive<u16>> {
        self.0.iter()
    }
}

impl FromIterator<u16> for Ports {
    fn from_iter<I: IntoIterator<Item = u16>>(ports: I) -> Self {
        Self(ports.into_iter().map(|port| port..=port).collect())
    }
}

impl TryFrom<String> for Ports {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.trim().is_empty() { Ok(Self::default()) } else { Self::parse(&text) }
    }
}

impl From<Ports> for String {
    fn from(ports: Ports) -> Self {
        let items = ports.ranges().map(|range| match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        });
        items.collect::<Vec<_>>().join(",")
    }
}

impl std::fmt::Display for Ports {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            all if *all == Self::all() => f.write_str("all"),
            none if none.0.is_empty() => f.write_str("none"),
            some => f.write_str(&String::from(some.clone())),
        }
    }
}

/// Looks up `name` in `hosts`: an exact match, or else the most specific wildcard.
pub fn resolve_host_name(name: &str, hosts: &BTreeMap<String, IpAddr>) -> Option<IpAddr> {
    let wildcards = name.match_indices('.').map(|(dot, _)| format!("*{}", &name[dot..]));
    [name.to_owned()].into_iter().chain(wildcards).find_map(|key| hosts.get(&key).copied())
}
