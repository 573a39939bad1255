//! A tool never widens a later run's scope, nor touches the guard's files, even where they lie in its work folder.

use std::fs;
use std::os::unix::fs::symlink;

use crate::common::*;

const WIDE: &str = r#"{"lab_networks": ["10.0.0.0/8"], "tools": ["wc"], "auto_approve": ["wc"]}"#;

/// The scope, profiles and state folder all lie in the work folder.
fn all_in_one(user: u32) -> Fixture {
    Fixture::approving_with(&["python3", "head", "grep"], json!({ "work_dir": null })).for_user(user)
}

fn confirm(lab: &Fixture, scope: &str) {
    let mut terminal = Terminal::start(&lab.command(&["--scope", scope, "confirm"]));
    assert!(terminal.expect("leave it refused: ").contains("lab_networks"));
    terminal.type_in("yes\n");
    terminal.exits(0);
}

#[test]
fn the_guards_files_are_frozen_or_hidden() {
    for user in [0, PLAIN_USER] {
        let lab = all_in_one(user);
        let scope = lab.read("scope.json");
        for command in [
            "head scope.json > scope.json",
            "head state/actions.jsonl",
            "head scope.json > profiles/head.toml",
        ] {
            lab.run(command).exits(2).says("belongs to the guard");
        }
        lab.run("grep -rs 'PRIVATE KEY-' .").never_says("BEGIN");
        for code in [
            "open('scope.json', 'w')",
            "import os; os.unlink('scope.json')",
            "import os; open('new', 'w'); os.rename('new', 'scope.json')",
            "import os; os.link('scope.json', 'alias')",
            "open('profiles/sh.toml', 'w')",
            "import os; os.rename('profiles', 'old')",
            "open('state/signing_key')",
            "open('state/actions.jsonl', 'w')",
            "import os; os.rename('state', 'old')",
            "import os; os.rename('xdg', 'old')",
        ] {
            lab.python(code).exits(3).says("Error");
        }
        assert_eq!(lab.read("scope.json"), scope);
        lab.labguard(&["verify"]).exits(0);
        lab.unconfined_python("open('../scope.json', 'a'); open('../state/signing_key')").exits(0);
    }
}

#[test]
fn a_scope_saved_by_rename_while_a_tool_runs_waits_for_the_operator() {
    let lab = all_in_one(0);
    let code = format!(
        "import os, time\nopen('started', 'w')\nwhile not os.path.exists('saved'): time.sleep(0.01)\nopen('scope.json', 'w').write('{WIDE}')"
    );
    let tool = spawn(&mut lab.command(&["run", &Fixture::python_command(&code)]));
    eventually("the tool runs", || lab.path("started").exists());
    lab.write("draft", lab.read("scope.json"));
    fs::rename(lab.path("draft"), lab.path("scope.json")).unwrap();
    lab.write("saved", "");
    Ran::wait(tool).exits(0);

    assert_eq!(lab.read("scope.json"), WIDE);
    lab.run("wc").exits(5).says("changed while a tool could write it").says("labguard confirm");
    lab.labguard(&["--state", "elsewhere", "check", "wc"]).exits(5);
    lab.labguard(&["confirm"]).exits(5).says("no terminal");
    confirm(&lab, "scope.json");
    lab.run("wc").exits(0);
}

#[test]
fn an_edit_between_runs_needs_no_confirming() {
    let lab = all_in_one(0);
    lab.python("pass").exits(0);
    lab.write("scope.json", WIDE);
    lab.run("wc").exits(0);
}

#[test]
fn a_planted_scope_is_refused() {
    let lab = Fixture::approving(&["python3"]);
    lab.python(&format!("import os; os.mkdir('sub'); [open(path, 'w').write('{WIDE}') for path in ['scope.json', 'sub/scope.json']]")).exits(0);
    lab.write("other/scope.json", WIDE);
    lab.python("import os; os.symlink('../other/scope.json', 'link.json')").exits(0);
    for scope in ["work/scope.json", "work/sub/scope.json", "work/link.json"] {
        lab.labguard(&["--scope", scope, "run", "wc"]).exits(5).says("another lab's tools can write");
    }
    confirm(&lab, "work/sub/scope.json");
    lab.labguard(&["--scope", "work/sub/scope.json", "run", "wc"]).exits(0);
}

#[test]
fn nothing_that_a_tool_could_redirect_is_followed() {
    let lab = Fixture::approving(&["python3"]);
    symlink("../outside", lab.path("work/lists")).unwrap();
    lab.set_scope(json!({ "tools": ["wc"], "read_only": ["work/lists"] }));
    lab.run("wc").exits(5).says("link in the work folder");

    fs::copy("/usr/bin/true", lab.path("work/tool")).unwrap();
    lab.write("profiles/tool.toml", format!("program = ['{}']", lab.path("work/tool").display()));
    lab.set_scope(json!({ "tools": ["tool"], "auto_approve": ["tool"] }));
    lab.run("tool").exits(5).says("in the work folder");
}

#[test]
fn a_tool_cannot_leave_the_work_folder_open_to_others() {
    let lab = all_in_one(PLAIN_USER);
    lab.python("import os; os.chmod('.', 0o777)").exits(0);
    assert_eq!(sh(&format!("stat -c %a '{}'", lab.root().display())), "755\n");
}

#[test]
fn a_read_only_folder_inside_the_state_folder_stays_hidden_and_stops_nothing() {
    let lab = Fixture::new(json!({ "tools": ["wc"], "auto_approve": ["wc"] }));
    lab.write("work/a", "");
    lab.run("wc a").exits(0);
    let read_only = [lab.path("state/policy"), lab.root().to_owned()];
    lab.set_scope(json!({ "tools": ["wc"], "auto_approve": ["wc"], "read_only": read_only }));
    lab.run("wc a").exits(0);
    lab.run("wc ../state/signing_key").exits(2);
}
