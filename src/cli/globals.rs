//! The options that every subcommand takes, and the things that they name.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use labguard_audit::StateDirectory;
use labguard_audit::delegate::DelegatedReader;
use labguard_policy::Scope;
use labguard_supervisor::{ApprovalMode, LabContext, ScopeOwner};
use labguard_sys::Account;
use labguard_sys::privilege::{CapabilityProfile, drop_privileges};

use crate::client::{Client, Place};

const USUAL_SCOPE: &str = "scope.json";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// The scope file
    #[arg(long, global = true, value_name = "FILE", env = "LABGUARD_SCOPE", default_value = USUAL_SCOPE)]
    pub scope: PathBuf,
    /// The folder for the log and key [default: one per lab under $XDG_STATE_HOME/labguard]
    #[arg(long, global = true, value_name = "DIR", env = "LABGUARD_STATE")]
    pub state: Option<PathBuf>,
    /// The socket of a labguard service [default: act in this process]
    #[arg(long, global = true, value_name = "PATH", env = "LABGUARD_SOCKET")]
    pub socket: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// `--state`, opened beforehand because it belongs to another account.
    #[arg(skip)]
    pub foreign_state: Option<StateDirectory>,
    /// Each reads one directory of a seal as its owner, for a process that began as root.
    #[arg(skip)]
    pub directory_readers: Vec<Arc<DelegatedReader>>,
    /// `--socket`, opened before root was given up.
    #[arg(skip)]
    pub connected: Option<Client>,
}

impl Globals {
    pub fn lab(&self) -> Result<LabContext> {
        LabContext::open(&self.scope, self.state.as_deref(), ScopeOwner::User)
    }

    /// The state folder, for commands that need no more of the scope than where it is.
    pub fn state(&self) -> Result<StateDirectory> {
        match (&self.foreign_state, &self.state) {
            (Some(foreign), _) => Ok(foreign.clone()),
            (None, Some(path)) => StateDirectory::from_path(path),
            (None, None) => StateDirectory::for_lab(&Scope::canonicalize_path(&self.scope)?),
        }
    }

    /// The scope that goes with a state folder. Where only `--state` was given, the scope in the current
    /// folder may be another lab's, whose files and client must not end up in this one's evidence.
    pub fn scope_of(&self, state: &StateDirectory) -> Result<Scope> {
        let is_guess = self.state.is_some() && self.scope.as_os_str() == USUAL_SCOPE;
        let recorded =
            state.read_scope_path().filter(|path| is_guess && !path.try_exists().is_ok_and(|exists| !exists));
        Scope::load(recorded.as_ref().unwrap_or(&self.scope))
    }

    /// A client of the service at `--socket`, if there is one.
    pub fn client(&self) -> Option<Client> {
        self.connected.clone().or_else(|| self.socket.as_deref().map(Client::at))
    }

    /// Where an operator's command finds the lab. The scope need not load.
    pub fn place(&self) -> Result<Place> {
        let scope = Scope::canonicalize_path(&self.scope);
        Ok(match (self.client(), &self.state) {
            (Some(client), _) => Place::Service(client),
            (None, Some(_)) => Place::Own { states: vec![self.state()?], scope: scope.ok() },
            // An MCP client may have started its server without this terminal's XDG_STATE_HOME.
            (None, None) => scope.and_then(|scope| {
                Ok(Place::Own { states: StateDirectory::get_default_candidates(&scope)?, scope: Some(scope) })
            })?,
        })
    }

    /// A client of the service at `--socket`, or else of one forked off for this process, which then
    /// has no privilege left. Call it before any thread starts.
    pub fn connect(&self, asking: ApprovalMode) -> Result<Client> {
        let client = self.client().map_or_else(|| Client::private(&self.lab()?, asking), Ok)?;
        drop_privileges(Account::effective(), CapabilityProfile::Unprivileged)?;
        Ok(client)
    }
}
