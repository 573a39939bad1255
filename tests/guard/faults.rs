//! Every set-up step fails in turn, and the guard is killed at each. strace does it, so the binary has no hook.

use std::process::Command;

use labguard::client::Client;
use labguard_policy::task::{InputSource, Task, WindowSize};
use labguard_supervisor::{ClientKind, Event};

use crate::common::*;
use crate::served::Served;

/// The calls that build a layer. The failure of any one must stop the run.
const STEPS: [&str; 24] = [
    "clone",
    "unshare",
    "close_range",
    "setsid",
    "sethostname",
    "setgroups",
    "setresgid",
    "setresuid",
    "fchdir",
    "mount",
    "fsopen",
    "fsconfig",
    "fsmount",
    "open_tree",
    "mount_setattr",
    "move_mount",
    "pivot_root",
    "umount2",
    "landlock_create_ruleset",
    "landlock_add_rule",
    "landlock_restrict_self",
    "capset",
    "seccomp",
    "prctl",
];
/// How the guard reaches netlink, the sandbox and the log.
const GUARD_CALLS: [&str; 8] =
    ["clone", "sendto", "sendmsg", "write", "flock", "fdatasync", "pwrite64", "recvmsg"];

fn marking(network: &str) -> Fixture {
    let lab = Fixture::approving(&["touch"]);
    lab.write(
        "profiles/touch.toml",
        format!("program = ['/usr/bin/touch']\nnetwork = '{network}'\nargs = ['write']"),
    );
    lab
}

/// labguard under strace, with `fault` at the `count`th use of `call` in each traced process.
fn traced(lab: &Fixture, follow: bool, (call, count): (&str, u32), fault: &str) -> Command {
    let mut strace = lab.program("strace");
    strace.args(follow.then_some("-f")).args(["-o", "trace", "-e", &format!("trace=execve,{call}")]);
    strace.args(["-e", &format!("inject={call}:{fault}:when={count}")]).arg(lab.binary());
    strace
}

/// The first call that was made to fail before the tool started.
fn injected(lab: &Fixture) -> Option<String> {
    let trace = lab.read("trace");
    let has_started = |line: &&str| line.contains("execve(\"/usr/bin/touch\"");
    let before: Vec<_> = trace.lines().take_while(|line| !has_started(line)).collect();
    let at = before.iter().position(|line| line.contains("(INJECTED)"))?;
    // When another process makes a call meanwhile, strace prints this one in two halves.
    let is_same_process = |line: &&&str| line.split(' ').next() == before[at].split(' ').next();
    let first_half = before[..at].iter().rfind(is_same_process).filter(|_| before[at].contains("resumed>"));
    Some(format!("{}{}", first_half.unwrap_or(&""), before[at]))
}

fn fail_in_turn(lab: &Fixture, calls: &[&str]) {
    lab.run("touch warm").exits(0);
    for call in calls {
        for count in 1.. {
            let ran = Ran::of(traced(lab, true, (call, count), "error=EIO").args(["run", "touch ran"]));
            let has_run = std::fs::remove_file(lab.path("work/ran")).is_ok();
            match injected(lab) {
                // More source ports and the watch on the link are no layers, and are set up as the tool starts.
                Some(_) if ran.code == 4 && ran.stderr.contains("the lab network failed") => {}
                // Only the copy to the journal may fail, and the sweeper, whose fork alone makes no namespace.
                Some(line) if has_run => {
                    let harmless = ["AF_UNIX", "MESSAGE=", "CLONE_CHILD_SETTID|SIGCHLD"];
                    assert!(harmless.iter().any(|sign| line.contains(sign)), "ran despite {line}")
                }
                Some(line) => assert!(ran.code == 5 && ran.stderr.len() > 30, "{line}: {ran:?}"),
                None => {
                    assert!(count > 1 && has_run, "{call} {count}: {ran:?}");
                    break;
                }
            }
        }
    }
    lab.labguard(&["verify"]).exits(0);
}

#[test]
fn whichever_step_fails_the_tool_never_starts() {
    fail_in_turn(&marking("none"), &STEPS);
}

#[test]
fn the_same_holds_for_a_plain_user() {
    fail_in_turn(&marking("none").for_user(PLAIN_USER), &STEPS);
}

#[test]
fn whichever_network_step_fails_the_tool_never_starts() {
    in_lab(|| {
        let before = network_state();
        fail_in_turn(&marking("raw"), &["socket", "sendto", "clone", "capset"]);
        eventually("nothing is left", || network_state() == before);
    });
}

#[test]
fn a_failure_names_its_step() {
    let lab = marking("none");
    for (call, error, step) in [
        ("landlock_create_ruleset", "ENOSYS", "Landlock"),
        ("seccomp", "EINVAL", "seccomp"),
        ("pivot_root", "EINVAL", "mount view"),
        ("clone", "EPERM", "namespaces"),
        ("fdatasync", "EIO", "cannot write"),
    ] {
        let mut strace = lab.program("strace");
        strace.args([
            "-f",
            "-o",
            "trace",
            "-e",
            &format!("inject={call}:error={error}"),
            LABGUARD,
            "run",
            "touch ran | touch too > out",
        ]);
        Ran::of(&mut strace).exits(5).says(step);
        assert!(["ran", "too", "out"].iter().all(|name| !lab.path("work").join(name).exists()));
    }
}

/// Each file that a tool made has its approval in the log.
fn no_run_without_a_record(lab: &Fixture) {
    lab.run("touch after").exits(0);
    lab.labguard(&["verify"]).exits(0);
    let approved: Vec<_> = lab
        .log()
        .into_iter()
        .filter(|line| line["decision"] == "approved")
        .map(|mut line| line["command"].take())
        .collect();
    for made in
        lab.path("work").read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap())
    {
        assert!(made == ".keep" || approved.contains(&json!(format!("touch {made}"))), "{made}");
    }
}

#[test]
fn sigkill_at_any_step_leaves_nothing_behind_and_spares_other_guards() {
    in_lab(|| {
        let before = network_state();
        let other = Fixture::approving(&["python3"]);
        other.python_network("lab");
        let code = format!(
            "import os, socket, time\nopen('started', 'w')\nwhile not os.path.exists('go'): time.sleep(0.05)\nsocket.create_connection(('{TARGET}', 80))"
        );
        let survivor = spawn(&mut other.command(&["run", &Fixture::python_command(&code)]));
        eventually("the other runs", || other.path("work/started").exists());

        let lab = marking("raw");
        let in_the_guard =
            GUARD_CALLS.iter().chain(&["renameat", "fsync"]).map(|call| (false, *call, u32::MAX));
        for (follow, call, most) in in_the_guard.chain(STEPS.iter().map(|call| (true, *call, 1))) {
            for count in 1..=most {
                if call == "renameat" || call == "fsync" {
                    // These are the first use of a state folder.
                    sh(&format!("cd '{}'; rm -rf state work/*", lab.root().display()));
                }
                let ran = Ran::of(
                    traced(&lab, follow, (call, count), "signal=KILL")
                        .args(["run", &format!("touch {call}{count}")]),
                );
                no_run_without_a_record(&lab);
                if !lab.read("trace").contains("killed by SIGKILL") {
                    assert!(count > 1 && ran.code == 0, "{call} {count}: {ran:?}");
                    break;
                }
            }
        }
        other.write("work/go", "");
        Ran::wait(survivor).exits(0);
        eventually("nothing is left", || network_state() == before && processes_with(" run ").is_empty());
    });
}

/// Runs labguard again and again, killed at a later one of these calls each time, until it gets through.
fn kill_at_each(lab: &Fixture, calls: &[&str], args: &[&str], mut after: impl FnMut()) {
    for call in calls {
        for count in 1.. {
            Terminal::start(traced(lab, false, (call, count), "signal=KILL").args(args)).ends();
            let was_killed = lab.read("trace").contains("killed by SIGKILL");
            after();
            lab.labguard(&["verify"]).exits(0);
            if !was_killed {
                assert!(count > 1, "{args:?} never calls {call}");
                break;
            }
        }
    }
}

#[test]
fn sigkill_at_any_step_of_a_listening_script_on_a_terminal_frees_its_port() {
    in_lab(|| {
        let before = network_state();
        let lab = Fixture::new(
            json!({ "shell": true, "auto_approve": ["shell"], "listen_ports": { "tcp": "4444" } }),
        );
        lab.run("true").exits(0);
        kill_at_each(&lab, &["sendmsg", "fdatasync"], &["run", "--tty", "--listen", "4444", "tty"], || {
            eventually("the port is free", || {
                network_state() == before && std::net::TcpListener::bind("0.0.0.0:4444").is_ok()
            })
        });
    });
}

#[test]
fn sigkill_at_any_step_of_undo_or_stop_loses_nothing() {
    let lab = Fixture::approving(&["echo"]);
    lab.write("work/notes", "old\n");
    lab.run("echo new > notes").exits(0);
    kill_at_each(&lab, &["write", "fdatasync"], &["undo", "1"], || {
        assert!(["old\n", "new\n"].contains(&lab.read("work/notes").as_str()));
        lab.write("work/notes", "new\n");
    });
    kill_at_each(&lab, &["write", "fdatasync"], &["stop"], || {
        lab.labguard(&["resume"]).exits(0);
        lab.run("echo a").exits(0);
    });
}

#[test]
fn sigkill_of_the_service_at_any_step_leaves_nothing_behind() {
    in_lab(|| {
        let before = network_state();
        let mut lab = marking("raw");
        lab.run("touch warm").exits(0);
        let in_workers = GUARD_CALLS.iter().flat_map(|call| (1..=3).map(move |count| (*call, count)));
        for (call, count) in
            in_workers.chain(STEPS.map(|call| (call, 1))).chain([("accept4", 1), ("none", 0)])
        {
            let served = Served::start(lab, &[]);
            let broker = served.service.id().to_string();
            let mut strace = Command::new("strace");
            strace.args([
                "-f",
                "-o",
                &served.lab.path("trace").to_string_lossy(),
                "-e",
                &format!("inject={call}:signal=KILL:when={count}"),
                "-p",
                &broker,
            ]);
            let workers = std::fs::read_to_string(format!("/proc/{broker}/task/{broker}/children")).unwrap();
            let tracer = (count > 0)
                .then(|| spawn(strace.args(workers.split_whitespace().flat_map(|worker| ["-p", worker]))));
            let is_traced = |process: &str| {
                !std::fs::read_to_string(format!("/proc/{process}/status"))
                    .unwrap_or_default()
                    .contains("TracerPid:\t0")
            };
            eventually("strace is attached", || count == 0 || workers.split_whitespace().all(is_traced));
            served.run(&format!("touch {call}{count}"));
            // A later use of the call may come only with another request.
            let has_fired = || served.lab.read("trace").contains("killed by SIGKILL");
            eventually(&format!("{call} number {count} has been killed"), || {
                count == 0 || has_fired() || served.run(&format!("touch {call}{count}")).code < 0
            });
            // Whatever survived, the broker is now killed as well, with a spare sandbox at hand.
            lab = served.kill();
            tracer.map(Ran::wait);
            eventually("the service has gone", || processes_with(" serve ").is_empty());
            no_run_without_a_record(&lab);
        }
        eventually("nothing is left", || network_state() == before);
    });
}

/// The service's processes, with their descriptors and their memory in KiB.
fn holdings() -> (usize, usize, usize) {
    let processes = processes_with(" serve ");
    let descriptors =
        processes.iter().map(|id| std::fs::read_dir(format!("/proc/{id}/fd")).map_or(0, Iterator::count));
    let memory = processes.iter().filter_map(|id| {
        let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        status.split("RssAnon:").nth(1)?.split_whitespace().next()?.parse::<usize>().ok()
    });
    (processes.len(), descriptors.sum(), memory.max().unwrap_or(0))
}

#[test]
fn ten_thousand_mixed_runs_end_where_they_began() {
    in_lab(|| {
        let before = network_state();
        let tools = ["wc", "head", "ping", "sleep", "cp"];
        let lab = Fixture::new(json!({
            "tools": tools, "auto_approve": ([&tools[..], &["shell"]].concat()), "pipelines": true,
            "shell": true, "listen_ports": { "tcp": "4444" }
        }));
        lab.write("profiles/sleep.toml", "program = ['/usr/bin/sleep']\nargs = ['int']\ntimeout_seconds = 1");
        let mut served = Served::start(lab, &[]);
        let client = Client::at(&served.lab.path("lab.sock"));
        let one = |number: usize| {
            let ping = format!("ping -c 1 {TARGET}");
            let (command, status) = match number % 500 {
                0 => ("sleep 9", 4),
                n if n % 50 == 1 => ("sleep 8", 4),
                n if n % 50 == 7 => ("x=; wc .keep", 0),
                n if n % 50 == 8 => ("cp .keep copy", 0),
                n if n % 100 == 9 => ("listens=", 0),
                n if n % 100 == 19 => ("tty", 0),
                n if n % 10 == 2 => (ping.as_str(), 0),
                n if n % 10 == 3 => ("wc .keep | head", 0),
                n if n % 10 == 4 => ("wc absent", 3),
                n if n % 10 < 7 => ("wc /etc/passwd", 2),
                _ => ("wc .keep", 0),
            };
            struct Impatient(bool);
            impl labguard_supervisor::Caller for Impatient {
                fn send_event(&mut self, _: Event, _: &[u8]) -> std::io::Result<()> {
                    if self.0 { Err(std::io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
                }
            }
            let task = Task {
                listen: Vec::from_iter((command == "listens=").then_some(4444)),
                terminal: (command == "tty")
                    .then_some((InputSource::Agent, WindowSize { rows: 24, columns: 80 })),
                ..command.into()
            };
            let reply =
                client.run(&task, ClientKind::Run).unwrap().follow(&mut Impatient(command == "sleep 8"));
            assert_eq!(reply.get_process_exit_code(), status, "{command}: {reply:?}");
        };
        let batch = |numbers: std::ops::Range<usize>| {
            std::thread::scope(|threads| {
                (0..4).for_each(|lane| {
                    drop(threads.spawn({
                        let numbers = numbers.clone();
                        move || numbers.skip(lane).step_by(4).for_each(one)
                    }))
                })
            });
        };
        // At rest, a worker has let go of its spare sandboxes, so the two ends can be compared.
        let at_rest = || {
            eventually("the service is at rest", || network_state() == before && holdings().0 == 5);
            holdings()
        };
        batch(0..500);
        let (_, descriptors, memory) = at_rest();
        batch(500..10_000);
        let end = at_rest();
        assert!(
            end.1 == descriptors && end.2 < memory + 1024,
            "{descriptors} descriptors and {memory} KiB became {end:?}"
        );
        served.stop();
        served
            .lab
            .labguard(&["verify"])
            .exits(0)
            .says("Chain intact: 10000 actions")
            .never_says("interrupted");
    });
}
