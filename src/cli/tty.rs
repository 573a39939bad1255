//! Joins the person's terminal to a command's own. Only bytes cross; the real terminal never goes in.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Result, ensure};
use labguard_audit::Stream;
use labguard_display as display;
use labguard_ipc::is_readable;
use labguard_policy::task::{TerminalInput, WindowSize};
use labguard_supervisor::{Caller, Event};
use rustix::termios::{self, OptionalActions, QueueSelector, Termios};

use super::session::Session;
use crate::screen_filter::ScreenFilter;

/// Every other key goes to the command, so three of Ctrl-] in a row end one that does not react.
const ESCAPE_KEY: u8 = 0x1d;

pub struct Joined<'a> {
    session: &'a mut Session,
    stdin: io::Stdin,
    filter: ScreenFilter,
    /// The terminal's own settings, while it is in raw mode.
    saved: Option<Termios>,
    escapes_in_a_row: usize,
    is_closed: bool,
}

pub fn window_size() -> Result<WindowSize> {
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "this needs a terminal as its input and output"
    );
    let size = termios::tcgetwinsize(io::stdout())?;
    let or_usual = |count: u16, usual| if count == 0 { usual } else { count };
    Ok(WindowSize { rows: or_usual(size.ws_row, 24), columns: or_usual(size.ws_col, 80) })
}

impl<'a> Joined<'a> {
    pub fn new(session: &'a mut Session) -> Self {
        Self {
            session,
            stdin: io::stdin(),
            filter: ScreenFilter::default(),
            saved: None,
            escapes_in_a_row: 0,
            is_closed: false,
        }
    }

    fn enter_raw_mode(&mut self) -> io::Result<()> {
        let mut raw = self.saved.insert(termios::tcgetattr(&self.stdin)?).clone();
        raw.make_raw();
        Ok(termios::tcsetattr(&self.stdin, OptionalActions::Drain, &raw)?)
    }

    fn remark(&mut self, text: &str) -> io::Result<()> {
        self.session
            .write(Stream::Stdout, format!("\r\nlabguard: {}\r\n", display::escape_line(text)).as_bytes())
    }
}

impl Drop for Joined<'_> {
    fn drop(&mut self) {
        if let Some(saved) = self.saved.take() {
            let _ = self.session.write(Stream::Stdout, self.filter.reset().as_bytes());
            // Keys that were meant for the command must not reach the person's own shell.
            let _ = termios::tcflush(&self.stdin, QueueSelector::IFlush);
            let _ = termios::tcsetattr(&self.stdin, OptionalActions::Now, &saved);
        }
    }
}

impl Caller for Joined<'_> {
    fn send_event(&mut self, event: Event, bytes: &[u8]) -> io::Result<()> {
        match event {
            Event::Started { .. } => self.enter_raw_mode(),
            Event::Output(_) => self.session.write(Stream::Stdout, self.filter.push(bytes).as_bytes()),
            Event::Denied(attempt) => {
                self.remark(&format!("the kernel stopped {attempt}, which is outside the scope"))
            }
            Event::Delayed(text) | Event::Notice(text) => self.remark(&text),
            Event::Waiting { .. } => self.session.send_event(event, bytes),
            _ => Ok(()),
        }
    }

    fn get_poll_fds(&self) -> Vec<BorrowedFd<'_>> {
        let keys = (self.saved.is_some() && !self.is_closed).then(|| self.stdin.as_fd());
        self.session.get_poll_fds().into_iter().chain(keys).collect()
    }

    fn get_cancellation_reason(&mut self) -> Option<String> {
        let why = self.session.get_cancellation_reason()?;
        Some(if self.escapes_in_a_row >= 3 { "cancelled by Ctrl-]".into() } else { why })
    }

    fn take_input(&mut self) -> Option<TerminalInput> {
        self.saved.as_ref().filter(|_| !self.is_closed)?;
        if std::mem::take(&mut self.session.was_resized) {
            return window_size().ok().map(TerminalInput::Resize);
        }
        let mut keys = vec![0; 4096];
        let count =
            is_readable(self.stdin.as_fd()).then(|| rustix::io::read(&self.stdin, &mut keys).unwrap_or(0))?;
        keys.truncate(count);
        self.escapes_in_a_row =
            keys.iter().fold(self.escapes_in_a_row, |run, key| if *key == ESCAPE_KEY { run + 1 } else { 0 });
        if keys.is_empty() || self.escapes_in_a_row >= 3 {
            self.is_closed = true;
            // The signal wakes whoever watches this caller, as Ctrl-C would outside raw mode.
            let _ = nix::sys::signal::raise(nix::sys::signal::Signal::SIGTERM);
            return None;
        }
        Some(TerminalInput::Keys(keys))
    }

    fn should_abandon_outcome(&mut self) -> bool {
        self.session.should_abandon_outcome()
    }
}
