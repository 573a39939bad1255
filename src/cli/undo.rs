//! `labguard undo`

use anyhow::Result;
use labguard_audit::Requester;
use labguard_display as display;
use labguard_policy::task::UndoTask;
use labguard_supervisor::{Executor, Reply};

use super::Globals;
use super::output::{self, remark, say};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  labguard undo 7\n\n\
    Exit codes: 0 everything was put back, 3 something was left as it is, 5 nothing could be done")]
pub struct Args {
    /// The action's number, as `labguard log` gives it
    #[arg(value_name = "N")]
    action: u64,
    /// Also put back files that another action, running at the same time, may have changed
    #[arg(long)]
    shared: bool,
    /// Also revert files that may hold content which cannot be put back; their present content is stored first
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let task = UndoTask { action: args.action, takes_shared: args.shared, is_forced: args.force };
    let reply = match globals.client() {
        Some(client) => client.undo(task)?,
        None => Executor::for_undo(globals.lab()?)?.undo(task, &Requester::for_current_process("undo"))?,
    };
    if globals.json {
        output::json(&reply)?;
    } else {
        tell(&reply, args.action)?;
    }
    Ok(reply.get_process_exit_code())
}

fn tell(reply: &Reply, undone: u64) -> Result<()> {
    for change in &reply.changed {
        let verb = if change.after.is_some() { "Put back" } else { "Removed" };
        say!("{verb} {}", display::escape_line(&change.path));
    }
    for conflict in &reply.conflicts {
        say!("Left {}: {}", display::escape_line(&conflict.path), display::escape_line(&conflict.reason));
    }
    for sentence in reply.format_notes() {
        remark(&format!("labguard: {sentence}"));
    }
    match reply.action {
        Some(number) if !reply.changed.is_empty() => {
            say!("This was action {number}; `labguard undo {number}` takes it back.")
        }
        _ if reply.get_process_exit_code() == 0 => say!("Action {undone} left nothing to put back."),
        _ => {}
    }
    Ok(())
}
