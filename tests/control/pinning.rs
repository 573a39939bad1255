//! A work file that a command names as a script is shown, logged and pinned.

use labguard_files::sha256;

use crate::served::Served;
use crate::*;

const APPROVED: &str = "#!/bin/sh\necho approved\n";
const REPLACEMENT: &str = "#!/bin/sh\necho replaced\n";

fn create_auto_approving_lab() -> Fixture {
    let lab = lab(json!({ "auto_approve": ["shell", "python3"], "scratch_dir": "scratch" }));
    write_executable(&lab, "work/s.sh", APPROVED);
    lab
}

fn write_executable(lab: &Fixture, name: &str, content: &str) {
    lab.write(name, content);
    sh(&format!("chmod 755 '{}'", lab.path(name).display()));
}

#[test]
fn each_ordinary_way_to_name_a_script_is_found() {
    in_lab(|| {
        let lab = create_auto_approving_lab();
        ["work/tools/run", "work/my job", "work/tool.py", "scratch/tmp/t"]
            .iter()
            .for_each(|name| lab.write(name, "true\n"));
        for (command, expected) in [
            ("bash s.sh a.txt", "s.sh"),
            ("./s.sh", "s.sh"),
            ("sudo timeout -k 1 5 env A=b ./s.sh", "s.sh"),
            (". ./s.sh; cat a.txt", "s.sh"),
            ("sh -eu -o nounset 'my job'", "my job"),
            ("cd tools && sh run", "tools/run"),
            ("f=tools/run; sh \"$f\"", "tools/run"),
            ("sh < tools/run", "tools/run"),
            ("cat tools/run | tr a a | sh", "tools/run"),
            ("eval \"$(cat tools/run)\"", "tools/run"),
            ("bash <(cat tools/run)", "tools/run"),
            ("sh -c 'sh tools/run'", "tools/run"),
            ("for n in 1; do /usr/bin/python3.11 -W ignore -m tool; done", "tool.py"),
            ("python3 tool.py", "tool.py"),
            ("x=1; awk -f tools/run a.txt", "tools/run"),
            ("sh /tmp/t", "/tmp/t"),
            ("timeout -s KILL 5 sudo -u root env -u A ./s.sh", "s.sh"),
            ("echo 1 | xargs -I {} env -C tools ./run", "tools/run"),
            ("(cat tools/run) | sh", "tools/run"),
            ("{ cat tools/run; } | sh", "tools/run"),
            ("function f { tools/run; }; f", "tools/run"),
            ("perl -Mautodie tools/run", "tools/run"),
            ("x=1; awk -ftools/run a.txt; python3 -mtool", "tool.py,tools/run"),
            ("PATH=$PWD/tools:$PATH; run", "tools/run"),
            (&format!("{}sh 'my job'", "cd tools; cd ..; ".repeat(20)), "my job"),
            ("x=1; cat s.sh | python3 -c 'print(1)'; wc -l tool.py", ""),
        ] {
            let reply = lab.labguard(&["run", "--json", command]).json();
            let paths = reply["scripts"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|script| script["path"].as_str().unwrap());
            assert_eq!(Vec::from_iter(paths).join(","), expected, "{command}");
        }
        let nest = |inner: String| {
            format!(
                "a={}; eval {}",
                format_args!("'{}'", inner.replace('\'', r"'\''")),
                "\"$a\" ".repeat(100)
            )
        };
        lab.labguard(&["check", &(0..3).fold("sh s.sh".to_owned(), |inner, _| nest(inner))])
            .exits(2)
            .says("too complex");
        lab.labguard(&["check", "bash missing.sh"]).says("missing.sh, which is not a file yet");
        lab.labguard(&["check", "for f in *.sh; do bash $f; done"]).says("known only at run time");
    });
}

#[test]
fn a_script_that_changes_while_the_request_waits_is_asked_about_again() {
    in_lab(|| {
        let lab = lab(json!({}));
        lab.write("work/s.sh", APPROVED);
        let mut terminal = Terminal::start(&lab.command(&["run", "bash s.sh"]));
        let prompt = terminal.expect(Terminal::PROMPT);
        assert!(
            prompt.contains("  | echo approved") && prompt.contains("files that it loads in turn"),
            "{prompt}"
        );
        lab.write("work/s.sh", REPLACEMENT);
        terminal.type_in("yes\n");
        let prompt = terminal.answer("yes");
        assert!(prompt.contains("  | echo replaced") && prompt.contains("ASKED AGAIN"), "{prompt}");
        terminal.exits(0);
        assert_eq!(lab.log()[0]["scripts"], json!([{ "path": "s.sh", "sha256": sha256(REPLACEMENT) }]));
        lab.labguard(&["log", "show", "1"]).exits(0).says(&sha256(REPLACEMENT));
    });
}

#[test]
fn a_plain_grant_covers_only_the_content_that_was_shown() {
    in_lab(|| {
        let served = Served::start(lab(json!({})), &[]);
        served.lab.write("work/s.sh", APPROVED);
        let (mut console, first) = (served.console(), served.ask("bash s.sh"));
        assert!(console.answer("grant 30m").contains("while s.sh is unchanged"));
        Ran::wait(first).exits(0);
        Ran::wait(served.ask("bash s.sh")).exits(0).says("approved");
        served.lab.write("work/s.sh", REPLACEMENT);
        let third = served.ask("bash s.sh");
        assert!(console.answer("no").contains("echo replaced"));
        Ran::wait(third).exits(1);
    });
}

/// Runs `command` once another writer has carried out `change` in the work directory.
fn run_after_change(lab: &Fixture, command: &str, change: &str) -> Ran {
    let waiting = format!("touch up; until [ -e go ]; do sleep 0.02; done; {command}");
    let run = spawn(&mut lab.command(&["run", &waiting]));
    await_file(lab, "up");
    lab.write("work/new", REPLACEMENT);
    sh(&format!("cd '{}'; chmod 755 new; {change}; rm up; touch go", lab.path("work").display()));
    let output = Ran::wait(run);
    std::fs::remove_file(lab.path("work/go")).unwrap();
    output
}

#[test]
fn the_run_reads_the_approved_bytes_whatever_another_writes() {
    in_lab(|| {
        for change in [
            "cat new > d/s.sh",
            "mv new d/s.sh",
            "ln -sf ../new d/s.sh",
            "mv d old; mkdir e; mv new e/s.sh; ln -s e d",
        ] {
            let lab = create_auto_approving_lab();
            write_executable(&lab, "work/d/s.sh", APPROVED);
            let command =
                "bash d/s.sh; d/s.sh; . \"$PWD/d/s.sh\"; sh < d/s.sh; cat d/s.sh | sh; cd d; sh s.sh";
            assert_eq!(
                run_after_change(&lab, command, change).exits(0).stdout,
                "approved\n".repeat(6),
                "{change}"
            );
            // The control: a later request names the new content, and gets it.
            lab.run("bash d/s.sh").exits(0).says("replaced");
        }
    });
}

#[test]
fn a_write_that_changes_nothing_keeps_the_pin() {
    in_lab(|| {
        for before in [
            "touch n; mv n d/",
            "touch d/s.sh",
            "ln -s x d/s.sh",
            "rmdir d",
            "mv -n d/s.sh a.txt",
            "echo >> d/s.sh",
        ] {
            let lab = create_auto_approving_lab();
            lab.write("work/d/s.sh", APPROVED);
            let command = format!("{before}; cp d/s.sh /dev/stdout | sh; sh d/s.sh");
            let stdout = run_after_change(&lab, &command, "cat new > d/s.sh").exits(0).stdout;
            assert_eq!(stdout, "approved\n", "{before}");
        }
    });
}

#[test]
fn a_program_that_the_kernel_must_read_from_the_disk_is_denied_once_changed() {
    in_lab(|| {
        let lab = create_auto_approving_lab();
        run_after_change(&lab, "./s.sh replaced", "cp /bin/echo s.sh")
            .exits(3)
            .says("s.sh was not run")
            .never_says("replaced\n");
        lab.run("./s.sh compiled").exits(0).says("compiled");
        run_after_change(&lab, "./s.sh", "mv new s.sh")
            .exits(3)
            .says("s.sh was not run")
            .never_says("replaced");
    });
}

#[test]
fn a_command_can_change_its_own_script_as_it_could_unconfined() {
    in_lab(|| {
        for command in [
            "chmod 700 s.sh && ./s.sh && stat -c %a s.sh",
            "bash s.sh; rm s.sh; bash s.sh 2>/dev/null; echo $?",
            "sed -i s/approved/edited/ s.sh; bash s.sh",
            "cat > s.sh <<'E'\necho rewritten $0\nE\nbash s.sh",
            "touch -d 2020-01-01 s.sh; chmod 600 s.sh; bash s.sh; gzip -k s.sh; sed -i s/a/b/ s.sh; stat -c %a s.sh; stat -c '%a %y' s.sh.gz",
            "ln -s s.sh link; echo 'echo through the link' > link; bash s.sh",
            "echo 'echo appended' >> s.sh; mv s.sh t; mv t s.sh; bash s.sh",
            "cp s.sh copy && tar cf t.tar s.sh && bash s.sh && cmp copy s.sh",
            "echo 'import helper; print(__file__[-7:])' > main.py; echo 'print(1)' > helper.py; bash s.sh; python3 main.py",
        ] {
            let [confined, unconfined] = [(); 2].map(|()| create_auto_approving_lab());
            let expected = Ran::of(
                unconfined.program("bash").args(["-c", command]).current_dir(unconfined.path("work")),
            );
            assert_eq!(confined.run(command).exits(0).stdout, expected.exits(0).stdout, "{command}");
        }
    });
}

#[test]
fn the_stages_of_a_list_share_their_pins() {
    in_lab(|| {
        let tools = ["cp", "echo", "touch"];
        let approved = [&tools[..], &["sh", "sleep"]].concat();
        let lab = Fixture::new(
            json!({ "tools": tools, "unchecked_tools": ["sh", "sleep"], "auto_approve": approved, "pipelines": true }),
        );
        lab.write("work/s.sh", APPROVED);
        lab.write("work/wait.sh", "touch up; until [ -e go ]; do sleep 0.02; done");
        let run = spawn(&mut lab.command(&["run", "sh wait.sh; sh s.sh; sh < s.sh"]));
        await_file(&lab, "up");
        lab.write("work/s.sh", REPLACEMENT);
        lab.write("work/go", "");
        assert_eq!(Ran::wait(run).exits(0).stdout, "approved\napproved\n");
        lab.write("work/other", "echo copied");
        assert_eq!(lab.run("cp other s.sh; sh s.sh").exits(0).stdout, "copied\n");
        assert_eq!(lab.run("echo 'echo redirected' > s.sh; sh s.sh").exits(0).stdout, "redirected\n");
    });
}
