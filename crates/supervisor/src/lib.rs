//! Takes a command from validation to its outcome: approval, logging and sandboxed execution. Runs standalone
//! or as a service.
//!
//! [`Executor::run`] is the only path from a request to a running tool, and the entry point for reading this
//! crate.

#![forbid(unsafe_code)]

mod approval;
mod caller;
mod executor;
mod host_environment;
mod reply;
mod screen;
mod service;

pub use approval::{
    AccessKind, ApprovalRequest, FilePreview, Grant, GrantLimit, GrantScope, InputContext, LineKind, PROMPT,
    PromptInput, RequestKind, Terminal, find_covered_requests,
};
pub use caller::{Caller, Event};
pub use executor::{Executor, LabContext, ScopeOwner};
pub use host_environment::HostEnvironment;
pub use reply::{CheckResult, Reply};
pub use screen::{AGENT_WINDOW, Screen, ScreenTail, ScreenUpdate};
pub use service::{
    ApprovalMode, ClientKind, ConsoleMessage, Instruction, JobSummary, Listener, Listing, Notice, Overview,
    Request, Response, Roles, ServiceConfig, connect, list_private_sockets, serve, start_private,
};
