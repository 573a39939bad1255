//! Path resolution against the directories that are mounted in the sandbox.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::directories::{LAB_HOME, LAB_TMP};
use super::environment::{Environment, FileNode};
use super::policy::Policy;

/// The system's word lists and other data, which every tool may read.
pub(super) const SHARED_DATA: &str = "/usr/share";
/// The kernel's limit, after which it returns `ELOOP`.
const MAX_SYMLINKS: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Area {
    /// The work directory, or the persistent `/tmp` or `~`.
    Writable,
    /// A `read_only` directory, or the system's shared data.
    Readable,
    Outside,
}

pub(super) struct ResolvedPath {
    pub area: Area,
    pub node: FileNode,
    /// The canonical path in the sandbox.
    pub path: PathBuf,
    /// The corresponding path on the host. The two differ for the persistent `/tmp` and `~`.
    pub host_path: PathBuf,
    /// Resolution traverses a symlink or directory that the sandbox lacks, so the name would fail as typed.
    pub needs_canonical_path: bool,
}

/// Replaces a leading `~` with the sandbox's home directory.
pub(super) fn expand_tilde(name: &str) -> String {
    match name.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("{LAB_HOME}{rest}"),
        _ => name.to_owned(),
    }
}

#[derive(Clone, Copy)]
pub(super) struct SandboxView<'p> {
    pub policy: &'p Policy,
    pub environment: &'p dyn Environment,
}

impl SandboxView<'_> {
    /// Whether `path` is in the persistent `/tmp` or `~`. The scope's directories mounted there take precedence.
    pub fn is_scratch(&self, path: &Path) -> bool {
        let scope = &self.policy.scope;
        let mut mounted =
            scope.read_only.iter().map(PathBuf::as_path).chain([self.policy.work_directory.path()]);
        [LAB_TMP, LAB_HOME].iter().any(|top| path.starts_with(top))
            && !mounted.any(|directory| path.starts_with(directory))
    }

    /// Resolves `name` component by component, as the kernel would. If `follow_last` is false, a final symlink is not
    /// followed.
    pub fn locate(&self, name: &str, follow_last: bool) -> io::Result<ResolvedPath> {
        let (work, name) = (self.policy.work_directory.path(), expand_tilde(name));
        let follow_last = follow_last || name.ends_with('/') || name.ends_with("/.");
        // The scope may name the work directory by a symlink, which the sandbox does not have.
        let symlink_relative = Path::new(&name).strip_prefix(&self.policy.scope.work_dir).ok();
        let symlink_relative = symlink_relative.filter(|_| self.policy.scope.work_dir != work);
        let mut rest = symlink_relative.unwrap_or(Path::new(&name)).to_owned();
        // Only a name that starts with a scratch mount point resolves into the scratch directory; `../x` beside the
        // work directory does not.
        let uses_scratch = self.policy.scratch.is_some() && self.is_scratch(&rest);
        let mut resolved = self.classify_path(work.to_owned(), uses_scratch);
        let mut needs_canonical_path = symlink_relative.is_some();
        let mut symlink_count = 0;
        loop {
            let mut parts = rest.components();
            let Some(part) = parts.next() else {
                return Ok(ResolvedPath { needs_canonical_path, ..resolved });
            };
            let mut after = parts.as_path().to_owned();
            match part {
                Component::CurDir | Component::Prefix(_) => {}
                Component::RootDir => resolved = self.classify_path("/".into(), uses_scratch),
                // A directory that does not exist yet could be created as a symlink, and then `..` could resolve
                // anywhere.
                Component::ParentDir if resolved.node != FileNode::Directory => {
                    return Ok(ResolvedPath { area: Area::Outside, ..resolved });
                }
                Component::ParentDir => {
                    resolved = self.classify_path(
                        resolved.path.parent().unwrap_or(&resolved.path).to_owned(),
                        uses_scratch,
                    );
                    needs_canonical_path |= resolved.area != Area::Writable;
                }
                Component::Normal(part) => {
                    let next = self.classify_path(resolved.path.join(part), uses_scratch);
                    match self.get_node(&next)? {
                        FileNode::Symlink(target) if follow_last || !after.as_os_str().is_empty() => {
                            symlink_count += 1;
                            if symlink_count > MAX_SYMLINKS {
                                return Err(io::Error::from_raw_os_error(libc::ELOOP));
                            }
                            needs_canonical_path |= next.area != Area::Writable;
                            after = target.components().chain(after.components()).collect();
                        }
                        node => resolved = ResolvedPath { node, ..next },
                    }
                }
            }
            rest = after;
        }
    }

    fn get_node(&self, resolved: &ResolvedPath) -> io::Result<FileNode> {
        let is_home_ancestor =
            self.policy.scratch.is_some() && Path::new(LAB_HOME).starts_with(&resolved.path);
        if is_home_ancestor || self.policy.work_directory.path().starts_with(&resolved.path) {
            return Ok(FileNode::Directory);
        }
        match self.environment.get_node(&resolved.host_path) {
            // An error must not reveal what exists outside the allowed directories.
            Err(_) if resolved.area == Area::Outside => Ok(FileNode::Missing),
            node => node,
        }
    }

    /// Determines the area and host path of `path`. Its `node` is assumed to be a directory until it is queried.
    fn classify_path(&self, path: PathBuf, uses_scratch: bool) -> ResolvedPath {
        let work = self.policy.work_directory.path();
        let scratch = self.policy.scratch.as_ref().filter(|_| uses_scratch && self.is_scratch(&path));
        let in_scratch = scratch.and_then(|scratch| {
            let mut mounts = scratch.mounts().into_iter();
            mounts.find_map(|(top, directory)| Some(directory.path().join(path.strip_prefix(top).ok()?)))
        });
        // If a read_only directory and the work directory are nested, the inner one takes precedence.
        let is_read_only = self.policy.scope.read_only.iter().any(|directory| {
            path.starts_with(directory) && (directory.starts_with(work) || !path.starts_with(work))
        });
        let area = if is_read_only || path.starts_with(SHARED_DATA) {
            Area::Readable
        } else if in_scratch.is_some() || path.starts_with(work) {
            Area::Writable
        } else {
            Area::Outside
        };
        let host_path = in_scratch.unwrap_or_else(|| path.clone());
        ResolvedPath { area, node: FileNode::Directory, path, host_path, needs_canonical_path: false }
    }
}
