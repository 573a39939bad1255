//! `labguard lab`: the practice lab's parts, for the demo, `doctor`, tests and benchmarks.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::{io, process};

use anyhow::Result;
use labguard_display as display;
use labguard_sandbox::practice::PracticeHost;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpgrp, setpgid, tcgetpgrp, tcsetpgrp};

use super::Globals;
use super::output::{self, remark, say};
use crate::practice::{self, probe::Probe};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  labguard lab exec -- ping -c 1 192.168.56.101")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a program, unconfined, in a new practice lab
    Exec {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        argv: Vec<OsString>,
    },
    /// Inside the lab: how many IP packets a host has received
    Packets {
        #[arg(value_parser = ["target", "outside"])]
        host: String,
    },
    /// Inside a sandbox: run a program, and print as JSON which files it looked for
    Trace {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        argv: Vec<OsString>,
    },
    /// Try one thing, and say whether it worked
    #[command(subcommand)]
    Probe(Probe),
}

/// Runs a program in a new lab, and gives its exit code.
pub fn visit(program: &mut process::Command) -> Result<u8> {
    // Whoever is root in there is root in their own right.
    program.env_remove("SUDO_UID").env_remove("SUDO_GID").env_remove("LABGUARD_SOCKET");
    // A shell hands the terminal back to its first process group as it ends, so that must be one in the lab.
    let has_terminal = tcgetpgrp(io::stdin()) == Ok(getpgrp());
    let code = practice::enter(|| {
        if has_terminal && setpgid(Pid::this(), Pid::this()).is_ok() {
            take_terminal();
        }
        let error = program.exec();
        output::failure(
            &anyhow::Error::from(error).context(format!("cannot start {}", program.get_program().display())),
            false,
        )
    });
    has_terminal.then(take_terminal);
    code
}

fn take_terminal() {
    let stop = SigSet::from(Signal::SIGTTOU);
    let _ = stop.thread_block().and_then(|()| tcsetpgrp(io::stdin(), getpgrp())).and(stop.thread_unblock());
}

pub fn run(args: Args, _: &Globals) -> Result<u8> {
    match args.command {
        Command::Exec { argv } => return visit(process::Command::new(&argv[0]).args(&argv[1..])),
        Command::Packets { host } => {
            let host = if host == "target" { PracticeHost::Target } else { PracticeHost::Outside };
            say!("{}", host.read_packet_count()?)
        }
        Command::Trace { argv } => {
            let (code, trace) = crate::trace::follow(&argv)?;
            output::json(&trace)?;
            return Ok(code);
        }
        Command::Probe(probe) => match probe.attempt() {
            Ok(found) => say!("{}", display::escape_block(&found)),
            Err(error) => {
                remark(&format!("probe: {error:#}"));
                return Ok(1);
            }
        },
    }
    Ok(0)
}
