//! `labguard undo`

use crate::common::*;
use crate::served::Served;
use crate::workshop::*;

#[test]
fn everything_is_put_back_and_an_undo_can_be_undone() {
    both_ways(|shop| {
        shop.by_hand(
            "echo notes > a; mkdir -p d/e ro; echo deep > d/e/f; echo x > ro/g; chmod 555 ro; ln -s a link; \
             echo file > was-file; mkdir was-folder; : > empty; printf 'odd' > $'n\\xff\\n'; echo 1 > run; chmod 755 run",
        );
        let before = shop.tree();
        shop.run(
            "echo ruined > a; chmod 755 ro; rm -r d ro link was-* empty n?*; mkdir -p was-file/x new/y; echo > new/y/z; \
             echo > was-folder; ln -s /etc link; chmod 600 run",
        );
        let after = shop.tree();
        shop.undo(&["1"]).exits(0).says("Put back a\n").says("Removed new/y/z\n").says("`labguard undo 2`");
        assert_eq!(shop.tree(), before);
        shop.undo(&["1"]).exits(0).says("nothing to put back");
        shop.undo(&["2"]).exits(0);
        assert_eq!(shop.tree(), after);
        shop.lab().labguard(&["log"]).exits(0).says("succeeded         undo 1");
        assert_eq!(shop.lab().log()[2]["undoes"], 1);
        shop.lab().labguard(&["verify"]).exits(0).says("4 actions");
    });
}

#[test]
fn later_work_is_never_overwritten() {
    both_ways(|shop| {
        shop.by_hand("for n in a b c; do echo old > $n; done");
        shop.run("echo new > a; echo new > b; rm c; mkdir d; echo > d/e; echo > f");
        shop.by_hand("echo later > b; echo later > c; echo later > d/mine");
        shop.run("echo later > f");
        let left = shop.undo(&["1"]).exits(3).says("Left d: it holds other files").stdout;
        for name in ["b", "c", "f"] {
            assert!(left.contains(&format!("Left {name}: it has changed since action 1")), "{left}");
        }
        assert_eq!(shop.by_hand("cat a b c f d/*"), "old\nlater\nlater\nlater\nlater\n");
        assert_eq!(shop.lab().last_line()["outcome"]["conflicts"].as_array().unwrap().len(), 4);
    });
}

#[test]
fn no_link_is_followed() {
    both_ways(|shop| {
        shop.by_hand("mkdir d; echo mine > d/canary.txt; echo mine > d/new; echo mine > a; echo mine > b");
        shop.run("rm d/*; ln -sf ../outside/canary.txt a; echo > b");
        shop.run("rmdir d; ln -s ../outside d; ln -sf ../outside/canary.txt b");
        shop.undo(&["1"])
            .exits(3)
            .says("Left d/new: a link stands in its way")
            .says("Left b: it has changed");
        assert_eq!(shop.by_hand("cat a; grep -r . ../outside"), "mine\n../outside/canary.txt:CANARY\n");
    });
}

#[test]
fn a_file_too_large_to_keep_is_named_and_what_may_hold_it_stays() {
    both_ways(|shop| {
        shop.by_hand("truncate -s 65M big; echo old > small");
        let reply = shop.run("echo packed > big.gz; rm big; echo new > small");
        assert!(reply["notes"].to_string().contains("not kept: versions of big,"), "{reply}");
        shop.undo(&["1"])
            .exits(3)
            .says("Left big: its earlier version was too large")
            .says("Left big.gz: it may hold");
        assert_eq!(shop.by_hand("cat big.gz small"), "packed\nold\n");
        shop.run("truncate -s 65M made");
        shop.undo(&["3"]).exits(3).says("Left made: it is too large");
    });
}

#[test]
fn actions_that_ran_together_are_not_guessed_at() {
    both_ways(|shop| {
        let slow = shop.start("echo > early; until [ -e ../go -o -e go ]; do sleep 0.02; done");
        eventually("it runs", || shop.lab().path("work/early").exists());
        shop.run("wc early");
        shop.run("echo > both");
        shop.undo(&["1"]).exits(5).says("still running");
        shop.undo(&["3"]).exits(3).says("Left both: action 1 ran at the same time");
        shop.by_hand("touch go");
        Ran::wait(slow).exits(0).says("same time: action 3, 4");
        shop.undo(&["1"]).exits(3).says("Removed early").says("Left both: action 3 ran at the same time");
        shop.undo(&["3", "--shared"]).exits(0).says("Removed both");
    });
}

#[test]
fn what_cannot_be_undone_is_refused_with_the_cause() {
    let lab = with_history();
    lab.labguard(&["undo", "9"]).exits(5).says("no action 9");
    lab.labguard(&["undo", "1"]).exits(5).says("never ran");
    lab.labguard(&["undo", "2"]).exits(0).says("nothing to put back");
    lab.run("wc a.txt > found").exits(0);
    by_hand(&lab, "sed -i s/one/two/ state/versions/contents");
    lab.labguard(&["undo", "6"]).exits(3).says("damaged");
    assert!(lab.read("work/found").ends_with("8 a.txt\n"));
    lab.write(
        "state/actions.jsonl",
        lab.read("state/actions.jsonl").replace("\"path\": \"found", "\"path\": \"a.txt"),
    );
    lab.labguard(&["undo", "4"]).exits(5).says("tampered");
}

#[test]
fn a_service_goes_on_after_its_versions_are_archived_or_deleted() {
    let shop = Workshop::Served(Served::start(scripted(json!({})), &[]));
    shop.by_hand("echo mine > a");
    for remove in [format!("{LABGUARD} --state state log new"), "rm -r state/versions".into()] {
        shop.run("true");
        by_hand(shop.lab(), &remove);
        let action = shop.run("rm a")["action"].to_string();
        shop.undo(&[&action]).exits(0);
        assert_eq!(shop.lab().read("work/a"), "mine\n");
    }
}

#[test]
fn under_a_service_only_an_approver_may_undo_and_files_keep_their_owner() {
    const ASKERS: u32 = 60_010;
    const APPROVERS: u32 = 60_011;
    let lab = scripted(json!({}));
    by_hand(&lab, &format!("echo mine > work/a; chown -R {PLAIN_USER}:{PLAIN_USER} work; chmod 700 work"));
    let served =
        Served::start(lab, &["--ask-group", &ASKERS.to_string(), "--approve-group", &APPROVERS.to_string()]);
    let by = |group: u32, args: &[&str]| {
        let mut command = served.lab.program_as(Some(group + 10), &[group], &served.lab.binary());
        Ran::of(command.args(["--socket", "lab.sock"]).args(args))
    };
    by(ASKERS, &["run", "rm a"]).exits(0);
    by(ASKERS, &["undo", "1"]).exits(5).says("only an approver");
    by(APPROVERS, &["undo", "1"]).exits(0);
    assert_eq!(by_hand(&served.lab, "stat -c %u work/a"), format!("{PLAIN_USER}\n"));
    assert_eq!(served.lab.log()[2]["asker"]["uid"], APPROVERS + 10);
}

#[test]
fn a_moved_file_stays_if_it_cannot_go_back() {
    both_ways(|shop| {
        shop.by_hand("echo first > scan; echo zeroth > old; mkdir d; echo deep > d/a");
        shop.run("mv old older; mv scan old; mv d/a b; echo other > made");
        shop.run("echo second > scan; rmdir d");
        shop.undo(&["1"])
            .exits(3)
            .says("Left old: it holds a file that cannot be put back")
            .says("Left d/a: its folder has gone")
            .says("Removed made");
        assert_eq!(shop.by_hand("cat older old scan b"), "zeroth\nfirst\nsecond\ndeep\n");
    });
}

#[test]
fn files_are_kept_anew_once_the_stored_versions_are_lost() {
    for damage in ["rm state/versions/contents", "truncate -s 3 state/versions/contents"] {
        let shop = Workshop::OneShot(scripted(json!({})));
        shop.by_hand("echo my notes > notes; sleep 0.1");
        shop.run("echo > a");
        by_hand(shop.lab(), damage);
        shop.run("seq 1000 > b");
        shop.run("rm notes");
        shop.undo(&["3"]).exits(0);
        assert_eq!(shop.by_hand("cat notes"), "my notes\n");
    }
}

#[test]
fn a_folder_that_looks_like_a_seal_is_kept_like_any_other() {
    both_ways(|shop| {
        shop.by_hand("mkdir d; touch d/SHA256SUMS.txt.sig; echo mine > d/notes");
        shop.run("rm d/notes");
        shop.undo(&["1"]).exits(0);
        assert_eq!(shop.by_hand("cat d/notes"), "mine\n");
    });
}
