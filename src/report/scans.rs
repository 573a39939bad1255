//! Reads hosts and open ports out of what scanners print.

use std::net::IpAddr;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex, RegexBuilder};

#[derive(Debug, PartialEq, Eq)]
pub struct Sighting {
    pub host: IpAddr,
    pub name: String,
    pub port: Option<Port>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Port {
    pub number: u16,
    pub protocol: String,
    pub service: String,
    pub version: String,
}

/// Each matches one line. `about` names the host that later lines speak of, and `up` shows that it answered.
const LINES: [&str; 11] = [
    // nmap's normal output. Under -Pn it calls every host up, but only one that answered has a latency.
    r"^Nmap scan report for (?:(?<name>\S+) \()?(?<about>[0-9a-f.:]+)\)?",
    r"^(?<up>Host is up).* latency\)",
    r"^(?<port>\d+)/(?<protocol>tcp|udp|sctp) +open +(?<service>\S+) *(?:(?:syn-ack|udp-response)(?: ttl \d+)? *)?(?<version>.*)",
    // nmap's XML.
    r#"^<address addr="(?<about>[0-9a-f.:]+)" addrtype="ipv"#,
    r#"^(?<up><times srtt=)"\d"#,
    r#"<port protocol="(?<protocol>\w+)" portid="(?<port>\d+)"><state state="open"[^>]*>(?:<service name="(?<service>[^"]*)"(?: product="(?<product>[^"]*)")?(?: version="(?<version>[^"]*)")?)?"#,
    // masscan, and nmap -v.
    r"^Discovered open port (?<port>\d+)/(?<protocol>\w+) on (?<host>[0-9a-f.:]+)",
    // The OpenBSD and the traditional netcat.
    r"^Connection to (?:(?<name>\S+) \()?(?<host>[0-9a-f.:]+)\)? (?<port>\d+) port \[(?<protocol>tcp)/(?<service>[^\]]*)\] succeeded",
    r"\[(?<host>[0-9a-f.:]+)\] (?<port>\d+) \((?<service>[^)]*)\) open$",
    // ping, then fping and arp-scan.
    r"^\d+ bytes from (?:(?<name>\S+) \()?(?<host>[0-9a-f.:]+)\)?: icmp_seq",
    r"^(?<host>[0-9a-f.:]+)(?: is alive|\t(?:[0-9a-f]{2}:){5})",
];
/// nmap's -oG has a host on each line, and all its ports after it.
const GREPPABLE_HOST: &str = r"^Host: (?<about>[0-9a-f.:]+) \((?<name>[^)]*)\)\t(?:Ports: (?<ports>[^\t]*))?";
const GREPPABLE_PORT: &str =
    r"(?<port>\d+)/open/(?<protocol>\w+)/[^/]*/(?<service>[^/]*)/[^/]*/(?<version>[^/]*)/";

fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the built-in patterns are valid")
}

static PATTERNS: LazyLock<Vec<Regex>> =
    LazyLock::new(|| LINES.into_iter().chain([GREPPABLE_HOST]).map(compile).collect());
static PORTS: LazyLock<Regex> = LazyLock::new(|| compile(GREPPABLE_PORT));

fn text(found: &Captures, name: &str) -> String {
    found
        .name(name)
        .map(|part| String::from_utf8_lossy(part.as_bytes()).trim().to_owned())
        .unwrap_or_default()
}

fn port(found: &Captures) -> Option<Port> {
    let protocol = Some(text(found, "protocol")).filter(|it| !it.is_empty());
    Some(Port {
        number: text(found, "port").parse().ok()?,
        protocol: protocol.unwrap_or_else(|| "tcp".into()),
        service: text(found, "service").trim_matches(['*', '?']).to_owned(),
        version: format!("{} {}", text(found, "product"), text(found, "version")).trim().to_owned(),
    })
}

pub fn read(output: &[u8]) -> Vec<Sighting> {
    let (mut sightings, mut about) = (Vec::new(), None);
    for line in output.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end) {
        let Some(found) = PATTERNS.iter().find(|it| it.is_match(line)).and_then(|it| it.captures(line))
        else {
            continue;
        };
        let host =
            |group| text(&found, group).parse::<IpAddr>().ok().map(|host| (host, text(&found, "name")));
        if found.name("about").is_some() {
            about = host("about");
        }
        let Some((host, name)) = (if found.name("host").is_some() { host("host") } else { about.clone() })
        else {
            continue;
        };
        let listed = found.name("ports").map_or(&[][..], |ports| ports.as_bytes());
        let mut ports: Vec<_> = PORTS.captures_iter(listed).map(|found| port(&found)).collect();
        if found.name("about").is_none() {
            ports.push(port(&found));
        }
        sightings.extend(ports.into_iter().map(|port| Sighting { host, name: name.clone(), port }));
    }
    sightings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(output: &str) -> Vec<String> {
        let line = |Sighting { host, name, port }| match port {
            Some(Port { number, protocol, service, version }) => {
                format!("{host} {number}/{protocol} {service} {version}")
            }
            None => format!("{host} {name}"),
        };
        read(output.as_bytes()).into_iter().map(|sighting| line(sighting).trim().to_owned()).collect()
    }

    #[test]
    fn only_hosts_that_answered_and_ports_that_are_open_count() {
        let output = "Nmap scan report for 10.1.0.2 [host down]\nNmap scan report for 10.1.0.3\nHost is up.\n\
            80/tcp filtered http\nNmap scan report for web.lab (10.1.0.4)\r\nHost is up (0.0001s latency).\n\
            22/tcp open  ssh     syn-ack ttl 64 OpenSSH 9.2\n23/tcp closed telnet\n53/udp open|filtered domain\n";
        assert_eq!(seen(output), ["10.1.0.4 web.lab", "10.1.0.4 22/tcp ssh OpenSSH 9.2"]);
    }

    #[test]
    fn other_tools_are_read_too() {
        for (output, expected) in [
            (
                "Host: 10.1.0.4 ()\tPorts: 21/closed/tcp//ftp///, 80/open/tcp//http//nginx 1.2/",
                "10.1.0.4 80/tcp http nginx 1.2",
            ),
            ("Discovered open port 445/tcp on 10.1.0.4  ", "10.1.0.4 445/tcp"),
            ("Connection to 10.1.0.4 22 port [tcp/ssh] succeeded!", "10.1.0.4 22/tcp ssh"),
            ("(UNKNOWN) [10.1.0.4] 80 (http) open", "10.1.0.4 80/tcp http"),
            ("64 bytes from fd00::4: icmp_seq=1 ttl=64", "fd00::4"),
            ("10.1.0.4\t08:00:27:00:00:01\tPCS", "10.1.0.4"),
        ] {
            assert_eq!(seen(output), [expected]);
        }
    }
}
