//! The hosts that the work found, each with its open ports and the actions that showed them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use labguard_display as display;

use super::scans::{self, Sighting};
use crate::evidence::Action;
use crate::redact::SecretMasker;

const MOST_LINKS: usize = 6;

#[derive(Default)]
pub struct Hosts(pub BTreeMap<IpAddr, Host>);

#[derive(Default)]
pub struct Host {
    pub names: BTreeSet<String>,
    /// Whether a scan showed it to be there, and not just that something was sent to it.
    pub has_answered: bool,
    pub actions: Links,
    pub ports: BTreeMap<(String, u16), Service>,
}

#[derive(Default)]
pub struct Service {
    pub name: String,
    pub version: String,
    pub actions: Links,
}

/// The first few actions, and how many more there are.
#[derive(Default)]
pub struct Links {
    pub first: Vec<u64>,
    pub more: usize,
    last: u64,
}

impl Links {
    pub fn add(&mut self, action: u64) {
        match std::mem::replace(&mut self.last, action) {
            last if last == action => {}
            _ if self.first.len() < MOST_LINKS => self.first.push(action),
            _ => self.more += 1,
        }
    }

    pub fn count(&self) -> usize {
        self.first.len() + self.more
    }
}

impl Hosts {
    /// A sweep names many addresses at which there is nothing, so only an action's one target counts.
    pub fn add_target(&mut self, action: &Action) {
        if let [span] = &action.reached()[..]
            && span.start() == span.end()
        {
            self.0.entry(*span.start()).or_default().actions.add(action.number());
        }
    }

    /// Takes in a text that the action printed or wrote. It counts only for hosts that the action really reached,
    /// so that printing an old or made-up scan finds nothing.
    pub fn add_findings(&mut self, action: &Action, text: &[u8], masker: &mut SecretMasker) {
        let reached = action.reached();
        if reached.is_empty() {
            return;
        }
        let mut safe = |text: &str| display::escape_line(&masker.mask(text)).into_owned();
        for Sighting { host, name, port } in scans::read(text) {
            if !reached.iter().any(|span| span.contains(&host)) {
                continue;
            }
            let host = self.0.entry(host).or_default();
            host.has_answered = true;
            host.actions.add(action.number());
            host.names.extend((!name.is_empty()).then(|| safe(&name)));
            let Some(port) = port else { continue };
            let service = host.ports.entry((port.protocol, port.number)).or_default();
            service.actions.add(action.number());
            // A plain scan only guesses the service from the port's number, so it does not replace a probe's result.
            if !port.version.is_empty() || service.name.is_empty() {
                (service.name, service.version) = (safe(&port.service), safe(&port.version));
            }
        }
    }

    pub fn open_ports(&self) -> usize {
        self.0.values().map(|host| host.ports.len()).sum()
    }
}
