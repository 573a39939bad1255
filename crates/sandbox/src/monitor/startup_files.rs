//! Keeps a person's terminal job from loading dotfiles that other commands wrote.
//!
//! Any dotfile in `~` may be some program's configuration, and so may run code. The job can open one only
//! if a job of the same person wrote that very content, or accepted it with `touch`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use labguard_display as display;
use labguard_files::{normalize_path, sha256};
use labguard_sys::seccomp_notify::Response;
use nix::errno::Errno;
use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::calls::{FileAccess, Operation};
use super::copies::{create_sealed_copy, open_copy, respond_with_file};
use super::file_hashes::{FileHashes, open_regular_file};
use super::{Notices, SOCKET_DIRECTORY, TrustedFiles};
use crate::spec::LAB_HOME;

/// Dotfiles from which no program takes instructions.
const DATA_FILE_PATTERNS: [&str; 7] = [
    ".bash_history",
    ".ssh/known_hosts*",
    ".ssh/id_*",
    ".ssh/*.pem",
    ".ssh/*.pub",
    ".john/*.pot",
    ".john/*.log",
];
/// Programs with which the person can read a withheld file.
const VIEWING_PROGRAMS: [&str; 10] =
    ["cat", "head", "tail", "grep", "diff", "ls", "stat", "find", "readlink", "realpath"];
/// How long a continued call gets to take effect before its file is hashed.
const HASH_DELAY: Duration = Duration::from_millis(50);
const MAX_COPIED_BYTES: u64 = 1 << 20;
const MAX_TRUSTED_FILES: usize = 100_000;

pub struct StartupFiles {
    trusted: TrustedFiles,
    written: TrustedFiles,
    /// The paths that the job has asked to write, and whose new content has not been hashed yet.
    pending: BTreeMap<PathBuf, PendingWrite>,
    last_scan: Instant,
    hashes: FileHashes,
}

struct PendingWrite {
    call_time: Instant,
    /// While the path is still at this version, the write has not happened, and may have failed.
    previous_version: Option<(u64, i64, i64)>,
}

/// The inode, and for anything but a directory its change time.
fn get_version(path: &Path) -> Option<(u64, i64, i64)> {
    let to_version = |metadata: Metadata| match metadata.is_dir() {
        true => (metadata.ino(), 0, 0),
        false => (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
    };
    path.metadata().ok().map(to_version)
}

impl StartupFiles {
    pub fn new(trusted: TrustedFiles) -> Self {
        let (written, pending, hashes) = Default::default();
        Self { trusted, written, pending, last_scan: Instant::now(), hashes }
    }

    /// None lets the call continue.
    pub fn decide_response(&mut self, access: &FileAccess, notices: &mut Notices) -> Option<Response> {
        let path = normalize_path(access.get_absolute_path()?);
        let name = get_startup_name(&path)?;
        let is_viewer = || access.is_by_program(&VIEWING_PROGRAMS) || access.is_by_copying_program();
        let is_allowed = match access.operation {
            Operation::Remove => true,
            _ if access.is_write() => self.allow_write(access, &path),
            _ if self.is_being_written(&path) => true,
            Operation::Resolve => {
                !leads_to_unguarded_file(&path) || is_viewer() || self.has_trusted_hash(&path)
            }
            Operation::Open(flags) if flags & libc::O_CREAT != 0 && !path.exists() => true,
            Operation::Open(_) if is_viewer() => true,
            // The kernel would open the path again, and by then another command may have replaced the file.
            Operation::Open(flags) => match self.open_trusted_file(&path).transpose() {
                Some(opened) => return Some(respond_with_file(opened, flags)),
                None => self.has_trusted_hash(&path),
            },
            _ => !path.exists() || !is_writable(&path) || self.has_trusted_hash(&path),
        };
        if is_allowed {
            return None;
        }
        let name = display::quote_word(&name.to_string_lossy()).into_owned();
        notices.add(match path.is_dir() {
            true => format!(
                "~/{name} was not resolved, since it leads to a directory that other commands can write"
            ),
            false => format!(
                "~/{name} was not loaded, since another command wrote it. Read it with cat; touch accepts it"
            ),
        });
        Some(Response::Return(Err(Errno::EACCES)))
    }

    /// Also notes the write, if its result will be the person's own content.
    fn allow_write(&mut self, access: &FileAccess, path: &Path) -> bool {
        let is_touch = access.is_by_program(&["touch"]) && path.is_file();
        if access.is_doomed_write() && !is_touch {
            return true;
        }
        let kept_content_flags = match access.operation {
            Operation::Open(flags) if flags & libc::O_TRUNC == 0 && path.is_file() && !is_touch => {
                Some(flags)
            }
            _ => None,
        };
        if let Some(flags) = kept_content_flags
            && !self.is_being_written(path)
            && !self.has_trusted_hash(path)
        {
            // An append neither loads the file nor shows that the person has read it.
            return flags & libc::O_ACCMODE == libc::O_WRONLY;
        }
        if self.pending.len() < MAX_TRUSTED_FILES {
            let previous_version = match self.pending.get(path) {
                Some(earlier) => earlier.previous_version,
                None if is_touch || kept_content_flags.is_some() => None,
                None => get_version(path),
            };
            self.pending
                .insert(path.to_owned(), PendingWrite { call_time: Instant::now(), previous_version });
        }
        true
    }

    fn is_being_written(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| {
            self.pending.get(ancestor).is_some_and(|write| write.previous_version != get_version(ancestor))
                && (ancestor == path || !ancestor.is_symlink())
        })
    }

    fn get_trusted_hash(&self, path: &Path) -> Option<&String> {
        let key = path.to_str()?;
        self.written.get(key).or_else(|| self.trusted.get(key))
    }

    fn has_trusted_hash(&mut self, path: &Path) -> bool {
        let expected = self.get_trusted_hash(path).cloned();
        expected.is_some_and(|expected| self.hashes.get_hash(path).is_ok_and(|hash| hash == expected))
    }

    /// What the job gets for `path`. None for a file that is untrusted, or too large to copy.
    fn open_trusted_file(&self, path: &Path) -> io::Result<Option<File>> {
        let metadata = path.metadata()?;
        if metadata.is_dir() {
            return File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path).map(Some);
        }
        let mut content = Vec::new();
        if metadata.is_file() && metadata.len() <= MAX_COPIED_BYTES {
            let file = open_regular_file(path)?;
            // A file in /proc has the length 0, so a symlink cannot make init reveal its own.
            (&file).take(metadata.len()).read_to_end(&mut content)?;
            let is_trusted = self.get_trusted_hash(path) == Some(&sha256(&content));
            match (is_trusted, content.is_empty()) {
                (false, false) => return Ok(None),
                // An empty file of the job's own is most likely a lock, and a lock on a copy would exclude nobody.
                (true, true) if is_on_writable_mount(&file) => return Ok(Some(file)),
                _ => {}
            }
        } else if !metadata.file_type().is_char_device() {
            return Ok(None);
        }
        open_copy(&create_sealed_copy(&content)?, path).map(Some)
    }

    /// Fixes the trusted content of each pending file that no process of the job has open.
    pub fn hash_closed_files(&mut self) {
        if self.pending.is_empty() || self.last_scan.elapsed() < HASH_DELAY {
            return;
        }
        let list_directory =
            |path: PathBuf| path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let descriptors =
            list_directory("/proc".into()).flat_map(|process| list_directory(process.join("fd")));
        let open_paths: BTreeSet<_> =
            descriptors.filter_map(|descriptor| descriptor.read_link().ok()).collect();
        let is_closed = |path: &PathBuf, write: &mut PendingWrite| {
            write.call_time.elapsed() >= HASH_DELAY && !open_paths.contains(path)
        };
        let closed_writes = self.pending.extract_if(.., is_closed).collect();
        self.trust_files(closed_writes);
        self.last_scan = Instant::now();
    }

    /// A directory that was renamed into place stands for the files beneath it.
    fn trust_files(&mut self, mut writes: BTreeMap<PathBuf, PendingWrite>) {
        writes.retain(|path, write| write.previous_version != get_version(path));
        let mut paths = Vec::from_iter(writes.into_keys());
        while let Some(path) = paths.pop().filter(|_| self.written.len() < MAX_TRUSTED_FILES) {
            if path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                paths.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
            } else if let (Some(key), Ok(hash)) = (path.to_str(), self.hashes.get_hash(&path)) {
                self.written.insert(key.to_owned(), hash);
            }
        }
    }

    /// Call this once every process of the job has ended.
    pub fn into_written_files(mut self) -> TrustedFiles {
        let writes = std::mem::take(&mut self.pending);
        self.trust_files(writes);
        self.written
    }
}

/// For a dotfile in the home directory that is not exempt, its path relative to that directory.
fn get_startup_name(path: &Path) -> Option<&Path> {
    let name =
        path.strip_prefix(LAB_HOME).ok().filter(|name| name.as_os_str().as_bytes().starts_with(b"."))?;
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let matches =
        |pattern: &&str| glob::Pattern::new(pattern).is_ok_and(|it| it.matches_path_with(name, options));
    (!DATA_FILE_PATTERNS.iter().any(matches)).then_some(name)
}

/// Programs such as tmux and vim resolve a dotfile's symlinks first, and then open a path that is not a dotfile's.
fn leads_to_unguarded_file(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|target| {
        get_startup_name(&target).is_none() && !target.starts_with(SOCKET_DIRECTORY) && is_writable(&target)
    })
}

/// Whether other commands could change the file. If that is unknown, they could.
fn is_writable(path: &Path) -> bool {
    let opened = File::options().read(true).custom_flags(libc::O_PATH).open(path);
    opened.map_or(true, |file| is_on_writable_mount(&file))
}

fn is_on_writable_mount(file: &File) -> bool {
    !fstatvfs(file).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_RDONLY))
}
