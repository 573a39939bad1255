//! A conversation, in no provider's format.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::redact::Redacted;

#[derive(Clone, Default)]
pub struct Request {
    pub system: Redacted,
    pub turns: Vec<Turn>,
    pub tools: Vec<Tool>,
    /// Makes the JSON schema that the reply must follow.
    pub format: Option<fn() -> Value>,
}

#[derive(Clone)]
pub enum Turn {
    User(Redacted),
    Model(Reply),
    /// One for each call of the turn before.
    Results(Vec<ToolResult>),
}

#[derive(Clone, Copy)]
pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    /// Makes the JSON schema of the arguments.
    pub parameters: fn() -> Value,
}

#[derive(Clone, Debug)]
pub struct ToolCall {
    pub name: String,
    /// JSON text, which may be malformed.
    pub arguments: String,
    pub(super) id: String,
}

#[derive(Clone)]
pub struct ToolResult {
    pub call: ToolCall,
    pub text: Redacted,
    pub is_error: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Complete,
    /// The reply reached its own limit of tokens.
    CutOff,
    /// The prompt and the reply filled the context window.
    ContextFull,
    /// With the provider's reason, which may be empty.
    Refused(String),
    /// A reason that this client does not know, and so never takes for an answer.
    Other(String),
}

#[derive(Clone, Debug)]
pub struct Reply {
    /// What the model said, without its thinking.
    pub text: String,
    pub calls: Vec<ToolCall>,
    pub ending: Ending,
    /// The message to send back on the next turn. It holds the model's own words only.
    pub(super) echo: Value,
    /// How much of the request the server says that it read.
    pub(super) prompt_tokens: Option<u64>,
    /// How many tokens the server says that it generated.
    pub(super) reply_tokens: Option<u64>,
    /// The host to which the server says that it passed the request on.
    pub(super) relayed_to: Option<String>,
}

impl ToolCall {
    /// The arguments, if this calls `tool` with well-formed ones; otherwise what to tell the model.
    pub fn arguments_for<T: DeserializeOwned>(&self, tool: &Tool) -> Result<T, String> {
        if self.name != tool.name {
            return Err(format!("there is no tool {:?}; the only one is {}", self.name, tool.name));
        }
        serde_json::from_str(&self.arguments).map_err(|error| format!("the arguments are not valid: {error}"))
    }
}

impl Request {
    /// The system prompt and all that was said to the model.
    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        let said = self.turns.iter().flat_map(|turn| match turn {
            Turn::User(text) => vec![text.as_str()],
            Turn::Model(_) => vec![],
            Turn::Results(results) => results.iter().map(|result| result.text.as_str()).collect(),
        });
        std::iter::once(self.system.as_str()).chain(said)
    }

    /// Replaces the older half of the results with a notice, and returns how many those were.
    /// The opening message and the newest turn are kept.
    pub(super) fn drop_older_results(&mut self) -> usize {
        let notice = Redacted::fill("[This result was removed, because the context window was full.]", &[]);
        let [_, between @ .., _] = &mut self.turns[..] else { return 0 };
        let results = between.iter_mut().flat_map(|turn| match turn {
            Turn::User(text) => vec![text],
            Turn::Model(_) => vec![],
            Turn::Results(results) => results.iter_mut().map(|result| &mut result.text).collect(),
        });
        let results: Vec<_> = results.filter(|text| text.len() > notice.len()).collect();
        let drop_count = results.len().div_ceil(2);
        results.into_iter().take(drop_count).for_each(|text| text.clone_from(&notice));
        drop_count
    }
}

/// `text` without what a model thinks aloud. Some templates supply the opening tag themselves, so
/// a closing tag alone counts; an opening tag alone means that the thinking never ended. A tag within a
/// sentence or a code fence is only quoted.
pub(super) fn without_thinking(text: &str) -> String {
    let mut rest = text.trim_start();
    for (opening, closing) in [("<think>", "</think>"), ("<thinking>", "</thinking>")] {
        let has_opened = rest.starts_with(opening);
        let mut ends = rest.match_indices(closing).map(|(at, _)| at);
        let end = match has_opened {
            true => ends.clone().find(|&at| is_tag(rest, at, closing)).or_else(|| ends.next()),
            false => ends.find(|&at| is_tag(rest, at, closing) && !is_fenced(&rest[..at])),
        };
        rest = end.map_or(rest, |at| rest[at + closing.len()..].trim_start());
        let starts = |at: &usize| is_tag(rest, *at, opening) && !is_fenced(&rest[..*at]);
        rest = &rest[..rest.match_indices(opening).map(|(at, _)| at).find(starts).unwrap_or(rest.len())];
    }
    rest.trim().to_owned()
}

/// Whether the tag at `at` starts its line, or ends it with no blank or quote before it.
fn is_tag(text: &str, at: usize, tag: &str) -> bool {
    let (before, after) = (&text[..at], &text[at + tag.len()..]);
    before.is_empty()
        || before.ends_with('\n')
        || (after.starts_with('\n') && !before.ends_with([' ', '`', '"', '\'']))
}

fn is_fenced(before: &str) -> bool {
    before.matches("```").count() % 2 == 1
}
