//! Small user-written text files: scopes, profiles and tasks.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Opens a file for reading. Without O_NONBLOCK, opening a named pipe would wait for a writer.
pub fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// The bytes of a regular file of at most `limit` bytes.
pub fn read_limited(path: &Path, limit: u64) -> Result<Vec<u8>> {
    read_opened(open(path), path, limit)
}

/// As [`read_limited`], for a file that was opened in another way. `path` names it in errors.
pub fn read_opened(file: io::Result<File>, path: &Path, limit: u64) -> Result<Vec<u8>> {
    let read = || {
        let file = file?;
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        let mut bytes = Vec::with_capacity(metadata.len().min(limit) as usize + 1);
        file.take(limit + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= limit, "it is larger than the limit of {limit} bytes");
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Decodes `bytes` as text. A byte-order mark selects the encoding and is removed.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed, "it is not UTF-8 text; save it as UTF-8");
    Ok(text.into_owned())
}
