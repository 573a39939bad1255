//! How the host reaches the lab, and whether that has changed. Nothing here sends a packet.

mod candidates;
mod link;
mod paths;
mod watch;

pub use candidates::{CandidateNetwork, list_candidate_networks};
pub use link::LabInterface;
pub use paths::RouteAction;
pub use watch::{CachedLabInterface, InterfaceMonitor};
