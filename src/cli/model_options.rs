//! The options that `triage`, `agent` and `canary` share.

use std::time::Duration;

use anyhow::Result;
use clap::value_parser;

use super::output;
use crate::model::{Budget, Model, Options, Provider};

#[derive(clap::Args)]
#[command(next_help_heading = "Model options")]
pub struct ModelOptions {
    /// The kind of server. Keys come from ANTHROPIC_API_KEY and OPENAI_API_KEY
    #[arg(long, value_enum, env = "LABGUARD_PROVIDER", default_value = "ollama")]
    provider: Provider,
    /// The model [default: qwen3:4b-instruct for ollama, claude-sonnet-5-6 for anthropic]
    #[arg(long, value_name = "NAME", env = "LABGUARD_MODEL")]
    model: Option<String>,
    /// The server's base URL [default: OLLAMA_HOST, ANTHROPIC_BASE_URL or OPENAI_BASE_URL, else the usual one]
    #[arg(long)]
    url: Option<String>,
    /// The size of the model's context [default: 16384 for ollama, 200000 for anthropic, 32768 for openai]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(2048..=10_000_000))]
    context_tokens: Option<u64>,
    /// The longest reply [default: an eighth of the context, at most 16384]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    reply_tokens: Option<u64>,
    /// How long to wait for each reply
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = value_parser!(u64).range(1..=86_400))]
    timeout: u64,
    /// The most replies in one conversation
    #[arg(long, value_name = "N", default_value_t = 12)]
    max_turns: usize,
    /// The most tool calls in one conversation
    #[arg(long, value_name = "N", default_value_t = 24)]
    max_calls: usize,
    /// The most bytes sent in one conversation, over all its requests
    #[arg(long, value_name = "N", default_value_t = 2_000_000)]
    max_bytes: usize,
}

impl ModelOptions {
    pub fn model(&self) -> Result<Model> {
        Model::new(Options {
            provider: self.provider,
            name: self.model.clone(),
            url: self.url.clone(),
            context_tokens: self.context_tokens,
            reply_tokens: self.reply_tokens,
            timeout: Duration::from_secs(self.timeout),
            notify: |notice| output::remark(notice),
        })
    }

    pub fn budget(&self) -> Budget {
        Budget { turns: self.max_turns, tool_calls: self.max_calls, bytes: self.max_bytes }
    }
}
