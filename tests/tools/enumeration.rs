//! The tools that ask a lab service what it holds, each against a real server.

use crate::common::*;
use crate::servers;
use crate::workbench::*;

#[test]
fn smb_and_netbios_clients_list_users_shares_and_names() {
    in_lab(|| {
        servers::start(&["smb"]);
        let lab = every_tool();
        prints(&lab, "rpcclient -U 'ann%Spring-41' T -c 'srvinfo; enumdomusers'", &["DEPOT", "user:[ann]"]);
        prints(&lab, "smbmap -H T -u ann -p Spring-41 -r public", &["READ, WRITE", "flag.txt"]);
        prints(&lab, "nbtscan -r 192.168.56.0/24", &["192.168.56.101", "DEPOT"]);
        prints(&lab, "nbtscan -v 192.168.56.100-102", &["DEPOT", "<20>"]);
        lab.run(&aimed("echo srvinfo | rpcclient -N T")).exits(2).says("commands from its input");
    });
}

#[test]
fn smbclient_fetches_files_and_uploads_only_when_asked() {
    in_lab(|| {
        servers::start(&["smb"]);
        let lab = every_tool();
        confined(&lab, "smbclient //T/public -N -c 'get flag.txt; get flag.txt \"a b\"'");
        assert_eq!([lab.read("work/flag.txt"), lab.read("work/a b")], ["found\n"; 2]);
        assert_eq!(lab.last_line()["outcome"]["files"]["a b"], labguard_files::sha256("found\n"));
        confined(&lab, "rm flag.txt");
        confined(&lab, "smbclient //T/public -N -c 'prompt off; mget *.txt'");
        assert_eq!(lab.read("work/flag.txt"), "found\n");
        asks_first(&lab, "smbclient //T/public -N -c 'put small.txt up.txt'");
        assert_eq!(sh("cat /run/smb/public/up.txt"), lab.read("work/small.txt"));
    });
}

#[test]
fn ldapsearch_reads_a_directory_and_no_planted_settings() {
    in_lab(|| {
        servers::start(&["ldap"]);
        let lab = every_tool();
        let search = "ldapsearch -xLLL -H ldap://T -D cn=ann,o=lab -w Spring-41 -o ldif-wrap=no";
        prints(&lab, &format!("{search} -b o=lab '(cn=bob)' sn"), &["sn: Stone"]);
        lab.write("work/ldaprc", "BASE o=lab\n");
        unconfined(&lab, search).says("sn: Stone");
        lab.run(&aimed(search)).exits(3).says("No such object");
    });
}

#[test]
fn snmp_clients_find_the_community_and_read_values() {
    in_lab(|| {
        servers::start(&["snmp"]);
        let lab = every_tool();
        lab.write("work/names.txt", "private\npublic\n");
        has_all(&same_findings(&lab, "snmpwalk -v2c -c public S", ".*Rack.*"), &["\"Rack 4\""]);
        prints(&lab, "snmpget -v 1 -c public -Oqv S:161 1.3.6.1.2.1.1.6.0", &["Rack 4"]);
        prints(&lab, "onesixtyone S public", &["[public]"]);
        prints(&lab, "onesixtyone -c names.txt 192.168.56.100/30", &["192.168.56.103 [public]"]);
    });
}

#[test]
fn host_and_nslookup_ask_the_named_server_or_the_scopes() {
    in_lab(|| {
        servers::start(&["dns"]);
        let lab = every_tool();
        prints(&lab, "host -t mx lab T", &["handled by 1 www.lab"]);
        prints(&lab, "host -l lab T", &["www.lab has address 192.168.56.102"]);
        prints(&lab, "nslookup -type=txt lab T", &["practice"]);
        let lab = every_tool_with(json!({ "dns_server": TARGET }));
        for command in ["host -t a www.lab", "nslookup -type=a www.lab", "dig +short www.lab"] {
            prints(&lab, command, &["192.168.56.102"]);
        }
    });
}

#[test]
fn wget_curl_and_openssl_fetch_from_a_real_web_server() {
    in_lab(|| {
        servers::start(&["web"]);
        let lab = every_tool_with_changes();
        prints(&lab, "wget -qO- http://S/backup/app.conf", &["token=41"]);
        confined(&lab, "wget -q -r -np -nH -P site -e robots=off --no-check-certificate https://S/");
        confined(&lab, "curl -sO http://S/backup/app.conf");
        assert_eq!(lab.last_line()["outcome"]["files"]["app.conf"], labguard_files::sha256("token=41\n"));
        assert_eq!(lab.read("work/site/backup/app.conf"), "token=41\n");
        for (command, text) in [
            ("curl -sk --resolve shop.example:443:192.168.56.103 https://shop.example/", "the shop"),
            ("curl -s --connect-to ::192.168.56.103:80 web.lab/", "Depot"),
            (
                "curl -s --show-headers http://ann:x@S/echo --url-query 'q=a b'",
                "GET /echo?q=a+b HTTP/1.1 ann",
            ),
            (
                "echo hi | curl -s -F 'up=@-;filename=\"a.php\";type=image/png' -F 'q=a b' S/echo",
                "POST /echo",
            ),
            ("echo | openssl s_client -connect S:443 2>/dev/null | openssl x509 -noout -subject", "web.lab"),
            ("nmap -p 80 --script http-enum S", "/backup/"),
            ("nmap -p 443 --script ssl-enum-ciphers S", "TLSv1.2"),
        ] {
            prints(&lab, command, &[text]);
        }
    });
}

#[test]
fn sweeps_take_ranges_and_files_of_targets() {
    in_lab(|| {
        let lab = every_tool();
        let both = ["192.168.56.101", "192.168.56.102"];
        lab.write("work/live.txt", "\u{feff}# found earlier\r\n192.168.56.102\r\nweb.lab\r\n");
        for command in
            ["fping -a -q -g T 192.168.56.102", "fping -A -f live.txt", "nmap -p 22 -iL live.txt -o scan"]
        {
            prints(&lab, command, &both);
        }
        has_all(&lab.read("work/scan"), &["22/tcp open"]);
        lab.run("fping -aq -r 0 -g 192.168.56.96/28").exits(3).says(both[0]).says(both[1]);
        prints(&lab, "nmap --script-help http-title", &["Categories:"]);
        lab.write("work/live.txt", format!("{TARGET} {OUTSIDE}"));
        lab.run("nmap -iL live.txt").exits(2).says("target outside lab networks: 203.0.113.45");
    });
}

#[test]
fn ip_and_hostname_show_the_labs_link() {
    in_lab(|| {
        let lab = every_tool();
        prints(&lab, "ip -br addr", &["lab0", "192.168.56.1/24"]);
        prints(&lab, "ip route", &["192.168.56.0/24 dev lab0"]);
        prints(&lab, "hostname -I", &["192.168.56.1"]);
    });
}

#[test]
fn tcpdump_reads_a_capture() {
    in_lab(|| {
        let lab = every_tool();
        sh(&aimed(
            "tcpdump -i lab0 -Z root --immediate-mode -c 3 -w /run/web.pcap tcp port 80 &
             while kill -0 $! 2>/dev/null; do curl -s T; sleep 0.1; done",
        ));
        lab.write("work/web.pcap", std::fs::read("/run/web.pcap").unwrap());
        for owner in [0, PLAIN_USER] {
            sh(&format!("chown -R {owner} '{}'", lab.path("work").display()));
            prints(&lab, "tcpdump -nnr web.pcap tcp port 80", &["192.168.56.101.80"]);
        }
    });
}
