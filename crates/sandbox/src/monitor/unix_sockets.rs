//! Keeps a run's Unix sockets out of the directories that the host can see.
//!
//! A process on the host that connected to one could be sent the run's packet socket, and would use it
//! without the seccomp filter. So Landlock lets such a run create no socket file. Init binds the socket
//! in the sandbox's private root instead, and puts a symlink at the requested path.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use labguard_sys::generate_random_bytes;
use labguard_sys::seccomp_notify::{Notification, Response};
use nix::errno::Errno;
use nix::sys::socket::{UnixAddr, bind};
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::Pid;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::calls::{make_absolute, read_memory};

/// Landlock gives tools no right to change this directory.
pub const SOCKET_DIRECTORY: &str = "/labguard/sockets";
/// `PIDFD_THREAD`. Every kernel on which tools have Unix sockets knows it.
const THREAD_PIDFD: PidfdFlags = PidfdFlags::from_bits_retain(libc::O_EXCL.cast_unsigned());
const MAX_SOCKETS: usize = 10_000;

#[derive(Default)]
pub struct UnixSockets {
    /// Each symlink, with the socket that it leads to.
    symlinks: Vec<(PathBuf, PathBuf)>,
}

impl UnixSockets {
    /// Answers a suspended bind(2). Whatever it continues, Landlock still keeps from creating a file.
    pub fn bind_socket(&mut self, notification: &Notification) -> Response {
        let Some(path) = read_socket_path(notification) else { return Response::Continue };
        let result = self.bind_behind_symlink(notification.thread, notification.arguments[0] as i32, &path);
        Response::Return(result.map_err(|error| match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EEXIST) => Errno::EADDRINUSE,
            errno => errno.unwrap_or(Errno::EINVAL),
        }))
    }

    fn bind_behind_symlink(&mut self, thread: Pid, descriptor: i32, path: &Path) -> io::Result<()> {
        if self.symlinks.len() >= MAX_SOCKETS {
            self.symlinks.retain(|(symlink, target)| {
                symlink.read_link().is_ok_and(|found| found == *target)
                    || std::fs::remove_file(target).is_err()
            });
        }
        if self.symlinks.len() >= MAX_SOCKETS {
            return Err(Errno::ENOSPC.into());
        }
        let socket = duplicate_descriptor(thread, descriptor)?;
        // The socket file takes this mode. Only one account exists in the sandbox.
        fchmod(&socket, Mode::S_IRWXU)?;
        let symlink = make_absolute(thread, libc::AT_FDCWD, path)?;
        let target = Path::new(SOCKET_DIRECTORY).join(hex::encode(generate_random_bytes::<8>()?));
        // A run that was killed leaves its symlinks behind.
        if symlink.read_link().is_ok_and(|found| found.starts_with(SOCKET_DIRECTORY) && !found.exists()) {
            std::fs::remove_file(&symlink)?;
        }
        std::os::unix::fs::symlink(&target, &symlink)?;
        if let Err(errno) = UnixAddr::new(&target).and_then(|address| bind(socket.as_raw_fd(), &address)) {
            std::fs::remove_file(&symlink)?;
            return Err(errno.into());
        }
        self.symlinks.push((symlink, target));
        Ok(())
    }

    /// They would dangle once the sandbox is gone. ssh gives its own another name in the same directory.
    pub fn remove_symlinks(self) {
        let (symlinks, targets): (Vec<_>, BTreeSet<_>) = self.symlinks.into_iter().unzip();
        let directories = BTreeSet::from_iter(symlinks.iter().filter_map(|symlink| symlink.parent()));
        for entry in directories.into_iter().flat_map(Path::read_dir).flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && entry.path().read_link().is_ok_and(|target| targets.contains(&target))
            {
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }
}

/// None unless the call's address is that of a Unix socket with a path.
fn read_socket_path(notification: &Notification) -> Option<PathBuf> {
    let [_, address, length, ..] = notification.arguments;
    let mut buffer = [0; size_of::<libc::sockaddr_un>()];
    let bytes = buffer.get_mut(..length as libc::socklen_t as usize)?;
    read_memory(notification.thread, address, bytes).ok()?;
    let path = bytes.strip_prefix(&(libc::AF_UNIX as libc::sa_family_t).to_ne_bytes())?;
    let path = path.split(|byte| *byte == 0).next().filter(|path| !path.is_empty())?;
    Some(OsStr::from_bytes(path).into())
}

fn duplicate_descriptor(thread: Pid, descriptor: i32) -> io::Result<OwnedFd> {
    let thread = rustix::process::Pid::from_raw(thread.as_raw()).ok_or(Errno::ESRCH)?;
    Ok(pidfd_getfd(pidfd_open(thread, THREAD_PIDFD)?, descriptor, PidfdGetfdFlags::empty())?)
}
