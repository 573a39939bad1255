//! Tests both sides of the sandbox network on the real kernel, with threads for the host, a sandbox and a lab
//! host. Each thread has a network namespace of its own, with no external interface. Creating those requires
//! root.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use labguard_policy::reach::{NetworkScope, Ports, parse_span};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getgid, gettid};

use super::{HostAttachment, LabInterface, SandboxNetwork};

const OWN_ADDRESS: &str = "10.1.0.1";
const HOST: &str = "10.1.0.101";
const EXCLUDED: &str = "10.1.0.102";
const IO_TIMEOUT: Duration = Duration::from_secs(60);

/// A thread in a new network namespace.
struct Namespace(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Namespace {
    fn new() -> Self {
        let (jobs, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        std::thread::spawn(move || {
            enter_new_namespace();
            queue.into_iter().for_each(|job| job());
        });
        Self(jobs)
    }

    fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let (result, done) = mpsc::channel();
        self.0.send(Box::new(move || result.send(job()).unwrap())).unwrap();
        done.recv().unwrap()
    }
}

fn enter_new_namespace() {
    unshare(CloneFlags::CLONE_NEWNET).expect("these tests need root: run scripts/test");
}

fn run_shell(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

struct TestLab {
    host: Namespace,
    link: LabInterface,
    relay: Child,
}

impl Drop for TestLab {
    fn drop(&mut self) {
        let _ = self.relay.kill().and_then(|()| self.relay.wait());
    }
}

/// Sets the calling thread up as the host of a lab that is behind a tap, and then of one behind a tunnel.
fn for_each_interface_kind(tcp: Ports, test: impl Fn(&TestLab)) {
    for kind in ["tap", "tun"] {
        enter_new_namespace();
        let relay = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/links/relay.py");
        let mut relay = Command::new("python3")
            .args([relay, kind, "0", "0", "0"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        relay.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let host = Namespace::new();
        run_shell(&format!(
            "ip link set far netns {}; ip addr add {OWN_ADDRESS}/24 dev near; ip link set near txqueuelen 20000 up",
            host.run(gettid)
        ));
        host.run(|| {
            run_shell(&format!(
                "ip addr add {HOST}/24 dev far; ip addr add {EXCLUDED}/24 dev far; ip link set far up"
            ))
        });
        let (networks, exclude) =
            (vec!["10.1.0.0/24".parse().unwrap()], vec![format!("{EXCLUDED}/32").parse().unwrap()]);
        let link = LabInterface::find(&NetworkScope {
            networks,
            exclude,
            tcp: tcp.clone(),
            udp: Ports::all(),
            interface: None,
        })
        .unwrap();
        test(&TestLab { host, link, relay });
    }
}

fn start_sandbox(link: &LabInterface) -> (Namespace, HostAttachment, SandboxNetwork) {
    let (sandbox, mut host_attachment) =
        (Namespace::new(), HostAttachment::claim(link, false, false).unwrap());
    let interface_config = host_attachment.interface_config.clone();
    let sandbox_network = sandbox.run(move || SandboxNetwork::prepare(&interface_config, getgid()).unwrap());
    host_attachment.connect(sandbox.run(super::open_network_namespace).unwrap().as_fd()).unwrap();
    sandbox_network.configure_interface(&host_attachment.interface_config).unwrap();
    host_attachment.wait_for_carrier().unwrap();
    host_attachment.begin_run(&sandbox_network);
    (sandbox, host_attachment, sandbox_network)
}

fn bind_udp(address: &'static str, port: u16) -> impl FnOnce() -> UdpSocket {
    move || {
        UdpSocket::bind((address, port))
            .inspect(|socket| socket.set_read_timeout(Some(IO_TIMEOUT)).unwrap())
            .unwrap()
    }
}

fn exchange(mut from: &TcpStream, mut to: &TcpStream) {
    to.set_read_timeout(Some(IO_TIMEOUT)).unwrap();
    from.write_all(b"line\n").and_then(|()| to.read_exact(&mut [0; 5])).unwrap();
}

#[test]
fn listener_has_exclusive_ports_and_accepts_only_hosts_in_scope() {
    for_each_interface_kind(Ports::from_iter([22]), |lab| {
        let link = lab.link.clone().with_listen_ports(Ports::from_iter([80]), Ports::from_iter([69]));
        assert_eq!(link.own_addresses(), [OWN_ADDRESS.parse::<IpAddr>().unwrap()]);
        let (sandbox, mut host_attachment, sandbox_network) = start_sandbox(&link);
        let refusal = HostAttachment::claim(&link, false, false).err().unwrap().to_string();
        assert!(refusal.contains("tcp port 80: it is in use"), "{refusal}");
        assert!(TcpListener::bind("0.0.0.0:80").is_err() && UdpSocket::bind("0.0.0.0:69").is_err());

        let listener = sandbox.run(|| TcpListener::bind("0.0.0.0:80").unwrap());
        let connect_from = |source: &'static str| {
            lab.host.run(move || {
                run_shell(&format!("ip route replace {OWN_ADDRESS} dev far src {source}"));
                TcpStream::connect_timeout(&format!("{OWN_ADDRESS}:80").parse().unwrap(), IO_TIMEOUT)
            })
        };
        assert_eq!(connect_from(EXCLUDED).unwrap_err().kind(), std::io::ErrorKind::ConnectionRefused);
        let (outbound, accepted) = (connect_from(HOST).unwrap(), listener.accept().unwrap().0);
        exchange(&outbound, &accepted);
        exchange(&accepted, &outbound);

        let server = sandbox.run(bind_udp("0.0.0.0", 69));
        let [excluded_client, client] = [EXCLUDED, HOST].map(|source| lab.host.run(bind_udp(source, 0)));
        excluded_client
            .send_to(b"?", (OWN_ADDRESS, 69))
            .and_then(|_| client.send_to(b"?", (OWN_ADDRESS, 69)))
            .unwrap();
        assert_eq!(server.recv_from(&mut [0]).unwrap().1, client.local_addr().unwrap());
        server.send_to(b"!", client.local_addr().unwrap()).and_then(|_| client.recv(&mut [0])).unwrap();

        assert_eq!(
            Vec::from_iter(host_attachment.inbound_peers().unwrap()),
            [HOST.parse::<IpAddr>().unwrap()]
        );
        assert_eq!(host_attachment.read_contacted().unwrap().lines(), [format!("{HOST} replies")]);
        assert_eq!(
            (
                host_attachment.read_denials().unwrap().packets,
                host_attachment.check_network_health(&sandbox_network).unwrap()
            ),
            (0, None)
        );
        drop(host_attachment);
        // Another test's child process may hold a copy of the socket until it has called `execve`.
        assert!((0..6000).any(|_| {
            TcpListener::bind("0.0.0.0:80").inspect_err(|_| std::thread::sleep(IO_TIMEOUT / 6000)).is_ok()
        }));
    });
}

#[test]
fn a_narrowed_run_reaches_one_host_and_what_it_contacted_stays_small() {
    for_each_interface_kind(Ports::all(), |lab| {
        let (sandbox, host_attachment, sandbox_network) =
            start_sandbox(&lab.link.narrowed_to(&parse_span(HOST).into_iter().collect()));
        let (socket, peer) = (sandbox.run(bind_udp("0.0.0.0", 0)), lab.host.run(bind_udp(HOST, 53)));
        assert!(socket.send_to(b"?", "10.1.0.7:53").is_err());
        assert_eq!(Vec::from_iter(sandbox_network.read_denials().unwrap().attempts), ["udp 10.1.0.7:53"]);
        socket.send_to(b"?", (HOST, 53)).and_then(|_| peer.recv(&mut [0])).unwrap();
        assert!(sandbox.run(|| TcpStream::connect((HOST, 22))).is_err());
        let contacted = host_attachment.read_contacted().unwrap();
        assert_eq!(
            (contacted.lines(), contacted.are_ports_rounded),
            (vec![format!("{HOST} tcp 22 udp 53")], false)
        );

        for port in 1..=9000 {
            socket.send_to(b"?", (HOST, port)).unwrap();
        }
        let contacted = host_attachment.read_contacted().unwrap();
        assert_eq!(
            (contacted.lines(), contacted.are_ports_rounded),
            (vec![format!("{HOST} tcp 22 udp 1-9215")], true)
        );
    });
}

#[test]
fn tcpdump_reads_both_directions_of_a_capture_with_right_checksums() {
    for_each_interface_kind(Ports::all(), |lab| {
        let (sandbox, host_attachment, mut sandbox_network) = start_sandbox(&lab.link.clone().with_capture());
        let capture = sandbox_network
            .capture(&host_attachment.interface_config, tempfile::NamedTempFile::new().unwrap())
            .unwrap();
        let listener = lab.host.run(|| TcpListener::bind((HOST, 22)).unwrap());
        let (client, server) =
            (sandbox.run(|| TcpStream::connect((HOST, 22)).unwrap()), listener.accept().unwrap().0);
        exchange(&client, &server);
        exchange(&server, &client);
        sandbox.run(bind_udp("0.0.0.0", 0)).send_to(b"the last packet", (HOST, 9)).unwrap();

        let (file, counts) = capture.finish().unwrap();
        let text = run_shell(&format!("tcpdump -n -vv -A -r - < {}", file.path().display()));
        for expected in [
            format!("> {HOST}.22: Flags [P.]"),
            format!("{HOST}.22 > {OWN_ADDRESS}"),
            "(correct)".into(),
            "udp sum ok".into(),
            "the last packet".into(),
        ] {
            assert!(text.contains(&expected), "{expected}: {text}");
        }
        // A right checksum can be 0xbad0.
        let is_error_word = |word: &str| word.contains("bad") && !word.starts_with("0x");
        assert!(!text.contains("incorrect") && !text.split_whitespace().any(is_error_word), "{text}");
        assert!(counts.packets >= 6 && counts.dropped == 0, "{counts:?}");
    });
}
