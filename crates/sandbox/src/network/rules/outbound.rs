//! The host-side chains for frames that come from the sandbox. Whatever they do not forward is denied.

use labguard_netlink::nftables::{Field, Hook, Policy, Rule, Ruleset};
use labguard_netlink::route::Mac;

use super::forwarding::*;
use super::headers::*;
use super::permits::{self, AllowRule, PacketKind, TARGETS};
use super::records::{self, AS_ARP, AS_REPLY, DENY};

// A frame passes through these chains in this order, though it may skip some.
const CHECK_MAC: &str = "check_mac";
const PERMIT: &str = "permit";
const SHARED_PORT: &str = "borrowed";
const CONNECTING: &str = "connecting";
const TO_SERVICE: &str = "to_service";
const TO_HOST: &str = "to_host";
const TO_INBOUND_PEER: &str = "to_caller";
const NEIGHBOUR_REQUEST: &str = "ask";

pub fn add_chains(ruleset: &mut Ruleset, forwarding: &ForwardingRules) {
    let lab = &forwarding.interface_config.lab;
    let mut from_sandbox = Vec::new();
    for version in permits::get_ip_versions(forwarding.interface_config) {
        let send = |rule| forwarding.send(rule, version);
        let record_as = |protocol| {
            [
                records::record_host(Rule::default(), version, protocol, version.destination()),
                send(Rule::default()),
            ]
        };
        ruleset.add_chain(&version.name(TO_SERVICE), records::record_service(version, send));
        ruleset.add_chain(&version.name(TO_HOST), record_as(Field::Protocol));
        if lab.has_listen_ports() {
            ruleset.add_chain(&version.name(TO_INBOUND_PEER), record_as(AS_REPLY));
        }
        if forwarding.interface_config.raw {
            add_shared_port_chains(ruleset, version);
        }
        ruleset.add_chain(&version.name(PERMIT), build_permit_chain(forwarding, version));
        let mut next = version.name(PERMIT);
        if forwarding.checks_macs() {
            next = version.name(CHECK_MAC);
            ruleset.add_chain(&next, build_mac_check_rules(forwarding, version));
        }
        from_sandbox
            .extend(match_plain_packets(forwarding, version).into_iter().map(|rule| rule.goto(&next)));
        if let Some(mac) = lab.link.mac {
            let target_field = if version.number == 4 { ARP_TARGET } else { NEIGHBOUR_TARGET };
            let for_target = Rule::default().match_set(&[target_field], &version.name(TARGETS));
            ruleset.add_chain(
                &version.name(NEIGHBOUR_REQUEST),
                [records::record_host(for_target, version, AS_ARP, target_field), send(Rule::default())],
            );
            from_sandbox.extend(
                match_neighbour_requests(forwarding, version, mac)
                    .into_iter()
                    .map(|rule| rule.goto(&version.name(NEIGHBOUR_REQUEST))),
            );
        }
    }
    from_sandbox.push(Rule::default().goto(DENY));
    ruleset.add_base_chain(
        "out",
        Hook::Ingress { link: forwarding.veth.name.into(), priority: 0 },
        Policy::Drop,
        from_sandbox,
    );
}

/// Matches a frame from the host's own MAC. Reading the type from the frame itself rules out VLAN tags.
fn match_own_frame(forwarding: &ForwardingRules, ether_type: [u8; 2]) -> Rule {
    match forwarding.interface_config.lab.link.mac {
        Some(mac) => Rule::default().match_equal(Field::Link(6, 8), &[&mac[..], &ether_type].concat()),
        None => Rule::default().match_equal(Field::Link(12, 2), &ether_type),
    }
}

/// Matches unicast from our own address to a target, with no options or extension headers that could send it elsewhere.
fn match_plain_packets(forwarding: &ForwardingRules, version: &IpLayout) -> Vec<Rule> {
    const VERSION_4_WITHOUT_OPTIONS: u8 = 0x45;
    const NEXT_HEADER: Field = Field::Network(6, 1);
    const AFTER_FRAGMENT_HEADER: Field = Field::Network(40, 1);
    let unicast = match_own_frame(forwarding, version.ether_type).match_masked(Field::Link(0, 1), &[1], &[0]);
    let addressed = forwarding
        .match_own_address(unicast, version, version.source())
        .match_set(&[version.destination()], &version.name(TARGETS));
    if version.number == 4 {
        return vec![addressed.match_equal(Field::Network(0, 1), &[VERSION_4_WITHOUT_OPTIONS])];
    }
    let protocols = [TCP, UDP, version.icmp];
    let whole = protocols.map(|protocol| addressed.clone().match_equal(NEXT_HEADER, &[protocol]));
    let fragment = addressed.match_equal(NEXT_HEADER, &[IPV6_FRAGMENT]);
    [whole, protocols.map(|protocol| fragment.clone().match_equal(AFTER_FRAGMENT_HEADER, &[protocol]))]
        .concat()
}

/// Matches ARP requests and neighbour solicitations whose sender addresses are not spoofed.
fn match_neighbour_requests(forwarding: &ForwardingRules, version: &IpLayout, mac: Mac) -> Vec<Rule> {
    const SOLICITED_NODE: [u8; 13] = [0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff];
    let neighbours = version.name(NEIGHBOURS);
    if version.number == 4 {
        let request = match_own_frame(forwarding, ARP)
            .match_equal(ARP_KIND, &ARP_REQUEST)
            .match_equal(ARP_SENDER_MAC, &mac);
        return vec![
            forwarding.match_own_address(request, version, ARP_SENDER).match_set(&[ARP_TARGET], &neighbours),
        ];
    }
    // 32 bytes of ICMP leave room for just one option, which is the sender's MAC.
    let solicitation = match_own_frame(forwarding, version.ether_type)
        .match_equal(Field::Network(4, 3), &[0, 32, version.icmp])
        .match_equal(ICMP_TYPE, &[NEIGHBOUR_SOLICITATION])
        .match_equal(Field::Transport(24, 8), &[&[1, 1], &mac[..]].concat())
        .match_set(&[NEIGHBOUR_TARGET], &neighbours);
    let solicitation = forwarding.match_own_address(solicitation, version, version.source());
    vec![
        solicitation.clone().match_equal(Field::Network(24, 13), &SOLICITED_NODE),
        solicitation.match_set(&[version.destination()], &neighbours),
    ]
}

/// A frame must go to the host that its packet is for, or to a gateway if that host lies behind one.
fn build_mac_check_rules(forwarding: &ForwardingRules, version: &IpLayout) -> Vec<Rule> {
    let direct = Rule::default().match_set(&[version.destination(), DESTINATION_MAC], &version.name(MACS));
    let routed = forwarding.has_gateway(version).then(|| {
        Rule::default()
            .match_set(&[version.destination()], &version.name(ROUTED))
            .match_set(&[DESTINATION_MAC], &version.name(GATEWAY_MACS))
    });
    let matching = [direct].into_iter().chain(routed).map(|rule| rule.goto(&version.name(PERMIT)));
    matching.chain([Rule::default().goto(DENY)]).collect()
}

fn record_probe(rule: Rule, version: &IpLayout, own: Field) -> Rule {
    rule.update_set(&[version.destination(), Field::Protocol, own], &version.name(PROBES))
}

/// Adds the chains for permitted TCP from a shared port, which is either a probe or a socket's own
/// connection.
fn add_shared_port_chains(ruleset: &mut Ruleset, version: &IpLayout) {
    let connection = [version.destination(), DESTINATION_PORT, SOURCE_PORT];
    let pass = |rule| {
        [
            record_probe(rule, version, SOURCE_PORT).goto(&version.name(TO_SERVICE)),
            Rule::default().goto(FLOW_TABLE_FULL),
        ]
    };
    ruleset.add_chain(
        &version.name(CONNECTING),
        pass(Rule::default().update_set(&connection, &version.name(OPENING))),
    );
    let connecting = match_socket_syn().goto(&version.name(CONNECTING));
    ruleset.add_chain(&version.name(SHARED_PORT), [connecting].into_iter().chain(pass(Rule::default())));
}

/// Passes what the scope permits, and records enough of it to recognise the replies.
fn build_permit_chain(forwarding: &ForwardingRules, version: &IpLayout) -> Vec<Rule> {
    let (to_service, to_host) = (version.name(TO_SERVICE), version.name(TO_HOST));
    let from_port =
        |rule: Rule| rule.update_set(&[Field::Protocol, SOURCE_PORT], SENT_FROM).goto(&to_service);
    let mut rules = Vec::new();
    if forwarding.interface_config.lab.has_listen_ports() {
        // A reply may go to any port of an inbound connection's peer, whichever ports the scope allows.
        let flow_key = [version.destination(), Field::Protocol, DESTINATION_PORT, SOURCE_PORT];
        rules.push(
            Rule::default()
                .match_set(&flow_key, &version.name(INBOUND_FLOWS))
                .goto(&version.name(TO_INBOUND_PEER)),
        );
    }
    if forwarding.interface_config.raw {
        // The replies to such a packet could not be told from what is meant for the program that holds the port.
        rules.push(match_protocol(UDP).match_set(&[SOURCE_PORT], HOST_UDP_PORTS).goto(PORT_CONFLICT));
    }
    for AllowRule { rule, kind } in permits::build_allow_rules(forwarding.interface_config, version) {
        match kind {
            PacketKind::OwnPort | PacketKind::SharedPort(UDP) => rules.push(from_port(rule)),
            PacketKind::SharedPort(_) => rules.push(rule.goto(&version.name(SHARED_PORT))),
            PacketKind::IcmpQuery => rules.extend([
                record_probe(rule.clone(), version, ICMP_IDENTIFIER).goto(&to_host),
                rule.goto(FLOW_TABLE_FULL),
            ]),
            PacketKind::LaterFragment => rules.push(forwarding.send(rule, version)),
        }
    }
    rules.push(Rule::default().goto(DENY));
    rules
}
