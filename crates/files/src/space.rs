//! Free space on a file system, and the reserve that neither stored evidence nor a tool may consume.

use std::io;
use std::os::fd::AsFd;

use nix::sys::statvfs::fstatvfs;

/// Left for the log and for the host's other programs. A small file system reserves a tenth instead.
const MAX_RESERVED_BYTES: u64 = 256 << 20;
const MAX_RESERVED_INODES: u64 = 16_384;

/// One resource of a file system: bytes or inodes.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub free: u64,
    pub reserve: u64,
}

impl Capacity {
    /// A `total` of 0, which ramfs reports for bytes and Btrfs for inodes, means that there is no limit.
    fn new(free: u64, total: u64, max_reserve: u64) -> Self {
        Self { free: if total == 0 { u64::MAX } else { free }, reserve: max_reserve.min(total / 10) }
    }

    /// How much can be used before the reserve is reached.
    pub fn get_available(self) -> u64 {
        self.free.saturating_sub(self.reserve)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct DiskSpace {
    pub bytes: Capacity,
    pub inodes: Capacity,
}

impl DiskSpace {
    /// Measures the file system that contains `file`, as an unprivileged account sees it.
    pub fn measure(file: impl AsFd) -> io::Result<Self> {
        let status = fstatvfs(file)?;
        let to_bytes = |block_count: u64| block_count.saturating_mul(status.fragment_size());
        let (free_bytes, total_bytes) = (to_bytes(status.blocks_available()), to_bytes(status.blocks()));
        Ok(Self {
            bytes: Capacity::new(free_bytes, total_bytes, MAX_RESERVED_BYTES),
            inodes: Capacity::new(status.files_available(), status.files(), MAX_RESERVED_INODES),
        })
    }
}

/// Formats `byte_count` in MiB with one decimal, without the unit.
pub fn format_mebibytes(byte_count: u64) -> String {
    format!("{:.1}", byte_count as f64 / f64::from(1 << 20))
}
