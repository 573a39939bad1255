//! The name server on the sandbox's own loopback: see RFC 1035, section 4.
//!
//! A hosts file supports no wildcards, and does not record the names that a tool failed to resolve. This
//! server does both. It answers from the scope alone, and never sends a packet to the lab.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use labguard_policy::reach::resolve_host_name;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};

use crate::spec::{DnsConfig, NAME_SERVER};

const HEADER_LENGTH: usize = 12;
const MAX_UNKNOWN_NAMES: usize = 8;
const TYPE_A: u16 = 1;
const TYPE_AAAA: u16 = 28;
const NO_ERROR: u8 = 0;
const NXDOMAIN: u8 = 3;
const REFUSED: u8 = 5;

pub struct Resolver {
    socket: UdpSocket,
    names: DnsConfig,
    unknown: BTreeSet<String>,
}

impl Resolver {
    pub fn open(names: DnsConfig) -> std::io::Result<Self> {
        let socket = socket_with(
            AddressFamily::INET,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        )?;
        // A tool may bind port 53 on the lab's address.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        bind(&socket, &SocketAddrV4::new(NAME_SERVER, 53))?;
        Ok(Self { socket: socket.into(), names, unknown: BTreeSet::new() })
    }

    /// Answers one query. Call it when the descriptor is readable.
    pub fn handle_query(&mut self) {
        let mut query = [0; 512];
        if let Ok((length, client)) = self.socket.recv_from(&mut query)
            && client.ip().is_loopback()
            && let Some(reply) = build_reply(&query[..length], &self.names, &mut self.unknown)
        {
            let _ = self.socket.send_to(&reply, client);
        }
    }

    pub fn take_unknown_names(&mut self) -> Vec<String> {
        std::mem::take(&mut self.unknown).into_iter().collect()
    }
}

impl AsFd for Resolver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The first question's name in lower case, its type, and the offset at which it ends.
fn parse_question(query: &[u8]) -> Option<(String, u16, usize)> {
    let (mut labels, mut offset) = (Vec::new(), HEADER_LENGTH);
    while let length @ 1..64 = usize::from(*query.get(offset)?) {
        labels.push(str::from_utf8(query.get(offset + 1..offset + 1 + length)?).ok()?.to_ascii_lowercase());
        offset += 1 + length;
    }
    let &[0, high, low, _, _] = query.get(offset..offset + 5)? else { return None };
    Some((labels.join("."), u16::from_be_bytes([high, low]), offset + 5))
}

fn build_reply(query: &[u8], names: &DnsConfig, unknown: &mut BTreeSet<String>) -> Option<Vec<u8>> {
    let (name, kind, end) = parse_question(query)?;
    let (code, data) = match (resolve_host_name(&name, &names.hosts), kind) {
        (Some(IpAddr::V4(address)), TYPE_A) => (NO_ERROR, address.octets().to_vec()),
        (Some(IpAddr::V6(address)), TYPE_AAAA) => (NO_ERROR, address.octets().to_vec()),
        (Some(_), TYPE_A | TYPE_AAAA) => (NO_ERROR, Vec::new()),
        // REFUSED makes the tool try the lab's server, if resolv.conf lists this one first.
        _ if names.server.is_some() => (REFUSED, Vec::new()),
        (Some(_), _) => (NO_ERROR, Vec::new()),
        (None, _) => (NXDOMAIN, Vec::new()),
    };
    if code == NXDOMAIN && [TYPE_A, TYPE_AAAA].contains(&kind) && unknown.len() < MAX_UNKNOWN_NAMES {
        unknown.insert(name);
    }
    // Flags: a response, authoritative, recursion desired and available.
    let header = [query[0], query[1], 0x85, 0x80 | code, 0, 1, 0, u8::from(!data.is_empty()), 0, 0, 0, 0];
    let mut reply = [&header, &query[HEADER_LENGTH..end]].concat();
    if !data.is_empty() {
        // The record points back to the question's name, repeats its type and class, and has a TTL of 60 s.
        reply.extend(
            [&[0xc0, HEADER_LENGTH as u8], &query[end - 4..end], &[0, 0, 0, 60, 0, data.len() as u8], &data]
                .concat(),
        );
    }
    Some(reply)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_query(name: &str) -> Vec<u8> {
        let labels = name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
        [7, 9, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0].into_iter().chain(labels).chain([0, 0, 1, 0, 1]).collect()
    }

    #[test]
    fn most_specific_name_matches_and_unknown_names_are_recorded() {
        let hosts = [("*.lab", "10.0.0.1"), ("*.web.lab", "10.0.0.2"), ("a.web.lab", "10.0.0.3")];
        let names = DnsConfig {
            hosts: hosts.map(|(name, ip)| (name.into(), ip.parse().unwrap())).into(),
            server: None,
        };
        let mut unknown = BTreeSet::new();
        for (name, last) in [("Web.LAB", 1), ("x.y.web.lab", 2), ("a.web.lab", 3)] {
            assert!(
                build_reply(&build_query(name), &names, &mut unknown).unwrap().ends_with(&[10, 0, 0, last])
            );
        }
        for name in ["lab", "collab"] {
            assert_eq!(build_reply(&build_query(name), &names, &mut unknown).unwrap()[3] & 15, NXDOMAIN);
        }
        assert_eq!(Vec::from_iter(&unknown), ["collab", "lab"]);
        let whole = build_query("a.web.lab");
        assert!((0..whole.len()).all(|length| build_reply(&whole[..length], &names, &mut unknown).is_none()));
    }
}
