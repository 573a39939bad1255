//! `labguard stop` and `labguard resume`

use nix::sys::signal::Signal;

use crate::served::Served;
use crate::*;

#[test]
fn with_no_service_it_ends_runs_and_prompts_and_blocks_until_resumed() {
    let lab = lab(json!({ "auto_approve": ["python3"] }));
    let running = spawn(&mut lab.command(&["run", &stubborn("up")]));
    let mut asking = Terminal::start(&lab.command(&["run", "wc a.txt"]));
    asking.expect(Terminal::PROMPT);
    await_file(&lab, "up");
    lab.labguard(&["stop"]).exits(0).says("Stopped");
    Ran::wait(running).exits(4).says("the lab was stopped by root");
    assert!(asking.exits(1).contains("the lab was stopped by root"));
    lab.python("pass").exits(2).says("stopped by root").says("labguard resume");
    lab.labguard(&["check", "wc a.txt"]).exits(2);
    for verb in ["stop", "resume", "resume"] {
        lab.labguard(&[verb]).exits(0);
    }
    lab.python("pass").exits(0);
    assert_eq!(
        notes(&lab),
        [
            "the lab was stopped by root with `labguard stop`",
            "the lab was resumed by root with `labguard resume`"
        ]
    );
    lab.labguard(&["verify"]).exits(0);
}

#[test]
fn a_tool_ends_even_if_its_guard_is_suspended_and_the_lab_is_resumed_at_once() {
    in_lab(|| {
        let lab = lab(json!({ "auto_approve": ["python3"] }));
        let guard = spawn(&mut lab.command(&["run", &stubborn("up")]));
        await_file(&lab, "up");
        signal(&guard, Signal::SIGSTOP);
        let is_tool = |id: &i32| {
            std::fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|line| line.starts_with(b"python3"))
        };
        assert!(processes_with("SIG_IGN").iter().any(is_tool));
        lab.labguard(&["stop"]).exits(0);
        lab.labguard(&["resume"]).exits(0);
        eventually("the tool has gone", || !processes_with("SIG_IGN").iter().any(is_tool));
        signal(&guard, Signal::SIGCONT);
        Ran::wait(guard).exits(4).says("stopped");
    });
}

#[test]
fn it_needs_neither_a_sound_scope_nor_the_logs_lock() {
    let lab = lab(json!({ "auto_approve": ["python3"] }));
    let running = spawn(&mut lab.command(&["run", &stubborn("up")]));
    await_file(&lab, "up");
    lab.write("scope.json", "{");
    let lock = std::fs::File::open(lab.path("state")).unwrap();
    lock.lock().unwrap();
    let stop = spawn(&mut lab.command(&["stop"]));
    eventually("the lab is marked", || {
        lab.path("state/stopped").exists() && !lab.path("state/permit").exists()
    });
    lock.unlock().unwrap();
    Ran::wait(stop).exits(0);
    Ran::wait(running).exits(4);
}

#[test]
fn a_service_loses_its_jobs_requests_and_grants_and_stays_stopped_across_a_restart() {
    for stop in [&["stop", "--socket", "lab.sock"][..], &["stop"]] {
        let mut served = Served::start(lab(json!({})), &[]);
        let mut console = served.console();
        let running = served.ask(&stubborn("up"));
        console.answer("grant 1h");
        await_file(&served.lab, "up");
        let waiting = served.ask("wc a.txt");
        console.expect(Terminal::PROMPT);
        served.lab.labguard(stop).exits(0);
        Ran::wait(running).exits(4).says("stopped by root");
        Ran::wait(waiting).exits(1).says("stopped by root");
        let listing = Ran::of(&mut served.client(&["approve", "--json"])).json();
        assert!(listing["grants"] == json!([]) && listing["stopped"].is_string(), "{listing}");
        served.stop();
        let served = Served::start(served.kill(), &[]);
        served.run("wc a.txt").exits(2).says("stopped by root");
        let mut console = served.console();
        console.type_in("resume\n");
        console.expect("resumed by root");
        let asked = served.ask("wc a.txt");
        console.answer("yes");
        Ran::wait(asked).exits(0);
    }
}

#[test]
fn an_idle_service_drops_its_grants_after_a_stop_that_is_already_over() {
    let served = Served::start(lab(json!({})), &[]);
    let mut console = served.console();
    let asked = served.ask("wc a.txt");
    console.answer("grant checked 1h");
    Ran::wait(asked).exits(0);
    drop(console);
    served.lab.labguard(&["stop"]).exits(0);
    served.lab.labguard(&["resume"]).exits(0);
    Ran::of(&mut served.client(&["approve", "--list"])).says("No jobs and no grants");
}

#[test]
fn an_asker_may_stop_and_only_an_approver_may_resume() {
    let lab = crate::web::with_groups(json!({ "auto_approve": ["wc"] }));
    let run = |who, args: &[&str]| Ran::of(&mut crate::web::as_member(&lab, who, args));
    let [asker, approver, stranger] = crate::web::MEMBERS;
    run(stranger, &["stop"]).exits(5).says("may not use the service");
    run(asker, &["run", "wc a.txt"]).exits(0);
    run(asker, &["stop"]).exits(0);
    run(asker, &["resume"]).exits(5).says("may not");
    run(asker, &["run", "wc a.txt"]).exits(2);
    run(approver, &["resume"]).exits(0);
    run(asker, &["run", "wc a.txt"]).exits(0);
    assert_eq!(notes(&lab.lab).len(), 2);
}

#[test]
fn a_backup_by_hard_links_neither_hides_a_stop_nor_blocks_work_once_restored() {
    let lab = lab(json!({ "auto_approve": ["python3"] }));
    let running = spawn(&mut lab.command(&["run", &stubborn("up")]));
    await_file(&lab, "up");
    std::fs::hard_link(lab.path("state/permit"), lab.path("backup")).unwrap();
    lab.labguard(&["stop"]).exits(0);
    Ran::wait(running).exits(4).says("the lab was stopped by root");
    lab.labguard(&["resume"]).exits(0);
    std::fs::rename(lab.path("backup"), lab.path("state/permit")).unwrap();
    lab.python("pass").exits(0);
}
