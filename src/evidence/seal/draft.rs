//! A seal while it is being written.

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use labguard_audit::{Key, StateDirectory};
use labguard_files::sha256_reader;

use super::cancellation::Cancellation;
use super::sums::{self, Sums};
use super::{SIGNATURE, SUMS};
use crate::evidence::Progress;

pub struct Draft<'a> {
    folder: &'a Path,
    pub cancellation: &'a Cancellation,
    sums: Sums,
    bytes: u64,
    progress: Progress,
}

/// A reader that shows each piece to a function on its way.
struct Tee<R, F>(R, F);

impl<R: Read, F: FnMut(&[u8]) -> std::io::Result<()>> Read for Tee<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = self.0.read(buffer)?;
        (self.1)(&buffer[..length]).map(|()| length)
    }
}

impl<'a> Draft<'a> {
    pub fn new(folder: &'a Path, cancellation: &'a Cancellation) -> Self {
        Self { folder, cancellation, sums: Sums::new(), bytes: 0, progress: Progress::start() }
    }

    /// Copies `source` into the seal, and gives its hash.
    pub fn add(&mut self, name: impl AsRef<Path>, source: impl Read) -> Result<String> {
        let name = name.as_ref();
        let copy = || {
            let file = StateDirectory::open_private(&self.folder.join(name), OpenOptions::new().write(true))?;
            let mut length = 0;
            let hash = sha256_reader(Tee(source, |piece: &[u8]| {
                self.cancellation.check()?;
                // A sparse file costs a tool nothing, so its holes must not fill the disk here.
                if piece.iter().any(|byte| *byte != 0) {
                    file.write_all_at(piece, length)?;
                }
                length += piece.len() as u64;
                self.bytes += piece.len() as u64;
                self.progress.tell(|| format!("sealed {} files, {} MiB", self.sums.len(), self.bytes >> 20));
                Ok(())
            }))?;
            file.set_len(length).map(|()| hash)
        };
        let hash = copy().with_context(|| format!("cannot copy {} into the seal", name.display()))?;
        self.sums.insert(name.to_owned(), hash.clone());
        Ok(hash)
    }

    /// Adds a file of lines, unless there are none.
    pub fn add_list(&mut self, name: &str, lines: &[String]) -> Result<()> {
        if !lines.is_empty() {
            self.add(name, (lines.join("\n") + "\n").as_bytes())?;
        }
        Ok(())
    }

    pub fn sign(mut self, key: &Key) -> Result<()> {
        let text = sums::to_text(&self.sums);
        self.add(SUMS, &text[..])?;
        self.add(SIGNATURE, key.sign_seal(&text)?.as_bytes()).map(drop)
    }
}
