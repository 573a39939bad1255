//! Runs an approved, recorded command, one pipeline after another, and returns its outcome.

use anyhow::{Context, Result};
use labguard_audit::versions::{Tracker, Tracking};
use labguard_audit::{Entry, Log, RecordedApproval, Requester, RunResult};
use labguard_policy::command::ControlOperator;
use labguard_policy::task::Task;
use labguard_policy::{AllowedCommand, ListElement, PolicyDenial};
use labguard_sandbox::ReadySandbox;

use super::input_files::send_input_files;
use super::lab_context::LabContext;
use super::outcome_builder::OutcomeBuilder;
use super::pipeline::Pipeline;
use super::plans::Plan;
use super::sandbox_pool::{PreparedSandbox, SandboxPool};
use super::terminal_session::{JobContext, TerminalSession};
use super::write_access::WriteAccess;
use crate::approval::{Approved, Approver};
use crate::caller::{Caller, Event};
use crate::host_environment::HostEnvironment;

pub struct Execution<'a> {
    pub lab: &'a LabContext,
    pub log: &'a mut Log,
    pub approver: &'a mut Approver,
    pub sandbox_pool: &'a mut SandboxPool,
    pub task: &'a Task,
    pub requester: &'a Requester,
    pub allowed: &'a AllowedCommand,
    pub approved: &'a Approved,
    pub recorded: &'a RecordedApproval,
}

pub fn count_first_pipeline_stages(elements: &[ListElement]) -> usize {
    split_pipelines(elements).next().map_or(0, <[_]>::len)
}

fn split_pipelines(elements: &[ListElement]) -> impl Iterator<Item = &[ListElement]> {
    elements.chunk_by(|_, next| next.joiner == ControlOperator::Pipe)
}

impl Execution<'_> {
    /// Returns the outcome to record. `first_sandboxes` are those of the first pipeline.
    pub fn run(
        mut self,
        mut plans: Vec<Plan>,
        first_sandboxes: Result<Vec<PreparedSandbox>>,
        tracker: &mut Tracker,
        caller: &mut dyn Caller,
    ) -> Entry {
        let (lab, action) = (self.lab, self.recorded.action());
        let mut outcome_builder = OutcomeBuilder::new(lab, action);
        let tracking = WriteAccess::new(&lab.policy, self.allowed, &plans).map(|access| {
            let snapshot =
                tracker.open_snapshot(&lab.policy, &lab.state, &outcome_builder.quota, access.roots);
            let mut tracking = Tracking::begin(snapshot, &lab.state, action);
            tracking.snapshot.refresh(&mut || {
                if let Some(reason) = caller.get_cancellation_reason() {
                    outcome_builder.abort(RunResult::Cancelled, reason);
                }
                !outcome_builder.is_aborted()
            });
            if !outcome_builder.is_aborted() {
                outcome_builder.notes.extend(tracking.snapshot.forecast_undo(&access.targets));
            }
            (tracking, access)
        });
        outcome_builder.is_whole_command = split_pipelines(self.allowed.elements()).count() == 1;
        outcome_builder.shared_timeout_seconds =
            self.task.timeout_seconds.filter(|_| !outcome_builder.is_whole_command);
        outcome_builder.notes.extend(plans.iter().filter_map(|plan| plan.note.clone()));
        let (mut first_sandboxes, mut last_code) = (Some(first_sandboxes), Some(0));
        for elements in split_pipelines(self.allowed.elements()) {
            let mut plans: Vec<_> = plans.drain(..elements.len()).collect();
            let is_skipped = match elements[0].joiner {
                ControlOperator::And => last_code != Some(0),
                ControlOperator::Or => last_code == Some(0),
                ControlOperator::Sequence | ControlOperator::Pipe => false,
            };
            if is_skipped || outcome_builder.is_aborted() {
                continue;
            }
            match first_sandboxes.take().map_or_else(
                || self.prepare_later_pipeline(elements, &mut plans),
                |first_sandboxes| first_sandboxes.map(Ok),
            ) {
                Ok(Ok(sandboxes)) => {
                    last_code = self.run_pipeline(elements, &plans, sandboxes, &mut outcome_builder, caller)
                }
                Ok(Err(denial)) => {
                    let reason = format!("{} was not run: {}", elements[0].tool(), denial.reason);
                    outcome_builder.notes.insert(reason.clone());
                    (outcome_builder.status, last_code) = (Some((1, Some(reason))), Some(1));
                }
                Err(error) => {
                    outcome_builder.abort(outcome_builder.get_start_failure_result(), format!("{error:#}"))
                }
            }
        }
        outcome_builder.build_entry(
            &lab.policy,
            self.allowed.collect_unique(|step| &step.written_paths),
            tracking,
            caller,
        )
    }

    /// Earlier pipelines may have created, moved or linked files, so a later one's paths are checked again.
    fn prepare_later_pipeline(
        &mut self,
        elements: &[ListElement],
        plans: &mut [Plan],
    ) -> Result<Result<Vec<PreparedSandbox>, PolicyDenial>> {
        // The previous pipeline may hold a port on which this one listens.
        self.sandbox_pool.used_sandboxes.clear();
        let host_environment = HostEnvironment::new(&self.lab.policy);
        for (element, plan) in elements.iter().zip(&mut *plans) {
            match self.lab.policy.revalidate_element(element, &host_environment)? {
                Ok(Some(rechecked)) => {
                    (plan.launch.argv, plan.launch.redirects) =
                        (rechecked.step.argv, rechecked.step.redirects)
                }
                Ok(None) => {}
                Err(denial) => return Ok(Err(denial)),
            }
        }
        self.sandbox_pool.prepare(plans).map(Ok)
    }

    /// Returns the last stage's exit code, if it has one.
    fn run_pipeline(
        &mut self,
        elements: &[ListElement],
        plans: &[Plan],
        sandboxes: Vec<PreparedSandbox>,
        outcome_builder: &mut OutcomeBuilder,
        caller: &mut dyn Caller,
    ) -> Option<i32> {
        let (action, proofs) = (self.recorded.action(), (self.approved, self.recorded));
        let (policy, sends_input_files) = (&self.lab.policy, self.task.sends_input_files);
        sends_input_files.then(|| send_input_files(policy, elements, caller));
        // If one stage cannot be confined, none may start.
        let ready = sandboxes.into_iter().map(PreparedSandbox::finish).collect::<Result<Vec<_>>>();
        let ready = ready.and_then(|mut ready| Ok((self.open_terminal_session(&mut ready)?, ready)));
        let (terminal_session, ready) = ready
            .inspect_err(|error| {
                outcome_builder.abort(outcome_builder.get_start_failure_result(), format!("{error:#}"))
            })
            .ok()?;
        if let Some(reason) = caller.get_cancellation_reason() {
            outcome_builder.abort(RunResult::Cancelled, reason);
            return None;
        }
        let mut pipeline = Pipeline::new(outcome_builder, plans, terminal_session);
        if pipeline.start(ready, proofs) {
            let _ = caller.send_event(Event::Started { action }, &[]);
        }
        let (last_code, used_sandboxes) = pipeline.finish(elements, caller);
        self.sandbox_pool.used_sandboxes = used_sandboxes;
        // A script may have written the files that it read.
        (sends_input_files && self.allowed.script().is_some())
            .then(|| send_input_files(policy, elements, caller));
        last_code
    }

    /// For a command on a terminal, which is always a single stage.
    fn open_terminal_session(
        &mut self,
        sandboxes: &mut [ReadySandbox],
    ) -> Result<Option<TerminalSession<'_>>> {
        let Some((input_source, size)) = self.task.terminal else { return Ok(None) };
        let terminal = sandboxes.iter_mut().flat_map(ReadySandbox::take_outputs).next();
        let terminal = terminal.context("the sandbox has no terminal")?;
        let Self { lab, allowed, requester, approved, .. } = *self;
        let action = self.recorded.action();
        let job = JobContext {
            lab,
            log: self.log,
            approver: self.approver,
            allowed,
            requester,
            approved,
            action,
            input_source,
        };
        TerminalSession::new(job, terminal, size).map(Some)
    }
}
