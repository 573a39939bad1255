//! Detects whether an unconfined scanner on the host may be enumerating the interfaces now.
//!
//! nmap reads the names of all interfaces as it starts, and then queries each. It aborts if one has been
//! deleted in between, and Linux cannot remove an interface without that race.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use nix::time::{ClockId, clock_gettime};

use crate::process_stat::{ProcessStat, START_TIME};

const SCANNER_NAMES: [&str; 2] = ["nmap", "nping"];
/// By then a scanner has loaded its scripts, resolved its first target and listed the interfaces.
const START_SECONDS: u64 = 5;
/// USER_HZ, which is the same on every architecture that labguard runs on.
const TICKS_PER_SECOND: u64 = 100;

pub fn is_scanner_starting() -> Result<bool> {
    let now = clock_gettime(ClockId::CLOCK_BOOTTIME)?.tv_sec().unsigned_abs();
    // A confined scanner has a list of interfaces of its own, which any account can identify by its inode.
    let links = |process: &Path| process.join("net/dev").metadata().ok().map(|list| list.ino());
    Ok(ProcessStat::list_all()?.any(|process| {
        SCANNER_NAMES.contains(&process.name())
            && now <= process.field(START_TIME) / TICKS_PER_SECOND + START_SECONDS
            && links(&process.directory) == links(Path::new("/proc/self"))
    }))
}
