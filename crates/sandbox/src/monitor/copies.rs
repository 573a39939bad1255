//! Immutable copies in memory, which init hands to a tool in place of the file that it opens.

use std::fs::{File, FileTimes, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use labguard_sys::seccomp_notify::Response;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

/// An immutable file in memory, open for reading at its start.
pub fn create_sealed_copy(content: &[u8]) -> io::Result<File> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let mut file = File::from(memfd_create("pinned script", flags)?);
    file.write_all(content)?;
    let seals = SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    reopen_file(&file)
}

/// Unlike a duplicate, the result has an offset of its own.
fn reopen_file(file: &File) -> io::Result<File> {
    File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
}

/// Opens `copy` with the mode and times of the file at `path`, which programs such as `sed -i` carry over.
pub fn open_copy(copy: &File, path: &Path) -> io::Result<File> {
    let original = path.metadata();
    let mode = original.as_ref().map_or(libc::S_IRUSR, |metadata| metadata.mode() & 0o777);
    copy.set_permissions(Permissions::from_mode(mode))?;
    if let Ok(metadata) = original {
        copy.set_times(
            FileTimes::new().set_accessed(metadata.accessed()?).set_modified(metadata.modified()?),
        )?;
    }
    reopen_file(copy)
}

/// The result of an open(2) with these `flags`.
pub fn respond_with_file(opened: io::Result<File>, flags: libc::c_int) -> Response {
    match opened {
        Ok(file) => {
            Response::Descriptor { file: file.into(), is_close_on_exec: flags & libc::O_CLOEXEC != 0 }
        }
        Err(error) => Response::Return(Err(Errno::try_from(error).unwrap_or(Errno::EIO))),
    }
}
