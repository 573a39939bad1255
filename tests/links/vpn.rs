//! A practice platform behind a real VPN. `lab0` carries only the VPN's own packets here.

use crate::bench::{self, unconfined};
use crate::common::*;
use crate::servers;

const PLATFORM: &str = "10.129.0.5";

fn platform_lab() -> Fixture {
    servers::web();
    servers::dns();
    let lab = bench::lab("lab");
    lab.write("scope.json", lab.read("scope.json").replace("192.168.56.0/24", "10.129.0.0/16"));
    lab
}

fn await_platform() {
    eventually("the VPN is up", || sh("ip route").contains("10.129.0.0/16"));
    sh(&format!("ping -c 1 -w 60 {PLATFORM}"));
}

#[track_caller]
fn scans_as_unconfined(lab: &Fixture) {
    let scan = format!("nmap -n -Pn -T4 -sS -sU --reason -p T:23,8080,U:7,53 {PLATFORM}");
    let ports = |ran: Ran| {
        ran.exits(0)
            .says("syn-ack ttl 64")
            .stdout
            .lines()
            .filter(|line| line.contains("ttl"))
            .collect::<String>()
    };
    let confined = ports(lab.run(&scan));
    await_teardown();
    assert_eq!(confined, ports(unconfined(lab, &scan)));
    lab.run(&format!("ping -c 1 -W 30 -s 3000 {PLATFORM}")).exits(0);
}

/// Runs a slow scan, and does `restart` once it is under way.
fn scan_during(lab: &Fixture, restart: impl FnOnce()) -> Ran {
    let scan = spawn(
        &mut lab.command(&["run", &format!("nmap -n -Pn -sS --scan-delay 200ms -p 1-2000 {PLATFORM}")]),
    );
    eventually("the scan has begun", || sh("nft list ruleset netdev").contains(&format!("{PLATFORM} . tcp")));
    restart();
    Ran::wait(scan)
}

#[test]
fn through_openvpn_which_restarts_in_mid_scan() {
    in_lab(|| {
        sh(&format!(
            r#"mkdir /run/vpn; cd /run/vpn; ip -n target addr add {PLATFORM}/32 dev lo; ip -n target link set lo up
            for side in server client; do
              openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $side.key -out $side.crt -subj /CN=$side
              printf '%s\n' 'dev tun' "key $side.key" "cert $side.crt" "log $side.log" "writepid $side.pid" daemon > $side.conf
            done
            fingerprint() {{ openssl x509 -in $1.crt -noout -fingerprint -sha256 | cut -d= -f2; }}
            ip netns exec target openvpn --cd /run/vpn --config server.conf --dh none --topology subnet --server 10.10.14.0 255.255.254.0 \
              --local {TARGET} --push 'route 10.129.0.0 255.255.0.0' --peer-fingerprint $(fingerprint client)
            openvpn --cd /run/vpn --config client.conf --client --nobind --remote {TARGET} --peer-fingerprint $(fingerprint server)"#
        ));
        await_platform();
        let lab = platform_lab();
        lab.labguard(&["doctor"])
            .exits(0)
            .says("tun0 (tunnel, tun; MTU 1500) as 10.10.14.2: 10.129.0.0/16 via 10.10.14.1");
        scans_as_unconfined(&lab);

        let old_link = sh("ip -o link show tun0");
        scan_during(&lab, || drop(sh("kill -USR1 $(cat /run/vpn/client.pid)"))).exits(4).says("tun0 went");
        eventually("there is a new link", || {
            sh("ip -o link show").lines().any(|link| link.contains("tun0") && link != old_link.trim_end())
        });
        await_platform();
        scans_as_unconfined(&lab);
    });
}

/// The user-space implementation makes the same kind of link as the kernel's module, which not every kernel has.
#[test]
fn through_wireguard() {
    in_lab(|| {
        sh(&format!(
            "mkdir /run/vpn; cd /run/vpn; umask 077; ip -n target addr add {PLATFORM}/32 dev lo; ip -n target link set lo up
            there='ip netns exec target'; wg genkey > near; wg genkey > far; export WG_I_PREFER_BUGGY_USERSPACE_TO_POLISHED_KMOD=1
            wireguard-go wg0 >log 2>&1; $there wireguard-go wg1 >log 2>&1
            $there wg set wg1 private-key far listen-port 51820 peer $(wg pubkey < near) allowed-ips 10.10.14.2/32
            wg set wg0 private-key near peer $(wg pubkey < far) allowed-ips 10.129.0.0/16 endpoint {TARGET}:51820
            $there ip addr add 10.10.14.1/23 dev wg1; $there ip link set wg1 up
            ip addr add 10.10.14.2/32 dev wg0; ip link set wg0 up; ip route add 10.129.0.0/16 dev wg0"
        ));
        await_platform();
        let lab = platform_lab();
        scans_as_unconfined(&lab);
        scan_during(&lab, || drop(sh("ip link del wg0"))).exits(4).says("wg0 went");
    });
}

#[test]
fn init_names_the_networks_behind_a_vpn_and_picks_none() {
    in_lab(|| {
        sh("ip link del lab0; ip tuntap add tun0 mode tun; ip addr add 10.10.14.7/23 dev tun0; ip link set tun0 up
            ip route add 10.129.0.0/16 via 10.10.14.1");
        let lab = Fixture::new(json!({}));
        let ran = lab
            .labguard(&["init", "--scope", "new/scope.json"])
            .exits(5)
            .never_says("host-only")
            .never_says("192.168.56");
        ran.says("10.129.0.0/16 on tun0 (routed through the VPN); 10.10.14.0/23 on tun0 (the VPN's own")
            .says("--network");
        assert!(!lab.path("new").exists());
        sh("ip link del tun0");
        lab.labguard(&["init", "--scope", "new/scope.json"]).exits(0).says("for no network");
        assert!(!lab.read("new/scope.json").contains("192.168.56"));
    });
}
