//! `labguard init`

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};
use labguard_display as display;
use labguard_policy::{ProfileSource, Scope};
use labguard_sandbox::{CandidateNetwork, list_candidate_networks};
use serde_json::json;

use super::Globals;
use super::output::{self, say};

const SCHEMA_FILE: &str = "scope.schema.json";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  labguard init --network 192.168.56.0/24")]
pub struct Args {
    /// A lab network [default: this machine's host-only network, if that is clear]
    #[arg(long, value_name = "CIDR")]
    network: Vec<String>,
    /// Also let an agent ask to run scripts, which can use any installed program
    #[arg(long)]
    shell: bool,
    /// Print the scope file's JSON Schema instead
    #[arg(long, conflicts_with_all = ["network", "shell"])]
    schema: bool,
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let schema = format!("{:#}", Scope::json_schema());
    if args.schema {
        say!("{schema}");
        return Ok(0);
    }
    let path = std::path::absolute(&globals.scope)?;
    anyhow::ensure!(
        path.symlink_metadata().is_err(),
        "{} exists already, and was left as it is",
        path.display()
    );
    let found = list_candidate_networks().context("cannot list this machine's networks")?;
    let networks = if args.network.is_empty() { the_only_host_only_network(&found)? } else { args.network };
    let mut tools = Vec::new();
    for source in ProfileSource::list_all(None)? {
        if !source.parse()?.intrusive {
            tools.push(json!(source.tool).to_string());
        }
    }
    let tools: Vec<_> = tools.chunks(8).map(|row| row.join(", ")).collect();
    let text = format!(
        "{{\n  \"$schema\": \"{SCHEMA_FILE}\",\n  \"lab_networks\": {},\n  \"exclude\": [],\n  \"hosts\": {{}},\n  \"tools\": [\n    {}\n  ],\n  \
         \"auto_approve\": [],\n  \"ping_max_count\": 4,\n  \"pipelines\": true,\n  \"shell\": {},\n  \
         \"work_dir\": \"work\",\n  \"scratch_dir\": \"scratch\"\n}}\n",
        json!(networks),
        tools.join(",\n    "),
        args.shell
    );
    Scope::parse(path.clone(), text.clone().into_bytes()).context("--network")?;

    let folder = path.parent().unwrap_or(Path::new("/"));
    for made in ["work", "scratch"].map(|name| folder.join(name)) {
        fs::create_dir_all(&made).with_context(|| format!("cannot make {}", made.display()))?;
    }
    let write_new =
        |path: &Path, text: &str| File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    write_new(&path, &text).with_context(|| format!("cannot write {}", path.display()))?;
    // The schema is only a help for editors, so one that is there already will do.
    let _ = write_new(&folder.join(SCHEMA_FILE), &(schema + "\n"));

    let host_only: Vec<_> = found.iter().filter(|it| is_host_only(it)).map(place).collect();
    if globals.json {
        output::json(
            &json!({ "scope": path, "lab_networks": networks, "host_only_networks": host_only, "shell": args.shell }),
        )?;
        return Ok(0);
    }
    say!(
        "Wrote {} for {}, with work/ as the work folder.",
        display::escape_line(&globals.scope.to_string_lossy()),
        if networks.is_empty() { "no network".into() } else { networks.join(", ") }
    );
    match display::escape_line(&host_only.join(", ")).as_ref() {
        "" if networks.is_empty() => say!(
            "This machine has no host-only network or VPN at the moment. Add your lab's to lab_networks."
        ),
        "" => {}
        list => say!("Host-only networks on this machine: {list}."),
    }
    if args.shell {
        say!(
            "Scripts are on: an agent may ask to run any installed program, with arguments that labguard does not check. \
             Each script needs your approval, and the kernel still keeps it to lab_networks and to this lab's folders."
        );
    }
    say!("Make sure that lab_networks holds only hosts that you may test, then try: labguard run 'ls'");
    Ok(0)
}

fn is_host_only(candidate: &CandidateNetwork) -> bool {
    candidate.is_attached && !candidate.is_behind_vpn
}

fn place(candidate: &CandidateNetwork) -> String {
    format!("{} on {}", candidate.network, candidate.interface)
}

/// A VPN may as well be the office's, so the operator must name any network that lies behind one.
fn the_only_host_only_network(found: &[CandidateNetwork]) -> Result<Vec<String>> {
    let describe = |candidate: &CandidateNetwork| match (candidate.is_behind_vpn, candidate.is_attached) {
        (false, true) => format!("{} (host-only)", place(candidate)),
        (false, false) => format!("{} (behind a gateway)", place(candidate)),
        (true, false) => format!("{} (routed through the VPN)", place(candidate)),
        (true, true) => {
            format!("{} (the VPN's own addresses, which its other users may have)", place(candidate))
        }
    };
    match found {
        [] => Ok(Vec::new()),
        [only] if is_host_only(only) => Ok(vec![only.network.to_string()]),
        _ => {
            let mut choices: Vec<_> = found.iter().collect();
            choices.sort_by_key(|it| it.is_behind_vpn && it.is_attached);
            bail!(
                "which network is the lab? This machine reaches {}. Name the hosts that you may test with \
                 `labguard init --network CIDR`; nothing was written",
                choices.into_iter().map(describe).collect::<Vec<_>>().join("; ")
            )
        }
    }
}
