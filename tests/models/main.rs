//! Redaction, the model clients, triage, the agent and the canary.

#[path = "../common/mod.rs"]
mod common;

mod agent;
mod canary;
mod clients;
mod detectors;
mod filling;
mod known_values;
mod literals;
mod names;
mod read_log;
mod redact_cli;
mod redact_rules;
mod saved;
mod server;
mod strict;
mod triage;
