//! The approval queue: the attached consoles, the approval requests sent to them, and the grants that they
//! create.

use std::collections::HashMap;
use std::io::{ErrorKind, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use labguard_audit::stop::{self, RunLease, get_stop_reason};
use labguard_audit::{Entry, LOCK_NOTICE_DELAY, Log, format_lock_notice};
use labguard_display as display;
use labguard_ipc::{Channel, encode_frame, is_readable};
use labguard_policy::reach::AddressSet;

use super::overview::Overview;
use super::peers::Peer;
use super::pool::{Job, Pool, Worker};
use super::wire::{ConsoleMessage, Instruction, JobSummary, Listing, Notice};
use crate::approval::{
    ApprovalDecision, ApprovalRequest, Grant, GrantCoverage, GrantLimit, GrantScope, GrantUse, Grants,
};
use crate::executor::LabContext;

const WARNING_INTERVAL: Duration = Duration::from_secs(600);
const MAX_PENDING_PER_ACCOUNT: usize = 64;
const MAX_CONSOLES: usize = 16;
/// A console with this many unsent bytes is disconnected.
const MAX_UNSENT_BYTES: usize = 64 * 1024 * 1024;
const MAX_READS_PER_ITERATION: usize = 8;
const MAX_NOTE_BYTES: usize = 2000;

pub struct Console {
    pub channel: Channel,
    peer: Peer,
    unsent: Vec<u8>,
    is_disconnected: bool,
}

impl Console {
    fn queue_message(&mut self, message: &impl serde::Serialize) {
        self.unsent.extend(encode_frame(message, &[]).unwrap_or_default());
    }
}

pub struct ApprovalQueue {
    last_warning_time: Option<Instant>,
    pub consoles: Vec<Console>,
    grants: Grants,
    /// The grants are valid until this lease is revoked.
    lease: RunLease,
    /// By uid, the hosts that each account's requests last named.
    last_hosts: HashMap<u32, AddressSet>,
}

impl ApprovalQueue {
    pub fn new(lab: &LabContext) -> Result<Self> {
        let lease = RunLease::open(&lab.state, None)?;
        Ok(Self {
            last_warning_time: None,
            consoles: Vec::new(),
            grants: Grants::default(),
            lease,
            last_hosts: HashMap::new(),
        })
    }

    /// Resets the queue and stops all jobs if any process has stopped the lab since the last check.
    pub fn check_stop_flag(&mut self, pool: &mut Pool, lab: &LabContext) {
        let Some(reason) = self.lease.get_revocation_reason() else { return };
        self.reset(pool, &reason);
        pool.stop_jobs(|_| true, &reason);
        self.broadcast(&Notice::Said(format!("Every job, request and grant is ended: {reason}.")));
        if let Ok(lease) = RunLease::open(&lab.state, None) {
            self.lease = lease;
        }
    }

    pub fn stop_lab(&mut self, by: &str, pool: &mut Pool, lab: &LabContext, log: &mut Log) -> Result<()> {
        let stopped = stop::stop(&lab.state, by);
        self.check_stop_flag(pool, lab);
        stopped?
            .map_or(Ok(()), |text| log_note(log, text))
            .context("the lab is stopped, but that could not be logged")
    }

    pub fn resume_lab(&mut self, by: &str, lab: &LabContext, log: &mut Log) -> Result<()> {
        stop::resume(&lab.state, by, |text| log_note(log, text))?;
        self.broadcast(&Notice::Said(format!("The lab was resumed by {by}.")));
        Ok(())
    }

    pub fn has_console_capacity(&self) -> bool {
        self.consoles.len() < MAX_CONSOLES
    }

    /// Call this after `Response::ConsoleOpen` has been sent on `channel`.
    pub fn attach(&mut self, channel: Channel, peer: Peer, pool: &Pool) {
        let console =
            self.consoles.push_mut(Console { channel, peer, unsent: Vec::new(), is_disconnected: false });

        for approval_request in list_pending_requests(pool) {
            console.queue_message(&Notice::Waiting(approval_request.into()));
        }
    }

    /// Sends `warning` to the consoles and the journal, at most once per `WARNING_INTERVAL`.
    pub fn warn(&mut self, warning: String) {
        if self.last_warning_time.is_none_or(|since| since.elapsed() > WARNING_INTERVAL) {
            self.last_warning_time = Some(Instant::now());
            display::print_notice(&warning);
            self.broadcast(&Notice::Said(format!("Warning: {warning}")));
        }
    }

    fn broadcast(&mut self, notice: &Notice) {
        self.consoles.iter_mut().for_each(|console| console.queue_message(notice));
    }

    /// Writes queued messages without blocking. Returns true if some bytes remain unsent.
    pub fn flush(&mut self) -> bool {
        for console in self.consoles.iter_mut().filter(|console| !console.unsent.is_empty()) {
            match console.channel.socket().write(&console.unsent) {
                Ok(count) => drop(console.unsent.drain(..count)),
                Err(error) => console.is_disconnected |= error.kind() != ErrorKind::WouldBlock,
            }
        }
        self.consoles.retain(|console| !console.is_disconnected && console.unsent.len() < MAX_UNSENT_BYTES);
        self.consoles.iter().any(|console| !console.unsent.is_empty())
    }

    /// Handles `approval_request` from the worker at `index`: a grant approves it, or else it is sent to the
    /// consoles.
    pub fn submit_request(&mut self, pool: &mut Pool, index: usize, mut approval_request: ApprovalRequest) {
        // A script or a listener that names no host most likely targets the hosts that the account last
        // named.
        let access = &mut approval_request.demand;
        if !access.hosts.is_empty() {
            self.last_hosts.insert(approval_request.asker.uid, access.likely_hosts.clone());
        } else if let Some(last) =
            self.last_hosts.get(&approval_request.asker.uid).filter(|_| access.needs_network)
        {
            access.likely_hosts = last.clone();
        }
        let pending_count = pool
            .jobs()
            .filter(|job| job.approval_request.is_some() && job.requester.uid == approval_request.asker.uid)
            .count();
        let worker = &mut pool.workers[index];
        let Some(job) = &mut worker.job else { return };
        let action = approval_request.action;
        // A resubmitted request no longer runs under the grant that approved it before.
        if *job.action.get_or_insert(action) == action {
            job.grant = None;
        }
        let decision = if worker.is_draining {
            ApprovalDecision::undecided("the scope was reloaded just now; ask again")
        } else if let Some(grant_use) = self.grants.consume(&approval_request.demand, SystemTime::now()) {
            self.broadcast(&Notice::Said(format!(
                "Job {action} runs under {}: {}",
                grant_use.by, approval_request.command
            )));
            approve_with_grant(job, action, grant_use)
        } else if pending_count >= MAX_PENDING_PER_ACCOUNT {
            ApprovalDecision::undecided(format!(
                "the limit of {MAX_PENDING_PER_ACCOUNT} waiting requests has been reached"
            ))
        } else {
            self.broadcast(&Notice::Waiting(approval_request.clone().into()));
            (job.approval_request, job.was_shown) = (Some(approval_request), true);
            return;
        };
        let _ = worker.approval_channel.send(&(action, decision));
    }

    pub fn handle_job_end(&mut self, job: &Job, summary: &str) {
        match (&job.approval_request, job.action) {
            (Some(approval_request), _) => {
                self.broadcast(&Notice::Closed(approval_request.action, summary.to_owned()))
            }
            (None, Some(action)) if job.was_shown => {
                self.broadcast(&Notice::Said(format!("Job {action} ended: {summary}")))
            }
            _ => {}
        }
    }

    /// For an input that is no longer pending, while its job continues.
    pub fn withdraw_request(&mut self, job: &mut Job) {
        if let Some(approval_request) = job.approval_request.take() {
            self.broadcast(&Notice::Closed(approval_request.action, "it was not answered in time".into()));
        }
    }

    /// Sends `decision` for the pending approval request of `worker`, if there is one.
    fn send_decision(&mut self, worker: &mut Worker, decision: ApprovalDecision) {
        let Some(job) = &mut worker.job else { return };
        let Some(approval_request) = job.approval_request.take() else { return };
        job.was_shown = matches!(decision, ApprovalDecision::Approved { .. });
        let summary = match &decision {
            ApprovalDecision::Approved { by, .. } => format!("approved by {by}"),
            ApprovalDecision::Refused { by, .. } => format!("refused by {by}"),
            ApprovalDecision::Undecided { reason } => reason.clone(),
        };
        self.broadcast(&Notice::Closed(approval_request.action, summary));
        let _ = worker.approval_channel.send(&(approval_request.action, decision));
    }

    /// Drops all approval requests and grants, since they survive neither a scope change nor a stop.
    pub fn reset(&mut self, pool: &mut Pool, reason: &str) {
        self.grants = Grants::default();
        pool.workers.iter_mut().for_each(|worker| {
            self.send_decision(worker, ApprovalDecision::Undecided { reason: reason.to_owned() })
        });
    }

    /// Reads and handles the messages from the console at `index`.
    pub fn handle_console_messages(
        &mut self,
        index: usize,
        pool: &mut Pool,
        lab: &LabContext,
        log: &mut Log,
    ) {
        let mut is_healthy = self.consoles[index].channel.fill_buffer().unwrap_or(false);
        let channel = &mut self.consoles[index].channel;
        // After the service was suspended, a refusal may be queued behind an approval and many listing
        // requests.
        for _ in 0..MAX_READS_PER_ITERATION {
            is_healthy =
                is_healthy && (!is_readable(channel.as_fd()) || channel.fill_buffer().unwrap_or(false));
        }
        let messages: Vec<ConsoleMessage> =
            std::iter::from_fn(|| channel.take_message().inspect_err(|_| is_healthy = false).ok().flatten())
                .collect();
        for (message_index, message) in messages.iter().enumerate() {
            let instruction = &message.instruction;
            let is_overridden = instruction.adds_authority()
                && messages[message_index..].iter().any(|later| later.instruction.overrides(instruction));
            // A resubmitted request keeps its number, so a decision on its earlier version must be rejected.
            let is_outdated = instruction
                .get_approved_request()
                .and_then(|id| pool.find_worker(id)?.job.as_ref()?.approval_request.as_ref())
                .is_some_and(|approval_request| message.issued < approval_request.get_creation_time());
            let result = match message.has_expired() || is_overridden || is_outdated {
                true => Err(anyhow!("That answer reached the service too late, so nothing was run.")),
                false => self.handle_instruction(index, instruction.clone(), pool, lab, log),
            };
            let Err(error) = result else { continue };
            self.consoles[index].queue_message(&Notice::Failed(format!("{error:#}")));
            // The console has removed the request from its screen, although it may still be pending.
            if let Some(id) = instruction.get_approved_request()
                && let Ok((_, approval_request)) =
                    find_decidable_request(pool, id, &self.consoles[index].peer)
            {
                self.consoles[index].queue_message(&Notice::Waiting(approval_request.into()));
            }
        }
        self.consoles[index].is_disconnected |= !is_healthy;
    }

    fn handle_instruction(
        &mut self,
        index: usize,
        instruction: Instruction,
        pool: &mut Pool,
        lab: &LabContext,
        log: &mut Log,
    ) -> Result<()> {
        let peer = self.consoles[index].peer.clone();
        let name = peer.account.name();
        let by = format!("{name} in the console");
        match instruction {
            Instruction::Yes(id) => {
                self.send_decision(find_decidable_request(pool, id, &peer)?.0, ApprovalDecision::approved(by))
            }
            Instruction::No(id, note) => {
                let note = note.map(|note| {
                    display::escape_line(&note[..note.floor_char_boundary(MAX_NOTE_BYTES)]).into_owned()
                });
                self.send_decision(
                    find_decidable_request(pool, id, &peer)?.0,
                    ApprovalDecision::Refused { by, note },
                );
            }
            Instruction::Grant(id, grant_scope, grant_limit) => {
                let approval_request = find_decidable_request(pool, id, &peer)?.1;
                self.create_grant(&approval_request, (grant_scope, grant_limit), name, lab, log)?;
                self.apply_grants(pool, id);
            }
            Instruction::Revoke(id) => {
                let log_text = format!("grant {id} was revoked by {name}");
                // An expired or exhausted grant can still have running jobs.
                let had_runs = pool.stop_jobs(|job| job.grant == Some(id), &format!("cancelled: {log_text}"));
                ensure!(self.grants.revoke(id) || had_runs, "There is no grant {id}.");
                self.broadcast(&Notice::Said(format!("Grant {id} was revoked by {name}.")));
                log_note(log, log_text)?;
            }
            Instruction::Cancel(id) => pool
                .find_worker(id)
                .with_context(|| format!("There is no job {id}."))?
                .stop(&format!("cancelled by {by}")),
            Instruction::Stop => self.stop_lab(&by, pool, lab, log)?,
            Instruction::Resume => self.resume_lab(&by, lab, log)?,
            Instruction::List => {
                let listing = Listing {
                    jobs: pool.jobs().filter_map(describe_job).collect(),
                    grants: self.grants.list(SystemTime::now()).to_vec(),
                    stopped: get_stop_reason(&lab.state),
                    lab: Some(Overview::from_scope(&lab.policy.scope)),
                };
                self.consoles[index].queue_message(&Notice::Listing(listing));
            }
        }
        Ok(())
    }

    /// A grant takes effect only once it is in the log.
    fn create_grant(
        &mut self,
        approval_request: &ApprovalRequest,
        (grant_scope, grant_limit): (GrantScope, GrantLimit),
        by: String,
        lab: &LabContext,
        log: &mut Log,
    ) -> Result<()> {
        ensure!(grant_limit.is_within_limits(), GrantLimit::LIMITS_MESSAGE);
        let coverage =
            GrantCoverage::from_request(&approval_request.demand, &grant_scope, &lab.policy.scope)?;
        let grant = Grant::new(
            approval_request.action,
            coverage,
            &approval_request.demand,
            by,
            grant_limit,
            SystemTime::now(),
        );
        log_note(log, format!("new {grant}"))?;
        self.broadcast(&Notice::Said(format!("New {grant}")));
        self.grants.add(grant);
        Ok(())
    }

    /// Approves the pending requests that a grant covers: `first_action`, then the rest in arrival order.
    fn apply_grants(&mut self, pool: &mut Pool, first_action: u64) {
        let mut pending = list_pending_requests(pool);
        pending.sort_by_key(|approval_request| approval_request.action != first_action);
        for ApprovalRequest { action, demand: access, .. } in pending {
            if let Some(worker) = pool.find_worker(action)
                && let Some(job) = &mut worker.job
                && let Some(grant_use) = self.grants.consume(&access, SystemTime::now())
            {
                let decision = approve_with_grant(job, action, grant_use);
                if action != first_action {
                    self.broadcast(&Notice::Said(format!(
                        "Request {action} runs under grant {first_action} too."
                    )));
                }
                self.send_decision(worker, decision);
            }
        }
    }
}

/// Appends a note to the log. The wait for the lock is short, since it blocks the broker and so every client.
pub fn log_note(log: &mut Log, text: String) -> Result<()> {
    let notice = format_lock_notice(log.state());
    let mut wait = |waited| {
        if waited < 3 * LOCK_NOTICE_DELAY { Ok(()) } else { Err(anyhow::anyhow!("gave up {notice}")) }
    };
    log.append(Entry::note(text), &mut wait).map(drop)
}

/// A grant's approval of `action`, which is the job's own request or one of its inputs.
fn approve_with_grant(
    job: &mut Job,
    action: u64,
    GrantUse { grant, by, narrowing }: GrantUse,
) -> ApprovalDecision {
    if job.action == Some(action) {
        job.grant = Some(grant);
    }
    ApprovalDecision::Approved { by, narrowing, is_reviewed: false }
}

/// In arrival order.
fn list_pending_requests(pool: &Pool) -> Vec<ApprovalRequest> {
    let mut pending: Vec<_> = pool.jobs().filter_map(|job| job.approval_request.clone()).collect();
    pending.sort_by_key(|approval_request| approval_request.action);
    pending
}

fn find_decidable_request<'p>(
    pool: &'p mut Pool,
    id: u64,
    peer: &Peer,
) -> Result<(&'p mut Worker, ApprovalRequest)> {
    let pending = pool.find_worker(id).and_then(|worker| {
        worker.job.as_ref()?.approval_request.clone().map(|approval_request| (worker, approval_request))
    });
    let (worker, approval_request) = pending
        .filter(|(_, approval_request)| approval_request.action == id)
        .with_context(|| format!("Request {id} is no longer waiting; nothing was run."))?;
    ensure!(
        peer.may_approve_own || approval_request.asker.uid != peer.account.uid.as_raw(),
        "An account cannot answer its own request."
    );
    Ok((worker, approval_request))
}

fn describe_job(job: &Job) -> Option<JobSummary> {
    Some(JobSummary {
        id: job.action?,
        // A job whose input awaits approval is still running.
        state: if job.approval_request.as_ref().map(|approval_request| approval_request.action) == job.action
        {
            "waiting"
        } else {
            JobSummary::RUNNING
        }
        .into(),
        grant: job.grant,
        window: job.window,
        seconds: job.since.elapsed().as_secs(),
        user: display::escape_line(&job.requester.user).into_owned(),
        command: display::escape_script(&job.command),
    })
}
