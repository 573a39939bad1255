//! A table in the kernel: creating it, loading rules into it, and reading its counters and sets.

use nix::errno::Errno;

use super::encode::{self, build_message};
use super::numbers::*;
use super::ruleset::Ruleset;
use crate::message::{
    Body, CREATE, DUMP, EXCLUSIVE, Message, find_attribute, parse_attributes, parse_string,
};
use crate::socket::Socket;

pub const INET: u8 = libc::NFPROTO_INET as u8;
pub const NETDEV: u8 = libc::NFPROTO_NETDEV as u8;
/// Each message starts with its family, a version and a resource number.
const HEADER_LENGTH: usize = 4;

pub fn open() -> nix::Result<Socket> {
    Socket::open(libc::NETLINK_NETFILTER)
}

/// Opens a socket that can own a table. Ownership is by netlink port ID, and the kernel frees a closing
/// socket's port ID before its tables. A new socket with the same port ID could have its table deleted with
/// them.
pub fn open_as_owner(unique: u32) -> nix::Result<Socket> {
    open()?.bind(unique, 0)
}

#[derive(Clone)]
pub struct Table {
    pub family: u8,
    pub name: String,
}

impl Table {
    fn body(&self) -> Body {
        Body::with_header(&[self.family, 0, 0, 0]).put_string(TABLE_NAME, &self.name)
    }

    /// Every table in a family, with the port ID of the socket that owns it.
    fn list_with_owners(socket: &Socket, family: u8) -> nix::Result<Vec<(Self, Option<Vec<u8>>)>> {
        socket.request(
            build_message(libc::NFT_MSG_GETTABLE, DUMP, Body::with_header(&[family, 0, 0, 0])),
            |reply| {
                let find = |kind| find_attribute(reply.get(HEADER_LENGTH..)?, kind);
                Some((
                    Self { family, name: parse_string(find(TABLE_NAME)?) },
                    find(table::OWNER).map(Vec::from),
                ))
            },
        )
    }

    pub fn list_names(socket: &Socket, family: u8) -> nix::Result<Vec<String>> {
        Ok(Self::list_with_owners(socket, family)?.into_iter().map(|(table, _)| table.name).collect())
    }

    fn build_create_message(&self, flags: u32) -> Message {
        build_message(libc::NFT_MSG_NEWTABLE, CREATE | EXCLUSIVE, self.body().put_u32_be(table::FLAGS, flags))
    }

    fn build_delete_message(&self) -> Message {
        build_message(libc::NFT_MSG_DELTABLE, 0, self.body())
    }

    /// Creates an empty table that ignores `nft flush ruleset` and is deleted when `owner` closes. Returns
    /// `false` if the name is taken.
    pub fn claim(&self, owner: &Socket) -> nix::Result<bool> {
        match transact(owner, vec![self.build_create_message(NFT_TABLE_F_OWNER)]) {
            // The kernel returns EPERM for a table that another socket owns.
            Err(Errno::EEXIST | Errno::EPERM) => Ok(false),
            claimed => claimed.map(|()| true),
        }
    }

    /// Deletes one claimed table.
    pub fn release(&self, owner: &Socket) -> nix::Result<()> {
        transact(owner, vec![self.build_delete_message()])
    }

    /// Deletes a claimed table, and with it all others of its family that `owner` has claimed.
    pub fn delete(&self, owner: &Socket) -> nix::Result<()> {
        let tables = Self::list_with_owners(owner, self.family)?;
        let port_id = tables
            .iter()
            .find(|(table, _)| table.name == self.name)
            .and_then(|(_, port_id)| port_id.as_ref());
        let port_id = port_id.ok_or(Errno::ENOENT)?;
        let owned = tables.iter().filter(|(_, other)| other.as_ref() == Some(port_id));
        transact(owner, owned.map(|(table, _)| table.build_delete_message()).collect())
    }

    /// Creates and populates the table, in one transaction.
    pub fn create(&self, socket: &Socket, ruleset: &Ruleset) -> nix::Result<()> {
        let contents = encode::encode_ruleset(ruleset, || self.body());
        transact(socket, [self.build_create_message(0)].into_iter().chain(contents).collect())
    }

    /// Adds to a table that exists, in one transaction.
    pub fn load(&self, socket: &Socket, ruleset: &Ruleset) -> nix::Result<()> {
        transact(socket, encode::encode_ruleset(ruleset, || self.body()))
    }

    /// The packet count of the counter `name`.
    pub fn read_counter(&self, socket: &Socket, name: &str) -> nix::Result<u64> {
        let counts = socket.request(
            build_message(libc::NFT_MSG_GETOBJ, 0, encode::encode_counter(self.body(), name)),
            |reply| {
                let packets = find_attribute(
                    find_attribute(reply.get(HEADER_LENGTH..)?, obj::DATA)?,
                    counter::PACKETS,
                )?;
                packets.first_chunk().map(|packets| u64::from_be_bytes(*packets))
            },
        );
        counts?.pop().ok_or(Errno::ENOENT)
    }

    /// The keys in a set. In a key of several parts, each is padded to four bytes.
    pub fn list_keys(&self, socket: &Socket, set: &str) -> nix::Result<Vec<Vec<u8>>> {
        let request =
            build_message(libc::NFT_MSG_GETSETELEM, DUMP, self.body().put_string(set_elem_list::SET, set));
        let lists = socket.request(request, |reply| {
            let elements =
                parse_attributes(find_attribute(reply.get(HEADER_LENGTH..)?, set_elem_list::ELEMENTS)?);
            let key = |(_, element)| {
                Some(find_attribute(find_attribute(element, set_elem::KEY)?, data::VALUE)?.to_vec())
            };
            Some(elements.filter_map(key).collect::<Vec<_>>())
        });
        Ok(lists?.concat())
    }
}

fn transact(socket: &Socket, mut changes: Vec<Message>) -> nix::Result<()> {
    let boundary = |kind: i32| Message {
        kind: kind as u16,
        flags: 0,
        body: Body::with_header(&[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]),
    };
    changes.insert(0, boundary(libc::NFNL_MSG_BATCH_BEGIN));
    changes.push(boundary(libc::NFNL_MSG_BATCH_END));
    socket.apply_changes(&changes)
}
