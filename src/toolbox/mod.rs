//! What a model can do in the lab: run, type, write and read. `mcp` and `agent` both work through this.
//!
//! Names become real values on the way in, and real values become names on the way out. It needs a
//! tokio runtime, which follows the jobs between calls.

pub mod arguments;
mod captured;
mod exchange;
mod jobs;
mod redaction;
mod results;
mod screen;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use labguard_display as display;
use labguard_policy::task::{InputSource, Task, TerminalInput};
use labguard_supervisor::{CheckResult, ClientKind, Reply};

use crate::client::Client;
use crate::redact::read_log::Query;
use crate::redact::{Pattern, Purpose, Redacted, Redactor, Settings, Stored};
use captured::Captured;
use exchange::{Exchange, Input};
pub use jobs::Job;
use jobs::{Jobs, Output};
pub use redaction::{PreparedTask, RedactionState};
pub use results::{PAGE_LINES, Said, first_page};

/// Ways to have the guard read a whole file. The first that the scope allows is used.
const READERS: [(&str, &str); 4] =
    [("cat", ""), ("tail", " -c +1"), ("head", " -c 999999999999"), ("grep", " -a ''")];
/// How long a wait that only an event can end goes before it looks again.
const LONG_WAIT: Duration = Duration::from_secs(3600);

/// A name that could not be replaced. Its words are fit for a model as they are.
#[derive(Debug)]
struct Unfilled(Redacted);

impl fmt::Display for Unfilled {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl std::error::Error for Unfilled {}

fn fill(redactor: &mut Redactor, text: &str, purpose: Purpose) -> Result<String> {
    Ok(redactor.fill(text, purpose).map_err(Unfilled)?)
}

/// What a wait for a job is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    /// Its end, or else the start of one that stays open.
    Start,
    /// Its end, or else an interactive job's next output.
    News,
    End,
}

pub struct Toolbox {
    client: Client,
    via: ClientKind,
    jobs: Mutex<Jobs>,
    redaction: tokio::sync::Mutex<RedactionState>,
}

impl Toolbox {
    pub fn new(client: Client, via: ClientKind, patterns: Vec<Pattern>) -> Result<Self> {
        let scope = client.describe()?;
        let table = Box::new(Stored::open(&client)?);
        let mut redactor = Redactor::with_table(Settings { patterns, ..Settings::default() }, table);
        redactor.set_scope(&scope);
        Ok(Self { client, via, jobs: Mutex::default(), redaction: RedactionState { redactor, scope }.into() })
    }

    fn jobs(&self) -> MutexGuard<'_, Jobs> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Any of this type's errors, as a result that lets the model mend its call.
    pub fn explain(&self, error: &anyhow::Error) -> Said {
        let text = match error.downcast_ref() {
            Some(Unfilled(why)) => Redacted::fill("NOT RUN: {}.", &[why]),
            None => self.lock_redaction().redactor.redact(format!("{error:#}")),
        };
        Said::words(first_page(&text, results::STATUS_BYTES), true)
    }

    /// The scope as it is now, in words. What is hidden follows it from here on.
    pub fn describe(&self) -> Result<Redacted> {
        let scope = self.client.describe()?;
        let mut state = self.lock_redaction();
        state.redactor.set_scope(&scope);
        let text = state.redactor.redact_remark(&scope.to_string());
        state.scope = scope;
        Ok(text)
    }

    pub fn check(&self, command: &str) -> Result<Said> {
        let prepared =
            self.prepare(|redactor| Ok(fill(redactor, command, Purpose::Command)?.as_str().into()))?;
        let checked = self.client.check(&prepared.task.command)?;
        let redactor = &mut self.lock_redaction().redactor;
        redactor.set_request(prepared.secrets);
        Ok(match checked {
            CheckResult::Allowed { command, unchecked_because, needs_approval, notes, .. } => {
                let mut text = Redacted::fill("ALLOWED: {}", &[&redactor.redact(command).cut(4000)]);
                if let Some(because) = unchecked_because {
                    text.push("\n{}", &[&results::unchecked(redactor, &because)]);
                }
                for note in notes {
                    text.push("\n{}", &[&redactor.redact(note)]);
                }
                if needs_approval {
                    text.push("\nA person must approve it, unless a grant covers it.", &[]);
                }
                Said::words(text, false)
            }
            CheckResult::Blocked(block) => Said::words(
                redactor.redact_remark(&format!("BLOCKED: {}\n{}", block.reason, block.hint)),
                true,
            ),
        })
    }

    /// Calls `build` with the redactor that fills in the task's names.
    fn prepare(&self, build: impl FnOnce(&mut Redactor) -> Result<Task>) -> Result<PreparedTask> {
        let redactor = &mut self.lock_redaction().redactor;
        Ok(PreparedTask { task: build(redactor)?, secrets: redactor.request().clone() })
    }

    /// The task for a call of `run_command`, with real values.
    pub fn command_task(&self, run: arguments::Run) -> Result<PreparedTask> {
        self.prepare(|redactor| {
            let command = fill(redactor, &run.command, Purpose::Command)?;
            // The output of a lone `cat` is its input, so nothing is gained by scanning that twice.
            let is_lone_cat = command.starts_with("cat ")
                && !command.contains(" -")
                && !command.contains(['|', ';', '&', '>', '\n']);
            Ok(Task {
                command,
                timeout_seconds: run.timeout_seconds.map(u32::from),
                listen: run.listen.unwrap_or_default(),
                terminal: (run.interactive == Some(true)).then_some((InputSource::Agent, screen::WINDOW)),
                sends_input_files: !is_lone_cat,
                ..Task::default()
            })
        })
    }

    /// The task for a call of `write_file`, with real values.
    pub fn write_task(&self, file: &arguments::WriteFile) -> Result<PreparedTask> {
        self.prepare(|redactor| {
            let content = Some(fill(redactor, &file.content, Purpose::Data)?);
            Ok(Task { command: fill(redactor, &file.path, Purpose::Data)?, content, ..Task::default() })
        })
    }

    pub fn start(&self, prepared: &PreparedTask) -> Result<Arc<Job>> {
        let output = match prepared.task.terminal {
            Some(_) => Output::Interactive(Exchange::new()?.into()),
            None => Output::Plain,
        };
        self.jobs().start(output, &self.client, prepared, self.via)
    }

    /// Reads a file with one of the scope's own tools, so that the read is checked, approved and logged.
    pub fn start_reading(&self, query: Query) -> Result<Arc<Job>> {
        query.get_requested_lines()?;
        let mut prepared =
            self.prepare(|redactor| Ok(fill(redactor, &query.filename, Purpose::Data)?.as_str().into()))?;
        let path = &prepared.task.command;
        ensure!(!path.is_empty(), "filename is empty");
        let word = match path.strip_prefix("~/") {
            Some(rest) => format!("~/{}", display::quote_word(rest)),
            None if path.starts_with('-') => display::quote_word(&format!("./{path}")).into_owned(),
            None => display::quote_word(path).into_owned(),
        };
        self.describe()?;
        let scope = self.lock_redaction().scope.clone();
        let allowed = || READERS.into_iter().filter(|(tool, _)| scope.tools.contains_key(*tool));
        let unasked = allowed().find(|(tool, _)| scope.auto_approve.iter().any(|listed| listed == tool));
        let (tool, options) = unasked.or(allowed().next()).unwrap_or(READERS[0]);
        prepared.task.command = format!("{tool}{options} {word}");
        self.jobs().start(Output::Log(query, tempfile::tempfile()?), &self.client, &prepared, self.via)
    }

    pub fn job(&self, id: u64) -> Result<Arc<Job>> {
        self.jobs().get(id)
    }

    pub fn cancel_all(&self) {
        self.jobs().cancel_all();
    }

    /// What a call of `send_input` types, with real values.
    pub fn typing(&self, job: &Job, input: &arguments::Input) -> Result<TerminalInput> {
        Ok(match (&input.text, input.key.as_ref().filter(|key| !key.is_empty())) {
            (Some(text), None) => {
                TerminalInput::Line(self.fill_for_job(job, |redactor| fill(redactor, text, Purpose::Input))?)
            }
            (Some(text), Some(_)) if !text.is_empty() => {
                bail!("give text or key, not both; text is sent with Enter")
            }
            (_, Some(key)) => TerminalInput::Key(key.clone()),
            (None, None) => bail!("give text, or key"),
        })
    }
}

impl Job {
    /// Waits until no other call is typing into the job or reading from it.
    pub async fn take_turn(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.turn.lock().await
    }

    /// Asks the guard to type. Its decision comes as news.
    pub fn type_in(&self, typing: TerminalInput) -> Result<()> {
        let progress = &mut *self.progress();
        let id = progress.action.unwrap_or(0);
        let Output::Interactive(exchange) = &mut progress.output else {
            bail!("job {id} takes no input; start a command with interactive=true for that");
        };
        ensure!(
            progress.reply.is_none(),
            "job {id} has ended, so nothing was typed; get_job gives its last output"
        );
        ensure!(
            progress.started.is_some() && exchange.input.is_none(),
            "nothing was typed: an earlier request for job {id} is not answered yet; call get_job first"
        );
        let lines = match &typing {
            TerminalInput::Line(text) => {
                let limit = labguard_policy::command::MAX_COMMAND_BYTES;
                ensure!(text.len() <= limit, "the text is longer than the limit of {limit} bytes");
                text.lines().count().max(1)
            }
            _ => 0,
        };
        exchange.asked_to_send(lines);
        self.send(typing);
        Ok(())
    }

    /// Returns once there is something to tell. `on_question` hears of each request that waits for a person.
    pub async fn until(&self, awaited: Awaited, mut on_question: impl FnMut()) {
        let (asked, mut question) = (Instant::now(), None);
        self.wait(|progress| {
            if std::mem::replace(&mut question, progress.question()) != question && question.is_some() {
                on_question();
            }
            let now = Instant::now();
            match (&progress.output, jobs::server_start(progress)) {
                (Output::Interactive(exchange), Some(_)) if awaited != Awaited::End => {
                    exchange.next_look(asked)
                }
                (_, Some(due)) if awaited == Awaited::Start && self.listens => (due > now).then_some(due),
                _ => Some(now + LONG_WAIT),
            }
        })
        .await;
    }

    /// Whether the guard has yet to decide on the job, or on its last input.
    pub fn is_undecided(&self) -> bool {
        let progress = self.progress();
        let has_input = matches!(&progress.output, Output::Interactive(it) if matches!(it.input, Some(Input::Undecided(_))));
        progress.reply.is_none() && (progress.started.is_none() || has_input)
    }

    pub fn is_interactive(&self) -> bool {
        matches!(self.progress().output, Output::Interactive(_))
    }

    /// How the last input was decided, once it has been.
    pub fn take_input_reply(&self) -> Option<Reply> {
        let Output::Interactive(exchange) = &mut self.progress().output else { return None };
        exchange.last_decision.take()
    }
}
