//! Which system calls are suspended, and what their arguments mean.

use std::cell::OnceCell;
use std::ffi::{CStr, OsStr};
use std::io::IoSliceMut;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use labguard_sys::seccomp_notify::Notification;
use libc::{c_int, c_long};
use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::spec::Spec;

/// Programs that copy a file without running it, and fail if `open` and `stat` name different inodes.
const COPYING_PROGRAMS: [&str; 5] = ["cp", "mv", "install", "tar", "rsync"];
/// The smallest page size. A read that ends at a multiple of it cannot run into an unmapped page.
const PAGE_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// With the flags of open(2).
    Open(c_int),
    Execute,
    /// readlink(2) or chdir(2), by which a program learns where a symlink leads.
    Resolve,
    /// The path gets another inode, unless it exists.
    Link,
    /// The path gets another inode, even if it exists.
    Replace,
    Remove,
}

/// How to find an [`Operation`] in a call's arguments.
#[derive(Clone, Copy)]
enum OperationSource {
    OpenFlagsAt(u8),
    RenameFlagsAt(u8),
    Fixed(Operation),
}

/// (call, index of the directory descriptor, index of the path, operation). The allowlist has no other
/// call that opens a file or changes what a path leads to.
const FILE_CALLS: &[(c_long, Option<u8>, u8, OperationSource)] = {
    use Operation::*;
    use OperationSource::*;
    #[cfg(target_arch = "aarch64")]
    const RENAMEAT: c_long = 38;
    #[cfg(target_arch = "x86_64")]
    const RENAMEAT: c_long = libc::SYS_renameat;
    &[
        (libc::SYS_openat, Some(0), 1, OpenFlagsAt(2)),
        (libc::SYS_execve, None, 0, Fixed(Execute)),
        (libc::SYS_truncate, None, 0, Fixed(Open(libc::O_WRONLY))),
        (libc::SYS_chdir, None, 0, Fixed(Resolve)),
        (libc::SYS_readlinkat, Some(0), 1, Fixed(Resolve)),
        (libc::SYS_unlinkat, Some(0), 1, Fixed(Remove)),
        (libc::SYS_linkat, Some(2), 3, Fixed(Link)),
        (libc::SYS_symlinkat, Some(1), 2, Fixed(Link)),
        (RENAMEAT, Some(0), 1, Fixed(Remove)),
        (RENAMEAT, Some(2), 3, Fixed(Replace)),
        (libc::SYS_renameat2, Some(0), 1, Fixed(Remove)),
        (libc::SYS_renameat2, Some(2), 3, RenameFlagsAt(4)),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, None, 0, OpenFlagsAt(1)),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_creat, None, 0, Fixed(Open(libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC))),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_readlink, None, 0, Fixed(Resolve)),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_unlink, None, 0, Fixed(Remove)),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_link, None, 1, Fixed(Link)),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_symlink, None, 1, Fixed(Link)),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_rename, None, 0, Fixed(Remove)),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_rename, None, 1, Fixed(Replace)),
    ]
};

/// Each call to suspend, with the index of its open(2) flags if it has any.
pub fn get_filtered_calls(spec: &Spec) -> Vec<(c_long, Option<u8>)> {
    let file_calls = FILE_CALLS.iter().filter_map(|&(call, .., source)| {
        let (is_needed, flags_index) = match source {
            OperationSource::Fixed(Operation::Resolve) => (spec.protects_startup_files, None),
            OperationSource::OpenFlagsAt(index) => {
                (spec.protects_startup_files || spec.pins_scripts, Some(index))
            }
            _ => (spec.protects_startup_files || spec.pins_scripts, None),
        };
        is_needed.then_some((call, flags_index))
    });
    file_calls.chain(spec.relocates_unix_sockets().then_some((libc::SYS_bind, None))).collect()
}

/// One path in a suspended call.
pub struct FileAccess {
    pub thread: Pid,
    pub operation: Operation,
    /// As the caller gave it.
    pub path: PathBuf,
    directory_descriptor: c_int,
    absolute_path: OnceCell<Option<PathBuf>>,
}

impl FileAccess {
    /// An error is the one with which the call should fail.
    pub fn decode(notification: &Notification) -> nix::Result<Vec<Self>> {
        let get_argument = |index: u8| notification.arguments[usize::from(index)];
        let rows = FILE_CALLS.iter().filter(|(call, ..)| *call == notification.call);
        rows.map(|&(_, directory_index, path_index, source)| {
            Ok(Self {
                thread: notification.thread,
                operation: match source {
                    OperationSource::OpenFlagsAt(index) => Operation::Open(get_argument(index) as c_int),
                    OperationSource::RenameFlagsAt(index) => {
                        let replaces = get_argument(index) & u64::from(libc::RENAME_NOREPLACE) == 0;
                        if replaces { Operation::Replace } else { Operation::Link }
                    }
                    OperationSource::Fixed(operation) => operation,
                },
                path: read_path(notification.thread, get_argument(path_index))?,
                directory_descriptor: directory_index
                    .map_or(libc::AT_FDCWD, |index| get_argument(index) as c_int),
                absolute_path: OnceCell::new(),
            })
        })
        .collect()
    }

    /// The path joined to the caller's directory. Symlinks and `..` stay. None if that directory is unknown.
    pub fn get_absolute_path(&self) -> Option<&Path> {
        let resolve = || make_absolute(self.thread, self.directory_descriptor, &self.path).ok();
        self.absolute_path.get_or_init(resolve).as_deref()
    }

    /// Whether the call asks to change the file's content, or to give the path another inode.
    pub fn is_write(&self) -> bool {
        match self.operation {
            Operation::Open(flags) => flags & libc::O_ACCMODE != libc::O_RDONLY || flags & libc::O_TRUNC != 0,
            Operation::Link | Operation::Replace => true,
            Operation::Execute | Operation::Resolve | Operation::Remove => false,
        }
    }

    /// Whether the kernel will refuse this write for what is at the path now. Programs rely on that:
    /// `mv a directory` first tries to rename `a` to the directory's own name.
    pub fn is_doomed_write(&self) -> bool {
        let Some(path) = self.get_absolute_path() else { return true };
        match self.operation {
            Operation::Link => path.symlink_metadata().is_ok(),
            Operation::Replace => {
                !path.is_symlink() && path.read_dir().is_ok_and(|mut entries| entries.next().is_some())
            }
            Operation::Open(flags) => match path.metadata() {
                Ok(metadata) => {
                    metadata.is_dir() || metadata.mode() & libc::S_IWUSR == 0 || flags & libc::O_EXCL != 0
                }
                Err(_) => flags & libc::O_CREAT == 0,
            },
            _ => false,
        }
    }

    pub fn is_by_program(&self, names: &[&str]) -> bool {
        let program = std::fs::read_link(format!("/proc/{}/exe", self.thread)).unwrap_or_default();
        names.iter().any(|name| ["/usr/bin", "/bin"].iter().any(|bin| program == Path::new(bin).join(name)))
    }

    pub fn is_by_copying_program(&self) -> bool {
        self.is_by_program(&COPYING_PROGRAMS)
    }
}

pub fn make_absolute(thread: Pid, directory_descriptor: c_int, path: &Path) -> std::io::Result<PathBuf> {
    if path.is_absolute() {
        return Ok(path.to_owned());
    }
    let directory = match directory_descriptor {
        libc::AT_FDCWD => format!("/proc/{thread}/cwd"),
        descriptor => format!("/proc/{thread}/fd/{descriptor}"),
    };
    Ok(std::fs::read_link(directory)?.join(path))
}

pub fn read_memory(thread: Pid, address: u64, buffer: &mut [u8]) -> nix::Result<()> {
    let remote = RemoteIoVec { base: address as usize, len: buffer.len() };
    match process_vm_readv(thread, &mut [IoSliceMut::new(buffer)], &[remote])? {
        byte_count if byte_count == remote.len => Ok(()),
        _ => Err(Errno::EFAULT),
    }
}

fn read_path(thread: Pid, address: u64) -> nix::Result<PathBuf> {
    let mut buffer = [0; libc::PATH_MAX as usize];
    let first_page_length = (PAGE_BYTES - address as usize % PAGE_BYTES).min(buffer.len());
    let (first_page, second_page) = buffer.split_at_mut(first_page_length);
    read_memory(thread, address, first_page)?;
    if !first_page.contains(&0) {
        read_memory(thread, address.wrapping_add(first_page_length as u64), second_page)?;
    }
    let path = CStr::from_bytes_until_nul(&buffer).map_err(|_| Errno::ENAMETOOLONG)?;
    Ok(OsStr::from_bytes(path.to_bytes()).into())
}
