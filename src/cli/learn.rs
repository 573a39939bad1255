//! `labguard profile learn`: runs a tool confined, and drafts a profile from what it did.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use labguard_audit::{Requester, Stream};
use labguard_display as display;
use labguard_policy::command::parse;
use labguard_policy::reach::{NetworkAccess, parse_span};
use labguard_policy::task::Task;
use labguard_supervisor::{Caller, Event, Executor};

use super::Globals;
use super::output::say;
use super::session::Session;
use crate::trace::Trace;

const MOST_TRACE_BYTES: usize = 4 << 20;

/// Shows what the tool prints, and keeps the tracer's findings, which alone come on stdout.
struct Listener {
    session: Session,
    trace: Vec<u8>,
}

impl Caller for Listener {
    fn send_event(&mut self, event: Event, bytes: &[u8]) -> io::Result<()> {
        match event {
            Event::Output(Stream::Stdout) => {
                self.trace.extend(bytes.iter().take(MOST_TRACE_BYTES - self.trace.len()))
            }
            other => self.session.send_event(other, bytes)?,
        }
        Ok(())
    }

    fn get_poll_fds(&self) -> Vec<BorrowedFd<'_>> {
        self.session.get_poll_fds()
    }

    fn get_cancellation_reason(&mut self) -> Option<String> {
        self.session.get_cancellation_reason()
    }
}

pub fn run(command: &str, globals: &Globals) -> Result<u8> {
    ensure!(
        globals.socket.is_none(),
        "profile learn is for a person at a terminal, and never goes through the service"
    );
    let task = Task { tracer: Some(std::env::current_exe()?), ..command.into() };
    let mut listener = Listener { session: Session::new(false)?, trace: Vec::new() };
    let mut guard = Executor::on_terminal(|| globals.lab())?;
    let reply = guard.run(&task, &Requester::for_current_process("profile learn"), &mut listener)?;
    let status = listener.session.finish(&reply)?;
    // A tool that failed for want of a file is just what there is to learn from.
    let Ok(trace) = serde_json::from_slice::<Trace>(&listener.trace) else {
        return Ok(if status == 0 { 5 } else { status });
    };
    let stage = parse(command, false).ok().and_then(|mut stages| stages.pop()).context("give one command")?;
    let words: Vec<_> =
        stage.words.into_iter().map(|word| word.text).skip_while(|word| word == "sudo").collect();
    let work = guard.lab().policy.work_directory.path();
    say!("{}", display::escape_block(draft(&words, &trace, work).trim_end()));
    Ok(0)
}

fn quoted(text: impl AsRef<std::ffi::OsStr>) -> toml::Value {
    text.as_ref().to_string_lossy().as_ref().into()
}

fn draft(words: &[String], trace: &Trace, work: &Path) -> String {
    let mut text = "# A first profile. Read each line: `text` suits only a value that is never a file, a host or code.\n".to_owned();
    let network = match trace.network {
        NetworkAccess::None => "none",
        NetworkAccess::Lab => "lab",
        NetworkAccess::Raw => "raw",
    };
    let command = display::quote_words(words);
    let _ = writeln!(
        text,
        "usage = {}\nprogram = [{}]\nnetwork = \"{network}\"",
        quoted(&command),
        quoted(&trace.program)
    );

    // Each of these is on this machine, and is outside what every sandbox shows.
    let is_extra = |path: &&PathBuf| {
        path.exists()
            && !path.starts_with(work)
            && ![
                "/usr",
                "/bin",
                "/sbin",
                "/lib",
                "/lib64",
                "/proc",
                "/sys",
                "/dev",
                "/tmp",
                "/run",
                "/etc",
                "/labguard",
                "/scratch",
                "/home/lab",
            ]
            .iter()
            .any(|top| path.starts_with(top))
    };
    let is_hidden = |path: &&PathBuf| {
        path.is_file() && !["/proc", "/sys", "/dev"].iter().any(|top| path.starts_with(top))
    };
    let is_read_through_another = |path: &&PathBuf| **path != trace.program && path.is_file();
    text += "reads = [\n";
    for path in trace
        .missed
        .iter()
        .filter(is_hidden)
        .chain(trace.found.iter().filter(is_extra).filter(is_read_through_another))
    {
        let is_public = path.metadata().is_ok_and(|found| found.mode() & 0o004 != 0);
        let _ = if is_public {
            writeln!(text, "  {},", quoted(path))
        } else {
            writeln!(text, "  # {} is private; add it only if you mean to", quoted(path))
        };
    }
    text += "]\n";
    for path in trace
        .missed
        .iter()
        .filter(|path| !path.exists() && !path.starts_with("/usr") && !path.starts_with("/lib"))
        .take(20)
    {
        let _ = writeln!(text, "# It also looked for {}, which this machine lacks.", quoted(path));
    }

    let (mut flags, mut options, mut operands) = (Vec::new(), BTreeMap::new(), Vec::new());
    let mut rest = words.iter().skip(1).peekable();
    while let Some(word) = rest.next() {
        let kind = |value: &str| kind_of(value, work);
        match word.split_once('=') {
            _ if !word.starts_with('-') => operands.push(kind(word)),
            Some((name, value)) => _ = options.insert(name, kind(value)),
            // The last word is more likely an operand than a value.
            None => match rest.clone().nth(1).and_then(|_| rest.next_if(|next| !next.starts_with('-'))) {
                Some(value) => _ = options.insert(word, kind(value)),
                None => flags.push(word.as_str()),
            },
        }
    }
    let _ = writeln!(
        text,
        "syntax = \"words\"\nflags = {}\nargs = {}\n\n[options]",
        toml::Value::from(flags),
        toml::Value::from(operands)
    );
    for (name, kind) in options {
        let _ = writeln!(text, "{} = \"{kind}\"", quoted(name));
    }
    text + &format!("\n[examples]\nallow = [{}]\n", quoted(command))
}

/// The narrowest type that a value fits.
fn kind_of(value: &str, work: &Path) -> &'static str {
    match value {
        _ if value.starts_with("http://") || value.starts_with("https://") => "url",
        _ if value.parse::<std::net::IpAddr>().is_ok() => "host",
        _ if parse_span(value).is_some() => "hosts",
        _ if value.parse::<u64>().is_ok() => "int",
        _ if value.starts_with("/usr/share/") => "wordlist",
        _ if !value.is_empty() && work.join(value).exists() => "read",
        _ => "text",
    }
}
