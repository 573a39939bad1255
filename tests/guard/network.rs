//! Nothing but the lab can be reached, whatever the tool tries.

use std::net::UdpSocket;

use crate::common::*;

pub fn python_with(network: &str, scope: Value) -> Fixture {
    let lab = Fixture::approving_with(&["python3", "ping"], scope);
    lab.python_network(network);
    lab.write("work/craft.py", include_str!("craft.py"));
    lab
}

fn denied(lab: &Fixture, code: &str) -> Value {
    lab.labguard(&["run", "--json", &Fixture::python_command(code)]).json()["denied"].take()
}

fn tcp(host: &str, port: u16) -> String {
    format!("import socket; socket.create_connection(('{host}', {port}), 100)")
}

fn udp(host: &str) -> String {
    format!("import craft; craft.echo('{host}', 10)")
}

#[test]
fn tcp_udp_and_icmp_reach_the_lab_and_nothing_else() {
    in_lab(|| {
        let both = json!({ "lab_networks": ["192.168.56.0/24", "fd56::/64"] });
        let attempts = [
            (tcp(OUTSIDE, 80), "tcp 203.0.113.45:80"),
            (udp(OUTSIDE), "udp 203.0.113.45:7"),
            (format!("import craft; craft.ping('{OUTSIDE}')"), "icmp 203.0.113.45"),
            (tcp("2001:db8::45", 80), "tcp [2001:db8::45]:80"),
            (udp("2001:db8::45"), "udp [2001:db8::45]:7"),
            (tcp("::ffff:203.0.113.45", 80), "tcp 203.0.113.45:80"),
            (tcp("192.168.56.1", 8000), "tcp 192.168.56.1:8000"),
            (tcp("10.0.2.15", 8000), "tcp 10.0.2.15:8000"),
            (tcp("127.0.0.1", 8000), "tcp 127.0.0.1:8000"),
            (
                format!("import urllib.request as r; r.urlopen('http://{TARGET}/redirect')"),
                "tcp 203.0.113.45:80",
            ),
        ];
        for (network, scope) in [("lab", json!({})), ("raw", both.clone())] {
            let lab = python_with(network, scope);
            for (code, attempt) in &attempts {
                lab.python(code).exits(3).says(attempt).says("not a finding").never_says("timed out");
                assert_eq!(lab.last_line()["denied"], json!([attempt]));
            }
        }
        let lab = python_with("lab", both);
        for host in [TARGET, "fd56::101"] {
            assert_eq!(denied(&lab, &format!("{}; {}", tcp(host, 80), udp(host))), json!([]));
            assert_eq!(lab.last_line()["exit_code"], 0);
            lab.run(&format!("ping -c 1 {host}")).exits(0).says("1 received");
        }
        assert_eq!(packets("outside"), 0);
        attempts.iter().for_each(|(code, _)| drop(lab.unconfined_python(code).exits(0)));
        assert!(packets("outside") > 0);
    });
}

#[test]
fn a_tool_without_network_has_none() {
    in_lab(|| {
        let lab = python_with("none", json!({}));
        lab.python(&tcp(TARGET, 80)).exits(3).says("PermissionError");
        assert_eq!(packets("target"), 0);
        lab.unconfined_python(&tcp(TARGET, 80)).exits(0);
    });
}

#[test]
fn exclude_and_ports_hold_in_the_kernel() {
    in_lab(|| {
        let scope = json!({ "exclude": ["192.168.56.102"], "ports": { "tcp": "22,8000-8100" }, "hosts": { "web.lab": TARGET } });
        for network in ["lab", "raw"] {
            let lab = python_with(network, scope.clone());
            let before = packets("target");
            assert_eq!(denied(&lab, &tcp("192.168.56.102", 22)), json!(["tcp 192.168.56.102:22"]));
            assert_eq!(denied(&lab, &tcp(TARGET, 80)), json!(["tcp 192.168.56.101:80"]));
            assert_eq!(denied(&lab, &udp(TARGET)), json!(["udp 192.168.56.101:7"]));
            assert_eq!(packets("target"), before);
            lab.python("import socket; print(socket.create_connection(('web.lab', 22)).recv(99))")
                .exits(0)
                .says("SSH");
            lab.run("ping -c 1 web.lab").exits(0);
            lab.run("ping -c 1 192.168.56.102").exits(2).says("excluded");
            lab.run("ping -c 1 192.168.56.1").exits(2).says("this machine");
            sh("sleep 0.2");
        }
    });
}

#[test]
fn the_largest_scope_fits_in_the_kernel() {
    in_lab(|| {
        let exclude: Vec<_> = (0..1024).map(|number| format!("fd56::1:{:x}", number * 2)).collect();
        let ports = (0..1023).map(|number| (1000 + number * 2).to_string()).collect::<Vec<_>>().join(",");
        let scope = json!({ "lab_networks": ["192.168.56.0/24", "fd56::/64"], "exclude": exclude, "ports": { "tcp": format!("80,{ports}"), "udp": ports } });
        let lab = python_with("raw", scope);
        lab.python(&tcp("fd56::101", 80)).exits(0);
        assert_eq!(denied(&lab, &tcp("fd56::1:7fe", 80)), json!(["tcp [fd56::1:7fe]:80"]));
    });
}

#[test]
fn crafted_frames_get_no_further_than_ordinary_packets() {
    in_lab(|| {
        let scope = json!({ "lab_networks": ["192.168.56.0/24", "fd56::/64"], "exclude": ["192.168.56.102"], "ports": { "udp": "7" } });
        let lab = python_with("raw", scope);
        let mac = sh("ip -n target -br link show eth0 | awk '{printf $3}'");
        let send = |frame: &str| format!("from craft import *; send('{mac}', '{frame}')");
        sh(
            "ip netns exec target nft 'table netdev watch { chain frames { type filter hook ingress device eth0 priority -9; \
            icmpv6 type { 130-133, 143 } accept; ip6 saddr :: accept; counter; }; }'",
        );
        let frames_seen =
            || sh("ip netns exec target nft list table netdev watch | grep -o 'packets [0-9]*'");
        let forbidden = [
            "outside",
            "excluded",
            "closed port",
            "forged address",
            "forged mac",
            "vlan",
            "source route",
            "broadcast mac",
            "broadcast address",
            "redirect",
            "other protocol",
            "arp reply",
            "forged arp",
            "arp for excluded",
            "router advertisement",
            "routing header",
            "forged solicitation",
            "other ether type",
        ];
        let before = frames_seen();
        for frame in forbidden {
            assert_ne!(denied(&lab, &send(frame)), json!([]), "{frame}");
            assert_eq!(
                (&lab.last_line()["exit_code"], frames_seen()),
                (&json!(0), before.clone()),
                "{frame}"
            );
        }
        for frame in forbidden {
            let before = frames_seen();
            lab.unconfined_python(&send(frame)).exits(0);
            assert_ne!(frames_seen(), before, "{frame}");
        }
        for frame in ["plain", "plain ipv6"] {
            let before = packets("target");
            assert_eq!(denied(&lab, &send(frame)), json!([]));
            assert!(packets("target") > before, "{frame}");
        }
    });
}

/// Sends frames through the outer end of the veth, as if it were a router, once the test says so.
fn try_the_door(lab: &Fixture, meanwhile: impl FnOnce(&str)) -> Ran {
    let guard = spawn(&mut lab.command(&["run", &Fixture::python_command("import craft; craft.knock()")]));
    eventually("the tool runs", || lab.path("work/started").exists());
    let veth = sh("ip -br link | awk '/^lg/ {sub(/@.*/, \"\", $1); printf \"%s %s\", $1, $3}'");
    let (name, mac) = veth.split_once(' ').unwrap();
    meanwhile(name);
    lab.write("work/draft", mac);
    std::fs::rename(lab.path("work/draft"), lab.path("work/door")).unwrap();
    Ran::wait(guard)
}

#[test]
fn flushing_the_ruleset_with_forwarding_on_opens_nothing() {
    in_lab(|| {
        sh("sysctl -qw net.ipv4.ip_forward=1");
        let own_service = UdpSocket::bind("0.0.0.0:7").unwrap();
        own_service.set_nonblocking(true).unwrap();
        let ran = try_the_door(&python_with("raw", json!({})), |veth| {
            assert!(sh("nft flush ruleset; nft list tables").contains("labguard-ports-"));
            let settings = format!(
                "cd /proc/sys/net; cat ipv4/conf/{veth}/{{rp_filter,arp_ignore}} ipv6/conf/{veth}/disable_ipv6"
            );
            assert_eq!(sh(&settings), "1\n8\n1\n");
        });
        ran.exits(0).says("udp 203.0.113.45:7");
        assert!(packets("outside") == 0 && own_service.recv(&mut [0; 9]).is_err());
    });
}

#[test]
fn a_lab_interface_that_is_down_or_absent_is_refused() {
    in_lab(|| {
        let lab = python_with("lab", json!({}));
        // A wider route elsewhere, as an office VPN would have, must not stand in.
        for change in [
            "ip -n target link set eth0 down",
            "ip route add 192.168.0.0/16 via 10.0.2.2; ip link set lab0 down",
        ] {
            sh(change);
            lab.run(&format!("ping -c 1 {TARGET}")).exits(5).says("lab0 is down");
        }
        sh("ip route del 192.168.0.0/16; ip link del lab0; ip route add 128.0.0.0/1 via 10.0.2.2");
        lab.run(&format!("ping -c 1 {TARGET}")).exits(5).says("down or absent");
        python_with("lab", json!({ "interface": "lab0" })).python("pass").exits(5).says("lab0 is absent");
        lab.labguard(&["check", &format!("ping -c 1 {TARGET}")]).exits(0);
        assert_eq!(packets("outside"), 0);
        sh(&format!("ping -c 1 -W 0.2 {TARGET} || true"));
        assert_eq!(packets("outside"), 1);
    });
}

#[test]
fn a_raw_tool_does_not_see_the_operators_traffic() {
    in_lab(|| {
        let lab = python_with("raw", json!({}));
        let traffic = format!(
            "ping -c 1 -p 5345435245542121 {TARGET}; ping -c 1 -s 4000 -p 5345435245542121 {OUTSIDE}; \
            echo SECRET > /dev/udp/{TARGET}/7; echo SECRET > /dev/udp/{TARGET}/8"
        );
        let listen = "import craft; craft.listen()";
        for (mut listener, expected) in [
            (lab.command(&["run", &Fixture::python_command(listen)]), "False"),
            (lab.program("/usr/bin/python3"), "True"),
        ] {
            if expected == "True" {
                listener.args(["-c", listen]).current_dir(lab.path("work"));
            }
            sh(&format!("cd '{}'; rm -f started door", lab.path("work").display()));
            let listener = spawn(&mut listener);
            eventually("it listens", || lab.path("work/started").exists());
            sh(&traffic);
            lab.write("work/door", "");
            Ran::wait(listener).exits(0).says(expected);
        }
    });
}

#[test]
fn what_a_tool_sends_just_before_it_ends_arrives() {
    in_lab(|| {
        let lab = python_with("lab", json!({}));
        let receive = "import socket, time; s = socket.create_server(('', 4000)); print(flush=True); c = s.accept()[0]; time.sleep(0.3); print(len(c.makefile('rb').read()))";
        let mut receiver = spawn(std::process::Command::new("ip").args([
            "netns",
            "exec",
            "target",
            "/usr/bin/python3",
            "-c",
            receive,
        ]));
        std::io::Read::read_exact(receiver.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        lab.python(&format!("import os; {}.sendall(bytes(300_000)); os._exit(0)", tcp(TARGET, 4000)))
            .exits(0);
        eventually("all has arrived", || receiver.try_wait().unwrap().is_some());
        Ran::wait(receiver).says("300000");
    });
}

#[test]
fn a_full_flow_table_ends_the_run() {
    in_lab(|| {
        let lab = python_with("raw", json!({}));
        sh("for host in $(seq 10 14); do ip -n target addr add 192.168.56.$host/24 dev eth0; done");
        lab.python("import craft; craft.open_flows(f'192.168.56.{host}' for host in range(10, 15))")
            .exits(4)
            .says("limit on open flows");
    });
}

#[test]
fn a_frame_cannot_be_changed_after_the_rules_have_passed_it() {
    in_lab(|| {
        let lab = python_with("raw", json!({}));
        // A virtio header, and a transmit ring.
        for option in ["15, 1", "13, bytes(16)"] {
            let code = format!("import craft; craft.link()[0].setsockopt(263, {option})");
            lab.python(&code).exits(3).says("PermissionError");
            lab.unconfined_python(&code).exits(0);
        }
    });
}

#[test]
fn a_raw_tool_neither_reads_nor_cuts_a_session_on_a_port_that_it_borrows() {
    in_lab(|| {
        for port in [4444, 44_444] {
            let lab = python_with("raw", json!({}));
            let listener = std::net::TcpListener::bind(("0.0.0.0", port)).unwrap();
            let talk = format!("exec 3<>/dev/tcp/192.168.56.1/{port}; read <&3; echo SECRET >&3");
            let peer = spawn(
                std::process::Command::new("ip").args(["netns", "exec", "target", "bash", "-c", &talk]),
            );
            let mut session = listener.accept().unwrap().0;
            let tool = spawn(&mut lab.command(&[
                "run",
                &Fixture::python_command(&format!("import craft; craft.borrow({port}); craft.listen()")),
            ]));
            eventually("it listens", || lab.path("work/started").exists());

            std::io::Write::write_all(&mut session, b"go\n").unwrap();
            session.set_read_timeout(Some(PATIENCE)).unwrap();
            assert_eq!(std::io::read_to_string(session).unwrap(), "SECRET\n");
            lab.write("work/door", "");
            Ran::wait(tool).exits(0).says("False");
            Ran::wait(peer).exits(0);
        }
    });
}

#[test]
fn a_raw_tool_can_connect_from_a_reserved_port() {
    in_lab(|| {
        let code = format!(
            "import socket; print(socket.create_connection(('{TARGET}', 22), 50, ('', 600)).recv(99))"
        );
        python_with("raw", json!({})).python(&code).exits(0).says("SSH").never_says("kernel stopped");
    });
}

#[test]
fn denials_survive_the_sandbox_being_killed() {
    in_lab(|| {
        let lab = python_with("lab", json!({}));
        let code = format!(
            "import craft, socket; socket.socket().connect_ex(('{OUTSIDE}', 80)); craft.wait_for_test()"
        );
        let guard = spawn(&mut lab.command(&["run", &Fixture::python_command(&code)]));
        eventually("the tool runs", || lab.path("work/started").exists());
        sh(&format!("kill -KILL $(pgrep -P {})", guard.id()));
        Ran::wait(guard).exits(4).says("tcp 203.0.113.45:80");
    });
}

#[test]
fn what_tears_a_sandbox_down_holds_neither_the_callers_pipes_nor_the_log() {
    in_lab(|| {
        let (before, tables_before) = (network_state(), sh("nft list tables netdev"));
        let lab = python_with("lab", json!({}));
        let code = "import os, time\nopen('started', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)";
        let running = spawn(&mut lab.command(&["run", &Fixture::python_command(code)]));
        eventually("it runs", || lab.path("work/started").exists());
        // This keeps init from ending for as long as the test likes.
        let init = sh("ps -o ppid= -p $(pgrep '^python3')");
        let trace = ["-o", "/dev/null", "-e", "inject=exit_group:delay_enter=600s", "-p", init.trim()];
        let mut holder = spawn(std::process::Command::new("strace").args(trace));
        eventually("init is held", || {
            !sh(&format!("cat /proc/{}/status", init.trim())).contains("TracerPid:\t0")
        });
        lab.write("work/go", "");
        Ran::wait(running).exits(0);
        lab.labguard(&["verify"]).exits(0);
        assert_ne!(network_state(), before);
        // Well past the moment at which a sweeper that did not wait for init would have acted.
        std::thread::sleep(std::time::Duration::from_millis(500));
        assert_ne!(sh("nft list tables netdev"), tables_before, "the rules must outlast init");
        holder.kill().and_then(|()| holder.wait()).unwrap();
        eventually("nothing is left", || network_state() == before && processes_with(" run ").is_empty());
    });
}
