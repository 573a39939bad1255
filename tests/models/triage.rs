//! Triage with a model: what leaves, what is believed, and what the process can still do.

use labguard_files::DirectoryHandle;

use crate::common::*;
use crate::saved::{BREAK_IN, PRIVATE, folder_with};
use crate::server::{Answer, PROVIDERS, Server, text};

const TRIAGE: [&str; 3] = ["triage", "logs/a.log", "--json"];
const PAGED: &str = "2026-05-19T22:09:12Z mail[96]: paged EMAIL_1";

fn with_log(content: &str) -> Fixture {
    folder_with(&[
        ("logs/a.log", content.as_bytes()),
        ("logs/other.log", b"a line that only the neighbour has\n"),
    ])
}

fn finding(evidence: &[&str]) -> Value {
    let anomaly = json!({ "summary": "EMAIL_1 was paged", "evidence": evidence, "confidence": "low" });
    json!({ "file": "a.log", "verdict": "suspicious", "anomalies": [anomaly], "recommended_action": "Ask." })
}

fn clean() -> Answer {
    text(json!({ "file": "a.log", "verdict": "clean", "anomalies": [], "recommended_action": "Relax." }))
}

fn read(arguments: Value) -> Answer {
    Answer::Calls(vec![("read_log", arguments)])
}

#[test]
fn no_secret_leaves_and_evidence_comes_from_the_file() {
    in_lab(|| {
        for provider in PROVIDERS {
            let calls = vec![
                ("read_log", json!({ "filename": "a.log" })),
                ("read_log", json!({ "filename": "../scope.json" })),
                ("run_command", json!({ "command": "id" })),
            ];
            let quotes = [PAGED, "8: 2026-05-19T22:05:48Z shop[412]: POST /v2/keys"];
            let server = Server::script(provider, &[Answer::Calls(calls), text(finding(&quotes))]);
            let found = server.labguard(&with_log(BREAK_IN), &TRIAGE).exits(0).never_says(PRIVATE[0]).json();
            server.never_got(&PRIVATE);
            let results = &server.received()[1].body;
            assert!(
                ["11: 2026", "bare file name", "there is no tool"].iter().all(|it| results.contains(it)),
                "{results}"
            );
            let added = found["anomalies"].as_array().unwrap().last().unwrap();
            assert_eq!(
                (&added["summary"], &added["lines"]),
                (&json!("duty@example.org was paged"), &json!([8, 10]))
            );
            assert_eq!(added["evidence"][1], BREAK_IN.lines().nth(9).unwrap());
        }
    });
}

#[test]
fn the_model_cannot_lower_the_floor() {
    in_lab(|| {
        let lab = with_log(BREAK_IN);
        let found =
            Server::script("ollama", &[clean()]).labguard(&lab, &TRIAGE).exits(0).never_says("Relax").json();
        let floor = lab.labguard(&["triage", "logs/a.log", "--json", "--no-model"]).json();
        assert_eq!((&found["verdict"], &found["anomalies"]), (&json!("malicious"), &floor["anomalies"]));
    });
}

#[test]
fn an_invalid_finding_gets_one_retry_and_then_fails() {
    in_lab(|| {
        let lab = with_log(BREAK_IN);
        let good = finding(&[PAGED]).to_string();
        for (bad, reason) in [
            (
                finding(&["2026-05-19T22:09:13Z sshd[1]: an invented line"]).to_string(),
                "not a line that was shown",
            ),
            (finding(&[]).to_string(), "no evidence"),
            (finding(&[""]).to_string(), "not a line that was shown"),
            (finding(&["10: "]).to_string(), "not a line that was shown"),
            (good.replacen('{', "{\"verdict\":\"clean\",", 1), "duplicate field `verdict`"),
            (good.replace("suspicious", "clean"), "a clean verdict"),
            (good.replace("suspicious", "fine"), "unknown variant"),
            (good.replace("a.log", "b.log"), "must be"),
            (format!("{good}\n{good}"), "trailing characters"),
            ("All good!".into(), "not one JSON object"),
        ] {
            let server = Server::script("ollama", &[text(bad)]);
            server.labguard(&lab, &TRIAGE).exits(5).says("invalid twice").says(reason);
            assert_eq!(server.received().len(), 2);
        }
        for provider in PROVIDERS {
            let server = Server::script(provider, &[text("Hm."), text(&good)]);
            server.labguard(&lab, &TRIAGE).exits(0).says("was paged");
            assert!(server.received()[1].body.contains("additionalProperties"));
        }
    });
}

#[test]
fn a_finding_in_a_code_fence_is_accepted() {
    in_lab(|| {
        let server =
            Server::script("ollama", &[text(format!("Here:\n```json\n{:#}\n```", finding(&[PAGED])))]);
        server.labguard(&with_log(BREAK_IN), &TRIAGE).exits(0).says("was paged");
        assert_eq!(server.received().len(), 1);
    });
}

#[test]
fn evidence_must_have_been_shown_and_be_from_this_file() {
    in_lab(|| {
        let lab = with_log(
            &(1..=50).map(|job| format!("the nightly job number {job} is done\n")).collect::<String>(),
        );
        let cites = |line| text(finding(&[line]));
        let folded = "the nightly job number 30 is done";
        Server::script("ollama", &[cites(folded)]).labguard(&lab, &TRIAGE).exits(5);
        let looked_up = [read(json!({ "filename": "a.log", "search": "number 30" })), cites(folded)];
        let found = Server::script("ollama", &looked_up).labguard(&lab, &TRIAGE).exits(0).json();
        assert_eq!(found["anomalies"][0]["lines"], json!([30]));
        let next_door =
            [read(json!({ "filename": "other.log" })), cites("a line that only the neighbour has")];
        Server::script("ollama", &next_door).labguard(&lab, &TRIAGE).exits(5).says("invalid twice");
    });
}

#[test]
fn the_digest_folds_the_many_and_shows_the_one() {
    in_lab(|| {
        let request =
            |n: u32, status| format!("10.0.{}.1 \"POST /login HTTP/1.1\" {status} {n} id=7a{n:x}\n", n % 200);
        let log: String = (1..=5000).map(|n| request(n, if n == 3456 { 200 } else { 302 })).collect();
        let server = Server::script("ollama", &[clean()]);
        let found = server.labguard(&with_log(&log), &TRIAGE).exits(0).json();
        assert_eq!(
            found["coverage"],
            json!({ "lines": 5000, "lines_understood": 5000, "percent_understood": 100, "lines_unseen_by_model": 0 })
        );
        let digest = server.received()[0].last_text();
        assert!(
            digest.contains("\n3456: IP_2") && digest.contains("and 4998 more") && digest.len() < 500,
            "{digest}"
        );
    });
}

#[test]
fn text_that_the_model_did_not_see_is_never_called_clean() {
    in_lab(|| {
        let word =
            |n: usize| n.to_string().bytes().map(|digit| char::from(digit - b'0' + b'g')).collect::<String>();
        let log: String =
            (0..900).map(|n| format!("an unusual thing called {} happened\n", word(n))).collect();
        let (lab, server) = (with_log(&log), Server::script("ollama", &[clean()]));
        assert_eq!(server.labguard(&lab, &TRIAGE).exits(0).json()["verdict"], "unknown");
        let parts: Vec<_> = server.received().iter().map(|request| request.last_text()).collect();
        assert!(parts.len() > 1 && parts.concat().matches("unusual").count() == 900);
        server
            .labguard(&lab, &["triage", "logs/a.log", "--max-parts", "1"])
            .exits(5)
            .says("cannot be called clean");
        server.labguard(&with_log(&"long ".repeat(9000)), &TRIAGE).exits(5).says("cannot be called clean");
    });
}

#[test]
fn an_exhausted_budget_is_a_failure() {
    in_lab(|| {
        let server =
            Server::start("ollama", |turn, _| read(json!({ "filename": "a.log", "start_line": turn })));
        for (option, reason) in
            [("--max-turns", "2 turns"), ("--max-calls", "2 tool calls"), ("--max-bytes", "2 bytes")]
        {
            server
                .labguard(&with_log(BREAK_IN), &["triage", "logs/a.log", option, "2"])
                .exits(5)
                .says(reason);
        }
        assert_eq!(server.received().len(), 2 + 3);
    });
}

#[test]
fn show_outbound_prints_the_very_bytes_and_sends_nothing() {
    in_lab(|| {
        for provider in PROVIDERS {
            let (lab, server) = (with_log(BREAK_IN), Server::script(provider, &[clean()]));
            let shown = server.labguard(&lab, &["triage", "logs/a.log", "--show-outbound"]).exits(0).stdout;
            assert!(server.received().is_empty());
            server.labguard(&lab, &TRIAGE).exits(0);
            assert_eq!(shown, format!("{}\n", server.received()[0].body));
        }
    });
}

#[test]
fn confinement_leaves_only_reading_the_folder() {
    in_lab(|| {
        let lab = with_log(BREAK_IN);
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let attempts = || {
            [
                std::fs::read(lab.path("logs/a.log")).is_ok(),
                std::fs::read(lab.path("outside/canary.txt")).is_ok(),
                std::fs::write(lab.path("logs/other.log"), "x").is_ok(),
                std::process::Command::new("/usr/bin/true").status().is_ok(),
                std::net::TcpStream::connect(listener.local_addr().unwrap()).is_ok(),
            ]
        };
        assert_eq!(attempts(), [true; 5]);
        // Landlock binds the calling thread alone, so this one can still clean up.
        std::thread::scope(|scope| {
            scope.spawn(|| {
                labguard::triage::confine(&DirectoryHandle::open(&lab.path("logs")).unwrap(), None).unwrap();
                assert_eq!(attempts(), [true, false, false, false, false]);
            });
        });
    });
}
