//! A scope with its profiles and directories, as of the time it was loaded.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use labguard_files::{DirectoryHandle, sha256, text};
use labguard_sys::Account;
use serde::Serialize;

use super::directories::{ScratchDirectories, is_home_directory, open_work_directory};
use super::profile::Profile;
use super::scope::Scope;
use super::source::ProfileSource;

/// A serialisable policy, from which another process can rebuild the same policy.
#[derive(Clone, Serialize)]
pub struct PolicyText {
    path: PathBuf,
    scope: Vec<u8>,
    /// Only the operator's, since the other process has the built-in ones.
    profiles: Vec<ProfileSource>,
}

/// Everything that decides what may run.
#[derive(Clone)]
pub struct Policy {
    pub scope: Scope,
    pub work_directory: DirectoryHandle,
    pub scratch: Option<ScratchDirectories>,
    /// The enabled tools. A profile is parsed only once a command names it.
    tools: BTreeMap<String, (ProfileSource, OnceCell<Rc<Profile>>)>,
    /// The executor's own directories, which no tool may access.
    private: Vec<PathBuf>,
}

impl Policy {
    pub fn load(scope_file: &Path) -> Result<Self> {
        let scope = Scope::load(scope_file)?;
        let sources = ProfileSource::find_each(&scope.tools, scope.profiles_dir.as_deref())
            .context("tools")
            .with_context(|| scope.path.display().to_string())?;
        Self::new(scope, sources)
    }

    /// Rebuilds the policy from its serialised text, regardless of the files' current contents.
    pub fn from_text(PolicyText { path, scope, profiles }: PolicyText) -> Result<Self> {
        let scope = Scope::parse(path, scope)?;
        let built_in = scope.tools.iter().filter(|tool| !profiles.iter().any(|own| own.tool == **tool));
        let built_in = built_in.map(|tool| ProfileSource::find(tool, None)).collect::<Result<Vec<_>>>()?;
        Self::new(scope, [profiles, built_in].concat())
    }

    pub fn to_text(&self) -> PolicyText {
        let Scope { path, bytes, .. } = &self.scope;
        let own = self.sources().filter(|source| source.path.is_some());
        PolicyText { path: path.clone(), scope: bytes.clone(), profiles: own.cloned().collect() }
    }

    pub(super) fn new(scope: Scope, sources: Vec<ProfileSource>) -> Result<Self> {
        let scope_file = scope.path.display().to_string();
        let open = || {
            let work = open_work_directory(&scope.work_dir).context("work_dir")?;
            let scratch = scope.scratch_dir.as_ref().map(|path| ScratchDirectories::open(path, &work));
            let scratch = scratch.transpose().context("scratch_dir")?;
            let tools = sources.into_iter().map(|source| (source.tool.clone(), (source, OnceCell::new())));
            let policy =
                Self { scope, work_directory: work, scratch, tools: tools.collect(), private: Vec::new() };
            policy.check_directories().map(|()| policy)
        };
        open().context(scope_file)
    }

    /// Refuses a layout in which what a tool writes could widen a later command.
    fn check_directories(&self) -> Result<()> {
        let scope = &self.scope;
        for (index, writable) in self.writable_directories().enumerate() {
            let role = if index == 0 { "work" } else { "scratch" };
            if let Some(directory) =
                scope.unresolved_directories.iter().find(|directory| writable.contains_symlink_to(directory))
            {
                bail!(
                    "{} passes through a link in the {role} folder, which a tool could turn elsewhere; name the real folder",
                    directory.display()
                );
            }
            if let Some(directory) =
                scope.program_dirs.iter().find(|directory| paths_overlap(directory, writable.path()))
            {
                bail!(
                    "program_dirs: {} overlaps the {role} folder, where a tool could replace a program; keep the two apart",
                    directory.display()
                );
            }
        }
        if let Some(directory) = scope
            .program_dirs
            .iter()
            .find(|directory| is_home_directory(directory, self.work_directory.owner()))
        {
            bail!(
                "program_dirs: {} is a home folder, which tools could then read; name a narrower one",
                directory.display()
            );
        }
        for scratch_directory in self.writable_directories().skip(1) {
            let mut others = self
                .get_policy_paths()
                .chain([self.work_directory.path()])
                .chain(scope.read_only.iter().map(PathBuf::as_path));
            if let Some(path) = others.find(|path| path.starts_with(scratch_directory.path())) {
                bail!(
                    "scratch_dir: tools could rewrite {}, which lies in it; keep the two apart",
                    path.display()
                );
            }
            ensure!(
                !scratch_directory.contains_symlink_to(&scope.work_dir),
                "work_dir passes through a link in the scratch folder, which a tool could turn elsewhere; name the real folder"
            );
        }
        Ok(())
    }

    /// The work directory, followed by the scratch subdirectories.
    pub fn writable_directories(&self) -> impl Iterator<Item = &DirectoryHandle> {
        [&self.work_directory]
            .into_iter()
            .chain(self.scratch.iter().flat_map(|scratch| [&scratch.tmp, &scratch.home]))
    }

    /// Whether loading the scope again would read the same text.
    pub fn matches_files_on_disk(&self, scope_file: &Path) -> bool {
        let Scope { path, bytes, profiles_dir, tools, .. } = &self.scope;
        let is_unchanged =
            |now: &ProfileSource| self.source(&now.tool).is_some_and(|old| old.text == now.text);
        scope_file.canonicalize().is_ok_and(|now| now == *path)
            && text::read_limited(path, bytes.len() as u64).is_ok_and(|now| now == *bytes)
            && profiles_dir.as_deref().is_none_or(|directory| {
                ProfileSource::find_each(tools, Some(directory)).is_ok_and(|now| now.iter().all(is_unchanged))
            })
    }

    /// Reopens a work or scratch directory that was removed and recreated at the same path.
    pub fn reopen_work_directory(&mut self) -> Result<()> {
        if self.writable_directories().all(is_unchanged_on_disk) {
            return Ok(());
        }
        let work = open_work_directory(self.work_directory.path())?;
        ensure!(
            work.path() == self.work_directory.path(),
            "the work folder {} has become a link",
            self.work_directory.path().display()
        );
        let scratch = self.scratch.as_ref().and_then(|scratch| scratch.tmp.path().parent());
        self.scratch = scratch.map(|path| ScratchDirectories::open(path, &work)).transpose()?;
        self.work_directory = work;
        self.check_directories()
    }

    /// Makes one of the executor's directories inaccessible to every command.
    pub fn add_private_directory(&mut self, directory: PathBuf) -> Result<()> {
        if let Some(scratch_directory) = self
            .writable_directories()
            .skip(1)
            .find(|scratch_directory| paths_overlap(scratch_directory.path(), &directory))
        {
            bail!(
                "scratch_dir: {} overlaps labguard's own folder {}; keep the two apart",
                scratch_directory.path().display(),
                directory.display()
            );
        }
        self.private.push(directory);
        Ok(())
    }

    pub(super) fn is_private(&self, path: &Path) -> bool {
        self.private.iter().any(|directory| path.starts_with(directory))
    }

    pub fn private_directories(&self) -> &[PathBuf] {
        &self.private
    }

    /// The scope file and the operator's profile directory: a tool may read these, never change them.
    pub fn get_policy_paths(&self) -> impl Iterator<Item = &Path> {
        let directory = self.scope.profiles_dir.as_deref();
        let linked = self
            .sources()
            .filter_map(|source| source.path.as_deref())
            .filter(move |path| path.parent() != directory);
        std::iter::once(self.scope.path.as_path()).chain(directory).chain(linked)
    }

    pub fn sources(&self) -> impl Iterator<Item = &ProfileSource> {
        self.tools.values().map(|(source, _)| source)
    }

    /// One hash over the scope file and the operator's profiles that it enables.
    pub fn compute_digest(&self) -> String {
        let own = self.sources().filter(|source| source.path.is_some());
        sha256(own.fold(self.scope.sha256.clone(), |text, source| text + &source.tool + &source.sha256()))
    }

    pub fn source(&self, tool: &str) -> Option<&ProfileSource> {
        self.tools.get(tool).map(|(source, _)| source)
    }

    /// The profile of an enabled tool.
    pub fn profile(&self, tool: &str) -> Result<Option<Rc<Profile>>> {
        let Some((source, parsed)) = self.tools.get(tool) else { return Ok(None) };
        if parsed.get().is_none() {
            let _ = parsed.set(Rc::new(source.parse()?));
        }
        Ok(parsed.get().cloned())
    }
}

fn paths_overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

fn is_unchanged_on_disk(directory: &DirectoryHandle) -> bool {
    directory.path().symlink_metadata().is_ok_and(|metadata: Metadata| {
        (metadata.dev(), metadata.ino()) == directory.identity()
            && Account::from((metadata.uid(), metadata.gid())) == directory.owner()
    })
}
