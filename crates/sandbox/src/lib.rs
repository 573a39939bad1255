//! Runs one program confined. This module knows nothing of scopes, profiles or models.
//!
//! Three processes are involved, and each one's set-up is one sequential function:
//!
//! - `states` is the executor's side: [`UnconfiguredSandbox`], [`BuildingSandbox`], [`ReadySandbox`], [`RunningSandbox`].
//! - `init` is PID 1 of the new namespaces. It builds them, and then enforces the limits.
//! - `tool` is init's child. It confines itself, waits for the start, and executes the program.

#![forbid(unsafe_code)]

mod cgroup;
mod etc_snapshot;
mod init;
mod landlock;
mod messages;
mod monitor;
mod mounts;
mod network;
pub mod practice;
mod process_stat;
mod seccomp;
mod spec;
mod states;
mod tool;

pub use cgroup::{Cgroup, Delegation};
pub use etc_snapshot::ensure_etc_snapshot;
pub use landlock::UNIX_SOCKET_RESTRICTION_ABI;
pub use messages::{Confinement, Termination};
pub use monitor::{MonitorConfig, PinnedScript, TrustedFiles, create_sealed_copy};
pub use network::{
    CachedLabInterface, CandidateNetwork, Capture, CaptureCounts, Contacted, Denials, LabInterface,
    NetworkFeature, find_missing_network_feature, list_candidate_networks,
};
pub use spec::{DnsConfig, GENERATED_DIRECTORY, Launch, Limits, Spec};
pub use states::{BuildingSandbox, ReadySandbox, RunningSandbox, SandboxFailure, UnconfiguredSandbox};
