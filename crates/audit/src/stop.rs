//! The emergency stop. Its state is in the state directory, so it needs no service and persists across a restart.
//!
//! A request opens the empty file `permit`, and then checks that there is no file `stopped`. A stop creates
//! `stopped`, and then writes to `permit` and removes it. So each request is either rejected or holds an invalidated
//! file, which no later resume can make valid again. The removal is detectable even on a full disk, and the write
//! even if a backup has hard-linked the file. No step needs the log's lock.

use std::fs::{self, File, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use labguard_display as display;

use crate::StateDirectory;
use crate::layout::{RUN_LEASE, STOPPED};

const STOPPED_MESSAGE: &str = "the lab was stopped";
const MAX_MESSAGE_BYTES: usize = 1000;

/// Authorisation to run. Revoked when `labguard stop` invalidates `file`, or when the wall clock reaches `until`.
#[derive(Clone)]
pub struct RunLease {
    file: Rc<File>,
    /// Unix time in ms.
    pub until: Option<i64>,
}

impl RunLease {
    /// Call [`get_stop_reason`] after this, and not before.
    pub fn open(state: &StateDirectory, until: Option<Timestamp>) -> Result<Self> {
        let path = state.path().join(RUN_LEASE);
        let open = || {
            StateDirectory::open_private(&path, OpenOptions::new().read(true).write(true))
                .with_context(|| format!("cannot open {}", path.display()))
        };
        let mut file = open()?;
        // A stop that was killed, or a restored backup, leaves an invalidated file.
        if file.metadata()?.len() > 0 {
            file = remove_if_present(&path).and_then(|()| open())?;
        }
        Ok(Self::from_parts(file.into(), until.map(Timestamp::as_millisecond)))
    }

    /// For a sandbox's init, which receives `file` and `until` separately.
    pub fn from_parts(file: OwnedFd, until: Option<i64>) -> Self {
        Self { file: Rc::new(file.into()), until }
    }

    /// Returns the reason for revocation, or `None` while the authorisation is valid.
    pub fn get_revocation_reason(&self) -> Option<String> {
        if self.file.metadata().map_or(true, |metadata| metadata.nlink() == 0 || metadata.len() > 0) {
            return Some(format_stop_reason(Some(&self.file)));
        }
        let has_expired = self.until.is_some_and(|until| Timestamp::now().as_millisecond() >= until);
        has_expired.then(|| "the scope's hours have ended (valid_until)".into())
    }
}

impl AsFd for RunLease {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// If the lab is stopped, returns a message that says by whom. An unreadable marker file counts as a stop.
pub fn get_stop_reason(state: &StateDirectory) -> Option<String> {
    match state.open_file(STOPPED) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        marker => Some(format_stop_reason(marker.ok().as_ref())),
    }
}

/// A stop writes its originator into both files, if the disk has space for that.
fn format_stop_reason(file: Option<&File>) -> String {
    let mut by = [0; MAX_MESSAGE_BYTES];
    let length = file.and_then(|file| file.read_at(&mut by, 0).ok()).unwrap_or(0);
    display::escape_line(format!("{STOPPED_MESSAGE} {}", String::from_utf8_lossy(&by[..length])).trim_end())
        .into_owned()
}

/// Ends running and pending requests, and blocks new ones. Returns the note to log, unless the lab was already
/// stopped.
pub fn stop(state: &StateDirectory, by: &str) -> Result<Option<String>> {
    state.create()?;
    let path = state.path().join(STOPPED);
    let marker_file =
        match StateDirectory::open_private(&path, OpenOptions::new().write(true).create_new(true)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
            created => created.map(Some),
        };
    let permit = state.path().join(RUN_LEASE);
    let lease_file = StateDirectory::open_private(&permit, OpenOptions::new().write(true));
    for mut file in marker_file.iter().flatten().chain(&lease_file) {
        let _ = file.write_all(format!("by {by}").as_bytes());
    }
    remove_if_present(&permit)?;
    let marker_file = marker_file
        .with_context(|| format!("cannot make {}, so new requests are not blocked", path.display()))?;
    File::open(state.path())?.sync_all()?;
    Ok(marker_file.map(|_| format!("{STOPPED_MESSAGE} by {by}")))
}

/// Clears the stop, once `record` has logged that. Does nothing if the lab is not stopped.
pub fn resume(state: &StateDirectory, by: &str, record: impl FnOnce(String) -> Result<()>) -> Result<()> {
    if get_stop_reason(state).is_none() {
        return Ok(());
    }
    record(format!("the lab was resumed by {by}"))?;
    remove_if_present(&state.path().join(STOPPED))
}

fn remove_if_present(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}
