//! Removes a sandbox's rules and interface without blocking other sandboxes, or the host's scanners.
//!
//! Closing the owner's socket would remove the rules. But the kernel then waits some 10 ms with nftables
//! locked, and whoever adds an interface meanwhile waits too, with every interface on the host locked.

use std::fs::File;
use std::io::PipeWriter;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use labguard_ipc::poll_readable;
use labguard_netlink::nftables::Table;
use labguard_netlink::{Socket, route};
use labguard_sys::{self as sys, privilege};
use nix::sched::CloneFlags;
use rustix::thread::CapabilitySet;

use super::scanners;
use crate::seccomp;

/// Closing a table's socket, deleting an interface and destroying a namespace each make the kernel wait.
/// Cleanup processes act at multiples of this interval, so that it waits once for all of them.
const BATCH_INTERVAL_MS: u64 = 250;
/// The group of the interfaces whose runs have ended. It spells "lgrd".
const RETIRED_INTERFACE_GROUP: u32 = 0x6c67_7264;
const SCANNER_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Retired interfaces must not accumulate indefinitely while scanners start continuously.
const DELETE_TIMEOUT: Duration = Duration::from_secs(300);

/// A process that deletes a table and an interface once this has been dropped and no tool process is left. If
/// it is killed, the table is still deleted with its socket, and the interface with its namespace.
pub struct CleanupProcess {
    _parent_liveness_pipe: PipeWriter,
}

impl CleanupProcess {
    /// `namespace` keeps the sandbox's network namespace, and with it the veth, from being destroyed.
    /// `init_pidfd` becomes readable when the sandbox's init has ended.
    pub fn start(
        (table, owner): (&Table, &Socket),
        (veth, routing): (u32, &Socket),
        namespace: BorrowedFd,
        init_pidfd: BorrowedFd,
    ) -> Result<Self> {
        let (dropped, _parent_liveness_pipe) = std::io::pipe()?;
        let descriptors = [owner.as_fd(), routing.as_fd(), namespace, dropped.as_fd(), init_pidfd];
        sys::process::spawn(
            CloneFlags::empty(),
            main,
            (table.family, table.name.clone(), veth),
            descriptors,
        )?;
        Ok(Self { _parent_liveness_pipe })
    }
}

fn main(
    (family, name, veth): (u8, String, u32),
    [owner, routing, _namespace, dropped, init_pidfd]: [OwnedFd; 5],
) -> u8 {
    let (owner, routing) = (Socket::from(owner), Socket::from(routing));
    let clean_up = || -> Result<()> {
        sys::process::detach()?;
        // Deleting a table or an interface requires only this capability.
        nix::sys::prctl::set_no_new_privs()?;
        privilege::retain_capabilities(CapabilitySet::NET_ADMIN)?;
        seccomp::restrict_helper()?;
        for event in [dropped.as_fd(), init_pidfd.as_fd()] {
            while !poll_readable(&[event], Duration::MAX)?[0] {}
        }
        Table { family, name }.delete(&owner)?;
        // An interface that is already down is deleted sooner after the last check for scanners.
        routing.apply_changes(&[route::set_down_in_group(veth, RETIRED_INTERFACE_GROUP)])?;
        wait_for_next_batch();
        drop(owner);
        delete_retired_interfaces(&routing, veth)
    };
    u8::from(clean_up().is_err())
}

fn wait_for_next_batch() {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
    std::thread::sleep(Duration::from_millis(BATCH_INTERVAL_MS - now % BATCH_INTERVAL_MS));
}

/// One cleanup process at a time does this for all. Any program could hold the lock, so the deadline covers
/// that too.
fn delete_retired_interfaces(routing: &Socket, veth: u32) -> Result<()> {
    let (lock_file, start) = (File::open("/proc")?, Instant::now());
    let is_pending = || start.elapsed() < DELETE_TIMEOUT && route::get_link(routing, veth).is_ok();
    while is_pending() && lock_file.try_lock().is_err() {
        wait_for_next_batch();
    }
    while is_pending() && scanners::is_scanner_starting()? {
        std::thread::sleep(SCANNER_POLL_INTERVAL);
    }
    if route::get_link(routing, veth).is_ok() {
        routing.apply_changes(&[route::delete_group(RETIRED_INTERFACE_GROUP)])?;
    }
    Ok(())
}
