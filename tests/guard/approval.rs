//! Only `yes`, typed on the terminal after the prompt, runs anything.

use std::os::unix::fs::symlink;

use crate::common::*;

fn counting() -> Fixture {
    let lab = Fixture::new(json!({ "tools": ["wc", "head", "grep", "python3"] }));
    lab.write("work/a.txt", "one\ntwo\n");
    lab
}

fn ask(lab: &Fixture, command: &str) -> Terminal {
    Terminal::start(&lab.command(&["run", command]))
}

#[test]
fn yes_runs_the_command_that_was_shown() {
    for user in [0, PLAIN_USER] {
        let lab = counting().for_user(user);
        let mut terminal = ask(&lab, "wc  \"a.txt\" -lc");
        let shown = terminal.answer("yes");
        assert!(
            shown.contains("Agent wants to run: wc -l -c a.txt\r\nIt may reach: no network; files in /"),
            "{shown}"
        );
        assert!(terminal.exits(0).contains("2 8 a.txt"));
        let log = lab.log();
        assert_eq!(
            (&log[0]["decision"], &log[0]["stages"][0]["argv"]),
            (&json!("approved"), &json!(["wc", "-l", "-c", "a.txt"]))
        );
        assert!(log[0]["decided_by"].as_str().unwrap().ends_with(" on the terminal"));
        assert_eq!(log[1]["exit_code"], 0);
    }
}

#[test]
fn anything_else_refuses_and_is_logged_as_what_it_was() {
    let refused = ("refused by human", "did not approve");
    let cases = [
        ("\n", refused),
        ("y\n", refused),
        ("YES\n", refused),
        ("yes please\n", refused),
        ("\x04", ("not approved", "end of input")),
        ("yes\x04\x04", ("not approved", "end of input")),
        ("\x03", ("not approved", "Ctrl-C")),
    ];
    for user in [0, PLAIN_USER] {
        let lab = counting().for_user(user);
        for (keys, (decision, reason)) in cases {
            let mut terminal = ask(&lab, "wc -l a.txt");
            terminal.expect(Terminal::PROMPT);
            terminal.type_in(keys);
            assert!(terminal.exits(1).contains("Not run."));
            let line = lab.last_line();
            assert!(
                line["decision"] == decision && line["reason"].as_str().unwrap().contains(reason),
                "{keys:?}: {line}"
            );
        }
        assert_eq!(lab.log().len(), cases.len());
    }
}

#[test]
fn no_answer_runs_out() {
    let lab = Fixture::new(json!({ "tools": ["wc"], "approval_seconds": 1 }));
    assert!(ask(&lab, "wc").exits(1).contains("no answer within 1 s"));
    assert_eq!(lab.last_line()["decision"], "not approved");
}

#[test]
fn yes_typed_before_the_prompt_does_not_count() {
    let lab = counting();
    let mut terminal = Terminal::start_after(&lab.command(&["run", "wc -l a.txt"]), "yes\nyes\n");
    terminal.answer("no");
    terminal.exits(1);
}

#[test]
fn yes_on_stdin_does_not_count() {
    let lab = counting();
    let piped = Ran::with_input(&mut lab.command(&["run", "wc -l a.txt"]), "yes\n");
    piped
        .exits(1)
        .says("there is no terminal")
        .says("labguard approve")
        .says("auto_approve")
        .never_says("2 a.txt");

    let mut shell = lab.program("sh");
    let mut terminal =
        Terminal::start(shell.args(["-c", r#"echo yes | "$0" run 'wc -l a.txt' > out"#, LABGUARD]));
    terminal.answer("no");
    terminal.exits(1);
    assert_eq!(lab.read("out"), "Not run.\n");
}

#[test]
fn hidden_characters_are_shown_as_escapes_everywhere() {
    let lab = counting();
    let hostile = format!("a\r\x1b[2J\u{202e}\u{200b}{}z", " ".repeat(5000));
    lab.write("work/b.txt", &hostile);
    let mut terminal = ask(&lab, &format!("grep -F '{hostile}' b.txt"));
    let shown = terminal.answer("yes");
    assert!(shown.contains(&format!("$'a\\r\\x1b[2J\\u202e\\u200b{}z' b.txt", "\\x20".repeat(5000))));
    let ran = terminal.exits(0);
    let listed = [&["log"][..], &["log", "show", "1"], &["log", "--json"]]
        .map(|args| Terminal::start(&lab.command(args)).exits(0));
    for screen in [ran].iter().chain(&listed) {
        assert!(
            screen.contains("\\u202e") && !screen.contains(['\x1b', '\r', '\u{202e}', '\u{200b}']),
            "{screen}"
        );
    }
}

#[test]
fn a_scope_narrowed_while_the_prompt_waits_runs_nothing() {
    let lab = counting();
    let mut terminal = ask(&lab, "wc -l a.txt");
    terminal.expect(Terminal::PROMPT);
    lab.set_scope(json!({ "tools": ["head"] }));
    terminal.type_in("yes\n");
    let screen = terminal.exits(1);
    assert!(screen.contains("the scope changed") && !screen.contains("2 a.txt"));
}

#[test]
fn a_file_swapped_for_a_link_while_the_prompt_waits_leaks_nothing() {
    for user in [0, PLAIN_USER] {
        let lab = counting().for_user(user);
        let mut terminal = ask(&lab, "head a.txt");
        terminal.expect(Terminal::PROMPT);
        std::fs::remove_file(lab.path("work/a.txt")).unwrap();
        symlink(lab.path("outside/canary.txt"), lab.path("work/a.txt")).unwrap();
        terminal.type_in("yes\n");
        assert!(!terminal.exits(3).contains("CANARY"));
        lab.unconfined_python("print(open('a.txt').read())").says("CANARY");
    }
}

#[test]
fn a_tool_sees_the_mounts_as_they_are_when_it_is_approved() {
    in_lab(|| {
        let lab = counting();
        lab.write("work/sub/f", "beneath\n");
        let sub = lab.path("work/sub").display().to_string();
        sh(&format!("mount -t tmpfs none '{sub}'; echo mounted > '{sub}/f'"));
        let mut terminal = ask(&lab, "head sub/f");
        terminal.expect(Terminal::PROMPT);
        sh(&format!("umount '{sub}'"));
        terminal.type_in("yes\n");
        assert!(terminal.exits(0).contains("beneath"));
    });
}

#[test]
fn a_tool_cannot_reach_the_terminal() {
    let lab = counting();
    let code = "import os; os.write(os.open('/dev/tty', os.O_RDWR), b'REACH' + b'ED'); assert os.isatty(0)";
    let mut terminal = ask(&lab, &Fixture::python_command(code));
    terminal.answer("yes");
    assert!(!terminal.exits(3).contains("REACHED"));
    assert!(Terminal::start(lab.program("/usr/bin/python3").args(["-c", code])).exits(0).contains("REACHED"));
}

#[test]
fn auto_approve_must_cover_every_stage_and_is_named_in_the_log() {
    let lab = Fixture::new(json!({ "tools": ["wc", "head"], "auto_approve": ["wc"], "pipelines": true }));
    lab.run("wc").exits(0);
    assert_eq!(lab.log()[0]["decided_by"], "auto_approve: wc");
    lab.run("wc | head").exits(1);
}

#[test]
fn a_missing_tool_is_reported_before_anyone_is_asked() {
    let lab = Fixture::new(json!({ "tools": ["ghost"] }));
    lab.write("profiles/ghost.toml", "program = ['/usr/bin/no-such-program']");
    let screen = ask(&lab, "ghost").exits(5);
    assert!(screen.contains("ghost is not installed") && !screen.contains("Type yes"));
    lab.labguard(&["check", "ghost"]).exits(0).says("not installed");
}

#[test]
fn a_quiet_tool_shows_the_time_and_ctrl_c_keeps_its_output() {
    let lab = counting();
    let mut terminal = ask(
        &lab,
        &Fixture::python_command("import time; print('part' + 'ial', flush=True); time.sleep(100)"),
    );
    terminal.answer("yes");
    terminal.expect("partial");
    terminal.expect("running for 0:0");
    terminal.type_in("\x03");
    assert!(terminal.exits(4).contains("cancelled by Ctrl-C"));
    assert_eq!(lab.last_line()["outcome"]["result"], "cancelled");
    lab.labguard(&["log", "show", "1"]).exits(0).says("--- stdout\npartial\n");
}
