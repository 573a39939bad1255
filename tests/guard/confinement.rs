//! The kernel holds even when the allowed tool is Python. Each denial has an unconfined control.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::common::*;

/// A lab in which `python3` has no profile, so that each command becomes a script in bash.
fn by_way_of_bash() -> Fixture {
    Fixture::new(json!({ "shell": true, "auto_approve": ["shell"], "program_dirs": ["/usr"] }))
}

/// Runs `check` with Python as a checked tool, as root and as a plain user, and then with bash as the way in.
fn for_each_way_in(check: impl Fn(Fixture)) {
    in_lab(|| {
        for_each_account(&check);
        check(by_way_of_bash());
    });
}

/// Runs `check` as root and as a plain user.
fn for_each_account(check: impl Fn(Fixture)) {
    for user in [0, PLAIN_USER] {
        check(Fixture::approving(&["python3"]).for_user(user));
    }
}

#[track_caller]
fn is_stopped(lab: &Fixture, code: &str) {
    lab.python(code).exits(3).says("Error").never_says("CANARY");
    lab.unconfined_python(code).exits(0);
}

#[test]
fn files_outside_the_work_folder_are_out_of_reach() {
    for_each_way_in(|lab| {
        for code in [
            "print(open('../outside/canary.txt').read())",
            "import os; os.stat('../outside/canary.txt')",
            "import os; os.chmod('../outside/canary.txt', 0o600)",
            "import os; os.utime('../outside/canary.txt')",
            "import os; os.link('../outside/canary.txt', 'hard')",
            "open('../outside/new', 'w')",
            "open('../state/actions.jsonl').read()",
            "open('../state/signing_key').read()",
            "open('../scope.json', 'a')",
            "open('/etc/hostname')",
            "import os; os.listdir('/')",
            "import os; os.listdir('/sys/class')",
        ] {
            is_stopped(&lab, code);
        }
    });
}

#[test]
fn even_root_changes_nothing_of_the_system() {
    // Each opens for writing, or sets what is there already, so that the control changes nothing.
    let changes = [
        "import os; os.chmod('/dev/null', 0o666)",
        "import os; os.chmod('/usr/bin/env', 0o755)",
        "open('/etc/passwd', 'a')",
        "open('/usr/lib/os-release', 'a')",
        "open('/proc/sys/kernel/core_pattern', 'a')",
        "import os; os.mknod('device', 0o20600, os.makedev(1, 3))",
        "import os; os.chroot('.')",
    ];
    in_lab(|| {
        for lab in [Fixture::approving(&["python3"]), by_way_of_bash()] {
            changes.iter().for_each(|code| is_stopped(&lab, code));
            lab.python("import os; os.open('g', os.O_CREAT, 0o6755)").exits(3);
        }
    });
}

#[test]
fn the_work_folder_takes_files_but_not_programs() {
    for_each_account(|lab| {
        lab.python("import os; os.mkdir('d'); open('d/f', 'w').write('x'); os.rename('d/f', 'f'); os.chmod('f', 0o640)").exits(0);
        assert_eq!(lab.path("work/f").metadata().unwrap().uid(), lab.path("work").metadata().unwrap().uid());
        let copy = "import shutil, subprocess; shutil.copy('/usr/bin/true', 't'); ";
        is_stopped(&lab, &format!("{copy}subprocess.run('./t', check=True)"));
        lab.python("import os; os.chmod('f', 0o4755)").exits(3);
        lab.python("import os; os.open('g', os.O_CREAT, 0o6755)").exits(3);
        assert!(
            lab.path("work/f").metadata().unwrap().permissions().mode() & 0o6000 == 0
                && !lab.path("work/g").exists()
        );
        lab.unconfined_python("import os; os.chmod('f', 0o4755); os.open('g', os.O_CREAT, 0o6755)").exits(0);
    });
}

#[test]
fn unix_sockets_are_out_of_reach() {
    in_lab(|| {
        for network in ["none", "raw"] {
            let lab = Fixture::approving(&["python3"]);
            lab.python_network(network);
            let _path = UnixListener::bind(lab.path("work/stream")).unwrap();
            let _datagram = UnixDatagram::bind(lab.path("work/datagram")).unwrap();
            let _abstract =
                UnixListener::bind_addr(&SocketAddr::from_abstract_name("door").unwrap()).unwrap();
            is_stopped(&lab, "import socket; socket.socket(socket.AF_UNIX).connect('stream')");
            is_stopped(&lab, "import socket; socket.socket(socket.AF_UNIX).connect('\\0door')");
            is_stopped(
                &lab,
                "import socket; socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', 'datagram')",
            );
        }
    });
}

#[test]
fn no_host_process_can_connect_to_a_run_that_has_packet_sockets() {
    in_lab(|| {
        let lab = Fixture::new(json!({ "shell": true, "auto_approve": ["shell"], "scratch_dir": "scratch" }));
        let serve = "import os, socket, time\nheld = [socket.socket(socket.AF_PACKET, socket.SOCK_RAW)]\n\
            for path in ['s', '/tmp/s', os.path.expanduser('~/s')]:\n \
             s = socket.socket(socket.AF_UNIX); s.bind(path); s.listen(); held.append(s)\n \
             socket.socket(socket.AF_UNIX).connect(path)\n\
            open('up', 'w')\nwhile not os.path.exists('done'): time.sleep(0.02)";
        let run = spawn(&mut lab.command(&["run", &Fixture::python_command(serve)]));
        let host_paths = ["work/s", "scratch/tmp/s", "scratch/home/s"].map(|name| lab.path(name));
        lab.run("x=1").exits(0);
        // An older kernel gives a run no Unix sockets at all.
        if lab.last_line()["landlock_abi"].as_u64().unwrap_or(9) < 9 {
            Ran::wait(run).exits(3).says("Unix sockets need Landlock ABI 9");
            return;
        }
        eventually("the run listens", || lab.path("work/up").exists());
        for path in &host_paths {
            assert!(path.is_symlink() && std::os::unix::net::UnixStream::connect(path).is_err(), "{path:?}");
        }
        lab.write("work/done", "");
        Ran::wait(run).exits(0);
        assert!(host_paths.iter().all(|path| !path.is_symlink()));

        lab.python(
            "import os, socket; socket.socket(socket.AF_UNIX).bind('draft'); os.rename('draft', 'final')",
        )
        .exits(0);
        assert!(!lab.path("work/final").is_symlink());
        let bind_twice = "import socket; [socket.socket(socket.AF_UNIX).bind('twice') for _ in range(2)]";
        lab.python(bind_twice).exits(3).says("Address already in use");
        lab.python("import os, stat; os.mknod('node', stat.S_IFSOCK | 0o600)")
            .exits(3)
            .says("PermissionError");
        lab.run("tmux new -d 'sleep 5' && tmux ls; python3 -c 'import multiprocessing as m; print(m.Manager().list([7]))'")
            .exits(0)
            .says("1 windows")
            .says("[7]");
    });
}

#[test]
fn a_script_reaches_no_unix_socket_of_the_machines_or_of_another_run() {
    in_lab(|| {
        let lab = by_way_of_bash();
        ["lists/.keep", "scratch/.keep"].iter().for_each(|name| lab.write(name, ""));
        lab.set_scope(json!({
            "shell": true, "auto_approve": ["shell"], "program_dirs": ["/usr"], "read_only": ["lists"], "scratch_dir": "scratch"
        }));
        let _paths = ["work/stream", "lists/stream"].map(|name| UnixListener::bind(lab.path(name)).unwrap());
        let _datagram = UnixDatagram::bind(lab.path("work/datagram")).unwrap();
        let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name("door").unwrap()).unwrap();
        let connect = |to: &str| format!("import socket; socket.socket(socket.AF_UNIX).connect('{to}')");
        ["stream", "../lists/stream", "\\0door"].iter().for_each(|to| is_stopped(&lab, &connect(to)));
        is_stopped(
            &lab,
            "import socket; socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', 'datagram')",
        );

        let serve = "import socket, time; s = socket.socket(socket.AF_UNIX); s.bind('/tmp/lent'); s.listen(); \
                     socket.socket(socket.AF_UNIX).connect('/tmp/lent'); open('up', 'w'); time.sleep(60)";
        let mut other = spawn(&mut lab.command(&["run", &Fixture::python_command(serve)]));
        eventually("the other run listens, or has failed", || {
            lab.path("work/up").exists() || other.try_wait().unwrap().is_some()
        });
        let refused = lab.python(&connect("/tmp/lent")).exits(3);
        // An older kernel cannot tell a run's own sockets from others, so there it has none.
        let has_own_sockets = lab.last_line()["landlock_abi"].as_u64().unwrap() >= 9;
        refused.says(if has_own_sockets { "FileNotFoundError" } else { "Unix sockets need Landlock ABI 9" });
        assert_eq!(lab.path("work/up").exists(), has_own_sockets);
        other.kill().and_then(|()| other.wait()).unwrap();
    });
}

#[test]
fn the_callers_environment_descriptors_and_processes_stay_outside() {
    for_each_way_in(|lab| {
        let code = "import os; print(os.environ, sorted(os.listdir('/proc/self/fd')), [p for p in os.listdir('/proc') if p.isdigit()])";
        let mut shell = lab.program("sh");
        shell
            .args(["-c", r#"exec "$0" run "$1" 7< outside/canary.txt"#])
            .arg(lab.binary())
            .arg(Fixture::python_command(code));
        Ran::of(shell.env("API_KEY", "CANARY"))
            .exits(0)
            .never_says("CANARY")
            .says("['0', '1', '2', '3'] ['2']");
        lab.python("open('/proc/1/environ').read()").exits(3);
        lab.python("import resource; resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))")
            .exits(3)
            .says("PermissionError");
        lab.python("import os, signal\ntry: os.kill(1, signal.SIGKILL)\nexcept PermissionError: pass")
            .exits(0);
    });
}

#[test]
fn dangerous_system_calls_fail() {
    let call = |name: &str, number: libc::c_long, arguments: &str| {
        format!(
            "import ctypes; c = ctypes.CDLL(None, use_errno=True); c.syscall({number}, {arguments}); print('{name}', ctypes.get_errno())"
        )
    };
    for_each_way_in(|lab| {
        // The arguments are invalid, so unconfined each fails in another way, and does nothing.
        for (name, number, arguments, errno) in [
            ("unshare", libc::SYS_unshare, "1", libc::ENOSYS),
            ("clone3", libc::SYS_clone3, "0, 0", libc::ENOSYS),
            ("openat2", libc::SYS_openat2, "0, 0, 0, 0", libc::ENOSYS),
            ("ptrace", libc::SYS_ptrace, "1, 0, 0, 0", libc::ENOSYS),
            ("mount", libc::SYS_mount, "0, 0, 0, 0, 0", libc::ENOSYS),
            ("memfd", libc::SYS_memfd_create, "0, 0", libc::ENOSYS),
            (
                "clone",
                libc::SYS_clone,
                &format!("{}, 0, 0, 0, 0", libc::CLONE_NEWUSER | libc::CLONE_FS),
                libc::EPERM,
            ),
            (
                "tiocsti",
                libc::SYS_ioctl,
                &format!("0, ctypes.c_ulong({} | 1 << 32), 0", libc::TIOCSTI),
                libc::EPERM,
            ),
            ("vsock", libc::SYS_socket, &format!("{}, 99, 0", libc::AF_VSOCK), libc::EPERM),
            ("crypto", libc::SYS_socket, &format!("{}, 99, 0", libc::AF_ALG), libc::EPERM),
        ] {
            let (code, denied) = (call(name, number, arguments), format!("{name} {errno}\n"));
            assert_eq!(lab.python(&code).exits(0).stdout, denied);
            assert_ne!(lab.unconfined_python(&code).exits(0).stdout, denied);
        }
    });
}

#[test]
fn a_file_tool_has_no_internet_sockets() {
    for_each_account(|lab| is_stopped(&lab, "import socket; socket.socket()"));
}

#[test]
fn capabilities_are_gone_but_for_raw_packets() {
    in_lab(|| {
        let lab = Fixture::approving(&["python3"]);
        for (network, kept) in [("none", "0000"), ("lab", "0000"), ("raw", "2000")] {
            lab.python_network(network);
            let status = lab
                .python("print(open('/proc/self/status').read())")
                .exits(0)
                .says("NoNewPrivs:\t1")
                .says("Seccomp:\t2");
            let sets: Vec<_> = status.stdout.lines().filter(|line| line.starts_with("Cap")).collect();
            assert!(
                sets.len() == 5 && sets.iter().all(|set| set.ends_with(&format!("\t000000000000{kept}"))),
                "{sets:?}"
            );
        }
    });
}

#[test]
fn ordinary_programs_work() {
    for_each_account(|lab| {
        let code = "import asyncio, os, subprocess, sys, tempfile, threading
open(os.path.expanduser('~/.toolrc'), 'x').write('x')
assert os.path.expanduser('~') != os.getcwd()
tempfile.TemporaryFile().write(b'x')
open('/dev/shm/x', 'x')
thread = threading.Thread(target=print, args=['thread']); thread.start(); thread.join()
subprocess.run(['sh', '-c', 'echo child > /dev/stdout'], check=True)
print(asyncio.run(asyncio.sleep(0, 'loop')), repr(sys.stdin.read()))";
        // Twice, since the scratch folders must be fresh each time.
        for _ in 0..2 {
            Ran::with_input(&mut lab.command(&["run", &Fixture::python_command(code)]), "typed")
                .exits(0)
                .says("child")
                .says("loop ''");
        }
    });
}

#[test]
fn read_only_folders_can_be_read_and_no_more() {
    for user in [0, PLAIN_USER] {
        let lab = Fixture::approving(&["python3", "head"]);
        lab.write("lists/words.txt", "admin\n");
        lab.write("work/given/in.txt", "given\n");
        let tools = ["python3", "head"];
        lab.set_scope(json!({ "tools": tools, "auto_approve": tools, "pipelines": true, "read_only": ["lists", "work/given"] }));
        let lab = lab.for_user(user);
        lab.run("head ../lists/*.txt given/in.txt").exits(0).says("admin").says("given");
        lab.run("head given/in.txt > ../lists/new").exits(2).says("read_only");
        is_stopped(&lab, "open('../lists/words.txt', 'a')");
        is_stopped(&lab, "open('given/in.txt', 'a')");
        is_stopped(&lab, "import os; os.rename('given', 'moved')");
    }
}

#[test]
fn under_sudo_files_and_state_stay_the_users() {
    in_lab(|| {
        let lab = Fixture::approving(&["python3"]).for_user(PLAIN_USER);
        lab.python_network("raw");
        let code = format!(
            "import os, socket; socket.create_connection(('{TARGET}', 80)); open('made', 'w'); print(os.getuid(), os.getgroups())"
        );
        lab.python(&code).exits(5).says("sudo").says("--socket");

        let mut sudo = lab.program_as(None, &[0], LABGUARD.as_ref());
        sudo.env("SUDO_UID", PLAIN_USER.to_string()).env("SUDO_GID", PLAIN_USER.to_string());
        Ran::of(sudo.args(["run", &Fixture::python_command(&code)])).exits(0).says("65534 []");
        assert_eq!(
            sh(&format!("cd '{}'; find work state xdg ! -uid {PLAIN_USER}", lab.root().display())),
            ""
        );
        lab.labguard(&["verify"]).exits(0).says("Chain intact: 2 actions");
    });
}

#[test]
fn the_log_names_the_layers_that_were_applied() {
    let lab = Fixture::approving(&["python3"]);
    let abi = format!(
        "import ctypes; print(ctypes.CDLL(None).syscall({}, 0, 0, 1))",
        libc::SYS_landlock_create_ruleset
    );
    let kernel_abi: u64 = lab.unconfined_python(&abi).stdout.trim().parse().unwrap();
    lab.python("pass").exits(0);
    let outcome = lab.last_line();
    assert_eq!(outcome["landlock_abi"], kernel_abi.min(9));
    for layer in [
        "user-ns",
        "mount-ns",
        "pid-ns",
        "ipc-ns",
        "uts-ns",
        "net-ns",
        "landlock",
        "seccomp",
        "no-capabilities",
        "limits",
    ] {
        assert!(outcome["layers"].as_array().unwrap().contains(&json!(layer)), "{layer}");
    }
}
