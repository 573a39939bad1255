//! The state directory, which holds a lab's log and key.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use labguard_files::{create_private_directory, resolve_existing_prefix, sha256, text};
use labguard_sys::Account;

use super::layout::{KEY, LOG, POLICY, PUBLIC_KEY, SCOPE_PATH};
use super::location;
use crate::delegate::DelegatedReader;

/// Identifies a state directory, which need not exist yet.
#[derive(Clone)]
pub struct StateDirectory {
    path: PathBuf,
    /// The scope file, if this is a lab's default directory.
    lab: Option<PathBuf>,
    /// Opens the files of a directory that belongs to another account.
    delegate: Option<Arc<DelegatedReader>>,
}

impl StateDirectory {
    /// `$XDG_STATE_HOME/labguard`. Under sudo, that of the invoking user.
    pub fn get_default_root() -> Option<PathBuf> {
        location::get_state_roots().next()
    }

    pub fn from_path(path: &Path) -> Result<Self> {
        let path = resolve_existing_prefix(&std::path::absolute(path).context("the state folder")?);
        Ok(Self { path, lab: None, delegate: None })
    }

    /// Another account's directory, to be read after this process has dropped root.
    pub fn for_other_account(path: &Path) -> Result<Self> {
        Ok(Self { delegate: Some(DelegatedReader::for_directory(path)?.into()), ..Self::from_path(path)? })
    }

    /// A service's directory, limited to what it lets an approver open through `socket`.
    pub fn from_delegate_socket(path: PathBuf, socket: OwnedFd) -> Self {
        Self { path, lab: None, delegate: Some(DelegatedReader::from_socket(socket).into()) }
    }

    /// The default directory for the lab whose scope file is at this absolute path.
    pub fn for_lab(scope_file: &Path) -> Result<Self> {
        let home = Self::get_default_root()
            .context("there is no home folder to keep the log in; name a folder with --state")?;
        let state = Self::from_path(&location::find(&home, scope_file))?;
        location::update_index(&state.path, scope_file);
        Ok(Self { lab: Some(scope_file.to_owned()), ..state })
    }

    /// The directories that the lab has by default, with and without this process's `XDG_STATE_HOME`.
    pub fn get_default_candidates(scope_file: &Path) -> Result<Vec<Self>> {
        location::get_state_roots().map(|home| Self::from_path(&location::find(&home, scope_file))).collect()
    }

    /// Opens a file or subdirectory for reading.
    pub fn open_file(&self, name: impl AsRef<Path>) -> io::Result<File> {
        match &self.delegate {
            Some(delegate) => delegate.open(name.as_ref()),
            None => text::open(&self.path.join(name)),
        }
    }

    pub fn read_limited(&self, name: &str, limit: u64) -> Result<Vec<u8>> {
        text::read_opened(self.open_file(name), &self.path.join(name), limit)
    }

    /// A file that exists but cannot be read counts as present, so that the later read reports the error.
    pub fn has_file(&self, name: &str) -> bool {
        !self.open_file(name).is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    pub fn has_log(&self) -> bool {
        self.has_file(PUBLIC_KEY) || self.has_file(LOG)
    }

    /// The names in a subdirectory, sorted. Empty if it does not exist.
    pub fn list_names(&self, directory: &str) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        if self.has_file(directory) {
            for entry in nix::dir::Dir::from_fd(self.open_file(directory)?.into())? {
                names.push(entry?.file_name().to_string_lossy().into_owned());
            }
        }
        names.retain(|name| !name.starts_with('.'));
        names.sort_unstable();
        Ok(names)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn log_path(&self) -> PathBuf {
        self.path.join(LOG)
    }

    pub fn public_key_path(&self) -> PathBuf {
        self.path.join(PUBLIC_KEY)
    }

    /// Creates the directory if it is missing, and ensures that only the calling account can access it.
    pub fn create(&self) -> Result<()> {
        let path = &self.path;
        let metadata =
            path.metadata().or_else(|_| create_private_directory(path).and_then(|()| path.metadata()));
        let metadata =
            metadata.with_context(|| format!("cannot make the state folder {}", path.display()))?;
        ensure!(metadata.is_dir(), "the state folder {} is not a folder", path.display());
        ensure!(
            metadata.uid() == Account::current().uid.as_raw(),
            "the state folder {} belongs to another account (uid {}); run labguard as that account",
            path.display(),
            metadata.uid()
        );
        if metadata.mode() & 0o077 != 0 {
            let is_ours = path.join(KEY).exists() || path.read_dir()?.next().is_none();
            // A second executor may have just restricted its mode and begun to create files in it.
            ensure!(
                is_ours || path.metadata()?.mode() & 0o077 == 0,
                "the state folder {} holds other files and is open to other accounts; name a new or private folder",
                path.display()
            );
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
        }
        if let Some(scope_file) = &self.lab {
            location::update_index(path, scope_file);
        }
        Ok(())
    }

    /// Opens a private file for writing, creating it and its directory if they are missing.
    pub fn open_private(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
        options.create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        match (options.open(path), path.parent()) {
            (Err(error), Some(directory)) if error.kind() == ErrorKind::NotFound => {
                create_private_directory(directory).and_then(|()| options.open(path))
            }
            (opened, _) => opened,
        }
    }

    /// Atomically and durably replaces `path` with `bytes`.
    pub fn write_durably(path: &Path, bytes: &[u8]) -> Result<()> {
        let write = || -> Result<()> {
            let directory = path.parent().context("no folder")?;
            create_private_directory(directory)?;
            let mut temporary_file = tempfile::NamedTempFile::new_in(directory)?;
            temporary_file.write_all(bytes)?;
            temporary_file.as_file().sync_data()?;
            temporary_file.persist(path)?;
            Ok(File::open(directory)?.sync_all()?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// The scope file under which this directory was last used, if that is known.
    pub fn read_scope_path(&self) -> Option<PathBuf> {
        self.read_limited(SCOPE_PATH, libc::PATH_MAX as u64)
            .ok()
            .map(|bytes| OsString::from_vec(bytes).into())
    }

    /// Records the scope file's `path`. If this fails, a seal or a report needs the scope to be given explicitly.
    pub fn record_scope_path(&self, path: &Path) {
        if self.read_scope_path().as_deref() != Some(path) {
            let _ = Self::write_durably(&self.path.join(SCOPE_PATH), path.as_os_str().as_encoded_bytes());
        }
    }

    /// Stores `text` under its hash, which the log is about to refer to.
    pub fn store_policy(&self, sha256: &str, text: &[u8]) -> Result<()> {
        let path = self.path.join(POLICY).join(sha256);
        if path.exists() { Ok(()) } else { Self::write_durably(&path, text) }
    }

    /// Reads the text stored under `hash`, if it exists and still matches.
    pub fn read_stored_policy(&self, hash: &str) -> Option<String> {
        let bytes = self.read_limited(&format!("{POLICY}/{hash}"), 1024 * 1024).ok()?;
        text::decode(&bytes).ok().filter(|_| sha256(&bytes) == hash)
    }
}
