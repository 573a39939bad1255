//! The parts of the host-side table that both directions share: the sets that match replies to sent packets,
//! and the chains that forward a packet between the veth and the lab's interface.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use labguard_netlink::nftables::{Field, Hook, KeyType, Policy, Rule, Ruleset};
use labguard_netlink::route::VethEnd;
use labguard_netlink::to_octets;
use labguard_policy::reach::AddressSet;

use super::headers::IpLayout;
use super::permits::{self, add_addresses};
use super::records::{ALL_PORTS, PORT_KEY};
use crate::network::interface_config::SandboxInterfaceConfig;

/// This chain and counter take packets that were in scope, but whose replies could not have been recognised.
pub const FLOW_TABLE_FULL: &str = "full";
/// This chain and counter take packets from a port in [`HOST_UDP_PORTS`].
pub const PORT_CONFLICT: &str = "clash";

/// The UDP ports that host programs have bound. The executor keeps this set up to date.
pub const HOST_UDP_PORTS: &str = "held";
/// Each protocol and port that the sandbox has sent from, except shared TCP ports.
pub const SENT_FROM: &str = "sent_from";
/// The peer, protocol, and own port or ICMP identifier of each recent probe. It lacks the peer's
/// port, so that scanning every port takes few entries.
pub const PROBES: &str = "probes";
/// The peer and both ports of each connection that a socket has begun from a shared port.
pub const OPENING: &str = "opening";
/// The same for each TCP connection that is the sandbox's.
pub const CONNECTIONS: &str = "connections";
/// The peer, protocol and both ports of each inbound connection to a listener.
pub const INBOUND_FLOWS: &str = "calls";
pub const INBOUND_PEERS: &str = "callers";
/// The packets whose first fragment went to the sandbox.
pub const FRAGMENTS: &str = "fragments";
/// The addresses whose MAC address may be resolved.
pub const NEIGHBOURS: &str = "neighbours";
/// Each neighbour with the MAC address that it has advertised.
pub const MACS: &str = "macs";
pub const GATEWAYS: &str = "gateways";
pub const GATEWAY_MACS: &str = "gateway_macs";
/// The targets that lie behind a gateway.
pub const ROUTED: &str = "routed";
const OWN_ADDRESSES: &str = "own";
const TTL_INCREMENT: &str = "one_more";

const MAX_FLOWS: u32 = 1 << 18;
const FLOW_TTL: Option<Duration> = Some(Duration::from_secs(30));
/// This marks a tunnel's packet that has been given an Ethernet header. Marks do not cross into the sandbox.
const FRAMED: u32 = 0x6c67_0001;

pub struct ForwardingRules<'a> {
    pub interface_config: &'a SandboxInterfaceConfig,
    /// The end of the veth pair that stays on the host.
    pub veth: &'a VethEnd<'a>,
}

impl ForwardingRules<'_> {
    fn get_own_addresses(&self, version: &IpLayout) -> impl Iterator<Item = IpAddr> {
        self.interface_config.lab.own.iter().map(IpNet::addr).filter(|own| version.is_version_of(own))
    }

    /// With one address, as is usual, a comparison is cheaper than a set.
    pub fn match_own_address(&self, rule: Rule, version: &IpLayout, field: Field) -> Rule {
        match self.get_own_addresses(version).collect::<Vec<_>>()[..] {
            [only] => rule.match_equal(field, &to_octets(only)),
            _ => rule.match_set(&[field], &version.name(OWN_ADDRESSES)),
        }
    }

    pub fn match_foreign_address(&self, rule: Rule, version: &IpLayout, field: Field) -> Rule {
        self.get_own_addresses(version).fold(rule, |rule, own| rule.match_not_equal(field, &to_octets(own)))
    }

    /// Only a raw tool can choose where a frame goes, and only on an interface that has frames.
    pub fn checks_macs(&self) -> bool {
        self.interface_config.raw && !self.interface_config.lab.is_tunnel()
    }

    pub fn has_gateway(&self, version: &IpLayout) -> bool {
        self.interface_config.lab.gateways().iter().any(|gateway| version.is_version_of(gateway))
    }

    pub fn add_sets(&self, ruleset: &mut Ruleset) {
        let SandboxInterfaceConfig { lab, raw, .. } = self.interface_config;
        let own: AddressSet = lab.own.iter().map(|own| own.addr()..=own.addr()).collect();
        ruleset.add_dynamic_set(SENT_FROM, &PORT_KEY, ALL_PORTS, None);
        if *raw {
            ruleset.add_dynamic_set(HOST_UDP_PORTS, &[KeyType::Port], ALL_PORTS, None);
        }
        for version in permits::get_ip_versions(self.interface_config) {
            if self.get_own_addresses(version).count() > 1 {
                add_addresses(ruleset, version, OWN_ADDRESSES, &own);
            }
            if !lab.is_tunnel() {
                add_addresses(ruleset, version, NEIGHBOURS, &lab.neighbours);
            }
            let mut add = |name, key: &[KeyType], ttl| {
                ruleset.add_dynamic_set(&version.name(name), key, MAX_FLOWS, ttl)
            };
            let (probe, connection) = (
                [version.address, KeyType::Protocol, KeyType::Port],
                [version.address, KeyType::Port, KeyType::Port],
            );
            add(PROBES, &probe, FLOW_TTL);
            add(CONNECTIONS, &connection, None);
            if *raw {
                add(OPENING, &connection, FLOW_TTL);
                add(FRAGMENTS, &probe, FLOW_TTL);
            }
            if lab.has_listen_ports() {
                add(INBOUND_FLOWS, &[version.address, KeyType::Protocol, KeyType::Port, KeyType::Port], None);
                add(INBOUND_PEERS, &[version.address], None);
            }
            if self.checks_macs() {
                self.add_mac_sets(ruleset, version);
            }
        }
    }

    /// The sets start with the host's neighbour table, and the rules add later advertisements.
    fn add_mac_sets(&self, ruleset: &mut Ruleset, version: &IpLayout) {
        const PADDING: [u8; 2] = [0; 2];
        let (lab, gateways) = (&self.interface_config.lab, self.interface_config.lab.gateways());
        let known = self
            .interface_config
            .neighbours
            .iter()
            .filter(|neighbour| version.is_version_of(&neighbour.address));
        ruleset.add_dynamic_set(&version.name(MACS), &[version.address, KeyType::Mac], MAX_FLOWS, None);
        ruleset.add_keys(
            &version.name(MACS),
            known.clone().map(|it| [&to_octets(it.address)[..], &it.mac, &PADDING].concat()),
        );
        if self.has_gateway(version) {
            let routed = lab.paths.iter().filter(|path| path.hop().is_some_and(|hop| hop.gateway.is_some()));
            add_addresses(ruleset, version, ROUTED, &routed.map(|path| path.to.clone()).collect());
            add_addresses(
                ruleset,
                version,
                GATEWAYS,
                &gateways.iter().map(|gateway| *gateway..=*gateway).collect(),
            );
            ruleset.add_dynamic_set(&version.name(GATEWAY_MACS), &[KeyType::Mac], MAX_FLOWS, None);
            ruleset.add_keys(
                &version.name(GATEWAY_MACS),
                known.filter(|it| gateways.contains(&it.address)).map(|it| it.mac.into()),
            );
        }
    }

    /// Passes a packet to the lab.
    pub fn send(&self, rule: Rule, version: &IpLayout) -> Rule {
        if self.interface_config.lab.is_tunnel() {
            rule.goto(&version.name("unframe"))
        } else {
            rule.forward(self.interface_config.lab.link.index)
        }
    }

    /// Passes a packet to the sandbox alone.
    pub fn deliver(&self, rule: Rule, version: &IpLayout) -> Rule {
        rule.goto(&version.name("deliver"))
    }

    /// Passes a copy to the sandbox. Other sandboxes and the host still get the packet.
    pub fn duplicate(&self, rule: Rule, version: &IpLayout) -> Rule {
        rule.goto(&version.name("share"))
    }

    pub fn fragment_key(version: &IpLayout) -> [Field; 3] {
        [version.source(), Field::Protocol, version.fragment_identifier]
    }

    /// Adds the chains that [`ForwardingRules::send`], [`ForwardingRules::deliver`] and
    /// [`ForwardingRules::duplicate`] go to.
    pub fn add_forwarding_chains(&self, ruleset: &mut Ruleset) {
        let is_tunnel = self.interface_config.lab.is_tunnel();
        if is_tunnel {
            self.add_framing(ruleset);
        }
        for version in permits::get_ip_versions(self.interface_config) {
            let first_fragment = self.interface_config.raw.then(|| {
                version
                    .match_more_fragments(Rule::default())
                    .update_set(&Self::fragment_key(version), &version.name(FRAGMENTS))
            });
            let deliver = if is_tunnel {
                Rule::default().goto(&version.name("frame"))
            } else {
                Rule::default().forward(self.veth.index)
            };
            ruleset.add_chain(&version.name("deliver"), first_fragment.iter().cloned().chain([deliver]));
            ruleset.add_chain(
                &version.name("share"),
                first_fragment.into_iter().chain([Rule::default().dup_to(self.veth.index).accept()]),
            );
        }
    }

    /// A tunnel has no Ethernet framing, so packets are forwarded at the IP layer instead. That decrements
    /// the TTL, so it is incremented first, or traceroute and OS detection would see a nonexistent router.
    fn add_framing(&self, ruleset: &mut Ruleset) {
        ruleset.add_byte_map(TTL_INCREMENT, (1..u8::MAX).map(|ttl| (ttl, ttl + 1)));
        let mut copies = vec![Rule::default().match_equal(Field::Mark, &FRAMED.to_ne_bytes()).accept()];
        for version in permits::get_ip_versions(self.interface_config) {
            let Some(next_hop) = self.get_own_addresses(version).next() else { continue };
            let forward_rules = |rule: Rule, link| {
                let restore =
                    Rule::default().translate(version.ttl_offset, TTL_INCREMENT, version.checksum_offset);
                [restore, rule.forward_packet(link, next_hop), Rule::default().drop_packet()]
            };
            ruleset.add_chain(
                &version.name("unframe"),
                forward_rules(Rule::default(), self.interface_config.lab.link.index),
            );
            ruleset.add_chain(
                &version.name("frame"),
                forward_rules(Rule::default().set_mark(FRAMED), self.veth.index),
            );
            copies.push(version.match_ether_type().goto(&version.name("frame")));
        }
        // The kernel copies a packet as it is, so a copy gets its Ethernet header as it leaves by the veth.
        ruleset.add_base_chain("copies", Hook::Egress { link: self.veth.name.into() }, Policy::Drop, copies);
    }
}
