//! Network arguments: hosts, ranges and URLs. Only forms that every tool parses identically are accepted.

use std::net::IpAddr;

use ipnet::IpNet;

use super::checker::{Checker, NamedPorts, PortRole};
use super::error::{ValidationError, invalid_value_error};
use super::spelling;
use crate::reach::{AddressSet, Ports, Span, format_network, parse_span, span, span_to_networks};

impl Checker<'_> {
    fn target_error(&self, what: &str, target: &str) -> ValidationError {
        let scope = &self.policy.scope;
        let known = scope
            .reach
            .networks
            .iter()
            .take(8)
            .map(format_network)
            .chain(scope.hosts.keys().take(8).cloned());
        let hint = match known.collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => "This scope has no lab network.".to_owned(),
            known => format!("The lab is {known}."),
        };
        ValidationError::out_of_scope(what, target, &hint)
    }

    /// Returns `requested` minus the host's own addresses and the excluded addresses.
    fn get_reachable_addresses(
        &mut self,
        requested: &Span,
        text: &str,
    ) -> Result<AddressSet, ValidationError> {
        let reach = &self.policy.scope.reach;
        // `::ffff:192.168.56.101` is the same number as the IPv4 address, but tools treat it differently.
        let is_mapped = requested.start().to_canonical() != *requested.start();
        if is_mapped || !reach.networks.iter().map(span).collect::<AddressSet>().covers(requested) {
            return Err(self.target_error("target outside lab networks", text));
        }
        let own = self
            .environment
            .get_addresses()
            .iter()
            .map(|(_, own)| (IpNet::from(own.addr()), "is this machine"));
        let exclusions: Vec<_> =
            reach.exclude.iter().map(|out| (*out, "is excluded by the scope")).chain(own).collect();
        let mut remaining = AddressSet::from_iter([requested.clone()]);
        for (network, reason) in exclusions {
            if remaining.overlaps(&span(&network)) {
                remaining.remove(&span(&network));
                if remaining.is_empty() {
                    return Err(self.target_error(&format!("target {reason}"), text));
                }
                self.findings
                    .notes
                    .push(format!("{} {reason}, and is left out of {text}", format_network(&network)));
            }
        }
        Ok(remaining)
    }

    /// One address or lab name. A name stays a name: the sandbox has its own hosts file.
    pub(super) fn check_host(&mut self, text: &str) -> Result<String, ValidationError> {
        let name = text.to_ascii_lowercase();
        let scope = &self.policy.scope;
        let (address, canonical) =
            match (text.parse::<IpAddr>(), scope.resolve_host_name(&name), scope.dns_server) {
                (Ok(address), ..) => (address, address.to_string()),
                (_, Some(address), _) => {
                    self.findings.names.push((name.clone(), address));
                    (address, name)
                }
                (_, _, Some(server)) if spelling::is_host_name(&name) => {
                    self.findings.notes.push(format!(
                    "{name} is looked up on {server}, and the kernel decides whether its address is in scope"
                ));
                    self.findings.targets.push(name.clone());
                    return Ok(name);
                }
                _ => return Err(self.target_error("target is not an IP address", text)),
            };
        self.get_reachable_addresses(&(address..=address), text)?;
        self.findings.targets.push(address.to_string());
        Ok(canonical)
    }

    pub(super) fn check_hosts(&mut self, text: &str) -> Result<Vec<String>, ValidationError> {
        let is_pattern = text.contains([',', '*', '-']) && text.chars().all(|c| "0123456789.,*-".contains(c));
        if is_pattern && parse_span(text).is_none() {
            return Err(invalid_value_error(
                text,
                "an address, a network, or a range such as 192.168.56.100-110",
            ));
        }
        let Some(requested) = parse_span(text) else { return Ok(vec![self.check_host(text)?]) };
        let remaining = self.get_reachable_addresses(&requested, text)?;
        let words: Vec<_> = remaining.spans().flat_map(|span| self.format_span(&span)).collect();
        self.findings.targets.extend_from_slice(&words);
        Ok(if self.profile.whole_ranges {
            self.narrow_to_single_range(&requested, remaining, text)
        } else {
            words
        })
    }

    /// For a tool that takes one range: returns a narrower range if that omits every excluded address, or else all of
    /// `requested`.
    fn narrow_to_single_range(
        &mut self,
        requested: &Span,
        mut remaining: AddressSet,
        text: &str,
    ) -> Vec<String> {
        let words = |span: &Span| {
            if self.profile.range_in_two_words && span.start() != span.end() {
                vec![span.start().to_string(), span.end().to_string()]
            } else {
                self.format_span(span)
            }
        };
        let whole = if text.contains('/') { self.format_span(requested) } else { words(requested) };
        if remaining.covers(requested) {
            return whole;
        }
        // The network and broadcast addresses are not hosts, and would only split the range.
        if text.parse::<ipnet::Ipv4Net>().is_ok_and(|network| network.prefix_len() <= 24) {
            for edge in [*requested.start(), *requested.end()] {
                remaining.remove(&(edge..=edge));
            }
        }
        match &remaining.spans().collect::<Vec<_>>()[..] {
            [only] if self.profile.range_in_two_words || words(only).len() == 1 => words(only),
            _ => {
                let note = format!(
                    "the tool takes {text} whole, so the kernel drops what it sends to those left out"
                );
                self.findings.notes.push(note);
                whole
            }
        }
    }

    /// `NAME:PORT:ADDRESS`
    pub(super) fn check_alias(&mut self, text: &str) -> Result<String, ValidationError> {
        let malformed = || invalid_value_error(text, "NAME:PORT:ADDRESS");
        let [name, port, address] = text.splitn(3, ':').collect::<Vec<_>>()[..] else {
            return Err(malformed());
        };
        let bare = address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(address);
        let parsed = bare.parse().ok().filter(|_| spelling::is_host_name(name)).ok_or_else(malformed)?;
        self.check_host(bare)?;
        self.record_last_target_port(port, PortRole::Named)?;
        let service = format!("{}:{port}", name.to_ascii_lowercase());
        self.findings.aliases.push((service.clone(), parsed));
        Ok(format!("{service}:{address}"))
    }

    fn record_last_target_port(&mut self, port: &str, role: PortRole) -> Result<(), ValidationError> {
        let ports = Ports::parse(port).ok().filter(|_| port.bytes().all(|b| b.is_ascii_digit()));
        let ports = ports.ok_or_else(|| invalid_value_error(port, "a port from 0 to 65535"))?;
        let target = self.findings.targets.last().cloned();
        self.findings.ports.push(NamedPorts { protocol: None, ports, target, role, scheme: None });
        Ok(())
    }

    fn format_span(&self, span: &Span) -> Vec<String> {
        let networks = span_to_networks(span);
        match (span.start(), span.end()) {
            (IpAddr::V4(first), IpAddr::V4(last))
                if self.profile.octet_ranges
                    && networks.len() > 1
                    && first.octets()[..3] == last.octets()[..3] =>
            {
                vec![format!("{first}-{}", last.octets()[3])]
            }
            _ => networks.iter().map(format_network).collect(),
        }
    }

    /// `HOST`, `HOST:PORT` or `[IPV6]:PORT`.
    pub(super) fn check_endpoint(
        &mut self,
        text: &str,
        default_port: Option<u16>,
    ) -> Result<String, ValidationError> {
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        let bracketed = bracketed.filter(|(host, _)| host.contains(':'));
        if bracketed.is_none() && text.matches(':').count() > 1 {
            return Err(invalid_value_error(text, "HOST:PORT; an IPv6 address goes in brackets"));
        }
        let (host, rest) = bracketed.unwrap_or_else(|| text.split_at(text.find(':').unwrap_or(text.len())));
        let port = match rest.strip_prefix(':') {
            Some(port) => Some((port.to_owned(), PortRole::Named)),
            None => default_port.map(|port| (port.to_string(), PortRole::SchemeDefault)),
        };
        let service = port.as_ref().map(|(port, _)| format!("{}:{port}", host.to_ascii_lowercase()));
        let alias = self.findings.aliases.iter().rfind(|(known, _)| Some(known) == service.as_ref());
        let host = match alias.map(|(_, address)| address.to_string()) {
            Some(address) => self.check_host(&address).map(|_| host.to_ascii_lowercase())?,
            None => self.check_host(host)?,
        };
        match port {
            _ if !rest.is_empty() && !rest.starts_with(':') => {
                return Err(invalid_value_error(text, "HOST or HOST:PORT"));
            }
            Some((port, role)) => self.record_last_target_port(&port, role)?,
            None => {}
        }
        Ok(if bracketed.is_some() { format!("[{host}]{rest}") } else { host + rest })
    }

    pub(super) fn check_url(&mut self, text: &str, may_log_in: bool) -> Result<String, ValidationError> {
        let split = text.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '?', '#']));
        let (scheme, rest) =
            split.map_or(("http".into(), text), |(scheme, rest)| (scheme.to_ascii_lowercase(), rest));
        let rules = &self.profile.ports;
        let Some(default_port) = rules.get_scheme_port(&scheme) else {
            let listed =
                rules.schemes.keys().flat_map(|group| group.split(' ')).collect::<Vec<_>>().join(", ");
            let what =
                if listed.is_empty() { "an http or https URL".into() } else { format!("a URL for {listed}") };
            return Err(invalid_value_error(text, &what));
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, endpoint) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        if !login.is_empty() && !may_log_in {
            return Err(invalid_value_error(text, "a URL without user@; give the login as an option"));
        }
        // With a second @, a backslash or a space, tools disagree on where the host starts.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._~%!$&'()*+,;=:".contains(c);
        if !login.strip_suffix('@').unwrap_or(login).chars().all(is_plain) {
            return Err(invalid_value_error(text, "a URL; write symbols in the login as %XX"));
        }
        if path.contains(char::is_control) {
            return Err(invalid_value_error(text, "a URL; write control characters as %XX"));
        }
        // The slash terminates the host name, so that nothing which a tool appends can extend it.
        let path = path.strip_prefix('/').unwrap_or(path);
        let url = format!("{scheme}://{login}{}/{path}", self.check_endpoint(endpoint, Some(default_port))?);
        // With a default port, `endpoint` always records the URL's port last.
        if let Some(named) = self.findings.ports.last_mut() {
            named.scheme = Some(scheme.clone());
        }
        self.findings.url_paths.push(path.to_owned());
        let file = path.split(['?', '#']).next().and_then(|path| path.rsplit('/').next());
        self.findings
            .url_files
            .extend(file.filter(|name| !["", ".", ".."].contains(name)).map(str::to_owned));
        self.findings.schemes.push(format!("{scheme}://"));
        Ok(url)
    }

    /// Only the lab's interface exists in the sandbox, so a name that is known to differ is rejected early.
    pub(super) fn check_interface(&self, name: &str) -> Result<String, ValidationError> {
        if name.is_empty()
            || name.len() > 15
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        {
            return Err(invalid_value_error(name, "an interface's name"));
        }
        let reach = &self.policy.scope.reach;
        let attached = self.environment.get_addresses().iter().find(|(_, own)| reach.overlaps_network(own));
        let attached = attached.and_then(|(index, _)| self.environment.get_interface_name(*index));
        match reach.interface.as_ref().or(attached.as_ref()) {
            Some(lab) if lab != name => {
                Err(invalid_value_error(name, &format!("the lab's interface, {lab}")))
            }
            _ => Ok(name.to_owned()),
        }
    }
}
