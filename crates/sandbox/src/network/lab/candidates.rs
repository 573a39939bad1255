//! The networks that could be a lab, for a first scope.

use ipnet::IpNet;
use labguard_netlink::route::{self, RouteLookup, RouteQuery};

use super::link::is_vpn;
use super::paths::MAX_DEFAULT_ROUTE_PREFIX;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CandidateNetwork {
    pub network: IpNet,
    pub interface: String,
    pub is_behind_vpn: bool,
    /// Whether the host has an address in it. On a VPN, that is the pool which the other clients share.
    pub is_attached: bool,
}

/// The private IPv4 networks to which the host has a route, except those of its uplink and of containers.
pub fn list_candidate_networks() -> nix::Result<Vec<CandidateNetwork>> {
    const CONTAINER_INTERFACE_PREFIXES: [&str; 4] = ["docker", "br-", "podman", "cni"];
    let socket = route::open()?;
    let (routes, host_addresses) = (route::list_routes(&socket)?, route::list_addresses(&socket)?);
    let mut found = Vec::new();
    for (network, index) in routes.iter().filter_map(|(to, link)| Some((*to, (*link)?))) {
        let IpNet::V4(v4) = network else { continue };
        if !v4.addr().is_private() || network.prefix_len() <= MAX_DEFAULT_ROUTE_PREFIX {
            continue;
        }
        let link = route::get_link(&socket, index)?;
        let is_uplink = routes
            .iter()
            .any(|(to, link)| *link == Some(index) && to.prefix_len() <= MAX_DEFAULT_ROUTE_PREFIX);
        // A route in a table that no rule references is never used.
        let is_used = match route::look_up_route(&socket, &RouteQuery::to(network.addr()))? {
            RouteLookup::Unicast { hop, .. } => hop.link == index,
            answer => answer == RouteLookup::Local,
        };
        let is_behind_vpn = is_vpn(&link);
        let is_container = CONTAINER_INTERFACE_PREFIXES.iter().any(|prefix| link.name.starts_with(prefix));
        let is_attached = host_addresses.iter().any(|(_, own)| own.trunc() == network);
        let candidate = CandidateNetwork { network, interface: link.name, is_behind_vpn, is_attached };
        if is_used && !is_container && (is_behind_vpn || !is_uplink) && !found.contains(&candidate) {
            found.push(candidate);
        }
    }
    Ok(found)
}
