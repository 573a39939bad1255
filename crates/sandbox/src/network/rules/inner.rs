//! The table inside the sandbox, which makes forbidden traffic fail at once and records the source ports in
//! use.

use labguard_netlink::nftables::{Field, Hook, Policy, Rule, Ruleset};
use labguard_netlink::route::LOOPBACK;

use super::headers::*;
use super::permits::{self, BLOCKS, LISTEN_TCP, TARGETS};
use super::records::{self, ALL_PORTS, DENIED, DENY, PORT_KEY};
use crate::network::interface_config::SandboxInterfaceConfig;

/// Each protocol and port from which a socket has sent.
pub const USED_PORTS: &str = "used";
/// This counts the connections from odd ports, which `connect` picks only when it runs short.
pub const ODD_PORTS: &str = "odd_ports";
pub const DATAGRAMS: &str = "datagrams";
const LOCAL: &str = "local";
const PERMIT: &str = "permit";
const TOOL: &str = "tool";

pub fn build_ruleset(interface_config: &SandboxInterfaceConfig) -> Ruleset {
    let mut ruleset = Ruleset::default();
    permits::add_sets(&mut ruleset, interface_config);
    ruleset.add_dynamic_set(USED_PORTS, &PORT_KEY, ALL_PORTS, None);
    ruleset.add_counter(ODD_PORTS);
    ruleset.add_counter(DATAGRAMS);
    // An ICMP error would fail a `connect` only at its first retry, a second later.
    records::add_denials(
        &mut ruleset,
        IpLayout::match_netfilter_family,
        None,
        Some(match_protocol(TCP).reset()),
    );
    ruleset.add_chain(
        LOCAL,
        VERSIONS.into_iter().flat_map(build_loopback_denial_rules).chain([Rule::default().accept()]),
    );

    let used = |rule: Rule| rule.update_set(&[Field::Protocol, SOURCE_PORT], USED_PORTS);
    let mut from_tool = vec![
        used(match_socket_syn()).match_any_bit(SOURCE_PORT, &[0, 1]).count(ODD_PORTS),
        used(match_protocol(UDP)).count(DATAGRAMS),
    ];
    for version in permits::get_ip_versions(interface_config) {
        // The host-side table tracks inbound connections, and restricts a listener's replies to them.
        let replies = permits::get_listeners(interface_config)
            .map(|(protocol, ports, _)| match_protocol(protocol).match_set(&[SOURCE_PORT], ports));
        let permitted = permits::build_allow_rules(interface_config, version)
            .into_iter()
            .map(|allow_rule| allow_rule.rule)
            .chain(replies);
        ruleset.add_chain(
            &version.name(PERMIT),
            permitted.map(Rule::accept).chain([Rule::default().goto(DENY)]),
        );
        from_tool.push(
            version
                .match_netfilter_family()
                .match_set(&[version.destination()], &version.name(TARGETS))
                .goto(&version.name(PERMIT)),
        );
    }
    from_tool.extend(
        VERSIONS.map(|version| version.match_loopback_destination(version.match_netfilter_family()).accept()),
    );
    ruleset.add_chain(TOOL, from_tool.into_iter().chain([Rule::default().goto(DENY)]));

    const NO_OWNER: [u8; 4] = [0xff; 4];
    let mut output = vec![
        Rule::default().match_not_equal(Field::SocketOwner, &NO_OWNER).goto(TOOL),
        // The rest is what the kernel sends by itself, which is no attempt of the tool's.
        Rule::default().match_equal(Field::OutLink, &LOOPBACK.to_ne_bytes()).goto(LOCAL),
        match_protocol(IPV6.icmp).match_equal(ICMP_TYPE, &[NEIGHBOUR_SOLICITATION]).accept(),
        // Replies to probes from other ports reach the host too, which resets them unless they are its own.
        match_protocol(TCP).match_set(&[SOURCE_PORT], BLOCKS).accept(),
        match_protocol(TCP).match_set(&[Field::Protocol, SOURCE_PORT], USED_PORTS).accept(),
    ];
    output.extend(
        (!interface_config.lab.listen_tcp.is_empty())
            .then(|| match_protocol(TCP).match_set(&[SOURCE_PORT], LISTEN_TCP).accept()),
    );
    ruleset.add_base_chain("output", Hook::Output, Policy::Drop, output);
    ruleset
}

/// The sandbox has a private loopback. A tool that reaches a closed port there was trying to reach a host
/// service, so the kernel's rejection is recorded like any other denial.
fn build_loopback_denial_rules(version: &IpLayout) -> [Rule; 2] {
    let refusal =
        |rule: Rule| version.match_loopback_source(rule.and(version.match_netfilter_family())).count(DENY);
    let reset = refusal(match_closed_port_reset());
    let unreachable =
        refusal(match_protocol(version.icmp).match_equal(ICMP_TYPE, &[*version.icmp_errors[0].start()]));
    let quoted_port = Field::Transport(QUOTED_PACKET_OFFSET + version.header_length + 2, 2);
    [
        reset.update_set(&[Field::Protocol, version.source(), SOURCE_PORT], &version.name(DENIED)),
        unreachable.update_set(&[Field::Fixed(&[UDP]), version.source(), quoted_port], &version.name(DENIED)),
    ]
}
