//! Encodes a file's content as its differences from an earlier record in the version store.
//!
//! A plain record is the content itself. A delta record is a header of little-endian 64-bit words, followed
//! by the bytes of its patches. The words are the content's length; the base record's start, length and
//! delta flag; the patch count; and each patch's offset and length. Bytes that no patch covers are the
//! base's bytes at the same offset.
//!
//! The encoder compares with the bytes that the store returns, so damage to a base record is never
//! inherited by a record that is written later.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rangemap::RangeMap;

const WORD_BYTES: u64 = 8;
const FIXED_WORD_COUNT: u64 = 5;
/// The unit of comparison. An append is stored exactly, since it lies past the end of the base.
const BLOCK_BYTES: usize = 4096;
/// A chain may have this many deltas plus one for each block of the content. The next version is stored
/// whole, which keeps the cost of a read proportional to the content's length.
const MIN_CHAIN_LIMIT: u64 = 1024;

/// The position of a record in the store's `contents` file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub start: u64,
    pub length: u32,
    pub is_delta: bool,
}

impl Location {
    pub fn get_end(self) -> u64 {
        self.start.saturating_add(self.length.into())
    }
}

struct Header {
    content_length: u64,
    base: Location,
    patches: Vec<Range<u64>>,
}

fn make_damage_error() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a record in the version store is damaged")
}

fn read_words(contents: &File, start: u64, word_count: u64) -> io::Result<Vec<u64>> {
    let mut bytes = vec![0; (word_count * WORD_BYTES) as usize];
    contents.read_exact_at(&mut bytes, start)?;
    Ok(bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect())
}

impl Header {
    fn get_length(&self) -> u64 {
        (FIXED_WORD_COUNT + 2 * self.patches.len() as u64) * WORD_BYTES
    }

    fn encode(&self) -> Vec<u8> {
        let Location { start, length, is_delta } = self.base;
        let fixed = [self.content_length, start, length.into(), is_delta.into(), self.patches.len() as u64];
        let patches = self.patches.iter().flat_map(|patch| [patch.start, patch.end - patch.start]);
        fixed.into_iter().chain(patches).flat_map(u64::to_le_bytes).collect()
    }

    fn read(contents: &File, record: Location) -> io::Result<Self> {
        let [content_length, start, length, is_delta, patch_count] =
            read_words(contents, record.start, FIXED_WORD_COUNT)?[..]
        else {
            return Err(make_damage_error());
        };
        let length = length.try_into().map_err(|_| make_damage_error())?;
        let base = Location { start, length, is_delta: is_delta != 0 };
        // A base precedes its delta, so a chain cannot loop.
        if base.get_end() > record.start
            || record.length == 0
            || content_length > u32::MAX.into()
            || patch_count > u64::from(record.length) / (2 * WORD_BYTES)
        {
            return Err(make_damage_error());
        }
        let words = read_words(contents, record.start + FIXED_WORD_COUNT * WORD_BYTES, 2 * patch_count)?;
        let parse_patch = |&[offset, length]: &[u64; 2]| {
            let end = offset.checked_add(length).filter(|end| length > 0 && *end <= content_length);
            end.map(|end| offset..end).ok_or_else(make_damage_error)
        };
        let patches = words.as_chunks().0.iter().map(parse_patch).collect::<io::Result<_>>()?;
        Ok(Self { content_length, base, patches })
    }
}

/// Maps each byte of one record's content to its position in the `contents` file.
pub struct ExtentMap {
    record: Location,
    /// For each range of the content, what to add to an offset, with wrap-around, to get its position.
    displacements: RangeMap<u64, u64>,
    pub content_length: u64,
    delta_count: u64,
}

impl ExtentMap {
    pub fn resolve(contents: &File, record: Location) -> io::Result<Self> {
        if record.get_end() > contents.metadata()?.len() {
            return Err(make_damage_error());
        }
        let (mut deltas, mut oldest) = (Vec::new(), record);
        while oldest.is_delta {
            let header = Header::read(contents, oldest)?;
            let delta_start = std::mem::replace(&mut oldest, header.base).start;
            deltas.push((delta_start, header));
        }
        let (mut displacements, mut content_length) = (RangeMap::new(), u64::from(oldest.length));
        if content_length > 0 {
            displacements.insert(0..content_length, oldest.start);
        }
        let delta_count = deltas.len() as u64;
        for (delta_start, header) in deltas.into_iter().rev() {
            let mut position = delta_start + header.get_length();
            content_length = header.content_length;
            for patch in header.patches {
                displacements.insert(patch.clone(), position.wrapping_sub(patch.start));
                position += patch.end - patch.start;
            }
        }
        Ok(Self { record, displacements, content_length, delta_count })
    }

    /// The ranges of the `contents` file that hold the content.
    pub fn get_stored_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let extents = self.displacements.iter().filter(|(extent, _)| extent.start < self.content_length);
        extents.map(|(extent, displacement)| {
            extent.start.wrapping_add(*displacement)
                ..extent.end.min(self.content_length).wrapping_add(*displacement)
        })
    }

    /// Fills `buffer` with the content from `offset` on.
    pub fn read_exact_at(&self, contents: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !buffer.is_empty() {
            let (extent, displacement) =
                self.displacements.get_key_value(&offset).ok_or_else(make_damage_error)?;
            let (part, rest) = buffer.split_at_mut(buffer.len().min((extent.end - offset) as usize));
            contents.read_exact_at(part, offset.wrapping_add(*displacement))?;
            (offset, buffer) = (offset + part.len() as u64, rest);
        }
        Ok(())
    }
}

/// How a content is to be stored.
pub enum Record {
    /// The record at this location already has the content.
    Existing(Location),
    /// `header` is empty for a plain record.
    New { header: Vec<u8>, data: Vec<u8> },
}

impl Record {
    pub fn new_plain(data: Vec<u8>) -> Self {
        Self::New { header: Vec::new(), data }
    }
}

/// Receives a content in order, and retains only the bytes that differ from the base.
pub struct DeltaEncoder {
    base: ExtentMap,
    base_buffer: Vec<u8>,
    content_length: u64,
    patches: Vec<Range<u64>>,
    data: Vec<u8>,
}

impl DeltaEncoder {
    /// Returns `None` if `base` is too short to save space, is damaged, or ends a chain of the maximum length.
    pub fn new(contents: &File, base: Location) -> Option<Self> {
        if !base.is_delta && (base.length as usize) < BLOCK_BYTES {
            return None;
        }
        let base = ExtentMap::resolve(contents, base).ok()?;
        (base.delta_count < MIN_CHAIN_LIMIT + base.content_length / BLOCK_BYTES as u64).then(|| Self {
            base,
            base_buffer: Vec::new(),
            content_length: 0,
            patches: Vec::new(),
            data: Vec::new(),
        })
    }

    pub fn push(&mut self, contents: &File, chunk: &[u8]) {
        let base_remainder = self.base.content_length.saturating_sub(self.content_length);
        let mut base_bytes = std::mem::take(&mut self.base_buffer);
        base_bytes.resize(chunk.len().min(base_remainder as usize), 0);
        if self.base.read_exact_at(contents, &mut base_bytes, self.content_length).is_err() {
            base_bytes.clear();
        }
        let (overlap, excess) = chunk.split_at(base_bytes.len());
        for (block, base_block) in overlap.chunks(BLOCK_BYTES).zip(base_bytes.chunks(BLOCK_BYTES)) {
            if block == base_block {
                self.content_length += block.len() as u64;
            } else {
                self.add_patch(block);
            }
        }
        if !excess.is_empty() {
            self.add_patch(excess);
        }
        self.base_buffer = base_bytes;
    }

    fn add_patch(&mut self, bytes: &[u8]) {
        let range = self.content_length..self.content_length + bytes.len() as u64;
        self.content_length = range.end;
        match self.patches.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.patches.push(range),
        }
        self.data.extend_from_slice(bytes);
    }

    pub fn finish(self) -> Record {
        let Self { base, content_length, patches, data, .. } = self;
        if patches.is_empty() && content_length == base.content_length {
            Record::Existing(base.record)
        } else if data.len() as u64 == content_length {
            Record::new_plain(data)
        } else {
            Record::New { header: Header { content_length, base: base.record, patches }.encode(), data }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    fn append_version(mut contents: &File, base: Option<Location>, content: &[u8]) -> Location {
        let record = match base.and_then(|base| DeltaEncoder::new(contents, base)) {
            Some(mut encoder) => {
                content.chunks(3 * BLOCK_BYTES).for_each(|chunk| encoder.push(contents, chunk));
                encoder.finish()
            }
            None => Record::new_plain(content.to_vec()),
        };
        match record {
            Record::Existing(location) => location,
            Record::New { header, data } => {
                let start = contents.metadata().unwrap().len();
                contents.write_all(&[&header[..], &data].concat()).unwrap();
                Location { start, length: (header.len() + data.len()) as u32, is_delta: !header.is_empty() }
            }
        }
    }

    fn read_version(contents: &File, location: Location) -> io::Result<Vec<u8>> {
        let extents = ExtentMap::resolve(contents, location)?;
        let mut content = vec![0; extents.content_length.min(1 << 20) as usize];
        extents.read_exact_at(contents, &mut content, 0).map(|()| content)
    }

    #[test]
    fn an_append_stores_its_bytes_and_a_header_until_the_chain_limit() {
        let (contents, mut content) = (tempfile::tempfile().unwrap(), vec![7; 2 * BLOCK_BYTES]);
        let mut location = append_version(&contents, None, &content);
        for _ in 0..MIN_CHAIN_LIMIT + 2 {
            content.push(b'x');
            location = append_version(&contents, Some(location), &content);
            assert_eq!((location.is_delta, location.length), (true, 7 * WORD_BYTES as u32 + 1));
        }
        assert_eq!(read_version(&contents, location).unwrap(), content);
        content.push(b'x');
        assert!(!append_version(&contents, Some(location), &content).is_delta);
    }

    #[test]
    fn a_damaged_base_is_not_inherited_and_a_damaged_header_does_not_panic() {
        let (contents, mut content) = (tempfile::tempfile().unwrap(), vec![7; 4 * BLOCK_BYTES]);
        let base = append_version(&contents, None, &content);
        contents.write_all_at(b"damage", 5000).unwrap();
        content.push(b'x');
        let delta = append_version(&contents, Some(base), &content);
        assert_eq!(read_version(&contents, delta).unwrap(), content);
        for word_index in 0..9 {
            let position = delta.start + word_index * WORD_BYTES;
            let original = read_words(&contents, position, 1).unwrap()[0];
            contents.write_all_at(&u64::MAX.to_le_bytes(), position).unwrap();
            assert!(read_version(&contents, delta).is_err(), "word {word_index}");
            contents.write_all_at(&original.to_le_bytes(), position).unwrap();
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_version_of_an_edited_file_is_read_back(
            edits in prop::collection::vec((0..40_000usize, 0..9000usize, any::<u8>(), any::<bool>()), 1..20),
        ) {
            let (contents, mut content) = (tempfile::tempfile().unwrap(), Vec::new());
            let mut versions: Vec<(Location, Vec<u8>)> = Vec::new();
            for (offset, length, byte, truncates) in edits {
                let end = offset + length;
                content.resize(if truncates { end } else { end.max(content.len()) }, 0);
                content[offset..end].fill(byte);
                let base = versions.last().map(|(location, _)| *location);
                versions.push((append_version(&contents, base, &content), content.clone()));
            }
            for (location, expected) in versions {
                prop_assert_eq!(read_version(&contents, location).unwrap(), expected);
            }
        }
    }
}
