//! Determines the route to each of the lab's addresses, by looking up one address in every range that the
//! kernel's routes and rules treat identically.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use labguard_netlink::ipsec::Policy;
use labguard_netlink::route::{NextHop, RejectRoute, RouteLookup, RouteQuery, RuleSelector};
use labguard_policy::reach::{AddressSet, Span, span, span_to_networks};
use serde::{Deserialize, Serialize};

/// VPNs take over the default route with two halves. A route this wide says nothing about a lab.
pub const MAX_DEFAULT_ROUTE_PREFIX: u8 = 7;
/// A multipath route picks its next hop by address, so up to this many of its addresses are looked up
/// individually.
const MAX_MULTIPATH_LOOKUPS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RouteAction {
    Forward(NextHop),
    Barred(RejectRoute),
}

/// A range of the lab's addresses with the same route action.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Path {
    pub to: Span,
    pub action: RouteAction,
}

impl Path {
    pub fn hop(&self) -> Option<&NextHop> {
        match &self.action {
            RouteAction::Forward(hop) => Some(hop),
            RouteAction::Barred(_) => None,
        }
    }
}

/// The host's routing.
pub struct Routing<'a> {
    /// The destination of every route, in whichever table.
    pub prefixes: Vec<IpNet>,
    pub selectors: Vec<RuleSelector>,
    /// The interface that the scope names.
    pub named_link: Option<u32>,
    pub look_up: &'a dyn Fn(&RouteQuery) -> nix::Result<RouteLookup>,
}

impl Routing<'_> {
    /// The paths in order. They leave out the addresses that have no route, or only a default one.
    pub fn paths_to(&self, networks: &[IpNet]) -> Result<Vec<Path>> {
        let mut paths: Vec<Path> = Vec::new();
        for network in IpNet::aggregate(&networks.to_vec()) {
            // The host's own addresses are merged into the adjacent path, so that they do not split it.
            let (mut is_joined, mut local_since) = (false, None);
            for (to, answer) in self.look_up_network(network)? {
                let action = match answer {
                    RouteLookup::Local => {
                        match paths.last_mut().filter(|_| is_joined) {
                            Some(last) => last.to = *last.to.start()..=*to.end(),
                            None => local_since = local_since.or(Some(*to.start())),
                        }
                        continue;
                    }
                    RouteLookup::Unicast { hop, prefix, is_exotic, .. }
                        if self.is_lab_route(&hop, prefix) =>
                    {
                        ensure!(
                            !is_exotic,
                            "the route to {} wraps packets in another header or has a gateway of the other IP \
                             version, which a sandbox cannot do",
                            to.start()
                        );
                        Some(RouteAction::Forward(hop))
                    }
                    RouteLookup::Rejected(barrier) => Some(RouteAction::Barred(barrier)),
                    RouteLookup::Unicast { .. } | RouteLookup::NoRoute => None,
                };
                let (first, last) = (local_since.take().unwrap_or(*to.start()), *to.end());
                let previous = paths.last_mut().filter(|_| is_joined);
                is_joined = action.is_some();
                match (previous, action) {
                    (Some(previous), Some(action)) if previous.action == action => {
                        previous.to = *previous.to.start()..=last
                    }
                    (_, action) => paths.extend(action.map(|action| Path { to: first..=last, action })),
                }
            }
        }
        Ok(paths)
    }

    fn is_lab_route(&self, hop: &NextHop, prefix: u8) -> bool {
        self.named_link.map_or(prefix > MAX_DEFAULT_ROUTE_PREFIX, |named| named == hop.link)
    }

    fn look_up_network(&self, network: IpNet) -> Result<Vec<(Span, RouteLookup)>> {
        let mut answers = Vec::new();
        for range in self.split_into_ranges(network) {
            let answer = self.look_up_address(get_midpoint(&range))?;
            let is_multipath = matches!(answer, RouteLookup::Unicast { is_multipath: true, .. });
            let addresses =
                std::iter::successors(Some(*range.start()), |address| offset_address(*address, 1));
            let addresses = addresses.take_while(|address| range.contains(address));
            if is_multipath && addresses.clone().nth(MAX_MULTIPATH_LOOKUPS).is_none() {
                for address in addresses {
                    answers.push((address..=address, self.look_up_address(address)?));
                }
            } else {
                answers.push((range, answer));
            }
        }
        Ok(answers)
    }

    /// Splits a network wherever a route or a rule starts or ends.
    fn split_into_ranges(&self, network: IpNet) -> Vec<Span> {
        let whole = span(&network);
        let prefixes = self.prefixes.iter().copied().chain(self.selectors.iter().filter_map(|rule| rule.to));
        let edges = prefixes
            .flat_map(|prefix| [Some(prefix.network()), offset_address(prefix.broadcast(), 1)])
            .flatten();
        let starts: BTreeSet<_> = edges.filter(|edge| whole.contains(edge)).chain([*whole.start()]).collect();
        let ends = starts.iter().skip(1).filter_map(|next| offset_address(*next, -1)).chain([*whole.end()]);
        starts.iter().zip(ends).map(|(first, last)| *first..=last).collect()
    }

    fn look_up_address(&self, to: IpAddr) -> Result<RouteLookup> {
        let answer = self.look_up_like_connect(RouteQuery::to(to))?;
        for rule in self.selectors.iter().filter(|rule| rule.to.is_some_and(|network| network.contains(&to)))
        {
            let RuleSelector { protocol, source_port, destination_port, .. } = *rule;
            // The kernel supports lookups only for the protocols that a sandbox can send.
            let icmp = if to.is_ipv4() { libc::IPPROTO_ICMP } else { libc::IPPROTO_ICMPV6 };
            let can_send =
                protocol.is_none_or(|it| [libc::IPPROTO_TCP, libc::IPPROTO_UDP, icmp].contains(&it.into()));
            let selected = RouteQuery { protocol, source_port, destination_port, ..RouteQuery::to(to) };
            ensure!(
                selected == RouteQuery::to(to)
                    || !can_send
                    || get_route_action(&self.look_up_like_connect(selected)?) == get_route_action(&answer),
                "a routing rule sends some protocols or ports of {to} another way, which a sandbox cannot do; \
                 see `ip rule`"
            );
        }
        Ok(answer)
    }

    fn look_up_like_connect(&self, mut query: RouteQuery) -> Result<RouteLookup> {
        let look_up = |query: &RouteQuery| {
            (self.look_up)(query).with_context(|| format!("cannot look up the route to {}", query.to))
        };
        let mut answer = look_up(&query)?;
        if matches!(&answer, RouteLookup::Unicast { hop, .. } if self.named_link.is_some_and(|named| named != hop.link))
        {
            query.link = self.named_link;
            answer = Some(look_up(&query)?)
                .filter(|it| matches!(it, RouteLookup::Unicast { .. }))
                .unwrap_or(RouteLookup::NoRoute);
        }
        match &answer {
            // An IPv4 connection is routed again once it has its source address, and a rule may select on
            // that.
            RouteLookup::Unicast { hop, .. }
                if query.to.is_ipv4() && self.selectors.iter().any(|rule| rule.has_source) =>
            {
                look_up(&RouteQuery { from: hop.source, ..query })
            }
            _ => Ok(answer),
        }
    }
}

/// The action of a lookup result, without the route that produced it.
fn get_route_action(answer: &RouteLookup) -> Option<RouteAction> {
    match answer {
        RouteLookup::Unicast { hop, .. } => Some(RouteAction::Forward(hop.clone())),
        RouteLookup::Rejected(barrier) => Some(RouteAction::Barred(*barrier)),
        RouteLookup::Local | RouteLookup::NoRoute => None,
    }
}

fn offset_address(address: IpAddr, delta: i8) -> Option<IpAddr> {
    Some(match address {
        IpAddr::V4(address) => IpAddr::V4(address.to_bits().checked_add_signed(delta.into())?.into()),
        IpAddr::V6(address) => IpAddr::V6(address.to_bits().checked_add_signed(delta.into())?.into()),
    })
}

/// The kernel treats some addresses at the ends of a network specially, such as 0.0.0.0.
fn get_midpoint(range: &Span) -> IpAddr {
    match (*range.start(), *range.end()) {
        (IpAddr::V4(first), IpAddr::V4(last)) => IpAddr::V4(first.to_bits().midpoint(last.to_bits()).into()),
        (IpAddr::V6(first), IpAddr::V6(last)) => IpAddr::V6(first.to_bits().midpoint(last.to_bits()).into()),
        (first, _) => first,
    }
}

/// A network among `targets` for which the host's own packets would be encrypted or blocked.
pub fn find_ipsec_covered_network(
    mut policies: Vec<Policy>,
    link: u32,
    own: &[IpNet],
    targets: &AddressSet,
) -> Option<IpNet> {
    policies.retain(|policy| {
        policy.link.is_none_or(|only| only == link) && own.iter().any(|own| policy.from.contains(&own.addr()))
    });
    policies.sort_by_key(|policy| (policy.priority, policy.is_bypass));
    let mut undecided = targets.clone();
    for policy in policies {
        let covered = undecided.intersection(&AddressSet::from_iter([span(&policy.to)]));
        let mut covered = covered.spans().filter(|span| policy.to.contains(span.start()));
        if !policy.is_bypass {
            if let Some(first) = covered.next() {
                return span_to_networks(&first).into_iter().min_by_key(IpNet::prefix_len);
            }
        } else if !policy.is_partial {
            covered.for_each(|span| undecided.remove(&span));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAB: u32 = 3;
    const UPLINK: u32 = 2;

    fn net(text: &str) -> IpNet {
        text.parse().unwrap()
    }

    fn unicast_route(link: u32, gateway: Option<&str>, prefix: u8) -> RouteLookup {
        let hop = NextHop { link, gateway: gateway.map(|it| it.parse().unwrap()), ..NextHop::default() };
        RouteLookup::Unicast { hop, prefix, is_multipath: false, is_exotic: false }
    }

    /// The paths to 10.1.0.0/24, given the prefixes that exist and the kernel's lookup results.
    fn format_paths(
        prefixes: &[&str],
        selectors: &[RuleSelector],
        named_link: Option<u32>,
        kernel: impl Fn(&RouteQuery) -> RouteLookup,
    ) -> Result<Vec<String>> {
        let prefixes = prefixes.iter().map(|text| net(text)).collect();
        let routing = Routing {
            prefixes,
            selectors: selectors.into(),
            named_link,
            look_up: &|query| Ok(kernel(query)),
        };
        let text = |path: &Path| match &path.action {
            RouteAction::Forward(hop) => format!("{:?} link {} via {:?}", path.to, hop.link, hop.gateway),
            RouteAction::Barred(barrier) => format!("{:?} {barrier:?}", path.to),
        };
        Ok(routing.paths_to(&[net("10.1.0.0/24")])?.iter().map(text).collect())
    }

    fn is_in(query: &RouteQuery, network: &str) -> bool {
        net(network).contains(&query.to)
    }

    #[test]
    fn own_addresses_and_unused_routes_yield_one_path() {
        let prefixes = [
            "0.0.0.0/0",
            "10.1.0.0/24",
            "10.1.0.0/32",
            "10.1.0.9/32",
            "10.1.0.128/25",
            "10.1.0.255/32",
            "::/0",
        ];
        let kernel = |query: &RouteQuery| match ["10.1.0.0/32", "10.1.0.9/32", "10.1.0.255/32"]
            .iter()
            .any(|it| is_in(query, it))
        {
            true => RouteLookup::Local,
            false => unicast_route(LAB, None, 24),
        };
        assert_eq!(
            format_paths(&prefixes, &[], None, kernel).unwrap(),
            ["10.1.0.0..=10.1.0.255 link 3 via None"]
        );
    }

    #[test]
    fn reject_and_gateway_routes_get_separate_paths_and_the_default_route_none() {
        let kernel = |query: &RouteQuery| match query {
            _ if is_in(query, "10.1.0.5/32") => RouteLookup::Rejected(RejectRoute::Prohibit),
            _ if is_in(query, "10.1.0.0/26") => unicast_route(LAB, None, 26),
            _ if is_in(query, "10.1.0.128/25") => unicast_route(LAB, Some("10.1.0.2"), 25),
            _ => unicast_route(UPLINK, Some("192.0.2.1"), 1),
        };
        assert_eq!(
            format_paths(&["10.1.0.5/32", "10.1.0.0/26", "10.1.0.128/25"], &[], None, kernel).unwrap(),
            [
                "10.1.0.0..=10.1.0.4 link 3 via None",
                "10.1.0.5..=10.1.0.5 Prohibit",
                "10.1.0.6..=10.1.0.63 link 3 via None",
                "10.1.0.128..=10.1.0.255 link 3 via Some(10.1.0.2)"
            ]
        );
    }

    #[test]
    fn named_interface_uses_only_its_own_default_route() {
        let kernel = |query: &RouteQuery| match query.link {
            Some(LAB) => unicast_route(LAB, Some("10.9.0.2"), 0),
            Some(_) => RouteLookup::Rejected(RejectRoute::Unreachable),
            None => unicast_route(UPLINK, None, 24),
        };
        assert_eq!(
            format_paths(&[], &[], Some(LAB), kernel).unwrap(),
            ["10.1.0.0..=10.1.0.255 link 3 via Some(10.9.0.2)"]
        );
        assert!(format_paths(&[], &[], Some(9), kernel).unwrap().is_empty());
    }

    #[test]
    fn each_address_of_a_multipath_route_keeps_the_kernels_choice() {
        let kernel = |query: &RouteQuery| {
            let gateway =
                Some(if is_in(query, "10.1.0.0/30") { "10.9.0.2" } else { "10.9.0.3" }.parse().unwrap());
            RouteLookup::Unicast {
                hop: NextHop { link: LAB, gateway, ..NextHop::default() },
                prefix: 24,
                is_multipath: true,
                is_exotic: false,
            }
        };
        assert_eq!(
            format_paths(&[], &[], None, kernel).unwrap(),
            [
                "10.1.0.0..=10.1.0.3 link 3 via Some(10.9.0.2)",
                "10.1.0.4..=10.1.0.255 link 3 via Some(10.9.0.3)"
            ]
        );
    }

    #[test]
    fn port_rule_is_rejected_only_if_it_changes_the_route() {
        let rule = [RuleSelector {
            to: Some(net("0.0.0.0/0")),
            destination_port: Some(80),
            ..RuleSelector::default()
        }];
        let diverted = |query: &RouteQuery| {
            unicast_route(if query.destination_port == Some(80) { UPLINK } else { LAB }, None, 24)
        };
        assert!(format_paths(&[], &rule, None, diverted).unwrap_err().to_string().contains("ip rule"));
        assert_eq!(format_paths(&[], &rule, None, |_| unicast_route(LAB, None, 24)).unwrap().len(), 1);
    }

    #[test]
    fn ipsec_applies_unless_a_higher_priority_policy_fully_bypasses_it() {
        let policy = |to, is_bypass, is_partial, priority| Policy {
            from: net("0.0.0.0/0"),
            to: net(to),
            link: None,
            is_partial,
            is_bypass,
            priority,
        };
        let targets = AddressSet::from_iter([span(&net("10.1.0.0/24"))]);
        let covered = |policies: &[Policy]| {
            find_ipsec_covered_network(policies.into(), LAB, &[net("10.1.0.9/24")], &targets)
        };
        let everything = policy("0.0.0.0/0", false, false, 9);
        assert_eq!(covered(&[policy("10.2.0.0/16", false, false, 1)]), None);
        assert_eq!(covered(&[everything.clone(), policy("10.1.0.0/24", true, false, 1)]), None);
        assert_eq!(
            covered(&[everything.clone(), policy("10.1.0.0/25", true, false, 1)]),
            Some(net("10.1.0.128/25"))
        );
        assert_eq!(
            covered(&[everything.clone(), policy("10.1.0.0/24", true, true, 1)]),
            Some(net("10.1.0.0/24"))
        );
        assert_eq!(covered(&[Policy { from: net("172.16.0.1/32"), ..everything }]), None);
    }
}
