//! For the picture of the lab: where packets went, and where the kernel kept them from going.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;

use labguard_display as display;
use serde_json::{Value, json};

use crate::evidence::Action;

const MOST_DRAWN: usize = 4;
const MOST_SERVICES: usize = 12;

#[derive(Default)]
struct Host {
    services: BTreeSet<String>,
    runs: u64,
    /// Higher for a host that was met later.
    last_met: u64,
}

#[derive(Default)]
struct Tally {
    hosts: HashMap<String, Host>,
    runs: u64,
}

impl Tally {
    /// Counts one run, given as (address, service).
    fn add_run(&mut self, traffic: impl Iterator<Item = (String, String)>) {
        self.runs += 1;
        for (address, service) in traffic {
            let host = self.hosts.entry(address).or_default();
            host.runs += u64::from(host.last_met != self.runs);
            host.last_met = self.runs;
            if host.services.len() < MOST_SERVICES {
                host.services.insert(service);
            }
        }
    }

    /// The hosts that were met last, in an order that stays put from run to run.
    fn latest(&self) -> Value {
        let mut hosts: Vec<_> = self.hosts.iter().collect();
        hosts.sort_unstable_by_key(|(address, host)| (std::cmp::Reverse(host.last_met), *address));
        let drawn = BTreeMap::from_iter(hosts.into_iter().take(MOST_DRAWN)).into_iter().map(|(address, host)| {
            let services = Vec::from_iter(host.services.iter().map(String::as_str)).join(", ");
            json!({ "address": display::escape_line(address), "services": display::escape_line(&services), "runs": host.runs })
        });
        json!({ "hosts": Vec::from_iter(drawn), "more": self.hosts.len().saturating_sub(MOST_DRAWN) })
    }
}

#[derive(Default)]
pub struct Hosts {
    reached: Tally,
    denied: Tally,
}

impl Hosts {
    pub fn add(&mut self, action: &Action) {
        // These read `192.168.56.101 tcp 22,80`. An address that was only asked for on the link had no host.
        let reached = action
            .contacted()
            .iter()
            .filter_map(|line| line.split_once(' '))
            .filter(|(_, traffic)| *traffic != "arp");
        self.reached.add_run(reached.map(|(address, traffic)| (address.to_owned(), traffic.to_owned())));
        // These read `tcp 203.0.113.45:80` or `icmp 203.0.113.45`.
        self.denied.add_run(action.denied().iter().filter_map(|line| {
            let (protocol, place) = line.split_once(' ')?;
            match place.parse::<SocketAddr>() {
                Ok(endpoint) => Some((endpoint.ip().to_string(), format!("{protocol} {}", endpoint.port()))),
                Err(_) => {
                    labguard_policy::reach::parse_span(place).map(|_| (place.to_owned(), protocol.to_owned()))
                }
            }
        }));
    }

    /// The reached hosts and the denied ones.
    pub fn latest(&self) -> (Value, Value) {
        (self.reached.latest(), self.denied.latest())
    }
}
