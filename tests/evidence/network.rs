//! `contacted` and `capture`

use crate::common::*;
use crate::workshop::*;

#[test]
fn contacted_is_what_the_kernel_let_out_and_not_what_the_text_names() {
    in_lab(|| {
        both_ways(|shop| {
            let script =
                format!("h=192.168.56; : 192.168.56.7; curl -s $h.$((100 + 1)); curl -s {OUTSIDE}; true");
            let reply = shop.run(&script);
            assert_eq!(reply["contacted"], json!(["192.168.56.101 tcp 80"]));
            assert_eq!(shop.lab().last_line()["contacted"], reply["contacted"]);
            assert_eq!(shop.run("wc")["contacted"], json!([]));
            let both = shop.run(&format!("ping -c 1 {TARGET} && nmap -Pn -p 21-23 {TARGET}"));
            assert_eq!(both["contacted"], json!(["192.168.56.101 tcp 21-23 icmp"]));
            let found = |host: &str| {
                shop.lab().labguard(&["log", "--json", "--host", host]).json().as_array().unwrap().len()
            };
            assert_eq!((found(TARGET), found("192.168.56.7")), (2, 0));
        });
    });
}

#[test]
fn a_full_scan_of_a_network_keeps_the_record_small() {
    in_lab(|| {
        let lab = scripted(json!({}));
        lab.run("nmap -T5 -p- 192.168.56.0/24").exits(0);
        let line = lab.last_line();
        assert!(
            line["contacted"].to_string().contains("192.168.56.101-192.168.56.102 tcp ")
                && line.to_string().len() < 2000,
            "{line}"
        );
    });
}

fn tcpdump(lab: &Fixture, action: &str) -> String {
    by_hand(lab, &format!("{LABGUARD} --state state log show {action} --pcap | tcpdump -nvvr - 2>&1"))
}

#[test]
fn a_capture_has_both_directions_of_every_stage_and_is_hashed_into_the_chain() {
    in_lab(|| {
        both_ways_with(json!({ "capture": true }), |shop| {
            let lab = shop.lab();
            shop.run("wc");
            lab.labguard(&["log", "show", "1", "--pcap"]).exits(5).says("no capture");
            for _ in 0..2 {
                shop.run(&format!(
                    "ping -c 1 {TARGET} | curl -s http://{TARGET}/ && nmap -Pn -p 22 {TARGET}"
                ));
            }
            let packets = tcpdump(lab, "3");
            for expected in ["echo request", "echo reply", "GET / HTTP", "200 OK", ".101.22: Flags [S]"] {
                assert!(packets.contains(expected), "{expected} in {packets}");
            }
            assert!(!packets.contains("incorrect"), "{packets}");
            let record = &lab.last_line()["outcome"]["capture"];
            let count = packets.lines().filter(|line| line.starts_with(|c: char| c.is_ascii_digit())).count();
            assert_eq!((&record["packets"], &record["dropped"]), (&json!(count), &json!(0)));
            assert_eq!(
                record["sha256"],
                labguard_files::sha256(std::fs::read(lab.path("state/outputs/3.pcap")).unwrap())
            );

            lab.labguard(&["seal", "sealed"]).exits(0);
            assert!(lab.path("sealed/outputs/3.pcap").exists());
            by_hand(lab, "sed -i s/GET/PUT/ state/outputs/3.pcap");
            assert_eq!(
                lab.labguard(&["log", "show", "3", "--pcap"]).exits(1).says("does not match").stdout,
                ""
            );
            lab.labguard(&["verify"]).exits(1).says("outputs/3.pcap");
        });
    });
}

#[test]
fn a_capture_that_meets_the_limit_ends_on_a_whole_packet_and_says_so() {
    in_lab(|| {
        let lab = scripted(json!({ "capture": true, "max_stored_mb": 1 }));
        lab.run(&format!(
            "for n in {{1..40}}; do head -c 100000 /dev/zero; sleep 0.01; done > /dev/tcp/{TARGET}/9"
        ))
        .exits(0)
        .says("not kept: the capture after");
        let packets = tcpdump(&lab, "1");
        assert!(packets.contains("Flags [S]") && !packets.contains("truncated"), "{packets}");
        lab.labguard(&["verify"]).exits(0).says("Not kept in full");
    });
}

#[test]
fn a_capture_has_the_peers_last_fin() {
    in_lab(|| {
        let serve = "import socket, time\nserver = socket.create_server(('', 8099)); print(flush=True)\n\
                     peer = server.accept()[0]; peer.recv(1); time.sleep(0.05); peer.close()";
        let mut server =
            spawn(std::process::Command::new("ip").args(["netns", "exec", "target", "python3", "-c", serve]));
        std::io::Read::read_exact(server.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        let lab = scripted(json!({ "capture": true }));
        lab.run(&format!(": < /dev/tcp/{TARGET}/8099")).exits(0);
        let packets = tcpdump(&lab, "1");
        assert!(
            packets.lines().any(|line| line.contains(".101.8099 >") && line.contains("Flags [F.]")),
            "{packets}"
        );
        Ran::wait(server).exits(0);
    });
}

#[test]
fn a_capture_has_its_own_fragments_and_not_the_operators() {
    in_lab(|| {
        let lab = Fixture::approving_with(&["python3"], json!({ "capture": true }));
        lab.python_network("lab");
        let echo = |length: usize| {
            format!(
                "import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.sendto(b'x' * {length}, ('{TARGET}', 7)); \
                 print(len(s.recv(9000)))"
            )
        };
        let code = echo(2000)
            + "\nimport os, time; open('up', 'w')\nwhile not os.path.exists('done'): time.sleep(0.02)";
        let run = spawn(&mut lab.command(&["run", &Fixture::python_command(&code)]));
        eventually("the tool has its answer", || lab.path("work/up").exists());
        lab.unconfined_python(&echo(4000)).exits(0).says("4000");
        lab.write("work/done", "");
        Ran::wait(run).exits(0).says("2000");
        let packets = tcpdump(&lab, "1");
        assert!(packets.matches("offset 1480").count() == 2 && !packets.contains("offset 2960"), "{packets}");
    });
}
