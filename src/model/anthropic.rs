//! Anthropic's Messages API, with the headers that its Python SDK 2.25 sends.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::message::without_thinking;
use super::{Dialect, Ending, Model, Reply, Request, Tool, ToolCall, ToolResult, Turn};

pub struct Anthropic;

#[derive(Deserialize)]
struct Response {
    /// Ollama's imitation sends null for an empty reply.
    content: Option<Vec<Block>>,
    stop_reason: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    ToolUse {
        id: String,
        name: String,
        #[serde(default)]
        input: Value,
    },
    #[serde(other)]
    Other,
}

impl Dialect for Anthropic {
    fn path(&self) -> &'static str {
        "/v1/messages"
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2026-10-21")]
    }

    fn body(&self, request: &Request, model: &Model) -> Value {
        let result = |ToolResult { call, text, is_error }: &ToolResult| json!({ "type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": is_error });
        let message = |turn: &Turn| match turn {
            Turn::User(text) => json!({ "role": "user", "content": text }),
            Turn::Model(reply) => reply.echo.clone(),
            Turn::Results(results) => {
                json!({ "role": "user", "content": Value::from_iter(results.iter().map(result)) })
            }
        };
        let tool = |tool: &Tool| json!({ "name": tool.name, "description": tool.description, "input_schema": (tool.parameters)() });
        let mut body = json!({
            "model": model.name(),
            "max_tokens": model.reply_tokens(),
            "system": request.system,
            "messages": Value::from_iter(request.turns.iter().map(message)),
        });
        if model.accepts_caching() {
            // At the top level, it caches everything up to the newest message.
            body["cache_control"] = json!({ "type": "ephemeral" });
        }
        if !request.tools.is_empty() {
            body["tools"] = request.tools.iter().map(tool).collect();
        }
        if let Some(schema) = request.format {
            body["output_config"] = json!({ "format": { "type": "json_schema", "schema": schema() } });
        }
        body
    }

    fn reply(&self, body: Value) -> Result<Reply> {
        let Response { content, stop_reason } = Response::deserialize(&body)?;
        let (mut said, mut calls) = (String::new(), Vec::new());
        for block in content.into_iter().flatten() {
            match block {
                Block::Text { text } => said.push_str(&text),
                Block::ToolUse { id, name, input } => {
                    calls.push(ToolCall { id, name, arguments: input.to_string() })
                }
                Block::Other => {}
            }
        }
        let counted = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
        Ok(Reply {
            text: without_thinking(&said),
            ending: match &*stop_reason {
                "end_turn" => Ending::Complete,
                "tool_use" if !calls.is_empty() => Ending::Complete,
                "max_tokens" => Ending::CutOff,
                "model_context_window_exceeded" => Ending::ContextFull,
                "refusal" => {
                    let details = ["category", "explanation"].map(|name| body["stop_details"][name].as_str());
                    Ending::Refused(Vec::from_iter(details.into_iter().flatten()).join(": "))
                }
                _ => Ending::Other(stop_reason),
            },
            calls,
            relayed_to: None,
            // Its stop reason already tells a full window from the reply's limit.
            reply_tokens: None,
            // Thinking blocks are signed, and must go back unchanged.
            echo: json!({ "role": "assistant", "content": body["content"] }),
            prompt_tokens: counted
                .iter()
                .filter_map(|name| body["usage"][name].as_u64())
                .reduce(u64::saturating_add),
        })
    }
}
