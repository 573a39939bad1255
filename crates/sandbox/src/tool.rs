//! The tool's process, from the fork to `execve`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::CString;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, bail, ensure};
use labguard_ipc::Channel;
use labguard_policy::command::Redirect;
use labguard_policy::reach::NetworkAccess;
use labguard_sys::{Account, privilege};
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{chdir, dup2_stderr, dup2_stdin, dup2_stdout, execve, setresgid, setresuid, setsid};
use rustix::pty::{self, OpenptFlags};
use rustix::thread::{CapabilitiesSecureBits, CapabilitySet, set_capabilities_secure_bits};

use super::messages::{Confinement, Report};
use super::monitor::get_filtered_calls;
use super::spec::{FRESH_HOME, FRESH_TMP, Launch, Limits, Spec};
use super::{landlock, seccomp};

pub(super) fn main(spec: &Spec, [channel, view_is_ready]: [OwnedFd; 2]) -> u8 {
    let mut channel = Channel::from(channel);
    let Err(error) = confine_and_exec(spec, view_is_ready, &mut channel);
    let _ = channel.send(&Report::Failed(format!("{error:#}")));
    1
}

/// Performs the whole set-up in order. No layer can be undone.
fn confine_and_exec(spec: &Spec, view_is_ready: OwnedFd, channel: &mut Channel) -> Result<Infallible> {
    let Account { uid, gid } = spec.inner_account();
    setresgid(gid, gid, gid)
        .and_then(|()| setresuid(uid, uid, uid))
        .context("cannot become the work folder's owner")?;
    // A change of account resets this flag, and until `execve` this process has a copy of the executor's
    // memory.
    prctl::set_dumpable(false).context("cannot hide the process's memory")?;
    drop_capabilities(spec.network).context("cannot drop capabilities")?;
    let monitored_calls = get_filtered_calls(spec);
    let filter =
        seccomp::ToolFilter::new(spec.network, spec.has_unix_sockets(), spec.may_trace).context("seccomp")?;

    // Init's pivot has changed this process's root too.
    File::from(view_is_ready).read_exact(&mut [0]).context("init did not finish the mount view")?;
    chdir(&spec.work_directory).context("cannot enter the work folder")?;
    let mut executor_descriptors = match spec.has_terminal {
        true => vec![open_terminal().context("cannot open a terminal")?],
        false => open_pipes().context("cannot make a pipe")?.into(),
    };
    // Landlock and seccomp both require this flag, and it keeps setuid programs from gaining anything.
    prctl::set_no_new_privs().context("cannot set no_new_privs")?;
    let landlock_abi = landlock::restrict(spec).context("Landlock")?;
    if !monitored_calls.is_empty() {
        executor_descriptors.push(seccomp::suspend_calls(&monitored_calls).context("seccomp listener")?);
        channel.send(&Report::HasListener)?;
    }
    filter.apply().context("seccomp")?;

    let capabilities = if spec.network == NetworkAccess::Raw { "net-raw-only" } else { "no-capabilities" };
    let layers = ["no-new-privs", "landlock", capabilities, "seccomp", "limits"].map(str::to_owned).into();
    let confined = Report::Confined(Confinement { layers, landlock_abi });
    channel.send_with_data(&confined, &[], &Vec::from_iter(executor_descriptors.iter().map(AsFd::as_fd)))?;
    drop(executor_descriptors);
    umask(Mode::S_IWGRP | Mode::S_IWOTH);

    // The executor sends this only once the approval is on disk. Until then no file is opened for the tool.
    let Some(launch) = channel.receive::<Launch>()? else { bail!("the guard gave up on the sandbox") };
    channel.take_descriptors().into_iter().try_for_each(dup2_stdin)?;
    set_limits(launch.limits).context("cannot set limits")?;
    for redirect in &launch.redirects {
        apply_redirect(redirect).with_context(|| format!("cannot redirect {redirect}"))?;
    }
    if launch.start_in_empty_directory {
        chdir(FRESH_HOME)?;
    }
    let argv =
        launch.argv.iter().map(|argument| CString::new(argument.as_str())).collect::<Result<Vec<_>, _>>()?;
    execve(&CString::new(launch.program.as_os_str().as_bytes())?, &argv, &build_environment(spec, &launch)?)
        .with_context(|| format!("cannot start {}", launch.program.display()))
}

/// Makes a new terminal this process's controlling one and its three streams. Returns the other end.
fn open_terminal() -> Result<OwnedFd> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    let device = pty::ioctl_tiocgptpeer(&master, flags)?;
    setsid()?;
    rustix::process::ioctl_tiocsctty(&device)?;
    dup2_stdin(&device).and(dup2_stdout(&device)).and(dup2_stderr(&device))?;
    Ok(master)
}

/// Gives this process an empty stdin, and pipes for stdout and stderr. Returns their other ends.
///
/// The pipes belong to the tool's account, which can therefore open them again as /dev/stdout.
fn open_pipes() -> Result<[OwnedFd; 2]> {
    let ((output, stdout), (errors, stderr)) = (std::io::pipe()?, std::io::pipe()?);
    // The inherited null device is on the host's writable mount, where a tool of root's could change its
    // mode.
    dup2_stdin(File::open("/dev/null")?).and(dup2_stdout(stdout)).and(dup2_stderr(stderr))?;
    Ok([output.into(), errors.into()])
}

fn drop_capabilities(network: NetworkAccess) -> Result<()> {
    let kept = if network == NetworkAccess::Raw { CapabilitySet::NET_RAW } else { CapabilitySet::empty() };
    // Without these bits, a tool of root's would get every capability back from `execve`.
    set_capabilities_secure_bits(CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED)?;
    privilege::limit_bounding_set(kept)?;
    privilege::set_capabilities(kept, true)
}

/// The caller's environment may hold API keys, so none of it is passed on.
fn build_environment(spec: &Spec, launch: &Launch) -> Result<Vec<CString>> {
    let mut variables = BTreeMap::from([
        ("PATH", "/usr/bin:/usr/sbin:/bin:/sbin"),
        ("HOME", spec.home()),
        ("TMPDIR", FRESH_TMP),
        ("LANG", "C.UTF-8"),
        ("TERM", "dumb"),
    ]);
    variables.extend(launch.env.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    Ok(variables
        .iter()
        .map(|(name, value)| CString::new(format!("{name}={value}")))
        .collect::<Result<_, _>>()?)
}

/// Init polls process and memory usage, and reports the exceeded limit. These rlimits bound usage between two
/// polls.
fn set_limits(limits: Limits) -> nix::Result<()> {
    let mebibytes = |count: u32| u64::from(count) << 20;
    let resource_limits = [
        (Resource::RLIMIT_CORE, 0),
        (Resource::RLIMIT_FSIZE, mebibytes(limits.file_mb)),
        (Resource::RLIMIT_NPROC, u64::from(limits.processes) * 2),
        // Threads' stacks count here whether used or not, so this is well above the limit on memory in use.
        (Resource::RLIMIT_DATA, mebibytes(limits.memory_mb) * 2 + mebibytes(1024)),
        (Resource::RLIMIT_NOFILE, 4096),
    ];
    for (resource, value) in resource_limits {
        let value = value.min(getrlimit(resource)?.1);
        setrlimit(resource, value, value)?;
    }
    Ok(())
}

fn apply_redirect(redirect: &Redirect) -> Result<()> {
    match redirect {
        Redirect::StderrToStdout => dup2_stderr(std::io::stdout().as_fd())?,
        Redirect::FromFile(path) => dup2_stdin(open_regular(path, OFlag::O_RDONLY)?)?,
        Redirect::FromText(text) => {
            // A pipe would hold only the first 64 KiB.
            let path = format!("{FRESH_TMP}/.input");
            std::fs::write(&path, text)?;
            dup2_stdin(File::open(&path)?)?;
            std::fs::remove_file(path)?;
        }
        Redirect::File { stderr, append, path } => {
            let position = if *append { OFlag::O_APPEND } else { OFlag::O_TRUNC };
            let file = open_regular(path, OFlag::O_WRONLY | OFlag::O_CREAT | position)?;
            if *stderr { dup2_stderr(&file) } else { dup2_stdout(&file) }?
        }
    }
    Ok(())
}

fn open_regular(path: &str, flags: OFlag) -> Result<File> {
    // Without O_NONBLOCK, a named pipe would block this process.
    let file = File::from(open(
        path,
        flags | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC,
        Mode::from_bits_truncate(0o666),
    )?);
    ensure!(path.starts_with("/dev/") || file.metadata()?.is_file(), "it is not a regular file");
    fcntl(&file, FcntlArg::F_SETFL(flags & OFlag::O_APPEND))?;
    Ok(file)
}
