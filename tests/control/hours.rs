//! `valid_from` and `valid_until`

use jiff::{SignedDuration, Timestamp};

use crate::*;

fn in_seconds(seconds: i64) -> String {
    (Timestamp::now() + SignedDuration::from_secs(seconds)).to_string()
}

#[test]
fn outside_the_hours_every_command_is_blocked() {
    let with = |from: &str, until: &str| {
        lab(json!({ "auto_approve": ["wc"], "valid_from": from, "valid_until": until }))
    };
    with("2001-01-01T09:00:00+02:00", "2999-01-01T00:00:00Z").run("wc a.txt").exits(0);
    with("2998-01-01T00:00:00Z", "2999-01-01T00:00:00Z").run("wc a.txt").exits(2).says("valid_from");
    let over = with("2001-01-01T00:00:00Z", "2002-01-01T09:00:00+02:00");
    over.run("wc a.txt").exits(2).says("ended at 2002-01-01T07:00:00Z");
    over.labguard(&["check", "wc a.txt"]).exits(2);
    assert_eq!(over.last_line()["decision"], "blocked");
    with("2001-01-01T09:00:00", "2999-01-01T00:00:00Z")
        .run("wc a.txt")
        .exits(5)
        .says("valid_from")
        .says("offset");
    with("2003-01-01T00:00:00Z", "2002-01-01T00:00:00Z").run("wc a.txt").exits(5).says("must come after");
}

#[test]
fn their_end_stops_a_run_and_withdraws_a_question() {
    let lab = lab(json!({ "auto_approve": ["python3"], "valid_until": in_seconds(10) }));
    let running = spawn(&mut lab.command(&["run", &stubborn("up")]));
    let mut asking = Terminal::start(&lab.command(&["run", "wc a.txt"]));
    asking.expect(Terminal::PROMPT);
    Ran::wait(running).exits(4).says("valid_until").says("up");
    assert!(asking.exits(1).contains("valid_until"));
}
