//! Runs the same real tools confined and unconfined against real servers, and compares what they find.

use std::collections::BTreeSet;

use crate::bench::{self, unconfined};
use crate::common::*;
use crate::servers::{self, WEB_ROOT};
use crate::wiring::{Relayed, TAP, TUNNEL};

/// A command, a pattern for the parts of its output that are findings, and how many there are to find.
/// `T` stands for the target.
const CASES: [(&str, &str, usize); 15] = [
    ("nmap -n -Pn -T4 -sS -p 20-90,445,8080 T", r"\d+/tcp +open|Not shown: 68 closed", 6),
    // A connect scan never hears a late answer, and on a steady link a busy machine's few milliseconds count as late.
    (
        "nmap -n -Pn -T4 -sT --min-rtt-timeout 1s -p 20-90,445,8080 T",
        r"\d+/tcp +open|Not shown: 68 closed",
        6,
    ),
    ("nmap -n -Pn -T4 -sU -p 7,8,53 T", r"\d+/udp +(open|closed) ", 3),
    ("nmap -n -Pn -T4 -sV --version-light -p 22,8080 T", r"\d+/tcp +open +\w+ .*", 2),
    ("nmap -n -T4 -sn 192.168.56.100-103", r"report for .*", 2),
    ("ffuf -s -t 10 -timeout 60 -w few -u http://T:8080/any/FUZZ", r"page\d+", 40),
    ("ffuf -s -t 200 -timeout 60 -w many -u http://T:8080/any/FUZZ", r"page\d+", 1500),
    ("gobuster dir -q -z -t 10 --timeout 60s -w few -u http://T:8080/any/", r"page\d+ +\(Status: 200", 40),
    (
        "gobuster dir -q -z -t 200 --timeout 60s -w many -u http://T:8080/any/",
        r"page\d+ +\(Status: 200",
        1500,
    ),
    ("curl -sSf -T large -w 'sent %{size_upload}' http://T:8080/large", "sent 50000000", 1),
    ("curl -sSf -o copy -w 'got %{size_download}' http://T:8080/large", "got 50000000", 1),
    ("dig +short +tries=9 +time=1 @T www.lab", r"192\.168\.56\.102", 1),
    ("dig +short +tries=9 +time=1 +ignore +bufsize=4096 @T big.lab TXT", r#"("x{200}" ?){7}"#, 1),
    ("dig +short +tcp +time=60 @T big.lab TXT", r#"("x{200}" ?){7}"#, 1),
    ("smbclient -N -t 60 //T/public -c 'ls; get note.txt -'", r"note\.txt +N +\d+|a shared note", 2),
];

fn findings(ran: &Ran, pattern: &str) -> BTreeSet<String> {
    regex_lite::Regex::new(pattern)
        .unwrap()
        .find_iter(&ran.stdout)
        .map(|found| found.as_str().to_owned())
        .collect()
}

/// `tries` is how often a pair of runs may be repeated, since loss can keep either from finding everything.
fn compare(tries: usize) {
    sh("ip netns exec target sysctl -qw net.ipv4.icmp_ratelimit=0");
    let lab = bench::lab("lab");
    let words = |count| {
        (0..count).map(|number| format!("page{number}\n")).chain(["absent\n".into()]).collect::<String>()
    };
    lab.write("work/few", words(40));
    lab.write("work/many", words(1500));
    let work = lab.path("work");
    sh(&format!("head -c 50000000 /dev/urandom > '{}/large'", work.display()));
    for (command, pattern, count) in CASES {
        let command = command.replace("/T", &format!("/{TARGET}")).replace("@T", &format!("@{TARGET}"));
        let command = command.strip_suffix(" T").map_or(command.clone(), |start| format!("{start} {TARGET}"));
        let mut pairs = Vec::new();
        let is_alike = (0..tries).any(|_| {
            await_teardown();
            let free = unconfined(&lab, &command);
            // The confined run comes last, so that the files which are compared below are its own.
            let confined = lab.run(&command).never_says("kernel stopped");
            let found = findings(&free, pattern);
            let is_alike = (free.code, confined.code, found.len()) == (0, 0, count)
                && findings(&confined, pattern) == found;
            pairs.push((free, confined));
            is_alike
        });
        assert!(is_alike, "{command}, unconfined and confined: {pairs:#?}");
    }
    sh(&format!("cd '{}'; cmp large copy; cmp large {WEB_ROOT}/large", work.display()));
}

fn start_servers() {
    servers::web();
    servers::dns();
    servers::smb();
}

fn over(link: Relayed) {
    in_lab(|| {
        link.connect(1);
        start_servers();
        compare(1);
    });
}

#[test]
fn over_a_veth() {
    in_lab(|| {
        start_servers();
        compare(1);
    });
}

#[test]
fn over_a_tap_with_50_ms() {
    over(Relayed { round_trip_ms: 50, ..TAP });
}

#[test]
fn over_a_tunnel_with_150_ms_and_a_small_mtu() {
    over(Relayed { round_trip_ms: 150, mtu: 1200, ..TUNNEL });
}

#[test]
fn over_a_link_that_loses_one_packet_in_fifty() {
    in_lab(|| {
        start_servers();
        for (link, seed) in [(TAP, 1), (TUNNEL, 2)] {
            Relayed { loss: 0.02, ..link }.connect(seed);
            compare(10);
        }
    });
}
