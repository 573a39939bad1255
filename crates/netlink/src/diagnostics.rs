//! The sockets of a network namespace: see sock_diag(7).

use std::net::SocketAddr;

use super::message::{Body, DUMP, Message, parse_address_of_family, parse_u32_ne};
use super::socket::Socket;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// The size of `struct inet_diag_sockid`, which a dump leaves empty.
const SOCKET_ID: usize = 48;
// These are the offsets of fields in `struct inet_diag_msg`.
const LOCAL_PORT: usize = 4;
const LOCAL_ADDRESS: usize = 8;
const SEND_QUEUE: usize = 60;
// Each TCP state has a bit.
const FIN_WAIT1: u32 = 1 << 4;
const LAST_ACK: u32 = 1 << 9;
const LISTEN: u32 = 1 << 10;
const CLOSING: u32 = 1 << 11;

pub struct Diagnostics(Socket);

impl Diagnostics {
    pub fn open() -> nix::Result<Self> {
        Socket::open(libc::NETLINK_SOCK_DIAG).map(Self)
    }

    fn dump_sockets<T>(
        &self,
        protocol: i32,
        states: u32,
        read: impl Fn(&[u8]) -> Option<T>,
    ) -> nix::Result<Vec<T>> {
        let mut found = Vec::new();
        for family in [libc::AF_INET, libc::AF_INET6] {
            let body = Body::with_header(&[family as u8, protocol as u8, 0, 0])
                .put_raw(&states.to_ne_bytes())
                .put_raw(&[0; SOCKET_ID]);
            found.extend(self.0.request(Message { kind: SOCK_DIAG_BY_FAMILY, flags: DUMP, body }, &read)?);
        }
        Ok(found)
    }

    pub fn list_tcp_listeners(&self) -> nix::Result<Vec<SocketAddr>> {
        self.dump_sockets(libc::IPPROTO_TCP, LISTEN, parse_local_address)
    }

    pub fn list_udp_sockets(&self) -> nix::Result<Vec<SocketAddr>> {
        self.dump_sockets(libc::IPPROTO_UDP, u32::MAX, parse_local_address)
    }

    /// The number of unacknowledged bytes in the send queues of closed TCP connections.
    pub fn count_unacknowledged_bytes(&self) -> nix::Result<u64> {
        let queues = self.dump_sockets(libc::IPPROTO_TCP, FIN_WAIT1 | LAST_ACK | CLOSING, |reply| {
            parse_u32_ne(reply.get(SEND_QUEUE..)?)
        });
        // The FIN that ends a stream counts as one byte of the queue.
        Ok(queues?.into_iter().map(|queue| u64::from(queue.saturating_sub(1))).sum())
    }
}

fn parse_local_address(reply: &[u8]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(*reply.get(LOCAL_PORT..)?.first_chunk()?);
    Some(SocketAddr::new(
        parse_address_of_family(reply[0], reply.get(LOCAL_ADDRESS..)?)?.to_canonical(),
        port,
    ))
}
