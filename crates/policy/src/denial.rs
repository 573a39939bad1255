//! Why a command is not allowed as a checked command, with a hint that tells a model what to do instead.

use labguard_display as display;
use serde::{Deserialize, Serialize};

use super::error::ValidationError;
use super::profile::Profile;
use super::scope::Scope;
use super::spelling;
use crate::command::SyntaxError;

/// Why a command may not run, and what would be allowed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyDenial {
    pub reason: String,
    pub hint: String,
}

pub(super) enum ValidationFailure {
    /// It names a target, port or file outside the scope, or nothing could run it.
    Forbidden(PolicyDenial),
    /// The executor cannot determine its effect. With `shell`, it may run as a script.
    Undecidable(PolicyDenial),
}

impl ValidationFailure {
    pub fn into_denial(self) -> PolicyDenial {
        let (Self::Forbidden(denial) | Self::Undecidable(denial)) = self;
        denial
    }

    /// For a scope with `shell`, so no hint is needed.
    pub fn requires_shell(reason: String) -> Self {
        Self::Undecidable(PolicyDenial { reason, hint: String::new() })
    }

    pub fn from_error(tool: &str, profile: &Profile, error: ValidationError) -> Self {
        let form =
            if profile.usage.is_empty() { String::new() } else { format!("Allowed form: {}", profile.usage) };
        match error {
            ValidationError::Scope { reason, hint } => {
                Self::Forbidden(PolicyDenial { reason, hint: format!("{hint} {form}") })
            }
            ValidationError::Form(message) if profile.refuse_with_usage => Self::Undecidable(PolicyDenial {
                reason: format!("{tool} must look like: {}", profile.usage),
                hint: format!("{tool}: {message}. {form}"),
            }),
            ValidationError::Form(message) => {
                Self::Undecidable(PolicyDenial { reason: format!("{tool}: {message}"), hint: form })
            }
        }
    }

    pub fn unlisted(tool: &str, scope: &Scope) -> Self {
        let tools: Vec<_> = scope.tools.iter().chain(&scope.unchecked_tools).map(String::as_str).collect();
        let hint = format!(
            "Allowed tools: {}{}",
            tools.join(", "),
            spelling::format_suggestion(tool, tools.iter().copied())
        );
        let name = if tool.is_empty() { "(empty)".into() } else { display::escape_line(tool) };
        let reason = if scope.shell && !tool.is_empty() {
            format!("the scope has no profile for {name}")
        } else {
            format!("tool not on allowlist: {name}")
        };
        Self::Undecidable(PolicyDenial { reason, hint })
    }

    pub fn from_syntax_error(error: SyntaxError, scope: &Scope) -> Self {
        let symbol_failure = |hint: String| {
            Self::Undecidable(PolicyDenial { reason: "shell symbols are not allowed".into(), hint })
        };
        let with_form =
            |reason| PolicyDenial { reason, hint: "Allowed form: TOOL ARGUMENT 'QUOTED TEXT'".into() };
        match error {
            SyntaxError::ShellSymbol(symbol) if scope.shell => {
                Self::requires_shell(format!("only a shell can carry out {}", display::quote_word(&symbol)))
            }
            SyntaxError::PipelinesOff if scope.shell => {
                Self::requires_shell("the scope has pipelines off".into())
            }
            SyntaxError::ShellSymbol(symbol) => symbol_failure(format!(
                "There is no shell to carry out {}. {}; text in 'single quotes' may hold any symbol.",
                display::quote_word(&symbol),
                if scope.pipelines {
                    "Write each value out, and join commands with |, &&, || or ;"
                } else {
                    "Send one command at a time"
                }
            )),
            SyntaxError::PipelinesOff => symbol_failure(
                "This scope has pipelines off, so | and > are not carried out. Send one command at a time."
                    .into(),
            ),
            SyntaxError::Unsupported(reason) => Self::Undecidable(with_form(reason)),
            SyntaxError::Malformed(reason) => Self::Forbidden(with_form(reason)),
        }
    }
}
