//! Tries each kernel feature that the lab network needs, one at a time, so that `doctor` can name the one
//! that is missing.

use std::os::fd::AsFd;

use labguard_netlink::diagnostics::Diagnostics;
use labguard_netlink::nftables::{self, INET, NETDEV, Rule, Ruleset, Table};
use labguard_netlink::route::{self, LOOPBACK, VethEnd};
use nix::sched::{CloneFlags, unshare};
use serde::{Deserialize, Serialize};

use super::rules::headers::{TCP, match_protocol};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NetworkFeature {
    Veth,
    Nftables,
    Forwarding,
    Rejecting,
    SocketDiagnostics,
}

/// This moves the calling process into a new network namespace, in which it tries them.
pub fn find_missing_network_feature() -> std::io::Result<Option<NetworkFeature>> {
    unshare(CloneFlags::CLONE_NEWNET)?;
    let namespace = super::open_network_namespace()?;
    let try_rule = |family, name: &str, rule: Rule| {
        let mut ruleset = Ruleset::default();
        ruleset.add_counter(name);
        ruleset.add_chain(name, [Rule::default().count(name).and(rule)]);
        Table { family, name: name.into() }.create(&nftables::open()?, &ruleset)
    };
    let [near, far] = [(10, "near"), (11, "far")].map(|(index, name)| VethEnd {
        index,
        name,
        mac: None,
        mtu: 1500,
        arp: true,
    });
    let results = [
        (
            NetworkFeature::Veth,
            route::open()?.apply_changes(&[route::add_veth(&near, &far, namespace.as_fd())]),
        ),
        (NetworkFeature::Nftables, try_rule(INET, "plain", Rule::default().accept())),
        (
            NetworkFeature::Forwarding,
            try_rule(NETDEV, "carry", Rule::default().dup_to(LOOPBACK).forward(LOOPBACK)),
        ),
        (NetworkFeature::Rejecting, try_rule(INET, "reject", match_protocol(TCP).reset())),
        (
            NetworkFeature::SocketDiagnostics,
            Diagnostics::open().and_then(|it| it.list_tcp_listeners().and(it.list_udp_sockets())).map(drop),
        ),
    ];
    Ok(results.into_iter().find(|(_, result)| result.is_err()).map(|(feature, _)| feature))
}
