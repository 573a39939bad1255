//! The command line: one file a subcommand.

mod agent;
mod approve;
mod canary;
mod check;
mod confirm;
mod demo;
mod demo_web;
mod doctor;
mod globals;
mod init;
mod lab;
mod learn;
mod log;
mod mcp;
mod model_options;
mod output;
mod plain_screen;
mod privileges;
mod profile;
mod redact;
mod report;
mod resume;
mod run;
mod seal;
mod serve;
mod session;
mod shell;
mod show;
mod stop;
mod triage;
mod tty;
mod undo;
mod verify;

use std::ffi::OsString;
use std::mem::ManuallyDrop;

use anyhow::Result;
use clap::{FromArgMatches, Parser, Subcommand};

use globals::Globals;

const COULD_NOT_PROCEED: u8 = 5;
const WRONG_USAGE: u8 = 64;

/// Lets an AI agent use Kali tools on an authorised practice lab, and nothing else.
#[derive(Parser)]
#[command(name = "labguard", version, after_help = "Example:\n  labguard demo")]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Build a practice lab out of namespaces, and walk through labguard in it
    Demo(demo::Args),
    /// Write a first scope file
    Init(init::Args),
    /// Say whether a command would be allowed, without running or logging it
    Check(check::Args),
    /// Check a command, ask, record it, and run it confined
    Run(run::Args),
    /// Open an interactive bash that can reach only the lab
    Shell(shell::Args),
    /// Answer requests from an agent in another terminal, or on a page
    Approve(approve::Args),
    /// End every running tool now, and block every command
    Stop(stop::Args),
    /// Allow work again after a stop
    Resume(resume::Args),
    /// Serve one lab to unprivileged clients on a Unix socket
    Serve(serve::Args),
    /// Serve an agent over MCP, on standard input and output
    Mcp(mcp::Args),
    /// List, show and test tool profiles
    Profile(profile::Args),
    /// Vouch for a scope that a tool could have changed
    Confirm(confirm::Args),
    /// List the logged actions, or show one with its output
    Log(log::Args),
    /// Put back the files that an action changed
    Undo(undo::Args),
    /// Check that the log, a copy of it or a seal is whole
    Verify(verify::Args),
    /// Export signed evidence
    Seal(seal::Args),
    /// Take secrets and identifiers out of text
    Redact(redact::Args),
    /// Look through a log for signs of attack
    Triage(triage::Args),
    /// Write one self-contained HTML page about the logged work
    Report(report::Args),
    /// Let a model work on a task through the guard
    Agent(agent::Args),
    /// Measure how a model reacts to planted instructions
    Canary(canary::Args),
    /// Prove on this machine that each layer holds, or say what to fix
    Doctor(doctor::Args),
    /// Parts of the practice lab, for tests and benchmarks
    #[command(hide = true)]
    Lab(lab::Args),
}

fn dispatch(command: Command, globals: &mut Globals) -> Result<u8> {
    privileges::give_up(&command, globals)?;
    match command {
        Command::Demo(args) => demo::run(args, globals),
        Command::Init(args) => init::run(args, globals),
        Command::Check(args) => check::run(args, globals),
        Command::Run(args) => run::run(args, globals),
        Command::Shell(args) => shell::run(args, globals),
        Command::Approve(args) => approve::run(args, globals),
        Command::Stop(args) => stop::run(args, globals),
        Command::Resume(args) => resume::run(args, globals),
        Command::Serve(args) => serve::run(args, globals),
        Command::Mcp(args) => mcp::run(args, globals),
        Command::Report(args) => report::run(args, globals),
        Command::Profile(args) => profile::run(args, globals),
        Command::Confirm(args) => confirm::run(args, globals),
        Command::Log(args) => log::run(args, globals),
        Command::Undo(args) => undo::run(args, globals),
        Command::Verify(args) => verify::run(args, globals),
        Command::Seal(args) => seal::run(args, globals),
        Command::Redact(args) => redact::run(args, globals),
        Command::Triage(args) => triage::run(args, globals),
        Command::Agent(args) => agent::run(args, globals),
        Command::Canary(args) => canary::run(args, globals),
        Command::Doctor(args) => doctor::run(args, globals),
        Command::Lab(args) => lab::run(args, globals),
    }
}

/// The whole command line, for manual pages and shell completions.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Started under the probe's name, as the demo's profile does, this program is the probe.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if arguments.first().is_some_and(|name| name.as_encoded_bytes().ends_with(b"probe")) {
        arguments.splice(1..1, ["lab".into(), "probe".into()]);
    }
    arguments
}

/// Gives the exit code.
pub fn main() -> u8 {
    // Freeing the parser would scatter the heap, and each process of a sandbox would then copy more pages.
    let mut parser = ManuallyDrop::new(command());
    let matches = parser.try_get_matches_from_mut(arguments());
    match matches
        .and_then(|mut matches| Cli::from_arg_matches_mut(&mut matches).map_err(|it| it.format(&mut parser)))
    {
        Ok(Cli { mut globals, command }) => {
            dispatch(command, &mut globals).unwrap_or_else(|error| output::failure(&error, globals.json))
        }
        Err(error) => {
            let _ = error.print();
            if error.use_stderr() { WRONG_USAGE } else { 0 }
        }
    }
}
