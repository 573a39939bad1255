//! A summary of the scope for an agent.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::policy::Policy;
use super::scope::{Redaction, Scope};
use crate::reach::format_network;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScopeSummary {
    pub lab_networks: Vec<String>,
    pub exclude: Vec<String>,
    pub tcp_ports: String,
    pub udp_ports: String,
    pub hosts: BTreeMap<String, String>,
    /// Each tool, with an allowed form.
    pub tools: BTreeMap<String, String>,
    pub auto_approve: Vec<String>,
    pub pipelines: bool,
    pub shell: bool,
    pub unchecked_tools: Vec<String>,
    /// Whether `/tmp` and `~` persist from one command to the next.
    pub has_scratch: bool,
    /// A description of the ports that accept inbound connections from lab hosts, if there are any.
    pub listen_ports: Option<String>,
    /// The host's addresses on the lab network, to which lab hosts should connect.
    pub own_addresses: Vec<String>,
    pub redact: Redaction,
    pub scope_sha256: String,
}

impl std::fmt::Display for ScopeSummary {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        writeln!(f, "Lab networks: {}", self.lab_networks.join(", "))?;
        if !self.exclude.is_empty() {
            writeln!(f, "Off limits: {}", self.exclude.join(", "))?;
        }
        writeln!(f, "TCP ports: {}. UDP ports: {}.", self.tcp_ports, self.udp_ports)?;
        self.hosts.iter().try_for_each(|(name, address)| writeln!(f, "{name} is {address}"))?;
        if let Some(ports) = &self.listen_ports {
            write!(
                f,
                "Lab hosts can connect in to a command that listens (nc -l, or with listen) on {ports}."
            )?;
            match self.own_addresses.first() {
                Some(own) => writeln!(f, " They reach this machine at {own}.")?,
                None => writeln!(f)?,
            }
        }
        if !self.auto_approve.is_empty() {
            writeln!(
                f,
                "Approved in advance: {}. A command that changes a lab host needs TOOL:write or shell in that list, or else waits for the operator.",
                self.auto_approve.join(", ")
            )?;
        }
        let writable_directories =
            if self.has_scratch { "the current folder, /tmp or ~" } else { "the current folder" };
        let joiners = if self.pipelines {
            "|, >, >>, <, &&, || and ; work."
        } else {
            "Pipes and redirections are blocked."
        };
        write!(f, "Files must be in {writable_directories}. {joiners}")?;
        if !self.unchecked_tools.is_empty() {
            write!(f, " {} can run with any arguments, unchecked.", self.unchecked_tools.join(", "))?;
        }
        f.write_str(if self.shell {
            " Any other command runs unchecked, as a bash script that reaches only the lab. Prefer these checked tools:"
        } else if self.unchecked_tools.is_empty() {
            " The only tools are:"
        } else {
            " The only other tools are:"
        })?;
        self.tools.values().try_for_each(|usage| write!(f, "\n{usage}"))
    }
}

impl Policy {
    /// Parses every enabled profile, so a long-lived process detects an invalid one immediately.
    pub fn build_summary(&self) -> Result<ScopeSummary> {
        let Scope { reach, hosts, .. } = &self.scope;
        let [tcp, udp] = &self.scope.listen_ports;
        let mut tools = BTreeMap::new();
        for tool in &self.scope.tools {
            tools.extend(self.profile(tool)?.map(|profile| (tool.clone(), profile.usage.clone())));
        }
        Ok(ScopeSummary {
            lab_networks: reach.networks.iter().map(ToString::to_string).collect(),
            exclude: reach.exclude.iter().map(format_network).collect(),
            tcp_ports: reach.tcp.to_string(),
            udp_ports: reach.udp.to_string(),
            hosts: hosts.iter().map(|(name, address)| (name.clone(), address.to_string())).collect(),
            tools,
            auto_approve: self.scope.auto_approve.clone(),
            pipelines: self.scope.pipelines,
            shell: self.scope.shell,
            unchecked_tools: self.scope.unchecked_tools.clone(),
            has_scratch: self.scratch.is_some(),
            listen_ports: (self.scope.listen_ports != <[_; 2]>::default())
                .then(|| format!("tcp {tcp}; udp {udp}")),
            own_addresses: Vec::new(),
            redact: self.scope.redact,
            scope_sha256: self.scope.sha256.clone(),
        })
    }
}
