//! Signals as a descriptor to poll, and a timer that interrupts blocking calls.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::sys::signal::{
    SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, raise, sigaction,
};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::gettid;

#[derive(Clone, Copy)]
enum Action {
    Default,
    Ignore,
    /// Makes a blocking call return early, and nothing else.
    Interrupt,
}

/// Returns whether the signal was ignored until now.
fn set_action(signal: Signal, action: Action) -> nix::Result<bool> {
    extern "C" fn do_nothing(_: libc::c_int) {}
    let handler = match action {
        Action::Default => SigHandler::SigDfl,
        Action::Ignore => SigHandler::SigIgn,
        Action::Interrupt => SigHandler::Handler(do_nothing),
    };
    // SAFETY: the only handler does nothing, and the one that it replaces is never called.
    let before = unsafe { sigaction(signal, &SigAction::new(handler, SaFlags::empty(), SigSet::empty())) }?;
    Ok(matches!(before.handler(), SigHandler::SigIgn))
}

pub fn ignore(signal: Signal) -> nix::Result<()> {
    set_action(signal, Action::Ignore).map(drop)
}

/// For a new process. A signal that is ignored or blocked would stay so across `execve`.
pub(super) fn reset_all() {
    for signal in Signal::iterator() {
        // SIGKILL and SIGSTOP cannot be changed, and need no change.
        let _ = set_action(signal, Action::Default);
    }
    let _ = SigSet::empty().thread_set_mask();
}

/// Readable while a caught signal is pending. The signals stay blocked once this is dropped.
pub struct Signals {
    descriptor: SignalFd,
    /// Whether this process was started by `nohup`, and so is meant to outlive its terminal.
    pub outlives_terminal: bool,
}

impl Signals {
    pub const TERMINATING: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];

    pub fn catch(signals: &[Signal]) -> nix::Result<Self> {
        let set: SigSet = signals.iter().copied().collect();
        set.thread_block()?;
        let outlives_terminal = set.contains(Signal::SIGHUP) && set_action(Signal::SIGHUP, Action::Default)?;
        let descriptor = SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { descriptor, outlives_terminal })
    }

    pub fn take(&self) -> Option<Signal> {
        Signal::try_from(self.descriptor.read_signal().ok()??.ssi_signo.cast_signed()).ok()
    }

    /// Does what a caught Ctrl-Z would have done, and returns once the process is continued.
    pub fn suspend(&self) -> nix::Result<()> {
        let stop = SigSet::from(Signal::SIGTSTP);
        raise(Signal::SIGTSTP)?;
        stop.thread_unblock()?;
        stop.thread_block()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// While this lives, a blocking call of this thread returns EINTR within the period, so that its caller can
/// decide whether to keep waiting.
pub struct InterruptTimer {
    _timer: Timer,
}

impl InterruptTimer {
    pub fn start_periodic(period: Duration) -> nix::Result<Self> {
        set_action(Signal::SIGALRM, Action::Interrupt)?;
        let notify =
            SigevNotify::SigevThreadId { signal: Signal::SIGALRM, thread_id: gettid().as_raw(), si_value: 0 };
        let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(notify))?;
        timer.set(Expiration::Interval(period.into()), TimerSetTimeFlags::empty())?;
        Ok(Self { _timer: timer })
    }
}
