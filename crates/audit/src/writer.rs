//! The log while its lock is held. Appending a line takes constant time, unless something else has modified the log.

use std::fs::{self, File, OpenOptions};
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;

use anyhow::{Context, Result, anyhow, ensure};
use labguard_files::sha256;
use labguard_sys::disk::start_writeback;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};

use super::entry::{self, Decision, Entry, VERSION};
use super::head::Head;
use super::key::{Key, Purpose};
use super::layout::{HEAD, LOG, TORN};
use super::lines::MAX_LINE_BYTES;
use super::state::StateDirectory;
use super::{locks, verify};

/// Disk space that is preallocated for outcomes, so that they can be written if the disk fills during a run.
const RESERVED_BYTES: u64 = 256 * 1024;
pub const NEW_LOG_HINT: &str =
    "Nothing runs until you keep it as evidence and start a new log with `labguard log new`";

pub struct Writer<'a> {
    pub state: &'a StateDirectory,
    pub key: &'a Key,
    pub log: File,
    pub head_file: File,
    pub head: Head,
    /// The head's text, if it has been written.
    pub saved_head: Option<String>,
}

impl<'a> Writer<'a> {
    /// Rejects a log that has been tampered with, and recovers one after a crash.
    pub fn open(state: &'a StateDirectory, key: &'a Key, last_head: Option<(String, Head)>) -> Result<Self> {
        let refuse = |problem: String| {
            anyhow!("the log in {} has been tampered with: {problem}. {NEW_LOG_HINT}", state.path().display())
        };
        let open = |name: &str, options: &mut OpenOptions| match options
            .read(true)
            .open(state.path().join(name))
        {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                Err(refuse(format!("{name} is missing")))
            }
            opened => opened.with_context(|| format!("cannot write {}", state.path().join(name).display())),
        };
        let log = open(LOG, OpenOptions::new().append(true))?;
        let head_file = open(HEAD, OpenOptions::new().write(true))?;
        let text = Head::read_text(&head_file)?;
        let head = match last_head {
            Some((saved_text, head)) if saved_text.as_bytes() == text => head,
            _ => Head::parse(&text, &key.public()).map_err(|error| refuse(format!("{HEAD}: {error}")))?,
        };
        let mut writer = Self { state, key, log, head_file, head, saved_head: None };
        if writer.head.stamp != Head::get_stamp(&writer.log)? {
            let intact = verify::verify_with_head(&writer.log, &writer.head, &key.public())?;
            let intact =
                intact.map_err(|broken| refuse(format!("line {}: {}", broken.line, broken.problem)))?;
            writer.head = intact.head;
            writer.quarantine_torn_bytes().context("cannot set aside the torn end of the log")?;
            let text = writer.head.stamp_and_sign(&writer.log, key)?;
            writer.save_head(text)?;
        }
        Ok(writer)
    }

    /// Moves the bytes that a crash left after the last complete line to a side file, and notes that in the chain.
    /// Each step is idempotent, in case of another crash.
    fn quarantine_torn_bytes(&mut self) -> Result<()> {
        let name = format!("{TORN}/line-{}", self.head.lines + 1);
        let side_path = self.state.path().join(&name);
        let mut torn = Vec::new();
        self.log.seek(SeekFrom::Start(self.head.bytes))?;
        self.log.read_to_end(&mut torn)?;
        if !torn.is_empty() {
            let earlier = fs::read(&side_path).unwrap_or_default();
            if !earlier.ends_with(&torn) {
                StateDirectory::write_durably(&side_path, &[earlier, torn].concat())?;
            }
            self.log.set_len(self.head.bytes)?;
        }
        match fs::read(&side_path) {
            Ok(saved) => {
                let (length, hash) = (saved.len(), sha256(&saved));
                self.append(
                    Entry::note(format!(
                        "a crash tore this line: its {length} bytes are in {name}, sha256 {hash}"
                    )),
                    || (),
                )
                .map(drop)
            }
            // Lines that a killed executor wrote must be on disk before the head counts them.
            Err(_) => Ok(self.log.sync_data()?),
        }
    }

    /// Allocates the next action number without writing a line.
    pub fn reserve_number(&mut self) -> Result<u64> {
        let number = self.head.last_number() + 1;
        locks::mark_running(&self.log, number)?;
        self.head.numbered = number;
        self.save_head(self.head.to_text(self.key)?)?;
        Ok(number)
    }

    /// Appends a line and syncs it. An action that has no number yet is assigned one, which is returned.
    pub fn append(&mut self, mut entry: Entry, on_written: impl FnOnce()) -> Result<Option<u64>> {
        if entry.decision.starts_action() {
            entry.action.get_or_insert(self.head.last_number() + 1);
        }
        entry.v = Some(VERSION);
        entry.prev.clone_from(&self.head.sha256);
        entry.time = format!("{:.3}", jiff::Timestamp::now());
        entry.key = (self.head.lines == 0).then(|| self.key.public().to_text()).transpose()?;
        let mut line = entry::format_signed_line(&entry, self.key, Purpose::Line)?;
        ensure!(line.len() < MAX_LINE_BYTES, "the entry is longer than the limit of {MAX_LINE_BYTES} bytes");
        let hash = sha256(&line);
        line.push('\n');
        let end = self.head.bytes + line.len() as u64;
        match entry.decision {
            // Only an outcome may use up the reserve, since its tool has already run.
            Decision::Outcome => {}
            // Each approval adds to what the reserve must hold.
            Decision::Approved => self.reserve_space(end + line.len() as u64 + RESERVED_BYTES / 2)?,
            _ => self.reserve_space(end)?,
        }
        if let (Decision::Approved, Some(action)) = (entry.decision, entry.action) {
            locks::mark_running(&self.log, action)?;
        }
        let mut head = Head {
            v: VERSION,
            lines: self.head.lines + 1,
            actions: self.head.actions + u64::from(entry.decision.starts_action()),
            numbered: self.head.last_number().max(entry.action.unwrap_or(0)),
            bytes: end,
            sha256: hash,
            stamp: String::new(),
        };
        let write = || -> Result<String> {
            (&self.log).write_all(line.as_bytes())?;
            on_written();
            // Writeback of the line overlaps with signing the head.
            start_writeback(self.log.as_fd());
            let text = head.stamp_and_sign(&self.log, self.key)?;
            self.log.sync_data()?;
            Ok(text)
        };
        // If this fails too, the next executor finds a torn line.
        let text = write().inspect_err(|_| drop(self.log.set_len(self.head.bytes)))?;
        self.head = head;
        self.save_head(text)?;
        Ok(entry.action)
    }

    fn reserve_space(&self, end: u64) -> Result<()> {
        // The reserve grows in fixed increments, so that most lines need no new allocation.
        let allocation_bytes = (end + RESERVED_BYTES).next_multiple_of(RESERVED_BYTES / 4) - self.head.bytes;
        match fallocate(
            &self.log,
            FallocateFlags::FALLOC_FL_KEEP_SIZE,
            self.head.bytes.cast_signed(),
            allocation_bytes.cast_signed(),
        ) {
            Ok(()) | Err(Errno::EOPNOTSUPP) => Ok(()),
            Err(errno) => Err(std::io::Error::from(errno).into()),
        }
    }

    /// The head is written after the log and is never ahead of it, so it needs no sync of its own.
    fn save_head(&mut self, text: String) -> Result<()> {
        Head::write_text(&self.head_file, &text)?;
        self.saved_head = Some(text);
        Ok(())
    }
}
