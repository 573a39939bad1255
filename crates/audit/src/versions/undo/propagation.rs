//! Cancels the steps that depend on a cancelled one.
//!
//! An action may have moved, archived or encoded a file before it removed the original. If the original cannot
//! be restored, every file that may contain it has to stay. Where the original is stored text that
//! the action edited and later work has displaced, the files' contents decide which those are. In any other case only their sizes do.

use std::collections::{HashMap, HashSet};

use super::entry::describe_errno;
use super::plan::{Plan, Step};
use super::text::{LineSet, is_opaque};
use crate::versions::change::{Kind, Version};

/// A shorter file is taken to be no archive of a longer one: the container formats' own fields nearly fill it.
const MIN_ARCHIVE_BYTES: u64 = 32;

/// Identifies a content, as [`Version::has_same_content`] does.
#[derive(PartialEq, Eq, Hash)]
enum ContentKey {
    Hash(String),
    Identity(u64, u64, String),
}

/// An empty content has no key, since it cannot be lost.
fn get_content_keys(version: &Version) -> impl Iterator<Item = ContentKey> {
    let identity =
        version.get_identity().map(|(inode, bytes, time)| ContentKey::Identity(inode, bytes, time.into()));
    version.sha256.clone().map(ContentKey::Hash).into_iter().chain(identity).filter(|_| version.bytes > 0)
}

/// The indexes of the steps that involve each content.
#[derive(Default)]
struct StepsByContent(HashMap<ContentKey, Vec<usize>>);

impl StepsByContent {
    fn insert(&mut self, version: Option<&Version>, step_index: usize) {
        for key in version.into_iter().flat_map(get_content_keys) {
            self.0.entry(key).or_default().push(step_index);
        }
    }

    fn find(&self, version: &Version) -> impl Iterator<Item = usize> {
        get_content_keys(version).filter_map(|key| self.0.get(&key)).flatten().copied()
    }
}

/// Which contents the steps restore and displace, and what is known to be unrecoverable.
#[derive(Default)]
pub struct ContentGraph {
    restored: StepsByContent,
    displaced: StepsByContent,
    /// Cancelled steps whose dependants have not been cancelled yet.
    unpropagated: Vec<usize>,
    /// Lines of unrestored text that have not been searched for yet.
    lost_lines: LineSet,
    /// If set, every created entry and every regular file of at least this size is protected already.
    min_protected_bytes: Option<u64>,
    /// Whether an operation has failed, as on a full disk.
    has_io_failure: bool,
    /// The hashes of unrestored contents whose possible containers are protected by size already.
    protected_hashes: HashSet<String>,
    /// Whether the operator has turned off the protection of files that only may contain a loss.
    is_forced: bool,
}

impl ContentGraph {
    pub fn new(steps: &[Step], is_forced: bool) -> Self {
        let mut graph = Self { is_forced, ..Self::default() };
        for (step_index, step) in steps.iter().enumerate() {
            graph.restored.insert(step.get_restored(), step_index);
            graph.displaced.insert(step.get_displaced(), step_index);
        }
        graph
    }
}

impl Plan<'_> {
    /// Has no effect on a step that is applied or cancelled. [`Plan::propagate_failures`] must follow.
    pub(super) fn cancel_step(&mut self, step_index: usize, reason: String) {
        if self.steps[step_index].is_pending() {
            self.steps[step_index].conflict = Some(reason);
            self.graph.unpropagated.push(step_index);
        }
    }

    /// Cancels a step whose operation has failed, and its dependants.
    pub fn fail_step(&mut self, step_index: usize, reason: String) {
        self.graph.has_io_failure = true;
        self.cancel_step(step_index, reason);
        self.propagate_failures();
    }

    pub fn propagate_failures(&mut self) {
        while !self.graph.unpropagated.is_empty() {
            while let Some(step_index) = self.graph.unpropagated.pop() {
                self.cancel_relatives(step_index);
                self.protect_content(step_index);
            }
            self.protect_by_content();
        }
    }

    /// Whether an active step recreates the content of `version`.
    pub(super) fn is_restored_elsewhere(&self, version: &Version) -> bool {
        self.graph.restored.find(version).map(|step_index| &self.steps[step_index]).any(|step| {
            !step.is_cancelled()
                && step.get_restored().is_some_and(|restored| restored.has_same_content(version))
        })
    }

    /// An entry that stays keeps its parent from being removed. A directory that is not recreated gets no children.
    fn cancel_relatives(&mut self, step_index: usize) {
        let step = &self.steps[step_index];
        let parent_index =
            step.current.as_ref().and(step.path.parent()).and_then(|path| self.find_step_index(path));
        let errno = match &step.current {
            Some(current) if current.kind == Kind::Symlink => libc::ELOOP,
            _ => libc::ENOENT,
        };
        let descendant_count = match step.get_restored() {
            Some(restored) if restored.is_directory() => {
                self.steps[step_index + 1..].partition_point(|other| other.path.starts_with(&step.path))
            }
            _ => 0,
        };
        for descendant_index in step_index + 1..=step_index + descendant_count {
            self.cancel_step(descendant_index, describe_errno(errno));
        }
        if let Some(parent_index) = parent_index.filter(|index| self.steps[*index].get_displaced().is_some())
        {
            self.cancel_step(parent_index, describe_errno(libc::ENOTEMPTY));
        }
    }

    /// Keeps every file that may contain the content which a cancelled step was to restore.
    fn protect_content(&mut self, step_index: usize) {
        let step = &self.steps[step_index];
        let Some(lost) = step.get_restored().filter(|restored| restored.bytes > 0) else { return };
        if lost.sha256.as_ref().is_some_and(|hash| self.graph.protected_hashes.contains(hash)) {
            return;
        }
        let is_copy = |other_index: &usize| {
            *other_index != step_index
                && self.steps[*other_index]
                    .get_displaced()
                    .is_some_and(|current| current.has_same_content(lost))
        };
        let copies: Vec<_> = self.graph.displaced.find(lost).filter(is_copy).collect();
        if !copies.is_empty() {
            for copy_index in copies {
                self.cancel_step(
                    copy_index,
                    "it holds a file that cannot be put back in its earlier place".into(),
                );
            }
        } else if lost.kind == Kind::File && !self.is_restored_elsewhere(lost) {
            let read_current = || self.snapshot.read_version(step.current.as_ref()?);
            match self.snapshot.read_version(lost) {
                // The file has only been appended to.
                Some(content) if read_current().is_some_and(|current| current.starts_with(&content)) => {}
                // An action that removes its source has usually transformed it, so lines cannot be compared.
                Some(content)
                    if step.change.after.is_some() && !self.graph.has_io_failure && !is_opaque(&content) =>
                {
                    self.graph.lost_lines.insert_lines(&content)
                }
                _ => {
                    self.graph.protected_hashes.extend(lost.sha256.clone());
                    self.protect_by_size(MIN_ARCHIVE_BYTES.min(lost.bytes + 1))
                }
            }
        }
    }

    /// For an action whose record is incomplete, and which may therefore have removed anything.
    pub(super) fn protect_unknown_content(&mut self) {
        self.protect_by_size(MIN_ARCHIVE_BYTES);
    }

    /// Keeps every entry that the action created, and every regular file of at least `min_bytes`.
    fn protect_by_size(&mut self, min_bytes: u64) {
        if self.graph.min_protected_bytes.is_none_or(|protected_bytes| min_bytes < protected_bytes) {
            self.graph.min_protected_bytes = Some(min_bytes);
            self.protect_where(|step, current| {
                step.change.before.is_none() || current.kind == Kind::File && current.bytes >= min_bytes
            });
        }
    }

    fn protect_by_content(&mut self) {
        let (lost_lines, snapshot) = (std::mem::take(&mut self.graph.lost_lines), self.snapshot);
        if !lost_lines.is_empty() {
            self.protect_where(|_, current| {
                current.kind == Kind::File
                    && snapshot.read_version(current).is_none_or(|content| lost_lines.may_occur_in(&content))
            });
        }
    }

    /// Cancels each step whose displaced entry satisfies `may_contain_loss`, unless its content is recreated elsewhere.
    fn protect_where(&mut self, may_contain_loss: impl Fn(&Step, &Version) -> bool) {
        if self.graph.is_forced {
            return;
        }
        for step_index in 0..self.steps.len() {
            let step = &self.steps[step_index];
            if let Some(current) = step.get_displaced().filter(|_| step.is_pending())
                && !self.is_restored_elsewhere(current)
                && may_contain_loss(step, current)
            {
                let reason = "it may hold content that cannot be put back; --force reverts it all the same";
                self.cancel_step(step_index, reason.into());
            }
        }
    }
}
