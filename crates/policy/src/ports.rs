//! The ports that a command will use, explicitly or by default.

use std::collections::BTreeSet;

use super::checker::{Checker, NamedPorts, PortRole};
use super::error::{ValidationError, invalid_value_error};
use super::kinds::Protocol;
use crate::reach::Ports;

impl Checker<'_> {
    /// `22,80,8000-8100`, where `T:` or `U:` sets the protocol of the ports after it.
    pub(super) fn check_ports(
        &mut self,
        text: &str,
        extra_protocol: Option<Protocol>,
    ) -> Result<String, ValidationError> {
        let mut protocol = extra_protocol;
        for item in text.split(',') {
            let numbers = match item.split_once(':') {
                Some((letter @ ("T" | "U"), numbers)) if extra_protocol.is_none() => {
                    protocol = Some(if letter == "T" { Protocol::Tcp } else { Protocol::Udp });
                    numbers
                }
                _ => item,
            };
            let ports = Ports::parse(numbers).map_err(ValidationError::Form)?;
            let role = if extra_protocol.is_some() { PortRole::Extra } else { PortRole::Named };
            self.findings.ports.push(NamedPorts { protocol, ports, target: None, role, scheme: None });
        }
        Ok(text.split_whitespace().collect())
    }

    /// A word such as hydra's `ssh`, which implies a port.
    pub(super) fn check_scheme(&mut self, name: &str) -> Result<String, ValidationError> {
        let port = self
            .profile
            .ports
            .get_scheme_port(name)
            .ok_or_else(|| invalid_value_error(name, "a service that the profile lists"))?;
        let ports = Ports::parse(&port.to_string()).map_err(ValidationError::Form)?;
        self.findings.ports.push(NamedPorts {
            protocol: None,
            ports,
            target: None,
            role: PortRole::SchemeDefault,
            scheme: None,
        });
        self.findings.schemes.push(format!("{name}://"));
        Ok(name.to_owned())
    }

    pub(super) fn check_listen_port(&mut self, text: &str) -> Result<String, ValidationError> {
        let port = text.parse::<u16>().ok().filter(|port| *port > 0 && port.to_string() == text);
        self.findings.listens.push(port.ok_or_else(|| invalid_value_error(text, "a port from 1 to 65535"))?);
        Ok(text.to_owned())
    }

    /// The protocols of the ports that do not name their own.
    pub(super) fn get_protocols(&self, is_given: &dyn Fn(&str) -> bool) -> Vec<Protocol> {
        let rules = &self.profile.ports;
        let udp_requested = is_given(&rules.udp_when);
        let tcp = is_given(&rules.tcp_when) || !(rules.udp || udp_requested);
        let uses = [(Protocol::Tcp, tcp), (Protocol::Udp, udp_requested || !tcp)];
        uses.into_iter().filter(|(_, is_used)| *is_used).map(|(protocol, _)| protocol).collect()
    }

    /// Checks the command's ports against the scope, once all of its options are known. Returns the targets with the
    /// ports and URL schemes by which they are reached.
    pub(super) fn check_services(
        &self,
        is_given: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<String>, ValidationError> {
        let (rules, reach, findings) = (&self.profile.ports, &self.policy.scope.reach, &self.findings);
        let conditional = rules.default_when.iter().find(|(spellings, _)| is_given(spellings));
        let default = conditional.map(|(_, ports)| ports).or(rules.default.as_ref()).filter(|_| {
            findings.ports.iter().all(|named| named.role == PortRole::Extra)
                && !is_given(&rules.none_when)
                && !findings.targets.is_empty()
        });
        let default = default.map(|ports| NamedPorts {
            protocol: None,
            ports: ports.clone(),
            target: None,
            role: PortRole::Named,
            scheme: None,
        });
        let has_option =
            findings.ports.iter().any(|named| named.role == PortRole::Named && named.target.is_none());
        let used = findings
            .ports
            .iter()
            .map(|ports| (ports, false))
            .chain(default.iter().map(|ports| (ports, true)));
        let (mut per_target, mut shared_ports) = (Vec::new(), Vec::new());
        for (named, is_default) in used {
            // A grant must match the scheme too, since one port can serve two protocols.
            let scheme = named.scheme.as_ref().map_or_else(String::new, |scheme| format!(" ({scheme})"));
            if named.role == PortRole::SchemeDefault && has_option {
                per_target.extend(named.target.iter().map(|target| (target, format!("{target}{scheme}"))));
                continue;
            }
            for protocol in named.protocol.map_or_else(|| self.get_protocols(is_given), |own| vec![own]) {
                let allowed = if protocol == Protocol::Tcp { &reach.tcp } else { &reach.udp };
                if let Some(port) = allowed.find_first_missing(&named.ports) {
                    let reason = if is_default {
                        format!("the tool's default {protocol} ports are not all in scope")
                    } else {
                        format!("port outside the scope: {protocol} {port}")
                    };
                    let hint = format!("Name ports in scope: tcp {}; udp {}.", reach.tcp, reach.udp);
                    return Err(ValidationError::Scope { reason, hint });
                }
                match &named.target {
                    Some(target) => {
                        per_target.push((target, format!("{target} {protocol}/{}{scheme}", named.ports)))
                    }
                    None => shared_ports.push(format!(" {protocol}/{}", named.ports)),
                }
            }
        }
        let shared_ports = shared_ports.concat();
        let has_own: BTreeSet<_> = per_target.iter().map(|(target, _)| *target).collect();
        let others =
            findings.targets.iter().filter(|target| !shared_ports.is_empty() || !has_own.contains(target));
        let others: Vec<_> = others.map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect();
        let shared = (!others.is_empty()).then(|| others.join(",") + &shared_ports);
        Ok(shared.into_iter().chain(per_target.into_iter().map(|(_, service)| service)).collect())
    }
}
