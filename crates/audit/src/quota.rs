//! Limits the space that stored output, captures and file versions take. The log itself is exempt.
//!
//! Every executor of a lab adds to one counter in the state directory, so that none has to measure the directory.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use labguard_files::{Capacity, DiskSpace, format_mebibytes};

use super::layout::{ARCHIVE, OUTPUTS, STORED_BYTES, VERSIONS};
use super::state::StateDirectory;

/// The next measurement of the directory is delayed by this multiple of the last one's duration.
const MEASUREMENT_INTERVAL_FACTOR: u64 = 50;

#[derive(Clone)]
pub struct Quota {
    /// `None` if the counter file could not be opened, in which case nothing is stored.
    count: Option<Rc<File>>,
    limit: u64,
    version_contents: PathBuf,
}

/// Why something was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaError {
    Limit,
    /// File versions have used their share of the limit.
    VersionLimit,
    Disk,
}

impl From<io::Error> for QuotaError {
    fn from(_: io::Error) -> Self {
        Self::Disk
    }
}

impl QuotaError {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Limit => "max_stored_mb is reached",
            Self::VersionLimit => "file versions have reached their half of max_stored_mb",
            Self::Disk => "the disk is nearly full or cannot be written",
        }
    }
}

#[derive(Clone, Copy, Default)]
struct UsageCounter {
    bytes: u64,
    /// Unix time in ms.
    measure_after: u64,
}

impl Quota {
    /// The file in [`VERSIONS`] whose length counts against [`Quota::get_version_limit`].
    pub const VERSION_CONTENTS: &str = "contents";

    pub fn open(state: &StateDirectory, limit_mb: u32) -> Self {
        let count = StateDirectory::open_private(
            &state.path().join(STORED_BYTES),
            OpenOptions::new().read(true).write(true),
        );
        let quota = Self {
            count: count.ok().map(Rc::new),
            limit: u64::from(limit_mb) << 20,
            version_contents: state.path().join(VERSIONS).join(Self::VERSION_CONTENTS),
        };
        let _ = quota.remeasure_usage(state.path());
        quota
    }

    /// File versions get half of the limit, so that a large work directory leaves space for output.
    pub fn get_version_limit(&self) -> u64 {
        self.limit / 2
    }

    /// How many more bytes of file versions can be stored, and the bound that is nearest.
    pub fn get_version_capacity(&self) -> (u64, QuotaError) {
        let stored_bytes = self.read().ok().flatten().map_or(0, |count| count.bytes);
        let bounds = [
            (self.limit.saturating_sub(stored_bytes), QuotaError::Limit),
            (self.measure_disk().map_or(0, Capacity::get_available), QuotaError::Disk),
        ];
        let version_bound =
            (self.get_version_limit().saturating_sub(self.measure_versions()), QuotaError::VersionLimit);
        bounds
            .into_iter()
            .fold(version_bound, |tightest, bound| if bound.0 < tightest.0 { bound } else { tightest })
    }

    /// Counts `bytes` as stored, if the quota and the disk allow all of them.
    pub fn reserve_bytes(&self, bytes: u64) -> Result<(), QuotaError> {
        let disk = self.measure_disk()?;
        if disk.free < bytes + disk.reserve {
            return Err(QuotaError::Disk);
        }
        let fits = |count: UsageCounter| count.bytes + bytes <= self.limit;
        let before =
            self.update(|count| fits(count).then_some(UsageCounter { bytes: count.bytes + bytes, ..count }))?;
        if fits(before) { Ok(()) } else { Err(QuotaError::Limit) }
    }

    /// Returns a warning for the operator when storage is low, before any data has to be dropped.
    pub fn get_warning(&self) -> Option<String> {
        let (stored_bytes, disk) = (self.read().ok()??.bytes, self.measure_disk().ok()?);
        let state = if is_near_limit(stored_bytes, self.limit) {
            format!(
                "stored evidence takes {} of the {} MiB that max_stored_mb allows",
                format_mebibytes(stored_bytes),
                self.limit >> 20
            )
        } else if disk.free < 2 * disk.reserve {
            format!("the state folder's disk has only {} MiB free", format_mebibytes(disk.free))
        } else {
            return self.get_version_warning();
        };
        Some(format!("{state}; without room, only the hashes of output, captures and file versions are kept"))
    }

    fn get_version_warning(&self) -> Option<String> {
        let (version_bytes, version_limit) = (self.measure_versions(), self.get_version_limit());
        is_near_limit(version_bytes, version_limit).then(|| {
            format!(
                "file versions take {} of their {} MiB, which is half of max_stored_mb; \
                 at that limit, further changes cannot be undone",
                format_mebibytes(version_bytes),
                format_mebibytes(version_limit)
            )
        })
    }

    fn measure_versions(&self) -> u64 {
        self.version_contents.metadata().map_or(0, |metadata| metadata.len())
    }

    /// The operator frees space by deleting files, which only measuring the directory can detect.
    fn remeasure_usage(&self, state: &Path) -> io::Result<()> {
        let (known, now) = (self.read()?, jiff::Timestamp::now().as_millisecond().cast_unsigned());
        if known.is_some_and(|count| !is_near_limit(count.bytes, self.limit) || now < count.measure_after) {
            return Ok(());
        }
        let start = Instant::now();
        let measured = measure_usage(state);
        let measure_after = now + MEASUREMENT_INTERVAL_FACTOR * start.elapsed().as_millis() as u64;
        // Other executors may have stored more meanwhile.
        let added =
            |count: UsageCounter| count.bytes.saturating_sub(known.map_or(count.bytes, |known| known.bytes));
        self.update(|count| Some(UsageCounter { bytes: measured + added(count), measure_after })).map(drop)
    }

    fn file(&self) -> io::Result<&File> {
        self.count.as_deref().ok_or(io::ErrorKind::NotFound.into())
    }

    fn measure_disk(&self) -> io::Result<Capacity> {
        Ok(DiskSpace::measure(self.file()?)?.bytes)
    }

    fn read(&self) -> io::Result<Option<UsageCounter>> {
        let mut words = [[0; 8]; 2];
        let length = self.file()?.read_at(words.as_flattened_mut(), 0)?;
        let [bytes, measure_after] = words.map(u64::from_le_bytes);
        Ok((length == size_of_val(&words)).then_some(UsageCounter { bytes, measure_after }))
    }

    /// Applies `change` under the file lock, and returns the previous counter.
    fn update(&self, change: impl FnOnce(UsageCounter) -> Option<UsageCounter>) -> io::Result<UsageCounter> {
        let file = self.file()?;
        file.lock()?;
        let updated = self.read().map(Option::unwrap_or_default).and_then(|before| match change(before) {
            Some(new) => file
                .write_all_at([new.bytes, new.measure_after].map(u64::to_le_bytes).as_flattened(), 0)
                .map(|()| before),
            None => Ok(before),
        });
        file.unlock().and(updated)
    }
}

fn is_near_limit(byte_count: u64, limit: u64) -> bool {
    byte_count >= limit / 5 * 4
}

/// Archives count too, since they use the same disk.
fn measure_usage(state: &Path) -> u64 {
    let entries = |directory: PathBuf| directory.read_dir().into_iter().flatten().flatten();
    let logs = entries(state.join(ARCHIVE)).map(|archive| archive.path()).chain([state.to_owned()]);
    let files =
        logs.flat_map(|log| [OUTPUTS, VERSIONS].map(|directory| log.join(directory))).flat_map(entries);
    files.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
}
