//! Gives a run the approved bytes of its scripts, whatever other runs write meanwhile.
//!
//! A bind mount cannot do this: the kernel detaches it when a process in another mount namespace
//! renames a file over it, and it would keep the run itself from removing or changing the script.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use labguard_files::normalize_path;
use labguard_sys::seccomp_notify::Response;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::Notices;
use super::calls::{FileAccess, Operation};
use super::copies::{create_sealed_copy, open_copy, respond_with_file};
use super::file_hashes::{FileHashes, open_regular_file};

/// The kernel reads this much of a file to decide how to execute it.
const HEADER_BYTES: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub struct PinnedScript {
    /// As the log names it.
    pub name: String,
    /// Its absolute paths in the sandbox: as the command spells it, and with symlinks resolved.
    pub paths: Vec<PathBuf>,
    pub sha256: String,
    /// None for a file of which no copy is kept. The run is denied such a file once it has changed.
    pub copy_length: Option<usize>,
}

struct Pin {
    script: PinnedScript,
    copy: Option<File>,
    /// Device and inode of the directory of each of `script.paths`, when the run started.
    directories: Vec<Option<(u64, u64)>>,
    /// The run itself has modified the script, and from then on reads what is on disk.
    is_modified: bool,
    /// The run has asked to remove or rename the script. If it is missing, that is no other run's doing.
    may_be_removed: bool,
}

pub struct PinnedScripts {
    pins: Vec<Pin>,
    hashes: FileHashes,
}

/// Device and inode.
fn get_identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn get_directory_identity(path: &Path) -> Option<(u64, u64)> {
    get_identity(path.parent()?)
}

impl PinnedScripts {
    pub fn new(scripts: Vec<PinnedScript>, mut copies: &[u8]) -> io::Result<Self> {
        let mut pins = Vec::new();
        for script in scripts {
            let content = script.copy_length.map(|length| copies.split_off(..length));
            let content = content.map(|content| content.ok_or(io::ErrorKind::UnexpectedEof)).transpose()?;
            pins.push(Pin {
                copy: content.map(create_sealed_copy).transpose()?,
                directories: script.paths.iter().map(|path| get_directory_identity(path)).collect(),
                script,
                is_modified: false,
                may_be_removed: false,
            });
        }
        Ok(Self { pins, hashes: FileHashes::default() })
    }

    /// None lets the call continue.
    pub fn decide_response(&mut self, access: &FileAccess, notices: &mut Notices) -> Option<Response> {
        let Self { pins, hashes } = self;
        pins.iter_mut().find_map(|pin| match access.operation {
            Operation::Resolve => None,
            Operation::Remove => {
                pin.may_be_removed |= pin.is_target_of(access) || pin.is_beneath_target_of(access);
                None
            }
            _ if access.is_write() => pin.decide_write(access, hashes, notices),
            _ => pin.decide_read(access, hashes, notices),
        })
    }

    pub fn into_modified_names(self) -> Vec<String> {
        let is_modified = |pin: &Pin| {
            pin.is_modified || pin.may_be_removed && !pin.script.paths.iter().any(|it| it.exists())
        };
        self.pins.into_iter().filter(is_modified).map(|pin| pin.script.name).collect()
    }
}

impl Pin {
    fn decide_write(
        &mut self,
        access: &FileAccess,
        hashes: &mut FileHashes,
        notices: &mut Notices,
    ) -> Option<Response> {
        let is_affected = || match access.operation {
            Operation::Open(_) => self.is_target_of(access) || self.has_inode_of(access),
            _ => self.is_target_of(access) || self.is_beneath_target_of(access),
        };
        if self.is_modified || !is_affected() || access.is_doomed_write() {
            return None;
        }
        let path = access.get_absolute_path()?;
        if matches!(access.operation, Operation::Open(flags) if flags & libc::O_TRUNC == 0) && path.exists() {
            if access.is_by_program(&["touch"]) {
                return None;
            }
            // The run would go on to read what it does not overwrite.
            if !self.has_approved_hash(path, hashes) {
                return Some(self.deny_access(notices));
            }
        }
        self.is_modified = true;
        None
    }

    fn decide_read(
        &self,
        access: &FileAccess,
        hashes: &mut FileHashes,
        notices: &mut Notices,
    ) -> Option<Response> {
        let path = self.is_target_of(access).then(|| access.get_absolute_path())??;
        if self.may_be_removed && !path.exists() {
            return Some(Response::Return(Err(Errno::ENOENT)));
        }
        if self.is_modified {
            notices.add(format!(
                "the command itself changed {}, and then read the new content",
                self.script.name
            ));
            return None;
        }
        let is_as_approved = match (access.operation, &self.copy) {
            _ if access.is_by_copying_program() && self.has_approved_hash(path, hashes) => true,
            (Operation::Open(flags), Some(copy)) => {
                return Some(respond_with_file(open_copy(copy, path), flags));
            }
            // The interpreter that the kernel starts opens the script, and then gets the copy.
            (_, Some(copy)) => has_same_interpreter(copy, path).unwrap_or(false),
            (_, None) => self.has_approved_hash(path, hashes),
        };
        (!is_as_approved).then(|| self.deny_access(notices))
    }

    fn has_approved_hash(&self, path: &Path, hashes: &mut FileHashes) -> bool {
        hashes.get_hash(path).is_ok_and(|hash| hash == self.script.sha256)
    }

    fn deny_access(&self, notices: &mut Notices) -> Response {
        notices.add(format!(
            "{} was not run: another command changed it after it was approved",
            self.script.name
        ));
        Response::Return(Err(Errno::EACCES))
    }

    /// For a write through a symlink or a hard link.
    fn has_inode_of(&self, access: &FileAccess) -> bool {
        let inode = access.get_absolute_path().and_then(get_identity);
        inode.is_some() && self.script.paths.iter().any(|path| get_identity(path) == inode)
    }

    /// Another run can rename or replace a directory, so the spelling counts, and so does the
    /// directory that the spelling led to at the start or leads to now.
    fn is_target_of(&self, access: &FileAccess) -> bool {
        let paths = self.script.paths.iter().zip(&self.directories);
        paths.filter(|(path, _)| path.file_name() == access.path.file_name()).any(|(path, at_start)| {
            access.get_absolute_path().is_some_and(|target| {
                normalize_path(target) == normalize_path(path)
                    || get_directory_identity(target).is_some_and(|directory| {
                        [*at_start, get_directory_identity(path)].contains(&Some(directory))
                    })
            })
        })
    }

    fn is_beneath_target_of(&self, access: &FileAccess) -> bool {
        let has_name = |path: &&PathBuf| path.iter().any(|name| Some(name) == access.path.file_name());
        self.script.paths.iter().filter(has_name).any(|path| {
            access.get_absolute_path().is_some_and(|target| path.starts_with(normalize_path(target)))
        })
    }
}

/// Whether `execve` would treat the file at `path` as it would treat `copy`.
fn has_same_interpreter(copy: &File, path: &Path) -> io::Result<bool> {
    let get_interpreter_line = |header: &[u8]| {
        let line = header.split(|byte| *byte == b'\n').next().unwrap_or_default();
        // A shell runs a text file that has no `#!` line by itself.
        if line.starts_with(b"#!") || header.contains(&0) { line.to_vec() } else { Vec::new() }
    };
    let (mut approved, mut on_disk) = ([0; HEADER_BYTES], Vec::new());
    let approved_length = copy.read_at(&mut approved, 0)?;
    open_regular_file(path)?.take(HEADER_BYTES as u64).read_to_end(&mut on_disk)?;
    Ok(get_interpreter_line(&approved[..approved_length]) == get_interpreter_line(&on_disk))
}
