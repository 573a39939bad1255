//! Hashes of files in hostile directories, cached by inode and change time.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use labguard_files::sha256_reader;

/// Init enforces no limit while it hashes, so a larger file is an error.
pub const MAX_HASHED_BYTES: u64 = 1 << 30;

/// Change time and size.
type Version = (i64, i64, u64);

#[derive(Default)]
pub struct FileHashes {
    /// By (device, inode): a version, and its hash.
    known: HashMap<(u64, u64), (Version, String)>,
}

impl FileHashes {
    pub fn get_hash(&mut self, path: &Path) -> io::Result<String> {
        let file = open_regular_file(path)?;
        let metadata = file.metadata()?;
        if metadata.len() > MAX_HASHED_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let inode = (metadata.dev(), metadata.ino());
        let version = (metadata.ctime(), metadata.ctime_nsec(), metadata.len());
        if let Some((_, hash)) = self.known.get(&inode).filter(|(known, _)| *known == version) {
            return Ok(hash.clone());
        }
        let hash = sha256_reader(file.take(MAX_HASHED_BYTES))?;
        self.known.insert(inode, (version, hash.clone()));
        Ok(hash)
    }
}

/// Never waits for the writer of a named pipe.
pub fn open_regular_file(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}
