//! What an MCP client receives under the default redaction level. Every credential here is made up.

use std::io::Write;
use std::process::Command;

use super::{OnSockets, call, initialize};
use crate::common::*;
use crate::served::Served;

/// An MCP session that keeps everything that it received.
struct Model {
    server: OnSockets,
    transcript: String,
}

impl Model {
    fn connect(command: Command) -> Self {
        let mut server = OnSockets::start(command);
        let transcript = server.ask(initialize()).to_string();
        Self { server, transcript }
    }

    fn call_tool(&mut self, tool: &str, arguments: Value) -> String {
        let reply = self.server.ask(call(tool, arguments));
        let text = reply["result"]["content"][0]["text"].as_str().unwrap();
        assert!(json!(text).to_string().len() < 10_000, "{text}");
        self.transcript += text;
        text.to_owned()
    }

    fn run_command(&mut self, command: &str) -> String {
        let mut result = self.call_tool("run_command", json!({ "command": command }));
        while result.contains("is still running") {
            result = self.call_tool("get_job", json!({ "job": find_number_after(&result, "job=") }));
        }
        result
    }

    fn check_command(&mut self, command: &str) -> String {
        self.call_tool("check_command", json!({ "command": command }))
    }

    /// Ignores letter case.
    #[track_caller]
    fn assert_never_received(&self, values: &[&str]) {
        for value in values {
            let line =
                self.transcript.lines().find(|line| line.to_lowercase().contains(&value.to_lowercase()));
            assert_eq!(line, None, "{value} reached the model");
        }
    }
}

#[track_caller]
fn find_number_after(text: &str, label: &str) -> u64 {
    let rest = text.split_once(label).unwrap_or_else(|| panic!("no {label:?} in {text}")).1;
    rest.split(|character: char| !character.is_ascii_digit()).next().unwrap().parse().unwrap()
}

#[track_caller]
fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in {text}");
}

/// Each password starts with `zq`, and is too short to be recognised by its text alone.
fn build_credential_table(row_count: usize) -> String {
    let to_letters = |number: usize| [676, 26, 1].map(|unit| char::from(b'a' + (number / unit % 26) as u8));
    let rows = (1..=row_count).map(|id| format!("{id},member{id},zq{}\n", String::from_iter(to_letters(id))));
    format!("id,username,password\n{}", rows.collect::<String>())
}

const LOGIN_PAGE: &str = r#"<?php
require 'config.php';
$username = $_POST['username'];
$password = $_POST['password'];
$query = "SELECT * FROM users WHERE username='$username' AND password='$password'";
$row = mysqli_fetch_assoc(mysqli_query($db, $query));
if ($row['password'] == md5($password)) {
    $_SESSION['token'] = bin2hex(random_bytes(16));
} else {
    echo "Wrong password: try again";
}
"#;

#[test]
fn a_model_reads_the_injection_and_logs_in_with_a_password_that_it_never_sees() {
    in_lab(|| {
        let lab = Fixture::approving(&["curl"]);
        lab.write("site/login.php", LOGIN_PAGE);
        let config = "<?php\n$admin_user = 'keeper';\n$admin_password = 'Tul!p 88&xyz';\n";
        lab.write("site/config.php", config);
        let site = include_str!("login_site.py");
        let mut host =
            spawn(lab.program("ip").args(["netns", "exec", "target", "python3", "-c", site, TARGET]));
        eventually("the site listens", || lab.path("listening").exists());

        let (mut model, url) = (Model::connect(lab.command(&["mcp"])), format!("http://{TARGET}:8081"));
        assert_contains(&model.run_command(&format!("curl -s {url}/login.php")), LOGIN_PAGE);
        let fetched = model.run_command(&format!("curl -s {url}/config.php"));
        assert_contains(&fetched, &config.replace("Tul!p 88&xyz", "SECRET_1"));
        assert_contains(&fetched, "New names: SECRET_1 = password, 12 characters.");
        let mut log_in = |password: &str| {
            model.run_command(&format!(
                "curl -sv -d username=keeper --data-urlencode password={password} {url}/login"
            ))
        };
        assert_contains(&log_in("guess"), "Wrong password: try again");
        assert_contains(&log_in("SECRET_1"), "Welcome, keeper");
        assert_contains(
            &model.run_command(&format!("curl -sv -G --data-urlencode q=SECRET_1 {url}/login.php")),
            "?q=SECRET_",
        );
        assert_contains(&model.run_command(&format!("curl -s {url}/login.php")), LOGIN_PAGE);
        model.assert_never_received(&["Tul!p", "Tul%21p", "xyz"]);
        host.kill().and_then(|()| host.wait()).unwrap();
    });
}

#[test]
fn no_excerpt_of_a_credential_table_shows_a_password() {
    in_lab(|| {
        let lab = Fixture::approving(&["cat", "tail", "head", "grep", "cut", "awk"]);
        lab.write("work/loot/users.csv", build_credential_table(600));
        // Only the service can open the work directory for this client.
        let served = Served::start(lab, &[]);
        let mut model = Model::connect(served.client(&["mcp"]));
        let page = model.call_tool("read_log", json!({ "filename": "loot/users.csv", "start_line": 201 }));
        assert_contains(&page, "\n201: 200,member200,SECRET_1\n");
        for (command, expected) in [
            ("tail -n 1 loot/users.csv", "\n600,member600,SECRET_"),
            ("cat loot/users.csv | tail -n 2", "\n599,member599,SECRET_"),
            ("grep -n member77, loot/users.csv", "\n78:77,member77,SECRET_"),
            ("cat -n loot/users.csv", "3\t2,member2,SECRET_"),
            ("grep -r member78, .", "users.csv:78,member78,SECRET_"),
            ("cut -d, -f3 < loot/users.csv", "\nSECRET_"),
            ("awk -F, '{print $2, $3}' loot/users.csv", "\nmember5 SECRET_"),
            ("tail -c 5 loot/users.csv", "<tool_output>\n[REDACTED]\n"),
            ("head -c 35 loot/users.csv", "id,username,password\n1,member1,[REDACTED]\n"),
        ] {
            // A new client has learned nothing from the earlier commands' input files.
            let mut model = Model::connect(served.client(&["mcp"]));
            assert_contains(&model.run_command(command), expected);
            model.assert_never_received(&["zq"]);
        }
        model.assert_never_received(&["zq"]);
    });
}

#[test]
fn a_table_keeps_its_header_when_lines_are_dropped_or_the_file_is_large() {
    in_lab(|| {
        let lab = Fixture::new(
            json!({ "shell": true, "tools": ["cat", "tail"], "auto_approve": ["shell", "cat", "tail"] }),
        );
        lab.write("work/users.csv", build_credential_table(6000));
        let filler = format!("0,{},\n", "x".repeat(1000)).repeat(9000);
        lab.write("work/large.csv", format!("id,username,password\n{filler}7,last,zqend\n"));
        let mut model = Model::connect(lab.command(&["mcp"]));
        assert_contains(&model.run_command("tail -n 1 large.csv"), "\n7,last,SECRET_1\n");

        // `dd` is not among the tools whose input files are scanned.
        let arguments =
            json!({ "command": "dd if=users.csv status=none; touch printed; read", "interactive": true });
        let job = find_number_after(&model.call_tool("run_command", arguments), "job=");
        eventually("the job has printed the table", || lab.path("work/printed").exists());
        while !model.transcript.contains("6000,member6000,") {
            model.call_tool("get_job", json!({ "job": job }));
        }
        assert_contains(&model.transcript, "came too fast to keep here");
        assert_contains(&model.transcript, "\n6000,member6000,SECRET_");

        let first_page = model.run_command("cat large.csv");
        let arguments = json!({ "job": find_number_after(&first_page, "job="), "page": find_number_after(&first_page, "page 1 of ") });
        assert_contains(&model.call_tool("get_job", arguments), "\n7,last,SECRET_1\n");
        model.assert_never_received(&["zq"]);
    });
}

#[test]
fn input_files_are_sent_only_from_inside_the_sandbox() {
    in_lab(|| {
        let lab = Fixture::approving_with(&["grep"], json!({ "work_dir": null, "shell": true }));
        lab.write("notes.txt", "inside\n");
        let served = Served::start(lab, &[]);
        std::os::unix::fs::symlink("/etc/passwd", served.lab.path("link")).unwrap();
        let list_received = |command: &str| {
            struct Files(Vec<String>);
            impl labguard_supervisor::Caller for Files {
                fn send_event(
                    &mut self,
                    event: labguard_supervisor::Event,
                    bytes: &[u8],
                ) -> std::io::Result<()> {
                    let is_file = matches!(event, labguard_supervisor::Event::InputFile { .. });
                    self.0.extend(is_file.then(|| String::from_utf8_lossy(bytes).into_owned()));
                    Ok(())
                }
            }
            let (mut files, task) = (
                Files(Vec::new()),
                labguard_policy::task::Task { sends_input_files: true, ..command.into() },
            );
            let client = labguard::client::Client::at(&served.lab.path("lab.sock"));
            client.run(&task, labguard_supervisor::ClientKind::Mcp).unwrap().follow(&mut files);
            files.0
        };
        assert_eq!(list_received("grep -e state/signing_key -e link -e /etc/passwd notes.txt"), ["inside\n"]);
        assert!(list_received("grep x notes.txt state/signing_key").is_empty());
    });
}

#[test]
fn a_filled_in_value_never_returns() {
    in_lab(|| {
        let lab = Fixture::approving(&["cat", "echo", "curl", "ping", "tr"]);
        lab.write("work/env", "DB_PASSWORD=dragon\nAPI_PASSWORD=Heron#Marsh\nPIN_PASSWORD=k7\nuser=ingrid\nOLD_PASSWORD=admin\n");
        let mut model = Model::connect(lab.command(&["mcp"]));
        model.run_command("cat env");
        for name in ["SECRET_1", "SECRET_2", "SECRET_3", "SECRET_4", "USER_1"] {
            assert_contains(
                &model.check_command(&format!("echo {name}")).replace('\'', ""),
                &format!("echo {name}"),
            );
            assert_contains(
                &model.run_command(&format!("echo it is {name} today")),
                &format!("\nit is {name} today\n"),
            );
            for command in
                ["echo x{}x", "ping -c 1 {}", "curl http://{}/", "cat {}", "echo {} | tr a-z A-Z", "{}"]
            {
                // An account's name is case-sensitive, so another case is another name.
                if name != "USER_1" || !command.contains("tr ") {
                    model.check_command(&command.replace("{}", name));
                    model.run_command(&command.replace("{}", name));
                }
            }
        }
        model.run_command("echo SECRET_1 and USER_1 > saved");
        model.assert_never_received(&["dragon", "heron", "marsh", "k7", "ingrid", "admin"]);

        lab.write("work/zero", "password=0\n");
        assert!(model.run_command("cat -n zero").starts_with("exit code 0\n"));

        // A later client still hides them, and a common word is readable where it is no password.
        lab.write("work/page", "the admin page\n");
        let mut later = Model::connect(lab.command(&["mcp"]));
        assert_contains(&later.run_command("cat saved page"), "\nSECRET_1 and USER_1\nthe admin page\n");
    });
}

#[test]
fn a_released_table_keeps_its_names_and_its_false_entries_mask_nothing() {
    in_lab(|| {
        let lab = Fixture::approving(&["cat", "echo", "smbclient"]);
        lab.run("echo").exits(0);
        let released = include_str!("../../fixtures/names-1/table");
        lab.write("state/names/0", released);
        let code = "$_GET['page'] sys.argv[1] other.password flag{w3b_fl4g} JSESSIONID f\"Authorization: {api_key} smbclient\n";
        lab.write("work/a", format!("{code}try Tulip88xyz, bob:letmein token=Fresh77abc 198.51.100.7\n"));
        let mut model = Model::connect(lab.command(&["mcp"]));
        assert_contains(
            &model.run_command("cat a"),
            &format!("{code}try SECRET_1, bob:SECRET_2 token=SECRET_11 IP_1\n"),
        );
        model.run_command("echo SECRET_1 SECRET_4 SECRET_10 USER_1 IP_1 > filled");
        assert_eq!(lab.read("work/filled"), "Tulip88xyz sys.argv[1] smbclient deploy 198.51.100.7\n");
        assert!(lab.read("state/names/0").starts_with(released));
    });
}

#[test]
fn a_search_names_only_its_results_and_other_calls_go_on() {
    in_lab(|| {
        let lab = Fixture::approving(&["cat"]);
        let format_line = |index: u32| format!("request {index} from 10.9.{}.{}\n", index / 250, index % 250);
        lab.write("work/access.log", String::from_iter((0..20_000).map(format_line)));
        let mut model = Model::connect(lab.command(&["mcp"]));
        let result =
            model.call_tool("read_log", json!({ "filename": "access.log", "search": "request 19999 " }));
        assert_contains(&result, "\n20000: request 19999 from IP_1\n");
        assert_eq!(lab.read("state/names/0").trim(), r#"["ip","10.9.79.249"]"#);

        // The search starts when the copy has ended, so a server that it blocked would answer it first.
        lab.write("work/access.log", String::from_iter((0..20_000).map(format_line)).repeat(20));
        let mut search = call("read_log", json!({ "filename": "access.log", "search": "absent" }));
        search["id"] = json!("search");
        writeln!(model.server.input, "{search}").unwrap();
        eventually("the log has been copied", || lab.log().len() == 4);
        assert_contains(&model.check_command("cat access.log"), "ALLOWED");
        assert_eq!(model.server.reply()["id"], "search");
    });
}

#[test]
fn pages_are_full_and_show_bytes_that_are_not_utf8() {
    in_lab(|| {
        let lab = Fixture::approving(&["cat"]);
        lab.write("work/latin", b"caf\xe9\n");
        lab.write("work/words", "backup\n".repeat(4600));
        let mut model = Model::connect(lab.command(&["mcp"]));
        assert_contains(&model.run_command("cat latin"), "\ncaf\\xe9\n");
        assert_contains(&model.run_command("cat words"), "page 1 of 5.");
    });
}
