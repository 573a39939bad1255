//! No value becomes an option or a response file, under a built-in profile or an operator's.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use labguard_display as display;
use labguard_policy::{Policy, ProfileSource};
use labguard_supervisor::HostEnvironment;
use regex_lite::Regex;

use crate::common::*;
use crate::workbench::*;

/// An option that no tool has. The work file `response` holds it too.
const UNKNOWN_OPTION: &str = "--zq";
/// The third starts with two en dashes.
const PROBES: [&str; 4] = [UNKNOWN_OPTION, "@response", "\u{2013}\u{2013}zq", "--version"];
/// How tools report an unknown option, or an option that lost its value.
const PARSE_ERROR: &str = r"(?ix)
    (unrecognized | invalid | unknown | illegal | bad | no\ such) \ (option | cipher: | flag | predicate | variable | token | arguments)
        [^\n]* (zq | '-' | -\ - | z\b)
    | zq:\ (is\ )?unknown | not\ defined:\ -+zq | expected\ (at\ least\ )?(one|\d)\ argument | requires\ an\ argument | usage:\ awk";
/// These retry for seconds when the network is down. With these options they stop soon after parsing.
const EARLY_EXITS: [(&str, [&str; 2]); 3] =
    [("hydra", ["-C", "/missing"]), ("onesixtyone", ["-c", "/missing"]), ("nbtscan", ["-t", "1"])];
/// These take half a second to start, and parse all options before they use any, so they get all in one run.
const SLOW_TOOLS: [&str; 3] = ["smbmap", "sqlmap", "whatweb"];

fn create_lab() -> (Fixture, Policy) {
    let lab = every_tool_with(json!({ "lab_networks": ["192.168.56.0/24", "fd56::/64"] }));
    ["a.txt", "b.txt", "notes/c.txt"].iter().for_each(|name| lab.write(&format!("work/{name}"), TARGET));
    lab.write("work/response", UNKNOWN_OPTION);
    let policy = Policy::load(&lab.path("scope.json")).unwrap();
    (lab, policy)
}

/// The canonical argv, if `argv` is allowed.
fn canonicalize(policy: &Policy, argv: &[String]) -> Option<Vec<String>> {
    let allowed = policy.check(&display::quote_words(argv), &HostEnvironment::new(policy)).unwrap().ok()?;
    Some(allowed.elements()[0].argv.clone())
}

/// One subcommand of a profile, or the whole profile if it has none.
struct Grammar {
    /// The tool's name and subcommand.
    head: Vec<String>,
    /// The rest of each allowed example.
    examples: Vec<Vec<String>>,
    /// Each spelling of an option that takes values, with their count.
    options: Vec<(String, usize)>,
}

impl Grammar {
    fn list_all(source: &ProfileSource) -> Vec<Self> {
        let parse = |(subcommand, table): (Option<String>, toml::Table)| {
            let head: Vec<_> = [source.tool.clone()].into_iter().chain(subcommand).collect();
            let examples = table["examples"]["allow"].as_array().unwrap().iter();
            let examples = examples
                .filter_map(|text| Some(shlex::split(text.as_str()?)?.strip_prefix(&head[..])?.to_vec()));
            let groups = table.get("options").and_then(toml::Value::as_table).into_iter().flatten();
            let options = groups.flat_map(|(group, types)| {
                group.split(' ').map(|name| (name.to_owned(), types.as_array().map_or(1, Vec::len)))
            });
            Self { examples: examples.chain([Vec::new()]).collect(), options: options.collect(), head }
        };
        source.get_tables().unwrap().into_iter().map(parse).collect()
    }

    /// Every way to give `probe` to one option: in each position, after `=`, and attached.
    fn spell_option_values(&self, probe: &str) -> Vec<Vec<String>> {
        let spell = |(name, count): &(String, usize)| {
            let separate = (0..*count).map(|probe_index| {
                let values = (0..*count).map(|index| if index == probe_index { probe } else { "a.txt" });
                [name.as_str()].into_iter().chain(values).map(str::to_owned).collect()
            });
            Vec::from_iter(separate.chain([vec![format!("{name}={probe}")], vec![format!("{name}{probe}")]]))
        };
        self.options.iter().flat_map(spell).collect()
    }

    /// The first example that is still allowed with `words` before it.
    fn insert_into_example(&self, policy: &Policy, words: &[String]) -> Option<Vec<String>> {
        let mut commands = self.examples.iter().map(|example| [&self.head[..], words, example].concat());
        commands.find(|argv| canonicalize(policy, argv).is_some())
    }

    /// The first example with `probe` after it, and in the place of each of its words, also after `--`.
    fn spell_operands(&self, probe: &str) -> Vec<Vec<String>> {
        let example = &self.examples[0];
        let replacements = [vec![probe.to_owned()], vec!["--".to_owned(), probe.to_owned()]];
        let splice = |(index, words): (usize, &Vec<String>)| {
            [&self.head[..], &example[..index], words, example.get(index + 1..).unwrap_or_default()].concat()
        };
        (0..=example.len())
            .flat_map(|index| replacements.iter().map(move |words| (index, words)))
            .map(splice)
            .collect()
    }
}

#[test]
fn the_canonical_form_has_the_same_verdict_whatever_the_value() {
    let (_lab, policy) = create_lab();
    let get_verdict = |text: &str| {
        policy.check(text, &HostEnvironment::new(&policy)).unwrap().map(|allowed| {
            let step = &allowed.elements()[0];
            (allowed.text(), step.changes_lab, step.fixed_arguments.clone(), step.services.clone())
        })
    };
    let mut allowed_count = 0;
    for grammar in ProfileSource::list_all(None).unwrap().iter().flat_map(Grammar::list_all) {
        for probe in ["--csv=out.csv", "-", "--", "-5", "@response", "\u{2013}x", "", "=", "-x\n-y"] {
            let with_options = grammar.spell_option_values(probe).into_iter();
            let with_options =
                with_options.map(|words| [&grammar.head[..], &words, &grammar.examples[0]].concat());
            for argv in with_options.chain(grammar.spell_operands(probe)) {
                if let Ok(first) = get_verdict(&display::quote_words(&argv)) {
                    allowed_count += 1;
                    assert_eq!(get_verdict(&first.0).as_ref(), Ok(&first), "{argv:?}");
                }
            }
        }
    }
    assert!(allowed_count > 5000, "only {allowed_count} commands were allowed");
}

/// The output of the real tool, in a network namespace where every connection fails at once.
fn run_offline(lab: &Fixture, source: &ProfileSource, arguments: &[String]) -> String {
    let profile = source.parse().unwrap();
    let mut command = Command::new("unshare");
    command.args(["--net", "setsid"]).arg(profile.find_installed_program().unwrap());
    let early_exit = EARLY_EXITS.iter().filter(|(tool, _)| *tool == source.tool).flat_map(|(_, words)| words);
    command.args(early_exit).args(arguments);
    command.current_dir(lab.path("work")).env("HOME", lab.path("outside")).env("LC_ALL", "C.UTF-8");
    let output = Ran::of(command.envs(&profile.env).stdin(Stdio::null()));
    output.stderr + &output.stdout
}

/// The allowed canonical commands that pass `probe` on, other than as the end of a path.
fn list_probe_commands(policy: &Policy, grammar: &Grammar, probe: &str) -> BTreeSet<Vec<String>> {
    let passes_probe = |argv: &Vec<String>| {
        argv.iter().any(|word| word.strip_suffix(probe).is_some_and(|start| !start.ends_with('/')))
    };
    let spellings = grammar.spell_option_values(probe).into_iter().filter(|words| words.len() > 1);
    let is_passed = |words: &Vec<String>| {
        let argv = grammar.insert_into_example(policy, words);
        argv.and_then(|argv| canonicalize(policy, &argv)).is_some_and(|argv| passes_probe(&argv))
    };
    let mut spellings: Vec<_> = spellings.filter(is_passed).collect();
    if SLOW_TOOLS.contains(&grammar.head[0].as_str()) {
        // smbmap takes only one of -r and -R.
        spellings = vec![spellings.into_iter().filter(|words| words[0] != "-R").flatten().collect()];
    }
    let with_options = spellings.iter().filter_map(|words| grammar.insert_into_example(policy, words));
    // In the place of an operand, many profiles allow it as the option that it is.
    let with_operands = grammar.spell_operands(probe).into_iter().filter(|_| probe != "--version");
    with_options
        .chain(with_operands)
        .filter_map(|argv| canonicalize(policy, &argv))
        .filter(passes_probe)
        .collect()
}

#[test]
fn the_real_tool_reads_each_value_as_a_value() {
    in_lab(|| {
        let (lab, policy) = create_lab();
        let parse_error = Regex::new(PARSE_ERROR).unwrap();
        let (mut misread, mut run_count) = (Vec::new(), 0);
        for source in ProfileSource::list_all(None).unwrap() {
            for grammar in Grammar::list_all(&source) {
                let run = |arguments: &[String]| run_offline(&lab, &source, arguments);
                let (subcommand, example) = (&grammar.head[1..], &grammar.examples[0][..]);
                for probe in PROBES {
                    let commands = list_probe_commands(&policy, &grammar, probe);
                    if commands.is_empty() {
                        continue;
                    }
                    // The controls: what the tool prints when it does read the probe as an option.
                    let option = &[probe.to_owned()][..];
                    // sqlmap adds the time of day to it.
                    let remove_digits = |text: &str| text.replace(|it: char| it.is_ascii_digit(), "");
                    let version_page = canonicalize(&policy, &[&grammar.head, option].concat())
                        .filter(|_| probe == "--version")
                        .map(|argv| remove_digits(&run(&argv[1..])));
                    if probe == UNKNOWN_OPTION && !["echo", "printf"].contains(&source.tool.as_str()) {
                        let orders = [[subcommand, option, example], [subcommand, example, option]];
                        let is_detected =
                            orders.iter().any(|words| parse_error.is_match(&run(&words.concat())));
                        assert!(is_detected, "PARSE_ERROR misses how {:?} rejects an option", grammar.head);
                    }
                    for argv in commands {
                        run_count += 1;
                        let output = run(&argv[1..]);
                        if parse_error.is_match(&output) || Some(remove_digits(&output)) == version_page {
                            misread.push(format!("{}: {output:.200}", display::quote_words(&argv)));
                        }
                    }
                }
            }
        }
        assert!(misread.is_empty(), "{}", misread.join("\n"));
        assert!(run_count > 1000, "only {run_count} commands ran");
    });
}

#[test]
fn a_value_that_starts_with_a_dash_reaches_the_tool_as_a_value() {
    let lab = every_tool();
    for (command, expected) in [
        ("sqlmap -u T --data --shell", " --data=--shell"),
        ("sqlmap -u T --skip a --skip '\u{2013}\u{2013}eval=1'", " '--skip=\u{2013}\u{2013}eval=1'"),
        ("smbmap -H T -r=--csv=out.csv", " -r=--csv=out.csv"),
        ("smbmap -H T -p -secret", " -p=-secret"),
        ("sshpass -p -secret ssh T id", "sshpass -p-secret ssh"),
        ("grep -e -x small.txt", "grep -e -x small.txt"),
        ("tail -n -5 small.txt", "tail -n -5 small.txt"),
        ("strings @small.txt", "strings ./@small.txt"),
        ("grep @example.org small.txt", "grep @example.org small.txt"),
    ] {
        check(&lab, command).exits(0).says(expected);
    }
    for (command, reason) in [
        ("smbmap -H T --upload small.txt --csv=x", "could read the value --csv=x as an option"),
        ("smbclient -N -c 'ls !#:+' //T/public ';del a'", "no argument may contain '!#:+'"),
        ("scp -O 'T:a;id' .", "without shell symbols"),
    ] {
        check(&lab, &command.replace("'T:", "'web.lab:")).exits(2).says(reason);
    }
    lab.write("work/(", "");
    check(&lab, "find *").exits(2).says("could read the operand '(' as part of an option");
}

#[test]
fn sqlmap_does_not_run_python_from_its_input() {
    in_lab(|| {
        let lab = every_tool_with_changes();
        lab.write("work/line.txt", "--eval 'print(6 * 7070)'\n");
        let command = "sqlmap -u T --data --shell --skip-waf --technique U --dbms sqlite < line.txt";
        unconfined(&lab, &format!("{} --batch; true", command)).says("42420");
        lab.run(&aimed(command)).says("testing connection").never_says("42420");
    });
}

#[test]
fn an_operators_profile_is_safe_without_saying_how_its_tool_parses() {
    const PARSER: &str = "import argparse; p = argparse.ArgumentParser(fromfile_prefix_chars='@'); \
        p.add_argument('-d', '--data'); p.add_argument('-r', nargs='?'); p.add_argument('--evil', action='store_true'); \
        p.add_argument('rest', nargs='*'); print(p.parse_args())";
    let lab = Fixture::approving(&["tool"]);
    lab.write("work/response", "x\n--evil\n");
    let write_profile = |keys: &str| {
        let options = "options = { '-d --data' = 'text', -r = { type = 'text', repeat = '?' } }";
        let start =
            format!("program = ['/usr/bin/python3']\nprepend = ['-c', \"{PARSER}\"]\nargs = ['text*']");
        lab.write("profiles/tool.toml", format!("{start}\n{options}\n{keys}"));
    };
    write_profile("");
    for (arguments, expected) in [
        ("--data --evil", "data='--evil', r=None, evil=False"),
        ("-d -x", "data='-x'"),
        ("-r--evil", "r='--evil', evil=False"),
        ("-d @response", "data='@response', r=None, evil=False"),
        ("operand -r", "r=None, evil=False, rest=['operand']"),
    ] {
        prints(&lab, &format!("tool {arguments}"), &[expected]);
    }
    check(&lab, "tool @response").exits(2).says("does not set response_files = false");
    write_profile("syntax = 'words'");
    for arguments in ["--data --evil", "-r=--evil"] {
        check(&lab, &format!("tool {arguments}")).exits(2).says("dash_values");
    }
    // A profile without options passes on every word, unless it names a file that exists.
    lab.write("profiles/tool.toml", "program = ['/usr/bin/strings']\nargs = ['text*']");
    check(&lab, "tool @web.lab").exits(0);
    check(&lab, "tool @response").exits(2);
    // The control: a profile that misdescribes the parser lets the file's option through.
    write_profile("response_files = false");
    prints(&lab, "tool -d @response", &["evil=True"]);
}
