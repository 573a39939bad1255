//! Why a command's arguments were rejected.

use labguard_display as display;

#[derive(Debug)]
pub(super) enum ValidationError {
    /// The arguments do not match the profile, so the executor cannot determine their effect.
    Form(String),
    /// The arguments match, but name a target, port or file that the scope does not allow.
    Scope { reason: String, hint: String },
}

impl ValidationError {
    /// Builds a `Scope` error whose reason is `{description}: {name}`.
    pub fn out_of_scope(description: &str, name: &str, hint: &str) -> Self {
        Self::Scope {
            reason: format!("{description}: {}", display::escape_line(name)),
            hint: hint.to_owned(),
        }
    }

    /// Builds a `Scope` error, because a `Form` error would let the value be retried as the next alternative, or as a
    /// script.
    pub fn invalid_profile(reason: String) -> Self {
        Self::Scope { reason, hint: "The operator can find it with `labguard profile test`.".into() }
    }

    /// Prefixes a `Form` error with the `option` that the invalid value belongs to.
    pub fn with_option_name(self, option: &str) -> Self {
        match self {
            Self::Form(description) => Self::Form(format!("{option}: {description}")),
            scope => scope,
        }
    }
}

pub(super) fn invalid_value_error(value: &str, description: &str) -> ValidationError {
    ValidationError::Form(format!("{} is not {description}", display::quote_word(value)))
}
