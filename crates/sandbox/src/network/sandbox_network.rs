//! The sandbox's side of the veth pair: its addresses, routes and own rules, and the state of its sockets.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ipnet::IpNet;
use labguard_netlink::Socket;
use labguard_netlink::diagnostics::Diagnostics;
use labguard_netlink::nftables::{self, INET, Ruleset, Table};
use labguard_netlink::route::{self, LOOPBACK, Metrics, NextHop};
use labguard_policy::reach::span_to_networks;
use labguard_sys::sysctl::{self, set};
use nix::unistd::Gid;

use super::capture::{self, Capture};
use super::denials::Denials;
use super::exhaustion::PortUsage;
use super::interface_config::SandboxInterfaceConfig;
use super::lab::RouteAction;
use super::ports::PortBlock;
use super::rules::headers::UDP;
use super::rules::{inner, permits, records};
use super::send_queue::{STALL_TIMEOUT, SendProgress, SendState};

/// Descriptors into the sandbox's network namespace, which init opens and shares with the executor.
pub struct SandboxNetwork {
    netfilter: Socket,
    routing: Socket,
    port_range: File,
    /// `/proc/net/sockstat` and `sockstat6`, which count the namespace's sockets.
    socket_counts: [File; 2],
    /// Init writes its reason to the other end of this when it stops waiting for delivery of the tool's data.
    delivery_error_reader: UnixStream,
    capture: Option<OwnedFd>,
    /// The executor's copy lacks this.
    init: Option<InitState>,
}

struct InitState {
    sockets: Diagnostics,
    progress: SendProgress,
    delivery_error_writer: UnixStream,
}

fn get_table() -> Table {
    Table { family: INET, name: "labguard".into() }
}

fn open_socket_counts() -> io::Result<[File; 2]> {
    let ipv6 = if sysctl::has_ipv6() { "/proc/thread-self/net/sockstat6" } else { "/dev/null" };
    Ok([File::open("/proc/thread-self/net/sockstat")?, File::open(ipv6)?])
}

impl SandboxNetwork {
    /// Performs the set-up that does not require the sandbox interface to exist.
    pub fn prepare(interface_config: &SandboxInterfaceConfig, group: Gid) -> Result<Self> {
        // Source ports are scarce, so none may sit idle after a connection ends.
        set("ipv4/tcp_tw_reuse", "1")?;
        set("ipv4/tcp_max_tw_buckets", "0")?;
        set("ipv4/ping_group_range", &format!("{group} {group}"))?;
        if interface_config.raw || interface_config.lab.has_listen_ports() {
            // Root could use low ports unconfined, and NFS and RPC servers answer no others.
            set("ipv4/ip_unprivileged_port_start", "0")?;
        }
        let netfilter = nftables::open().context("cannot open an nftables socket")?;
        get_table()
            .create(&netfilter, &inner::build_ruleset(interface_config))
            .context("cannot load the sandbox's nftables rules")?;
        let (delivery_error_writer, delivery_error_reader) =
            UnixStream::pair().context("cannot make a socket pair")?;
        delivery_error_reader.set_nonblocking(true)?;
        let sockets = Diagnostics::open().context("cannot open a socket diagnostics socket")?;
        let routing = route::open().context("cannot open a netlink socket")?;
        // The name server must bind after this, or its answers would come from another address.
        routing.apply_changes(&[route::bring_up(LOOPBACK)]).context("cannot bring the loopback link up")?;
        let inside = Self {
            netfilter,
            routing,
            port_range: sysctl::open(sysctl::PORT_RANGE)?,
            socket_counts: open_socket_counts().context("cannot open /proc/net/sockstat")?,
            delivery_error_reader,
            capture: interface_config
                .lab
                .is_captured
                .then(capture::open)
                .transpose()
                .context("cannot open a packet socket")?,
            init: Some(InitState { sockets, progress: SendProgress::default(), delivery_error_writer }),
        };
        inside.set_port_range(&interface_config.block).map(|()| inside)
    }

    pub fn sockets(&self) -> Vec<BorrowedFd<'_>> {
        let always = [
            self.netfilter.as_fd(),
            self.routing.as_fd(),
            self.port_range.as_fd(),
            self.socket_counts[0].as_fd(),
            self.socket_counts[1].as_fd(),
            self.delivery_error_reader.as_fd(),
        ];
        always.into_iter().chain(self.capture.as_ref().map(AsFd::as_fd)).collect()
    }

    /// A descriptor that keeps the network namespace alive.
    pub(super) fn namespace(&self) -> BorrowedFd<'_> {
        self.routing.as_fd()
    }

    pub fn from_descriptors(sockets: Vec<OwnedFd>) -> Option<Self> {
        let mut sockets = sockets.into_iter();
        Some(Self {
            netfilter: sockets.next()?.into(),
            routing: sockets.next()?.into(),
            port_range: sockets.next()?.into(),
            socket_counts: [sockets.next()?.into(), sockets.next()?.into()],
            delivery_error_reader: sockets.next()?.into(),
            capture: sockets.next(),
            init: None,
        })
    }

    /// Copies the lab interface's addresses, routes and permanent neighbours to the sandbox interface.
    pub fn configure_interface(&self, interface_config: &SandboxInterfaceConfig) -> Result<()> {
        const MIN_IPV6_MTU: u32 = 1280;
        const LAB_ROUTE_PRIORITY: u32 = 1;
        const DEFAULT_ROUTE_PRIORITY: u32 = 2;
        let lab = &interface_config.lab;
        let has_ipv6 = interface_config.mtu() >= MIN_IPV6_MTU && sysctl::has_ipv6();
        let mut changes = Vec::from_iter(
            has_ipv6.then(|| route::disable_address_generation(SandboxInterfaceConfig::INDEX)),
        );
        changes.push(route::bring_up(SandboxInterfaceConfig::INDEX));
        changes.extend(
            lab.own.iter().map(|own| route::add_unrouted_address(SandboxInterfaceConfig::INDEX, *own)),
        );
        let permanent = interface_config.neighbours.iter().filter(|neighbour| neighbour.is_permanent);
        changes.extend(
            permanent.map(|neighbour| route::add_neighbour(SandboxInterfaceConfig::INDEX, neighbour)),
        );

        // Without a route, a packet for anywhere else would fail before the rules could record it.
        let direct = NextHop { link: SandboxInterfaceConfig::INDEX, ..NextHop::default() };
        for any in [IpAddr::from([0u8; 4])].into_iter().chain(has_ipv6.then_some(IpAddr::from([0u8; 16]))) {
            changes.push(route::add_route(IpNet::new_assert(any, 0), &direct, DEFAULT_ROUTE_PRIORITY));
        }
        let with_real_mtu = |metrics: Metrics| {
            if interface_config.mtu() == lab.link.mtu { metrics } else { metrics.or_mtu(lab.link.mtu) }
        };
        for path in &lab.paths {
            changes.extend(span_to_networks(&path.to).into_iter().map(|to| match &path.action {
                RouteAction::Barred(barrier) => route::add_reject_route(to, *barrier, LAB_ROUTE_PRIORITY),
                RouteAction::Forward(hop) => {
                    let gateway = hop.gateway.filter(|_| !lab.is_tunnel());
                    let hop = NextHop {
                        link: SandboxInterfaceConfig::INDEX,
                        gateway,
                        source: hop.source,
                        metrics: with_real_mtu(hop.metrics.clone()),
                    };
                    route::add_route(to, &hop, LAB_ROUTE_PRIORITY)
                }
            }));
        }
        self.routing.apply_changes(&changes).context("cannot set up the twin's addresses and routes")?;
        self.capture
            .iter()
            .try_for_each(|socket| capture::start(socket, SandboxInterfaceConfig::INDEX))
            .context("cannot start the capture")
    }

    /// Starts a pcap file of the sandbox interface's past and future traffic. Requires
    /// [`LabInterface::with_capture`](super::LabLink::capturing).
    pub fn capture<W: Write>(
        &mut self,
        interface_config: &SandboxInterfaceConfig,
        file: W,
    ) -> Result<Capture<W>> {
        let socket = self.capture.take().context("the sandbox was not built to be captured")?;
        Capture::new(socket, interface_config.lab.is_tunnel(), file).context("cannot write the capture")
    }

    /// Makes new sockets allocate their ports from `block`. Open sockets keep theirs.
    pub(super) fn switch_port_block(&self, block: &PortBlock) -> Result<()> {
        get_table()
            .load(&self.netfilter, &permits::build_block_addition(block))
            .context("cannot change the sandbox's nftables rules")?;
        self.set_port_range(block)
    }

    fn set_port_range(&self, block: &PortBlock) -> Result<()> {
        self.port_range
            .write_all_at(format!("{} {}", block.start(), block.end()).as_bytes(), 0)
            .context(sysctl::PORT_RANGE)
    }

    /// The used ports are listed only after `min_count` connections or datagrams, below which they do not
    /// matter.
    pub(super) fn read_port_usage(&self, min_count: u64) -> io::Result<PortUsage> {
        let datagrams = get_table().read_counter(&self.netfilter, inner::DATAGRAMS)?;
        if datagrams < min_count && get_table().read_counter(&self.netfilter, inner::ODD_PORTS)? < min_count {
            return Ok(PortUsage::default());
        }
        let used = records::read_ports(&self.netfilter, &get_table(), inner::USED_PORTS)?;
        Ok(PortUsage { used, datagrams, open_udp_sockets: self.count_open_sockets("UDP")? })
    }

    pub(super) fn reset_used_udp_ports(&self, usage: &PortUsage) -> nix::Result<()> {
        let ports = usage.used.iter().filter(|(protocol, _)| *protocol == UDP);
        let mut change = Ruleset::default();
        change.remove_keys(
            inner::USED_PORTS,
            ports.map(|(protocol, port)| records::port_key(*protocol, *port)),
        );
        get_table().load(&self.netfilter, &change)
    }

    /// The executor reads these, so that they survive init being killed.
    pub fn read_denials(&self) -> Result<Denials> {
        Denials::read(&self.netfilter, &get_table()).context("cannot read the sandbox's nftables counters")
    }

    fn count_open_sockets(&self, protocol: &str) -> io::Result<usize> {
        let in_use = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            [name, "inuse", count, ..] if name.trim_end_matches([':', '6']) == protocol => {
                count.parse::<usize>().ok()
            }
            _ => None,
        };
        let count = |counts: &File| {
            let mut buffer = [0; 1024];
            let length = counts.read_at(&mut buffer, 0)?;
            Ok(String::from_utf8_lossy(&buffer[..length]).lines().filter_map(in_use).sum::<usize>())
        };
        self.socket_counts.iter().map(count).sum()
    }

    /// Whether the kernel is still sending what a tool wrote before it ended. Only init can tell.
    pub fn is_sending(&self) -> bool {
        let Some(init) = &self.init else { return false };
        let check_progress = || {
            // Listing sockets iterates over all of the host's, so the count is checked first.
            let bytes = if self.count_open_sockets("TCP")? == 0 {
                0
            } else {
                init.sockets.count_unacknowledged_bytes()?
            };
            let is_resolving = route::is_resolving(&self.routing, SandboxInterfaceConfig::INDEX)?;
            io::Result::Ok(init.progress.check_progress(Instant::now(), bytes, is_resolving))
        };
        let reason = match check_progress() {
            Ok(SendState::Busy) => return true,
            Ok(SendState::Done) => return false,
            Ok(SendState::Stalled) => format!(
                "some of what the tool sent was not delivered: the peer took nothing for {} s after the tool had ended",
                STALL_TIMEOUT.as_secs()
            ),
            Err(error) => format!("it is not known whether all that the tool sent was delivered: {error}"),
        };
        let _ = rustix::net::send(
            &init.delivery_error_writer,
            reason.as_bytes(),
            rustix::net::SendFlags::NOSIGNAL,
        );
        false
    }

    pub(super) fn read_delivery_error(&self) -> Option<String> {
        let mut reason = [0; 256];
        let length = (&self.delivery_error_reader).read(&mut reason).ok().filter(|length| *length > 0)?;
        Some(String::from_utf8_lossy(&reason[..length]).into_owned())
    }

    /// Waits for closed connections to finish their FIN exchange, since a peer that misses the FIN waits for
    /// more data. Init calls this after the executor has replied to its caller.
    pub fn wait_for_tcp_close(&self) {
        const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
        let start = Instant::now();
        while self.count_open_sockets("TCP").is_ok_and(|count| count > 0) && start.elapsed() < CLOSE_TIMEOUT {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
