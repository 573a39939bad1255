//! `labguard profile`, and adding a tool with one TOML file.

use crate::common::*;
use crate::workbench::*;

const REV: &str = r#"about = "Reverses each line"
usage = "rev FILE..."
program = ["/usr/bin/rev"]
args = ["read*"]

[refuse]
-0 = "use lines"

[examples]
allow = ["rev a.txt"]
block = ["rev /etc/passwd", "rev -0"]
"#;

fn with_rev(profile: impl AsRef<[u8]>) -> Fixture {
    let lab = Fixture::approving(&["rev"]);
    std::fs::remove_file(lab.path("profiles/python3.toml")).unwrap();
    lab.write("profiles/rev.toml", profile);
    lab.write("work/a.txt", "stressed\n");
    lab
}

#[test]
fn every_built_in_profile_holds_its_examples_and_is_documented() {
    let lab = with_rev(REV);
    std::fs::remove_file(lab.path("scope.json")).unwrap();
    let results = lab.labguard(&["profile", "test", "--json"]).exits(0).json();
    assert_eq!(results.as_array().unwrap().len(), 84);
    for result in results.as_array().unwrap() {
        assert!(result["examples"].as_u64() >= Some(4) && result["failures"] == json!([]), "{result}");
        has_all(
            include_str!("../../docs/profiles.md"),
            &[&format!("`{}`", result["tool"].as_str().unwrap())],
        );
    }
}

#[test]
fn the_documented_profiles_hold() {
    let mut blocks = include_str!("../../docs/profiles.md").split("```toml\n").skip(1);
    let lab = with_rev(REV);
    for name in ["finger.toml", "nmap.toml"] {
        lab.write(name, blocks.next().unwrap().split("```").next().unwrap());
        lab.labguard(&["profile", "test", name]).exits(0).says("examples hold");
    }
}

#[test]
fn one_file_adds_a_tool_however_it_was_saved() {
    let windows = format!("\u{feff}{}", REV.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [REV.as_bytes(), windows.as_bytes(), &utf16] {
        let lab = with_rev(bytes);
        assert_eq!(confined(&lab, "rev a.txt").stdout, "desserts\n");
        lab.run("rev -0")
            .exits(2)
            .says("option -0 is not allowed: use lines")
            .says("Allowed form: rev FILE...");
        for name in ["rev", "profiles/rev.toml"] {
            lab.labguard(&["profile", "test", name]).exits(0).says("rev: all 3 examples hold");
        }
        assert_eq!(lab.labguard(&["profile", "show", "rev"]).exits(0).stdout, REV);
    }
}

#[test]
fn list_and_show_cover_built_in_and_own_profiles() {
    let lab = with_rev(REV);
    lab.labguard(&["profile", "list"]).exits(0).says("Reverses each line (your own)");
    let rows = lab.labguard(&["profile", "list", "--json"]).exits(0).json();
    let row = |tool: &str| rows.as_array().unwrap().iter().find(|row| row["tool"] == tool).unwrap().clone();
    assert!(
        row("rev")["in_scope"] == true && row("nmap")["in_scope"] == false && row("nmap")["network"] == "raw"
    );
    assert_eq!(
        lab.labguard(&["profile", "show", "nmap"]).exits(0).stdout,
        include_str!("../../profiles/nmap.toml")
    );
    lab.labguard(&["profile", "show", "nmpa"]).exits(5).says("did you mean nmap?");
}

#[test]
fn an_own_profile_replaces_the_built_in_one() {
    let lab = every_tool();
    lab.write("profiles/wc.toml", "program = ['/usr/bin/wc']\nflags = ['-l']\nargs = ['read']");
    check(&lab, "wc -l small.txt").exits(0);
    check(&lab, "wc -c small.txt").exits(2);
}

#[test]
fn an_own_profile_extends_a_built_in_one() {
    let lab = every_tool();
    lab.write("profiles/tail.toml", "extends = 'tail'\nflags = ['--retry']\nrefuse.-c = 'count lines'");
    assert_eq!(confined(&lab, "tail --retry -n 1 small.txt").stdout, "www\n");
    check(&lab, "tail --bytes 1 small.txt").exits(0);
    check(&lab, "tail -c 1 small.txt").exits(2).says("-c is not allowed: count lines");
    check(&lab, "tail -f small.txt").exits(2).says("it would never end");

    lab.write("profiles/gobuster.toml", "extends = 'gobuster'\nsubcommands.dir.flags = ['--force']");
    check(&lab, "gobuster dir --force -f -u T -w small.txt").exits(0);
    check(&lab, "gobuster vhost --force -u T -w small.txt").exits(2);
    lab.write("profiles/tail.toml", "extends = 'file-tol'");
    check(&lab, "tail")
        .exits(5)
        .says("tail.toml: extends: file-tol is not a built-in profile; did you mean file-tool?");
    lab.labguard(&["profile", "show", "file-tool"]).exits(0).says("end_of_options");
}

#[test]
fn a_wrong_example_or_none_fails_the_test() {
    let tested = |profile: &str| with_rev(profile).labguard(&["profile", "test", "rev"]).exits(1);
    tested(&REV.replace("read*", "text*")).says("FAILED: 'rev /etc/passwd' is allowed");
    tested(&REV.replace("read*", "host")).says("FAILED: 'rev a.txt' is blocked");
    tested(&REV.replace("rev -0", "rve -0")).says("does not start with rev");
    tested("program = ['/usr/bin/rev']").says("nothing proved");
}

#[test]
fn a_broken_profile_is_named_with_its_line_and_key_and_runs_nothing() {
    for (good, bad, message) in [
        ("args =", "arg =", "line 4: arg: unknown name `arg`; did you mean args?"),
        ("read*", "raed*", "line 4: args: unknown type \"raed\"; did you mean read?"),
        ("[\"read*\"]", "\"read*\"", "line 4: args: invalid type"),
        (
            "\"read*\"",
            "{ type = 'read', sufix = 'x' }",
            "line 4: args: unknown name `sufix`; did you mean suffix?",
        ),
        ("usage = \"rev FILE...\"", "network = 'all'", "line 2: network: unknown variant"),
        ("usage =", "about =", "line 2: about: duplicate key"),
        ("use lines\"", "use lines", "line 7: -0: "),
        ("usage = \"rev FILE...\"", "timeout_seconds = 0", "timeout_seconds: 0 would end the tool"),
        ("/usr/bin/rev", "rev", "program: rev is not the absolute path"),
    ] {
        let broken = REV.replace(good, bad);
        for text in [broken.replace('\n', "\r\n"), broken] {
            let lab = with_rev(text);
            for args in [&["profile", "test", "rev"][..], &["run", "rev a.txt"]] {
                lab.labguard(args)
                    .exits(5)
                    .says(&format!("profiles/rev.toml: {message}"))
                    .never_says("desserts");
            }
        }
    }
}

#[test]
fn a_rule_that_could_never_apply_fails_the_test() {
    for (line, message) in [
        (
            "ports.udp_when = '--udb'\nflags = ['--udp']",
            "ports: --udb is not in flags, options or attached; did you mean --udp?",
        ),
        ("require = ['-x']", "require: -x is not in"),
        ("flags = ['-0']", "-0 is listed twice"),
        ("options.-x = 'match:('", "-x: the pattern ( is broken"),
    ] {
        with_rev(format!("{line}\n{REV}")).labguard(&["profile", "test", "rev"]).exits(5).says(message);
    }
}

#[test]
fn a_broken_pattern_lets_nothing_through_as_the_next_choice() {
    let lab =
        with_rev(format!("options.-x = {{ any = [{{ type = 'read', prefix = '(@' }}, 'text'] }}\n{REV}"));
    check(&lab, "rev -x @/etc/passwd").exits(2).says("is broken");
}

#[test]
fn show_makes_a_copy_to_edit() {
    let lab = every_tool();
    Ran::of(lab.program("sh").args(["-c", r#""$0" profile show nmap > profiles/nmap.toml"#, LABGUARD]))
        .exits(0);
    assert_eq!(lab.read("profiles/nmap.toml"), include_str!("../../profiles/nmap.toml"));
    check(&lab, "nmap T").exits(0);
}

#[test]
fn a_profile_whose_name_ends_in_capitals_is_not_passed_over() {
    let lab = every_tool();
    lab.write("profiles/wc.TOML", REV);
    for args in [&["profile", "test", "profiles/wc.TOML"][..], &["profile", "list"], &["check", "wc"]] {
        lab.labguard(args).exits(5).says("rename it to wc.toml");
    }
}
