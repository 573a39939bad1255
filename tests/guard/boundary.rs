//! Where a checked command could come to differ from what was typed or shown, or touch the machine.

use crate::common::*;

fn lab_with_shell() -> Fixture {
    let tools = ["cat", "chmod", "echo", "rm", "true", "wc"];
    let approved = [&tools[..], &["rev", "shell"]].concat();
    Fixture::new(json!({
        "tools": tools, "unchecked_tools": ["rev"], "auto_approve": approved,
        "shell": true, "pipelines": true, "scratch_dir": "scratch",
    }))
}

fn verdict(lab: &Fixture, command: &str) -> Ran {
    lab.labguard(&["check", "--", command])
}

#[test]
fn a_tool_of_roots_cannot_change_the_machines_null_device() {
    in_lab(|| {
        let lab = lab_with_shell();
        // A node of the test's own stands in for the machine's.
        let script = r#"set -e; mount -t tmpfs none outside; mknod -m 666 outside/null c 1 3
            mount --bind outside/null /dev/null
            "$0" run 'chmod 600 /dev/stdin' || stat -c 'mode %a' outside/null"#;
        Ran::of(lab.program("unshare").args(["-m", "sh", "-c", script, LABGUARD]))
            .says("Read-only file system")
            .says("mode 666");
    });
}

#[test]
fn a_file_named_tilde_is_not_the_home_folder() {
    in_lab(|| {
        let lab = lab_with_shell();
        lab.run("echo home > ~/a").exits(0);
        for command in ["rm -r '~'", "rm -r *", "rm */a", r"rm \~/*", "rm ~\"/a\"", "true; rm -r ?"] {
            lab.write("work/~/a", "work\n");
            lab.run(command).exits(0);
            assert!(!lab.path("work/~/a").exists(), "{command}");
            assert_eq!(lab.read("scratch/home/a"), "home\n", "{command}");
        }
        lab.write("work/~/a", "work\n");
        assert_eq!(lab.run("echo new > '~/a'; cat ~/a '~/a' - < ~/a").exits(0).stdout, "home\nnew\nhome\n");
    });
}

#[test]
fn a_glob_in_a_later_step_is_never_shown_as_one_name() {
    let lab = lab_with_shell();
    lab.write("work/a", "");
    for command in ["true; rm *", "true; rm ../work/*", "true; timeout 5 rm @* 'b*'"] {
        verdict(&lab, command).exits(0).says(&format!("ALLOWED: {command}\n"));
    }
}

#[test]
fn a_later_step_removes_what_an_earlier_one_made() {
    in_lab(|| {
        let lab = lab_with_shell();
        lab.run("echo a > x.tmp; rm *.tmp").exits(0);
        assert!(!lab.path("work/x.tmp").exists());
    });
}

#[test]
fn a_write_to_the_lasting_folders_lasts_however_it_is_spelled() {
    in_lab(|| {
        let lab = lab_with_shell();
        lab.run("echo kept > /home//lab/a").exits(0);
        assert_eq!(lab.read("scratch/home/a"), "kept\n");
        lab.write("work/b", "linked\n");
        std::os::unix::fs::symlink(lab.path("work/b"), lab.path("scratch/tmp/link")).unwrap();
        assert_eq!(lab.run("cat /tmp/link").exits(0).stdout, "linked\n");
    });
}

#[test]
fn what_the_guard_cannot_follow_is_left_to_bash() {
    in_lab(|| {
        let lab = lab_with_shell();
        lab.write("work/sub/a", "note\n");
        for (command, expected) in [
            ("echo /usr/bin/whoam?", "/usr/bin/whoami\n"),
            ("rev /etc/nsswitch.con? | wc -l", "3\n"),
            ("cd sub && cat ../sub/a > ../b; cat ../b", "note\n"),
        ] {
            assert_eq!(lab.run(command).exits(0).stdout, expected, "{command}");
        }
        verdict(&lab, "cd sub && cat /etc/shadow").exits(2);
        verdict(&lab, "cat ../outside/canary.txt; cd sub").exits(2);
    });
}

#[test]
fn a_failed_redirection_in_a_pipeline_does_not_end_the_list() {
    in_lab(|| assert_eq!(lab_with_shell().run("cat < missing | wc -l; echo on").exits(0).stdout, "0\non\n"));
}

#[test]
fn an_unchecked_tools_globs_share_the_commands_limit() {
    let lab = lab_with_shell();
    (0..200).for_each(|number| lab.write(&format!("work/{number}"), ""));
    verdict(&lab, &format!("rev {}", "* ".repeat(50))).exits(0);
    verdict(&lab, &format!("rev {}", "* ".repeat(51))).exits(2).says("limit of 10000 files");
}

#[test]
fn a_password_is_withheld_even_if_the_next_line_holds_the_same_word() {
    in_lab(|| {
        let lab = lab_with_shell();
        let script = "read -sp Password: word; echo Welcome, $(echo nimda | rev)";
        let mut terminal = Terminal::start(&lab.command(&["run", "--tty", script]));
        terminal.expect("Password:");
        terminal.type_in("admin\r");
        assert!(terminal.exits(0).contains("Welcome, admin"));
        let log = lab.read("state/actions.jsonl");
        assert!(log.contains("withheld") && !log.contains(": admin"), "{log}");
    });
}

#[test]
fn a_program_with_redirected_streams_can_still_use_its_terminal() {
    in_lab(|| {
        let lab = lab_with_shell();
        let script = "exec < /dev/null &> /dev/null; sleep 0.5; seq 5000 > /dev/tty";
        let screen = Terminal::start(&lab.command(&["run", "--tty", script])).exits(0);
        assert!(screen.contains("4999\n5000\n"), "{screen}");
    });
}

#[test]
fn the_callers_time_limit_is_for_the_whole_list() {
    in_lab(|| {
        let lab = Fixture::approving(&["sleep", "echo"]);
        let list = "sleep 0.6; sleep 0.6; sleep 0.6; echo finished";
        lab.labguard(&["run", "--timeout", "1", list]).exits(4).says("limit of 1 s").never_says("finished");
    });
}
