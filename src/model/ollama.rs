//! Ollama's `/api/chat`.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::message::without_thinking;
use super::{Dialect, Ending, Model, Reply, Request, ToolCall, openai};

pub struct Ollama;

#[derive(Deserialize)]
struct Response {
    message: Message,
    done: Option<bool>,
    done_reason: Option<String>,
    /// It includes what was cached.
    prompt_eval_count: Option<u64>,
    eval_count: Option<u64>,
    remote_host: Option<String>,
}

#[derive(Deserialize)]
struct Message {
    content: Option<String>,
    tool_calls: Option<Vec<Call>>,
}

#[derive(Deserialize)]
struct Call {
    #[serde(default)]
    id: String,
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    #[serde(default)]
    arguments: Value,
}

impl Dialect for Ollama {
    fn path(&self) -> &'static str {
        "/api/chat"
    }

    fn body(&self, request: &Request, model: &Model) -> Value {
        let result = |call: &ToolCall| json!({ "tool_name": call.name });
        let mut body = json!({
            "model": model.name(),
            "messages": openai::messages(request, result),
            "stream": false,
            "think": false,
            // Without these two, a prompt that is too long silently loses its start.
            "truncate": false,
            "shift": false,
            "options": { "num_ctx": model.context_tokens(), "num_predict": model.reply_tokens(), "temperature": 0 },
        });
        // A format is enforced token by token, which leaves no way to call a tool.
        match request.format {
            Some(schema) => body["format"] = schema(),
            None if request.tools.is_empty() => {}
            None => body["tools"] = openai::tools(request),
        }
        body
    }

    fn reply(&self, body: Value) -> Result<Reply> {
        let Response { message, done, done_reason, prompt_eval_count, eval_count, remote_host } =
            Response::deserialize(&body)?;
        ensure!(done != Some(false), "it is only the first part of a stream");
        let text = without_thinking(&message.content.unwrap_or_default());
        let calls = message.tool_calls.into_iter().flatten().map(|Call { id, function }| ToolCall {
            id,
            name: function.name,
            arguments: function.arguments.to_string(),
        });
        Ok(Reply {
            echo: openai::echo(&text, &body["message"]),
            text,
            calls: calls.collect(),
            ending: match done_reason.as_deref() {
                None | Some("stop") => Ending::Complete,
                Some("length") => Ending::CutOff,
                Some(other) => Ending::Other(other.into()),
            },
            prompt_tokens: prompt_eval_count,
            reply_tokens: eval_count,
            relayed_to: remote_host.filter(|host| !host.is_empty()),
        })
    }
}
