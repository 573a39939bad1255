//! The executor's side of a sandbox, one type for each state. A sandbox is used once, and dropping it in any
//! state ends everything inside.

use std::collections::BTreeSet;
use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Write};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use labguard_audit::RecordedApproval;
use labguard_audit::stop::RunLease;
use labguard_ipc::{Channel, poll_readable};
use labguard_policy::reach::NetworkAccess;
use labguard_sys::Account;
use labguard_sys::process::{self, Process};
use nix::sched::{CloneFlags, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::prctl;
use nix::unistd::Pid;
use rustix::thread::{CapabilitySet, capabilities};

use super::init;
use super::messages::{Confinement, InitRequest, Report, Termination};
use super::monitor::{MonitorConfig, MonitorSummary};
use super::network::{Capture, Contacted, Denials, HostAttachment, SandboxNetwork};
use super::spec::{Launch, Spec};

const ENDED_EARLY_MESSAGE: &str = "the sandbox ended while it was being built";
/// The work directory's owner can stop a sandbox's processes, so the executor never waits for one longer than
/// this.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(15);

/// A sandbox that has only namespaces. It can become any spec, and holds nothing that can go stale.
pub struct UnconfiguredSandbox {
    control: Channel,
    tool: Channel,
    init: Process,
}

/// A sandbox whose init is mounting its view, while the executor does other work.
pub struct BuildingSandbox {
    host_attachment: Option<HostAttachment>,
    blank: UnconfiguredSandbox,
}

/// A sandbox with every layer in place, whose tool's process waits for its [`Launch`].
pub struct ReadySandbox {
    // The network is dropped before the channels, so that the slow last close of its sockets happens in init.
    network: Option<(HostAttachment, SandboxNetwork)>,
    blank: UnconfiguredSandbox,
    confinement: Confinement,
    outputs: Vec<File>,
    /// The tool's seccomp listener, until it is passed on to init.
    listener: Option<OwnedFd>,
}

/// A sandbox whose program has been started.
pub struct RunningSandbox {
    ready: ReadySandbox,
    notices: Vec<String>,
    monitor_summary: MonitorSummary,
}

/// Why a running sandbox returned no [`Termination`].
pub enum SandboxFailure {
    /// The program could not be started.
    NotStarted(anyhow::Error),
    /// The program may have run, but how it ended is unknown.
    Lost(anyhow::Error),
}

impl UnconfiguredSandbox {
    /// Forks init, which creates its slowest namespaces while the caller goes on.
    pub fn spawn() -> Result<Self> {
        let pair = || {
            let (local, remote) = Channel::pair()?;
            local.socket().set_write_timeout(Some(RESPONSE_TIMEOUT / 2)).map(|()| (local, remote))
        };
        let (control, init_control) = pair().context("cannot make a socket pair")?;
        let (tool, tool_endpoint) = pair().context("cannot make a socket pair")?;
        // A change of account clears this flag, and then only root could write the new process's maps.
        prctl::set_dumpable(true).context("cannot make the guard's process files its own")?;
        let namespaces = CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWPID;
        let init = process::spawn(namespaces, init::main, (), [init_control.as_fd(), tool_endpoint.as_fd()])
            .context("cannot create user and PID namespaces; `labguard doctor` says why")?;
        let _ = move_to_another_core(init);
        Ok(Self { control, tool, init: Process::open(init).context(ENDED_EARLY_MESSAGE)? })
    }

    /// Sends `spec` to init, and returns while it works. A sandbox that `will_idle` claims few ports.
    pub fn build(self, spec: &Spec, will_idle: bool) -> Result<BuildingSandbox> {
        write_id_maps(self.init.id(), spec.owner, spec.inner_uid)?;
        if let Some(cgroup) = &spec.cgroup {
            cgroup.add_process(self.init.id()).context("cgroup")?;
        }
        send(&self.control, &InitRequest::Build(spec.clone().into()), &[])?;
        let claim = |link| {
            HostAttachment::claim(link, spec.network == NetworkAccess::Raw, will_idle).context("lab network")
        };
        let host_attachment = spec.link.as_ref().map(claim).transpose()?;
        if let Some(host_attachment) = &host_attachment {
            send(
                &self.control,
                &InitRequest::Filter(host_attachment.interface_config.clone().into()),
                &[host_attachment.owner_socket()],
            )?;
        }
        Ok(BuildingSandbox { host_attachment, blank: self })
    }
}

/// The kernel often queues a new process behind its parent, and then init and the executor could not work in
/// parallel.
fn move_to_another_core(init: Pid) -> nix::Result<()> {
    let allowed = sched_getaffinity(Pid::this())?;
    let mut others = allowed;
    others.unset(sched_getcpu()?)?;
    sched_setaffinity(init, &others).and_then(|()| sched_setaffinity(init, &allowed))
}

impl BuildingSandbox {
    /// Connects the lab network, and waits until init and the tool's process have confined themselves.
    pub fn finish(self) -> Result<ReadySandbox> {
        let Self { host_attachment, mut blank } = self;
        let network =
            host_attachment.map(|host_attachment| connect(host_attachment, &mut blank)).transpose()?;
        let Report::Confined(init_confinement) = receive_report(&mut blank.control)? else {
            bail!(ENDED_EARLY_MESSAGE)
        };
        let (has_listener, report) = match receive_report(&mut blank.tool)? {
            Report::HasListener => (true, receive_report(&mut blank.tool)?),
            report => (false, report),
        };
        let Report::Confined(mut confinement) = report else { bail!(ENDED_EARLY_MESSAGE) };
        confinement.layers.splice(..0, init_confinement.layers);
        let mut descriptors = blank.tool.take_descriptors();
        let listener = descriptors.pop_if(|_| has_listener);
        let outputs = descriptors.into_iter().map(File::from).collect();
        Ok(ReadySandbox { network, blank, confinement, outputs, listener })
    }
}

/// Creates the sandbox interface, and the rules that forward its frames.
fn connect(
    host_attachment: HostAttachment,
    blank: &mut UnconfiguredSandbox,
) -> Result<(HostAttachment, SandboxNetwork)> {
    let Report::Namespace = receive_report(&mut blank.control)? else { bail!(ENDED_EARLY_MESSAGE) };
    let namespace = blank.control.take_descriptors().pop().context(ENDED_EARLY_MESSAGE)?;
    host_attachment.connect(namespace.as_fd()).context("lab network")?;
    // The sandbox's own rules come first, or what its kernel sends on a new interface would count against the
    // tool.
    let Report::Filtered = receive_report(&mut blank.control)? else { bail!(ENDED_EARLY_MESSAGE) };
    let sandbox_network =
        SandboxNetwork::from_descriptors(blank.control.take_descriptors()).context(ENDED_EARLY_MESSAGE)?;
    sandbox_network
        .configure_interface(&host_attachment.interface_config)
        .and_then(|()| host_attachment.wait_for_carrier())
        .context("lab network")?;
    Ok((host_attachment, sandbox_network))
}

impl ReadySandbox {
    /// An idle sandbox sends no messages, so a readable channel means that one of its processes has exited.
    pub fn is_alive(&self) -> bool {
        poll_readable(&[self.blank.control.as_fd(), self.blank.tool.as_fd()], Duration::ZERO)
            .is_ok_and(|ready| !ready.contains(&true))
    }

    /// Forks the process that will remove this sandbox's rules, unless it is there already.
    pub fn start_cleanup_process(&mut self) {
        if let Some((host_attachment, sandbox_network)) = &mut self.network {
            host_attachment.prepare_teardown(sandbox_network, self.blank.init.pidfd());
        }
    }

    /// The executor's end of the tool's terminal, or else those of its stdout and stderr.
    pub fn take_outputs(&mut self) -> Vec<File> {
        std::mem::take(&mut self.outputs)
    }

    /// Starts the program. Only the log creates a `Recorded`, once the approval is on disk.
    pub fn start(
        mut self,
        permit: &RunLease,
        _: &RecordedApproval,
        launch: &Launch,
        stdin: Option<BorrowedFd>,
        (config, script_copies): (MonitorConfig, &[u8]),
    ) -> Result<RunningSandbox> {
        if let Some(reason) = permit.get_revocation_reason() {
            bail!(reason)
        }
        // Init is sent its request first, so that the limits hold even if the executor is stopped between the
        // two messages.
        let listener = self.listener.take();
        let descriptors = Vec::from_iter(listener.iter().map(AsFd::as_fd).chain([permit.as_fd()]));
        let supervise = InitRequest::Supervise(launch.limits, permit.until, config);
        send_with_data(&self.blank.control, &supervise, script_copies, &descriptors)?;
        send(&self.blank.tool, launch, stdin.as_slice())?;
        if let Some((host_attachment, sandbox_network)) = &mut self.network {
            host_attachment.begin_run(sandbox_network);
        }
        Ok(RunningSandbox { ready: self, notices: Vec::new(), monitor_summary: MonitorSummary::default() })
    }
}

impl RunningSandbox {
    pub fn confinement(&self) -> &Confinement {
        &self.ready.confinement
    }

    pub fn start_cleanup_process(&mut self) {
        self.ready.start_cleanup_process();
    }

    /// Has init interrupt the tool, and kill whatever is left a moment later.
    pub fn stop(&self) {
        let _ = send(&self.ready.blank.control, &InitRequest::Stop, &[]);
    }

    /// Sends SIGKILL to init. For an unresponsive sandbox.
    pub fn kill(&self) {
        self.ready.blank.init.kill();
    }

    /// Reads init's pending reports. Call it when this sandbox's descriptor is readable.
    pub fn read_reports(&mut self) -> Result<Option<Termination>, SandboxFailure> {
        let UnconfiguredSandbox { control, tool, init } = &mut self.ready.blank;
        let to_lost_failure = |error| SandboxFailure::Lost(anyhow::Error::from(error));
        let is_open = control.fill_buffer().map_err(to_lost_failure)?;
        let report = loop {
            match control.take_message().map_err(to_lost_failure)? {
                Some(Report::Notice(text)) => self.notices.push(text),
                Some(Report::Monitored(summary)) => self.monitor_summary = summary,
                report => break report,
            }
        };
        match report {
            // The tool's channel closes at `execve`, so it holds a report only if the program never started.
            Some(Report::Ended(ending)) => match tool.receive() {
                Ok(Some(Report::Failed(step))) => Err(SandboxFailure::NotStarted(anyhow!(step))),
                _ => Ok(Some(ending)),
            },
            Some(Report::Failed(step)) => Err(SandboxFailure::Lost(anyhow!(step))),
            _ if is_open => Ok(None),
            _ => {
                // A killed init closes its channel first, and ends only once every tool process has.
                poll_readable(&[init.pidfd()], RESPONSE_TIMEOUT).map_err(to_lost_failure)?;
                Err(SandboxFailure::Lost(anyhow!(
                    "the sandbox was killed, from outside or at its cgroup's memory limit"
                )))
            }
        }
    }

    /// The monitor's messages for the user that [`RunningSandbox::read_reports`] has received since the last call.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// Empty until the sandbox has ended.
    pub fn take_monitor_summary(&mut self) -> MonitorSummary {
        std::mem::take(&mut self.monitor_summary)
    }

    /// What the kernel has kept the tool from sending, however the sandbox ended.
    pub fn read_denials(&self) -> Result<Denials> {
        let Some((host_attachment, sandbox_network)) = &self.ready.network else {
            return Ok(Denials::default());
        };
        let mut denials = host_attachment.read_denials()?;
        denials.merge(sandbox_network.read_denials()?);
        Ok(denials)
    }

    pub fn read_contacted(&self) -> Result<Contacted> {
        self.ready
            .network
            .as_ref()
            .map_or(Ok(Contacted::default()), |(host_attachment, _)| host_attachment.read_contacted())
    }

    /// Starts a pcap file of all that this sandbox's interface has carried, if it has one.
    pub fn capture<W: Write>(&mut self, file: W) -> Result<Option<Capture<W>>> {
        self.ready
            .network
            .as_mut()
            .map(|(host_attachment, sandbox_network)| {
                sandbox_network.capture(&host_attachment.interface_config, file)
            })
            .transpose()
    }

    /// The lab hosts that have connected to a port on which the tool listens.
    pub fn read_inbound_peers(&self) -> Result<BTreeSet<IpAddr>> {
        self.ready
            .network
            .as_ref()
            .map_or(Ok(BTreeSet::new()), |(host_attachment, _)| host_attachment.inbound_peers())
    }

    /// Why the tool's results may differ from those of an unconfined one, if they may.
    pub fn check_network_health(&mut self) -> Result<Option<String>> {
        self.ready.network.as_mut().map_or(Ok(None), |(host_attachment, sandbox_network)| {
            host_attachment.check_network_health(sandbox_network)
        })
    }
}

impl AsFd for RunningSandbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.blank.control.as_fd()
    }
}

fn send(channel: &Channel, message: &impl serde::Serialize, descriptors: &[BorrowedFd]) -> Result<()> {
    send_with_data(channel, message, &[], descriptors)
}

fn send_with_data(
    channel: &Channel,
    message: &impl serde::Serialize,
    data: &[u8],
    descriptors: &[BorrowedFd],
) -> Result<()> {
    match channel.send_with_data(message, data, descriptors) {
        // The process has exited, and its last report has the cause.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(anyhow!("the sandbox does not answer")),
        sent => sent.context("cannot send a request on the sandbox's IPC channel"),
    }
}

/// Waits for the next report of a sandbox that is being built. A failed step becomes an error.
fn receive_report(channel: &mut Channel) -> Result<Report> {
    let start = Instant::now();
    loop {
        match channel.take_message()? {
            Some(Report::Failed(step)) => bail!(step),
            Some(report) => return Ok(report),
            None => {}
        }
        ensure!(start.elapsed() < 2 * RESPONSE_TIMEOUT, "the sandbox does not answer");
        if poll_readable(&[channel.as_fd()], RESPONSE_TIMEOUT)?[0] {
            ensure!(channel.fill_buffer()?, ENDED_EARLY_MESSAGE);
        }
    }
}

/// Maps the work directory's owner, and nobody else, into init's user namespace.
fn write_id_maps(init: Pid, owner: Account, inner_uid: u32) -> Result<()> {
    let write = |file: &str, text: String| {
        let opened = OpenOptions::new().write(true).open(format!("/proc/{init}/{file}"));
        opened.and_then(|mut file| file.write_all(text.as_bytes())).with_context(|| {
            format!(
                "user namespace: cannot write {file} for the work folder's owner ({}:{}); work in a folder of your own account and group",
                owner.uid, owner.gid
            )
        })
    };
    // Without SETGID, the kernel accepts a group map only once `setgroups` is forbidden in the namespace.
    if !capabilities(None)?.effective.contains(CapabilitySet::SETGID) {
        write("setgroups", "deny".into())?;
    }
    write("uid_map", format!("{inner_uid} {} 1", owner.uid))?;
    write("gid_map", format!("{0} {0} 1", owner.gid))
}
