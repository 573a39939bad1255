//! The real tool knows each option that a profile allows, and agrees on whether a value follows it.
//! If they disagreed, a word checked as one thing would be read as another.

use std::process::Command;

use labguard_policy::ProfileSource;
use toml::{Table, Value};

use crate::common::*;
use crate::workbench::*;

/// An option that no tool has.
const UNKNOWN: &str = "--zz";
/// In Kali's versions but not in Debian 12's.
const NEWER: &[(&str, &str)] = &[
    ("ffuf", "-json -noninteractive -or -http2 -mt -ft -rate -ach -raw -mmode -fmode"),
    ("gobuster", "--check-cname --exclude-statuscodes --exclude-status"),
    ("smbmap", "--no-banner --no-color --no-update --no-pass"),
];
/// Their manuals are read instead, since they are slow to start, or answer every mistake alike.
const BY_HELP_PAGE: &[(&str, &str)] = &[("sqlmap", "-hh --batch"), ("smbmap", "-h"), ("redis-cli", "--help")];
/// These work, but that page leaves them out or cuts them short.
const NOT_ON_HELP_PAGE: &str = "--ignore-stdin --header --user-agent";
/// These end the tool before it looks at the next word.
const ENDS_AT_ONCE: [&str; 2] = ["--version", "--help"];

struct Tool {
    name: String,
    /// The program and what must come before the options.
    start: Vec<String>,
    folder: tempfile::TempDir,
}

impl Tool {
    fn says(&self, words: &[&str]) -> String {
        let mut command = Command::new("setsid");
        command.args(&self.start).args(words).stdin(std::process::Stdio::null());
        let ran =
            Ran::of(command.current_dir(&self.folder).env("HOME", self.folder.path()).env("LC_ALL", "C"));
        ran.stderr + &ran.stdout
    }

    /// The first line that rejects an option.
    fn rejection(&self, words: &[&str]) -> Option<String> {
        let signs = [
            "unrecognized",
            "invalid option",
            "unknown",
            "bad option",
            "not defined",
            "not supported",
            "illegal",
        ];
        let said = self.says(words).to_lowercase();
        let line = said.lines().find(|line| signs.iter().any(|sign| line.contains(sign)))?;
        // traceroute counts the words, and names the option between quotes of its own.
        line.split(" (argc").next().map(str::to_owned)
    }

    /// `control` is how the tool rejects [`UNKNOWN`] by itself.
    fn knows_flag(&self, flag: &str, control: &Option<String>) -> bool {
        match self.name.as_str() {
            // It answers every mistake with its help page.
            "sslscan" => !self.says(&[flag, "--version"]).contains("Command:"),
            // It takes an unknown word for a hash's name, and reads its input before it looks that up.
            "openssl" if self.start[1] == "x509" => {
                ["-md5", "-sha1", "-sha256"].contains(&flag)
                    || self.says(&["-help"]).contains(&format!(" {flag} "))
            }
            "xxd" => !self.says(&[flag]).contains("Usage"),
            "john" => !self.says(&[flag, "/dev/null"]).contains("Unknown option"),
            _ => control.is_some() && self.rejection(&[flag, UNKNOWN]) == *control,
        }
    }

    fn wants_value_after(&self, option: &str) -> bool {
        let signs = [
            "requires an argument",
            "requires parameter",
            "needs an argument",
            "needs a value",
            "missing argument",
            "invalid argument",
            " takes ",
        ];
        match self.name.as_str() {
            // It calls an option without its value invalid.
            "dig" => self.rejection(&[option]).is_some() && self.rejection(&[option, "1", "-v"]).is_none(),
            "xxd" => self.says(&[option]).contains("Usage") && !self.says(&[option, "1"]).contains("Usage"),
            // They pass over a missing value, so see whether the next word is taken for one.
            "smbclient" | "rpcclient" => {
                let said = self.says(&[option, "--version"]);
                !said.starts_with("Version") && !said.contains("unknown option")
            }
            _ => {
                let said = self.says(&[option]);
                signs.iter().any(|sign| said.contains(sign))
            }
        }
    }

    /// The spellings in `flags` and `options` on which the tool and the profile disagree.
    fn disagreements(&self, grammar: &Table) -> Vec<String> {
        let keys = |key: &str| grammar.get(key).and_then(Value::as_table).into_iter().flat_map(Table::keys);
        let newer = NEWER.iter().filter(|(tool, _)| *tool == self.name).flat_map(|(_, new)| new.split(' '));
        let never_sent: Vec<_> = newer.chain(keys("sent_as").flat_map(|group| group.split(' '))).collect();
        let flags = grammar.get("flags").and_then(Value::as_array).into_iter().flatten();
        let flags = flags
            .filter_map(Value::as_str)
            .filter(|group| !ENDS_AT_ONCE.iter().any(|end| group.contains(end)));
        let flags = flags.flat_map(|group| group.split(' ')).filter(|word| !never_sent.contains(word));
        let options =
            keys("options").flat_map(|group| group.split(' ')).filter(|word| !never_sent.contains(word));
        let wrong: Vec<_> = match BY_HELP_PAGE.iter().find(|(tool, _)| *tool == self.name) {
            Some((_, question)) => {
                let page = self.says(&question.split(' ').collect::<Vec<_>>());
                let page = format!("{page} {NOT_ON_HELP_PAGE}");
                let words: Vec<_> = page.split(|c: char| c.is_whitespace() || "=,[]|/".contains(c)).collect();
                flags.chain(options).filter(|option| !words.contains(option)).collect()
            }
            None => {
                let control = std::cell::LazyCell::new(|| self.rejection(&[UNKNOWN]));
                let flags = flags.filter(|flag| !self.knows_flag(flag, &control));
                flags.chain(options.filter(|option| !self.wants_value_after(option))).collect()
            }
        };
        wrong.iter().map(|word| format!("{} {word}", self.start.join(" "))).collect()
    }
}

#[test]
fn the_real_tools_read_each_option_as_the_profiles_do() {
    in_lab(|| {
        let mut wrong = Vec::new();
        for source in ProfileSource::list_all(None).unwrap() {
            let parsed = source.parse().unwrap();
            let program =
                parsed.find_installed_program().unwrap_or_else(|| panic!("install {}", source.tool));
            for (subcommand, grammar) in source.get_tables().unwrap() {
                // Nothing listens there, and dirb looks at its options only after a URL.
                let url = (source.tool == "dirb").then(|| "http://192.168.56.101:81/".to_owned());
                let start = [program.to_str().unwrap().to_owned()].into_iter().chain(subcommand).chain(url);
                let folder = tempfile::tempdir().unwrap();
                let tool = Tool { name: source.tool.clone(), start: start.collect(), folder };
                wrong.extend(tool.disagreements(&grammar));
            }
        }
        assert_eq!(wrong, [""; 0]);
    });
}

#[test]
fn every_tool_may_be_asked_for_its_help_and_version() {
    let lab = every_tool();
    for source in ProfileSource::list_all(None).unwrap() {
        for question in ["--help", "--version"] {
            check(&lab, &format!("{} {question}", source.tool)).exits(0);
        }
    }
    in_lab(|| {
        for (command, text) in
            [("ssh --version", "OpenSSH"), ("dig --help", "Usage"), ("gobuster dir --help", "--url")]
        {
            confined(&lab, command).says(text);
        }
    });
}
