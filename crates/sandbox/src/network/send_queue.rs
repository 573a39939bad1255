//! What the kernel still has to send after a tool has ended. It would be lost with the sandbox.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Delivery is abandoned if a peer acknowledges nothing for this long, well before the kernel's silent
/// timeout.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// A reachable neighbour replies well within this, and a scan should not wait long for unreachable ones.
const NEIGHBOUR_RESOLUTION_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
pub enum SendState {
    Busy,
    Done,
    Stalled,
}

/// Tracks the sandbox's send queues between checks.
#[derive(Default)]
pub struct SendProgress {
    first_check: Cell<Option<Instant>>,
    /// The bytes that were last seen unacknowledged, and since when.
    backlog: Cell<Option<(u64, Instant)>>,
}

impl SendProgress {
    /// `is_resolving` tells whether packets wait for a neighbour's MAC address.
    pub fn check_progress(&self, now: Instant, unacknowledged: u64, is_resolving: bool) -> SendState {
        let first_check = self.first_check.get().unwrap_or(now);
        self.first_check.set(Some(first_check));
        if unacknowledged == 0 {
            return if now - first_check < NEIGHBOUR_RESOLUTION_TIMEOUT && is_resolving {
                SendState::Busy
            } else {
                SendState::Done
            };
        }
        let since = self
            .backlog
            .get()
            .filter(|(before, _)| *before == unacknowledged)
            .map_or(now, |(_, since)| since);
        self.backlog.set(Some((unacknowledged, since)));
        if now - since < STALL_TIMEOUT { SendState::Busy } else { SendState::Stalled }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_peer_is_waited_for_and_a_stalled_one_is_not() {
        let (progress, start) = (SendProgress::default(), Instant::now());
        let check_at =
            |seconds, bytes| progress.check_progress(start + Duration::from_secs(seconds), bytes, true);
        assert_eq!(
            [check_at(0, 0), check_at(0, 900), check_at(29, 900), check_at(58, 800), check_at(87, 800)],
            [const { SendState::Busy }; 5]
        );
        assert_eq!([check_at(88, 800), check_at(89, 0)], [SendState::Stalled, SendState::Done]);
    }
}
