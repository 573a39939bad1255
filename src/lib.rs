//! labguard lets an AI agent use Kali tools on an authorised practice lab, and nothing else.
//!
//! This crate holds what needs no privilege. It reaches the executor through `labguard_supervisor`.
#![forbid(unsafe_code)]

pub mod agent;
pub mod cli;
pub mod client;
pub mod doctor;
pub mod evidence;
pub mod mcp;
pub mod model;
pub mod practice;
pub mod redact;
pub mod report;
pub mod screen_filter;
pub mod toolbox;
pub mod trace;
pub mod triage;
pub mod web;
