//! Lab hosts connect in to a running command, and nobody else does.

use std::process::Child;

use nix::sys::signal::Signal;

use crate::common::*;
use crate::scripts::with_shell;
use crate::workbench::*;

const MACHINE: &str = "192.168.56.1";

fn listening() -> Fixture {
    with_shell(json!({ "exclude": ["192.168.56.102"], "listen_ports": { "tcp": "80,4444", "udp": "5353" } }))
}

fn on_target(script: &str) -> Ran {
    Ran::of(std::process::Command::new("ip").args(["netns", "exec", "target", "bash", "-c", script]))
}

fn start_file_server(lab: &Fixture) -> Child {
    lab.write("work/tool.txt", "served\n");
    let server =
        spawn(&mut lab.command(&["run", "--json", "--listen", "80", "/usr/bin/python3 -m http.server 80"]));
    let fetch = format!("curl -s -m 1 http://{MACHINE}/tool.txt");
    eventually("the file is served", || on_target(&fetch).stdout == "served\n");
    server
}

#[test]
fn nc_listens_with_no_further_option_and_its_caller_is_logged() {
    in_lab(|| {
        let lab = listening();
        check(&lab, "nc -lvnp 4444").exits(0).says("4444");
        let mut listener = spawn(&mut lab.command(&["run", "--json", "nc -lvnp 4444"]));
        eventually("the listener has had its call", || {
            on_target(&format!("echo calling | nc -N -w 1 {MACHINE} 4444"));
            listener.try_wait().unwrap().is_some()
        });
        assert_eq!(Ran::wait(listener).exits(0).json()["stdout"], "calling\n");
        assert_eq!(lab.last_line()["callers"], json!([TARGET]));
    });
}

#[test]
fn a_datagram_reaches_a_listener() {
    in_lab(|| {
        let lab = listening();
        let mut listener = spawn(&mut lab.command(&["run", "nc -u -l -W 1 -p 5353"]));
        eventually("the datagram has come", || {
            on_target(&format!("echo datagram > /dev/udp/{MACHINE}/5353"));
            listener.try_wait().unwrap().is_some()
        });
        Ran::wait(listener).exits(0).says("datagram");
    });
}

#[test]
fn a_low_port_serves_the_scope_alone_and_closes_with_its_run() {
    in_lab(|| {
        let lab = listening();
        let mut server = start_file_server(&lab);
        let from_outside = format!("curl -s -m 1 --interface 192.168.56.102 http://{MACHINE}/tool.txt");
        on_target(&from_outside).never_says("served");
        lab.labguard(&["run", "--listen", "80", "x=; sleep 1"]).exits(5).says("80").says("in use");

        signal(&server, Signal::SIGKILL);
        server.wait().unwrap();
        eventually("the port is free", || std::net::TcpListener::bind((MACHINE, 80)).is_ok());
        on_target(&format!("nc -z -w 1 {MACHINE} 80")).exits(1);

        // The control: a server of the machine's own is in the excluded host's reach.
        let _own = std::net::TcpListener::bind((MACHINE, 80)).unwrap();
        on_target(&format!("nc -s 192.168.56.102 -z -w 1 {MACHINE} 80")).exits(0);
        lab.run("nc -l -p 80").exits(5).says("in use");
    });
}

#[test]
fn a_port_that_the_scope_does_not_list_is_blocked() {
    check(&listening(), "nc -lvnp 4445").exits(2).says("listen_ports");
    listening().labguard(&["run", "--listen", "81", "x=; true"]).exits(2).says("listen_ports");
    check(&with_shell(json!({})), "nc -lvnp 4444").exits(2).says("listen_ports");
}
