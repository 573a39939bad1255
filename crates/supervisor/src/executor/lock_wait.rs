//! The executor's wait while another process holds the log's lock.

use std::time::Duration;

use anyhow::Result;
use labguard_audit::{LOCK_NOTICE_DELAY, StateDirectory, format_lock_notice};

use crate::caller::{Caller, Event};

/// The caller withdrew while the executor waited, for this reason.
#[derive(Debug)]
pub struct RequestWithdrawn(pub String);

impl std::fmt::Display for RequestWithdrawn {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for RequestWithdrawn {}

/// Returns a callback that sends the caller `Event::Delayed` once, and ends the wait with
/// [`RequestWithdrawn`] when `get_cancellation_reason` returns a reason.
pub fn create_lock_waiter(
    state: &StateDirectory,
    mut get_cancellation_reason: impl FnMut(&mut dyn Caller) -> Option<String>,
) -> impl FnMut(&mut dyn Caller, Duration) -> Result<()> {
    let mut notice = Some(state.clone());
    move |caller, waited| {
        if let Some(state) = notice.take_if(|_| waited >= LOCK_NOTICE_DELAY) {
            let _ = caller.send_event(Event::Delayed(format_lock_notice(&state)), &[]);
        }
        get_cancellation_reason(caller).map_or(Ok(()), |reason| Err(RequestWithdrawn(reason).into()))
    }
}
