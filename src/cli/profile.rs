//! `labguard profile`

use std::path::Path;

use anyhow::Result;
use labguard_display as display;
use labguard_policy::{ProfileSource, Scope};
use serde_json::json;

use super::Globals;
use super::output::{self, say};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  labguard profile test profiles/hydra.toml")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the built-in profiles and the scope's own
    #[command(after_help = "Example:\n  labguard profile list")]
    List,
    /// Print a profile
    #[command(after_help = "Example:\n  labguard profile show nmap")]
    Show { tool: String },
    /// Run a tool confined, after approval, and print a first profile for it
    #[command(after_help = "Example:\n  sudo labguard profile learn 'nikto -h 192.168.56.101' > nikto.toml")]
    Learn { command: String },
    /// Check profiles against their examples
    #[command(after_help = "Example:\n  labguard profile test profiles/hydra.toml")]
    Test {
        /// Tools or TOOL.toml files [default: all]
        profiles: Vec<String>,
    },
}

impl Args {
    pub fn runs_a_tool(&self) -> bool {
        matches!(self.command, Command::Learn { .. })
    }
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    // The built-in profiles can be looked at before there is a scope.
    let is_absent = globals.scope == Path::new("scope.json") && !globals.scope.exists();
    let scope = (!is_absent).then(|| Scope::load(&globals.scope)).transpose()?;
    let own = scope.as_ref().and_then(|scope| scope.profiles_dir.as_deref());
    match args.command {
        Command::Learn { command } => super::learn::run(&command, globals),
        Command::List => list(&ProfileSource::list_all(own)?, scope.as_ref(), globals.json),
        Command::Show { tool } => {
            let found = ProfileSource::find(&tool, own);
            let mut source = found.or_else(|error| ProfileSource::find_shared(&tool).ok_or(error))?;
            // For `profile show nmap > profiles/nmap.toml`, the shell has just made that file, empty.
            if source.text.trim().is_empty() {
                source = ProfileSource::find(&tool, None)?;
            }
            if globals.json {
                output::json(
                    &json!({ "tool": tool, "file": source.path, "sha256": source.sha256(), "text": source.text }),
                )?;
            } else {
                say!("{}", display::escape_block(source.text.trim_end()));
            }
            Ok(0)
        }
        Command::Test { profiles } if profiles.is_empty() => {
            test(&ProfileSource::list_all(own)?, globals.json)
        }
        Command::Test { profiles } => {
            test(&profiles.iter().map(|name| find(name, own)).collect::<Result<Vec<_>>>()?, globals.json)
        }
    }
}

fn find(name: &str, own: Option<&Path>) -> Result<ProfileSource> {
    let path = Path::new(name);
    if name.contains('/') || path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")) {
        ProfileSource::read(path)
    } else {
        ProfileSource::find(name, own)
    }
}

fn list(sources: &[ProfileSource], scope: Option<&Scope>, as_json: bool) -> Result<u8> {
    let mut rows = Vec::new();
    if !as_json {
        say!("{:<12} {:<8} {:<9} {:<10} ABOUT", "TOOL", "NETWORK", "IN SCOPE", "INSTALLED");
    }
    for source in sources {
        let profile = source.parse()?;
        let (tool, program) = (&source.tool, profile.find_installed_program());
        let in_scope = scope.is_some_and(|scope| scope.tools.contains(tool));
        if as_json {
            let (network, about, file) = (profile.network, &profile.about, &source.path);
            rows.push(json!({ "tool": tool, "network": network, "in_scope": in_scope, "program": program, "about": about, "file": file }));
        } else {
            let [in_scope, installed] = [in_scope, program.is_some()].map(|is| if is { "yes" } else { "no" });
            let network = format!("{:?}", profile.network).to_lowercase();
            let origin = if source.path.is_some() { " (your own)" } else { "" };
            say!(
                "{tool:<12} {network:<8} {in_scope:<9} {installed:<10} {}{origin}",
                display::escape_line(&profile.about)
            );
        }
    }
    as_json.then(|| output::json(&rows)).transpose()?;
    Ok(0)
}

fn test(sources: &[ProfileSource], as_json: bool) -> Result<u8> {
    let mut rows = Vec::new();
    let mut all_hold = true;
    for source in sources {
        let (examples, failures) = labguard_policy::test_examples(source)?;
        all_hold &= failures.is_empty() && examples > 0;
        let tool = &source.tool;
        match (as_json, examples, failures.len()) {
            (true, ..) => rows.push(json!({ "tool": tool, "examples": examples, "failures": failures })),
            (_, 0, _) => say!("{tool}: nothing proved; add [examples] with allow and block lists"),
            (_, _, 0) => say!("{tool}: all {examples} examples hold"),
            _ => {
                for failure in failures {
                    say!(
                        "{tool}: FAILED: {} {}",
                        display::quote_word(&failure.example),
                        display::escape_line(&failure.problem)
                    );
                }
            }
        }
    }
    as_json.then(|| output::json(&rows)).transpose()?;
    Ok(u8::from(!all_hold))
}
