//! The host's side of the sandbox network: the veth pair, the rules that forward its frames, and the health
//! checks during a run.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use labguard_netlink::diagnostics::Diagnostics;
use labguard_netlink::nftables::{self, Ruleset, Table};
use labguard_netlink::route::{self, VethEnd};
use labguard_netlink::{self as netlink, Socket};
use labguard_sys::sysctl::set;

use super::cleanup::CleanupProcess;
use super::contacted::Contacted;
use super::denials::Denials;
use super::exhaustion::Pressure;
use super::interface_config::SandboxInterfaceConfig;
use super::lab::{InterfaceMonitor, LabInterface};
use super::listeners;
use super::ports::{self, PortBlock, PortPool};
use super::rules::headers::UDP;
use super::rules::{outer, permits};
use super::sandbox_network::SandboxNetwork;

const UNREADABLE_MESSAGE: &str = "cannot read what the nftables rules have recorded";

pub struct HostAttachment {
    pub interface_config: SandboxInterfaceConfig,
    /// The table and the claims on source ports last as long as this socket.
    netfilter: Socket,
    routing: Socket,
    sockets: Diagnostics,
    veth_index: u32,
    pool: PortPool,
    /// New sockets take their ports from the last of these.
    blocks: Vec<PortBlock>,
    /// These are the UDP ports of the host's programs, as the rules know them.
    host_udp_ports: BTreeSet<u16>,
    /// The monitor of the lab's interface, or why it could not be started.
    monitor: Result<InterfaceMonitor, String>,
    /// How many datagrams the sandbox had sent when its used UDP ports were last reset.
    datagrams_at_last_reset: u64,
    _listening_ports: Vec<OwnedFd>,
    cleanup_process: Option<CleanupProcess>,
}

impl HostAttachment {
    /// Opens the sockets and claims the ports.
    pub fn claim(lab: &LabInterface, raw: bool, will_idle: bool) -> Result<Self> {
        let _listening_ports = listeners::claim(lab)?;
        // This is far above the interface indexes and netlink port IDs that the kernel allocates.
        let unique = 1 << 30 | labguard_sys::generate_random_u32()? >> 2;
        let netfilter = nftables::open_as_owner(unique).context("cannot open an nftables socket")?;
        let routing = route::open().context("cannot open a netlink socket")?;
        let sockets = Diagnostics::open().context("cannot list this machine's listening ports")?;
        let pool = PortPool::from_host(&sockets)?;
        let block = pool.claim_first(&netfilter, will_idle)?;
        let host_udp_ports = if raw { list_host_udp_ports(&sockets, lab)? } else { BTreeSet::new() };
        let mut neighbours =
            route::list_neighbours(&routing, lab.link.index).context("cannot list the lab's neighbours")?;
        let is_in_use = |address: IpAddr| lab.own.iter().any(|own| own.addr().is_ipv4() == address.is_ipv4());
        neighbours
            .retain(|it| !lab.is_tunnel() && is_in_use(it.address) && lab.neighbours.contains(it.address));
        Ok(Self {
            interface_config: SandboxInterfaceConfig {
                lab: lab.clone(),
                raw,
                block: block.clone(),
                neighbours,
            },
            netfilter,
            routing,
            sockets,
            veth_index: unique,
            pool,
            blocks: vec![block],
            host_udp_ports,
            monitor: Err("the run has not begun".into()),
            datagrams_at_last_reset: 0,
            _listening_ports,
            cleanup_process: None,
        })
    }

    fn get_table(&self) -> Table {
        ports::get_table(&self.interface_config.block)
    }

    /// The socket that a process must hold for as long as any tool could send.
    pub fn owner_socket(&self) -> BorrowedFd<'_> {
        self.netfilter.as_fd()
    }

    /// Creates the sandbox interface in the sandbox's network namespace, in the down state.
    pub fn connect(&self, namespace: BorrowedFd) -> Result<()> {
        const TUNNEL_MAC: route::Mac = [0x02, 0, 0, 0, 0, 1];
        let lab = &self.interface_config.lab.link;
        let name = format!("lg{:x}", self.veth_index);
        // Without ARP, an interface addresses its frames to its own MAC. So on a tunnel both ends share one.
        let shared_mac = lab.mac.is_none().then_some(TUNNEL_MAC);
        let veth = VethEnd {
            index: self.veth_index,
            name: &name,
            mac: shared_mac,
            mtu: self.interface_config.mtu(),
            arp: lab.mac.is_some(),
        };
        let interface_config = VethEnd {
            index: SandboxInterfaceConfig::INDEX,
            name: &lab.name,
            mac: lab.mac.or(shared_mac),
            ..veth
        };
        self.routing
            .apply_changes(&[route::add_veth(&veth, &interface_config, namespace)])
            .context("cannot create the veth pair")?;
        isolate_veth_from_host(&name)
            .with_context(|| format!("cannot set rp_filter, arp_ignore and disable_ipv6 on {name}"))?;
        let failure = match self.interface_config.lab.is_tunnel() {
            true => "cannot load the nftables rules, which on a tunnel need Linux 5.16 or later",
            false => "cannot load the nftables rules",
        };
        let mut ruleset = outer::build_ruleset(&self.interface_config, &veth);
        ruleset.add_keys(outer::HOST_UDP_PORTS, self.host_udp_ports.iter().map(encode_port_key));
        self.get_table().load(&self.netfilter, &ruleset).context(failure)?;
        self.routing.apply_changes(&[route::bring_up(self.veth_index)]).context("cannot bring the veth up")
    }

    /// A reply that is lost because the veth cannot send yet would be misread as a lab host that is down.
    pub fn wait_for_carrier(&self) -> Result<()> {
        route::wait_until_operational(&self.routing, self.veth_index).context("the veth did not come up")
    }

    /// Acquires the resources that an idle sandbox must not hold, or could not keep up to date. Call it
    /// immediately after the tool's start request, so that the work overlaps with the tool's start-up. The
    /// tool may be running by then, so a failure here is reported later by
    /// [`HostAttachment::check_network_health`].
    pub fn begin_run(&mut self, sandbox_network: &SandboxNetwork) {
        let is_wide = ports::is_wide(&self.interface_config.block);
        let result = self
            .sync_host_udp_ports()
            .and_then(|()| if is_wide { Ok(()) } else { self.widen_port_block(sandbox_network, 0) });
        self.monitor = result.and_then(|()| InterfaceMonitor::start()).map_err(|error| format!("{error:#}"));
    }

    fn current_block(&self) -> &PortBlock {
        self.blocks.last().unwrap_or(&self.interface_config.block)
    }

    fn widen_port_block(&mut self, sandbox_network: &SandboxNetwork, min_ports: usize) -> Result<()> {
        let Some(block) = self.pool.claim_wider(&self.netfilter, self.current_block(), min_ports)? else {
            return Ok(());
        };
        self.get_table()
            .load(&self.netfilter, &permits::build_block_addition(&block))
            .context("cannot change the nftables rules")?;
        sandbox_network.switch_port_block(&block)?;
        self.blocks.push(block);
        Ok(())
    }

    /// Prevents a raw tool from using the UDP ports that other programs have bound.
    fn sync_host_udp_ports(&mut self) -> Result<()> {
        if !self.interface_config.raw {
            return Ok(());
        }
        let host_udp_ports = list_host_udp_ports(&self.sockets, &self.interface_config.lab)?;
        if host_udp_ports != self.host_udp_ports {
            let mut change = Ruleset::default();
            change.add_keys(
                outer::HOST_UDP_PORTS,
                host_udp_ports.difference(&self.host_udp_ports).map(encode_port_key),
            );
            change.remove_keys(
                outer::HOST_UDP_PORTS,
                self.host_udp_ports.difference(&host_udp_ports).map(encode_port_key),
            );
            self.get_table().load(&self.netfilter, &change).context("cannot change the nftables rules")?;
            self.host_udp_ports = host_udp_ports;
        }
        Ok(())
    }

    /// Why the tool's results may differ from those of an unconfined one, if they may. Call it about
    /// once a second, since it also keeps the rules and the source ports up to date.
    pub fn check_network_health(&mut self, sandbox_network: &SandboxNetwork) -> Result<Option<String>> {
        let monitor = match &self.monitor {
            Ok(monitor) => monitor,
            Err(error) => return Ok(Some(format!("stopped because the lab network failed: {error}"))),
        };
        if let Some(change) = monitor.detect_change(&self.routing, &self.interface_config.lab)? {
            return Ok(Some(format!(
                "stopped because {change} during the run; hosts and ports may have looked unreachable"
            )));
        }
        if !monitor.has_just_started() {
            self.sync_host_udp_ports()?;
        }
        let has_counted = |counter| {
            self.get_table()
                .read_counter(&self.netfilter, counter)
                .map(|count| count > 0)
                .context(UNREADABLE_MESSAGE)
        };
        if has_counted(outer::FLOW_TABLE_FULL)? {
            return Ok(Some(
                "stopped at the limit on open flows; open ports may have looked filtered".into(),
            ));
        }
        if self.interface_config.raw && has_counted(outer::PORT_CONFLICT)? {
            let used = sandbox_network.read_port_usage(0).context(UNREADABLE_MESSAGE)?.used;
            let port =
                used.iter().find(|(protocol, port)| *protocol == UDP && self.host_udp_ports.contains(port));
            let port = port.map_or("a UDP port".to_owned(), |(_, port)| format!("UDP port {port}"));
            return Ok(Some(format!(
                "stopped because the tool tried to send from {port}, which a program of this machine's holds; pick another source port"
            )));
        }
        if let Some(reason) = sandbox_network.read_delivery_error() {
            return Ok(Some(reason));
        }
        self.check_port_exhaustion(sandbox_network)
    }

    fn check_port_exhaustion(&mut self, sandbox_network: &SandboxNetwork) -> Result<Option<String>> {
        // Pressure begins once the odd ports in use make up a sixteenth of a block.
        let mut usage = sandbox_network
            .read_port_usage(self.interface_config.block.len() as u64 / 16)
            .context(UNREADABLE_MESSAGE)?;
        usage.datagrams = usage.datagrams.saturating_sub(self.datagrams_at_last_reset);
        let current = self.current_block().clone();
        let pressure = usage.get_cumulative_pressure(&current).max(usage.get_current_pressure(&current));
        let exhausted =
            self.blocks.iter().find(|block| usage.get_cumulative_pressure(block) == Pressure::Exhausted);
        if let Some(block) = exhausted.or((pressure == Pressure::Exhausted).then_some(&current)) {
            return Ok(Some(format!(
                "stopped at the limit of {} source ports, so some connections may have failed; \
                 use fewer threads, or run fewer network tools at once",
                block.len()
            )));
        }
        if pressure == Pressure::High {
            self.widen_port_block(sandbox_network, 2 * current.len())?;
        }
        if usage.should_reset(&current) {
            sandbox_network
                .reset_used_udp_ports(&usage)
                .context("cannot change the sandbox's nftables rules")?;
            self.datagrams_at_last_reset += usage.datagrams;
        }
        Ok(None)
    }

    pub fn read_denials(&self) -> Result<Denials> {
        Denials::read(&self.netfilter, &self.get_table()).context(UNREADABLE_MESSAGE)
    }

    /// Where the tool's packets have gone so far.
    pub fn read_contacted(&self) -> Result<Contacted> {
        Contacted::read(&self.netfilter, &self.get_table(), permits::get_ip_versions(&self.interface_config))
            .context(UNREADABLE_MESSAGE)
    }

    /// The lab hosts that have made an inbound connection to a port on which the sandbox listens.
    pub fn inbound_peers(&self) -> Result<BTreeSet<IpAddr>> {
        let mut inbound_peers = BTreeSet::new();
        for version in permits::get_ip_versions(&self.interface_config)
            .filter(|_| self.interface_config.lab.has_listen_ports())
        {
            let keys = self
                .get_table()
                .list_keys(&self.netfilter, &version.name(outer::INBOUND_PEERS))
                .context(UNREADABLE_MESSAGE)?;
            inbound_peers.extend(keys.iter().filter_map(|key| netlink::parse_address(key)));
        }
        Ok(inbound_peers)
    }

    /// Without this the rules are still deleted, but their deletion blocks other sandboxes.
    pub fn prepare_teardown(&mut self, sandbox_network: &SandboxNetwork, init_pidfd: BorrowedFd) {
        if self.cleanup_process.is_none() {
            let (table, veth) = ((&self.get_table(), &self.netfilter), (self.veth_index, &self.routing));
            self.cleanup_process =
                CleanupProcess::start(table, veth, sandbox_network.namespace(), init_pidfd).ok();
        }
    }
}

fn encode_port_key(port: &u16) -> Vec<u8> {
    port.to_be_bytes().into()
}

/// The UDP ports at which the host's programs, and other runs' listeners, can receive from the lab.
fn list_host_udp_ports(sockets: &Diagnostics, lab: &LabInterface) -> Result<BTreeSet<u16>> {
    let is_reachable_from_lab =
        |address: IpAddr| address.is_unspecified() || lab.own.iter().any(|own| own.addr() == address);
    let sockets = sockets.list_udp_sockets().context("cannot list this machine's UDP ports")?;
    let ports =
        sockets.iter().filter(|socket| is_reachable_from_lab(socket.ip())).map(|socket| socket.port());
    Ok(ports.filter(|port| !lab.listen_udp.iter().any(|own| own == *port)).collect())
}

/// Defence in depth in case the rules are ever missing: the host accepts no packet from the veth.
fn isolate_veth_from_host(veth: &str) -> std::io::Result<()> {
    set(&format!("ipv4/conf/{veth}/rp_filter"), "1")?;
    set(&format!("ipv4/conf/{veth}/arp_ignore"), "8")?;
    match set(&format!("ipv6/conf/{veth}/disable_ipv6"), "1") {
        // The kernel, or an interface with so small an MTU, has no IPv6.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
