//! Policy decisions in a fake environment.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::environment::FileNode;
use super::fake_environment::FakeEnvironment;
use super::{AllowedCommand, Policy, PolicyDenial, ProfileSource, Scope};

struct Fixture {
    policy: Policy,
    environment: FakeEnvironment,
    _directory: tempfile::TempDir,
}

impl Fixture {
    /// A lab in which the host is 192.168.56.1, with a tool `own` that has the given grammar.
    fn new(mut scope: Value, grammar: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(directory.path().join("work")).unwrap();
        (scope["lab_networks"], scope["tools"]) = (json!(["192.168.56.0/24"]), json!([]));
        (scope["work_dir"], scope["pipelines"]) = (json!("work"), json!(true));
        let scope = Scope::parse(directory.path().join("scope.json"), scope.to_string().into()).unwrap();
        let text = format!("program = ['/usr/bin/own']\nnetwork = 'lab'\n{grammar}");
        let mut sources = ProfileSource::list_all(None).unwrap();
        sources.push(ProfileSource { tool: "own".into(), text: text.into(), path: None });
        let mut environment = FakeEnvironment::default();
        environment.addresses.push((2, "192.168.56.1/24".parse().unwrap()));
        Self { policy: Policy::new(scope, sources).unwrap(), environment, _directory: directory }
    }

    fn get_work_path(&self, name: &str) -> PathBuf {
        self.policy.work_directory.path().join(name)
    }

    #[track_caller]
    fn assert_allowed(&self, command: &str) -> AllowedCommand {
        self.policy
            .check(command, &self.environment)
            .unwrap()
            .unwrap_or_else(|block| panic!("{command}: {block:?}"))
    }

    #[track_caller]
    fn assert_blocked(&self, command: &str, expected_text: &str) {
        match self.policy.check(command, &self.environment).unwrap() {
            Ok(allowed) => panic!("{command} is allowed as {}", allowed.text()),
            Err(PolicyDenial { reason, hint }) => {
                assert!(format!("{reason} {hint}").contains(expected_text), "{command}: {reason} {hint}")
            }
        }
    }
}

#[test]
fn host_addresses_and_interface_come_from_the_environment() {
    let fixture = Fixture::new(json!({}), "");
    fixture.assert_blocked("ping -c 1 192.168.56.1", "target is this machine");
    assert_eq!(
        fixture.assert_allowed("nmap -e lab0 192.168.56.1-3").elements()[0].targets,
        ["192.168.56.2/31"]
    );
    fixture.assert_blocked("nmap -e wan0 192.168.56.2", "the lab's interface, lab0");
}

#[test]
fn forbidden_address_is_rejected_in_every_type_and_position() {
    for (kind, forbidden_targets, allowed_target) in [
        ("host", &["192.168.56.5", "dc.lab", "other.lab"][..], "192.168.56.6"),
        ("hosts", &["192.168.56.5", "dc.lab", "192.168.56.4/30", "192.168.56.2-9"], "192.168.56.8/30"),
        ("endpoint", &["192.168.56.5:80", "dc.lab:80"], "192.168.56.50:80"),
        ("url", &["http://192.168.56.5/", "dc.lab/a"], "192.168.56.50/a"),
    ] {
        let rule = format!(r"type = '{kind}', unless = '^192\.168\.56\.5$'");
        let fixture = Fixture::new(
            json!({ "hosts": { "dc.lab": "192.168.56.5" }, "dns_server": "192.168.56.53" }),
            &format!(
                "args = [{{ {rule}, repeat = '*' }}]\noptions.-t = {{ {rule} }}\nattached.'@' = {{ {rule} }}"
            ),
        );
        for option_prefix in ["", "-t ", "@"] {
            fixture.assert_allowed(&format!("own {option_prefix}{allowed_target}"));
            forbidden_targets.iter().for_each(|target| {
                fixture.assert_blocked(&format!("own {option_prefix}{target}"), "matches")
            });
        }
    }
    Fixture::new(json!({}), "args = [{ type = 'hosts', without = '/' }]")
        .assert_blocked("own 192.168.56.8/30", "may not contain /");
    Fixture::new(json!({}), "args = [{ type = 'ports', unless = '^22$' }]")
        .assert_blocked("own 20-25", "22 matches");
}

#[test]
fn host_names_resolve_through_wildcards_and_dns_server() {
    let hosts = json!({ "*.web.lab": "192.168.56.101", "*.db.web.lab": "192.168.56.102", "a.web.lab": "192.168.56.103" });
    let fixture = Fixture::new(json!({ "hosts": hosts }), "");
    for (name, address) in [("X.y.web.lab", 101), ("1.db.web.lab", 102), ("a.web.lab", 103)] {
        assert_eq!(
            fixture.assert_allowed(&format!("curl {name}")).elements()[0].targets,
            [format!("192.168.56.{address}")]
        );
    }
    for name in ["web.lab", "xweb.lab", "'*.web.lab'", ".web.lab", "'a b.web.lab'", "203.0.113.45,a.web.lab"]
    {
        fixture.assert_blocked(&format!("nmap {name}"), "target is not an IP address");
    }
    let fixture = Fixture::new(json!({ "dns_server": "192.168.56.53" }), "");
    assert!(fixture.assert_allowed("curl dc.corp").elements()[0].notes[0].contains("the kernel decides"));
    for number in ["0xcb00712d", "3405803821", "203.0.28973", "localhost"] {
        fixture.assert_blocked(&format!("curl {number}"), "target is not an IP address");
    }
}

#[test]
fn tmp_and_home_resolve_to_scratch_directory_only_if_configured() {
    let fixture = Fixture::new(json!({}), "");
    ["cat /tmp/a", "cat ~/a", "ls ~", "echo > /tmp/a"]
        .iter()
        .for_each(|command| fixture.assert_blocked(command, "scratch_dir"));

    let mut fixture = Fixture::new(json!({ "scratch_dir": "scratch" }), "");
    let scratch = fixture.policy.scratch.clone().unwrap();
    fixture.environment.add_file(scratch.home.path().join("a.txt"), "");
    fixture.environment.add(scratch.tmp.path().join("in"), FileNode::Symlink("/home/lab/a.txt".into()));
    fixture.environment.add(scratch.tmp.path().join("out"), FileNode::Symlink("/etc/passwd".into()));
    assert_eq!(
        fixture.assert_allowed("cat ~/*.txt /tmp/in > ~/b").text(),
        "cat /home/lab/a.txt /tmp/in > /home/lab/b"
    );
    for name in ["/tmp/out", "/tmp/../etc/passwd", "~/../kali/x", "../beside", "/tmpx"] {
        fixture.assert_blocked(&format!("cat {name}"), "outside the work folder");
    }
}

#[test]
fn shared_data_is_readable_and_missing_wordlist_gets_a_hint() {
    let mut fixture = Fixture::new(json!({}), "");
    fixture.environment.add_file("/usr/share/dirb/wordlists/common.txt".into(), "");
    fixture.environment.add("/usr/share/out".into(), FileNode::Symlink("../../etc/shadow".into()));
    fixture.environment.add(fixture.get_work_path("loop"), FileNode::Symlink(Path::new("loop").into()));
    fixture.assert_allowed("wc /usr/share/dirb/wordlists/* /dev/stdin > /dev/stderr");
    fixture.assert_blocked("wc /usr/share/out", "outside the work folder");
    fixture.assert_blocked("echo > /usr/share/new", "outside the work folder");
    fixture.assert_blocked("wc loop", "cannot look at file");
    for list in ["dirb/common.txt", "rockyou.txt"] {
        let command = format!("gobuster dir -u 192.168.56.101 -w /usr/share/wordlists/{list}");
        fixture.assert_blocked(&command, "/usr/share/dirb/wordlists/common.txt");
    }
}

#[test]
fn validated_command_lists_fixed_arguments_and_services() {
    let fixture = Fixture::new(json!({}), "flags = ['-v']\nargs = ['host', 'text*']\nports.default = '22'");
    let allowed =
        fixture.assert_allowed("own 192.168.56.101 touch x | curl 192.168.56.101:8080/a 192.168.56.102");
    let [own, curl] = allowed.elements() else { panic!() };
    assert_eq!(own.fixed_arguments, ["touch", "x"]);
    assert_eq!(own.services, ["192.168.56.101 tcp/22"]);
    assert_eq!(curl.services, ["192.168.56.101 tcp/8080 (http)", "192.168.56.102 tcp/80 (http)"]);
}

#[test]
fn commands_on_stdin_are_rejected() {
    let fixture =
        Fixture::new(json!({}), "input_is_commands = true\ninput_is_data_when = '-c'\noptions.-c = 'text'");
    fixture.assert_blocked("echo x | own", "commands from its input");
    fixture.assert_allowed("echo x | own -c y");
}

#[test]
fn single_range_is_narrowed_if_that_removes_all_exclusions() {
    let fixture = Fixture::new(json!({}), "");
    for (typed, sent) in [
        ("nbtscan 192.168.56.0/24", "nbtscan 192.168.56.2-254"),
        ("fping -g 192.168.56.0/24", "fping -g 192.168.56.2 192.168.56.254"),
        ("fping -g 192.168.56.1 192.168.56.9", "fping -g 192.168.56.2 192.168.56.9"),
        ("fping -g 192.168.56.8/29", "fping -g 192.168.56.8/29"),
    ] {
        assert_eq!(fixture.assert_allowed(typed).text(), sent);
    }
    let fixture = Fixture::new(json!({ "exclude": ["192.168.56.9"] }), "");
    let allowed = fixture.assert_allowed("nbtscan 192.168.56.8/30");
    assert_eq!(allowed.text(), "nbtscan 192.168.56.8/30");
    assert_eq!(allowed.elements()[0].targets, ["192.168.56.8", "192.168.56.10/31"]);
    assert!(allowed.elements()[0].notes[1].contains("the kernel drops"));
}

#[test]
fn only_a_change_to_a_lab_host_is_marked_as_one() {
    let fixture = Fixture::new(json!({}), "");
    for (command, changes_lab) in [
        ("smbclient //192.168.56.101/a -c 'ls; get x'", false),
        ("smbclient //192.168.56.101/a -c 'ls; put x'", true),
        ("smbclient //192.168.56.101/a -c 'del x'", true),
        ("curl -T x http://192.168.56.101/", true),
        ("curl ftp://192.168.56.101/x", false),
        ("curl -Q 'DELE x' FTP://192.168.56.101/", true),
        ("curl --url ftp://192.168.56.101/ --request 'DELE x'", true),
    ] {
        assert_eq!(fixture.assert_allowed(command).elements()[0].changes_lab, changes_lab, "{command}");
    }
}

#[test]
fn help_option_follows_prepended_arguments() {
    let fixture = Fixture::new(json!({}), "prepend = ['/opt/tool.py']\nhelp = '-h'\nargs = ['host']");
    for typed in ["own --help", "own /opt/tool.py -h"] {
        assert_eq!(fixture.assert_allowed(typed).text(), "own /opt/tool.py -h");
    }
    Fixture::new(json!({}), "refuse.--help = 'it opens a pager'")
        .assert_blocked("own --help", "it opens a pager");
}
