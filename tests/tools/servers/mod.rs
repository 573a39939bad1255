//! Real servers on the lab's target host. `start` beside this file sets each one up.

use crate::common::*;

/// The target's address for sshd and nginx, since the practice lab's own services hold their ports on the others.
pub const SERVER: &str = "192.168.56.103";

#[track_caller]
pub fn start(services: &[&str]) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools/servers/start");
    sh(&format!("ip -n target addr replace {SERVER}/24 dev eth0"));
    for service in services {
        sh(&format!(
            "setsid ip netns exec target '{script}' {service} </dev/null >/run/{service}.log 2>&1 ||
             {{ cat /run/{service}.log >&2; false; }}"
        ));
    }
}
