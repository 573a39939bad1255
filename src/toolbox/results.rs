//! What a model is told about a job: short, redacted, and with the tool's output apart from the guard's words.

use std::fs::File;
use std::io::Seek;

use anyhow::{Context, Result, ensure};
use labguard_audit::{Decision, RunResult, Stream};
use labguard_policy::command::ControlOperator;
use labguard_supervisor::Reply;

use super::exchange::Input;
use super::jobs::{Job, Output};
use super::redaction::JobRedactor;
use super::{Captured, Toolbox};
use crate::redact::read_log::{Query, read_page};
use crate::redact::{Redacted, Redactor, SecretCollector};

/// Only lines of a few bytes reach this limit before the limit on a page's size.
pub const PAGE_LINES: usize = 950;
pub(super) const STATUS_BYTES: usize = 2000;
const STATUS_LINES: usize = 40;

pub struct Said {
    /// labguard's own words.
    pub status: Redacted,
    /// What a tool printed, which is not yet marked as untrusted.
    pub output: Option<Redacted>,
    pub is_error: bool,
}

impl Said {
    pub fn words(status: Redacted, is_error: bool) -> Self {
        Self { status, output: None, is_error }
    }
}

pub fn first_page(text: &Redacted, max_bytes: usize) -> Redacted {
    match &text.pages(max_bytes, STATUS_LINES)[..] {
        [] => Redacted::default(),
        [only] => only.clone(),
        [first, ..] => Redacted::fill("{} [cut here]", &[first]),
    }
}

pub fn unchecked(redactor: &mut Redactor, because: &str) -> Redacted {
    Redacted::fill(
        "UNCHECKED, so only the kernel and a person stand behind it: {}",
        &[&redactor.redact_remark(because)],
    )
}

/// grep says with exit code 1 that it found nothing, which is an answer and no failure.
fn found_nothing(reply: &Reply, stderr: &Captured) -> bool {
    let ends_in_grep = |command: &String| {
        let stages = labguard_policy::command::parse(command, true).unwrap_or_default();
        let tool = stages.last().and_then(|stage| stage.words.first());
        stages.iter().all(|stage| matches!(stage.joiner, ControlOperator::Sequence | ControlOperator::Pipe))
            && tool.is_some_and(|tool| ["grep", "egrep", "fgrep", "zgrep"].contains(&tool.text.as_str()))
    };
    (reply.result, reply.exit_code, stderr.total) == (Some(RunResult::Failed), Some(1), 0)
        && reply.command.as_ref().is_some_and(ends_in_grep)
}

fn ending(redactor: &mut Redactor, reply: &Reply, stderr: &Captured) -> (Redacted, bool) {
    let is_no_match = found_nothing(reply, stderr);
    let mut text = match reply.decision {
        Decision::Blocked => redactor.redact_remark(reply.format_summary().trim_end()),
        _ => {
            // The exit code bypasses the redactor, to which it could look like a weak password.
            let exit_code = reply.exit_code.and_then(|code| u64::try_from(code).ok());
            let rest = Reply {
                exit_code: reply.exit_code.filter(|_| exit_code.is_none()),
                reason: reply.reason.clone().filter(|_| !is_no_match),
                ..reply.clone()
            };
            let remarks = redactor.redact(rest.format_summary().trim_end());
            let label = if is_no_match { "No match: " } else { "" };
            let separator = if remarks.is_empty() { "" } else { "\n" };
            match exit_code {
                Some(code) => Redacted::fill("{}exit code {}{}{}", &[&label, &code, &separator, &remarks]),
                None => remarks,
            }
        }
    };
    if let Some(because) = &reply.unchecked_because {
        text.push("\n{}", &[&unchecked(redactor, because)]);
    }
    (text, reply.get_process_exit_code() != 0 && !is_no_match)
}

impl Toolbox {
    /// How the job stands, and whether it has failed.
    pub fn status(&self, job: &Job) -> Result<(Redacted, bool)> {
        let scope_sha256 = job.progress().scope_sha256.take();
        if scope_sha256.is_some_and(|sha256| sha256 != self.lock_redaction().scope.scope_sha256) {
            self.describe()?;
        }
        let (mut state, mut progress) = (self.lock_for_job(job), job.progress());
        let own_address = state.scope.own_addresses.first().cloned().filter(|_| job.listens);
        let redactor = &mut state.redactor;
        progress.is_read |= progress.reply.is_some();
        let Some(id) = progress.action.or(progress.reply.as_ref().map(|_| 0)) else {
            // Without a number the model could never ask for the result.
            let delay = progress.delay.clone();
            drop(progress);
            job.abandon();
            anyhow::bail!(
                "NOT RUN: {}",
                delay.as_deref().unwrap_or("the service has not answered, and may be stopped")
            );
        };
        let mut console = || redactor.redact(self.client.console_command());
        let mut text = match (&progress.reply, progress.question(), &progress.output) {
            (Some(reply), ..) => {
                let (text, is_error) = ending(redactor, reply, &progress.streams[Stream::Stderr as usize]);
                let was_open =
                    matches!(progress.output, Output::Interactive(_)) && progress.started.is_some();
                let text =
                    if was_open { Redacted::fill("Job {} has ended: {}", &[&id, &text]) } else { text };
                return Ok((first_page(&text, STATUS_BYTES), is_error));
            }
            (_, Some(input), _) if input != id => Redacted::fill(
                "Job {}: your input is request {}, and is waiting for a person to answer in `{}`. Call get_job \
                 with job={} to wait for the result. Do not send it again.",
                &[&id, &input, &console(), &id],
            ),
            (_, Some(_), _) => Redacted::fill(
                "Job {} is waiting for a person to answer in `{}`. Call get_job with job={} to wait for the \
                 result. Do not send the command again.",
                &[&id, &console(), &id],
            ),
            (_, _, Output::Interactive(exchange)) if exchange.is_at_prompt() => {
                Redacted::fill("Job {} is waiting at a prompt. Type with send_input and job={}.", &[&id, &id])
            }
            (_, _, Output::Interactive(_)) => Redacted::fill(
                "Job {} is still running, and shows no prompt. With job={}, get_job waits for more, and \
                 send_input types.",
                &[&id, &id],
            ),
            _ => Redacted::fill(
                "Job {} is still running. Call get_job with job={} to wait for the result. Do not send the \
                 command again.",
                &[&id, &id],
            ),
        };
        if let Some(address) = own_address {
            text.push("\nLab hosts reach this machine at {}.", &[&redactor.redact(address)]);
        }
        Ok((text, false))
    }

    /// The job's status, and a page of at most `max_bytes`: of what is new if it is interactive.
    pub fn report(&self, job: &Job, page: usize, max_bytes: usize) -> Result<Said> {
        let (status, is_error) = self.status(job)?;
        let mut said = Said::words(status, is_error);
        said.output = if job.is_interactive() {
            self.read_terminal(job, max_bytes, &mut said)
        } else if let Some((query, file)) = take_log(job, is_error) {
            Some(self.read_log_page(job, &query, &file, max_bytes)?)
        } else {
            self.read_output_page(job, page, max_bytes, &mut said.status)?
        };
        Ok(said)
    }

    fn read_terminal(
        &self,
        job: &Job,
        max_bytes: usize,
        Said { status, is_error, .. }: &mut Said,
    ) -> Option<Redacted> {
        let (redactor, progress) = (&mut self.lock_for_job(job).redactor, &mut *job.progress());
        let (id, has_ended) = (progress.action.unwrap_or(0), progress.reply.is_some());
        let Output::Interactive(exchange) = &mut progress.output else { return None };
        match exchange.input.take_if(|input| has_ended || matches!(input, Input::Refused(_))) {
            Some(Input::Refused(reply)) => {
                let refusal =
                    first_page(&redactor.redact_remark(reply.format_summary().trim_end()), STATUS_BYTES);
                (*status, *is_error) =
                    (Redacted::fill("{}\nNothing was typed. {}", &[&refusal, status]), true);
            }
            Some(Input::Undecided(_)) => status.push("\nThe last input was not typed.", &[]),
            None => {}
        }
        let denied = Vec::from_iter(std::mem::take(&mut exchange.denied)).join(", ");
        if !denied.is_empty() && !has_ended {
            let denied = redactor.redact(denied).cut(STATUS_BYTES / 4);
            status
                .push("\nThe kernel stopped packets outside the scope, which is no finding: {}", &[&denied]);
        }
        let (output, pages_left) = exchange.read(redactor, has_ended, max_bytes);
        if pages_left > 0 || has_ended && exchange.has_unread() {
            progress.is_read = false;
            status.push("\nMore output is waiting: get_job with job={} gives it.", &[&id]);
        } else if output.is_none() && progress.started.is_some() {
            status.push("\nThere is no new output.", &[]);
        }
        output
    }

    fn read_log_page(&self, job: &Job, query: &Query, mut file: &File, max_bytes: usize) -> Result<Redacted> {
        // A line after the page may show that a value on the page is a secret.
        let mut collector = SecretCollector::default();
        file.rewind()?;
        collector.push_file(file, usize::MAX).with_context(|| format!("cannot read {}", query.filename))?;
        self.lock_redaction().redactor.learn(&collector.take_secrets());
        file.rewind()?;
        Ok(read_page(file, query, &mut JobRedactor(self, job), (max_bytes, PAGE_LINES))?.text)
    }

    fn read_output_page(
        &self,
        job: &Job,
        page: usize,
        max_bytes: usize,
        status: &mut Redacted,
    ) -> Result<Option<Redacted>> {
        let [stdout, stderr] = self.redact_streams(job);
        let separator = if stdout.is_empty() || stdout.as_str().ends_with('\n') { "" } else { "\n" };
        let output = if stderr.is_empty() {
            stdout
        } else {
            Redacted::fill("{}{}[stderr]\n{}", &[&stdout, &separator, &stderr])
        };
        let (mut pages, progress) = (output.pages(max_bytes, PAGE_LINES), job.progress());
        let id = progress.action.unwrap_or(0);
        ensure!((1..=pages.len().max(1)).contains(&page), "job {id} has pages 1 to {}", pages.len().max(1));
        if progress.streams.iter().any(Captured::is_cut) {
            let total: usize = progress.streams.iter().map(|stream| stream.total).sum();
            status.push(
                "\nOnly the start and the end of its {} bytes of output are kept here. For the rest, redirect it \
                 to a file, and search that.",
                &[&total],
            );
        }
        if pages.len() > 1 {
            status.push(
                "\nThis is page {} of {}. For another, call get_job with job={} and page.",
                &[&page, &pages.len(), &id],
            );
        }
        Ok((page <= pages.len()).then(|| pages.swap_remove(page - 1)))
    }
}

/// The file that a `read_log` job has copied. The copy may be large, so the job lets go of it, and `get_job`
/// can no longer ask for that job.
fn take_log(job: &Job, has_failed: bool) -> Option<(Query, File)> {
    let progress = &mut *job.progress();
    (matches!(progress.output, Output::Log(..)) && progress.reply.is_some() && !has_failed).then_some(())?;
    let Output::Log(query, file) = std::mem::replace(&mut progress.output, Output::Plain) else {
        return None;
    };
    progress.action = None;
    Some((query, file))
}
