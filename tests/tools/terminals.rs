//! A person's side of `run --tty` and `labguard shell`, seen through tmux.

use std::process::Command;

use crate::common::*;
use crate::scripts::with_shell;
use crate::servers;
use crate::workbench::*;

/// A bash in a tmux window of 80 by 24, which ends with the practice lab.
struct Window;

impl Window {
    fn open(lab: &Fixture) -> Self {
        let start = ["-S", "/run/tmux", "-f", "/dev/null", "new-session", "-d", "-x", "80", "-y", "24"];
        Ran::of(lab.program("tmux").args(start).arg("PS1='own> ' bash --norc").env("LABGUARD", LABGUARD))
            .exits(0);
        Self.shows("own>")
    }

    fn tmux(args: &[&str]) -> String {
        Ran::of(Command::new("tmux").args(["-S", "/run/tmux"]).args(args)).exits(0).stdout
    }

    fn screen() -> String {
        Self::tmux(&["capture-pane", "-p", "-J"])
    }

    fn press(self, key: &str) -> Self {
        Self::tmux(&["send-keys", key]);
        self
    }

    fn enter(self, line: &str) -> Self {
        Self::tmux(&["send-keys", "-l", &aimed(line)]);
        self.press("Enter")
    }

    fn run(self, command: &str) -> Self {
        self.enter(&format!("clear; $LABGUARD run --tty '{command}'; echo \"ended $?\""))
    }

    #[track_caller]
    fn shows(self, text: &str) -> Self {
        let start = std::time::Instant::now();
        while !Self::screen().contains(text) {
            assert!(start.elapsed() < PATIENCE, "expected {text:?} in:\n{}", Self::screen());
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        self
    }
}

#[test]
fn an_ssh_login_is_logged_without_its_password() {
    in_lab(|| {
        servers::start(&["ssh"]);
        let lab = with_shell(json!({}));
        let login = Window::open(&lab).run("ssh -o StrictHostKeyChecking=no ann@S").shows("password:");
        login
            .enter("Spring-41")
            .shows("\n$")
            .enter("cat user.txt")
            .shows("from home")
            .enter("exit")
            .shows("ended 0");
        let log = lab.read("state/actions.jsonl");
        assert!(log.contains("cat user.txt") && log.contains("withheld"), "{log}");
        assert_eq!(sh(&format!("grep -rl Spring-41 '{}' || true", lab.path("state").display())), "");
        lab.labguard(&["verify"]).exits(0);
    });
}

#[test]
fn size_ctrl_c_and_full_screen_programs_work() {
    in_lab(|| {
        let lab = with_shell(json!({}));
        let window = Window::open(&lab).enter("$LABGUARD shell; echo \"ended $?\"").shows("(lab only)");
        let window = window.enter("stty size").shows("24 80");
        Window::tmux(&["resize-window", "-x", "100", "-y", "30"]);
        let window =
            window.enter("until [ \"$(stty size)\" != '24 80' ]; do :; done; stty size").shows("30 100");
        let window = window.enter("sh -c 'echo sleeping$?; exec sleep 600'").shows("sleeping0").press("C-c");
        let window = window.enter("echo status $?").shows("status 130");
        let window = window
            .enter("seq 1000 > numbers; less numbers")
            .shows("29\nnumbers")
            .press("G")
            .shows("1000\n(END)");
        Window::tmux(&["send-keys", "q"]);
        let window = window.shows("status 130");
        Window::tmux(&["send-keys", "wc -l num", "Tab", "Enter"]);
        let window = window.shows("1000 numbers").enter(&format!("nc -w 1 {OUTSIDE} 80"));
        let window = window.shows("the kernel stopped tcp 203.0.113.45:80").enter("exit 0").shows("ended 0");
        window.enter("clear; $LABGUARD shell").shows("(lab only)").enter("history").shows("less numbers");
    });
}

#[test]
fn the_terminal_is_restored_however_the_run_ends() {
    in_lab(|| {
        let lab = with_shell(json!({ "idle_seconds": 2 }));
        let mut window = Window::open(&lab).enter("stty -g > before");
        let messy = "printf \"\\33[?1049h\\33[?25l\\33[?1000hup$?\"";
        for (rest, keys, ending) in [
            ("kill -9 $$", 0, "ended 3"),
            ("sleep 600", 0, "ended 4"),
            ("while sleep 0.1; do printf .; done", 3, "ended 4"),
        ] {
            window = window.enter("clear; echo cleared$?").shows("cleared0").run(&format!("{messy}; {rest}"));
            for _ in 0..keys {
                window = window.shows("up0").press("C-]");
            }
            window = window.shows(ending).enter("stty -g | cmp - before && echo same$?").shows("same0");
            assert_eq!(
                Window::tmux(&["display", "-p", "#{alternate_on} #{cursor_flag} #{mouse_any_flag}"]),
                "0 1 0\n"
            );
        }
    });
}

#[test]
fn what_a_tool_prints_cannot_make_the_terminal_answer_or_act() {
    in_lab(|| {
        let lab = with_shell(json!({}));
        // It sets the title and the clipboard, and asks for the cursor's place and the terminal's kind.
        let ask = r#"printf '\33]2;bent\7\33]52;c;YmVudA==\7\33[6n\33[c\33[>q'; read -rs -t 1 -n 1 a; echo "answer ${#a}""#;
        lab.write("work/ask", ask);
        let window = Window::open(&lab);
        Window::tmux(&["set", "-s", "set-clipboard", "on"]);
        let window = window.run("bash ask").shows("answer 0").shows("ended 0");
        let bent =
            || Window::tmux(&["display", "-p", "#{pane_title} #{buffer_sample}"]).matches("bent").count();
        assert_eq!(bent(), 0);
        window.enter("clear; bash work/ask").shows("answer 1");
        assert_eq!(bent(), 2);
    });
}

#[test]
fn a_terminal_needs_shell_or_an_unchecked_tool_and_the_prompt_says_what_it_means() {
    in_lab(|| {
        let lab = Fixture::approving(&["cat"]);
        has_all(&Terminal::start(&lab.command(&["run", "--tty", "cat"])).exits(2), &["unchecked_tools"]);
        has_all(&Terminal::start(&lab.command(&["shell"])).exits(5), &["\"shell\": true"]);
        lab.set_scope(json!({ "unchecked_tools": ["cat"] }));
        lab.labguard(&["run", "--tty", "cat"]).exits(5).says("needs a terminal");
        let mut terminal = Terminal::start(&lab.command(&["run", "--tty", "cat"]));
        has_all(&terminal.answer("no"), &["UNCHECKED", "type"]);
        terminal.exits(1);
    });
}

#[test]
fn gobuster_and_ffuf_print_clean_lines() {
    in_lab(|| {
        let lab = every_tool();
        for command in ["gobuster dir -u http://T/ -w small.txt", "ffuf -u http://T/FUZZ -w small.txt"] {
            let screen = Terminal::start(&lab.command(&["run", &aimed(command)])).exits(0);
            assert!(
                screen.contains("admin") && !screen.contains("x1b") && !screen.contains('\x1b'),
                "{screen}"
            );
        }
    });
}

#[test]
fn three_presses_of_the_escape_key_end_a_job_and_are_named() {
    in_lab(|| {
        let lab = Fixture::new(json!({ "shell": true, "auto_approve": ["shell"] }));
        let mut terminal =
            Terminal::start(&lab.command(&["run", "--tty", "x=up; echo $x-now; exec sleep 60"]));
        terminal.expect("up-now");
        terminal.type_in("\x1d\x1d\x1d");
        terminal.exits(4);
        assert_eq!(lab.last_line()["reason"], "cancelled by Ctrl-]");
    });
}
