//! Reads the packets that the rules denied.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use labguard_netlink::Socket;
use labguard_netlink::nftables::Table;
use serde::{Deserialize, Serialize};

use super::rules::headers::{IPV4, IPV6, TCP, UDP, VERSIONS};
use super::rules::records::{self, ARP_PROTOCOL, DENIED, DENY};

/// What the kernel kept a tool from sending.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denials {
    pub packets: u64,
    /// For example `tcp 203.0.113.45:80`. After the first few hundred, packets are only counted.
    pub attempts: BTreeSet<String>,
}

impl Denials {
    pub fn merge(&mut self, other: Self) {
        self.packets += other.packets;
        self.attempts.extend(other.attempts);
    }

    pub(super) fn read(socket: &Socket, table: &Table) -> nix::Result<Self> {
        let packets = table.read_counter(socket, DENY)?;
        let mut attempts = BTreeSet::new();
        if packets > 0 {
            for version in VERSIONS {
                attempts.extend(
                    records::read_endpoints(socket, table, &version.name(DENIED))?.into_iter().map(describe),
                );
            }
            if attempts.is_empty() {
                attempts.insert("frames that are not plain IP or ARP".to_owned());
            }
        }
        Ok(Self { packets, attempts })
    }
}

fn describe((protocol, address, port): (u8, IpAddr, u16)) -> String {
    let endpoint = SocketAddr::new(address, port);
    match protocol {
        TCP => format!("tcp {endpoint}"),
        UDP => format!("udp {endpoint}"),
        ARP_PROTOCOL => format!("arp {address}"),
        icmp if icmp == IPV4.icmp || icmp == IPV6.icmp => format!("icmp {address}"),
        other => format!("protocol-{other} {address}"),
    }
}
