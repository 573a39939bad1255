//! `labguard check`

use anyhow::Result;
use labguard_display as display;
use labguard_supervisor::CheckResult;

use super::Globals;
use super::output::{self, remark, say};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  labguard check 'ping -c 1 192.168.56.101'\n\nExit codes: 0 allowed, 2 blocked, 5 bad scope"
)]
pub struct Args {
    /// The whole command, as one quoted argument
    command: String,
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let checked = match globals.client() {
        Some(client) => client.check(&args.command)?,
        None => globals.lab()?.check(&args.command)?,
    };
    match &checked {
        _ if globals.json => output::json(&checked)?,
        CheckResult::Allowed { command, notes, unchecked_because, .. } => {
            say!("ALLOWED: {}", display::escape_block(command));
            if let Some(why) = unchecked_because {
                say!("UNCHECKED: {}", display::escape_line(why));
            }
            notes.iter().for_each(|note| remark(&format!("labguard: {note}")));
        }
        CheckResult::Blocked(block) => {
            say!("BLOCKED: {}", display::escape_line(&block.reason));
            remark(&block.hint);
        }
    }
    Ok(if matches!(checked, CheckResult::Blocked(_)) { 2 } else { 0 })
}
