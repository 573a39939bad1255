//! Reads the destinations of the packets that the host-side rules forwarded.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use labguard_netlink::Socket;
use labguard_netlink::nftables::Table;
use labguard_policy::reach::{AddressSet, Ports};
use serde::{Deserialize, Serialize};

use super::rules::headers::{IpLayout, TCP, UDP};
use super::rules::records::{self, ARP_PROTOCOL, REPLY_PROTOCOL};

/// What was sent to one host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Traffic {
    tcp: Ports,
    udp: Ports,
    /// The numbers of the protocols that have no ports.
    others: BTreeSet<u8>,
}

/// The addresses to which the kernel forwarded a run's packets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contacted {
    hosts: BTreeMap<IpAddr, Traffic>,
    /// There were too many ports to keep for each host, so later ones were pooled and rounded outwards to 256.
    pub are_ports_rounded: bool,
    /// There were too many addresses to keep, so some are missing.
    pub is_incomplete: bool,
}

impl Contacted {
    /// Lines such as `192.168.56.101-192.168.56.110 tcp 22,80 icmp`. Adjacent hosts with the same traffic
    /// share a line.
    pub fn lines(&self) -> Vec<String> {
        let mut by_traffic = BTreeMap::<_, AddressSet>::new();
        for (host, traffic) in &self.hosts {
            by_traffic.entry(traffic.format_protocols()).or_default().insert(&(*host..=*host));
        }
        let spans = by_traffic
            .iter()
            .flat_map(|(traffic, hosts)| hosts.spans().map(move |span| (span.into_inner(), traffic)));
        let line = |((first, last), traffic)| match first == last {
            true => format!("{first} {traffic}"),
            false => format!("{first}-{last} {traffic}"),
        };
        spans.collect::<BTreeSet<_>>().into_iter().map(line).collect()
    }

    pub fn merge(&mut self, other: Self) {
        for (host, traffic) in other.hosts {
            let known = self.hosts.entry(host).or_default();
            known.add(TCP, &traffic.tcp);
            known.add(UDP, &traffic.udp);
            known.others.extend(traffic.others);
        }
        self.are_ports_rounded |= other.are_ports_rounded;
        self.is_incomplete |= other.is_incomplete;
    }

    pub(super) fn read<'a>(
        socket: &Socket,
        table: &Table,
        versions: impl Iterator<Item = &'a IpLayout>,
    ) -> nix::Result<Self> {
        let mut contacted = Self::default();
        let mut pooled = Vec::new();
        for version in versions {
            for (protocol, host, port) in
                records::read_endpoints(socket, table, &version.name(records::SERVICES))?
            {
                contacted.hosts.entry(host).or_default().add(protocol, &Ports::from_iter([port]));
            }
            let hosts = records::read_endpoints(socket, table, &version.name(records::HOSTS))?;
            contacted.is_incomplete |= hosts.len() >= records::MAX_HOSTS as usize;
            pooled.extend(hosts);
        }
        contacted.are_ports_rounded = pooled.iter().any(|(protocol, ..)| [TCP, UDP].contains(protocol));
        let mut bands = BTreeMap::<_, Ports>::new();
        if contacted.are_ports_rounded {
            for (protocol, first) in records::read_ports(socket, table, records::PORT_BANDS)? {
                bands.entry(protocol).or_default().insert(first..=first | 0xff);
            }
        }
        for (protocol, host, _) in pooled {
            contacted
                .hosts
                .entry(host)
                .or_default()
                .add(protocol, bands.get(&protocol).unwrap_or(&Ports::default()));
        }
        Ok(contacted)
    }
}

impl Traffic {
    fn add(&mut self, protocol: u8, ports: &Ports) {
        let known = match protocol {
            TCP => &mut self.tcp,
            UDP => &mut self.udp,
            other => {
                self.others.insert(other);
                return;
            }
        };
        for range in ports.ranges() {
            known.insert(range.clone());
        }
    }

    fn format_protocols(&self) -> String {
        let with_ports =
            [("tcp", &self.tcp), ("udp", &self.udp)].into_iter().filter(|(_, ports)| !ports.is_empty());
        let others = self.others.iter().filter_map(|protocol| match *protocol {
            ARP_PROTOCOL => None,
            REPLY_PROTOCOL => Some("replies".to_owned()),
            _ => Some("icmp".to_owned()),
        });
        let words: Vec<_> =
            with_ports.map(|(name, ports)| format!("{name} {}", format_ports(ports))).chain(others).collect();
        // All on-link traffic starts with address resolution, so `arp` is listed only if nothing followed.
        if words.is_empty() { "arp".to_owned() } else { words.join(" ") }
    }
}

/// A long, scattered list, such as a scanner's thousand usual ports, is summarised by its bounds and its port
/// count.
fn format_ports(ports: &Ports) -> String {
    const MAX_RANGES: usize = 24;
    match (ports.ranges().next(), ports.ranges().last()) {
        (Some(first), Some(last)) if ports.ranges().count() > MAX_RANGES => {
            format!("{}-{} ({} of them)", first.start(), last.end(), ports.iter().count())
        }
        _ => ports.clone().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_contacted(host: u8, protocol: u8, ports: impl IntoIterator<Item = u16>) -> Contacted {
        let mut contacted = Contacted::default();
        contacted
            .hosts
            .entry([10, 1, 0, host].into())
            .or_default()
            .add(protocol, &ports.into_iter().collect());
        contacted
    }

    #[test]
    fn a_sweep_and_a_scan_take_a_few_lines() {
        let mut all = Contacted::default();
        let scans = (10..=20).map(|host| create_contacted(host, TCP, (1..2000).step_by(2)));
        let sweep = (1..=254).map(|host| create_contacted(host, ARP_PROTOCOL, []));
        for part in sweep.chain(scans).chain([
            create_contacted(101, TCP, [22, 80, 81]),
            create_contacted(101, UDP, [53]),
            create_contacted(101, 1, []),
        ]) {
            all.merge(part);
        }
        assert_eq!(
            all.lines(),
            [
                "10.1.0.1-10.1.0.9 arp",
                "10.1.0.10-10.1.0.20 tcp 1-1999 (1000 of them)",
                "10.1.0.21-10.1.0.100 arp",
                "10.1.0.101 tcp 22,80-81 udp 53 icmp",
                "10.1.0.102-10.1.0.254 arp"
            ]
        );
    }
}
