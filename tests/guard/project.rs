//! The manual tells the truth about the program and its code.

use std::fs;
use std::path::{Path, PathBuf};

use crate::common::*;

#[path = "../../fuzz/targets.rs"]
mod targets;

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_under(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.exists().then_some(path)),
    }
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(project().join(path)).unwrap()
}

/// The insides of a page's code blocks in one language.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

/// Whether `text` is `pattern`, in which `...` stands for anything.
fn fits(text: &str, pattern: &str) -> bool {
    let parts: Vec<_> = pattern.trim_end().split("...").map(regex_lite::escape).collect();
    regex_lite::Regex::new(&format!("(?s)^{}$", parts.join(".*"))).unwrap().is_match(text.trim_end())
}

/// Types each `$` line of a page into a shell, in a folder whose scope is the page's first JSON block, if that is one.
fn play(page: &str) -> usize {
    let lab = Fixture::new(json!({}));
    fs::remove_file(lab.path("scope.json")).unwrap();
    blocks(page, "json")
        .iter()
        .take(1)
        .filter(|json| json.contains("lab_networks"))
        .for_each(|json| lab.write("scope.json", json));
    let path = format!("{}:/usr/bin:/bin", lab.binary().parent().unwrap().display());
    let transcript = format!("\n{}", blocks(page, "console").concat());
    let steps: Vec<_> = transcript.split("\n$ ").skip(1).collect();
    for step in &steps {
        let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
        let command = command.strip_prefix("sudo ").unwrap_or(command);
        let mut terminal =
            Terminal::start(lab.program("bash").args(["-c", &format!("{command}\ntrue")]).env("PATH", &path));
        for answer in expected.lines().filter_map(|line| line.strip_prefix(Terminal::PROMPT)) {
            terminal.answer(answer);
        }
        let screen = terminal.exits(0);
        assert!(fits(&screen, expected), "$ {command}\nprinted:\n{screen}\nbut the manual says:\n{expected}");
    }
    steps.len()
}

fn pages() -> Vec<PathBuf> {
    let all = files_under(project().join("docs"))
        .into_iter()
        .chain(["README.md", "CONTRIBUTING.md", "SECURITY.md"].map(|name| project().join(name)));
    all.filter(|page| page.extension().is_some_and(|ending| ending == "md")).collect()
}

#[test]
fn every_transcript_is_what_really_happens() {
    in_lab(|| assert!(pages().iter().map(|page| play(&read(page))).sum::<usize>() >= 20));
}

#[test]
fn every_link_and_every_test_that_the_manual_names_exists() {
    let link = regex_lite::Regex::new(r"\]\(([^)#:]+)[)#]").unwrap();
    for page in pages() {
        for found in link.captures_iter(&read(&page)) {
            assert!(page.with_file_name(&found[1]).exists(), "{} links to {}", page.display(), &found[1]);
        }
    }
    let tests: String = files_under(project().join("tests"))
        .iter()
        .filter(|file| file.extension().is_some_and(|it| it == "rs"))
        .map(read)
        .collect();
    let security = read("docs/security.md");
    let named: Vec<_> = security
        .split("## Faults")
        .nth(1)
        .unwrap()
        .split('`')
        .filter_map(|word| word.split_once("::"))
        .collect();
    assert!(named.len() > 40);
    for (_, test) in
        named.into_iter().filter(|(module, _)| module.chars().all(|c| c.is_ascii_lowercase() || c == '_'))
    {
        assert!(tests.contains(&format!("fn {test}(")), "{test}");
    }
}

#[test]
fn the_fuzz_targets_hold_on_their_inputs_and_every_prefix_of_them() {
    in_lab(replay_fuzz_inputs);
}

fn replay_fuzz_inputs() {
    type Target = fn(&[u8]);
    let all: [(&str, Target); 10] = [
        ("like_bash", targets::like_bash),
        ("screen", targets::screen),
        ("extended", targets::extended),
        ("lexer", targets::lexer),
        ("arguments", targets::arguments),
        ("verifier", targets::verifier),
        ("wire", targets::wire),
        ("redactor", targets::redactor),
        ("placeholders", targets::placeholders),
        ("web_request", targets::web_request),
    ];
    for (name, target) in all {
        let inputs: Vec<_> = files_under(project().join("fuzz/inputs").join(name))
            .iter()
            .map(|file| fs::read(file).unwrap())
            .collect();
        assert!(!inputs.is_empty(), "{name}");
        inputs.iter().for_each(|input| (0..=input.len()).for_each(|length| target(&input[..length])));
    }
}
