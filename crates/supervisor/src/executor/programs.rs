//! Where programs may come from, and their hashes.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use labguard_audit::StateDirectory;
use labguard_files::{create_private_directory, sha256_reader};
use labguard_policy::Policy;

/// Whether a tool could change what `path` resolves to.
pub fn can_be_replaced(policy: &Policy, path: &Path) -> bool {
    policy
        .writable_directories()
        .any(|directory| path.starts_with(directory.path()) || directory.contains_symlink_to(path))
}

/// The scope's `program_dirs`, and the Python environments that symlinks in them point into, as pipx's do.
pub fn list_directories(policy: &Policy) -> Vec<PathBuf> {
    let mut directories = policy.scope.program_dirs.clone();
    let entries = directories.iter().flat_map(|directory| directory.read_dir()).flatten().flatten();
    let targets = entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        .flat_map(|entry| entry.path().canonicalize());
    let environments = targets.filter_map(|target| Some(target.parent()?.parent()?.to_owned()));
    let is_trusted_environment =
        |directory: &PathBuf| directory.join("pyvenv.cfg").is_file() && !can_be_replaced(policy, directory);
    directories.extend(environments.filter(is_trusted_environment).collect::<Vec<_>>());
    directories.sort_unstable();
    directories.dedup();
    directories
}

/// The hash is cached, so that a large program is read once.
pub fn hash_program(state: &StateDirectory, program: &Path) -> Result<String> {
    let cannot_read = || format!("cannot read {}", program.display());
    let metadata = program.metadata().with_context(cannot_read)?;
    // Unlike the modification time, the change time cannot be set back.
    let directory = state.path().join("programs");
    let cache_entry = directory.join(format!(
        "{}-{}-{}-{}.{}",
        metadata.dev(),
        metadata.ino(),
        metadata.len(),
        metadata.ctime(),
        metadata.ctime_nsec()
    ));
    // A symlink's target is written atomically, and is read in one call.
    if let Ok(hash) = cache_entry.read_link() {
        return Ok(hash.to_string_lossy().into_owned());
    }
    let hash = File::open(program).and_then(sha256_reader).with_context(cannot_read)?;
    // A file that changed just now could change again within the same tick of the clock.
    if SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs().cast_signed() > metadata.ctime() + 1 {
        let _ = create_private_directory(&directory).and_then(|()| symlink(&hash, cache_entry));
    }
    Ok(hash)
}
