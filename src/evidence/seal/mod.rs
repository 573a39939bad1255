//! A seal: a folder of evidence that `sha256sum` and `ssh-keygen` can check without labguard.

mod cancellation;
mod check;
mod directory;
mod draft;
mod sums;

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use labguard_audit::layout::{self, ARCHIVE, HEAD, LOG, OUTPUTS, POLICY, PUBLIC_KEY, TORN};
use labguard_audit::{
    Decision, Integrity, IntegrityFailure, Key, SEAL_NAMESPACE, StateDirectory, Stream, TrustedKey,
    verify_state,
};
use labguard_files::sha256_reader;
use labguard_policy::Engagement;
use serde_json::json;

use super::stored::open_if_present;
use super::{StoredFile, each_action, engagement_facts};
use cancellation::Cancellation;
pub use check::{is_seal, verify, verify_extension};
pub use directory::SourceDirectory;
use draft::Draft;

const SUMS: &str = "SHA256SUMS.txt";
const SIGNATURE: &str = "SHA256SUMS.txt.sig";
pub const LEFT_OUT: &str = "left-out.txt";

/// What goes into a seal from outside the state folder.
#[derive(Default)]
pub struct Surroundings {
    /// Small files, as (name, bytes).
    pub files: Vec<(String, Vec<u8>)>,
    pub engagement: Engagement,
    pub work: Option<SourceDirectory>,
    /// The persistent `/tmp` and `~`.
    pub scratch: Vec<SourceDirectory>,
}

pub struct Sealed {
    pub verdict: Integrity,
    /// How many entries of the work and scratch directories are named in [`LEFT_OUT`].
    pub left_out: usize,
}

fn broken<T>(problem: String) -> Result<Result<T, IntegrityFailure>> {
    Ok(Err(IntegrityFailure { line: 0, problem }))
}

/// Seals an intact log into `folder`, which must be new or empty.
pub fn write(state: &StateDirectory, folder: &Path, surroundings: Surroundings) -> Result<Sealed> {
    let mut left_out = 0;
    let verdict = write_counting(state, folder, surroundings, &mut left_out)?;
    Ok(Sealed { verdict, left_out })
}

fn write_counting(
    state: &StateDirectory,
    folder: &Path,
    more: Surroundings,
    left_out: &mut usize,
) -> Result<Integrity> {
    let intact = match verify_state(state, None)? {
        Ok(intact) => intact,
        broken => return Ok(broken),
    };
    ensure!(
        folder.read_dir().map_or(!folder.exists(), |mut files| files.next().is_none()),
        "{} is not a new or empty folder",
        folder.display()
    );
    let parent =
        std::path::absolute(folder)?.parent().context("a seal needs a folder of its own")?.to_owned();
    fs::create_dir_all(&parent).with_context(|| format!("cannot make {}", parent.display()))?;
    let cancellation = Cancellation::catch_signals()?;
    // It is built aside, so that a seal that exists is a whole one.
    let aside = tempfile::Builder::new()
        .prefix(".seal")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir_in(&parent)?;
    let mut draft = Draft::new(aside.path(), &cancellation);
    let key = Key::read(state)?;
    let trusted = TrustedKey { key: key.public(), file: state.public_key_path() };

    draft.add(LOG, state.open_file(LOG)?.take(intact.bytes()))?;
    draft.add(HEAD, format!("{}\n", intact.sign_head(&key)?).as_bytes())?;
    // The log could have been changed since it was verified, and this copy is what gets signed.
    let copy = StateDirectory::from_path(aside.path())?;
    if let Err(broken) = verify_state(&copy, Some(&trusted))? {
        return Ok(Err(broken));
    }
    if let Some(problem) = add_outputs(&mut draft, &copy, state)?.or(add_policies(&mut draft, state)?) {
        return broken(problem);
    }
    add_directory(&mut draft, state, TORN)?;
    add_archives(&mut draft, state)?;
    let (private, mut omissions) = ([state.path().to_owned(), copy.path().to_owned()], Vec::new());
    for directory in more.work.iter().chain(&more.scratch) {
        omissions.extend(directory.copy_into(&mut draft, &private, &trusted)?);
    }
    *left_out = omissions.len();
    draft.add_list(LEFT_OUT, &omissions)?;

    let public = trusted.key.to_text()?;
    let about = json!({
        "labguard_version": env!("CARGO_PKG_VERSION"),
        "labguard_sha256": sha256_reader(File::open("/proc/self/exe")?)?,
        "sealed": jiff::Timestamp::now().to_string(),
        "actions": intact.actions,
        "engagement": more.engagement,
        "has_work_folder": more.work.is_some(),
        "has_scratch_directories": !more.scratch.is_empty(),
    });
    draft.add("labguard.json", format!("{about:#}\n").as_bytes())?;
    draft.add(PUBLIC_KEY, format!("{public} labguard\n").as_bytes())?;
    draft.add("allowed_signers", format!("labguard {public}\n").as_bytes())?;
    draft.add("README.txt", instructions(&more.engagement, &trusted.key.fingerprint()).as_bytes())?;
    for (name, bytes) in &more.files {
        draft.add(name, &bytes[..])?;
    }
    draft.sign(&key)?;
    nix::unistd::syncfs(File::open(aside.path())?)?;
    cancellation.check()?;
    fs::rename(aside.path(), folder).with_context(|| format!("cannot write {}", folder.display()))?;
    Ok(Ok(intact))
}

fn instructions(engagement: &Engagement, fingerprint: &str) -> String {
    let line = |(label, text): (&str, &str)| format!("{label}: {}\n", labguard_display::escape_line(text));
    let heading: String = engagement_facts(engagement).map(line).collect();
    format!(
        "{heading}Evidence sealed by labguard. To check it, in this folder:\n\n\
         \x20 sha256sum -c {SUMS}\n\
         \x20 ssh-keygen -Y verify -f allowed_signers -I labguard -n {SEAL_NAMESPACE} -s {SIGNATURE} < {SUMS}\n\n\
         The key is {fingerprint}. Anyone can make a key and a seal,\n\
         so compare that with a fingerprint that the lab's operator gave you by another way.\n"
    )
}

/// Copies what the actions in the `sealed` log left. Returns what is wrong with it, if anything.
fn add_outputs(draft: &mut Draft, sealed: &StateDirectory, state: &StateDirectory) -> Result<Option<String>> {
    let (mut problem, mut deleted) = (None, Vec::new());
    each_action(sealed, None, |action| {
        for stored in action.ended.iter().flat_map(StoredFile::all_of) {
            match stored.open(state)?.map(|file| draft.add(&stored.name, file)).transpose()? {
                None => deleted.push(stored.name),
                Some(hash) if hash != stored.sha256 => problem = Some(stored.mismatch()),
                Some(_) => {}
            }
        }
        // No hash vouches for what an action without an outcome left, but it is evidence all the same.
        if action.entry.decision == Decision::Approved && action.ended.is_none() {
            for ending in Stream::BOTH.map(Stream::name).into_iter().chain([layout::CAPTURE]) {
                add_if_present(draft, state, &layout::format_output_path(action.number(), ending))?;
            }
        }
        Ok(problem.is_none())
    })?;
    draft.add_list("deleted-outputs.txt", &deleted)?;
    Ok(problem)
}

/// Copies every scope and profile that was used. Returns what is wrong with them, if anything.
fn add_policies(draft: &mut Draft, state: &StateDirectory) -> Result<Option<String>> {
    for name in state.list_names(POLICY)? {
        let path = format!("{POLICY}/{name}");
        if draft.add(&path, state.open_file(&path)?)? != name {
            return Ok(Some(format!("{path} does not match the hash that names it")));
        }
    }
    Ok(None)
}

/// An archive goes in as it is, broken or not. Its files are named here, since it may also hold an old private key.
fn add_archives(draft: &mut Draft, state: &StateDirectory) -> Result<()> {
    for archive in state.list_names(ARCHIVE)? {
        for file in [LOG, HEAD, PUBLIC_KEY] {
            add_if_present(draft, state, &format!("{ARCHIVE}/{archive}/{file}"))?;
        }
        for folder in [OUTPUTS, TORN] {
            add_directory(draft, state, &format!("{ARCHIVE}/{archive}/{folder}"))?;
        }
    }
    Ok(())
}

fn add_directory(draft: &mut Draft, state: &StateDirectory, folder: &str) -> Result<()> {
    state
        .list_names(folder)?
        .iter()
        .try_for_each(|name| add_if_present(draft, state, &format!("{folder}/{name}")))
}

fn add_if_present(draft: &mut Draft, state: &StateDirectory, name: &str) -> Result<()> {
    open_if_present(state, name)?.map(|file| draft.add(name, file)).transpose().map(drop)
}
