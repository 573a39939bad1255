//! `labguard triage`

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use labguard_display as display;

use super::Globals;
use super::model_options::ModelOptions;
use super::output::{self, say};
use super::redact::Patterns;
use crate::triage::{self, Coverage, Finding, Log, Review};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  labguard triage --no-model /var/log/auth.log\n  labguard triage logs/auth.log.gz --json"
)]
pub struct Args {
    /// The log, plain or gzipped. A model may also read the other files in its folder
    file: PathBuf,
    /// Use the built-in detectors alone
    #[arg(long)]
    no_model: bool,
    /// Send nothing; print the body of each opening request instead
    #[arg(long, conflicts_with = "no_model")]
    show_outbound: bool,
    /// Into how many conversations a long digest may be split
    #[arg(long, value_name = "N", default_value = "8")]
    max_parts: NonZeroUsize,
    #[command(flatten)]
    patterns: Patterns,
    #[command(flatten)]
    model: ModelOptions,
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let log = Log::open(&args.file)?;
    let model = (!args.no_model).then(|| args.model.model()).transpose()?;
    triage::confine(&log.folder, model.as_ref().filter(|_| !args.show_outbound))?;
    let patterns = args.patterns.list;
    let finding = match &model {
        None => triage::without_model(&log, &patterns)?,
        Some(model) => {
            let review =
                Review { model, budget: args.model.budget(), max_parts: args.max_parts.get(), patterns };
            if args.show_outbound {
                for body in triage::outbound(&log, &review)? {
                    say!("{body}");
                }
                let later =
                    "Later requests would add only the model's replies and redacted read_log results.";
                output::remark(&format!(
                    "Nothing was sent. Each line is one request to {}. {later}",
                    model.url()
                ));
                return Ok(0);
            }
            triage::with_model(&log, &review)?
        }
    };
    if globals.json { output::json(&finding) } else { print(&finding) }.map(|()| 0)
}

fn print(finding: &Finding) -> Result<()> {
    let lower = |value: &dyn std::fmt::Debug| format!("{value:?}").to_lowercase();
    say!("{}: {}", display::escape_line(&finding.file), lower(&finding.verdict));
    for anomaly in &finding.anomalies {
        say!(
            "\n{} ({}, {} confidence)",
            display::escape_line(&anomaly.summary),
            anomaly.found_by,
            lower(&anomaly.confidence)
        );
        for (number, text) in anomaly.lines.iter().zip(&anomaly.evidence) {
            say!("{number:>7}: {}", display::escape_line(text));
        }
    }
    say!("\nRecommended action: {}", display::escape_line(&finding.recommended_action));
    let by_model = match finding.coverage.lines_unseen_by_model {
        None => "no model was asked".into(),
        Some(0) => "the model's digest covered them all".into(),
        Some(unseen) => format!("{unseen} did not fit into the model's digest"),
    };
    let Coverage { lines, percent_understood, .. } = finding.coverage;
    say!("The detectors read all {lines} lines and understood {percent_understood}%; {by_model}.");
    Ok(())
}
