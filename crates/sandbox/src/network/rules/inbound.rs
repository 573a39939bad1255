//! The host-side chains for frames that arrive from the lab. They select the traffic for the sandbox, and
//! leave the rest to other sandboxes and to the host, which all share one address.
//!
//! A packet is redirected only if it belongs to a TCP connection of the sandbox's. Any other is copied.

use labguard_netlink::nftables::{Field, Hook, Policy, Rule, Ruleset};

use super::forwarding::*;
use super::headers::*;
use super::permits::{self, TARGETS};

const ERROR: &str = "error";
const NEIGHBOUR: &str = "neighbour";
const INGRESS: &str = "back";
const EARLY_INGRESS: &str = "early";

pub fn add_chains(ruleset: &mut Ruleset, forwarding: &ForwardingRules) {
    let lab = &forwarding.interface_config.lab;
    let (mut ingress_rules, mut early_rules) = (Vec::new(), Vec::new());
    for version in permits::get_ip_versions(forwarding.interface_config) {
        if !lab.is_tunnel() {
            ingress_rules.extend(add_neighbour_learning_chain(ruleset, forwarding, version));
        }
        let to_own_address =
            forwarding.match_own_address(version.match_ether_type(), version, version.destination());
        ruleset.add_chain(&version.name(ERROR), build_icmp_error_rules(forwarding, version));
        ruleset.add_chain(&version.name(INGRESS), build_reply_rules(forwarding, version));
        ingress_rules.push(to_own_address.clone().goto(&version.name(INGRESS)));

        let mut rules = build_listener_rules(forwarding, version);
        if forwarding.interface_config.raw {
            rules.extend(build_shared_port_reply_rules(forwarding, version));
        }
        if !rules.is_empty() {
            ruleset.add_chain(&version.name(EARLY_INGRESS), rules);
            early_rules.push(match_target_source(to_own_address, version).goto(&version.name(EARLY_INGRESS)));
        }
    }
    let hook = |priority| Hook::Ingress { link: lab.link.name.clone(), priority };
    ruleset.add_base_chain(INGRESS, hook(0), Policy::Accept, ingress_rules);
    if !early_rules.is_empty() {
        // A shared or listening port may lie in another sandbox's block, so this chain comes before all of
        // those.
        ruleset.add_base_chain(EARLY_INGRESS, hook(-1), Policy::Accept, early_rules);
    }
}

fn match_target_source(rule: Rule, version: &IpLayout) -> Rule {
    rule.match_set(&[version.source()], &version.name(TARGETS))
}

fn match_used_port(rule: Rule, version: &IpLayout) -> Rule {
    match_target_source(rule.match_set(&[Field::Protocol, DESTINATION_PORT], SENT_FROM), version)
}

fn match_probe(rule: Rule, version: &IpLayout, own: Field) -> Rule {
    rule.match_set(&[version.source(), Field::Protocol, own], &version.name(PROBES))
}

fn get_connection_key(version: &IpLayout) -> [Field; 3] {
    [version.source(), SOURCE_PORT, DESTINATION_PORT]
}

fn deliver_established(forwarding: &ForwardingRules, version: &IpLayout) -> Rule {
    let rule = match_protocol(TCP)
        .match_masked(TCP_FLAGS, &[SYN], &[0])
        .match_set(&get_connection_key(version), &version.name(CONNECTIONS));
    forwarding.deliver(rule, version)
}

/// Assigns a connection to the sandbox when its peer accepts it. The host would reset it if it saw that.
fn accept_connection(forwarding: &ForwardingRules, version: &IpLayout, accepted: Rule) -> [Rule; 2] {
    let recorded = accepted.clone().update_set(&get_connection_key(version), &version.name(CONNECTIONS));
    [forwarding.deliver(recorded, version), accepted.goto(FLOW_TABLE_FULL)]
}

/// OS detection elicits acknowledgements without data, with or without timestamps.
fn match_empty_segments(rule: Rule, version: &IpLayout) -> [Rule; 2] {
    [20, 32].map(|header| {
        version.match_empty_tcp_segment(rule.clone().match_masked(TCP_FLAGS, &[SYN], &[0]), header)
    })
}

/// The host has no socket for the datagram, and must not tell the peer that the port is closed.
fn duplicate_datagram(forwarding: &ForwardingRules, version: &IpLayout, rule: Rule) -> Rule {
    forwarding.duplicate(rule.treat_as_broadcast(), version)
}

fn build_reply_rules(forwarding: &ForwardingRules, version: &IpLayout) -> Vec<Rule> {
    let raw = forwarding.interface_config.raw;
    let duplicate = |rule| forwarding.duplicate(rule, version);
    // Nearly every reply to a scan says that a port is closed, so those are matched first.
    let mut rules = vec![
        forwarding.deliver(match_used_port(match_closed_port_reset(), version), version),
        deliver_established(forwarding, version),
        // The closed port is another's, so no later rule need look at it.
        match_closed_port_reset().accept(),
    ];
    rules.extend(accept_connection(
        forwarding,
        version,
        match_used_port(match_handshake(SYN | ACK), version),
    ));
    // Someone else is making a connection, perhaps between the same ports as one that the sandbox has closed.
    rules.push(
        match_protocol(TCP)
            .match_any_bit(TCP_FLAGS, &[SYN])
            .delete_from_set(&get_connection_key(version), &version.name(CONNECTIONS))
            .accept(),
    );
    rules.push(duplicate(match_used_port(match_protocol(TCP).match_any_bit(TCP_FLAGS, &[RST]), version)));
    let mut datagram = match_used_port(match_protocol(UDP), version);
    let mut fragment = match_target_source(version.match_later_fragment(Rule::default()), version);
    if raw {
        rules.extend(
            match_empty_segments(match_used_port(match_protocol(TCP), version), version).map(duplicate),
        );
        // A raw tool can read whatever it is given, even without a socket or a first fragment.
        datagram = datagram.match_not_in_set(&[DESTINATION_PORT], HOST_UDP_PORTS);
        fragment = fragment.match_set(&ForwardingRules::fragment_key(version), &version.name(FRAGMENTS));
    }
    rules.push(duplicate_datagram(forwarding, version, datagram));
    for (_, reply) in permits::icmp_queries(forwarding.interface_config, version) {
        rules.push(duplicate(match_probe(
            match_protocol(version.icmp).match_equal(ICMP_TYPE, &[*reply]),
            version,
            ICMP_IDENTIFIER,
        )));
    }
    // Errors also come from routers on the way, which are not in scope.
    for kinds in version.icmp_errors {
        rules.push(
            match_protocol(version.icmp)
                .match_range(ICMP_TYPE, &[*kinds.start()], &[*kinds.end()])
                .goto(&version.name(ERROR)),
        );
    }
    rules.push(duplicate(fragment));
    rules
}

/// Others may be using a shared port too, so data goes only to a connection that the tool has opened. The
/// host sees the replies to probes, and resets them as it would for an unconfined scan.
fn build_shared_port_reply_rules(forwarding: &ForwardingRules, version: &IpLayout) -> Vec<Rule> {
    let match_probe = |rule| match_probe(rule, version, DESTINATION_PORT);
    let reset =
        forwarding.duplicate(match_probe(match_protocol(TCP).match_any_bit(TCP_FLAGS, &[RST])), version);
    let mut rules = vec![reset, deliver_established(forwarding, version)];
    rules.extend(accept_connection(
        forwarding,
        version,
        match_handshake(SYN | ACK).match_set(&get_connection_key(version), &version.name(OPENING)),
    ));
    rules.push(forwarding.duplicate(match_probe(match_handshake(SYN | ACK)), version));
    rules.extend(
        match_empty_segments(match_probe(match_protocol(TCP)), version)
            .map(|rule| forwarding.duplicate(rule, version)),
    );
    rules
}

/// Forwards to the sandbox what targets send to the ports on which it listens.
fn build_listener_rules(forwarding: &ForwardingRules, version: &IpLayout) -> Vec<Rule> {
    let (flow_key, inbound_flows) =
        ([version.source(), Field::Protocol, SOURCE_PORT, DESTINATION_PORT], version.name(INBOUND_FLOWS));
    let mut rules = Vec::new();
    for (protocol, ports, _) in permits::get_listeners(forwarding.interface_config) {
        let inbound_match = if protocol == TCP { match_handshake(SYN) } else { match_protocol(UDP) }
            .match_set(&[DESTINATION_PORT], ports);
        let recorded = inbound_match
            .clone()
            .update_set(&[version.source()], &version.name(INBOUND_PEERS))
            .update_set(&flow_key, &inbound_flows);
        if protocol == TCP {
            rules.extend(
                [recorded, match_protocol(TCP).match_set(&flow_key, &inbound_flows)]
                    .map(|rule| forwarding.deliver(rule, version)),
            );
        } else {
            rules.push(duplicate_datagram(forwarding, version, recorded));
        }
        rules.push(inbound_match.goto(FLOW_TABLE_FULL));
    }
    rules
}

/// Copies ICMP errors that quote a packet of this sandbox's.
fn build_icmp_error_rules(forwarding: &ForwardingRules, version: &IpLayout) -> Vec<Rule> {
    let protocol = Field::Transport(QUOTED_PACKET_OFFSET + version.protocol_offset, 1);
    let [own_port, identifier] =
        [0, 4].map(|offset| Field::Transport(QUOTED_PACKET_OFFSET + version.header_length + offset, 2));
    let quoting = |expected_protocol: u8| Rule::default().match_equal(protocol, &[expected_protocol]);
    let to_target = |rule: Rule| rule.match_set(&[version.quoted_destination()], &version.name(TARGETS));
    let probe = |expected_protocol, own| {
        quoting(expected_protocol)
            .match_set(&[version.quoted_destination(), protocol, own], &version.name(PROBES))
    };
    let mut rules = vec![
        probe(version.icmp, identifier),
        to_target(Rule::default().match_set(&[protocol, own_port], SENT_FROM)),
    ];
    rules.extend(forwarding.interface_config.raw.then(|| probe(TCP, own_port)));
    rules.extend(permits::get_listeners(forwarding.interface_config).map(|(expected_protocol, ports, _)| {
        to_target(quoting(expected_protocol).match_set(&[own_port], ports))
    }));
    rules.into_iter().map(|rule| forwarding.duplicate(rule, version)).collect()
}

/// Adds a chain that learns and copies a neighbour's MAC address, and returns the rules that jump to it.
fn add_neighbour_learning_chain(
    ruleset: &mut Ruleset,
    forwarding: &ForwardingRules,
    version: &IpLayout,
) -> Vec<Rule> {
    const ADVERTISED_MAC_OPTION: [u8; 2] = [2, 1];
    let arp = |kind| Rule::default().match_equal(Field::EtherType, &ARP).match_equal(ARP_KIND, kind);
    let (announcements, neighbour_address, macs) = match version.number {
        // A host announces a new MAC address with a request. One for our own address is the host's to answer.
        4 => (
            vec![arp(&ARP_REPLY), forwarding.match_foreign_address(arp(&ARP_REQUEST), version, ARP_TARGET)],
            ARP_SENDER,
            vec![(Rule::default(), ARP_SENDER_MAC)],
        ),
        _ => (
            vec![
                version
                    .match_ether_type()
                    .and(match_protocol(version.icmp))
                    .match_equal(ICMP_TYPE, &[NEIGHBOUR_ADVERTISEMENT]),
            ],
            NEIGHBOUR_TARGET,
            vec![
                (
                    Rule::default().match_equal(Field::Transport(24, 2), &ADVERTISED_MAC_OPTION),
                    Field::Transport(26, 6),
                ),
                (Rule::default(), SOURCE_MAC),
            ],
        ),
    };
    let mut rules = Vec::new();
    for (has_mac, mac) in macs.into_iter().filter(|_| forwarding.checks_macs()) {
        rules.push(has_mac.clone().update_set(&[neighbour_address, mac], &version.name(MACS)));
        if forwarding.has_gateway(version) {
            rules.push(
                has_mac
                    .match_set(&[neighbour_address], &version.name(GATEWAYS))
                    .update_set(&[mac], &version.name(GATEWAY_MACS)),
            );
        }
    }
    rules.push(Rule::default().dup_to(forwarding.veth.index).accept());
    ruleset.add_chain(&version.name(NEIGHBOUR), rules);
    announcements
        .into_iter()
        .map(|rule| {
            rule.match_set(&[neighbour_address], &version.name(NEIGHBOURS)).goto(&version.name(NEIGHBOUR))
        })
        .collect()
}
