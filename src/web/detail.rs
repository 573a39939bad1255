//! One action's facts and output, made safe to show.

use std::fs::File;
use std::io::Read;

use anyhow::Result;
use labguard_audit::{Decision, StateDirectory, Stream, layout};
use labguard_display as display;
use labguard_policy::task::WindowSize;
use labguard_supervisor::{AGENT_WINDOW, Screen};
use serde_json::{Value, json};

use crate::evidence::{Action, Stored};

/// More than this would make the page slow.
const MAX_OUTPUT_BYTES: usize = 256 * 1024;
const MAX_LIVE_BYTES: usize = 16 * 1024;
const MAX_LIVE_LINES: usize = 200;

pub fn of_action(state: &StateDirectory, action: &Action) -> Result<Value> {
    let mut outputs = Vec::new();
    if let Some(number) = action.entry.action.filter(|_| action.entry.decision == Decision::Approved) {
        for stream in Stream::BOTH {
            let stored = Stored::read(state, number, stream, action.ended.as_ref())?;
            let bytes = stored.bytes();
            let cut = (bytes.len() > MAX_OUTPUT_BYTES).then(|| {
                format!(
                    "these are the first {MAX_OUTPUT_BYTES} bytes, and `labguard log show {number}` has more"
                )
            });
            let caveat =
                [stored.caveat(), cut].into_iter().flatten().reduce(|one, other| format!("{one}; {other}"));
            if !bytes.is_empty() || caveat.is_some() {
                let shown = &bytes[..bytes.len().min(MAX_OUTPUT_BYTES)];
                let text = match action.entry.terminal {
                    true => render_transcript(shown, action.entry.window.unwrap_or(AGENT_WINDOW))?,
                    false => display::escape_bytes(shown),
                };
                outputs.push(json!({ "name": stream.name(), "text": text, "caveat": caveat }));
            }
        }
    }
    let facts = action
        .facts()
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .map(|(label, text)| (label, display::escape_block(&text)));
    Ok(json!({ "facts": Vec::from_iter(facts), "outputs": outputs }))
}

/// The end of what a running job has printed: stdout, then stderr.
pub fn latest_output(state: &StateDirectory, job: u64) -> Result<Value> {
    let mut parts = Vec::new();
    for stream in Stream::BOTH {
        let stored = Stored::read(state, job, stream, None)?;
        let bytes = stored.bytes();
        let end = display::escape_bytes(&bytes[bytes.len().saturating_sub(MAX_LIVE_BYTES)..]);
        parts.extend(Some(end.trim_end().to_owned()).filter(|end| !end.is_empty()));
    }
    Ok(json!({ "text": parts.join("\n") }))
}

/// A running job's terminal, emulated from its stored output.
pub struct LiveScreen {
    screen: Screen,
    /// Stays at the first byte that the screen has not been given.
    output: File,
}

impl LiveScreen {
    pub fn open(state: &StateDirectory, job: u64, window: WindowSize) -> Result<Self> {
        Ok(Self {
            screen: Screen::new(window)?,
            output: state.open_file(layout::format_output_path(job, Stream::Stdout.name()))?,
        })
    }

    pub fn render(&mut self) -> Result<Value> {
        let mut added = Vec::new();
        self.output.read_to_end(&mut added)?;
        self.screen.push(&added);
        Ok(json!({ "text": display::escape_block(&self.screen.get_tail(MAX_LIVE_LINES).lines.join("\n")) }))
    }
}

/// Every line that a terminal of this size showed for `output`.
fn render_transcript(output: &[u8], window: WindowSize) -> Result<String> {
    const PIECE_BYTES: usize = 1024;
    let (mut screen, mut text) = (Screen::new(window)?, String::new());
    for piece in output.chunks(PIECE_BYTES) {
        screen.push(piece);
        text += &screen.take_scrolled_lines();
    }
    Ok(display::escape_block(&(text + &screen.get_tail(usize::MAX).lines.join("\n"))))
}
