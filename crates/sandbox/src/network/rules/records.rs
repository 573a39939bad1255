//! The sets and counters in which the rules record what they deny and forward, and the layout of their keys.

use std::collections::BTreeSet;
use std::net::IpAddr;

use labguard_netlink::nftables::{Field, KeyType, Rule, Ruleset, Table};
use labguard_netlink::{self as netlink, Socket};

use super::headers::{DESTINATION_PORT, IpLayout, TCP, UDP, VERSIONS, match_protocol};

/// This names both the chain to which a forbidden packet goes and the counter of those packets.
pub const DENY: &str = "deny";
const DENY_WITH_PORT: &str = "deny_with_port";
/// Where the first forbidden packets were going.
pub const DENIED: &str = "denied";
const MAX_DENIED: u32 = 128;

/// The first ports to which packets went, each with its host.
pub const SERVICES: &str = "services";
const MAX_SERVICES: u32 = 4096;
/// The hosts to which packets went without a port, or after [`SERVICES`] was full.
pub const HOSTS: &str = "hosts";
pub const MAX_HOSTS: u32 = 1 << 17;
/// The high byte of each port that did not fit in [`SERVICES`].
pub const PORT_BANDS: &str = "port_bands";

/// These protocol numbers are reserved, and stand in keys for ARP and for a listener's replies.
pub const ARP_PROTOCOL: u8 = 255;
pub const REPLY_PROTOCOL: u8 = 254;
pub const AS_ARP: Field = Field::Fixed(&[ARP_PROTOCOL]);
pub const AS_REPLY: Field = Field::Fixed(&[REPLY_PROTOCOL]);
pub const NO_PORT: Field = Field::Fixed(&[0, 0]);

/// The key of a set of ports, which has room for all of TCP's and UDP's.
pub const PORT_KEY: [KeyType; 2] = [KeyType::Protocol, KeyType::Port];
pub const ALL_PORTS: u32 = 2 << 16;

pub fn endpoint_key(version: &IpLayout) -> [KeyType; 3] {
    [KeyType::Protocol, version.address, KeyType::Port]
}

/// Splits a key into the protocol at its start, the port at its end, and what lies between.
fn split_key(key: &[u8]) -> Option<(u8, &[u8], u16)> {
    let (&[protocol, ..], rest) = key.split_first_chunk::<4>()?;
    let (between, &[high, low, ..]) = rest.split_last_chunk::<4>()?;
    Some((protocol, between, u16::from_be_bytes([high, low])))
}

/// Reads a set that has an [`endpoint_key`].
pub fn read_endpoints(socket: &Socket, table: &Table, set: &str) -> nix::Result<Vec<(u8, IpAddr, u16)>> {
    let endpoint = |(protocol, address, port)| Some((protocol, netlink::parse_address(address)?, port));
    Ok(table.list_keys(socket, set)?.iter().filter_map(|key| endpoint(split_key(key)?)).collect())
}

pub fn port_key(protocol: u8, port: u16) -> Vec<u8> {
    let [high, low] = port.to_be_bytes();
    vec![protocol, 0, 0, 0, high, low, 0, 0]
}

/// Reads a set that has a [`PORT_KEY`]. The kernel lists a key twice if the set grows meanwhile.
pub fn read_ports(socket: &Socket, table: &Table, set: &str) -> nix::Result<BTreeSet<(u8, u16)>> {
    let keys = table.list_keys(socket, set)?;
    Ok(keys.iter().filter_map(|key| split_key(key)).map(|(protocol, _, port)| (protocol, port)).collect())
}

/// Adds the chain [`DENY`], which counts a packet, records its destination, and drops it. `of_version`
/// matches one IP version in this table. The last two are extra rules for packets without and with ports.
pub fn add_denials(
    ruleset: &mut Ruleset,
    of_version: fn(&IpLayout) -> Rule,
    without_port: Option<Rule>,
    with_port: Option<Rule>,
) {
    ruleset.add_counter(DENY);
    for version in VERSIONS {
        ruleset.add_dynamic_set(&version.name(DENIED), &endpoint_key(version), MAX_DENIED, None);
    }
    let record = |port, extra: Option<Rule>| {
        let record_rules = VERSIONS.map(|version| {
            of_version(version)
                .update_set(&[Field::Protocol, version.destination(), port], &version.name(DENIED))
        });
        record_rules.into_iter().chain(extra).chain([Rule::default().drop_packet()])
    };
    ruleset.add_chain(DENY_WITH_PORT, record(DESTINATION_PORT, with_port));
    let sort = [TCP, UDP].map(|protocol| match_protocol(protocol).goto(DENY_WITH_PORT));
    ruleset.add_chain(
        DENY,
        [Rule::default().count(DENY)].into_iter().chain(sort).chain(record(NO_PORT, without_port)),
    );
}

pub fn add_contact_sets<'a>(ruleset: &mut Ruleset, versions: impl Iterator<Item = &'a IpLayout>) {
    ruleset.add_dynamic_set(PORT_BANDS, &PORT_KEY, ALL_PORTS, None);
    for version in versions {
        ruleset.add_dynamic_set(&version.name(SERVICES), &endpoint_key(version), MAX_SERVICES, None);
        ruleset.add_dynamic_set(&version.name(HOSTS), &endpoint_key(version), MAX_HOSTS, None);
    }
}

pub fn record_host(rule: Rule, version: &IpLayout, protocol: Field, host: Field) -> Rule {
    rule.update_set(&[protocol, host, NO_PORT], &version.name(HOSTS))
}

/// The rules that record a TCP or UDP packet's destination, and then `send` it however full the sets are.
pub fn record_service(version: &IpLayout, send: impl Fn(Rule) -> Rule) -> [Rule; 4] {
    const PORT_HIGH_BYTE: Field = Field::Transport(2, 1);
    let service = [Field::Protocol, version.destination(), DESTINATION_PORT];
    let band = |rule: Rule| rule.update_set(&[Field::Protocol, PORT_HIGH_BYTE], PORT_BANDS);
    // Trying to add to a full set is slow, so the packets of a large scan skip that.
    let pooled =
        Rule::default().match_set(&[Field::Protocol, version.destination(), NO_PORT], &version.name(HOSTS));
    [
        send(band(pooled)),
        send(Rule::default().update_set(&service, &version.name(SERVICES))),
        record_host(band(Rule::default()), version, Field::Protocol, version.destination()),
        send(Rule::default()),
    ]
}
