//! Follows a program's system calls from inside its sandbox, for `profile learn`: see ptrace(2).

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use labguard_policy::reach::NetworkAccess;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

const MOST_PATHS: usize = 2000;
/// The calls that look a path up, each with the index of that argument.
const WITH_A_PATH: &[(i64, usize)] = &[
    (libc::SYS_openat, 1),
    (libc::SYS_newfstatat, 1),
    (libc::SYS_statx, 1),
    (libc::SYS_faccessat, 1),
    (libc::SYS_faccessat2, 1),
    (libc::SYS_execve, 0),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 0),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_stat, 0),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_access, 0),
];

#[derive(Default, Serialize, Deserialize)]
pub struct Trace {
    pub program: PathBuf,
    pub network: NetworkAccess,
    /// The absolute paths that it looked for, by whether the sandbox had them.
    pub found: BTreeSet<PathBuf>,
    pub missed: BTreeSet<PathBuf>,
}

/// Runs a program to its end, with its stdout sent to stderr. Returns its exit code and what it did.
pub fn follow(argv: &[OsString]) -> Result<(u8, Trace)> {
    // The shell stops itself, so that the program is traced from its first call.
    let shell =
        Command::new("/bin/sh").args(["-c", r#"kill -STOP $$; exec "$@" >&2"#, "sh"]).args(argv).spawn();
    let first = Pid::from_raw(shell.context("cannot start /bin/sh")?.id().cast_signed());
    waitpid(first, Some(WaitPidFlag::WUNTRACED))?;
    let children = Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK | Options::PTRACE_O_TRACECLONE;
    ptrace::seize(first, children | Options::PTRACE_O_TRACESYSGOOD).context("cannot trace the tool")?;
    kill(first, Signal::SIGCONT)?;

    let mut trace =
        Trace { program: argv.first().map(PathBuf::from).unwrap_or_default(), ..Trace::default() };
    loop {
        let (process, signal) = match waitpid(None, Some(WaitPidFlag::__WALL))? {
            WaitStatus::Exited(process, code) if process == first => return Ok((code as u8, trace)),
            WaitStatus::Signaled(process, signal, _) if process == first => {
                return Ok((128 + signal as u8, trace));
            }
            WaitStatus::PtraceSyscall(process) => {
                trace.note_call(process);
                (process, None)
            }
            WaitStatus::Stopped(process, signal) => (process, Some(signal)),
            WaitStatus::PtraceEvent(process, ..) => (process, None),
            _ => continue,
        };
        // The process may have been killed meanwhile.
        let _ = ptrace::syscall(process, signal);
    }
}

impl Trace {
    fn note_call(&mut self, process: Pid) -> Option<()> {
        let call = fs::read_to_string(format!("/proc/{process}/syscall")).ok()?;
        let mut fields = call.split_ascii_whitespace();
        let number: i64 = fields.next()?.parse().ok()?;
        let arguments: Vec<_> =
            fields.filter_map(|field| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok()).collect();
        if let (libc::SYS_socket, [family, kind, ..]) = (number, &arguments[..]) {
            let needed = match (*family as i32, *kind as i32 & 0xf) {
                (libc::AF_PACKET, _) | (libc::AF_INET | libc::AF_INET6, libc::SOCK_RAW) => NetworkAccess::Raw,
                (libc::AF_INET | libc::AF_INET6, _) => NetworkAccess::Lab,
                _ => NetworkAccess::None,
            };
            self.network = self.network.max(needed);
        }
        let (_, index) = WITH_A_PATH.iter().find(|(call, _)| *call == number)?;
        let mut bytes = [0; 4096];
        File::open(format!("/proc/{process}/mem")).ok()?.read_at(&mut bytes, *arguments.get(*index)?).ok()?;
        let path = PathBuf::from(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes()));
        let paths = if path.exists() { &mut self.found } else { &mut self.missed };
        if path.is_absolute() && path.to_str().is_some() && paths.len() < MOST_PATHS {
            paths.insert(path);
        }
        Some(())
    }
}
