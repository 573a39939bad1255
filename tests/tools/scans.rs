//! Scans give the same hosts, ports, states and MAC addresses with the guard as without.

use crate::common::*;
use crate::servers;
use crate::workbench::*;

const FINDING: &str = r"^(Nmap scan report|\d+/(tcp|udp)|MAC Address|Not shown|All \d+ scanned|\|).*";
const ARP_REPLY: &str = r"^192\.168\S+\t\S+";

fn target_mac() -> String {
    format!(
        "MAC Address: {}",
        sh("ip netns exec target cat /sys/class/net/eth0/address").trim().to_uppercase()
    )
}

/// The guard always adds `-n`. Without it, the unconfined scan would wait for a DNS server.
#[track_caller]
fn scan(lab: &Fixture, arguments: &str, expected: &[&str]) {
    has_all(&same_findings(lab, &format!("nmap -n {arguments}"), FINDING), expected);
}

#[test]
fn discovery_finds_the_same_hosts() {
    in_lab(|| {
        let (lab, mac) = (every_tool(), target_mac());
        let both = ["for 192.168.56.101", "for 192.168.56.102", &mac];
        scan(&lab, "-sn 192.168.56.99-103", &both);
        for probe in ["-PE", "-PP", "-PS22,81", "-PA80", "-PU9"] {
            scan(&lab, &format!("-sn --disable-arp-ping {probe} 192.168.56.101-102"), &both);
        }
        let found = same_findings(&lab, "arp-scan -I lab0 192.168.56.100/30", ARP_REPLY);
        assert_eq!(found.to_uppercase().matches(&mac["MAC Address: ".len()..]).count(), 2, "{found}");
        assert_eq!(
            confined(&lab, "arp-scan -lxq").stdout.split_whitespace().collect::<Vec<_>>(),
            found.split_whitespace().collect::<Vec<_>>()
        );
    });
}

#[test]
fn a_sweep_leaves_out_this_machine_and_excluded_hosts_and_says_so() {
    in_lab(|| {
        let lab = every_tool_with(json!({ "exclude": ["192.168.56.102"] }));
        for command in ["nmap -sn -T5 192.168.56.0/25", "arp-scan --localnet"] {
            let ran = lab.run(command).exits(0).says("192.168.56.1 is this machine");
            let ran = ran.says("192.168.56.102 is excluded").never_says("the kernel stopped");
            assert!(ran.stdout.contains(TARGET) && !ran.stdout.contains("192.168.56.102"), "{ran:#?}");
        }
    });
}

#[test]
fn every_kind_of_port_scan_gives_the_same_states() {
    in_lab(|| {
        let (lab, mac) = (every_tool(), target_mac());
        sh("ip netns exec target nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; };
            add rule ip wall in tcp dport 82 drop; add rule ip wall in udp dport 82 drop; add rule ip wall in tcp dport 83 reject'");
        // The target rations its ICMP errors, which would make the two runs differ.
        sh("ip netns exec target sysctl -w net.ipv4.icmp_ratemask=0");
        let stealthy = ["22/tcp open|filtered", "81/tcp closed", "82/tcp open|filtered"];
        for (kind, [open, closed, dropped]) in [
            ("-sS", ["22/tcp open ", "81/tcp closed", "82/tcp filtered"]),
            ("-sT", ["22/tcp open ", "81/tcp closed", "82/tcp filtered"]),
            ("-sA", ["22/tcp unfiltered", "81/tcp unfiltered", "82/tcp filtered"]),
            ("-sF", stealthy),
            ("-sN", stealthy),
            ("-sX", stealthy),
        ] {
            scan(&lab, &format!("{kind} -T4 -p 22,80-83 T"), &[open, closed, dropped, "83/tcp ", &mac]);
        }
        scan(&lab, "-sU -T4 -p 7,81,82 T", &["7/udp open ", "81/udp closed", "82/udp open|filtered", &mac]);
        scan(&lab, "-sSU -pT:22,U:7 T", &["22/tcp open ", "7/udp open "]);
    });
}

#[test]
fn a_scan_of_all_ports_misses_none() {
    in_lab(|| {
        scan(&every_tool(), "-p- T", &["Not shown: 65532 closed", "9/tcp open", "22/tcp open", "80/tcp open"])
    });
}

#[test]
fn version_and_script_scans_give_the_same_results() {
    in_lab(|| {
        servers::start(&["tls"]);
        let lab = every_tool();
        scan(
            &lab,
            "-sCV -p 22,80 T",
            &["OpenSSH 9.6", "nginx 1.22.1", "http-title: Practice host", "|_/admin"],
        );
        scan(&lab, "--script banner,http-title -p 22 T", &["banner: SSH-2.0-OpenSSH_9.6"]);
        scan(&lab, "--script=ssl-cert.nse -p 443 T", &["commonName=web.lab"]);
    });
}

#[test]
fn os_detection_gets_the_same_answers_to_its_probes() {
    in_lab(|| {
        // `-d` prints the fingerprint even when it is a known one. Its part SEQ holds random numbers.
        let answers = r"(OPS|WIN|ECN|T\d|U1|IE)\([^)]*\)|^Network Distance.*";
        let found = same_findings(&every_tool(), "nmap -n -d -O --max-os-tries 1 -p 22,81 T", answers);
        has_all(&found, &["Network Distance: 1 hop", "T1(R=Y", "T5(R=Y", "U1(R=Y", "IE(R=Y"]);
    });
}

#[test]
fn kalis_wrapper_and_file_capabilities_work() {
    in_lab(|| {
        // An overlay in the lab's own mount namespace: the machine's /usr stays as it is.
        sh(
            r#"mkdir /run/kali; mount -t tmpfs tmpfs /run/kali; cd /run/kali; mkdir -p upper/{bin,lib/nmap} work
            real=/usr/lib/nmap/nmap; [ -e $real ] || real=/usr/bin/nmap
            cp $real upper/lib/nmap/nmap
            setcap cap_net_raw,cap_net_admin,cap_net_bind_service+eip upper/lib/nmap/nmap
            printf '#!/usr/bin/env sh\n[ "$(id -u)" = 0 ] || set -- --privileged "$@"\nexec /usr/lib/nmap/nmap "$@"\n' > upper/bin/nmap
            chmod 755 upper/bin/nmap
            mount -t overlay overlay -o lowerdir=/usr,upperdir=upper,workdir=work /usr"#,
        );
        assert!(sh("getcap /usr/lib/nmap/nmap").contains("cap_net_admin"));
        for owner in [0, PLAIN_USER] {
            let lab = every_tool();
            sh(&format!("chown -R {owner}:{owner} '{}'", lab.path("work").display()));
            scan(&lab, "-sS -p 22,81 T", &["22/tcp open", "81/tcp closed", &target_mac()]);
            assert_eq!(lab.log()[0]["stages"][0]["program"], "/usr/lib/nmap/nmap");
        }
    });
}

#[test]
fn every_allowed_script_is_safe_by_nmaps_own_categories_or_only_enumerates() {
    let profile: toml::Table = include_str!("../../profiles/nmap.toml").parse().unwrap();
    let choices = &profile["options"]["--script"]["any"];
    let named = |choice: usize| choices[choice]["type"].as_str().unwrap().strip_prefix("oneof:").unwrap();
    in_lab(|| {
        for (selection, must_be_safe) in
            [(choices[0]["becomes"].as_str().unwrap(), true), (named(1), true), (named(2), false)]
        {
            let help = sh(&format!("nmap --script-help '{selection}'"));
            let scripts: Vec<_> = help
                .lines()
                .zip(help.lines().skip(1))
                .filter(|(_, next)| next.starts_with("Categories: "))
                .collect();
            assert!(scripts.len() >= selection.split(',').filter(|name| !name.contains('*')).count());
            for (script, categories) in scripts {
                let unwanted = ["external", "broadcast", "dos", "exploit", "brute"];
                let is = |wanted: &str| categories.split(' ').any(|category| category == wanted);
                let is_safe = ["safe", "default", "version"].into_iter().any(is) && !is("intrusive");
                assert!(
                    (is_safe || !must_be_safe) && !unwanted.into_iter().any(is),
                    "{script}: {categories}"
                );
            }
        }
    });
}

#[test]
fn code_planted_in_the_work_folder_is_not_loaded() {
    in_lab(|| {
        let lab = every_tool();
        lab.write("work/whatweb.rb", "puts 'PLANTED'");
        lab.write("work/.curlrc", "write-out = PLANTED");
        lab.write("work/ieee-oui.txt", format!("{}\tPLANTED\n", target_mac()[13..].replace(':', "")));
        unconfined(&lab, "whatweb T || true").says("PLANTED");
        unconfined(&lab, "HOME=. curl -s T").says("PLANTED");
        unconfined(&lab, "arp-scan -I lab0 T").says("PLANTED");
        for command in ["whatweb T", "curl -s T", "arp-scan T"] {
            confined(&lab, command).never_says("PLANTED");
        }
    });
}
