//! Claims the ports on which a run listens, by binding them on the host.
//!
//! The sockets never listen, so the host refuses every inbound connection that the rules do not forward to
//! the sandbox.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use anyhow::{Result, anyhow, ensure};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};

use super::lab::LabInterface;

/// Each port uses one or two descriptors.
const MAX_LISTEN_PORTS: usize = 128;

/// The ports are this run's until the sockets close.
pub fn claim(lab: &LabInterface) -> Result<Vec<OwnedFd>> {
    let count = lab.listen_tcp.iter().chain(lab.listen_udp.iter()).count();
    ensure!(count <= MAX_LISTEN_PORTS, "a run can listen on at most {MAX_LISTEN_PORTS} ports, not {count}");
    let has_ipv6 = lab.own.iter().any(|own| own.addr().is_ipv6());
    let mut sockets = Vec::new();
    for (protocol, kind, ports) in
        [("tcp", SocketType::STREAM, &lab.listen_tcp), ("udp", SocketType::DGRAM, &lab.listen_udp)]
    {
        for port in ports.iter() {
            ensure!(port != 0, "cannot listen on {protocol} port 0");
            let wildcard_addresses = [IpAddr::from(Ipv4Addr::UNSPECIFIED)]
                .into_iter()
                .chain(has_ipv6.then_some(Ipv6Addr::UNSPECIFIED.into()));
            for address in wildcard_addresses {
                let socket = bind_exclusive(kind, SocketAddr::new(address, port));
                sockets.push(socket.map_err(|error| {
                    anyhow!("cannot listen on {protocol} port {port}: {}", describe_bind_error(error))
                })?);
            }
        }
    }
    Ok(sockets)
}

/// Without SO_REUSEADDR, no other socket can share the port.
fn bind_exclusive(kind: SocketType, address: SocketAddr) -> rustix::io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    bind(&socket, &address).map(|()| socket)
}

fn describe_bind_error(error: Errno) -> String {
    match error {
        Errno::ADDRINUSE => {
            "it is in use, by a program of this machine's or by another run; `ss -anp` shows which".into()
        }
        Errno::ACCESS => "a port this low takes CAP_NET_BIND_SERVICE".into(),
        other => other.to_string(),
    }
}
