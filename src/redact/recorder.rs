//! Stores the secrets that a person's command prints, so that the report still masks them after that output
//! has been deleted. A model's commands store theirs through the redactor.

use std::io;
use std::os::fd::BorrowedFd;

use anyhow::Result;
use labguard_display as display;
use labguard_policy::task::TerminalInput;
use labguard_supervisor::{Caller, Event, Reply};

use super::table::{Entry, Mark};
use super::{SecretCollector, Stored};

/// The log stores no more of a stream, so no report can learn from what follows.
const MAX_SCANNED_BYTES: usize = 8 << 20;

/// Passes every event on to `caller`.
pub struct SecretRecorder<'a> {
    caller: &'a mut dyn Caller,
    /// For stdout and stderr, with the number of bytes scanned.
    streams: [(SecretCollector, usize); 2],
}

impl<'a> SecretRecorder<'a> {
    pub fn new(caller: &'a mut dyn Caller) -> Self {
        Self { caller, streams: Default::default() }
    }

    /// Calls `open_table` only if there is a secret. A failure is reported on stderr, since the command has run.
    pub fn store(mut self, open_table: impl FnOnce() -> Result<Stored>) {
        let mut entries = Vec::new();
        for (collector, _) in &mut self.streams {
            collector.finish();
            let secrets = collector.take_secrets();
            entries.extend(
                Mark::list_confident(&secrets).map(|(mark, value)| Entry::Mark(mark, value.to_owned())),
            );
        }
        if !entries.is_empty()
            && let Err(error) = open_table().and_then(|table| table.add_unnamed(entries))
        {
            display::print_notice(&format!(
                "cannot store the secrets in this output, so keep it until the report is written: {error:#}"
            ));
        }
    }
}

impl Caller for SecretRecorder<'_> {
    fn send_event(&mut self, event: Event, bytes: &[u8]) -> io::Result<()> {
        if let Event::Output(stream) = event {
            let (collector, byte_count) = &mut self.streams[stream as usize];
            let scanned = &bytes[..bytes.len().min(MAX_SCANNED_BYTES - *byte_count)];
            collector.push(scanned);
            *byte_count += scanned.len();
        }
        self.caller.send_event(event, bytes)
    }

    fn get_poll_fds(&self) -> Vec<BorrowedFd<'_>> {
        self.caller.get_poll_fds()
    }

    fn get_cancellation_reason(&mut self) -> Option<String> {
        self.caller.get_cancellation_reason()
    }

    fn take_input(&mut self) -> Option<TerminalInput> {
        self.caller.take_input()
    }

    fn should_abandon_outcome(&mut self) -> bool {
        self.caller.should_abandon_outcome()
    }

    fn on_outcome_written(&mut self, reply: &Reply) {
        self.caller.on_outcome_written(reply);
    }
}
