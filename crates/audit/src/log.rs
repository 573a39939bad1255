//! Appending to the log. Only this module constructs a [`RecordedApproval`].

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Context, Result};
use labguard_sys::disk::start_writeback;

use super::entry::{Decision, Entry};
use super::head::Head;
use super::journal::Journal;
use super::key::Key;
use super::layout::HEAD;
use super::locks::{self, WaitCallback};
use super::setup;
use super::state::StateDirectory;
use super::writer::Writer;

pub struct Log {
    state: StateDirectory,
    /// Read on first use, which overlaps with the sandbox's set-up.
    key: Option<Key>,
    /// The head that this process wrote last, with its text, whose signature needs no check.
    last_head: Option<(String, Head)>,
    journal: Journal,
}

/// An action's number, allocated before its first line so that the approval request can refer to it.
pub struct ReservedAction {
    pub action: u64,
    _locked_log: File,
}

/// Proof that an approval is on disk. While it is held, the action shows as running rather than interrupted.
pub struct RecordedApproval {
    action: u64,
    _locked_log: File,
}

impl RecordedApproval {
    pub fn action(&self) -> u64 {
        self.action
    }
}

impl Log {
    pub fn open(state: &StateDirectory) -> Result<Self> {
        state.create()?;
        Ok(Self { state: state.clone(), key: None, last_head: None, journal: Journal::default() })
    }

    pub fn state(&self) -> &StateDirectory {
        &self.state
    }

    /// Appends and syncs a line that starts no run. Returns the action's number, if `entry` is an action.
    pub fn append(&mut self, entry: Entry, on_wait: WaitCallback) -> Result<Option<u64>> {
        Ok(self.write(on_wait, |writer| writer.append(entry, || ()))?.0)
    }

    /// Appends a note, reporting on stderr if it has to wait for the lock.
    pub fn append_note(&mut self, text: String) -> Result<()> {
        let state = self.state.clone();
        self.append(Entry::note(text), &mut locks::create_stderr_wait_callback(&state)).map(drop)
    }

    /// Fails early if a line could not be appended, so that no approval is requested that cannot be recorded.
    pub fn check_writable(&mut self, on_wait: WaitCallback) -> Result<()> {
        self.write(on_wait, |_| Ok(())).map(drop)
    }

    /// Starts writeback of the last head, so that the disk has left its idle state when the next line is synced.
    pub fn start_head_writeback(&self) {
        let _ = self.state.open_file(HEAD).map(|head| start_writeback(head.as_fd()));
    }

    /// A hash that only the key's holder can test a guess against.
    pub fn compute_keyed_hash(&self, bytes: &[u8]) -> Result<String> {
        let key = self.key.as_ref().context("the log's key has not been read")?;
        Ok(labguard_files::sha256(key.sign(super::key::Purpose::Input, bytes)))
    }

    pub fn reserve_action(&mut self, on_wait: WaitCallback) -> Result<ReservedAction> {
        let (action, log) = self.write(on_wait, |writer| writer.reserve_number())?;
        Ok(ReservedAction { action, _locked_log: log })
    }

    pub fn record_approval(&mut self, entry: Entry, on_wait: WaitCallback) -> Result<RecordedApproval> {
        let entry = Entry { decision: Decision::Approved, ..entry };
        let (action, log) = self.write(on_wait, |writer| writer.append(entry, || ()))?;
        Ok(RecordedApproval { action: action.context("the approval got no number")?, _locked_log: log })
    }

    /// Calls `on_written` once other processes can read the line, and before the sync. The log is locked meanwhile,
    /// so `on_written` must not block.
    pub fn record_outcome(
        &mut self,
        recorded: RecordedApproval,
        entry: Entry,
        on_wait: WaitCallback,
        on_written: impl FnOnce(),
    ) -> Result<()> {
        let entry = Entry { decision: Decision::Outcome, action: Some(recorded.action), ..entry };
        self.write(on_wait, |writer| writer.append(entry, on_written)).map(drop)
    }

    /// Moves the log, unchanged, into `archive/`, and starts one that refers to it. Returns the archive's directory.
    pub fn start_new(&mut self, by: &str) -> Result<PathBuf> {
        let _lock = locks::lock(&self.state, true, &mut locks::create_stderr_wait_callback(&self.state))?;
        (self.key, self.last_head) = (None, None);
        let (archive, head) = setup::start_new(&self.state, by)?;
        self.journal.publish(self.state.path(), &head);
        Ok(archive)
    }

    /// Runs `operation` under the lock. Returns its result, and the open log with any action lock that it set.
    fn write<T>(
        &mut self,
        on_wait: WaitCallback,
        operation: impl FnOnce(&mut Writer) -> Result<T>,
    ) -> Result<(T, File)> {
        let _lock = locks::lock(&self.state, true, on_wait)?;
        let key = match &mut self.key {
            Some(key) => key,
            unread => unread.insert(setup::read_or_create_key(&self.state)?),
        };
        let mut writer = Writer::open(&self.state, key, self.last_head.take())?;
        let result = operation(&mut writer).map_err(|error| {
            let is_full =
                error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::StorageFull);
            let hint = if is_full {
                "; free some of its disk, where outputs/ and versions/ can be deleted"
            } else {
                ""
            };
            error.context(format!("cannot write the log {}{hint}", self.state.log_path().display()))
        })?;
        if let Some(text) = writer.saved_head {
            self.journal.publish(self.state.path(), &writer.head);
            self.last_head = Some((text, writer.head));
        }
        Ok((result, writer.log))
    }
}
