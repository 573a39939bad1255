//! A tool's output or packets: hashed in full, and stored as far as the quota allows.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::entry::StreamRecord;
use super::layout;
use super::quota::{Quota, QuotaError};
use super::state::StateDirectory;

pub const MAX_STREAM_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

/// Writes one stream incrementally, so that a killed executor leaves the data received so far.
pub struct OutputRecorder {
    path: PathBuf,
    file: Option<File>,
    quota: Quota,
    max_bytes: u64,
    hasher: Sha256,
    record: StreamRecord,
    quota_error: Option<QuotaError>,
}

impl OutputRecorder {
    pub fn for_stream(state: &StateDirectory, quota: &Quota, action: u64, stream: Stream) -> Self {
        Self { max_bytes: MAX_STREAM_BYTES, ..Self::new(state, quota, action, stream.name()) }
    }

    /// Creates a recorder that only the quota limits, and that stores each chunk completely or not at all.
    pub fn new(state: &StateDirectory, quota: &Quota, action: u64, extension: &str) -> Self {
        Self {
            path: state.path().join(layout::format_output_path(action, extension)),
            file: None,
            quota: quota.clone(),
            max_bytes: u64::MAX,
            hasher: Sha256::new(),
            record: StreamRecord::default(),
            quota_error: None,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.record.bytes
    }

    pub fn push(&mut self, chunk: &[u8]) {
        let mut unstored = chunk;
        if self.record.stored.is_none() && !chunk.is_empty() {
            let within_limit =
                &chunk[..(self.max_bytes - self.record.bytes).min(chunk.len() as u64) as usize];
            // If the quota is exhausted the run continues, and the record says how much was stored.
            self.quota_error = self
                .quota
                .reserve_bytes(within_limit.len() as u64)
                .and_then(|()| Ok(self.store(within_limit)?))
                .err();
            let stored_chunk = if self.quota_error.is_none() { within_limit } else { &[] };
            self.hasher.update(stored_chunk);
            unstored = &chunk[stored_chunk.len()..];
            if !unstored.is_empty() {
                let length = self.record.bytes + stored_chunk.len() as u64;
                let _ = self.file.as_ref().map(|file| file.set_len(length));
                self.record.stored = Some((length, hex::encode(self.hasher.clone().finalize())));
            }
        }
        self.hasher.update(unstored);
        self.record.bytes += chunk.len() as u64;
    }

    /// Creates the file now, while the tool is starting, rather than when the caller is waiting for its output.
    pub fn create_file(&mut self) {
        let _ = self.store(&[]);
    }

    fn store(&mut self, chunk: &[u8]) -> std::io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            unopened => unopened.insert(StateDirectory::open_private(
                &self.path,
                OpenOptions::new().write(true).truncate(true),
            )?),
        };
        file.write_all(chunk)
    }

    /// If the stream was truncated for lack of space, returns a message that labels it `what`.
    pub fn describe_truncation(&self, what: &str) -> Option<String> {
        let (length, _) = self.record.stored.as_ref()?;
        Some(format!("{what} after {length} of {} bytes: {}", self.record.bytes, self.quota_error?.reason()))
    }

    /// The hash of the whole stream, and what to record about it.
    pub fn finish(self) -> (String, StreamRecord) {
        if self.file.is_some()
            && self.record.stored.as_ref().map_or(self.record.bytes, |(length, _)| *length) == 0
        {
            let _ = std::fs::remove_file(&self.path);
        }
        (hex::encode(self.hasher.finalize()), self.record)
    }
}
