//! Properties of the lexer and of the argument checks, over generated commands.

use std::net::Ipv4Addr;

use labguard_display as display;
use labguard_policy::command::parse;
use labguard_policy::{Policy, ProfileSource};
use labguard_supervisor::HostEnvironment;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::common::*;
use crate::workbench::*;

/// The same cases on every run.
fn for_all<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(56), failure_persistence: None, ..Config::default() };
    let ran = TestRunner::new(config).run(&strategy, |value| {
        test(value);
        Ok(())
    });
    ran.unwrap();
}

/// Counts the cases that got as far as the assertion, so that a property cannot hold by never applying.
#[derive(Default)]
struct Tally(std::cell::Cell<u32>);

impl Tally {
    fn add(&self) {
        self.0.set(self.0.get() + 1);
    }

    #[track_caller]
    fn at_least(&self, count: u32) {
        assert!(self.0.get() >= count, "only {} cases applied", self.0.get());
    }
}

fn words_of(text: &str) -> Option<Vec<String>> {
    let stages = parse(text, false).ok()?;
    Some(stages[0].words.iter().map(|word| word.text.clone()).collect())
}

#[test]
fn shown_text_parses_back_to_the_argv() {
    let word = prop_oneof![r#"[a-c2 '"\\$|>&;#*\n\r\t]{0,8}"#, r"[^\x00]{0,6}", " {7,17}"];
    let oracle = Tally::default();
    for_all(2000, prop::collection::vec(word, 1..5), |argv| {
        let shown = display::quote_words(&argv);
        assert!(!shown.chars().any(display::is_invisible), "{shown:?}");
        assert_eq!(words_of(&shown).as_ref(), Some(&argv));
        // shlex does not know $'...'.
        if !shown.contains("$'") {
            oracle.add();
            assert_eq!(shlex::split(&shown), Some(argv));
        }
    });
    oracle.at_least(50);
}

#[test]
fn the_lexer_splits_words_as_shlex_does() {
    let accepted = Tally::default();
    for_all(5000, r#"[ab é\t'"\\#*=|;-]{0,12}"#, |text| {
        if let Some(words) = words_of(&text) {
            accepted.add();
            assert_eq!(shlex::split(&text), Some(words));
        }
    });
    accepted.at_least(500);
    for_all(3000, r#"[ -~\n\r\x00é]{0,24}|\$'(\\[xuU]?[0-9a-f]{0,8}){0,3}'"#, |text| {
        drop(parse(&text, true))
    });
}

/// Takes each profile's examples apart, and puts their words and its options together in other ways.
#[test]
fn a_canonical_command_checks_again_to_itself() {
    let lab = every_tool_with(
        json!({ "lab_networks": ["192.168.56.0/24", "fd56::/64"], "exclude": ["192.168.56.105"] }),
    );
    ["a.txt", "b.txt", "-x"].iter().for_each(|name| lab.write(&format!("work/{name}"), TARGET));
    let policy = Policy::load(&lab.path("scope.json")).unwrap();
    for source in ProfileSource::list_all(None).unwrap() {
        let profile: toml::Table = source.text.parse().unwrap();
        let examples = |list: &str| -> Vec<Vec<String>> {
            let texts = profile["examples"][list].as_array().unwrap().iter();
            texts.filter_map(|text| shlex::split(text.as_str()?)).collect()
        };
        let options =
            source.text.split(['"', ' ', '\n']).filter(|word| word.starts_with('-')).map(str::to_owned);
        let known: Vec<_> =
            [examples("allow"), examples("block")].concat().concat().into_iter().chain(options).collect();
        let word = prop_oneof![4 => select(known), 1 => "[-+@=:/.,%a1é]{0,5}"];
        let insertions = prop::collection::vec((any::<prop::sample::Index>(), word), 0..3);
        let allowed = Tally::default();
        for_all(150, (select(examples("allow")), insertions), |(mut argv, insertions)| {
            for (place, word) in insertions {
                argv.insert(1 + place.index(argv.len()), word);
            }
            if let Ok(first) =
                policy.check(&display::quote_words(&argv), &HostEnvironment::new(&policy)).unwrap()
            {
                allowed.add();
                let again = policy.check(&first.text(), &HostEnvironment::new(&policy)).unwrap();
                let again = again.map(|again| (again.text(), again.elements()[0].changes_lab));
                assert_eq!(again, Ok((first.text(), first.elements()[0].changes_lab)));
            }
        });
        allowed.at_least(20);
    }
}

/// Reads a canonical target without the product's parser.
fn addresses_in(target: &str) -> std::ops::RangeInclusive<u32> {
    let number = |text: &str| text.parse::<Ipv4Addr>().unwrap().to_bits();
    match (target.split_once('/'), target.split_once('-')) {
        (Some((base, length)), _) => {
            let host_bits = u32::MAX.checked_shr(length.parse().unwrap()).unwrap_or(0);
            number(base) & !host_bits..=number(base) | host_bits
        }
        (_, Some((first, last))) => number(first)..=number(first) & !255 | last.parse::<u32>().unwrap(),
        _ => number(target)..=number(target),
    }
}

#[test]
fn no_accepted_target_lies_outside_the_scope() {
    let lab = every_tool_with(
        json!({ "lab_networks": ["192.168.56.0/25", "192.168.57.0/24"], "exclude": ["192.168.56.16/30"] }),
    );
    let policy = Policy::load(&lab.path("scope.json")).unwrap();
    let is_in_scope =
        |address: u32| matches!(address.to_be_bytes(), [192, 168, 56, 0..16 | 20..128] | [192, 168, 57, _]);
    let target = r"192\.168\.(5[5-8]|056|56-57)\.[012]?[0-9]{1,2}(|/(2[2-9]|3[0-3]|0)|-[12]?[0-9]{1,2}|-192\.168\.5[67]\.[0-9]{1,2}|[,.*%]1)";
    let accepted = Tally::default();
    for_all(3000, (select(&["nmap", "arp-scan", "ping -c 1"][..]), target), |(tool, target)| {
        if let Ok(allowed) =
            policy.check(&format!("{tool} {target}"), &HostEnvironment::new(&policy)).unwrap()
        {
            accepted.add();
            let targets = allowed.elements()[0].argv.iter().filter(|word| word.contains('.'));
            assert!(targets.flat_map(|word| addresses_in(word)).all(is_in_scope), "{}", allowed.text());
        }
    });
    accepted.at_least(100);

    let url = r"(https?://|HTTP://|ftp://|//)?([a:]{1,2}@)?(192\.168\.56\.(101|17|200)|web\.lab|WEB\.LAB)(:80)?([@\\#?/:.; ]{1,2}(203\.0\.113\.45)?){0,2}";
    let plain =
        regex_lite::Regex::new(r"^(https?|ftp)://([a:]+@)?(192\.168\.56\.101|web\.lab)(:80)?/").unwrap();
    let accepted = Tally::default();
    for_all(3000, url, |url| {
        if let Ok(allowed) =
            policy.check(&display::quote_words(&["curl", &url]), &HostEnvironment::new(&policy)).unwrap()
        {
            accepted.add();
            assert!(plain.is_match(allowed.elements()[0].argv.last().unwrap()), "{}", allowed.text());
        }
    });
    accepted.at_least(100);
}
