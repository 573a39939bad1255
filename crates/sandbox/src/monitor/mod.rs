//! Init's service for the few system calls whose result depends on more than Landlock can express.
//!
//! A second seccomp filter suspends those calls, and the [`Monitor`] answers them. It never widens
//! access: a call that it continues still passes Landlock and the allowlist.
//!
//! | Module | Guarantee | Filtered in |
//! |---|---|---|
//! | `pinned_scripts` | A run reads the approved bytes of a script | A command that names a script |
//! | `startup_files` | A person's job loads no dotfile that another command wrote | A person's terminal job |
//! | `unix_sockets` | No process on the host can connect to the run | A run that has packet sockets |

mod calls;
mod copies;
mod file_hashes;
mod pinned_scripts;
mod startup_files;
mod unix_sockets;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::{Deserialize, Serialize};

pub(super) use calls::get_filtered_calls;
pub use copies::create_sealed_copy;
pub use pinned_scripts::PinnedScript;
pub(super) use unix_sockets::SOCKET_DIRECTORY;

use super::messages::Report;
use calls::FileAccess;
use labguard_ipc::Channel;
use labguard_sys::seccomp_notify::{Listener, Notification, Response};
use pinned_scripts::PinnedScripts;
use startup_files::StartupFiles;
use unix_sockets::UnixSockets;

/// These fit into the control socket's buffer, so a suspended guard cannot block init.
const MAX_NOTICES: usize = 32;

/// The SHA-256 of each dotfile that a person's jobs wrote, by its path in the sandbox.
pub type TrustedFiles = BTreeMap<String, String>;

/// What the guard tells the monitor when the tool starts.
#[derive(Default, Serialize, Deserialize)]
pub struct MonitorConfig {
    pub scripts: Vec<PinnedScript>,
    /// Present for a person's terminal job that has the persistent home directory.
    pub trusted_files: Option<TrustedFiles>,
}

/// What the monitor tells the guard when the tool has ended.
#[derive(Default, Serialize, Deserialize)]
pub struct MonitorSummary {
    /// The names of the pinned scripts that the run itself modified.
    pub modified_scripts: Vec<String>,
    /// The dotfiles that a person's job wrote.
    pub written_files: TrustedFiles,
}

/// Sentences for the person. Each is reported once.
#[derive(Default)]
struct Notices {
    seen: BTreeSet<String>,
    unsent: Vec<String>,
}

impl Notices {
    fn add(&mut self, text: String) {
        if self.seen.len() < MAX_NOTICES && self.seen.insert(text.clone()) {
            self.unsent.push(text);
        }
    }
}

pub struct Monitor {
    /// None once every filtered process has ended.
    listener: Option<Listener>,
    /// Until the first `execve`, the calls come from labguard's own set-up, whose memory init cannot read.
    has_executed: bool,
    scripts: PinnedScripts,
    startup_files: Option<StartupFiles>,
    sockets: UnixSockets,
    notices: Notices,
}

impl Monitor {
    /// `copies` holds the content of each script that has a `copy_length`, in order.
    pub fn new(listener: OwnedFd, config: MonitorConfig, copies: &[u8]) -> Result<Self> {
        Ok(Self {
            listener: Some(Listener::new(listener)),
            has_executed: false,
            scripts: PinnedScripts::new(config.scripts, copies).context("cannot pin the scripts")?,
            startup_files: config.trusted_files.map(StartupFiles::new),
            sockets: UnixSockets::default(),
            notices: Notices::default(),
        })
    }

    /// Becomes readable when [`Monitor::serve`] has work.
    pub fn get_descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    /// Answers one suspended call, if there is one. Call it at least every 100 ms.
    pub fn serve(&mut self, control: &Channel) -> Result<()> {
        if let Some(startup_files) = &mut self.startup_files {
            startup_files.hash_closed_files();
        }
        let Some(notification) = self.receive_notification()? else { return Ok(()) };
        let response = self.decide_response(&notification);
        for notice in self.notices.unsent.drain(..) {
            control.send(&Report::Notice(notice))?;
        }
        match self.listener.as_ref().map(|listener| listener.respond(notification.id, response)) {
            Some(Err(errno)) if errno != Errno::ENOENT => Err(errno).context("cannot resume a system call"),
            _ => Ok(()),
        }
    }

    /// Call this once every process of the run has ended.
    pub fn finish(self) -> MonitorSummary {
        self.sockets.remove_symlinks();
        MonitorSummary {
            modified_scripts: self.scripts.into_modified_names(),
            written_files: self.startup_files.map(StartupFiles::into_written_files).unwrap_or_default(),
        }
    }

    fn receive_notification(&mut self) -> Result<Option<Notification>> {
        let Some(listener) = &self.listener else { return Ok(None) };
        let mut polled = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
        poll(&mut polled, PollTimeout::ZERO).context("cannot poll the seccomp listener")?;
        let events = polled[0].revents().unwrap_or(PollFlags::empty());
        if events.contains(PollFlags::POLLIN) {
            return match listener.receive() {
                Err(Errno::ENOENT | Errno::EINTR) => Ok(None),
                received => received.map(Some).context("cannot receive a suspended system call"),
            };
        }
        if events.contains(PollFlags::POLLHUP) {
            self.listener = None;
        }
        Ok(None)
    }

    fn decide_response(&mut self, notification: &Notification) -> Response {
        if notification.call == libc::SYS_bind {
            return self.sockets.bind_socket(notification);
        }
        if !self.has_executed {
            self.has_executed = notification.call == libc::SYS_execve;
            return Response::Continue;
        }
        let accesses = match FileAccess::decode(notification) {
            Ok(accesses) => accesses,
            Err(errno) => {
                if errno == Errno::EPERM {
                    self.notices.add(
                        "a program could not open a file, since its system calls cannot be inspected; \
                         kernel.yama.ptrace_scope must be below 3, and the program must be readable"
                            .into(),
                    );
                }
                return Response::Return(Err(errno));
            }
        };
        let mut decide = |access: &FileAccess| {
            self.scripts
                .decide_response(access, &mut self.notices)
                .or_else(|| self.startup_files.as_mut()?.decide_response(access, &mut self.notices))
        };
        accesses.iter().find_map(&mut decide).unwrap_or(Response::Continue)
    }
}
