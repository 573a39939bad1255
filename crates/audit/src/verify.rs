//! Verifies a log's integrity: the chain, the last signature, and the head.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use labguard_files::{sha256, text};
use serde::Serialize;

use super::entry::{self, Entry, VERSION};
use super::head::Head;
use super::key::{Key, PublicKey, Purpose};
use super::layout::{HEAD, KEY, LOG, PUBLIC_KEY};
use super::lines::{Lines, read_line_before};
use super::locks;
use super::scan::{self, IntegrityFailure, ScanMode};
use super::state::StateDirectory;

#[derive(Clone, Debug, Serialize)]
pub struct VerifiedLog {
    pub actions: u64,
    pub lines: u64,
    /// The fingerprint of the key that signed it; none for an unsigned log.
    pub signed_by: Option<String>,
    /// Where that key was found, unless only in the log itself.
    pub key_file: Option<PathBuf>,
    /// Whether a head ruled out truncation.
    pub end_checked: bool,
    /// Signed lines that the head does not count because of a crash.
    pub past_head: u64,
    pub torn_bytes: u64,
    pub interrupted: Vec<u64>,
    pub running: Vec<u64>,
    #[serde(skip)]
    pub(super) head: Head,
}

impl VerifiedLog {
    /// The number of bytes of the log file that were verified.
    pub fn bytes(&self) -> u64 {
        self.head.bytes
    }

    /// A signed head for a copy of the verified prefix.
    pub fn sign_head(&self, key: &Key) -> Result<String> {
        self.head.to_text(key)
    }

    /// Whether this log, open as `log`, starts with exactly the lines of `earlier`.
    pub fn extends(&self, log: &File, earlier: &Self) -> Result<bool> {
        extends(log, &self.head, &earlier.head)
    }

    /// Returns one sentence for each basis or limitation of the verification.
    pub fn format_notes(&self) -> Vec<String> {
        let numbers = |actions: &[u64]| actions.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
        let mut remarks = vec![match (&self.signed_by, &self.key_file) {
            (Some(key), Some(file)) => format!("Signed by {key}, the key in {}.", file.display()),
            (Some(key), None) => {
                format!("Signed by {key}, a key that only the log itself names: check it with --key.")
            }
            (None, _) => {
                "The log is unsigned: an edited last line, dropped lines or a rebuilt chain would not show."
                    .into()
            }
        }];
        if self.signed_by.is_some() && !self.end_checked {
            remarks.push(
                "There is no head beside this file, so lines dropped from its end would not show.".into(),
            );
        }
        if self.past_head > 0 {
            remarks.push(format!(
                "A crash left {} signed line(s) past the head; they are genuine.",
                self.past_head
            ));
        }
        if self.torn_bytes > 0 {
            remarks.push(format!(
                "A crash left {} torn bytes at the end; the next run moves them to a side file.",
                self.torn_bytes
            ));
        }
        if !self.interrupted.is_empty() {
            remarks.push(format!(
                "Approved but interrupted, with no outcome: action {}.",
                numbers(&self.interrupted)
            ));
        }
        if !self.running.is_empty() {
            remarks.push(format!("Still running: action {}.", numbers(&self.running)));
        }
        remarks
    }
}

pub type Integrity = Result<VerifiedLog, IntegrityFailure>;

/// A public key that the person verifying has reason to trust.
pub struct TrustedKey {
    pub key: PublicKey,
    pub file: PathBuf,
}

impl TrustedKey {
    pub fn read(file: &Path) -> Result<Self> {
        Ok(Self { key: PublicKey::from_file(text::open(file), file)?, file: file.to_owned() })
    }

    /// The private key takes precedence if present, since the public key file could be replaced on its own.
    pub fn from_state(state: &StateDirectory) -> Result<Option<Self>> {
        let (key, name) = match (state.has_file(KEY), state.has_file(PUBLIC_KEY)) {
            (true, _) => (Key::read(state)?.public(), KEY),
            (false, true) => {
                (PublicKey::from_file(state.open_file(PUBLIC_KEY), &state.public_key_path())?, PUBLIC_KEY)
            }
            (false, false) => return Ok(None),
        };
        Ok(Some(Self { key, file: state.path().join(name) }))
    }
}

fn report_broken<T>(line: u64, problem: impl Into<String>) -> Result<Result<T, IntegrityFailure>> {
    Ok(Err(IntegrityFailure { line, problem: problem.into() }))
}

fn require_regular_file(file: std::io::Result<File>) -> std::io::Result<File> {
    let file = file?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(std::io::Error::other("it is not a regular file")) }
}

/// A log file on its own. Without `trusted`, a signed one can only be checked against the key that it names.
pub fn verify_file(path: &Path, trusted: Option<&TrustedKey>) -> Result<Integrity> {
    let log =
        require_regular_file(text::open(path)).with_context(|| format!("cannot read {}", path.display()))?;
    let verdict = verify(&log, log.metadata()?.len(), None, trusted.map(|trusted| &trusted.key))?;
    Ok(verdict.map(|intact| VerifiedLog {
        key_file: intact.signed_by.as_ref().and(trusted).map(|trusted| trusted.file.clone()),
        ..intact
    }))
}

/// The log in a directory that has its head, against `trusted` or else the directory's own key.
pub fn verify_state(state: &StateDirectory, trusted: Option<&TrustedKey>) -> Result<Integrity> {
    if !state.has_file(".") {
        bail!("there is no log in {} yet", state.path().display());
    }
    verify_directory(
        state,
        trusted,
        Some(locks::lock(state, false, &mut locks::create_stderr_wait_callback(state))?),
    )
}

/// For a caller that holds the state directory's lock.
pub(super) fn verify_locked(state: &StateDirectory) -> Result<Integrity> {
    verify_directory(state, None, None)
}

fn verify_directory(
    state: &StateDirectory,
    trusted: Option<&TrustedKey>,
    lock: Option<File>,
) -> Result<Integrity> {
    let open = |name: &str| match require_regular_file(state.open_file(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => {
            opened.map(Some).with_context(|| format!("cannot read {}", state.path().join(name).display()))
        }
    };
    let own = if trusted.is_none() { TrustedKey::from_state(state)? } else { None };
    let (log, head, trusted) = (open(LOG)?, open(HEAD)?, trusted.or(own.as_ref()));
    ensure!(
        log.is_some() || head.is_some() || state.has_file(KEY),
        "there is no log in {} yet",
        state.path().display()
    );
    let Some(log) = log else { return report_broken(1, format!("{LOG} has been deleted")) };
    let Some(trusted) = trusted else { return report_broken(1, format!("{KEY} has been deleted")) };
    let (head, length) = (head.as_ref().map(Head::read_text).transpose()?, log.metadata()?.len());
    // Writers may continue: whatever they append is past `length`.
    drop(lock);
    let head = head.context("it has been deleted").and_then(|text| Head::parse(&text, &trusted.key));
    let verdict = verify(&log, length, Some(head.as_ref().unwrap_or(&Head::empty())), Some(&trusted.key))?;
    match (verdict, head) {
        (Ok(intact), Err(error)) => {
            report_broken(intact.lines + 1, format!("the end of the log cannot be checked: {HEAD}: {error}"))
        }
        (verdict, _) => {
            Ok(verdict.map(|intact| VerifiedLog { key_file: Some(trusted.file.clone()), ..intact }))
        }
    }
}

pub(super) fn verify_with_head(log: &File, head: &Head, key: &PublicKey) -> Result<Integrity> {
    verify(log, log.metadata()?.len(), Some(head), Some(key))
}

/// Whether an intact log starts with exactly the lines that the `earlier` head counted.
fn extends(log: &File, now: &Head, earlier: &Head) -> Result<bool> {
    Ok(earlier.lines == 0
        || earlier.bytes <= now.bytes && sha256(read_line_before(log, earlier.bytes)?) == earlier.sha256)
}

fn verify(log: &File, length: u64, head: Option<&Head>, trusted: Option<&PublicKey>) -> Result<Integrity> {
    let first = Lines::new(log, 0..length).next()?.map(|line| line.bytes.to_vec()).unwrap_or_default();
    let first = first.strip_prefix(scan::BYTE_ORDER_MARK).unwrap_or(&first);
    let named_key = Entry::parse(first).ok().and_then(|entry| PublicKey::parse(&entry.key?));
    let mode = match (head, trusted) {
        (None, _) if !first.starts_with(br#"{"prev": "start", "v": "#) => ScanMode::Unsigned,
        (_, Some(_)) => ScanMode::TrustedSigner,
        (_, None) => ScanMode::Strict,
    };
    let key = trusted.copied().or(named_key).filter(|_| mode != ScanMode::Unsigned);
    let scan = scan::scan(log, length, mode)?;

    if let Some(mut broken) = scan.broken {
        let is_edited = |key: &PublicKey| {
            read_line_before(log, scan.valid_prefix_end)
                .is_ok_and(|line| !entry::is_signed_by(&line, key, Purpose::Line))
        };
        if broken.line > 1 && key == named_key && key.as_ref().is_some_and(is_edited) {
            broken.problem += &format!(
                "; line {} no longer matches its signature, so that is the one that was changed",
                broken.line - 1
            );
        }
        return Ok(Err(broken));
    }
    if mode != ScanMode::Unsigned && scan.lines > 0 {
        let Some(key) = key else { return report_broken(1, "it does not name its key") };
        if let Some(other) = named_key.filter(|named| *named != key) {
            let (other, ours) = (other.fingerprint(), key.fingerprint());
            return report_broken(
                1,
                format!(
                    "it is signed by {other}, not by {ours}; if it is another lab's, name that lab's key with --key"
                ),
            );
        }
        if !entry::is_signed_by(&read_line_before(log, scan.end)?, &key, Purpose::Line) {
            return report_broken(
                find_first_forged_line(log, scan.end, &key)?,
                "its signature does not match: it was edited or forged",
            );
        }
    }
    if head.is_none() && scan.end == 0 && mode == ScanMode::Unsigned {
        return report_broken(1, "the file is empty");
    }
    let torn_bytes = if mode == ScanMode::Unsigned { 0 } else { length - scan.end };
    let now = Head {
        v: VERSION,
        lines: scan.lines,
        actions: scan.actions,
        numbered: scan.highest_number.max(head.map_or(0, Head::last_number)),
        bytes: scan.end,
        sha256: scan.last_hash.unwrap_or_default(),
        stamp: String::new(),
    };
    match head {
        Some(head) if head.lines > now.lines => {
            return report_broken(
                now.lines + 1,
                format!("the log ends here, but its head counts {} lines", head.lines),
            );
        }
        Some(head) if !extends(log, &now, head)? => {
            return report_broken(head.lines, "it is not the line that the head names");
        }
        None if torn_bytes > 0 => {
            return report_broken(
                now.lines + 1,
                "it has no final newline: it was cut short or edited, and there is no head to tell which",
            );
        }
        _ => {}
    }
    let (running, interrupted) =
        scan.unfinished.iter().partition(|action| locks::is_running(log, Some(**action)));
    Ok(Ok(VerifiedLog {
        actions: now.actions,
        lines: now.lines,
        signed_by: key.as_ref().map(PublicKey::fingerprint),
        key_file: None,
        end_checked: head.is_some(),
        past_head: head.map_or(0, |head| now.lines - head.lines),
        torn_bytes,
        interrupted,
        running,
        head: now,
    }))
}

/// In an unbroken hash chain, every line before a validly signed one is authentic. So a coarse pass finds the block
/// that contains the first forged line, and only there is every signature checked.
fn find_first_forged_line(log: &File, end: u64, key: &PublicKey) -> Result<u64> {
    let (mut valid_line_count, mut valid_end) = (0, 0);
    for stride in [1024, 1] {
        let mut lines = Lines::new(log, valid_end..end);
        let mut number = valid_line_count;
        while let Some(line) = lines.next()? {
            number += 1;
            if number % stride == 0 {
                if !entry::is_signed_by(line.bytes, key, Purpose::Line) {
                    break;
                }
                (valid_line_count, valid_end) = (number, line.end);
            }
        }
    }
    Ok(valid_line_count + 1)
}
