//! Grants by reach, and what plain grants hold fixed.

use crate::served::Served;
use crate::*;

struct Desk {
    served: Served,
    console: Terminal,
}

impl Desk {
    fn of(lab: Fixture) -> Self {
        let served = Served::start(lab, &[]);
        Self { console: served.console(), served }
    }

    /// The command must be asked about. Returns what the console showed, and the run.
    fn answer(&mut self, command: &str, answer: &str) -> (String, Ran) {
        let asked = self.served.ask(command);
        (self.console.answer(answer), Ran::wait(asked))
    }

    fn is_asked(&mut self, command: &str) {
        self.answer(command, "no").1.exits(1);
    }
}

/// A script that names neither host, and says which of them answer.
const SWEEP: &str =
    "for n in 1 2; do curl -s -m 2 -o /dev/null http://192.168.56.10$n/ && echo reached $n; done; true";

#[test]
fn a_checked_grant_covers_one_host_and_files_and_each_use_is_logged() {
    in_lab(|| {
        let mut desk = Desk::of(lab(json!({})));
        let (shown, ran) = desk.answer("curl http://web.lab/", "grant checked web.lab 1h");
        assert!(shown.contains(&format!("grant checked {TARGET} 1h")), "{shown}");
        ran.exits(0).says("Welcome");
        desk.served.run(&format!("curl -I http://{TARGET}/admin")).exits(0);
        desk.served.run("wc -l a.txt > count").exits(0);
        desk.is_asked(&format!("curl http://{NEIGHBOUR}/"));
        desk.is_asked(&format!("curl http://{TARGET}/ http://{NEIGHBOUR}/"));
        desk.is_asked(SWEEP);
        let by = format!("grant 1 by root: checked commands on {TARGET}");
        assert_eq!(desk.served.lab.log().iter().filter(|line| line["decided_by"] == by).count(), 3);
        assert!(notes(&desk.served.lab)[0].starts_with(&format!("new {by} (60 min left)")));
    });
}

#[test]
fn the_kernel_narrows_each_run_under_a_grant_and_no_other() {
    in_lab(|| {
        let lab = lab(json!({}));
        lab.python_network("lab");
        let mut desk = Desk::of(lab);
        desk.answer(SWEEP, "yes").1.exits(0).says("reached 1").says("reached 2");
        desk.answer(SWEEP, &format!("grant anything {TARGET} 3")).1.says("reached 1").never_says("reached 2");
        // These two can get sandboxes that were built ahead of time.
        desk.served
            .run(SWEEP)
            .says("reached 1")
            .never_says("reached 2")
            .says(&format!("narrowed this run to {TARGET}"));
        let connect = format!("import socket; socket.create_connection(('{NEIGHBOUR}', 80), 2)");
        desk.served.run(&Fixture::python_command(&connect)).exits(3).says(NEIGHBOUR);
        desk.answer(SWEEP, "yes").1.says("reached 1").says("reached 2");
        let before = packets("target");
        desk.answer(SWEEP, "grant anything 10m").1.exits(0).never_says("reached").says("no network");
        assert_eq!(packets("target"), before);
    });
}

#[test]
fn the_proposal_for_a_command_that_names_no_host_is_the_last_one_named() {
    in_lab(|| {
        let mut desk = Desk::of(lab(json!({ "tools": ["curl", "ip", "wc"] })));
        for (command, proposal) in [
            ("ip -br addr", "checked ADDRESS"),
            ("echo $((1))", "anything"),
            ("curl http://web.lab/", "checked 192.168.56.101"),
            ("ip -br addr", "checked 192.168.56.101"),
            ("echo $((1))", "anything 192.168.56.101"),
            ("wc a.txt", "checked"),
        ] {
            let (shown, _) = desk.answer(command, "no");
            assert!(shown.contains(&format!("type: grant {proposal} 1h")), "{shown}");
        }
    });
}

#[test]
fn a_grant_that_is_wrong_or_does_not_cover_the_request_is_not_given() {
    in_lab(|| {
        let mut desk = Desk::of(lab(json!({ "exclude": ["192.168.56.9"] })));
        let asked = desk.served.ask(&format!("curl http://{TARGET}/"));
        for (typed, said) in [
            ("checked 192.168.56.102 1h", "would not cover"),
            ("checked 1h", "would not cover"),
            ("anything 203.0.113.45 1h", "outside the scope"),
            ("anything 192.168.56.9 1h", "outside the scope"),
            ("anything 0.0.0.0/0 1h", "outside the scope"),
            ("anything nowhere 1h", "not an address"),
            ("checked 192.168.56.101 9h", "at most 480 minutes"),
        ] {
            desk.console.answer(&format!("grant {typed}"));
            desk.console.expect(said);
        }
        assert_eq!(desk.served.lab.log().len(), 0);
        desk.console.answer("grant checked 192.168.56.0/24 1h");
        Ran::wait(asked).exits(0);
    });
}

#[test]
fn revoking_a_grant_ends_its_runs_and_leaves_the_others() {
    let mut desk = Desk::of(lab(json!({})));
    let mut start = |name: &str, answer: &str| {
        let asked = desk.served.ask(&stubborn(name));
        desk.console.answer(answer);
        await_file(&desk.served.lab, name);
        asked
    };
    // The grant is used up by the run that it answers, which still depends on it.
    let (own, granted) = (start("own", "yes"), start("granted", "grant checked 1"));
    desk.console.type_in("revoke 2\n");
    Ran::wait(granted).exits(4).says("grant 2 was revoked by root");
    eventually("one job is left", || desk.served.jobs().len() == 1);
    desk.console.type_in("cancel 1\n");
    Ran::wait(own).exits(4).says("cancelled by root");
}

#[test]
fn a_plain_grant_holds_the_port_and_the_remote_command() {
    in_lab(|| {
        let lab = lab(json!({ "tools": ["curl", "remote"] }));
        lab.write(
            "profiles/remote.toml",
            "program = ['/usr/bin/true']\nnetwork = 'lab'\nargs = ['host', 'text*']\nflags = ['-v']\n",
        );
        let mut desk = Desk::of(lab);
        desk.answer(&format!("curl http://{TARGET}/"), "grant 10m").1.exits(0);
        desk.served.run(&format!("curl http://{TARGET}:80/admin")).exits(0);
        desk.is_asked(&format!("curl http://{TARGET}:22/"));
        desk.answer(&format!("remote {TARGET} id"), "grant 1h").1.exits(0);
        desk.served.run(&format!("remote {TARGET} id")).exits(0);
        desk.is_asked(&format!("remote {TARGET} 'touch x'"));
        desk.answer("echo $((1 + 1))", "grant 1h").1.exits(0);
        desk.served.run("echo $((1 + 1))").exits(0);
        desk.is_asked("echo $((1 + 2))");
    });
}

#[test]
fn on_a_small_screen_the_method_and_the_warning_stay_beside_the_question() {
    in_lab(|| {
        let mut desk = Desk::of(lab(json!({})));
        let data = "a".repeat(2500);
        let (shown, _) = desk.answer(&format!("curl -X DELETE http://{TARGET}/admin -d {data}"), "no");
        assert_eq!(shown.matches(&data).count(), 1);
        let rows: Vec<_> =
            shown.lines().flat_map(|line| line.as_bytes().chunks(80)).map(String::from_utf8_lossy).collect();
        let last = rows[rows.len() - 6..].concat();
        assert!(["scroll up", "-X DELETE", "/admin"].iter().all(|part| last.contains(part)), "{last}");
        assert!(
            shown.lines().any(|line| line.starts_with("A grant would cover") && line.len() < 240),
            "{shown}"
        );
    });
}

#[test]
fn a_network_with_host_bits_is_refused_as_ambiguous() {
    in_lab(|| {
        let served = Served::start(lab(json!({})), &[]);
        let mut console = served.console();
        let asked = served.ask(&format!("curl -s http://{TARGET}/"));
        console.answer(&format!("grant checked {TARGET}/24 1h"));
        console.expect("write 192.168.56.0/24 for the network, or 192.168.56.101 for one host");
        console.answer("no");
        Ran::wait(asked).exits(1);
        assert!(notes(&served.lab).is_empty());
    });
}

#[test]
fn both_consoles_say_which_waiting_requests_a_grant_would_run() {
    in_lab(|| {
        let served = Served::start(lab(json!({})), &[]);
        let web = crate::http::Web::start(&mut served.client(&["approve", "--web"]));
        let commands = [
            format!("curl -s {TARGET}/a"),
            format!("curl -s {NEIGHBOUR}"),
            "wc a.txt".into(),
            format!("curl -s {TARGET}/b"),
        ];
        let ask_and_wait = |(index, command): (usize, &String)| {
            let asked = served.ask(command);
            web.await_part("requests", &format!("/{index}"));
            asked
        };
        let asked = Vec::from_iter(commands.iter().enumerate().map(ask_and_wait));
        let ticket = web.await_part("requests", "/0/ticket");
        for (grant, expected) in
            [("checked+web.lab+1h", json!([3, 4])), ("1h", json!([4])), ("checked+web.lab+2", json!([3]))]
        {
            let preview =
                web.get(&format!("requests/1/grant?ticket={}&grant={grant}", ticket.as_str().unwrap()));
            assert_eq!(preview["covers"], expected, "{grant}");
        }
        let mut console = served.console();
        let prompt = console.expect(Terminal::PROMPT);
        assert!(
            prompt.contains("also run 2 waiting request(s) at once: 3, 4\r\n    3: wc a.txt"),
            "{prompt}"
        );
        let late = served.ask("wc -l a.txt");
        console.expect("also run request 5 (3 waiting in all): wc -l a.txt");
        console.type_in(&format!("grant checked {TARGET} 1h\n"));
        console.answer("no");
        let codes = Vec::from_iter(asked.into_iter().chain([late]).map(|child| Ran::wait(child).code));
        assert_eq!(codes, [0, 1, 0, 0, 0]);
    });
}
