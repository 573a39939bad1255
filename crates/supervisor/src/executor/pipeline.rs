//! One pipeline while it runs: its stages' sandboxes, and the output that passes through the executor.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use labguard_audit::{RecordedApproval, RunResult, Stream};
use labguard_ipc::poll_readable;
use labguard_policy::{ListElement, ValidationLevel};
use labguard_sandbox::{MonitorConfig, ReadySandbox, RunningSandbox, SandboxFailure, Termination};
use labguard_sys::process::Exit;
use nix::fcntl::{FcntlArg, fcntl};

use super::hints;
use super::outcome_builder::OutcomeBuilder;
use super::packet_recorder::PacketRecorder;
use super::plans::Plan;
use super::terminal_session::TerminalSession;
use super::trusted_files::TrustedFileRecord;
use crate::approval::Approved;
use crate::caller::{Caller, Event};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Init enforces a tool's timeout itself. The executor kills an init that exceeds it by this much.
const KILL_GRACE_PERIOD: Duration = Duration::from_secs(5);
const INITIAL_BUFFER_BYTES: usize = 4096;
const BULK_BUFFER_BYTES: usize = 256 * 1024;

struct RunningStage {
    sandbox: RunningSandbox,
    has_exited: bool,
    ending: Option<Termination>,
}

/// The exit code of a stage that its own `timeout` ended.
const TIMEOUT_EXIT_CODE: i32 = 124;
/// How much of the end of stderr is searched for the cause of a failure.
const STDERR_TAIL_BYTES: usize = 2048;

pub struct Pipeline<'a> {
    /// Present for a command on a terminal.
    terminal_session: Option<TerminalSession<'a>>,
    stderr_tail: Vec<u8>,
    outcome_builder: &'a mut OutcomeBuilder,
    plans: &'a [Plan],
    stages: Vec<RunningStage>,
    /// The last stage's stdout and each stage's stderr, until they close.
    pipes: Vec<(Stream, File)>,
    buffer: Vec<u8>,
    /// When to kill the sandboxes that have not exited by themselves.
    kill_deadline: Instant,
}

impl<'a> Pipeline<'a> {
    pub fn new(
        outcome_builder: &'a mut OutcomeBuilder,
        plans: &'a [Plan],
        terminal_session: Option<TerminalSession<'a>>,
    ) -> Self {
        let seconds = plans.iter().map(|plan| plan.launch.limits.seconds).max().unwrap_or(0);
        let kill_deadline = Instant::now() + Duration::from_secs(seconds.into()) + KILL_GRACE_PERIOD;
        Self {
            terminal_session,
            stderr_tail: Vec::new(),
            outcome_builder,
            plans,
            stages: Vec::new(),
            pipes: Vec::new(),
            buffer: vec![0; INITIAL_BUFFER_BYTES],
            kill_deadline,
        }
    }

    /// Connects `sandboxes` with pipes, and starts each. Returns false if none was started.
    pub fn start(
        &mut self,
        sandboxes: Vec<ReadySandbox>,
        (approved, recorded): (&Approved, &RecordedApproval),
    ) -> bool {
        self.outcome_builder.start_timer();
        let start = || {
            let mut stdin: Option<File> = None;
            for (mut sandbox, plan) in sandboxes.into_iter().zip(self.plans) {
                let mut outputs = sandbox.take_outputs().into_iter();
                let mut launch = plan.launch.clone();
                let input = plan.scripts.take_stdin(plan.stage_index, &mut launch)?.or(stdin);
                let (scripts, script_copies) = plan.scripts.get_pins(plan.stage_index);
                let trusted_files = plan.trusted_files.as_ref().map(TrustedFileRecord::load);
                let monitoring = (MonitorConfig { scripts, trusted_files }, &script_copies[..]);
                let sandbox = sandbox.start(
                    approved.lease(),
                    recorded,
                    &launch,
                    input.as_ref().map(File::as_fd),
                    monitoring,
                )?;
                self.stages.push(RunningStage { sandbox, has_exited: false, ending: None });
                stdin = outputs.next();
                self.pipes.extend(outputs.map(|stderr| (Stream::Stderr, stderr)));
            }
            let output =
                self.terminal_session.as_ref().map(TerminalSession::clone_reader).transpose()?.or(stdin);
            self.pipes.splice(..0, output.map(|output| (Stream::Stdout, output)));
            anyhow::Ok(())
        };
        if let Err(error) = start() {
            let result = if self.stages.is_empty() {
                self.outcome_builder.get_start_failure_result()
            } else {
                RunResult::Failed
            };
            self.stop(result, format!("{error:#}"));
        }
        !self.stages.is_empty()
    }

    /// Forwards output until every stage has exited, and adds their results to the outcome builder. Returns
    /// the last stage's exit code, by which a shell decides what runs next, and the used sandboxes.
    pub fn finish(
        mut self,
        steps: &[ListElement],
        caller: &mut dyn Caller,
    ) -> (Option<i32>, Vec<RunningSandbox>) {
        // These are slow, so they are overlapped with the tool's startup.
        self.outcome_builder.output[Stream::Stdout as usize].create_file();
        for stage in &mut self.stages {
            stage.sandbox.start_cleanup_process();
        }
        let loop_result = self.start_captures().and_then(|()| self.run_event_loop(caller));
        // Contacted addresses are recorded however the run ended.
        if let Err(error) = loop_result.and(self.collect_network_activity()) {
            self.stop(RunResult::Cancelled, format!("the guard lost track of the tool: {error:#}"));
        }
        if let Some(Err(error)) =
            self.terminal_session.as_mut().map(|terminal_session| terminal_session.close(caller))
        {
            self.stop(RunResult::Limit, format!("an input could not be recorded: {error:#}"));
        }
        for (stage, plan) in self.stages.iter_mut().zip(self.plans) {
            self.outcome_builder.add_stage(stage.sandbox.confinement(), stage.ending.as_ref());
            let summary = stage.sandbox.take_monitor_summary();
            plan.scripts.mark_modified(&summary.modified_scripts);
            if let Some(Err(error)) =
                plan.trusted_files.as_ref().map(|it| it.add_files(summary.written_files))
            {
                self.outcome_builder
                    .notes
                    .insert(format!("the next job will not load this job's dotfiles: {error:#}"));
            }
        }
        let has_ended =
            self.stages.len() == steps.len() && self.stages.iter().all(|stage| stage.ending.is_some());
        self.outcome_builder.status = self.find_first_failure(steps).or(has_ended.then_some((0, None)));
        if let (Some((1.., _)), Some(stage), Some(plan)) =
            (&self.outcome_builder.status, self.stages.first(), self.plans.first())
        {
            let abi = stage.sandbox.confinement().landlock_abi;
            self.outcome_builder.notes.extend(hints::get_failure_hint(
                &String::from_utf8_lossy(&self.stderr_tail),
                &plan.spec,
                abi,
            ));
        }
        let last = self.stages.last().and_then(|stage| Some(stage.ending.as_ref()?.exit.code()));
        // A sandbox that has not exited is dropped here, which terminates it.
        (last, self.stages.into_iter().filter(|stage| stage.has_exited).map(|stage| stage.sandbox).collect())
    }

    fn stop(&mut self, result: RunResult, reason: String) {
        if !self.outcome_builder.is_aborted() {
            self.outcome_builder.abort(result, reason);
            self.kill_deadline = self.kill_deadline.min(Instant::now() + KILL_GRACE_PERIOD);
            for stage in self.list_running_stages() {
                self.stages[stage].sandbox.stop();
            }
        }
    }

    fn list_running_stages(&self) -> Vec<usize> {
        (0..self.stages.len()).filter(|stage| !self.stages[*stage].has_exited).collect()
    }

    fn start_captures(&mut self) -> Result<()> {
        let Some(packets) = &mut self.outcome_builder.packets else { return Ok(()) };
        self.stages.iter_mut().try_for_each(|stage| packets.add(&mut stage.sandbox))
    }

    fn run_event_loop(&mut self, caller: &mut dyn Caller) -> Result<()> {
        let mut is_caller_listening = true;
        let mut last_health_check = Instant::now();
        loop {
            let stages = self.list_running_stages();
            let mut poll_fds: Vec<_> = self.pipes.iter().map(|(_, pipe)| pipe.as_fd()).collect();
            poll_fds.extend(stages.iter().map(|stage| self.stages[*stage].sandbox.as_fd()));
            poll_fds.extend(self.outcome_builder.packets.iter().flat_map(PacketRecorder::get_poll_fds));
            let captures = poll_fds.len() - self.pipes.len() - stages.len();
            if !self.outcome_builder.is_aborted() {
                poll_fds.extend(caller.get_poll_fds());
            }
            // Once every process has exited, all of their output is already in the pipes.
            let poll_timeout = match &self.terminal_session {
                _ if stages.is_empty() => Duration::ZERO,
                Some(terminal_session) if terminal_session.has_pending_input() => POLL_INTERVAL / 200,
                _ => POLL_INTERVAL,
            };
            let ready = poll_readable(&poll_fds, poll_timeout)?;
            let (streams_ready, rest) = ready.split_at(self.pipes.len());
            let (stages_ready, rest) = rest.split_at(stages.len());
            let (captures_ready, caller_ready) = rest.split_at(captures);
            if stages.is_empty() && !streams_ready.contains(&true) {
                return Ok(());
            }

            if let Some(reason) =
                caller_ready.contains(&true).then(|| caller.get_cancellation_reason()).flatten()
            {
                self.stop(RunResult::Cancelled, reason);
            }
            if let Some(packets) =
                self.outcome_builder.packets.as_mut().filter(|_| captures_ready.contains(&true))
            {
                packets.read_captures().context("the capture")?;
            }
            let mut closed = Vec::new();
            for index in (0..streams_ready.len()).filter(|index| streams_ready[*index]) {
                let (stream, Some(length)) = (self.pipes[index].0, self.read_pipe(index)?) else {
                    closed.push(index);
                    continue;
                };
                if let Some(terminal_session) = &mut self.terminal_session {
                    terminal_session.handle_output(&self.buffer[..length], caller)?;
                }
                if is_caller_listening
                    && length > 0
                    && caller.send_event(Event::Output(stream), &self.buffer[..length]).is_err()
                {
                    is_caller_listening = false;
                    let reason = caller
                        .get_cancellation_reason()
                        .unwrap_or_else(|| "cancelled: its output was not being read".into());
                    self.stop(RunResult::Cancelled, reason);
                }
            }
            for index in closed.into_iter().rev() {
                self.pipes.remove(index);
            }
            for (stage, _) in stages.into_iter().zip(stages_ready).filter(|(_, is_ready)| **is_ready) {
                self.handle_sandbox_report(stage);
                for notice in self.stages[stage].sandbox.take_notices() {
                    if self.terminal_session.is_some() {
                        let _ = caller.send_event(Event::Notice(notice.clone()), &[]);
                    }
                    self.outcome_builder.notes.insert(notice);
                }
            }
            if let Some(terminal_session) =
                self.terminal_session.as_mut().filter(|_| !self.outcome_builder.is_aborted())
            {
                terminal_session.process_input(caller)?;
            }
            if !ready.contains(&true) && poll_timeout == POLL_INTERVAL {
                let _ = caller
                    .send_event(Event::Quiet { seconds: self.outcome_builder.elapsed().as_secs() }, &[]);
            }
            let elapsed = self.outcome_builder.elapsed().as_secs();
            if let Some(seconds) =
                self.outcome_builder.shared_timeout_seconds.filter(|seconds| elapsed >= (*seconds).into())
            {
                self.stop(RunResult::Limit, format!("stopped at the time limit of {seconds} s"));
            }
            if last_health_check.elapsed() >= POLL_INTERVAL {
                last_health_check = Instant::now();
                self.check_network_health()?;
                self.monitor_terminal_job(caller)?;
                self.kill_after_deadline();
            }
        }
    }

    /// Reads the next chunk from the pipe at `index` into the buffer, and returns its length, or `None` at
    /// EOF.
    fn read_pipe(&mut self, index: usize) -> Result<Option<usize>> {
        let (stream, ref mut pipe) = self.pipes[index];
        let length = match pipe.read(&mut self.buffer) {
            Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {
                return Ok(Some(0));
            }
            // A pty master returns EIO once the last slave descriptor is closed.
            Err(error) if error.raw_os_error() == Some(libc::EIO) => return Ok(None),
            Ok(0) => return Ok(None),
            length => length?,
        };
        // Large buffers speed up only a tool with a lot of output, and slow down every other tool.
        if length == INITIAL_BUFFER_BYTES && self.buffer.len() == INITIAL_BUFFER_BYTES {
            self.buffer.resize(BULK_BUFFER_BYTES, 0);
            let _ = fcntl(&*pipe, FcntlArg::F_SETPIPE_SZ(4 * BULK_BUFFER_BYTES as i32));
        }
        self.outcome_builder.output[stream as usize].push(&self.buffer[..length]);
        if stream == Stream::Stderr {
            self.stderr_tail.extend(&self.buffer[length.saturating_sub(STDERR_TAIL_BYTES)..length]);
            self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(STDERR_TAIL_BYTES));
        }
        let limit_mb = self.plans.last().map_or(0, |plan| plan.output_mb);
        if self.outcome_builder.output_bytes() > u64::from(limit_mb) << 20 {
            self.stop(RunResult::Limit, format!("stopped at the output limit of {limit_mb} MiB"));
        }
        Ok(Some(length))
    }

    fn handle_sandbox_report(&mut self, index: usize) {
        let is_only_stage = self.stages.len() == 1;
        let stage = &mut self.stages[index];
        let report = stage.sandbox.read_reports();
        stage.has_exited = !matches!(report, Ok(None));
        match report {
            Ok(None) => {}
            Ok(Some(Termination { revocation_reason: Some(reason), .. })) => {
                self.stop(RunResult::Cancelled, reason)
            }
            Ok(Some(ending)) if ending.is_timed_out && self.plans[index].has_own_timeout => {
                stage.ending = Some(Termination { exit: Exit::Code(TIMEOUT_EXIT_CODE), ..ending });
            }
            Ok(Some(ending)) => {
                if let Some(limit) = stage.ending.insert(ending).limit.clone() {
                    self.stop(RunResult::Limit, format!("stopped at the {limit}"));
                }
            }
            Err(SandboxFailure::NotStarted(error))
                if is_only_stage && self.outcome_builder.is_whole_command =>
            {
                self.stop(RunResult::NotStarted, format!("{error:#}"))
            }
            // As in a shell, a failed redirection is one command's failure, and the control operators decide
            // what follows.
            Err(SandboxFailure::NotStarted(error)) if !self.outcome_builder.is_whole_command => {
                self.outcome_builder.notes.insert(format!("{error:#}"));
                stage.ending = Some(Termination::from_exit(Exit::Code(1)));
            }
            // The other stages have started, so the result cannot be `NotStarted`.
            Err(SandboxFailure::NotStarted(error)) => self.stop(RunResult::Failed, format!("{error:#}")),
            Err(SandboxFailure::Lost(error)) => self.stop(RunResult::Cancelled, format!("{error:#}")),
        }
    }

    fn check_network_health(&mut self) -> Result<()> {
        for index in 0..self.stages.len() {
            if let Some(problem) = self.stages[index].sandbox.check_network_health()? {
                self.stop(RunResult::Limit, problem);
            }
        }
        Ok(())
    }

    /// A terminal job may run for hours, so denials are reported as they happen, and it has an idle timeout.
    fn monitor_terminal_job(&mut self, caller: &mut dyn Caller) -> Result<()> {
        let (Some(terminal_session), Some(stage)) = (&self.terminal_session, self.stages.first()) else {
            return Ok(());
        };
        for attempt in stage.sandbox.read_denials()?.attempts {
            if self.outcome_builder.denials.attempts.insert(attempt.clone()) {
                let _ = caller.send_event(Event::Denied(attempt), &[]);
            }
        }
        if let Some(limit) = terminal_session.check_idle_timeout() {
            self.stop(RunResult::Limit, format!("stopped at the {limit}"));
        }
        Ok(())
    }

    fn kill_after_deadline(&mut self) {
        if Instant::now() > self.kill_deadline {
            for stage in self.list_running_stages() {
                self.stop(RunResult::Limit, "stopped at the time limit".into());
                self.stages[stage].sandbox.kill();
            }
        }
    }

    fn collect_network_activity(&mut self) -> Result<()> {
        self.outcome_builder.packets.iter_mut().try_for_each(PacketRecorder::drain).context("the capture")?;
        if let Some(link) = self.plans.iter().find_map(|plan| plan.spec.link.as_ref()) {
            self.outcome_builder.sources = link.own_addresses();
        }
        for stage in &self.stages {
            self.outcome_builder.contacted.merge(stage.sandbox.read_contacted()?);
            self.outcome_builder.denials.merge(stage.sandbox.read_denials()?);
            self.outcome_builder.callers.extend(stage.sandbox.read_inbound_peers()?);
        }
        self.check_network_health()
    }

    /// The first stage that failed, as with a shell's `pipefail`, ignoring exits that are normal in
    /// mid-pipeline.
    fn find_first_failure(&self, steps: &[ListElement]) -> Option<(i32, Option<String>)> {
        self.stages.iter().zip(steps).enumerate().find_map(|(index, (stage, step))| {
            let exit = stage.ending.as_ref()?.exit;
            let is_normal =
                exit == Exit::Signal(libc::SIGPIPE) || step.profile.fine_in_pipeline.contains(&exit.code());
            let name = if step.trust == ValidationLevel::Script { "the script" } else { step.tool() };
            let reason = match exit {
                Exit::Code(0) => return None,
                _ if is_normal && index + 1 < steps.len() => return None,
                Exit::Code(code) => format!("{name} failed with exit code {code}"),
                Exit::Signal(signal) => {
                    format!("{name} was ended by signal {signal} (exit code {})", exit.code())
                }
            };
            Some((exit.code(), Some(reason)))
        })
    }
}
