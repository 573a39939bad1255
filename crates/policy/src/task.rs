//! A caller's request, and the input that it may send to a command that runs on a terminal.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Task {
    /// The command's text; or with `content`, the path of the file to write.
    pub command: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// A timeout below the profile's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<u32>,
    /// Ports that accept inbound connections from lab hosts while the command runs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub listen: Vec<u16>,
    /// Present for a command that runs on a terminal of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminal: Option<(InputSource, WindowSize)>,
    /// Whether the caller gets the files that the approved command reads, to learn their secrets.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sends_input_files: bool,
    /// For `profile learn`: the program that runs the tool and traces its system calls. With it, any tool may be
    /// named, and human approval is always required. It cannot be sent to the service.
    #[serde(skip)]
    pub tracer: Option<std::path::PathBuf>,
}

impl From<&str> for Task {
    fn from(command: &str) -> Self {
        Self { command: command.to_owned(), ..Self::default() }
    }
}

impl Task {
    /// The task's description in the log and the consoles.
    pub fn describe(&self) -> std::borrow::Cow<'_, str> {
        match self.content {
            Some(_) => format!("write_file {}", self.command).into(),
            None => self.command.as_str().into(),
        }
    }
}

/// The source of a command's terminal input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum InputSource {
    /// Keystrokes are forwarded as they are typed. The approval of the command covers them, and its prompt says so.
    Person,
    /// Each input is a separate request.
    Agent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// Input from the caller to a command that runs on a terminal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum TerminalInput {
    /// Raw keystrokes, accepted only from a human.
    Keys(Vec<u8>),
    /// Text that is sent with Enter.
    Line(String),
    /// One key by its name, such as `ctrl-c`.
    Key(String),
    Resize(WindowSize),
}

/// A request to revert an action's changes to the work directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UndoTask {
    pub action: u64,
    /// Whether to include files that a concurrent action may have changed.
    pub takes_shared: bool,
    /// Whether to revert files that may contain content which cannot be restored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_forced: bool,
}

impl UndoTask {
    pub fn format_command(self) -> String {
        let shared = if self.takes_shared { " --shared" } else { "" };
        format!("undo {}{shared}{}", self.action, if self.is_forced { " --force" } else { "" })
    }
}
