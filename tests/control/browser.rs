//! The web console in headless Chromium. `page.js` plays the person, and leaves its screenshots in `target/tmp/screenshots`.

use std::path::Path;

use crate::http::Web;
use crate::*;

fn play(lab: &Fixture, scene: &str, url: &str) {
    let node = sh("command -v node");
    let mut node = lab.program(node.trim());
    node.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/control/page.js")).args([scene, url]);
    node.env("LABGUARD", LABGUARD).env("CHROMIUM", sh("command -v chromium").trim());
    node.env("SCREENSHOTS", Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots"));
    Ran::of(&mut node).exits(0).says("played");
}

/// The scene starts the service and the console itself.
fn play_in_own_lab(scene: &str) {
    in_lab(|| play(&lab(json!({})), scene, ""));
}

#[test]
fn requests_are_answered_and_hostile_text_stays_text() {
    play_in_own_lab("answers");
}

#[test]
fn a_click_approves_no_request_that_arrives_under_the_pointer() {
    play_in_own_lab("mouse");
}

#[test]
fn a_tap_approves_no_request_that_arrives_under_the_finger() {
    play_in_own_lab("touch");
}

#[test]
fn a_repeated_key_approves_no_further_request() {
    play_in_own_lab("keyboard");
}

#[test]
fn twenty_requests_are_told_apart_and_refused_together() {
    play_in_own_lab("twenty");
}

#[test]
fn a_script_file_is_shown_and_shown_again_once_changed() {
    play_in_own_lab("files");
}

#[test]
fn revoke_works_at_the_first_press_while_jobs_come_and_go() {
    play_in_own_lab("revoking");
}

#[test]
fn it_stops_the_lab_and_recovers_from_a_reload_and_a_restart() {
    play_in_own_lab("recovery");
}

#[test]
fn the_demo_needs_no_root_and_shows_grants_jobs_and_the_lab() {
    in_lab(|| {
        let lab = lab(json!({})).for_user(PLAIN_USER);
        let web = Web::start(&mut lab.command(&["demo", "--web"]));
        play(&Fixture::new(json!({})), "demo", &web.url);
    });
}

#[test]
fn no_address_of_the_practice_lab_comes_late_and_upsets_a_browser() {
    in_lab(|| {
        for (place, link) in [("", "lab0"), ("", "wan0"), ("ip netns exec target", "eth0")] {
            assert_eq!(sh(&format!("{place} cat /proc/sys/net/ipv6/conf/{link}/accept_dad")).trim(), "0");
        }
    });
}
