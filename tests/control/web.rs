//! The web console's server, without a browser.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use crate::http::Web;
use crate::served::Served;
use crate::*;

/// An account's uid, and its further group.
pub type Member = (u32, u32);
/// An asker, an approver and a stranger.
pub const MEMBERS: [Member; 3] = [(60_001, 61_001), (60_002, 61_002), (60_003, 61_003)];

/// A service whose state folder neither its askers nor its approvers can open.
pub fn with_groups(more: Value) -> Served {
    let lab = lab(more);
    sh(&format!("chown -R 60001:60001 '{}'", lab.path("work").display()));
    Served::start(lab, &["--ask-group", "61001", "--approve-group", "61002"])
}

pub fn as_member(served: &Served, (user, group): Member, args: &[&str]) -> Command {
    let mut command = served.lab.program_as(Some(user), &[group], &served.lab.binary());
    command.args(["--socket", "lab.sock"]).args(args);
    command
}

fn web_of(served: &Served) -> Web {
    Web::start(&mut served.client(&["approve", "--web"]))
}

#[test]
fn it_needs_its_secret_its_host_and_its_origin() {
    in_lab(|| {
        let served = Served::start(lab(json!({})), &[]);
        let web = web_of(&served);
        let asked = served.ask("wc a.txt");
        let ticket = web.await_part("requests", "/0/ticket");
        let (host, secret, body) = (&web.host, &web.secret, json!({ "ticket": ticket }).to_string());
        let port = host.split_once(':').unwrap().1;
        let bearer = format!("Authorization: Bearer {secret}\r\n");
        for (headers, status) in [
            (format!("Host: {host}\r\n"), 401),
            (format!("Host: {host}\r\nAuthorization: Bearer \r\n"), 401),
            (format!("Host: {host}\r\nAuthorization: Bearer {}\r\n", &secret[1..]), 401),
            (format!("Host: {host}\r\nCookie: secret={secret}\r\n"), 401),
            (format!("Host: rebound.example:{port}\r\n{bearer}"), 403),
            (format!("Host: {host}.example\r\n{bearer}"), 403),
            (bearer.clone(), 403),
            (format!("{}Origin: http://127.0.0.1:1\r\n", web.headers()), 403),
            (format!("{}Origin: null\r\n", web.headers()), 403),
        ] {
            for call in [
                "GET /api/requests",
                "GET /api/state",
                "GET /api/history",
                "POST /api/requests/1/approve",
                "POST /api/stop",
            ] {
                let response = web.send(call, &headers, &body);
                assert!(
                    response.status == status && !response.body.contains("a.txt"),
                    "{call} {headers}: {response:?}"
                );
            }
        }
        let page = web.send("GET /", &format!("Host: localhost:{port}\r\n"), "");
        assert!(page.status == 200 && !page.body.contains(secret) && !page.body.contains("a.txt"));
        assert!(["default-src 'none'", "frame-ancestors 'none'"].iter().all(|rule| page.head.contains(rule)));
        assert!(!page.head.contains("cookie") && !page.head.contains("unsafe"));
        assert_eq!(sh(&format!("ss -Hltn 'sport = {port}' | awk '{{print $4}}'")).trim(), host);
        assert!(processes_with(secret).is_empty());

        assert_eq!(web.post("requests/1/approve", json!({ "ticket": "another" })).status, 409);
        assert_eq!(web.post("requests/1/approve", json!({ "ticket": "x".repeat(70_000) })).status, 400);
        assert_eq!(
            web.post("requests/1/grant", json!({ "ticket": ticket, "grant": "for ever" })).status,
            400
        );
        assert_eq!(web.send("GET /api/requests/1/approve", &web.headers(), &body).status, 404);
        assert!(served.lab.log().is_empty());
        // Idle connections of other accounts do not keep the operator out.
        let _idle: Vec<_> = (0..600).map(|_| TcpStream::connect(host).unwrap()).collect();
        assert_eq!(web.post("requests/1/approve", json!({ "ticket": ticket })).status, 200);
        Ran::wait(asked).exits(0);
        assert_eq!(web.post("requests/1/approve", json!({ "ticket": ticket })).status, 409);
    });
}

#[test]
fn an_approver_reads_the_records_through_the_service_and_nothing_else() {
    in_lab(|| {
        let served = with_groups(json!({ "auto_approve": ["wc"] }));
        let [asker, approver, _] = MEMBERS;
        Ran::of(&mut as_member(&served, asker, &["approve", "--web"]))
            .exits(5)
            .says("may not approve")
            .never_says("http");
        Ran::of(&mut as_member(&served, asker, &["run", "wc a.txt"])).exits(0);
        Ran::of(served.lab.program_as(Some(approver.0), &[], "cat".as_ref()).arg("state/actions.jsonl"))
            .exits(1);
        let web = Web::start(&mut as_member(&served, approver, &["approve", "--web"]));
        assert_eq!(web.await_part("state", "/chain/headline"), "Chain intact: 1 action");
        assert_eq!(web.await_part("history", "/rows/0/status"), "succeeded");
        assert_eq!(web.get("history/0")["outputs"][0]["text"], "1 1 4 a.txt\n");

        let mut channel = labguard_ipc::Channel::trusted(served.connect());
        channel.send(&labguard_supervisor::Request::ConsoleWithRecords).unwrap();
        channel.receive::<labguard_supervisor::Response>().unwrap();
        let lent = labguard_audit::StateDirectory::from_delegate_socket(
            "state".into(),
            channel.take_descriptors().pop().unwrap(),
        );
        assert!(lent.open_file("outputs/1.stdout").is_ok() && served.lab.path("state/signing_key").exists());
        for name in [
            "signing_key",
            "./signing_key",
            "outputs/../signing_key",
            "outputs/..",
            "../scope.json",
            "/etc/passwd",
        ] {
            assert!(lent.open_file(name).is_err(), "{name}");
        }

        let log = served.lab.read("state/actions.jsonl");
        served.lab.write("state/actions.jsonl", log.replacen("wc a.txt", "wc b.txt", 1));
        eventually("the edit shows", || web.get("state")["chain"]["is_intact"] == false);
    });
}

#[test]
fn without_a_socket_it_attends_this_accounts_agents_and_can_stop_the_lab() {
    in_lab(|| {
        let lab = lab(json!({}));
        let web = Web::start(&mut lab.command(&["approve", "--web"]));
        assert_eq!(web.await_part("state", "/lab/networks/0"), "192.168.56.0/24");
        assert_eq!(web.get("state")["has_service"], false);
        let mcp = spawn(lab.command(&["mcp"]).stdin(std::process::Stdio::piped()));
        eventually("its service is found", || web.get("state")["has_service"] == true);
        let socket = lab.path("state/sockets").read_dir().unwrap().next().unwrap().unwrap().path();
        let asked = spawn(lab.command(&["run", "wc a.txt", "--socket"]).arg(socket));
        assert_eq!(web.await_part("requests", "/0/command"), "wc a.txt");
        assert_eq!(web.post("stop", json!({})).status, 200);
        Ran::wait(asked).exits(1).says("stopped by root in the web console");
        web.await_part("state", "/stopped");
        assert_eq!(web.post("resume", json!({})).status, 200);
        eventually("the history has all three", || web.get("history")["matches"] == 3);
        Ran::wait(mcp);
        eventually("its service is gone", || web.get("state")["has_service"] == false);
    });
}

#[test]
fn a_hundred_thousand_actions_come_a_page_at_a_time() {
    in_lab(|| {
        let lab = lab(json!({}));
        lab.write("state/actions.jsonl", "");
        let mut log =
            std::io::BufWriter::new(std::fs::File::create(lab.path("state/actions.jsonl")).unwrap());
        for action in 1..=100_000 {
            let start = r#"{"prev": "", "v": 2, "decision": "blocked", "time": "2027-01-01T00:00:00.000Z""#;
            writeln!(
                log,
                r#"{start}, "action": {action}, "command": "curl http://host-{action}.example/"}}"#
            )
            .unwrap();
        }
        drop(log);
        let web = Web::start(&mut lab.command(&["approve", "--web"]));
        eventually("all are read", || web.get("history")["matches"] == 100_000);
        let numbers = |query: &str| {
            let page = web.get(&format!("history?{query}"));
            Vec::from_iter(page["rows"].as_array().unwrap().iter().map(|row| row["action"].as_u64().unwrap()))
        };
        assert_eq!(numbers(""), Vec::from_iter((99_976..=100_000).rev()));
        assert_eq!(numbers("before=3"), [3, 2, 1]);
        assert_eq!(numbers("search=CURL+host-777.ex"), [777]);
        assert_eq!(numbers("status=succeeded"), [0; 0]);
    });
}

#[test]
fn ctrl_c_ends_the_demo_and_leaves_nothing_behind() {
    in_lab(|| {
        let lab = lab(json!({}));
        lab.write("tmp/.keep", "");
        let lab = lab.for_user(PLAIN_USER);
        let mut terminal = Terminal::start(lab.command(&["demo", "--web"]).env("TMPDIR", lab.path("tmp")));
        terminal.expect("target outside lab networks");
        terminal.type_in("\x03");
        terminal.exits(130);
        assert_eq!(lab.path("tmp").read_dir().unwrap().count(), 1);
        assert_eq!(sh("ss -Hltn src 127.0.0.1"), "");
    });
}

#[test]
fn an_approval_that_was_reported_as_failed_never_runs() {
    use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
    in_lab(|| {
        let served = Served::start(lab(json!({})), &[]);
        let web = web_of(&served);
        let asked = served.ask("wc a.txt > ran");
        let body = json!({ "ticket": web.await_part("requests", "/0/ticket") });
        signal(&served.service, SIGSTOP);
        assert_eq!(web.post("requests/1/approve", body.clone()).status, 409);
        signal(&served.service, SIGCONT);
        // The same holds for a click that the console's own suspension has delayed.
        let delayed = json!({ "ticket": body["ticket"], "issued": 1 });
        assert!(web.post("requests/1/approve", delayed).body.contains("too late"));
        assert_eq!(web.post("requests/1/refuse", body).status, 200);
        Ran::wait(asked).exits(1);

        // On a terminal, a cancellation that waits behind the yes wins.
        let (mut console, asked) = (served.console(), served.ask("wc a.txt > ran"));
        console.expect(Terminal::PROMPT);
        signal(&served.service, SIGSTOP);
        console.type_in("yes\n");
        console.expect("Approved.");
        console.type_in("cancel 2\nhelp\n");
        console.expect("leave; waiting requests");
        signal(&served.service, SIGCONT);
        Ran::wait(asked).exits(1);
        assert!(!served.lab.path("work/ran").exists());
    });
}
