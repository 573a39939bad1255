//! `labguard log show`

use std::io::{self, IsTerminal, Read, Write};

use anyhow::{Context, Result, ensure};
use labguard_audit::{StateDirectory, Stream};
use labguard_display as display;

use super::output::{self, remark, say};
use crate::evidence::{Action, Stored, StoredFile, each_action};

fn find(state: &StateDirectory, number: u64) -> Result<Action> {
    let mut found = None;
    each_action(state, Some(number), |action| {
        found = Some(action);
        Ok(false)
    })?;
    found.with_context(|| format!("there is no action {number}; `labguard log` lists them"))
}

/// What was typed into a job, or was refused, in order.
fn inputs(state: &StateDirectory, job: &Action) -> Result<Vec<Action>> {
    let mut inputs = Vec::new();
    if job.entry.terminal {
        each_action(state, None, |action| {
            inputs.extend(
                Some(action)
                    .filter(|it| it.entry.input.as_ref().is_some_and(|input| input.job == job.number())),
            );
            Ok(true)
        })?;
    }
    Ok(inputs)
}

pub fn action(state: &StateDirectory, number: u64, as_json: bool) -> Result<u8> {
    let action = find(state, number)?;
    let inputs = inputs(state, &action)?;
    let [stdout, stderr] =
        Stream::BOTH.map(|stream| Stored::read(state, number, stream, action.ended.as_ref()));
    let streams = [(Stream::Stdout, stdout?), (Stream::Stderr, stderr?)];
    if as_json {
        let mut fields = serde_json::to_value(&action)?;
        for (stream, stored) in &streams {
            fields[stream.name()] = String::from_utf8_lossy(stored.bytes()).into();
            fields[format!("{}_caveat", stream.name())] = stored.caveat().into();
        }
        if action.entry.terminal {
            fields["inputs"] = serde_json::to_value(&inputs)?;
        }
        output::json(&fields)?;
    } else {
        for (label, value) in action.facts() {
            say!("{:<11}{}", format!("{label}:"), display::escape_line(&value));
        }
        if let Some(script) = action.script().filter(|script| script.contains('\n')) {
            say!("--- script\n{}", display::escape_block(script.trim_end()));
        }
        for (stream, stored) in &streams {
            print_stream(*stream, stored.bytes(), if *stream == Stream::Stdout { &inputs } else { &[] })?;
            if let Some(caveat) = stored.caveat() {
                remark(&format!("labguard: {}: {caveat}", stream.name()));
            }
        }
    }
    Ok(u8::from(streams.iter().any(|(_, stored)| matches!(stored, Stored::Changed))))
}

/// Each input is named at the point in the output at which it was sent.
fn print_stream(stream: Stream, bytes: &[u8], inputs: &[Action]) -> Result<()> {
    if !bytes.is_empty() || !inputs.is_empty() {
        say!("--- {}", stream.name());
    }
    let mut printed = 0;
    for input in inputs {
        let offset =
            input.entry.input.as_ref().map_or(0, |input| input.offset as usize).clamp(printed, bytes.len());
        print_lines(&bytes[printed..offset])?;
        printed = offset;
        let reason =
            input.reason().map_or_else(String::new, |reason| format!(" [{}]", display::escape_line(reason)));
        say!("--- action {}, {}: {}{reason}", input.number(), input.entry.decision.name(), input.command());
    }
    print_lines(&bytes[printed..])
}

fn print_lines(bytes: &[u8]) -> Result<()> {
    let safe = io::stdout().is_terminal().then(|| display::escape_bytes(bytes));
    io::stdout().write_all(safe.as_ref().map_or(bytes, String::as_bytes))?;
    if bytes.last().is_some_and(|last| *last != b'\n') {
        say!();
    }
    Ok(())
}

pub fn packets(state: &StateDirectory, number: u64) -> Result<u8> {
    let action = find(state, number)?;
    let Some(ended) = &action.ended else {
        let file = state
            .open_file(labguard_audit::layout::format_output_path(number, labguard_audit::layout::CAPTURE));
        let file = file.with_context(|| format!("action {number} has no capture"))?;
        remark("labguard: the action has no outcome, so no hash vouches for these packets");
        return write_packets(file);
    };
    let stored = StoredFile::of_capture(ended).with_context(|| {
        format!("action {number} has no capture; that takes \"capture\": true in the scope, and a command that uses the lab's network")
    })?;
    ensure!(stored.bytes > 0, "there was no room to keep action {number}'s packets");
    let mut file = stored.open(state)?.with_context(|| format!("{} has been deleted", stored.name))?;
    if !stored.matches(&mut file)? {
        remark(&format!("labguard: {}", stored.mismatch()));
        return Ok(1);
    }
    if stored.bytes < stored.total {
        remark(&format!("labguard: only the first {} of {} bytes were stored", stored.bytes, stored.total));
    }
    if let Some(capture) =
        action.outcome().and_then(|outcome| outcome.capture.as_ref()).filter(|it| it.dropped > 0)
    {
        remark(&format!("labguard: {} packet(s) came too fast to be captured", capture.dropped));
    }
    write_packets(file)
}

fn write_packets(mut file: impl Read) -> Result<u8> {
    ensure!(!io::stdout().is_terminal(), "packets are not text; send them to a file, or to `tcpdump -r -`");
    Ok(io::copy(&mut file, &mut io::stdout().lock()).map(|_| 0)?)
}
