//! `labguard report`, with `report.js` looking at it in Chromium.

use labguard_audit::{Decision, Entry, Log, StateDirectory};

use crate::common::*;
use crate::workshop::*;

fn in_browser(lab: &Fixture, scene: &str) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/evidence/report.js");
    Ran::of(lab.program("node").args([script, scene])).exits(0);
}

#[test]
fn the_report_keeps_hostile_text_as_text_and_masks_secrets() {
    in_lab(|| {
        let lab = Fixture::approving(&["python3", "ping"]);
        lab.python_network("lab");
        let hostile = "</pre></details><script>alert(1)</script><img src=x onerror=alert(2)>";
        lab.python(&format!("print('{hostile}\\n\\x1b[31mtoken=' + 'sk-live-' + '0123456789ab\\u202e')"))
            .exits(0);
        lab.run(&format!("'{hostile}' 'a b' password=hunter2hunter2")).exits(2);
        lab.run("python3 -V --password hunter2hunter2 $'a\\nb password=hunter2hunter2'");
        lab.run(&format!("ping -c 1 {TARGET}")).exits(0);
        lab.python(&format!("import socket; socket.create_connection(('{OUTSIDE}', 80))")).exits(3);

        lab.labguard(&["report"]).exits(0).says("Wrote report.html");
        let page = lab.read("report.html");
        for absent in
            ["<script>", "<img", "sk-live-0123", "hunter2", "\x1b", "\u{202e}", "href=\"http", "src=\""]
        {
            assert!(!page.contains(absent), "{absent}");
        }
        for present in [
            "Chain intact: 5 actions",
            "&#60;script&#62;",
            "<code>192.168.56.101</code>",
            ">tcp 203.0.113.45:80</td>",
            "1 received",
            "lab_networks",
        ] {
            assert!(page.contains(present), "{present}");
        }

        lab.labguard(&["report", "--output", "scope.json"]).exits(5).says("not a labguard report");
        lab.write("state/actions.jsonl", lab.read("state/actions.jsonl").replacen("blocked", "approved", 1));
        lab.labguard(&["report"]).exits(1);
        assert!(lab.read("report.html").contains("Chain broken at line 4"));
    });
}

#[test]
fn a_client_sees_the_heading_the_findings_and_who_approved_what() {
    in_lab(|| {
        let engagement = json!({ "title": "Web <lab>", "client": "ACME", "tester": "Red team", "authorisation": "Letter 7" });
        let lab = scripted(json!({ "engagement": engagement }));
        lab.write("work/made-up", "Nmap scan report for 192.168.56.66\n23/tcp open telnet\n");
        lab.write("work/config", "password=\"it's-Tr0ub4dor\"\n");
        for (command, code) in [
            ("nmap -sn 192.168.56.0/24", 0),
            ("nmap -sV -p 22,23 192.168.56.101", 0),
            ("nmap -p 80 -oX - 192.168.56.101 > scan.xml", 0),
            ("cat made-up", 0),
            ("wc \"it's-Tr0ub4dor\"", 3),
            ("cat config", 0),
            ("echo '<script>document.title = 1</script>' $HOME; curl -s 203.0.113.$((45))", 3),
            ("ping -c 1 203.0.113.45", 2),
        ] {
            lab.run(command).exits(code);
        }
        lab.labguard(&["report"]).exits(0);
        assert!(!lab.read("report.html").contains("Tr0ub4dor"));
        in_browser(&lab, "client");
        let printed = by_hand(&lab, "pdftotext -layout report.pdf -");
        for expected in
            ["Web <lab>", "Letter 7", "OpenSSH 9.6", "unchecked", "ping -c 1 203.0.113.45", "auto_approve"]
        {
            assert!(printed.contains(expected), "{expected} in {printed}");
        }
        assert!(!printed.contains("Search commands"));
    });
}

#[test]
fn a_long_report_stays_small_and_every_action_can_be_found() {
    let lab = Fixture::new(json!({}));
    let mut log = Log::open(&StateDirectory::from_path(&lab.path("state")).unwrap()).unwrap();
    for number in 1..=3500 {
        let decision = if number == 3000 { Decision::Refused } else { Decision::Blocked };
        let (command, reason) = (format!("tool <{number}>&"), Some(format!("reason {}", number / 3400)));
        log.append(Entry { decision, command, reason, ..Entry::default() }, &mut |_| Ok(())).unwrap();
    }
    lab.labguard(&["report"]).exits(0);
    assert!(lab.read("report.html").len() < 500_000);
    in_browser(&lab, "long");
}
