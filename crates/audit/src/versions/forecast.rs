//! Determines before a command runs which of its possible changes could not be undone.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use labguard_files::format_mebibytes;

use super::abbreviate_list;
use super::index::Index;
use super::name::{Name, as_path, get_descendant_range};
use super::omission::OmissionSummary;
use super::snapshot::Snapshot;
use super::store::MAX_VERSION_BYTES;

/// The files that a command may change.
pub enum WriteTargets {
    Any,
    /// These host paths, and everything beneath them.
    Paths(Vec<PathBuf>),
}

impl WriteTargets {
    /// The names in `index` of the targets, or `None` if the whole root is one.
    fn get_names(&self, index: &Index) -> Option<BTreeSet<Name>> {
        let Self::Paths(paths) = self else { return None };
        let relative_paths = paths.iter().filter_map(|path| path.strip_prefix(index.root.path()).ok());
        let normalize = |path: &Path| PathBuf::from_iter(path.components()).as_os_str().as_bytes().to_vec();
        Some(relative_paths.map(normalize).collect::<BTreeSet<_>>())
            .filter(|names| !names.contains(&Name::new()))
    }
}

impl Snapshot<'_> {
    /// Returns a warning if undo could not revert some change to `targets`. The snapshot must be up to date.
    pub fn forecast_undo(&self, targets: &WriteTargets) -> Option<String> {
        let (mut omissions, mut unlisted) = (OmissionSummary::default(), Vec::new());
        for index in &self.indexes {
            let (target_names, unstored) = (targets.get_names(index), index.unstored());
            let mut add_file = |name: &Name, omission| omissions.add(omission, || index.display_name(name));
            match &target_names {
                None => unstored.iter().for_each(|(name, file)| add_file(name, file.omission)),
                Some(names) => {
                    let find_files = |name: &Name| {
                        unstored
                            .get_key_value(name)
                            .into_iter()
                            .chain(unstored.range(get_descendant_range(name)))
                    };
                    let files: BTreeMap<_, _> = names.iter().flat_map(find_files).collect();
                    files.into_iter().for_each(|(name, file)| add_file(name, file.omission));
                }
            }
            let is_exposed = |directory: &&Name| {
                let is_nested = |name: &Name| {
                    as_path(name).starts_with(as_path(directory))
                        || as_path(directory).starts_with(as_path(name))
                };
                target_names.as_ref().is_none_or(|names| directory.is_empty() || names.iter().any(is_nested))
            };
            unlisted.extend(index.unlisted().iter().filter(is_exposed).map(|name| index.display_name(name)));
        }
        let files = omissions.describe(|paths, cause| format!("overwriting or removing {paths} ({cause})"));
        let directories = (!unlisted.is_empty()).then(|| {
            format!(
                "changes in {} (unreadable, or too many files)",
                abbreviate_list(&unlisted, unlisted.len())
            )
        });
        let risks: Vec<_> =
            [files, directories, self.describe_low_capacity()].into_iter().flatten().collect();
        (!risks.is_empty()).then(|| format!("some changes cannot be undone: {}", risks.join("; ")))
    }

    /// Undo reverts a file only if its new content is stored too.
    fn describe_low_capacity(&self) -> Option<String> {
        if self.store.is_none() {
            return Some("any write, because versions/ in the state directory cannot be opened".into());
        }
        let (capacity, bound) = self.quota.get_version_capacity();
        (capacity < MAX_VERSION_BYTES.min(self.quota.get_version_limit() / 5)).then(|| {
            format!("writing more than {} MiB (then {})", format_mebibytes(capacity), bound.reason())
        })
    }
}
