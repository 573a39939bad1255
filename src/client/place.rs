//! Where an operator finds a lab: behind one service's socket, or in this account's own state folders.

use std::path::PathBuf;

use anyhow::Result;
use labguard_audit::{Log, StateDirectory};
use labguard_supervisor::{Request, list_private_sockets};
use labguard_sys::Account;

use super::Client;

pub enum Place {
    Service(Client),
    /// Each `labguard mcp` without `--socket` has a service of its own, with its socket in one of `states`.
    Own {
        states: Vec<StateDirectory>,
        scope: Option<PathBuf>,
    },
}

impl Place {
    pub fn client(&self) -> Option<&Client> {
        match self {
            Self::Service(client) => Some(client),
            Self::Own { .. } => None,
        }
    }

    pub fn states(&self) -> &[StateDirectory] {
        match self {
            Self::Service(_) => &[],
            Self::Own { states, .. } => states,
        }
    }

    pub fn private_sockets(&self) -> Vec<PathBuf> {
        self.states().iter().flat_map(list_private_sockets).collect()
    }

    /// `how` follows the account's name in the log. A service names the way by itself.
    pub fn stop(&self, how: &str) -> Result<()> {
        if let Self::Service(client) = self {
            return client.switch(&Request::Stop);
        }
        let by = format!("{} {how}", Account::invoking().name());
        // Everything is stopped before the first note, which may have to wait for the log's lock.
        let states =
            self.states().iter().enumerate().filter(|(index, state)| *index == 0 || state.has_file("."));
        let stopped: Vec<_> =
            states.map(|(_, state)| (state, labguard_audit::stop::stop(state, &by))).collect();
        for (state, note) in stopped {
            if let Some(note) = note? {
                let logged = Log::open(state).and_then(|mut log| log.append_note(note));
                logged.map_err(|error| error.context("the lab is stopped, but that could not be logged"))?;
            }
        }
        Ok(())
    }

    pub fn resume(&self, how: &str) -> Result<()> {
        if let Self::Service(client) = self {
            return client.switch(&Request::Resume);
        }
        let by = format!("{} {how}", Account::invoking().name());
        self.states().iter().try_for_each(|state| {
            labguard_audit::stop::resume(state, &by, |note| Log::open(state)?.append_note(note))
        })
    }
}
