//! `changed`: the files that an action made, changed or removed, whatever its text says.

use labguard_files::sha256;

use crate::common::*;
use crate::served::Served;
use crate::workshop::*;

#[test]
fn each_kind_of_change_is_listed_with_its_hashes_and_handwork_is_not() {
    both_ways(|shop| {
        shop.by_hand("echo old > a; echo gone > b; echo same > c; mkdir d; echo in > d/e");
        let reply = shop.run("echo new > a; rm b; echo same > c; mv d f; ln -s /etc/passwd g; mkfifo h");
        assert_eq!(listed(&reply), "changed a, removed b, removed d, removed d/e, made f, made f/e, made g");
        let a = &reply["changed"][0];
        assert_eq!(
            (&a["before"]["sha256"], &a["after"]["sha256"]),
            (&json!(sha256("old\n")), &json!(sha256("new\n")))
        );
        assert_eq!(reply["changed"][6]["after"]["sha256"], sha256("/etc/passwd"));
        assert_eq!(shop.lab().last_line()["changed"], reply["changed"]);
        shop.lab().labguard(&["log", "show", "1"]).exits(0).says(&format!("changed a, {}", sha256("new\n")));

        // The second round reaches a service's guards once they have an index.
        for round in 0..3 {
            shop.by_hand(&format!("echo {round} > by-hand; mkdir -p x/{round}; echo > x/{round}/y"));
            assert_eq!(shop.changes("true"), "");
            assert_eq!(
                shop.changes(&format!("echo {round} >> f/e; chmod 60{round} c")),
                "changed c, changed f/e"
            );
            assert_eq!(shop.changes(&format!("rm x/{round}/y")), format!("removed x/{round}/y"));
        }
    });
}

#[test]
fn a_change_is_found_however_it_is_made() {
    both_ways(|shop| {
        shop.by_hand("mkdir -p d/e; echo 0 > d/e/a; echo 0 > linked; ln linked ../outside/link");
        for (script, expected) in [
            ("touch -r d/e/a /tmp/t; echo $RANDOM$RANDOM > d/e/a; touch -r /tmp/t d/e/a", "changed d/e/a"),
            ("ln d/e/a b; echo x >> b; rm b", "changed d/e/a"),
            ("ln d/e/a b; exec 3>> b; rm b; echo x >&3", "changed d/e/a"),
            ("ln d/e/a b; echo x >> b", "made b, changed d/e/a"),
            ("echo x >> b; rm b", "removed b, changed d/e/a"),
            ("python3 -c \"import mmap, os; mmap.mmap(os.open('d/e/a', 2), 0)[0] = 33\"", "changed d/e/a"),
            ("mv d z; echo y > z/e/a; mv z d", "changed d/e/a"),
            ("echo z > d/e/a", "changed d/e/a"),
        ] {
            shop.run("true");
            assert_eq!(shop.changes(script), expected, "{script}");
        }
        shop.by_hand("echo by hand > ../outside/link");
        assert_eq!(shop.run("echo 1 > linked")["changed"][0]["before"]["sha256"], sha256("by hand\n"));
    });
}

#[test]
fn more_changes_than_the_kernel_queues_or_a_line_holds_are_all_recorded() {
    both_ways(|shop| {
        shop.run("true");
        shop.run("for n in {1..9000}; do echo > f$n; done");
        let line = shop.lab().last_line();
        assert!(line["outcome"]["changes"]["count"] == 9000 && line.to_string().len() < 40_000);
        assert_eq!(shop.lab().read("state/outputs/2.changed").lines().count(), 9000);
        shop.undo(&["2"]).exits(0);
        assert_eq!(shop.by_hand("ls"), "");
        shop.lab().write("state/outputs/3.changed", "{}\n");
        shop.undo(&["3"]).exits(5).says("does not match");
        shop.lab().labguard(&["verify"]).exits(1).says("outputs/3.changed");
    });
}

#[test]
fn a_folder_that_cannot_be_read_is_named_and_its_files_are_never_taken_for_new() {
    both_ways(|shop| {
        shop.by_hand("mkdir d; echo mine > d/a");
        let reply = shop.run("chmod 0 d");
        assert_eq!(listed(&reply), "changed d");
        assert!(reply["notes"].to_string().contains("could not be read"), "{reply}");
        assert_eq!(shop.changes("chmod 755 d"), "changed d");
        shop.undo(&["2"]).exits(3);
        assert_eq!(shop.lab().read("work/d/a"), "mine\n");
    });
}

#[test]
fn a_tool_that_names_nothing_to_write_cannot_write_and_costs_no_walk() {
    let lab = Fixture::approving(&["python3", "wc"]);
    lab.write("work/deep/a", "1\n");
    let traced = |command: &str| {
        Ran::of(lab.program("strace").args(["-o", "trace", LABGUARD, "run", command])).exits(0);
        lab.read("trace").contains("deep\"")
    };
    assert!(!traced("wc") && !lab.path("state/versions").exists());
    assert!(traced("wc > count"));

    lab.python("open('deep/a', 'w')").exits(0);
    lab.write("profiles/python3.toml", lab.read("profiles/python3.toml") + "writes_only_named = true\n");
    for code in ["open('b', 'w')", "import os; os.chmod('deep/a', 0)", "import os; os.remove('count')"] {
        lab.python(code).exits(3).says("Read-only file system");
    }
}

#[test]
fn a_service_looks_only_at_what_was_touched() {
    let lab = scripted(json!({}));
    by_hand(&lab, "mkdir work/many; cd work/many; touch untouched-{1..50}");
    let mut traced = lab.program("strace");
    traced.args(["-Dfo", "trace", "-e", "trace=newfstatat,statx", LABGUARD, "serve", "--socket", "lab.sock"]);
    let served = Served::start_as(&mut traced, lab);
    for round in 0..20 {
        served.run(&format!("wc > many/count-{round}")).exits(0);
    }
    // Each of the service's standing guards walks the folder once.
    let looks = served.lab.read("trace").matches("\"untouched-7\"").count();
    assert!((1..=8).contains(&looks), "{looks}");
}

#[test]
fn the_guards_own_files_in_the_work_folder_are_left_out() {
    let lab = scripted(json!({ "work_dir": null }));
    let reply = lab.labguard(&["run", "--json", "echo 1 > a; echo printed"]).exits(0).json();
    assert_eq!(listed(&reply), "made a");
    by_hand(&lab, "! grep -q PRIVATE state/versions/contents");
}
