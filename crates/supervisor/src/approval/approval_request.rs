//! Approval requests and their decisions.

use std::time::{Duration, SystemTime};

use labguard_audit::Requester;
use labguard_display as display;
use labguard_policy::reach::AddressSet;
use labguard_policy::{AllowedCommand, Policy};
use serde::{Deserialize, Serialize};
use unicode_width::UnicodeWidthChar;

use super::preview::{FilePreview, LineKind};
use super::required_access::{RequiredAccess, abbreviate};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RequestKind {
    Command,
    Script,
    WriteFile,
    Input(InputContext),
}

/// The job that would receive an input. All of its text is sanitised for display.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputContext {
    pub job: u64,
    pub job_command: String,
    /// The last lines of the job's emulated screen.
    pub screen: Vec<String>,
    /// The line that the cursor is on, if the input's Enter would submit it and it is not the last of `screen`.
    pub cursor_line: Option<String>,
    /// A single key, as opposed to a line that is followed by Enter.
    pub is_key: bool,
}

/// An approval request, as shown to the operator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApprovalRequest {
    /// The request's action number, here and in the log.
    pub action: u64,
    pub kind: RequestKind,
    /// The full canonical command, script or input, with invisible characters escaped.
    pub command: String,
    /// The scripts that it names, or the file that it writes.
    pub files: Vec<FilePreview>,
    /// For an unchecked request, why only the kernel's limits and the operator's approval restrict it.
    pub unchecked: Option<String>,
    pub reach: String,
    pub notes: Vec<String>,
    pub asker: Requester,
    /// The timeout for a decision.
    pub seconds: u32,
    pub expires: SystemTime,
    pub demand: RequiredAccess,
}

impl ApprovalRequest {
    pub(crate) fn new(
        policy: &Policy,
        allowed: &AllowedCommand,
        requester: &Requester,
        action: u64,
        reach: String,
    ) -> Self {
        Self {
            action,
            kind: if allowed.script().is_some() { RequestKind::Script } else { RequestKind::Command },
            command: allowed.text(),
            files: Vec::new(),
            unchecked: allowed.unchecked_reason().map(|reason| display::escape_line(reason).into_owned()),
            reach,
            notes: allowed.collect_unique(|step| &step.notes),
            asker: requester.clone(),
            seconds: policy.scope.approval_seconds,
            expires: SystemTime::now() + Duration::from_secs(policy.scope.approval_seconds.into()),
            demand: RequiredAccess::new(policy, allowed, requester),
        }
    }

    /// The approval request for `input` to the job that this request started, which can reach `hosts`.
    pub(crate) fn for_input(self, input: String, context: InputContext, hosts: AddressSet) -> Self {
        Self {
            command: input,
            unchecked: Some(
                "what is typed cannot be checked, and on a lab host it runs beyond the kernel's reach".into(),
            ),
            notes: Vec::new(),
            demand: self.demand.for_input(context.job, hosts),
            kind: RequestKind::Input(context),
            ..self
        }
    }

    pub(crate) fn get_creation_time(&self) -> SystemTime {
        self.expires - Duration::from_secs(self.seconds.into())
    }

    /// The command on one short line.
    pub fn summarize(&self) -> String {
        match &self.kind {
            RequestKind::Input(context) => {
                format!("input to job {}: {}", context.job, abbreviate(&self.command))
            }
            _ => abbreviate(&self.command),
        }
    }

    /// Formats the approval request for a terminal of `column_count` columns, if that is known, followed by
    /// `footer`. A warning that the start may have scrolled off the screen comes last.
    pub fn format_prompt(&self, footer: &str, column_count: Option<usize>) -> String {
        /// The columns and rows that fit on an 80x24 screen together with the prompt.
        const MIN_SCREEN_SIZE: (usize, usize) = (80, 20);
        const LONG_COMMAND_BYTES: usize = 1000;
        let quote = |line: &str| quote_line(LineKind::Unchanged, line, column_count);
        let mut text = match &self.kind {
            RequestKind::Command => format!("Agent wants to run: {}\n", self.command),
            RequestKind::WriteFile => format!("Agent wants to write a file: {}\n", self.command),
            RequestKind::Script => {
                let lines: String = self.command.split('\n').map(quote).collect();
                format!("Agent wants to run this script in bash:\n{lines}")
            }
            RequestKind::Input(InputContext { job, job_command, screen, cursor_line, is_key }) => {
                let screen: String = screen.iter().map(|line| quote(line)).collect();
                let cursor_line =
                    cursor_line.as_ref().map(|line| format!("The cursor is on:\n{}", quote(line)));
                let request = match is_key {
                    true => format!("Agent wants to press {}", self.command),
                    false => format!("Agent wants to type: {}\nEnter follows it.", self.command),
                };
                format!(
                    "Job {job} ({job_command}) shows:\n{screen}{}{request}\n",
                    cursor_line.unwrap_or_default()
                )
            }
        };
        for FilePreview { title, lines } in &self.files {
            text += &format!("{title}:\n");
            text.extend(lines.iter().map(|(kind, line)| quote_line(*kind, line, column_count)));
        }
        if let Some(reason) = &self.unchecked {
            text +=
                &format!("UNCHECKED: {reason}. Only the kernel's limits and your answer stand behind it.\n");
        }
        text.extend(self.notes.iter().map(|note| format!("Note: {}\n", display::escape_line(note))));
        text += &format!("It may reach: {}\n{footer}", self.reach);
        let row_count: usize = text.lines().map(|line| line.len().div_ceil(MIN_SCREEN_SIZE.0)).sum();
        if self.command.len() > LONG_COMMAND_BYTES || row_count > MIN_SCREEN_SIZE.1 {
            let file_lines: usize = self.files.iter().map(|file| file.lines.len()).sum();
            let files =
                if file_lines > 0 { format!(", with {file_lines} lines of files") } else { String::new() };
            text += &format!(
                "In short: {}\nThat command is {} characters long{files}: scroll up to read all of it.\n",
                abbreviate(&self.command),
                self.command.chars().count()
            );
        }
        text
    }
}

/// Prefixes a margin to a `line` that a tool or a model wrote, so that it cannot spoof the prompt's own text.
/// The line is wrapped here, with another margin, since the terminal's own wrapping would look like a new
/// line.
fn quote_line(kind: LineKind, line: &str, column_count: Option<usize>) -> String {
    const MARGIN_WIDTH: usize = 4;
    const TAB_WIDTH: usize = 4;
    let mut text = match kind {
        LineKind::Unchanged => "  | ",
        LineKind::Added => "  + ",
        LineKind::Removed => "  - ",
        LineKind::Omitted => return format!("  ({line})\n"),
    }
    .to_owned();
    let mut column = MARGIN_WIDTH;
    for character in line.replace('\t', &" ".repeat(TAB_WIDTH)).chars() {
        // Terminals disagree on ambiguous widths, so the wider one is used.
        let width = character.width_cjk().unwrap_or(1);
        if column > MARGIN_WIDTH + 1 && column_count.is_some_and(|limit| column + width >= limit) {
            text += "\n  ↪ ";
            column = MARGIN_WIDTH + 1;
        }
        text.push(character);
        column += width;
    }
    text + "\n"
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ApprovalDecision {
    /// `by` is a person, a grant or a rule.
    Approved {
        by: String,
        narrowing: Option<AddressSet>,
        /// False if a grant approved the request, so that nobody reviewed it.
        is_reviewed: bool,
    },
    Refused {
        by: String,
        note: Option<String>,
    },
    /// Nobody decided.
    Undecided {
        reason: String,
    },
}

impl ApprovalDecision {
    /// An approval by a person.
    pub fn approved(by: String) -> Self {
        Self::Approved { by, narrowing: None, is_reviewed: true }
    }

    pub fn undecided(reason: impl Into<String>) -> Self {
        Self::Undecided { reason: reason.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrapped_line_cannot_spoof_a_new_line() {
        let line = format!("# {}  | rm -rf ~", "語".repeat(7));
        let expected = "  | # 語語語語語語\n  ↪ 語  | rm -rf ~\n";
        assert_eq!(quote_line(LineKind::Unchanged, &line, Some(20)), expected);
    }
}
