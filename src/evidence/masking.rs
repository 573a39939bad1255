//! Masks secrets in evidence that goes to other people.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use anyhow::{Context, Result};
use labguard_audit::{Decision, StateDirectory, Stream, layout};
use labguard_display as display;
use serde_json::Value;

use super::stored::open_if_present;
use super::{Action, Progress, Stored, each_action};
use crate::redact::{Pattern, SecretMasker, without_escapes};

/// The log stores at most 8 MiB of a stream.
const MAX_ARCHIVED_OUTPUT_BYTES: u64 = 64 << 20;

/// A masker that knows every secret in the log, the archived logs and their output, so that a value is masked also where
/// nothing marks it as one, and before the action that gave it away.
pub fn masker_for(state: &StateDirectory, patterns: &[Pattern]) -> Result<SecretMasker> {
    let (mut masker, mut progress) = (SecretMasker::for_lab(state, patterns.to_vec())?, Progress::start());
    for archive in state.list_names(layout::ARCHIVE)? {
        progress.tell(|| format!("looking for secrets in {}/{archive}", layout::ARCHIVE));
        learn_archive(state, &format!("{}/{archive}", layout::ARCHIVE), &mut masker)?;
    }
    let mut scope_hashes = BTreeSet::new();
    if state.has_file(layout::LOG) {
        each_action(state, None, |action| {
            progress.tell(|| format!("looking for secrets in action {}", action.number()));
            scope_hashes.extend(action.entry.scope_sha256.clone());
            action
                .entry
                .stages
                .iter()
                .filter_map(|stage| stage.argv.first())
                .for_each(|name| masker.add_tool_name(name));
            masker.learn(&action.entry.command);
            masker.learn(action.command());
            for (_, stored) in outputs(state, &action)? {
                masker.learn(stored.bytes());
            }
            Ok(true)
        })?;
    }
    for text in scope_hashes.iter().filter_map(|hash| state.read_stored_policy(hash)) {
        let scope: Value = serde_json::from_str(&text).unwrap_or_default();
        let tools =
            ["tools", "unchecked_tools"].into_iter().filter_map(|key| scope[key].as_array()).flatten();
        tools.filter_map(Value::as_str).for_each(|name| masker.add_tool_name(name));
    }
    Ok(masker)
}

/// Learns from the commands and stored output that `log new` moved into `directory`. An archive is often a
/// broken log, so nothing is verified: a false secret only adds a mask.
fn learn_archive(state: &StateDirectory, directory: &str, masker: &mut SecretMasker) -> Result<()> {
    let log_name = format!("{directory}/{}", layout::LOG);
    if let Some(log) = open_if_present(state, &log_name)? {
        for line in BufReader::new(log).split(b'\n') {
            let line = line.with_context(|| format!("cannot read {log_name}"))?;
            let entry: Value = serde_json::from_slice(&line).unwrap_or_default();
            masker.learn(entry["command"].as_str().unwrap_or_default());
        }
    }
    let output_directory = format!("{directory}/{}", layout::OUTPUTS);
    let is_stream = |name: &&String| Stream::BOTH.iter().any(|stream| name.ends_with(stream.name()));
    for name in state.list_names(&output_directory)?.iter().filter(is_stream) {
        masker.learn(state.read_limited(&format!("{output_directory}/{name}"), MAX_ARCHIVED_OUTPUT_BYTES)?);
    }
    Ok(())
}

/// None for an action that never ran.
pub fn outputs(state: &StateDirectory, action: &Action) -> Result<Vec<(Stream, Stored)>> {
    let streams = Stream::BOTH.into_iter().filter(|_| action.entry.decision == Decision::Approved);
    streams
        .map(|stream| Ok((stream, Stored::read(state, action.number(), stream, action.ended.as_ref())?)))
        .collect()
}

/// Masks the command before it is quoted and escaped, which could make a known value look like another.
pub fn mask_command(action: &mut Action, masker: &mut SecretMasker) {
    let words = action.entry.stages.iter_mut().flat_map(|stage| &mut stage.argv);
    let commands = [&mut action.entry.command]
        .into_iter()
        .chain(action.ended.iter_mut().map(|ended| &mut ended.command));
    for text in commands.chain(words.filter(|word| display::quote_word(word) != word.as_str())) {
        *text = masker.mask(&*text);
    }
}

/// The first `most` bytes or so, safe to show, and whether there is more. Whole lines are masked before the cut.
pub fn excerpt(bytes: &[u8], most: usize, masker: &mut SecretMasker) -> (String, bool) {
    let end = bytes
        .get(most..)
        .and_then(|rest| memchr::memchr(b'\n', rest))
        .map_or(bytes.len(), |at| most + at + 1);
    let (mut plain, mut scratch) = (Vec::with_capacity(end), Vec::new());
    for line in bytes[..end].split_inclusive(|byte| *byte == b'\n') {
        plain.extend(without_escapes(line, &mut scratch));
    }
    // A terminal ends each line with a carriage return as well.
    let mut text = display::escape_block(&masker.mask(plain).replace("\r\n", "\n"));
    let was_cut = end < bytes.len() || text.len() > most;
    text.truncate(text.floor_char_boundary(most));
    (text, was_cut)
}
