//! `labguard log --csv`

use crate::common::*;
use crate::workshop::*;

/// As Python reads it, which is how Ghostwriter does.
fn rows(lab: &Fixture, filters: &[&str]) -> Vec<Value> {
    let csv = lab.labguard(&[&["log", "--csv"], filters].concat()).exits(0).stdout;
    assert!(csv.starts_with(
        "entry_identifier,start_date,end_date,source_ip,dest_ip,tool,user_context,command,description,output,comments,operator_name,tags\r\n"
    ));
    let code = "import csv, json, sys, datetime\nrows = list(csv.DictReader(sys.stdin, strict=True))\n\
        [datetime.datetime.fromisoformat(row[key]) for row in rows for key in ('start_date', 'end_date')]\nprint(json.dumps(rows))";
    serde_json::from_value(Ran::with_input(lab.program("python3").args(["-c", code]), &csv).exits(0).json())
        .unwrap()
}

#[test]
fn each_action_is_a_row_with_no_secret_and_no_formula() {
    in_lab(|| {
        let lab = scripted(json!({}));
        lab.write("work/formula", " =HYPERLINK(\"x\"),\"a\"\r\nb\n");
        lab.write("work/config", format!("password=Tr0ub4dor-horse\n{}", "long line\n".repeat(50_000)));
        lab.run("echo Tr0ub4dor-horse; curl -s 192.168.56.$((101))").exits(0);
        lab.run("cat formula").exits(0);
        lab.run("cat config").exits(0);
        lab.run("@SUM").exits(3);
        lab.run(&format!("ping -c 1 {OUTSIDE}")).exits(2);

        let all = rows(&lab, &[]);
        assert!(all.len() == 5 && !json!(all).to_string().contains("Tr0ub4dor"));
        let first =
            ["source_ip", "dest_ip", "operator_name", "tags"].map(|key| all[0][key].as_str().unwrap());
        assert_eq!(first, ["192.168.56.1", TARGET, "root", "labguard,succeeded,unchecked"]);
        assert_eq!(all[1]["output"], "' =HYPERLINK(\"x\"),\"a\"\nb\n");
        assert_eq!((&all[1]["tool"], &all[1]["dest_ip"]), (&json!("cat"), &json!("")));
        assert!(all[2]["comments"].as_str().unwrap().contains("shortened"));
        assert_eq!(all[3]["command"], "'@SUM");
        assert_eq!(rows(&lab, &["--status", "blocked"]), all[4..]);
        assert_ne!(rows(&with_history(), &[])[0]["entry_identifier"], all[0]["entry_identifier"]);
    });
}

/// Asserts that neither the CSV nor the report has any of `secrets`, and returns both.
#[track_caller]
fn export_without(lab: &Fixture, secrets: &[&str]) -> (Vec<Value>, String) {
    lab.labguard(&["report"]).exits(0);
    let (rows, report) = (rows(lab, &[]), lab.read("report.html"));
    for secret in secrets {
        assert!(
            !json!(rows).to_string().contains(secret) && !report.contains(secret),
            "{secret} in {rows:#?}"
        );
    }
    (rows, report)
}

#[test]
fn a_weak_password_is_masked_wherever_it_is_used_as_one() {
    in_lab(|| {
        let lab = scripted(json!({}));
        lab.write("work/env", "A_PASSWORD=letmein\nB_PASSWORD=admin\nC_PASSWORD=nmap\nD_PASSWORD=fox\n");
        let cases = [
            ("true -su bob:letmein //h/s letmein -U bob", "true -su bob:[REDACTED] //h/s [REDACTED] -U bob"),
            ("true -l admin -p admin /admin bob%admin", "true -l admin -p [REDACTED] /admin bob%[REDACTED]"),
            ("true -pfox /srv/fox firefox", "true -p[REDACTED] /srv/fox firefox"),
            ("true nmap bob:nmap", "true nmap bob:[REDACTED]"),
        ];
        cases.iter().for_each(|(command, _)| drop(lab.run(command).exits(0)));
        lab.run("nmap --version");
        lab.run("cat env").exits(0);
        let (rows, _) = export_without(&lab, &["letmein"]);
        for (row, (_, expected)) in rows.iter().zip(cases) {
            assert_eq!(row["command"], expected);
        }
        assert_eq!(rows[cases.len()]["tool"], "nmap");
    });
}

#[test]
fn a_password_stays_masked_once_the_output_that_showed_it_is_gone() {
    in_lab(|| {
        both_ways(|workshop| {
            let lab = workshop.lab();
            lab.write("work/deleted", "password=Tulip88xyz\nid,pass\n1,letmein\n");
            let action = &workshop.run("cat deleted")["action"];
            std::fs::remove_file(lab.path(&format!("state/outputs/{action}.stdout"))).unwrap();
            workshop.run("echo Tulip88xyz letmein");
            assert_eq!(
                export_without(lab, &["Tulip88xyz", "letmein"]).0[1]["output"],
                "[REDACTED] [REDACTED]\n"
            );
        });

        // An archive that an earlier release wrote has no table of names beside it.
        let lab = scripted(json!({}));
        lab.write("work/archived", "password=Heron77abc\n");
        lab.run("cat archived; true --password dragon").exits(0);
        std::fs::remove_dir_all(lab.path("state/names")).unwrap();
        lab.labguard(&["log", "new"]).exits(0);
        lab.run("echo Heron77abc dragon").exits(0);
        assert_eq!(export_without(&lab, &["Heron77abc", "dragon"]).0[0]["output"], "[REDACTED] [REDACTED]\n");
    });
}

#[test]
fn the_tools_of_a_pretty_printed_scope_are_not_masked() {
    in_lab(|| {
        let lab = Fixture::approving(&["ping", "pwd", "sha256sum", "smbclient", "wc"]);
        lab.run("pwd").exits(0);
        lab.write("state/names/0", include_str!("../fixtures/names-1/table"));
        assert!(export_without(&lab, &["REDACTED"]).1.contains("smbclient"));
    });
}
