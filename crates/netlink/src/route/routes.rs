//! Lists routes and routing rules, looks up the route for a packet, and adds routes.

use std::net::IpAddr;

use ipnet::IpNet;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::message::{
    Body, CREATE, DUMP, Message, REPLACE, find_attribute, get_family, parse_address, parse_address_of_family,
    parse_u32_ne, to_octets,
};
use crate::socket::Socket;

/// Routes and rules have headers of the same size, which start with the family and the two prefix lengths.
const HEADER_LENGTH: usize = 12;
const TYPE_OFFSET: usize = 7;

// These are from <linux/rtnetlink.h> and <linux/fib_rules.h>, and the libc crate lacks them.
const RTA_VIA: u16 = 18;
const RTA_ENCAP: u16 = 22;
const RTA_IP_PROTO: u16 = 27;
const RTA_SPORT: u16 = 28;
const RTA_DPORT: u16 = 29;
const RTAX_MTU: u16 = 2;
const RTM_F_FIB_MATCH: u32 = 0x2000;
const RTNH_F_ONLINK: u32 = 4;
const FRA_DST: u16 = 1;
const FRA_IP_PROTO: u16 = 22;
const FRA_SPORT_RANGE: u16 = 23;
const FRA_DPORT_RANGE: u16 = 24;

/// A route's settings, such as its MTU, in the kernel's own encoding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metrics(Vec<u8>);

impl Metrics {
    pub fn mtu(&self) -> Option<u32> {
        find_attribute(&self.0, RTAX_MTU).and_then(parse_u32_ne)
    }

    /// Keeps an MTU that is set already, since the kernel does so too.
    pub fn or_mtu(self, mtu: u32) -> Self {
        if self.mtu().is_some() { self } else { Self(Body(self.0).put_u32_ne(RTAX_MTU, mtu).0) }
    }
}

/// How a packet leaves the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NextHop {
    pub link: u32,
    pub gateway: Option<IpAddr>,
    pub source: Option<IpAddr>,
    pub metrics: Metrics,
}

/// A route that rejects or drops packets. The discriminant is its `RTN_*` type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(u8)]
pub enum RejectRoute {
    Blackhole = libc::RTN_BLACKHOLE,
    Unreachable = libc::RTN_UNREACHABLE,
    Prohibit = libc::RTN_PROHIBIT,
}

/// The traffic for which a routing rule is meant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RuleSelector {
    pub to: Option<IpNet>,
    pub has_source: bool,
    pub protocol: Option<u8>,
    /// The first port of each range.
    pub source_port: Option<u16>,
    pub destination_port: Option<u16>,
}

/// The parameters of a route lookup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteQuery {
    pub to: IpAddr,
    pub from: Option<IpAddr>,
    /// Only routes through this interface count.
    pub link: Option<u32>,
    pub protocol: Option<u8>,
    pub source_port: Option<u16>,
    pub destination_port: Option<u16>,
}

impl RouteQuery {
    pub fn to(to: IpAddr) -> Self {
        Self { to, from: None, link: None, protocol: None, source_port: None, destination_port: None }
    }
}

/// What the kernel would do with a packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RouteLookup {
    Unicast {
        hop: NextHop,
        /// The length of the matching route's prefix.
        prefix: u8,
        is_multipath: bool,
        /// The route encapsulates packets, or has a gateway of the other IP version.
        is_exotic: bool,
    },
    Rejected(RejectRoute),
    /// The address is the host's, or a broadcast address.
    Local,
    NoRoute,
}

fn parse_destination(message: &[u8], kind: u16) -> Option<IpNet> {
    let (header, rest) = message.split_at_checked(HEADER_LENGTH)?;
    IpNet::new(parse_address_of_family(header[0], find_attribute(rest, kind).unwrap_or(&[0; 16]))?, header[1])
        .ok()
}

fn build_dump_request(kind: u16) -> Message {
    Message { kind, flags: DUMP, body: Body::with_header(&[0; HEADER_LENGTH]) }
}

/// The destination of every route in every table, with its interface if it is an ordinary route through one.
pub fn list_routes(socket: &Socket) -> nix::Result<Vec<(IpNet, Option<u32>)>> {
    socket.request(build_dump_request(libc::RTM_GETROUTE), |reply| {
        let to = parse_destination(reply, libc::RTA_DST)?;
        let link = find_attribute(&reply[HEADER_LENGTH..], libc::RTA_OIF).and_then(parse_u32_ne);
        Some((to, link.filter(|_| reply[TYPE_OFFSET] == libc::RTN_UNICAST)))
    })
}

/// What each routing rule selects.
pub fn list_rule_selectors(socket: &Socket) -> nix::Result<Vec<RuleSelector>> {
    let found = socket.request(build_dump_request(libc::RTM_GETRULE), |reply| {
        let (header, rest) = reply.split_at_checked(HEADER_LENGTH)?;
        let port = |kind| find_attribute(rest, kind)?.first_chunk().map(|port| u16::from_ne_bytes(*port));
        Some(RuleSelector {
            to: parse_destination(reply, FRA_DST),
            has_source: header[2] > 0,
            protocol: find_attribute(rest, FRA_IP_PROTO).and_then(|protocol| protocol.first().copied()),
            source_port: port(FRA_SPORT_RANGE),
            destination_port: port(FRA_DPORT_RANGE),
        })
    });
    // A kernel that is built without rules has none.
    if found == Err(Errno::EOPNOTSUPP) { Ok(Vec::new()) } else { found }
}

/// Equivalent to `ip route get`. No packet is sent.
pub fn look_up_route(socket: &Socket, query: &RouteQuery) -> nix::Result<RouteLookup> {
    let request = |flags: u32| {
        let bits = IpNet::from(query.to).prefix_len();
        let header =
            [[get_family(query.to), bits, query.from.map_or(0, |_| bits), 0], [0; 4], flags.to_ne_bytes()];
        let attributes = [
            (libc::RTA_DST, Some(to_octets(query.to))),
            (libc::RTA_SRC, query.from.map(to_octets)),
            (libc::RTA_OIF, query.link.map(|link| link.to_ne_bytes().to_vec())),
            (RTA_IP_PROTO, query.protocol.map(|protocol| vec![protocol])),
            (RTA_SPORT, query.source_port.map(|port| port.to_be_bytes().to_vec())),
            (RTA_DPORT, query.destination_port.map(|port| port.to_be_bytes().to_vec())),
        ];
        let body = add_optional_attributes(Body::with_header(header.as_flattened()), attributes);
        let replies = socket.request(Message { kind: libc::RTM_GETROUTE, flags: 0, body }, |reply| {
            (reply.len() >= HEADER_LENGTH).then(|| reply.to_vec())
        });
        replies?.pop().ok_or(Errno::ENODATA)
    };
    // The first reply has the chosen next hop and source address. The second is the route as it was entered,
    // without what the kernel has since cached for this one address.
    let (chosen, route) = match request(0).and_then(|chosen| Ok((chosen, request(RTM_F_FIB_MATCH)?))) {
        Err(Errno::ENETUNREACH) => return Ok(RouteLookup::NoRoute),
        Err(Errno::EHOSTUNREACH) => return Ok(RouteLookup::Rejected(RejectRoute::Unreachable)),
        Err(Errno::EACCES) => return Ok(RouteLookup::Rejected(RejectRoute::Prohibit)),
        Err(Errno::EINVAL) => return Ok(RouteLookup::Rejected(RejectRoute::Blackhole)),
        replies => replies?,
    };
    if chosen[TYPE_OFFSET] != libc::RTN_UNICAST {
        return Ok(RouteLookup::Local);
    }
    let (prefix, chosen, route) = (route[1], &chosen[HEADER_LENGTH..], &route[HEADER_LENGTH..]);
    Ok(RouteLookup::Unicast {
        hop: NextHop {
            link: find_attribute(chosen, libc::RTA_OIF).and_then(parse_u32_ne).ok_or(Errno::ENODATA)?,
            gateway: find_attribute(chosen, libc::RTA_GATEWAY).and_then(parse_address),
            source: query.from.or_else(|| find_attribute(chosen, libc::RTA_PREFSRC).and_then(parse_address)),
            metrics: Metrics(find_attribute(route, libc::RTA_METRICS).unwrap_or_default().to_vec()),
        },
        prefix,
        is_multipath: find_attribute(route, libc::RTA_MULTIPATH).is_some(),
        is_exotic: [RTA_VIA, RTA_ENCAP]
            .iter()
            .any(|kind| find_attribute(chosen, *kind).or(find_attribute(route, *kind)).is_some()),
    })
}

fn add_optional_attributes(body: Body, attributes: impl IntoIterator<Item = (u16, Option<Vec<u8>>)>) -> Body {
    let present = attributes.into_iter().filter_map(|(kind, value)| Some((kind, value?)));
    present.fold(body, |body, (kind, value)| body.put_bytes(kind, &value))
}

fn build_route_body(to: IpNet, scope: u8, kind: u8, flags: u32, priority: u32) -> Body {
    let header = [
        [get_family(to.addr()), to.prefix_len(), 0, 0],
        [libc::RT_TABLE_MAIN, libc::RTPROT_STATIC, scope, kind],
        flags.to_ne_bytes(),
    ];
    Body::with_header(header.as_flattened())
        .put_bytes(libc::RTA_DST, &to_octets(to.addr()))
        .put_u32_ne(libc::RTA_PRIORITY, priority)
}

/// Of two routes to one network, the one with the lower `priority` is used.
pub fn add_route(to: IpNet, hop: &NextHop, priority: u32) -> Message {
    let (scope, flags) = match hop.gateway {
        None => (libc::RT_SCOPE_LINK, 0),
        Some(_) => (libc::RT_SCOPE_UNIVERSE, RTNH_F_ONLINK),
    };
    let attributes = [
        (libc::RTA_GATEWAY, hop.gateway.map(to_octets)),
        (libc::RTA_PREFSRC, hop.source.map(to_octets)),
        (libc::RTA_METRICS, Some(hop.metrics.0.clone()).filter(|metrics| !metrics.is_empty())),
    ];
    let body =
        build_route_body(to, scope, libc::RTN_UNICAST, flags, priority).put_u32_ne(libc::RTA_OIF, hop.link);
    Message {
        kind: libc::RTM_NEWROUTE,
        flags: CREATE | REPLACE,
        body: add_optional_attributes(body, attributes),
    }
}

pub fn add_reject_route(to: IpNet, barrier: RejectRoute, priority: u32) -> Message {
    let body = build_route_body(to, libc::RT_SCOPE_UNIVERSE, barrier as u8, 0, priority);
    Message { kind: libc::RTM_NEWROUTE, flags: CREATE | REPLACE, body }
}
