//! Detects when the route to the lab changes, before a run or during one.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ipnet::IpNet;
use labguard_netlink::route::{self, LinkEvents};
use labguard_netlink::{Socket, ipsec};
use labguard_policy::reach::NetworkScope;
use nix::errno::Errno;

use super::link::LabInterface;

/// A cached [`LabInterface`], with the netlink subscriptions that detect when it is stale.
pub struct CachedLabInterface {
    lab: LabInterface,
    host_addresses: Vec<(u32, IpNet)>,
    changes: Socket,
    ipsec_changes: Option<Socket>,
    query_socket: Socket,
}

impl CachedLabInterface {
    pub fn find(reach: &NetworkScope) -> Result<Self> {
        let (changes, ipsec_changes, query_socket) =
            (route::subscribe_to_changes()?, ipsec::subscribe_to_changes()?, route::open()?);
        let (lab, host_addresses) = (LabInterface::find(reach)?, route::list_addresses(&query_socket)?);
        Ok(Self { lab, host_addresses, changes, ipsec_changes, query_socket })
    }

    /// The host's addresses, unless they may have changed.
    pub fn get_host_addresses(&self) -> Option<&[(u32, IpNet)]> {
        self.changes.is_queue_empty().then_some(&self.host_addresses)
    }

    /// What [`LabInterface::find`] would return now, unless something that it depends on has changed since.
    pub fn get_if_unchanged(&self, reach: &NetworkScope) -> Option<&LabInterface> {
        let link = &self.lab.link;
        // Interfaces are not watched, since each sandbox adds one.
        (self.lab.reach == *reach
            && self.changes.is_queue_empty()
            && self.ipsec_changes.iter().all(Socket::is_queue_empty)
            && route::get_link(&self.query_socket, link.index).is_ok_and(|now| now == *link))
        .then_some(&self.lab)
    }
}

/// Monitors the lab's interface for the duration of one run.
pub struct InterfaceMonitor {
    events: LinkEvents,
    started: Instant,
}

impl InterfaceMonitor {
    /// A shorter run skips the second route check, which would be a large part of its duration.
    const ROUTE_CHECK_DELAY: Duration = Duration::from_millis(50);

    pub fn start() -> Result<Self> {
        Ok(Self {
            events: LinkEvents::subscribe().context("cannot watch this machine's links")?,
            started: Instant::now(),
        })
    }

    pub fn has_just_started(&self) -> bool {
        self.started.elapsed() < Self::ROUTE_CHECK_DELAY
    }

    /// Describes any change to the interface of `lab` after which the sandbox interface no longer matches the
    /// host's routing.
    pub fn detect_change(&self, routing: &Socket, lab: &LabInterface) -> Result<Option<String>> {
        let before = &lab.link;
        let about_link = |what: &str| Ok(Some(format!("the lab interface {} {what}", before.name)));
        let now = match route::get_link(routing, before.index) {
            Err(Errno::ENODEV) => return about_link("went away"),
            link => link.context("cannot look at the lab interface")?,
        };
        if !now.is_up
            || now.carrier_changes != before.carrier_changes
            || self.events.went_down(before.index)?
        {
            return about_link("went down");
        }
        if (&now.name, now.mac, now.mtu) != (&before.name, before.mac, before.mtu) {
            return about_link("changed its name, hardware address or MTU");
        }
        if self.has_just_started() {
            return Ok(None);
        }
        let host_addresses =
            route::list_addresses(routing).context("cannot list this machine's addresses")?;
        let is_kept = |own: &&IpNet| host_addresses.iter().any(|(_, kept)| kept.addr() == own.addr());
        if let Some(lost) = lab.own.iter().find(|own| !is_kept(own)) {
            return about_link(&format!("lost its address {}", lost.addr()));
        }
        Ok(match LabInterface::find_unprivileged(&lab.reach) {
            Err(refusal) => Some(format!("the way to the lab changed ({refusal:#})")),
            Ok(now) if now.paths != lab.paths || now.targets.intersection(&lab.targets) != lab.targets => {
                Some(format!("the route to the lab changed, to {}", now.describe()))
            }
            Ok(_) => None,
        })
    }
}
