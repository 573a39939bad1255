//! Init's supervision of a running tool. It enforces the limits and handles a stop, even while the executor
//! is stopped or stalled.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use labguard_audit::stop::RunLease;
use labguard_ipc::{Channel, poll_readable};
use labguard_sys::process::{Exit, reap_child};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::disk::WritableDisks;
use super::resolver::Resolver;
use super::usage::{POLL_INTERVAL, UsageMonitor};
use crate::messages::{InitRequest, Termination};
use crate::monitor::Monitor;
use crate::network::SandboxNetwork;
use crate::spec::Limits;

/// Time for an interrupted tool to print its summary and flush its files.
const INTERRUPT_GRACE_PERIOD: Duration = Duration::from_millis(500);
/// Every process in the PID namespace but init.
const ALL_PROCESSES: Pid = Pid::from_raw(-1);
const KILLED: Exit = Exit::Signal(libc::SIGKILL);

pub fn kill_all_processes() {
    let _ = kill(ALL_PROCESSES, Signal::SIGKILL);
    while reap_child(true).is_some() {}
}

pub struct Supervisor<'a> {
    control: &'a mut Channel,
    limits: Limits,
    permit: RunLease,
    revocation_reason: Option<String>,
    network: Option<(&'a SandboxNetwork, &'a mut Resolver)>,
    monitor: Option<&'a mut Monitor>,
    children: SignalFd,
    start: Instant,
    /// Once the tool has been interrupted: when to stop waiting for it.
    deadline: Option<Instant>,
    exceeded_limit: Option<String>,
    is_out_of_time: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        control: &'a mut Channel,
        limits: Limits,
        permit: RunLease,
        network: Option<(&'a SandboxNetwork, &'a mut Resolver)>,
        monitor: Option<&'a mut Monitor>,
    ) -> Result<Self> {
        let children = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_NONBLOCK)?;
        Ok(Self {
            control,
            limits,
            permit,
            revocation_reason: None,
            network,
            monitor,
            children,
            start: Instant::now(),
            deadline: None,
            exceeded_limit: None,
            is_out_of_time: false,
        })
    }

    /// Returns once the tool's first process has ended, and no other is left.
    pub fn run(mut self, tool: Pid, disks: WritableDisks) -> Result<Termination> {
        let mut usage = UsageMonitor::new(self.limits, disks);
        let exit = self.wait_for_exit(tool, &mut usage)?;
        kill_all_processes();
        if exit == Exit::Signal(libc::SIGXFSZ) {
            self.exceeded_limit.get_or_insert(format!("file size limit of {} MiB", self.limits.file_mb));
        }
        if self.exceeded_limit.is_none() {
            self.exceeded_limit = usage.check_after_exit(exit != Exit::Code(0));
        }
        let has_unsent_data = !self.finish_sending()?;
        let unknown_names =
            self.network.map(|(_, resolver)| resolver.take_unknown_names()).unwrap_or_default();
        Ok(Termination {
            exit,
            limit: self.exceeded_limit,
            revocation_reason: self.revocation_reason,
            is_timed_out: self.is_out_of_time,
            has_unsent_data,
            unknown_names,
        })
    }

    fn wait_for_exit(&mut self, tool: Pid, usage: &mut UsageMonitor) -> Result<Exit> {
        loop {
            if !self.handle_events(usage.get_timeout())? {
                return Ok(KILLED);
            }
            // The count is bounded, so that a tool that creates orphans continuously cannot keep init from
            // checking the limits.
            for (process, status) in std::iter::from_fn(|| reap_child(false)).take(4096) {
                if let Some(exit) = Exit::from_wait_status(status).filter(|_| process == tool) {
                    return Ok(exit);
                }
            }
            if let Some(limit) = usage.find_exceeded_limit() {
                self.exceeded_limit = Some(limit);
                return Ok(KILLED);
            }
        }
    }

    /// A tool may exit while its data is still in the kernel's send queues, which are destroyed with the
    /// namespace. Returns `false` if data remains.
    fn finish_sending(&mut self) -> Result<bool> {
        let mut poll_interval = Duration::from_millis(1);
        while self.network.as_ref().is_some_and(|(sandbox_network, _)| sandbox_network.is_sending()) {
            if !self.handle_events(poll_interval)? {
                return Ok(false);
            }
            poll_interval = (poll_interval * 2).min(POLL_INTERVAL);
        }
        Ok(true)
    }

    /// Waits up to `timeout` for events, and handles them. Returns `false` if the run must end now.
    fn handle_events(&mut self, timeout: Duration) -> Result<bool> {
        if matches!(self.control.take_message()?, Some(InitRequest::Stop)) {
            self.interrupt();
        }
        let mut descriptors = vec![self.control.as_fd(), self.children.as_fd()];
        descriptors.extend(self.network.as_ref().map(|(_, resolver)| resolver.as_fd()));
        descriptors.extend(self.monitor.as_ref().and_then(|monitor| monitor.get_descriptor()));
        let ready = poll_readable(&descriptors, timeout)?;
        if let Some(monitor) = &mut self.monitor {
            monitor.serve(self.control)?;
        }
        if ready[0] && !self.control.fill_buffer()? {
            return Ok(false);
        }
        self.children.read_signal()?;
        if let (Some((_, resolver)), Some(true)) = (&mut self.network, ready.get(2)) {
            resolver.handle_query();
        }
        if self.deadline.is_none() && self.start.elapsed().as_secs() >= self.limits.seconds.into() {
            self.exceeded_limit = Some(format!("time limit of {} s", self.limits.seconds));
            self.is_out_of_time = true;
            self.interrupt();
        }
        if self.deadline.is_none()
            && let Some(reason) = self.permit.get_revocation_reason()
        {
            self.revocation_reason = Some(reason);
            self.interrupt();
        }
        Ok(self.deadline.is_none_or(|deadline| Instant::now() < deadline))
    }

    fn interrupt(&mut self) {
        if self.deadline.is_none() {
            self.deadline = Some(Instant::now() + INTERRUPT_GRACE_PERIOD);
            let _ = kill(ALL_PROCESSES, Signal::SIGINT);
        }
    }
}
