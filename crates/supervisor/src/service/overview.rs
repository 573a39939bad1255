//! The summary of the lab that a console shows.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use labguard_display as display;
use labguard_policy::Scope;
use labguard_policy::reach::format_network;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overview {
    /// The name of the directory that contains the scope.
    name: String,
    networks: Vec<String>,
    pub hosts: BTreeMap<String, IpAddr>,
    valid_until: Option<String>,
    /// Why the scope's hours currently block every command.
    closed: Option<String>,
}

impl Overview {
    pub fn from_scope(scope: &Scope) -> Self {
        let directory = scope.path.parent().and_then(|directory| directory.file_name()).unwrap_or_default();
        Self {
            name: display::escape_line(&directory.to_string_lossy()).into_owned(),
            networks: scope.reach.networks.iter().map(format_network).collect(),
            hosts: scope.hosts.clone(),
            valid_until: scope.hours.until.map(|until| until.to_string()),
            closed: scope.hours.get_inactive_reason(Timestamp::now()),
        }
    }
}
