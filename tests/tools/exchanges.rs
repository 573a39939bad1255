//! Interactive jobs, listeners and secrets by name, through the official MCP client. `exchanges.py` has the steps.

use std::process::Child;

use crate::common::*;
use crate::servers;

/// Made by `scripts/test`.
const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/python/bin/python");
const STEPS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools/exchanges.py");

fn lab_with_shell() -> Fixture {
    let tools = ["cat", "echo", "grep", "mkdir", "nc", "gobuster", "ffuf"];
    Fixture::new(json!({
        "tools": tools, "auto_approve": ([&tools[..], &["shell"]].concat()), "shell": true, "pipelines": true,
        "listen_ports": { "tcp": "4444,8123" },
    }))
}

fn start(lab: &Fixture, scenario: &str) -> Child {
    spawn(lab.program(PYTHON).args([STEPS, LABGUARD, scenario]))
}

fn passes(scenario: &str, services: &[&str]) {
    in_lab(|| {
        servers::start(services);
        let lab = lab_with_shell();
        Ran::wait(start(&lab, scenario)).exits(0).says("all checks passed");
        lab.labguard(&["verify"]).exits(0);
    });
}

#[test]
fn a_password_is_found_hidden_and_typed_into_ssh_and_the_log_never_holds_it() {
    passes("ssh", &["ssh"]);
}

#[test]
fn three_logins_stay_open_at_once() {
    passes("consoles", &["ftp", "smb", "redis"]);
}

#[test]
fn python_a_pager_and_a_flood() {
    passes("local_programs", &[]);
}

#[test]
fn lab_hosts_call_in() {
    passes("listeners", &[]);
}

#[test]
fn names_stand_for_their_values_everywhere() {
    passes("names", &[]);
}

#[test]
fn large_output_is_paged_and_an_unread_result_is_kept() {
    passes("large_output", &[]);
}

#[test]
fn each_input_is_a_request_of_its_own() {
    in_lab(|| {
        let lab = Fixture::new(json!({ "shell": true }));
        let mut console = Terminal::start(&lab.command(&["approve"]));
        let mut client = start(&lab, "approvals");
        console.answer("yes");
        eventually("an input waits", || lab.path("asked").exists() || client.try_wait().unwrap().is_some());
        if lab.path("asked").exists() {
            let question = console.answer("no not that");
            assert!(question.contains("first") && question.contains(">>>"), "{question}");
            console.answer("yes");
        }
        Ran::wait(client).exits(0).says("all checks passed");
    });
}
