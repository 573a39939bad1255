//! The lifecycle of one request, in order.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;
use labguard_audit::stop::RunLease;
use labguard_audit::versions::Tracker;
use labguard_audit::{Decision, Entry, LOCK_NOTICE_DELAY, Log, RecordedApproval, Requester, ReservedAction};
use labguard_display as display;
use labguard_policy::command::MAX_COMMAND_BYTES;
use labguard_policy::reach::NetworkAccess;
use labguard_policy::task::{InputSource, Task, UndoTask};
use labguard_policy::{AllowedCommand, ListElement, PolicyDenial};
use labguard_sandbox::{CachedLabInterface, UnconfiguredSandbox};

use super::execution::{Execution, count_first_pipeline_stages};
use super::lab_context::LabContext;
use super::lock_wait::{self, RequestWithdrawn};
use super::named_files::NamedFiles;
use super::plans::Plan;
use super::sandbox_pool::{PreparedSandbox, SandboxPool};
use super::scope_integrity::WriteMarker;
use super::scripts::Scripts;
use super::write_access::forecast_undo;
use crate::approval::{self, ApprovalRequest, Approved, Approver, Unapproved};
use crate::caller::Caller;
use crate::host_environment::HostEnvironment;
use crate::reply::Reply;

const MAX_APPROVAL_ATTEMPTS: usize = 3;

pub struct Executor {
    lab: LabContext,
    log: Log,
    approver: Approver,
    sandbox_pool: SandboxPool,
    tracker: Tracker,
}

/// A request that the executor is processing.
struct Request<'a> {
    task: &'a Task,
    requester: &'a Requester,
    caller: &'a mut dyn Caller,
    /// Its action number, once it has needed an approval request.
    reserved: Option<ReservedAction>,
    /// Why it is unchecked, once it is known to be.
    unchecked: Option<String>,
}

/// A command that is allowed, approved and recorded, and whose first sandboxes are being built.
struct AuthorizedCommand {
    allowed: AllowedCommand,
    plans: Vec<Plan>,
    approved: Approved,
    recorded: RecordedApproval,
    sandboxes: Result<Vec<PreparedSandbox>>,
    write_marker: WriteMarker,
}

/// Why a request is not executed.
enum Refusal {
    Blocked(PolicyDenial),
    Unapproved(Unapproved),
    /// A tool, the lab or a profile is missing or invalid.
    Error(anyhow::Error),
    /// The log cannot be appended to, so this refusal cannot be recorded either.
    Unrecordable(anyhow::Error),
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self::Error(error)
    }
}

impl Refusal {
    fn from_log_error(error: anyhow::Error) -> Self {
        error.downcast().map_or_else(Self::Unrecordable, |RequestWithdrawn(reason)| Self::unanswered(reason))
    }

    fn unanswered(reason: impl Into<String>) -> Self {
        Self::Unapproved(Unapproved::Unanswered { reason: reason.into() })
    }
}

impl Executor {
    /// An executor that prompts on the controlling terminal. It spawns a sandbox before calling `open_lab`,
    /// since creating namespaces takes longer than checking a command.
    pub fn on_terminal(open_lab: impl FnOnce() -> Result<LabContext>) -> Result<Self> {
        let blank = UnconfiguredSandbox::spawn().ok();
        let lab = open_lab()?;
        lab.drop_unneeded_privileges()?;
        Ok(Self {
            sandbox_pool: SandboxPool::with_blank(blank),
            tracker: Tracker::default(),
            ..Self::new(lab, Approver::Terminal)?
        })
    }

    /// An executor that will run no tool.
    pub fn for_undo(lab: LabContext) -> Result<Self> {
        lab.drop_unneeded_privileges()?;
        Ok(Self { tracker: Tracker::default(), ..Self::new(lab, Approver::Terminal)? })
    }

    pub(crate) fn new(lab: LabContext, approver: Approver) -> Result<Self> {
        let log = Log::open(&lab.state)?;
        lab.state.record_scope_path(&lab.policy.scope.path);
        Ok(Self { log, lab, approver, sandbox_pool: SandboxPool::default(), tracker: Tracker::long_lived() })
    }

    pub fn lab(&mut self) -> &mut LabContext {
        &mut self.lab
    }

    /// Checks, approves, records and runs `task`, stopping at the first refusal. After an error, nothing ran.
    pub fn run(&mut self, task: &Task, requester: &Requester, caller: &mut dyn Caller) -> Result<Reply> {
        let scope = &self.lab.policy.scope;
        self.lab.state.store_policy(&scope.sha256, &scope.bytes)?;
        let mut request = Request { task, requester, caller, reserved: None, unchecked: None };
        match self.authorize_request(&mut request) {
            Ok(authorized) => Ok(self.execute(authorized, request)),
            Err(refusal) => self.record_refusal(refusal, request),
        }
    }

    /// No approval is requested, so `requester` must be an approver.
    pub fn undo(&mut self, task: UndoTask, requester: &Requester) -> Result<Reply> {
        super::undo::undo(&self.lab, &mut self.log, &mut self.tracker, task, requester)
    }

    /// Checks the command, obtains approval, and records that on disk.
    fn authorize_request(&mut self, request: &mut Request) -> Result<AuthorizedCommand, Refusal> {
        let lease = RunLease::open(&self.lab.state, self.lab.policy.scope.hours.until)?;
        if let Some(denial) = self.lab.check_availability() {
            return Err(Refusal::Blocked(denial));
        }
        let host_environment = HostEnvironment::with_addresses(
            &self.lab.policy,
            self.sandbox_pool.link.as_ref().and_then(CachedLabInterface::get_host_addresses),
        );
        let allowed =
            self.lab.policy.check_task(request.task, &host_environment)?.map_err(Refusal::Blocked)?;
        request.unchecked = allowed.unchecked_reason().map(str::to_owned);
        let mut files = self.read_named_files(&allowed, request.task)?;
        // The plans are built before approval is requested, so that nobody approves a tool or a lab that is
        // missing.
        let mut plans = self.build_plans(&allowed, request, &files.scripts)?;
        let approved = match approval::try_auto_approve(&self.lab.policy, &allowed, &lease)
            .filter(|_| request.task.tracer.is_none())
        {
            Some(approved) => approved,
            None => {
                let approved =
                    self.request_approval_until_unchanged(&allowed, &plans, &mut files, &lease, request)?;
                // Minutes may have passed, so the programs and the lab are looked up again.
                plans = self.build_plans(&allowed, request, &files.scripts)?;
                if let Some(addresses) = approved.narrowing() {
                    for plan in &mut plans {
                        plan.narrow_to(addresses);
                    }
                }
                approved
            }
        };
        if let Some(reason) =
            lease.get_revocation_reason().or_else(|| request.caller.get_cancellation_reason())
        {
            return Err(Refusal::unanswered(reason));
        }

        // Each init builds its sandbox while the approval is written to disk.
        let sandboxes = self.sandbox_pool.prepare(&plans[..count_first_pipeline_stages(allowed.elements())]);
        let stages = allowed
            .elements()
            .iter()
            .zip(&plans)
            .enumerate()
            .map(|(index, (step, plan))| plan.to_record(&self.lab, step, index == 0));
        let entry = Entry {
            decided_by: Some(approved.by().to_owned()),
            stages: stages.collect::<Result<_>>()?,
            targets: allowed.collect_unique(|step| &step.targets),
            scripts: files.scripts.to_records(),
            window: request.task.terminal.map(|(_, size)| size),
            ..self.build_first_entry(request)
        };
        let write_marker = self.lab.mark_writable()?;
        let mut wait =
            lock_wait::create_lock_waiter(&self.lab.state, |caller| caller.get_cancellation_reason());
        let recorded = self
            .log
            .record_approval(entry, &mut |waited| wait(request.caller, waited))
            .map_err(Refusal::from_log_error)?;
        Ok(AuthorizedCommand { allowed, plans, approved, recorded, sandboxes, write_marker })
    }

    fn build_plans(
        &self,
        allowed: &AllowedCommand,
        request: &Request,
        scripts: &Rc<Scripts>,
    ) -> Result<Vec<Plan>> {
        let find_link = || self.sandbox_pool.find_link(&self.lab.policy.scope.reach);
        Plan::for_command(&self.lab, allowed, (request.task, request.requester), scripts, find_link)
    }

    fn read_named_files(&self, allowed: &AllowedCommand, task: &Task) -> Result<NamedFiles, Refusal> {
        NamedFiles::read(&self.lab.policy, allowed, task).map_err(Refusal::Blocked)
    }

    /// Requests approval again whenever a file that the request showed has changed while it was pending.
    fn request_approval_until_unchanged(
        &mut self,
        allowed: &AllowedCommand,
        plans: &[Plan],
        files: &mut NamedFiles,
        lease: &RunLease,
        request: &mut Request,
    ) -> Result<Approved, Refusal> {
        let mut wait =
            lock_wait::create_lock_waiter(&self.lab.state, |caller| caller.get_cancellation_reason());
        let reserved = self
            .log
            .reserve_action(&mut |waited| wait(request.caller, waited))
            .map_err(Refusal::from_log_error)?;
        drop(wait);
        let action = request.reserved.insert(reserved).action;
        for attempt in 0..MAX_APPROVAL_ATTEMPTS {
            let mut approval_request = self.build_approval_request(allowed, plans, request, action);
            files.add_to_approval_request(&mut approval_request, request.task);
            let undo_warning = forecast_undo(&self.lab, &mut self.tracker, allowed, plans, request.caller);
            approval_request.notes.extend(undo_warning.map_err(Refusal::unanswered)?);
            if attempt > 0 {
                approval_request
                    .notes
                    .insert(0, "ASKED AGAIN: a file that is shown changed while you were asked".into());
            }
            let digest_before = self.lab.read_digest_from_disk();
            let approved = self
                .approver
                .request_approval(&approval_request, lease, request.caller)
                .map_err(Refusal::Unapproved)?;
            if self.lab.read_digest_from_disk() != digest_before {
                return Err(Refusal::unanswered("the scope changed while the request waited; ask again"));
            }
            let current = self.read_named_files(allowed, request.task)?;
            if current.is_same_as(files) {
                return Ok(approved);
            }
            *files = current;
        }
        Err(Refusal::unanswered(format!(
            "a file that the request shows changed each of the {MAX_APPROVAL_ATTEMPTS} times that it was approved"
        )))
    }

    fn build_approval_request(
        &self,
        allowed: &AllowedCommand,
        plans: &[Plan],
        request: &Request,
        action: u64,
    ) -> ApprovalRequest {
        let network = plans.iter().map(|plan| plan.spec.network).max().unwrap_or_default();
        let reach = self.lab.policy.describe_access_with_network(allowed, network);
        let mut approval_request =
            ApprovalRequest::new(&self.lab.policy, allowed, request.requester, action, reach);
        approval_request.notes.extend(plans.iter().filter_map(|plan| plan.note.clone()));
        match request.task.terminal {
            Some((InputSource::Person, _)) => {
                approval_request
                    .notes
                    .push("it gets a terminal, and nothing that is typed there will be asked about".into());
                approval_request.demand.pattern.has_free_typing = true;
            }
            Some((InputSource::Agent, _)) => approval_request
                .notes
                .push("it stays open on a terminal; each input is a request of its own".into()),
            None => {}
        }
        approval_request
    }

    /// Runs the command, and records how it ended.
    fn execute(&mut self, authorized: AuthorizedCommand, request: Request) -> Reply {
        let AuthorizedCommand { allowed, plans, approved, recorded, sandboxes, write_marker } = authorized;
        let (lab, caller) = (&self.lab, request.caller);
        let scripts = plans.first().map(|plan| plan.scripts.to_records()).unwrap_or_default();
        let execution = Execution {
            lab,
            log: &mut self.log,
            approver: &mut self.approver,
            sandbox_pool: &mut self.sandbox_pool,
            task: request.task,
            requester: request.requester,
            allowed: &allowed,
            approved: &approved,
            recorded: &recorded,
        };
        let mut outcome = execution.run(plans, sandboxes, &mut self.tracker, caller);
        add_narrowing_note(&mut outcome, &approved, &allowed);
        write_marker.release(|| lab.matches_disk());

        let mut reply = Reply { scripts, ..Reply::from_outcome(&outcome, &allowed) };
        if request.task.content.is_some() {
            reply.command = Some(display::escape_line(&request.task.describe()).into_owned());
        }
        let entry = Entry { command: format_logged_command(request.task), ..outcome };
        let caller = RefCell::new(caller);
        let mut wait = lock_wait::create_lock_waiter(&lab.state, |caller| {
            caller.should_abandon_outcome().then(|| "the wait for the log's lock was interrupted".to_owned())
        });
        let written = || caller.borrow_mut().on_outcome_written(&reply);
        let result = self.log.record_outcome(
            recorded,
            entry,
            &mut |waited| wait(*caller.borrow_mut(), waited),
            written,
        );
        if let Err(error) = result {
            reply.mark_unrecorded(&error);
        }
        reply
    }

    fn record_refusal(&mut self, refusal: Refusal, request: Request) -> Result<Reply> {
        let (entry, hint) = match refusal {
            Refusal::Blocked(PolicyDenial { reason, hint }) => {
                (Entry::refusal(Decision::Blocked, reason, None), Some(hint))
            }
            Refusal::Unapproved(unapproved) => (unapproved.into_entry(), None),
            Refusal::Error(error) => (Entry::refusal(Decision::Error, format!("{error:#}"), None), None),
            Refusal::Unrecordable(error) => return Err(error),
        };
        let Entry { decision, reason, decided_by, .. } = entry;
        let entry =
            Entry { decision, reason: reason.clone(), decided_by, ..self.build_first_entry(&request) };
        let mut wait = lock_wait::create_lock_waiter(&self.lab.state, |caller| {
            caller.should_abandon_outcome().then(String::new)
        });
        let appended = self.log.append(entry, &mut |waited| match decision {
            // The caller that withdrew the request is waiting to exit, and nothing ran that the log would
            // miss.
            Decision::NotApproved if waited >= 2 * LOCK_NOTICE_DELAY => {
                Err(RequestWithdrawn(String::new()).into())
            }
            _ => wait(request.caller, waited),
        });
        let action =
            appended.or_else(|error| if error.is::<RequestWithdrawn>() { Ok(None) } else { Err(error) })?;
        let checked = (decision != Decision::Blocked).then_some(request.unchecked.is_none());
        Ok(Reply {
            action,
            hint,
            checked,
            unchecked_because: request.unchecked,
            ..Reply::not_executed(decision, reason.unwrap_or_default())
        })
    }

    /// The fields common to every action's first log entry.
    fn build_first_entry(&self, request: &Request) -> Entry {
        Entry {
            action: request.reserved.as_ref().map(|reserved| reserved.action),
            command: format_logged_command(request.task),
            asker: Some(request.requester.clone()),
            scope_sha256: Some(self.lab.policy.scope.sha256.clone()),
            terminal: request.task.terminal.is_some(),
            ..Entry::default().unchecked_because(request.unchecked.as_deref())
        }
    }

    /// For an idle, long-lived executor: prebuilds the sandboxes that the next commands are likely to need.
    pub(crate) fn refill_sandbox_pool(&mut self) {
        self.sandbox_pool.refill(&self.lab.policy.work_directory, &self.lab.policy.scope.reach);
    }

    /// Terminates the prebuilt sandboxes.
    pub(crate) fn clear_sandbox_pool(&mut self) {
        self.sandbox_pool = SandboxPool::default();
        if let Some(cgroups) = &self.lab.cgroups {
            cgroups.remove_stale_cgroups();
        }
    }
}

/// Adds a note if the run may have failed because of its grant, or the agent would conclude that the lab is
/// down.
fn add_narrowing_note(entry: &mut Entry, approved: &Approved, allowed: &AllowedCommand) {
    let Some((addresses, outcome)) = approved.narrowing().zip(entry.outcome.as_mut()) else { return };
    let needs_lab = |step: &ListElement| {
        step.profile.network != NetworkAccess::None
            && (!step.targets.is_empty() || entry.exit_code != Some(0))
    };
    if addresses.is_empty() && allowed.elements().iter().any(needs_lab) {
        outcome.notes.push("the operator's grant gave this run no network".into());
    } else if outcome.dropped_packets > 0 {
        outcome.notes.push(format!("the operator's grant narrowed this run to {addresses}"));
    }
}

/// The task as it was requested. One over `MAX_COMMAND_BYTES` is blocked, and is truncated in the log.
fn format_logged_command(task: &Task) -> String {
    let command = task.describe();
    command[..command.floor_char_boundary(MAX_COMMAND_BYTES)].to_owned()
}
