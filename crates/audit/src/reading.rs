//! Reads a log's entries, and finds the unfinished actions.

use std::collections::BTreeSet;
use std::fs::File;

use anyhow::{Context, Result};

use super::entry::Entry;
use super::layout::LOG;
use super::lines::Lines;
use super::scan::{self, ScanMode};
use super::state::StateDirectory;

/// A log up to its length when it was opened. Nothing here verifies it.
pub struct LogReader {
    log: File,
    length: u64,
}

impl LogReader {
    pub fn open(state: &StateDirectory) -> Result<Self> {
        let log =
            state.open_file(LOG).with_context(|| format!("cannot read {}", state.log_path().display()))?;
        Ok(Self { length: log.metadata()?.len(), log })
    }

    /// Calls `each` until it returns false; with `only`, for the lines of that action alone. Lines that do not parse
    /// are skipped, since `verify` reports those.
    pub fn for_each_entry(
        &self,
        only: Option<u64>,
        mut each: impl FnMut(Entry) -> Result<bool>,
    ) -> Result<()> {
        let marker = only.map_or_else(String::new, |action| format!(r#""action": {action},"#));
        let marker = memchr::memmem::Finder::new(&marker);
        let mut lines = Lines::new(&self.log, 0..self.length);
        while let Some(line) = lines.next()? {
            let entry = marker.find(line.bytes).and_then(|_| Entry::parse(line.bytes).ok());
            if let Some(entry) = entry.filter(|entry| only.is_none() || entry.action == only)
                && !each(entry)?
            {
                break;
            }
        }
        Ok(())
    }

    /// The approved actions that have no outcome.
    pub fn find_unfinished_actions(&self) -> Result<BTreeSet<u64>> {
        Ok(scan::scan(&self.log, self.length, ScanMode::TrustedSigner)?.unfinished)
    }

    pub fn file(&self) -> &File {
        &self.log
    }
}
