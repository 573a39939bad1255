//! Unix socket calls that need a raw buffer or a raw descriptor.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;

/// The supplementary groups that the peer had when it connected.
pub fn get_peer_groups(socket: BorrowedFd) -> nix::Result<Vec<libc::gid_t>> {
    let mut groups = vec![0; 64];
    loop {
        let mut bytes = size_of_val(&groups[..]) as libc::socklen_t;
        // SAFETY: `bytes` is the size of the buffer, and the kernel writes no more than that.
        let result = unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERGROUPS,
                groups.as_mut_ptr().cast(),
                &mut bytes,
            )
        };
        let result = Errno::result(result);
        groups.resize(bytes as usize / size_of::<libc::gid_t>(), 0);
        if result != Err(Errno::ERANGE) {
            return result.map(|_| groups);
        }
    }
}

/// A copy of the socket that systemd passed, if it passed one: see sd_listen_fds(3).
pub fn from_systemd() -> std::io::Result<Option<OwnedFd>> {
    let Some(number) = sd_notify::listen_fds()?.next() else { return Ok(None) };
    // SAFETY: `listen_fds` has just found the descriptor open, and it is shared only to be copied.
    unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned().map(Some)
}
