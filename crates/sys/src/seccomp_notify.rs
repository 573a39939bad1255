//! seccomp user notification: see seccomp_unotify(2).

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::unistd::Pid;
use seccompiler::sock_filter;

/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`: the caller and the listener hand one CPU back and forth.
const SYNC_WAKE_UP: libc::c_ulong = 1;

/// A system call that is suspended until [`Listener::respond`] is called with its `id`.
pub struct Notification {
    pub id: u64,
    pub thread: Pid,
    pub call: libc::c_long,
    pub arguments: [u64; 6],
}

pub enum Response {
    /// The kernel executes the call, and reads its pointer arguments again.
    Continue,
    /// The call returns 0 or this error without being executed.
    Return(Result<(), Errno>),
    /// The call returns a duplicate of `file`.
    Descriptor { file: OwnedFd, is_close_on_exec: bool },
}

pub struct Listener(OwnedFd);

/// Applies `program` to this process and its descendants. Returns the descriptor for [`Listener::new`].
pub fn install_filter(program: &[sock_filter]) -> nix::Result<OwnedFd> {
    let length = program.len().try_into().map_err(|_| Errno::E2BIG)?;
    let header = libc::sock_fprog { len: length, filter: program.as_ptr().cast_mut().cast() };
    let install = |flags: libc::c_ulong| {
        // SAFETY: `header` describes `program`, whose element type has the kernel's layout, and the
        // kernel only copies it.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const header)
        })
    };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // From Linux 5.19, a signal need not interrupt a call that the listener has already received.
    let descriptor = match install(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(Errno::EINVAL) => install(flags),
        result => result,
    }?;
    // SAFETY: the call has just opened this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as libc::c_int) })
}

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Self {
        // SAFETY: this request takes its argument by value. Before Linux 6.6 it fails, which only costs time.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(descriptor)
    }

    /// Blocks unless the descriptor has polled POLLIN. ENOENT means that the call has been interrupted.
    pub fn receive(&self) -> nix::Result<Notification> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut raw = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: the request number encodes the size of `seccomp_notif`, and `raw` is one.
        Errno::result(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut raw)
        })?;
        let thread = Pid::from_raw(raw.pid.cast_signed());
        Ok(Notification { id: raw.id, thread, call: raw.data.nr.into(), arguments: raw.data.args })
    }

    /// ENOENT means that the call has been interrupted.
    pub fn respond(&self, id: u64, response: Response) -> nix::Result<()> {
        let (errno, flags) = match response {
            Response::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE),
            Response::Return(result) => (result.map_or_else(|errno| errno as i32, |()| 0), 0),
            Response::Descriptor { file, is_close_on_exec } => {
                match self.send_descriptor(id, file.as_fd(), is_close_on_exec) {
                    Ok(()) => return Ok(()),
                    // The call is still suspended, as after EMFILE.
                    Err(errno) => (errno as i32, 0),
                }
            }
        };
        let raw = libc::seccomp_notif_resp { id, val: 0, error: -errno, flags: flags as u32 };
        // SAFETY: the request number encodes the size of `seccomp_notif_resp`, and `raw` is one.
        Errno::result(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const raw)
        })
        .map(drop)
    }

    fn send_descriptor(&self, id: u64, file: BorrowedFd, is_close_on_exec: bool) -> nix::Result<()> {
        let raw = libc::seccomp_notif_addfd {
            id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: if is_close_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // SAFETY: the request number encodes the size of `seccomp_notif_addfd`, and `raw` is one.
        Errno::result(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const raw)
        })
        .map(drop)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
