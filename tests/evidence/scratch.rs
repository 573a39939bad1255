//! The persistent `/tmp` and `~` in `changed`, undo and seals.

use crate::common::*;
use crate::workshop::*;

#[test]
fn changes_in_tmp_and_home_are_listed_and_undone() {
    run_both_ways_with_scratch(|shop| {
        shop.by_hand("echo loot > ../scratch/home/loot; echo old > ../scratch/tmp/notes");
        // The sandbox creates the work directory's mount point in /tmp, which is not the command's change.
        assert_eq!(shop.changes("true"), "");
        assert_eq!(
            shop.changes("mv ~/loot loot; echo new > /tmp/notes; mkdir '~'"),
            "made loot, made ~, removed /home/lab/loot, changed /tmp/notes"
        );
        shop.undo(&["2"]).exits(0).says("Put back /home/lab/loot\n").says("Removed loot\n");
        assert_eq!(shop.by_hand("ls; cat ../scratch/{home/loot,tmp/notes}"), "loot\nold\n");

        let reply = shop.run("cat ~/loot > /tmp/copy");
        assert_eq!((listed(&reply), &reply["checked"]), ("made /tmp/copy".to_owned(), &json!(true)));
        assert_eq!(shop.lab().last_line()["outcome"]["files"]["/tmp/copy"], labguard_files::sha256("loot\n"));
        shop.undo(&["4"]).exits(0).says("Removed /tmp/copy");
        assert!(!shop.lab().path("scratch/tmp/copy").exists());
    });
}

#[test]
fn a_tool_cannot_hide_its_changes_by_closing_a_root_directory() {
    run_both_ways_with_scratch(|shop| {
        let read_modes = || shop.by_hand("stat -c %a . ../scratch/{home,tmp}");
        shop.by_hand("chmod 700 . ../scratch/*; echo 1 > a; echo 2 > ../scratch/home/b");
        assert_eq!(shop.changes("rm a ~/b; chmod 777 /tmp; chmod 000 ~ ."), "removed a, removed /home/lab/b");
        assert_eq!(read_modes(), "700\n700\n700\n");
        shop.undo(&["1"]).exits(0);
        assert_eq!(shop.by_hand("cat a ../scratch/home/b"), "1\n2\n");
    });
}

#[test]
fn a_moved_file_stays_once_the_scope_has_no_scratch_directory() {
    let lab = scripted(json!({ "scratch_dir": "scratch" }));
    lab.write("scratch/home/loot", "loot\n");
    lab.run("mv ~/loot loot").exits(0);
    lab.set_scope(json!({}));
    lab.labguard(&["undo", "1"]).exits(3).says("Left /home/lab/loot: the scope no longer has a scratch_dir");
    assert_eq!(lab.read("work/loot"), "loot\n");
}

#[test]
fn a_command_that_only_reads_the_scratch_directory_costs_no_scan() {
    let lab = scripted(json!({ "scratch_dir": "scratch" }));
    lab.write("scratch/tmp/a", "1\n");
    lab.run("cat /tmp/a").exits(0);
    assert!(!lab.path("state/versions").exists());
}

#[test]
fn a_seal_contains_tmp_and_home_read_as_their_owner() {
    let lab = scripted(json!({ "scratch_dir": "scratch" }));
    by_hand(
        &lab,
        &format!(
            "mkdir -p scratch/{{tmp,home}}; chown -R {PLAIN_USER}:{PLAIN_USER} work scratch/*; chmod 700 scratch/*"
        ),
    );
    lab.run("echo scan > /tmp/scan.txt; echo key > ~/.key; ln -s /etc/passwd /tmp/symlink").exits(0);
    lab.labguard(&["seal", "sealed"]).exits(0).says("left-out.txt names 1");
    assert_eq!(
        by_hand(&lab, "cd sealed; cat scratch/{tmp/scan.txt,home/.key} left-out.txt"),
        "scan\nkey\nscratch/tmp/symlink: a link\n"
    );
    lab.labguard(&["verify", "sealed"]).exits(0);
    lab.write("sealed/scratch/tmp/scan.txt", "edited");
    lab.labguard(&["verify", "sealed"]).exits(1).says("scratch/tmp/scan.txt was changed");
    lab.labguard(&["seal", "bare", "--no-work"]).exits(0);
    assert!(!lab.path("bare/scratch").exists());
}
