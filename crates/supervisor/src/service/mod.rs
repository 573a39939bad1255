//! The service: a broker that holds requests and grants, and workers that each run one command at a time.
//!
//! The broker never blocks on a client, and never runs a command. `mcp` and `agent` are ordinary clients;
//! without `--socket` they fork a private service.

mod approval_queue;
mod broker;
mod connection;
mod listener;
mod names;
mod overview;
mod peers;
mod pool;
mod private;
mod wire;
mod worker;

pub use broker::{ServiceConfig, serve};
pub use listener::{Listener, connect, list_private_sockets};
pub use overview::Overview;
pub use peers::Roles;
pub use private::start_private;
pub use wire::{ClientKind, ConsoleMessage, Instruction, JobSummary, Listing, Notice, Request, Response};
pub use worker::ApprovalMode;
