//! Reads the files that are new to an index: hashes each, and stores it if it can be stored.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use labguard_files::digest_reader;
use sha2::{Digest, Sha256};

use super::delta::{DeltaEncoder, Location, Record};
use super::omission::Omission;
use super::stamp::Stamp;
use super::store::{Hash, MAX_VERSION_BYTES, Store};
use crate::{Quota, QuotaError};

/// Limit on the bytes that one scan reads only to hash them. A tool can create sparse files of any size.
pub const MAX_HASHED_BYTES: u64 = 8 << 30;
/// Once a scan has met this many bytes with no known base, as after a large directory was moved, reloading
/// the store's evicted lines costs less than storing duplicates.
const RELOAD_THRESHOLD_BYTES: u64 = 4 << 20;
/// A file counts as at least this many bytes towards [`RELOAD_THRESHOLD_BYTES`].
const MIN_FILE_COST_BYTES: u64 = 4096;
/// The next scan has to read a file again if its stamp had not settled. From this size on, that takes
/// longer than waiting [`MAX_SETTLING_DELAY`].
const SETTLING_THRESHOLD_BYTES: u64 = 16 << 20;
const MAX_SETTLING_DELAY: Duration = Duration::from_millis(25);
const READ_BUFFER_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy)]
pub struct Content {
    pub hash: Option<Hash>,
    pub location: Result<Location, Omission>,
}

impl Content {
    pub const UNREAD: Self = Self { hash: None, location: Err(Omission::Unreadable) };
}

/// The state of one scan.
pub struct ContentReader<'a> {
    store: Option<&'a mut Store>,
    quota: &'a Quota,
    should_continue: &'a mut dyn FnMut() -> bool,
    has_loaded_list: bool,
    baseless_bytes: u64,
    remaining_hash_bytes: u64,
    pub was_interrupted: bool,
}

impl<'a> ContentReader<'a> {
    /// Unless `hashes_all` is set, a file that cannot be stored is not opened.
    pub fn new(
        store: Option<&'a mut Store>,
        quota: &'a Quota,
        should_continue: &'a mut dyn FnMut() -> bool,
        hashes_all: bool,
    ) -> Self {
        Self {
            store,
            quota,
            should_continue,
            has_loaded_list: false,
            baseless_bytes: 0,
            remaining_hash_bytes: if hashes_all { MAX_HASHED_BYTES } else { 0 },
            was_interrupted: false,
        }
    }

    fn get_store(&mut self) -> Option<&mut Store> {
        let store = self.store.as_deref_mut()?;
        if !std::mem::replace(&mut self.has_loaded_list, true) {
            let _ = store.load_new_lines();
        }
        Some(store)
    }

    /// Returns the content of the file with this `stamp`, and whether an equal stamp will prove an equal content.
    /// `previous` is the record of the last file that had the same path.
    pub fn read_file(
        &mut self,
        stamp: Stamp,
        previous: Option<Location>,
        open: impl FnOnce() -> io::Result<File>,
    ) -> (Content, bool) {
        let byte_count = stamp.bytes();
        if previous.is_none() && byte_count <= MAX_VERSION_BYTES {
            self.count_baseless_bytes(byte_count);
        }
        let hash = self.get_store().and_then(|store| store.get_hash(stamp));
        if let Some(location) = hash.and_then(|hash| self.get_store()?.get_location(&hash)) {
            return (Content { hash, location: Ok(location) }, true);
        }
        let encoding = self.choose_encoding(stamp, previous);
        if let Err(omission) = encoding {
            if hash.is_some() || byte_count > self.remaining_hash_bytes {
                return (Content { hash, location: Err(omission) }, true);
            }
            self.remaining_hash_bytes -= byte_count;
        }
        if byte_count >= SETTLING_THRESHOLD_BYTES
            && let delay = stamp.get_settling_delay()
            && delay <= MAX_SETTLING_DELAY
        {
            std::thread::sleep(delay);
        }
        // Evaluated before the read, so that a write during the read changes the stamp.
        let is_settled = stamp.is_settled();
        let listed_stamp = if is_settled { stamp } else { stamp.without_time() };
        let content = open().and_then(|file| match encoding {
            Ok(encoder) => self.store_file(file.take(byte_count), encoder, listed_stamp),
            Err(omission) => self.hash_file(file.take(byte_count), omission, listed_stamp),
        });
        match content {
            Ok(content) => (content, is_settled),
            Err(_) => {
                self.was_interrupted = !(self.should_continue)();
                (Content::UNREAD, !self.was_interrupted)
            }
        }
    }

    pub fn store_symlink(&mut self, target: &[u8]) -> Content {
        self.count_baseless_bytes(0);
        self.insert_record(Sha256::digest(target).into(), &Record::new_plain(target.to_vec()), None)
    }

    fn count_baseless_bytes(&mut self, byte_count: u64) {
        let was_below_threshold = self.baseless_bytes < RELOAD_THRESHOLD_BYTES;
        self.baseless_bytes += byte_count.max(MIN_FILE_COST_BYTES);
        if was_below_threshold && self.baseless_bytes >= RELOAD_THRESHOLD_BYTES {
            let _ = self.get_store().map(Store::load_all_lines);
        }
    }

    /// Returns an encoder if the file has a usable base, and `None` if it is to be stored whole.
    fn choose_encoding(
        &mut self,
        stamp: Stamp,
        previous: Option<Location>,
    ) -> Result<Option<DeltaEncoder>, Omission> {
        if stamp.bytes() > MAX_VERSION_BYTES {
            return Err(Omission::TooLarge);
        }
        let quota = self.quota;
        let store = self.get_store().ok_or(Omission::NoSpace(QuotaError::Disk))?;
        let mut bases = previous.into_iter().chain(store.find_previous_version(stamp));
        match bases.find_map(|base| DeltaEncoder::new(store.contents(), base)) {
            None => store.check_version_limit(stamp.bytes(), quota).map(|()| None).map_err(Omission::NoSpace),
            encoder => Ok(encoder),
        }
    }

    fn store_file(
        &mut self,
        file: impl Read,
        encoder: Option<DeltaEncoder>,
        stamp: Stamp,
    ) -> io::Result<Content> {
        let mut file = Interruptible(file, self.should_continue);
        let (hash, record) = match encoder.zip(self.store.as_deref()) {
            Some((mut encoder, store)) => {
                let mut file = BufReader::with_capacity(stamp.bytes().min(READ_BUFFER_BYTES) as usize, file);
                let mut hasher = Sha256::new();
                while let chunk @ [_, ..] = file.fill_buf()? {
                    hasher.update(chunk);
                    encoder.push(store.contents(), chunk);
                    let chunk_length = chunk.len();
                    file.consume(chunk_length);
                }
                (hasher.finalize(), encoder.finish())
            }
            None => {
                let mut data = Vec::with_capacity(stamp.bytes() as usize);
                file.read_to_end(&mut data)?;
                (Sha256::digest(&data), Record::new_plain(data))
            }
        };
        Ok(self.insert_record(hash.into(), &record, Some(stamp)))
    }

    /// For a file that cannot be stored. An equal content may be in the store already.
    fn hash_file(&mut self, file: impl Read, omission: Omission, stamp: Stamp) -> io::Result<Content> {
        let hash = digest_reader(Interruptible(file, self.should_continue))?;
        let location = self.get_store().and_then(|store| {
            store.record_stamp(hash, Some(stamp));
            store.get_location(&hash)
        });
        Ok(Content { hash: Some(hash), location: location.ok_or(omission) })
    }

    fn insert_record(&mut self, hash: Hash, record: &Record, stamp: Option<Stamp>) -> Content {
        let quota = self.quota;
        let location =
            self.get_store().map_or(Err(QuotaError::Disk), |store| store.insert(hash, record, stamp, quota));
        Content { hash: Some(hash), location: location.map_err(Omission::NoSpace) }
    }
}

/// A reader that fails once its callback returns false.
pub struct Interruptible<'a, R>(pub R, pub &'a mut dyn FnMut() -> bool);

impl<R: Read> Read for Interruptible<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if (self.1)() { self.0.read(buffer) } else { Err(io::Error::other("the run was cancelled")) }
    }
}
