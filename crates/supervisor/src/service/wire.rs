//! Every message that crosses the service's socket, and those between the broker and its workers.
//! A connection carries one [`Request`].

use std::time::{Duration, SystemTime};

use labguard_audit::Requester;
use labguard_display as display;
use labguard_policy::ScopeSummary;
use labguard_policy::task::{Task, UndoTask, WindowSize};
use serde::{Deserialize, Serialize};

use super::overview::Overview;
use crate::approval::{ApprovalRequest, Grant, GrantLimit, GrantScope};
use crate::caller::Event;
use crate::reply::{CheckResult, Reply};

pub const STOPPING: &str = "the service is stopping";
pub const WITHDRAWN: &str = "cancelled: the requester withdrew or went away";
/// Large enough for the longest command with every byte escaped.
pub const MAX_REQUEST_BYTES: usize = 512 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClientKind {
    Run,
    Mcp,
    Agent,
}

impl ClientKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Mcp => "mcp",
            Self::Agent => "agent",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Request {
    /// The client may follow this with [`TerminalInput`](labguard_policy::task::Typing)s. Any other message, or a
    /// disconnect, cancels the run.
    Run {
        task: Task,
        via: ClientKind,
    },
    Check {
        command: String,
    },
    Describe,
    /// The actual request follows, with no timeout. A client sends this to connect in advance.
    StandBy,
    /// Only an approver may send this.
    Undo(UndoTask),
    /// Appends these lines to the account's table of redacted values.
    Names(String),
    /// The connection then carries [`ConsoleMessage`]s and [`Notice`]s.
    Console,
    /// As `Console`. The response carries a socket for [`StateDirectory::from_delegate_socket`](labguard_audit::State::lent).
    ConsoleWithRecords,
    Stop,
    Resume,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Response {
    /// Any bytes follow in the same frame.
    Event(Event),
    /// The final response to a run, and the response to any request that fails.
    Done(Reply),
    Checked(CheckResult),
    Described(ScopeSummary),
    /// With the path of the state directory.
    ConsoleOpen(String),
    /// The lab has been stopped or resumed.
    Switched,
    /// Carries a read-only descriptor for the account's table.
    Names,
    /// The scope's hash. It precedes a model's run, whose client must detect a change in what to redact.
    Scope(String),
}

impl Response {
    /// A short description of how the request ended.
    pub(super) fn summarize(&self) -> String {
        match self {
            Self::Done(reply) => reply.reason.clone().unwrap_or_else(|| "succeeded".into()),
            _ => "answered".into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum ToWorker {
    /// Carries the descriptor of the client's connection.
    Serve(Request, Requester),
}

#[derive(Serialize, Deserialize)]
pub enum FromWorker {
    /// The job's tool is running, as this action.
    Started(u64),
    /// The job's last input has been decided, or is no longer pending.
    InputDecided,
    /// With a short description of how the request ended.
    Finished(String),
    /// Storage for evidence is low. Holds the warning text.
    LowStorage(String),
    Idle,
}

/// From a console. Each ID is an action number; a grant's ID is that of the first request that it approved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Instruction {
    Yes(u64),
    No(u64, Option<String>),
    Grant(u64, GrantScope, GrantLimit),
    Revoke(u64),
    Cancel(u64),
    Stop,
    Resume,
    List,
}

impl Instruction {
    /// Whether it lets something run. The others only remove authority, or change nothing.
    pub fn adds_authority(&self) -> bool {
        matches!(self, Self::Yes(_) | Self::Grant(..) | Self::Resume)
    }

    /// The number of the request that it would run.
    pub fn get_approved_request(&self) -> Option<u64> {
        if let Self::Yes(id) | Self::Grant(id, ..) = self { Some(*id) } else { None }
    }

    /// Whether this instruction withdraws what `earlier` would allow.
    pub(super) fn overrides(&self, earlier: &Self) -> bool {
        match (earlier, self) {
            (Self::Yes(id) | Self::Grant(id, ..), Self::No(other, _) | Self::Cancel(other)) => id == other,
            (Self::Grant(id, ..), Self::Revoke(other)) => id == other,
            (_, Self::Stop) => earlier.adds_authority(),
            _ => false,
        }
    }
}

/// What a console sends.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConsoleMessage {
    pub instruction: Instruction,
    /// When the operator issued it. A service that was suspended must not act on an approval that has been
    /// reported as failed.
    pub issued: SystemTime,
}

impl ConsoleMessage {
    /// An instruction that adds authority expires at this age.
    pub const MAX_AGE: Duration = Duration::from_secs(4);

    pub fn new(instruction: Instruction) -> Self {
        Self { instruction, issued: SystemTime::now() }
    }

    pub(super) fn has_expired(&self) -> bool {
        self.instruction.adds_authority() && self.issued.elapsed().is_ok_and(|age| age > Self::MAX_AGE)
    }
}

/// To a console.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Notice {
    Waiting(Box<ApprovalRequest>),
    /// The request can no longer be decided, with the reason.
    Closed(u64, String),
    Said(String),
    /// Why this console's last instruction failed.
    Failed(String),
    Listing(Listing),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    pub jobs: Vec<JobSummary>,
    pub grants: Vec<Grant>,
    /// Set while the lab is stopped.
    pub stopped: Option<String>,
    pub lab: Option<Overview>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSummary {
    pub id: u64,
    pub state: String,
    pub seconds: u64,
    pub user: String,
    /// Sanitised for display, with its line breaks kept.
    pub command: String,
    /// The grant under which it was started.
    pub grant: Option<u64>,
    /// The size of its terminal, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<WindowSize>,
}

impl JobSummary {
    pub const RUNNING: &str = "running";
}

impl std::fmt::Display for Listing {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let job = |job: &JobSummary| {
            let command = display::escape_line(&job.command);
            format!("job {} for {}, {} for {} s: {command}", job.id, job.user, job.state, job.seconds)
        };
        let lines: Vec<_> =
            self.jobs.iter().map(job).chain(self.grants.iter().map(Grant::to_string)).collect();
        if let Some(reason) = &self.stopped {
            writeln!(f, "Every command is blocked: {reason}.")?;
        }
        f.write_str(&if lines.is_empty() {
            "No jobs and no grants.".into()
        } else {
            display::escape_block(&lines.join("\n"))
        })
    }
}
