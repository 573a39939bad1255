//! `max_stored_mb`

use crate::common::*;
use crate::workshop::*;

fn stored_bytes(lab: &Fixture) -> u64 {
    by_hand(lab, "find state -path '*/outputs/*' -o -name contents | xargs cat | wc -c")
        .trim()
        .parse()
        .unwrap()
}

#[test]
fn at_the_limit_runs_go_on_and_what_was_not_kept_is_named() {
    both_ways_with(json!({ "max_stored_mb": 1 }), |shop| {
        let lab = shop.lab();
        let print = |bytes: usize| {
            let reply = shop.run(&format!("head -c {bytes} /dev/zero | tr '\\0' x"));
            assert_eq!(reply["stdout"].as_str().unwrap().len(), bytes);
            reply["notes"].to_string()
        };
        assert!(!print(500_000).contains("max_stored_mb"));
        let warning = print(400_000);
        assert!(warning.contains("0.9 of the 1 MiB") && !warning.contains("not kept:"), "{warning}");
        assert!(print(900_000).contains("not kept: stdout after"));
        assert_eq!(lab.last_line()["output_sha256"], labguard_files::sha256("x".repeat(900_000)));
        let reply = shop.run("head -c 400000 /dev/urandom > new");
        assert!(
            reply["changed"][0]["after"]["kept"] == false
                && reply["changed"][0]["after"]["sha256"].is_string()
        );
        shop.undo(&["4"]).exits(3).says("could not be kept");
        assert!(stored_bytes(lab) <= 1 << 20);
        lab.labguard(&["log", "show", "3"])
            .exits(0)
            .says("not kept: stdout after")
            .says("max_stored_mb is reached");
        lab.labguard(&["verify"])
            .exits(0)
            .says("as the log itself records: action 3, 4.")
            .never_says("deleted");
        lab.labguard(&["seal", "sealed"]).exits(0);

        by_hand(lab, "rm state/outputs/[12].stdout");
        lab.labguard(&["verify"]).exits(0).says("Stored and since deleted: action 1, 2.");
        eventually("the room is noticed", || !print(1000).contains("max_stored_mb"));
        let last = lab.last_line()["action"].to_string();
        by_hand(lab, &format!("truncate -s 10 state/outputs/{last}.stdout"));
        lab.labguard(&["verify"]).exits(1).says(&format!("outputs/{last}.stdout does not match"));
        lab.labguard(&["verify", "--chain-only"]).exits(0);
    });
}

#[test]
fn guards_that_run_together_share_one_limit() {
    let lab = scripted(json!({ "max_stored_mb": 2 }));
    lab.write("work/a", "x".repeat(300_000));
    let runs: Vec<_> = (0..12)
        .map(|_| lab.command(&["run", "cat a"]).stdout(std::process::Stdio::null()).spawn().unwrap())
        .collect();
    assert!(runs.into_iter().all(|mut run| run.wait().unwrap().success()));
    assert!((1 << 20..=2 << 20).contains(&stored_bytes(&lab)));
}

#[test]
fn a_large_work_folder_leaves_room_for_output() {
    let lab = scripted(json!({ "max_stored_mb": 1 }));
    by_hand(&lab, "for n in {1..20}; do head -c 100000 /dev/urandom > work/$n; done");
    lab.run("seq 20000; touch a").exits(0).never_says("not kept");
}

#[test]
fn output_never_fills_the_disk() {
    in_lab(|| {
        let lab = scripted(json!({}));
        by_hand(
            &lab,
            "mkdir state; mount -t tmpfs -o size=8m,mode=700 none state; yes | head -c 3M > work/a || true",
        );
        let said: String = (0..5).map(|_| lab.run("cat a").exits(0).stderr).collect();
        assert!(said.contains("the disk is nearly full") && said.contains("MiB free"), "{said}");
        lab.labguard(&["verify"]).exits(0).says("5 actions");
        by_hand(&lab, "umount -l state");
    });
}

#[test]
fn the_operator_hears_of_it_although_an_agent_gets_the_reply() {
    let served = crate::served::Served::start(scripted(json!({ "max_stored_mb": 1 })), &[]);
    let mut console = served.console();
    served.run("head -c 900000 /dev/zero").exits(0).never_says("not kept");
    console.expect("Warning: stored evidence takes 0.9 of the 1 MiB");
    assert!(served.lab.read("journal").contains("max_stored_mb"));
    for reader in ["log", "verify"] {
        served.lab.labguard(&[reader]).exits(0).says("last run, stored evidence takes 0.9");
    }
}

#[test]
fn appends_to_a_large_file_cost_what_they_add() {
    both_ways(|shop| {
        shop.by_hand("head -c 60M /dev/urandom > log; echo loot > loot.bin; sha256sum log > ../original");
        for line_number in 1..=34 {
            shop.run(&format!("echo line {line_number} >> log"));
        }
        assert!(stored_bytes(shop.lab()) < (60 << 20) + 34 * 100);
        assert!(!shop.run("rm loot.bin log")["notes"].to_string().contains("undo"));
        shop.undo(&["35"]).exits(0);
        shop.undo(&["34"]).exits(0);
        assert_eq!(shop.by_hand("cat loot.bin; tail -c 8 log"), "loot\nline 33\n");
        shop.by_hand("truncate -s 60M log; sha256sum -c ../original");
    });
}

#[test]
fn small_edits_of_any_kind_store_no_second_copy() {
    both_ways(|shop| {
        shop.by_hand("seq 500000 > log");
        shop.run("true");
        let mut trees = Vec::new();
        let first_copy_bytes = stored_bytes(shop.lab());
        for (manual_edit, script) in [
            ("true", "echo x | dd of=log bs=1 seek=1000000 conv=notrunc status=none"),
            ("true", "truncate -s -10 log"),
            ("true", "sed -i '$a appended' log"),
            ("true", "mv log log.1; echo appended >> log.1"),
            ("echo manual >> log.1", "echo appended >> log.1"),
        ] {
            shop.by_hand(manual_edit);
            let tree = shop.tree();
            trees.push((shop.run(script)["action"].to_string(), tree));
            assert!(stored_bytes(shop.lab()) < first_copy_bytes + 16_384, "{script}");
        }
        for (action, expected) in trees.iter().rev() {
            shop.undo(&[action]).exits(0);
            assert_eq!(shop.tree(), *expected);
            shop.by_hand("[ ! -e log.1 ] || sed -i '$ {/manual/d}' log.1");
        }
    });
}

#[test]
fn a_warning_precedes_the_limit_on_versions() {
    let lab = scripted(json!({ "max_stored_mb": 10 }));
    lab.run("head -c 3M /dev/urandom > a").exits(0).never_says("max_stored_mb");
    lab.run("head -c 1200K /dev/urandom > b").exits(0).says("file versions take 4.2 of their 5.0 MiB");
    lab.run("wc a").exits(0);
    lab.labguard(&["verify"]).exits(0).says("file versions take 4.2");
}
