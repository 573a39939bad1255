//! Interfaces, addresses, neighbours and routes: see rtnetlink(7).

mod addresses;
mod links;
mod routes;

pub use addresses::{
    Neighbour, add_address, add_neighbour, add_unrouted_address, is_resolving, list_addresses,
    list_neighbours,
};
pub use links::{
    LOOPBACK, Link, LinkEvents, Mac, VethEnd, add_veth, bring_up, delete_group, disable_address_generation,
    get_link, get_link_by_name, set_down_in_group, wait_until_operational,
};
pub use routes::{
    Metrics, NextHop, RejectRoute, RouteLookup, RouteQuery, RuleSelector, add_reject_route, add_route,
    list_routes, list_rule_selectors, look_up_route,
};

use super::socket::Socket;

pub fn open() -> nix::Result<Socket> {
    Socket::open(libc::NETLINK_ROUTE)
}

/// A socket that is notified of each change to an address, a route or a routing rule.
pub fn subscribe_to_changes() -> nix::Result<Socket> {
    let groups = [
        libc::RTNLGRP_IPV4_IFADDR,
        libc::RTNLGRP_IPV6_IFADDR,
        libc::RTNLGRP_IPV4_ROUTE,
        libc::RTNLGRP_IPV6_ROUTE,
        libc::RTNLGRP_IPV4_RULE,
        libc::RTNLGRP_IPV6_RULE,
    ];
    open()?.bind(0, groups.iter().map(|group| 1 << (group - 1)).sum())
}
