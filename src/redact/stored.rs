//! The table of names as a file in the state folder: one JSON entry a line, only ever appended to.
//!
//! Clients take no lock. If two add the same value at once, every reader counts only its first line.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use foldhash::HashSet;
use labguard_audit::{StateDirectory, layout};

use super::{Entry, Table};
use crate::client::Client;

/// With one more value and JSON's escapes, this much still fits into a request.
const BATCH_BYTES: usize = 48 << 10;

/// Appends lines to the table, and returns the table open for reading.
type Appender = Box<dyn Fn(&str) -> Result<File> + Send>;

/// One account's table, which the service keeps.
pub struct Stored {
    append_lines: Appender,
    file: File,
    read_to: u64,
    seen: HashSet<Entry>,
}

/// A line that a crash or a full disk cut short gave no name, and is passed over.
fn entries(text: &[u8]) -> impl Iterator<Item = Entry> {
    text.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}

impl Stored {
    pub fn open(client: &Client) -> Result<Self> {
        let client = client.clone();
        Self::with_appender(Box::new(move |lines| client.add_names(lines)))
    }

    /// For a process that owns the state directory, and so needs no service.
    pub fn open_local(state: &StateDirectory) -> Result<Self> {
        let path = state.path().join(layout::NAMES).join(nix::unistd::geteuid().to_string());
        Self::with_appender(Box::new(move |lines| {
            let file = StateDirectory::open_private(&path, File::options().read(true).append(true));
            let written = file.and_then(|mut file| file.write_all(lines.as_bytes()).map(|()| file));
            written.with_context(|| format!("cannot append to {}", path.display()))
        }))
    }

    fn with_appender(append_lines: Appender) -> Result<Self> {
        Ok(Self { file: append_lines("")?, append_lines, read_to: 0, seen: HashSet::default() })
    }

    /// Appends marks for values that have no name. These may fill only half of the table, since a model's
    /// client stops when no name fits.
    pub(super) fn add_unnamed(mut self, mut marks: Vec<Entry>) -> Result<()> {
        self.add(&[])?;
        marks.retain(|mark| !self.seen.contains(mark));
        let (size, limit) =
            (self.read_to + serde_json::to_vec(&marks)?.len() as u64, layout::MAX_NAMES_BYTES / 2);
        ensure!(marks.is_empty() || size <= limit, "the table of names would exceed {limit} bytes");
        self.append(&marks)
    }

    fn append(&self, new: &[Entry]) -> Result<()> {
        let mut lines = String::new();
        for (index, entry) in new.iter().enumerate() {
            lines += &serde_json::to_string(entry)?;
            lines.push('\n');
            if lines.len() >= BATCH_BYTES || index + 1 == new.len() {
                // The first line end closes any line that was cut short.
                (self.append_lines)(&format!("\n{}", std::mem::take(&mut lines)))?;
            }
        }
        Ok(())
    }
}

impl Table for Stored {
    fn add(&mut self, new: &[Entry]) -> Result<Vec<Entry>> {
        self.append(new)?;
        let length = self.file.metadata()?.len();
        let mut text = vec![0; length.checked_sub(self.read_to).context("it has been shortened")? as usize];
        if !text.is_empty() {
            // A name that a model has seen must not stand for another value after a power cut.
            self.file.sync_data()?;
            self.file.read_exact_at(&mut text, self.read_to)?;
        }
        let whole = memchr::memrchr(b'\n', &text).map_or(0, |end| end + 1);
        let fresh: Vec<_> = entries(&text[..whole]).collect();
        let added: HashSet<_> = fresh.iter().collect();
        ensure!(
            new.iter().all(|entry| added.contains(entry) || self.seen.contains(entry)),
            "it has been removed or replaced; start this client again"
        );
        self.read_to += whole as u64;
        Ok(fresh.into_iter().filter(|entry| self.seen.insert(entry.clone())).collect())
    }
}

/// The entries of every account's table. A directory that is lent to an approver shows none.
pub(super) fn read_all_tables(state: &StateDirectory) -> Result<Vec<Vec<Entry>>> {
    let read_table = |account: &String| {
        let text = state.read_limited(&format!("{}/{account}", layout::NAMES), layout::MAX_NAMES_BYTES)?;
        Ok(entries(&text).collect())
    };
    state.list_names(layout::NAMES)?.iter().map(read_table).collect()
}
