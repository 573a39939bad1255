//! Checks one argument against its type.

use std::net::IpAddr;
use std::path::Path;

use ipnet::IpAddrRange;
use labguard_display as display;

use super::checker::{Checker, Checkpoint};
use super::environment::FileNode;
use super::error::{ValidationError, invalid_value_error};
use super::kinds::{Kind, Operand, Type, TypeRule};
use super::paths::Access;
use super::view::Area;
use super::{argv, awk};
use crate::command::Word;
use crate::reach::{Span, parse_span};

/// The maximum number of addresses that are matched individually against `unless`.
const MAX_EXPANDED_ADDRESSES: usize = 65_536;

impl Checker<'_> {
    /// Validates an operand, which can expand to several: a glob's matches, or a network minus excluded addresses.
    pub(super) fn check_operand(
        &mut self,
        slot: &Operand,
        word: &Word,
    ) -> Result<Vec<String>, ValidationError> {
        let Type(rule) = &slot.0;
        let mut names = Vec::new();
        if let Some(pattern) = word.pattern.as_ref().filter(|_| rule.takes_globs()) {
            names = self.expand_glob(&word.text, pattern)?;
            if names.is_empty() && matches!(rule.kind, Some(Kind::Read)) {
                return Err(ValidationError::out_of_scope(
                    "no file matches",
                    &word.text,
                    "Use ls to see the work folder.",
                ));
            }
        }
        if names.is_empty() {
            names.push(word.text.clone());
        }
        let mut operands = Vec::new();
        for name in names {
            operands.extend(self.check_values(rule, &name)?);
        }
        // A profile without options passes on any word, such as dig's `@server`, that names no file.
        let is_harmless = |operand: &&String| {
            let is_missing = |name| {
                self.get_view()
                    .locate(name, true)
                    .is_ok_and(|path| path.area == Area::Writable && path.node == FileNode::Missing)
            };
            !self.profile.declares_options() && operand.strip_prefix('@').is_some_and(is_missing)
        };
        let mut unverified = operands.iter().filter(|operand| !is_harmless(operand));
        unverified.try_for_each(|operand| argv::check_operand(&self.profile, rule, operand))?;
        if operands.len() > 1 && !slot.repeats() {
            let (word, count) = (display::quote_word(&word.text), operands.len());
            return Err(ValidationError::Form(format!(
                "{word} stands for {count} arguments, and only one fits here"
            )));
        }
        Ok(operands)
    }

    /// Validates an option's value, and returns it as the tool will receive it.
    pub(super) fn check_option_value(
        &mut self,
        Type(rule): &Type,
        word: &str,
    ) -> Result<String, ValidationError> {
        let [only] = <[String; 1]>::try_from(self.check_values(rule, word)?).map_err(|_| {
            invalid_value_error(word, "a range clear of this machine and of excluded addresses")
        })?;
        Ok(only)
    }

    fn check_values(&mut self, rule: &TypeRule, word: &str) -> Result<Vec<String>, ValidationError> {
        let Some(separator) = rule.separator else { return self.check_item_with_hint(rule, word) };
        let items = word.split(separator).map(|item| self.check_item_with_hint(rule, item));
        Ok(vec![items.collect::<Result<Vec<_>, _>>()?.concat().join(&separator.to_string())])
    }

    fn check_item_with_hint(&mut self, rule: &TypeRule, item: &str) -> Result<Vec<String>, ValidationError> {
        match self.check_item(rule, item) {
            Err(ValidationError::Form(_)) if !rule.hint.is_empty() => {
                Err(invalid_value_error(item, &rule.hint))
            }
            checked => checked,
        }
    }

    fn check_item(&mut self, rule: &TypeRule, item: &str) -> Result<Vec<String>, ValidationError> {
        if !rule.only.is_empty() && !self.get_regex(&rule.only)?.is_match(item) {
            return Err(invalid_value_error(item, &format!("of the form {}", rule.only)));
        }
        let mut start = 0;
        if !rule.prefix.is_empty() {
            let prefix = self.get_regex(&format!("^(?:{})", rule.prefix))?.find(item);
            start = prefix
                .ok_or_else(|| {
                    invalid_value_error(item, &format!("a value that starts with {}", rule.prefix))
                })?
                .end();
        }
        let mut end = item.len();
        if !rule.suffix.is_empty() {
            let suffix = self.get_regex(&format!("(?:{})$", rule.suffix))?.find(&item[start..]);
            end = suffix.map_or(end, |suffix| start + suffix.start());
        }
        let typed = &item[start..end];
        if !rule.unless_typed.is_empty() && self.get_regex(&rule.unless_typed)?.is_match(typed) {
            return Err(invalid_value_error(typed, &format!("allowed: it matches {}", rule.unless_typed)));
        }
        let before = self.findings.create_checkpoint();
        let values = match &rule.kind {
            Some(Kind::Hosts) => self.check_hosts(typed)?,
            Some(kind) => vec![self.check_kind(kind, typed, rule)?],
            None => self.check_alternatives(&rule.any, typed)?,
        };
        if !rule.unless.is_empty() || !rule.without.is_empty() {
            let equivalents = self.get_equivalent_values(rule, typed, &values, before)?;
            self.reject_forbidden_values(rule, typed, &values, &equivalents)?;
        }
        self.findings.changes_lab |= rule.changes_lab;
        let whole = |value| [&item[..start], rule.becomes.as_ref().unwrap_or(value), &item[end..]].concat();
        Ok(values.iter().map(whole).collect())
    }

    /// Returns what a value resolves to: each address of a name or range, each port of a range, a symlink's target.
    /// `before` is the checkpoint after the earlier arguments.
    fn get_equivalent_values(
        &self,
        rule: &TypeRule,
        typed: &str,
        values: &[String],
        before: Checkpoint,
    ) -> Result<Vec<String>, ValidationError> {
        let mut equivalents = Vec::new();
        for target in &self.findings.targets[before.targets..] {
            // A name that the lab's DNS server resolves could be any address of the lab.
            let spans = parse_span(target)
                .map_or_else(|| self.policy.scope.reach.get_addresses().spans().collect(), |span| vec![span]);
            equivalents.extend(
                spans
                    .iter()
                    .flat_map(iterate_addresses)
                    .take(MAX_EXPANDED_ADDRESSES + 1)
                    .map(|one| one.to_string()),
            );
            if equivalents.len() > MAX_EXPANDED_ADDRESSES {
                let description = format!(
                    "a target of at most {MAX_EXPANDED_ADDRESSES} known addresses, as the profile forbids some"
                );
                return Err(invalid_value_error(typed, &description));
            }
        }
        for (name, address) in &self.findings.names[before.names..] {
            equivalents.extend(values.iter().map(|value| value.replacen(name, &address.to_string(), 1)));
        }
        if matches!(rule.kind, Some(Kind::Ports)) {
            let ranges =
                self.findings.ports[before.ports..].iter().flat_map(|named| named.ports.ranges().cloned());
            let ports: std::collections::BTreeSet<_> = ranges.flatten().collect();
            equivalents.extend(ports.iter().map(u16::to_string));
        }
        if matches!(rule.kind, Some(Kind::Read | Kind::Write | Kind::Wordlist))
            && let Ok(resolved) = self.get_view().locate(typed, true)
        {
            let real: &Path =
                resolved.path.strip_prefix(self.policy.work_directory.path()).unwrap_or(&resolved.path);
            equivalents.push(real.to_string_lossy().into_owned());
        }
        Ok(equivalents)
    }

    fn reject_forbidden_values(
        &mut self,
        rule: &TypeRule,
        typed: &str,
        values: &[String],
        equivalents: &[String],
    ) -> Result<(), ValidationError> {
        let others = || values.iter().chain(equivalents).map(String::as_str);
        if !rule.unless.is_empty() {
            let forbidden = self.get_regex(&rule.unless)?;
            if let Some(found) = [typed].into_iter().chain(others()).find(|text| forbidden.is_match(text)) {
                let found = if found == typed { "it".into() } else { display::quote_word(found) };
                return Err(invalid_value_error(typed, &format!("allowed: {found} matches {}", rule.unless)));
            }
        }
        let find_forbidden_character = |text: &str| text.chars().find(|c| rule.without.contains(*c));
        match others().chain([typed]).find_map(|text| Some((text, find_forbidden_character(text)?))) {
            Some((text, c)) => {
                Err(ValidationError::Form(format!("{} may not contain {c}", display::quote_word(text))))
            }
            None => Ok(()),
        }
    }

    fn check_alternatives(&mut self, choices: &[Type], value: &str) -> Result<Vec<String>, ValidationError> {
        let mut last = invalid_value_error(value, "allowed here");
        for Type(choice) in choices {
            let checkpoint = self.findings.create_checkpoint();
            match self.check_values(choice, value) {
                Err(error @ ValidationError::Form(_)) => last = error,
                // A value that matches an alternative's form but is out of scope must not be retried as the next
                // alternative.
                decided => return decided,
            }
            self.findings.restore_checkpoint(checkpoint);
        }
        Err(last)
    }

    fn check_kind(&mut self, kind: &Kind, value: &str, rule: &TypeRule) -> Result<String, ValidationError> {
        let expect = |is_valid: bool, description: &dyn Fn() -> String| {
            if is_valid { Ok(value.to_owned()) } else { Err(invalid_value_error(value, &description())) }
        };
        match kind {
            Kind::Text => Ok(value.to_owned()),
            Kind::Remote(language) => {
                self.findings.remote_values.push((*language, value.to_owned()));
                Ok(value.to_owned())
            }
            Kind::Int(range) => check_integer(value, *range.start(), *range.end()),
            Kind::PingCount => check_integer(value, 1, self.policy.scope.ping_max_count.into()),
            Kind::Number(range) => {
                let plain = value.bytes().all(|b| b.is_ascii_digit() || b == b'.');
                let is_valid = plain && value.parse().is_ok_and(|number| range.contains(&number));
                expect(is_valid, &|| format!("a number from {} to {}", range.start(), range.end()))
            }
            Kind::OneOf(choices) => expect(choices.split(',').any(|choice| choice == value), &|| {
                format!("one of {}", choices.replace(',', ", "))
            }),
            Kind::Match(pattern) => {
                let is_valid = self.get_regex(&format!("^(?:{pattern})$"))?.is_match(value);
                expect(is_valid, &|| format!("of the form {pattern}"))
            }
            Kind::Read => self.check_path(value, Access::Read),
            Kind::Wordlist => self.check_wordlist(value),
            Kind::Write if rule.adds.is_empty() => self.check_path(value, Access::Write),
            Kind::Write => self.check_stem(value, &rule.adds),
            Kind::Unlink => self.check_path(value, Access::Unlink),
            Kind::Host | Kind::Hosts | Kind::DnsServer => self.check_host(value),
            Kind::Port if value.bytes().all(|b| b.is_ascii_digit()) => self.check_ports(value, rule.protocol),
            Kind::Port => Err(invalid_value_error(value, "one port")),
            Kind::DnsName => {
                let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "_.*:=-".contains(c));
                expect(is_plain && !value.is_empty() && !value.starts_with('-'), &|| {
                    "a DNS name, type or class".into()
                })
            }
            Kind::Named(name) => {
                Err(ValidationError::invalid_profile(format!("the profile has no type {name}")))
            }
            Kind::Alias => self.check_alias(value),
            Kind::Scheme => self.check_scheme(value),
            Kind::AwkProgram => awk::check_program(value).map(|()| value.to_owned()).map_err(|description| {
                ValidationError::Form(format!("the program holds {description}, so it cannot be checked"))
            }),
            Kind::Endpoint => self.check_endpoint(value, None),
            Kind::Url => self.check_url(value, rule.login),
            Kind::Ports => self.check_ports(value, rule.protocol),
            Kind::ListenPort => self.check_listen_port(value),
            Kind::Interface => self.check_interface(value),
        }
    }
}

fn iterate_addresses(span: &Span) -> impl Iterator<Item = IpAddr> + use<> {
    let range: Option<IpAddrRange> = match (*span.start(), *span.end()) {
        (IpAddr::V4(first), IpAddr::V4(last)) => Some(ipnet::Ipv4AddrRange::new(first, last).into()),
        (IpAddr::V6(first), IpAddr::V6(last)) => Some(ipnet::Ipv6AddrRange::new(first, last).into()),
        _ => None,
    };
    range.into_iter().flatten()
}

/// Returns the number without leading zeros, which some tools read as octal.
fn check_integer(value: &str, low: u64, high: u64) -> Result<String, ValidationError> {
    let number =
        value.parse::<u64>().ok().filter(|number| (low..=high).contains(number) && !value.starts_with('+'));
    number.map(|number| number.to_string()).ok_or_else(|| match high {
        u64::MAX => invalid_value_error(value, "a whole number"),
        _ => invalid_value_error(value, &format!("a whole number from {low} to {high}")),
    })
}
