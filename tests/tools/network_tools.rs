//! Each network tool against a real server, compared with the same command unconfined.

use crate::common::*;
use crate::servers;
use crate::workbench::*;

#[test]
fn ping_and_traceroute_reach_the_target() {
    in_lab(|| {
        let lab = every_tool();
        same_findings(&lab, "ping -n -c 2 -i 0.2 -s 2000 T", r"^\d+ bytes from \S+ icmp_seq=\d ttl=\d+");
        sh("ip netns exec target sysctl -w net.ipv4.icmp_ratemask=0");
        for method in ["", "-I", "-T", "-T -p 81", "-U --port=54"] {
            let hops = same_findings(&lab, &format!("traceroute -n --max-hops=3 {method} T"), r"^ *\d+ +\S+");
            assert_eq!(hops, "1 192.168.56.101");
        }
    });
}

#[test]
fn dig_and_gobuster_ask_the_labs_dns_server() {
    in_lab(|| {
        servers::start(&["dns"]);
        let lab = every_tool();
        for (command, answer) in [
            ("dig @T www.lab +short", "192.168.56.102"),
            ("dig lab TXT @T +tcp +noall +answer", "IN TXT \"practice\""),
            ("dig -t soa -q lab -p 53 @T +norec +time=2 +tries=1", "IN SOA ns.lab."),
            ("dig @T lab axfr", "www.lab. 600 IN A 192.168.56.102"),
            ("gobuster dns -q -d lab -r T -w small.txt", "Found: www.lab"),
        ] {
            has_all(&same_findings(&lab, command, r"^[^;\n].*"), &[answer]);
        }
    });
}

#[test]
fn nc_reads_banners_probes_ports_and_sends_its_input() {
    in_lab(|| {
        let lab = every_tool();
        assert_eq!(same_findings(&lab, "nc -w 5 T 22", ".+"), "SSH-2.0-OpenSSH_9.6");
        has_all(
            &same_findings(&lab, "nc -zvn T 21-22 80 2>&1", ".+"),
            &["21 (tcp) failed", "22 port", "80 port"],
        );
        assert_eq!(same_findings(&lab, "echo hello | nc -u -W 1 T 7", ".+"), "hello");
        confined(&lab, r"echo -ne 'GET /admin HTTP/1.0\r\n\r\n' | nc web.lab 80").says("Staff only");
        lab.run("nc -lvnp 4444").exits(2).says("listening is not allowed on tcp 4444");
    });
}

#[test]
fn curl_sends_what_it_would_unconfined() {
    in_lab(|| {
        servers::start(&["tls"]);
        let lab = every_tool_with_changes();
        for (arguments, expected) in [
            ("-I T/robots.txt", "Content-Length: 31"),
            ("-o /dev/null -w '%{http_code}' T/missing", "404"),
            ("-k -o /dev/null -w '%{http_code} %{scheme}' https://T/", "200 HTTPS"),
            ("-v -XPUT -u kali:secret -H 'Host: dev.lab' -b id=1 T 2>&1", "> Host: dev.lab"),
            ("-d @small.txt --data-urlencode list@small.txt -w 'sent %{size_upload}' T", "sent 68"),
            (
                "-F 'list=@small.txt;type=text/plain' -F a=b -o /dev/null -w '%{method} %{size_upload}' T",
                "POST ",
            ),
            ("-G -d a=1 -w ' %{url_effective}' T/admin", "/admin?a=1"),
        ] {
            has_all(&same_findings(&lab, &format!("curl -s {arguments}"), r"^[^*\n].*"), &[expected]);
        }
        confined(&lab, "curl --create-dirs -o loot/admin.html -D head.txt web.lab/admin");
        assert_eq!(lab.read("work/loot/admin.html"), "Staff only\n");
        has_all(&lab.read("work/head.txt"), &["200 OK"]);
    });
}

#[test]
fn web_scanners_find_the_same_pages() {
    in_lab(|| {
        let lab = every_tool();
        for (command, finding) in [
            ("gobuster dir -q -u http://T -w small.txt -x txt -t 4", r"/\S+ +\(Status.*"),
            ("gobuster fuzz -q -u http://T/FUZZ -w small.txt -b 404", "Found.*"),
            ("ffuf -s -u http://T/PAGE -w small.txt:PAGE -mc 200", r"^\S+$"),
            ("dirb http://T/ small.txt -r -w", r"\+ http.*"),
        ] {
            let found = same_findings(&lab, command, finding);
            has_all(&found, &["admin", "robots.txt"]);
            assert_eq!(found.lines().count(), 2, "{found}");
        }
        has_all(&same_findings(&lab, "whatweb --color=never http://T/", ".+"), &["nginx[1.22.1]"]);
        confined(&lab, "gobuster vhost -u web.lab -w small.txt --append-domain").says("Finished");

        confined(&lab, "ffuf -u T/FUZZ -w small.txt -o ffuf.json");
        confined(&lab, "whatweb -q --log-json web.json web.lab");
        assert_eq!(
            confined(&lab, "jq -r '.results[].input.FUZZ' ffuf.json | sort").stdout,
            "admin\nrobots.txt\n"
        );
        assert_eq!(confined(&lab, "jq -r '.[0].plugins.Title.string[0]' web.json").stdout, "Practice host\n");
    });
}

#[test]
fn a_word_from_a_list_cannot_lengthen_the_hosts_name() {
    in_lab(|| {
        let lab = every_tool();
        lab.write("work/ends.txt", "1\n@203.0.113.45/\n");
        confined(&lab, "dirb http://192.168.56.102 ends.txt -t").says("URL_BASE: http://192.168.56.102/");
    });
}

#[test]
fn sslscan_lists_the_same_ciphers() {
    in_lab(|| {
        servers::start(&["tls"]);
        let lab = every_tool();
        let found = same_findings(&lab, "sslscan --no-colour T", "^(TLSv|SSLv|Preferred|Accepted|Subject).*");
        has_all(&found, &["TLSv1.3 enabled", "TLS_AES_256_GCM_SHA384", "Subject: web.lab"]);
        confined(&lab, "sslscan --tls13 --sni-name=web.lab --xml=tls.xml https://web.lab:443/");
        has_all(&lab.read("work/tls.xml"), &[r#"sslversion="TLSv1.3""#]);
    });
}

#[test]
fn smbclient_lists_shares_and_files() {
    in_lab(|| {
        servers::start(&["smb"]);
        let lab = every_tool();
        has_all(&same_findings(&lab, "smbclient -N -L //T/", r"^\t.*"), &["public Disk", "IPC$"]);
        has_all(
            &same_findings(&lab, "smbclient -U 'guest%' //T/public -c 'recurse; ls'", r"^ +\w.*"),
            &["flag.txt"],
        );
    });
}

#[test]
fn a_tool_that_is_not_installed_is_reported_before_anyone_is_asked() {
    let lab = Fixture::new(json!({ "tools": ["absent"] }));
    lab.write("profiles/absent.toml", "program = ['/usr/bin/labguard-absent']");
    let screen = Terminal::start(&lab.command(&["run", "absent"])).exits(5);
    assert!(screen.contains("absent is not installed") && !screen.contains(Terminal::PROMPT), "{screen}");
}
