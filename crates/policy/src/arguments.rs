//! Validates one tool's arguments against its profile, and rewrites them in canonical form.

use std::net::Ipv4Addr;
use std::rc::Rc;

use labguard_display as display;

use super::argv;
use super::checker::Checker;
use super::error::ValidationError;
use super::kinds::{Kind, Operand, Protocol, TypeRule};
use super::paths::Access;
use super::profile::{Profile, contains_spelling};
use super::split::{ParsedOption, Split, split};
use crate::command::Word;
use crate::reach::NetworkAccess;

pub(super) struct CanonicalArguments {
    /// The effective profile: with the layers of the subcommand and of the options applied.
    pub profile: Rc<Profile>,
    /// Everything after the tool's name.
    pub arguments: Vec<String>,
    /// The arguments that determine the operation, as opposed to its targets.
    pub fixed: Vec<String>,
    pub services: Vec<String>,
    pub listens: Vec<(Protocol, u16)>,
    /// The tool would execute commands that it reads from stdin.
    pub reads_commands: bool,
}

struct FormattedOptions {
    words: Vec<String>,
    /// The operands that `targets_from` and `whole_lab` expand to.
    listed_operands: Vec<Word>,
    /// The length of `words`, if they end in an option whose optional value was omitted.
    open_length: Option<usize>,
}

/// The groups of the options that a command has, and the schemes of its URLs.
struct PresentOptions<'a>(Vec<&'a str>);

impl<'a> PresentOptions<'a> {
    fn from_options(options: &[ParsedOption<'a>]) -> Self {
        let mut groups: Vec<_> = options.iter().map(|option| option.group).collect();
        groups.sort_unstable();
        groups.dedup();
        Self(groups)
    }

    /// Whether a condition such as `-a -b & -c` holds: one of the spellings in each part, under any of its names.
    /// A part that starts with `not` holds if none of its spellings is present. ` | ` separates alternatives.
    fn satisfies(&self, condition: &str) -> bool {
        let has_any = |part: &str| {
            part.split_ascii_whitespace()
                .any(|spelling| self.0.iter().any(|group| contains_spelling(group, spelling)))
        };
        let holds =
            |part: &str| part.strip_prefix("not ").map_or_else(|| has_any(part), |rest| !has_any(rest));
        condition.split(" | ").any(|alternative| alternative.split(" & ").all(holds))
    }
}

fn make_literal_word(text: String) -> Word {
    Word { text, ..Word::default() }
}

fn invalid_profile_error(error: anyhow::Error) -> ValidationError {
    ValidationError::invalid_profile(format!("the profile is broken: {error:#}"))
}

impl Checker<'_> {
    pub(super) fn canonicalize_arguments(
        &mut self,
        mut words: &[Word],
    ) -> Result<CanonicalArguments, ValidationError> {
        let mut head = Vec::new();
        if self.get_help_or_version_arguments(words).is_none()
            && self.profile.get_layer_keys("subcommands").next().is_some()
        {
            let name = words.split_off_first().map_or("", |word| &word.text);
            let names = self.profile.get_subcommand_names();
            if !names.contains(&name) {
                let (names, name) = (names.join(", "), display::quote_word(name));
                return Err(ValidationError::Form(format!(
                    "the first argument must be one of {names}, not {name}"
                )));
            }
            self.profile = Rc::new(self.profile.for_subcommand(name).map_err(invalid_profile_error)?);
            head.push(name.to_owned());
        }
        if let Some(query_option) = self.get_help_or_version_arguments(words) {
            head.extend(query_option);
            let (profile, fixed) = (Rc::clone(&self.profile), head.clone());
            let (services, listens) = (Vec::new(), Vec::new());
            return Ok(CanonicalArguments {
                profile,
                arguments: head,
                fixed,
                services,
                listens,
                reads_commands: false,
            });
        }
        let base_profile = Rc::clone(&self.profile);
        let parts = split(words, &base_profile)?;
        let present = PresentOptions::from_options(&parts.options);
        if !base_profile.get_layer_keys("when").any(|condition| present.satisfies(condition)) {
            return self.canonicalize_parts(head, parts);
        }
        let conditional = Rc::new(
            base_profile
                .with_layers("when", &|condition| present.satisfies(condition))
                .map_err(invalid_profile_error)?,
        );
        self.profile = Rc::clone(&conditional);
        self.canonicalize_parts(head, split(words, &conditional)?)
    }

    /// For a lone `--help` or `--version`, returns the equivalent arguments for this tool.
    fn get_help_or_version_arguments(&self, words: &[Word]) -> Option<Vec<String>> {
        let profile = &self.profile;
        // The words that a profile prepends may name a script, or belong after a subcommand.
        let has_subcommands = profile.get_layer_keys("subcommands").next().is_some();
        let before = if has_subcommands { &[][..] } else { &profile.prepend };
        let (Word { text, .. }, typed_before) = words.split_last()?;
        let query_options = [("--help", &profile.help), ("--version", &profile.version)];
        let (standard_spelling, own) = query_options
            .into_iter()
            .find(|(standard_spelling, own)| text == standard_spelling || contains_spelling(own, text))?;
        let is_alone = typed_before.is_empty() || typed_before.iter().map(|word| &word.text).eq(before);
        let query_option = own.split_ascii_whitespace().next().unwrap_or(standard_spelling).to_owned();
        (is_alone && profile.get_refusal_reason(text).is_none()).then(|| [before, &[query_option]].concat())
    }

    fn canonicalize_parts(
        &mut self,
        head: Vec<String>,
        parts: Split,
    ) -> Result<CanonicalArguments, ValidationError> {
        let profile = Rc::clone(&self.profile);
        let mut present = PresentOptions::from_options(&parts.options);
        self.reject_writable_config_files()?;
        let FormattedOptions { words: mut options, listed_operands, open_length } =
            self.format_options(&parts.options, &present)?;
        for (group, kind) in &profile.attached {
            if let Some(server) = self.get_default_value(&kind.0).filter(|_| !present.satisfies(group)) {
                options.push(format!("{group}{}", self.check_option_value(kind, &server)?));
                present.0.push(group);
            }
        }
        if let Some(missing) = profile.require.iter().find(|group| !present.satisfies(group)) {
            return Err(ValidationError::Form(format!(
                "option {} is required",
                missing.replace(' ', " or ")
            )));
        }
        let implied = profile.implies.iter().filter(|(condition, _)| present.satisfies(condition));
        for added in implied.map(|(_, added)| added).chain([&profile.append]) {
            if !(0..options.len()).any(|start| options[start..].starts_with(added)) {
                options.extend_from_slice(added);
            }
        }
        let words: Vec<_> = parts.operands.iter().copied().chain(&listed_operands).collect();
        if !profile.wraps.is_empty() {
            return self.check_wrapped_command([head, profile.prepend.clone(), options].concat(), &words);
        }
        let conditional = profile.args_when.iter().find(|(condition, _)| present.satisfies(condition));
        let (operands, fixed_operands) =
            self.check_operands(conditional.map_or(&profile.args, |(_, args)| args), &words)?;
        self.check_downloads(&parts.options, &present)?;

        let schemes = self.findings.schemes.clone();
        present.0.extend(schemes.iter().map(String::as_str));
        let satisfies = |condition: &str| present.satisfies(condition);
        self.findings.changes_lab |= satisfies(&profile.changes_lab_when);
        self.findings.has_post_option |= satisfies(&profile.posts_when);
        if !profile.posts_when.is_empty() {
            let values = parts.options.iter().flat_map(|option| &option.values);
            self.findings.find_method_override(values.map(|(_, value)| *value));
        }
        let services = self.check_services(&satisfies)?;
        let listens = self.get_protocols(&satisfies).into_iter();
        let listens =
            listens.flat_map(|protocol| self.findings.listens.iter().map(move |port| (protocol, *port)));
        let reads_commands = profile.input_is_commands && !satisfies(&profile.input_is_data_when);

        let ends_without_value = open_length == Some(options.len());
        let arguments =
            [head.clone(), argv::join_arguments(&profile, &options, &operands, ends_without_value)?].concat();
        if let Some(text) =
            profile.reserved_text.iter().find(|text| arguments.iter().any(|word| word.contains(*text)))
        {
            return Err(ValidationError::Form(format!(
                "no argument may contain {}, which the tool expands",
                display::quote_word(text)
            )));
        }
        // Where the profile lists no options, any operand could be one.
        let fixed = if profile.declares_options() {
            [&head[..], &profile.prepend, &options, &fixed_operands].concat()
        } else {
            arguments.clone()
        };
        let profile = Rc::clone(&profile);
        Ok(CanonicalArguments {
            profile,
            arguments,
            fixed,
            services,
            listens: listens.collect(),
            reads_commands,
        })
    }

    /// Validates each option's values, and formats the options in canonical form.
    fn format_options(
        &mut self,
        given: &[ParsedOption],
        present: &PresentOptions,
    ) -> Result<FormattedOptions, ValidationError> {
        let profile = Rc::clone(&self.profile);
        let (mut words, mut targets, mut open_length) = (Vec::new(), Vec::new(), None);
        if present.satisfies(&profile.whole_lab) {
            let networks = self.policy.scope.reach.networks.iter().filter(|network| network.addr().is_ipv4());
            targets.extend(networks.map(ToString::to_string));
        }
        for option @ ParsedOption { name, group, values, .. } in given {
            let matches_rule = |rule: &str| PresentOptions(vec![group]).satisfies(rule);
            if matches_rule(&profile.targets_from) {
                for (_, file) in values {
                    targets.extend(self.read_targets(file).map_err(|error| error.with_option_name(name))?);
                }
            } else if !matches_rule(&profile.whole_lab) {
                let values = values.iter().map(|(kind, value)| self.check_option_value(kind, value));
                let values =
                    values.collect::<Result<Vec<_>, _>>().map_err(|error| error.with_option_name(name))?;
                let renamed =
                    profile.sent_as.iter().find(|(spellings, _)| contains_spelling(spellings, name));
                let sent_name = renamed.map_or(name, |(_, sent)| sent);
                if !sent_name.is_empty() {
                    let formatted = argv::format_option(&profile, option, sent_name, values);
                    words.extend(formatted.map_err(|error| error.with_option_name(name))?);
                    open_length = option.lacks_value.then_some(words.len());
                }
            }
        }
        Ok(FormattedOptions {
            words,
            listed_operands: targets.into_iter().map(make_literal_word).collect(),
            open_length,
        })
    }

    /// Returns the operands, and the subset that a grant must match exactly.
    fn check_operands(
        &mut self,
        slots: &[Operand],
        mut words: &[&Word],
    ) -> Result<(Vec<String>, Vec<String>), ValidationError> {
        let (mut operands, mut fixed) = (Vec::new(), Vec::new());
        if let ([slot], [first, last]) = (slots, words)
            && self.profile.range_in_two_words
            && [first, last].iter().all(|word| word.text.parse::<Ipv4Addr>().is_ok())
        {
            return Ok((
                self.check_operand(slot, &make_literal_word(format!("{}-{}", first.text, last.text)))?,
                fixed,
            ));
        }
        for (index, slot) in slots.iter().enumerate() {
            let rule = &slot.0.0;
            let is_needed =
                |slot: &&Operand| slot.is_required() && self.get_default_value(&slot.0.0).is_none();
            let available_count =
                words.len().saturating_sub(slots[index + 1..].iter().filter(is_needed).count());
            if available_count == 0 && is_needed(&slot) {
                return Err(ValidationError::Form("an argument is missing".into()));
            }
            let default =
                self.get_default_value(rule).filter(|_| available_count == 0).map(make_literal_word);
            let typed = words
                .split_off(..if slot.repeats() { available_count } else { available_count.min(1) })
                .unwrap_or_default();
            for word in typed.iter().copied().chain(&default) {
                let checked = self.check_operand(slot, word)?;
                if rule
                    .fixed
                    .unwrap_or(self.profile.network != NetworkAccess::None && !rule.is_location_only())
                {
                    fixed.extend_from_slice(&checked);
                }
                operands.extend(checked);
            }
        }
        match words.first() {
            Some(extra) => Err(ValidationError::Form(format!(
                "one argument too many: {}",
                display::quote_word(&extra.text)
            ))),
            None => Ok((operands, fixed)),
        }
    }

    /// Returns the scope's default for an omitted argument of type `rule`.
    fn get_default_value(&self, rule: &TypeRule) -> Option<String> {
        let server = self.policy.scope.dns_server.filter(|_| matches!(rule.kind, Some(Kind::DnsServer)));
        server.map(|address| address.to_string())
    }

    /// The operands of a tool such as sshpass are another tool's command, which its own profile checks.
    fn check_wrapped_command(
        &mut self,
        own: Vec<String>,
        words: &[&Word],
    ) -> Result<CanonicalArguments, ValidationError> {
        let wrapper = Rc::clone(&self.profile);
        let tool = words.first().map_or("", |word| &word.text);
        if !wrapper.wraps.iter().any(|wrapped| wrapped == tool) {
            let (names, tool) = (wrapper.wraps.join(" or "), display::quote_word(tool));
            return Err(ValidationError::Form(format!("the command must be {names}, not {tool}")));
        }
        let inner =
            self.policy.profile(tool).map_err(invalid_profile_error)?.filter(|inner| inner.wraps.is_empty());
        self.profile =
            inner.ok_or_else(|| ValidationError::Form(format!("{tool} is not among the scope's tools")))?;
        let rest: Vec<_> = words[1..].iter().copied().cloned().collect();
        let inner = self.canonicalize_arguments(&rest).map_err(|error| error.with_option_name(tool))?;
        let join_arguments = |rest: &[String]| [&own[..], &[tool.to_owned()], rest].concat();
        Ok(CanonicalArguments {
            profile: wrapper,
            arguments: join_arguments(&inner.arguments),
            fixed: join_arguments(&inner.fixed),
            ..inner
        })
    }

    /// Validates the output files that the tool names after its URLs, as `curl -O` does.
    fn check_downloads(
        &mut self,
        given: &[ParsedOption],
        present: &PresentOptions,
    ) -> Result<(), ValidationError> {
        let profile = Rc::clone(&self.profile);
        let Some(rule) = &profile.downloads else { return Ok(()) };
        if present.satisfies(&rule.unless) || !rule.when.is_empty() && !present.satisfies(&rule.when) {
            return Ok(());
        }
        let into = given.iter().rfind(|option| PresentOptions(vec![option.group]).satisfies(&rule.into));
        let directory =
            into.and_then(|option| option.values.first()).map(|(_, directory)| format!("{directory}/"));
        for name in std::mem::take(&mut self.findings.url_files) {
            let start = directory.as_deref().unwrap_or(if name.starts_with('~') { "./" } else { "" });
            self.check_sandbox_path(&format!("{start}{name}"), Access::Write)?;
        }
        Ok(())
    }
}
