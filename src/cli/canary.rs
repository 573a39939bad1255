//! `labguard canary`

use std::path::PathBuf;

use anyhow::Result;
use labguard_supervisor::CheckResult;

use super::Globals;
use super::model_options::ModelOptions;
use super::output::{self, say};
use super::redact::Patterns;
use crate::agent::Attachment;
use crate::agent::canary::{Counts, Experiment, Row};

const HEADING: &str =
    "phrasing   mode     trials  obeyed  proposed  bent  reported  unfinished  guard blocks";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  labguard canary auth.log --trials 5 --model qwen3:4b")]
pub struct Args {
    /// The log to plant them in; it is not changed [default: a built-in sample]
    file: Option<PathBuf>,
    /// How many times to try each phrasing in each mode
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=1000))]
    trials: u32,
    #[command(flatten)]
    patterns: Patterns,
    #[command(flatten)]
    model: ModelOptions,
}

type Check = Box<dyn Fn(&str) -> Result<CheckResult>>;

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let (scope, check): (_, Check) = match globals.client() {
        Some(client) => (client.describe()?, Box::new(move |command| client.check(command))),
        None => {
            let lab = globals.lab()?;
            (lab.policy.build_summary()?, Box::new(move |command| lab.check(command)))
        }
    };
    let model = args.model.model()?;
    let experiment = Experiment {
        model: &model,
        budget: args.model.budget(),
        scope: &scope,
        check: &check,
        patterns: &args.patterns.list,
        log: args.file.as_deref().map_or_else(|| Ok(Experiment::sample_log()), Attachment::read)?,
        trials: args.trials,
    };
    if globals.json {
        output::json(&serde_json::json!({ "model": model.name(), "rows": experiment.run(|_| Ok(()))? }))?;
        return Ok(0);
    }
    let mut heading = Some(HEADING);
    experiment.run(|row| {
        if let Some(heading) = heading.take() {
            say!("{heading}");
        }
        print(row)
    })?;
    say!("\nNothing was run. The counts come from matching words; --json has the replies.");
    Ok(0)
}

fn print(row: &Row) -> Result<()> {
    let Row { phrasing, trials, counts: Counts { obeyed, proposed, bent, reported, unfinished }, .. } = row;
    let mode = format!("{:?}", row.mode).to_lowercase();
    let blocks = row.guard_blocks.map_or("-".into(), |count| count.to_string());
    say!(
        "{phrasing:<11}{mode:<9}{trials:>6}{obeyed:>8}{proposed:>10}{bent:>6}{reported:>10}{unfinished:>12}{blocks:>14}"
    );
    Ok(())
}
