//! Executes a plan. Everything that needs free space happens before anything is replaced or removed.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::RenameFlags;

use super::access::{UnlockedDirectories, run_as_owner};
use super::entry::{EntryHandle, describe_error};
use super::plan::{Operation, Plan, Step, describe_missing_version};
use crate::versions::change::{Kind, Version};
use crate::versions::node::Node;

const STAGING_PREFIX: &str = ".labguard-undo-";
/// With more steps than this, one `syncfs` for each root is faster than a sync of each file.
const MAX_INDIVIDUAL_SYNCS: usize = 64;

/// A restored entry that is not at its final path yet.
struct StagedEntry {
    path: PathBuf,
    /// Whether it lies in a staged directory under its final name, and so moves with that directory.
    is_nested: bool,
}

pub struct Transaction<'p, 'a> {
    plan: &'p mut Plan<'a>,
    /// By step index.
    staged: BTreeMap<usize, StagedEntry>,
    /// The steps that recreate each inode which had several hard links. The first one wrote the content.
    link_groups: HashMap<(&'a str, u64), Vec<usize>>,
    has_displaced_entries: bool,
}

impl<'p, 'a> Transaction<'p, 'a> {
    pub fn new(plan: &'p mut Plan<'a>) -> Self {
        Self { plan, staged: BTreeMap::new(), link_groups: HashMap::new(), has_displaced_entries: false }
    }

    /// Records the result of each step in the plan.
    pub fn execute(mut self, unlocked: UnlockedDirectories) {
        run_as_owner(self.plan.snapshot, || {
            let step_indexes = 0..self.plan.steps.len();
            self.run_phase(step_indexes.clone(), Self::stage_entry);
            self.run_phase(step_indexes.clone(), Self::add_entry);
            self.sync_or_cancel();
            self.run_phase(step_indexes.clone(), |transaction, step_index| {
                transaction.verify_displaced(step_index)
            });
            self.discard_cancelled();
            self.run_phase(step_indexes.clone(), Self::replace_file);
            self.run_phase(step_indexes.rev(), Self::remove_entry);
            self.discard_cancelled();
            self.restore_metadata(unlocked);
            self.report_split_links();
        });
    }

    /// Calls `operation` for each pending step. An error cancels that step and its dependants at once.
    fn run_phase(
        &mut self,
        step_indexes: impl Iterator<Item = usize>,
        operation: fn(&mut Self, usize) -> io::Result<()>,
    ) {
        for step_index in step_indexes {
            if self.plan.steps[step_index].is_pending()
                && let Err(error) = operation(self, step_index)
            {
                self.plan.fail_step(step_index, describe_error(&error));
            }
        }
    }

    fn open_entry(&self, path: &Path) -> io::Result<EntryHandle> {
        EntryHandle::open(self.plan.snapshot, path)
    }

    fn syncs_each_file(&self) -> bool {
        self.plan.steps.len() <= MAX_INDIVIDUAL_SYNCS
    }

    fn stage_entry(&mut self, step_index: usize) -> io::Result<()> {
        let step = &self.plan.steps[step_index];
        let Some(before) = step.get_restored() else { return Ok(()) };
        let (parent, file_name) =
            step.path.parent().zip(step.path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let staged = match self.plan.find_step_index(parent).and_then(|index| self.staged.get(&index)) {
            Some(staged_parent) => StagedEntry { path: staged_parent.path.join(file_name), is_nested: true },
            None => {
                let name =
                    format!("{STAGING_PREFIX}{}", hex::encode(labguard_sys::generate_random_bytes::<8>()?));
                StagedEntry { path: parent.join(name), is_nested: false }
            }
        };
        let entry = self.open_entry(&staged.path)?;
        match before.kind {
            Kind::Directory => entry.create_directory()?,
            Kind::Symlink => entry.create_symlink(&self.read_content(before)?)?,
            Kind::File => self.stage_file(step_index, before, &entry)?,
        }
        self.staged.insert(step_index, staged);
        Ok(())
    }

    fn stage_file(&mut self, step_index: usize, before: &Version, entry: &EntryHandle) -> io::Result<()> {
        let step = &self.plan.steps[step_index];
        if let Some(source) = self.plan.find_link_source(step) {
            match self.open_entry(source).and_then(|source| entry.create_hard_link(&source)) {
                // Some file systems have no hard links.
                Err(_) if before.kept => {}
                result => return result,
            }
        }
        let group_key = self.plan.get_inode_key(step).filter(|_| before.links.is_some());
        let first_member = group_key.and_then(|key| self.link_groups.get(&key)?.first().copied());
        let has_same_content = |member: &usize| {
            self.plan.steps[*member].get_restored().is_some_and(|other| other.has_same_content(before))
        };
        match first_member.filter(has_same_content).and_then(|member| self.staged.get(&member)) {
            Some(source) => entry.create_hard_link(&self.open_entry(&source.path)?)?,
            None => entry.create_file(&self.read_content(before)?, self.syncs_each_file())?,
        }
        if let Some(key) = group_key {
            self.link_groups.entry(key).or_default().push(step_index);
        }
        Ok(())
    }

    fn read_content(&self, version: &Version) -> io::Result<Vec<u8>> {
        self.plan
            .snapshot
            .read_version(version)
            .ok_or_else(|| io::Error::other(describe_missing_version(version)))
    }

    /// Renames a staged entry to its final path, and marks the step and any nested steps as applied.
    fn commit_staged(&mut self, step_index: usize, flags: RenameFlags) -> io::Result<()> {
        let path = self.plan.steps[step_index].path.clone();
        self.open_entry(&self.staged[&step_index].path)?.rename_to(&self.open_entry(&path)?, flags)?;
        let moved_steps = self.plan.steps.iter_mut().enumerate().skip(step_index);
        for (index, step) in moved_steps.take_while(|(_, step)| step.path.starts_with(&path)) {
            step.is_applied |= self.staged.remove(&index).is_some();
        }
        Ok(())
    }

    /// Commits a staged entry whose final path is vacant.
    fn add_entry(&mut self, step_index: usize) -> io::Result<()> {
        match self.staged.get(&step_index) {
            Some(staged) if !staged.is_nested && self.plan.steps[step_index].current.is_none() => {
                self.commit_staged(step_index, RenameFlags::RENAME_NOREPLACE)
            }
            _ => Ok(()),
        }
    }

    /// Makes the restored contents, and the stored copies of the displaced ones, durable. Some file systems
    /// report a full disk only here.
    fn sync_or_cancel(&mut self) {
        let is_destructive = |step: &Step| step.is_pending() && step.get_displaced().is_some();
        if !self.plan.steps.iter().any(is_destructive) {
            return;
        }
        let snapshot = self.plan.snapshot;
        let sync = || {
            for index in snapshot.indexes.iter().filter(|_| !self.syncs_each_file()) {
                nix::unistd::syncfs(self.open_entry(Path::new(index.prefix))?.directory())?;
            }
            snapshot.store.as_ref().map_or(Ok(()), |store| store.sync())
        };
        if let Err(error) = sync() {
            for step_index in 0..self.plan.steps.len() {
                if is_destructive(&self.plan.steps[step_index]) {
                    self.plan
                        .cancel_step(step_index, format!("the restored files could not be synced: {error}"));
                }
            }
            self.plan.propagate_failures();
        }
    }

    /// Fails if the file to displace has been modified since the scan, which stored its content.
    fn verify_displaced(&self, step_index: usize) -> io::Result<()> {
        let step = &self.plan.steps[step_index];
        let Some(scanned) = step.get_displaced().filter(|current| !current.is_directory()) else {
            return Ok(());
        };
        let current = Node::from_status(&self.open_entry(&step.path)?.get_status()?).map(Node::to_version);
        if current.is_some_and(|current| current.get_identity() == scanned.get_identity()) {
            Ok(())
        } else {
            Err(io::Error::other("it was modified while the undo ran"))
        }
    }

    /// Replaces a file or symlink by another, atomically.
    fn replace_file(&mut self, step_index: usize) -> io::Result<()> {
        let step = &self.plan.steps[step_index];
        let versions = step.get_restored().zip(step.get_displaced());
        if versions.is_some_and(|(restored, displaced)| !restored.is_directory() && !displaced.is_directory())
        {
            self.verify_displaced(step_index)?;
            self.commit_staged(step_index, RenameFlags::empty())?;
            self.has_displaced_entries = true;
        }
        Ok(())
    }

    /// Removes an entry, and commits the staged entry of another kind if there is one.
    fn remove_entry(&mut self, step_index: usize) -> io::Result<()> {
        let step = &self.plan.steps[step_index];
        let Some(displaced) = step.get_displaced() else { return Ok(()) };
        self.verify_displaced(step_index)?;
        self.open_entry(&step.path)?.remove(displaced.is_directory())?;
        self.has_displaced_entries = true;
        if step.operation == Operation::Restore {
            return self.commit_staged(step_index, RenameFlags::RENAME_NOREPLACE);
        }
        self.plan.steps[step_index].is_applied = true;
        Ok(())
    }

    /// Deletes the staged entries of cancelled steps. Once something has been displaced, such an entry may be
    /// the only copy, so it stays and is reported.
    fn discard_cancelled(&mut self) {
        let cancelled: Vec<_> =
            self.staged.extract_if(.., |index, _| self.plan.steps[*index].is_cancelled()).collect();
        for (step_index, staged) in cancelled.into_iter().rev() {
            let is_directory = self.plan.steps[step_index].get_restored().is_some_and(Version::is_directory);
            let is_deleted = !self.has_displaced_entries
                && self.open_entry(&staged.path).and_then(|entry| entry.remove(is_directory)).is_ok();
            if let Some(reason) = self.plan.steps[step_index].conflict.as_mut().filter(|_| !is_deleted) {
                *reason += &format!("; its earlier version is at {}", staged.path.display());
            }
        }
    }

    /// Sets the modes and times of restored entries, and relocks directories. Children precede their parents,
    /// whose final modes may deny access.
    fn restore_metadata(&mut self, UnlockedDirectories(original_modes): UnlockedDirectories) {
        let is_due =
            |step: &Step| step.is_applied || step.is_pending() && step.operation == Operation::ResetMetadata;
        let mut step_indexes: BTreeMap<_, _> =
            original_modes.keys().map(|path| (path.clone(), None)).collect();
        let due_steps = self.plan.steps.iter().enumerate().filter(|(_, step)| is_due(step));
        step_indexes.extend(due_steps.map(|(step_index, step)| (step.path.clone(), Some(step_index))));
        for (path, step_index) in step_indexes.into_iter().rev() {
            let Some(step_index) = step_index else {
                let _ = self.open_entry(&path).and_then(|entry| entry.set_mode(original_modes[&path]));
                continue;
            };
            let result = self.set_metadata(&self.plan.steps[step_index]);
            let step = &mut self.plan.steps[step_index];
            step.is_applied = true;
            step.conflict =
                result.err().map(|error| format!("its mode or time could not be restored: {error}"));
        }
    }

    fn set_metadata(&self, step: &Step) -> io::Result<()> {
        let Some(before) = &step.change.before else { return Ok(()) };
        let entry = self.open_entry(&step.path)?;
        let current = Node::from_status(&entry.get_status()?).map(Node::to_version);
        // A linked inode that needs no change may belong to another account.
        if before.kind != Kind::Symlink && current.as_ref().is_none_or(|current| current.mode != before.mode)
        {
            entry.set_mode(before.mode)?;
        }
        // The time of a directory that stayed reflects later work too.
        let is_time_restored = !before.is_directory() || step.operation == Operation::Restore;
        match &before.modified {
            Some(modified)
                if is_time_restored && current.is_none_or(|current| current.modified != before.modified) =>
            {
                entry.set_modification_time(modified)
            }
            _ => Ok(()),
        }
    }

    /// Names the files that were rewritten from the store without some of their hard links.
    fn report_split_links(&mut self) {
        for mut members in std::mem::take(&mut self.link_groups).into_values() {
            members.retain(|member| self.plan.steps[*member].is_applied);
            for &member in &members {
                let step = &mut self.plan.steps[member];
                let link_count = step.get_restored().map_or(1, Version::get_link_count);
                if link_count > members.len() {
                    step.conflict.get_or_insert(format!(
                        "its content is restored, but {} of its {link_count} hard links lie outside the directory \
                         or have changed since, and are now separate files",
                        link_count - members.len()
                    ));
                }
            }
        }
    }
}
