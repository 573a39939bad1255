//! `labguard serve`

use anyhow::{Context, Result};
use labguard_sandbox::Delegation;
use labguard_supervisor::{ApprovalMode, LabContext, Listener, Roles, ScopeOwner, ServiceConfig, serve};
use labguard_sys::Account;

use super::Globals;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sudo labguard serve --socket lab.sock\n\nAn edit to the scope counts from the next request; under systemd, from a reload. Without groups, it serves the user who starts it."
)]
pub struct Args {
    /// The group whose members may ask, and so may not approve
    #[arg(long, value_name = "GROUP", requires = "approve_group")]
    ask_group: Option<String>,
    /// The group whose members may approve
    #[arg(long, value_name = "GROUP", requires = "ask_group")]
    approve_group: Option<String>,
    /// Give each run a cgroup beneath this process's own, which must be delegated to it
    #[arg(long)]
    cgroups: bool,
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let passed = Listener::from_systemd()?;
    let (roles, scope_owner) = match args.ask_group.zip(args.approve_group) {
        Some((ask, approve)) => (Roles::from_group_names(&ask, &approve)?, ScopeOwner::System),
        None => (Roles::SingleUser(Account::invoking().uid), ScopeOwner::User),
    };
    let mut lab = LabContext::open(&globals.scope, globals.state.as_deref(), scope_owner)?;
    lab.drop_unneeded_privileges()?;
    lab.cgroups = args.cgroups.then(Delegation::claim).transpose()?;
    let listener = match passed {
        Some(listener) => listener,
        None => Listener::bind(
            globals.socket.as_deref().context("name the socket to listen on with --socket")?,
            scope_owner == ScopeOwner::System,
        )?,
    };
    serve(
        lab,
        listener,
        ServiceConfig { roles, approval_mode: ApprovalMode::Console, parent_liveness_socket: None },
    )?;
    Ok(0)
}
