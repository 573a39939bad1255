//! The worker's side of an approval request that the broker routes to a grant or a console.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use labguard_audit::stop::RunLease;
use labguard_ipc::{Channel, poll_readable};

use super::POLL_INTERVAL;
use super::approval_request::{ApprovalDecision, ApprovalRequest};
use crate::caller::{Caller, Event};

/// A grant decides within this time, in which case the caller is not sent `Event::Waiting`.
const GRANT_RESPONSE_TIMEOUT: Duration = Duration::from_millis(20);

pub fn request_approval(
    broker: &mut Channel,
    approval_request: &ApprovalRequest,
    lease: &RunLease,
    caller: &mut dyn Caller,
) -> ApprovalDecision {
    wait_for_decision(broker, approval_request, lease, caller).unwrap_or_else(|error| {
        ApprovalDecision::undecided(format!("the question could not be put: {error}"))
    })
}

fn wait_for_decision(
    broker: &mut Channel,
    approval_request: &ApprovalRequest,
    lease: &RunLease,
    caller: &mut dyn Caller,
) -> io::Result<ApprovalDecision> {
    broker.send(approval_request)?;
    let deadline = Instant::now() + Duration::from_secs(approval_request.seconds.into());
    let mut grant_timeout = Some(GRANT_RESPONSE_TIMEOUT);
    loop {
        let poll_timeout = grant_timeout.unwrap_or(POLL_INTERVAL);
        let ready = poll_readable(&[&[broker.as_fd()], &caller.get_poll_fds()[..]].concat(), poll_timeout)?;
        if let Some(reason) = lease.get_revocation_reason().or_else(|| caller.get_cancellation_reason()) {
            return Ok(ApprovalDecision::undecided(reason));
        }
        if ready[0] && !broker.fill_buffer()? {
            return Ok(ApprovalDecision::undecided("the service has stopped"));
        }
        if Instant::now() >= deadline {
            return Ok(ApprovalDecision::undecided(format!(
                "no answer in `labguard approve` within {} s",
                approval_request.seconds
            )));
        }
        // A decision with another action number arrived too late for an earlier approval request.
        while let Some((action, decision)) = broker.take_message::<(u64, ApprovalDecision)>()? {
            if action == approval_request.action {
                return Ok(decision);
            }
        }
        if grant_timeout.take().is_some() {
            caller.send_event(Event::Waiting { action: approval_request.action }, &[])?;
        }
    }
}
