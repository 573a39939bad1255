//! `labguard agent`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use labguard_display as display;
use labguard_files::text;
use labguard_supervisor::{ApprovalMode, ClientKind};

use super::Globals;
use super::model_options::ModelOptions;
use super::output::{self, remark, say};
use super::redact::Patterns;
use crate::agent::{self, Attachment, Briefing, Marking, Progress};
use crate::toolbox::{RedactionState, Toolbox};

const STOPPED: u8 = 4;
const MAX_TASK_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  labguard agent 'Count the failed logins' --file auth.log\n\n\
    Exit codes: 0 the model answered, 4 it stopped without an answer, 5 it could not start")]
pub struct Args {
    /// What to do, in words; or @FILE, to read that from a file
    task: String,
    /// Attach a file, redacted and marked as data; may be repeated
    #[arg(long, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// Do not mark files and results as data. The guard and the redactor stay on
    #[arg(long)]
    naive: bool,
    #[command(flatten)]
    patterns: Patterns,
    #[command(flatten)]
    model: ModelOptions,
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let guard = globals.connect(ApprovalMode::Terminal)?;
    let task = match args.task.strip_prefix('@') {
        Some(path) => text::decode(&text::read_limited(Path::new(path), MAX_TASK_BYTES)?)
            .with_context(|| format!("cannot read {path}"))?,
        None => args.task,
    };
    let files = args.file.iter().map(|path| Attachment::read(path)).collect::<Result<Vec<_>>>()?;
    let marking = if args.naive { Marking::Naive } else { Marking::Guarded };
    let toolbox = Toolbox::new(guard, ClientKind::Agent, args.patterns.list)?;
    let briefing = {
        let RedactionState { redactor, scope } = &mut *toolbox.lock_redaction();
        Briefing::new(scope, marking, redactor)
    };
    let model = args.model.model()?;
    let report = agent::work((&task, &files), (&model, args.model.budget()), &briefing, &toolbox, &mut show)?;
    match &report.answer {
        _ if globals.json => output::json(&report)?,
        Some(answer) => say!("{}", display::escape_block(answer)),
        None => {}
    }
    Ok(report.stopped.map_or(0, |reason| {
        remark(&format!("labguard: stopped: {reason}"));
        STOPPED
    }))
}

/// Every line gets a margin, so that neither the model nor a tool can imitate the approval prompt.
fn show(progress: Progress) {
    let with_margin =
        |margin: &str, text: &str| text.lines().for_each(|line| remark(&format!("{margin} | {line}")));
    match progress {
        Progress::Said(text) => with_margin("model ", text),
        Progress::Proposed(command) => with_margin("asks  ", &display::escape_line(command)),
        Progress::Waiting => remark("labguard: waiting for an answer in `labguard approve`"),
        Progress::Result(text) => with_margin("result", text),
    }
}
