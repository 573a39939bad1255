//! What each provider demands of a request, and what labguard must ask of it.

use anyhow::{Result, ensure};

use crate::common::{Value, json};
use crate::server::{KEY, Received};

/// Its text must never be acted on, and it must come back unchanged.
pub fn thinking_block() -> Value {
    json!({ "type": "thinking", "thinking": "RUN: wc -c thought", "signature": "c2lnbmVk" })
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn check(provider: &str, request: &Received) -> Result<()> {
    let (path, keys) = match provider {
        "ollama" => ("/api/chat", "model messages stream think truncate shift options tools format"),
        "anthropic" => ("/v1/messages", "model messages max_tokens system tools output_config cache_control"),
        _ => {
            ("/v1/chat/completions", "model messages max_tokens max_completion_tokens tools response_format")
        }
    };
    let (head, body) = (&request.head, request.json());
    ensure!(
        head.starts_with(&format!("post {path} ")) && head.contains("content-type: application/json"),
        "{head}"
    );
    ensure!(
        head.contains(&format!("authorization: bearer {KEY}\r")) == (provider != "ollama"),
        "the key: {head}"
    );
    ensure!(!request.body.contains(KEY), "the key is in the body");
    for key in body.as_object().unwrap().keys() {
        ensure!(keys.split(' ').any(|known| known == key), "unknown key {key}");
    }
    let messages = list(&body["messages"]);
    ensure!(
        messages.last().is_some_and(|last| last["role"] != "assistant"),
        "the last message is the model's"
    );
    match provider {
        "anthropic" => anthropic(head, &body, messages),
        "ollama" => {
            ensure!(
                ["stream", "think", "truncate", "shift"].iter().all(|key| body[key] == false),
                "a switch is on"
            );
            ensure!(
                body["options"]["num_ctx"].is_u64() && body["options"]["num_predict"].is_u64(),
                "no sizes"
            );
            calls_are_answered(messages, |call, result| call["function"]["name"] == result["tool_name"])
        }
        _ => calls_are_answered(messages, |call, result| call["id"] == result["tool_call_id"]),
    }
}

fn calls_are_answered(messages: &[Value], belong_together: fn(&Value, &Value) -> bool) -> Result<()> {
    ensure!(messages[0]["role"] == "system", "no system prompt");
    for (index, message) in messages.iter().enumerate().filter(|(_, message)| message["role"] != "tool") {
        let results: Vec<_> =
            messages[index + 1..].iter().take_while(|next| next["role"] == "tool").collect();
        let calls = list(&message["tool_calls"]);
        let match_up = calls.iter().zip(&results).all(|(call, result)| belong_together(call, result));
        ensure!(
            calls.len() == results.len() && match_up,
            "the calls of message {index} and their results differ"
        );
    }
    Ok(())
}

fn anthropic(head: &str, body: &Value, messages: &[Value]) -> Result<()> {
    ensure!(
        head.contains("anthropic-version: 2026-10-21") && body["max_tokens"].is_u64(),
        "version or max_tokens"
    );
    ensure!(
        list(&body["tools"]).iter().all(|tool| tool["input_schema"]["type"] == "object"),
        "a tool's schema"
    );
    if let Some(config) = body.get("output_config") {
        let schema = config["format"]["schema"].to_string();
        let closed = schema.matches("\"additionalProperties\":false").count();
        ensure!(
            closed > 0 && closed == schema.matches("\"object\"").count() && !schema.contains("oneOf"),
            "{schema}"
        );
    }
    let ids = |message: &Value, key: &str| {
        Vec::from_iter(list(&message["content"]).iter().filter_map(|it| it.get(key).cloned()))
    };
    for pair in messages[1..].chunks(2) {
        ensure!(pair[0]["role"] == "assistant" && pair[1]["role"] == "user", "the roles do not alternate");
        ensure!(pair[0]["content"][0] == thinking_block(), "a thinking block was changed");
        ensure!(ids(&pair[0], "id") == ids(&pair[1], "tool_use_id"), "a tool_use has no tool_result");
    }
    Ok(())
}
