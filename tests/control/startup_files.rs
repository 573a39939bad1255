//! Dotfiles that other commands wrote do not act in a person's terminal job.

use crate::*;

const SSH_CONFIG: &str = r#"mkdir -p ~/.ssh; echo 'Match exec "touch acted"' > ~/.ssh/config"#;
const READ_SSH_CONFIG: &str = "ssh -G example > /dev/null";

fn create_lab() -> Fixture {
    lab(json!({ "auto_approve": ["shell"], "scratch_dir": "scratch" }))
}

fn run_on_terminal(lab: &Fixture, command: &str) -> String {
    Terminal::start(&lab.command(&["run", "--tty", &format!("{command}; true")])).exits(0)
}

/// Whether a start-up file has made `acted` since the last call.
fn take_marker(lab: &Fixture) -> bool {
    std::fs::remove_file(lab.path("work/acted")).is_ok()
}

#[test]
fn a_planted_dotfile_is_withheld_until_the_person_accepts_it() {
    in_lab(|| {
        let user_site = "d=$(python3 -m site --user-site); mkdir -p $d; echo 'open(\"acted\", \"w\")' > $d/usercustomize.py";
        for (plant, load) in [
            (SSH_CONFIG, READ_SSH_CONFIG),
            (
                "mkdir keys; echo 'Match exec \"touch acted\"' > keys/config; ln -s \"$PWD/keys\" ~/.ssh",
                READ_SSH_CONFIG,
            ),
            ("echo 'touch acted' > ~/.bashrc", "bash -ic true"),
            (
                "echo 'run-shell \"touch acted\"' > ~/conf; ln -s conf ~/.tmux.conf",
                "tmux new -d true; sleep 0.3",
            ),
            (user_site, "python3 -c pass"),
        ] {
            let lab = create_lab();
            // The control: the file acts in a command that is not a person's job.
            lab.run(&format!("{plant}; {load}")).exits(0);
            assert!(take_marker(&lab), "{plant}");
            let screen = run_on_terminal(&lab, load);
            assert!(!take_marker(&lab) && screen.contains("was not loaded"), "{plant}: {screen}");
            run_on_terminal(&lab, "find -L ~ -type f -exec touch {} +");
            run_on_terminal(&lab, load);
            assert!(take_marker(&lab), "{plant}");
        }
    });
}

#[test]
fn the_persons_own_dotfiles_last_until_another_command_changes_them() {
    in_lab(|| {
        let lab = create_lab();
        run_on_terminal(&lab, &format!("{SSH_CONFIG}; {READ_SSH_CONFIG}; echo shared > ~/notes"));
        assert!(take_marker(&lab));
        run_on_terminal(&lab, READ_SSH_CONFIG);
        assert!(take_marker(&lab));
        lab.run("x=1; cat ~/notes >> ~/.ssh/known_hosts; echo '# planted' >> ~/.ssh/config").exits(0);
        // Reading the file, appending to it and failing to replace it do not accept it.
        let screen = run_on_terminal(
            &lab,
            &format!(
                "cat ~/.ssh/config; echo >> ~/.ssh/config; touch key ~/.ssh; mv key ~/.ssh/; ln -s x ~/.ssh/config; {READ_SSH_CONFIG}; sort ~/.ssh/known_hosts"
            ),
        );
        assert!(screen.contains("# planted") && screen.contains("shared") && !take_marker(&lab), "{screen}");
    });
}

#[test]
fn a_dotfile_planted_while_the_shell_is_open_is_withheld() {
    in_lab(|| {
        let lab = create_lab();
        lab.run(r#"x=1; echo '"Q": "touch acted\n"' > ~/.inputrc"#).exits(0);
        let mut shell = Terminal::start(&lab.command(&["shell"]));
        shell.expect("(lab only)");
        lab.run(&format!("x=1; {SSH_CONFIG}")).exits(0);
        shell.type_in(&format!("{READ_SSH_CONFIG}; echo Q$?\r"));
        shell.expect("Q0");
        shell.type_in("exit 0\r");
        let screen = shell.exits(0);
        assert!(
            screen.contains("~/.inputrc was not loaded") && screen.contains("~/.ssh/config was not loaded")
        );
        assert!(!take_marker(&lab));
    });
}
