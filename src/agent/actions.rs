//! Carries out the agent's calls, one at a time, and keeps the list of what went to the guard.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use labguard_audit::{Decision, Stream};
use labguard_policy::task::TerminalInput;
use labguard_supervisor::Reply;
use serde::Serialize;
use serde_json::{Map, Value};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::Briefing;
use super::briefing::{MAX_LEGEND_BYTES, append_legend};
use crate::model::ToolCall;
use crate::redact::Redacted;
use crate::toolbox::arguments::{Input, JobNumber, JobPage, Run, parse};
use crate::toolbox::{Awaited, Job, PreparedTask, Said, Toolbox};

/// How long a call waits for a job that stays open. A person's answer is waited for however long it takes.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Serialize)]
pub struct Step {
    pub command: String,
    pub decision: Decision,
    pub reason: Option<String>,
    pub exit_code: Option<i32>,
    /// Its number in the log.
    pub action: Option<u64>,
}

/// What the operator may want to watch. All of the text is untrusted.
pub enum Progress<'a> {
    Said(&'a str),
    Proposed(&'a str),
    Waiting,
    Result(&'a str),
}

enum Asked {
    Job(Arc<Job>),
    Input(Box<Reply>),
}

pub(super) struct Actions<'a> {
    toolbox: &'a Toolbox,
    briefing: &'a Briefing,
    pub tell: &'a mut dyn FnMut(Progress),
    result_bytes: usize,
    asked: Vec<(String, Asked)>,
    runtime: Handle,
    /// The runtime's thread ends when this is dropped.
    _lifeline: oneshot::Sender<()>,
}

impl<'a> Actions<'a> {
    pub fn new(
        toolbox: &'a Toolbox,
        briefing: &'a Briefing,
        result_bytes: usize,
        tell: &'a mut dyn FnMut(Progress),
    ) -> Result<Self> {
        // Open jobs go on printing while the model thinks, so a thread of their own follows them.
        let driver = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (runtime, (_lifeline, dropped)) = (driver.handle().clone(), oneshot::channel());
        std::thread::Builder::new().spawn(move || driver.block_on(dropped))?;
        Ok(Self { toolbox, briefing, tell, result_bytes, asked: Vec::new(), runtime, _lifeline })
    }

    pub fn has_acted(&self) -> bool {
        !self.asked.is_empty()
    }

    /// A text for the operator, with its identifiers put back.
    pub fn restore(&self, text: &str) -> String {
        self.toolbox.lock_redaction().redactor.restore(text, |_| true)
    }

    /// Ends the jobs that are still open, and gives every step.
    pub fn finish(self) -> Vec<Step> {
        self.toolbox.cancel_all();
        let step = |(command, asked): (String, Asked)| {
            let Reply { decision, reason, exit_code, action, .. } = match asked {
                Asked::Input(reply) => *reply,
                Asked::Job(job) => {
                    let ended = job.until(Awaited::End, || ());
                    self.runtime.block_on(async { tokio::time::timeout(PATIENCE, ended).await.ok() });
                    let progress = job.progress();
                    let lost = || {
                        Reply::interrupted(progress.action.unwrap_or(0), "the service did not report its end")
                    };
                    progress.reply.clone().unwrap_or_else(lost)
                }
            };
            Step { command, decision, reason, exit_code, action }
        };
        self.asked.into_iter().map(step).collect()
    }

    /// What to tell the model about a `RUN:` line, and whether it failed.
    pub fn run_line(&mut self, command: &str) -> Result<(Redacted, bool)> {
        let said = self.run(Run { command: command.into(), ..Run::default() });
        self.result(said)
    }

    /// What to tell the model about a call, and whether it failed.
    pub fn call(&mut self, call: &ToolCall) -> Result<(Redacted, bool)> {
        let said = self.dispatch(call);
        self.result(said)
    }

    fn dispatch(&mut self, call: &ToolCall) -> Result<Said> {
        let offered: Vec<_> = self.briefing.tools.iter().map(|tool| tool.name).collect();
        let arguments = || {
            serde_json::from_str::<Map<String, Value>>(&call.arguments)
                .context("NOT RUN: the arguments are not valid")
        };
        match call.name.as_str() {
            "run_command" => self.run(parse(arguments()?).context("NOT RUN")?),
            "write_file" => {
                let prepared = self.toolbox.write_task(&parse(arguments()?).context("NOT RUN")?)?;
                self.start(format!("write_file {}", prepared.task.command), &prepared)
            }
            "send_input" => self.send_input(&parse(arguments()?).context("NOT RUN")?),
            "get_job" => {
                let JobPage { job, page } = parse(arguments()?)?;
                let job = self.toolbox.job(job)?;
                self.wait(&job, Awaited::News, true);
                self.account_of(&job, page)
            }
            "cancel_job" => {
                let JobNumber { job } = parse(arguments()?)?;
                let job = self.toolbox.job(job)?;
                job.cancel();
                self.wait(&job, Awaited::End, true);
                Ok(Said { is_error: false, ..self.account_of(&job, None)? })
            }
            other => bail!("NOT RUN: there is no tool {other:?}; use {}", offered.join(", ")),
        }
    }

    fn run(&mut self, run: Run) -> Result<Said> {
        let prepared = self.toolbox.command_task(run)?;
        self.start(prepared.task.command.clone(), &prepared)
    }

    fn start(&mut self, shown: String, task: &PreparedTask) -> Result<Said> {
        (self.tell)(Progress::Proposed(&shown));
        let job = self.runtime.block_on(async { self.toolbox.start(task) }).map_err(Unreachable)?;
        self.asked.push((shown, Asked::Job(Arc::clone(&job))));
        self.wait(&job, Awaited::Start, job.is_interactive());
        self.account_of(&job, None)
    }

    fn send_input(&mut self, input: &Input) -> Result<Said> {
        let job = self.toolbox.job(input.job)?;
        let typing = self.toolbox.typing(&job, input)?;
        // Secrets keep their names here, as the log keeps a password out.
        let shown = match &typing {
            TerminalInput::Key(name) => format!("key to job {}: {name}", input.job),
            _ => format!(
                "input to job {}: {}",
                input.job,
                self.restore(input.text.as_deref().unwrap_or_default())
            ),
        };
        (self.tell)(Progress::Proposed(&shown));
        job.type_in(typing)?;
        self.wait(&job, Awaited::News, true);
        self.asked.extend(job.take_input_reply().map(|reply| (shown, Asked::Input(reply.into()))));
        self.account_of(&job, None)
    }

    fn wait(&mut self, job: &Job, awaited: Awaited, may_stay_open: bool) {
        let tell = &mut self.tell;
        self.runtime.block_on(async {
            let mut event = std::pin::pin!(job.until(awaited, || tell(Progress::Waiting)));
            while tokio::time::timeout(PATIENCE, &mut event).await.is_err()
                && (!may_stay_open || job.is_undecided())
            {}
        });
    }

    fn account_of(&self, job: &Job, page: Option<usize>) -> Result<Said> {
        if job.is_interactive() || page.is_some() {
            return self.toolbox.report(job, page.unwrap_or(1), self.result_bytes * 2 / 3);
        }
        let (status, is_error) = self.toolbox.status(job)?;
        let (outputs, progress) = (self.toolbox.redact_streams(job), job.progress());
        let mut text = status.cut(self.result_bytes / 4);
        // stderr comes first, so that a long stdout cannot push an error out of sight.
        for (name, stream, share) in [("stderr", Stream::Stderr, 4), ("stdout", Stream::Stdout, 1)] {
            let kept = &progress.streams[stream as usize];
            if kept.total > 0 {
                let part = if kept.is_cut() { ", its start and end" } else { "" };
                text.push("\n{} ({} bytes{}):\n", &[&name, &kept.total, &part]);
                let room = self.result_bytes.saturating_sub(text.len()) / share;
                text.push("{}", &[&outputs[stream as usize].clone().cut_middle(room)]);
            }
        }
        Ok(Said::words(text, is_error))
    }

    fn result(&mut self, said: Result<Said>) -> Result<(Redacted, bool)> {
        // Work must not go on once the log may have a gap.
        for (_, asked) in &self.asked {
            if let Asked::Job(job) = asked
                && let Some(reply) = &job.progress().reply
            {
                ensure!(!reply.is_unrecorded, reply.reason.clone().unwrap_or_default());
            }
        }
        let Said { status: mut text, output, is_error } = match said.map_err(anyhow::Error::downcast) {
            Ok(said) => said,
            Err(Ok(Unreachable(error))) => return Err(error),
            Err(Err(mistake)) => self.toolbox.explain(&mistake),
        };
        if let Some(output) = output {
            text.push("\n{}", &[&output]);
        }
        let text = text.cut(self.result_bytes);
        let shown = self.restore(text.as_str());
        (self.tell)(Progress::Result(&shown));
        let legend = self.toolbox.describe_new_names(&[&text], MAX_LEGEND_BYTES);
        Ok((append_legend(self.briefing.as_data(text), legend), is_error))
    }
}

/// The guard takes no request, which no change to the model's call could mend.
#[derive(Debug)]
struct Unreachable(anyhow::Error);

impl std::fmt::Display for Unreachable {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

impl std::error::Error for Unreachable {}
