//! Ensures that a tool never widens a later run's scope.
//!
//! A scope inside the work directory is mounted read-only, but an editor's save-by-rename detaches that
//! mount, and a tool can create `sub/scope.json`. So each work directory is registered with the scope that
//! uses it, and has a marker while a tool runs there.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use labguard_audit::StateDirectory;
use labguard_files::{get_persistent_id, resolve_existing_prefix, sha256};
use labguard_policy::Policy;
use labguard_sys::Account;

const REGISTRY_DIRECTORY: &str = "work-folders";

/// In a directory named after each work directory: a file `SCOPE` for each scope that has run tools there,
/// and `SCOPE.DIGEST` while a tool could write that scope.
#[derive(Clone)]
pub(super) struct WorkDirectoryRegistry {
    /// The user's directory, shared by all labs; then the state directory's, for an account without a
    /// writable home.
    roots: Vec<PathBuf>,
}

/// A tool may be writing the work directory. A marker that is never released leaves the scope untrusted.
#[derive(Default)]
pub(super) struct WriteMarker(Option<(PathBuf, File)>);

fn get_scope_id(policy: &Policy, directory: &Path) -> String {
    let scope = &policy.scope.path;
    // Relative if the scope is under `directory` or its parent, so that moving a whole lab keeps the ID.
    let relative = directory
        .ancestors()
        .take(2)
        .enumerate()
        .find_map(|(depth, base)| Some((depth, scope.strip_prefix(base).ok()?)));
    let (depth, path) = relative.unwrap_or((0, scope));
    sha256([&[depth as u8], path.as_os_str().as_encoded_bytes()].concat())[..16].to_owned()
}

/// Every directory whose contents determine the policy.
fn list_policy_ancestors(policy: &Policy, scope_file: &Path) -> Vec<PathBuf> {
    let symlink_parents = scope_file
        .ancestors()
        .filter(|path| path.is_symlink())
        .filter_map(Path::parent)
        .map(resolve_existing_prefix);
    let parents = policy
        .get_policy_paths()
        .map(|path| if path.is_dir() { path } else { path.parent().unwrap_or(path) }.to_owned());
    let mut directories: Vec<_> = parents
        .chain(symlink_parents)
        .flat_map(|parent| parent.ancestors().map(Path::to_owned).collect::<Vec<_>>())
        .collect();
    directories.sort_unstable();
    directories.dedup();
    directories
}

impl WorkDirectoryRegistry {
    pub fn new(shared: Option<&Path>, state: &StateDirectory) -> Self {
        Self {
            roots: shared
                .into_iter()
                .chain([state.path()])
                .map(|root| root.join(REGISTRY_DIRECTORY))
                .collect(),
        }
    }

    /// Each marker of a work directory that contains part of the policy, with that directory.
    fn find_markers(&self, policy: &Policy, scope_file: &Path) -> Vec<(PathBuf, PathBuf)> {
        let roots: Vec<_> = self.roots.iter().filter(|root| root.exists()).collect();
        let mut markers = Vec::new();
        for directory in list_policy_ancestors(policy, scope_file) {
            let Some(name) = get_persistent_id(&directory) else { continue };
            let entries = roots.iter().flat_map(|root| root.join(&name).read_dir()).flatten().flatten();
            markers.extend(entries.map(|entry| (directory.clone(), entry.path())));
        }
        markers
    }

    fn get_confirmation_path(policy: &Policy) -> PathBuf {
        Path::new("confirmed").join(sha256(
            [policy.scope.path.as_os_str().as_encoded_bytes(), policy.compute_digest().as_bytes()].concat(),
        ))
    }

    pub fn check(&self, policy: &Policy, scope_file: &Path) -> Result<()> {
        let is_confirmed =
            || self.roots.iter().any(|root| root.join(Self::get_confirmation_path(policy)).exists());
        for (directory, marker) in self.find_markers(policy, scope_file) {
            let problem =
                if marker.file_stem().is_some_and(|scope| *scope != *get_scope_id(policy, &directory)) {
                    format!("lies in {}, where another lab's tools can write", directory.display())
                } else if marker.extension().is_some_and(|digest| *digest != *policy.compute_digest()) {
                    "changed while a tool could write it".to_owned()
                } else {
                    continue;
                };
            ensure!(
                is_confirmed(),
                "the scope {} (or a profile of its own) {problem}. Read it, and if it is what you meant, run `labguard confirm`",
                policy.scope.path.display()
            );
        }
        Ok(())
    }

    pub fn confirm(&self, policy: &Policy, scope_file: &Path) -> Result<()> {
        self.create(&Self::get_confirmation_path(policy))?;
        let write_markers = self
            .find_markers(policy, scope_file)
            .into_iter()
            .map(|(_, marker)| marker)
            .filter(|marker| marker.extension().is_some());
        for marker in write_markers {
            if let Ok(file) = File::open(&marker) {
                remove_unless_locked(&marker, &file);
            }
        }
        Ok(())
    }

    pub fn mark_writable(&self, policy: &Policy) -> Result<WriteMarker> {
        let work = policy.work_directory.path();
        let register = |directory: &Path| {
            let name =
                get_persistent_id(directory).with_context(|| format!("{} has gone", directory.display()))?;
            let registration = Path::new(&name).join(get_scope_id(policy, directory));
            if !self.roots.iter().any(|root| root.join(&registration).exists()) {
                self.create(&registration)?;
            }
            anyhow::Ok(registration)
        };
        // A tool could create a scope in the persistent /tmp or ~ as well.
        policy
            .writable_directories()
            .skip(1)
            .try_for_each(|directory| register(directory.path()).map(drop))?;
        let registration = register(work)?;
        if !policy.get_policy_paths().any(|path| path.starts_with(work)) {
            return Ok(WriteMarker::default());
        }
        loop {
            let (marker, file) = self.create(&registration.with_extension(policy.compute_digest()))?;
            file.lock_shared()?;
            // Another executor may have removed it between the two calls.
            if file.metadata()?.nlink() > 0 {
                return Ok(WriteMarker(Some((marker, file))));
            }
        }
    }

    fn create(&self, name: &Path) -> Result<(PathBuf, File)> {
        let mut attempts = self.roots.iter().map(|root| {
            let path = root.join(name);
            let file = StateDirectory::open_private(&path, OpenOptions::new().write(true));
            file.with_context(|| format!("cannot write {}", path.display())).map(|file| (path, file))
        });
        let first = attempts.next().context("there is no state folder")?;
        first.or_else(|error| attempts.next().unwrap_or(Err(error)))
    }
}

fn remove_unless_locked(marker: &Path, file: &File) {
    if file.try_lock().is_ok() && file.metadata().is_ok_and(|file| file.nlink() > 0) {
        let _ = fs::remove_file(marker);
    }
}

impl WriteMarker {
    /// Call this once every tool process has exited.
    pub fn release(self, is_scope_unchanged: impl FnOnce() -> bool) {
        if let Some((marker, file)) = self.0.filter(|_| is_scope_unchanged()) {
            remove_unless_locked(&marker, &file);
        }
    }
}

/// For a service: only root or the service's own account may be able to change the policy.
pub(super) fn check_ownership(policy: &Policy, scope_file: &Path) -> Result<()> {
    let service = Account::effective().uid.as_raw();
    let profiles = policy.sources().filter_map(|source| source.path.clone());
    for path in list_policy_ancestors(policy, scope_file)
        .into_iter()
        .chain([policy.scope.path.clone()])
        .chain(profiles)
    {
        let metadata = path.metadata().with_context(|| path.display().to_string())?;
        // In a sticky directory such as /tmp, others can add files but not replace ours.
        let is_sticky = metadata.is_dir()
            && metadata.mode() & 0o1000 != 0
            && policy.scope.profiles_dir.as_ref() != Some(&path);
        if ![0, service].contains(&metadata.uid())
            || metadata.mode() & 0o022 != 0 && !is_sticky
            || path.starts_with(policy.work_directory.path())
        {
            bail!(
                "{} can be written by accounts that may ask, or by their tools. Keep the scope and profiles \
                 outside the work folder, owned by root and writable by nobody else",
                path.display()
            );
        }
    }
    Ok(())
}
