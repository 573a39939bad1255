//! The warning, in a request and in its reply, that a change could not be undone.

use crate::common::*;
use crate::served::Served;
use crate::workshop::*;

const WARNING: &str = "cannot be undone";

fn create_asking_lab(mut scope: Value) -> Fixture {
    (scope["tools"], scope["shell"], scope["pipelines"]) =
        (json!(["rm", "tar", "wc"]), json!(true), json!(true));
    scope["scratch_dir"] = json!("scratch");
    Fixture::new(scope)
}

/// Returns what the terminal showed before the answer, which is a refusal.
fn read_request(lab: &Fixture, command: &str) -> String {
    let mut terminal = Terminal::start(&lab.command(&["run", command]));
    let request = terminal.answer("no");
    terminal.exits(1);
    request
}

#[test]
fn a_request_names_the_files_that_it_may_change_and_that_are_not_stored() {
    let lab = create_asking_lab(json!({}));
    by_hand(
        &lab,
        "mkdir -p work/loot work/locked scratch/home; truncate -s 70M work/loot/big scratch/home/image; cd work; \
         echo 1 > small; echo 1 > secret; chmod 000 secret locked; ln -s loot/big symlink; tar cf a.tar small",
    );
    for (command, expected) in [
        ("rm loot/big", "overwriting or removing loot/big (larger than 64 MiB)"),
        ("rm -r loot", "loot/big (larger"),
        ("rm loot/*", "loot/big (larger"),
        ("wc small > symlink", "loot/big (larger"),
        ("rm ~/image", "/home/lab/image (larger"),
        ("rm -f secret", "secret (unreadable)"),
        ("rm -r locked", "changes in locked (unreadable"),
        ("tar xf a.tar > listing", "loot/big (larger"),
        ("name=big; rm loot/$name", "loot/big, /home/lab/image (larger"),
    ] {
        let request = read_request(&lab, command);
        assert!(request.contains(WARNING) && request.contains(expected), "{command}: {request}");
    }
    for command in ["rm small", "wc loot/big", "wc loot/big > count", "tar cf b.tar loot"] {
        let request = read_request(&lab, command);
        assert!(
            request.contains(command.split(' ').next().unwrap()) && !request.contains(WARNING),
            "{request}"
        );
    }
}

#[test]
fn a_request_says_when_the_version_store_is_full() {
    let lab = create_asking_lab(json!({ "max_stored_mb": 1 }));
    by_hand(&lab, "head -c 500K /dev/urandom > work/first; head -c 100K /dev/urandom > work/loot.bin");
    let served = Served::start(lab, &[]);
    let mut console = served.console();
    let client = served.ask("rm loot.bin");
    console.expect(
        "loot.bin (file versions have reached their half of max_stored_mb); writing more than 0.0 MiB",
    );
    served.lab.labguard(&["stop"]).exits(0);
    Ran::wait(client).exits(1);
    assert!(served.lab.path("work/loot.bin").exists());
}

#[test]
fn an_unasked_command_has_the_warning_in_its_reply_until_there_is_space() {
    both_ways_with(json!({ "max_stored_mb": 1 }), |shop| {
        assert!(!shop.run("echo 1 > small")["notes"].to_string().contains(WARNING));
        shop.run("head -c 1000K /dev/zero");
        shop.by_hand("head -c 100K /dev/urandom > loot.bin");
        let notes = shop.run("echo 2 > small")["notes"].to_string();
        assert!(notes.contains(WARNING) && notes.contains("loot.bin (max_stored_mb is reached)"), "{notes}");

        by_hand(shop.lab(), "rm state/outputs/2.stdout");
        eventually("the file is stored", || {
            !shop.run("echo 3 > small")["notes"].to_string().contains(WARNING)
        });
        let action = shop.run("rm loot.bin")["action"].to_string();
        shop.undo(&[&action]).exits(0).says("Put back loot.bin");
    });
}
