//! Best-effort locking, for cases where only performance depends on it.

use std::fs::File;
use std::time::{Duration, Instant};

/// Locks `file` until the result is dropped. The lock's holder may be stopped or hostile, so this returns `None`
/// after `timeout`.
pub fn try_lock_with_timeout(file: File, timeout: Duration) -> Option<File> {
    let start = Instant::now();
    while file.try_lock().is_err() {
        if start.elapsed() > timeout {
            return None;
        }
        std::thread::sleep(Duration::from_millis(3));
    }
    Some(file)
}
