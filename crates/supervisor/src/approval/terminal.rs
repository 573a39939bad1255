//! The approval prompt on the controlling terminal. The response is never read from standard input.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use labguard_audit::stop::RunLease;
use labguard_ipc::poll_readable;
use labguard_sys::Account;
use nix::sys::termios::{FlushArg, tcflush};

use super::POLL_INTERVAL;
use super::approval_request::{ApprovalDecision, ApprovalRequest};
use crate::caller::Caller;

pub const PROMPT: &str = "Type yes to run it, anything else to refuse: ";
const NO_TERMINAL: &str = "there is no terminal to ask on. Run the command in a terminal; or go through `labguard serve` \
    or `labguard mcp` and answer in `labguard approve`; or list the tool in the scope's auto_approve";

pub struct Terminal {
    device: File,
    input_buffer: Vec<u8>,
}

pub enum PromptInput {
    Line(String),
    /// A partial line, from a terminal that is not in canonical mode.
    Partial,
    Eof,
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            device: OpenOptions::new().read(true).write(true).open("/dev/tty")?,
            input_buffer: Vec::new(),
        })
    }

    pub fn write_text(&self, text: &str) -> io::Result<()> {
        (&self.device).write_all(text.as_bytes())
    }

    /// `None` if the terminal reports no size.
    pub fn get_column_count(&self) -> Option<usize> {
        rustix::termios::tcgetwinsize(&self.device)
            .ok()
            .map(|size| size.ws_col.into())
            .filter(|count| *count > 0)
    }

    /// Writes the prompt `text`, and discards any type-ahead so that it cannot count as the response.
    pub fn prompt(&mut self, text: &str) -> io::Result<()> {
        // The tail is written after the flush: writing the head may take long enough for someone to type.
        let (head, tail) = text.split_at(text.floor_char_boundary(text.len().saturating_sub(PROMPT.len())));
        self.write_text(head)?;
        self.input_buffer.clear();
        tcflush(&self.device, FlushArg::TCIFLUSH)?;
        self.write_text(tail)
    }

    /// Call this when the descriptor is readable.
    pub fn read(&mut self) -> PromptInput {
        let mut chunk = [0; 4096];
        match self.device.read(&mut chunk) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return PromptInput::Partial,
            Ok(0) | Err(_) => return PromptInput::Eof,
            Ok(count) => self.input_buffer.extend_from_slice(&chunk[..count]),
        }
        match self.input_buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r')) {
            Some(end) => PromptInput::Line(
                String::from_utf8_lossy(&std::mem::take(&mut self.input_buffer)[..end]).trim().to_owned(),
            ),
            None => PromptInput::Partial,
        }
    }
}

impl AsFd for Terminal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.device.as_fd()
    }
}

pub fn request_approval(
    approval_request: &ApprovalRequest,
    lease: &RunLease,
    caller: &mut dyn Caller,
) -> ApprovalDecision {
    let Ok(mut terminal) = Terminal::open() else { return ApprovalDecision::undecided(NO_TERMINAL) };
    if terminal.prompt(&(approval_request.format_prompt("", terminal.get_column_count()) + PROMPT)).is_err() {
        return ApprovalDecision::undecided("the prompt could not be shown");
    }
    let deadline = Instant::now() + Duration::from_secs(approval_request.seconds.into());
    let reason = loop {
        let Ok(ready) =
            poll_readable(&[&[terminal.as_fd()], &caller.get_poll_fds()[..]].concat(), POLL_INTERVAL)
        else {
            break "the terminal could not be read".to_owned();
        };
        if let Some(reason) = lease.get_revocation_reason().or_else(|| caller.get_cancellation_reason()) {
            break reason;
        }
        // The deadline is checked before the terminal is read, so that a suspended executor accepts no late
        // response.
        if Instant::now() >= deadline {
            break format!("no answer within {} s", approval_request.seconds);
        }
        match ready[0].then(|| terminal.read()) {
            None | Some(PromptInput::Partial) => {}
            Some(PromptInput::Eof) => break "end of input at the prompt".to_owned(),
            Some(PromptInput::Line(line)) => {
                let by = format!("{} on the terminal", Account::invoking().name());
                // Only the exact word approves.
                return if line == "yes" {
                    ApprovalDecision::approved(by)
                } else {
                    ApprovalDecision::Refused { by, note: None }
                };
            }
        }
    };
    let _ = terminal.write_text("\n");
    ApprovalDecision::undecided(reason)
}
