//! The messages between the executor and a sandbox.
//!
//! The executor has one channel to init and one to the tool's process, which gets a single
//! [`Launch`](super::spec::Launch). A failure is reported on these channels, so it cannot be mistaken for the
//! tool's exit code.

use labguard_sys::process::Exit;
use serde::{Deserialize, Serialize};

use super::monitor::{MonitorConfig, MonitorSummary};
use super::network::SandboxInterfaceConfig;
use super::spec::{Limits, Spec};

/// From the executor to init, in this order. A closed channel ends the sandbox at any point.
#[derive(Serialize, Deserialize)]
pub enum InitRequest {
    /// The user namespace has its maps, so init can act as the work directory's owner.
    Build(Box<Spec>),
    /// Only for a spec with a `link`. It comes with the socket that owns the host-side rules.
    Filter(Box<SandboxInterfaceConfig>),
    /// The tool is about to start. This has the expiry time of the run's lease. It comes with the seccomp
    /// listener if there is one, then the lease's file, and with the copies of the pinned scripts.
    Supervise(Limits, Option<i64>, MonitorConfig),
    Stop,
}

/// From init and from the tool's process to the executor.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Only for a spec with a `link`. It comes with the sandbox's network namespace.
    Namespace,
    /// The sandbox's own rules are loaded. It comes with sockets into the sandbox's network namespace.
    Filtered,
    /// From the tool's process: the last descriptor of its `Confined` is its seccomp listener.
    HasListener,
    /// The sender has applied its layers. The tool's comes with its terminal, or its stdout and stderr.
    Confined(Confinement),
    Failed(String),
    /// From the monitor, while the tool runs: a message for the user.
    Notice(String),
    /// Precedes `Ended`, if there was a monitor.
    Monitored(MonitorSummary),
    Ended(Termination),
}

/// What the kernel accepted, as opposed to what was requested.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    pub layers: Vec<String>,
    pub landlock_abi: u32,
}

/// How a tool ended. None of its descendants is alive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Termination {
    pub exit: Exit,
    /// A description of the limit that ended the run.
    pub limit: Option<String>,
    /// Why the run's lease was revoked, if that ended the run.
    pub revocation_reason: Option<String>,
    /// Whether the time limit ended the run.
    pub is_timed_out: bool,
    /// Whether the run was ended before the lab had received all that the tool sent.
    pub has_unsent_data: bool,
    /// Host names that the tool queried, and that the scope lacks.
    pub unknown_names: Vec<String>,
}

impl Termination {
    pub fn from_exit(exit: Exit) -> Self {
        Self {
            exit,
            limit: None,
            revocation_reason: None,
            is_timed_out: false,
            has_unsent_data: false,
            unknown_names: Vec::new(),
        }
    }
}
