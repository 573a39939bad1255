//! Sandboxes and the operator share one address, and none of them takes another's packets.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::bench::{self, Paused};
use crate::common::*;
use crate::wiring::{Relayed, TAP, TUNNEL, start_python};

fn on_each_link(test: impl Fn()) {
    in_lab(|| {
        for link in [TAP, TUNNEL] {
            Relayed { round_trip_ms: 10, ..link }.connect(0);
            test();
        }
    });
}

fn from_target(protocol: &str, port: u16) {
    sh(&format!("ip netns exec target bash -c 'echo SECRET > /dev/{protocol}/192.168.56.1/{port}'"));
}

#[track_caller]
fn assert_receives(socket: &UdpSocket) {
    from_target("udp", socket.local_addr().unwrap().port());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(socket.recv(&mut [0; 99]).unwrap(), 7);
}

#[test]
fn the_operator_can_listen_on_a_port_that_a_running_tool_has_used() {
    on_each_link(|| {
        let lab = bench::lab("lab");
        let code = format!(
            "tcp = socket.create_connection(('{TARGET}', 9)); udp = socket.socket(type=2); udp.sendto(b'', ('{TARGET}', 7))
open('ports', 'w').write(f'{{tcp.getsockname()[1]}} {{udp.getsockname()[1]}}'); craft.wait_for_test()"
        );
        let tool = Paused::start(&lab, &code);
        let ports: Vec<u16> = lab.read("work/ports").split(' ').map(|port| port.parse().unwrap()).collect();
        let listener = TcpListener::bind(("0.0.0.0", ports[0])).unwrap();
        from_target("tcp", ports[0]);
        let (mut connection, mut text) = (listener.accept().unwrap().0, String::new());
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        connection.read_to_string(&mut text).unwrap();
        assert_eq!(text, "SECRET\n");
        assert_receives(&UdpSocket::bind(("0.0.0.0", ports[1])).unwrap());
        tool.resume().exits(0);
    });
}

#[test]
fn raw_scans_from_one_source_port_each_get_their_replies() {
    on_each_link(|| {
        let lab = bench::lab("raw");
        for port in [53, 44_444] {
            // This tool is there throughout, and would be the one to take the replies.
            let other = Paused::start(&lab, &format!("craft.borrow({port}); craft.wait_for_test()"));
            // Each scan has an open port to itself, since a server drops a second SYN between the same ports.
            let scans = [9, 22, 80].map(|open| {
                let scan = format!("nmap -n -Pn -T4 -sS -sU -g {port} -p T:{open},30-69,U:7 {TARGET}");
                (open, spawn(&mut lab.command(&["run", &scan])))
            });
            for (open, scan) in scans {
                let ran = Ran::wait(scan).exits(0).says(&format!("{open}/tcp open")).says("open  echo");
                ran.says("40 closed").never_says("filtered");
            }
            other.resume().exits(0);
        }
    });
}

#[test]
fn a_raw_tool_neither_takes_nor_reads_the_operators_datagrams() {
    on_each_link(|| {
        let lab = bench::lab("raw");
        let send = format!("s = socket.socket(type=2); s.bind(('', 4500)); s.sendto(b'', ('{TARGET}', 9))");
        let held = UdpSocket::bind("0.0.0.0:4500").unwrap();
        let tool = Paused::start(&lab, &format!("{send}; craft.wait_for_test()"));
        assert_receives(&held);
        tool.end().exits(4).says("UDP port 4500");
        drop(held);

        // The operator comes second here, and large answers to the operator come in fragments.
        let tool = Paused::start(&lab, &format!("{send}; craft.listen()"));
        let held = UdpSocket::bind("0.0.0.0:4500").unwrap();
        eventually("the guard has seen the socket", || {
            sh("nft list ruleset netdev | grep -A5 'set held'").contains("4500")
        });
        assert_receives(&held);
        sh(&format!("ping -c 1 -s 4000 -p 5345435245542121 {TARGET}"));
        tool.resume().exits(0).says("False");
    });
}

#[test]
fn sockets_on_a_chosen_port_work_and_this_machine_does_not_answer_for_them() {
    on_each_link(|| {
        let lab = bench::lab("raw");
        let serve = "import socket, time; s = socket.socket(type=2); s.bind(('', 4000)); print(flush=True); s.connect(s.recvfrom(9)[1])
for _ in range(3): s.send(b'x'); s.recv(9)";
        let server = start_python(Some("target"), serve, &[]);
        let code = format!(
            "import socket; s = socket.socket(type=2); s.bind(('', 44000)); s.settimeout(30); s.connect(('{TARGET}', 4000)); s.send(b'x')
for _ in range(3): s.recv(9); s.send(b'x')
print(socket.create_connection(('{TARGET}', 22), 30, ('', 44000)).recv(4))"
        );
        lab.python(&code).exits(0).says("SSH-");
        Ran::wait(server).exits(0);
    });
}

#[test]
fn a_frame_for_one_host_cannot_be_handed_to_another() {
    in_lab(|| {
        sh("ip -n target link add other link eth0 type macvlan mode bridge; ip -n target link set other netns outside
            ip -n outside addr add 192.168.56.50/24 dev other; ip -n outside link set other up
            ping -c 1 -w 30 192.168.56.50; ping -c 1 -w 30 192.168.56.101
            ip netns exec outside nft 'table netdev watch { chain frames { type filter hook ingress device other priority 0; udp dport 7 counter; }; }'");
        let send = |host: &str, link: &str| {
            let mac = sh(&format!("ip -n {host} -br link show {link} | awk '{{printf $3}}'"));
            format!("import craft; craft.send('{mac}', 'plain')")
        };
        let seen = || sh("ip netns exec outside nft list table netdev watch | grep -o 'packets [0-9]*'");
        let lab = bench::lab("raw");
        lab.python(&send("target", "eth0")).exits(0).never_says("kernel stopped");
        lab.python(&send("outside", "other")).says("kernel stopped").says("udp 192.168.56.101:7");
        assert_eq!(seen(), "packets 0\n");
        lab.unconfined_python(&send("outside", "other")).exits(0);
        eventually("the control's frame arrives", || seen() == "packets 1\n");
    });
}

#[test]
fn a_link_stays_while_an_nmap_of_the_operators_is_starting() {
    in_lab(|| {
        let start = Instant::now();
        // Links go within a quarter of a second of their rules, and this nmap waits for its targets.
        let mut nmap = spawn(Command::new("nmap").args(["-n", "-sn", "-iL", "-"]).stdin(Stdio::piped()));
        bench::lab("lab").run(&format!("ping -c 1 {TARGET}")).exits(0);
        await_teardown();
        assert!(start.elapsed() >= Duration::from_secs(5), "the link went after {:?}", start.elapsed());
        writeln!(nmap.stdin.take().unwrap(), "{TARGET}").unwrap();
        Ran::wait(nmap).exits(0).says("1 host up");
    });
}
