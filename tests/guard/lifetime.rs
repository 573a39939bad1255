//! A run's life when things happen around it: signals, a held lock, a renamed lab, a full disk.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use nix::sys::signal::Signal;

use crate::common::*;
use crate::served::Served;

const WAIT_FOR_GO: &str =
    "import os, time\nopen('started', 'w')\nwhile not os.path.exists('go'): time.sleep(0.01)";

fn held_lock(lab: &Fixture) -> File {
    let folder = File::open(lab.path("state")).unwrap();
    folder.lock().unwrap();
    folder
}

/// Reads a child's stderr up to the first line, and leaves the pipe open.
fn first_remark(child: &mut Child) -> String {
    let mut line = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    line
}

/// An MCP server that has been sent one `run_command`.
fn mcp_call(command: &mut std::process::Command, text: &str) -> Child {
    let mut server = spawn(command.stdin(Stdio::piped()));
    let client = json!({ "name": "test", "version": "1" });
    for (id, (method, params)) in [
        ("initialize", json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client })),
        ("tools/call", json!({ "name": "run_command", "arguments": { "command": text } })),
    ]
    .into_iter()
    .enumerate()
    {
        let message = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        writeln!(server.stdin.as_mut().unwrap(), "{message}").unwrap();
    }
    server
}

fn jobs(lab: &Fixture) -> Vec<Value> {
    lab.labguard(&["approve", "--json"]).exits(0).json()["jobs"].as_array().unwrap().clone()
}

#[test]
fn a_command_that_is_interrupted_at_the_lock_says_what_it_waited_for_and_never_starts() {
    let lab = Fixture::approving(&["mkdir"]);
    lab.run("mkdir warm").exits(0);
    let lock = held_lock(&lab);
    let mut reader = spawn(&mut lab.command(&["verify"]));
    for (how, stays_locked) in [(Signal::SIGTERM, true), (Signal::SIGINT, false)] {
        let mut guard = spawn(&mut lab.command(&["run", "mkdir ran"]));
        assert!(first_remark(&mut guard).contains("waiting for the lock on the log"));
        signal(&guard, how);
        if !stays_locked {
            assert!(first_remark(&mut reader).contains("waiting for the lock on the log"));
            lock.unlock().unwrap();
        }
        assert!([1, 4].contains(&Ran::wait(guard).says("cancelled by").code));
        assert!(!lab.path("work/ran").exists());
    }
    Ran::wait(reader).exits(0);
}

#[test]
fn a_request_whose_client_left_before_the_service_read_it_never_starts() {
    let served = Served::start(Fixture::approving(&["mkdir"]), &[]);
    signal(&served.service, Signal::SIGSTOP);
    let mut clients: Vec<_> = (0..10).map(|number| served.ask(&format!("mkdir ran{number}"))).collect();
    assert!(clients.iter_mut().all(|client| first_remark(client).contains("waiting for the service")));
    let interrupted = clients.pop().unwrap();
    signal(&interrupted, Signal::SIGINT);
    Ran::wait(interrupted).exits(1).says("cancelled by Ctrl-C");
    for mut client in clients {
        client.kill().and_then(|()| client.wait()).unwrap();
    }
    signal(&served.service, Signal::SIGCONT);
    eventually("each is logged", || served.lab.log().len() == 10);
    assert!(served.lab.log().iter().all(|line| line["decision"] == "not approved"));
    assert_eq!(served.lab.path("work").read_dir().unwrap().count(), 1);
}

#[test]
fn one_number_names_a_request_and_it_goes_with_its_mcp_client() {
    let lab = Fixture::new(json!({ "tools": ["mkdir", "wc"], "auto_approve": ["wc"] }));
    lab.run("wc").exits(0);
    let mut server = mcp_call(&mut lab.command(&["mcp", "--wait", "1"]), "mkdir ran");
    let told = BufReader::new(server.stdout.as_mut().unwrap()).lines().nth(1).unwrap().unwrap();
    assert!(told.contains("Job 2 is waiting"), "{told}");
    assert_eq!(jobs(&lab)[0]["id"], 2);
    assert_eq!(lab.labguard(&["run", "--json", "wc"]).json()["action"], 3);
    drop(server.stdin.take());
    Ran::wait(server);
    eventually("it is withdrawn", || lab.last_line()["decision"] == "not approved");
    assert_eq!(lab.last_line()["action"], 2);
    assert_eq!(lab.labguard(&["run", "--json", "wc"]).json()["action"], 4);
    lab.labguard(&["verify"]).exits(0).says("4 actions");
}

#[test]
fn closing_stdin_in_mid_call_ends_the_request_even_while_the_server_lives() {
    let lab = Fixture::new(json!({ "tools": ["mkdir"] }));
    let mut server = mcp_call(&mut lab.command(&["mcp", "--wait", "50"]), "mkdir ran");
    eventually("it waits", || !jobs(&lab).is_empty());
    drop(server.stdin.take());
    // The reply shows that the request was withdrawn while the server still served.
    Ran::wait(server).says("NOT APPROVED");
}

#[test]
fn a_console_finds_a_server_that_lost_its_state_variable() {
    let lab = Fixture::new(json!({ "tools": ["mkdir"] }));
    let at_home = |args: &[&str]| {
        let mut command = lab.command(args);
        command.env_remove("LABGUARD_STATE").env("HOME", lab.path("home"));
        command
    };
    let mut server = mcp_call(at_home(&["mcp"]).env_remove("XDG_STATE_HOME"), "mkdir ran");
    eventually("they meet", || Ran::of(&mut at_home(&["approve", "--list"])).stdout.contains("mkdir ran"));
    drop(server.stdin.take());
    Ran::wait(server);
}

#[test]
fn under_nohup_a_hang_up_changes_nothing() {
    let lab = Fixture::approving(&["python3"]);
    let guard = spawn(lab.program("nohup").args([LABGUARD, "run", &Fixture::python_command(WAIT_FOR_GO)]));
    eventually("it runs", || lab.path("work/started").exists());
    signal(&guard, Signal::SIGHUP);
    lab.write("work/go", "");
    Ran::wait(guard).exits(0);
}

#[test]
fn ctrl_z_says_that_the_tool_goes_on() {
    let lab = Fixture::approving(&["python3"]);
    let mut shell = Terminal::start(
        lab.program("bash").args(["--norc", "-i"]).env("JOB", Fixture::python_command(WAIT_FOR_GO)),
    );
    shell.type_in(&format!("{LABGUARD} run \"$JOB\"\n"));
    eventually("it runs", || lab.path("work/started").exists());
    shell.type_in("\x1a");
    shell.expect("the tool goes on running");
    shell.expect("Stopped");
    lab.write("work/go", "");
    shell.type_in("fg; exit\n");
    shell.exits(0);
}

#[test]
fn a_service_ends_whole_with_the_terminal_that_started_it() {
    in_lab(|| {
        let lab = Fixture::approving(&["python3"]);
        let mut terminal = Terminal::start(&lab.command(&["serve", "--socket", "lab.sock"]));
        terminal.expect("serving");
        let client =
            spawn(&mut lab.command(&["--socket", "lab.sock", "run", &Fixture::python_command(WAIT_FOR_GO)]));
        eventually("it runs", || lab.path("work/started").exists());
        assert_eq!(terminal.hang_up(), Some(0));
        Ran::wait(client).exits(4).says("the service is stopping");
        assert_eq!(lab.last_line()["reason"], "the service stopped");
    });
}

#[test]
fn a_narrowed_or_broken_scope_counts_from_the_next_request() {
    let served = Served::start(Fixture::approving(&["wc", "head"]), &[]);
    served.run("head").exits(0);
    served.lab.set_scope(json!({ "tools": ["wc"], "auto_approve": ["wc"] }));
    served.run("head").exits(2);
    served.lab.write("scope.json", "{");
    served.run("wc").exits(5).says("scope.json");
}

#[test]
fn a_lab_keeps_its_log_when_it_is_renamed_or_moved() {
    let lab = Fixture::new(json!({}));
    let within = |folder: &str, args: &[&str]| {
        fs::create_dir_all(lab.path(folder)).unwrap();
        Ran::of(lab.command(args).env_remove("LABGUARD_STATE").current_dir(lab.path(folder)))
    };
    let begin = |folder| {
        within(folder, &["init", "--network", "192.168.56.0/24"]).exits(0);
        within(folder, &["run", "sh"]).exits(2);
        within(folder, &["verify"]).exits(0).says("1 actions");
    };
    begin("first");
    fs::rename(lab.path("first"), lab.path("second")).unwrap();
    within("second", &["verify"]).exits(0).says("1 actions");
    within("second", &["run", "sh"]).exits(2);
    // A new lab in the old place does not take the log over.
    begin("first");
    // A move to another disk is a copy and a removal.
    sh(&format!("cd '{}'; mkdir far; cp -a second far/; rm -r second", lab.root().display()));
    within("far/second", &["verify"]).exits(0).says("2 actions");
}

fn with_small_state(lab: &Fixture) -> impl Fn(u32) {
    let state = lab.path("state").display().to_string();
    sh(&format!("mkdir '{state}'; mount -t tmpfs -o size=1m,mode=700 none '{state}'"));
    move |free_kib| {
        drop(sh(&format!(
            "cd '{state}'; cat /dev/zero >> filler 2>/dev/null || true; truncate -s -{free_kib}K filler"
        )))
    }
}

#[test]
fn blocked_requests_cannot_use_up_the_space_for_an_outcome() {
    in_lab(|| {
        let lab = Fixture::approving(&["python3"]);
        let fill = with_small_state(&lab);
        let guard = spawn(&mut lab.command(&["run", &Fixture::python_command(WAIT_FOR_GO)]));
        eventually("it runs", || lab.path("work/started").exists());
        fill(0);
        for length in [60_000, 2000, 1] {
            assert!((0..2000).any(|_| lab.run(&"x".repeat(length)).code == 5));
        }
        lab.write("work/go", "");
        Ran::wait(guard).exits(0);
        lab.labguard(&["verify"]).exits(0).never_says("interrupted");
        sh(&format!("umount -l '{}'", lab.path("state").display()));
    });
}

#[test]
fn log_new_on_a_full_disk_changes_nothing() {
    in_lab(|| {
        let lab = Fixture::approving(&["wc"]);
        let fill = with_small_state(&lab);
        lab.run("wc").exits(0);
        for (round, free_kib) in [0, 4, 8, 16, 24, 64].into_iter().enumerate() {
            fill(free_kib);
            lab.labguard(&["log", "new"]).exits(5).says("No space left");
            lab.run("wc").exits(0);
            lab.labguard(&["verify"]).exits(0).says(&format!("{} actions", round + 2));
        }
        sh(&format!("umount -l '{}'", lab.path("state").display()));
    });
}

#[test]
fn hashing_a_large_file_can_be_cancelled_and_is_not_the_tools_time() {
    let lab = Fixture::approving(&["truncate"]);
    lab.write(
        "profiles/truncate.toml",
        "program = ['/usr/bin/truncate']\nprepend = ['-s', '8000M']\nargs = ['write']\nfile_mb = 9000",
    );
    let guard = spawn(&mut lab.command(&["run", "truncate big"]));
    let open_files = || fs::read_dir(format!("/proc/{}/fd", guard.id())).unwrap().flatten();
    eventually("it hashes", || {
        open_files().any(|fd| fd.path().read_link().is_ok_and(|it| it.ends_with("big")))
    });
    signal(&guard, Signal::SIGTERM);
    Ran::wait(guard).exits(0);
    assert_eq!(lab.last_line()["outcome"]["files"]["big"], "not hashed: the run was cancelled");
}

#[test]
fn a_client_whose_worker_dies_after_the_start_is_not_told_that_nothing_ran() {
    in_lab(|| {
        let served = Served::start(Fixture::approving(&["python3"]), &[]);
        let client = served.ask(&Fixture::python_command(WAIT_FOR_GO));
        eventually("it runs", || served.lab.path("work/started").exists());
        sh(&format!("kill -KILL $(pgrep -P {})", served.service.id()));
        Ran::wait(client).exits(4).says("the service went away");
    });
}
