//! Sends a model's client the files that an approved command reads, for its redactor to learn from.

use labguard_policy::{ListElement, Policy};

use crate::caller::{Caller, Event};
use crate::host_environment::HostEnvironment;

const MAX_FILE_BYTES: usize = 8 << 20;
/// Once a pipeline's files add up to this, each further one contributes only its first `MIN_FILE_BYTES`.
const MAX_TOTAL_BYTES: usize = 16 << 20;
const MIN_FILE_BYTES: usize = 16 << 10;

/// A file that cannot be read is skipped, since the tool runs as the same account and cannot read it either.
pub fn send_input_files(policy: &Policy, elements: &[ListElement], caller: &mut dyn Caller) {
    let (environment, mut bytes_left) = (HostEnvironment::new(policy), MAX_TOTAL_BYTES);
    for path in policy.list_input_files(elements, &environment) {
        let limit = bytes_left.clamp(MIN_FILE_BYTES, MAX_FILE_BYTES);
        let Ok(bytes) = environment.read_prefix(&path, limit as u64) else { continue };
        bytes_left = bytes_left.saturating_sub(bytes.len());
        // A caller that has gone cancels the command through `Caller::get_cancellation_reason`.
        if caller.send_event(Event::InputFile { is_truncated: bytes.len() == limit }, &bytes).is_err() {
            return;
        }
    }
}
