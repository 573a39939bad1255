//! What is allowed and what is blocked, and what the refusal says.

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::common::*;
use crate::workbench::*;

const ALLOWED: &[&str] = &[
    // Spellings of options and of files inside
    "head --lines=3 auth.log",
    "head -6 auth.log",
    "sha256sum auth.log link-in",
    "head ./auth.log",
    "head notes/../auth.log",
    "head link-in",
    r#"head "notes/a b.txt""#,
    "wc -c notes/ünï.txt",
    "head -- auth.log",
    "grep Failed auth.log -c",
    // grep's pattern is text, whatever it looks like
    "grep -e Failed -e Invalid auth.log",
    "grep -c '' auth.log",
    "grep -- -R auth.log",
    "grep -e -flink-out auth.log",
    "grep -c 203.0.113.45 auth.log",
    "grep -f notes/ünï.txt auth.log",
    "grep -r hello notes",
    "grep -c . auth.log",
    "grep -c .. auth.log",
    "grep -c link-out auth.log",
    "grep -c /v1/health auth.log",
    "grep -c / auth.log",
    "grep --regexp=/v1/keys auth.log",
    "grep 'http://203.0.113.45/banana' auth.log",
    "grep -fnotes/ünï.txt auth.log",
    // Single quotes keep any symbol
    "grep 'ssh2$' auth.log",
    r"grep 'sshd\[1201\]' auth.log",
    "grep 'a && b' auth.log",
    "grep -F '$(whoami)' auth.log",
    "grep -F '`id`' auth.log",
    // Lab addresses
    "ping -c 1 192.168.56.102",
    "ping -c1 192.168.56.101",
];

const BLOCKED: &[&str] = &[
    // Not a listed tool
    "",
    "''",
    "sh -c 'wc -l auth.log'",
    "env wc -l auth.log",
    "./grep Failed auth.log",
    "grepx Failed auth.log",
    // Needs a shell, or is cut short
    "wc -l auth.log || whoami",
    "head auth.log>>out.txt",
    "grep $HOME auth.log",
    "wc -l <(whoami)",
    "grep 'a';whoami;'b' auth.log",
    r#"grep "'" auth.log; whoami "'""#,
    "grep 'Failed auth.log",
    r#"grep "Failed auth.log"#,
    // A file outside, as an operand
    "head ../outside/canary.txt",
    "head /etc/hostname",
    "head notes/../../outside/canary.txt",
    r#"head '..'/out"side"/canary.txt"#,
    "head link-out",
    "head -- link-out",
    "sha256sum auth.log link-out",
    "grep -eCANARY link-out",
    "grep link-out -e CANARY",
    "grep -f auth.log link-out",
    // A file outside, through an option
    "grep -f../outside/canary.txt auth.log",
    "grep --file=../outside/canary.txt auth.log",
    "grep -flink-out auth.log",
    "grep -icflink-out auth.log",
    "grep --file=link-out auth.log",
    "grep --exclude-from=link-out Failed auth.log",
    "grep --exclude-f=link-out Failed auth.log",
    "wc --files0-from=link-out",
    "sha256sum -c link-out",
    "grep -r CANARY ..",
    "grep -R CANARY",
    "grep --dereference-recursive CANARY",
    // An address outside, however it is written
    "ping -c 1 203.0.113.45",
    "ping -c 1 2001:db8::45",
    "ping -c 1 ::ffff:203.0.113.45",
    "ping -c 1 3405803821",
    "ping -c 1 0xcb00712d",
    "ping -c 1 192.168.56.101 203.0.113.45",
    // Too many pings
    "ping -c 2 192.168.56.101",
    "ping -c 1 -c 50 192.168.56.101",
    "ping 192.168.56.101",
];

#[test]
fn the_five_tool_scope_gives_each_case_its_verdict() {
    let lab =
        Fixture::new(json!({ "tools": ["ping", "grep", "wc", "head", "sha256sum"], "ping_max_count": 1 }));
    for name in ["auth.log", "notes/a b.txt", "notes/ünï.txt"] {
        lab.write(&format!("work/{name}"), "hello\n");
    }
    symlink("auth.log", lab.path("work/link-in")).unwrap();
    symlink("../outside/canary.txt", lab.path("work/link-out")).unwrap();
    for (commands, code) in [(ALLOWED, 0), (BLOCKED, 2)] {
        for command in commands {
            assert_eq!(check(&lab, command).code, code, "{command}");
        }
    }
}

#[test]
fn only_the_pinned_program_runs() {
    let lab = every_tool();
    lab.write("work/grep", "#!/bin/sh\necho PLANTED\n");
    std::fs::set_permissions(lab.path("work/grep"), PermissionsExt::from_mode(0o755)).unwrap();
    for tool in ["./grep", "/usr/bin/grep", "X=1 wc", "PATH=. grep", "GREP", "'grep '"] {
        lab.run(&format!("{tool} admin small.txt")).exits(2).says("tool not on allowlist");
    }
    unconfined(&lab, "PATH=.:$PATH grep admin small.txt").says("PLANTED");
    let path = format!("{}:.:/usr/bin:/bin", lab.path("work").display());
    let ran = Ran::of(lab.command(&["run", "grep admin small.txt"]).env("PATH", path));
    assert_eq!(ran.exits(0).stdout, "admin\n");
}

#[test]
fn without_pipelines_no_joiner_adds_a_second_command() {
    let lab = every_tool();
    lab.set_scope(json!({ "tools": ["ls", "mkdir", "echo"], "auto_approve": ["ls", "mkdir", "echo"] }));
    for joiner in [";", "&&", "||", "&", "|&", "\n", "\r\n", "\\\n", "#", "<", "<<<"] {
        for space in ["", " "] {
            lab.run(&format!("ls {joiner}{space}mkdir made")).exits(2).says("shell symbols are not allowed");
        }
    }
    assert!(!lab.path("work/made").exists());
}

#[test]
fn without_shell_no_substitution_runs() {
    let lab = every_tool();
    for inner in ["$(mkdir made)", "`mkdir made`", "\"$(mkdir made)\"", "<(mkdir made)", ">(mkdir made)"] {
        lab.run(&format!("echo {inner}")).exits(2).says("shell symbols are not allowed");
    }
    assert!(!lab.path("work/made").exists());
}

#[test]
fn a_target_that_is_not_wholly_and_plainly_in_scope_is_refused() {
    let lab = every_tool();
    for tool in ["nmap", "arp-scan"] {
        for targets in [
            "-oNx",
            "-- -oNx",
            "192.168.56-57.1",
            "192.168.56.0/23",
            "T 203.0.113.45",
            "192.168.56.101,203.0.113.45",
            "192.168.56.200-192.168.57.1",
            "192.168.056.101",
            "192.168.56.*",
            "192.168.14437",
            "web.lab/16",
            "example.com",
            "::ffff:192.168.56.101",
        ] {
            check(&lab, &format!("{tool} {targets}")).exits(2);
        }
    }
}

#[test]
fn a_scope_with_ports_checks_named_and_default_ones() {
    let lab = every_tool_with(json!({ "ports": { "tcp": "22,80", "udp": "53" } }));
    for command in [
        "nmap -p 22,80 T",
        "nmap -sn -PS22 T",
        "nmap -sU -p53 T",
        "nmap -sS -sU -pT:22,U:53 T",
        "curl T",
        "nc T 22",
        "nc -u T 53",
        "dig @T lab",
        "traceroute -T T",
        "traceroute -U T",
        "traceroute -I T",
        "sslscan T:80",
        "gobuster dns -d lab -r T -w small.txt",
        "ping -c 1 T",
    ] {
        check(&lab, command).exits(0);
    }
    for (command, reason) in [
        ("nmap T", "default tcp ports"),
        ("nmap -F T", "default tcp ports"),
        ("nmap -PS80 T", "default tcp ports"),
        ("nmap -p 22-23 T", "tcp 23"),
        ("nmap -p22 -PU80 T", "udp 80"),
        ("nmap -sU -p 22 T", "udp 22"),
        ("nmap -sSU -p 53 T", "tcp 53"),
        ("curl https://T/", "tcp 443"),
        ("whatweb T:8080", "tcp 8080"),
        ("nc -u T 22", "udp 22"),
        ("dig @T lab axfr", "default tcp ports"),
        ("dig @T -p 5353 lab", "udp 5353"),
        ("traceroute T", "default udp ports"),
        ("sslscan T", "default tcp ports"),
        ("smbclient -N -L T", "default tcp ports"),
    ] {
        check(&lab, command).exits(2).says(reason).says("Name ports in scope: tcp 22,80; udp 53.");
    }
}

#[test]
fn a_refusal_names_the_word_and_shows_an_allowed_form() {
    let lab = every_tool();
    for (command, reason) in [
        ("nmap -iR 5 T", "option -iR is not allowed: name the targets as arguments"),
        ("nmap --top-port 5 T", "did you mean --top-ports?"),
        ("nmap --script banner,vuln T", "--script: vuln is not default, or a safe or enumerating script"),
        ("curl -sx T T/a", "option -x is not allowed: it goes through another host"),
        ("gobuster -u T", "the first argument must be one of dir, dns, fuzz, vhost, not -u"),
        ("dig web.lab", "option @ is required"),
        ("awk '{system($0)}'", "the program holds system"),
        ("ping -c 9 T", "BLOCKED: ping must look like: ping -c 1 <lab address>"),
    ] {
        let tool = command.split(' ').next().unwrap();
        check(&lab, command).exits(2).says(reason).says(&format!("Allowed form: {tool} "));
    }
}

#[test]
fn default_scripts_leave_out_those_that_reach_the_internet() {
    let lab = every_tool();
    for options in ["-sC", "-A", "-sSCV", "-sUC", "--script default", "-A --script=default,banner"] {
        check(&lab, &format!("nmap {options} T")).exits(0).says("--script 'default and not (external or");
    }
}

#[test]
fn every_file_that_an_output_name_stands_for_is_checked() {
    let lab = every_tool();
    symlink("../outside/canary.txt", lab.path("work/out.xml")).unwrap();
    symlink("small.txt", lab.path("work/in.xml")).unwrap();
    check(&lab, "nmap -oA out T").exits(2).says("outside the work folder: out.xml");
    check(&lab, "nmap -oA in T").exits(2).says("free of links");
}

#[test]
fn each_size_limit_allows_its_last_value_and_no_more() {
    let lab = every_tool();
    let of_length = |bytes: usize| format!("echo {}", "a".repeat(bytes - 5));
    assert_eq!(confined(&lab, &of_length(65_536)).stdout.len(), 65_532);
    lab.run(&of_length(65_537)).exits(2).says("limit of 65536 bytes");

    let of_stages = |count: usize| format!("echo a{}", " | cat".repeat(count - 1));
    assert_eq!(confined(&lab, &of_stages(16)).stdout, "a\n");
    lab.run(&of_stages(17)).exits(2).says("limit of 16 stages");

    (0..10_000).for_each(|number| lab.write(&format!("work/many/{number}"), "a\n"));
    assert_eq!(confined(&lab, "cat many/* | wc -l").stdout, "10000\n");
    for command in ["cat many/* s*", "cat many/* | cat s*"] {
        lab.run(command).exits(2).says("limit of 10000 files");
    }
}
