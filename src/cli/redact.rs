//! `labguard redact`

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use ipnet::IpNet;
use labguard_display as display;

use super::{Globals, output};
use crate::redact::lines::Lines;
use crate::redact::{Lab, Pattern, Redactor, Settings};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  labguard redact auth.log --pattern 'badge=EMP-[0-9]{6}' > shareable.log")]
pub struct Args {
    /// The file, plain or gzipped [default: standard input]
    file: Option<PathBuf>,
    /// Write [REDACTED_IP] instead of pseudonyms such as IP_1
    #[arg(long)]
    masks: bool,
    /// Leave the addresses of this network readable; may be repeated
    #[arg(long, value_name = "NETWORK", value_parser = network)]
    keep: Vec<IpNet>,
    #[command(flatten)]
    patterns: Patterns,
}

// The operator's own rules, for every subcommand that redacts.
#[derive(clap::Args)]
pub struct Patterns {
    /// Mask what REGEX matches as well; may be repeated
    #[arg(long = "pattern", value_name = "NAME=REGEX")]
    pub list: Vec<Pattern>,
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let single = || text.parse::<std::net::IpAddr>().map(IpNet::from);
    text.parse().or_else(|_| single()).map_err(|_| "write an address, or a network such as 192.168.56.0/24")
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let file = args.file.filter(|path| path.as_os_str() != "-");
    let failure =
        || format!("cannot read {}", file.as_deref().unwrap_or("standard input".as_ref()).display());
    let input: Box<dyn Read> = match &file {
        Some(path) => Box::new(File::open(path).with_context(failure)?),
        None => Box::new(io::stdin().lock()),
    };
    let lab = Lab { networks: args.keep, names: Vec::new() };
    let mut redactor = Redactor::new(Settings { masks: args.masks, lab, patterns: args.patterns.list });
    let mut lines = Lines::new(input).with_context(failure)?;
    let mut stdout = io::stdout().lock();
    let is_terminal = stdout.is_terminal();
    let mut redacted = Vec::new();
    while let Some(block) = lines.next_block().with_context(failure)? {
        redacted.clear();
        redactor.write_next(block, &mut redacted);
        if is_terminal {
            redacted = display::escape_bytes(&redacted).into_bytes();
        }
        stdout.write_all(&redacted)?;
    }
    stdout.flush()?;

    let counts = redactor.counts();
    let listed: Vec<_> = counts.iter().map(|(rule, count)| format!("{rule} {count}")).collect();
    output::remark(&match (globals.json, listed.is_empty()) {
        (true, _) => serde_json::json!({ "counts": counts }).to_string(),
        (false, true) => "Redacted: nothing".into(),
        (false, false) => format!("Redacted: {}", listed.join(", ")),
    });
    Ok(0)
}
