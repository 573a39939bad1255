//! `labguard log`

use std::collections::VecDeque;
use std::io::{self, BufWriter, Write};
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use labguard_audit::{Log, StateDirectory, verify_state};
use labguard_display as display;
use labguard_policy::reach::parse_span;
use labguard_sys::Account;
use serde_json::json;

use super::Globals;
use super::output::{self, remark, say};
use super::redact::Patterns;
use super::show;
use crate::evidence::{Action, Verification, csv, each_action, masker_for};

const STATUSES: [&str; 13] = [
    "blocked",
    "refused",
    "not-approved",
    "error",
    "approved",
    "succeeded",
    "failed",
    "hit-a-limit",
    "cancelled",
    "not-started",
    "running",
    "interrupted",
    "note",
];

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  labguard log --status blocked --since 2h\n  labguard log show 7")]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Only actions that stand this way
    #[arg(long, visible_alias = "decision", value_parser = STATUSES, value_delimiter = ',')]
    status: Vec<String>,
    /// Only actions that use this tool
    #[arg(long)]
    tool: Option<String>,
    /// Only actions that ran against this address
    #[arg(long, value_name = "ADDRESS")]
    host: Option<IpAddr>,
    /// Only actions in which the kernel stopped something
    #[arg(long)]
    denied: bool,
    /// Only scripts, unchecked tools and input to jobs
    #[arg(long)]
    unchecked: bool,
    /// Only actions since a time (2027-01-31, 2027-01-31T09:00Z) or within a span (2h, 3d)
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only the last N of those
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// Write the columns of Ghostwriter's operation log, with secrets masked
    #[arg(long)]
    csv: bool,
    #[command(flatten)]
    patterns: Patterns,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print one action with its stored output
    #[command(after_help = "Example:\n  labguard log show 7")]
    Show {
        action: u64,
        /// Write its captured packets instead, for tcpdump or Wireshark
        #[arg(long)]
        pcap: bool,
    },
    /// Keep the present log as it is, in archive/, and start a new one that names it
    #[command(after_help = "Example:\n  labguard log new")]
    New,
}

/// A time without a zone is in UTC, like the log's.
fn moment(text: &str) -> Result<Timestamp> {
    let utc = jiff::tz::TimeZone::UTC;
    let civil = || {
        Ok::<_, jiff::Error>(
            text.parse::<jiff::civil::DateTime>()?.to_zoned_datetime(utc.clone())?.timestamp(),
        )
    };
    let ago = || {
        Ok::<_, jiff::Error>(
            Timestamp::now()
                .to_zoned_datetime(utc.clone())
                .checked_sub(text.parse::<jiff::Span>()?.abs())?
                .timestamp(),
        )
    };
    text.parse()
        .or_else(|_| civil())
        .or_else(|_| ago())
        .ok()
        .context("expected a time such as 2027-01-31T09:00Z, or a span such as 2h")
}

impl Args {
    pub fn writes(&self) -> bool {
        matches!(self.command, Some(Command::New))
    }

    fn selects(&self, action: &Action) -> bool {
        let entry = &action.entry;
        let stands = |wanted: &String| {
            [action.status, entry.decision.name()].iter().any(|is| is.replace(' ', "-").starts_with(wanted))
        };
        let targets = entry.targets.iter().filter_map(|target| parse_span(target));
        (self.status.is_empty() || self.status.iter().any(stands))
            && self.tool.as_ref().is_none_or(|wanted| action.tools().contains(&wanted.as_str()))
            && self.host.is_none_or(|host| {
                // An unchecked text may name an address to which nothing was sent.
                targets
                    .filter(|_| !action.is_unchecked())
                    .chain(action.reached())
                    .any(|span| span.contains(&host))
            })
            && (!self.unchecked || action.is_unchecked())
            && (!self.denied || !action.denied().is_empty())
            && self.since.is_none_or(|since| entry.time.parse::<Timestamp>().is_ok_and(|time| time >= since))
    }
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let state = globals.state()?;
    match args.command {
        Some(Command::Show { action, pcap }) => {
            let code =
                if pcap { show::packets(&state, action) } else { show::action(&state, action, globals.json) };
            Ok(code?.max(warn_if_broken(&state, false)?))
        }
        Some(Command::New) => {
            let archive = Log::open(&state)?.start_new(&Account::invoking().name())?;
            if globals.json {
                output::json(&json!({ "archive": archive }))?;
            } else {
                say!(
                    "Started a new log. The old one is in {}",
                    display::escape_line(&archive.to_string_lossy())
                );
            }
            Ok(0)
        }
        None => list(&state, &args, globals.json).and_then(|()| warn_if_broken(&state, args.csv)),
    }
}

/// A table of a log that has been edited must not look like any other.
fn warn_if_broken(state: &StateDirectory, uses_stored_files: bool) -> Result<u8> {
    let integrity = match (state.has_log(), uses_stored_files) {
        (false, _) => return Ok(0),
        (true, false) => verify_state(state, None)?,
        (true, true) => Verification::of_state(state, None)?.integrity,
    };
    let Err(broken) = integrity else { return Ok(0) };
    remark(&format!("labguard: this cannot be relied on. {broken}"));
    Ok(1)
}

/// Calls `each` for the actions that the filters select. Returns the last run's warning about storage.
fn each_selected(
    state: &StateDirectory,
    filters: &Args,
    mut each: impl FnMut(Action) -> Result<()>,
) -> Result<Option<String>> {
    let (mut kept, mut warning) = (VecDeque::new(), None);
    if state.has_log() {
        each_action(state, None, |action| {
            if let Some(outcome) = action.outcome().filter(|_| !action.entry.stages.is_empty()) {
                warning.clone_from(&outcome.storage_warning);
            }
            match filters.last {
                _ if !filters.selects(&action) => {}
                None => each(action)?,
                Some(last) => {
                    kept.push_back(action);
                    kept.drain(..kept.len().saturating_sub(last));
                }
            }
            Ok(true)
        })?;
    }
    kept.into_iter().try_for_each(each).map(|()| warning)
}

fn list(state: &StateDirectory, args: &Args, as_json: bool) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let warning = if args.csv {
        ensure!(!as_json, "--csv and --json exclude each other");
        let mut masker = masker_for(state, &args.patterns.list)?;
        out.write_all(csv::HEADER.as_bytes())?;
        each_selected(state, args, |action| match action.entry.action {
            Some(_) => csv::write_row(&mut out, state, action, &mut masker),
            None => Ok(()),
        })?
    } else if as_json {
        let mut separator = "";
        write!(out, "[")?;
        let warning = each_selected(state, args, |action| {
            let separator = std::mem::replace(&mut separator, ",");
            Ok(write!(out, "{separator}\n{}", display::escape_json(&serde_json::to_string(&action)?))?)
        })?;
        writeln!(out, "\n]").map(|()| warning)?
    } else {
        writeln!(out, "{:>5}  {:<19}  {:<16}  COMMAND", "N", "TIME (UTC)", "STATUS")?;
        each_selected(state, args, |action| Ok(writeln!(out, "{}", row(&action))?))?
    };
    out.flush()?;
    if let Some(warning) = warning {
        remark(&format!("labguard: at the last run, {warning}"));
    }
    Ok(())
}

fn row(action: &Action) -> String {
    let number = action.entry.action.map_or_else(String::new, |number| number.to_string());
    let time = action.clock();
    let denied = (!action.denied().is_empty()).then(|| format!("denied: {}", action.denied().join(", ")));
    let remarks: Vec<_> = action.reason().into_iter().chain(denied.as_deref()).collect();
    let remarks = if remarks.is_empty() {
        String::new()
    } else {
        format!("  [{}]", display::escape_line(&remarks.join("; ")))
    };
    let mark = if action.is_unchecked() { "[unchecked] " } else { "" };
    format!(
        "{number:>5}  {time:<19}  {:<16}  {mark}{}",
        action.status,
        (action.command() + &remarks).trim_start()
    )
}
