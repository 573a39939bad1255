//! Measures a sandbox's memory as its proportional set size (PSS), which counts each shared page once.
//!
//! Reading the PSS walks a process's page tables. The resident set size (RSS) is a counter, and an upper bound
//! of the PSS, so the PSS is read only while the total RSS exceeds the limit.

use std::collections::BTreeMap;
use std::fs;
use std::time::Instant;

use nix::unistd::{SysconfVar, sysconf};

use super::usage::list_tool_processes;
use crate::process_stat::{MAJOR_FAULTS, MINOR_FAULTS, ProcessStat, RESIDENT_PAGES};

/// A measurement expires after this multiple of its own duration, so an idle sandbox costs 2% of a core at most.
const MEASUREMENT_TTL_FACTOR: u32 = 50;

/// A process's resident page count and page fault count.
type PageCounters = (u64, u64);

fn get_page_counters(process: &ProcessStat) -> PageCounters {
    (process.field(RESIDENT_PAGES), process.field(MINOR_FAULTS) + process.field(MAJOR_FAULTS))
}

struct Measurement {
    proportional_bytes: u64,
    /// By PID, from just before the measurement.
    counters: BTreeMap<u32, PageCounters>,
    expiry: Instant,
}

pub struct MemoryMonitor {
    limit_bytes: u64,
    page_bytes: u64,
    last_measurement: Option<Measurement>,
}

impl MemoryMonitor {
    pub fn new(limit_bytes: u64) -> Self {
        let page_bytes = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, i64::unsigned_abs);
        Self { limit_bytes, page_bytes, last_measurement: None }
    }

    pub fn is_exceeded(&mut self, processes: &[ProcessStat]) -> bool {
        if sum_shared_mappings(processes) > self.limit_bytes {
            return true;
        }
        let resident_pages: u64 = processes.iter().map(|process| process.field(RESIDENT_PAGES)).sum();
        if resident_pages * self.page_bytes <= self.limit_bytes
            || self.get_upper_bound(processes).is_some_and(|bound| bound <= self.limit_bytes)
        {
            return false;
        }
        // A process that exits during a measurement raises the shares of those that are read after it, so an
        // excess counts only if a second measurement confirms it.
        self.measure(processes) > self.limit_bytes
            && self.measure(&Vec::from_iter(list_tool_processes())) > self.limit_bytes
    }

    /// The last measurement plus all possible growth since: a new page raises the RSS, and a copy on write
    /// is a page fault.
    fn get_upper_bound(&self, processes: &[ProcessStat]) -> Option<u64> {
        let last = self.last_measurement.as_ref().filter(|last| Instant::now() < last.expiry)?;
        let get_growth = |process: &ProcessStat| {
            let (pages, faults) = get_page_counters(process);
            let (last_pages, last_faults) = last.counters.get(&process.id).copied().unwrap_or_default();
            pages.saturating_sub(last_pages) + faults.abs_diff(last_faults)
        };
        Some(last.proportional_bytes + processes.iter().map(get_growth).sum::<u64>() * self.page_bytes)
    }

    /// Returns the total PSS in bytes. A process whose PSS cannot be read counts with its RSS.
    fn measure(&mut self, processes: &[ProcessStat]) -> u64 {
        let start = Instant::now();
        let get_bytes = |process: &ProcessStat| match read_proportional_bytes(process) {
            Some(byte_count) => byte_count,
            None => read_resident_pages(process).unwrap_or(0) * self.page_bytes,
        };
        let proportional_bytes = processes.iter().map(get_bytes).sum();
        self.last_measurement = Some(Measurement {
            proportional_bytes,
            counters: processes.iter().map(|process| (process.id, get_page_counters(process))).collect(),
            expiry: Instant::now() + start.elapsed() * MEASUREMENT_TTL_FACTOR,
        });
        proportional_bytes
    }
}

fn read_proportional_bytes(process: &ProcessStat) -> Option<u64> {
    let rollup = fs::read_to_string(process.directory.join("smaps_rollup")).ok()?;
    let value = rollup.lines().find_map(|line| line.strip_prefix("Pss:"))?;
    Some(value.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

/// Reads the current value, so that a process which has exited since it was listed does not count.
fn read_resident_pages(process: &ProcessStat) -> Option<u64> {
    fs::read_to_string(process.directory.join("statm")).ok()?.split(' ').nth(1)?.parse().ok()
}

/// The total size of the distinct anonymous shared mappings. Their pages can be allocated without being resident.
fn sum_shared_mappings(processes: &[ProcessStat]) -> u64 {
    let parse_mapping = |line: &str| {
        let [range, _, _, _, inode, "/dev/zero", ..] = line.split_ascii_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (start, end) = range.split_once('-')?;
        Some((inode.to_owned(), u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?))
    };
    let mut sizes_by_inode = BTreeMap::new();
    for process in processes {
        let maps = fs::read(process.directory.join("maps")).unwrap_or_default();
        sizes_by_inode.extend(String::from_utf8_lossy(&maps).lines().filter_map(parse_mapping));
    }
    sizes_by_inode.values().sum()
}
