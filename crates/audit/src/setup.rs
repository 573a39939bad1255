//! Log initialisation: the first log in a state directory, or a new one after archiving.

use std::fs::{self, File, OpenOptions};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use labguard_files::{create_private_directory, sha256_reader};

use super::entry::Entry;
use super::head::{self, Head};
use super::key::Key;
use super::layout::{ARCHIVE, HEAD, KEY, LOG, OUTPUTS, PUBLIC_KEY, TORN, VERSIONS};
use super::state::StateDirectory;
use super::writer::{NEW_LOG_HINT, Writer};
use super::{locks, verify};

pub fn read_or_create_key(state: &StateDirectory) -> Result<Key> {
    let path = state.path().join(KEY);
    if path.try_exists()? {
        return Key::read(state);
    }
    let head = File::open(state.path().join(HEAD))
        .ok()
        .and_then(|file| Head::read_text(&file).ok())
        .unwrap_or_default();
    let was_used = state.log_path().metadata().is_ok_and(|log| log.len() > 0)
        || serde_json::from_slice::<Head>(&head).is_ok_and(|head| head.lines > 0)
        || [OUTPUTS, ARCHIVE].iter().any(|name| state.path().join(name).exists());
    ensure!(!was_used, "{} has been used, but has no {KEY}. {NEW_LOG_HINT}", state.path().display());
    // The key is written last, so a key without a head means that the head was deleted.
    let key = Key::generate()?;
    StateDirectory::write_durably(&state.log_path(), b"")?;
    let head_file = StateDirectory::open_private(&state.path().join(HEAD), OpenOptions::new().write(true))?;
    Head::write_text(&head_file, &Head::empty().to_text(&key)?).context("cannot write the log's head")?;
    head_file.sync_data()?;
    save_key(state, &key)?;
    Ok(key)
}

fn save_key(state: &StateDirectory, key: &Key) -> Result<()> {
    StateDirectory::write_durably(
        &state.public_key_path(),
        format!("{} labguard\n", key.public().to_text()?).as_bytes(),
    )?;
    StateDirectory::write_durably(&state.path().join(KEY), key.to_text()?.as_bytes())
}

/// Archives the log and starts another. Returns the archive's directory and the new head.
///
/// Everything that takes disk space is written first, in the archive. A failure until then changes nothing.
pub fn start_new(state: &StateDirectory, by: &str) -> Result<(PathBuf, Head)> {
    let old = File::open(state.log_path()).ok();
    ensure!(
        !old.as_ref().is_some_and(|log| locks::is_running(log, None)),
        "a tool is still running, or a request is waiting; wait for it, or cancel it"
    );
    let verdict = match verify::verify_locked(state) {
        Ok(Ok(intact)) => format!("was intact, with {} actions", intact.actions),
        Ok(Err(broken)) => format!("was broken at line {}: {}", broken.line, broken.problem),
        Err(error) => format!("could not be read: {error:#}"),
    };
    let hash = old.map(sha256_reader).transpose()?.unwrap_or_else(|| "none".into());
    let name = format!("{ARCHIVE}/{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ"));
    let note =
        format!("{by} started this log. The one before it is {name}/{LOG}, sha256 {hash}, and {verdict}");

    let archive = state.path().join(&name);
    let staging = StateDirectory::from_path(&archive.join(".new"))?;
    let (key, staged_files) = match Key::read(state) {
        Ok(key) => (key, &[LOG, HEAD, PUBLIC_KEY][..]),
        Err(_) => (Key::generate()?, &[LOG, HEAD, PUBLIC_KEY, KEY][..]),
    };
    let head = prepare_new_log(state, &archive, &staging, &key, note)
        .inspect_err(|_| drop(fs::remove_dir_all(&archive)));
    let head = head.context("cannot start a new log, so the old one stays as it is")?;

    // Until the last of these renames the executor refuses to run, so a crash cannot lose the note.
    let replaced =
        [LOG, OUTPUTS, VERSIONS, TORN].into_iter().chain(staged_files.contains(&KEY).then_some(KEY));
    for file in replaced.filter(|file| is_present(state, file)) {
        fs::rename(state.path().join(file), archive.join(file)).context(file)?;
    }
    for file in staged_files {
        fs::rename(staging.path().join(file), state.path().join(file)).context(*file)?;
    }
    fs::remove_dir_all(staging.path())?;
    for directory in [&archive, state.path()] {
        File::open(directory)?.sync_all()?;
    }
    Ok((archive, head))
}

/// Copies the old head and public key into `archive`, and writes the new log's files into `staging`.
fn prepare_new_log(
    state: &StateDirectory,
    archive: &Path,
    staging: &StateDirectory,
    key: &Key,
    note: String,
) -> Result<Head> {
    create_private_directory(staging.path())?;
    for file in [PUBLIC_KEY, HEAD].into_iter().filter(|file| is_present(state, file)) {
        fs::copy(state.path().join(file), archive.join(file)).context(file)?;
    }
    save_key(staging, key)?;
    let log = StateDirectory::open_private(&staging.log_path(), OpenOptions::new().read(true).append(true))?;
    let head_file = StateDirectory::open_private(&staging.path().join(HEAD), OpenOptions::new().write(true))?;
    let mut writer = Writer { state: staging, key, log, head_file, head: Head::empty(), saved_head: None };
    writer.append(Entry::note(note), || ())?;
    writer.head_file.set_len(head::SIZE as u64)?;
    writer.head_file.sync_data()?;
    Ok(writer.head)
}

fn is_present(state: &StateDirectory, file: &str) -> bool {
    state.path().join(file).symlink_metadata().is_ok()
}
