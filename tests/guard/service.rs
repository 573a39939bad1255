//! The service: roles, reloading, stopping, and clients that misbehave.

use std::io::{Read, Write};
use std::os::unix::net::{UnixDatagram, UnixListener};

use labguard_ipc::{decode_frame, encode_frame};
use labguard_supervisor::{ClientKind, ConsoleMessage, Instruction, Request};
use nix::sys::signal::Signal;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::common::*;
use crate::served::Served;

const ASK: u32 = 61_001;
const APPROVE: u32 = 61_002;
const GROUPS: [&str; 4] = ["--ask-group", "61001", "--approve-group", "61002"];
const SLEEP: &str = "python3 -c 'import time; time.sleep(900 + 87)'";

#[test]
fn one_account_asks_and_another_approves() {
    in_lab(|| {
        let lab = Fixture::new(json!({ "tools": ["ping", "python3"], "pipelines": true }));
        sh(&format!("chown 60001:60001 '{}'", lab.path("work").display()));
        let served = Served::start(lab, &GROUPS);
        let as_user = |user: u32, groups: &[u32], args: &[&str]| {
            let mut command = served.lab.program_as(Some(user), groups, &served.lab.binary());
            command.args(["--socket", "lab.sock"]).args(args);
            command
        };
        let asked = spawn(&mut as_user(60_001, &[ASK], &["run", &format!("ping -c 1 {TARGET} > reply")]));
        for groups in [&[ASK][..], &[ASK, APPROVE]] {
            assert!(
                Terminal::start(&as_user(60_001, groups, &["approve"])).exits(5).contains("may not approve")
            );
        }
        // Not even once it has somehow changed groups.
        let mut own_console = Terminal::start(&as_user(60_001, &[APPROVE], &["approve"]));
        own_console.answer("yes");
        own_console.expect("cannot answer its own request");
        Ran::of(&mut as_user(60_002, &[APPROVE], &["run", "ping"])).exits(5).says("may not ask");
        Ran::of(&mut as_user(60_003, &[], &["check", "ping"])).exits(5).says("may not use the service");
        Ran::of(served.lab.program_as(Some(60_001), &[ASK], "cat".as_ref()).arg("state/signing_key"))
            .exits(1)
            .says("denied");
        assert_eq!(packets("target"), 0);

        let mut console = Terminal::start(&as_user(60_002, &[APPROVE], &["approve"]));
        assert!(console.answer("yes").contains("(uid 60001, pid "));
        Ran::wait(asked).exits(0);
        assert_eq!(
            sh(&format!(
                "cd '{}'; stat -c %u reply; grep -c '1 received' reply",
                served.lab.path("work").display()
            )),
            "60001\n1\n"
        );
        let approval = &served.lab.log()[0];
        assert_eq!(
            (&approval["asker"]["via"], &approval["decided_by"]),
            (&json!("run through the service"), &json!("60002 in the console"))
        );
    });
}

#[test]
fn a_scope_that_askers_can_write_is_refused() {
    for change in [
        "chmod g+w scope.json",
        "chown 60001 scope.json",
        "chmod o+w .",
        "chown 60001 profiles/python3.toml",
        "sed -i /work_dir/s/work\\\"/.\\\"/ scope.json",
    ] {
        let lab = Fixture::approving(&["python3"]);
        sh(&format!("cd '{}'; {change}", lab.root().display()));
        Ran::of(lab.command(&["serve", "--socket", "lab.sock"]).args(GROUPS))
            .exits(5)
            .says("can be written by accounts that may ask");
    }
}

#[test]
fn started_by_hand_it_serves_its_own_user_alone() {
    let served = Served::start(Fixture::approving(&["python3"]).for_user(PLAIN_USER), &[]);
    served.run("python3 -c 'print(6 * 7)'").exits(0).says("42");
    Ran::of(&mut served.client(&["check", "sh"])).exits(2).says("BLOCKED: tool not on allowlist: sh");
    served.run(&"x".repeat(100_000)).exits(2).says("limit of 65536 bytes");
    Ran::of(
        served
            .lab
            .program_as(Some(60_001), &[], &served.lab.binary())
            .args(["--socket", "lab.sock", "run", "python3"]),
    )
    .exits(5);
    Ran::of(&mut served.client(&["serve"])).exits(5).says("another service is listening");
    served.lab.labguard(&["--socket", "absent.sock", "run", "wc"]).exits(5).says("is it running?");
}

#[test]
fn systemd_passes_the_socket_and_hears_when_it_is_ready() {
    let lab = Fixture::approving(&["wc"]);
    let listener = UnixListener::bind(lab.path("lab.sock")).unwrap();
    let manager = UnixDatagram::bind(lab.path("notify")).unwrap();
    let mut command = lab.program("sh");
    command.args(["-c", r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" serve 3<&0 </dev/null"#, LABGUARD]);
    command.env("NOTIFY_SOCKET", lab.path("notify")).stdin(std::os::fd::OwnedFd::from(listener));
    let mut served = Served::start_as(&mut command, lab);
    let heard = || {
        let mut message = [0; 512];
        let length = manager.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    assert!(heard().starts_with("READY=1"));
    served.run("wc").exits(0);
    served.reload("reloaded");
    assert!(heard().starts_with("RELOADING=1") && heard().starts_with("READY=1"));
    served.stop();
    assert!(heard().starts_with("STOPPING=1") && served.lab.path("lab.sock").exists());
}

#[test]
fn reloading_applies_a_good_scope_and_keeps_the_old_for_a_bad_one() {
    let served = Served::start(Fixture::new(json!({ "tools": ["wc", "head"], "auto_approve": ["wc"] })), &[]);
    served.lab.write("scope.json", r#"{"tool": []}"#);
    served.reload("kept the old scope");
    assert!(served.lab.read("journal").contains("did you mean tools?"));
    served.run("wc").exits(0);

    let waiting = served.ask("head");
    eventually("it waits", || served.jobs().iter().any(|job| job["state"] == "waiting"));
    served.lab.set_scope(json!({ "tools": ["head"] }));
    served.reload("reloaded the scope");
    Ran::wait(waiting).exits(1).says("the scope changed");
    served.run("wc").exits(2);
}

#[test]
fn stopping_ends_the_tools_and_logs_it() {
    in_lab(|| {
        let mut served = Served::start(
            Fixture::new(json!({ "tools": ["python3", "wc"], "auto_approve": ["python3"] })),
            &[],
        );
        let (running, waiting) = (served.ask(SLEEP), served.ask("wc"));
        eventually("one runs and one waits", || {
            served.lab.log().len() == 1 && served.jobs().iter().any(|job| job["state"] == "waiting")
        });
        served.stop();
        Ran::wait(running).exits(4).says("the service is stopping");
        Ran::wait(waiting).exits(1).says("the service is stopping");
        assert_eq!(served.lab.last_line()["reason"], "the service stopped");
        served.lab.labguard(&["verify"]).exits(0).never_says("interrupted");
        eventually("nothing is left", || {
            processes_with("sleep(900").is_empty() && processes_with(" serve ").is_empty()
        });
        assert!(!served.lab.path("lab.sock").exists());
    });
}

#[test]
fn a_tool_ends_when_its_client_is_interrupted_or_killed() {
    in_lab(|| {
        let served = Served::start(Fixture::approving(&["python3"]), &[]);
        for (number, (how, code)) in [(Signal::SIGINT, 4), (Signal::SIGKILL, -1)].into_iter().enumerate() {
            let client = served.ask(SLEEP);
            eventually("it runs", || served.lab.log().len() == number * 2 + 1);
            signal(&client, how);
            Ran::wait(client).exits(code);
            eventually("it is cancelled", || served.lab.last_line()["outcome"]["result"] == "cancelled");
            assert_eq!(processes_with("sleep(900").len(), 0);
        }
    });
}

/// All that the service says on a connection, frames' headers included.
fn answer(mut socket: impl Read) -> String {
    let mut bytes = Vec::new();
    let _ = socket.read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
fn slow_silent_and_flooding_clients_hold_up_nobody() {
    in_lab(|| {
        let mut served = Served::start(
            Fixture::new(json!({ "tools": ["python3", "wc", "head"], "auto_approve": ["python3", "wc"] })),
            &[],
        );
        let request = |command: &str| {
            encode_frame(&Request::Run { task: command.into(), via: ClientKind::Run }, &[]).unwrap()
        };
        let send = |bytes: &[u8]| {
            let mut socket = served.connect();
            let _ = socket.write_all(bytes);
            socket
        };
        let _never_reads = send(&request("python3 -c 'while True: print(1)'"));
        let _silent: Vec<_> = (0..400).map(|number| send(&request("wc")[..number % 12])).collect();
        let mut flood: Vec<_> = (0..64).map(|_| send(&request("head"))).collect();
        eventually("all wait", || served.jobs().iter().filter(|job| job["state"] == "waiting").count() == 64);
        served.run("head").exits(1).says("limit of 64 waiting requests");
        assert!(answer(send(&[0xff; 64])).contains("limit of 524288 bytes"));
        assert!(
            answer(send(&encode_frame(&json!({ "approve": 2 }), &[]).unwrap())).contains("not understood")
        );
        // A client's own word approves nothing.
        flood[0].write_all(&encode_frame(&ConsoleMessage::new(Instruction::Yes(2)), &[]).unwrap()).unwrap();
        assert!(answer(flood.remove(0)).contains("not approved"));
        served.run("wc").exits(0);
        served.stop();
        served.lab.labguard(&["verify"]).exits(0).never_says("interrupted");
    });
}

#[test]
fn only_a_client_that_stands_by_may_wait_and_its_request_meets_the_scope_of_that_time() {
    in_lab(|| {
        let served = Served::start(Fixture::approving(&["wc", "head"]), &[]);
        let ask = |mut socket: &std::os::unix::net::UnixStream, request: &Request| {
            socket.write_all(&encode_frame(request, &[]).unwrap()).unwrap();
            answer(socket)
        };
        let standing = [(); 3].map(|()| served.connect());
        for mut socket in &standing {
            socket.write_all(&encode_frame(&Request::StandBy, &[]).unwrap()).unwrap();
        }
        assert!(answer(served.connect()).contains("no request came within 5 s"));
        served.lab.write("scope.json", served.lab.read("scope.json").replace("head", "cat"));
        let run = |command: &str| Request::Run { task: command.into(), via: ClientKind::Run };
        assert!(ask(&standing[0], &run("wc")).contains("succeeded"));
        assert!(ask(&standing[1], &run("head")).contains("blocked"));
        assert!(ask(&standing[2], &Request::StandBy).contains("standing by already"));
    });
}

#[test]
fn sixty_four_clients_at_once_make_one_chain() {
    in_lab(|| {
        let served = Served::start(Fixture::approving(&["ping", "wc"]), &[]);
        for command in [format!("ping -c 2 -i 0.5 {TARGET}"), "wc".into()] {
            let clients: Vec<_> = (0..64).map(|_| served.ask(&command)).collect();
            clients.into_iter().for_each(|client| drop(Ran::wait(client).exits(0).never_says("DUP")));
        }
        served.lab.labguard(&["verify"]).exits(0).says("Chain intact: 128 actions").never_says("interrupted");
    });
}

#[test]
fn a_sandbox_built_ahead_is_used_once_and_never_when_stale() {
    in_lab(|| {
        let lab = Fixture::approving(&["python3"]);
        lab.python_network("lab");
        let served = Served::start(lab, &[]);
        let code = format!(
            "import os, socket; open('/dev/shm/once', 'x'); open('mark', 'w'); print(socket.create_connection(('{TARGET}', 9)).getsockname()[0])"
        );
        let run = || served.run(&Fixture::python_command(&code));
        (0..6).for_each(|_| drop(run().exits(0).says("192.168.56.1\n")));
        sh("ip addr del 192.168.56.1/24 dev lab0; ip addr add 192.168.56.7/24 dev lab0");
        (0..3).for_each(|_| drop(run().exits(0).says("192.168.56.7\n")));
        sh(&format!("cd '{}'; mv work old; mkdir work", served.lab.root().display()));
        run().exits(0);
        assert!(served.lab.path("work/mark").exists());
        served.lab.write("work/sub/f", "");
        let list = || served.run("python3 -c 'import os; print(os.listdir(\"sub\"))'").exits(0);
        (0..6).for_each(|_| drop(list().says("['f']")));
        sh(&format!("mount -t tmpfs none '{}'", served.lab.path("work/sub").display()));
        (0..3).for_each(|_| drop(list().says("[]")));
        sh("ip link set lab0 down");
        run().exits(5).says("lab0 is down");
    });
}

#[test]
fn a_change_to_the_labs_link_or_this_machines_addresses_counts_at_once() {
    in_lab(|| {
        let lab = Fixture::approving(&["python3", "ping"]);
        lab.python_network("lab");
        let served = Served::start(lab, &[]);
        let ping = format!("ping -c 1 -W 20 {TARGET}");
        let ping_a_few = || (0..6).for_each(|_| drop(served.run(&ping).exits(0)));
        ping_a_few();
        sh("ip link set lab0 address 02:00:00:00:56:99; ip netns exec target ip neigh flush all");
        ping_a_few();
        // A link that is not the lab's, so that only the list of addresses changes.
        sh(&format!("ip addr add {TARGET}/32 dev lo"));
        served.run(&ping).exits(2).says("this machine");
        sh(&format!("ip addr del {TARGET}/32 dev lo"));

        let code = format!(
            "import socket; print('mtu', socket.create_connection(('{TARGET}', 9)).getsockopt(0, 14))"
        );
        let mtu =
            |size: u32| served.run(&Fixture::python_command(&code)).exits(0).says(&format!("mtu {size}"));
        (0..6).for_each(|_| drop(mtu(1500)));
        sh("ip link set lab0 mtu 1400");
        mtu(1400);
        sh("ip route del 192.168.56.0/24");
        served.run(&ping).exits(5).says("no interface has a route");
    });
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn requests_survive_the_wire_however_it_is_split(commands in proptest::collection::vec(".*", 1..4), piece in 1..40usize) {
        let sent: Vec<_> = commands.into_iter().map(|command| Request::Run { task: command.as_str().into(), via: ClientKind::Mcp }).collect();
        let bytes: Vec<u8> = sent.iter().flat_map(|request| encode_frame(request, b"data").unwrap()).collect();
        let (mut buffer, mut received) = (Vec::new(), Vec::<Request>::new());
        for piece in bytes.chunks(piece) {
            buffer.extend(piece);
            while let Some((request, data)) = decode_frame(&mut buffer, 4096).unwrap() {
                prop_assert_eq!(data, b"data");
                received.push(request);
            }
        }
        prop_assert_eq!(received, sent);
    }

    #[test]
    fn the_wire_never_waits_for_more_than_its_limit(lengths: [u8; 2], mut rest: Vec<u8>) {
        rest.resize(300, b' ');
        let mut buffer = [&[lengths[0], 0, 0, 0, lengths[1], 0, 0, 0][..], &rest].concat();
        prop_assert!(!matches!(decode_frame::<Request>(&mut buffer, 300), Ok(None)));
    }
}

#[test]
fn a_lingering_socket_sent_by_a_client_does_not_hold_up_the_broker() {
    in_lab(|| {
        let served = Served::start(Fixture::approving(&["wc"]), &[]);
        signal(&served.service, Signal::SIGSTOP);
        let code = "import socket, struct, time
server = socket.create_server(('127.0.0.1', 0)); stuck = socket.create_connection(server.getsockname())
stuck.send(bytes(50_000_000), socket.MSG_DONTWAIT); stuck.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 9999))
client = socket.socket(socket.AF_UNIX); client.connect('lab.sock'); socket.send_fds(client, [b'x'], [stuck.fileno()]); stuck.close()
open('sent', 'w'); time.sleep(9999)";
        let mut sender = spawn(served.lab.program("/usr/bin/python3").args(["-c", code]));
        eventually("it is sent", || served.lab.path("sent").exists());
        signal(&served.service, Signal::SIGCONT);
        let mut asked = served.ask("wc");
        eventually("another client is served", || asked.try_wait().unwrap().is_some());
        Ran::wait(asked).exits(0);
        sender.kill().and_then(|()| sender.wait()).unwrap();
    });
}

#[test]
fn the_asker_cannot_stop_init_and_a_stopped_init_is_killed() {
    in_lab(|| {
        let lab = Fixture::approving_with(&["python3"], json!({ "timeout_seconds": 3 }));
        sh(&format!("chown 60001:60001 '{}'", lab.path("work").display()));
        let served = Served::start(lab, &GROUPS);
        let asked = served.ask("python3 -c 'import time; open(\"started\", \"w\"); time.sleep(99)'");
        eventually("it runs", || served.lab.path("work/started").exists());
        let init = sh("ps -o ppid= -p $(pgrep '^python3')");
        Ran::of(served.lab.program_as(Some(60_001), &[ASK], "kill".as_ref()).args(["-STOP", init.trim()]))
            .exits(1);
        sh(&format!("kill -STOP {init}"));
        Ran::wait(asked).exits(4).says("time limit");
        assert_eq!(processes_with("time.sleep(99)").len(), 0);
    });
}

#[test]
fn no_two_sandboxes_own_their_rules_under_one_socket_number() {
    in_lab(|| {
        let served = Served::start(Fixture::approving(&["ping"]), &[]);
        served.run(&format!("ping -c 1 {TARGET}")).exits(0);
        // Left to itself the kernel uses the process's id, again and again, and negative numbers.
        let owners = || sh("awk '$2 == 12 && $3 != 0 { print $3 }' /proc/net/netlink");
        eventually("a spare is built", || !owners().is_empty());
        assert!(owners().lines().all(|number| number.parse::<u32>().unwrap() >> 30 == 1));
    });
}

#[test]
fn a_stopped_spare_does_not_hold_a_long_command_for_ever() {
    in_lab(|| {
        let lab = Fixture::approving(&["wc"]);
        (0..3000).for_each(|number| lab.write(&format!("work/{number:0200}"), ""));
        lab.run("wc .keep").exits(0);
        let served = Served::start(lab, &[]);
        served.run("wc .keep").exits(0);
        let status = |id: &i32| std::fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
        let confined = || {
            processes_with(" serve ").into_iter().find(|id| status(id).contains("CapBnd:\t0000000000000000"))
        };
        let is_at_rest = || processes_with(" serve ").iter().all(|id| !status(id).contains("State:\tR"));
        eventually("a spare waits", || confined().is_some() && is_at_rest());
        sh(&format!("kill -STOP {}", confined().unwrap()));
        served.run("wc 0*").exits(5).says("the sandbox does not answer");
        served.run("wc 0*").exits(0);
    });
}
