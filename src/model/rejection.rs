//! What a server's error says about the request. Most servers give no code for these, only a message.

use super::transport::Failure;

#[derive(Clone, Copy, PartialEq)]
pub enum Rejection {
    /// The prompt and the reply's limit do not fit into the model's context window.
    ContextFull,
    /// The parameter `max_tokens`.
    OlderLimit,
    /// The parameters `cache_control` and `prompt_cache_key`.
    PromptCaching,
    Tools,
}

/// The first row that matches decides: a message about the context may name `max_completion_tokens` or tools.
const PHRASES: [(Rejection, &[&str]); 4] = [
    (
        Rejection::ContextFull,
        &[
            "context length",
            "context_length",
            "context window",
            "context size",
            "context limit",
            "prompt is too long",
            "prompt too long",
            "input is too long",
            "maximum prompt length",
            "maximum model length",
            "input token count",
            "reduce the length",
        ],
    ),
    (Rejection::OlderLimit, &["max_completion_tokens"]),
    (Rejection::PromptCaching, &["cache_control", "prompt_cache_key"]),
    (Rejection::Tools, &["tools", "tool choice", "tool_choice", "tool use"]),
];

impl Rejection {
    pub fn from_failure(failure: &Failure) -> Option<Self> {
        let message = match failure {
            Failure::Status(413, _) => return Some(Self::ContextFull),
            Failure::Status(200 | 400 | 404 | 422 | 500, message) => message.to_ascii_lowercase(),
            _ => return None,
        };
        let row = PHRASES.iter().find(|(_, phrases)| phrases.iter().any(|phrase| message.contains(phrase)));
        row.map(|(rejection, _)| *rejection)
    }
}
