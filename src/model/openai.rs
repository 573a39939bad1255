//! The Chat Completions format, which many servers offer.

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use super::message::without_thinking;
use super::{Dialect, Ending, Model, Reply, Request, Tool, ToolCall, Turn};

/// The services that document `prompt_cache_key`. Other servers cache unasked, or reject unknown parameters.
const CACHE_KEY_ORIGINS: [&str; 2] = ["https://api.openai.com/", "https://api.mistral.ai/"];

pub struct OpenAi;

#[derive(Deserialize)]
struct Choice {
    message: Message,
    /// Some gateways leave it null for a whole reply.
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Message {
    #[serde(default)]
    content: Value,
    refusal: Option<String>,
    tool_calls: Option<Vec<Call>>,
}

#[derive(Deserialize)]
struct Call {
    id: Option<String>,
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    /// JSON text, or from Mistral an object.
    #[serde(default)]
    arguments: Value,
}

impl Dialect for OpenAi {
    fn path(&self) -> &'static str {
        "/chat/completions"
    }

    fn body(&self, request: &Request, model: &Model) -> Value {
        let result = |call: &ToolCall| json!({ "tool_call_id": call.id });
        let mut body = json!({ "model": model.name(), "messages": messages(request, result) });
        // OpenAI's newer models refuse the older name; several other servers ignore the newer one.
        let limit = if model.wants_newer_limit() { "max_completion_tokens" } else { "max_tokens" };
        body[limit] = model.reply_tokens().into();
        if model.accepts_caching() && CACHE_KEY_ORIGINS.iter().any(|origin| model.url().starts_with(origin)) {
            body["prompt_cache_key"] = labguard_files::sha256(request.system.as_str()).into();
        }
        if let Some(schema) = request.format {
            let format = json!({ "name": "reply", "strict": true, "schema": schema() });
            body["response_format"] = json!({ "type": "json_schema", "json_schema": format });
        } else if !request.tools.is_empty() {
            body["tools"] = tools(request);
        }
        body
    }

    fn reply(&self, body: Value) -> Result<Reply> {
        let choice = body["choices"].get(0).context("it has no choices")?;
        let Choice { message, finish_reason } = Choice::deserialize(choice)?;
        let mut raw_message = choice["message"].clone();
        let mut calls = Vec::new();
        for (index, Call { id, function }) in message.tool_calls.into_iter().flatten().enumerate() {
            // Mistral may leave the ID out, and then accepts only nine letters or digits.
            let id = id.unwrap_or_else(|| format!("call{index:05}"));
            let arguments = match function.arguments {
                Value::String(text) => text,
                Value::Null => "{}".to_owned(),
                object => object.to_string(),
            };
            if let Some(Value::Object(raw_call)) = raw_message["tool_calls"].get_mut(index) {
                raw_call.insert("id".into(), id.as_str().into());
                raw_call.insert("function".into(), json!({ "name": function.name, "arguments": arguments }));
            }
            calls.push(ToolCall { id, name: function.name, arguments });
        }
        let text = without_thinking(&extract_text(&message.content)?);
        let (refusal, mut echo) = (message.refusal.unwrap_or_default(), echo(&text, &raw_message));
        // Servers that give the reasoning apart, in a field or a chunk, need it back on the next turn.
        if message.content.is_array() {
            echo["content"] = message.content;
        }
        for name in ["reasoning", "reasoning_content", "reasoning_details"] {
            if let Some(reasoning) = choice["message"].get(name).filter(|it| !it.is_null()) {
                echo[name] = reasoning.clone();
            }
        }
        Ok(Reply {
            echo,
            relayed_to: None,
            text,
            calls,
            ending: match finish_reason.as_deref().unwrap_or("stop") {
                _ if !refusal.is_empty() => Ending::Refused(refusal),
                "stop" | "tool_calls" => Ending::Complete,
                "length" => Ending::CutOff,
                "model_length" => Ending::ContextFull,
                "content_filter" => Ending::Refused("content_filter".into()),
                other => Ending::Other(other.into()),
            },
            prompt_tokens: body["usage"]["prompt_tokens"].as_u64(),
            reply_tokens: body["usage"]["completion_tokens"].as_u64(),
        })
    }
}

/// The text of a message's `content`. Of a list of chunks, only those of type `text` count.
fn extract_text(content: &Value) -> Result<String> {
    Ok(match content {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(chunks) => chunks
            .iter()
            .filter(|chunk| chunk["type"] == "text")
            .filter_map(|chunk| chunk["text"].as_str())
            .collect(),
        _ => bail!("the message's content is neither text nor a list of chunks"),
    })
}

/// The conversation; `result` starts the message that answers a call, which is where Ollama differs.
pub fn messages(request: &Request, result: impl Fn(&ToolCall) -> Value) -> Vec<Value> {
    let mut messages = vec![json!({ "role": "system", "content": request.system })];
    for turn in &request.turns {
        match turn {
            Turn::User(text) => messages.push(json!({ "role": "user", "content": text })),
            Turn::Model(reply) => messages.push(reply.echo.clone()),
            Turn::Results(results) => messages.extend(results.iter().map(|answer| {
                let mut message = result(&answer.call);
                message["role"] = "tool".into();
                message["content"] = answer.text.as_str().into();
                message
            })),
        }
    }
    messages
}

pub fn tools(request: &Request) -> Value {
    let function = |tool: &Tool| {
        let function =
            json!({ "name": tool.name, "description": tool.description, "parameters": (tool.parameters)() });
        json!({ "type": "function", "function": function })
    };
    request.tools.iter().map(function).collect()
}

/// The model's `message` as it goes back: its words and its calls, without its thinking.
pub fn echo(text: &str, message: &Value) -> Value {
    let mut echo = json!({ "role": "assistant", "content": text });
    if message["tool_calls"].get(0).is_some() {
        echo["tool_calls"] = message["tool_calls"].clone();
    }
    echo
}
