//! A lab in which scripts run unasked, either one process at a time or through a service.

use std::process::{Child, Command};

use crate::common::*;
use crate::served::Served;

pub enum Workshop {
    OneShot(Fixture),
    Served(Served),
}

/// Runs a test both ways, since one walks the work folder and the other hears from the kernel.
pub fn both_ways(test: impl Fn(&Workshop)) {
    both_ways_with(json!({}), test);
}

pub fn both_ways_with(scope: Value, test: impl Fn(&Workshop)) {
    test(&Workshop::OneShot(scripted(scope.clone())));
    test(&Workshop::Served(Served::start(scripted(scope), &[])));
}

/// As [`both_ways`], with a persistent `/tmp` and `~` in `scratch/`.
pub fn run_both_ways_with_scratch(test: impl Fn(&Workshop)) {
    both_ways_with(json!({ "scratch_dir": "scratch" }), |shop| {
        shop.by_hand("mkdir -p ../scratch/{tmp,home}");
        test(shop);
    });
}

pub fn scripted(mut scope: Value) -> Fixture {
    let tools = ["wc", "cat", "nmap", "curl", "ping"];
    let approved = [&tools[..], &["shell"]].concat();
    (scope["tools"], scope["auto_approve"]) = (json!(tools), json!(approved));
    (scope["shell"], scope["pipelines"]) = (json!(true), json!(true));
    Fixture::new(scope)
}

/// Runs a script by hand, in the lab's folder.
pub fn by_hand(lab: &Fixture, script: &str) -> String {
    sh(&format!("cd '{}'; {script}", lab.root().display()))
}

impl Workshop {
    pub fn lab(&self) -> &Fixture {
        match self {
            Self::OneShot(lab) | Self::Served(Served { lab, .. }) => lab,
        }
    }

    pub fn command(&self, args: &[&str]) -> Command {
        match self {
            Self::OneShot(lab) => lab.command(args),
            Self::Served(served) => served.client(args),
        }
    }

    pub fn start(&self, command: &str) -> Child {
        spawn(&mut self.command(&["run", "--json", command]))
    }

    /// The reply to a command that succeeds.
    #[track_caller]
    pub fn run(&self, command: &str) -> Value {
        Ran::wait(self.start(command)).exits(0).json()
    }

    /// What a command changed, as in `made a, removed b`.
    #[track_caller]
    pub fn changes(&self, command: &str) -> String {
        listed(&self.run(command))
    }

    pub fn undo(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(&[&["undo"], args].concat()))
    }

    pub fn by_hand(&self, script: &str) -> String {
        by_hand(self.lab(), &format!("cd work; {script}"))
    }

    /// The kind, mode and content of everything in the work folder.
    pub fn tree(&self) -> String {
        self.by_hand(
            "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; find . -type f -exec sha256sum {} + | sort",
        )
    }
}

pub fn listed(reply: &Value) -> String {
    let line = |change: &Value| {
        format!("{} {}", change["change"].as_str().unwrap(), change["path"].as_str().unwrap())
    };
    reply["changed"].as_array().unwrap().iter().map(line).collect::<Vec<_>>().join(", ")
}

/// Four actions: blocked, approved, not approved, approved.
pub fn with_history() -> Fixture {
    let lab = Fixture::new(
        json!({ "tools": ["wc", "head", "grep"], "auto_approve": ["wc", "grep"], "pipelines": true }),
    );
    lab.write("work/a.txt", "one\ntwo\n");
    for (command, code) in
        [("sh", 2), ("wc -l a.txt", 0), ("head a.txt", 1), ("grep o a.txt absent > found", 3)]
    {
        lab.run(command).exits(code);
    }
    lab
}
