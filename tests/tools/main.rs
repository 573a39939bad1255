//! The profiles, proved with the real tools against the practice lab's hosts.

#[path = "../common/mod.rs"]
mod common;

mod afternoon;
mod enumeration;
mod exchanges;
mod file_tools;
mod joiners;
mod lab_changes;
mod listeners;
mod logins;
mod network_tools;
mod options;
mod pipelines;
mod profile_command;
mod properties;
mod scans;
mod scripts;
mod servers;
mod terminals;
mod values;
mod verdicts;
mod workbench;
