//! The lifecycle of an undo. It is logged like any action, and its own changes are tracked, so it can be
//! undone too.

use std::time::Instant;

use anyhow::Result;
use labguard_audit::versions::{Changes, Tracker, Tracking, Undo};
use labguard_audit::{
    Entry, LOCK_NOTICE_DELAY, Log, Outcome, Requester, RunResult, create_stderr_wait_callback,
};
use labguard_policy::task::UndoTask;
use labguard_sys::signals::Signals;
use nix::sys::signal::{SigSet, SigmaskHow};

use super::lab_context::LabContext;
use crate::reply::Reply;

/// These bound the size of a log entry and of a reply, so that both can be written. The reason has the full
/// count.
const MAX_LOGGED_CONFLICTS: usize = 100;
const MAX_REPORTED_CONFLICTS: usize = 10_000;

/// Defers termination signals until it is dropped.
struct DeferredSignals {
    original_mask: SigSet,
}

impl DeferredSignals {
    fn new() -> nix::Result<Self> {
        let original_mask =
            SigSet::from_iter(Signals::TERMINATING).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        Ok(Self { original_mask })
    }
}

impl Drop for DeferredSignals {
    fn drop(&mut self) {
        let _ = self.original_mask.thread_set_mask();
    }
}

pub fn undo(
    lab: &LabContext,
    log: &mut Log,
    tracker: &mut Tracker,
    task: UndoTask,
    requester: &Requester,
) -> Result<Reply> {
    let (state, scope, start) = (&lab.state, &lab.policy.scope, Instant::now());
    // This rejects a log that has been tampered with, before any of its entries is trusted.
    log.check_writable(&mut create_stderr_wait_callback(state))?;
    let undo = Undo::load(state, &lab.policy, task)?;
    state.store_policy(&scope.sha256, &scope.bytes)?;
    let approval = Entry {
        command: task.format_command(),
        asker: Some(requester.clone()),
        decided_by: Some(requester.user.clone()),
        scope_sha256: Some(scope.sha256.clone()),
        undoes: Some(task.action),
        ..Entry::default()
    };
    let recorded = log.record_approval(approval, &mut create_stderr_wait_callback(state))?;

    // An interrupted undo would leave staged files and unlocked directories, and could not be undone itself.
    let mut deferred_signals = DeferredSignals::new().ok();
    let (mut conflicts, changes) = undo.select_roots().map_or_else(<(Vec<_>, Changes)>::default, |roots| {
        let snapshot = tracker.open_snapshot(&lab.policy, state, &lab.open_quota(), roots);
        undo.apply(Tracking::begin(snapshot, state, recorded.action()))
    });
    conflicts.extend(undo.unattributed);
    let conflict_summary =
        (!conflicts.is_empty()).then(|| format!("{} file(s) were left as they are", conflicts.len()));
    let gap_descriptions =
        undo.gaps.iter().map(|gap| format!("the record of action {} is incomplete: {gap}", task.action));
    let reason = conflict_summary
        .into_iter()
        .chain(gap_descriptions)
        .reduce(|first, second| format!("{first}; {second}"));
    let outcome = Outcome {
        result: if reason.is_some() { RunResult::Failed } else { RunResult::Succeeded },
        milliseconds: start.elapsed().as_millis() as u64,
        changes: changes.summary,
        not_kept: changes.not_kept.into_iter().collect(),
        conflicts: conflicts.iter().take(MAX_LOGGED_CONFLICTS).cloned().collect(),
        ..Outcome::default()
    };
    let outcome_entry = Entry {
        action: Some(recorded.action()),
        command: task.format_command(),
        reason,
        changed: changes.listed,
        outcome: Some(outcome),
        ..Entry::default()
    };
    conflicts.truncate(MAX_REPORTED_CONFLICTS);
    let mut reply = Reply {
        command: Some(task.format_command()),
        conflicts,
        ..Reply::from_outcome_entry(&outcome_entry)
    };
    let mut report_wait = create_stderr_wait_callback(state);
    let mut wait_for_lock = |waited| {
        deferred_signals.take_if(|_| waited >= LOCK_NOTICE_DELAY);
        report_wait(waited)
    };
    if let Err(error) = log.record_outcome(recorded, outcome_entry, &mut wait_for_lock, || ()) {
        reply.mark_unrecorded(&error);
    }
    Ok(reply)
}
