//! An ordinary afternoon's commands, in order, in one lab.

use crate::common::*;
use crate::workbench::*;

const AUTH_LOG: &str = "\
Jan  2 09:14:01 kali sshd[1201]: Failed password for invalid user admin from 203.0.113.45 port 4022 ssh2
Jan  2 09:14:05 kali sshd[1201]: Failed password for root from 203.0.113.45 port 4023 ssh2
Jan  2 09:14:09 kali sshd[1201]: Failed password for root from 203.0.113.45 port 4024 ssh2
Jan  2 09:20:44 kali sshd[1260]: Accepted password for kali from 192.168.56.1 port 5100 ssh2
";

#[test]
fn an_ordinary_afternoon_runs_with_the_right_output() {
    in_lab(|| {
        let lab = every_tool();
        lab.write("work/auth.log", AUTH_LOG);
        // The work folder belongs to an ordinary user, as under sudo, so that is who the tools run as.
        sh(&format!("chown -R {PLAIN_USER}:{PLAIN_USER} '{}'", lab.path("work").display()));
        let prints = |command: &str, parts: &[&str]| prints(&lab, command, parts);
        let prints_only = |command: &str, text: &str| assert_eq!(confined(&lab, command).stdout, text);
        let both_hosts = ["192.168.56.101", "192.168.56.102"];

        prints("ping -c1 -W 1 T", &["1 packets transmitted, 1 received"]);
        prints("ping -c 1 web.lab", &["from web.lab (192.168.56.101)", "1 received"]);
        prints("nmap -sn 192.168.56.0/24", &[both_hosts[0], both_hosts[1], "255 IP addresses (2 hosts up)"]);
        prints("nmap -sn 192.168.56.100-110", &["11 IP addresses (2 hosts up)"]);
        prints("nmap -sV -p 22,80 -oA svc T", &["OpenSSH 9.6", "nginx 1.22.1"]);
        has_all(&lab.read("work/svc.gnmap"), &["22/open/tcp//ssh//OpenSSH 9.6"]);
        has_all(&lab.read("work/svc.xml"), &[r#"portid="80""#, "</nmaprun>"]);
        prints_only("nmap -p 22,80 T > ports.txt", "");
        has_all(&lab.read("work/ports.txt"), &["22/tcp open  ssh", "80/tcp open  http"]);
        prints("arp-scan -I lab0 192.168.56.96/28", &[both_hosts[0], both_hosts[1], "2 responded"]);

        prints("whatweb http://T/", &["[200 OK]", "Title[Practice host]"]);
        prints("curl -si T", &["HTTP/1.1 200 OK", "Welcome to the lab"]);
        prints("curl -s 'http://T/?a=1&b=2'", &["Welcome to the lab"]);
        prints(
            "gobuster dir -u http://T -w /usr/share/dirb/wordlists/small.txt",
            &["/admin ", "(Status: 200)"],
        );
        prints("ffuf -u http://T/FUZZ -w small.txt", &["admin ", "robots.txt ", "[Status: 200"]);
        prints("dirb http://T/", &["/admin (CODE:200", "/robots.txt (CODE:200", "FOUND: 3"]);

        for command in ["grep open *.nmap", "grep -E 'ssh|http' svc.nmap"] {
            prints(command, &["22/tcp open  ssh", "80/tcp open  http"]);
        }
        prints_only("grep 'Failed password' auth.log | wc -l", "3\n");
        prints_only("grep 'Failed password for' auth.log | awk '{print $12}' | sort | uniq | wc -l", "2\n");
        prints_only("mkdir scans", "");
        assert!(lab.path("work/scans").is_dir());
        prints_only("ls", "auth.log\nports.txt\nscans\nsmall.txt\nsvc.gnmap\nsvc.nmap\nsvc.xml\n");
        prints_only("sha256sum svc.nmap > SUMS", "");
        assert_eq!(
            lab.read("work/SUMS"),
            format!("{}  svc.nmap\n", labguard_files::sha256(lab.read("work/svc.nmap")))
        );
        lab.write("work/notes.md", "# Notes\n");
        sh(&format!("chown {PLAIN_USER} '{}'", lab.path("work/notes.md").display()));
        prints_only("echo 'ssh open' >> notes.md", "");
        assert_eq!(lab.read("work/notes.md"), "# Notes\nssh open\n");
        lab.labguard(&["verify"]).exits(0).says("Chain intact: 21 actions");
    });
}
