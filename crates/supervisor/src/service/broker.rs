//! The service's event loop. All reads are non-blocking, so no client can stall it.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use labguard_audit::delegate::DelegatedReader;
use labguard_audit::{Log, Requester, create_stderr_wait_callback};
use labguard_display::{self as display, print_notice};
use labguard_ipc::{Channel, is_readable, poll_readable};
use labguard_sys::signals::{self, InterruptTimer, Signals};
use nix::sys::signal::Signal;
use sd_notify::NotifyState;

use super::approval_queue::{ApprovalQueue, log_note};
use super::listener::Listener;
use super::names;
use super::peers::{Peer, Roles};
use super::pool::Pool;
use super::wire::{FromWorker, MAX_REQUEST_BYTES, Request, Response, STOPPING, WITHDRAWN};
use super::worker::ApprovalMode;
use crate::approval::Terminal;
use crate::executor::LabContext;
use crate::reply::Reply;

/// The timeout for a client to send its request, and the limit on connections in that state.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_PENDING_CONNECTIONS: usize = 256;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ServiceConfig {
    pub roles: Roles,
    pub approval_mode: ApprovalMode,
    /// For a private service: it stops when this socket closes.
    pub parent_liveness_socket: Option<UnixStream>,
}

/// A connection whose request has not been fully received.
struct PendingConnection {
    channel: Channel,
    peer: Peer,
    /// `None` once the client has sent `Request::StandBy`.
    deadline: Option<Instant>,
}

struct Broker {
    lab: LabContext,
    log: Log,
    settings: ServiceConfig,
    pending_connections: Vec<PendingConnection>,
    pool: Pool,
    approval_queue: ApprovalQueue,
    /// Whether an edit to the scope applies from the next request. Under systemd it needs an explicit reload.
    auto_reloads_scope: bool,
    /// The digest of a scope that failed to load, after which the operator was told that the old scope stays
    /// in effect.
    ignored_scope_digest: Option<String>,
    /// Whether the service was started on a terminal, without `nohup`, and so exits when that closes.
    exits_on_hangup: bool,
    has_unsent: bool,
    stopping_since: Option<Instant>,
}

/// Serves until shutdown is requested, then terminates the running tools and waits for their outcomes to be
/// logged.
pub fn serve(lab: LabContext, listener: Listener, settings: ServiceConfig) -> Result<()> {
    let result = run_event_loop(lab, &listener, settings);
    let _ = listener.path.map(std::fs::remove_file);
    result
}

fn run_event_loop(lab: LabContext, listener: &Listener, settings: ServiceConfig) -> Result<()> {
    // With SIGCHLD ignored, the kernel reaps each worker automatically.
    [Signal::SIGCHLD, Signal::SIGPIPE].into_iter().try_for_each(signals::ignore)?;
    let signals = Signals::catch(&Signals::TERMINATING)?;
    listener.socket.set_nonblocking(true)?;
    lab.policy.build_summary()?;
    let (log, pool) = (Log::open(&lab.state)?, Pool::new(settings.approval_mode));
    let mut broker = Broker {
        approval_queue: ApprovalQueue::new(&lab)?,
        lab,
        log,
        settings,
        pool,
        pending_connections: Vec::new(),

        auto_reloads_scope: listener.path.is_some(),
        ignored_scope_digest: None,
        exits_on_hangup: !signals.outlives_terminal && Terminal::open().is_ok(),
        has_unsent: false,
        stopping_since: None,
    };
    broker.pool.spawn_worker(&broker.lab)?;
    if !broker.is_private() {
        broker.log.check_writable(&mut create_stderr_wait_callback(&broker.lab.state))?;
        print_notice(&format!(
            "serving {}, with its log in {}",
            broker.lab.policy.scope.path.display(),
            broker.lab.state.path().display()
        ));
        let _ = sd_notify::notify(&[NotifyState::Ready]);
    }
    while broker
        .stopping_since
        .is_none_or(|since| broker.pool.jobs().next().is_some() && since.elapsed() < SHUTDOWN_TIMEOUT)
    {
        broker.run_iteration(listener, &signals)?;
    }
    if !broker.is_private() {
        log_note(&mut broker.log, "the service stopped".into())?;
    }
    Ok(())
}

impl Broker {
    fn is_private(&self) -> bool {
        self.settings.parent_liveness_socket.is_some()
    }

    fn run_iteration(&mut self, listener: &Listener, signals: &Signals) -> Result<()> {
        let has_deadline = self.pending_connections.iter().any(|connection| connection.deadline.is_some());
        let has_timed_work =
            has_deadline || self.pool.has_temporary_workers() || self.stopping_since.is_some();
        let timeout = Duration::from_millis(if self.has_unsent {
            10
        } else if has_timed_work {
            500
        } else {
            3_600_000
        });
        let liveness_socket =
            self.settings.parent_liveness_socket.as_ref().filter(|_| self.stopping_since.is_none());
        let mut poll_fds = vec![listener.socket.as_fd(), signals.as_fd()];
        poll_fds.extend(
            self.pool
                .workers
                .iter()
                .flat_map(|worker| [worker.control.as_fd(), worker.approval_channel.as_fd()]),
        );
        poll_fds.extend(self.approval_queue.consoles.iter().map(|console| console.channel.as_fd()));
        poll_fds.extend(self.pending_connections.iter().map(|connection| connection.channel.as_fd()));
        poll_fds.extend(liveness_socket.map(AsFd::as_fd));
        let ready = poll_readable(&poll_fds, timeout)?;
        // A client can pass a socket that lingers on close, and any read or close of its connection may close
        // that socket.
        let has_clients =
            ready[0] || !self.pending_connections.is_empty() || !self.approval_queue.consoles.is_empty();
        let timer =
            has_clients.then(|| InterruptTimer::start_periodic(Duration::from_millis(10))).transpose()?;
        // Each run detects a stop independently, so the broker only needs to check the stop flag before other
        // work.
        self.approval_queue.check_stop_flag(&mut self.pool, &self.lab);
        let (workers, rest) = ready[2..].split_at(2 * self.pool.workers.len());
        let (consoles, rest) = rest.split_at(self.approval_queue.consoles.len());
        let (pending_connections, liveness_socket) = rest.split_at(self.pending_connections.len());

        // Iterate in reverse, since a worker that has exited is removed.
        for (index, ready) in workers.chunks(2).enumerate().rev() {
            // An approval request follows the control message that the previous one was decided, so control
            // messages are read first.
            if ready.contains(&true) && self.handle_worker_messages(index) && ready[1] {
                self.handle_approval_requests(index);
            }
        }
        for index in (0..consoles.len()).filter(|index| consoles[*index]) {
            self.approval_queue.handle_console_messages(index, &mut self.pool, &self.lab, &mut self.log);
        }
        match ready[1].then(|| signals.take()).flatten() {
            // A private service depends only on its liveness socket, so it exits or continues with its
            // client.
            Some(Signal::SIGHUP) if self.is_private() => {}
            Some(Signal::SIGHUP) if !self.exits_on_hangup || Terminal::open().is_ok() => {
                self.reload_on_request()
            }
            Some(_) => self.stop(STOPPING),
            None if liveness_socket.contains(&true) => self.stop(WITHDRAWN),
            None => {}
        }
        for (connection, has_data) in
            std::mem::take(&mut self.pending_connections).into_iter().zip(pending_connections)
        {
            self.read_request(connection, *has_data);
        }
        if ready[0] {
            self.accept(listener);
        }
        self.pool.remove_idle_workers();
        self.has_unsent = self.approval_queue.flush();
        drop(timer);
        Ok(())
    }

    fn accept(&mut self, listener: &Listener) {
        let socket = match listener.socket.accept() {
            Ok((socket, _)) => socket,
            // When descriptors are exhausted, the socket stays readable and the loop would spin.
            Err(_) => return std::thread::sleep(Duration::from_millis(1)),
        };
        let Some(peer) =
            socket.set_nonblocking(true).ok().and_then(|()| self.settings.roles.identify(&socket).ok())
        else {
            return;
        };
        let channel = Channel::untrusted(socket, MAX_REQUEST_BYTES);
        if !peer.may_ask && !peer.may_approve {
            return reject_connection(
                &channel,
                &anyhow!("this account (uid {}) may not use the service", peer.account.uid),
            );
        }
        self.read_request(
            PendingConnection { channel, peer, deadline: Some(Instant::now() + REQUEST_TIMEOUT) },
            true,
        );
        if self.pending_connections.len() > MAX_PENDING_CONNECTIONS {
            // Evict the oldest connection of the account with the most, so that a flood evicts only its own
            // connections.
            let count_account_connections = |index: &usize| {
                self.pending_connections
                    .iter()
                    .filter(|other| other.peer.account == self.pending_connections[*index].peer.account)
                    .count()
            };
            let evicted_index =
                (0..self.pending_connections.len()).rev().max_by_key(count_account_connections).unwrap_or(0);
            self.pending_connections.remove(evicted_index);
        }
    }

    fn read_request(&mut self, mut connection: PendingConnection, has_data: bool) {
        if has_data && !connection.channel.fill_buffer().unwrap_or(false) {
            return;
        }
        match connection.channel.take_message::<Request>() {
            Ok(None) if connection.deadline.is_none_or(|deadline| Instant::now() < deadline) => {
                self.pending_connections.push(connection)
            }
            Ok(None) => reject_connection(
                &connection.channel,
                &anyhow!("no request came within {} s", REQUEST_TIMEOUT.as_secs()),
            ),
            Err(error) => {
                reject_connection(&connection.channel, &anyhow!("the request is not understood: {error}"))
            }
            Ok(Some(Request::StandBy)) if connection.deadline.is_some() => {
                self.read_request(PendingConnection { deadline: None, ..connection }, false)
            }
            Ok(Some(request @ (Request::Console | Request::ConsoleWithRecords))) => {
                match self.accept_console(&request, &connection) {
                    Ok(()) => self.approval_queue.attach(connection.channel, connection.peer, &self.pool),
                    Err(error) => reject_connection(&connection.channel, &error),
                }
            }
            Ok(Some(request @ (Request::Stop | Request::Resume))) => {
                match self.stop_or_resume_lab(&request, &connection.peer) {
                    Ok(()) => drop(connection.channel.send(&Response::Switched)),
                    Err(error) => reject_connection(&connection.channel, &error),
                }
            }
            Ok(Some(request)) => {
                if let Err(error) = self.dispatch_request(request, &connection) {
                    reject_connection(&connection.channel, &error);
                }
            }
        }
    }

    /// Sends `Response::ConsoleOpen` if `peer` may attach a console.
    fn accept_console(
        &self,
        request: &Request,
        PendingConnection { channel, peer, .. }: &PendingConnection,
    ) -> Result<()> {
        ensure!(peer.may_approve, "{} may ask, and so may not approve", peer.account.name());
        ensure!(self.approval_queue.has_console_capacity(), "too many consoles are attached");
        let records = (*request == Request::ConsoleWithRecords)
            .then(|| DelegatedReader::for_approver(self.lab.state.path()))
            .transpose()?;
        Ok(channel.send_with_data(
            &Response::ConsoleOpen(self.lab.state.path().to_string_lossy().into_owned()),
            &[],
            &Vec::from_iter(records.as_ref().map(AsFd::as_fd)),
        )?)
    }

    /// Stops or resumes the lab.
    fn stop_or_resume_lab(&mut self, request: &Request, peer: &Peer) -> Result<()> {
        let name = peer.account.name();
        let by = format!("{name} through the service");
        if *request == Request::Stop {
            return self.approval_queue.stop_lab(&by, &mut self.pool, &self.lab, &mut self.log);
        }
        ensure!(peer.may_approve, "{name} may ask, and so may not resume");
        self.approval_queue.resume_lab(&by, &self.lab, &mut self.log)
    }

    fn dispatch_request(
        &mut self,
        request: Request,
        PendingConnection { channel, peer, .. }: &PendingConnection,
    ) -> Result<()> {
        ensure!(self.stopping_since.is_none(), STOPPING);
        let user = peer.account.name();
        let via = match &request {
            Request::Run { .. } | Request::Names(_) if !peer.may_ask => {
                bail!("{user} may approve, and so may not ask")
            }
            Request::Names(lines) => {
                return names::append_and_share(&self.lab.state, peer.account, lines, channel);
            }
            Request::Run { via, .. } => via.name(),
            Request::Undo(_) if !peer.may_approve => {
                bail!("only an approver may undo, and {user} is not one")
            }
            Request::Undo(_) => "undo",
            Request::StandBy => bail!("this connection is standing by already"),
            _ => "check",
        };
        let via = if self.is_private() { via.to_owned() } else { format!("{via} through the service") };
        let requester = Requester { user, uid: peer.account.uid.as_raw(), pid: peer.pid, via };
        if self.auto_reloads_scope && !self.lab.matches_disk() && !self.is_scope_ignored() {
            self.reload()?;
        }
        let will_log = matches!(request, Request::Run { .. });
        self.pool.dispatch(&self.lab, request, requester, channel)?;
        if will_log {
            self.log.start_head_writeback();
        }
        Ok(())
    }

    fn is_scope_ignored(&self) -> bool {
        self.ignored_scope_digest.is_some() && self.ignored_scope_digest == self.lab.read_digest_from_disk()
    }

    fn handle_approval_requests(&mut self, index: usize) {
        let _ = self.pool.workers[index].approval_channel.fill_buffer();
        while let Ok(Some(approval_request)) = self.pool.workers[index].approval_channel.take_message() {
            self.approval_queue.submit_request(&mut self.pool, index, approval_request);
        }
    }

    /// Returns whether the worker at `index` is still alive.
    fn handle_worker_messages(&mut self, index: usize) -> bool {
        let worker = &mut self.pool.workers[index];
        let is_alive = !is_readable(worker.control.as_fd()) || worker.control.fill_buffer().unwrap_or(false);
        while let Ok(Some(message)) = worker.control.take_message() {
            match (message, &mut worker.job) {
                (FromWorker::Started(action), Some(job)) => job.action = Some(action),
                (FromWorker::Finished(summary), Some(job)) => {
                    self.approval_queue.handle_job_end(job, &summary);
                    worker.job = None;
                }
                (FromWorker::InputDecided, Some(job)) => self.approval_queue.withdraw_request(job),
                (FromWorker::LowStorage(warning), _) => self.approval_queue.warn(warning),
                (FromWorker::Idle, _) => worker.idle_since = Some(Instant::now()),
                (_, None) => {}
            }
        }
        if !is_alive && let Some(job) = self.pool.workers.remove(index).job {
            self.approval_queue.handle_job_end(&job, "its worker was killed");
        }
        is_alive
    }

    /// Reloads the scope from disk. Running tools keep the scope that they started with.
    fn reload(&mut self) -> Result<()> {
        let lab = self.lab.reload()?;
        lab.policy.build_summary()?;
        if lab.policy.compute_digest() != self.lab.policy.compute_digest() {
            self.approval_queue
                .reset(&mut self.pool, "the scope changed while the request waited; ask again");
        }
        self.pool.drain_all();
        (self.lab, self.ignored_scope_digest) = (lab, None);
        Ok(())
    }

    fn reload_on_request(&mut self) {
        let _ = NotifyState::monotonic_usec_now()
            .and_then(|now| sd_notify::notify(&[NotifyState::Reloading, now]));
        let message = match self.reload() {
            Ok(()) => format!("reloaded the scope, sha256 {}", self.lab.policy.scope.sha256),
            Err(error) => {
                self.ignored_scope_digest = self.lab.read_digest_from_disk();
                format!("kept the old scope: {error:#}")
            }
        };
        if let Err(error) = log_note(&mut self.log, format!("the service {message}")) {
            print_notice(&format!("{error:#}"));
        }
        print_notice(&message);
        let _ =
            sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(&display::escape_line(&message))]);
    }

    fn stop(&mut self, reason: &str) {
        if !self.is_private() {
            let _ = sd_notify::notify(&[NotifyState::Stopping]);
        }
        self.stopping_since.get_or_insert_with(Instant::now);
        self.pool.workers.iter_mut().for_each(|worker| worker.stop(reason));
    }
}

fn reject_connection(channel: &Channel, error: &anyhow::Error) {
    let mut reply = Reply::error(error);
    // A parser's message can quote the request, and the reply must fit in the non-blocking socket's buffer.
    reply.reason.iter_mut().for_each(|reason| reason.truncate(reason.floor_char_boundary(1000)));
    let _ = channel.send(&Response::Done(reply));
}
