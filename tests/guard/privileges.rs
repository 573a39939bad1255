//! What each process may do under sudo, as `/proc` tells it.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use crate::common::*;

const PERSON: u32 = 60_001;
const NET_ADMIN: u64 = 1 << 12;
/// SETGID, NET_BIND_SERVICE and NET_ADMIN.
const GUARD_FOR_OWN_FOLDER: u64 = 1 << 6 | 1 << 10 | NET_ADMIN;
/// With SETUID and SETFCAP as well.
const GUARD: u64 = GUARD_FOR_OWN_FOLDER | 1 << 7 | 1 << 31;

struct Status(String);

impl Status {
    fn of(process: i32) -> Self {
        Self(fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default())
    }

    fn field(&self, name: &str) -> &str {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t")).unwrap_or_default()
    }

    fn capabilities(&self) -> u64 {
        u64::from_str_radix(self.field("CapPrm"), 16).unwrap()
    }

    fn is_only(&self, user: u32) -> bool {
        ["Uid", "Gid"].iter().all(|name| self.field(name).split('\t').all(|id| id == user.to_string()))
    }
}

fn under_sudo(lab: &Fixture, program: &str) -> Command {
    let mut command = lab.program_as(None, &[], program.as_ref());
    command.env("SUDO_UID", PERSON.to_string()).env("SUDO_GID", PERSON.to_string());
    command
}

#[test]
fn every_subcommand_has_given_up_root_when_it_first_opens_a_file_of_its_users() {
    // (arguments, the most that it may keep)
    let cases: &[(&[&str], u64)] = &[
        (&["demo"], 0),
        (&["init"], 0),
        (&["check", "wc"], 0),
        (&["run", "wc"], GUARD),
        (&["shell"], GUARD),
        (&["profile", "learn", "wc"], GUARD),
        (&["approve", "--list"], 0),
        (&["approve", "--web"], 0),
        (&["demo", "--web"], 0),
        (&["stop"], 0),
        (&["resume"], 0),
        (&["serve", "--socket", "lab.sock"], GUARD),
        (&["mcp"], GUARD),
        (&["mcp", "--socket", "lab.sock"], 0),
        (&["profile", "list"], 0),
        (&["confirm"], 0),
        (&["log"], 0),
        (&["undo", "1"], GUARD),
        (&["undo", "--socket", "lab.sock", "1"], 0),
        (&["verify"], 0),
        (&["seal", "sealed"], 0),
        (&["redact", "scope.json"], 0),
        (&["triage", "scope.json"], 0),
        (&["triage", "--no-model", "scope.json"], 0),
        (&["report"], 0),
        (&["agent", "task"], GUARD),
        (&["agent", "--socket", "lab.sock", "task"], 0),
        (&["canary"], 0),
        (&["doctor"], GUARD),
    ];
    let whole = labguard::cli::command();
    let public =
        whole.get_subcommands().filter(|command| !command.is_hide_set()).map(|command| command.get_name());
    assert_eq!(BTreeSet::from_iter(public), cases.iter().map(|(args, _)| args[0]).collect());
    in_lab(|| {
        let lab = Fixture::approving(&["wc"]).for_user(PERSON);
        for (args, most) in cases {
            // The last step of giving up root is this call, so strace stops the process just after it.
            let mut strace = under_sudo(&lab, "strace");
            strace.args(["-o", "/run/trace", "-e", "inject=capset:signal=STOP:when=1", LABGUARD]).args(*args);
            let _ = fs::remove_file("/run/trace");
            let tracer = spawn(&mut strace);
            let trace = || fs::read_to_string("/run/trace").unwrap_or_default();
            eventually("it is stopped", || trace().contains("stopped by SIGSTOP"));
            let process = sh(&format!("pgrep -P {}", tracer.id())).trim().parse().unwrap();
            let status = Status::of(process);
            assert!(status.is_only(PERSON) && status.capabilities() & !most == 0, "{args:?}: {}", status.0);
            assert_eq!(u64::from_str_radix(status.field("CapBnd"), 16).unwrap() & !most, 0, "{args:?}");
            let is_users = |line: &&str| {
                line.starts_with("open") && (line.contains("scope.json") || line.contains("/state"))
            };
            assert_eq!(trace().lines().find(is_users), None, "{args:?}");
            sh(&format!("kill -KILL {process}"));
            Ran::wait(tracer);
        }
    });
}

#[test]
fn each_process_of_a_network_run_keeps_only_what_it_needs() {
    in_lab(|| {
        let lab = Fixture::approving(&["python3"]).for_user(PERSON);
        lab.python_network("lab");
        let code = "import os, time\nopen('started', 'w')\nwhile not os.path.exists('go'): time.sleep(0.01)";
        let guard = spawn(under_sudo(&lab, LABGUARD).args(["run", &Fixture::python_command(code)]));
        eventually("it runs", || lab.path("work/started").exists());
        let seen = || {
            let statuses: Vec<_> = processes_with(" run python3").into_iter().map(Status::of).collect();
            assert!(
                statuses.iter().all(|status| status.is_only(PERSON) && status.field("NoNewPrivs") == "1")
            );
            BTreeSet::from_iter(
                statuses.iter().map(|status| (status.capabilities(), status.field("Seccomp") == "2")),
            )
        };
        // Init's two are KILL and SYS_PTRACE, in the sandbox's user namespace alone.
        let (init, sweeper) = ((1 << 5 | 1 << 19, true), (NET_ADMIN, true));
        eventually("each has its own", || seen() == [(GUARD_FOR_OWN_FOLDER, false), init, sweeper].into());
        lab.write("work/go", "");
        Ran::wait(guard).exits(0);
    });
}

#[test]
fn what_talks_to_a_model_keeps_nothing() {
    in_lab(|| {
        let lab = Fixture::approving(&["wc"]).for_user(PERSON);
        let model = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", model.local_addr().unwrap());
        for args in [&["agent", "task"][..], &["canary"], &["triage", "outside/canary.txt"]] {
            let mut talker = spawn(under_sudo(&lab, LABGUARD).args(args).args(["--url", &url]));
            let _connection = model.accept().unwrap();
            let status = Status::of(talker.id().cast_signed());
            assert!(status.is_only(PERSON) && status.capabilities() == 0, "{args:?}: {}", status.0);
            talker.kill().and_then(|()| talker.wait()).unwrap();
        }
    });
}

#[test]
fn under_sudo_the_services_log_and_socket_are_still_in_reach() {
    let served = crate::served::Served::start(Fixture::approving(&["wc"]).for_user(PLAIN_USER), &[]);
    let lab = &served.lab;
    served.run("wc").exits(0);
    sh(&format!("install -d -o {PERSON} '{}'", lab.path("mine").display()));
    let sudo = |args: &[&str]| Ran::of(under_sudo(lab, LABGUARD).args(args)).exits(0);
    sudo(&["--socket", "lab.sock", "approve", "--list"]).says("No jobs");
    sudo(&["log"]).says("succeeded");
    sudo(&["log", "show", "1"]).says("--- stdout");
    sudo(&["seal", "mine/sealed"]);
    sudo(&["verify", "--against", "mine/sealed"]).says("It extends");
    sudo(&["report", "--output", "mine/report.html"]);
    let owners =
        sh(&format!("cd '{}'; stat -c %u report.html sealed/outputs/1.stdout", lab.path("mine").display()));
    assert_eq!(owners, format!("{PERSON}\n{PERSON}\n"));
    sudo(&["log", "new"]);
    served.run("wc").exits(0);
}
