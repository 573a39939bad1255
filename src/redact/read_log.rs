//! The `read_log` tool: redacted, numbered lines of one file.

use std::io::Read;
use std::ops::{ControlFlow, RangeInclusive};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use labguard_files::DirectoryHandle;
use schemars::JsonSchema;
use serde::Deserialize;

use super::find::Context;
use super::lines::{self, Lines};
use super::{Redacted, Redactor, SecretCollector};

/// The most that one call returns, whatever cap the caller gives.
pub const MAX_BYTES: usize = 64_000;
/// Room kept under the cap for the closing note.
const NOTE_BYTES: usize = 100;

pub const DESCRIPTION: &str = "Read numbered, redacted lines of a log file. Give a range of lines, a text \
    to search for, or both. A long result ends by saying where to continue.";

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Query {
    /// The file to read
    pub filename: String,
    /// The first line to read, counted from 1
    pub start_line: Option<u64>,
    /// The last line to read
    pub end_line: Option<u64>,
    /// Return only lines that contain this text, in any case; pseudonyms such as IP_1 work
    pub search: Option<String>,
}

impl Query {
    pub fn get_requested_lines(&self) -> Result<RangeInclusive<u64>> {
        let wanted = self.start_line.unwrap_or(1).max(1)..=self.end_line.unwrap_or(u64::MAX);
        ensure!(!wanted.is_empty(), "end_line comes before start_line");
        Ok(wanted)
    }
}

pub struct Page {
    /// The lines, each as `NUMBER: text`, and a note on what was left out. Not yet marked as untrusted.
    pub text: Redacted,
    /// The same lines, one by one.
    pub lines: Vec<(u64, Redacted)>,
}

/// Reads what `query` asks for, up to `max_bytes`. An error may quote the file name: redact it too.
pub fn read_log(
    folder: &DirectoryHandle,
    query: &Query,
    redactor: &mut Redactor,
    max_bytes: usize,
) -> Result<Page> {
    let name = &query.filename;
    let is_bare = !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\\', '\0']);
    ensure!(is_bare, "filename must be a bare file name, with no folder and no leading dot");
    let file = folder.open_file(Path::new(name)).with_context(|| format!("cannot read {name}"))?;
    read_page(file, query, redactor, (max_bytes, usize::MAX))
}

/// A redactor that other calls may use between two steps of a long read.
pub trait RedactorAccess {
    fn with_redactor<T>(&mut self, step: impl FnOnce(&mut Redactor) -> T) -> T;
}

impl RedactorAccess for Redactor {
    fn with_redactor<T>(&mut self, step: impl FnOnce(&mut Redactor) -> T) -> T {
        step(self)
    }
}

/// As [`read_log`], for a file that is open already. `max_bytes` bounds [`Redacted::encoded_len`].
pub fn read_page(
    file: impl Read,
    query: &Query,
    access: &mut impl RedactorAccess,
    (max_bytes, max_lines): (usize, usize),
) -> Result<Page> {
    let max_bytes = max_bytes.min(MAX_BYTES).saturating_sub(NOTE_BYTES);
    let mut selection = Selection {
        requested: query.get_requested_lines()?,
        search: query.search.as_deref().unwrap_or_default(),
        max_bytes,
        max_lines,
        lines: Vec::new(),
        byte_count: 0,
        line_count: 0,
        resume_at: None,
    };
    selection.read(file, access).with_context(|| format!("cannot read {}", query.filename))?;
    let Selection { requested, lines, line_count, mut resume_at, .. } = selection;

    let mut page = Page { text: Redacted::default(), lines: Vec::new() };
    access.with_redactor(|redactor| {
        lines.iter().for_each(|line| redactor.queue_names(line.context, &line.text));
        let mut byte_count = 0;
        for SelectedLine { number, context, text } in &lines {
            let frame_bytes = format!("{number}: \\n").len();
            let whole = redactor.redact_excerpt(*context, &[], text);
            let (mut text, mut limit) = (whole.clone(), max_bytes.saturating_sub(frame_bytes));
            while text.encoded_len() > max_bytes.saturating_sub(frame_bytes) {
                (text, limit) = (whole.clone().cut(limit), limit * 3 / 4);
            }
            byte_count += frame_bytes + text.encoded_len();
            if byte_count > max_bytes {
                resume_at = Some(*number);
                break;
            }
            page.text.push("{}: {}\n", &[number, &text]);
            page.lines.push((*number, text));
        }
    });
    match resume_at {
        Some(number) => page.text.push("[more follows: ask again with start_line {}]", &[&number]),
        None if line_count > *requested.end() => page.text.push("[end of the range]", &[]),
        None => page.text.push("[end of the file, which has {} lines]", &[&line_count]),
    }
    Ok(page)
}

struct SelectedLine {
    number: u64,
    /// The scanner's state before this line.
    context: Context,
    text: Vec<u8>,
}

/// Chooses the lines of a page. Only these get names, so a search does not fill the table.
struct Selection<'a> {
    requested: RangeInclusive<u64>,
    search: &'a str,
    max_bytes: usize,
    max_lines: usize,
    lines: Vec<SelectedLine>,
    /// A lower bound on the size of `lines` once they are redacted.
    byte_count: usize,
    line_count: u64,
    resume_at: Option<u64>,
}

impl Selection<'_> {
    fn read(&mut self, file: impl Read, access: &mut impl RedactorAccess) -> Result<()> {
        // A name that is not assigned yet can match only if every value gets its name in turn.
        let names = access.with_redactor(|redactor| {
            redactor.refresh().and_then(|()| redactor.names_in(&self.search.to_ascii_uppercase()))
        })?;
        let assigns_names = names.iter().any(|name| name.kind.is_some() && name.value.is_err());
        let (mut source, mut skipped, mut context) =
            (Lines::new(file)?, SecretCollector::default(), Context::default());
        while let Some(block) = source.next_block()? {
            let skipped_count = self.requested.start().saturating_sub(self.line_count + 1);
            let skipped_lines = lines::split(block).take(skipped_count.try_into().unwrap_or(usize::MAX));
            let skipped_bytes: usize = skipped_lines.inspect(|_| self.line_count += 1).map(<[u8]>::len).sum();
            if skipped_bytes > 0 {
                skipped.push_lines(&block[..skipped_bytes]);
                context = skipped.context();
            }
            let block = &block[skipped_bytes..];
            let is_done = access.with_redactor(|redactor| {
                redactor.learn(&skipped.take_secrets());
                if assigns_names {
                    redactor.queue_names(context, block);
                    redactor.refresh()?;
                }
                anyhow::Ok(self.select(block, &mut context, redactor).is_break())
            })?;
            if is_done {
                break;
            }
        }
        Ok(())
    }

    fn select(&mut self, block: &[u8], context: &mut Context, redactor: &mut Redactor) -> ControlFlow<()> {
        let search = self.search.to_lowercase();
        redactor.scanner.context = *context;
        for line in lines::split(block).map(lines::without_end) {
            self.line_count += 1;
            if self.line_count > *self.requested.end() {
                return ControlFlow::Break(());
            }
            // The search sees redacted text only, or a model could guess a secret letter by letter.
            let preview = redactor.preview_next(line);
            let context_before = std::mem::replace(context, redactor.scanner.context);
            if !mentions(&preview, &search) {
                continue;
            }
            if self.byte_count > self.max_bytes || self.lines.len() == self.max_lines {
                self.resume_at = Some(self.line_count);
                return ControlFlow::Break(());
            }
            self.byte_count += format!("{}: \\n", self.line_count).len() + preview.len();
            self.lines.push(SelectedLine {
                number: self.line_count,
                context: context_before,
                text: line.to_vec(),
            });
        }
        ControlFlow::Continue(())
    }
}

/// Whether `line` holds `search`, which is in lower case. A search for `IP_1` does not find `IP_12`.
fn mentions(line: &str, search: &str) -> bool {
    let is_pseudonym = search.rsplit_once('_').is_some_and(|(_, number)| number.parse::<u64>().is_ok());
    let line = line.to_lowercase();
    let goes_on = |at: usize| line[at + search.len()..].starts_with(|c: char| c.is_ascii_digit());
    line.match_indices(search).any(|(at, _)| !(is_pseudonym && goes_on(at)))
}
