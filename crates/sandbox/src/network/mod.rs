//! The lab network: the sandbox gets a copy of the lab's interface, and nftables forwards frames between the
//! two.
//!
//! `docs/network.md` explains the design. `lab` finds how the host reaches the lab, `rules` builds the rules
//! as plain values, and [`HostAttachment`] and [`SandboxNetwork`] configure the two sides and monitor a run.

mod capture;
mod checksum;
mod cleanup;
mod contacted;
mod denials;
mod exhaustion;
mod flows;
mod host_attachment;
mod interface_config;
mod lab;
mod listeners;
mod ports;
mod rules;
mod sandbox_network;
mod scanners;
mod send_queue;
mod support;
#[cfg(test)]
mod tests;

pub use capture::{Capture, CaptureCounts};
pub use contacted::Contacted;
pub use denials::Denials;
pub(super) use host_attachment::HostAttachment;
pub(super) use interface_config::SandboxInterfaceConfig;
pub use lab::{CachedLabInterface, CandidateNetwork, LabInterface, list_candidate_networks};
pub(super) use sandbox_network::SandboxNetwork;
pub use support::{NetworkFeature, find_missing_network_feature};

/// The network namespace that this thread is in.
pub(super) fn open_network_namespace() -> std::io::Result<std::fs::File> {
    std::fs::File::open("/proc/thread-self/ns/net")
}
