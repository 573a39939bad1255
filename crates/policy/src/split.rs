//! Separates a tool's options from its operands, as the tool's own parser would. No value is validated here.

use std::slice::Iter;

use labguard_display as display;

use super::error::ValidationError;
use super::kinds::{Type, Types};
use super::profile::{OperandOrder, Profile, Syntax, contains_spelling};
use super::spelling;
use crate::command::Word;

/// One option as it was given.
pub(super) struct ParsedOption<'a> {
    /// The spelling that was typed.
    pub name: String,
    /// All of the option's spellings.
    pub group: &'a str,
    pub values: Vec<(&'a Type, &'a str)>,
    /// The value must share the option's word.
    pub is_attached: bool,
    /// An optional value was omitted, so the tool would consume a following operand as that value.
    pub lacks_value: bool,
}

#[derive(Default)]
pub(super) struct Split<'a> {
    pub options: Vec<ParsedOption<'a>>,
    pub operands: Vec<&'a Word>,
}

pub(super) fn split<'a>(words: &'a [Word], profile: &'a Profile) -> Result<Split<'a>, ValidationError> {
    let mut parser = OptionParser { profile, words: words.iter(), split: Split::default() };
    parser.parse_words().map(|()| parser.split)
}

/// Parses `word` in isolation. Returns its first option, or `None` if it is an operand.
pub(super) fn parse_lone_option<'a>(
    word: &'a str,
    profile: &'a Profile,
) -> Result<Option<ParsedOption<'a>>, ValidationError> {
    let mut parser = OptionParser { profile, words: [].iter(), split: Split::default() };
    parser.parse_option(word).map(|_| parser.split.options.into_iter().next())
}

pub(super) fn looks_like_option(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-')
}

/// An option's spellings, and the types of its values.
type OptionDefinition<'a> = (&'a str, &'a [Type]);

struct OptionParser<'a> {
    profile: &'a Profile,
    words: Iter<'a, Word>,
    split: Split<'a>,
}

impl<'a> OptionParser<'a> {
    fn get_definitions(&self) -> impl Iterator<Item = OptionDefinition<'a>> + use<'a> {
        let flags = self.profile.flags.iter().map(|group| (group.as_str(), &[][..]));
        flags.chain(self.profile.options.iter().map(|(group, Types(types))| (group.as_str(), &types[..])))
    }

    fn find_option(&self, name: &str) -> Option<OptionDefinition<'a>> {
        self.get_definitions().find(|(group, _)| contains_spelling(group, name))
    }

    fn parse_words(&mut self) -> Result<(), ValidationError> {
        let profile = self.profile;
        let mut more_options = profile.declares_options();
        self.skip_prepended();
        if profile.syntax == Syntax::Tar {
            self.parse_dashless_cluster()?;
        }
        while let Some(word) = self.words.next() {
            if more_options && word.text == "--" && profile.end_of_options {
                more_options = false;
            } else if !more_options || !self.parse_option(&word.text)? {
                self.split.operands.push(word);
                match profile.order {
                    OperandOrder::OptionsFirst => more_options = false,
                    OperandOrder::CommandLast => more_options &= self.split.operands.len() < 2,
                    OperandOrder::OperandsFirst if more_options => self.skip_prepended(),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Skips the `prepend` words that the executor adds itself, so that a displayed command can be resubmitted.
    fn skip_prepended(&mut self) {
        let added = &self.profile.prepend;
        if self.words.clone().take(added.len()).map(|word| &word.text).eq(added) {
            self.words = self.words.as_slice()[added.len()..].iter();
        }
    }

    /// A first word such as tar's `czf`. The values of its letters are the words after it.
    fn parse_dashless_cluster(&mut self) -> Result<(), ValidationError> {
        let Some(first) = self.words.as_slice().first().filter(|word| !word.text.starts_with('-')) else {
            return Ok(());
        };
        self.words.next();
        first.text.chars().map(|letter| format!("-{letter}")).try_for_each(|name| {
            let option = self.find_option(&name).ok_or_else(|| self.disallowed_option_error(&name))?;
            self.record_option(&name, option, None)
        })
    }

    /// Consumes `word` if it is an option, and returns whether it was.
    fn parse_option(&mut self, word: &'a str) -> Result<bool, ValidationError> {
        if let Some(option) = self.find_option(word) {
            return self.record_option(word, option, None).map(|()| true);
        }
        let is_cluster =
            self.profile.syntax != Syntax::Words && looks_like_option(word) && !word.starts_with("--");
        let (name, value) = word.split_once('=').filter(|_| !is_cluster).unwrap_or((word, ""));
        if let Some(option) = self.find_option(name).filter(|(_, types)| types.len() == 1) {
            return self.record_option(name, option, Some(value)).map(|()| true);
        }
        let first_letter: String = word.chars().take(2).collect();
        if is_cluster && self.find_option(&first_letter).is_some() {
            return self.parse_cluster(&word[1..]).map(|()| true);
        }
        let name = if is_cluster { &first_letter } else { name };
        if self.profile.get_refusal_reason(name).is_none() && self.parse_attached_option(word) {
            return Ok(true);
        }
        if looks_like_option(word) || self.profile.get_refusal_reason(name).is_some() {
            Err(self.disallowed_option_error(name))
        } else {
            Ok(false)
        }
    }

    fn parse_cluster(&mut self, letters: &'a str) -> Result<(), ValidationError> {
        for (offset, letter) in letters.char_indices() {
            let name = format!("-{letter}");
            let option = self.find_option(&name).ok_or_else(|| self.disallowed_option_error(&name))?;
            let rest = &letters[offset + letter.len_utf8()..];
            if !option.1.is_empty() {
                return self.record_option(&name, option, Some(rest).filter(|rest| !rest.is_empty()));
            }
            self.record_option(&name, option, None)?;
        }
        Ok(())
    }

    /// Options whose value shares their word, like `-T4`, `@server` or head's `-20`.
    fn parse_attached_option(&mut self, word: &'a str) -> bool {
        let candidates = self.profile.attached.iter().flat_map(|(group, kind)| {
            group.split_ascii_whitespace().map(move |prefix| (prefix, group, kind))
        });
        let fits = |prefix: &str| {
            word.strip_prefix(prefix)
                .is_some_and(|rest| prefix != "-" || rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        let longest = candidates.filter(|(prefix, ..)| fits(prefix)).max_by_key(|(prefix, ..)| prefix.len());
        let Some((prefix, group, kind)) = longest else { return false };
        let values = vec![(kind, &word[prefix.len()..])];
        self.split.options.push(ParsedOption {
            name: prefix.to_owned(),
            group,
            values,
            is_attached: true,
            lacks_value: false,
        });
        true
    }

    fn record_option(
        &mut self,
        name: &str,
        (group, types): OptionDefinition<'a>,
        mut first: Option<&'a str>,
    ) -> Result<(), ValidationError> {
        let mut values = Vec::new();
        for kind in types {
            let next = self.words.as_slice().first();
            if kind.0.repeat.is_some()
                && first.is_none()
                && next.is_none_or(|word| word.text.starts_with('-'))
            {
                break;
            }
            let value = first.take().or_else(|| self.words.next().map(|word| word.text.as_str()));
            values.push((kind, value.ok_or_else(|| ValidationError::Form(format!("{name} needs a value")))?));
        }
        let lacks_value = values.len() < types.len();
        self.split.options.push(ParsedOption {
            name: name.to_owned(),
            group,
            values,
            is_attached: false,
            lacks_value,
        });
        Ok(())
    }

    fn disallowed_option_error(&self, name: &str) -> ValidationError {
        let reason = match self.profile.get_refusal_reason(name) {
            Some(reason) => format!(": {reason}"),
            None if self.find_option(name).is_some() => " with this value".into(),
            None => spelling::format_suggestion(
                name,
                self.get_definitions().flat_map(|(group, _)| group.split_ascii_whitespace()),
            ),
        };
        ValidationError::Form(format!("option {} is not allowed{reason}", display::quote_word(name)))
    }
}
