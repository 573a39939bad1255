//! What each subcommand opens while it is still root, and what it keeps afterwards.

use anyhow::Result;
use labguard_audit::StateDirectory;
use labguard_audit::delegate::DelegatedReader;
use labguard_sys::Account;
use labguard_sys::privilege::{CapabilityProfile, drop_privileges};

use super::Command;
use super::globals::Globals;
use crate::client::Client;

/// None for the parts of the practice lab, which run programs unconfined in namespaces of their own.
fn need(command: &Command, globals: &Globals) -> Option<CapabilityProfile> {
    // There is no catch-all here, so that a new subcommand has to choose.
    Some(match command {
        Command::Lab(_) => return None,
        Command::Demo(args) if args.is_in_practice_lab() && Account::get_sudo_invoker().is_none() => {
            return None;
        }
        Command::Demo(_) => CapabilityProfile::PracticeLab,
        Command::Doctor(_) => CapabilityProfile::ExecutorInChildren,
        Command::Serve(_) => CapabilityProfile::Executor,
        Command::Profile(args) if args.runs_a_tool() => CapabilityProfile::Executor,
        // It acts as the work folder's owner, as a guard does.
        Command::Undo(_) if globals.socket.is_none() => CapabilityProfile::Executor,
        // `mcp` and `agent` give the rest up as soon as they have forked off their service.
        Command::Run(_) | Command::Shell(_) | Command::Mcp(_) | Command::Agent(_)
            if globals.socket.is_none() =>
        {
            CapabilityProfile::Executor
        }
        Command::Run(_)
        | Command::Mcp(_)
        | Command::Agent(_)
        | Command::Approve(_)
        | Command::Canary(_)
        | Command::Check(_)
        | Command::Confirm(_)
        | Command::Init(_)
        | Command::Log(_)
        | Command::Profile(_)
        | Command::Redact(_)
        | Command::Report(_)
        | Command::Seal(_)
        | Command::Shell(_)
        | Command::Resume(_)
        | Command::Stop(_)
        | Command::Triage(_)
        | Command::Undo(_)
        | Command::Verify(_) => CapabilityProfile::Unprivileged,
    })
}

/// Becomes the person behind sudo, with no capability that the subcommand does not need.
pub fn give_up(command: &Command, globals: &mut Globals) -> Result<()> {
    let Some(need) = need(command, globals) else { return Ok(()) };
    let mut account = Account::invoking();
    if Account::effective().uid.is_root() {
        let owner = globals
            .state
            .as_ref()
            .and_then(|state| state.metadata().ok())
            .map(|found| Account::from_file_owner(&found));
        match (command, globals.state.as_deref().zip(owner).filter(|(_, owner)| owner.uid != account.uid)) {
            (Command::Log(args), Some((_, owner))) if args.writes() => account = owner,
            (Command::Stop(_) | Command::Resume(_), Some((_, owner))) if globals.socket.is_none() => {
                account = owner
            }
            (
                Command::Log(_) | Command::Verify(_) | Command::Seal(_) | Command::Report(_),
                Some((state, _)),
            ) => {
                globals.foreign_state = Some(StateDirectory::for_other_account(state)?);
            }
            (
                Command::Approve(_)
                | Command::Stop(_)
                | Command::Resume(_)
                | Command::Run(_)
                | Command::Shell(_)
                | Command::Check(_)
                | Command::Undo(_),
                _,
            ) => {
                globals.connected = globals.socket.as_deref().map(Client::connected_now);
            }
            _ => {}
        }
        if let Command::Seal(_) = command {
            for _ in 0..super::seal::MAX_DIRECTORY_COUNT {
                globals.directory_readers.push(DelegatedReader::for_work_directory()?.into());
            }
        }
    }
    drop_privileges(account, need)
}
