//! The unprivileged side of the service's socket.

mod call;
mod console;
pub mod grant;
mod place;
mod services;

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow};
use labguard_display as display;
use labguard_ipc::{Channel, is_readable, poll_readable};
use labguard_policy::ScopeSummary;
use labguard_policy::command::MAX_COMMAND_BYTES;
use labguard_policy::task::{Task, UndoTask};
use labguard_supervisor::{
    ApprovalMode, CheckResult, ClientKind, LabContext, Reply, Request, Response, connect, start_private,
};

pub use call::Call;
pub use console::Console;
pub use place::Place;
pub use services::Services;

#[derive(Clone)]
pub struct Client {
    socket: PathBuf,
    /// A connection that was made ahead of time, which the next request uses.
    opened: Arc<Mutex<Option<UnixStream>>>,
    /// For a private service: its state folder, and a lifeline whose last copy stops it by closing.
    private: Option<Arc<(PathBuf, UnixStream)>>,
}

/// Just past the limit is enough to be refused, and logged, like any other command that is too long.
fn bounded(command: &str) -> String {
    command[..command.ceil_char_boundary(MAX_COMMAND_BYTES + 1)].to_owned()
}

/// A copy of a Unix socket that tokio can wait on. Both stop blocking. Any other kind of file is left as it is.
pub(crate) fn for_tokio(socket: impl AsFd) -> io::Result<tokio::net::UnixStream> {
    let socket = UnixStream::from(socket.as_fd().try_clone_to_owned()?);
    socket.local_addr().and_then(|_| socket.set_nonblocking(true))?;
    tokio::net::UnixStream::from_std(socket)
}

impl Client {
    pub fn at(socket: &Path) -> Self {
        Self { socket: socket.to_owned(), opened: Arc::default(), private: None }
    }

    /// Connects at once, so that the service knows this process by the account that it has now.
    pub fn connected_now(socket: &Path) -> Self {
        Self { opened: Mutex::new(connect(socket).ok()).into(), ..Self::at(socket) }
    }

    /// Forks off a service for this process alone. No thread may have started yet.
    pub fn private(lab: &LabContext, asking: ApprovalMode) -> Result<Self> {
        let (socket, lifeline) = start_private(lab, asking)?;
        Ok(Self { private: Some((lab.state.path().to_owned(), lifeline).into()), ..Self::at(&socket) })
    }

    /// The command that opens a console on this client's service, whatever its folder or environment.
    pub fn console_command(&self) -> String {
        let (option, path) =
            self.private.as_ref().map_or(("--socket", &self.socket), |private| ("--state", &private.0));
        display::quote_words(&["labguard", "approve", option, &path.to_string_lossy()])
    }

    fn opened(&self) -> MutexGuard<'_, Option<UnixStream>> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Connects for the next request now, while nobody is waiting for that.
    pub fn stand_by(&self) {
        if self.opened().is_none() {
            *self.opened() = self.open(&Request::StandBy).ok().map(Channel::into_socket);
        }
    }

    pub(crate) fn open(&self, request: &Request) -> Result<Channel> {
        // The service says nothing to a connection that waits, except as it closes it.
        let opened = self.opened().take().filter(|socket| !is_readable(socket.as_fd()));
        let socket = opened.map_or_else(|| connect(&self.socket), Ok).map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::PermissionDenied => "this account may not open that socket",
                _ => "is it running?",
            };
            anyhow!(error).context(format!("cannot reach the service at {}; {advice}", self.socket.display()))
        })?;
        let channel = Channel::trusted(socket);
        // If the service has already turned us away, its reason is waiting to be read.
        let _ = channel.send(request);
        Ok(channel)
    }

    /// Sends a request that has a single response. The channel goes with it, for a console to go on with.
    fn ask(&self, request: &Request) -> Result<(Response, Channel)> {
        let mut channel = self.open(request)?;
        if !poll_readable(&[channel.as_fd()], call::USUAL_SILENCE)?[0] {
            display::print_notice(call::SILENT);
        }
        Ok((channel.receive()?.context(call::LOST)?, channel))
    }

    pub fn run(&self, task: &Task, via: ClientKind) -> Result<Call> {
        let task = Task {
            command: bounded(&task.command),
            content: task.content.as_deref().map(bounded),
            ..task.clone()
        };
        // A private service may be asking on this very terminal, where a remark would break into its prompt.
        self.open(&Request::Run { task, via }).map(|channel| Call::new(channel, self.private.is_none()))
    }

    pub fn check(&self, command: &str) -> Result<CheckResult> {
        match self.ask(&Request::Check { command: bounded(command) })?.0 {
            Response::Checked(checked) => Ok(checked),
            other => Err(refusal(other)),
        }
    }

    pub fn undo(&self, task: UndoTask) -> Result<Reply> {
        match self.ask(&Request::Undo(task))?.0 {
            Response::Done(reply) if reply.action.is_some() => Ok(reply),
            other => Err(refusal(other)),
        }
    }

    pub fn describe(&self) -> Result<ScopeSummary> {
        match self.ask(&Request::Describe)?.0 {
            Response::Described(summary) => Ok(summary),
            other => Err(refusal(other)),
        }
    }

    /// Adds lines to this account's table of hidden values, and gives the table to read.
    pub fn add_names(&self, lines: &str) -> Result<std::fs::File> {
        match self.ask(&Request::Names(lines.to_owned()))? {
            (Response::Names, mut channel) => {
                Ok(channel.take_descriptors().pop().context(call::LOST)?.into())
            }
            (other, _) => Err(refusal(other)),
        }
    }

    /// Stops or resumes the lab.
    fn switch(&self, request: &Request) -> Result<()> {
        match self.ask(request)?.0 {
            Response::Switched => Ok(()),
            other => Err(refusal(other)),
        }
    }

    pub fn console(&self) -> Result<Channel> {
        match self.ask(&Request::Console)? {
            (Response::ConsoleOpen(_), channel) => Ok(channel),
            (other, _) => Err(refusal(other)),
        }
    }
}

pub(crate) fn refusal(response: Response) -> anyhow::Error {
    match response {
        Response::Done(reply) => anyhow!(reply.reason.unwrap_or_default()),
        _ => anyhow!("the service gave an answer to another question"),
    }
}
