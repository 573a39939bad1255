//! What the test programs share: the practice lab, a lab folder with its scope, and a pseudo-terminal.
#![allow(dead_code, unused_imports, reason = "each test program uses a part of this")]

mod fixture;
mod terminal;

use std::io::Write;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub use fixture::{Fixture, PLAIN_USER};
pub use serde_json::{Value, json};
pub use terminal::Terminal;

pub const LABGUARD: &str = env!("CARGO_BIN_EXE_labguard");
pub const TARGET: &str = "192.168.56.101";
pub const OUTSIDE: &str = "203.0.113.45";
/// Only for giving up on a test that hangs; nothing asserts on speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Runs the calling test again inside a new practice lab, where `test` is then called. Anything
/// that could send a packet goes in here. Processes left running end with the lab.
pub fn in_lab(test: impl FnOnce()) {
    const INSIDE: &str = "LABGUARD_TEST_IN_LAB";
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    assert!(
        nix::unistd::geteuid().is_root(),
        "these tests switch accounts, so they need root: run scripts/test"
    );
    let name = std::thread::current().name().unwrap().to_owned();
    let mut again = Command::new(LABGUARD);
    again.args(["lab", "exec", "--"]).arg(std::env::current_exe().unwrap());
    let ran = Ran::of(again.args(["--exact", &name, "--nocapture"]).env(INSIDE, "1"));
    assert!(ran.code == 0 && ran.stdout.contains(" 1 passed"), "in the lab:\n{}\n{}", ran.stdout, ran.stderr);
}

/// A program that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")).into()
    }

    pub fn with_input(command: &mut Command, input: &str) -> Self {
        let mut child = spawn(command.stdin(Stdio::piped()));
        // It may end without reading.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        Self::wait(child)
    }

    pub fn wait(child: Child) -> Self {
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self:#?}");
        self
    }

    /// Asserts that stdout or stderr holds the text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "expected {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "did not expect {text:?} in {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

/// Starts a program with its output piped.
pub fn spawn(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

pub fn signal(child: &Child, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id().cast_signed()), signal).unwrap();
}

/// Runs a shell script, unconfined, that must succeed. `ip netns exec target ...` runs on a lab host.
#[track_caller]
pub fn sh(script: &str) -> String {
    Ran::of(Command::new("bash").args(["-euo", "pipefail", "-c", script])).exits(0).stdout
}

/// How many IP packets `target` or `outside` has received.
pub fn packets(host: &str) -> u64 {
    Ran::of(Command::new(LABGUARD).args(["lab", "packets", host])).exits(0).stdout.trim().parse().unwrap()
}

#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The ids of the live processes in the lab whose command line holds the text.
pub fn processes_with(text: &str) -> Vec<i32> {
    let ids = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let line = |id: &i32| {
        String::from_utf8_lossy(&std::fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default())
            .replace('\0', " ")
    };
    ids.filter(|id| line(id).contains(text)).collect()
}

/// The lab machine's links, rules and network settings, to compare before and after.
pub fn network_state() -> String {
    sh(
        "ip -br link | cut -d' ' -f1; nft list tables; grep -r . /proc/sys/net/ipv4/{conf,ip_forward,ip_local_port_range} \
        /proc/sys/net/ipv6/conf/*/{forwarding,disable_ipv6} /proc/sys/kernel/pid_max 2>/dev/null | sort || true",
    )
}

/// Call this before an unconfined scanner. nmap gives up if any link vanishes while it lists them, as
/// the veth of a run that has just ended does.
pub fn await_teardown() {
    eventually("no sandbox has a link", || {
        !std::fs::read_to_string("/proc/net/dev").unwrap().contains("\nlg")
    });
}
