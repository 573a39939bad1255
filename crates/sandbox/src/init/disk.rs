//! Ends a run that writes into the reserve of a host file system.
//!
//! The kernel does not say who consumed free space. A drop into the reserve therefore ends every sandbox that
//! can write there and has used CPU time meanwhile, but not those that were idle.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use labguard_files::{Capacity, DiskSpace, format_mebibytes};
use labguard_policy::LAB_HOME;
use nix::time::{ClockId, clock_gettime};

use super::usage::{POLL_INTERVAL, list_tool_processes};
use crate::process_stat::ProcessStat;
use crate::spec::Spec;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(2);

struct Resource {
    get_capacity: fn(DiskSpace) -> Capacity,
    format_amount: fn(u64) -> String,
    /// The highest expected consumption per millisecond, from which the poll interval follows.
    max_rate: u64,
    /// What a run may use if it starts at or inside the reserve, so that cleaning up remains possible.
    max_allowance: u64,
}

const RESOURCES: [Resource; 2] = [
    Resource {
        get_capacity: |space| space.bytes,
        format_amount: |byte_count| format!("{} MiB", format_mebibytes(byte_count)),
        max_rate: 4 << 20,
        max_allowance: 1 << 20,
    },
    Resource {
        get_capacity: |space| space.inodes,
        format_amount: |inode_count| format!("{inode_count} inodes"),
        max_rate: 500,
        max_allowance: 64,
    },
];

impl Resource {
    /// The free amount below which a run that starts at `capacity` is ended.
    fn get_threshold(&self, capacity: Capacity) -> u64 {
        capacity.reserve.min(capacity.free - self.max_allowance.min(capacity.free / 8))
    }
}

struct Disk {
    path: PathBuf,
    directory: File,
    /// One for each of [`RESOURCES`].
    thresholds: [u64; 2],
}

/// The host directories that a sandbox can write.
pub struct WritableDisks(Vec<Disk>);

impl WritableDisks {
    /// Call this inside the mount view.
    pub fn open(spec: &Spec) -> Result<Self> {
        let is_work_writable = !spec.read_only_paths.contains(&spec.work_directory);
        let scratch = ["/tmp", LAB_HOME].map(Path::new).into_iter().filter(|_| spec.can_write_scratch());
        let open = |path: &Path| {
            let directory = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path);
            let directory = directory.with_context(|| format!("cannot open {}", path.display()))?;
            Ok(Disk { path: path.to_owned(), directory, thresholds: [0; 2] })
        };
        is_work_writable
            .then_some(spec.work_directory.as_path())
            .into_iter()
            .chain(scratch)
            .map(open)
            .collect::<Result<_>>()
            .map(Self)
    }
}

pub struct DiskMonitor {
    disks: Vec<Disk>,
    /// `None` if the sandbox can write no host directory.
    pub next_check: Option<Instant>,
    /// The total CPU time of the tool's processes at the last two samples, the older one first.
    cpu_time_samples: [Duration; 2],
}

impl DiskMonitor {
    pub fn new(WritableDisks(disks): WritableDisks) -> Self {
        let mut monitor = Self { disks, next_check: None, cpu_time_samples: Default::default() };
        monitor.find_violation(false);
        monitor
    }

    pub fn sample_activity(&mut self, processes: &[ProcessStat]) {
        if !self.disks.is_empty() {
            self.cpu_time_samples = [self.cpu_time_samples[1], processes.iter().map(read_cpu_time).sum()];
        }
    }

    /// Names the reserve if this sandbox may have written into it.
    pub fn check_reserve(&mut self) -> Option<String> {
        let violation = self.find_violation(false)?;
        let cpu_time: Duration = list_tool_processes().map(|process| read_cpu_time(&process)).sum();
        // The older sample precedes the previous check, whereas the newer one may follow the last write.
        if cpu_time != self.cpu_time_samples[0] {
            return Some(violation);
        }
        self.disks.iter_mut().for_each(|disk| disk.thresholds = [0; 2]);
        self.find_violation(false)
    }

    /// On a disk with nothing free, no threshold can be crossed, so a tool's failure is attributed to the disk.
    pub fn check_after_exit(&mut self, has_failed: bool) -> Option<String> {
        self.find_violation(has_failed)
    }

    /// Compares the free amounts with their thresholds, raises those as space is freed, and schedules the next check.
    fn find_violation(&mut self, includes_exhaustion: bool) -> Option<String> {
        let mut interval = POLL_INTERVAL;
        for disk in &mut self.disks {
            let Ok(space) = DiskSpace::measure(&disk.directory) else { continue };
            for (resource, threshold) in RESOURCES.iter().zip(&mut disk.thresholds) {
                let capacity = (resource.get_capacity)(space);
                if capacity.free < *threshold || includes_exhaustion && capacity.free == 0 {
                    let reserve = (resource.format_amount)(capacity.reserve);
                    return Some(format!(
                        "disk reserve of {reserve} on the file system of {}",
                        disk.path.display()
                    ));
                }
                *threshold = resource.get_threshold(capacity).max(*threshold);
                // The next check must come before half of the remainder below the threshold can be used too.
                interval =
                    interval.min(Duration::from_millis((capacity.free - *threshold / 2) / resource.max_rate));
            }
        }
        self.next_check = (!self.disks.is_empty()).then(|| Instant::now() + interval.max(MIN_POLL_INTERVAL));
        None
    }
}

/// Returns zero for a process that has exited.
fn read_cpu_time(process: &ProcessStat) -> Duration {
    // Linux encodes a process's CPU clock in this way. `clock_getcpuclockid` would make a call that init's
    // seccomp filter denies.
    const CPUCLOCK_SCHED: i32 = 2;
    let clock = ClockId::from_raw(!process.id.cast_signed() << 3 | CPUCLOCK_SCHED);
    clock_gettime(clock).map_or(Duration::ZERO, Duration::from)
}
