//! Accumulates a command's results, and builds its outcome entry for the log.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use labguard_audit::versions::{Change, Changes, Interruptible, MAX_HASHED_BYTES, Tracking};
use labguard_audit::{Entry, Outcome, OutputRecorder, Quota, RunResult, Stream, layout};
use labguard_files::{DirectoryHandle, FileKind, sha256_reader};
use labguard_policy::Policy;
use labguard_sandbox::{Confinement, Contacted, Denials, Termination};

use super::lab_context::LabContext;
use super::packet_recorder::PacketRecorder;
use super::write_access::WriteAccess;
use crate::caller::Caller;

/// Once the caller has cancelled, hashing continues for at most this long.
const CANCELLED_HASHING_TIMEOUT: Duration = Duration::from_millis(200);

pub struct OutcomeBuilder {
    action: u64,
    /// stdout and stderr.
    pub output: [OutputRecorder; 2],
    pub quota: Quota,
    /// Present if the scope enables packet capture.
    pub packets: Option<PacketRecorder>,
    pub contacted: Contacted,
    pub sources: Vec<std::net::IpAddr>,
    pub denials: Denials,
    pub callers: BTreeSet<std::net::IpAddr>,
    /// The last pipeline's exit code, with the reason if it failed.
    pub status: Option<(i32, Option<String>)>,
    /// The first reason why the command was aborted.
    abort_reason: Option<(RunResult, String)>,
    /// Whether the command is one pipeline, so that nothing has run if that does not start.
    pub is_whole_command: bool,
    /// The caller's timeout, if several pipelines share it. Each sandbox tracks only its own elapsed time.
    pub shared_timeout_seconds: Option<u32>,
    start: Option<Instant>,
    layers: Vec<String>,
    landlock_abi: Option<u32>,
    pub notes: BTreeSet<String>,
}

impl OutcomeBuilder {
    pub fn new(lab: &LabContext, action: u64) -> Self {
        let (state, quota) = (&lab.state, lab.open_quota());
        let capture = || PacketRecorder::new(OutputRecorder::new(state, &quota, action, layout::CAPTURE));
        Self {
            action,
            output: Stream::BOTH.map(|stream| OutputRecorder::for_stream(state, &quota, action, stream)),
            packets: lab.policy.scope.capture.then(capture),
            quota,
            contacted: Contacted::default(),
            sources: Vec::new(),
            denials: Denials::default(),
            callers: BTreeSet::new(),
            status: None,
            abort_reason: None,
            is_whole_command: true,
            shared_timeout_seconds: None,
            start: None,
            layers: Vec::new(),
            landlock_abi: None,
            notes: BTreeSet::new(),
        }
    }

    pub fn start_timer(&mut self) {
        self.start.get_or_insert_with(Instant::now);
    }

    pub fn elapsed(&self) -> Duration {
        self.start.map_or(Duration::ZERO, |start| start.elapsed())
    }

    pub fn output_bytes(&self) -> u64 {
        self.output.iter().map(OutputRecorder::bytes).sum()
    }

    pub fn abort(&mut self, result: RunResult, reason: String) {
        self.abort_reason.get_or_insert((result, reason));
    }

    /// The result for a pipeline that could not start, which depends on whether an earlier one ran.
    pub fn get_start_failure_result(&self) -> RunResult {
        if self.layers.is_empty() { RunResult::NotStarted } else { RunResult::Limit }
    }

    pub fn is_aborted(&self) -> bool {
        self.abort_reason.is_some()
    }

    pub fn add_stage(&mut self, confinement: &Confinement, ending: Option<&Termination>) {
        self.landlock_abi = Some(confinement.landlock_abi);
        for layer in &confinement.layers {
            if !self.layers.contains(layer) {
                self.layers.push(layer.clone());
            }
        }
        let Some(ending) = ending else { return };
        if ending.has_unsent_data {
            self.notes
                .insert("some of what the tool sent had not reached the lab when the run was ended".into());
        }
        for name in &ending.unknown_names {
            self.notes.insert(format!("{name} is not a name in this lab; the scope's `hosts` can add it"));
        }
    }

    /// `writes` are the files that the command named for writing, which are hashed now.
    pub fn build_entry(
        mut self,
        policy: &Policy,
        writes: Vec<String>,
        tracking: Option<(Tracking, WriteAccess)>,
        caller: &mut dyn Caller,
    ) -> Entry {
        let milliseconds = self.elapsed().as_millis() as u64;
        let (exit_code, failure) = self.status.map_or((None, None), |(code, failure)| (Some(code), failure));
        let (result, reason) = match (self.abort_reason, failure) {
            (Some((result, reason)), _) => (result, Some(reason)),
            (None, Some(reason)) => (RunResult::Failed, Some(reason)),
            (None, None) => (RunResult::Succeeded, None),
        };
        if let Some(reason) = &reason {
            self.notes.remove(reason);
        }
        let mut cancelled_at = (result == RunResult::Cancelled).then(Instant::now);
        let mut should_continue = || {
            cancelled_at = cancelled_at.or_else(|| caller.get_cancellation_reason().map(|_| Instant::now()));
            cancelled_at.is_none_or(|since| since.elapsed() < CANCELLED_HASHING_TIMEOUT)
        };
        let changes = tracking.map_or_else(Changes::default, |(tracking, access)| {
            tracking
                .end(|change| !access.mount_points.contains(Path::new(&change.path)), &mut should_continue)
        });
        let files = hash_files(policy, writes, &changes.listed, &mut should_continue);
        let streams = self.output.iter().zip(Stream::BOTH.map(Stream::name));
        let recorders = streams.chain(self.packets.iter().map(|packets| (&packets.recorder, "the capture")));
        let not_kept = recorders
            .filter_map(|(recorder, label)| recorder.describe_truncation(label))
            .chain(changes.not_kept)
            .collect();
        let [(output_sha256, stdout), (stderr_sha256, stderr)] = self.output.map(OutputRecorder::finish);
        let sets = [(self.contacted.are_ports_rounded, "ports"), (self.contacted.is_incomplete, "addresses")];
        let outcome = Outcome {
            result,
            milliseconds,
            stdout,
            stderr,
            files,
            dropped_packets: self.denials.packets,
            notes: self.notes.into_iter().collect(),
            storage_warning: self.quota.get_warning(),
            sources: self.sources.iter().map(ToString::to_string).collect(),
            overflowed: sets
                .into_iter()
                .filter(|(is_full, _)| *is_full)
                .map(|(_, set)| set.to_owned())
                .collect(),
            capture: self.packets.and_then(PacketRecorder::finish),
            changes: changes.summary,
            not_kept,
            conflicts: Vec::new(),
        };
        Entry {
            action: Some(self.action),
            reason,
            exit_code,
            output_sha256: Some(output_sha256),
            stderr_sha256: Some(stderr_sha256),
            outcome: Some(outcome),
            contacted: self.contacted.lines(),
            changed: changes.listed,
            denied: self.denials.attempts.into_iter().collect(),
            callers: self.callers.iter().map(ToString::to_string).collect(),
            layers: self.layers,
            landlock_abi: self.landlock_abi,
            ..Entry::default()
        }
    }
}

fn hash_files(
    policy: &Policy,
    names: Vec<String>,
    changes: &[Change],
    should_continue: &mut dyn FnMut() -> bool,
) -> BTreeMap<String, String> {
    let work_path = policy.work_directory.path();
    let known_hashes: BTreeMap<_, _> = changes
        .iter()
        .filter_map(|change| Some((work_path.join(&change.path), change.file_hash()?)))
        .collect();
    let mut hash = |(work, name): (&DirectoryHandle, &Path)| match work.get_file_kind(name)? {
        FileKind::Missing => Ok("absent".to_owned()),
        FileKind::Directory => Ok("folder".to_owned()),
        _ => match work.open_file(name)? {
            file if file.metadata()?.len() > MAX_HASHED_BYTES => Err(io::Error::other("it is too large")),
            file => sha256_reader(Interruptible(file.take(MAX_HASHED_BYTES), should_continue)),
        },
    };
    let describe = |name: String| {
        let hash = match known_hashes.get(&work_path.join(&name)) {
            Some(known_hash) => (*known_hash).to_owned(),
            None => hash(locate_file(policy, Path::new(&name)))
                .unwrap_or_else(|error| format!("not hashed: {error}")),
        };
        (name, hash)
    };
    names.into_iter().map(describe).collect()
}

/// For a file's path in the sandbox, returns the writable directory that contains it, and its path there.
pub(super) fn locate_file<'a>(policy: &'a Policy, name: &'a Path) -> (&'a DirectoryHandle, &'a Path) {
    let mut mounts = policy.scratch.iter().flat_map(|scratch| scratch.mounts());
    let in_scratch = mounts.find_map(|(root, directory)| Some((directory, name.strip_prefix(root).ok()?)));
    in_scratch
        .filter(|_| !name.starts_with(policy.work_directory.path()))
        .unwrap_or((&policy.work_directory, name))
}
