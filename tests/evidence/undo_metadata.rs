//! Undo of modes, modification times and hard links.

use crate::workshop::*;

/// Each entry's kind, mode and time, and each file's link count and hash.
fn describe_tree(shop: &Workshop) -> String {
    shop.tree() + &shop.by_hand("find . ! -type d -printf '%p %n %T@\\n' | sort")
}

#[test]
fn hard_links_and_times_are_restored() {
    for script in [
        "echo more >> a",
        "rm a",
        "rm a d/b",
        "sed -i s/one/two/ a",
        "rm d/b; chmod 600 a",
        "cp -p a copy; mv copy a",
        "ln -f a equal",
        "ln a third; echo more >> third",
        "mv a moved; rm -r d symlink; echo more >> moved",
    ] {
        both_ways(|shop| {
            shop.by_hand(
                "mkdir d; echo one > a; ln a d/b; cp a equal; ln -s a symlink; touch -hd @-86400.25 a symlink",
            );
            let original = describe_tree(shop);
            shop.run(script);
            let changed = describe_tree(shop);
            shop.undo(&["1"]).exits(0);
            assert_eq!(describe_tree(shop), original, "{script}");
            shop.by_hand("test a -ef d/b");
            shop.undo(&["1"]).exits(0).says("nothing to put back");
            shop.undo(&["2"]).exits(0);
            assert_eq!(describe_tree(shop), changed, "{script}");
        });
    }
}

#[test]
fn a_removed_directory_gets_its_time_back() {
    both_ways(|shop| {
        shop.by_hand("mkdir d; touch -d @1000 d; sleep 0.05");
        for round in 0..3 {
            shop.run(&format!("touch d/{round}"));
        }
        let original = shop.by_hand("stat -c %y d");
        shop.run("rm -r d");
        shop.undo(&["4"]).exits(0);
        assert_eq!(shop.by_hand("stat -c %y d"), original);
    });
}

#[test]
fn a_hard_link_that_cannot_be_rejoined_is_named() {
    both_ways(|shop| {
        shop.by_hand("echo old > a; ln a ../outside/link");
        shop.run("echo new > a");
        shop.undo(&["1"]).exits(3).says("Left a: its content is restored, but 1 of its 2 hard links");
        assert_eq!(shop.by_hand("cat a ../outside/link"), "old\nnew\n");
    });
}

#[test]
fn files_that_were_made_unreadable_are_restored() {
    for script in
        ["chmod 000 a big", "echo new > a; chmod 000 a", "echo new > made; chmod 000 made", "echo new > ro/b"]
    {
        both_ways(|shop| {
            shop.by_hand("echo old > a; truncate -s 65M big; mkdir ro; echo old > ro/b; chmod 555 ro");
            let original = describe_tree(shop);
            shop.run(script);
            let changed = describe_tree(shop);
            shop.undo(&["1"]).exits(0);
            assert_eq!(describe_tree(shop), original, "{script}");
            shop.undo(&["2"]).exits(0);
            assert_eq!(describe_tree(shop), changed, "{script}");
        });
    }
}

#[test]
fn an_unreadable_file_that_was_edited_later_stays() {
    both_ways(|shop| {
        shop.run("echo new > a; chmod 000 a");
        shop.by_hand("sleep 0.05; echo two > a");
        shop.undo(&["1"]).exits(3).says("Left a: it has changed since").never_says("Put back");
        assert_eq!(shop.by_hand("cat a; stat -c %a a"), "two\n0\n");
    });
}

#[test]
fn an_unreadable_directory_is_named_only_by_the_action_that_closed_it() {
    both_ways(|shop| {
        shop.by_hand("mkdir d; echo old > d/a");
        shop.run("echo new > d/a");
        shop.run("chmod 000 d; sleep 0.05");
        shop.run("echo made > made");
        shop.undo(&["3"]).exits(0).says("Removed made");
        shop.undo(&["1"]).exits(0);
        assert_eq!(shop.by_hand("cat d/a; stat -c %a d"), "old\n0\n");
        shop.undo(&["2"])
            .exits(3)
            .says("Put back d\n")
            .says("could not be read, or that contain too many files: d");
        assert_eq!(shop.by_hand("stat -c %a d"), "755\n");
    });
}
