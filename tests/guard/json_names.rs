//! The keys of the JSON that users script. Most come from serde derives, so renaming a field would change them.

use std::collections::BTreeSet;

use crate::common::*;
use crate::served::Served;

/// The keys of `object`, sorted and joined by spaces.
fn get_keys(object: &Value) -> String {
    let keys = BTreeSet::from_iter(object.as_object().unwrap().keys().map(String::as_str));
    Vec::from_iter(keys).join(" ")
}

fn create_lab() -> Fixture {
    let lab =
        Fixture::new(json!({ "tools": ["wc"], "auto_approve": ["wc"], "shell": true, "pipelines": true }));
    lab.write("work/a.txt", "one\n");
    lab
}

#[test]
fn replies_verdicts_and_verification_keep_their_keys() {
    let lab = create_lab();
    let get_json = |args: &[&str]| lab.labguard(&[&["--json"], args].concat()).json();
    let reply = get_json(&["run", "wc a.txt > b.txt"]);
    let verification = get_json(&["verify"]);
    for (value, expected) in [
        (
            &reply,
            "action changed checked command contacted decision denied dropped_packets exit_code hint notes reason \
             result stderr stderr_truncated stdout",
        ),
        (&reply["changed"][0], "after change path"),
        (&reply["changed"][0]["after"], "bytes inode kept kind mode modified sha256"),
        (
            &get_json(&["check", "x=1"]),
            "checked command decision needs_approval notes reach unchecked_because",
        ),
        (&get_json(&["check", "wc /etc/shadow"]), "decision hint reason"),
        (
            &verification,
            "actions end_checked intact interrupted key_file lines past_head running signed_by stored torn_bytes",
        ),
        (&verification["stored"], "deleted not_kept stored_files warning"),
    ] {
        assert_eq!(get_keys(value), expected);
    }
}

#[test]
fn the_listing_of_jobs_and_grants_keeps_its_keys() {
    in_lab(|| {
        let served = Served::start(create_lab(), &[]);
        let (mut console, mut asked) = (served.console(), served.ask("x=1; sleep 60"));
        console.answer("grant 1h");
        console.expect("New grant");
        let listing = Ran::of(&mut served.client(&["approve", "--json"])).exits(0).json();
        for (value, expected) in [
            (&listing, "grants jobs lab stopped"),
            (&listing["jobs"][0], "command grant id seconds state user"),
            (&listing["grants"][0], "by cover id policy runs_left uid until user"),
            (
                &listing["grants"][0]["cover"]["like"],
                "form has_free_typing is_script listens scripts services targets writes",
            ),
            (&listing["lab"], "closed hosts name networks valid_until"),
        ] {
            assert_eq!(get_keys(value), expected);
        }
        asked.kill().and_then(|()| asked.wait()).unwrap();
    });
}
