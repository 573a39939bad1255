//! Talking to a model. This is the only module that speaks HTTP, and it sends only `Redacted` text.

mod anthropic;
mod chat;
mod client;
mod endpoint;
mod message;
mod ollama;
mod openai;
mod rejection;
mod retry;
mod transport;

pub use chat::{Budget, Chat, Spent, Stop};
pub use client::{Model, Options, Provider};
pub use message::{Ending, Reply, Request, Tool, ToolCall, ToolResult, Turn};

use anyhow::Result;
use serde_json::Value;

/// One provider's way of writing requests and replies.
trait Dialect {
    /// What follows the base URL.
    fn path(&self) -> &'static str;

    /// Headers besides the content type and the key.
    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    fn body(&self, request: &Request, model: &Model) -> Value;

    fn reply(&self, body: Value) -> Result<Reply>;
}
