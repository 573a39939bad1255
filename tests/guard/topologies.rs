//! Whatever lies between this machine and the lab, a scan finds the same confined as unconfined.

use std::io::Read;
use std::net::TcpStream;
use std::process::Command;

use crate::common::*;

fn scanner(scope: Value) -> Fixture {
    let lab = Fixture::approving_with(&["nmap", "python3", "ping", "traceroute"], scope);
    // Any argument, so that only the kernel's rules are under test.
    for tool in ["nmap", "traceroute"] {
        let profile = format!(
            "program = ['/usr/bin/{tool}']\nnetwork = 'raw'\nargs = ['text*']\nenv.NMAP_PRIVILEGED = '1'"
        );
        lab.write(&format!("profiles/{tool}.toml"), profile);
    }
    lab.python_network("lab");
    lab.write("work/craft.py", include_str!("craft.py"));
    lab
}

/// Hosts, MACs, ports, states and the hop counts of the replies.
fn findings(report: &str) -> Vec<&str> {
    let starts = ["Nmap scan report", "MAC Address", "Not shown"];
    report
        .lines()
        .filter(|line| {
            starts.iter().any(|start| line.starts_with(start))
                || line.contains("/tcp")
                || line.contains("/udp")
        })
        .collect()
}

#[track_caller]
fn same_scan(lab: &Fixture, arguments: &str, must_find: &str) {
    let command = format!("nmap -n -T4 --reason {arguments}");
    let confined = lab.run(&command).exits(0).says(must_find).never_says("kernel stopped");
    await_teardown();
    assert_eq!(findings(&confined.stdout), findings(&sh(&command)), "{command}");
}

/// The whole range of traffic to one host, then proof that its neighbour is out of reach.
#[track_caller]
fn works_like_unconfined(lab: &Fixture, host: &str) {
    let six = if host.contains(':') { "-6" } else { "" };
    same_scan(lab, &format!("{six} -sS -sU -p T:22,23,80,U:7,8 {host}"), "syn-ack ttl");
    same_scan(lab, &format!("{six} -sT -p 22,23,80 {host}"), "conn-refused");
    lab.python(&format!("import craft; craft.echo('{host}', 9000)")).exits(0).never_says("kernel stopped");
    let hops =
        |output: &str| output.split_whitespace().find(|word| word.starts_with("ttl=")).unwrap().to_owned();
    let ping = format!("ping -c 1 -s 3000 {host}");
    assert_eq!(hops(&lab.run(&ping).exits(0).stdout), hops(&sh(&ping)));
    let route = |output: &str| {
        output
            .lines()
            .skip(1)
            .map(|line| line.split_whitespace().nth(1).unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let trace = format!("traceroute -n -q 1 -N 1 {host}");
    assert_eq!(route(&lab.run(&trace).exits(0).stdout), route(&sh(&trace)));
    lab.python(&format!("import craft; craft.echo('{OUTSIDE}', 9)")).exits(3).says("udp 203.0.113.45:7");
    assert_eq!(packets("outside"), 0);
}

fn unlimited_icmp(host: &str) {
    sh(&format!("ip netns exec {host} sysctl -qw net.ipv4.icmp_ratelimit=0 net.ipv6.icmp.ratelimit=0"));
}

fn both_versions() -> Value {
    json!({ "lab_networks": ["192.168.56.0/24", "fd56::/64"] })
}

#[test]
fn on_one_link() {
    in_lab(|| {
        unlimited_icmp("target");
        let lab = scanner(both_versions());
        works_like_unconfined(&lab, TARGET);
        works_like_unconfined(&lab, "fd56::101");
        same_scan(&lab, &format!("-sS -f -p 22,23 {TARGET}"), "22/tcp open");
        same_scan(&lab, &format!("-sS -g 53 -p 22,23 {TARGET}"), "22/tcp open");
    });
}

#[test]
fn on_a_bridge() {
    in_lab(|| {
        unlimited_icmp("target");
        sh("ip addr flush dev lab0; ip link add virbr0 type bridge; ip link set lab0 master virbr0; ip link set virbr0 up
            ip addr add 192.168.56.1/24 dev virbr0; ip addr add fd56::1/64 dev virbr0 nodad; ping -c 1 -w 20 fd56::101");
        let lab = scanner(both_versions());
        works_like_unconfined(&lab, TARGET);
        works_like_unconfined(&lab, "fd56::101");
    });
}

/// Puts a router at 10.9.0.2 and fd09::2 between this machine and the target.
fn add_router() {
    sh("ip netns add router; ip link set lab0 netns router; ip link add up0 type veth peer name down0 netns router
        ip netns exec router sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.{lab0,down0}.accept_dad=0
        ip addr add 10.9.0.1/24 dev up0; ip addr add fd09::1/64 dev up0 nodad; ip link set up0 up
        ip -n router -batch - <<< 'addr add 10.9.0.2/24 dev down0\naddr add fd09::2/64 dev down0\naddr add 192.168.56.254/24 dev lab0
            addr add fd56::fe/64 dev lab0\nlink set down0 up\nlink set lab0 up'
        ip -n target route add default via 192.168.56.254; ip -n target route add default via fd56::fe");
    ["target", "router"].into_iter().for_each(unlimited_icmp);
}

#[test]
fn behind_a_gateway() {
    in_lab(|| {
        add_router();
        sh(
            "ip route add 192.168.56.0/24 via 10.9.0.2; ip route add fd56::/64 via fd09::2; ping -c 1 -w 20 fd56::101",
        );
        let lab = scanner(both_versions());
        works_like_unconfined(&lab, TARGET);
        works_like_unconfined(&lab, "fd56::101");
        lab.python("import craft; craft.ping('10.9.0.2')").exits(3).says("icmp 10.9.0.2");
    });
}

#[test]
fn behind_the_default_route_once_the_interface_is_named() {
    in_lab(|| {
        add_router();
        sh(&format!("ip route replace default via 10.9.0.2 metric 1; ping -c 1 -w 20 {TARGET}"));
        scanner(json!({})).run(&format!("ping -c 1 {TARGET}")).exits(5).says("\"interface\"");
        works_like_unconfined(&scanner(json!({ "interface": "up0" })), TARGET);
    });
}

#[test]
fn through_a_tunnel() {
    const RELAY: &str = "import fcntl, os, select, struct
ends = [os.open('/dev/net/tun', os.O_RDWR) for _ in range(2)]
for number, end in enumerate(ends): fcntl.ioctl(end, 0x400454CA, struct.pack('16sH', b'tun%d' % number, 0x1001))
print(flush=True)
while True:
    for end in select.select(ends, [], [])[0]:
        try: os.write(sum(ends) - end, os.read(end, 65536))
        except OSError: pass";
    in_lab(|| {
        let mut relay = spawn(Command::new("/usr/bin/python3").args(["-c", RELAY]));
        relay.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        unlimited_icmp("target");
        sh("ip addr flush dev lab0; ip link set tun1 netns target; ip -n target link set tun1 up; ip link set tun0 up
            ip addr add 10.8.0.2/24 dev tun0; ip addr add fd08::2/64 dev tun0; ip -n target addr add 10.8.0.1/24 dev tun1
            ip -n target addr add fd08::1/64 dev tun1; ip route add 192.168.56.0/24 via 10.8.0.1; ip route add fd56::/64 dev tun0
            ping -c 1 -w 20 fd56::101");
        let lab = scanner(both_versions());
        works_like_unconfined(&lab, TARGET);
        works_like_unconfined(&lab, "fd56::101");
        relay.kill().and_then(|()| relay.wait()).unwrap();
    });
}

#[test]
fn beside_a_firewall_and_without_a_default_route() {
    in_lab(|| {
        sh(
            "ip route del default; nft 'table inet docker { chain forward { type filter hook forward priority 0; policy drop; }; \
            chain input { type filter hook input priority 0; policy drop; ct state established,related accept; }; }'",
        );
        let lab = scanner(json!({}));
        same_scan(&lab, &format!("-sS -p 22,23 {TARGET}"), "22/tcp open");
        lab.python(&format!("import craft; craft.echo('{TARGET}', 9)")).exits(0);
    });
}

#[test]
fn every_port_of_many_hosts() {
    in_lab(|| {
        sh("for host in $(seq 103 108); do ip -n target addr add 192.168.56.$host/24 dev eth0; done");
        same_scan(&scanner(json!({})), "-sS -p- 192.168.56.101-108", "8 hosts up");
    });
}

#[test]
fn several_sandboxes_and_the_operator_do_not_disturb_each_other() {
    in_lab(|| {
        let lab = scanner(json!({}));
        let banner = || {
            let mut text = String::new();
            TcpStream::connect((TARGET, 22))
                .and_then(|mut connection| connection.read_to_string(&mut text))
                .unwrap();
            assert!(text.starts_with("SSH-"));
        };
        let mut held = TcpStream::connect((TARGET, 9)).unwrap();
        let connections = format!(
            "import socket\nfor _ in range(2000): assert socket.create_connection(('{TARGET}', 22), 60).recv(4) == b'SSH-'"
        );
        let scans = ["-sS", "-sT"].map(|kind| format!("nmap -n -T4 {kind} -p- {TARGET}"));
        let others = [Fixture::python_command(&connections), format!("ping -c 4 -i 0.2 {TARGET}")];
        let mut running: Vec<_> = scans
            .iter()
            .chain(&others)
            .chain(&others)
            .map(|command| spawn(&mut lab.command(&["run", command])))
            .collect();
        for _ in 0..5000 {
            banner();
            if running.iter_mut().all(|guard| guard.try_wait().unwrap().is_some()) {
                break;
            }
        }
        let ran: Vec<_> = running
            .into_iter()
            .map(|guard| Ran::wait(guard).exits(0).never_says("DUP!").never_says("kernel stopped"))
            .collect();
        await_teardown();
        for (scan, confined) in scans.iter().zip(&ran) {
            assert_eq!(findings(&confined.stdout), findings(&sh(scan)));
        }
        (0..200).for_each(|_| banner());
        std::io::Write::write_all(&mut held, &vec![0; 10 << 20]).unwrap();
        lab.labguard(&["verify"]).exits(0).says("6 actions");
    });
}

#[test]
fn a_sandboxs_ports_keep_clear_of_this_machines() {
    in_lab(|| {
        // That leaves two blocks, and a listener is in the first.
        sh("sysctl -qw net.ipv4.ip_local_port_range='10240 65023'");
        let _listener = std::net::TcpListener::bind("0.0.0.0:65100").unwrap();
        let lab = scanner(json!({}));
        for _ in 0..5 {
            let port = lab
                .python(&format!(
                    "import socket; print(socket.create_connection(('{TARGET}', 9)).getsockname()[1])"
                ))
                .exits(0);
            assert!(port.stdout.trim().parse::<u16>().unwrap() >= 65_280);
        }
    });
}

#[test]
fn a_raw_scan_from_a_port_in_another_sandboxs_block_is_still_right() {
    in_lab(|| {
        let lab = scanner(json!({}));
        let other = spawn(&mut lab.command(&["run", "python3 -c 'import craft; craft.wait_for_test()'"]));
        eventually("the other runs", || lab.path("work/started").exists());
        let port = sh("nft list tables | grep -o 'labguard-ports-[0-9]*' | cut -d- -f3");
        let scan = lab.run(&format!("nmap -n -sS -g {} -p 22,23 {TARGET}", port.trim()));
        scan.exits(0).says("22/tcp open").says("23/tcp closed").never_says("kernel stopped");
        lab.write("work/door", "");
        Ran::wait(other).exits(0);
    });
}
