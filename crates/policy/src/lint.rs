//! Finds profile mistakes that parse but leave a rule without effect. Too slow to run for every command.

use anyhow::{Result, anyhow, bail};
use regex_lite::Regex;

use super::kinds::{Kind, Type};
use super::profile::Profile;
use super::spelling;

pub(super) fn lint_profile(profile: &Profile) -> Result<()> {
    let subcommands = profile.get_subcommand_names().into_iter().map(|name| profile.for_subcommand(name));
    let mut variants = subcommands.collect::<Result<Vec<_>>>()?;
    let mut conditional = Vec::new();
    for base_profile in variants.iter().chain([profile]) {
        for condition in base_profile.get_layer_keys("when") {
            conditional.push(base_profile.with_layers("when", &|key| key == condition)?);
        }
    }
    variants.extend(conditional);
    let variants = || variants.iter().chain([profile]);
    // A rule may name an option that only one subcommand has.
    let allowed: Vec<_> = variants().flat_map(get_allowed_spellings).collect();
    variants().try_for_each(|variant| {
        check_patterns(variant)?;
        check_rule_references(variant, &allowed)?;
        check_duplicate_spellings(variant)
    })
}

fn split_spellings<'a>(groups: impl IntoIterator<Item = &'a String>) -> impl Iterator<Item = &'a str> {
    groups.into_iter().flat_map(|group| group.split_ascii_whitespace())
}

fn get_allowed_spellings(profile: &Profile) -> impl Iterator<Item = &str> {
    split_spellings(profile.flags.iter().chain(profile.options.keys()).chain(profile.attached.keys()))
}

fn check_rule_references(profile: &Profile, allowed: &[&str]) -> Result<()> {
    let ports = &profile.ports;
    let when: Vec<_> = profile.get_layer_keys("when").map(str::to_owned).collect();
    let downloads = profile.downloads.iter().flat_map(|rule| [&rule.when, &rule.unless, &rule.into]);
    let rules: [(&str, Vec<&String>); 12] = [
        ("require", profile.require.iter().collect()),
        ("args_when", profile.args_when.keys().collect()),
        ("when", when.iter().collect()),
        ("implies", profile.implies.keys().collect()),
        ("sent_as", profile.sent_as.keys().collect()),
        ("whole_lab", vec![&profile.whole_lab]),
        ("targets_from", vec![&profile.targets_from]),
        ("input_is_data_when", vec![&profile.input_is_data_when]),
        ("changes_lab_when", vec![&profile.changes_lab_when]),
        ("posts_when", vec![&profile.posts_when]),
        ("downloads", downloads.collect()),
        (
            "ports",
            ports.default_when.keys().chain([&ports.udp_when, &ports.tcp_when, &ports.none_when]).collect(),
        ),
    ];
    let is_scheme =
        |name: &str| name.strip_suffix("://").is_some_and(|name| ports.get_scheme_port(name).is_some());
    for (key, conditions) in rules {
        if let Some(name) = split_spellings(conditions)
            .find(|name| !["&", "|", "not"].contains(name) && !allowed.contains(name) && !is_scheme(name))
        {
            let hint = spelling::format_suggestion(name, allowed.iter().copied());
            bail!("{key}: {name} is not in flags, options or attached{hint}");
        }
    }
    Ok(())
}

fn check_duplicate_spellings(profile: &Profile) -> Result<()> {
    let mut all: Vec<_> =
        split_spellings(profile.flags.iter().chain(profile.options.keys()).chain(profile.refuse.keys()))
            .collect();
    all.sort_unstable();
    match all.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => bail!("{} is listed twice in flags, options and refuse", pair[0]),
        None => Ok(()),
    }
}

fn check_patterns(profile: &Profile) -> Result<()> {
    for (key, types) in &profile.options {
        types.0.iter().try_for_each(|kind| check_type_patterns(key, kind))?;
    }
    profile.attached.iter().try_for_each(|(key, kind)| check_type_patterns(key, kind))?;
    let mut operands = profile.args.iter().chain(profile.args_when.values().flatten());
    operands.try_for_each(|operand| check_type_patterns("args", &operand.0))
}

fn check_type_patterns(key: &str, Type(rule): &Type) -> Result<()> {
    let whole = if let Some(Kind::Match(pattern)) = &rule.kind { Some(pattern) } else { None };
    for pattern in
        [&rule.only, &rule.prefix, &rule.suffix, &rule.unless, &rule.unless_typed].into_iter().chain(whole)
    {
        Regex::new(pattern).map_err(|error| anyhow!("{key}: the pattern {pattern} is broken: {error}"))?;
    }
    rule.any.iter().try_for_each(|choice| check_type_patterns(key, choice))
}
