//! A connection's peer, identified by its kernel-reported credentials, and its permissions.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use labguard_sys::{self as sys, Account};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Gid, Group, Uid};

#[derive(Clone, Copy)]
pub enum Roles {
    /// One user is both requester and approver.
    SingleUser(Uid),
    Groups {
        ask: Gid,
        approve: Gid,
    },
}

#[derive(Clone)]
pub(super) struct Peer {
    pub account: Account,
    pub pid: i32,
    pub may_ask: bool,
    pub may_approve: bool,
    /// True for root, which is unrestricted anyway, and for a single user, who has no other approver.
    pub may_approve_own: bool,
}

impl Roles {
    pub fn from_group_names(ask: &str, approve: &str) -> Result<Self> {
        let find_group = |name: &str| {
            let listed = Group::from_name(name)?.map(|group| group.gid);
            listed
                .or_else(|| name.parse().ok().map(Gid::from_raw))
                .with_context(|| format!("there is no group {name}"))
        };
        let (ask, approve) = (find_group(ask)?, find_group(approve)?);
        ensure!(ask != approve, "asking and approving need two different groups");
        Ok(Self::Groups { ask, approve })
    }

    pub(super) fn identify(self, socket: &UnixStream) -> Result<Peer> {
        let credentials = getsockopt(socket, sockopt::PeerCredentials)?;
        let account = Account { uid: credentials.uid().into(), gid: credentials.gid().into() };
        let (may_ask, may_approve, may_approve_own) = match self {
            _ if account.uid.is_root() => (true, true, true),
            Self::SingleUser(user) => (account.uid == user, account.uid == user, true),
            Self::Groups { ask, approve } => {
                let groups = sys::socket::get_peer_groups(socket.as_fd())?;
                let is_member = |group: Gid| account.gid == group || groups.contains(&group.as_raw());
                (is_member(ask), is_member(approve) && !is_member(ask), false)
            }
        };
        Ok(Peer { account, pid: credentials.pid(), may_ask, may_approve, may_approve_own })
    }
}
