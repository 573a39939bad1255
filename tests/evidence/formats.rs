//! What earlier releases stored opens whole. The fixtures must never be changed.

use crate::common::*;
use crate::workshop::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

#[test]
fn a_log_of_the_first_release_goes_on_as_the_same_chain() {
    let lab = scripted(json!({}));
    by_hand(
        &lab,
        &format!("cp -r '{FIXTURES}'/format-1-state/{{state,sealed}} .; chmod 700 state; echo mine > work/a"),
    );
    let old = lab.read("state/actions.jsonl");
    lab.labguard(&["verify"]).exits(0).says("Chain intact: 3 actions");
    lab.run("rm a").exits(0);
    lab.labguard(&["undo", "4"]).exits(0);
    lab.labguard(&["undo", "3"]).exits(5).says("before labguard kept versions");
    assert!(lab.read("state/actions.jsonl").starts_with(&old) && lab.last_line()["v"] == 3);
    lab.labguard(&["verify", "--against", "sealed"])
        .exits(0)
        .says("5 actions")
        .says("It extends")
        .never_says("deleted");
    lab.labguard(&["log", "show", "2"]).exits(0).says("2 a.txt");
    lab.labguard(&["log", "--csv"]).exits(0).says("wc -l a.txt");
    lab.labguard(&["report"]).exits(0);
    lab.labguard(&["seal", "again"]).exits(0);
    assert_eq!(lab.read("again/outputs/2.stdout"), "2 a.txt\n");
}

#[test]
fn old_output_beyond_the_limit_is_counted_and_never_deleted() {
    let lab = scripted(json!({}));
    by_hand(
        &lab,
        &format!(
            "cp -r '{FIXTURES}'/format-1-state/state .; chmod 700 state; truncate -s 5G state/outputs/1.stdout"
        ),
    );
    lab.run("wc").exits(0).says("not kept: stdout");
    assert!(lab.path("state/outputs/1.stdout").exists() && lab.read("state/outputs/2.stdout") == "2 a.txt\n");
}

#[test]
fn a_seal_of_the_first_release_gives_a_report_with_its_hosts() {
    let lab = Fixture::new(json!({}));
    lab.labguard(&["--state", &format!("{FIXTURES}/format-1"), "report"]).exits(0);
    assert!(lab.read("report.html").contains("<code>192.168.56.101</code>"));
}

#[test]
fn what_the_second_format_stored_still_opens() {
    let (lab, sealed) = (Fixture::new(json!({})), format!("{FIXTURES}/format-2"));
    lab.labguard(&["verify", &sealed, "--key", &format!("{sealed}/signing_key.pub")])
        .exits(0)
        .says("7 actions");
    let read = |args: &[&str]| lab.labguard(&[&["--state", &sealed], args].concat()).exits(0);
    read(&["log", "show", "2"])
        .says("Contacted: 192.168.56.101 tcp 22,80")
        .says("made scan.txt")
        .says("Capture: ");
    read(&["log", "show", "2", "--pcap"]);
    read(&["log", "show", "3"]).says("--- script").says("changed notes.txt").says("tcp 203.0.113.45:80");
    read(&["log", "show", "4"]).says("undo 3").says("changed notes.txt");
    read(&["log", "show", "5"]).says("input to job 5: lab").says("withheld");
    read(&["report"]);
    assert!(
        ["<h1>Format 2</h1>", "<code>22/tcp</code>"]
            .iter()
            .all(|part| lab.read("report.html").contains(part))
    );
}

#[test]
fn versions_stored_in_the_second_format_are_restored_and_extended() {
    let lab = scripted(json!({ "scratch_dir": "scratch" }));
    by_hand(
        &lab,
        &format!(
            "cp -r '{FIXTURES}'/format-2-state/{{state,sealed,work}} .; chmod 700 state; chmod 644 work/*; chmod 000 work/private.txt"
        ),
    );
    lab.labguard(&["verify", "--against", "sealed"]).exits(0).says("5 actions");
    lab.run("echo 2002 >> list.txt").exits(0);
    assert!(lab.path("state/versions/contents").metadata().unwrap().len() < 18_000);
    for action in ["6", "1", "2", "5"] {
        lab.labguard(&["undo", action]).exits(0);
    }
    assert_eq!(
        by_hand(
            &lab,
            "cd work; seq 2000 | cmp - list.txt; ls; cat old/removed.txt draft.txt; stat -c %a private.txt"
        ),
        "draft.txt\nlist.txt\nloot.txt\nold\nprivate.txt\nremoved\ndraft\n644\n"
    );
    // That format has no record of `mv ~/loot.txt loot.txt` removing the original.
    lab.labguard(&["undo", "3"])
        .exits(3)
        .says("Left loot.txt: it may hold")
        .says("before labguard tracked them");
    assert_eq!(lab.read("work/loot.txt"), "loot\n");
    lab.labguard(&["verify", "--against", "sealed"]).exits(0).says("It extends");
}

#[test]
fn a_seal_of_format_3_opens_with_its_scripts() {
    let (lab, sealed) = (Fixture::new(json!({})), format!("{FIXTURES}/format-3"));
    lab.labguard(&["verify", &sealed, "--key", &format!("{sealed}/signing_key.pub")])
        .exits(0)
        .says("3 actions");
    let read = |args: &[&str]| lab.labguard(&[&["--state", &sealed], args].concat()).exits(0);
    read(&["log", "show", "1"]).says("count.sh").says("made /tmp/count.txt");
    read(&["log", "show", "2"]).says("changed notes.txt");
    read(&["log", "show", "3"]).says("undo 2");
    read(&["log", "--csv"]).says("bash count.sh");
    read(&["report"]);
}
