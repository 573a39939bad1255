//! Read access to one directory of another account: after this process has dropped root, or as a service's approver.
//!
//! A small helper process keeps running as the directory's owner. It opens each requested path, read-only and beneath
//! that directory, and passes back the descriptor. It never reads a file itself.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use labguard_ipc::Channel;
use labguard_policy::open_work_directory;
use labguard_sys::privilege::{CapabilityProfile, drop_privileges};
use labguard_sys::{self as sys, Account};
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sched::CloneFlags;

use crate::layout::is_readable_by_approvers;

const MAX_NAME_BYTES: usize = 64 * 1024;

pub struct DelegatedReader(Mutex<Channel>);

impl DelegatedReader {
    /// Call this while the process is still root.
    pub fn for_directory(directory: &Path) -> Result<Self> {
        let start = || {
            let directory = File::open(directory)?;
            let (parent_end, child_end) = Channel::pair()?;
            let owner = Account::from_file_owner(&directory.metadata()?);
            sys::process::spawn(
                CloneFlags::empty(),
                serve,
                (owner, false),
                [child_end.as_fd(), directory.as_fd()],
            )?;
            io::Result::Ok(Self(Mutex::new(parent_end)))
        };
        start().with_context(|| format!("cannot open {}", directory.display()))
    }

    /// For a work directory, which is known only after root has been dropped and the scope has been read. The first
    /// path that is opened is the directory's own, and later ones are beneath it.
    pub fn for_work_directory() -> io::Result<Self> {
        let (parent_end, child_end) = Channel::pair()?;
        sys::process::spawn(CloneFlags::empty(), serve_work_directory, (), [child_end.as_fd()])?;
        Ok(Self(Mutex::new(parent_end)))
    }

    /// Starts a helper that opens only what approvers may read. Returns the socket to pass to [`DelegatedReader::from_socket`].
    pub fn for_approver(directory: &Path) -> io::Result<OwnedFd> {
        let (directory, (parent_end, child_end)) = (File::open(directory)?, Channel::pair()?);
        sys::process::spawn(
            CloneFlags::empty(),
            serve,
            (Account::effective(), true),
            [child_end.as_fd(), directory.as_fd()],
        )?;
        Ok(parent_end.into_socket().into())
    }

    pub fn from_socket(socket: OwnedFd) -> Self {
        Self(Mutex::new(socket.into()))
    }

    /// Opens a file or directory for reading. No symlink is followed.
    pub fn open(&self, name: &Path) -> io::Result<File> {
        let mut channel = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(&name.as_os_str())?;
        match (channel.receive::<i32>()?, channel.take_descriptors().pop()) {
            (_, Some(file)) => Ok(file.into()),
            (Some(errno), None) => Err(io::Error::from_raw_os_error(errno)),
            (None, None) => Err(io::Error::other("the process that reads as the folder's owner has ended")),
        }
    }
}

/// Opens a file or directory beneath `directory` for reading, without following a symlink or waiting for a pipe's
/// writer.
pub fn open_beneath(directory: impl AsFd, name: &Path) -> nix::Result<File> {
    let how = OpenHow::new()
        .flags(OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(directory, name, how).map(File::from)
}

fn serve((owner, is_for_approver): (Account, bool), [channel, directory]: [OwnedFd; 2]) -> u8 {
    let mut channel = Channel::untrusted(channel.into(), MAX_NAME_BYTES);
    let mut serve = || {
        sys::process::detach()?;
        drop_privileges(owner, CapabilityProfile::Unprivileged)?;
        serve_requests(&mut channel, directory.as_fd(), is_for_approver)
    };
    u8::from(serve().is_err())
}

fn serve_work_directory((): (), [channel]: [OwnedFd; 1]) -> u8 {
    let mut channel = Channel::untrusted(channel.into(), MAX_NAME_BYTES);
    let mut serve = || {
        sys::process::detach()?;
        let Some(path) = channel.receive::<OsString>()? else { return Ok(()) };
        let Ok(directory) = open_work_directory(Path::new(&path)) else {
            return send_response(&channel, Err(Errno::EPERM));
        };
        drop_privileges(directory.owner(), CapabilityProfile::Unprivileged)?;
        send_response(&channel, open_beneath(&directory, Path::new(".")))?;
        serve_requests(&mut channel, directory.as_fd(), false)
    };
    u8::from(serve().is_err())
}

fn serve_requests(channel: &mut Channel, directory: BorrowedFd, is_for_approver: bool) -> Result<()> {
    while let Some(name) = channel.receive::<OsString>()?.map(PathBuf::from) {
        let is_denied = is_for_approver && !is_readable_by_approvers(&name);
        send_response(channel, if is_denied { Err(Errno::ENOENT) } else { open_beneath(directory, &name) })?;
    }
    Ok(())
}

fn send_response(channel: &Channel, opened: nix::Result<File>) -> Result<()> {
    Ok(match opened {
        Ok(file) => channel.send_with_data(&0, &[], &[file.as_fd()]),
        Err(errno) => channel.send(&(errno as i32)),
    }?)
}
