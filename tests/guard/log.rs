//! The log: complete, signed, and sound after crashes.

use std::fs;

use labguard_audit::{Decision, Entry, Log, StateDirectory, verify_state};
use labguard_files::sha256;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::common::*;

const LOG: &str = "state/actions.jsonl";

/// Four actions on six lines: blocked, approved, not approved, approved.
pub fn with_history() -> Fixture {
    let lab = Fixture::new(
        json!({ "tools": ["wc", "head", "grep"], "auto_approve": ["wc", "grep"], "pipelines": true }),
    );
    lab.write("work/a.txt", "one\ntwo\n");
    for (command, code) in
        [("sh -c 'é'", 2), ("wc -l a.txt", 0), ("head a.txt", 1), ("grep o a.txt absent > found", 3)]
    {
        lab.run(command).exits(code);
    }
    lab
}

/// Sets each `prev` anew, as someone would who knows how the chain works but has no key.
fn rechained(lines: &[String]) -> String {
    let mut prev = "start".to_owned();
    let relink = |line: &String| {
        let old = serde_json::from_str::<Value>(line).unwrap()["prev"].as_str().unwrap().to_owned();
        let line = line.replacen(&format!(r#""prev": "{old}""#), &format!(r#""prev": "{prev}""#), 1);
        prev = sha256(&line);
        line + "\n"
    };
    lines.iter().map(relink).collect()
}

#[test]
fn an_action_is_recorded_in_full() {
    let lab = with_history();
    let log = lab.log();
    let (approval, outcome) = (&log[4], &log[5]);
    let hash = |path: &str| json!(sha256(fs::read(lab.path(path)).unwrap()));
    assert_eq!((&approval["asker"]["user"], &approval["asker"]["via"]), (&json!("root"), &json!("run")));
    assert_eq!(approval["scope_sha256"], hash("scope.json"));
    assert_eq!(approval["stages"][0]["program_sha256"], hash("/usr/bin/grep"));
    assert_eq!(approval["stages"][0]["profile_sha256"], sha256(include_bytes!("../../profiles/grep.toml")));
    assert_eq!(outcome["outcome"]["files"]["found"], hash("work/found"));
    assert_eq!(outcome["stderr_sha256"], sha256("grep: absent: No such file or directory\n"));
    assert_eq!((&outcome["exit_code"], &log[2]["output_sha256"]), (&json!(2), &json!(sha256("2 a.txt\n"))));
    lab.labguard(&["verify"]).exits(0).says("Chain intact: 4 actions\nSigned by SHA256:");
    assert_eq!(sh(&format!("find '{}' ! -type l -perm /077", lab.path("state").display())), "");
}

#[test]
fn a_changed_program_gets_a_new_hash() {
    let lab = Fixture::new(json!({ "tools": ["tool"], "auto_approve": ["tool"] }));
    lab.write("profiles/tool.toml", format!("program = ['{}']", lab.path("outside/tool").display()));
    for program in ["/usr/bin/true", "/usr/bin/pwd"] {
        sh(&format!("cp {program} '{}'; sleep 2.1", lab.path("outside/tool").display()));
        lab.run("tool").exits(0);
        assert_eq!(
            lab.log().iter().nth_back(1).unwrap()["stages"][0]["program_sha256"],
            sha256(fs::read(program).unwrap())
        );
    }
}

#[test]
fn a_plain_line_checker_accepts_our_logs_and_we_accept_plain_ones() {
    let lab = with_history();
    let mut prev = "start".to_owned();
    for line in lab.read(LOG).lines() {
        assert!(line.contains(&format!(r#""prev": "{prev}""#)));
        assert!(
            ["time", "command", "decision"]
                .iter()
                .all(|key| serde_json::from_str::<Value>(line).unwrap()[key].is_string())
        );
        prev = sha256(line);
    }
    let entry = |rest: &str| {
        format!(r#"{{"command": "wc \u00e9", {rest}, "prev": "x", "time": "2026-10-26T04:19:02+00:00"}}"#)
    };
    let approved = entry(r#""decision": "approved", "exit_code": 0, "output_sha256": "00""#);
    let plain = rechained(&[
        entry(r#""decision": "blocked", "reason": "r""#),
        entry(r#""decision": "refused by human""#),
        approved,
    ]);
    for text in [
        plain.clone(),
        plain.replace('\n', "\r\n"),
        format!("\u{feff}{}", plain.trim()),
        plain.replace('\n', "\n\n"),
    ] {
        lab.write("plain.jsonl", text);
        lab.labguard(&["verify", "plain.jsonl"]).exits(0).says("Chain intact: 3 actions\n").says("unsigned");
    }
    for (from, to, line) in [
        ("blocked", "approved", 2),
        (r#""prev": "start""#, r#""prev": "other", "prev": "start""#, 1),
        (r#""prev": "start""#, r#""note": {"prev": "start"}, "prev": "other""#, 1),
    ] {
        lab.write("plain.jsonl", plain.replacen(from, to, 1));
        lab.labguard(&["verify", "plain.jsonl"]).exits(1).says(&format!("Chain broken at line {line}\n"));
    }
    lab.write("plain.jsonl", &plain);
    lab.labguard(&["verify", "plain.jsonl", "--key", "state/signing_key.pub"]).exits(1).says("not signed");
    lab.write("plain.jsonl", "");
    lab.labguard(&["verify", "plain.jsonl"]).exits(1).says("empty");
    lab.labguard(&["verify", "absent.jsonl"]).exits(5);
}

#[test]
fn every_kind_of_tampering_stops_verify_seal_and_the_guard() {
    let lab = with_history();
    let original = lab.read(LOG);
    let lines: Vec<_> = original.lines().map(str::to_owned).collect();
    let edited = |at: usize, from: &str, to: &str| {
        let mut lines = lines.clone();
        lines[at] = lines[at].replacen(from, to, 1);
        lines
    };
    let unsigned: Vec<_> = (0..6)
        .map(|_| r#"{"command": "", "decision": "blocked", "prev": "x", "time": ""}"#.to_owned())
        .collect();
    let cases = [
        (edited(0, "blocked", "approved").join("\n") + "\n", 2),
        (edited(5, r#""exit_code": 2"#, r#""exit_code": 0"#).join("\n") + "\n", 6),
        (rechained(&lines[..4]), 5),
        (original[..original.len() - 20].to_owned(), 6),
        (String::new(), 1),
        (rechained(&edited(3, "head", "tail")), 4),
        (rechained(&[&lines[..3], &lines[4..]].concat()), 4),
        (rechained(&[&lines[..], &lines[3..4]].concat()), 7),
        (rechained(&unsigned), 1),
        (edited(5, r#""time""#, r#""prev": "start", "time""#).join("\n") + "\n", 6),
        (original.replace('\n', "\r\n"), 1),
        (with_history().read(LOG), 1),
    ];
    for (text, line) in cases {
        lab.write(LOG, &text);
        lab.labguard(&["verify"]).exits(1).says(&format!("Chain broken at line {line}\n"));
        lab.labguard(&["verify", LOG]).exits(1);
        lab.labguard(&["log"]).exits(1).says("cannot be relied on");
        lab.labguard(&["seal", "sealed"]).exits(1).says("nothing was sealed");
        lab.run("wc a.txt > ran").exits(5).says("tampered").says("labguard log new");
        assert!(lab.read(LOG) == text && !lab.path("sealed").exists() && !lab.path("work/ran").exists());
    }
    lab.write(LOG, &original);
    lab.run("wc a.txt").exits(0);
}

#[test]
fn after_a_deletion_only_a_new_log_that_names_the_old_lets_work_go_on() {
    for deleted in [
        "actions.jsonl",
        "head.json",
        "actions.jsonl head.json",
        "signing_key signing_key.pub",
        "signing_key actions.jsonl",
    ] {
        let lab = with_history();
        let old = lab.read(LOG);
        sh(&format!("cd '{}'; rm {deleted}", lab.path("state").display()));
        lab.labguard(&["verify"]).exits(1).says("deleted");
        lab.labguard(&["seal", "sealed"]).exits(1);
        lab.run("wc a.txt").exits(5).says("labguard log new");

        let archive =
            lab.labguard(&["log", "new", "--json"]).exits(0).json()["archive"].as_str().unwrap().to_owned();
        lab.run("wc a.txt").exits(0);
        lab.labguard(&["verify"]).exits(0).says("Chain intact: 1 actions");
        let note = lab.log()[0]["reason"].as_str().unwrap().to_owned();
        assert!(note.contains("was broken") && note.contains("archive/"), "{note}");
        assert_eq!(lab.read(&format!("{archive}/outputs/2.stdout")), "2 a.txt\n");
        if !deleted.contains("actions") {
            assert!(note.contains(&sha256(&old)) && lab.read(&format!("{archive}/actions.jsonl")) == old);
        }
    }
}

#[test]
fn a_new_log_that_could_not_name_the_old_lets_nothing_run() {
    for deleted in ["actions.jsonl", "signing_key", "signing_key head.json"] {
        let lab = with_history();
        sh(&format!("cd '{}'; rm {deleted}", lab.path("state").display()));
        let full_disk = ["-o", "trace", "-e", "inject=write:error=ENOSPC:when=1", LABGUARD, "log", "new"];
        Ran::of(lab.program("strace").args(full_disk)).exits(5).says("No space");
        lab.run("wc a.txt").exits(5).says("labguard log new");
        lab.labguard(&["log", "new"]).exits(0);
        lab.run("wc a.txt").exits(0);
    }
}

#[test]
fn any_change_to_a_signed_log_or_its_head_is_detected() {
    let lab = with_history();
    let state = StateDirectory::from_path(&lab.path("state")).unwrap();
    for name in [LOG, "state/head.json"] {
        let original = lab.read(name).into_bytes();
        // The head is padded with spaces, and whatever follows the log's last newline is a crash's.
        let length = original.trim_ascii_end().len() + usize::from(name == LOG);
        let changes = (0..length, 0..200usize, proptest::collection::vec(any::<u8>(), 0..3));
        let config = Config {
            cases: 1500,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let result = TestRunner::new(config).run(&changes, |(at, removed, inserted)| {
            let mut changed = original.clone();
            changed
                .splice(at..(at + if removed < 190 { removed % 3 } else { removed }).min(length), inserted);
            prop_assume!(!changed.starts_with(&original[..length]));
            lab.write(name, &changed);
            prop_assert!(verify_state(&state, None).unwrap().is_err());
            Ok(())
        });
        result.unwrap();
        lab.write(name, original);
    }
    lab.labguard(&["verify"]).exits(0);
}

#[test]
fn a_log_large_enough_for_several_threads_is_judged_the_same() {
    let lab = Fixture::new(json!({}));
    let mut log = Log::open(&StateDirectory::from_path(&lab.path("state")).unwrap()).unwrap();
    for decision in [Decision::Approved; 8].into_iter().chain([Decision::Outcome]) {
        let action = (decision == Decision::Outcome).then_some(1);
        log.append(
            Entry { decision, action, command: "x".repeat(1 << 20), ..Default::default() },
            &mut |_| Ok(()),
        )
        .unwrap();
    }
    assert_eq!(
        lab.labguard(&["verify", "--json"]).exits(0).json()["interrupted"],
        json!([2, 3, 4, 5, 6, 7, 8])
    );
    let lines: Vec<_> = lab.read(LOG).lines().map(str::to_owned).collect();
    for at in 0..8 {
        let mut edited = lines.clone();
        edited[at] = edited[at].replacen("xx", "xy", 1);
        lab.write(LOG, edited.join("\n") + "\n");
        assert_eq!(lab.labguard(&["verify", "--json"]).exits(1).json()["line"], at + 2);
    }
    lab.write("long.jsonl", "x".repeat(17 << 20));
    lab.labguard(&["verify", "long.jsonl"]).exits(1).says("limit");
}

#[test]
fn a_crash_is_told_apart_from_tampering() {
    let lab = with_history();
    let old_head = lab.read("state/head.json");
    lab.run("sh").exits(2);
    lab.write("state/head.json", old_head);
    let torn = r#"{"prev": "half a li"#;
    lab.write(LOG, lab.read(LOG) + torn);
    lab.labguard(&["verify"])
        .exits(0)
        .says("5 actions")
        .says("1 signed line(s) past the head")
        .says("19 torn bytes");

    lab.run("wc a.txt").exits(0);
    assert_eq!(lab.read("state/torn/line-8"), torn);
    assert!(lab.log()[7]["reason"].as_str().unwrap().contains(&sha256(torn)));
    lab.labguard(&["verify"]).exits(0).says("6 actions").never_says("crash");
}

#[test]
fn many_writers_make_one_chain() {
    let lab = Fixture::approving(&["wc"]);
    let writers: Vec<_> =
        (0..48).map(|number| spawn(&mut lab.command(&["run", ["wc", "sh"][number % 2]]))).collect();
    for (number, writer) in writers.into_iter().enumerate() {
        Ran::wait(writer).exits([0, 2][number % 2]);
    }
    lab.labguard(&["verify"]).exits(0).says("Chain intact: 48 actions").never_says("interrupted");
    assert_eq!(lab.log().len(), 72);
}

#[test]
fn a_full_disk_means_no_run_and_loses_no_outcome() {
    in_lab(|| {
        let lab = Fixture::approving(&["python3"]);
        let state = lab.path("state").display().to_string();
        sh(&format!("mkdir '{state}'; mount -t tmpfs -o size=1m,mode=700 none '{state}'"));
        let fill = || sh(&format!("cat /dev/zero >> '{state}/filler' 2>/dev/null || true"));

        let code = "import os, time\nopen('started', 'w')\nwhile not os.path.exists('full'): time.sleep(0.01)\nprint('x' * 9999)";
        let guard = spawn(&mut lab.command(&["run", &Fixture::python_command(code)]));
        eventually("the tool runs", || lab.path("work/started").exists());
        fill();
        lab.write("work/full", "");
        assert_eq!(Ran::wait(guard).exits(0).stdout.len(), 10_000);
        lab.labguard(&["log", "show", "1"])
            .exits(0)
            .says("succeeded")
            .says("only the first 0 of 10000 bytes");

        let long = "x".repeat(60_000);
        let accepted = (0..99).take_while(|_| lab.run(&long).code == 2).count();
        lab.python("open('ran', 'w')").exits(5).says("No space left");
        assert!(!lab.path("work/ran").exists());
        lab.labguard(&["verify"]).exits(0).says(&format!("Chain intact: {} actions", accepted + 1));
        sh(&format!("rm '{state}/filler'"));
        lab.python("pass").exits(0);
        sh(&format!("umount -l '{state}'"));
    });
}

#[test]
fn each_head_goes_to_the_journal() {
    in_lab(|| {
        fs::create_dir_all("/run/systemd/journal").unwrap();
        let journal = std::os::unix::net::UnixDatagram::bind("/run/systemd/journal/socket").unwrap();
        journal.set_nonblocking(true).unwrap();
        let lab = Fixture::approving(&["wc"]);
        lab.run("wc").exits(0);
        let mut message = [0; 4096];
        let last =
            std::iter::from_fn(|| journal.recv(&mut message).ok().map(|length| message[..length].to_vec()))
                .last()
                .unwrap();
        let head =
            format!("LABGUARD_LINES=2\nLABGUARD_HEAD={}\n", sha256(lab.read(LOG).lines().last().unwrap()));
        assert!(String::from_utf8(last).unwrap().ends_with(&head));
    });
}

#[test]
fn the_table_can_be_filtered() {
    let lab = with_history();
    let numbers = |filters: &[&str]| {
        let listed = lab.labguard(&[&["log", "--json"], filters].concat()).exits(0).json();
        listed.as_array().unwrap().iter().map(|action| action["action"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(numbers(&[]), [1, 2, 3, 4]);
    assert_eq!(numbers(&["--status", "blocked,not-approved"]), [1, 3]);
    assert_eq!(numbers(&["--status", "approved", "--last", "1"]), [4]);
    assert_eq!(numbers(&["--tool", "head", "--since", "1h"]), [3]);
    assert!(numbers(&["--since", "2999-01-01"]).is_empty() && numbers(&["--denied"]).is_empty());
    lab.labguard(&["log"])
        .exits(0)
        .says("failed            grep o a.txt absent > found  [grep failed with exit code 2]");
    lab.labguard(&["log", "show", "9"]).exits(5).says("no action 9");

    lab.labguard(&["log", "show", "2"]).exits(0).says("--- stdout\n2 a.txt\n");
    lab.write("state/outputs/2.stdout", "9 a.txt\n");
    lab.labguard(&["log", "show", "2"]).exits(1).says("does not match").never_says("9 a.txt");
    lab.labguard(&["seal", "sealed"]).exits(1).says("outputs/2.stdout");
}

/// `fixtures/format-1` was written by the first release. It must never be changed.
#[test]
fn what_the_first_format_stored_still_opens() {
    let lab = Fixture::new(json!({}));
    let sealed = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");
    let key = format!("{sealed}/signing_key.pub");
    lab.labguard(&["verify", sealed, "--key", &key]).exits(0).says("Chain intact: 5 actions");
    lab.labguard(&["--state", sealed, "log", "--host", TARGET, "--denied"])
        .exits(0)
        .says("tcp 203.0.113.45:80");
    lab.labguard(&["--state", sealed, "log", "show", "4"]).exits(0).says("1 received");
    lab.write("old/scope.json", fs::read(format!("{sealed}/scope.json")).unwrap());
    sh(&format!("cd '{}'; mkdir work; cp -r '{sealed}/profiles' .", lab.path("old").display()));
    lab.labguard(&["--scope", "old/scope.json", "check", "ping -c 1 web.lab"]).exits(0);
}
