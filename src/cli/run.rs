//! `labguard run`

use std::mem::ManuallyDrop;

use anyhow::Result;
use labguard_audit::Requester;
use labguard_policy::task::{InputSource, Task};
use labguard_supervisor::{Caller, ClientKind, Executor, Reply};

use super::session::Session;
use super::{Globals, tty};
use crate::redact::{SecretRecorder, Stored};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo labguard run 'nmap -sV -p 22,80 192.168.56.101'\n\n\
    Exit codes: 0 succeeded, 1 not approved, 2 blocked, 3 the tool failed, 4 limit or cancelled, 5 nothing could run safely")]
pub struct Args {
    /// The whole command, as one quoted argument
    command: String,
    /// A time limit below the profile's
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Run it on a terminal of its own, joined to this one. Three of Ctrl-] end it
    #[arg(long, conflicts_with = "json")]
    tty: bool,
    /// Let lab hosts connect to this port while it runs; may be repeated
    #[arg(long, value_name = "PORT", value_delimiter = ',')]
    listen: Vec<u16>,
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let terminal = args.tty.then(tty::window_size).transpose()?.map(|size| (InputSource::Person, size));
    let Args { command, timeout: timeout_seconds, listen, .. } = args;
    carry_out(&Task { command, timeout_seconds, listen, terminal, ..Task::default() }, globals)
}

/// Takes a task through the service or a guard in this process, shows how it goes, and gives the exit code.
pub fn carry_out(task: &Task, globals: &Globals) -> Result<u8> {
    let mut session = Session::new(globals.json)?;
    let client = globals.client();
    if let Some(client) = &client {
        session.console_command = client.console_command();
    }
    let run = |caller: &mut dyn Caller| match &client {
        Some(client) => client.run(task, ClientKind::Run).map(|call| call.follow(caller)),
        None => Executor::on_terminal(|| globals.lab()).and_then(|guard| {
            // Letting go of the sandboxes starts their teardown, which would compete with this process's exit.
            ManuallyDrop::new(guard).run(task, &Requester::for_current_process("run"), caller)
        }),
    };
    let follow = |caller: &mut dyn Caller| {
        let mut recorder = SecretRecorder::new(caller);
        let reply = run(&mut recorder);
        recorder
            .store(|| client.as_ref().map_or_else(|| Stored::open_local(&globals.state()?), Stored::open));
        reply
    };
    let reply = if task.terminal.is_some() {
        follow(&mut tty::Joined::new(&mut session))
    } else {
        follow(&mut session)
    };
    session.finish(&reply.unwrap_or_else(|error| Reply::error(&error)))
}
