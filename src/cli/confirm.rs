//! `labguard confirm`

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use labguard_audit::Log;
use labguard_display as display;
use labguard_ipc::poll_readable;
use labguard_supervisor::{LabContext, PromptInput, ScopeOwner, Terminal};
use labguard_sys::Account;

use super::Globals;
use super::output::{self, say};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  labguard --scope scope.json confirm")]
pub struct Args {}

pub fn run(_: Args, globals: &Globals) -> Result<u8> {
    let lab = LabContext::load(&globals.scope, globals.state.as_deref(), ScopeOwner::User)?;
    let scope = &lab.policy.scope;
    let own_profiles =
        lab.policy.sources().filter_map(|source| Some((source.path.as_ref()?, source.text.as_bytes())));
    let files = [(&scope.path, &scope.bytes[..])].into_iter().chain(own_profiles);
    let shown: String = files
        .map(|(path, text)| {
            format!(
                "--- {}\n{}\n",
                display::escape_line(&path.to_string_lossy()),
                display::escape_bytes(text)
            )
        })
        .collect();

    let mut terminal = Terminal::open().context("there is no terminal to confirm on")?;
    terminal
        .prompt(&format!("{shown}Type yes if this is what you meant, anything else to leave it refused: "))?;
    let is_confirmed = loop {
        if poll_readable(&[terminal.as_fd()], Duration::MAX)?[0] {
            match terminal.read() {
                PromptInput::Partial => {}
                typed => break matches!(typed, PromptInput::Line(line) if line == "yes"),
            }
        }
    };
    if is_confirmed {
        let note = format!("{} confirmed the scope, sha256 {}", Account::invoking().name(), scope.sha256);
        Log::open(&lab.state)?.append_note(note)?;
        lab.confirm()?;
    }
    if globals.json {
        output::json(&serde_json::json!({ "confirmed": is_confirmed }))?;
    } else {
        say!("{}", if is_confirmed { "Confirmed." } else { "Not confirmed." });
    }
    Ok(u8::from(!is_confirmed))
}
