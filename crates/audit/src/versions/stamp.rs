//! The file status that shows whether a file may have changed since it was read.

use std::time::Duration;

use nix::sys::stat::FileStat;
use serde::{Deserialize, Serialize};

/// Device, inode, size, and the change time's seconds and nanoseconds. Unlike the modification time, the
/// change time cannot be set by a tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp(u64, u64, i64, i64, i64);

impl Stamp {
    pub fn new(status: &FileStat) -> Self {
        Self(status.st_dev, status.st_ino, status.st_size, status.st_ctime, status.st_ctime_nsec)
    }

    /// Device and inode.
    pub fn file_id(self) -> (u64, u64) {
        (self.0, self.1)
    }

    pub fn bytes(self) -> u64 {
        self.2.cast_unsigned()
    }

    /// A stamp of the same inode that equals no real stamp.
    pub fn without_time(self) -> Self {
        Self(self.0, self.1, self.2, 0, -1)
    }

    /// Whether any later write is certain to change the stamp.
    pub fn is_settled(self) -> bool {
        self.get_settling_delay().is_zero()
    }

    /// The time until [`Stamp::is_settled`] holds. File times advance once per timer tick, and some file
    /// systems store only whole or even seconds.
    pub fn get_settling_delay(self) -> Duration {
        let Self(.., seconds, nanoseconds) = self;
        let granularity_ms = if nanoseconds == 0 { 2_000 } else { 20 };
        let settled_at_ms =
            seconds.saturating_mul(1000).saturating_add(nanoseconds / 1_000_000 + granularity_ms + 1);
        let delay_ms = settled_at_ms.saturating_sub(jiff::Timestamp::now().as_millisecond());
        Duration::from_millis(delay_ms.try_into().unwrap_or(0))
    }
}
