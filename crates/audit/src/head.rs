//! The head: the log's length and last hash, signed and stored separately, so that truncation is detected.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::entry::{self, START, VERSION};
use super::key::{Key, PublicKey, Purpose};

/// One sector, rewritten in place: a crash leaves the old head or the new, and the write cannot fail on a full disk.
pub const SIZE: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub v: u32,
    pub lines: u64,
    pub actions: u64,
    /// The highest action number allocated. A request that awaits approval has one, but no line yet.
    #[serde(default)]
    pub numbered: u64,
    pub bytes: u64,
    /// The hash of the last line.
    pub sha256: String,
    /// The log file's inode, length and ctime after the last write. While they match, the log is unmodified and need
    /// not be read again.
    pub stamp: String,
}

impl Head {
    pub fn empty() -> Self {
        Self {
            v: VERSION,
            lines: 0,
            actions: 0,
            numbered: 0,
            bytes: 0,
            sha256: START.into(),
            stamp: String::new(),
        }
    }

    pub fn last_number(&self) -> u64 {
        self.numbered.max(self.actions)
    }

    pub fn get_stamp(log: &File) -> Result<String> {
        let file = log.metadata()?;
        Ok(format!("{}-{}-{}.{:09}", file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    }

    pub fn read_text(file: &File) -> Result<Vec<u8>> {
        let mut text = vec![0; SIZE];
        let length = file.read_at(&mut text, 0)?;
        text.truncate(text[..length].trim_ascii_end().len());
        Ok(text)
    }

    pub fn parse(text: &[u8], key: &PublicKey) -> Result<Self> {
        ensure!(entry::is_signed_by(text, key, Purpose::Head), "it is not signed by the log's key");
        serde_json::from_slice(text).context("it is in a format that this labguard does not know")
    }

    /// Updates `stamp` from `log`, and returns the signed text of this head.
    pub fn stamp_and_sign(&mut self, log: &File, key: &Key) -> Result<String> {
        self.stamp = Self::get_stamp(log)?;
        self.to_text(key)
    }

    pub fn to_text(&self, key: &Key) -> Result<String> {
        entry::format_signed_line(self, key, Purpose::Head)
    }

    pub fn write_text(file: &File, text: &str) -> Result<()> {
        Ok(file.write_all_at(format!("{text:0$}\n", SIZE - 1).as_bytes(), 0)?)
    }
}
