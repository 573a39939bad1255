//! One command on its way through the service. `run`, `mcp` and `agent` all follow theirs with this.

use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use labguard_audit::Decision;
use labguard_ipc::{Channel, poll_readable};
use labguard_policy::task::TerminalInput;
use labguard_supervisor::{Caller, Event, Reply, Response};

pub(super) const LOST: &str = "the service went away; `labguard log` shows how far the command got";
pub(super) const SILENT: &str = "waiting for the service, which has not answered and may be stopped";
/// A service that runs says something within this time.
pub(super) const USUAL_SILENCE: Duration = Duration::from_secs(2);
/// A cancelled command ends well within this time, unless the service is stopped.
const CANCELLING_TIME: Duration = Duration::from_secs(3);

/// Dropping it cancels the command.
pub struct Call {
    channel: Channel,
    /// Whether a long silence would be worth a remark. It is not, once the service has said anything.
    minds_silence: bool,
    /// The action's number, once its tool has been started.
    started: Option<u64>,
    is_caller_listening: bool,
    /// The hash of the scope that judges a model's command, once the service has told it.
    pub scope_sha256: Option<String>,
}

impl Call {
    pub(super) fn new(channel: Channel, minds_silence: bool) -> Self {
        Self { channel, minds_silence, started: None, is_caller_listening: true, scope_sha256: None }
    }

    /// Passes on what the service has sent, and gives the reply once there is one. It reads once, so
    /// call it when the descriptor is readable.
    pub fn pass_on(&mut self, caller: &mut dyn Caller) -> Option<Reply> {
        self.read(caller).unwrap_or_else(|error| Some(self.lost(&format!("{error:#}"), Decision::Error)))
    }

    fn read(&mut self, caller: &mut dyn Caller) -> Result<Option<Reply>> {
        let is_open = self.channel.fill_buffer()?;
        while let Some((response, bytes)) = self.channel.take_with_data()? {
            self.minds_silence = false;
            let event = match response {
                Response::Done(reply) => return Ok(Some(reply)),
                Response::Event(event) => event,
                Response::Scope(sha256) => {
                    self.scope_sha256 = Some(sha256);
                    continue;
                }
                _ => bail!("the service gave an answer to another question"),
            };
            if let Event::Started { action } = event {
                self.started = Some(action);
            }
            if self.is_caller_listening && caller.send_event(event, &bytes).is_err() {
                self.is_caller_listening = false;
                self.cancel();
            }
        }
        ensure!(is_open, LOST);
        Ok(None)
    }

    /// Waits for the reply, and cancels the command if the caller asks for that.
    pub fn follow(mut self, caller: &mut dyn Caller) -> Reply {
        let mut notice_at = Some(Instant::now() + USUAL_SILENCE);
        let mut cancelled: Option<(String, Instant)> = None;
        loop {
            let next = cancelled.as_ref().map(|(_, deadline)| *deadline).or(notice_at);
            let longest = next.map_or(Duration::MAX, |next| next.saturating_duration_since(Instant::now()));
            let ready = match poll_readable(&[&[self.as_fd()], &caller.get_poll_fds()[..]].concat(), longest)
            {
                Ok(ready) => ready,
                Err(error) => return self.lost(&anyhow!(error).to_string(), Decision::Error),
            };
            if let Some(reply) = ready[0].then(|| self.pass_on(caller)).flatten() {
                return reply;
            }
            if let Some(why) = ready[1..].contains(&true).then(|| caller.get_cancellation_reason()).flatten()
            {
                self.cancel();
                cancelled.get_or_insert((why, Instant::now() + CANCELLING_TIME));
            }
            while let Some(typing) = caller.take_input() {
                self.send(&typing);
            }
            if notice_at.take_if(|at| *at <= Instant::now()).is_some() && self.minds_silence {
                let _ = caller.send_event(Event::Delayed(SILENT.into()), &[]);
            }
            // The guard looks for a cancellation just before each start, so nothing can start after this.
            if let Some((why, _)) =
                cancelled.take_if(|(_, deadline)| !ready[0] && *deadline <= Instant::now())
            {
                return self.lost(&why, Decision::NotApproved);
            }
        }
    }

    /// For a command on a terminal. If the service has gone, the next read says so.
    pub fn send(&self, typing: &TerminalInput) {
        let _ = self.channel.send(typing);
    }

    /// Asks for the command to stop. Its last events still arrive.
    pub fn cancel(&self) {
        let _ = self.channel.socket().shutdown(Shutdown::Write);
    }

    /// The reply for a command whose own reply will not come. `otherwise` is for one that never started.
    fn lost(&self, reason: &str, otherwise: Decision) -> Reply {
        self.started.map_or_else(
            || Reply::not_executed(otherwise, reason.to_owned()),
            |action| Reply::interrupted(action, reason),
        )
    }
}

impl AsFd for Call {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
