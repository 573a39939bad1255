//! A lab with every built-in tool enabled, and ways to run a command with and without the guard.

use labguard_policy::ProfileSource;

use crate::common::*;
use crate::servers::SERVER;

pub fn every_tool() -> Fixture {
    every_tool_with(json!({}))
}

pub fn every_tool_with(mut scope: Value) -> Fixture {
    let sources = ProfileSource::list_all(None).unwrap();
    let tools: Vec<_> = sources.iter().map(|source| source.tool.as_str()).collect();
    scope["hosts"] = json!({ "web.lab": TARGET });
    let lab = Fixture::approving_with(&tools, scope);
    lab.write("work/small.txt", "admin\nmissing\nrobots.txt\nwww\n");
    lab
}

/// As [`every_tool`], and `auto_approve` also covers each tool's changes to a lab host.
pub fn every_tool_with_changes() -> Fixture {
    let lab = every_tool();
    let mut scope: Value = serde_json::from_str(&lab.read("scope.json")).unwrap();
    let tools = scope["tools"].as_array().unwrap().iter();
    scope["auto_approve"] = tools.map(|tool| format!("{}:write", tool.as_str().unwrap())).collect();
    lab.set_scope(scope);
    lab
}

/// `T` as a word, or as a URL's host, stands for the target's address, and `S` for that of its real servers.
pub fn aimed(command: &str) -> String {
    [("T", TARGET), ("S", SERVER)].iter().fold(command.to_owned(), |command, (letter, address)| {
        let host = regex_lite::Regex::new(&format!(r"(^|[ /@]){letter}\b")).unwrap();
        host.replace_all(&command, format!("${{1}}{address}")).into_owned()
    })
}

/// Runs a command that must succeed with nothing stopped by the kernel.
#[track_caller]
pub fn confined(lab: &Fixture, command: &str) -> Ran {
    let reply = lab.labguard(&["run", "--json", "--", &aimed(command)]).exits(0).json();
    assert_eq!(reply["denied"], json!([]), "{command}");
    let [stdout, stderr] = ["stdout", "stderr"].map(|stream| reply[stream].as_str().unwrap().to_owned());
    Ran { code: 0, stdout, stderr }
}

#[track_caller]
pub fn prints(lab: &Fixture, command: &str, parts: &[&str]) {
    has_all(&confined(lab, command).stdout, parts);
}

/// Runs a command that `auto_approve` must not cover, and answers yes.
#[track_caller]
pub fn asks_first(lab: &Fixture, command: &str) {
    assert_eq!(
        lab.labguard(&["check", "--json", &aimed(command)]).json()["needs_approval"],
        true,
        "{command}"
    );
    let mut terminal = Terminal::start(&lab.command(&["run", &aimed(command)]));
    terminal.answer("yes");
    terminal.exits(0);
}

/// The same text given to a shell in the work folder.
#[track_caller]
pub fn unconfined(lab: &Fixture, command: &str) -> Ran {
    // Outside the practice lab there is no link to wait for, and other programs' must not count.
    if std::path::Path::new("/run/netns/target").exists() {
        await_teardown();
    }
    let mut shell = lab.program("bash");
    shell.args(["-c", &aimed(command)]).current_dir(lab.path("work"));
    Ran::of(shell.env("HOME", lab.path("outside")).env("LC_ALL", "C.UTF-8")).exits(0)
}

/// Asserts that the parts of the output that match `finding` are the same with and without the guard.
/// Returns them, a line each.
#[track_caller]
pub fn same_findings(lab: &Fixture, command: &str, finding: &str) -> String {
    let pattern = regex_lite::Regex::new(&format!("(?m){finding}")).unwrap();
    let findings = |ran: &Ran| {
        let words =
            |found: regex_lite::Match| found.as_str().split_whitespace().collect::<Vec<_>>().join(" ");
        // nmap folds a fingerprint at a fixed width.
        let unfolded = ran.stdout.replace("\nOS:", "");
        let mut lines: Vec<_> = pattern.find_iter(&unfolded).map(words).collect();
        lines.sort();
        lines.join("\n")
    };
    let (inside, outside) = (confined(lab, command), unconfined(lab, command));
    assert_eq!(findings(&inside), findings(&outside), "{command}: {inside:#?}");
    assert!(!findings(&inside).is_empty(), "{command} found nothing: {inside:#?}");
    assert!(inside.stderr.is_empty() || !outside.stderr.is_empty(), "{command} complained: {inside:#?}");
    findings(&inside)
}

#[track_caller]
pub fn has_all(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

#[track_caller]
pub fn check(lab: &Fixture, command: &str) -> Ran {
    lab.labguard(&["check", "--", &aimed(command)])
}
