//! What a tool may send. The rules in the sandbox and on the host are both generated from here.

use std::ops::RangeInclusive;

use labguard_netlink::nftables::{KeyType, Rule, Ruleset};
use labguard_netlink::to_octets;
use labguard_policy::reach::{AddressSet, Ports};

use super::headers::{
    DESTINATION_PORT, ICMP_TYPE, IpLayout, SOURCE_PORT, TCP, UDP, VERSIONS, match_protocol,
};
use crate::network::interface_config::SandboxInterfaceConfig;

pub const TARGETS: &str = "targets";
/// The source ports that belong to the sandbox.
pub const BLOCKS: &str = "blocks";
const TCP_PORTS: &str = "tcp_ports";
const UDP_PORTS: &str = "udp_ports";
pub const LISTEN_TCP: &str = "listen_tcp";
pub const LISTEN_UDP: &str = "listen_udp";

/// Matches one kind of packet to a target.
pub struct AllowRule {
    pub rule: Rule,
    pub kind: PacketKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PacketKind {
    /// TCP or UDP from one of the sandbox's own ports.
    OwnPort,
    /// TCP or UDP from a port that a raw tool has picked, which others may be using too.
    SharedPort(u8),
    IcmpQuery,
    LaterFragment,
}

pub fn add_addresses(ruleset: &mut Ruleset, version: &IpLayout, name: &str, addresses: &AddressSet) {
    let spans = addresses.spans().filter(|span| version.is_version_of(span.start()));
    ruleset.add_interval_set(
        &version.name(name),
        version.address,
        spans.map(|span| (to_octets(*span.start()), to_octets(*span.end()))),
    );
}

fn port_range(ports: &RangeInclusive<u16>) -> (Vec<u8>, Vec<u8>) {
    (ports.start().to_be_bytes().into(), ports.end().to_be_bytes().into())
}

/// The change to either table that gives the sandbox one more block of source ports.
pub fn build_block_addition(block: &RangeInclusive<u16>) -> Ruleset {
    let mut change = Ruleset::default();
    change.add_ranges(BLOCKS, [port_range(block)]);
    change
}

/// The IP versions that the lab uses.
pub fn get_ip_versions(interface_config: &SandboxInterfaceConfig) -> impl Iterator<Item = &'static IpLayout> {
    VERSIONS.into_iter().filter(|version| {
        interface_config.lab.reach.networks.iter().any(|lab| version.is_version_of(&lab.addr()))
    })
}

fn allowed_ports(interface_config: &SandboxInterfaceConfig) -> [(u8, &'static str, &Ports); 2] {
    [(TCP, TCP_PORTS, &interface_config.lab.reach.tcp), (UDP, UDP_PORTS, &interface_config.lab.reach.udp)]
}

/// Each protocol on which the sandbox listens, with the name of the set of its ports.
pub fn get_listeners(
    interface_config: &SandboxInterfaceConfig,
) -> impl Iterator<Item = (u8, &'static str, &Ports)> {
    [(TCP, LISTEN_TCP, &interface_config.lab.listen_tcp), (UDP, LISTEN_UDP, &interface_config.lab.listen_udp)]
        .into_iter()
        .filter(|(.., ports)| !ports.is_empty())
}

pub fn add_sets(ruleset: &mut Ruleset, interface_config: &SandboxInterfaceConfig) {
    for version in get_ip_versions(interface_config) {
        add_addresses(ruleset, version, TARGETS, &interface_config.lab.targets);
    }
    ruleset.add_interval_set(BLOCKS, KeyType::Port, [port_range(&interface_config.block)]);
    let limited = allowed_ports(interface_config).into_iter().filter(|(.., ports)| **ports != Ports::all());
    for (_, set, ports) in limited.chain(get_listeners(interface_config)) {
        ruleset.add_interval_set(set, KeyType::Port, ports.ranges().map(port_range));
    }
}

/// Without raw sockets a tool can send only the first kind, which is an echo request.
pub fn icmp_queries<'v>(interface_config: &SandboxInterfaceConfig, version: &'v IpLayout) -> &'v [(u8, u8)] {
    if interface_config.raw { version.icmp_queries } else { &version.icmp_queries[..1] }
}

pub fn build_allow_rules(interface_config: &SandboxInterfaceConfig, version: &IpLayout) -> Vec<AllowRule> {
    let mut permits = Vec::new();
    for (protocol, set, ports) in allowed_ports(interface_config) {
        let mut rule = match_protocol(protocol);
        if *ports != Ports::all() {
            rule = rule.match_set(&[DESTINATION_PORT], set);
        }
        permits.push(AllowRule {
            rule: rule.clone().match_set(&[SOURCE_PORT], BLOCKS),
            kind: PacketKind::OwnPort,
        });
        if protocol == UDP && !interface_config.lab.listen_udp.is_empty() {
            permits.push(AllowRule {
                rule: rule.clone().match_set(&[SOURCE_PORT], LISTEN_UDP),
                kind: PacketKind::OwnPort,
            });
        }
        if interface_config.raw {
            // Any source port is allowed, but a later fragment has none.
            permits.push(AllowRule {
                rule: rule.match_range(SOURCE_PORT, &[0, 0], &[0xff, 0xff]),
                kind: PacketKind::SharedPort(protocol),
            });
        }
    }
    for (request, _) in icmp_queries(interface_config, version) {
        permits.push(AllowRule {
            rule: match_protocol(version.icmp).match_equal(ICMP_TYPE, &[*request]),
            kind: PacketKind::IcmpQuery,
        });
    }
    // The ports are in the first eight bytes, which no later fragment can overwrite.
    for protocol in [TCP, UDP, version.icmp] {
        permits.push(AllowRule {
            rule: version.match_later_fragment(match_protocol(protocol)),
            kind: PacketKind::LaterFragment,
        });
    }
    permits
}
