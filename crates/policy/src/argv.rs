//! Writes checked values into the argv so that the tool cannot read one as an option or a response file.

use labguard_display as display;

use super::error::ValidationError;
use super::kinds::TypeRule;
use super::profile::{DashValues, OperandOrder, Profile, Syntax};
use super::split::{ParsedOption, looks_like_option, parse_lone_option};

/// Whether the tool could replace `word` with the arguments in the file that it names.
/// A type whose pattern spells out the `@` says that the tool gives it another meaning there.
fn may_name_response_file(profile: &Profile, rule: &TypeRule, word: &str) -> bool {
    word.len() > 1
        && word.starts_with('@')
        && profile.response_files != Some(false)
        && !rule.expects_at_sign()
}

fn refuse_response_file(word: &str) -> ValidationError {
    ValidationError::Form(format!(
        "the tool could read {} as a file of arguments; the profile does not set response_files = false",
        display::quote_word(word)
    ))
}

/// The words for one `option`, which is sent as `name` with its checked `values`.
pub(super) fn format_option(
    profile: &Profile,
    option: &ParsedOption,
    name: &str,
    values: Vec<String>,
) -> Result<Vec<String>, ValidationError> {
    if option.is_attached || name.ends_with('=') {
        return Ok(vec![format!("{name}{}", values.concat())]);
    }
    let mode = profile.dash_values.unwrap_or(match profile.syntax {
        Syntax::Words => DashValues::Refused,
        Syntax::Getopt | Syntax::Tar => DashValues::Attached,
    });
    for ((kind, _), value) in option.values.iter().zip(&values) {
        let is_optional = kind.0.repeat.is_some();
        let is_response_file = may_name_response_file(profile, &kind.0, value);
        // An optional value is not taken from the next word if that starts with a dash.
        let is_option = match is_optional {
            true => value.starts_with('-'),
            false => mode != DashValues::Separate && looks_like_option(value),
        };
        // Some tools turn typographic dashes into `-`, and strip typographic quotes, before they parse.
        let may_be_normalized = value.starts_with(|first: char| !first.is_ascii());
        if mode == DashValues::Attached
            && (is_option || is_response_file || may_be_normalized)
            && let Some(word) = attach_value(profile, name, &values)
        {
            return Ok(vec![word]);
        }
        if is_response_file {
            return Err(refuse_response_file(value));
        }
        if is_option || may_be_normalized && profile.dash_values == Some(DashValues::Attached) {
            return Err(ValidationError::Form(format!(
                "the tool could read the value {} as an option, and the profile's dash_values gives no safe way to pass it",
                display::quote_word(value)
            )));
        }
    }
    Ok([vec![name.to_owned()], values].concat())
}

/// `-nVALUE` or `--name=VALUE`, if the profile's syntax reads that word back as `name` with the one value.
fn attach_value(profile: &Profile, name: &str, values: &[String]) -> Option<String> {
    // A parser that matches line by line would find an option at the start of a later line.
    let [value] = values else { return None };
    if value.contains("\n-") {
        return None;
    }
    let is_short = profile.syntax != Syntax::Words && name.chars().count() == 2;
    let word = format!("{name}{}{value}", if is_short { "" } else { "=" });
    let is_unchanged = parse_lone_option(&word, profile).ok().flatten().is_some_and(|option| {
        option.name == name && matches!(option.values[..], [(_, parsed)] if parsed == value)
    });
    is_unchanged.then_some(word)
}

/// Refuses an operand of the type `rule` that the tool could expand as a response file.
pub(super) fn check_operand(
    profile: &Profile,
    rule: &TypeRule,
    operand: &str,
) -> Result<(), ValidationError> {
    if may_name_response_file(profile, rule, operand) { Err(refuse_response_file(operand)) } else { Ok(()) }
}

/// Joins the `prepend` words, `options` and `operands` in an order in which no operand is read as an option,
/// or as the value of one. `ends_without_value` is set if the last option's optional value was left out.
pub(super) fn join_arguments(
    profile: &Profile,
    options: &[String],
    operands: &[String],
    ends_without_value: bool,
) -> Result<Vec<String>, ValidationError> {
    // In these orders the tool stops parsing options at an operand, but `--` before them all does no harm.
    let parsed_count = match profile.order {
        _ if !profile.declares_options() => 0,
        OperandOrder::OptionsFirst if !profile.end_of_options => 1,
        OperandOrder::CommandLast if !profile.end_of_options => 2,
        _ => operands.len(),
    };
    let is_option = |operand: &&String| !matches!(parse_lone_option(operand, profile), Ok(None));
    let option_like = operands.iter().take(parsed_count).find(is_option);
    let would_be_value = operands.first().filter(|_| ends_without_value);
    let (prepend, terminator) = (&profile.prepend[..], &["--".to_owned()][..]);
    let parts = match (&profile.order, option_like, would_be_value) {
        (OperandOrder::OperandsFirst, None, _) => [operands, prepend, options, &[]],
        (_, None, None) => [prepend, options, operands, &[]],
        (order, ..) if profile.end_of_options && *order != OperandOrder::OperandsFirst => {
            [prepend, options, terminator, operands]
        }
        (OperandOrder::Mixed, None, _) => [prepend, operands, options, &[]],
        (_, Some(operand), _) | (_, _, Some(operand)) => {
            let operand = display::quote_word(operand);
            return Err(ValidationError::Form(format!(
                "the tool could read the operand {operand} as part of an option"
            )));
        }
    };
    Ok(parts.concat())
}
