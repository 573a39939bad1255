//! Replaces the practice lab's veth with another kind of link to the target.

use std::io::Read;
use std::process::Command;

use crate::common::*;

#[derive(Clone, Copy, Debug)]
pub struct Relayed {
    pub kind: &'static str,
    pub round_trip_ms: u32,
    pub mtu: u32,
    pub loss: f32,
}

pub const TAP: Relayed = Relayed { kind: "tap", round_trip_ms: 0, mtu: 1500, loss: 0.0 };
pub const TUNNEL: Relayed = Relayed { kind: "tun", ..TAP };

impl Relayed {
    /// Makes `lab0` anew, as a VPN does when it reconnects. The seed decides which packets are lost.
    pub fn connect(self, seed: u32) {
        let Self { kind, round_trip_ms, mtu, loss } = self;
        sh("ip link del lab0; ip -n target link del eth0 2>/dev/null || true");
        let arguments = [kind.to_owned(), round_trip_ms.to_string(), loss.to_string(), seed.to_string()];
        start_python(None, include_str!("relay.py"), &arguments);
        sh(&format!(
            "ip link set far netns target; ip -n target link set far name eth0 mtu {mtu} txqueuelen 20000 up
             for host in 101 102; do ip -n target addr add 192.168.56.$host/24 dev eth0; done
             ip link set near name lab0 mtu {mtu} txqueuelen 20000 up; ip addr add 192.168.56.1/24 dev lab0
             ping -c 1 -w 30 {TARGET}"
        ));
    }
}

/// Starts a program, here or on a lab host, and waits for the first byte that it prints. It ends with the lab.
pub fn start_python(host: Option<&str>, code: &str, arguments: &[String]) -> std::process::Child {
    let prefix = host.map_or(Vec::new(), |host| vec!["ip", "netns", "exec", host]);
    let mut child =
        spawn(Command::new("env").args(prefix).args(["/usr/bin/python3", "-c", code]).args(arguments));
    if child.stdout.as_mut().unwrap().read_exact(&mut [0]).is_err() {
        panic!("{:#?}", Ran::wait(child));
    }
    child
}
