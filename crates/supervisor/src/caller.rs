//! The [`Caller`] of a command, and the events that it receives. The executor and the service's client emit
//! the same events.

use std::io;
use std::os::fd::BorrowedFd;

use labguard_audit::Stream;
use labguard_policy::task::TerminalInput;
use serde::{Deserialize, Serialize};

use crate::reply::Reply;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    /// The request is delayed by something other than approval. Holds a description of the cause.
    Delayed(String),
    /// The request awaits a decision in the console.
    Waiting { action: u64 },
    /// The approval is on disk, and the tool has been started.
    Started { action: u64 },
    /// The output bytes are the event's payload.
    Output(Stream),
    /// For a task with `sends_input_files`. The file's bytes, or a prefix of them, are the event's payload.
    InputFile { is_truncated: bool },
    /// The decision on an agent's input to a terminal job.
    Input(Box<Reply>),
    /// For a terminal job: the kernel has just dropped packets to this destination.
    Denied(String),
    /// For a terminal job: a message that the caller should display immediately.
    Notice(String),
    /// Sent about once a second while the tool produces no output.
    Quiet { seconds: u64 },
}

pub trait Caller {
    /// Delivers `event` with the payload `bytes`. An error means that the caller accepts no more events,
    /// which cancels the command.
    fn send_event(&mut self, event: Event, bytes: &[u8]) -> io::Result<()>;

    /// Descriptors that become readable when [`Caller::get_cancellation_reason`] or [`Caller::take_input`] may return a
    /// value.
    fn get_poll_fds(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// The reason to cancel the command, if there is one. Never blocks.
    fn get_cancellation_reason(&mut self) -> Option<String> {
        None
    }

    /// The next queued input for a terminal job, if there is one. Never blocks.
    fn take_input(&mut self) -> Option<TerminalInput> {
        None
    }

    /// Whether to abandon the wait to record an outcome. The action then shows as interrupted.
    fn should_abandon_outcome(&mut self) -> bool {
        false
    }

    /// Called when the outcome is in the log and about to be synced. The log is locked, so this must not
    /// block.
    fn on_outcome_written(&mut self, _reply: &Reply) {}
}
