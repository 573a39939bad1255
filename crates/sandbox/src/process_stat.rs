//! Per-process statistics from `/proc`: see proc_pid_stat(5).

use std::fs;
use std::path::PathBuf;

pub const MINOR_FAULTS: usize = 10;
pub const MAJOR_FAULTS: usize = 12;
pub const THREADS: usize = 20;
/// In clock ticks since boot.
pub const START_TIME: usize = 22;
pub const RESIDENT_PAGES: usize = 24;

pub struct ProcessStat {
    pub id: u32,
    pub directory: PathBuf,
    line: String,
}

impl ProcessStat {
    /// A process that ends meanwhile has no name, and all its fields are zero.
    pub fn list_all() -> std::io::Result<impl Iterator<Item = Self>> {
        Ok(fs::read_dir("/proc")?.flatten().filter_map(|entry| {
            let (id, directory) = (entry.file_name().to_str()?.parse().ok()?, entry.path());
            let line =
                String::from_utf8_lossy(&fs::read(directory.join("stat")).unwrap_or_default()).into_owned();
            Some(Self { id, directory, line })
        }))
    }

    /// The name is in parentheses, and may hold some itself, since it is the process's to choose.
    fn split_name(&self) -> (&str, &str) {
        self.line.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')')).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.split_name().0
    }

    pub fn field(&self, number: usize) -> u64 {
        self.split_name().1.split(' ').nth(number - 2).and_then(|text| text.parse().ok()).unwrap_or(0)
    }
}
