//! The version store: file contents, deduplicated by hash, in one append-only file.
//!
//! `contents` has the records that `delta.rs` describes. `list` has a line for each, with the content's hash,
//! the record's byte range, and the stamp of the source file, so that no executor has to read that file again.
//! A line with only a hash marks the content as lost. A content is checked against its hash before it is
//! used, so only an undo syncs these files.

use std::collections::{HashMap, HashSet};
use std::fs::{File, OpenOptions};
use std::io::{self, IoSlice, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::change::Version;
use super::delta::{ExtentMap, Location, Record};
use super::stamp::Stamp;
use crate::layout::VERSIONS;
use crate::{Quota, QuotaError, StateDirectory};

/// A larger file, such as a word list, is not stored.
pub const MAX_VERSION_BYTES: u64 = 64 << 20;
const MAX_CACHED_ENTRIES: usize = 8192;
const CONTENTS: &str = Quota::VERSION_CONTENTS;
const LIST: &str = "list";

pub type Hash = [u8; 32];

/// Hash, record, source file, and whether the record is a delta.
#[derive(Serialize, Deserialize)]
struct ListLine<'a>(
    &'a str,
    Option<Range<u64>>,
    Option<Stamp>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")] bool,
);

pub struct Store {
    contents: File,
    list: File,
    /// How many bytes of `list` have been loaded.
    list_offset: u64,
    has_evicted: bool,
    locations: HashMap<Hash, Location>,
    /// The latest known version of each file, by device and inode.
    files: HashMap<(u64, u64), (Stamp, Hash)>,
}

impl Store {
    pub(super) fn open(state: &StateDirectory) -> io::Result<Self> {
        let directory = state.path().join(VERSIONS);
        let open = |name| {
            StateDirectory::open_private(&directory.join(name), OpenOptions::new().read(true).append(true))
        };
        Ok(Self::new(open(CONTENTS)?, open(LIST)?))
    }

    pub fn for_reading(state: &StateDirectory) -> io::Result<Self> {
        let [contents, list] = Self::get_file_names().map(|name| state.open_file(name));
        let mut store = Self::new(contents?, list?);
        store.load_new_lines().map(|()| store)
    }

    fn new(contents: File, list: File) -> Self {
        Self {
            contents,
            list,
            list_offset: 0,
            has_evicted: false,
            locations: HashMap::new(),
            files: HashMap::new(),
        }
    }

    pub(super) fn contents(&self) -> &File {
        &self.contents
    }

    /// False once the operator has deleted the store, or a new log has archived it.
    pub(super) fn is_current(&self, state: &StateDirectory) -> bool {
        let on_disk = state.path().join(VERSIONS).join(CONTENTS).metadata();
        on_disk.and_then(|on_disk| Ok(on_disk.ino() == self.contents.metadata()?.ino())).unwrap_or(false)
    }

    /// Loads the lines that any executor has appended to `list` since the last call.
    pub(super) fn load_new_lines(&mut self) -> io::Result<()> {
        let mut text = Vec::new();
        self.list.seek(io::SeekFrom::Start(self.list_offset))?;
        self.list.read_to_end(&mut text)?;
        let complete_length = memchr::memrchr(b'\n', &text).map_or(0, |offset| offset + 1);
        self.list_offset += complete_length as u64;
        let (contents, mut lost) = (self.contents.metadata()?, HashSet::new());
        // A line that a crash truncated does not parse, which only means that its file is read again.
        for ListLine(digits, range, stamp, is_delta) in
            text[..complete_length].split(|byte| *byte == b'\n').flat_map(serde_json::from_slice)
        {
            let Some(hash) = parse_hash(digits) else { continue };
            match &range {
                Some(range) if range.end > contents.len() => _ = lost.insert(hash),
                None if stamp.is_some() => {}
                _ => _ = lost.remove(&hash),
            }
            let to_location = |Range { start, end }: Range<u64>| {
                Some(Location { start, length: end.checked_sub(start)?.try_into().ok()?, is_delta })
            };
            self.cache_line(hash, range.and_then(to_location), stamp);
        }
        // `contents` was deleted or truncated, so new records will reuse these ranges.
        for hash in lost {
            self.locations.remove(&hash);
            // If this executor's own `contents` has been unlinked, the line may describe its successor.
            if contents.nlink() > 0 {
                let _ = self.append_line(hash, None, None);
            }
        }
        Ok(())
    }

    /// Every sandbox is forked from the executor, and starts more slowly the more memory the executor uses.
    /// An evicted content is at worst stored twice.
    pub(super) fn evict_if_large(&mut self) {
        if self.locations.len() + self.files.len() > MAX_CACHED_ENTRIES {
            (self.locations, self.files, self.has_evicted) = (HashMap::new(), HashMap::new(), true);
        }
    }

    /// As [`Store::load_new_lines`], and also reloads evicted lines.
    pub(super) fn load_all_lines(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.has_evicted) {
            self.list_offset = 0;
        }
        self.load_new_lines()
    }

    fn cache_line(&mut self, hash: Hash, location: Option<Location>, stamp: Option<Stamp>) {
        if location.is_none() && stamp.is_none() {
            self.locations.remove(&hash);
        }
        self.locations.extend(location.map(|location| (hash, location)));
        self.files.extend(stamp.map(|stamp| (stamp.file_id(), (stamp, hash))));
    }

    /// The hash of the file that has exactly this stamp.
    pub(super) fn get_hash(&self, stamp: Stamp) -> Option<Hash> {
        self.files.get(&stamp.file_id()).filter(|(known, _)| *known == stamp).map(|(_, hash)| *hash)
    }

    pub(super) fn get_location(&self, hash: &Hash) -> Option<Location> {
        self.locations.get(hash).copied()
    }

    pub(super) fn contains(&self, version: &Version) -> bool {
        version.sha256.as_deref().and_then(parse_hash).is_some_and(|hash| self.locations.contains_key(&hash))
    }

    /// The record of the latest version of the inode in `stamp`.
    pub(super) fn find_previous_version(&self, stamp: Stamp) -> Option<Location> {
        self.get_location(&self.files.get(&stamp.file_id())?.1)
    }

    pub(super) fn check_version_limit(&self, byte_count: u64, quota: &Quota) -> Result<(), QuotaError> {
        let is_within_limit = self.contents.metadata()?.len() + byte_count <= quota.get_version_limit();
        if is_within_limit { Ok(()) } else { Err(QuotaError::VersionLimit) }
    }

    /// Stores `record` unless a content with this `hash` is stored already.
    pub(super) fn insert(
        &mut self,
        hash: Hash,
        record: &Record,
        stamp: Option<Stamp>,
        quota: &Quota,
    ) -> Result<Location, QuotaError> {
        if let Some(location) = self.get_location(&hash) {
            self.record_stamp(hash, stamp);
            return Ok(location);
        }
        let location = match record {
            Record::Existing(location) => *location,
            Record::New { header, data } => self.append_record(header, data, quota)?,
        };
        self.append_line(hash, Some(location), stamp)?;
        Ok(location)
    }

    fn append_record(&mut self, header: &[u8], data: &[u8], quota: &Quota) -> Result<Location, QuotaError> {
        let length = header.len() + data.len();
        self.check_version_limit(length as u64, quota)?;
        quota.reserve_bytes(length as u64)?;
        // A single write in append mode is never interleaved with another executor's.
        if self.contents.write_vectored(&[header, data].map(IoSlice::new))? < length {
            return Err(QuotaError::Disk);
        }
        let start = self.contents.stream_position()?.saturating_sub(length as u64);
        Ok(Location { start, length: length as u32, is_delta: !header.is_empty() })
    }

    /// Records that the file with this `stamp` has this `hash`.
    pub(super) fn record_stamp(&mut self, hash: Hash, stamp: Option<Stamp>) {
        if stamp.is_some_and(|stamp| self.get_hash(stamp) != Some(hash)) {
            let _ = self.append_line(hash, None, stamp);
        }
    }

    fn append_line(
        &mut self,
        hash: Hash,
        location: Option<Location>,
        stamp: Option<Stamp>,
    ) -> io::Result<()> {
        let range = location.map(|location| location.start..location.get_end());
        let is_delta = location.is_some_and(|location| location.is_delta);
        let json = serde_json::to_string(&ListLine(&hex::encode(hash), range, stamp, is_delta))?;
        // The leading newline terminates any partial line that a full disk left.
        self.list.write_all(format!("\n{json}\n").as_bytes())?;
        self.cache_line(hash, location, stamp);
        Ok(())
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.contents.sync_data().and_then(|()| self.list.sync_data())
    }

    /// Checks each of `versions`, given with a label, against its hash. One that the store lacks is not damaged.
    ///
    /// A version whose bytes all belong to one that has been checked is skipped. So the versions of a file
    /// that only grew cost one read, if the latest comes first.
    pub fn find_damaged<'a, T>(&self, versions: impl IntoIterator<Item = &'a (T, Version)>) -> Option<&'a T> {
        let mut checked = RangeSet::new();
        let mut is_intact = |version: &Version| {
            let hash = version.sha256.as_deref().and_then(parse_hash);
            let Some(location) = hash.and_then(|hash| self.get_location(&hash)) else { return true };
            let Ok(extents) = ExtentMap::resolve(&self.contents, location) else { return false };
            let ranges = Vec::from_iter(extents.get_stored_ranges().filter(|range| !range.is_empty()));
            let is_checked = extents.content_length == version.bytes
                && ranges.iter().all(|range| checked.gaps(range).next().is_none());
            checked.extend(ranges);
            is_checked || self.read(version).is_some()
        };
        versions.into_iter().find(|(_, version)| !is_intact(version)).map(|(label, _)| label)
    }

    /// The store's files, relative to the state directory.
    pub fn get_file_names() -> [String; 2] {
        [CONTENTS, LIST].map(|name| format!("{VERSIONS}/{name}"))
    }

    /// Returns the content of `version`, if it is stored and matches its hash.
    pub fn read(&self, version: &Version) -> Option<Vec<u8>> {
        let hash = parse_hash(version.sha256.as_ref()?)?;
        let mut content = vec![0; version.bytes.min(MAX_VERSION_BYTES) as usize];
        let extents = ExtentMap::resolve(&self.contents, self.get_location(&hash)?).ok()?;
        extents.read_exact_at(&self.contents, &mut content, 0).ok()?;
        (Sha256::digest(&content)[..] == hash).then_some(content)
    }
}

fn parse_hash(digits: &str) -> Option<Hash> {
    let mut hash = Hash::default();
    hex::decode_to_slice(digits, &mut hash).ok().map(|()| hash)
}
