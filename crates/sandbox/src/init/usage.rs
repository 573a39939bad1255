//! Enforces the limits on a sandbox's processes, memory and disk space.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use labguard_sys::Account;

use super::disk::{DiskMonitor, WritableDisks};
use super::memory::MemoryMonitor;
use crate::process_stat::{ProcessStat, THREADS};
use crate::spec::Limits;

pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The kernel does not apply RLIMIT_NPROC to root, so root's tools get a low `pid_max` instead.
pub fn limit_pid_max(owner: Account) -> Result<()> {
    let release = nix::sys::utsname::uname()?.release().to_string_lossy().into_owned();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    // Before Linux 6.14 this setting is global to the host.
    if owner.uid.is_root() && version[..] >= [6, 14][..] {
        fs::write("/proc/sys/kernel/pid_max", "4096")?;
    }
    Ok(())
}

/// Every process of the sandbox but init.
pub fn list_tool_processes() -> impl Iterator<Item = ProcessStat> {
    ProcessStat::list_all().into_iter().flatten().filter(|process| process.id != 1)
}

pub struct UsageMonitor {
    limits: Limits,
    memory: MemoryMonitor,
    disk: DiskMonitor,
    next_process_check: Instant,
}

impl UsageMonitor {
    pub fn new(limits: Limits, disks: WritableDisks) -> Self {
        Self {
            limits,
            memory: MemoryMonitor::new(u64::from(limits.memory_mb) << 20),
            disk: DiskMonitor::new(disks),
            next_process_check: Instant::now() + POLL_INTERVAL,
        }
    }

    /// The time until [`UsageMonitor::find_exceeded_limit`] is due.
    pub fn get_timeout(&self) -> Duration {
        let next_check =
            self.disk.next_check.map_or(self.next_process_check, |due| due.min(self.next_process_check));
        next_check.saturating_duration_since(Instant::now())
    }

    /// Runs the checks that are due, and names a limit that is exceeded.
    pub fn find_exceeded_limit(&mut self) -> Option<String> {
        let now = Instant::now();
        if self.disk.next_check.is_some_and(|due| now >= due)
            && let Some(limit) = self.disk.check_reserve()
        {
            return Some(limit);
        }
        if now < self.next_process_check {
            return None;
        }
        self.next_process_check = now + POLL_INTERVAL;
        let (mut processes, mut thread_count) = (Vec::new(), 0);
        for process in list_tool_processes() {
            thread_count += process.field(THREADS);
            if thread_count > self.limits.processes.into() {
                return Some(format!("limit of {} processes and threads", self.limits.processes));
            }
            processes.push(process);
        }
        self.disk.sample_activity(&processes);
        self.memory.is_exceeded(&processes).then(|| format!("memory limit of {} MiB", self.limits.memory_mb))
    }

    /// A tool can reach the disk reserve and exit between two checks.
    pub fn check_after_exit(&mut self, has_failed: bool) -> Option<String> {
        self.disk.check_after_exit(has_failed)
    }
}
