//! Lists the files beside the log that the log vouches for, and what it says was never kept.

use std::collections::BTreeSet;

use anyhow::Result;
use labguard_audit::versions::Version;
use labguard_audit::{Decision, Entry, LogReader, StateDirectory, layout};
use regex_lite::Regex;
use serde::Serialize;

use super::StoredFile;

const MAX_LISTED_ITEMS: usize = 20;

pub struct ExpectedFile {
    /// Relative to the state directory.
    pub name: String,
    pub sha256: String,
    /// The action whose output it is.
    pub action: Option<u64>,
}

#[derive(Clone, Default, Serialize)]
pub struct Inventory {
    /// How many stored outputs, captures and lists of changes match their hashes.
    pub stored_files: u64,
    /// The actions whose outcome names something that was not kept.
    pub not_kept: Vec<u64>,
    /// The actions of which the log says that a file was stored, and that file has gone.
    pub deleted: Vec<u64>,
    /// The same for files of no single action, such as a scope's copy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deleted_files: Vec<String>,
    /// Present if room was running short at the last run.
    pub warning: Option<String>,
}

/// What the log says, before any file has been looked at.
#[derive(Default)]
pub struct Manifest {
    pub files: Vec<ExpectedFile>,
    /// The file versions that were kept for undo, oldest first, each with its file's path.
    pub versions: Vec<(String, Version)>,
    pub inventory: Inventory,
}

impl Manifest {
    pub fn read(state: &StateDirectory) -> Result<Self> {
        // The notes on a torn line and on an archived log each name a file.
        let noted_file = Regex::new(&format!(
            r"(?:bytes are in|The one before it is) ((?:{}|{})/[\w./-]+), sha256 ([0-9a-f]{{64}})",
            layout::TORN,
            layout::ARCHIVE
        ))?;
        let (mut manifest, mut policy_hashes) = (Self::default(), BTreeSet::new());
        LogReader::open(state)?.for_each_entry(None, |entry| {
            let profile_hashes = entry.stages.iter().map(|stage| &stage.profile_sha256);
            policy_hashes
                .extend(profile_hashes.chain(&entry.scope_sha256).filter(|it| !it.is_empty()).cloned());
            let note = entry.reason.as_ref().filter(|_| entry.decision == Decision::Note);
            // Other notes quote what an agent asked for.
            let note = note.filter(|text| {
                text.starts_with("a crash tore")
                    || entry.key.is_some() && text.contains(" started this log. ")
            });
            if let Some(found) = note.and_then(|text| noted_file.captures(text)) {
                manifest.files.push(ExpectedFile {
                    name: found[1].into(),
                    sha256: found[2].into(),
                    action: None,
                });
            }
            manifest.add_outcome(&entry);
            Ok(true)
        })?;
        // An archive has no copies of its own.
        for sha256 in policy_hashes
            .into_iter()
            .filter(|_| !state.path().parent().is_some_and(|it| it.ends_with(layout::ARCHIVE)))
        {
            manifest.files.push(ExpectedFile {
                name: format!("{}/{sha256}", layout::POLICY),
                sha256,
                action: None,
            });
        }
        Ok(manifest)
    }

    fn add_outcome(&mut self, entry: &Entry) {
        let Some((action, outcome)) = entry.action.zip(entry.outcome.as_ref()) else { return };
        if entry.output_sha256.is_some() {
            self.inventory.warning.clone_from(&outcome.storage_warning);
        }
        if !outcome.not_kept.is_empty() || outcome.stdout.stored.is_some() || outcome.stderr.stored.is_some()
        {
            self.inventory.not_kept.push(action);
        }
        for change in &entry.changed {
            let kept = change.before.iter().chain(&change.after).filter(|version| version.kept);
            self.versions.extend(kept.map(|version| (change.path.clone(), version.clone())));
        }
        let to_expected =
            |StoredFile { name, sha256, .. }| ExpectedFile { name, sha256, action: Some(action) };
        self.files.extend(StoredFile::all_of(entry).map(to_expected));
    }
}

impl Inventory {
    pub fn get_remarks(&self) -> Vec<String> {
        let remarks = [
            format_list(&self.not_kept).map(|list| {
                format!("Not kept in full, as the log itself records: action {list}. `labguard log show` says what and why.")
            }),
            format_list(&self.deleted).map(|list| format!("Stored and since deleted: action {list}. The hashes remain.")),
            format_list(&self.deleted_files).map(|list| format!("Stored and since deleted: {list}. The hashes remain.")),
            self.warning.as_ref().map(|text| format!("At the last run, {text}.")),
        ];
        remarks.into_iter().flatten().collect()
    }
}

/// None for an empty list.
fn format_list(items: &[impl ToString]) -> Option<String> {
    let listed = Vec::from_iter(items.iter().take(MAX_LISTED_ITEMS).map(ToString::to_string)).join(", ");
    match items.len().checked_sub(MAX_LISTED_ITEMS) {
        Some(rest @ 1..) => Some(format!("{listed} and {rest} more")),
        _ => (!items.is_empty()).then_some(listed),
    }
}
