//! One line of the log.

use std::collections::BTreeMap;
use std::io;

use anyhow::{Result, ensure};
use labguard_display as display;
use labguard_policy::command::ControlOperator;
use labguard_policy::task::WindowSize;
use labguard_sys::Account;
use serde::{Deserialize, Serialize};

use super::key::{Key, PublicKey, Purpose};
use crate::versions::{Change, ChangeSummary, Conflict};

/// The format version of new lines. Lines of every earlier version can be in the same chain.
pub const VERSION: u32 = 3;
/// The first line's `prev`.
pub const START: &str = "start";
const SIGNATURE_FIELD: &str = r#", "sig": ""#;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Blocked,
    #[serde(rename = "refused by human")]
    Refused,
    /// No decision was made: there was no terminal, the request timed out, or it was withdrawn.
    #[serde(rename = "not approved")]
    NotApproved,
    /// Allowed, but it could not be offered for approval: a tool or the lab was missing.
    Error,
    Approved,
    /// The second line of an approved action.
    Outcome,
    /// An event that is not an action, such as a grant or a crash recovery.
    #[default]
    Note,
}

impl Decision {
    pub fn starts_action(self) -> bool {
        !matches!(self, Self::Outcome | Self::Note)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Blocked => "blocked",
            Self::Refused => "refused by human",
            Self::NotApproved => "not approved",
            Self::Error => "error",
            Self::Approved => "approved",
            Self::Outcome => "outcome",
            Self::Note => "note",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunResult {
    #[default]
    Succeeded,
    Failed,
    Limit,
    Cancelled,
    #[serde(rename = "not started")]
    NotStarted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Requester {
    pub user: String,
    pub uid: u32,
    pub pid: i32,
    /// The entry point: `run`, `mcp` or `agent`, and whether through the service.
    pub via: String,
}

impl Requester {
    pub fn for_current_process(via: &str) -> Self {
        let account = Account::invoking();
        Self {
            user: account.name(),
            uid: account.uid.as_raw(),
            pid: std::process::id().cast_signed(),
            via: via.to_owned(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StageRecord {
    /// The control operator before this stage, unless that is a pipe or there is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joiner: Option<ControlOperator>,
    /// The seconds after a leading `timeout`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<u32>,
    pub argv: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub redirects: Vec<String>,
    pub program: String,
    pub program_sha256: String,
    /// Empty for an unchecked tool or a script.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub profile_sha256: String,
}

/// A file that a command names as a script, as it was approved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScriptRecord {
    pub path: String,
    pub sha256: String,
}

/// Input sent to a job's terminal. Its text is in its outcome's `command`, if it was echoed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InputRecord {
    pub job: u64,
    /// The number of bytes that the job had output before this input.
    pub offset: u64,
    pub bytes: u64,
    pub keyed_hash: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StreamRecord {
    pub bytes: u64,
    /// Present when only the start of the stream was stored: its length and hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored: Option<(u64, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaptureRecord {
    pub packets: u64,
    /// Packets that arrived faster than they were read, and are not in the file.
    pub dropped: u64,
    pub sha256: String,
    pub file: StreamRecord,
}

/// The details of how an approved action ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outcome {
    pub result: RunResult,
    pub milliseconds: u64,
    pub stdout: StreamRecord,
    pub stderr: StreamRecord,
    /// Each file named for writing, with its hash or why it has none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    pub dropped_packets: u64,
    /// Further notes on the run for the operator, such as a host name that the scope lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The host's addresses in the lab.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
    /// Which of the sets behind `contacted` overflowed: `ports` or `addresses`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overflowed: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capture: Option<CaptureRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<ChangeSummary>,
    /// What could not be stored, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_kept: Vec<String>,
    /// Present when storage for output, captures and versions is low.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_warning: Option<String>,
    /// The files that an undo left unchanged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conflicts: Vec<Conflict>,
}

/// The first four fields keep their order, so that `verify` can read them without parsing the rest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub prev: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub v: Option<u32>,
    pub decision: Decision,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<u64>,
    pub time: String,
    /// As it was requested.
    pub command: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asker: Option<Requester>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decided_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope_sha256: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scripts: Vec<ScriptRecord>,
    /// False for a command that only the kernel and the approver constrain, and otherwise omitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchecked_because: Option<String>,
    /// Whether the command ran on a terminal, so that its stdout is what that terminal was sent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub terminal: bool,
    /// The initial size of that terminal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<WindowSize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<InputRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undoes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<String>,
    /// The addresses and ports to which the kernel allowed outbound packets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub contacted: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<Change>,
    /// The lab hosts that made inbound connections to a listener.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub landlock_abi: Option<u32>,
    /// The signer's public key, on the first line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing)]
    pub sig: Option<String>,
}

impl Entry {
    pub fn note(text: String) -> Self {
        Self { reason: Some(text), ..Self::default() }
    }

    pub fn refusal(decision: Decision, reason: String, decided_by: Option<String>) -> Self {
        Self { decision, reason: Some(reason), decided_by, ..Self::default() }
    }

    pub fn unchecked_because(self, reason: Option<&str>) -> Self {
        Self { checked: reason.map(|_| false), unchecked_because: reason.map(str::to_owned), ..self }
    }

    /// Returns an outcome's notes, and one sentence for each way in which its record is incomplete.
    pub fn get_caveats(&self) -> Vec<String> {
        let Some(outcome) = &self.outcome else { return Vec::new() };
        let overflow = |set: &String| {
            format!("there were too many {set} for the record of what was contacted to be exact")
        };
        let dropped = outcome.capture.as_ref().map(|capture| capture.dropped).filter(|dropped| *dropped > 0);
        (outcome.notes.iter().cloned())
            .chain(outcome.overflowed.iter().map(overflow))
            .chain(dropped.map(|dropped| format!("{dropped} packet(s) came too fast to be captured")))
            .chain(outcome.changes.iter().flat_map(|summary| summary.caveats(self.changed.len())))
            .chain(outcome.not_kept.iter().map(|what| format!("not kept: {what}")))
            .chain(outcome.storage_warning.clone())
            .collect()
    }

    /// Parses a line strictly: no unknown, repeated or missing key.
    pub(super) fn parse(line: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u32,
        }
        let parsed = serde_json::from_slice::<Self>(line);
        let version = parsed
            .as_ref()
            .map_or_else(|_| serde_json::from_slice(line).ok().map(|Versioned { v }| v), |entry| entry.v);
        ensure!(
            version.is_none_or(|v| (1..=VERSION).contains(&v)),
            "it is in a format that this labguard does not know; use a newer one"
        );
        ensure!(line.starts_with(b"{"), "it is not a JSON object");
        Ok(parsed?)
    }
}

/// Writes `"key": value, ` with the spaces, which simple line-based checkers look for.
struct SpacedFormatter;

impl serde_json::ser::Formatter for SpacedFormatter {
    fn begin_object_key<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        writer.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b": ")
    }
}

/// Serialises `object` as one line whose last field, `sig`, signs every byte before it.
pub(super) fn format_signed_line(object: &impl Serialize, key: &Key, purpose: Purpose) -> Result<String> {
    let mut json = Vec::with_capacity(1024);
    object.serialize(&mut serde_json::Serializer::with_formatter(&mut json, SpacedFormatter))?;
    json.pop();
    let body = display::escape_json(str::from_utf8(&json)?);
    Ok(format!("{body}{SIGNATURE_FIELD}{}\"}}", key.sign(purpose, body.as_bytes())))
}

pub(super) fn is_signed_by(line: &[u8], key: &PublicKey, purpose: Purpose) -> bool {
    let split = memchr::memmem::rfind(line, SIGNATURE_FIELD.as_bytes()).map(|at| line.split_at(at));
    split.is_some_and(|(body, field)| {
        field[SIGNATURE_FIELD.len()..]
            .strip_suffix(b"\"}")
            .is_some_and(|signature| key.is_valid_signature(purpose, body, signature))
    })
}
