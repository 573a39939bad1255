//! Gives the owner temporary access to the entries that an undo needs, as after `chmod 000`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::entry::EntryHandle;
use crate::versions::omission::Omission;
use crate::versions::snapshot::Snapshot;

/// Runs `operation` with the file permissions of the account that owns the snapshot's directories.
pub fn run_as_owner<T>(snapshot: &Snapshot, operation: impl FnOnce() -> T) -> T {
    match snapshot.indexes.first() {
        Some(index) => index.root.owner().with_filesystem_ids(operation),
        None => operation(),
    }
}

/// The original mode of each directory to which the owner's missing permissions were added.
pub struct UnlockedDirectories(pub BTreeMap<PathBuf, u32>);

impl UnlockedDirectories {
    /// Unlocks each directory among `paths` and their ancestors. One that cannot be unlocked causes a conflict later.
    pub fn unlock(snapshot: &Snapshot, paths: &BTreeSet<PathBuf>) -> Self {
        let unlock = |path: &Path| {
            let entry = EntryHandle::open(snapshot, path).ok()?;
            let mode = entry.get_status().ok()?.st_mode;
            if mode & libc::S_IFMT != libc::S_IFDIR || mode & libc::S_IRWXU == libc::S_IRWXU {
                return None;
            }
            entry.set_mode(mode & 0o7777 | libc::S_IRWXU).ok().map(|()| (path.to_owned(), mode & 0o7777))
        };
        // A parent sorts before its children.
        let candidates: BTreeSet<_> = paths.iter().flat_map(|path| path.ancestors()).collect();
        Self(run_as_owner(snapshot, || candidates.into_iter().filter_map(unlock).collect()))
    }

    /// Brings `snapshot` up to date with the original modes, and with the content of unreadable files among `paths`.
    pub fn scan(&self, snapshot: &mut Snapshot, paths: &BTreeSet<PathBuf>) {
        snapshot.indexes.iter_mut().for_each(|index| index.invalidate());
        snapshot.refresh(&mut || true);
        for (path, mode) in &self.0 {
            snapshot.edit_node(path, |node| node.mode = *mode);
        }
        for path in paths {
            let Some(node) = snapshot.get_node(path) else { continue };
            // A change of mode would clear the set-user-ID and set-group-ID bits.
            if node.get_omission() == Some(Omission::Unreadable) && node.mode & !0o777 == 0 {
                let file = run_as_owner(snapshot, || open_unreadable_file(snapshot, path, node.mode));
                snapshot.store_file(path, file);
            }
        }
    }
}

fn open_unreadable_file(snapshot: &Snapshot, path: &Path, mode: u32) -> io::Result<std::fs::File> {
    let entry = EntryHandle::open(snapshot, path)?;
    entry.set_mode(mode | libc::S_IRUSR)?;
    let file = entry.open_file();
    entry.set_mode(mode).and(file)
}
