//! A tool has source ports enough, and running out of them is never silent.

use crate::bench;
use crate::common::*;
use crate::servers;
use crate::wiring::{Relayed, TUNNEL};

#[test]
fn a_thousand_connections_at_once_at_200_ms_find_every_page() {
    in_lab(|| {
        Relayed { round_trip_ms: 200, ..TUNNEL }.connect(0);
        servers::web();
        let lab = bench::lab("lab");
        lab.write("work/words", (0..8000).map(|number| format!("page{number}\n")).collect::<String>());
        let ran = lab
            .run(&format!("ffuf -s -t 1000 -timeout 60 -w words -u http://{TARGET}:8080/any/FUZZ"))
            .exits(0);
        assert_eq!(ran.stdout.matches("page").count(), 8000);
    });
}

#[test]
fn a_guard_under_sudo_can_widen_the_block_too() {
    in_lab(|| {
        servers::web();
        let lab = bench::lab("lab").for_user(PLAIN_USER);
        let code = format!(
            "import socket; held = [socket.create_connection(('{TARGET}', 8080)) for _ in range(900)]"
        );
        let mut sudo = lab.program_as(None, &[], &lab.binary());
        sudo.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, PLAIN_USER.to_string())));
        Ran::of(sudo.args(["run", &Fixture::python_command(&code)])).exits(0);
    });
}

#[test]
fn running_out_ends_the_run_even_if_the_tool_keeps_quiet() {
    in_lab(|| {
        servers::web();
        sh("sysctl -qw net.ipv4.ip_local_port_range='10240 65279'");
        let lab = bench::lab("lab");
        let at_once = |kind: &str, host: &str, sends: u8| {
            format!(
                "import socket\nheld = []\ntry:\n for _ in range(600):\n  held.append(socket.socket({kind})); \
                 held[-1].connect(('{host}', 9 if held[-1].type == socket.SOCK_STREAM else 7)); [held[-1].send(b'G') for _ in range({sends})]\n\
                 except OSError: pass\nprint(len(held))"
            )
        };
        // The sandbox's ports are looked at once a second, and this has gone round them many times by then.
        let busy =
            format!("import craft, time\nfor _ in range(2000): craft.echo('{TARGET}', 9)\ntime.sleep(2.5)\n");
        let udp = at_once("type=socket.SOCK_DGRAM", TARGET, 1);
        let held_over_ipv6 = at_once("socket.AF_INET6, socket.SOCK_DGRAM", &format!("::ffff:{TARGET}"), 3);
        for code in
            [at_once("", TARGET, 1), busy + &udp, udp, held_over_ipv6 + "; import time; time.sleep(2.5)"]
        {
            lab.python(&code).exits(4).says("source ports");
            lab.unconfined_python(&code).exits(0).says("600");
        }
        let in_turn = format!(
            "import craft, socket\nfor _ in range(2000): socket.create_connection(('{TARGET}', 22)).recv(9); craft.echo('{TARGET}', 9)"
        );
        lab.python(&in_turn).exits(0);
    });
}

#[test]
fn datagrams_from_one_port_after_another_go_on_for_as_long_as_they_like() {
    in_lab(|| {
        let code = format!(
            "import socket, time\nend = time.time() + 4\n\
             while time.time() < end: socket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('{TARGET}', 9))"
        );
        bench::lab("lab").python(&code).exits(0);
    });
}
