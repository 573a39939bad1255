//! A directory with untrusted contents, accessed only through one open descriptor.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use labguard_sys::Account;
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

#[derive(Clone)]
pub struct DirectoryHandle {
    handle: Arc<File>,
    path: PathBuf,
    owner: Account,
    identity: (u64, u64),
}

/// The type of file that a path beneath a [`Directory`] resolves to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    File,
    Directory,
    /// A pipe, socket or device.
    Special,
    Missing,
    Outside,
}

/// Resolves the symlinks in the longest existing prefix of the absolute `path`.
pub fn resolve_existing_prefix(path: &Path) -> PathBuf {
    let existing =
        path.ancestors().find_map(|base| Some((base.canonicalize().ok()?, path.strip_prefix(base).ok()?)));
    existing
        .map_or_else(|| path.to_owned(), |(real, rest)| real.components().chain(rest.components()).collect())
}

impl DirectoryHandle {
    pub fn open(path: &Path) -> io::Result<Self> {
        let path = path.canonicalize()?;
        let handle =
            OpenOptions::new().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(&path)?;
        let metadata = handle.metadata()?;
        let owner = Account { uid: metadata.uid().into(), gid: metadata.gid().into() };
        Ok(Self { handle: Arc::new(handle), path, owner, identity: (metadata.dev(), metadata.ino()) })
    }

    /// The canonical path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn owner(&self) -> Account {
        self.owner
    }

    /// Device and inode.
    pub fn identity(&self) -> (u64, u64) {
        self.identity
    }

    pub fn mode(&self) -> io::Result<u32> {
        Ok(self.handle.metadata()?.mode() & 0o7777)
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        let descriptor_path = format!("/proc/self/fd/{}", self.handle.as_raw_fd());
        self.owner.with_filesystem_ids(|| {
            std::fs::set_permissions(descriptor_path, std::os::unix::fs::PermissionsExt::from_mode(mode))
        })
    }

    pub fn get_file_kind(&self, path: &Path) -> io::Result<FileKind> {
        match self.open_beneath(path, OFlag::O_PATH) {
            Ok(file) => Ok(match file.metadata()?.file_type() {
                kind if kind.is_file() => FileKind::File,
                kind if kind.is_dir() => FileKind::Directory,
                _ => FileKind::Special,
            }),
            Err(Errno::ENOENT | Errno::ENOTDIR) => Ok(FileKind::Missing),
            Err(Errno::EXDEV) => Ok(FileKind::Outside),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Opens a regular file for reading. Symlinks are followed only while they resolve inside the directory.
    pub fn open_file(&self, path: &Path) -> io::Result<File> {
        let file = match self.open_beneath(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY) {
            Err(Errno::EXDEV) => return Err(io::Error::other("it leads outside the folder")),
            opened => opened?,
        };
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
    }

    /// Resolves `path` to an absolute path. Its last components need not exist.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.owner.with_filesystem_ids(|| resolve_existing_prefix(&self.path.join(path)))
    }

    /// Whether resolving `path` traverses a symlink that is in this directory, and so could be retargeted.
    pub fn contains_symlink_to(&self, path: &Path) -> bool {
        const MAX_SYMLINKS: usize = 40;
        let mut paths = vec![path.to_owned()];
        for _ in 0..MAX_SYMLINKS {
            let Some(path) = paths.pop() else { return false };
            for (symlink, target) in
                path.ancestors().filter_map(|symlink| Some((symlink, symlink.read_link().ok()?)))
            {
                let parent_directory =
                    symlink.parent().and_then(|parent| Path::new(".").join(parent).canonicalize().ok());
                match parent_directory {
                    Some(parent_directory) if !parent_directory.starts_with(&self.path) => {
                        paths.push(parent_directory.join(target))
                    }
                    _ => return true,
                }
            }
        }
        true
    }

    fn open_beneath(&self, path: &Path, flags: OFlag) -> nix::Result<File> {
        let how = OpenHow::new()
            .flags(flags | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        // EAGAIN means that a rename or mount somewhere on the host raced with a `..`.
        let open = |path: &Path| {
            let attempts =
                (0..64).map(|_| self.owner.with_filesystem_ids(|| openat2(&self.handle, path, how)));
            attempts
                .into_iter()
                .find(|opened| !matches!(opened, Err(Errno::EAGAIN)))
                .unwrap_or(Err(Errno::EAGAIN))
        };
        match open(path) {
            // `RESOLVE_BENEATH` rejects every absolute path and symlink, even one that resolves inside.
            Err(Errno::EXDEV) => match self.resolve(path).strip_prefix(&self.path) {
                Ok(inside) => open(&Path::new(".").join(inside)),
                Err(_) => Err(Errno::EXDEV),
            },
            opened => opened,
        }
        .map(File::from)
    }
}

impl AsFd for DirectoryHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}
