//! `labguard seal`

use crate::common::*;
use crate::workshop::*;

#[test]
fn a_seal_checks_out_with_standard_tools_alone() {
    let lab = with_history();
    lab.labguard(&["seal", "out/day one"]).exits(0).says("Chain intact: 4 actions");
    let steps: Vec<_> = lab
        .read("out/day one/README.txt")
        .lines()
        .filter(|line| line.starts_with("  "))
        .map(str::to_owned)
        .collect();
    let follow =
        |step: &str| Ran::of(lab.program("sh").args(["-c", step]).current_dir(lab.path("out/day one")));
    let sums = follow(&steps[0]).exits(0);
    for name in ["actions.jsonl", "scope.json", "profiles/grep.toml", "outputs/2.stdout", "labguard.json"] {
        assert!(sums.stdout.contains(&format!("{name}: OK")), "{name}");
    }
    follow(&steps[1]).exits(0).says("Good \"labguard-seal\" signature");
    assert!(
        lab.read("out/day one/labguard.json")
            .contains(&labguard_files::sha256(std::fs::read(LABGUARD).unwrap()))
    );
    follow("grep -r PRIVATE .").exits(1);
    lab.labguard(&["seal", "out/day one"]).exits(5).says("not a new or empty folder");

    follow("echo >> scope.json; sha256sum actions.jsonl scope.json > SHA256SUMS.txt").exits(0);
    follow(&steps[1]).exits(255);
}

#[test]
fn verify_finds_any_change_to_a_seal_and_says_which_key_it_used() {
    let lab = with_history();
    lab.labguard(&["seal", "sealed"]).exits(0);
    lab.labguard(&["verify", "sealed"]).exits(0).says("state/signing_key");
    lab.write("mine.pub", format!("\u{feff}{}\r\n", lab.read("state/signing_key.pub").trim()));
    lab.labguard(&["verify", "sealed", "--key", "mine.pub", "--state", "none"])
        .exits(0)
        .says("the key in mine.pub");
    lab.labguard(&["verify", "sealed", "--state", "none"]).exits(5).says("--key");
    with_history()
        .labguard(&["verify", lab.path("sealed").to_str().unwrap()])
        .exits(1)
        .says("not signed by the key");

    for (change, problem) in [
        ("echo >> outputs/2.stdout", "outputs/2.stdout was changed"),
        ("rm scope.json", "scope.json was removed"),
        ("touch profiles/sh.toml", "profiles/sh.toml was added"),
        ("sed -i 1d SHA256SUMS.txt", "not signed"),
        ("rm SHA256SUMS.txt*", "SHA256SUMS.txt was removed"),
    ] {
        sh(&format!("cd '{}'; rm -rf copy; cp -r sealed copy; cd copy; {change}", lab.root().display()));
        lab.labguard(&["verify", "copy"]).exits(1).says(problem);
    }
}

#[test]
fn an_earlier_seal_shows_a_log_that_was_rolled_back() {
    let lab = with_history();
    let in_lab_folder = |script: &str| sh(&format!("cd '{}'; {script}", lab.root().display()));
    in_lab_folder("cp -a state earlier");
    lab.run("wc a.txt").exits(0);
    lab.labguard(&["seal", "sealed"]).exits(0);
    lab.run("wc -c a.txt").exits(0);
    lab.labguard(&["verify", "--against", "sealed"]).exits(0).says("It extends the log sealed in sealed");

    in_lab_folder("rm -r state; mv earlier state");
    for _ in 0..3 {
        lab.labguard(&["verify"]).exits(0);
        lab.labguard(&["verify", "--against", "sealed"]).exits(1).says("does not begin with the 8 lines");
        lab.run("wc -w a.txt").exits(0);
    }
}

fn checks_with_standard_tools(lab: &Fixture, seal: &str) {
    by_hand(lab, &format!("cd {seal}; grep '^  ' README.txt | sh -e"));
    lab.labguard(&["verify", seal]).exits(0);
}

#[test]
fn a_seal_holds_the_work_folder_but_no_link_special_file_state_or_earlier_seal() {
    let lab = scripted(json!({ "work_dir": null, "engagement": { "title": "Web lab", "client": "ACME" } }));
    lab.run(
        "mkdir -p loot/empty fake; echo scan > loot/a; echo odd > $'n\\xff\\n\\\\x'; ln -s /etc/passwd link; ln -s /etc folder; \
         mkfifo pipe; truncate -s 200M sparse; touch fake/SHA256SUMS.txt{,.sig} fake/hidden",
    )
    .exits(0);
    lab.labguard(&["seal", "first"]).exits(0).says("left-out.txt names 3");
    lab.write("first/planted", "later");
    lab.labguard(&["seal", "second"]).exits(0);
    checks_with_standard_tools(&lab, "second");
    assert_eq!(
        lab.read("second/left-out.txt"),
        "work/first: an earlier seal\nwork/folder: a link\nwork/link: a link\nwork/pipe: a special file\n"
    );
    assert_eq!(
        by_hand(&lab, "cd second/work; cat loot/a n?*x; ls first; ls fake/h*"),
        "scan\nodd\nplanted\nfake/hidden\n"
    );
    by_hand(
        &lab,
        "! grep -rq PRIVATE second; [ -z \"$(find second -name '.seal*' -o -name state -o ! -type d ! -type f)\" ]",
    );
    assert!(by_hand(&lab, "du -k second/work/sparse").starts_with("0\t"));
    assert!(lab.read("second/README.txt").starts_with("Title: Web lab\nClient: ACME\n"));
    lab.write("second/work/loot/a", "edited");
    lab.labguard(&["verify", "second"]).exits(1).says("work/loot/a was changed");
    lab.labguard(&["seal", "third", "--no-work"]).exits(0);
    assert!(!lab.path("third/work").exists());
}

#[test]
fn the_work_folder_is_read_as_its_owner() {
    let lab = with_history();
    by_hand(
        &lab,
        &format!(
            "chown -R {PLAIN_USER}:{PLAIN_USER} work; chmod -R go= work; install -m 600 outside/canary.txt work/roots"
        ),
    );
    lab.labguard(&["seal", "sealed"]).exits(0);
    assert_eq!(lab.read("sealed/work/a.txt"), "one\ntwo\n");
    assert!(lab.read("sealed/left-out.txt").starts_with("work/roots: Permission denied"));
}

#[test]
fn archived_logs_are_sealed_without_their_private_key() {
    let lab = with_history();
    let old = lab.read("state/actions.jsonl");
    lab.labguard(&["log", "new"]).exits(0);
    lab.write("state/signing_key", "PRIVATE, and damaged");
    lab.labguard(&["log", "new"]).exits(0);
    lab.labguard(&["seal", "sealed"]).exits(0);
    checks_with_standard_tools(&lab, "sealed");
    let first =
        by_hand(&lab, "! grep -rq PRIVATE sealed; ls -d sealed/archive/* | head -1").trim().to_owned();
    assert_eq!(lab.read(&format!("{first}/actions.jsonl")), old);
    assert_eq!(lab.read(&format!("{first}/outputs/2.stdout")), "2 a.txt\n");
    lab.labguard(&["verify", &first, "--key", &format!("{first}/signing_key.pub")])
        .exits(0)
        .says("4 actions");
}

#[test]
fn a_long_seal_or_report_shows_progress() {
    let lab = with_history();
    for (args, sign) in [
        (&["seal", "sealed"][..], "labguard: sealed "),
        (&["report"], "labguard: looking for secrets in action"),
    ] {
        let slow = [
            "-o",
            "trace",
            "-P",
            "state/actions.jsonl",
            "-P",
            "state/outputs/2.stdout",
            "-e",
            "inject=read,pread64:delay_enter=400000",
        ];
        Ran::of(lab.program("strace").args(slow).arg(LABGUARD).args(args)).exits(0).says(sign);
    }
}

#[test]
fn another_labs_files_and_client_never_get_into_the_evidence() {
    let (lab, other) = (with_history(), scripted(json!({ "engagement": { "client": "Other client" } })));
    other.write("work/theirs", "");
    let state = lab.path("state").display().to_string();
    other.labguard(&["--state", &state, "seal", "sealed"]).exits(0);
    other.labguard(&["--state", &state, "report"]).exits(0);
    assert_eq!(
        by_hand(&other, "! grep -rq 'Other client' sealed report.html; ls sealed/work"),
        "a.txt\nfound\n"
    );
}

/// Seals into `out/sealed`, and has strace send `signal_name` at the first use of `system_call`.
fn seal_with_signal(lab: &Fixture, wrapper: &str, system_call: &str, signal_name: &str) {
    let injection = format!("inject={system_call}:signal={signal_name}:when=1");
    Ran::of(lab.program("env").args([
        "--default-signal",
        "strace",
        "-o",
        "trace",
        "-e",
        &injection,
        wrapper,
        LABGUARD,
        "seal",
        "out/sealed",
    ]));
}

#[test]
fn a_termination_signal_leaves_no_partial_seal() {
    let lab = with_history();
    for signal_name in ["SIGINT", "SIGTERM", "SIGHUP"] {
        // These calls copy the first file, and precede the final rename.
        for system_call in ["pwrite64", "syncfs"] {
            seal_with_signal(&lab, "env", system_call, signal_name);
            assert!(lab.read("trace").contains(&format!("killed by {signal_name}")), "{system_call}");
            assert_eq!(by_hand(&lab, "ls -A out"), "", "{signal_name} at {system_call}");
        }
    }
    seal_with_signal(&lab, "nohup", "pwrite64", "SIGHUP");
    lab.labguard(&["verify", "out/sealed"]).exits(0);
}
