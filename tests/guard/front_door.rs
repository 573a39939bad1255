//! The demo, `doctor`, and what every subcommand has in common.

use std::process::Stdio;

use crate::common::*;

#[test]
fn the_demo_needs_no_root_terminal_or_installed_tool() {
    for user in [0, PLAIN_USER] {
        let lab = Fixture::new(json!({})).for_user(user);
        let ran = Ran::of(lab.program("env").arg("PATH=/nowhere").arg(lab.binary()).arg("demo")).exits(0);
        let ran = ran
            .says("plays the person's answers")
            .says("BLOCKED")
            .says("Not run.")
            .says("Welcome to the lab");
        ran.says("tcp 203.0.113.45:80")
            .says("reached 203.0.113.45: 0.")
            .says("UNCHECKED")
            .says("Chain intact: 5")
            .says("Chain broken at line 2");
        assert!(!lab.path("state").exists() && !lab.path("xdg").exists());
    }
}

#[test]
fn on_a_terminal_the_person_answers_the_demo() {
    let lab = Fixture::new(json!({})).for_user(PLAIN_USER);
    for (no_color, answers) in [("", ["no", "yes", "yes", "yes"]), ("1", ["no", "no", "yes", "no"])] {
        let mut terminal = Terminal::start(lab.command(&["demo"]).env("NO_COLOR", no_color));
        // A person who thinks for a while is not a service that has stopped.
        std::thread::sleep(std::time::Duration::from_secs(3));
        answers.iter().for_each(|answer| drop(terminal.answer(answer)));
        let screen = terminal.exits(0);
        assert!(!screen.contains("may be stopped"), "{screen}");
        assert_eq!(screen.contains("Welcome to the lab"), answers[1] == "yes");
        assert_eq!(screen.contains('\x1b'), no_color.is_empty());
    }
}

#[test]
fn the_demos_lab_lets_a_plain_user_try_everything() {
    let lab = Fixture::new(json!({})).for_user(PLAIN_USER);
    let mut shell = Terminal::start(lab.command(&["demo", "--lab"]).env("SHELL", "/bin/sh"));
    shell.type_in("labguard run 'ping -c 1 web.lab'\n");
    shell.answer("yes");
    shell.expect("1 received");
    shell.type_in("echo seen $(labguard lab packets outside); labguard verify; exit 7\n");
    let screen = shell.exits(7);
    assert!(screen.contains("seen 0") && screen.contains("Chain intact: 1 actions"), "{screen}");
}

#[test]
fn the_demos_shell_reaches_only_the_lab() {
    let lab = Fixture::new(json!({})).for_user(PLAIN_USER);
    lab.labguard(&["demo", "--shell"]).exits(5).says("demo --lab");
    let mut shell = Terminal::start(&lab.command(&["demo", "--shell"]));
    shell.expect("(lab only)");
    shell.type_in("curl -s http://web.lab/; curl -sL http://web.lab/redirect\r");
    shell.expect("Welcome to the lab");
    shell.expect("the kernel stopped tcp 203.0.113.45:80");
    shell.type_in("exit 0\r");
    shell.exits(0);
}

#[test]
fn doctor_proves_each_layer_and_sends_nothing_out() {
    in_lab(|| {
        for user in [0, PLAIN_USER] {
            let lab = Fixture::approving(&["ping"]).for_user(user);
            let report = lab.labguard(&["doctor", "--json"]).exits(0).json();
            for layer in [
                "namespaces",
                "mount view",
                "Landlock",
                "seccomp",
                "capabilities",
                "lab network",
                "network scope",
                "work folder",
            ] {
                assert!(
                    report["checks"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .any(|check| check["layer"] == layer && check["health"] == "holds"),
                    "{report}"
                );
            }
            assert_eq!(lab.path("work").read_dir().unwrap().count(), 1);
            lab.labguard(&["check", "wc"]).exits(2);
        }
        assert_eq!((packets("target"), packets("outside")), (0, 0));
    });
}

#[test]
fn doctor_names_the_fix_for_what_a_host_lacks() {
    in_lab(|| {
        let lab = Fixture::approving(&["wc"]);
        let with_fault = |fault: &str| {
            Ran::of(lab.program("strace").args([
                "-f",
                "-o",
                "trace",
                "-e",
                &format!("inject={fault}"),
                LABGUARD,
                "doctor",
            ]))
        };
        with_fault("landlock_create_ruleset:error=EOPNOTSUPP").exits(1).says("FAILS").says("lsm=");

        let without_landlock = with_fault("landlock_create_ruleset:error=ENOSYS");
        without_landlock.exits(1).says("built without Landlock").never_says("lsm=");
        let without_mounts = with_fault("mount,fsopen:error=EPERM").exits(1).says("forbids mounts");
        assert_eq!(without_mounts.stdout.matches("Fix:").count(), 1, "{without_mounts:?}");

        let work = lab.path("work").display().to_string();
        sh(&format!("mount -t ramfs -o ro none '{work}'"));
        lab.labguard(&["doctor"]).exits(1).says("(on ramfs)").says("shared folder");
        sh(&format!("umount -l '{work}'"));

        // What Ubuntu does: the setting is on, and the new namespace's capabilities are denied.
        sh(
            "mount -t tmpfs none /proc/sys/kernel; echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns",
        );
        with_fault("sethostname:error=EPERM").exits(1).says("AppArmor").says("/etc/apparmor.d/labguard");
    });
}

#[test]
fn init_makes_a_scratch_folder_offers_scripts_and_leaves_out_intrusive_tools() {
    let lab = Fixture::new(json!({}));
    let init = |folder: &str, more: &[&str]| {
        let scope = format!("{folder}/scope.json");
        let ran =
            lab.labguard(&[&["init", "--scope", &scope, "--network", "10.1.0.0/24"], more].concat()).exits(0);
        (ran, serde_json::from_str::<Value>(&lab.read(&scope)).unwrap())
    };
    let (ran, scope) = init("plain", &[]);
    ran.never_says("Scripts");
    assert_eq!((&scope["shell"], &scope["scratch_dir"]), (&json!(false), &json!("scratch")));
    assert!(lab.path("plain/scratch").is_dir());
    for source in labguard_policy::ProfileSource::list_all(None).unwrap() {
        let is_listed = scope["tools"].as_array().unwrap().contains(&json!(source.tool));
        assert_eq!(is_listed, !source.parse().unwrap().intrusive, "{}", source.tool);
    }
    let (ran, scope) = init("scripts", &["--shell"]);
    ran.says("any installed program");
    assert_eq!(scope["shell"], true);
}

#[test]
fn every_help_has_an_example_and_wrong_usage_is_64() {
    let lab = Fixture::new(json!({}));
    let mut whole = labguard::cli::command();
    whole.build();
    let mut pending = vec![(Vec::new(), &whole)];
    while let Some((path, command)) = pending.pop() {
        lab.labguard(&[&path[..], &["--help"]].concat()).exits(0).says("Example").says("\n  ");
        lab.labguard(&[&path[..], &["--no-such-option"]].concat()).exits(64);
        let shown = command.get_subcommands().filter(|sub| !sub.is_hide_set() && sub.get_name() != "help");
        pending.extend(shown.map(|sub| ([&path[..], &[sub.get_name()]].concat(), sub)));
    }
}

#[test]
fn a_closed_pipe_is_quiet() {
    let lab = Fixture::approving(&["wc"]);
    lab.run("wc").exits(0);
    for args in [
        &["log"][..],
        &["log", "--json"],
        &["log", "show", "1"],
        &["verify"],
        &["check", "wc"],
        &["run", "sh"],
        &["profile", "list"],
        &["--help"],
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let child = lab.command(args).stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
        assert_eq!(Ran::wait(child).stderr, "", "{args:?}");
    }
}

#[test]
fn no_file_takes_the_place_of_a_closed_stream() {
    let lab = Fixture::approving(&["wc"]);
    for closed in ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"] {
        let script = format!(r#"exec "$0" run 'wc .keep absent' {closed}"#);
        Ran::of(lab.program("sh").args(["-c", &script, LABGUARD])).exits(3);
    }
    lab.labguard(&["verify"]).exits(0).says("Chain intact: 4 actions");
}

#[test]
fn runs_options_go_anywhere_and_the_word_run_can_be_a_value() {
    let lab = Fixture::approving(&["wc"]);
    lab.write("run", lab.read("scope.json"));
    for args in [["--json", "--scope", "run", "run", "wc"], ["run", "wc", "--scope", "run", "--json"]] {
        assert_eq!(lab.labguard(&args).exits(0).json()["exit_code"], 0);
    }
    lab.labguard(&["--scope", "run", "check", "wc"]).exits(0);
    lab.labguard(&["check", "run"]).exits(2);
    lab.labguard(&["help", "run"]).exits(0).says("run it confined");
    lab.labguard(&["run", "wc", "-l"]).exits(64).says("Usage: labguard run");
    lab.labguard(&["verify"]).exits(0).says("Chain intact: 2 actions");
}
