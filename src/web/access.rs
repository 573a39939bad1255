//! Who may use the console: a browser that came by a loopback name and holds the secret.

use anyhow::Result;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use subtle::ConstantTimeEq;

/// Sent with every response.
pub const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub struct Access {
    port: u16,
    secret: String,
}

impl Access {
    pub fn new(port: u16) -> Result<Self> {
        Ok(Self { port, secret: hex::encode(labguard_sys::generate_random_bytes::<24>()?) })
    }

    /// A browser keeps the part after `#` to itself, so the secret is in no request line.
    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}/#{}", self.port, self.secret)
    }

    /// Turns away other sites, and names of theirs that have been pointed at loopback.
    pub fn check_source(&self, headers: &HeaderMap) -> Result<(), String> {
        let [host] = headers.get_all(HOST).iter().collect::<Vec<_>>()[..] else {
            return Err("the request must have one Host header".into());
        };
        let port = self.port;
        if !["127.0.0.1", "localhost"].iter().any(|name| *host == format!("{name}:{port}")) {
            return Err(format!(
                "open this console as 127.0.0.1:{port}; a tunnel needs that port at both ends"
            ));
        }
        let own = [b"http://", host.as_bytes()].concat();
        match headers.get_all(ORIGIN).iter().all(|origin| origin.as_bytes() == own) {
            true => Ok(()),
            false => Err("another site may not use this console".into()),
        }
    }

    pub fn has_secret(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        given.is_some_and(|given| given.ct_eq(self.secret.as_bytes()).into())
    }
}
