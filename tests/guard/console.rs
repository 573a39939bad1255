//! `labguard approve`

use nix::sys::signal::Signal;

use crate::common::*;
use crate::served::Served;

fn served(more: Value) -> Served {
    let mut scope = json!({ "tools": ["grep", "ping", "python3"], "pipelines": true });
    scope.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let lab = Fixture::new(scope);
    lab.write("work/a.txt", "0123456789\n");
    Served::start(lab, &[])
}

#[test]
fn it_shows_the_whole_request_and_takes_yes_or_no() {
    let served = served(json!({}));
    let early = served.ask("grep -c '\x1b[2J\u{202e}' a.txt");
    let mut console = served.console();
    let shown = console.answer("no look at the \x07 web server first");
    for part in [
        "from root (uid 0",
        "grep -c $'\\x1b[2J\\u202e' a.txt",
        "It may reach: no network",
        "A grant would cover: grep -c ...",
    ] {
        assert!(shown.contains(part), "{shown}");
    }
    Ran::wait(early).exits(1).says("look at the \\x07 web server first");
    for (answer, code) in [("y", 1), ("", 1), ("yes", 0)] {
        let asked = served.ask("grep 1 a.txt");
        console.answer(answer);
        Ran::wait(asked).exits(code);
    }
    console.type_in("quit\n");
    console.exits(0);
    Ran::with_input(&mut served.client(&["approve"]), "yes\n").exits(5).says("terminal only");
}

#[test]
fn a_request_that_was_withdrawn_or_expired_cannot_be_approved() {
    let served = served(json!({ "approval_seconds": 5 }));
    let mut console = served.console();
    let first = served.ask("grep 1 a.txt > first");
    console.expect(Terminal::PROMPT);
    let second = served.ask("grep 1 a.txt > second");
    eventually("both wait", || served.jobs().iter().filter(|job| job["state"] == "waiting").count() == 2);
    signal(&first, Signal::SIGKILL);
    Ran::wait(first);
    console.expect("no longer waiting");
    // Meant for the first, so it must not land on the second.
    console.type_in("yes\n");
    console.expect("nothing was run");
    Ran::wait(second).exits(1).says("no answer");
    console.expect("no answer");
    console.type_in("yes\n");
    console.expect("nothing was run");
    assert!(served.lab.log().iter().all(|line| line["decision"] == "not approved"));
    assert!(!served.lab.path("work/first").exists() && !served.lab.path("work/second").exists());
}

#[test]
fn a_scope_narrowed_while_the_console_waits_runs_nothing() {
    let served = served(json!({}));
    let mut console = served.console();
    let asked = served.ask("grep 1 a.txt");
    console.expect(Terminal::PROMPT);
    served.lab.set_scope(json!({}));
    console.type_in("yes\n");
    Ran::wait(asked).exits(1).says("the scope changed").never_says("0123");
}

#[test]
fn one_narrow_grant_covers_fifty_similar_requests_and_each_is_logged() {
    let served = served(json!({}));
    let mut console = served.console();
    let first = served.ask("grep -c 0 a.txt");
    console.answer("grant 5m");
    Ran::wait(first).exits(0);
    for number in 1..50 {
        served.run(&format!("grep -c {} a.txt", number % 10)).exits(0);
    }
    assert_eq!(served.lab.log().iter().filter(|line| line["decided_by"] == "grant 1 by root").count(), 50);
    for other in ["grep -v 0 a.txt", "grep -c 0 a.txt > out", "grep -c 0 a.txt | grep 1"] {
        let asked = served.ask(other);
        console.answer("no");
        Ran::wait(asked).exits(1);
    }
    console.type_in("grants\n");
    console.expect("grant 1 by root: grep -c ... (5 min left)");
    console.type_in("revoke 1\n");
    console.expect("was revoked");
    let asked = served.ask("grep -c 0 a.txt");
    console.answer("no");
    Ran::wait(asked).exits(1);
    served
        .lab
        .labguard(&["log", "--status", "note"])
        .says("new grant 1 by root: grep -c")
        .says("grant 1 was revoked by root");
}

#[test]
fn a_grant_holds_its_target_its_count_and_arguments_that_have_no_type() {
    in_lab(|| {
        let served = served(json!({}));
        let mut console = served.console();
        let mut ask = |command: &str, answer: &str, code: i32| {
            let asked = served.ask(command);
            (!answer.is_empty()).then(|| console.answer(answer));
            Ran::wait(asked).exits(code);
        };
        let ping = format!("ping -c 1 {TARGET}");
        ask(&ping, "grant 2", 0);
        ask("ping -c 1 192.168.56.102", "no", 1);
        ask(&ping, "", 0);
        ask(&ping, "no", 1);
        ask("python3 -c pass", "grant 9 runs", 0);
        ask("python3 -c 'print(1)'", "no", 1);
    });
}

#[test]
fn it_shows_and_cancels_running_jobs() {
    let served = served(json!({ "auto_approve": ["python3"] }));
    let mut console = served.console();
    let asked = served.ask("python3 -c 'import time; time.sleep(99)'");
    eventually("it runs", || served.jobs().len() == 1);
    console.type_in("jobs\n");
    console.expect("job 1 for root, running for ");
    console.type_in("cancel 1\n");
    Ran::wait(asked).exits(4).says("cancelled by root in the console");
    served.run("python3 -c pass").exits(0);
}
