//! A sandbox takes the route that this machine would, or is refused.

use crate::bench::{self, unconfined};
use crate::common::*;
use crate::servers;
use crate::wiring::TUNNEL;

fn connect(host: &str) -> String {
    format!("import socket; print(socket.create_connection(('{host}', 22), 30).recv(4))")
}

#[test]
fn a_route_counts_only_if_a_rule_leads_to_its_table() {
    in_lab(|| {
        let lab = bench::lab("lab");
        sh("ip route del 192.168.56.0/24; ip route add 192.168.56.0/24 dev lab0 metric 500
            ip route add 192.168.56.0/24 via 10.0.2.2 table 77; ip route add 192.168.56.101 via 10.0.2.2 table 77");
        lab.python(&connect(TARGET)).exits(0).says("SSH-");
        sh("ip rule add ipproto tcp dport 80 lookup 77 pref 9");
        lab.python(&connect(TARGET)).exits(5).says("routing rule");
        sh("ip rule del pref 9; ip rule add to 192.168.56.96/28 lookup 77 pref 9");
        lab.python(&connect(TARGET)).exits(5).says("both lab0 and wan0");
        assert_eq!(packets("outside"), 0);

        sh(
            "ip rule del pref 9; ip route del 192.168.56.0/24; ip route add 192.168.56.0/24 dev lab0 table 78; ip rule add lookup 78",
        );
        lab.python(&connect(TARGET)).exits(0).says("SSH-");
    });
}

#[test]
fn a_route_that_bars_a_host_fails_as_it_does_unconfined() {
    in_lab(|| {
        let lab = bench::lab("raw");
        for (kind, error) in
            [("prohibit", "Errno 13"), ("unreachable", "Errno 113"), ("blackhole", "Errno 22")]
        {
            sh(&format!("ip route replace {kind} {TARGET}"));
            lab.python(&connect(TARGET)).exits(3).says(error);
            lab.unconfined_python(&connect(TARGET)).exits(1).says(error);
        }
        assert_eq!(packets("target"), 0);
        lab.python(&connect("192.168.56.102")).exits(0).says("SSH-");
    });
}

#[test]
fn a_routes_mtu_source_and_next_hops_and_a_permanent_neighbour_are_kept() {
    in_lab(|| {
        servers::web();
        let lab = bench::lab("lab");
        lab.write("work/upload", vec![7; 300_000]);
        sh("ip -n target link set eth0 mtu 1300; ip -n target route replace 192.168.56.0/24 dev eth0 advmss 1460
            ip route replace 192.168.56.0/24 dev lab0 mtu 1300");
        lab.run(&format!("curl -sSf -m 30 -T upload http://{TARGET}:8080/upload")).exits(0);

        let source =
            format!("import socket; print(socket.create_connection(('{TARGET}', 22), 30).getsockname()[0])");
        sh("ip addr add 192.168.56.7/32 dev lo; ip route replace 192.168.56.0/24 dev lab0 src 192.168.56.7");
        assert_eq!(lab.python(&source).exits(0).stdout, "192.168.56.7\n");

        sh("for host in 2 3; do ip -n target addr add 10.9.0.$host/24 dev eth0; done; ip addr add 10.9.0.1/24 dev lab0
            ip route replace 192.168.56.0/24 nexthop via 10.9.0.2 nexthop via 10.9.0.3");
        assert_eq!(lab.python(&source).exits(0).stdout, lab.unconfined_python(&source).exits(0).stdout);

        sh(&format!(
            "ip route replace 192.168.56.0/24 dev lab0; ip netns exec target sysctl -qw net.ipv4.conf.eth0.arp_ignore=8
             ip neigh replace {TARGET} dev lab0 lladdr $(ip -n target -br link show eth0 | awk '{{print $3}}')"
        ));
        lab.python(&connect(TARGET)).exits(0).says("SSH-");
    });
}

#[test]
fn a_tunnel_takes_in_more_than_its_mtu_and_sends_no_more() {
    in_lab(|| {
        TUNNEL.connect(0);
        sh("ip link set lab0 mtu 1200");
        let lab = bench::lab("lab");
        lab.python(&format!("import craft; craft.echo('{TARGET}', 1400)")).exits(0);
        for (options, works) in [("-s 1300", true), ("-s 1172 -M do", true), ("-s 1173 -M do", false)] {
            let ping = format!("ping -c 1 -W 30 {options} {TARGET}");
            assert_eq!(
                (lab.run(&ping).code == 0, unconfined(&lab, &ping).code == 0),
                (works, works),
                "{ping}"
            );
        }
    });
}

#[test]
fn a_lab_under_an_ipsec_policy_is_refused() {
    in_lab(|| {
        let lab = bench::lab("lab");
        let protect = |to: &str| {
            sh(&format!("ip xfrm policy add dst {to} dir out priority 9 tmpl proto esp mode transport"))
        };
        protect("203.0.113.0/24");
        lab.python(&connect(TARGET)).exits(0);
        protect("192.168.56.96/28");
        let before = packets("target");
        lab.python(&connect(TARGET)).exits(5).says("IPsec policy covers 192.168.56.96/28");
        lab.labguard(&["doctor"]).says("would be refused: an IPsec policy");
        assert_eq!(packets("target"), before);
        sh("ip xfrm policy add dst 192.168.56.0/24 dir out priority 1");
        lab.python(&connect(TARGET)).exits(0);
    });
}
