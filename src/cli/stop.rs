//! `labguard stop`

use anyhow::Result;
use labguard_audit::StateDirectory;

use super::Globals;
use super::output::{self, remark, say};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  labguard stop\n  labguard stop --socket /run/labguard/web.sock")]
pub struct Args {}

pub fn run(Args {}: Args, globals: &Globals) -> Result<u8> {
    let place = globals.place()?;
    let is_unused = place.client().is_none() && !place.states().iter().any(StateDirectory::has_log);
    place.stop("with `labguard stop`")?;
    if is_unused {
        remark(
            "labguard: this account had run nothing in this lab. A service that keeps its own log needs --socket",
        );
    }
    if globals.json {
        output::json(&serde_json::json!({ "stopped": true }))?
    } else {
        say!("Stopped. Running tools are ended, and every command is blocked until `labguard resume`.")
    }
    Ok(0)
}
