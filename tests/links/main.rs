//! On links like those to real labs, a confined tool finds what an unconfined one does, or labguard says why not.
#![expect(clippy::zombie_processes, reason = "what a test leaves running ends with its lab")]

#[path = "../common/mod.rs"]
mod common;

mod bench;
mod changes;
mod comparison;
mod ports;
mod routes;
mod servers;
mod sharing;
mod vpn;
mod wiring;
