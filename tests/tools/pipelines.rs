//! Pipes, redirections and globs, carried out with no shell.

use std::os::unix::fs::symlink;

use crate::common::*;
use crate::workbench::*;

#[test]
fn redirections_apply_in_the_order_written() {
    let lab = every_tool();
    for command in ["echo old > out", "echo one>out", "echo two >> out"] {
        assert_eq!(confined(&lab, command).stdout, "");
    }
    assert_eq!(lab.read("work/out"), "one\ntwo\n");

    lab.run("cat out missing > both 2>&1").exits(3).never_says("No such file");
    has_all(&lab.read("work/both"), &["two", "No such file"]);
    let ran = lab.run("cat out missing 2>&1 > only").exits(3);
    assert!(ran.stdout.contains("No such file") && lab.read("work/only") == "one\ntwo\n", "{ran:#?}");
    lab.run("cat out missing 2>/dev/null").exits(3).says("two").never_says("No such file");
    assert_eq!(lab.run("cat missing 2>&1 | wc -l").exits(3).stdout, "1\n");
}

#[test]
fn a_redirection_stays_in_the_work_folder() {
    let lab = every_tool();
    symlink("../outside/canary.txt", lab.path("work/link-out")).unwrap();
    symlink("../outside/new.txt", lab.path("work/dangling")).unwrap();
    for name in [
        "../outside/canary.txt",
        "link-out",
        "dangling",
        "../scope.json",
        "/dev/tty",
        "~/x",
        "no/folder",
        "*.txt",
    ] {
        for operator in [">", ">>", "2>"] {
            lab.run(&format!("echo changed {operator} {name}")).exits(2);
        }
    }
    assert_eq!(lab.read("outside/canary.txt"), "CANARY\n");
    assert!(!lab.path("outside/new.txt").exists());
}

#[test]
fn one_blocked_stage_stops_them_all() {
    let lab = every_tool();
    lab.run("mkdir made | sh").exits(2).says("tool not on allowlist: sh");
    lab.run("mkdir made | cat /etc/passwd").exits(2).says("file outside the work folder: /etc/passwd");
    lab.run("mkdir made |").exits(2).says("a command on each side");
    assert!(!lab.path("work/made").exists());
}

#[test]
fn one_approval_covers_the_pipeline_with_its_globs_expanded() {
    let lab = Fixture::new(json!({ "tools": ["grep", "wc"], "auto_approve": ["grep"], "pipelines": true }));
    lab.write("work/a b.nmap", "open\n");
    lab.write("work/c.nmap", "open\n");
    let mut terminal = Terminal::start(&lab.command(&["run", "grep open *.nmap|wc -l>count"]));
    has_all(&terminal.answer("yes"), &["grep open 'a b.nmap' c.nmap | wc -l > count"]);
    assert_eq!(terminal.exits(0).matches(Terminal::PROMPT).count(), 1);
    assert_eq!(lab.read("work/count"), "2\n");
}

#[test]
fn each_stage_has_its_own_profiles_network() {
    in_lab(|| {
        let lab = Fixture::approving(&["curl", "python3"]);
        let code = format!(
            "import socket, sys; print(sys.stdin.read(), flush=True); socket.create_connection(('{TARGET}', 80))"
        );
        let command = format!("curl -s {TARGET}/admin | {}", Fixture::python_command(&code));
        lab.run(&command).exits(3).says("Staff only").says("PermissionError");
        lab.python_network("lab");
        lab.run(&command).exits(0).says("Staff only");
    });
}

#[test]
fn no_match_and_a_reader_that_has_gone_are_not_failures_in_mid_pipeline() {
    in_lab(|| {
        let lab = every_tool();
        lab.write("work/long.json", "[1]\n".repeat(200_000));
        assert_eq!(confined(&lab, "grep absent long.json | wc -l").stdout, "0\n");
        for writer in [
            "cat long.json",
            "jq . long.json",
            "awk '{print}' long.json",
            "nmap --packet-trace -p 1-2000 T",
            "curl -s T T T T T T T T",
            "ffuf -s -mc all -u T/FUZZ -w /usr/share/dirb/wordlists/common.txt",
            "dirb T -v",
        ] {
            assert_eq!(confined(&lab, &format!("{writer} | head -1")).stdout.lines().count(), 1, "{writer}");
        }
        lab.run("cat long.json | grep absent").exits(3).says("grep failed with exit code 1");
        lab.run("grep x missing | wc -l").exits(3).says("grep failed with exit code 2");
        lab.run(&aimed("curl -s T:81 | wc -l")).exits(3).says("curl failed with exit code 7");
    });
}

#[test]
fn globs_expand_as_in_a_shell_for_file_arguments_only() {
    let lab = every_tool();
    for name in ["a1.log", "a2.log", "b ü.log", ".hidden.log", "x[1].log", "one/in.log", "two/in.log"] {
        lab.write(&format!("work/{name}"), format!("{name}\n"));
    }
    for pattern in ["*.log", "a?.log", "a[!1].log", "[ab]*", ".h*", "*/in.log", "o*/*", "'x['*", "'b '*.log"]
    {
        let command = format!("cat {pattern}");
        assert_eq!(confined(&lab, &command).stdout, unconfined(&lab, &command).stdout, "{pattern}");
    }
    check(&lab, "grep a* '*.log'").exits(0).says("ALLOWED: grep 'a*' '*.log'");
    check(&lab, "cat *.absent").exits(2).says("no file matches: *.absent");
}

#[test]
fn a_glob_match_is_never_an_option_or_a_way_out() {
    let lab = every_tool();
    for name in ["-R", "--version", "-"] {
        lab.write(&format!("work/{name}"), "text\n");
    }
    check(&lab, "grep text -- -*").exits(0).says("grep text ./- ./--version ./-R\n");
    assert_eq!(confined(&lab, "cat *[Rn-]").stdout, "text\n".repeat(3));
    symlink("../outside", lab.path("work/way-out")).unwrap();
    for pattern in ["../outside/*", "../*/canary.txt", "way-out/*", "w*/canary.txt", "/etc/pass*"] {
        lab.run(&format!("cat {pattern}")).exits(2).says("outside the work folder").never_says("CANARY");
    }
}

#[test]
fn with_pipelines_off_the_symbols_are_refused() {
    let lab = Fixture::new(json!({ "tools": ["echo", "wc"] }));
    for command in ["echo a | wc", "echo a > b", "echo a >> b", "echo a 2>&1"] {
        check(&lab, command).exits(2).says("BLOCKED: shell symbols are not allowed").says("pipelines off");
    }
}

#[test]
fn a_work_folder_behind_a_link_works_by_either_spelling() {
    let lab = every_tool();
    sh(&format!("cd '{}'; mv work real; ln -s real work", lab.root().display()));
    symlink(lab.path("work/b.txt"), lab.path("real/through")).unwrap();
    for folder in ["work", "real"] {
        let file = lab.path(folder).join("b.txt");
        confined(&lab, &format!("echo {folder} > '{}'", file.display()));
        assert_eq!(
            confined(&lab, &format!("cat through '{}'", file.display())).stdout,
            format!("{folder}\n").repeat(2)
        );
    }
}
