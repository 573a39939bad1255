//! A lab folder whose profiles take any argument, so that only the network is under test.

use std::process::Child;

use crate::common::*;

const TOOLS: [&str; 8] = ["python3", "nmap", "ffuf", "gobuster", "curl", "dig", "smbclient", "ping"];

/// `python` is the network that Python gets.
pub fn lab(python: &str) -> Fixture {
    let lab = Fixture::approving(&TOOLS);
    for tool in TOOLS {
        let network = if tool == "nmap" { "raw" } else { "lab" };
        let profile = format!(
            "program = ['/usr/bin/{tool}']\nnetwork = '{network}'\nargs = ['text*']\nenv.NMAP_PRIVILEGED = '1'"
        );
        lab.write(&format!("profiles/{tool}.toml"), profile);
    }
    lab.python_network(python);
    lab.write("work/craft.py", include_str!("../guard/craft.py"));
    lab
}

pub fn unconfined(lab: &Fixture, command: &str) -> Ran {
    Ran::of(
        lab.program("bash")
            .args(["-c", command])
            .env("HOME", lab.path("outside"))
            .current_dir(lab.path("work")),
    )
}

/// A confined Python program that has come to its `craft.wait_for_test()`.
pub struct Paused<'a> {
    lab: &'a Fixture,
    guard: Child,
}

impl<'a> Paused<'a> {
    pub fn start(lab: &'a Fixture, code: &str) -> Self {
        for name in ["work/started", "work/door"] {
            let _ = std::fs::remove_file(lab.path(name));
        }
        let mut guard = spawn(
            &mut lab.command(&["run", &Fixture::python_command(&format!("import craft, socket\n{code}"))]),
        );
        eventually("the tool runs", || {
            lab.path("work/started").exists() || guard.try_wait().unwrap().is_some()
        });
        Self { lab, guard }
    }

    pub fn resume(self) -> Ran {
        self.lab.write("work/door", "");
        self.end()
    }

    /// Waits for labguard to end the run by itself.
    pub fn end(mut self) -> Ran {
        eventually("the run ends", || self.guard.try_wait().unwrap().is_some());
        Ran::wait(self.guard)
    }
}
