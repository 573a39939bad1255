//! Writing to the disk without waiting for it.

use std::os::fd::{AsRawFd, BorrowedFd};

/// Only a hint: it promises nothing about what is on the disk, so a failure does not matter.
pub fn start_writeback(file: BorrowedFd) {
    // SAFETY: the call takes no pointer, and the descriptor is open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}
