//! The log in memory, as far as listing and searching need it. The rest of an action is read when it is opened.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use anyhow::{Context, Result};
use labguard_audit::{Decision, Entry};
use labguard_display as display;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::{Value, json};

use super::hosts::Hosts;
use crate::evidence::Action;

const PAGE_ROWS: usize = 25;
const SHOWN_BYTES: usize = 400;
/// How much is read at a time. It is more than the longest line that a log may have.
const PIECE_BYTES: u64 = 17 << 20;
const RUNNING: &str = "running";

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Search {
    /// Words that must all occur, in any case.
    search: String,
    status: String,
    /// Only rows above this place.
    before: Option<usize>,
}

/// An action or a note. Its place is its position among the rows.
struct Row {
    action: Option<u64>,
    time: String,
    status: &'static str,
    is_unchecked: bool,
    is_input: bool,
    /// The start of the command or note, safe to show.
    text: String,
    /// In lower case, whatever a search can find.
    words: String,
    /// Where its lines lie in the log.
    first: Range<u64>,
    outcome: Option<Range<u64>>,
}

/// Whole lines that follow those in the index.
pub struct Added {
    /// The log is another than the one that was indexed, and these are its first lines.
    is_new_log: bool,
    entries: Vec<(Range<u64>, Entry)>,
    end: u64,
    has_more: bool,
}

#[derive(Default)]
pub struct Index {
    log: Option<File>,
    end: u64,
    /// Rises with every change.
    pub revision: u64,
    rows: Vec<Row>,
    /// The places of the approved actions that have no outcome, by number.
    unfinished: HashMap<u64, usize>,
    statuses: BTreeSet<&'static str>,
    hosts: Hosts,
}

impl Index {
    /// This is the slow half of catching up, and searches can go on meanwhile.
    pub fn read_on(&self, log: &File) -> Result<Added> {
        let now = log.metadata()?;
        let before = self.log.as_ref().map(File::metadata).transpose()?;
        let is_new_log = before.is_none_or(|before| before.ino() != now.ino()) || now.len() < self.end;
        let mut end = if is_new_log { 0 } else { self.end };
        let mut bytes = vec![0; (now.len() - end).min(PIECE_BYTES) as usize];
        log.read_exact_at(&mut bytes, end)?;
        let has_more = end + (bytes.len() as u64) < now.len();
        let mut entries = Vec::new();
        // Lines that do not parse are passed over, since the chain's status tells of them.
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            if line.ends_with(b"\n") || line.len() as u64 == PIECE_BYTES {
                let place = end..end + line.len() as u64;
                end = place.end;
                entries.extend(serde_json::from_slice(line).ok().map(|entry| (place, entry)));
            }
        }
        Ok(Added { is_new_log, entries, end, has_more })
    }

    /// Returns whether the log holds more.
    pub fn take_in(&mut self, log: File, added: Added) -> Result<bool> {
        if added.is_new_log {
            *self = Self { revision: self.revision + 1, ..Self::default() };
        }
        self.revision += u64::from(added.end != self.end);
        self.end = added.end;
        for (lines, entry) in added.entries {
            match entry.decision {
                Decision::Outcome => self.add_outcome(lines, entry, &log),
                _ => self.add_row(lines, entry),
            }
        }
        if !added.has_more {
            self.look_at_unfinished(&log);
        }
        self.log = Some(log);
        Ok(added.has_more)
    }

    fn add_row(&mut self, first: Range<u64>, entry: Entry) {
        let is_approved = entry.decision == Decision::Approved;
        let status = if is_approved { RUNNING } else { entry.decision.name() };
        let action = Action { entry, status, ended: None };
        let entry = &action.entry;
        let reason = entry.reason.as_deref().unwrap_or_default();
        let text = if entry.decision == Decision::Note {
            display::escape_line(reason).into_owned()
        } else {
            action.command()
        };
        let asker = entry.asker.as_ref().map_or("", |asker| &asker.user);
        let decider = entry.decided_by.as_deref().unwrap_or_default();
        let words = [&text, &entry.command, reason, asker, decider, &entry.targets.join(" ")]
            .join("\n")
            .to_lowercase();
        self.unfinished.extend(entry.action.filter(|_| is_approved).zip(Some(self.rows.len())));
        self.statuses.insert(status);
        self.rows.push(Row {
            action: entry.action,
            time: display::escape_line(&entry.time).into_owned(),
            status,
            is_unchecked: action.is_unchecked(),
            is_input: entry.input.is_some(),
            text: start_of(&text),
            words,
            first,
            outcome: None,
        });
    }

    fn add_outcome(&mut self, lines: Range<u64>, ended: Entry, log: &File) {
        let Some(place) = ended.action.and_then(|action| self.unfinished.remove(&action)) else { return };
        let action = Action::of(Entry::default(), Some(ended), log);
        self.hosts.add(&action);
        let row = &mut self.rows[place];
        // An input's text is in its outcome.
        if let Some(ended) = action.ended.as_ref().filter(|_| row.is_input) {
            row.text = start_of(&display::escape_line(&ended.command));
            row.words.extend(["\n", &ended.command.to_lowercase()]);
        }
        for text in
            action.denied().iter().chain(action.contacted()).map(String::as_str).chain(action.reason())
        {
            row.words.extend(["\n", &text.to_lowercase()]);
        }
        (row.status, row.outcome) = (action.status, Some(lines));
        self.statuses.insert(action.status);
    }

    /// An action whose guard was killed gets no further line, so only the log's locks tell that it is over.
    fn look_at_unfinished(&mut self, log: &File) {
        for place in self.unfinished.values() {
            let row = &mut self.rows[*place];
            if row.status == RUNNING {
                let approval = Entry { decision: Decision::Approved, action: row.action, ..Entry::default() };
                row.status = Action::of(approval, None, log).status;
                self.revision += u64::from(row.status != RUNNING);
                self.statuses.insert(row.status);
            }
        }
    }

    pub fn summary(&self, is_reading: bool) -> Value {
        let (reached, denied) = self.hosts.latest();
        json!({ "revision": self.revision, "is_reading": is_reading, "statuses": self.statuses, "reached": reached, "denied": denied })
    }

    /// A page of matching rows, the newest first. A number also finds the action that has it.
    pub fn search(&self, Search { search, status, before }: &Search) -> Value {
        let (lowered, number) = (search.to_lowercase(), search.trim().parse::<u64>().ok());
        let finders: Vec<_> = lowered.split_whitespace().map(Finder::new).collect();
        let is_match = |row: &Row| {
            (status.is_empty() || row.status == status)
                && (number.is_some() && row.action == number
                    || finders.iter().all(|word| word.find(row.words.as_bytes()).is_some()))
        };
        let places: Vec<_> = (0..self.rows.len()).filter(|place| is_match(&self.rows[*place])).collect();
        let earlier = &places[..places.partition_point(|place| before.is_none_or(|before| *place < before))];
        let rows = earlier.iter().rev().take(PAGE_ROWS).map(|place| {
            let Row { action, time, status, is_unchecked, text, .. } = &self.rows[*place];
            json!({ "place": place, "action": action, "time": time, "status": status, "is_unchecked": is_unchecked, "text": text })
        });
        json!({ "rows": Vec::from_iter(rows), "matches": places.len(), "has_older": earlier.len() > PAGE_ROWS })
    }

    pub fn action(&self, place: u64) -> Result<Action> {
        let (row, log) =
            self.rows.get(place as usize).zip(self.log.as_ref()).context("the log has no such entry")?;
        let read = |lines: &Range<u64>| {
            let mut bytes = vec![0; (lines.end - lines.start) as usize];
            log.read_exact_at(&mut bytes, lines.start)?;
            serde_json::from_slice::<Entry>(&bytes).context("the log has been changed since it was read")
        };
        Ok(Action::of(read(&row.first)?, row.outcome.as_ref().map(read).transpose()?, log))
    }
}

fn start_of(text: &str) -> String {
    text[..text.floor_char_boundary(SHOWN_BYTES)].to_owned()
}
