//! Hangs, orphans and limits.

use std::io::Read;

use labguard_files::sha256;
use nix::sys::signal::Signal;

use crate::common::*;

fn limited(profile: &str, user: u32) -> Fixture {
    let lab = Fixture::approving(&["python3"]);
    lab.write("profiles/python3.toml", format!("{}{profile}", lab.read("profiles/python3.toml")));
    lab.for_user(user)
}

/// Leaves a grandchild, `sleep 987`, that ignores signals and holds stdout.
const STUBBORN: &str = "import os, signal, time
for s in [signal.SIGTERM, signal.SIGINT]: signal.signal(s, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0: os.execv('/usr/bin/sleep', ['sleep', str(900 + 87)])
    os._exit(0)
";

#[test]
fn no_descendant_outlives_the_run() {
    in_lab(|| {
        for user in [0, PLAIN_USER] {
            let lab = limited("timeout_seconds = 2", user);
            lab.python(&format!("{STUBBORN}print('so far', flush=True); time.sleep(999)"))
                .exits(4)
                .says("so far")
                .says("time limit of 2 s");
            assert_eq!(processes_with("sleep 987").len(), 0);
            assert_eq!(lab.last_line()["outcome"]["result"], "limit");
            lab.python(STUBBORN).exits(0);
            assert_eq!(processes_with("sleep 987").len(), 0);
            lab.labguard(&["verify"]).exits(0);
        }
    });
}

#[test]
fn the_tool_dies_with_the_guard() {
    in_lab(|| {
        for user in [0, PLAIN_USER] {
            let lab = limited("", user);
            let guard = spawn(
                &mut lab.command(&["run", &Fixture::python_command(&format!("{STUBBORN}time.sleep(999)"))]),
            );
            eventually("the tool runs", || !processes_with("sleep 987").is_empty());
            lab.labguard(&["verify"]).exits(0).says("Still running: action 1");
            signal(&guard, Signal::SIGKILL);
            Ran::wait(guard);
            eventually("the tool is gone", || {
                processes_with("sleep 987").is_empty() && processes_with("time.sleep(999)").is_empty()
            });
            lab.labguard(&["verify"]).exits(0).says("interrupted, with no outcome: action 1");
            lab.labguard(&["log"]).says("interrupted");
        }
    });
}

#[test]
fn the_time_limit_holds_while_the_guard_is_stopped() {
    in_lab(|| {
        let lab = limited("timeout_seconds = 2", 0);
        let guard = spawn(
            &mut lab.command(&["run", &Fixture::python_command(&format!("{STUBBORN}time.sleep(999)"))]),
        );
        eventually("the tool runs", || !processes_with("sleep 987").is_empty());
        signal(&guard, Signal::SIGSTOP);
        eventually("the tool is gone", || processes_with("sleep 987").is_empty());
        signal(&guard, Signal::SIGCONT);
        Ran::wait(guard).exits(4);
    });
}

#[test]
fn the_tool_outlives_the_thread_that_started_the_guard() {
    let lab = limited("", 0);
    let code = "import os, time\nopen('started', 'w')\nwhile not os.path.exists('go'): time.sleep(0.01)\nprint('lived')";
    let start = || {
        let guard = spawn(&mut lab.command(&["run", &Fixture::python_command(code)]));
        eventually("the tool runs", || lab.path("work/started").exists());
        guard
    };
    let guard = std::thread::scope(|threads| threads.spawn(start).join().unwrap());
    lab.write("work/go", "");
    Ran::wait(guard).exits(0).says("lived");
}

#[test]
fn each_limit_ends_the_run_and_is_named() {
    for user in [0, PLAIN_USER] {
        let lab = limited("memory_mb = 64\nfile_mb = 1\noutput_mb = 2", user);
        for (code, limit) in [
            ("import time; held = b'x' * (100 << 20); time.sleep(60)", "memory limit of 64 MiB"),
            (
                "import os; os.execv('/usr/bin/dd', ['dd', 'if=/dev/zero', 'of=big', 'bs=1M', 'count=2'])",
                "file size limit",
            ),
            ("import mmap, time; held = mmap.mmap(-1, 100 << 20); time.sleep(60)", "memory limit of 64 MiB"),
            ("import os; os.execv('/usr/bin/yes', ['yes'])", "output limit of 2 MiB"),
        ] {
            // Python ignores SIGXFSZ, and exec would hand that on.
            lab.python(&format!("import signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL); {code}"))
                .exits(4)
                .says(limit);
        }
        let many =
            "import os; os.execv('/bin/sh', ['sh', '-c', 'for i in $(seq 600); do sleep 60 & done; wait'])";
        limited("", user).python(many).exits(4).says("limit of 512 processes");
    }
}

#[test]
fn the_scopes_time_limit_overrides_the_profiles() {
    let lab = limited("timeout_seconds = 999", 0);
    lab.set_scope(json!({ "tools": ["python3"], "auto_approve": ["python3"], "timeout_seconds": 1 }));
    lab.python("import time; time.sleep(99)").exits(4).says("time limit of 1 s");
}

#[test]
fn a_tools_own_exit_code_never_passes_for_labguards() {
    let lab = limited("", 0);
    for code in [1, 2, 5] {
        let ran =
            lab.labguard(&["run", "--json", &Fixture::python_command(&format!("raise SystemExit({code})"))]);
        assert_eq!(ran.exits(3).says(&format!("exit code {code}")).json()["exit_code"], code);
    }
    lab.python("import os, signal; os.kill(os.getpid(), signal.SIGRTMIN)").exits(3).says("by signal");
}

#[test]
fn large_binary_output_passes_whole_in_flat_memory() {
    let lab = limited("", 0);
    let piece = b"\xff\xfe\x00\x1b[2Jok\n".repeat(100_000);
    let code =
        "import sys\nfor _ in range(50): sys.stdout.buffer.write(b'\\xff\\xfe\\x00\\x1b[2Jok\\n' * 100_000)";
    for form in [&[][..], &["--json"]] {
        let mut guard = spawn(lab.command(&["run", &Fixture::python_command(code)]).args(form));
        let mut stdout = guard.stdout.take().unwrap();
        let mut output = vec![0; 45_000_000];
        stdout.read_exact(&mut output).unwrap();
        let status = std::fs::read_to_string(format!("/proc/{}/status", guard.id())).unwrap();
        let peak_kb: u64 =
            status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
        // A debug build maps about 30 MB of its own code, and buffered output would add 45 MB.
        assert!(peak_kb < 40 * 1024, "{peak_kb} kB");
        stdout.read_to_end(&mut output).unwrap();
        Ran::wait(guard).exits(0);
        assert_eq!(lab.last_line()["output_sha256"], sha256(piece.repeat(50)));
        if form.is_empty() {
            assert!(output == piece.repeat(50));
        } else {
            assert!(
                serde_json::from_slice::<Value>(&output).unwrap()["stdout"]
                    == String::from_utf8_lossy(&piece).repeat(50)
            );
        }
    }
    lab.labguard(&["log", "show", "1"]).exits(0).says("only the first 8388608 of 50000000 bytes");
}

#[test]
fn output_streams_and_a_closed_or_stalled_pipe_ends_quietly() {
    let lab = limited("", 0);
    let endless = Fixture::python_command("import os; os.execv('/usr/bin/yes', ['yes'])");
    let mut guard = spawn(&mut lab.command(&["run", &endless]));
    guard.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();
    assert_eq!(Ran::wait(guard).exits(4).stderr, "");
    assert_eq!(lab.last_line()["outcome"]["result"], "cancelled");

    let mut guard = spawn(&mut lab.command(&["run", &endless]));
    guard.stdout.as_mut().unwrap().read_exact(&mut [0; 2]).unwrap();
    signal(&guard, Signal::SIGTERM);
    eventually("the guard ends", || guard.try_wait().unwrap().is_some());
    assert_eq!(lab.last_line()["reason"], "cancelled by SIGTERM");
}

#[test]
fn pages_that_forked_children_share_count_once() {
    let build_script = |child_work: &str| {
        format!(
            "import os, time\n\
             held = bytearray(b'x') * (40 << 20)\n\
             for index in range(8):\n\
             \x20   if os.fork() == 0:\n\
             \x20       time.sleep(0.5 + index / 50); {child_work}; os._exit(0)\n\
             for _ in range(8): os.wait()\n\
             print('finished')"
        )
    };
    for user in [0, PLAIN_USER] {
        let lab = limited("memory_mb = 128", user);
        lab.python(&build_script("pass")).exits(0).says("finished");
        // A copy on write leaves the resident set size unchanged.
        let copying = build_script("held[::4096] = bytes(10240); time.sleep(60)");
        lab.python(&copying).exits(4).says("memory limit of 128 MiB");
        let undumpable = format!("import ctypes; ctypes.CDLL(None).prctl(4, 0)\n{copying}");
        lab.python(&undumpable).exits(4).says("memory limit of 128 MiB");
    }
}
