//! File operations on one directory entry. None of them follows a symlink.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use jiff::Timestamp;
use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag, RenameFlags, openat, renameat2};
use nix::sys::stat::{FileStat, Mode, UtimensatFlags, fstatat, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, linkat, symlinkat, unlinkat};

use crate::delegate::open_beneath;
use crate::versions::index::open_regular_file;
use crate::versions::name::{as_path, split_name};
use crate::versions::snapshot::Snapshot;

/// A name in an open directory. The entry need not exist.
pub struct EntryHandle {
    directory: File,
    file_name: OsString,
}

/// The reason to report for a failed operation.
pub fn describe_error(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::ELOOP) => "a link stands in its way, and is not followed".into(),
        Some(libc::ENOTEMPTY) => "it holds other files".into(),
        Some(libc::ENOENT | libc::ENOTDIR) => "its folder has gone".into(),
        Some(libc::EEXIST) => "something else has taken its place".into(),
        Some(libc::ENOSPC | libc::EDQUOT) => format!("its earlier version could not be written: {error}"),
        _ => error.to_string(),
    }
}

pub fn describe_errno(errno: i32) -> String {
    describe_error(&io::Error::from_raw_os_error(errno))
}

impl EntryHandle {
    /// `path` has the form of a change's path. For a root, the entry is `.`.
    pub fn open(snapshot: &Snapshot, path: &Path) -> io::Result<Self> {
        let (index, name) = snapshot.find_index(path).ok_or(io::ErrorKind::NotFound)?;
        let (parent, file_name) = split_name(name);
        Ok(Self {
            directory: open_beneath(&index.root, as_path(parent))?,
            file_name: as_path(file_name).into(),
        })
    }

    pub fn directory(&self) -> &File {
        &self.directory
    }

    fn name(&self) -> &OsStr {
        &self.file_name
    }

    pub fn get_status(&self) -> io::Result<FileStat> {
        Ok(fstatat(&self.directory, self.name(), AtFlags::AT_SYMLINK_NOFOLLOW)?)
    }

    pub fn open_file(&self) -> io::Result<File> {
        open_regular_file(&self.directory, self.name().as_bytes())
    }

    /// The names in this directory, special files included.
    pub fn list_children(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for child in Dir::from_fd(open_beneath(&self.directory, self.name().as_ref())?.into())? {
            names.push(OsStr::from_bytes(child?.file_name().to_bytes()).to_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    /// Gives a file only the permission bits of `mode`: a tool must not obtain a set-user-ID file through an undo.
    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let file = File::from(openat(&self.directory, self.name(), flags, Mode::empty())?);
        let metadata = file.metadata()?;
        if metadata.is_symlink() {
            return Err(io::Error::from_raw_os_error(libc::ELOOP));
        }
        let mode = if metadata.is_dir() { mode } else { mode & 0o777 };
        std::fs::set_permissions(format!("/proc/self/fd/{}", file.as_raw_fd()), Permissions::from_mode(mode))
    }

    /// `modified` is in RFC 3339 form.
    pub fn set_modification_time(&self, modified: &str) -> io::Result<()> {
        const NANOSECONDS_PER_SECOND: i128 = 1_000_000_000;
        let nanoseconds = modified.parse::<Timestamp>().map_err(io::Error::other)?.as_nanosecond();
        let time = TimeSpec::new(
            nanoseconds.div_euclid(NANOSECONDS_PER_SECOND) as i64,
            nanoseconds.rem_euclid(NANOSECONDS_PER_SECOND) as i64,
        );
        Ok(utimensat(
            &self.directory,
            self.name(),
            &TimeSpec::UTIME_OMIT,
            &time,
            UtimensatFlags::NoFollowSymlink,
        )?)
    }

    pub fn create_directory(&self) -> io::Result<()> {
        Ok(mkdirat(&self.directory, self.name(), Mode::S_IRWXU)?)
    }

    pub fn create_symlink(&self, target: &[u8]) -> io::Result<()> {
        Ok(symlinkat(OsStr::from_bytes(target), &self.directory, self.name())?)
    }

    pub fn create_hard_link(&self, source: &Self) -> io::Result<()> {
        Ok(linkat(&source.directory, source.name(), &self.directory, self.name(), AtFlags::empty())?)
    }

    /// Leaves no partial file if it fails.
    pub fn create_file(&self, content: &[u8], should_sync: bool) -> io::Result<()> {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mut file =
            File::from(openat(&self.directory, self.name(), flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
        let result =
            file.write_all(content).and_then(|()| if should_sync { file.sync_data() } else { Ok(()) });
        result.inspect_err(|_| drop(self.remove(false)))
    }

    pub fn rename_to(&self, target: &Self, flags: RenameFlags) -> io::Result<()> {
        Ok(renameat2(&self.directory, self.name(), &target.directory, target.name(), flags)?)
    }

    pub fn remove(&self, is_directory: bool) -> io::Result<()> {
        let flags = if is_directory { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir };
        Ok(unlinkat(&self.directory, self.name(), flags)?)
    }
}
