//! A link that changes during a run ends it with the cause, and what a tool sent last is not lost.

use crate::bench::{self, Paused};
use crate::common::*;
use crate::wiring::{Relayed, TAP, TUNNEL, start_python};

#[test]
fn a_link_that_goes_or_changes_in_mid_run_is_named() {
    in_lab(|| {
        let lab = bench::lab("raw");
        for (link, change, cause) in [
            (TUNNEL, "ip link set lab0 down", "lab0 went down"),
            (TUNNEL, "ip link set lab0 down; ip link set lab0 up", "lab0 went down"),
            (TAP, "ip link set lab0 mtu 1300", "MTU"),
            (TAP, "ip link set lab0 address 02:00:00:00:00:09", "hardware address"),
            (
                TUNNEL,
                "ip addr add 192.168.56.9/16 dev lab0; ip addr del 192.168.56.1/24 dev lab0",
                "lost its address 192.168.56.1",
            ),
            (TAP, "ip route add 192.168.56.101 via 192.168.56.102", "route to the lab changed"),
            (
                TAP,
                "ip route add 192.168.56.101 via 10.0.2.2; ip link add spare0 type veth",
                "both lab0 and wan0",
            ),
        ] {
            link.connect(0);
            let tool = Paused::start(&lab, "craft.wait_for_test()");
            sh(change);
            tool.end().exits(4).says(cause);
        }
        sh("ip route del 192.168.56.101");
        // The tool ends at once, usually before the next look of the guard.
        let tool = Paused::start(&lab, "craft.wait_for_test()");
        TUNNEL.connect(0);
        tool.resume().exits(4).says("lab0 went");
    });
}

#[test]
fn changes_that_do_not_touch_the_lab_stop_nothing() {
    in_lab(|| {
        let lab = bench::lab("raw");
        let tool = Paused::start(&lab, &format!("craft.wait_for_test(); craft.echo('{TARGET}', 9)"));
        sh("ip link set wan0 down; ip addr add 172.16.0.1/24 dev lab0; ip addr add fd57::1/64 dev lab0; ip link add spare0 type veth
            ip addr replace 192.168.56.1/24 dev lab0 valid_lft 900 preferred_lft 900; ip route add 10.7.0.0/16 dev lab0; sleep 1.2");
        tool.resume().exits(0);
    });
}

fn upload(bytes: usize) -> String {
    format!(
        "import os, socket; s = socket.create_connection(('{TARGET}', 4000)); \
         s.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20); s.sendall(bytes({bytes})); os._exit(0)"
    )
}

const ACCEPT: &str = "import socket, time; s = socket.create_server(('', 4000)); \
    s.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 20000); print(flush=True); c = s.accept()[0]";

#[test]
fn a_slow_reader_gets_all_that_a_tool_sent_before_it_ended() {
    in_lab(|| {
        let read =
            "total = 0\nwhile piece := c.recv(10000): total += len(piece); time.sleep(0.05)\nprint(total)";
        let reader = start_python(Some("target"), &format!("{ACCEPT}\n{read}"), &[]);
        bench::lab("lab").python(&upload(1_500_000)).exits(0);
        Ran::wait(reader).says("1500000");
    });
}

#[test]
fn a_reader_that_takes_nothing_is_given_up_on_and_that_is_said() {
    in_lab(|| {
        start_python(Some("target"), &format!("{ACCEPT}; time.sleep(900)"), &[]);
        bench::lab("lab").python(&upload(200_000)).exits(4).says("not delivered");
    });
}

#[test]
fn a_last_datagram_arrives_although_it_had_to_wait_for_arp() {
    in_lab(|| {
        Relayed { round_trip_ms: 200, ..TAP }.connect(0);
        let receive = "import socket; s = socket.socket(type=2); s.bind(('', 4000)); s.settimeout(60); print(flush=True); print(s.recv(99))";
        let receiver = start_python(Some("target"), receive, &[]);
        let send = format!(
            "import os, socket; socket.socket(type=2).sendto(b'last words', ('{TARGET}', 4000)); os._exit(0)"
        );
        bench::lab("lab").python(&send).exits(0);
        Ran::wait(receiver).says("last words");
    });
}

#[test]
fn a_connection_that_cannot_finish_closing_leaves_no_link_behind() {
    in_lab(|| {
        sh(
            "ip netns exec target nft 'table ip deaf { chain in { type filter hook input priority 0; tcp flags & fin == fin drop; }; }'",
        );
        let lab = Fixture::approving(&["python3"]);
        lab.python_network("lab");
        lab.python(&format!("import socket; socket.create_connection(('{TARGET}', 9)).close()")).exits(0);
        await_teardown();
    });
}

#[test]
fn a_host_that_announces_a_new_hardware_address_is_followed_at_once() {
    in_lab(|| {
        for network in ["lab", "raw"] {
            sh("ip netns exec target sysctl -qw net.ipv4.conf.eth0.arp_notify=1");
            let lab = bench::lab(network);
            // The kernel would ask again by itself, but only after five seconds without an answer.
            let reach = format!("socket.create_connection(('{TARGET}', 9), timeout=4).close()");
            let tool = Paused::start(&lab, &format!("{reach}; craft.wait_for_test(); {reach}"));
            sh(&format!(
                "ip -n target link set eth0 address 02:00:00:00:00:0{}",
                u8::from(network == "raw") + 1
            ));
            tool.resume().exits(0).never_says("kernel stopped");
        }
    });
}
