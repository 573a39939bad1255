//! Verifies a seal.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use labguard_audit::layout::{ARCHIVE, KEY, LOG};
use labguard_audit::{Integrity, IntegrityFailure, StateDirectory, TrustedKey, VerifiedLog, verify_state};
use labguard_files::{sha256_reader, text};

use super::{SIGNATURE, SUMS, broken, sums};
use crate::evidence::Progress;

/// Any folder but a state folder or its archive: removing the sums must not spare a seal its checks.
pub fn is_seal(folder: &Path) -> bool {
    let is_state =
        folder.join(KEY).exists() || folder.parent().is_some_and(|parent| parent.ends_with(ARCHIVE));
    folder.join(SUMS).exists() || folder.join(SIGNATURE).exists() || folder.is_dir() && !is_state
}

/// Everything but folders beneath `root`, as relative paths.
fn files_in(root: &Path) -> Result<Vec<PathBuf>> {
    let (mut files, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        let path = root.join(&folder);
        for entry in path.read_dir().with_context(|| format!("cannot read {}", path.display()))? {
            let entry = entry?;
            let list = if entry.file_type()?.is_dir() { &mut folders } else { &mut files };
            list.push(folder.join(entry.file_name()));
        }
    }
    Ok(files)
}

/// Checks the signature, that the files are exactly those listed, and the log among them.
pub fn verify(folder: &Path, trusted: &TrustedKey) -> Result<Integrity> {
    if folder.join(LOG).exists() && !folder.join(SUMS).exists() {
        return broken(format!("{SUMS} was removed"));
    }
    let text = text::read_limited(&folder.join(SUMS), sums::MAX_BYTES)?;
    let signature = text::read_limited(&folder.join(SIGNATURE), 16 * 1024).unwrap_or_default();
    if !trusted.key.is_valid_seal(&text, &signature) {
        return broken(format!("{SUMS} is not signed by the key in {}", trusted.file.display()));
    }
    let (mut listed, mut progress) = (sums::parse(&text), Progress::start());
    for name in files_in(folder)?.iter().filter(|name| *name != SUMS && *name != SIGNATURE) {
        progress.tell(|| format!("{} files are still to be checked", listed.len()));
        let (path, shown) = (folder.join(name), name.display());
        let Some(hash) = listed.remove(name) else { return broken(format!("{shown} was added")) };
        if !path.symlink_metadata()?.is_file()
            || File::open(&path).and_then(sha256_reader).with_context(|| format!("cannot read {shown}"))?
                != hash
        {
            return broken(format!("{shown} was changed"));
        }
    }
    match listed.keys().next() {
        Some(name) => broken(format!("{} was removed", name.display())),
        None => verify_state(&StateDirectory::from_path(folder)?, Some(trusted)),
    }
}

/// Checks that the intact log at `log` begins with exactly what was sealed in `folder`.
pub fn verify_extension(
    log: &File,
    intact: VerifiedLog,
    folder: &Path,
    trusted: &TrustedKey,
) -> Result<Integrity> {
    let sealed = match verify(folder, trusted)? {
        Ok(sealed) => sealed,
        Err(fault) => bail!("the seal {} cannot be relied on: {}", folder.display(), fault.problem),
    };
    if intact.extends(log, &sealed)? {
        return Ok(Ok(intact));
    }
    Ok(Err(IntegrityFailure {
        line: sealed.lines.min(intact.lines + 1),
        problem: format!(
            "the log does not begin with the {} lines sealed in {}",
            sealed.lines,
            folder.display()
        ),
    }))
}
