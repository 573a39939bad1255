//! The one verification of a state directory: the chain, and every stored file that it vouches for.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use labguard_audit::layout::{HEAD, LOG};
use labguard_audit::versions::Store as Versions;
use labguard_audit::{Integrity, IntegrityFailure, StateDirectory, TrustedKey, verify_state};
use labguard_files::sha256_reader;

use super::Progress;
use super::inventory::{ExpectedFile, Inventory, Manifest};
use super::stored::open_if_present;

/// Inode, size and change time. It changes whenever the file does, even if its length stays.
type Stamp = (u64, u64, i64, i64);

pub struct Verification {
    pub integrity: Integrity,
    /// None if only the chain was checked, or if something is broken.
    pub inventory: Option<Inventory>,
}

impl From<Integrity> for Verification {
    fn from(integrity: Integrity) -> Self {
        Self { integrity, inventory: None }
    }
}

impl Verification {
    /// Verifies against `trusted`, or else the directory's own key. Progress goes to stderr.
    pub fn of_state(state: &StateDirectory, trusted: Option<&TrustedKey>) -> Result<Self> {
        let mut progress = Progress::start();
        Verifier::default()
            .verify_state(state, trusted, &mut |name| progress.tell(|| format!("checking {name}")))
    }

    /// What an intact verdict rests on and leaves open, a sentence each.
    pub fn get_remarks(&self) -> Vec<String> {
        let of_chain = self.integrity.iter().flat_map(|intact| intact.format_notes());
        of_chain.chain(self.inventory.iter().flat_map(Inventory::get_remarks)).collect()
    }
}

/// Can verify again and again, and then reads only the files that have changed.
#[derive(Default)]
pub struct Verifier {
    /// The stamps of the log and the head, and what was read from them.
    chain: Option<([Option<Stamp>; 2], Integrity, Manifest)>,
    /// By file name.
    hashes: HashMap<String, (Stamp, String)>,
    /// The stamps of the version store's files when it was last found intact.
    intact_store: Option<[Option<Stamp>; 2]>,
}

fn get_stamp(file: &File) -> io::Result<Stamp> {
    file.metadata().map(|metadata| (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
}

fn get_stamps(state: &StateDirectory, names: [impl AsRef<Path>; 2]) -> [Option<Stamp>; 2] {
    names.map(|name| state.open_file(name).and_then(|file| get_stamp(&file)).ok())
}

impl Verifier {
    pub fn has_chain_changed(&self, state: &StateDirectory) -> bool {
        self.chain.as_ref().is_none_or(|(stamps, ..)| *stamps != get_stamps(state, [LOG, HEAD]))
    }

    /// `report_progress` gets the name of each file.
    pub fn verify_state(
        &mut self,
        state: &StateDirectory,
        trusted: Option<&TrustedKey>,
        report_progress: &mut dyn FnMut(&str),
    ) -> Result<Verification> {
        let stamps = get_stamps(state, [LOG, HEAD]);
        let chain = match self.chain.take().filter(|(known, ..)| *known == stamps) {
            Some(chain) => chain,
            None => {
                let integrity = verify_state(state, trusted)?;
                let manifest = if integrity.is_ok() { Manifest::read(state)? } else { Manifest::default() };
                (stamps, integrity, manifest)
            }
        };
        let (_, integrity, manifest) = self.chain.insert(chain);
        let mut inventory = manifest.inventory.clone();
        for ExpectedFile { name, sha256, action } in &manifest.files {
            report_progress(name);
            match (get_hash(&mut self.hashes, state, name)?, action) {
                (Some(hash), _) if hash == sha256 => inventory.stored_files += u64::from(action.is_some()),
                (Some(_), _) => {
                    let problem = format!("{name} does not match its hash in the log");
                    return Ok(Err(IntegrityFailure { line: 0, problem }).into());
                }
                (None, Some(action)) => inventory.deleted.push(*action),
                (None, None) => inventory.deleted_files.push(name.clone()),
            }
        }
        inventory.deleted.dedup();
        let store_stamps = get_stamps(state, Versions::get_file_names());
        if !store_stamps.contains(&None) && self.intact_store != Some(store_stamps) {
            report_progress("file versions");
            let store = Versions::for_reading(state).context("cannot read the file versions")?;
            if let Some(path) = store.find_damaged(manifest.versions.iter().rev()) {
                let problem =
                    format!("a version of {path} in versions/contents does not match its hash in the log");
                return Ok(Err(IntegrityFailure { line: 0, problem }).into());
            }
            self.intact_store = integrity.is_ok().then_some(store_stamps);
        }
        Ok(Verification { inventory: integrity.is_ok().then_some(inventory), integrity: integrity.clone() })
    }
}

/// None if the file has been deleted. Anything but a regular file has the empty text as its hash.
fn get_hash<'a>(
    hashes: &'a mut HashMap<String, (Stamp, String)>,
    state: &StateDirectory,
    name: &str,
) -> Result<Option<&'a str>> {
    let Some(file) = open_if_present(state, name)? else { return Ok(None) };
    let stamp = get_stamp(&file)?;
    if hashes.get(name).is_none_or(|(known, _)| *known != stamp) {
        let hash = match file.metadata()?.is_file() {
            true => sha256_reader(file),
            false => Ok(String::new()),
        };
        hashes.insert(name.to_owned(), (stamp, hash.with_context(|| format!("cannot read {name}"))?));
    }
    Ok(hashes.get(name).map(|(_, hash)| hash.as_str()))
}
