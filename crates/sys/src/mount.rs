//! The one mount call that rustix lacks: see mount_setattr(2).

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use rustix::mount::MountAttrFlags;

/// Adds `attributes` to a mount and, if `is_recursive`, to every mount beneath it.
pub fn add_attributes(mount: BorrowedFd, attributes: MountAttrFlags, is_recursive: bool) -> io::Result<()> {
    let flags = libc::AT_EMPTY_PATH | if is_recursive { libc::AT_RECURSIVE } else { 0 };
    let change =
        libc::mount_attr { attr_set: attributes.bits().into(), attr_clr: 0, propagation: 0, userns_fd: 0 };
    // SAFETY: the path is a C string, and `change` is the kernel's structure, passed with its size.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &change,
            size_of_val(&change),
        )
    })?;
    Ok(())
}
