//! The sandbox's init process: PID 1 of its namespaces, which outlives every tool process.

mod disk;
mod memory;
mod resolver;
mod supervise;
mod usage;

use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, bail};
use labguard_audit::stop::RunLease;
use labguard_ipc::Channel;
use labguard_sys::{self as sys, Account, privilege};
use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{self, Pid, setgroups};
use rustix::thread::CapabilitySet;

use super::messages::{Confinement, InitRequest, Report};
use super::monitor::{Monitor, get_filtered_calls};
use super::mounts::MountSources;
use super::network::{SandboxNetwork, open_network_namespace};
use super::spec::Spec;
use super::{mounts, seccomp, tool};
use disk::WritableDisks;
use resolver::Resolver;
use supervise::Supervisor;

const ABANDONED_MESSAGE: &str = "the guard gave up on the sandbox";

/// Init's lab network resources.
struct LabNetwork {
    /// The host-side rules are deleted when the netlink socket that created them closes, so init keeps that
    /// socket open until the last tool process has exited.
    _rules_owner: OwnedFd,
    sandbox_network: SandboxNetwork,
    resolver: Resolver,
}

pub(super) fn main((): (), [control, tool_channel]: [OwnedFd; 2]) -> u8 {
    let mut control = Channel::from(control);
    let mut network = None;
    let result = build(&mut control, tool_channel, &mut network).and_then(|(tool, disks)| {
        let Some((InitRequest::Supervise(limits, until, config), copies)) = control.receive_with_data()?
        else {
            bail!(ABANDONED_MESSAGE)
        };
        let mut descriptors = control.take_descriptors();
        let permit =
            RunLease::from_parts(descriptors.pop().context("the run's permit did not arrive")?, until);
        let mut monitor =
            descriptors.pop().map(|listener| Monitor::new(listener, config, &copies)).transpose()?;
        drop(copies);
        let network = network.as_mut().map(|network| (&network.sandbox_network, &mut network.resolver));
        let ending =
            Supervisor::new(&mut control, limits, permit, network, monitor.as_mut())?.run(tool, disks)?;
        if let Some(monitor) = monitor {
            control.send(&Report::Monitored(monitor.finish()))?;
        }
        Ok(ending)
    });
    supervise::kill_all_processes();
    let _ = control.send(&result.map_or_else(|error| Report::Failed(format!("{error:#}")), Report::Ended));
    // Tearing the namespaces down takes processor time, so it waits until the executor has answered its
    // caller.
    while control.fill_buffer().unwrap_or(false) {}
    if let Some(network) = &network {
        network.sandbox_network.wait_for_tcp_close();
    }
    0
}

/// Performs the whole set-up in order. Returns the PID of the tool's process, which confines itself
/// concurrently.
fn build(
    control: &mut Channel,
    tool_channel: OwnedFd,
    network: &mut Option<LabNetwork>,
) -> Result<(Pid, WritableDisks)> {
    // The executor handles SIGINT and SIGHUP, and reads the answer to the next prompt from its terminal.
    sys::process::detach().context("cannot start a new session")?;
    // These namespaces are the slowest step and need no spec, so they are created while the executor checks
    // the command.
    unshare(CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWNET)
        .context("cannot create IPC, UTS and network namespaces; `labguard doctor` says why")?;
    unistd::sethostname("labguard").context("cannot set the sandbox's host name")?;
    sys::memory::drop_free_pages();

    let Some(InitRequest::Build(spec)) = control.receive()? else { bail!(ABANDONED_MESSAGE) };
    // A mount namespace is a copy of the host's mounts, so it is created as late as possible.
    unshare(CloneFlags::CLONE_NEWNS).context("cannot create a mount namespace")?;
    // The work directory's owner may lack access to these directories, so they are opened with the executor's
    // account.
    let sources = MountSources::open(&spec).context("mount view")?;
    assume_owner_account(spec.inner_account()).context("cannot act as the work folder's owner")?;
    // This process holds a copy of the executor's memory, with its environment and perhaps its key.
    prctl::set_dumpable(false).context("cannot hide init's memory")?;
    usage::limit_pid_max(spec.owner).context("process limit")?;

    // SIGCHLD is blocked before there is a child, so that the supervisor misses none.
    SigSet::from(Signal::SIGCHLD).thread_set_mask()?;
    // The tool's process starts to confine itself meanwhile, and waits for a byte on this pipe before it
    // opens anything.
    let (ready_reader, mut ready_writer) = std::io::pipe().context("cannot make a pipe")?;
    let tool = sys::process::spawn(
        CloneFlags::empty(),
        tool::main,
        &*spec,
        [tool_channel.as_fd(), ready_reader.as_fd()],
    )
    .context("cannot start the tool's process")?;
    if spec.link.is_some() {
        *network = Some(load_network_rules(control, &spec).context("lab network")?);
    }
    mounts::enter(&spec, &sources).context("mount view")?;
    ready_writer.write_all(&[0]).context("cannot tell the tool's process that its view is ready")?;
    drop((tool_channel, sources));
    let disks = WritableDisks::open(&spec).context("disk reserve")?;

    // Init keeps two capabilities, which apply only inside the sandbox: to end the tool's processes, and to
    // read their memory use and the arguments of their suspended calls.
    prctl::set_no_new_privs().context("cannot set no_new_privs for init")?;
    privilege::retain_capabilities(CapabilitySet::KILL | CapabilitySet::SYS_PTRACE)
        .context("cannot drop init's capabilities")?;
    match get_filtered_calls(&spec).is_empty() {
        true => seccomp::restrict_helper(),
        false => seccomp::restrict_monitoring_helper(),
    }
    .context("seccomp")?;

    let mut layers = vec!["user-ns", "pid-ns", "ipc-ns", "uts-ns", "net-ns", "mount-ns", "session"];
    layers.extend(spec.cgroup.as_ref().map(|_| "cgroup"));
    layers.extend(spec.link.as_ref().map(|_| "lab-filter"));
    let layers = layers.into_iter().map(str::to_owned).collect();
    control.send(&Report::Confined(Confinement { layers, landlock_abi: 0 }))?;
    Ok((tool, disks))
}

/// Loads the sandbox's own rules, while the executor creates the sandbox interface.
fn load_network_rules(control: &mut Channel, spec: &Spec) -> Result<LabNetwork> {
    let namespace = open_network_namespace().context("cannot open the network namespace")?;
    control.send_with_data(&Report::Namespace, &[], &[namespace.as_fd()])?;
    let Some(InitRequest::Filter(interface_config)) = control.receive()? else { bail!(ABANDONED_MESSAGE) };
    let rules_owner = control.take_descriptors().pop().context("the guard's socket did not arrive")?;
    let sandbox_network = SandboxNetwork::prepare(&interface_config, spec.owner.gid)?;
    control.send_with_data(&Report::Filtered, &[], &sandbox_network.sockets())?;
    let resolver = Resolver::open(spec.names.clone()).context("cannot open the name server's socket")?;
    Ok(LabNetwork { _rules_owner: rules_owner, sandbox_network, resolver })
}

/// For files only. Init keeps the executor's account, so under the service the owner, who may be the agent,
/// cannot signal it.
fn assume_owner_account(owner: Account) -> nix::Result<()> {
    match setgroups(&[]) {
        // An unprivileged executor must forbid this call. Its tools keep its groups, as any of its programs
        // would.
        Err(Errno::EPERM)
            if std::fs::read("/proc/self/setgroups").is_ok_and(|state| state.starts_with(b"deny")) => {}
        result => result?,
    }
    owner.set_filesystem_ids();
    if Account::current() == owner { Ok(()) } else { Err(Errno::EPERM) }
}
