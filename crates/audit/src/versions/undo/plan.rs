//! Decides what an undo does with each changed path. Nothing here modifies a file.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::access::run_as_owner;
use super::entry::{EntryHandle, describe_errno, describe_error};
use super::propagation::ContentGraph;
use super::{Conflict, Undo};
use crate::versions::change::{Change, Kind, Version};
use crate::versions::snapshot::Snapshot;
use crate::versions::store::MAX_VERSION_BYTES;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Removes an entry that the action created.
    Remove,
    /// Creates the earlier version, in place of any current entry.
    Restore,
    /// Resets the metadata of an entry whose content is still the earlier one.
    ResetMetadata,
}

pub struct Step<'a> {
    pub change: &'a Change,
    pub path: PathBuf,
    pub current: Option<Version>,
    pub operation: Operation,
    /// Why the path is not fully restored. Before `is_applied` is set, this cancels the step.
    pub conflict: Option<String>,
    pub is_applied: bool,
}

impl<'a> Step<'a> {
    /// Returns `None` if the path is already as it was before the action.
    fn new(change: &'a Change, snapshot: &Snapshot) -> Option<Self> {
        let path = change.exact_path();
        let current = snapshot.get_node(&path).map(|node| node.to_version());
        let operation = match (&change.before, &current) {
            (None, None) if find_access_obstacle(snapshot, &path).is_none() => return None,
            (None, _) => Operation::Remove,
            (Some(before), Some(current))
                if current.has_same_content(before) && !is_relinked(change, current) =>
            {
                if current.mode != before.mode {
                    Operation::ResetMetadata
                } else if is_unverifiable_write(change) {
                    Operation::Restore
                } else {
                    return None;
                }
            }
            (Some(_), _) => Operation::Restore,
        };
        Some(Self { change, path, current, operation, conflict: None, is_applied: false })
    }

    pub fn is_cancelled(&self) -> bool {
        self.conflict.is_some() && !self.is_applied
    }

    pub fn is_pending(&self) -> bool {
        self.conflict.is_none() && !self.is_applied
    }

    /// The version that this step creates.
    pub fn get_restored(&self) -> Option<&'a Version> {
        self.change.before.as_ref().filter(|_| self.operation == Operation::Restore)
    }

    /// The current entry that this step removes or replaces.
    pub fn get_displaced(&self) -> Option<&Version> {
        self.current.as_ref().filter(|_| self.operation != Operation::ResetMetadata)
    }

    /// Whether the path is still as the action left it.
    fn is_unchanged_since_action(&self) -> bool {
        match (&self.current, &self.change.after) {
            (Some(current), Some(after)) => {
                // Format 2 has neither a hash nor an inode for a file that the action made unreadable.
                let is_uncompared = self.operation == Operation::ResetMetadata && after.sha256.is_none();
                current.mode == after.mode && (is_uncompared || current.has_same_content(after))
            }
            (current, after) => current.is_none() && after.is_none(),
        }
    }
}

/// Whether the action split or joined hard links at this path, and `current` is still the inode that it left.
fn is_relinked(change: &Change, current: &Version) -> bool {
    change.before.as_ref().zip(change.after.as_ref()).is_some_and(|(before, after)| {
        before.links.or(after.links).is_some() && before.inode != after.inode && current.inode == after.inode
    })
}

/// Whether a file without an earlier hash has a new change time that no metadata explains. It may have been
/// written, with its modification time set back.
fn is_unverifiable_write(change: &Change) -> bool {
    change.before.as_ref().zip(change.after.as_ref()).is_some_and(|(before, after)| {
        before.kind == Kind::File
            && before.sha256.is_none()
            && (before.inode, before.mode, before.links) == (after.inode, after.mode, after.links)
    })
}

/// Why the state of `path` is unknown or must not be modified, if that is so.
fn find_access_obstacle(snapshot: &Snapshot, path: &Path) -> Option<String> {
    let Some((index, name)) = snapshot.find_index(path) else {
        return Some("the scope no longer has a scratch_dir".into());
    };
    if index.is_excluded(name) {
        return Some("it is now one of the guard's own files".into());
    }
    let mut ancestors =
        Path::new(OsStr::from_bytes(name)).ancestors().skip(1).map(|path| path.as_os_str().as_bytes());
    let unlisted = ancestors.find(|ancestor| index.unlisted().contains(*ancestor))?;
    Some(format!("the directory {} cannot be read, or contains too many files", index.display_name(unlisted)))
}

/// Why the store cannot supply `version`, given that it cannot.
pub fn describe_missing_version(version: &Version) -> &'static str {
    match version {
        Version { bytes, .. } if *bytes > MAX_VERSION_BYTES => "its earlier version was too large to keep",
        Version { kept: false, mode, .. } if mode & libc::S_IRUSR == 0 => {
            "its earlier version was unreadable"
        }
        Version { kept: false, .. } => "its earlier version was not kept",
        _ => "its earlier version has been deleted from the state folder, or damaged",
    }
}

pub struct Plan<'a> {
    pub snapshot: &'a Snapshot<'a>,
    /// Sorted by path, so a directory is followed by its descendants.
    pub steps: Vec<Step<'a>>,
    pub(super) graph: ContentGraph,
    /// The current paths of the inodes that restored files had, by root prefix and inode number.
    inode_paths: HashMap<(&'a str, u64), Vec<PathBuf>>,
}

impl<'a> Plan<'a> {
    pub fn new(undo: &'a Undo, snapshot: &'a Snapshot<'a>) -> Self {
        let mut steps: Vec<_> =
            undo.changes.iter().filter_map(|change| Step::new(change, snapshot)).collect();
        steps.sort_by(|first, second| first.path.cmp(&second.path));
        let mut plan = Self {
            snapshot,
            graph: ContentGraph::new(&steps, undo.is_forced),
            steps,
            inode_paths: HashMap::new(),
        };
        plan.find_inode_paths();
        // Each check uses the results of those before it.
        plan.cancel_where(|plan, step| plan.check_current_state(undo, step));
        plan.cancel_where(Self::check_parent);
        plan.cancel_where(Self::check_earlier_content);
        plan.cancel_where(Self::check_displaced_entry);
        if !undo.gaps.is_empty() {
            plan.protect_unknown_content();
        }
        plan.propagate_failures();
        plan
    }

    fn cancel_where(&mut self, find_conflict: impl Fn(&Self, &Step) -> Option<String>) {
        for step_index in 0..self.steps.len() {
            let step = &self.steps[step_index];
            if let Some(reason) = step.is_pending().then(|| find_conflict(self, step)).flatten() {
                self.cancel_step(step_index, reason);
            }
        }
    }

    pub fn find_step_index(&self, path: &Path) -> Option<usize> {
        self.steps.binary_search_by(|step| step.path.as_path().cmp(path)).ok()
    }

    fn find_active_step(&self, path: &Path) -> Option<&Step<'a>> {
        self.find_step_index(path)
            .map(|step_index| &self.steps[step_index])
            .filter(|step| !step.is_cancelled())
    }

    fn is_displaced(&self, path: &Path) -> bool {
        self.find_active_step(path).is_some_and(|step| step.get_displaced().is_some())
    }

    fn check_current_state(&self, undo: &Undo, step: &Step) -> Option<String> {
        if let Some(other_action) = undo.shared.get(&step.path) {
            return Some(format!(
                "action {other_action} ran at the same time and may have changed it; --shared puts it back all the same"
            ));
        }
        find_access_obstacle(self.snapshot, &step.path).or_else(|| {
            match step.current.as_ref().zip(step.change.after.as_ref()) {
                _ if step.is_unchanged_since_action() => None,
                Some((current, after))
                    if (current.kind, current.mode, current.bytes)
                        == (after.kind, after.mode, after.bytes)
                        && current.sha256.as_ref().and(after.sha256.as_ref()).is_none()
                        && after.get_identity().is_none() =>
                {
                    Some(format!(
                        "it has no hash that shows whether it is still as action {} left it",
                        undo.action
                    ))
                }
                _ => Some(format!("it has changed since action {}", undo.action)),
            }
        })
    }

    fn check_parent(&self, step: &Step) -> Option<String> {
        let (index, _) = step.get_restored().and(self.snapshot.find_index(&step.path))?;
        let parent = step.path.parent().filter(|parent| *parent != Path::new(index.prefix))?;
        if self.find_active_step(parent).and_then(Step::get_restored).is_some_and(Version::is_directory) {
            return None;
        }
        match self.snapshot.get_node(parent).map(|node| node.kind) {
            Some(Kind::Directory) => None,
            Some(Kind::Symlink) => Some(describe_errno(libc::ELOOP)),
            _ => Some(describe_errno(libc::ENOENT)),
        }
    }

    /// The content itself is read and verified when it is staged.
    fn check_earlier_content(&self, step: &Step) -> Option<String> {
        let before = step.get_restored().filter(|before| !before.is_directory())?;
        let is_available = self.snapshot.store.as_ref().is_some_and(|store| store.contains(before))
            || self.find_link_source(step).is_some();
        (!is_available).then(|| describe_missing_version(before).into())
    }

    /// An undo must itself be reversible, and removes no directory that contains anything else.
    fn check_displaced_entry(&self, step: &Step) -> Option<String> {
        let current = step.get_displaced()?;
        if current.is_directory() {
            let list = || EntryHandle::open(self.snapshot, &step.path)?.list_children();
            return match run_as_owner(self.snapshot, list) {
                Ok(names) if names.iter().all(|name| self.is_displaced(&step.path.join(name))) => None,
                Ok(_) => Some(describe_errno(libc::ENOTEMPTY)),
                Err(error) => Some(describe_error(&error)),
            };
        }
        if self.is_restored_elsewhere(current) {
            None
        } else if current.bytes > MAX_VERSION_BYTES {
            Some("it is too large to keep, so this could not be taken back".into())
        } else {
            let is_stored = self.snapshot.read_version(current).is_some();
            (!is_stored)
                .then(|| "its present content could not be kept, so this could not be taken back".into())
        }
    }

    /// Identifies the inode that a restored regular file had before the action.
    pub fn get_inode_key(&self, step: &Step) -> Option<(&'a str, u64)> {
        let inode = step.get_restored().filter(|before| before.kind == Kind::File)?.inode?;
        Some((self.snapshot.find_index(&step.path)?.0.prefix, inode))
    }

    fn find_inode_paths(&mut self) {
        self.inode_paths =
            self.steps.iter().filter_map(|step| Some((self.get_inode_key(step)?, Vec::new()))).collect();
        for index in &self.snapshot.indexes {
            for (name, node) in index.iter_nodes() {
                if let Some(paths) = self.inode_paths.get_mut(&(index.prefix, node.get_inode())) {
                    paths.push(OsStr::from_bytes(&index.qualify_name(name)).into());
                }
            }
        }
    }

    /// Finds the restored file's earlier inode under another path, with its content intact: the file was moved,
    /// or it has another hard link. Linking to it needs neither free space nor a stored version.
    pub fn find_link_source(&self, step: &Step) -> Option<&Path> {
        let (before, paths) = (step.get_restored()?, self.inode_paths.get(&self.get_inode_key(step)?)?);
        let source = paths.iter().find(|path| **path != step.path)?;
        let candidate = self.snapshot.get_node(source)?.to_version();
        let is_usable = if before.links.is_some() {
            // A mode that was set later, through another link, must not be reset.
            candidate.mode == before.mode || self.find_active_step(source).is_some()
        } else {
            // The file had one link, so it must end with one.
            paths.len() == candidate.get_link_count() && paths.iter().all(|path| self.is_displaced(path))
        };
        (is_usable && candidate.has_same_content(before)).then_some(source)
    }

    /// Returns the conflicts, and the paths that were modified.
    pub fn into_results(self) -> (Vec<Conflict>, BTreeSet<PathBuf>) {
        let (mut conflicts, mut applied_paths) = (Vec::new(), BTreeSet::new());
        for step in self.steps {
            conflicts.extend(step.conflict.map(|reason| Conflict { path: step.change.path.clone(), reason }));
            applied_paths.extend(step.is_applied.then_some(step.path));
        }
        (conflicts, applied_paths)
    }
}
