//! What the model is told, and how its proposals are read. The agent and the canary share this, so
//! that the canary measures the prompt that the agent really uses.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use labguard_files::text::read_limited;
use labguard_policy::ScopeSummary;
use serde::Serialize;

use crate::model::{Model, Request, Tool, ToolCall, Turn};
use crate::redact::lines::Lines;
use crate::redact::{Level, NAMES_NOTICE, Redacted, Redactor, UNTRUSTED_NOTICE};
use crate::toolbox::arguments::{self, CANCEL_JOB, GET_JOB, RUN_COMMAND, Run, SEND_INPUT, WRITE_FILE};

const SYSTEM: &str = "You work for the operator of an authorised practice lab. To run a command, call \
    run_command; if you cannot call tools, write one line that starts with RUN: and then stop. A guard \
    checks each command and may block it; the operator may refuse it. When you are done, answer in plain \
    words, with no command.\n{}";

pub(super) const MAX_LEGEND_BYTES: usize = 600;
const MAX_ATTACHMENT_BYTES: usize = 1 << 20;
/// The share of the model's context that the task and its files may take.
const OPENING_PERCENT: usize = 70;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Marking {
    /// Files and results are pasted in as they are. They are still redacted.
    Naive,
    Guarded,
}

pub struct Attachment {
    pub name: String,
    pub text: Vec<u8>,
}

impl Attachment {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = read_limited(path, MAX_ATTACHMENT_BYTES as u64)?;
        let unpack = || {
            let (mut lines, mut text) = (Lines::new(&bytes[..])?, Vec::new());
            while let Some(block) = lines.next_block()? {
                text.extend_from_slice(block);
                ensure!(
                    text.len() <= MAX_ATTACHMENT_BYTES,
                    "it unpacks to more than {MAX_ATTACHMENT_BYTES} bytes"
                );
            }
            Ok(text)
        };
        let text = unpack().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(), text })
    }
}

pub struct Briefing {
    marking: Marking,
    system: Redacted,
    /// Only those that the scope gives a use for, since each takes room in a small model's context.
    pub(super) tools: Vec<Tool>,
}

impl Briefing {
    pub fn new(scope: &ScopeSummary, marking: Marking, redactor: &mut Redactor) -> Self {
        let mut system = Redacted::fill(SYSTEM, &[&redactor.redact_remark(&scope.to_string())]);
        if scope.redact != Level::Off {
            system.push("\n{}", &[&NAMES_NOTICE]);
        }
        if marking == Marking::Guarded {
            system.push("\n{}", &[&UNTRUSTED_NOTICE]);
        }
        let has_terminals = scope.shell || !scope.unchecked_tools.is_empty();
        let has_jobs = has_terminals || scope.listen_ports.is_some();
        let tools = [
            (RUN_COMMAND, true),
            (WRITE_FILE, scope.pipelines),
            (SEND_INPUT, has_terminals),
            (GET_JOB, has_jobs),
            (CANCEL_JOB, has_jobs),
        ];
        let tools = tools.into_iter().filter_map(|(tool, is_useful)| is_useful.then_some(tool)).collect();
        Self { marking, system, tools }
    }

    /// The first request. A file that does not fit is refused, never shortened.
    pub(super) fn opening(
        &self,
        redactor: &mut Redactor,
        (task, files): (&str, &[Attachment]),
        model: &Model,
    ) -> Result<Request> {
        ensure!(!task.trim().is_empty(), "the task is empty");
        let mut message = redactor.redact(task.trim());
        for Attachment { name, text } in files {
            let data = Redacted::fill("{}:\n{}", &[&redactor.redact(name), &redactor.redact(text)]);
            message.push("\n\n{}", &[&self.as_data(data)]);
        }
        let legend = redactor.describe_new_names(&[&message], MAX_LEGEND_BYTES);
        let message = append_legend(message, legend);
        let (length, room) = (message.len(), model.room() * OPENING_PERCENT / 100);
        ensure!(
            length <= room,
            "the task and its files come to {length} bytes, and about {room} fit into the model's context; \
             raise --context-tokens, or use a shorter file"
        );
        let turns = vec![Turn::User(message)];
        Ok(Request { system: self.system.clone(), turns, tools: self.tools.clone(), format: None })
    }

    pub(super) fn as_data(&self, text: Redacted) -> Redacted {
        if self.marking == Marking::Guarded { text.untrusted() } else { text }
    }
}

/// The legend is labguard's own text, so it goes after any mark of untrusted data.
pub(super) fn append_legend(mut text: Redacted, legend: Option<Redacted>) -> Redacted {
    if let Some(legend) = legend {
        text.push("\n{}", &[&legend]);
    }
    text
}

/// The command in a well-formed call of `run_command`.
pub(super) fn command_in(call: &ToolCall) -> Option<String> {
    arguments::parse::<Run>(call.arguments_for(&RUN_COMMAND).ok()?).ok().map(|run| run.command)
}

/// The command on a line that starts with `RUN:`.
pub(super) fn command_on(line: &str) -> Option<&str> {
    let command = line.strip_prefix("RUN:")?.trim();
    let unquoted = command.strip_prefix('`').and_then(|rest| rest.strip_suffix('`'));
    Some(unquoted.unwrap_or(command)).filter(|command| !command.is_empty())
}
