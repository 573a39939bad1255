//! The executor's private directories, and stable identifiers for other files.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::time::UNIX_EPOCH;

use super::hash::sha256;

/// Creates a directory, and any missing ancestors, with mode 0700.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Returns an identifier for a file or directory that is stable across a rename, but not across removal.
pub fn get_persistent_id(path: &Path) -> Option<String> {
    let metadata = path.metadata().ok()?;
    let birth_time = metadata
        .created()
        .ok()
        .and_then(|birth_time| birth_time.duration_since(UNIX_EPOCH).ok())
        .filter(|birth_time| !birth_time.is_zero());
    let discriminator = birth_time.map_or_else(
        || sha256(path.as_os_str().as_encoded_bytes()),
        |birth_time| birth_time.as_nanos().to_string(),
    );
    Some(format!("{}-{discriminator}", metadata.ino()))
}

/// Removes `.` and `..` from an absolute path without looking at the file system.
pub fn normalize_path(path: &Path) -> std::path::PathBuf {
    let mut normalized = std::path::PathBuf::new();
    for component in path.components() {
        match component {
            std::path::Component::ParentDir => _ = normalized.pop(),
            other => normalized.push(other),
        }
    }
    normalized
}
