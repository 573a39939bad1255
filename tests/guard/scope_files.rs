//! Scope files, good and bad, and `labguard init`.

use std::fs;

use crate::common::*;

const TUTORIAL: &str = "{\n  \"lab_networks\": [\"192.168.56.0/24\"],\n  \"tools\": [\"ping\", \"grep\", \"wc\", \"head\", \"sha256sum\"],\n  \"ping_max_count\": 1\n}\n";

#[test]
fn the_three_key_scope_gives_the_well_known_verdicts() {
    let lab = Fixture::new(json!({}));
    lab.write("scope.json", TUTORIAL);
    for (command, reason) in [
        (r#"grep -c "Failed password" auth.log; whoami"#, "shell symbols are not allowed"),
        ("grep 'Failed password' auth.log | wc -l", "shell symbols are not allowed"),
        ("ping -c 1 203.0.113.45", "target outside lab networks: 203.0.113.45"),
        ("head /etc/passwd", "file outside the work folder: /etc/passwd"),
        ("ping -c 50 192.168.56.101", "ping must look like: ping -c 1 <lab address>"),
        ("curl http://203.0.113.45/banana", "tool not on allowlist: curl"),
    ] {
        let logged = lab.log().len();
        let checked = lab.labguard(&["check", command]).exits(2);
        assert_eq!(lab.log().len(), logged);
        let ran = lab.run(command).exits(2);
        assert_eq!([&checked.stdout, &ran.stdout], [&format!("BLOCKED: {reason}\n"); 2]);
        assert!(
            !ran.stderr.is_empty()
                && lab.last_line()["reason"] == reason
                && lab.last_line()["command"] == command
        );
    }
    let blocked = lab.labguard(&["run", "--json", "sh"]).exits(2).json();
    assert!(
        ["decision", "reason", "exit_code", "stdout", "stderr", "denied"]
            .iter()
            .all(|key| blocked.get(key).is_some())
    );
    assert_eq!(
        lab.labguard(&["check", "--json", "ping -c1 192.168.56.101"]).exits(0).json()["command"],
        "ping -c 1 192.168.56.101"
    );
}

#[test]
fn a_scope_as_people_save_it_reads_the_same() {
    let lab = Fixture::new(json!({}));
    let utf16: Vec<u8> = format!("\u{feff}{TUTORIAL}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{TUTORIAL}"),
        TUTORIAL.replace('\n', "\r\n"),
        TUTORIAL.trim().into(),
        TUTORIAL.replace('\n', "\n\n"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        lab.write("scope.json", bytes);
        lab.labguard(&["check", "ping -c 1 192.168.56.101"]).exits(0);
    }
    lab.write("scope.json", TUTORIAL.replace("192.168.56.0/24", "192.168.56.101"));
    lab.labguard(&["check", "ping -c 1 192.168.56.101"]).exits(0);
    lab.labguard(&["check", "ping -c 1 192.168.56.102"]).exits(2);
}

#[test]
fn a_bad_scope_stops_everything_and_names_the_file_and_key() {
    let lab = Fixture::new(json!({}));
    let with = |more: &str| TUTORIAL.replace("\"ping_max_count\": 1", more);
    for (text, named) in [
        (String::new(), "is empty"),
        ("[]".into(), "expected a JSON object"),
        (TUTORIAL[..60].into(), "line 3: tools"),
        (format!("{TUTORIAL}{{}}"), "line 6: trailing"),
        (TUTORIAL.replace("lab_networks", "lab_network"), "did you mean lab_networks?"),
        (r#"{"lab_networks": []}"#.into(), "missing field `tools`"),
        (r#"{"lab_networks": [], "tools": "wc"}"#.into(), "line 1: tools: invalid type: string"),
        (with(r#""tools": []"#), "line 4: duplicate field `tools`"),
        (
            TUTORIAL.replace("56.0/24", "56.1/24"),
            "write 192.168.56.0/24 for the network, or 192.168.56.1 for one host",
        ),
        (TUTORIAL.replace("56.0/24", "056.0/24"), "line 2: lab_networks[0]"),
        (TUTORIAL.replace("192.168.56.0/24", "0.0.0.0/0"), "lab_networks: 0.0.0.0/0 includes"),
        (TUTORIAL.replace("grep", "gerp"), "gerp has no profile"),
        (TUTORIAL.replace("grep", "../grep"), "not a tool's name"),
        (with(r#""ping_max_count": 0"#), "line 4: ping_max_count"),
        (with(r#""exclude": ["192.168.65.100"]"#), "exclude: 192.168.65.100/32 is not in lab_networks"),
        (with(r#""ports": {"tcp": "80-22"}"#), "line 4: ports.tcp"),
        (with(r#""ports": {"tpc": "80"}"#), "did you mean tcp?"),
        (with(r#""hosts": {"a.lab": "192.168.56.5", "A.lab": "192.168.56.6"}"#), "duplicate name"),
        (with(r#""hosts": {"a.lab": "203.0.113.45"}"#), "hosts: a.lab"),
        (with(r#""auto_approve": ["curl"]"#), "auto_approve: curl"),
        (with(r#""auto_approve": ["shell"]"#), "auto_approve: shell needs"),
        (with(r#""unchecked_tools": ["nikto"], "auto_approve": ["nikot"]"#), "did you mean nikto?"),
        (with(r#""unchecked_tools": ["/usr/bin/nikto"]"#), "unchecked_tools: \"/usr/bin/nikto\" is not"),
        (with(r#""unchecked_tools": ["shell"]"#), "to allow scripts"),
        (with(r#""shell": "yes""#), "line 4: shell"),
        (with(r#""hosts": {"*": "192.168.56.5"}"#), "not a lab name"),
        (with(r#""hosts": {"a.*.lab": "192.168.56.5"}"#), "not a lab name"),
        (with(r#""hosts": {"*.5": "192.168.56.5"}"#), "not a lab name"),
        (with(r#""dns_server": "203.0.113.45""#), "dns_server: 203.0.113.45 is not in"),
        (with(r#""dns_server": "192.168.56.5", "exclude": ["192.168.56.5"]"#), "or is excluded"),
        (with(r#""dns_server": "192.168.56.5", "ports": {"tcp": "53"}"#), "leaves out udp 53"),
        (with(r#""program_dirs": ["absent"]"#), "program_dirs: absent"),
        (with(r#""program_dirs": ["/etc"]"#), "holds more than programs"),
        (with(r#""program_dirs": ["outside"]"#), "overlaps the work folder"),
        (with(r#""program_dirs": ["."], "work_dir": "work""#), "overlaps the work folder"),
        (with(r#""scratch_dir": "scratch""#), "lies in the work folder"),
        (with(r#""scratch_dir": "/var""#), "set scratch_dir to a folder made for this lab"),
        (with(r#""read_only": ["absent"]"#), "read_only: absent"),
        (with(r#""work_dir": "absent""#), "work_dir"),
        (with(r#""work_dir": "/""#), "home or system folder"),
        (with(&format!(r#""work_dir": "{}""#, std::env::home_dir().unwrap().display())), "home"),
        (
            with(&format!(r#""exclude": [{}"192.168.56.9"]"#, r#""192.168.56.9","#.repeat(1024))),
            "limit of 1024",
        ),
        (" ".repeat(300_000), "limit of 262144 bytes"),
    ] {
        lab.write("scope.json", &text);
        lab.run("wc").exits(5).says("scope.json").says(named);
    }
    fs::remove_file(lab.path("scope.json")).unwrap();
    lab.run("wc").exits(5).says("scope.json").says("labguard init");
    assert_eq!(lab.labguard(&["run", "--json", "wc"]).exits(5).json()["decision"], "error");
    sh(&format!("mkfifo '{}'", lab.path("scope.json").display()));
    lab.run("wc").exits(5).says("not a regular file");
}

#[test]
fn init_writes_a_scope_for_the_host_only_network() {
    in_lab(|| {
        let lab = Fixture::new(json!({}));
        sh("ip addr flush dev lab0; ip addr add 172.16.9.1/24 dev lab0");
        lab.labguard(&["init", "--scope", "new/scope.json"])
            .exits(0)
            .says("172.16.9.0/24 on lab0")
            .never_says("10.0.2.0");
        lab.labguard(&["--scope", "new/scope.json", "check", "ping -c 4 172.16.9.7 | wc -l > count"])
            .exits(0);
        assert!(lab.path("new/work").is_dir());

        let written = lab.read("new/scope.json");
        lab.labguard(&["init", "--scope", "new/scope.json", "--network", "10.1.0.0/24"])
            .exits(5)
            .says("exists already");
        assert_eq!(lab.read("new/scope.json"), written);
        lab.labguard(&["init", "--scope", "bad/scope.json", "--network", "10.1.0.1/24"])
            .exits(5)
            .says("host bits");
        assert!(!lab.path("bad").exists());
    });
}

#[test]
fn the_published_schema_is_current_and_judges_as_labguard_does() {
    let lab = Fixture::new(json!({}));
    lab.labguard(&["init", "--scope", "new/scope.json"]).exits(0);
    assert_eq!(
        lab.read("new/scope.schema.json"),
        include_str!("../../docs/scope.schema.json"),
        "run: labguard init --schema"
    );
    let validate = |scope: &str| {
        format!(
            "import json, jsonschema; jsonschema.validate({scope}, json.load(open('../new/scope.schema.json')))"
        )
    };
    lab.unconfined_python(&validate("json.load(open('../new/scope.json'))")).exits(0);
    lab.unconfined_python(&validate("{'lab_networks': [], 'tools': [], 'tool': []}"))
        .exits(1)
        .says("ValidationError");
}

#[test]
fn the_default_state_folder_is_private_and_one_per_lab() {
    let lab = Fixture::approving(&["wc"]);
    lab.write("second/scope.json", TUTORIAL);
    for scope in ["scope.json", "second/scope.json"] {
        Ran::of(lab.command(&["--scope", scope, "run", "sh"]).env_remove("LABGUARD_STATE")).exits(2);
    }
    Ran::of(lab.command(&["run", "wc"]).env_remove("LABGUARD_STATE")).exits(0);
    let home = lab.path("xdg/labguard");
    assert_eq!(sh(&format!("find '{}' -name actions.jsonl | wc -l", home.display())), "2\n");
    assert_eq!(sh(&format!("find '{}' ! -type l -perm /077", home.display())), "");
}

#[test]
fn the_scratch_folder_is_made_for_the_work_folders_owner_and_holds_nothing_of_the_guards() {
    let lab = Fixture::new(json!({ "tools": ["wc"], "scratch_dir": "scratch" }));
    sh(&format!("chown {PLAIN_USER} '{}'", lab.path("work").display()));
    lab.labguard(&["check", "wc"]).exits(5).says("the first `labguard run` makes it");
    lab.run("wc ~/a /tmp/b").exits(1);
    lab.labguard(&["check", "wc ~ /tmp"]).exits(0).says("wc /home/lab /tmp");
    let owners = sh(&format!("cd '{}'; stat -c '%u %a' tmp home", lab.path("scratch").display()));
    assert_eq!(owners, format!("{PLAIN_USER} 700\n").repeat(2));

    sh(&format!("chmod 755 '{}'/*", lab.path("scratch").display()));
    lab.labguard(&["--state", "scratch/home/state", "check", "wc"]).exits(5).says("labguard's own folder");
    sh(&format!("chmod 755 '{}'", lab.path("scratch/tmp").display()));
    lab.set_scope(json!({ "scratch_dir": "scratch", "profiles_dir": "scratch/tmp" }));
    lab.run("wc").exits(5).says("tools could rewrite");
    lab.set_scope(json!({ "scratch_dir": "scratch", "program_dirs": ["scratch/home"] }));
    lab.run("wc").exits(5).says("overlaps the scratch folder");
    lab.set_scope(json!({ "scratch_dir": "scratch" }));
    sh(&format!("cd '{}'; rmdir tmp; ln -s ../work tmp", lab.path("scratch").display()));
    lab.run("wc").exits(5).says("tmp is a link");
}
