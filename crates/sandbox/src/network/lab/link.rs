//! Finds the single interface through which the lab is routed, and the configuration that the sandbox
//! interface copies.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use caps::{CapSet, Capability};
use ipnet::IpNet;
use labguard_netlink::route::{self, Link, NextHop};
use labguard_netlink::{Socket, ipsec};
use labguard_policy::reach::{AddressSet, NetworkScope, Ports, format_network, span, span_to_networks};
use serde::{Deserialize, Serialize};

use super::paths::{self, MAX_DEFAULT_ROUTE_PREFIX, Path, RouteAction, Routing};

/// How the host reaches the lab at the moment, and what one run may do there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LabInterface {
    pub(in crate::network) reach: NetworkScope,
    pub(in crate::network) link: Link,
    pub(in crate::network) own: Vec<IpNet>,
    pub(in crate::network) paths: Vec<Path>,
    /// Packets may go to these addresses.
    pub(in crate::network) targets: AddressSet,
    /// The addresses that may be resolved with ARP or neighbour discovery: the scope, and the gateways to it.
    pub(in crate::network) neighbours: AddressSet,
    pub(in crate::network) listen_tcp: Ports,
    pub(in crate::network) listen_udp: Ports,
    pub(in crate::network) is_captured: bool,
}

fn has_net_admin() -> Result<bool> {
    Ok(caps::has_cap(None, CapSet::Effective, Capability::CAP_NET_ADMIN)?)
}

impl LabInterface {
    /// Fails, with the cause, if a sandbox could not reproduce the host's routing.
    pub fn find(reach: &NetworkScope) -> Result<Self> {
        ensure!(
            has_net_admin()?,
            "reaching the lab takes CAP_NET_ADMIN: run labguard with sudo, or go through the service with --socket"
        );
        Self::find_unprivileged(reach)
    }

    /// Like [`LabInterface::find`], but needs no privilege. Without it, IPsec policies cannot be seen.
    pub fn find_unprivileged(reach: &NetworkScope) -> Result<Self> {
        let socket = route::open().context("cannot open a netlink socket")?;
        let host_addresses =
            route::list_addresses(&socket).context("cannot list this machine's addresses")?;
        let routes = route::list_routes(&socket).context("cannot list this machine's routes")?;
        let named = reach.interface.as_ref().map(|name| {
            route::get_link_by_name(&socket, name)
                .with_context(|| format!("the lab interface {name} is absent"))
        });
        let named = named.transpose()?;

        // An interface that is down keeps its addresses but loses its routes, and another's wider route would
        // be used instead.
        let has_route = |index: u32| {
            routes.iter().any(|(to, link)| *link == Some(index) && to.prefix_len() > MAX_DEFAULT_ROUTE_PREFIX)
        };
        let unrouted =
            host_addresses.iter().find(|(index, own)| reach.overlaps_network(own) && !has_route(*index));
        let interface_to_check = named.clone().or_else(|| route::get_link(&socket, unrouted?.0).ok());
        interface_to_check.iter().try_for_each(require_up)?;

        let routing = Routing {
            prefixes: routes.iter().map(|(to, _)| *to).collect(),
            selectors: route::list_rule_selectors(&socket)
                .context("cannot list this machine's routing rules")?,
            named_link: named.map(|link| link.index),
            look_up: &|query| route::look_up_route(&socket, query),
        };
        let paths = routing.paths_to(&reach.networks)?;
        let lab = Self::from_interface(
            find_single_interface(&socket, reach, &paths)?,
            paths,
            &host_addresses,
            reach,
        )?;
        if has_net_admin()? {
            let policies = ipsec::list_policies().context("cannot list this machine's IPsec policies")?;
            if let Some(covered) =
                paths::find_ipsec_covered_network(policies, lab.link.index, &lab.own, &lab.targets)
            {
                bail!(
                    "an IPsec policy covers {}, and a sandbox's packets would bypass it and leave in clear; \
                     route the lab through an interface of its own (xfrm, vti, tun or WireGuard)",
                    format_network(&covered)
                );
            }
        }
        Ok(lab)
    }

    pub(in crate::network) fn from_interface(
        link: Link,
        mut paths: Vec<Path>,
        host_addresses: &[(u32, IpNet)],
        reach: &NetworkScope,
    ) -> Result<Self> {
        let in_use =
            |address: IpAddr| reach.networks.iter().any(|lab| lab.addr().is_ipv4() == address.is_ipv4());
        let on_link = host_addresses.iter().filter(|(index, _)| *index == link.index).map(|(_, own)| *own);
        let mut own: Vec<_> = on_link.filter(|own| own.addr().is_ipv4() || in_use(own.addr())).collect();
        let has_address_for =
            |lab: &&IpNet| own.iter().any(|own| own.addr().is_ipv4() == lab.addr().is_ipv4());
        if let Some(lab) = reach.networks.iter().find(|lab| !has_address_for(lab)) {
            bail!("the lab interface {} has no address from which to reach {lab}", link.name);
        }
        for path in &mut paths {
            let RouteAction::Forward(hop) = &mut path.action else { continue };
            // IPv6 renews its temporary addresses all the time, and the sandbox picks among them by itself.
            hop.source = hop.source.filter(IpAddr::is_ipv4);
            // A route may give packets the address of another interface.
            let foreign_source = hop.source.filter(|source| !own.iter().any(|own| own.addr() == *source));
            own.extend(foreign_source.map(IpNet::from));
        }

        let mut neighbours = reach.get_addresses();
        for (_, own) in host_addresses {
            neighbours.remove(&(own.addr()..=own.addr()));
        }
        let routed = paths.iter().filter(|path| path.hop().is_some()).map(|path| path.to.clone()).collect();
        let mut targets = neighbours.intersection(&routed);
        // Every lab host receives a broadcast, including the excluded ones.
        for own in own.iter().filter(|own| own.addr().is_ipv4() && own.prefix_len() < 31) {
            targets.remove(&(own.broadcast()..=own.broadcast()));
        }
        let (listen_tcp, listen_udp) = Default::default();
        let lab = Self {
            reach: reach.clone(),
            link,
            own,
            paths,
            targets,
            neighbours,
            listen_tcp,
            listen_udp,
            is_captured: false,
        };
        Ok(lab.with_gateways())
    }

    fn with_gateways(mut self) -> Self {
        for gateway in self.gateways() {
            self.neighbours.insert(&(gateway..=gateway));
        }
        self
    }

    /// The same interface, on which a run reaches only those of the scope's addresses that are among
    /// `addresses`.
    pub fn narrowed_to(&self, addresses: &AddressSet) -> Self {
        let (targets, neighbours) =
            (self.targets.intersection(addresses), self.neighbours.intersection(addresses));
        Self { targets, neighbours, ..self.clone() }.with_gateways()
    }

    /// The same interface, on which hosts in the scope may connect to these ports of a run.
    pub fn with_listen_ports(self, tcp: Ports, udp: Ports) -> Self {
        Self { listen_tcp: tcp, listen_udp: udp, ..self }
    }

    /// A sandbox that listens holds its ports from the moment it is built, so it must not be built ahead of time.
    pub fn has_listen_ports(&self) -> bool {
        !(self.listen_tcp.is_empty() && self.listen_udp.is_empty())
    }

    /// The same interface, on which a run's packets can be captured.
    pub fn with_capture(self) -> Self {
        Self { is_captured: true, ..self }
    }

    /// The addresses of the host at which lab hosts can reach it, the likeliest first.
    pub fn own_addresses(&self) -> Vec<IpAddr> {
        let is_link_local = |own: &IpAddr| matches!(own, IpAddr::V6(own) if own.is_unicast_link_local());
        let is_in_use =
            |own: &IpAddr| self.reach.networks.iter().any(|lab| lab.addr().is_ipv4() == own.is_ipv4());
        let mut own: Vec<_> =
            self.own.iter().map(IpNet::addr).filter(|own| is_in_use(own) && !is_link_local(own)).collect();
        own.sort_by_key(|own| !self.hops().any(|hop| hop.source == Some(*own)));
        own
    }

    pub fn interface(&self) -> &str {
        &self.link.name
    }

    /// Whether the interface carries bare IP packets, without Ethernet frames.
    pub(in crate::network) fn is_tunnel(&self) -> bool {
        self.link.mac.is_none()
    }

    pub(in crate::network) fn is_vpn(&self) -> bool {
        is_vpn(&self.link)
    }

    /// The hops that lead to some target.
    fn hops(&self) -> impl Iterator<Item = &NextHop> {
        self.paths.iter().filter(|path| self.targets.overlaps(&path.to)).filter_map(Path::hop)
    }

    pub(in crate::network) fn gateways(&self) -> BTreeSet<IpAddr> {
        self.hops().filter_map(|hop| hop.gateway).collect()
    }

    /// The interface and its routes to the lab, for the user to read.
    pub fn describe(&self) -> String {
        const MAX_LISTED_PATHS: usize = 8;
        let Link { name, kind, mtu, .. } = &self.link;
        let framing = if self.is_tunnel() { "tunnel" } else { "Ethernet" };
        let kind = kind.as_ref().map_or(framing.to_owned(), |kind| format!("{framing}, {kind}"));
        let own: Vec<_> = self.own_addresses().iter().map(IpAddr::to_string).collect();
        let mut routes: Vec<_> = self.paths.iter().take(MAX_LISTED_PATHS).map(describe_path).collect();
        routes.extend(
            (self.paths.len() > MAX_LISTED_PATHS)
                .then(|| format!("and {} more", self.paths.len() - MAX_LISTED_PATHS)),
        );
        let mut unrouted = self.reach.get_addresses();
        for path in &self.paths {
            unrouted.remove(&path.to);
        }
        routes.extend(
            unrouted
                .spans()
                .take(MAX_LISTED_PATHS)
                .map(|to| format!("{} has no route here, and is denied", format_span(&to))),
        );
        format!("{name} ({kind}; MTU {mtu}) as {}: {}", own.join(", "), routes.join("; "))
    }
}

/// A tap device, whose kind is also `tun`, is the only VPN interface with Ethernet framing.
pub fn is_vpn(link: &Link) -> bool {
    link.mac.is_none() || link.kind.as_deref() == Some("tun")
}

fn format_span(to: &labguard_policy::reach::Span) -> String {
    match &span_to_networks(to)[..] {
        [only] => format_network(only),
        _ => format!("{}-{}", to.start(), to.end()),
    }
}

fn describe_path(path: &Path) -> String {
    let action = match &path.action {
        RouteAction::Barred(barrier) => {
            format!("is barred by a {} route", format!("{barrier:?}").to_lowercase())
        }
        RouteAction::Forward(hop) => {
            let by = hop.gateway.map_or("directly".to_owned(), |gateway| format!("via {gateway}"));
            by + &hop.metrics.mtu().map(|mtu| format!(" with MTU {mtu}")).unwrap_or_default()
        }
    };
    format!("{} {action}", format_span(&path.to))
}

fn require_up(link: &Link) -> Result<()> {
    ensure!(link.is_up, "the lab interface {} is down; start the lab, or bring the interface up", link.name);
    Ok(())
}

fn find_single_interface(socket: &Socket, reach: &NetworkScope, paths: &[Path]) -> Result<Link> {
    let known: AddressSet = paths.iter().map(|path| path.to.clone()).collect();
    if let Some(lab) = reach.networks.iter().find(|lab| !known.overlaps(&span(lab))) {
        bail!(
            "the lab interface is down or absent: no interface has a route to {lab}. Start the lab; \
             if it lies behind the default route, name that interface with \"interface\" in the scope"
        );
    }
    let mut links = paths.iter().filter_map(Path::hop).map(|hop| hop.link);
    let Some(first) = links.next() else {
        let barred = paths.first().context("the scope has no lab_networks")?;
        bail!("this machine's routes keep it from the lab: {}", describe_path(barred));
    };
    let link = route::get_link(socket, first).context("the lab interface is absent")?;
    if let Some(other) = links.find(|other| *other != first) {
        let other = route::get_link(socket, other)?.name;
        bail!(
            "lab_networks lie behind both {} and {other}; keep to one, or name it with \"interface\"",
            link.name
        );
    }
    ensure!(link.index != route::LOOPBACK, "the lab cannot be on the loopback interface");
    require_up(&link).map(|()| link)
}

#[cfg(test)]
impl LabInterface {
    /// 10.1.0.0/24 on the interface, and 10.2.0.0/24 behind 10.1.0.254, which is excluded.
    pub(in crate::network) fn example(mac: Option<route::Mac>) -> Self {
        let net = |text: &str| text.parse::<IpNet>().unwrap();
        let link = serde_json::json!({
            "index": 3, "name": "lab0", "mac": mac, "mtu": 1500, "is_up": true, "carrier_changes": 0, "is_operational": true
        });
        let path = |to, gateway: Option<&str>| Path {
            to: span(&net(to)),
            action: RouteAction::Forward(NextHop {
                link: 3,
                gateway: gateway.map(|it| it.parse().unwrap()),
                ..NextHop::default()
            }),
        };
        let reach = NetworkScope {
            networks: vec![net("10.1.0.0/24"), net("10.2.0.0/23")],
            exclude: vec![net("10.1.0.254/32")],
            tcp: Ports::parse("22,80").unwrap(),
            udp: Ports::all(),
            interface: None,
        };
        let paths = vec![path("10.1.0.0/24", None), path("10.2.0.0/24", Some("10.1.0.254"))];
        Self::from_interface(serde_json::from_value(link).unwrap(), paths, &[(3, net("10.1.0.1/24"))], &reach)
            .unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(addresses: &AddressSet) -> Vec<String> {
        addresses.spans().map(|to| format_span(&to)).collect()
    }

    #[test]
    fn targets_exclude_host_broadcast_and_unrouted_addresses() {
        let lab = LabInterface::example(None);
        assert_eq!(spans(&lab.targets), ["10.1.0.0", "10.1.0.2-10.1.0.253", "10.2.0.0/24"]);
        assert_eq!(
            lab.describe(),
            "lab0 (tunnel; MTU 1500) as 10.1.0.1: 10.1.0.0/24 directly; 10.2.0.0/24 via 10.1.0.254; \
             10.2.1.0/24 has no route here, and is denied"
        );
    }

    #[test]
    fn narrowing_never_widens_and_keeps_only_the_gateway_that_is_needed() {
        let narrowed = |text| {
            LabInterface::example(None)
                .narrowed_to(&labguard_policy::reach::parse_span(text).into_iter().collect())
        };
        assert_eq!(spans(&narrowed("10.1.0.7").neighbours), ["10.1.0.7"]);
        assert_eq!(spans(&narrowed("10.2.0.7").targets), ["10.2.0.7"]);
        assert_eq!(spans(&narrowed("10.2.0.7").neighbours), ["10.1.0.254", "10.2.0.7"]);
        assert!(narrowed("10.1.0.254").targets.is_empty() && narrowed("203.0.113.45").targets.is_empty());
    }
}
