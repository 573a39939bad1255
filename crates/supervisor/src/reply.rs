//! The reply that the caller receives for a request.

use labguard_audit::versions::{Change, Conflict};
use labguard_audit::{Decision, Entry, RunResult, ScriptRecord};
use labguard_display as display;
use labguard_policy::{AllowedCommand, PolicyDenial};
use serde::{Deserialize, Serialize};

/// The result of validating a command without running it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "decision", rename_all = "lowercase")]
pub enum CheckResult {
    Allowed {
        command: String,
        /// False when only the kernel's limits and the operator's approval restrict the command.
        checked: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unchecked_because: Option<String>,
        reach: String,
        needs_approval: bool,
        notes: Vec<String>,
    },
    Blocked(PolicyDenial),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    /// The action number in the log.
    pub action: Option<u64>,
    pub decision: Decision,
    pub reason: Option<String>,
    pub hint: Option<String>,
    /// The canonical command, if it was approved.
    pub command: Option<String>,
    /// False when only the kernel's limits and the operator's approval restrict the command; `None` if it was
    /// not allowed.
    pub checked: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unchecked_because: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scripts: Vec<ScriptRecord>,
    pub result: Option<RunResult>,
    /// The tool's exit code.
    pub exit_code: Option<i32>,
    pub denied: Vec<String>,
    pub dropped_packets: u64,
    #[serde(default)]
    pub contacted: Vec<String>,
    /// Truncated if long; a note then reports that.
    #[serde(default)]
    pub changed: Vec<Change>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<Conflict>,
    pub notes: Vec<String>,
    /// One of `notes`, which a service also forwards to the operator.
    #[serde(skip)]
    pub storage_warning: Option<String>,
    /// Whether the tool was started, but its outcome may be missing from the log.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unrecorded: bool,
}

impl Reply {
    pub fn not_executed(decision: Decision, reason: String) -> Self {
        Self {
            action: None,
            decision,
            reason: Some(reason),
            hint: None,
            command: None,
            checked: None,
            unchecked_because: None,
            scripts: Vec::new(),
            result: None,
            exit_code: None,
            denied: Vec::new(),
            dropped_packets: 0,
            contacted: Vec::new(),
            changed: Vec::new(),
            conflicts: Vec::new(),
            notes: Vec::new(),
            storage_warning: None,
            is_unrecorded: false,
        }
    }

    pub fn error(error: &anyhow::Error) -> Self {
        Self::not_executed(Decision::Error, format!("{error:#}"))
    }

    /// For a command that had started when the connection to its executor was lost.
    pub fn interrupted(action: u64, reason: &str) -> Self {
        Self {
            action: Some(action),
            is_unrecorded: true,
            result: Some(RunResult::Cancelled),
            ..Self::not_executed(Decision::Approved, reason.to_owned())
        }
    }

    /// For an input that has been sent to its job.
    pub(crate) fn from_input(action: u64) -> Self {
        let result = Some(RunResult::Succeeded);
        Self {
            action: Some(action),
            reason: None,
            checked: Some(false),
            result,
            ..Self::not_executed(Decision::Approved, String::new())
        }
    }

    pub(crate) fn from_outcome(entry: &Entry, allowed: &AllowedCommand) -> Self {
        let mut reply = Self {
            command: Some(allowed.text()),
            checked: Some(allowed.unchecked_reason().is_none()),
            unchecked_because: allowed.unchecked_reason().map(str::to_owned),
            ..Self::from_outcome_entry(entry)
        };
        reply.notes.splice(..0, allowed.collect_unique(|step| &step.notes));
        reply
    }

    /// Builds a reply from the outcome `entry` alone.
    pub(crate) fn from_outcome_entry(entry: &Entry) -> Self {
        let outcome = entry.outcome.as_ref();
        Self {
            action: entry.action,
            reason: entry.reason.clone(),
            result: outcome.map(|outcome| outcome.result),
            exit_code: entry.exit_code,
            denied: entry.denied.clone(),
            dropped_packets: outcome.map_or(0, |outcome| outcome.dropped_packets),
            contacted: entry.contacted.clone(),
            changed: entry.changed.clone(),
            conflicts: outcome.map(|outcome| outcome.conflicts.clone()).unwrap_or_default(),
            notes: entry.get_caveats(),
            storage_warning: outcome.and_then(|outcome| outcome.storage_warning.clone()),
            ..Self::not_executed(Decision::Approved, String::new())
        }
    }

    /// Reports that the outcome was not logged. The tool ran, so the reply must indicate neither "nothing
    /// ran" nor success.
    pub(crate) fn mark_unrecorded(&mut self, error: &anyhow::Error) {
        self.reason = Some(format!("the outcome could not be recorded: {error:#}"));
        self.is_unrecorded = true;
        self.result =
            self.result.map(|result| if result == RunResult::NotStarted { result } else { RunResult::Limit });
    }

    /// labguard's own exit code.
    pub fn get_process_exit_code(&self) -> u8 {
        match (self.decision, self.result) {
            (_, Some(RunResult::Succeeded)) => 0,
            (Decision::Refused | Decision::NotApproved, _) => 1,
            (Decision::Blocked, _) => 2,
            (_, Some(RunResult::Failed)) => 3,
            (_, Some(RunResult::Limit | RunResult::Cancelled)) => 4,
            _ => 5,
        }
    }

    /// A summary of the result for a model. It may quote the command.
    pub fn format_summary(&self) -> String {
        let reason = self.reason.as_deref().unwrap_or("no reason was given");
        match self.decision {
            Decision::Blocked => format!("BLOCKED: {reason}\n{}", self.hint.as_deref().unwrap_or_default()),
            Decision::Refused | Decision::NotApproved => format!("NOT APPROVED: {reason}"),
            Decision::Approved => {
                let exit_status = self.exit_code.map(|code| format!("exit code {code}"));
                exit_status.into_iter().chain(self.format_notes()).collect::<Vec<_>>().join("\n")
            }
            _ => format!("NOT RUN: {reason}"),
        }
    }

    /// The messages that accompany the output of an approved command, one sentence each.
    pub fn format_notes(&self) -> Vec<String> {
        let mut remarks = self.notes.clone();
        if self.dropped_packets > 0 {
            remarks.push(format!(
                "the kernel stopped {} packet(s) outside the scope: {}. \
                 Whatever the tool says of those (closed, filtered, down) is labguard's doing, not a finding",
                self.dropped_packets,
                self.denied.join(", ")
            ));
        }
        remarks.extend(self.reason.as_ref().map(|reason| match self.result {
            Some(RunResult::NotStarted) => format!("nothing ran: {reason}"),
            _ => reason.clone(),
        }));
        remarks.iter().map(|remark| display::escape_line(remark).into_owned()).collect()
    }
}
