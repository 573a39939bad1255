//! `labguard resume`

use anyhow::Result;

use super::Globals;
use super::output::{self, say};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  labguard resume\n  labguard resume --socket /run/labguard/web.sock")]
pub struct Args {}

pub fn run(Args {}: Args, globals: &Globals) -> Result<u8> {
    globals.place()?.resume("with `labguard resume`")?;
    if globals.json {
        output::json(&serde_json::json!({ "stopped": false }))?
    } else {
        say!("Resumed. Commands may run again.")
    }
    Ok(0)
}
