//! A private service for a single process, which lets that process drop its privileges and start threads.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result};
use labguard_display as display;
use labguard_sys::{self as sys, Account};
use nix::sched::CloneFlags;

use super::broker::{ServiceConfig, serve};
use super::listener::Listener;
use super::peers::Roles;
use super::worker::ApprovalMode;
use crate::executor::{LabContext, LabContextData};

/// Forks the service. Returns the path of its socket, and a liveness socket: the service stops when that is
/// closed. No thread may have started yet.
pub fn start_private(lab: &LabContext, mode: ApprovalMode) -> Result<(PathBuf, UnixStream)> {
    lab.policy.build_summary()?;
    let Listener { socket, path } = Listener::bind_private(&lab.state)?;
    let path = path.context("the private socket has no path")?;
    let (liveness_socket, child_socket) = UnixStream::pair()?;
    sys::process::spawn(
        CloneFlags::empty(),
        main,
        (lab.to_data(), mode, path.clone()),
        [socket.as_fd(), child_socket.as_fd()],
    )
    .context("cannot fork off the guard")?;
    Ok((path, liveness_socket))
}

fn main(
    (lab, mode, path): (LabContextData, ApprovalMode, PathBuf),
    [socket, liveness_socket]: [OwnedFd; 2],
) -> u8 {
    let run = || {
        // The standard streams carry the client's protocol, and must close when the client exits.
        let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
        nix::unistd::dup2_stdin(&null).and_then(|()| nix::unistd::dup2_stdout(&null))?;
        let settings = ServiceConfig {
            roles: Roles::SingleUser(Account::effective().uid),
            approval_mode: mode,
            parent_liveness_socket: Some(liveness_socket.into()),
        };
        let lab = LabContext::from_data(lab)?;
        lab.drop_unneeded_privileges()?;
        serve(lab, Listener { socket: socket.into(), path: Some(path) }, settings)
    };
    u8::from(run().inspect_err(|error| display::print_notice(&format!("{error:#}"))).is_err())
}
