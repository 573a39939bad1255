//! Reads the log as actions: each decision joined with its outcome.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use anyhow::Result;
use labguard_audit::versions::Change;
use labguard_audit::{
    Decision, Entry, LogReader, Outcome, RunResult, StageRecord, StateDirectory, is_running,
};
use labguard_display as display;
use labguard_policy::command::ControlOperator;
use labguard_policy::reach::parse_span;
use serde::Serialize;

/// An action, or a note, which has no number.
#[derive(Serialize)]
pub struct Action {
    #[serde(flatten)]
    pub entry: Entry,
    /// One or two words for how it stands, such as `blocked`, `succeeded` or `interrupted`.
    pub status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<Entry>,
}

impl Action {
    /// From its first line, and its outcome if `log` has one.
    pub fn of(entry: Entry, ended: Option<Entry>, log: &File) -> Self {
        let status = match &ended {
            Some(ended) => status_of(ended),
            None if entry.decision != Decision::Approved => entry.decision.name(),
            None if is_running(log, entry.action) => "running",
            None => "interrupted",
        };
        Self { entry, status, ended }
    }

    /// Zero for a note.
    pub fn number(&self) -> u64 {
        self.entry.action.unwrap_or(0)
    }

    fn lacks_outcome(&self) -> bool {
        self.entry.decision == Decision::Approved && self.ended.is_none()
    }

    pub fn denied(&self) -> &[String] {
        self.ended.as_ref().map_or(&[], |ended| &ended.denied)
    }

    /// The time to the second, safe to show.
    pub fn clock(&self) -> String {
        display::escape_line(&self.entry.time).replacen('T', " ", 1).chars().take(19).collect()
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.ended.as_ref()?.outcome.as_ref()
    }

    pub fn contacted(&self) -> &[String] {
        self.ended.as_ref().map_or(&[], |ended| &ended.contacted)
    }

    pub fn changed(&self) -> &[Change] {
        self.ended.as_ref().map_or(&[], |ended| &ended.changed)
    }

    /// Whether only the kernel and the person stand behind it.
    pub fn is_unchecked(&self) -> bool {
        self.entry.checked == Some(false)
    }

    /// The addresses and ranges that it sent to. Where the kernel's record is lacking, the command's targets stand in.
    pub fn destinations(&self) -> impl Iterator<Item = &str> {
        let list = match &self.ended {
            Some(ended) if ended.v > Some(1) || ended.layers.is_empty() => &ended.contacted,
            _ => &self.entry.targets,
        };
        list.iter().filter_map(|line| line.split(' ').next())
    }

    pub fn reached(&self) -> Vec<RangeInclusive<IpAddr>> {
        let pair = |text: &str| {
            text.split_once('-').and_then(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?))
        };
        self.destinations().filter_map(|text| pair(text).or_else(|| parse_span(text))).collect()
    }

    /// Whether it came from the `write_file` tool, whose stages are a `cat` and perhaps a `mkdir`.
    pub fn is_write_file(&self) -> bool {
        self.entry.command.starts_with("write_file ")
            && self.entry.stages.last().is_some_and(|stage| stage.argv == ["cat"])
    }

    /// The programs that it ran, or else those that were asked for.
    pub fn tools(&self) -> Vec<&str> {
        match &self.entry.stages[..] {
            [] => self
                .entry
                .command
                .split(['|', ';', '&'])
                .filter_map(|stage| stage.split_whitespace().next())
                .collect(),
            _ if self.is_write_file() => vec!["write_file"],
            stages => stages.iter().filter_map(|stage| stage.argv.first().map(String::as_str)).collect(),
        }
    }

    /// The text that bash was given, if it ran as a script.
    pub fn script(&self) -> Option<&str> {
        let [StageRecord { argv, profile_sha256, .. }] = &self.entry.stages[..] else { return None };
        let (text, before) = argv.split_last()?;
        (profile_sha256.is_empty() && before == ["bash", "--noprofile", "--norc", "-c", "--"]).then_some(text)
    }

    /// What ran, or else what was asked for, on one line that is safe to show.
    pub fn command(&self) -> String {
        let stage = |stage: &StageRecord| {
            let timeout = stage.timeout.map_or_else(String::new, |seconds| format!("timeout {seconds} "));
            let text = display::format_stage(timeout + &display::quote_words(&stage.argv), &stage.redirects);
            (stage.joiner.unwrap_or(ControlOperator::Pipe), text)
        };
        // An input's text is in its outcome, since it is recorded only once it has been echoed.
        let asked = self.ended.as_ref().filter(|_| self.entry.input.is_some()).unwrap_or(&self.entry);
        let text = match self.script() {
            Some(script) => script.to_owned(),
            None if self.entry.stages.is_empty() || self.is_write_file() => asked.command.clone(),
            None => ControlOperator::join(self.entry.stages.iter().map(stage)),
        };
        display::escape_line(&text).into_owned()
    }

    /// Why it was blocked, refused or cut short.
    pub fn reason(&self) -> Option<&str> {
        self.ended.as_ref().unwrap_or(&self.entry).reason.as_deref()
    }
}

fn status_of(ended: &Entry) -> &'static str {
    match ended.outcome.as_ref().map(|outcome| outcome.result) {
        Some(RunResult::Succeeded) => "succeeded",
        Some(RunResult::Failed) => "failed",
        Some(RunResult::Limit) => "hit a limit",
        Some(RunResult::Cancelled) => "cancelled",
        Some(RunResult::NotStarted) | None => "not started",
    }
}

/// Calls `each` in the order of the decisions, until it returns false. With `only`, for that action alone.
pub fn each_action(
    state: &StateDirectory,
    only: Option<u64>,
    mut each: impl FnMut(Action) -> Result<bool>,
) -> Result<()> {
    let log = LogReader::open(state)?;
    // Known beforehand, or one interrupted action would make all later ones wait in memory for its outcome.
    let unfinished = if only.is_some() { BTreeSet::new() } else { log.find_unfinished_actions()? };
    let awaits_outcome = |action: &Action| {
        action.lacks_outcome() && action.entry.action.is_some_and(|number| !unfinished.contains(&number))
    };
    let mut pass_on = |waiting: &mut VecDeque<Action>, is_at_end: bool| {
        while let Some(action) = waiting.pop_front_if(|action| is_at_end || !awaits_outcome(action)) {
            if !each(Action::of(action.entry, action.ended, log.file()))? {
                waiting.clear();
                return Ok(false);
            }
        }
        Ok(true)
    };
    let mut waiting = VecDeque::<Action>::new();
    log.for_each_entry(only, |entry| {
        if entry.decision != Decision::Outcome {
            waiting.push_back(Action { status: entry.decision.name(), entry, ended: None });
        } else if let Some(action) = waiting.iter_mut().rfind(|action| action.entry.action == entry.action) {
            action.ended = Some(entry);
        }
        pass_on(&mut waiting, false)
    })?;
    pass_on(&mut waiting, true).map(drop)
}
