//! Obtains approval. Only this file constructs an [`Approved`], and only from the scope's `auto_approve`, the
//! controlling terminal or the service's broker.

mod approval_request;
mod console;
mod grants;
mod preview;
mod required_access;
mod terminal;

pub use approval_request::{ApprovalDecision, ApprovalRequest, InputContext, RequestKind};
pub use grants::{Grant, GrantCoverage, GrantLimit, GrantScope, GrantUse, Grants, find_covered_requests};
pub use preview::{FilePreview, LineKind, is_compiled_program};
pub use required_access::{AccessKind, Pattern};
pub use terminal::{PROMPT, PromptInput, Terminal};

use std::time::Duration;

use labguard_audit::stop::RunLease;
use labguard_audit::{Decision, Entry};
use labguard_ipc::Channel;
use labguard_policy::reach::AddressSet;
use labguard_policy::{AllowedCommand, Policy, Scope, ValidationLevel};

use crate::caller::Caller;

/// How often the lease is checked while an approval request is pending.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The destination of approval requests.
pub(crate) enum Approver {
    Terminal,
    /// The broker at the other end of this channel, which manages the consoles and the grants.
    Console(Channel),
}

/// Proof that a command may be recorded and run.
pub struct Approved {
    by: String,
    narrowing: Option<AddressSet>,
    is_reviewed: bool,
    lease: RunLease,
}

/// Why there is no [`Approved`].
pub enum Unapproved {
    Refused { by: String, note: Option<String> },
    Unanswered { reason: String },
}

impl Approved {
    /// The person, grant or rule that approved the request.
    pub fn by(&self) -> &str {
        &self.by
    }

    /// Under a grant for specific addresses, the only addresses that the run may reach.
    pub fn narrowing(&self) -> Option<&AddressSet> {
        self.narrowing.as_ref()
    }

    /// Whether a person reviewed this specific request, as opposed to a grant or a rule covering it.
    pub fn is_reviewed(&self) -> bool {
        self.is_reviewed
    }

    /// The run must end when this lease is revoked.
    pub fn lease(&self) -> &RunLease {
        &self.lease
    }
}

impl Unapproved {
    /// The log entry that records the refusal.
    pub fn into_entry(self) -> Entry {
        match self {
            Self::Refused { by, note } => Entry::refusal(
                Decision::Refused,
                note.unwrap_or_else(|| "the operator did not approve it".into()),
                Some(by),
            ),
            Self::Unanswered { reason } => Entry::refusal(Decision::NotApproved, reason, None),
        }
    }
}

/// Approves the command if the scope's `auto_approve` covers every step.
pub fn try_auto_approve(policy: &Policy, allowed: &AllowedCommand, lease: &RunLease) -> Option<Approved> {
    find_auto_approve_rule(policy, allowed).map(|by| Approved {
        by,
        narrowing: None,
        is_reviewed: false,
        lease: lease.clone(),
    })
}

/// The `auto_approve` entries that cover the command, if every step is covered.
///
/// A tool's bare name covers no script, and no step that changes a lab host. `TOOL:write` covers all of that
/// tool's steps. `shell` covers scripts, and every change, since a script could make it.
pub fn find_auto_approve_rule(policy: &Policy, allowed: &AllowedCommand) -> Option<String> {
    let scope = &policy.scope;
    let names = allowed.elements().iter().map(|step| {
        let with_changes = format!("{}{}", step.tool(), Scope::WRITE_SUFFIX);
        let candidates = match step.trust {
            ValidationLevel::Script => vec![Scope::SHELL],
            _ if step.changes_lab && scope.shell => vec![&with_changes, Scope::SHELL],
            _ if step.changes_lab => vec![with_changes.as_str()],
            _ => vec![step.tool(), &with_changes],
        };
        candidates.iter().find_map(|name| scope.auto_approve.iter().find(|listed| listed == name).cloned())
    });
    let names: Vec<_> = names.collect::<Option<_>>()?;
    Some(format!("auto_approve: {}", names.join(", ")))
}

impl Approver {
    /// Submits `approval_request`, and blocks until a decision, a timeout, revocation of `lease` or
    /// cancellation by `caller`.
    pub fn request_approval(
        &mut self,
        approval_request: &ApprovalRequest,
        lease: &RunLease,
        caller: &mut dyn Caller,
    ) -> Result<Approved, Unapproved> {
        let decision = match self {
            Self::Terminal => terminal::request_approval(approval_request, lease, caller),
            Self::Console(broker) => console::request_approval(broker, approval_request, lease, caller),
        };
        match decision {
            ApprovalDecision::Approved { by, narrowing, is_reviewed } => {
                Ok(Approved { by, narrowing, is_reviewed, lease: lease.clone() })
            }
            ApprovalDecision::Refused { by, note } => Err(Unapproved::Refused { by, note }),
            ApprovalDecision::Undecided { reason } => Err(Unapproved::Unanswered { reason }),
        }
    }
}
