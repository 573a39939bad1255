//! A model behind a provider: its settings, and one question at a time.

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use labguard_display as display;

use super::anthropic::Anthropic;
use super::endpoint::Endpoint;
use super::ollama::Ollama;
use super::openai::OpenAi;
use super::rejection::Rejection;
use super::transport::{Failure, Transport};
use super::{Dialect, Ending, Reply, Request};

/// Logs are full of numbers, which take far more tokens than prose does.
const LOG_BYTES_PER_TOKEN: f64 = 1.7;
/// From here on, even a tiny count of tokens read is taken at its word.
const LONG_PROMPT_TOKENS: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Provider {
    Ollama,
    Anthropic,
    /// Any server that offers OpenAI's Chat Completions
    Openai,
}

/// What goes with a provider unless the operator says otherwise.
struct Defaults {
    dialect: &'static dyn Dialect,
    url: &'static str,
    url_variable: &'static str,
    key_variable: Option<&'static str>,
    /// For a base URL given as a bare host.
    port: u16,
    model: Option<&'static str>,
    context_tokens: u64,
}

impl Provider {
    fn defaults(self) -> Defaults {
        match self {
            Self::Ollama => Defaults {
                dialect: &Ollama,
                url: "http://127.0.0.1:11434",
                url_variable: "OLLAMA_HOST",
                key_variable: None,
                port: 11434,
                model: Some("qwen3:4b-instruct"),
                context_tokens: 16_384,
            },
            Self::Anthropic => Defaults {
                dialect: &Anthropic,
                url: "https://api.anthropic.com",
                url_variable: "ANTHROPIC_BASE_URL",
                key_variable: Some("ANTHROPIC_API_KEY"),
                port: 80,
                model: Some("claude-sonnet-5-6"),
                context_tokens: 200_000,
            },
            Self::Openai => Defaults {
                dialect: &OpenAi,
                url: "https://api.openai.com/v1",
                url_variable: "OPENAI_BASE_URL",
                key_variable: Some("OPENAI_API_KEY"),
                port: 80,
                model: None,
                context_tokens: 32_768,
            },
        }
    }
}

pub struct Options {
    pub provider: Provider,
    pub name: Option<String>,
    pub url: Option<String>,
    pub context_tokens: Option<u64>,
    pub reply_tokens: Option<u64>,
    pub timeout: Duration,
    /// Shows the operator a notice.
    pub notify: fn(&str),
}

pub struct Model {
    provider: Provider,
    name: String,
    context_tokens: u64,
    reply_tokens: u64,
    has_key: bool,
    transport: Transport,
    notify: fn(&str),
    has_told_of_relay: Cell<bool>,
    has_refused_older_limit: Cell<bool>,
    has_refused_caching: Cell<bool>,
}

/// The server says that this model cannot call tools.
#[derive(Debug)]
pub(super) struct NoToolCalls;

impl fmt::Display for NoToolCalls {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("the model cannot call tools")
    }
}

/// The request does not fit into the model's context window.
#[derive(Debug)]
pub(super) struct ContextFull;

impl fmt::Display for ContextFull {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("the model's context window is full")
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Model {
    /// Sends nothing yet. The key, if the provider has one, comes from the environment.
    pub fn new(options: Options) -> Result<Self> {
        let Options { provider, name, url, context_tokens, reply_tokens, timeout, notify } = options;
        let defaults = provider.defaults();
        let base = url.or_else(|| variable(defaults.url_variable)).unwrap_or_else(|| defaults.url.into());
        let endpoint = Endpoint::new(&base, defaults.dialect.path(), defaults.port)?;
        let mut headers: Vec<_> =
            defaults.dialect.headers().iter().map(|&(name, value)| (name, value.into())).collect();
        let key = defaults.key_variable.and_then(|name| Some((name, variable(name)?)));
        if let Some((name, key)) = &key {
            ensure!(
                key.bytes().all(|byte| byte.is_ascii_graphic()),
                "{name} holds characters that no key has"
            );
            let is_private = endpoint.is_encrypted() || endpoint.is_on_this_machine();
            ensure!(
                is_private,
                "{name} would travel unencrypted to {}; use https, or unset it",
                endpoint.url
            );
            headers.push(("authorization", format!("Bearer {key}")));
        }
        let context_tokens = context_tokens.unwrap_or(defaults.context_tokens);
        let reply_tokens = reply_tokens.unwrap_or((context_tokens / 8).min(16_384));
        ensure!(reply_tokens <= context_tokens / 2, "--reply-tokens may be at most half of --context-tokens");
        let name = name.or(defaults.model.map(Into::into)).context("name the model with --model")?;
        let transport = Transport::new(endpoint, headers, timeout, notify)?;
        let (has_told_of_relay, has_refused_older_limit, has_refused_caching) = Default::default();
        let model = Self {
            provider,
            name,
            context_tokens,
            reply_tokens,
            has_key: key.is_some(),
            transport,
            notify,
            has_told_of_relay,
            has_refused_older_limit,
            has_refused_caching,
        };
        if model.is_local() && (model.name.ends_with(":cloud") || model.name.ends_with("-cloud")) {
            model.tell_of_relay("Ollama's cloud");
        }
        Ok(model)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn url(&self) -> String {
        self.transport.endpoint.url.to_string()
    }

    /// The TCP port that requests connect to.
    pub fn port(&self) -> u16 {
        self.transport.endpoint.port()
    }

    /// Whether the server is on this machine. It may still pass requests on.
    pub fn is_local(&self) -> bool {
        self.transport.endpoint.is_on_this_machine()
    }

    /// Says once that the text does not stay with the server that was named.
    fn tell_of_relay(&self, place: &str) {
        if !self.has_told_of_relay.replace(true) {
            let notice = format!("{} runs in {place}: the redacted text leaves this machine", self.name);
            (self.notify)(&display::escape_line(&notice));
        }
    }

    /// Whether the reply's limit goes by the name `max_completion_tokens`.
    pub(super) fn wants_newer_limit(&self) -> bool {
        self.has_refused_older_limit.get() || self.is_at_providers_own_url()
    }

    /// False once the server has rejected a request for prompt caching.
    pub(super) fn accepts_caching(&self) -> bool {
        !self.has_refused_caching.get()
    }

    /// What the operator can do once the server reports a full context window.
    pub(super) fn get_context_remedy(&self) -> &'static str {
        match self.provider {
            // Only Ollama takes the window's size from the request.
            Provider::Ollama => "raise --context-tokens, or send less",
            Provider::Anthropic | Provider::Openai => {
                "lower --context-tokens so that less is sent, or use a model with a larger window"
            }
        }
    }

    pub(super) fn notify_operator(&self, notice: &str) {
        (self.notify)(notice);
    }

    /// About how many bytes of log text one request can hold.
    pub fn room(&self) -> usize {
        ((self.context_tokens - self.reply_tokens) as f64 * LOG_BYTES_PER_TOKEN) as usize
    }

    pub(super) fn context_tokens(&self) -> u64 {
        self.context_tokens
    }

    pub(super) fn reply_tokens(&self) -> u64 {
        self.reply_tokens
    }

    fn is_at_providers_own_url(&self) -> bool {
        self.url().starts_with(&format!("{}/", self.provider.defaults().url))
    }

    /// The exact bytes that asking would send.
    pub fn body(&self, request: &Request) -> String {
        self.provider.defaults().dialect.body(request, self).to_string()
    }

    pub(super) fn ask(&self, request: &Request) -> Result<Reply> {
        let defaults = self.provider.defaults();
        if let Some(name) = defaults.key_variable.filter(|_| !self.has_key && self.is_at_providers_own_url())
        {
            bail!("set {name} to your API key");
        }
        let least: u64 = request.texts().map(fewest_tokens).sum();
        let room = self.context_tokens - self.reply_tokens;
        if least > room {
            let error =
                anyhow!("the prompt needs at least {least} tokens, and {room} fit; raise --context-tokens");
            return Err(error.context(ContextFull));
        }

        let response = loop {
            let failure = match self.transport.post(&self.body(request)) {
                Ok(response) => break response,
                Err(failure) => failure,
            };
            match Rejection::from_failure(&failure) {
                Some(Rejection::OlderLimit) if !self.wants_newer_limit() => {
                    self.has_refused_older_limit.set(true)
                }
                Some(Rejection::PromptCaching) if self.accepts_caching() => {
                    self.has_refused_caching.set(true)
                }
                _ => return Err(self.explain(failure)),
            }
        };
        let parse = || defaults.dialect.reply(serde_json::from_slice(&response)?);
        let mut reply =
            parse().with_context(|| format!("cannot understand the reply from {}", self.url()))?;
        // Most servers report a full window as they do the reply's limit, but the reply is then shorter.
        if reply.ending == Ending::CutOff
            && reply.reply_tokens.is_some_and(|count| (1..self.reply_tokens * 9 / 10).contains(&count))
        {
            reply.ending = Ending::ContextFull;
        }
        if let Some(host) = &reply.relayed_to {
            self.tell_of_relay(&format!("Ollama's cloud, at {host}"));
        }
        // For a short prompt, a count below that of the system prompt is a server that does not count.
        let dropped =
            if least < LONG_PROMPT_TOKENS { fewest_tokens(request.system.as_str()) } else { 1 }..least;
        if let Some(read) = reply.prompt_tokens.filter(|read| dropped.contains(read)) {
            bail!(
                "the server read {read} tokens of a prompt of at least {least}, so it dropped text; \
                 enlarge its context, or give its true size with --context-tokens"
            );
        }
        Ok(reply)
    }

    fn explain(&self, failure: Failure) -> anyhow::Error {
        let (url, defaults) = (self.url(), self.provider.defaults());
        let is_ollama = self.provider == Provider::Ollama;
        let rejection = Rejection::from_failure(&failure);
        let (status, message) = match failure {
            Failure::Unreachable(cause) => {
                let remedy = if is_ollama { "start it with `ollama serve`" } else { "start the server" };
                return anyhow!(
                    "cannot reach {url} ({cause}); {remedy}, or set --url or {}",
                    defaults.url_variable
                );
            }
            Failure::TimedOut => return anyhow!("no reply from {url} in time; raise --timeout"),
            Failure::Other(cause) => return anyhow!("the request to {url} failed: {cause}"),
            Failure::Status(status, message) => (status, message),
        };
        let remedy = match (status, defaults.key_variable) {
            (300..=399, _) => "; redirects are not followed, so give the final --url".into(),
            (401 | 403, Some(name)) => format!("; check {name}"),
            (404, _) if is_ollama => {
                format!("; fetch the model with `ollama pull {}`", display::quote_word(&self.name))
            }
            (404, _) => "; check --model and --url".into(),
            _ if rejection == Some(Rejection::ContextFull) => format!("; {}", self.get_context_remedy()),
            _ => String::new(),
        };
        let error = anyhow!("{url} answered {status}: {}{remedy}", display::escape_line(&message));
        match rejection {
            Some(Rejection::Tools) => error.context(NoToolCalls),
            Some(Rejection::ContextFull) => error.context(ContextFull),
            _ => error,
        }
    }
}

/// A floor under any tokeniser's count: tokens do not span words, nor join letters with digits.
fn fewest_tokens(text: &str) -> u64 {
    let class = |byte: &u8| (byte.is_ascii_alphabetic(), byte.is_ascii_digit());
    let runs = text.as_bytes().chunk_by(|left, right| class(left) == class(right));
    runs.filter(|run| run[0].is_ascii_alphanumeric()).count() as u64
}
