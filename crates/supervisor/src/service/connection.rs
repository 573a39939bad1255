//! The worker's side of a client connection.

use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use labguard_display as display;
use labguard_ipc::{Channel, encode_frame, poll_readable};
use labguard_policy::task::TerminalInput;
use labguard_sys::signals::Signals;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::wire::{FromWorker, MAX_REQUEST_BYTES, Response, STOPPING, WITHDRAWN};
use crate::caller::{Caller, Event};
use crate::reply::Reply;

/// The command is cancelled if its client reads nothing for this long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(600);

/// A client that queues this many inputs while one awaits approval is not a person typing.
const MAX_QUEUED_INPUTS: usize = 64;

pub struct Connection<'a> {
    client: Channel,
    broker: &'a Channel,
    stop: &'a mut Channel,
    signals: &'a Signals,
    /// Why the worker must exit, once it has been told to stop.
    stop_reason: Option<String>,
    queued_inputs: VecDeque<TerminalInput>,
    has_withdrawn: bool,
    is_reply_sent: bool,
    /// Frames that are sent with the next one, to avoid waking the client for them alone.
    deferred_frames: Vec<u8>,
}

impl<'a> Connection<'a> {
    pub fn new(
        socket: OwnedFd,
        broker: &'a Channel,
        stop: &'a mut Channel,
        signals: &'a Signals,
    ) -> io::Result<Self> {
        let client = Channel::untrusted(socket.into(), MAX_REQUEST_BYTES);
        client.socket().set_nonblocking(false)?;
        client.socket().set_write_timeout(Some(Duration::from_millis(200)))?;
        Ok(Self {
            client,
            broker,
            stop,
            signals,
            stop_reason: None,
            queued_inputs: VecDeque::new(),
            has_withdrawn: false,
            is_reply_sent: false,
            deferred_frames: Vec::new(),
        })
    }

    /// Sends the final `response`, unless it has been sent already. Returns whether the worker must exit.
    pub fn close(mut self, response: &Response) -> bool {
        match response {
            Response::Done(reply) if self.is_reply_sent && reply.is_unrecorded => {
                display::print_notice(&response.summarize())
            }
            _ if self.is_reply_sent => {}
            _ => drop(self.send(response, &[])),
        }
        self.stop_reason.is_some()
    }

    /// Returns false if the client has withdrawn the request or disconnected.
    fn read_inputs(&mut self) -> io::Result<bool> {
        let is_open = self.client.fill_buffer()? && self.queued_inputs.len() < MAX_QUEUED_INPUTS;
        while let Some(terminal_input) = self.client.take_message()? {
            self.queued_inputs.push_back(terminal_input);
        }
        Ok(is_open)
    }

    pub fn defer_response(&mut self, response: &Response) -> io::Result<()> {
        encode_frame(response, &[]).map(|frame| self.deferred_frames.extend(frame))
    }

    fn send(&mut self, response: &Response, bytes: &[u8]) -> io::Result<()> {
        let mut frames = encode_frame(response, bytes)?;
        frames.splice(..0, self.deferred_frames.drain(..));
        let start = Instant::now();
        let is_active = || {
            let stopped = poll_readable(&[self.stop.as_fd(), self.signals.as_fd()], Duration::ZERO);
            self.stop_reason.is_none() && stopped.is_ok_and(|ready| !ready.contains(&true))
        };
        let sent = self.client.send_frame(&frames, &[], || is_active() && start.elapsed() < WRITE_TIMEOUT);
        // After a partial frame, the client could not parse any later one.
        sent.inspect_err(|_| drop(self.client.socket().shutdown(Shutdown::Both)))
    }
}

impl Caller for Connection<'_> {
    fn send_event(&mut self, event: Event, bytes: &[u8]) -> io::Result<()> {
        match event {
            Event::Started { action } => self.broker.send(&FromWorker::Started(action))?,
            Event::Input(_) => self.broker.send(&FromWorker::InputDecided)?,
            _ => {}
        }
        self.send(&Response::Event(event), bytes)
    }

    fn get_poll_fds(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.stop.as_fd(), self.signals.as_fd(), self.client.as_fd()]
    }

    fn get_cancellation_reason(&mut self) -> Option<String> {
        let ready = poll_readable(&self.get_poll_fds(), Duration::ZERO).unwrap_or_else(|_| vec![true; 3]);
        if self.stop_reason.is_none() && (ready[0] || ready[1]) {
            let received_reason = if ready[0] { self.stop.receive().ok().flatten() } else { None };
            self.stop_reason = Some(received_reason.unwrap_or_else(|| STOPPING.into()));
        }
        if ready[2] && !self.has_withdrawn {
            self.has_withdrawn = !self.read_inputs().unwrap_or(false);
        }
        self.stop_reason.clone().or_else(|| self.has_withdrawn.then(|| WITHDRAWN.into()))
    }

    fn take_input(&mut self) -> Option<TerminalInput> {
        self.queued_inputs.pop_front().filter(|_| !self.has_withdrawn && self.stop_reason.is_none())
    }

    /// Sends `reply` before the log is synced, if the socket can accept it without blocking.
    fn on_outcome_written(&mut self, reply: &Reply) {
        const MAX_NONBLOCKING_FRAME_BYTES: usize = 2048;
        let mut poll_fds = [PollFd::new(self.client.as_fd(), PollFlags::POLLOUT)];
        if self.deferred_frames.is_empty()
            && let Ok(frame) = encode_frame(&Response::Done(reply.clone()), &[])
            && frame.len() <= MAX_NONBLOCKING_FRAME_BYTES
            && poll(&mut poll_fds, PollTimeout::ZERO) == Ok(1)
        {
            self.is_reply_sent = self.client.send_frame(&frame, &[], || false).is_ok();
        }
    }
}
