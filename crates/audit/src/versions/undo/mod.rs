//! Reverts one action's changes without ever leaving less content than it found.
//!
//! `plan` decides each step before anything is written. `transaction` writes every restored entry under a
//! temporary name, and replaces or removes existing entries last. Whenever a step fails, `propagation`
//! cancels the steps that could destroy the only copy of what that step was to restore.

mod access;
mod entry;
mod plan;
mod propagation;
mod text;
mod transaction;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use labguard_policy::task::UndoTask;
use labguard_policy::{LAB_HOME, Policy};
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::snapshot::RootSelection;
use super::tracking::{Changes, Tracking};
use crate::{Decision, Entry, LogReader, StateDirectory, is_running};
use access::UnlockedDirectories;
use plan::Plan;
use transaction::Transaction;

/// A path that was not fully restored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Conflict {
    pub path: String,
    pub reason: String,
}

/// The log's record of the action to undo.
#[derive(Default)]
pub struct Undo {
    action: u64,
    changes: Vec<Change>,
    /// Why changes may be missing from the record.
    pub gaps: Vec<String>,
    /// Each path that a concurrent action may have changed, with that action's number.
    shared: BTreeMap<PathBuf, u64>,
    /// Paths that the action may have changed, but whose changes are recorded under another action.
    pub unattributed: Vec<Conflict>,
    /// Whether to revert files that may contain content which cannot be restored.
    is_forced: bool,
}

/// Returns the first line of `action` and its outcome line, as far as they exist.
fn read_action(log: &LogReader, action: u64) -> Result<(Option<Entry>, Option<Entry>)> {
    let (mut first, mut outcome) = (None, None);
    log.for_each_entry(Some(action), |entry| {
        let is_approval = entry.decision == Decision::Approved;
        let slot = if entry.decision == Decision::Outcome { &mut outcome } else { &mut first };
        *slot = Some(entry);
        Ok(is_approval)
    })?;
    Ok((first, outcome))
}

fn has_no_gaps(entry: &Entry) -> bool {
    entry
        .outcome
        .as_ref()
        .is_some_and(|outcome| outcome.changes.iter().all(|summary| summary.gaps.is_empty()))
}

/// Format 2 recorded no changes in `/tmp` and `~`, so a file that such an action created may have been moved
/// from there. Its versions are recognised by their missing inode numbers.
fn may_omit_scratch_changes(command: &str, changes: &[Change]) -> bool {
    const SCRATCH_SPELLINGS: [&str; 5] = ["~", "/tmp", LAB_HOME, "HOME", "TMPDIR"];
    let mut versions = changes.iter().flat_map(|change| change.before.iter().chain(&change.after));
    versions.any(|version| version.inode.is_none())
        && SCRATCH_SPELLINGS.iter().any(|spelling| command.contains(spelling))
}

impl Undo {
    /// The log must have been verified.
    pub fn load(state: &StateDirectory, policy: &Policy, task: UndoTask) -> Result<Self> {
        let UndoTask { action, takes_shared, is_forced } = task;
        let log = LogReader::open(state)?;
        let (first, ended) = read_action(&log, action)?;
        let first =
            first.with_context(|| format!("there is no action {action}; `labguard log` lists them"))?;
        ensure!(first.decision == Decision::Approved, "action {action} never ran");
        if let Some(input) = first.input {
            return Self::load_input(state, &log, action, input.job);
        }
        let Some(ended) = ended else {
            ensure!(!is_running(log.file(), Some(action)), "action {action} is still running");
            bail!("action {action} was interrupted, so the log does not say what it changed");
        };
        ensure!(ended.v > Some(1), "action {action} was recorded before labguard kept versions of files");
        let mut summary =
            ended.outcome.as_ref().and_then(|outcome| outcome.changes.clone()).unwrap_or_default();
        let changes = Change::all_of(state, &ended)?;
        if policy.scratch.is_some() && may_omit_scratch_changes(&first.command, &changes) {
            summary.gaps.push("it names /tmp or ~, and was recorded before labguard tracked them".into());
        }
        let mut shared = BTreeMap::new();
        for other_action in summary.alongside.into_iter().filter(|_| !takes_shared) {
            // If the other action wrote a file, its own outcome lists that file too.
            let other_outcome = read_action(&log, other_action)?.1.filter(has_no_gaps);
            let other_changes = other_outcome.and_then(|outcome| Change::all_of(state, &outcome).ok());
            let paths = other_changes.as_ref().unwrap_or(&changes).iter().map(Change::exact_path);
            shared.extend(paths.map(|path| (path, other_action)));
        }
        Ok(Self { action, changes, gaps: summary.gaps, shared, unattributed: Vec::new(), is_forced })
    }

    /// Changes are recorded for a whole job, so an input's undo reverts nothing and names the job's changes.
    fn load_input(state: &StateDirectory, log: &LogReader, action: u64, job: u64) -> Result<Self> {
        let cause = format!("action {action} was typed into job {job}, whose changes are recorded together");
        let mut undo = Self { action, ..Self::default() };
        let job_outcome = read_action(log, job)?.1;
        if !job_outcome.as_ref().is_some_and(has_no_gaps) {
            undo.gaps.push(format!("{cause}, and that job is still running or has an incomplete record"));
        }
        let changes = job_outcome.map(|outcome| Change::all_of(state, &outcome)).transpose()?;
        let reason = format!("{cause}; `labguard undo {job}` reverts them all");
        let to_conflict = |change: Change| Conflict { path: change.path, reason: reason.clone() };
        undo.unattributed.extend(changes.into_iter().flatten().map(to_conflict));
        Ok(undo)
    }

    /// The directories that the action changed, or `None` if no change is recorded.
    pub fn select_roots(&self) -> Option<RootSelection> {
        let has_scratch = self.changes.iter().any(|change| change.path.starts_with('/'));
        let has_work = self.changes.iter().any(|change| !change.path.starts_with('/'));
        (has_work || has_scratch).then_some(RootSelection { has_work, has_scratch })
    }

    /// Returns the paths that were not restored, and the undo's own changes. `tracking` belongs to the undo.
    pub fn apply(&self, mut tracking: Tracking) -> (Vec<Conflict>, Changes) {
        let snapshot = &mut tracking.snapshot;
        let paths: BTreeSet<_> = self.changes.iter().map(Change::exact_path).collect();
        let unlocked = UnlockedDirectories::unlock(snapshot, &paths);
        unlocked.scan(snapshot, &paths);
        if let Some(store) = &mut snapshot.store {
            let _ = store.load_all_lines();
        }
        let mut plan = Plan::new(self, snapshot);
        Transaction::new(&mut plan).execute(unlocked);
        let (conflicts, applied_paths) = plan.into_results();
        (conflicts, tracking.end(|change| applied_paths.contains(&change.exact_path()), &mut || true))
    }
}
