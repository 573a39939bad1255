//! The signed, hash-chained log. `docs/log-format.md` gives the format.

#![forbid(unsafe_code)]

pub mod delegate;
mod entry;
mod head;
mod journal;
mod key;
pub mod layout;
mod lines;
mod location;
mod locks;
mod log;
mod quota;
mod reading;
mod scan;
mod setup;
mod state;
pub mod stop;
mod stored;
mod verify;
pub mod versions;
mod writer;

pub use entry::{
    CaptureRecord, Decision, Entry, InputRecord, Outcome, Requester, RunResult, ScriptRecord, StageRecord,
    StreamRecord,
};
pub use key::{Key, SEAL_NAMESPACE};
pub use locks::{
    LOCK_NOTICE_DELAY, create_stderr_wait_callback, format_lock_notice, get_marked_actions, is_running,
    mark_running,
};
pub use log::{Log, RecordedApproval, ReservedAction};
pub use quota::{Quota, QuotaError};
pub use reading::LogReader;
pub use scan::IntegrityFailure;
pub use state::StateDirectory;
pub use stored::{OutputRecorder, Stream};
pub use verify::{Integrity, TrustedKey, VerifiedLog, verify_file, verify_state};
