//! An undo never leaves less content than it found.

use crate::common::*;
use crate::small_disk::SmallDisk;
use crate::workshop::*;

#[test]
fn an_archive_of_a_file_that_is_too_large_to_store_is_not_reverted() {
    for script in
        ["tar czf out.tgz big && rm big", "tar czf out.tgz big && : > big", "gzip -c big > out.tgz; mv big ~"]
    {
        run_both_ways_with_scratch(|shop| {
            shop.by_hand("truncate -s 70M big; echo old > old; tar czf out.tgz old");
            shop.run(script);
            let tree = shop.tree();
            shop.undo(&["1"])
                .exits(3)
                .says("Left big: its earlier version was too large")
                .says("Left out.tgz: it may hold");
            assert_eq!(shop.tree(), tree, "{script}");
        });
    }
}

#[test]
fn a_derived_file_stays_if_later_work_has_displaced_its_source() {
    for script in [
        "gzip -c hosts > derived; rm hosts",
        "tar cf derived hosts; echo replaced by something longer than it was before > hosts",
        "base64 hosts > derived; rm hosts",
        "sort -r hosts > derived; : > hosts",
        "sed 's/^/lab /' hosts > derived; rm hosts",
    ] {
        let shop = Workshop::OneShot(scripted(json!({})));
        shop.by_hand("printf '192.168.56.101 web\\n192.168.56.102 db\\n' > hosts");
        shop.run(&format!("{script}; echo 'an unrelated note, longer than the list of hosts is' > note"));
        shop.by_hand("echo later > hosts");
        shop.undo(&["1"]).exits(3).says("Left hosts: it has changed since").says("Left derived: it may hold");
        assert!(shop.by_hand("ls").starts_with("derived\nhosts\n"), "{script}");
        assert_eq!(shop.lab().path("work/note").exists(), script.ends_with("rm hosts"), "{script}");
    }
}

#[test]
fn force_reverts_the_files_that_only_may_hold_lost_content() {
    let shop = Workshop::OneShot(scripted(json!({})));
    shop.by_hand("truncate -s 70M big; seq 40 > notes");
    shop.run("echo x >> big; seq 50 > notes; echo a > new");
    shop.undo(&["1"]).exits(3).says("Left notes: it may hold").says("--force");
    shop.undo(&["1", "--force"]).exits(3).says("Left big").never_says("Left notes");
    assert_eq!(shop.by_hand("ls; wc -l < notes"), "big\nnotes\n40\n");
    shop.undo(&["3"]).exits(0);
    assert_eq!(shop.by_hand("cat new; wc -l < notes"), "a\n50\n");
}

#[test]
fn a_full_disk_leaves_everything_as_it_was_until_there_is_space() {
    in_lab(|| {
        for script in [
            "gzip a",
            "tar czf old.tgz a d && rm -r a d",
            "mv a /tmp/moved",
            "tar cf packed d; rm -r d; mv packed d",
            "gzip a; mkdir a; mv a.gz a",
            "rev a > reversed; seq 30000 > a",
        ] {
            let disk = SmallDisk::new("size=8m", json!({}));
            let list_files = || {
                disk.run_unconfined("find . ../scratch -type f -exec sha256sum {} + | sort; find . | sort")
            };
            disk.run_unconfined("seq 2 20000 > a; mkdir d; seq 5000 > d/b; echo old > old.tgz");
            let original = list_files();
            disk.lab.run(script).exits(0);
            let changed = list_files();
            disk.fill(8192);
            disk.lab.labguard(&["undo", "1"]).exits(3).says("No space left on device");
            let kept = list_files();
            assert!(
                changed.lines().all(|line| kept.contains(line)) && !kept.contains(".labguard"),
                "{script}: {kept}"
            );
            disk.remove_filler();
            disk.lab.labguard(&["undo", "1"]).exits(0);
            assert_eq!(list_files(), original, "{script}");
        }
    });
}

#[test]
fn a_move_within_a_directory_is_undone_without_space_or_a_stored_version() {
    in_lab(|| {
        let disk = SmallDisk::new("size=8m", json!({}));
        disk.run_unconfined(
            "seq 20000 > a; truncate -s 70M big; truncate -s 71M other; mkdir d; seq 9 > d/b",
        );
        let list_files = || disk.run_unconfined("find . -type f -printf '%p %i %n %s %T@\\n' | sort");
        let original = list_files();
        disk.lab.run("mv d e; mv a e/a; mv big swap; mv other big; mv swap other").exits(0);
        let moved = list_files();
        disk.fill(0);
        disk.lab.labguard(&["undo", "1"]).exits(0);
        assert_eq!(list_files(), original);
        disk.lab.labguard(&["undo", "2"]).exits(0);
        assert_eq!(list_files(), moved);
    });
}

#[test]
fn a_restored_file_that_cannot_be_renamed_into_position_is_kept_and_named() {
    in_lab(|| {
        let shop = Workshop::OneShot(scripted(json!({})));
        shop.by_hand("echo first > a; echo second > b");
        shop.run("mv b a; echo third > b");
        // A mount point cannot be replaced, which shows only after `a` has been.
        shop.by_hand("mount --bind b b");
        let output = shop.undo(&["1"]).exits(3).says("Put back a").stdout;
        let (_, staged_name) =
            output.lines().find_map(|line| line.split_once("its earlier version is at ")).unwrap();
        assert_eq!(shop.by_hand(&format!("umount b; cat a b {staged_name}")), "first\nthird\nsecond\n");
    });
}

#[test]
fn a_write_to_an_unstored_file_is_named_even_if_its_time_was_set_back() {
    both_ways(|shop| {
        shop.by_hand("truncate -s 70M big; touch -d @1000 big");
        shop.run("echo x | dd of=big conv=notrunc; touch -d @1000 big");
        shop.undo(&["1"]).exits(3).says("Left big: its earlier version was too large");
    });
}

#[test]
fn a_signal_does_not_interrupt_an_undo() {
    let lab = scripted(json!({}));
    by_hand(&lab, "echo 1 > work/a; echo 2 > work/b");
    lab.run("cat a b > joined; rm a b").exits(0);
    let tracing = ["-o", "trace", "-e", "inject=renameat2:signal=SIGINT:when=1", LABGUARD, "undo", "1"];
    Ran::of(lab.program("env").args(["--default-signal", "strace"]).args(tracing));
    assert!(lab.read("trace").contains("killed by SIGINT"));
    assert_eq!(by_hand(&lab, "ls -A work"), ".keep\na\nb\n");
    assert_eq!(lab.last_line()["outcome"]["result"], "succeeded");
}
