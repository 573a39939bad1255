//! The console's connections to services. Each has a task of its own, so one that hangs holds up no other.

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use labguard_audit::StateDirectory;
use labguard_audit::stop::get_stop_reason;
use labguard_ipc::{Channel, is_readable};
use labguard_policy::Scope;
use labguard_supervisor::{ConsoleMessage, Instruction, Notice, Overview, Request, Response};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};

use super::Shared;
use super::view::{Link, replace};
use crate::client::{Client, Place, for_tokio};

const REFRESH: Duration = Duration::from_millis(250);
const RECONNECT: Duration = Duration::from_millis(500);
/// A service may wait 3 seconds for the log's lock. One that is silent for longer than this is stuck.
/// By then an approval has expired, so one that is reported as failed never runs.
const LONGEST_SILENCE: Duration = ConsoleMessage::MAX_AGE.saturating_add(Duration::from_secs(1));
const SILENT: &str = "the service does not answer, and may be suspended";

/// An instruction, and where to say how it went.
pub type Order = (ConsoleMessage, oneshot::Sender<Result<()>>);

/// Fails if a named service does not let this account in. Later on, the console waits for it to come back.
pub(super) async fn start(shared: &Arc<Shared>) -> Result<()> {
    match &shared.place {
        Place::Service(client) => {
            let first = Connection::open(client, shared).await?;
            tokio::spawn(stay_with(client.clone(), first, shared.clone()));
        }
        Place::Own { .. } => drop(tokio::spawn(look_after_own(shared.clone()))),
    }
    Ok(())
}

async fn stay_with(client: Client, first: Connection, shared: Arc<Shared>) {
    let mut connection = Ok(first);
    loop {
        let error = match connection {
            Ok(connection) => connection.attend(Path::new(""), &shared).await,
            Err(error) => error,
        };
        shared.publish(|view| replace(&mut view.trouble, Some(format!("{error:#}"))));
        tokio::time::sleep(RECONNECT).await;
        connection = Connection::open(&client, &shared).await;
    }
}

/// Without a named service, this process reads the lab itself, and attends each service that `labguard mcp` starts.
async fn look_after_own(shared: Arc<Shared>) {
    let Place::Own { states, scope } = &shared.place else { return };
    let mut tasks = BTreeMap::<PathBuf, tokio::task::JoinHandle<()>>::new();
    loop {
        tasks.retain(|_, task| !task.is_finished());
        for socket in shared.place.private_sockets() {
            let shared = shared.clone();
            tasks.entry(socket.clone()).or_insert_with(|| {
                tokio::spawn(async move {
                    if let Ok(connection) = Connection::open(&Client::at(&socket), &shared).await {
                        connection.attend(&socket, &shared).await;
                    }
                })
            });
        }
        shared.history.read_from(states.iter().find(|state| state.has_log()).cloned());
        let stopped = states.iter().find_map(get_stop_reason);
        let lab = scope
            .as_ref()
            .and_then(|scope| Scope::load(scope).ok())
            .map(|scope| Overview::from_scope(&scope));
        shared.publish(|view| replace(&mut view.stopped, stopped) | replace(&mut view.lab, lab));
        tokio::time::sleep(REFRESH).await;
    }
}

/// Has the service that `is_meant` picks carry out an instruction. `otherwise` is the error if it picks none.
pub(super) async fn instruct(
    shared: &Shared,
    message: ConsoleMessage,
    otherwise: String,
    is_meant: impl Fn(&Link) -> bool,
) -> Result<()> {
    let (report, result) = oneshot::channel();
    let orders =
        shared.view.borrow().links.values().find(|link| is_meant(link)).map(|link| link.orders.clone());
    let _ = orders.context(otherwise)?.send((message, report));
    tokio::time::timeout(LONGEST_SILENCE, result)
        .await
        .map_err(|_| anyhow!(SILENT))?
        .map_err(|_| anyhow!("the service went away"))?
}

struct Connection {
    channel: Channel,
    /// The same socket, for the runtime to wait on.
    readiness: UnixStream,
}

impl Connection {
    async fn open(client: &Client, shared: &Shared) -> Result<Self> {
        let is_named = shared.place.client().is_some();
        let channel = client.open(if is_named { &Request::ConsoleWithRecords } else { &Request::Console })?;
        let readiness = for_tokio(&channel)?;
        let mut connection = Self { channel, readiness };
        let folder = match tokio::time::timeout(LONGEST_SILENCE, connection.receive())
            .await
            .map_err(|_| anyhow!(SILENT))??
        {
            Response::ConsoleOpen(folder) => folder,
            other => return Err(crate::client::refusal(other)),
        };
        if let Some(records) = connection.channel.take_descriptors().pop() {
            shared.history.read_from(Some(StateDirectory::from_delegate_socket(folder.into(), records)));
        }
        Ok(connection)
    }

    /// Nothing is lost if this is cancelled.
    async fn receive<T: serde::de::DeserializeOwned>(&mut self) -> Result<T> {
        loop {
            if let Some(message) = self.channel.take_message()? {
                return Ok(message);
            }
            let fill = || {
                if is_readable(self.channel.as_fd()) {
                    self.channel.fill_buffer()
                } else {
                    Err(ErrorKind::WouldBlock.into())
                }
            };
            ensure!(self.readiness.async_io(Interest::READABLE, fill).await?, "the service has stopped");
        }
    }

    /// Until the service goes. Returns why it did.
    async fn attend(mut self, name: &Path, shared: &Shared) -> anyhow::Error {
        let (sender, orders) = mpsc::unbounded_channel();
        shared.publish(|view| view.links.insert(name.to_owned(), Link::new(sender)).is_none());
        let Err(error) = self.follow(name, shared, orders).await;
        shared.publish(|view| view.links.remove(name).is_some());
        error
    }

    async fn follow(
        &mut self,
        name: &Path,
        shared: &Shared,
        mut orders: mpsc::UnboundedReceiver<Order>,
    ) -> Result<std::convert::Infallible> {
        let is_named = shared.place.client().is_some();
        // A listing is asked for after every instruction, and so marks the end of what the service says about that.
        let mut awaited = VecDeque::<(Instant, Option<oneshot::Sender<Result<()>>>)>::new();
        let mut failure = None;
        let mut refresh = tokio::time::interval(REFRESH);
        refresh.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                notice = self.receive() => match notice? {
                    Notice::Waiting(question) => {
                        let ticket = hex::encode(labguard_sys::generate_random_bytes::<8>()?);
                        shared.publish(|view| view.add_request(name, ticket, *question));
                    }
                    Notice::Closed(id, how) => shared.publish(|view| view.end_request(name, id, &how)),
                    Notice::Said(_) => {}
                    Notice::Failed(why) => failure = Some(anyhow!(why)),
                    Notice::Listing(listing) => {
                        shared.publish(|view| view.take_listing(name, listing, is_named));
                        if let Some((_, Some(report))) = awaited.pop_front() {
                            let _ = report.send(failure.take().map_or(Ok(()), Err));
                        }
                    }
                },
                order = orders.recv() => {
                    let Some((message, report)) = order else { bail!("the console is closing") };
                    self.channel.send(&message)?;
                    self.channel.send(&ConsoleMessage::new(Instruction::List))?;
                    awaited.push_back((Instant::now(), Some(report)));
                }
                _ = refresh.tick() => match awaited.front() {
                    None => {
                        self.channel.send(&ConsoleMessage::new(Instruction::List))?;
                        awaited.push_back((Instant::now(), None));
                    }
                    Some((since, _)) if is_named && since.elapsed() > LONGEST_SILENCE => {
                        shared.publish(|view| replace(&mut view.trouble, Some(SILENT.into())));
                    }
                    Some(_) => {}
                },
            }
        }
    }
}
