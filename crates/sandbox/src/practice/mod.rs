//! The practice lab's namespaces: a simulated Kali host and two lab hosts, with no connection to any real
//! network.

mod hosts;

use std::fs;

use anyhow::{Context, Result};
use caps::{CapSet, Capability};
use nix::mount::{MsFlags, mount};
use nix::sched::CloneFlags;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

pub use hosts::PracticeHost;

use labguard_ipc::Channel;
use labguard_sys::Account;
use labguard_sys::signals::Signals;
use labguard_sys::{self as sys, sysctl};

/// Runs `run_command` in a process inside a new lab, and returns its exit code. Everything in the lab ends
/// with it. A user who is not root appears as root inside, which grants no privilege outside.
///
/// `listen` opens the hosts' sockets before `run_command` starts, and `serve` answers on them in a process of
/// its own.
pub fn enter_practice_lab<Sockets>(
    listen: impl FnOnce() -> Result<Sockets>,
    serve: impl FnOnce(&Sockets),
    run_command: impl FnOnce() -> u8,
) -> Result<u8> {
    let is_privileged = caps::has_cap(None, CapSet::Effective, Capability::CAP_SYS_ADMIN)?;
    let mut namespaces = CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID;
    namespaces.set(CloneFlags::CLONE_NEWUSER, !is_privileged);
    let account = Account::effective();
    let (mut failures, child_channel) = Channel::pair()?;
    // Ctrl-C is for whatever runs inside.
    let _signals = Signals::catch(&[Signal::SIGINT, Signal::SIGQUIT])?;
    // A change of account clears this flag, and then only root could write the new process's maps.
    prctl::set_dumpable(true)?;
    let init = sys::process::fork(namespaces, || {
        let run = || {
            build((!is_privileged).then_some(account))?;
            let sockets = listen()?;
            sys::process::fork(CloneFlags::empty(), || {
                // The services must survive Ctrl-C, and peers that disconnect.
                let _ = (nix::unistd::setsid(), sys::signals::ignore(Signal::SIGPIPE));
                serve(&sockets);
                0
            })?;
            drop(sockets);
            let command_pid = sys::process::fork(CloneFlags::empty(), || {
                sys::signals::ignore(Signal::SIGPIPE).map_or(1, |()| run_command())
            })?;
            anyhow::Ok(wait_for_exit_code(command_pid))
        };
        run().inspect_err(|error| drop(child_channel.send(&format!("{error:#}")))).unwrap_or(1)
    });
    let init = init.context("cannot create the practice lab's namespaces; `labguard doctor` says why")?;
    drop(child_channel);
    let failure = failures.receive::<String>()?;
    let code = wait_for_exit_code(init);
    failure.map_or(Ok(code), |failure| Err(anyhow::anyhow!("cannot build the practice lab: {failure}")))
}

/// Reaps children until `child` ends.
fn wait_for_exit_code(child: Pid) -> u8 {
    let ended = std::iter::from_fn(|| sys::process::reap_child(true)).find(|(process, _)| *process == child);
    ended
        .and_then(|(_, status)| sys::process::Exit::from_wait_status(status))
        .map_or(1, |exit| exit.code() as u8)
}

fn build(unprivileged: Option<Account>) -> Result<()> {
    if let Some(Account { uid, gid }) = unprivileged {
        for (file, text) in [
            ("setgroups", "deny".to_owned()),
            ("uid_map", format!("0 {uid} 1")),
            ("gid_map", format!("0 {gid} 1")),
        ] {
            fs::write(format!("/proc/self/{file}"), text)
                .with_context(|| format!("user namespace: {file}"))?;
        }
    }
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)
        .context("cannot make mounts private")?;
    let base_flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    mount(Some("proc"), "/proc", Some("proc"), base_flags | MsFlags::MS_NOEXEC, none)
        .context("cannot mount /proc")?;
    // The host's sockets in /run would allow an escape, and the hosts' names go there for `ip netns`.
    mount(Some("tmpfs"), "/run", Some("tmpfs"), base_flags, Some("mode=755")).context("cannot mount /run")?;
    // Kali lets any user ping without a raw socket.
    let all_groups =
        if fs::read_to_string("/proc/self/gid_map")?.contains("4294967295") { "0 2147483647" } else { "0 0" };
    sysctl::set("ipv4/ping_group_range", all_groups)?;

    hosts::build()
}
