//! `labguard shell`

use anyhow::Result;
use labguard_policy::task::{InputSource, Task};

use super::{Globals, run, tty};

/// The sandbox writes this start-up file, which sets the prompt, history and completion.
const BASH: &str = "exec bash --rcfile /labguard/bashrc -i";

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sudo labguard shell --listen 4444\n\nThe scope must have \"shell\": true."
)]
pub struct Args {
    /// Let lab hosts connect to this port meanwhile; may be repeated
    #[arg(long, value_name = "PORT", value_delimiter = ',')]
    listen: Vec<u16>,
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let has_shell = match &globals.socket {
        // The service answers for itself, and this process may have just one connection to it.
        Some(_) => true,
        None => globals.lab()?.policy.scope.shell,
    };
    anyhow::ensure!(has_shell, "labguard shell needs \"shell\": true in {}", globals.scope.display());
    let terminal = Some((InputSource::Person, tty::window_size()?));
    run::carry_out(&Task { command: BASH.into(), listen: args.listen, terminal, ..Task::default() }, globals)
}
