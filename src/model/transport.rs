//! One POST, with a time limit, a size limit and retries.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Error};

use super::endpoint::Endpoint;
use super::retry::RetryPolicy;

/// The delays between one request's attempts may add up to this, or to its timeout if that is longer.
const MIN_DELAY_BUDGET: Duration = Duration::from_secs(120);
/// The operator is told of a delay from this length on.
const MIN_REPORTED_DELAY: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: u64 = 4 << 20;
const MAX_MESSAGE_CHARS: usize = 400;

pub struct Transport {
    pub endpoint: Endpoint,
    agent: Agent,
    headers: Vec<(&'static str, String)>,
    max_total_delay: Duration,
    notify: fn(&str),
}

pub enum Failure {
    Unreachable(String),
    TimedOut,
    /// An HTTP status other than success, and the server's message.
    Status(u16, String),
    Other(String),
}

/// A failed attempt, and how to retry it if that could help.
struct AttemptError(Failure, Option<RetryPolicy>);

impl Transport {
    pub fn new(
        endpoint: Endpoint,
        headers: Vec<(&'static str, String)>,
        timeout: Duration,
        notify: fn(&str),
    ) -> anyhow::Result<Self> {
        let roots = if endpoint.is_encrypted() { trusted_roots()? } else { RootCerts::WebPki };
        // The other provider, aws-lc, has a constructor that would run before every subcommand.
        #[allow(deprecated)]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let config = Agent::config_builder()
            .tls_config(
                TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(crypto).build(),
            )
            .proxy(endpoint.proxy.clone())
            // A redirect would take the text, and perhaps the key, to a host that nobody chose.
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(timeout))
            .user_agent(concat!("labguard/", env!("CARGO_PKG_VERSION")));
        Ok(Self {
            endpoint,
            agent: config.build().new_agent(),
            headers,
            max_total_delay: timeout.max(MIN_DELAY_BUDGET),
            notify,
        })
    }

    pub fn post(&self, body: &str) -> Result<Vec<u8>, Failure> {
        let (mut retry_count, mut remaining) = (0, self.max_total_delay);
        loop {
            let AttemptError(failure, policy) = match self.attempt(body) {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            let Some(delay) = policy.and_then(|policy| policy.get_delay(retry_count)) else {
                return Err(failure);
            };
            // An earlier retry than the server asked for would only be refused again.
            remaining = match (remaining.checked_sub(delay), failure) {
                (Some(remaining), _) => remaining,
                (None, Failure::Status(status, message)) => {
                    let advice = format!(
                        "a retry is due in {} s; try again then, or raise --timeout",
                        delay.as_secs()
                    );
                    return Err(Failure::Status(status, format!("{message}; {advice}")));
                }
                (None, failure) => return Err(failure),
            };
            if delay >= MIN_REPORTED_DELAY {
                (self.notify)(&format!("{} is busy; retrying in {} s", self.endpoint.url, delay.as_secs()));
            }
            std::thread::sleep(delay);
            retry_count += 1;
        }
    }

    fn attempt(&self, body: &str) -> Result<Vec<u8>, AttemptError> {
        let mut request = self.agent.post(&self.endpoint.url).content_type("application/json");
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let mut response = request.send(body).map_err(classify_error)?;
        let content = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec();
        let status = response.status();
        if status.is_success() {
            let content = content.map_err(classify_error)?;
            // A gateway has sent its status by the time that the model behind it fails.
            return match error_in(&serde_json::from_slice(&content).unwrap_or_default()) {
                Some(_) => Err(AttemptError(Failure::Status(status.as_u16(), self.message(&content)), None)),
                None => Ok(content),
            };
        }
        let message = self.message(&content.unwrap_or_default());
        let policy = RetryPolicy::from_response(status.as_u16(), response.headers(), &message);
        Err(AttemptError(Failure::Status(status.as_u16(), message), policy))
    }

    /// The server's explanation of an error. Some servers quote the key that they were given.
    fn message(&self, content: &[u8]) -> String {
        let body: Value = serde_json::from_slice(content).unwrap_or_default();
        let explained = error_in(&body).and_then(|error| error["message"].as_str().or(error.as_str()));
        let mut message =
            explained.map_or_else(|| String::from_utf8_lossy(content).into_owned(), str::to_owned);
        for key in self.headers.iter().filter_map(|(_, value)| value.strip_prefix("Bearer ")) {
            message = message.replace(key, "[REDACTED]");
        }
        crate::redact::mask_secrets(message.trim()).chars().take(MAX_MESSAGE_CHARS).collect()
    }
}

/// The system's certificates, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name. They are read now,
/// since triage can read no such file once it is confined.
fn trusted_roots() -> anyhow::Result<RootCerts> {
    let found = rustls_native_certs::load_native_certs();
    match (&found.certs[..], found.errors.first()) {
        ([], Some(error)) => anyhow::bail!(
            "cannot read the trusted certificates ({error}); check SSL_CERT_FILE and SSL_CERT_DIR"
        ),
        ([], None) => Ok(RootCerts::WebPki),
        (roots, _) => Ok(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into()),
    }
}

/// The error that a response holds, wherever its server puts it.
fn error_in(body: &Value) -> Option<&Value> {
    let whole = (body["object"] == "error").then_some(body);
    [&body["error"], &body["choices"][0]["error"]]
        .into_iter()
        .find(|it| it.is_object() || it.as_str().is_some_and(|text| !text.is_empty()))
        .or(whole)
}

fn classify_error(error: Error) -> AttemptError {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, InvalidData, UnexpectedEof};
    match error {
        Error::Timeout(ureq::Timeout::Connect | ureq::Timeout::Resolve)
        | Error::HostNotFound
        | Error::ConnectionFailed => AttemptError(Failure::Unreachable(error.to_string()), None),
        // The model may still be working on it; asking again would only double the load.
        Error::Timeout(_) => AttemptError(Failure::TimedOut, None),
        Error::Io(cause) => match cause.kind() {
            BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof => AttemptError(
                Failure::Other(format!("the connection broke: {cause}")),
                Some(RetryPolicy::BROKEN_CONNECTION),
            ),
            InvalidData => AttemptError(Failure::Other(cause.to_string()), None),
            _ => AttemptError(Failure::Unreachable(cause.to_string()), None),
        },
        _ => AttemptError(Failure::Other(error.to_string()), None),
    }
}
