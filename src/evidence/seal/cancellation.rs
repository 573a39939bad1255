//! Turns termination signals into errors while a draft exists, so that its unmasked evidence is removed.

use std::cell::Cell;
use std::io;

use anyhow::{Context, Result};
use labguard_sys::signals::Signals;
use nix::sys::signal::{SigSet, Signal, raise};

/// Dropping this delivers any signal that it has deferred, so it must outlive the draft's directory.
pub struct Cancellation {
    signals: Signals,
    received: Cell<Option<Signal>>,
}

impl Cancellation {
    pub fn catch_signals() -> Result<Self> {
        let signals = Signals::catch(&Signals::TERMINATING).context("cannot catch termination signals")?;
        Ok(Self { signals, received: Cell::new(None) })
    }

    /// Fails once a termination signal has arrived. Under `nohup`, SIGHUP is not one.
    pub fn check(&self) -> io::Result<()> {
        let is_ignored = |signal: &Signal| *signal == Signal::SIGHUP && self.signals.outlives_terminal;
        let take_signal = || std::iter::from_fn(|| self.signals.take()).find(|signal| !is_ignored(signal));
        self.received.set(self.received.get().or_else(take_signal));
        self.received.get().map_or(Ok(()), |signal| Err(io::Error::other(format!("cancelled by {signal}"))))
    }
}

impl Drop for Cancellation {
    fn drop(&mut self) {
        // The parent then sees a death by that signal, and a shell stops its script.
        if let Some(signal) = self.received.get() {
            let _ = raise(signal).and_then(|()| SigSet::from(signal).thread_unblock());
        }
    }
}
