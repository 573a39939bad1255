//! Commands that outlive the call that started them, and their output.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use labguard_audit::{RunResult, Stream};
use labguard_display as display;
use labguard_ipc::is_readable;
use labguard_policy::task::TerminalInput;
use labguard_supervisor::{Caller, ClientKind, Event, Reply};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::{Notify, mpsc};

use super::captured::Captured;
use super::exchange::{Exchange, Input};
use super::redaction::{JobSecrets, PreparedTask};
use crate::client::{Call, Client, for_tokio};
use crate::redact::read_log::Query;

const MOST_READ: usize = 32;
const MOST_UNFINISHED: usize = 64;
const MOST_UNREAD: usize = 256;
/// A server that is still running after this long has not failed to start.
const SERVER_START: Duration = Duration::from_secs(1);

/// What becomes of a job's output, besides the start that is always kept.
pub enum Output {
    Plain,
    Interactive(Box<Exchange>),
    /// All of stdout goes to this unnamed file, to be searched.
    Log(Query, File),
}

pub struct Progress {
    /// The job's number, which is the action's in the console and the log.
    pub action: Option<u64>,
    pub started: Option<Instant>,
    /// What holds the request up, other than a person.
    pub delay: Option<String>,
    /// stdout and stderr.
    pub streams: [Captured; 2],
    pub output: Output,
    pub secrets: JobSecrets,
    pub scope_sha256: Option<String>,
    pub reply: Option<Reply>,
    /// Whether its end has been told, or nobody will ask for that.
    pub is_read: bool,
}

impl Progress {
    /// The number of the request that waits for a person: the job's own, or an input's.
    pub fn question(&self) -> Option<u64> {
        match &self.output {
            _ if self.reply.is_some() => None,
            _ if self.started.is_none() => self.action,
            Output::Interactive(exchange) => match exchange.input {
                Some(Input::Undecided(action)) => action,
                _ => None,
            },
            _ => None,
        }
    }
}

impl Caller for Progress {
    fn send_event(&mut self, event: Event, bytes: &[u8]) -> io::Result<()> {
        match (event, &mut self.output) {
            (Event::Waiting { action }, Output::Interactive(exchange)) if self.started.is_some() => {
                exchange.input = Some(Input::Undecided(Some(action)))
            }
            (Event::Waiting { action }, _) => self.action = Some(action),
            (Event::Started { action }, output) => {
                (self.action, self.started) = (Some(action), Some(Instant::now()));
                if let Output::Interactive(exchange) = output {
                    exchange.started();
                }
            }
            (Event::Output(_), Output::Interactive(exchange)) => exchange.printed(bytes),
            (Event::Output(Stream::Stdout), Output::Log(_, file)) => file.write_all(bytes)?,
            (Event::Output(stream), _) => self.streams[stream as usize].push(bytes),
            (Event::InputFile { is_truncated }, _) => self.secrets.scan_input_file(bytes, is_truncated),
            (Event::Input(reply), Output::Interactive(exchange)) => exchange.decided(reply),
            (Event::Denied(destination), Output::Interactive(exchange)) => {
                _ = exchange.denied.insert(destination)
            }
            (Event::Delayed(what), _) => display::print_notice(self.delay.insert(what)),
            _ => {}
        }
        Ok(())
    }
}

enum Order {
    Type(TerminalInput),
    Cancel,
}

pub struct Job {
    progress: Mutex<Progress>,
    /// Ordinary output wakes nobody.
    changed: Notify,
    orders: mpsc::UnboundedSender<Order>,
    pub listens: bool,
    /// Held from an input until its answer, so that two calls at once take turns.
    pub(super) turn: tokio::sync::Mutex<()>,
}

impl Job {
    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_done(&self) -> bool {
        self.progress().reply.is_some()
    }

    pub fn cancel(&self) {
        let _ = self.orders.send(Order::Cancel);
    }

    /// Cancels a job whose result nobody will ask for.
    pub fn abandon(&self) {
        self.progress().is_read = true;
        self.cancel();
    }

    pub(super) fn send(&self, typing: TerminalInput) {
        let _ = self.orders.send(Order::Type(typing));
    }

    /// Returns at the job's end, or once `next_look`, which says when to ask it again, gives None.
    pub(super) async fn wait(&self, mut next_look: impl FnMut(&Progress) -> Option<Instant>) {
        loop {
            let changed = self.changed.notified();
            let Some(next) =
                Some(self.progress()).filter(|it| it.reply.is_none()).and_then(|it| next_look(&it))
            else {
                return;
            };
            let _ = tokio::time::timeout_at(next.into(), changed).await;
        }
    }

    /// Passes on what has arrived, and says whether that may matter to whoever waits.
    fn take_in(&self, call: &mut Call) -> bool {
        let mut progress = self.progress();
        let before = (progress.action, progress.started);
        progress.reply = call.pass_on(&mut *progress);
        progress.action = progress.action.or(progress.reply.as_ref().and_then(|reply| reply.action));
        progress.scope_sha256 = call.scope_sha256.take().or(progress.scope_sha256.take());
        progress.reply.is_some()
            || matches!(progress.output, Output::Interactive(_))
            || before != (progress.action, progress.started) && (self.listens || progress.started.is_none())
    }

    async fn follow(
        &self,
        mut call: Call,
        client: Client,
        socket: UnixStream,
        mut orders: mpsc::UnboundedReceiver<Order>,
    ) {
        while !self.is_done() {
            tokio::select! {
                Some(order) = orders.recv() => match order {
                    Order::Type(typing) => call.send(&typing),
                    Order::Cancel => call.cancel(),
                },
                _ = socket.readable() => {
                    let matters = self.take_in(&mut call);
                    // tokio waits again only once it has been told that the socket is drained.
                    let _ = socket.try_io(Interest::READABLE, || {
                        is_readable(call.as_fd()).then_some(()).ok_or(io::ErrorKind::WouldBlock.into())
                    });
                    if matters {
                        self.changed.notify_waiters();
                    }
                    // Output is scanned as it arrives, so a busy job must let other calls run.
                    tokio::task::yield_now().await;
                }
            }
        }
        // Any other end may mean that the service is stopping, and a connection would have systemd start it again.
        let result = self.progress().reply.as_ref().and_then(|reply| reply.result);
        if matches!(result, Some(RunResult::Succeeded | RunResult::Failed)) {
            // By then the result has been passed on.
            tokio::time::sleep(Duration::from_millis(1)).await;
            client.stand_by();
        }
    }
}

/// For a job that has just been started with ports to listen on: when its start is worth reporting.
pub(super) fn server_start(progress: &Progress) -> Option<Instant> {
    progress.started.map(|started| started + SERVER_START)
}

#[derive(Default)]
pub struct Jobs {
    /// The one that was asked for longest ago comes first.
    known: Vec<Arc<Job>>,
}

impl Jobs {
    pub fn start(
        &mut self,
        output: Output,
        client: &Client,
        prepared: &PreparedTask,
        via: ClientKind,
    ) -> Result<Arc<Job>> {
        let (task, secrets) = (&prepared.task, JobSecrets::new(prepared));
        let is_spent = |job: &Arc<Job>| job.is_done() && job.progress().is_read;
        let finished = self.known.iter().filter(|job| job.is_done()).count();
        let spent = self.known.iter().filter(|job| is_spent(job)).count();
        ensure!(
            self.known.len() - finished < MOST_UNFINISHED,
            "the limit of {MOST_UNFINISHED} unfinished jobs has been reached"
        );
        let unread = self.known.iter().filter(|job| job.is_done() && !is_spent(job));
        ensure!(
            finished - spent < MOST_UNREAD,
            "the limit of {MOST_UNREAD} unread results has been reached; call get_job, first with job={}",
            unread.filter_map(|job| job.progress().action).next().unwrap_or(0)
        );
        self.known.extract_if(.., |job| is_spent(job)).take(spent.saturating_sub(MOST_READ)).for_each(drop);

        let call = client.run(task, via)?;
        let socket = for_tokio(&call)?;
        let (action, started, delay, streams, scope_sha256, reply) = Default::default();
        let progress = Progress {
            action,
            started,
            delay,
            streams,
            output,
            secrets,
            scope_sha256,
            reply,
            is_read: false,
        };
        let (orders, received) = mpsc::unbounded_channel();
        let (changed, turn) = Default::default();
        let listens = !task.listen.is_empty();
        let job = Arc::new(Job { progress: progress.into(), changed, orders, listens, turn });
        self.known.push(Arc::clone(&job));
        let (followed, client) = (Arc::clone(&job), client.clone());
        tokio::spawn(async move { followed.follow(call, client, socket, received).await });
        Ok(job)
    }

    pub fn get(&mut self, id: u64) -> Result<Arc<Job>> {
        let index =
            self.known.iter().rposition(|job| job.progress().action == Some(id)).with_context(|| {
                format!(
                    "there is no job {id}; of the results that have been read, the last {MOST_READ} are kept"
                )
            })?;
        let job = self.known.remove(index);
        self.known.push(Arc::clone(&job));
        Ok(job)
    }

    pub fn cancel_all(&self) {
        self.known.iter().for_each(|job| job.cancel());
    }
}
