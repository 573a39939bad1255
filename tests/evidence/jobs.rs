//! How scripts, joined commands and jobs on a terminal read afterwards.

use crate::common::*;
use crate::workshop::*;

#[test]
fn scripts_and_joined_commands_are_shown_as_they_ran() {
    let lab = scripted(json!({}));
    lab.run("wc && timeout 5 wc -l | cat; wc -c").exits(0);
    lab.run("for n in 1 2; do\n  echo $n\ndone").exits(0);
    lab.labguard(&["log"])
        .exits(0)
        .says("  wc && timeout 5 wc -l | cat; wc -c\n")
        .says("  [unchecked] for n in 1 2; do\\n  echo $n\\ndone\n");
    lab.labguard(&["log", "--unchecked"]).exits(0).never_says("wc");
    lab.labguard(&["log", "show", "2"])
        .exits(0)
        .says("Unchecked: ")
        .says("--- script\nfor n in 1 2; do\n  echo $n\ndone\n");
    lab.labguard(&["report"]).exits(0);
    assert!(lab.read("report.html").contains("<pre>for n in 1 2; do\n  echo $n\ndone</pre>"));
}

#[test]
fn a_job_is_shown_as_one_exchange_with_what_was_withheld_marked() {
    let lab = scripted(json!({}));
    let script = "read -p 'Name? ' name; read -sp 'Word? ' word; echo; echo Hello $name";
    let mut terminal = Terminal::start(&lab.command(&["run", "--tty", script]));
    for (prompt, answer) in [("Name? ", "alice\r"), ("Word? ", "open-sesame\r")] {
        terminal.expect(prompt);
        terminal.type_in(answer);
    }
    terminal.exits(0);
    let shown = lab.labguard(&["log", "show", "1"]).exits(0).never_says("sesame").stdout;
    let mut rest = shown.split_once("--- stdout").unwrap().1;
    for part in [
        "Name? ",
        "--- action 2, approved: input to job 1: alice",
        "Word? ",
        "--- action 3",
        "withheld",
        "Hello alice",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("{part} in {shown}")).1;
    }
    lab.labguard(&["log", "--csv"])
        .exits(0)
        .says("input to job 1: alice")
        .says("withheld")
        .never_says("sesame");
    lab.labguard(&["report"]).exits(0);
    assert!(["input to job 1: alice", "withheld"].iter().all(|part| lab.read("report.html").contains(part)));
}

#[test]
fn an_undo_of_an_input_names_the_job_that_has_its_changes() {
    let lab = scripted(json!({}));
    lab.write("work/b", "mine\n");
    let mut terminal = Terminal::start(&lab.command(&[
        "run",
        "--tty",
        "for n in 1 2; do read -p \"Command $n? \" line; $line; done",
    ]));
    terminal.expect("Command 1? ");
    terminal.type_in("rm b\r");
    terminal.expect("Command 2? ");
    lab.labguard(&["undo", "2"]).exits(3).says("that job is still running");
    terminal.type_in("true\r");
    terminal.exits(0);
    lab.labguard(&["undo", "2"])
        .exits(3)
        .says("Left b: action 2 was typed into job 1")
        .says("`labguard undo 1`")
        .never_says("nothing to put back");
    lab.labguard(&["undo", "1"]).exits(0).says("Put back b");
    assert_eq!(lab.read("work/b"), "mine\n");
}
