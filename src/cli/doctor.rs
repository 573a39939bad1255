//! `labguard doctor`

use anyhow::Result;
use labguard_display as display;

use super::Globals;
use super::output::{self, say};
use crate::doctor::{self, Health, requirements};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  labguard doctor\n\nIt sends nothing to a real network. Exit codes: 0 every layer holds, 1 something must be fixed"
)]
pub struct Args {
    #[arg(long = requirements::OPTION, hide = true)]
    try_requirements: bool,
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    if args.try_requirements {
        output::json(&serde_json::json!(requirements::try_each()))?;
        return Ok(0);
    }
    let findings = doctor::examine(&globals.scope, globals.state.as_deref())?;
    let is_sound = findings.iter().all(|finding| finding.health != Health::Fails);
    if globals.json {
        output::json(&serde_json::json!({ "ok": is_sound, "checks": findings }))?;
        return Ok(u8::from(!is_sound));
    }
    for finding in &findings {
        let mark = match finding.health {
            Health::Holds => "holds",
            Health::Note => "note",
            Health::Fails => "FAILS",
        };
        say!("{mark:<6} {:<18} {}", finding.layer, display::escape_line(&finding.detail));
        if let Some(fix) = &finding.fix {
            say!("{:<25} Fix: {}", "", display::escape_line(fix));
        }
    }
    let has_notes = findings.iter().any(|finding| finding.health == Health::Note);
    say!(
        "{}",
        match (is_sound, has_notes) {
            (true, false) => "Every layer holds on this machine.",
            (true, true) =>
                "Every layer holds on this machine. Each note above names something that may not work.",
            (false, _) => "Something must be fixed before labguard can be relied on here.",
        }
    );
    Ok(u8::from(!is_sound))
}
