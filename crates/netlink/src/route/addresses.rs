//! The host's addresses, and the MAC addresses of its neighbours.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::links::Mac;
use crate::message::{
    Body, CREATE, DUMP, Message, REPLACE, find_attribute, get_family, parse_address, parse_u32_ne, to_octets,
};
use crate::socket::Socket;

const ADDRESS_HEADER_LENGTH: usize = 8;
const NEIGHBOUR_HEADER_LENGTH: usize = 12;

/// Every address, with the index of its interface.
pub fn list_addresses(socket: &Socket) -> nix::Result<Vec<(u32, IpNet)>> {
    let request = Message {
        kind: libc::RTM_GETADDR,
        flags: DUMP,
        body: Body::with_header(&[0; ADDRESS_HEADER_LENGTH]),
    };
    socket.request(request, |reply| {
        let (header, rest) = reply.split_at_checked(ADDRESS_HEADER_LENGTH)?;
        // On a point-to-point interface, IFA_ADDRESS is the peer's address.
        let own =
            find_attribute(rest, libc::IFA_LOCAL).or_else(|| find_attribute(rest, libc::IFA_ADDRESS))?;
        Some((parse_u32_ne(&header[4..])?, IpNet::new(parse_address(own)?, header[1]).ok()?))
    })
}

/// Adds an address that is usable at once, without duplicate detection.
pub fn add_address(index: u32, own: IpNet) -> Message {
    new_address(index, own, libc::IFA_F_NODAD)
}

/// Like [`add_address`], but adds no prefix route.
pub fn add_unrouted_address(index: u32, own: IpNet) -> Message {
    new_address(index, own, libc::IFA_F_NODAD | libc::IFA_F_NOPREFIXROUTE)
}

fn new_address(index: u32, own: IpNet, flags: u32) -> Message {
    let header = [[get_family(own.addr()), own.prefix_len(), 0, 0], index.to_ne_bytes()];
    let body = Body::with_header(header.as_flattened())
        .put_bytes(libc::IFA_LOCAL, &to_octets(own.addr()))
        .put_u32_ne(libc::IFA_FLAGS, flags);
    Message { kind: libc::RTM_NEWADDR, flags: CREATE | REPLACE, body }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Neighbour {
    pub address: IpAddr,
    pub mac: Mac,
    /// Whether the operator set this entry, so that the neighbour is never resolved.
    pub is_permanent: bool,
}

/// Passes the state and the attributes of each of an interface's neighbour entries to `read`.
fn dump_neighbours<T>(
    socket: &Socket,
    index: u32,
    read: impl Fn(u16, &[u8]) -> Option<T>,
) -> nix::Result<Vec<T>> {
    let body = Body::with_header(&[0; NEIGHBOUR_HEADER_LENGTH]).put_u32_ne(libc::NDA_IFINDEX, index);
    socket.request(Message { kind: libc::RTM_GETNEIGH, flags: DUMP, body }, |reply| {
        let (header, rest) = reply.split_at_checked(NEIGHBOUR_HEADER_LENGTH)?;
        (parse_u32_ne(&header[4..])? == index)
            .then(|| read(u16::from_ne_bytes([header[8], header[9]]), rest))?
    })
}

/// The neighbours on an interface whose MAC address is known.
pub fn list_neighbours(socket: &Socket, index: u32) -> nix::Result<Vec<Neighbour>> {
    dump_neighbours(socket, index, |state, rest| {
        Some(Neighbour {
            address: parse_address(find_attribute(rest, libc::NDA_DST)?)?,
            mac: find_attribute(rest, libc::NDA_LLADDR)?.try_into().ok()?,
            is_permanent: state & libc::NUD_PERMANENT != 0,
        })
    })
}

/// Whether packets are queued on an interface until some neighbour is resolved.
pub fn is_resolving(socket: &Socket, index: u32) -> nix::Result<bool> {
    Ok(dump_neighbours(socket, index, |state, _| Some(state))?.contains(&libc::NUD_INCOMPLETE))
}

/// Adds a permanent entry.
pub fn add_neighbour(index: u32, neighbour: &Neighbour) -> Message {
    let [low, high] = libc::NUD_PERMANENT.to_ne_bytes();
    let header = [[get_family(neighbour.address), 0, 0, 0], index.to_ne_bytes(), [low, high, 0, 0]];
    let body = Body::with_header(header.as_flattened())
        .put_bytes(libc::NDA_DST, &to_octets(neighbour.address))
        .put_bytes(libc::NDA_LLADDR, &neighbour.mac);
    Message { kind: libc::RTM_NEWNEIGH, flags: CREATE | REPLACE, body }
}
