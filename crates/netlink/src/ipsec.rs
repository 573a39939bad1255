//! The IPsec policies for outgoing packets. The layouts are those of <linux/xfrm.h>.

use ipnet::IpNet;
use nix::errno::Errno;

use super::message::{Body, DUMP, Message, find_attribute, parse_address_of_family, parse_u32_ne};
use super::socket::Socket;

const XFRM_MSG_GETPOLICY: u16 = 0x15;
const XFRMGRP_POLICY: u32 = 8;
const XFRM_POLICY_OUT: u8 = 1;
const XFRM_POLICY_ALLOW: u8 = 0;
const XFRMA_TMPL: u16 = 5;
const XFRMA_MARK: u16 = 21;
const XFRMA_IF_ID: u16 = 31;

/// Where each field of `struct xfrm_userpolicy_info` starts.
mod offset {
    pub const DESTINATION: usize = 0;
    pub const SOURCE: usize = 16;
    pub const PORTS: usize = 32;
    pub const FAMILY: usize = 40;
    pub const DESTINATION_PREFIX: usize = 42;
    pub const SOURCE_PREFIX: usize = 43;
    pub const PROTOCOL: usize = 44;
    pub const LINK: usize = 48;
    pub const PRIORITY: usize = 152;
    pub const DIRECTION: usize = 160;
    pub const ACTION: usize = 161;
    pub const END: usize = 168;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub from: IpNet,
    pub to: IpNet,
    pub link: Option<u32>,
    /// Whether the policy is for some protocols or ports only.
    pub is_partial: bool,
    /// Whether the policy passes packets unchanged, instead of encrypting or blocking them.
    pub is_bypass: bool,
    /// A lower value takes precedence.
    pub priority: u32,
}

/// Returns `None` on a kernel without IPsec.
fn open() -> nix::Result<Option<Socket>> {
    match Socket::open(libc::NETLINK_XFRM) {
        Err(Errno::EPROTONOSUPPORT) => Ok(None),
        socket => socket.map(Some),
    }
}

/// A socket that is notified of each change to a policy.
pub fn subscribe_to_changes() -> nix::Result<Option<Socket>> {
    open()?.map(|socket| socket.bind(0, XFRMGRP_POLICY)).transpose()
}

/// The policies that apply to an ordinary program's packets. Listing them requires CAP_NET_ADMIN.
pub fn list_policies() -> nix::Result<Vec<Policy>> {
    let Some(socket) = open()? else { return Ok(Vec::new()) };
    socket.request(Message { kind: XFRM_MSG_GETPOLICY, flags: DUMP, body: Body::with_header(&[]) }, |reply| {
        let (info, rest) = reply.split_at_checked(offset::END)?;
        // Such a policy belongs to an IPsec interface, or to marked packets, and routes decide about those.
        let is_set = |kind| find_attribute(rest, kind).and_then(parse_u32_ne).is_some_and(|value| value != 0);
        if info[offset::DIRECTION] != XFRM_POLICY_OUT || is_set(XFRMA_MARK) || is_set(XFRMA_IF_ID) {
            return None;
        }
        let family = u16::from_ne_bytes(*info[offset::FAMILY..].first_chunk()?) as u8;
        let network = |address_offset: usize, prefix: usize| {
            IpNet::new(parse_address_of_family(family, &info[address_offset..])?, info[prefix]).ok()
        };
        Some(Policy {
            from: network(offset::SOURCE, offset::SOURCE_PREFIX)?,
            to: network(offset::DESTINATION, offset::DESTINATION_PREFIX)?,
            link: parse_u32_ne(&info[offset::LINK..]).filter(|link| *link != 0),
            is_partial: info[offset::PROTOCOL] != 0 || info[offset::PORTS..offset::FAMILY] != [0; 8],
            is_bypass: info[offset::ACTION] == XFRM_POLICY_ALLOW
                && find_attribute(rest, XFRMA_TMPL).is_none(),
            priority: parse_u32_ne(&info[offset::PRIORITY..])?,
        })
    })
}
