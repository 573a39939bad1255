//! Where requests go, and by which way.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use ureq::http::Uri;
use ureq::{Proxy, ProxyProtocol};

pub struct Endpoint {
    pub url: Uri,
    pub proxy: Option<Proxy>,
}

impl Endpoint {
    /// `base` may be a bare `host` or `host:port`, as in `OLLAMA_HOST`; a bare host gets `bare_port`.
    pub fn new(base: &str, path: &str, bare_port: u16) -> Result<Self> {
        // Said without quoting the URL, since what is wrong with it may be a password.
        const MALFORMED: &str =
            "the model's URL must look like http://127.0.0.1:11434, with no user or query";
        let base = base.trim().trim_end_matches('/');
        ensure!(!base.contains(['@', '?', '#']), MALFORMED);
        let base = match base.parse::<Uri>() {
            _ if base.contains("://") => base.to_owned(),
            Ok(bare) if bare.port().is_none() => format!("http://{base}:{bare_port}"),
            _ if base.starts_with(':') => format!("http://127.0.0.1{base}"),
            _ => format!("http://{base}"),
        };
        // People paste the whole URL, or the base with its `/v1`, as often as the base alone.
        let version = if path.starts_with("/v1/") { "/v1" } else { path };
        let base = base.strip_suffix(path).or(base.strip_suffix(version)).unwrap_or(&base);
        let url: Uri = format!("{base}{path}").parse().context(MALFORMED)?;
        let has_bad_port = url.port().is_none() && url.authority().map(|it| it.as_str()) != url.host();
        ensure!(matches!(url.scheme_str(), Some("http" | "https")) && !has_bad_port, MALFORMED);
        let mut endpoint = Self { url, proxy: None };
        // A proxy would take a request for this machine off it.
        if !endpoint.is_on_this_machine() {
            for name in ["ALL_PROXY", "all_proxy", "HTTPS_PROXY", "https_proxy"] {
                let is_usable = |value: String| value.is_empty() || Proxy::new(&value).is_ok();
                ensure!(
                    std::env::var(name).map_or(true, is_usable),
                    "{name} is not a proxy's URL; correct it, or unset it"
                );
            }
            // An HTTP proxy would read plain HTTP. A SOCKS proxy is the way to the server, whatever it carries.
            let may_carry = |proxy: &Proxy| {
                endpoint.is_encrypted()
                    || !matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https)
            };
            endpoint.proxy =
                Proxy::try_from_env().filter(|proxy| may_carry(proxy) && !proxy.is_no_proxy(&endpoint.url));
        }
        Ok(endpoint)
    }

    pub fn is_encrypted(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    pub fn is_on_this_machine(&self) -> bool {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_own = |address: IpAddr| address.to_canonical().is_loopback() || address.is_unspecified();
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(is_own)
    }

    /// The TCP port that a request connects to.
    pub fn port(&self) -> u16 {
        let own = self.url.port_u16().unwrap_or(if self.is_encrypted() { 443 } else { 80 });
        self.proxy.as_ref().map_or(own, Proxy::port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_may_be_written_in_the_usual_ways() {
        for (base, path, url) in [
            ("0.0.0.0", "/api/chat", "http://0.0.0.0:11434/api/chat"),
            (":99", "/api/chat", "http://127.0.0.1:99/api/chat"),
            ("[::1]:99/", "/api/chat", "http://[::1]:99/api/chat"),
            ("http://localhost/api/chat", "/api/chat", "http://localhost/api/chat"),
            ("https://localhost/v1/", "/v1/messages", "https://localhost/v1/messages"),
            ("https://localhost/v1/", "/chat/completions", "https://localhost/v1/chat/completions"),
        ] {
            let endpoint = Endpoint::new(base, path, 11434).unwrap();
            assert!(endpoint.url == url && endpoint.is_on_this_machine(), "{base} gave {}", endpoint.url);
        }
        for base in ["ftp://localhost", "http://a:b@localhost", "http://localhost:99999", "a b"] {
            assert!(Endpoint::new(base, "/api/chat", 11434).is_err(), "{base}");
        }
    }
}
