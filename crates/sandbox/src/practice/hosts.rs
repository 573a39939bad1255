//! The practice lab's hosts and interfaces.

use std::fs::{self, File};
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ipnet::IpNet;
use labguard_netlink::nftables::{self, Field, Hook, NETDEV, Policy, Rule, Ruleset, Table};
use labguard_netlink::route::{self, LOOPBACK, NextHop, VethEnd};
use labguard_sys::sysctl;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};

const NAMESPACE_DIRECTORY: &str = "/run/netns";
const OWN_NAMESPACE: &str = "/proc/thread-self/ns/net";
const COUNTER: &str = "received";
const HOST_INTERFACE_INDEX: u32 = 20;

#[derive(Clone, Copy)]
pub enum PracticeHost {
    /// The practice target, which is in scope.
    Target,
    /// Represents every out-of-scope network.
    Outside,
}

struct HostConfig {
    name: &'static str,
    link: &'static str,
    index: u32,
    /// The local addresses on this interface, IPv4 then IPv6.
    own: [&'static str; 2],
    /// The practice host's addresses. The first two are on-link, IPv4 then IPv6.
    addresses: &'static [&'static str],
}

impl PracticeHost {
    fn get_config(self) -> HostConfig {
        match self {
            Self::Target => HostConfig {
                name: "target",
                link: "lab0",
                index: 11,
                own: ["192.168.56.1/24", "fd56::1/64"],
                addresses: &["192.168.56.101/24", "fd56::101/64", "192.168.56.102/24"],
            },
            Self::Outside => HostConfig {
                name: "outside",
                link: "wan0",
                index: 12,
                own: ["10.0.2.15/24", "fd02::15/64"],
                addresses: &["10.0.2.2/24", "fd02::2/64", "203.0.113.45/32", "2001:db8::45/128"],
            },
        }
    }

    /// How many IP packets the host has received, not counting IPv6 neighbour discovery and multicast
    /// listener messages.
    pub fn read_packet_count(self) -> Result<u64> {
        self.run_in_namespace(|| Ok(get_table().read_counter(&nftables::open()?, COUNTER)?))
    }

    pub fn addresses(self) -> Result<Vec<IpAddr>> {
        Ok(parse_usable_addresses(self.get_config().addresses)?.iter().map(IpNet::addr).collect())
    }

    fn get_namespace_path(self) -> PathBuf {
        Path::new(NAMESPACE_DIRECTORY).join(self.get_config().name)
    }

    /// Runs `operation` in the practice host's network namespace.
    pub fn run_in_namespace<T>(self, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        let original_namespace = File::open(OWN_NAMESPACE)?;
        setns(
            File::open(self.get_namespace_path()).context("this is not the practice lab")?,
            CloneFlags::CLONE_NEWNET,
        )?;
        let result = operation();
        setns(original_namespace, CloneFlags::CLONE_NEWNET)?;
        result
    }
}

fn get_table() -> Table {
    Table { family: NETDEV, name: "practice".into() }
}

/// The addresses that this kernel can use.
fn parse_usable_addresses(addresses: &[&str]) -> Result<Vec<IpNet>> {
    let has_ipv6 = sysctl::has_ipv6();
    Ok(addresses
        .iter()
        .filter(|text| has_ipv6 || !text.contains(':'))
        .map(|text| text.parse())
        .collect::<Result<_, _>>()?)
}

pub(super) fn build() -> Result<()> {
    fs::create_dir(NAMESPACE_DIRECTORY)?;
    for host in [PracticeHost::Target, PracticeHost::Outside] {
        add_host(host).with_context(|| host.get_config().name)?;
    }
    let HostConfig { index, addresses, .. } = PracticeHost::Outside.get_config();
    let default = |gateway: IpNet| {
        let hop = NextHop { link: index, gateway: Some(gateway.addr()), ..NextHop::default() };
        route::add_route(IpNet::new_assert(gateway.addr(), 0).trunc(), &hop, 100)
    };
    route::open()?
        .apply_changes(&parse_usable_addresses(&addresses[..2])?.into_iter().map(default).collect::<Vec<_>>())
        .context("default routes")
}

fn add_host(host: PracticeHost) -> Result<()> {
    let HostConfig { link, index, own, addresses, .. } = host.get_config();
    let original_namespace = File::open(OWN_NAMESPACE)?;
    File::create(host.get_namespace_path())?;
    unshare(CloneFlags::CLONE_NEWNET)?;
    mount(Some(OWN_NAMESPACE), &host.get_namespace_path(), None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
    setns(original_namespace, CloneFlags::CLONE_NEWNET)?;

    let local_end = VethEnd { index, name: link, mac: None, mtu: 1500, arp: true };
    let peer_end = VethEnd { index: HOST_INTERFACE_INDEX, name: "eth0", ..local_end };
    route::open()?
        .apply_changes(&[route::add_veth(
            &local_end,
            &peer_end,
            File::open(host.get_namespace_path())?.as_fd(),
        )])
        .context("veth")?;
    configure_interface(&local_end, &own)?;
    host.run_in_namespace(|| {
        count_packets(peer_end.name).context("nftables")?;
        configure_interface(&peer_end, addresses)
    })?;
    Ok(route::wait_until_operational(&route::open()?, index)?)
}

fn configure_interface(link: &VethEnd, addresses: &[&str]) -> Result<()> {
    // Duplicate address detection would delay the link-local address by a second or two. A browser in the lab
    // treats that as a network change, and aborts its pending requests.
    if sysctl::has_ipv6() {
        sysctl::set(&format!("ipv6/conf/{}/accept_dad", link.name), "0")?;
    }
    let mut changes = vec![route::bring_up(LOOPBACK), route::bring_up(link.index)];
    changes.extend(
        parse_usable_addresses(addresses)?.into_iter().map(|address| route::add_address(link.index, address)),
    );
    Ok(route::open()?.apply_changes(&changes)?)
}

fn count_packets(link: &str) -> nix::Result<()> {
    let icmpv6 = Rule::default().match_equal(Field::Protocol, &[libc::IPPROTO_ICMPV6 as u8]);
    let mut ruleset = Ruleset::default();
    ruleset.add_counter(COUNTER);
    let arp = Rule::default().match_equal(Field::EtherType, &[0x08, 0x06]);
    let rules = [
        arp.accept(),
        icmpv6.match_range(Field::Transport(0, 1), &[130], &[143]).accept(),
        Rule::default().count(COUNTER),
    ];
    ruleset.add_base_chain(COUNTER, Hook::Ingress { link: link.into(), priority: 0 }, Policy::Accept, rules);
    get_table().create(&nftables::open()?, &ruleset)
}
