//! Creating processes, and waiting for them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setsid};
use rustix::process::{PidfdFlags, WaitOptions, WaitStatus, pidfd_open, pidfd_send_signal, wait};
use serde::{Deserialize, Serialize};

use super::signals;

const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWUSER
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWNS)
    .union(CloneFlags::CLONE_NEWNET);

/// Ends the process without destructors or exit handlers, which belong to the parent of a fork.
fn exit(code: u8) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code.into()) }
}

/// Runs `child` in a copy of this process, in new `namespaces` and with default signal handling.
/// The copy keeps every descriptor. Fails with EINVAL if this process has more than one thread.
pub fn fork(namespaces: CloneFlags, child: impl FnOnce() -> u8) -> nix::Result<Pid> {
    if !NAMESPACES.contains(namespaces) {
        return Err(Errno::EINVAL);
    }
    // This call changes nothing, and the kernel accepts it only from a process with one thread.
    unshare(CloneFlags::CLONE_THREAD)?;
    // SAFETY: there is one thread, so no lock is held and the child may do anything. The flags share
    // nothing with the child, so without a stack `clone` is `fork`; zeros suit every architecture's
    // order of the other arguments.
    let pid = Errno::result(unsafe {
        if namespaces.is_empty() {
            libc::c_long::from(libc::fork())
        } else {
            libc::syscall(libc::SYS_clone, namespaces.bits() | libc::SIGCHLD, 0usize, 0usize, 0usize, 0usize)
        }
    })?;
    if pid != 0 {
        return Ok(Pid::from_raw(pid as libc::pid_t));
    }
    signals::reset_all();
    exit(catch_unwind(AssertUnwindSafe(child)).unwrap_or(1))
}

/// As [`fork`], but the new process has only the standard streams and its own copies of `descriptors`.
///
/// It cannot use a descriptor that was closed under it: `main` is a plain function, which captures
/// nothing, and an `argument` that can be serialised is plain data.
pub fn spawn<A: Serialize, const N: usize>(
    namespaces: CloneFlags,
    main: fn(A, [OwnedFd; N]) -> u8,
    argument: A,
    descriptors: [BorrowedFd; N],
) -> nix::Result<Pid> {
    fork(namespaces, || {
        let copies: Vec<_> = descriptors.iter().filter_map(|fd| fd.try_clone_to_owned().ok()).collect();
        let Ok(copies) = <[OwnedFd; N]>::try_from(copies) else { return 1 };
        let mut kept = copies.each_ref().map(|fd| fd.as_raw_fd().cast_unsigned());
        kept.sort_unstable();
        let mut first = 3;
        for end in kept.into_iter().chain([u32::MAX]) {
            // SAFETY: `main` cannot reach the values that own these descriptors, and they are never
            // dropped, since this process leaves by `_exit`.
            if first < end && unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) } != 0 {
                return 1;
            }
            first = end.saturating_add(1);
        }
        main(argument, copies)
    })
}

/// Detaches from the terminal, its signals, and the standard streams, on which a caller may be waiting for
/// EOF.
pub fn detach() -> nix::Result<()> {
    setsid()?;
    let null = open("/dev/null", OFlag::O_RDWR | OFlag::O_CLOEXEC, Mode::empty())?;
    dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    /// None for a process that has only stopped.
    pub fn from_wait_status(status: WaitStatus) -> Option<Self> {
        status.exit_status().map(Self::Code).or(status.terminating_signal().map(Self::Signal))
    }

    /// The exit code that a shell would report.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

/// Reaps one child with `wait(__WALL)`. Returns `None` on `ECHILD`, or if `may_block` is false and no child
/// has changed state.
pub fn reap_child(may_block: bool) -> Option<(Pid, WaitStatus)> {
    let mut options = WaitOptions::from_bits_retain(libc::__WALL.cast_unsigned());
    options.set(WaitOptions::NOHANG, !may_block);
    let (process, status) = rustix::io::retry_on_intr(|| wait(options)).ok()??;
    Some((Pid::from_raw(process.as_raw_pid()), status))
}

/// A pidfd, which identifies one process even after its PID has been reused.
pub struct Process(OwnedFd, Pid);

impl Process {
    pub fn open(id: Pid) -> io::Result<Self> {
        let number = rustix::process::Pid::from_raw(id.as_raw()).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(Self(pidfd_open(number, PidfdFlags::empty())?, id))
    }

    /// Readable once the process has ended.
    pub fn pidfd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub fn id(&self) -> Pid {
        self.1
    }

    /// Does nothing if the process has ended.
    pub fn kill(&self) {
        let _ = pidfd_send_signal(&self.0, rustix::process::Signal::KILL);
    }
}
