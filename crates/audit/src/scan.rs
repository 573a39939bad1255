//! One pass over a log that checks each line's `prev` and counts actions. Signatures are checked elsewhere.
//!
//! A line's hash depends on that line alone, so a large log is split among threads.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::entry::{Decision, Entry, START};
use super::lines::{Lines, MAX_LINE_BYTES};

const BYTES_PER_THREAD: u64 = 4 << 20;
const MAX_THREADS: usize = 8;
pub const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScanMode {
    /// A plain hash chain. Line endings, blank lines and a byte-order mark are not part of it.
    Unsigned,
    /// Signed, and every line is parsed in full.
    Strict,
    /// Signed by a trusted key. If the chain and the last signature are valid, the executor wrote every byte, so only
    /// the fields at the start of a line are parsed.
    TrustedSigner,
}

#[derive(Clone, Debug, Serialize)]
pub struct IntegrityFailure {
    /// Zero if the error is not in the log itself but in a seal that contains it.
    pub line: u64,
    pub problem: String,
}

impl IntegrityFailure {
    /// Line 0 refers to a file beside the log.
    pub fn get_headline(&self) -> String {
        match self.line {
            0 => "Evidence broken".into(),
            line => format!("Chain broken at line {line}"),
        }
    }

    /// Not yet escaped for display.
    pub fn get_detail(&self) -> String {
        match self.line {
            0 => self.problem.clone(),
            line => format!("Line {line}: {}", self.problem),
        }
    }
}

impl std::fmt::Display for IntegrityFailure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let separator = if self.line == 0 { ": " } else { "\n" };
        write!(f, "{}{separator}{}", self.get_headline(), labguard_display::escape_line(&self.get_detail()))
    }
}

/// The result of scanning a range of lines.
#[derive(Default)]
pub struct Scan {
    pub lines: u64,
    pub actions: u64,
    pub highest_number: u64,
    /// The offset just past the last complete line.
    pub end: u64,
    pub last_hash: Option<String>,
    /// Approved actions that have no outcome.
    pub unfinished: BTreeSet<u64>,
    pub broken: Option<IntegrityFailure>,
    /// The end offset of the line before the broken one.
    pub valid_prefix_end: u64,
    /// The first line's number and `prev`, for joining to the previous range.
    first: Option<(u64, Vec<u8>)>,
    unmatched_outcomes: Vec<u64>,
}

struct Fields<'a> {
    prev: Cow<'a, str>,
    decision: Decision,
    action: Option<u64>,
}

pub fn scan(file: &File, length: u64, mode: ScanMode) -> io::Result<Scan> {
    let threads = match length / BYTES_PER_THREAD {
        0 | 1 => 1,
        requested => std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MAX_THREADS)
            .min(requested as usize) as u64,
    };
    let mut boundaries = vec![0];
    for part in 1..threads {
        boundaries
            .push(Lines::new(file, length / threads * part..length).next()?.map_or(length, |line| line.end));
    }
    boundaries.push(length);
    let mut combined = Scan { last_hash: Some(START.into()), ..Scan::default() };
    std::thread::scope(|scope| {
        let later: Vec<_> = boundaries
            .windows(2)
            .skip(1)
            .map(|bounds| scope.spawn(|| scan_part(file, bounds[0]..bounds[1], mode)))
            .collect();
        combined.join(scan_part(file, boundaries[0]..boundaries[1], mode)?);
        for part in later {
            combined.join(part.join().map_err(|_| io::Error::other("a thread failed"))??);
        }
        Ok(combined)
    })
}

fn chain_mismatch_error(line: u64) -> IntegrityFailure {
    let problem =
        if line == 1 { "its prev is not \"start\"" } else { "its prev is not the hash of the line before" };
    IntegrityFailure { line, problem: problem.into() }
}

impl Scan {
    fn join(&mut self, next: Self) {
        if self.broken.is_some() {
            return;
        }
        let first = next.first.filter(|(_, prev)| self.last_hash.as_deref().map(str::as_bytes) != Some(prev));
        if let Some((line, _)) = first {
            (self.broken, self.valid_prefix_end) = (Some(chain_mismatch_error(self.lines + line)), self.end);
            return;
        }
        self.broken = next.broken.map(|broken| IntegrityFailure { line: self.lines + broken.line, ..broken });
        self.valid_prefix_end = next.valid_prefix_end;
        self.lines += next.lines;
        self.actions += next.actions;
        self.highest_number = self.highest_number.max(next.highest_number);
        self.end = self.end.max(next.end);
        self.last_hash = next.last_hash.or(self.last_hash.take());
        for action in next.unmatched_outcomes {
            self.unfinished.remove(&action);
        }
        self.unfinished.extend(next.unfinished);
    }
}

fn scan_part(file: &File, part: Range<u64>, mode: ScanMode) -> io::Result<Scan> {
    let mut scan = Scan { valid_prefix_end: part.start, ..Scan::default() };
    let mut hash = None::<[u8; 64]>;
    let mut lines = Lines::new(file, part);
    while let Some(line) = lines.next()? {
        let mut bytes = line.bytes;
        let too_long = bytes.len() >= MAX_LINE_BYTES;
        if mode == ScanMode::Unsigned {
            bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
            bytes =
                bytes.strip_prefix(BYTE_ORDER_MARK).filter(|_| scan.valid_prefix_end == 0).unwrap_or(bytes);
        } else if !line.has_newline && !too_long {
            break;
        }
        scan.lines += 1;
        if mode == ScanMode::Unsigned && bytes.is_empty() {
            continue;
        }
        let fields = match read_fields(bytes, mode) {
            Ok(fields) if hash.is_none_or(|hash| hash == fields.prev.as_bytes()) => fields,
            invalid => {
                let problem = invalid
                    .err()
                    .map(|error| IntegrityFailure { line: scan.lines, problem: format!("{error:#}") });
                scan.broken = problem
                    .or_else(|| Some(IntegrityFailure { line: scan.lines, ..chain_mismatch_error(2) }));
                return Ok(scan);
            }
        };
        scan.first.get_or_insert_with(|| (scan.lines, fields.prev.as_bytes().to_vec()));
        scan.actions += u64::from(fields.decision.starts_action());
        scan.highest_number = scan.highest_number.max(fields.action.unwrap_or(0));
        match (fields.decision, fields.action) {
            (Decision::Approved, Some(action)) => drop(scan.unfinished.insert(action)),
            (Decision::Outcome, Some(action)) if !scan.unfinished.remove(&action) => {
                scan.unmatched_outcomes.push(action)
            }
            _ => {}
        }
        hash = Some(encode_hex(&Sha256::digest(bytes).into()));
        (scan.end, scan.valid_prefix_end) = (line.end, line.end);
    }
    scan.last_hash = hash.map(|digits| String::from_utf8_lossy(&digits).into_owned());
    Ok(scan)
}

fn encode_hex(hash: &[u8; 32]) -> [u8; 64] {
    let mut digits = [0; 64];
    let _ = hex::encode_to_slice(hash, &mut digits);
    digits
}

fn read_fields(line: &[u8], mode: ScanMode) -> Result<Fields<'_>> {
    ensure!(line.len() < MAX_LINE_BYTES, "it is longer than the limit of {MAX_LINE_BYTES} bytes");
    if mode == ScanMode::Unsigned {
        return parse_unsigned_fields(line);
    }
    ensure!(!line.is_empty(), "it is blank; a signed log must be kept byte for byte");
    ensure!(
        !line.ends_with(b"\r"),
        "its line end was changed to CRLF; a signed log must be kept byte for byte"
    );
    ensure!(
        !line.starts_with(BYTE_ORDER_MARK),
        "a byte-order mark was added; a signed log must be kept byte for byte"
    );
    if let Some(fields) = parse_leading_fields(line).filter(|_| mode == ScanMode::TrustedSigner) {
        return Ok(fields);
    }
    let entry = Entry::parse(line)?;
    ensure!(entry.v.is_some() && entry.sig.is_some(), "it is not signed, but the lines before it are");
    Ok(Fields { prev: entry.prev.into(), decision: entry.decision, action: entry.action })
}

/// Parses the leading fields of a line that is formatted exactly as the executor writes it.
fn parse_leading_fields(line: &[u8]) -> Option<Fields<'_>> {
    use Decision::*;
    let (prev, rest) = line.strip_prefix(br#"{"prev": ""#)?.split_at_checked(64)?;
    let [b'1' | b'2', rest @ ..] = rest.strip_prefix(br#"", "v": "#)? else { return None };
    let rest = rest.strip_prefix(br#", "decision": ""#)?;
    let after = |decision: Decision| {
        Some((decision, rest.strip_prefix(decision.name().as_bytes())?.strip_prefix(br#"", "action": "#)?))
    };
    let (decision, rest) =
        [Approved, Outcome, Blocked, Refused, NotApproved, Error].into_iter().find_map(after)?;
    let action = str::from_utf8(&rest[..rest.iter().position(|byte| *byte == b',')?]).ok()?.parse().ok()?;
    Some(Fields { prev: str::from_utf8(prev).ok()?.into(), decision, action: Some(action) })
}

fn parse_unsigned_fields(line: &[u8]) -> Result<Fields<'_>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    #[expect(dead_code, reason = "the fields are parsed to be checked")]
    struct Unsigned<'a> {
        #[serde(borrow)]
        prev: Cow<'a, str>,
        decision: Decision,
        #[serde(borrow)]
        time: Cow<'a, str>,
        command: serde::de::IgnoredAny,
        reason: Option<serde::de::IgnoredAny>,
        exit_code: Option<i32>,
        output_sha256: Option<&'a str>,
    }
    ensure!(line.starts_with(b"{"), "it is not a JSON object");
    let fields: Unsigned = serde_json::from_str(str::from_utf8(line)?)?;
    Ok(Fields { prev: fields.prev, decision: fields.decision, action: None })
}
