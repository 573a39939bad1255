//! The indexes of the directories that one action can write, together with the version store.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use labguard_policy::Policy;

use super::change::Version;
use super::content::ContentReader;
use super::index::{Difference, Index};
use super::node::Node;
use super::store::Store;
use super::watch::Watch;
use crate::{Quota, StateDirectory};

/// The indexes and the store that an executor retains from one action to the next.
#[derive(Default)]
pub struct Tracker {
    /// A long-lived executor uses inotify. Any other walks each directory.
    is_long_lived: bool,
    indexes: Vec<Index>,
    store: Option<Store>,
}

/// Which of the lab's writable directories to index.
#[derive(Clone, Copy)]
pub struct RootSelection {
    pub has_work: bool,
    /// The persistent `/tmp` and `~`, if the scope has them.
    pub has_scratch: bool,
}

pub struct Snapshot<'a> {
    pub(super) indexes: Vec<&'a mut Index>,
    pub(super) store: Option<&'a mut Store>,
    pub(super) quota: Quota,
}

impl Tracker {
    pub fn long_lived() -> Self {
        Self { is_long_lived: true, ..Self::default() }
    }

    /// Scans nothing: the snapshot is out of date until [`Snapshot::refresh`] is called.
    pub fn open_snapshot(
        &mut self,
        policy: &Policy,
        state: &StateDirectory,
        quota: &Quota,
        roots: RootSelection,
    ) -> Snapshot<'_> {
        if !self.store.as_ref().is_some_and(|store| store.is_current(state)) {
            (self.store, self.indexes) = (Store::open(state).ok(), Vec::new());
        }
        let work = roots.has_work.then_some(("", &policy.work_directory));
        let scratch =
            policy.scratch.iter().filter(|_| roots.has_scratch).flat_map(|scratch| scratch.mounts());
        let selected: Vec<_> = work.into_iter().chain(scratch).collect();
        for &(prefix, root) in &selected {
            self.indexes.retain(|index| index.prefix != prefix || index.root.identity() == root.identity());
            if self.indexes.iter().all(|index| index.prefix != prefix) {
                let excluded = policy
                    .get_policy_paths()
                    .chain(policy.private_directories().iter().map(PathBuf::as_path));
                self.indexes.push(Index::new(
                    root,
                    prefix,
                    excluded,
                    self.is_long_lived.then(Watch::new).flatten(),
                ));
            }
        }
        self.indexes.sort_by_key(|index| index.prefix);
        let is_selected = |index: &&mut Index| selected.iter().any(|(prefix, _)| *prefix == index.prefix);
        let indexes = self.indexes.iter_mut().filter(is_selected).collect();
        Snapshot { indexes, store: self.store.as_mut(), quota: quota.clone() }
    }
}

impl Snapshot<'_> {
    /// Stores every file that has changed since the previous scan. Stops early once `should_continue` is false.
    pub fn refresh(&mut self, should_continue: &mut dyn FnMut() -> bool) {
        for index in &mut self.indexes {
            index.retry_unstored(|| self.quota.get_version_capacity().0);
        }
        self.update_indexes(None, should_continue);
    }

    pub(super) fn update_indexes(
        &mut self,
        mut difference: Option<&mut Difference>,
        should_continue: &mut dyn FnMut() -> bool,
    ) {
        let hashes_all = difference.is_some();
        let mut reader =
            ContentReader::new(self.store.as_deref_mut(), &self.quota, should_continue, hashes_all);
        for index in &mut self.indexes {
            index.update(&mut reader, difference.as_deref_mut());
        }
        if let Some(store) = &mut self.store {
            store.evict_if_large();
        }
    }

    /// For a [`Change`](super::Change)'s path: the position of its index in `indexes`, and its name there.
    fn find_position<'p>(&self, path: &'p Path) -> Option<(usize, &'p [u8])> {
        self.indexes.iter().enumerate().find_map(|(position, index)| {
            let name = path.strip_prefix(index.prefix).ok().filter(|name| name.is_relative())?;
            Some((position, name.as_os_str().as_bytes()))
        })
    }

    pub(super) fn find_index<'p>(&self, path: &'p Path) -> Option<(&Index, &'p [u8])> {
        self.find_position(path).map(|(position, name)| (&*self.indexes[position], name))
    }

    pub(super) fn get_node(&self, path: &Path) -> Option<&Node> {
        self.find_index(path).and_then(|(index, name)| index.get_node(name))
    }

    pub(super) fn edit_node(&mut self, path: &Path, edit: impl FnOnce(&mut Node)) {
        if let Some((position, name)) = self.find_position(path) {
            self.indexes[position].edit_node(name, edit);
        }
    }

    /// Stores the content of a file that the scan could not open.
    pub(super) fn store_file(&mut self, path: &Path, file: io::Result<File>) {
        let Some(stamp) = self.get_node(path).map(|node| node.stamp) else { return };
        let (content, _) = ContentReader::new(self.store.as_deref_mut(), &self.quota, &mut || true, true)
            .read_file(stamp, None, || file);
        self.edit_node(path, |node| node.content = content);
    }

    /// The stored content of `version`, verified against its hash.
    pub(super) fn read_version(&self, version: &Version) -> Option<Vec<u8>> {
        self.store.as_ref()?.read(version)
    }
}
