//! What the log says of a file that an action made, changed or removed.

use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use labguard_files::sha256;
use serde::{Deserialize, Serialize};

use crate::{Entry, StateDirectory, layout};

/// Limit on the serialised changes in an outcome's line. A longer list is stored in a separate file.
const MAX_INLINE_BYTES: usize = 32 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    #[serde(rename = "file")]
    File,
    #[serde(rename = "folder")]
    Directory,
    /// Its content is its target path.
    #[serde(rename = "link")]
    Symlink,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Version {
    pub kind: Kind,
    pub mode: u32,
    pub bytes: u64,
    /// `None` for a directory, and for a file that was not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// Whether the version store has the content.
    pub kept: bool,
    /// The modification time, in RFC 3339 form. Format 2 lacks this field and the next two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modified: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inode: Option<u64>,
    /// A regular file's hard link count, if it is above 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub links: Option<u32>,
}

impl Version {
    /// Compares kind and content. Where either hash is missing, the same inode, size and modification time
    /// count as the same content.
    pub fn has_same_content(&self, other: &Self) -> bool {
        self.kind == other.kind
            && match self.sha256.as_ref().zip(other.sha256.as_ref()) {
                Some((hash, other_hash)) => hash == other_hash,
                None => {
                    self.is_directory()
                        || self.get_identity().is_some_and(|identity| other.get_identity() == Some(identity))
                }
            }
    }

    /// Inode number, size and modification time.
    pub fn get_identity(&self) -> Option<(u64, u64, &str)> {
        Some((self.inode?, self.bytes, self.modified.as_deref()?))
    }

    pub fn get_link_count(&self) -> usize {
        self.links.map_or(1, |count| count as usize)
    }

    pub fn is_directory(&self) -> bool {
        self.kind == Kind::Directory
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum How {
    Made,
    Changed,
    Removed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    /// Relative to the work directory, or absolute beneath the sandbox's `/tmp` or `/home/lab`.
    pub path: String,
    /// The path's exact bytes, where they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_hex: Option<String>,
    pub change: How,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Version>,
}

impl Change {
    pub(super) fn new(path: &[u8], before: Option<Version>, after: Option<Version>) -> Self {
        let change = match (&before, &after) {
            (None, _) => How::Made,
            (_, None) => How::Removed,
            _ => How::Changed,
        };
        let path_hex = str::from_utf8(path).is_err().then(|| hex::encode(path));
        Self { path: String::from_utf8_lossy(path).into_owned(), path_hex, change, before, after }
    }

    pub(super) fn exact_path(&self) -> PathBuf {
        let bytes = self.path_hex.as_ref().and_then(|digits| hex::decode(digits).ok());
        bytes.map_or_else(|| self.path.clone().into(), OsString::from_vec).into()
    }

    /// The hash of what is there now, if that is a regular file.
    pub fn file_hash(&self) -> Option<&str> {
        self.after.as_ref().filter(|after| after.kind == Kind::File)?.sha256.as_deref()
    }

    pub fn verb(&self) -> &'static str {
        ["made", "changed", "removed"][self.change as usize]
    }

    /// Every change that an outcome records, also those that did not fit in its line.
    pub fn all_of(state: &StateDirectory, outcome: &Entry) -> Result<Vec<Self>> {
        let summary = outcome.outcome.as_ref().and_then(|outcome| outcome.changes.as_ref());
        let Some((bytes, hash)) = summary.and_then(|summary| summary.list.as_ref()) else {
            return Ok(outcome.changed.clone());
        };
        let name = layout::format_output_path(outcome.action.unwrap_or(0), layout::CHANGED);
        let text = state.read_limited(&name, *bytes).context("the list of changed files")?;
        ensure!(sha256(&text) == *hash, "{name} does not match its hash in the log");
        Ok(serde_json::Deserializer::from_slice(&text).into_iter().collect::<Result<_, _>>()?)
    }
}

/// What else must be known to judge an outcome's `changed`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ChangeSummary {
    pub count: usize,
    /// The length and hash of the whole list, where the line holds only its start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub list: Option<(u64, String)>,
    /// Other actions that could write meanwhile. Any of the changes may be theirs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alongside: Vec<u64>,
    /// Why changes may be missing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<String>,
}

impl ChangeSummary {
    /// `listed` is how many changes the outcome's own line holds.
    pub fn caveats(&self, listed: usize) -> Vec<String> {
        let cut = (listed < self.count)
            .then(|| format!("{} files changed, of which the first {listed} are listed here", self.count));
        let others: Vec<_> = self.alongside.iter().map(u64::to_string).collect();
        let shared = (!others.is_empty()).then(|| {
            format!(
                "some changes may be those of what ran at the same time: action {}",
                super::abbreviate_list(&others, others.len())
            )
        });
        self.gaps.iter().cloned().chain(cut).chain(shared).collect()
    }

    /// Shortens `changes` to what a line of the log can hold, after storing them all.
    pub(super) fn set_aside_excess(
        &mut self,
        changes: &mut Vec<Change>,
        state: &StateDirectory,
        action: u64,
    ) {
        let mut bytes = 0;
        let fitting = changes.iter().take_while(|change| {
            bytes += serde_json::to_vec(change).map_or(0, |json| json.len());
            bytes <= MAX_INLINE_BYTES
        });
        let fitting = fitting.count();
        if fitting == changes.len() {
            return;
        }
        // These are hashes, so they are kept whatever the quota says.
        let store = || {
            let mut text = Vec::new();
            for change in changes.iter() {
                serde_json::to_writer(&mut text, change)?;
                text.push(b'\n');
            }
            let path = state.path().join(layout::format_output_path(action, layout::CHANGED));
            let written = StateDirectory::open_private(&path, OpenOptions::new().write(true).truncate(true))?
                .write_all(&text);
            written.inspect_err(|_| drop(std::fs::remove_file(&path)))?;
            anyhow::Ok((text.len() as u64, sha256(&text)))
        };
        match store() {
            Ok(list) => self.list = Some(list),
            Err(error) => {
                self.gaps.push(format!("only the first {fitting} changes could be recorded: {error}"))
            }
        }
        changes.truncate(fitting);
    }
}
