//! Finds interfaces, and creates veth pairs.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::socket::{setsockopt, sockopt};
use serde::{Deserialize, Serialize};

use crate::message::{Body, CREATE, EXCLUSIVE, Message, find_attribute, parse_string, parse_u32_ne};
use crate::socket::Socket;

pub const LOOPBACK: u32 = 1;
const LINK_HEADER_LENGTH: usize = 16;
const VETH_PEER: u16 = 1;

pub type Mac = [u8; 6];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// None for an interface without Ethernet framing, such as a tunnel.
    pub mac: Option<Mac>,
    /// The driver of a virtual interface, such as `tun` or `wireguard`.
    pub kind: Option<String>,
    pub mtu: u32,
    /// Whether the interface is up and has a carrier.
    pub is_up: bool,
    /// The number of carrier state changes.
    pub carrier_changes: u32,
    /// Whether the operational state is `IF_OPER_UP`, which follows the carrier up to a second later.
    is_operational: bool,
}

/// One end of a veth pair.
pub struct VethEnd<'a> {
    pub index: u32,
    pub name: &'a str,
    pub mac: Option<Mac>,
    pub mtu: u32,
    pub arp: bool,
}

/// The header of a message that sets `flags`, and leaves the others unchanged.
fn build_link_header(index: u32, flags: i32) -> Body {
    build_masked_link_header(index, flags, flags)
}

fn build_masked_link_header(index: u32, flags: i32, mask: i32) -> Body {
    Body::with_header([[0; 4], index.to_ne_bytes(), flags.to_ne_bytes(), mask.to_ne_bytes()].as_flattened())
}

fn parse_link(message: &[u8]) -> Option<Link> {
    let (header, rest) = message.split_at_checked(LINK_HEADER_LENGTH)?;
    let is_ethernet = u16::from_ne_bytes([header[2], header[3]]) == libc::ARPHRD_ETHER;
    let up = (libc::IFF_UP | libc::IFF_LOWER_UP).cast_unsigned();
    Some(Link {
        index: parse_u32_ne(&header[4..])?,
        name: parse_string(find_attribute(rest, libc::IFLA_IFNAME)?),
        mac: find_attribute(rest, libc::IFLA_ADDRESS)
            .and_then(|mac| mac.try_into().ok())
            .filter(|_| is_ethernet),
        kind: find_attribute(rest, libc::IFLA_LINKINFO)
            .and_then(|info| find_attribute(info, libc::IFLA_INFO_KIND))
            .map(parse_string),
        mtu: parse_u32_ne(find_attribute(rest, libc::IFLA_MTU)?)?,
        is_up: parse_u32_ne(&header[8..])? & up == up,
        carrier_changes: find_attribute(rest, libc::IFLA_CARRIER_CHANGES).and_then(parse_u32_ne).unwrap_or(0),
        is_operational: find_attribute(rest, libc::IFLA_OPERSTATE) == Some(&[libc::IF_OPER_UP as u8]),
    })
}

fn request_link(socket: &Socket, body: Body) -> nix::Result<Link> {
    const SKIP_STATISTICS: u32 = 1 << 3;
    let body = body.put_u32_ne(libc::IFLA_EXT_MASK, SKIP_STATISTICS);
    socket
        .request(Message { kind: libc::RTM_GETLINK, flags: 0, body }, parse_link)?
        .pop()
        .ok_or(Errno::ENODEV)
}

/// A socket that is notified of each change to an interface.
pub struct LinkEvents(Socket);

impl LinkEvents {
    pub fn subscribe() -> nix::Result<Self> {
        const RECEIVE_BUFFER_BYTES: usize = 4 << 20;
        let socket = Socket::open(libc::NETLINK_ROUTE)?.bind(0, libc::RTMGRP_LINK.cast_unsigned())?;
        // Every sandbox's interface generates events too. A buffer of this size requires CAP_NET_ADMIN on the
        // host.
        let _ = setsockopt(&socket, sockopt::RcvBufForce, &RECEIVE_BUFFER_BYTES);
        Ok(Self(socket))
    }

    /// Whether the interface has been down at some time since the last call.
    pub fn went_down(&self, index: u32) -> nix::Result<bool> {
        let mut went_down = false;
        loop {
            let read = self.0.drain(|kind, body| {
                went_down |= kind == libc::RTM_NEWLINK
                    && parse_link(body).is_some_and(|link| link.index == index && !link.is_up);
            });
            // After an overflow, the events that did fit are still queued.
            if read != Err(Errno::ENOBUFS) {
                return read.map(|()| went_down);
            }
        }
    }
}

pub fn get_link(socket: &Socket, index: u32) -> nix::Result<Link> {
    request_link(socket, build_link_header(index, 0))
}

pub fn get_link_by_name(socket: &Socket, name: &str) -> nix::Result<Link> {
    if name.len() >= libc::IFNAMSIZ {
        return Err(Errno::ENODEV);
    }
    request_link(socket, build_link_header(0, 0).put_string(libc::IFLA_IFNAME, name))
}

/// The end of a veth pair that came up first starts to send only a moment after the second does.
pub fn wait_until_operational(socket: &Socket, index: u32) -> nix::Result<()> {
    let start = Instant::now();
    while !get_link(socket, index)?.is_operational {
        if start.elapsed() > Duration::from_secs(10) {
            return Err(Errno::ETIMEDOUT);
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    Ok(())
}

/// A veth pair, both ends down, whose `far` end is in `namespace`.
pub fn add_veth(near: &VethEnd, far: &VethEnd, namespace: BorrowedFd) -> Message {
    let describe = |body: Body, end: &VethEnd| {
        let body = body
            .put_raw(&build_link_header(end.index, if end.arp { 0 } else { libc::IFF_NOARP }).0)
            .put_string(libc::IFLA_IFNAME, end.name)
            .put_u32_ne(libc::IFLA_MTU, end.mtu)
            // Otherwise newer kernels create a queue for every processor, and then remove them slowly.
            .put_u32_ne(libc::IFLA_NUM_TX_QUEUES, 1)
            .put_u32_ne(libc::IFLA_NUM_RX_QUEUES, 1);
        end.mac.iter().fold(body, |body, mac| body.put_bytes(libc::IFLA_ADDRESS, mac))
    };
    let peer =
        |body| describe(body, far).put_u32_ne(libc::IFLA_NET_NS_FD, namespace.as_raw_fd().cast_unsigned());
    let body = describe(Body::with_header(&[]), near).put_nested(libc::IFLA_LINKINFO, |info| {
        info.put_string(libc::IFLA_INFO_KIND, "veth")
            .put_nested(libc::IFLA_INFO_DATA, |data| data.put_attribute(VETH_PEER, peer))
    });
    Message { kind: libc::RTM_NEWLINK, flags: CREATE | EXCLUSIVE, body }
}

pub fn bring_up(index: u32) -> Message {
    Message { kind: libc::RTM_SETLINK, flags: 0, body: build_link_header(index, libc::IFF_UP) }
}

/// Brings an interface down, and puts it in a group.
pub fn set_down_in_group(index: u32, group: u32) -> Message {
    let body = build_masked_link_header(index, 0, libc::IFF_UP).put_u32_ne(libc::IFLA_GROUP, group);
    Message { kind: libc::RTM_SETLINK, flags: 0, body }
}

/// Deletes every interface of a group, in about the time that one takes.
pub fn delete_group(group: u32) -> Message {
    Message {
        kind: libc::RTM_DELLINK,
        flags: 0,
        body: build_link_header(0, 0).put_u32_ne(libc::IFLA_GROUP, group),
    }
}

/// Stops an interface from generating a link-local IPv6 address when it comes up.
pub fn disable_address_generation(index: u32) -> Message {
    const GENERATION_MODE: u16 = 8;
    const NONE: u8 = 1;
    let ipv6 =
        |spec: Body| spec.put_nested(libc::AF_INET6 as u16, |ipv6| ipv6.put_bytes(GENERATION_MODE, &[NONE]));
    Message {
        kind: libc::RTM_SETLINK,
        flags: 0,
        body: build_link_header(index, 0).put_nested(libc::IFLA_AF_SPEC, ipv6),
    }
}
