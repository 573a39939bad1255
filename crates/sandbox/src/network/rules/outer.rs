//! The host-side table, which forwards frames between the sandbox interface and the lab's interface. It is
//! the boundary, since packet sockets skip every chain inside the sandbox.

use super::forwarding::ForwardingRules;
pub use super::forwarding::{FLOW_TABLE_FULL, HOST_UDP_PORTS, INBOUND_PEERS, PORT_CONFLICT};
use super::headers::{ARP, ARP_TARGET, IPV4, IpLayout};
use super::records::{self, AS_ARP, DENIED, NO_PORT};
use super::{inbound, outbound, permits};
use crate::network::interface_config::SandboxInterfaceConfig;
use labguard_netlink::nftables::{Field, Rule, Ruleset};
use labguard_netlink::route::VethEnd;

/// `veth` is the end of the pair that stays on the host.
pub fn build_ruleset(interface_config: &SandboxInterfaceConfig, veth: &VethEnd) -> Ruleset {
    let forwarding = ForwardingRules { interface_config, veth };
    let mut ruleset = Ruleset::default();
    permits::add_sets(&mut ruleset, interface_config);
    forwarding.add_sets(&mut ruleset);
    records::add_contact_sets(&mut ruleset, permits::get_ip_versions(interface_config));

    let arp = Rule::default()
        .match_equal(Field::EtherType, &ARP)
        .update_set(&[AS_ARP, ARP_TARGET, NO_PORT], &IPV4.name(DENIED));
    records::add_denials(&mut ruleset, IpLayout::match_ether_type, Some(arp), None);
    for error_chain in [FLOW_TABLE_FULL].into_iter().chain(interface_config.raw.then_some(PORT_CONFLICT)) {
        ruleset.add_counter(error_chain);
        ruleset.add_chain(error_chain, [Rule::default().count(error_chain).drop_packet()]);
    }
    forwarding.add_forwarding_chains(&mut ruleset);
    outbound::add_chains(&mut ruleset, &forwarding);
    inbound::add_chains(&mut ruleset, &forwarding);
    ruleset
}
