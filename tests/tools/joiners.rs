//! Checked commands as people type them: lists, input, braces and prefixes. Each is compared with bash.

use crate::common::*;
use crate::workbench::*;

#[test]
fn checked_lists_print_what_bash_prints() {
    for command in [
        "mkdir -p scans/{nmap,web} loot && ls scans",
        "echo one > a; echo two >> a; wc -l < a",
        "cat missing 2>/dev/null && echo found || echo lost",
        "echo a || echo b && echo c",
        "echo first\necho second # and a comment\n\n# another\necho third",
        "echo a \\\n  b |\n  tr a-z A-Z &&\n  echo done",
        "cat > note <<'END'\n$HOME `id`\n\tkept\nEND\ncat note",
        "cat <<-END | wc -c\n\tplain\n\tEND",
        "grep -c a <<< 'a b'",
        "echo x{a,b}{1,2} '{c,d}' {e} {1..3}",
        "touch b.txt a.txt && ls *.txt",
        "echo kept > /dev/stdout; echo a#b",
        "timeout 1 sleep 30 || echo late",
    ] {
        let (inside, outside) = (every_tool(), every_tool());
        assert_eq!(
            inside.labguard(&["check", "--json", command]).exits(0).json()["checked"],
            true,
            "{command}"
        );
        assert_eq!(confined(&inside, command).stdout, unconfined(&outside, command).stdout, "{command}");
    }
}

#[test]
fn a_leading_sudo_is_dropped_with_a_note() {
    check(&every_tool(), "sudo nmap -F T").exits(0).says("sudo is left out");
}

#[test]
fn the_new_syntax_needs_pipelines() {
    let lab = Fixture::new(json!({ "tools": ["wc", "echo"] }));
    lab.write("work/a", "");
    for command in ["echo a && echo b", "echo a; echo b", "echo a\necho b", "wc < a", "wc <<E\na\nE"] {
        check(&lab, command).exits(2);
    }
}

#[test]
fn a_path_is_checked_again_just_before_its_step() {
    let lab = Fixture::approving(&["python3", "cat"]);
    let link = Fixture::python_command("import os; os.symlink('/etc/passwd', 'made')");
    lab.run(&format!("{link} && cat made")).says("outside the work folder").never_says("root:");
}

#[test]
fn tmp_and_home_last_between_commands_but_a_checked_tool_has_a_fresh_home() {
    in_lab(|| {
        let lab = every_tool_with(json!({ "scratch_dir": "scratch", "shell": true }));
        lab.write("scratch/.keep", "");
        confined(&lab, "echo a > /tmp/one; echo b > ~/two");
        assert_eq!(confined(&lab, "cat /tmp/one ~/two").stdout, "a\nb\n");
        // A script could leave these for an auto-approved command to load.
        for (name, setting) in [(".curlrc", "output = bent"), (".wgetrc", "output_document = bent")] {
            confined(&lab, &format!("echo '{setting}' | tee ~/{name} {name} /tmp/{name}"));
        }
        prints(&lab, "curl -s http://T/", &["Welcome"]);
        confined(&lab, "wget -q http://T/");
        assert!(lab.path("work/index.html").exists() && !lab.path("work/bent").exists());
    });
}

#[test]
fn a_tool_cannot_lock_later_ones_out_of_the_work_folder() {
    let lab = every_tool();
    confined(&lab, "chmod 644 .");
    prints(&lab, "ls", &["small.txt"]);
}
