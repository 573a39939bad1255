//! Copies a directory that tools can write into a seal. Nothing in such a directory is trusted.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use labguard_audit::delegate::{DelegatedReader, open_beneath};
use labguard_audit::{StateDirectory, TrustedKey};
use labguard_display as display;
use labguard_files::{DirectoryHandle, text};
use labguard_policy::open_work_directory;
use nix::dir::{Dir, Type};

use super::draft::Draft;
use super::{SIGNATURE, SUMS, sums};

/// The rest of the kernel's limit of 4,096 bytes is for the seal's own path.
const MAX_PATH_BYTES: usize = 2048;

/// The work directory, or the persistent `/tmp` or `~`.
pub struct SourceDirectory {
    path: PathBuf,
    path_in_seal: &'static Path,
    reader: Reader,
}

enum Reader {
    Direct(DirectoryHandle),
    AsOwner(Arc<DelegatedReader>),
}

impl SourceDirectory {
    /// Without a `delegate`, the files are read with this process's own permissions.
    pub fn open(
        path: &Path,
        path_in_seal: &'static str,
        delegate: Option<Arc<DelegatedReader>>,
    ) -> Result<Self> {
        let reader = match delegate {
            Some(delegate) => {
                delegate.open(path).with_context(|| format!("cannot open {}", path.display()))?;
                Reader::AsOwner(delegate)
            }
            None => Reader::Direct(open_work_directory(path)?),
        };
        Ok(Self {
            path: StateDirectory::from_path(path)?.path().to_owned(),
            path_in_seal: Path::new(path_in_seal),
            reader,
        })
    }

    fn open_entry(&self, name: &Path) -> io::Result<File> {
        let name = Path::new(".").join(name);
        match &self.reader {
            Reader::Direct(directory) => Ok(open_beneath(directory, &name)?),
            Reader::AsOwner(delegate) => delegate.open(&name),
        }
    }

    /// Copies every regular file outside the `private` directories. Returns a line for each omitted entry, with
    /// the reason.
    pub(super) fn copy_into(
        &self,
        draft: &mut Draft,
        private: &[PathBuf],
        key: &TrustedKey,
    ) -> Result<Vec<String>> {
        let state_home = StateDirectory::get_default_root().and_then(|home| home.canonicalize().ok());
        let is_private =
            |name: &Path| private.iter().chain(&state_home).any(|path| *path == self.path.join(name));
        let mut omissions = Vec::new();
        let mut record_omission = |name: &Path, reason: &str| {
            omissions.push(format!(
                "{}: {reason}",
                display::escape_line(&self.path_in_seal.join(name).to_string_lossy())
            ));
        };
        let mut already_sealed = BTreeSet::new();
        let mut pending = vec![(PathBuf::new(), Some(Type::Directory))];
        while let Some((name, kind)) = pending.pop() {
            draft.cancellation.check()?;
            let opened = match kind {
                _ if already_sealed.contains(&name) || is_private(&name) => continue,
                _ if name.as_os_str().len() > MAX_PATH_BYTES => Err(io::Error::other("its path is too long")),
                Some(Type::Symlink) => Err(io::Error::other("a link")),
                // Some file systems do not report an entry's type until it is opened.
                Some(Type::File | Type::Directory) | None => self.open_entry(&name),
                Some(_) => Err(io::Error::other("a special file")),
            };
            match opened.and_then(|file| Ok((file.metadata()?, file))) {
                Err(error) => record_omission(&name, &error.to_string()),
                // The length is fixed first, since a running tool may extend the file indefinitely.
                Ok((metadata, file)) if metadata.is_file() => {
                    draft.add(self.path_in_seal.join(&name), file.take(metadata.len()))?;
                }
                Ok((metadata, directory)) if metadata.is_dir() => {
                    if let Some(files) = self.list_sealed_files(&name, key) {
                        record_omission(&name, "an earlier seal");
                        already_sealed.extend(files);
                    }
                    for entry in Dir::from_fd(directory.into())? {
                        let entry = entry?;
                        let file_name = OsStr::from_bytes(entry.file_name().to_bytes());
                        if file_name != "." && file_name != ".." {
                            pending.push((name.join(file_name), entry.file_type()));
                        }
                    }
                }
                Ok(_) => record_omission(&name, "a special file"),
            }
        }
        omissions.sort_unstable();
        Ok(omissions)
    }

    /// Only the lab's own signature makes `directory` a seal, so a tool cannot hide files by imitating one.
    fn list_sealed_files(&self, directory: &Path, trusted: &TrustedKey) -> Option<Vec<PathBuf>> {
        let read = |name: &str| {
            text::read_opened(self.open_entry(&directory.join(name)), directory, sums::MAX_BYTES).ok()
        };
        let (signature, text) = (read(SIGNATURE)?, read(SUMS)?);
        trusted.key.is_valid_seal(&text, &signature).then(|| {
            let listed = sums::parse(&text).into_keys().chain([SUMS.into(), SIGNATURE.into()]);
            listed.map(|name| directory.join(name)).collect()
        })
    }
}
