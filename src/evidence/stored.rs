//! What actions left in `outputs/`, checked against the log.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek};

use anyhow::{Context, Result};
use labguard_audit::{Entry, StateDirectory, Stream, StreamRecord, layout};
use labguard_files::{sha256, sha256_reader};

/// No stored stream is longer than this, so a longer file is never read into memory.
const LONGEST_STREAM: u64 = 8 << 20;

/// A file in the state folder that an outcome vouches for.
pub struct StoredFile {
    pub name: String,
    pub bytes: u64,
    pub sha256: String,
    /// How long it would be if all had been kept.
    pub total: u64,
}

impl StoredFile {
    fn new(ended: &Entry, ending: &str, record: &StreamRecord, whole: &str) -> Option<Self> {
        let (bytes, sha256) = record.stored.clone().unwrap_or_else(|| (record.bytes, whole.to_owned()));
        Some(Self {
            name: layout::format_output_path(ended.action?, ending),
            bytes,
            sha256,
            total: record.bytes,
        })
    }

    fn of_stream(ended: &Entry, stream: Stream) -> Option<Self> {
        let (record, whole) = match stream {
            Stream::Stdout => (&ended.outcome.as_ref()?.stdout, ended.output_sha256.as_ref()?),
            Stream::Stderr => (&ended.outcome.as_ref()?.stderr, ended.stderr_sha256.as_ref()?),
        };
        Self::new(ended, stream.name(), record, whole)
    }

    pub fn of_capture(ended: &Entry) -> Option<Self> {
        let capture = ended.outcome.as_ref()?.capture.as_ref()?;
        Self::new(ended, layout::CAPTURE, &capture.file, &capture.sha256)
    }

    fn of_changes(ended: &Entry) -> Option<Self> {
        let (bytes, hash) = ended.outcome.as_ref()?.changes.as_ref()?.list.as_ref()?;
        Self::new(ended, layout::CHANGED, &StreamRecord { bytes: *bytes, stored: None }, hash)
    }

    /// Every file that an outcome says was written.
    pub fn all_of(ended: &Entry) -> impl Iterator<Item = Self> + use<> {
        let [stdout, stderr] = Stream::BOTH.map(|stream| Self::of_stream(ended, stream));
        [stdout, stderr, Self::of_capture(ended), Self::of_changes(ended)]
            .into_iter()
            .flatten()
            .filter(|file| file.bytes > 0)
    }

    /// None if it has been deleted.
    pub fn open(&self, state: &StateDirectory) -> Result<Option<File>> {
        open_if_present(state, &self.name)
    }

    /// Whether `file` holds what the log says. It can then be read from its start.
    pub fn matches(&self, file: &mut File) -> Result<bool> {
        let is_same = file.metadata()?.len() == self.bytes && sha256_reader(&*file)? == self.sha256;
        Ok(file.rewind().map(|()| is_same)?)
    }

    pub fn mismatch(&self) -> String {
        format!("{} does not match its hash in the log", self.name)
    }
}

pub(super) fn open_if_present(state: &StateDirectory, name: &str) -> Result<Option<File>> {
    match state.open_file(name) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => {
            opened.map(Some).with_context(|| format!("cannot read {}", state.path().join(name).display()))
        }
    }
}

/// One stream of an action's output.
pub enum Stored {
    /// The first bytes of a stream of `total`.
    Kept {
        bytes: Vec<u8>,
        total: u64,
    },
    /// The action has no outcome, so there is no hash to check.
    Unchecked(Vec<u8>),
    Missing,
    Changed,
}

impl Stored {
    pub fn read(state: &StateDirectory, action: u64, stream: Stream, ended: Option<&Entry>) -> Result<Self> {
        let expected = ended.and_then(|ended| StoredFile::of_stream(ended, stream));
        if let Some(StoredFile { bytes: 0, total, .. }) = expected {
            return Ok(Self::Kept { bytes: Vec::new(), total });
        }
        let name = layout::format_output_path(action, stream.name());
        let mut bytes = Vec::new();
        let file = open_if_present(state, &name)?;
        if let Some(file) = &file {
            file.take(LONGEST_STREAM + 1)
                .read_to_end(&mut bytes)
                .with_context(|| format!("cannot read {name}"))?;
        }
        Ok(match expected {
            None => Self::Unchecked(bytes),
            Some(_) if file.is_none() => Self::Missing,
            Some(expected) if sha256(&bytes) == expected.sha256 => {
                Self::Kept { bytes, total: expected.total }
            }
            Some(_) => Self::Changed,
        })
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Kept { bytes, .. } | Self::Unchecked(bytes) => bytes,
            Self::Missing | Self::Changed => &[],
        }
    }

    /// Why [`Stored::escape_bytes`] is not simply the whole stream.
    pub fn caveat(&self) -> Option<String> {
        match self {
            Self::Kept { bytes, total } => (*total > bytes.len() as u64)
                .then(|| format!("only the first {} of {total} bytes were stored", bytes.len())),
            Self::Unchecked(bytes) => {
                (!bytes.is_empty()).then(|| "the action has no outcome, so no hash vouches for this".into())
            }
            Self::Missing => Some("the stored output has been deleted".into()),
            Self::Changed => {
                Some("the stored output does not match its hash in the log, so it is not shown".into())
            }
        }
    }
}
