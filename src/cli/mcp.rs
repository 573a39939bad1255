//! `labguard mcp`

use std::time::Duration;

use anyhow::Result;
use labguard_supervisor::ApprovalMode;

use super::Globals;
use super::redact::Patterns;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  labguard mcp --socket /run/labguard/web.sock\n\nRequests are answered in `labguard approve`, never by the client."
)]
pub struct Args {
    /// How long a call may take before it returns a job id instead; clients give up at about 60
    #[arg(long, value_name = "SECONDS", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=50))]
    wait: u64,
    #[command(flatten)]
    patterns: Patterns,
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    crate::mcp::serve(
        globals.connect(ApprovalMode::Console)?,
        args.patterns.list,
        Duration::from_secs(args.wait),
    )?;
    Ok(0)
}
