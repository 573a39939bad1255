//! Scripts and unchecked tools: what they can do, and how they are marked.

use crate::common::*;
use crate::servers;
use crate::workbench::*;

pub fn with_shell(mut scope: Value) -> Fixture {
    (scope["shell"], scope["scratch_dir"], scope["pipelines"]) = (json!(true), json!("scratch"), json!(true));
    (scope["tools"], scope["auto_approve"]) =
        (json!(["curl", "cat", "nc"]), json!(["curl", "cat", "nc", "shell"]));
    let lab = Fixture::new(scope);
    lab.write("scratch/.keep", "");
    lab
}

#[test]
fn ordinary_linux_work_functions() {
    in_lab(|| {
        let lab = with_shell(json!({}));
        for (script, expected) in [
            ("for port in 22 80 81; do nc -z -w 1 T $port && echo $port; done; true", "22\n80\n"),
            ("x=$(curl -s http://T/); echo ${x:+got}", "got\n"),
            ("echo $RANDOM > /tmp/n; echo kept > ~/h; sudo -u root cat ~/h", "kept\n"),
            ("cd /tmp && [ -s n ] && cat $HOME/h", "kept\n"),
            ("[ \"$(getent passwd $(id -u) | cut -d: -f6)\" = $HOME ] && echo same", "same\n"),
            (
                "printf '#!/bin/sh\\necho mine\\n' > s; chmod +x s; ./s; cp /usr/bin/echo e; ./e too",
                "mine\ntoo\n",
            ),
            ("diff <(echo a) <(echo a) && echo equal", "equal\n"),
            ("script -qec tty /dev/null | tr -d '\\r'", "/dev/pts/0\n"),
            (
                "/usr/bin/python3 -c 'import multiprocessing as m; print(m.Manager().list([1]), m.Pool(1).map(abs, [-2]))'",
                "[1] [2]\n",
            ),
            ("ping -c 1 T | grep -o '1 received' | rev | rev", "1 received\n"),
            ("[ -r /etc/john/john.conf ] && echo settings", "settings\n"),
        ] {
            assert_eq!(confined(&lab, script).stdout, expected, "{script}");
        }
    });
}

#[test]
fn none_of_the_machines_secrets_is_under_etc() {
    in_lab(|| {
        let found = confined(&with_shell(json!({})), "cd /etc; find . -type f -size +0").stdout;
        assert!(found.contains("./john/john.conf"), "{found}");
        for secret in ["shadow", "_key\n", "machine-id", "private/", "sudoers"] {
            assert!(!found.contains(secret), "{secret} in {found}");
        }
    });
}

#[test]
fn a_script_cannot_leave_the_lab() {
    in_lab(|| {
        let lab = with_shell(json!({}));
        let before = packets("outside");
        let script =
            format!("h={OUTSIDE}; ping -c 1 -W 1 $h; nmap -Pn -n -sS -p 80 $h; echo > /dev/tcp/$h/80");
        let reply = lab.labguard(&["run", "--json", &script]).exits(3).json();
        assert!(reply["denied"].to_string().contains(OUTSIDE), "{reply}");
        assert_eq!(packets("outside"), before);
        unconfined(&lab, &script);
        assert!(packets("outside") > before);
    });
}

#[test]
fn what_the_check_finds_outside_the_scope_stays_blocked() {
    let lab = with_shell(json!({}));
    for command in [&format!("curl http://{OUTSIDE}/"), "cat /etc/shadow", "cat a > ../outside/new"] {
        check(&lab, command).exits(2).says("outside");
    }
    check(&lab, &format!("curl -H \"X-From: {OUTSIDE}$RANDOM\" http://T/"))
        .exits(0)
        .says("the kernel will stop");
}

#[test]
fn a_script_is_shown_whole_and_marked_everywhere() {
    in_lab(|| {
        let lab = Fixture::new(json!({ "shell": true, "tools": ["echo"], "auto_approve": ["echo"] }));
        lab.write("work/job.sh", "echo ran\n");
        let script = "echo $((40 + 2))\nsh job.sh # \x1b[2K";
        assert_eq!(lab.labguard(&["check", "--json", script]).json()["checked"], false);
        let mut terminal = Terminal::start(&lab.command(&["run", script]));
        let shown = terminal.answer("yes");
        has_all(&shown, &["  | echo $((40 + 2))\r\n  | sh job.sh #", "UNCHECKED", "  | echo ran"]);
        assert!(!shown.contains("\x1b[2K"));
        has_all(&terminal.exits(0), &["42\nran"]);
        assert_eq!(lab.log()[0]["checked"], false);
        lab.run("echo $HOME").exits(1);
    });
}

#[test]
fn no_scope_gains_a_shell_or_a_tool() {
    let lab = Fixture::approving_with(&["echo"], json!({ "unchecked_tools": ["rev"] }));
    for command in ["echo $HOME", "bash -c id", "tac a", "rev $(id)", "./rev", "for a in b; do rev; done"] {
        check(&lab, command).exits(2);
    }
    check(&lab, "echo ab | rev --anything").exits(0).says("UNCHECKED");
    lab.labguard(&["run", "echo ab | rev"]).exits(1);
}

#[test]
fn impacket_runs_from_program_dirs() {
    in_lab(|| {
        servers::start(&["smb"]);
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/target/python");
        let command = "smbclient.py ann:Spring-41@T -inputfile steps";
        let tools = ["smbclient.py"];
        let lab = Fixture::new(json!({ "unchecked_tools": tools, "auto_approve": tools }));
        lab.write("work/steps", "use public\ncat flag.txt\n");
        lab.run(&aimed(command)).says("program_dirs").never_says("found\n");
        lab.set_scope(json!({ "unchecked_tools": tools, "auto_approve": tools, "program_dirs": [folder] }));
        prints(&lab, command, &["found\n"]);
    });
}

#[test]
fn a_failure_that_the_sandbox_caused_names_the_key() {
    in_lab(|| {
        let lab = with_shell(json!({}));
        for (script, key) in [
            ("x=; no-such-program", "program_dirs"),
            ("x=; head /var/lib/dpkg/status", "read_only"),
            ("x=; touch /usr/new", "scratch_dir"),
        ] {
            lab.run(script).exits(3).says(key);
        }
        lab.run("x=; head missing").exits(3).never_says("read_only");
    });
}

#[test]
fn wildcards_and_a_lab_name_server_resolve_inside_the_scope() {
    in_lab(|| {
        servers::start(&["dns"]);
        let lab = with_shell(json!({ "hosts": { "*.web.test": TARGET }, "dns_server": TARGET }));
        prints(&lab, "curl -s http://shop.web.test/", &["Welcome"]);
        let before = packets("outside");
        let names = "for name in a.b.web.test www.lab web.test example.com; do getent ahostsv4 $name | head -c 15; done";
        assert_eq!(confined(&lab, names).stdout, "192.168.56.101 192.168.56.102 ");
        assert_eq!(packets("outside"), before);
        let lab = with_shell(json!({ "hosts": { "web.test": TARGET }, "dns_server": TARGET }));
        prints(&lab, "x=; dig +short www.lab; curl -s web.test", &["192.168.56.102", "Welcome"]);
        lab.set_scope(json!({ "dns_server": OUTSIDE }));
        check(&lab, "ls").exits(5).says("dns_server");
    });
}

#[test]
fn profile_learn_drafts_a_profile_that_works() {
    in_lab(|| {
        let lab = Fixture::new(json!({}));
        lab.write("work/a.txt", "one\ntwo\n");
        lab.labguard(&["profile", "learn", "tac a.txt"]).exits(1);
        let mut shell = lab.program("sh");
        let mut terminal = Terminal::start(shell.args([
            "-c",
            "\"$0\" profile learn 'tac -s x a.txt' > profiles/tac.toml",
            LABGUARD,
        ]));
        terminal.answer("yes");
        terminal.exits(0);
        lab.set_scope(json!({ "tools": ["tac"], "auto_approve": ["tac"] }));
        assert_eq!(confined(&lab, "tac a.txt").stdout, "two\none\n");
        check(&lab, "tac /etc/passwd").exits(2);

        let mut terminal = Terminal::start(&lab.command(&["profile", "learn", "cat /var/lib/dpkg/status"]));
        terminal.answer("yes");
        has_all(&terminal.exits(0), &["reads = [\n  \"/var/lib/dpkg/status\","]);
    });
}

#[test]
fn a_script_that_cannot_be_given_the_lab_is_asked_about_as_one_without_a_network() {
    in_lab(|| {
        let lab = Fixture::new(json!({ "shell": true })).for_user(PLAIN_USER);
        let mut terminal = Terminal::start(&lab.command(&["run", "x=; true"]));
        terminal.answer("yes");
        let screen = terminal.exits(0);
        assert!(screen.contains("It may reach: no network;"), "{screen}");
    });
}
