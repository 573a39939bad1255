//! `scope.json`: what the operator allows.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::IpNet;
use labguard_files::{sha256, text};
use schemars::JsonSchema;
use serde::de::{self, MapAccess};
use serde::{Deserialize, Serialize};

use super::hours::ValidityPeriod;
use super::spelling;
use crate::reach::{NetworkScope, Ports, resolve_host_name};

const MAX_SCOPE_BYTES: u64 = 256 * 1024;
const MAX_LIST_ITEMS: usize = 1024;
const DNS_PORT: u16 = 53;
const DEFAULT_IDLE_SECONDS: u32 = 1800;
const DEFAULT_PING_COUNT: u32 = 4;
const DEFAULT_STORED_MB: u32 = 4096;
const DEFAULT_APPROVAL_SECONDS: u32 = 300;

/// What an agent may do in one practice lab. Paths are relative to this file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with lab_networks and tools")]
#[schemars(title = "labguard scope")]
struct ScopeFile {
    /// Where editors find this schema.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// IPv4 and IPv6 networks in scope, all behind one interface. This machine's own addresses are left out.
    #[schemars(with = "Vec<String>")]
    lab_networks: Vec<Net>,
    /// Allowed tools. Each must have a profile.
    tools: Vec<String>,
    /// The most pings that one command may send. Default: 4.
    ping_max_count: Option<NonZeroU32>,
    /// The one folder that tools may write. Default: the folder that holds this file.
    work_dir: Option<PathBuf>,
    /// Holds the /tmp and ~ that last from one command to the next. It is made when missing.
    scratch_dir: Option<PathBuf>,
    /// Offer a command that the profiles cannot check as a confined bash script.
    #[serde(default)]
    shell: bool,
    /// Programs with no profile that may run, with their arguments unchecked.
    #[serde(default)]
    unchecked_tools: Vec<String>,
    /// More folders of programs, for scripts and unchecked tools.
    #[serde(default)]
    program_dirs: Vec<PathBuf>,
    /// What runs without a prompt. TOOL covers its commands that change no lab host, and TOOL:write all of them. The word shell covers every script and every change.
    #[serde(default)]
    auto_approve: Vec<String>,
    /// Allow pipes, redirections, &&, || and ;, carried out by the guard.
    #[serde(default)]
    pipelines: bool,
    /// Addresses or networks left out of lab_networks.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    exclude: Vec<Net>,
    /// Ports in scope. Default: all. Once given, a protocol left out is closed; ping still works.
    ports: Option<PortLists>,
    /// Ports on which lab hosts may connect in to a running command. Default: none.
    listen_ports: Option<PortLists>,
    /// Lab names and their addresses. A name may start with *. to cover every name beneath it.
    #[serde(default, deserialize_with = "unique_hosts")]
    hosts: BTreeMap<String, IpAddr>,
    /// A lab host that resolves the names that hosts does not list.
    dns_server: Option<IpAddr>,
    /// The lab's interface. Needed for a lab that is reached only by the default route.
    interface: Option<String>,
    /// Extra folders that tools may read.
    #[serde(default)]
    read_only: Vec<PathBuf>,
    /// A folder of your own profiles, TOOL.toml each.
    profiles_dir: Option<PathBuf>,
    /// Overrides every profile's time limit.
    timeout_seconds: Option<NonZeroU32>,
    /// How long a request waits for an answer. Default: 300.
    approval_seconds: Option<NonZeroU32>,
    /// An RFC 3339 time before which every command is blocked.
    valid_from: Option<String>,
    /// An RFC 3339 time at which running commands stop, and from which every command is blocked.
    valid_until: Option<String>,
    /// How long a command on a terminal may go without input or output. Default: 1800.
    idle_seconds: Option<NonZeroU32>,
    /// What is hidden from a model: all (secrets and identifiers), secrets, or off. Default: all.
    redact: Option<Redaction>,
    /// Keep the packets of each run that has the lab's network.
    #[serde(default)]
    capture: bool,
    /// The most that stored output, captures and file versions may take, in MiB. Default: 4096.
    max_stored_mb: Option<u32>,
    /// The heading of the report and of a seal.
    #[serde(default)]
    engagement: Engagement,
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    default,
    expecting = r#"an object such as {"title": "Web lab", "client": "ACME"}"#
)]
pub struct Engagement {
    pub title: String,
    pub client: String,
    pub tester: String,
    /// Who allowed the work, or where that is written down.
    pub authorisation: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Redaction {
    #[default]
    All,
    Secrets,
    Off,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"tcp": "22,80", "udp": "53"}"#)]
struct PortLists {
    /// For example "22,80,8000-8100".
    #[serde(default)]
    #[schemars(with = "String")]
    tcp: Ports,
    /// For example "53".
    #[serde(default)]
    #[schemars(with = "String")]
    udp: Ports,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Net(IpNet);

impl TryFrom<String> for Net {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        let network =
            text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
                format!(
                    "{text:?} is not an address or a network such as 192.168.56.0/24 (without leading zeros)"
                )
            })?;
        if network != network.trunc() {
            let (whole, single) = (network.trunc(), network.addr());
            return Err(format!(
                "{text} has host bits set; write {whole} for the network, or {single} for one host"
            ));
        }
        Ok(Self(network))
    }
}

/// A plain map would silently keep the last of two duplicate names.
fn unique_hosts<'de, D: de::Deserializer<'de>>(input: D) -> Result<BTreeMap<String, IpAddr>, D::Error> {
    struct Hosts;
    impl<'de> de::Visitor<'de> for Hosts {
        type Value = BTreeMap<String, IpAddr>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str(r#"an object such as {"web.lab": "192.168.56.101"}"#)
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut hosts = BTreeMap::new();
            while let Some((name, address)) = entries.next_entry::<String, IpAddr>()? {
                // A name that starts with a digit could be read as an address.
                let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
                    && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
                    && !name.eq_ignore_ascii_case("localhost");
                let well_formed = name.strip_prefix("*.").map_or(is_plain, spelling::is_host_name);
                if !well_formed {
                    return Err(de::Error::custom(format!(
                        "{name:?} is not a lab name such as web.lab or *.web.lab"
                    )));
                }
                if hosts.insert(name.to_ascii_lowercase(), address).is_some() {
                    return Err(de::Error::custom(format!("duplicate name `{name}`")));
                }
            }
            Ok(hosts)
        }
    }
    input.deserialize_map(Hosts)
}

/// A validated scope, with absolute paths.
#[derive(Clone)]
pub struct Scope {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub sha256: String,
    pub reach: NetworkScope,
    pub tools: Vec<String>,
    pub ping_max_count: u32,
    pub work_dir: PathBuf,
    pub scratch_dir: Option<PathBuf>,
    pub shell: bool,
    pub unchecked_tools: Vec<String>,
    pub program_dirs: Vec<PathBuf>,
    pub auto_approve: Vec<String>,
    pub pipelines: bool,
    /// The names are in lower case. Use [`Scope::resolve_host_name`], which handles wildcards.
    pub hosts: BTreeMap<String, IpAddr>,
    pub dns_server: Option<IpAddr>,
    pub read_only: Vec<PathBuf>,
    pub profiles_dir: Option<PathBuf>,
    pub timeout_seconds: Option<u32>,
    pub approval_seconds: u32,
    pub hours: ValidityPeriod,
    pub idle_seconds: u32,
    pub redact: Redaction,
    /// TCP, then UDP.
    pub listen_ports: [Ports; 2],
    pub capture: bool,
    pub max_stored_mb: u32,
    pub engagement: Engagement,
    /// The directories named in the file, before symlink resolution.
    pub(super) unresolved_directories: Vec<PathBuf>,
}

impl Scope {
    /// The word in `auto_approve` that covers scripts.
    pub const SHELL: &str = "shell";
    /// After a tool's name in `auto_approve`, this also covers the tool's changes to a lab host.
    pub const WRITE_SUFFIX: &str = ":write";

    /// The address of a name in lower case.
    pub fn resolve_host_name(&self, name: &str) -> Option<IpAddr> {
        let is_listed = !name.starts_with('*') && self.hosts.contains_key(name);
        resolve_host_name(name, &self.hosts).filter(|_| is_listed || spelling::is_host_name(name))
    }

    /// The scope file's canonical path, which identifies the lab.
    pub fn canonicalize_path(path: &Path) -> Result<PathBuf> {
        path.canonicalize().map_err(|error| {
            anyhow!(
                "cannot read the scope file {}: {error}; `labguard init` writes one, or name it with --scope",
                path.display()
            )
        })
    }

    pub fn load(path: &Path) -> Result<Self> {
        let path = Self::canonicalize_path(path)?;
        let bytes = text::read_limited(&path, MAX_SCOPE_BYTES)?;
        Self::parse(path.clone(), bytes).with_context(|| path.display().to_string())
    }

    pub fn json_schema() -> serde_json::Value {
        schemars::schema_for!(ScopeFile).to_value()
    }

    pub fn parse(path: PathBuf, bytes: Vec<u8>) -> Result<Self> {
        let file = read_json(&text::decode(&bytes)?)?;
        let base = path.parent().unwrap_or(&path);
        let existing = |key: &str, directory: &Path| {
            let real = base
                .join(directory)
                .canonicalize()
                .with_context(|| format!("{key}: {}", directory.display()))?;
            ensure!(real.is_dir(), "{key}: {} is not a folder", directory.display());
            Ok(real)
        };
        let (tcp, udp) =
            file.ports.map_or_else(|| (Ports::all(), Ports::all()), |lists| (lists.tcp, lists.udp));
        let networks = |list: Vec<Net>| list.into_iter().map(|net| net.0).collect();
        let scope = Self {
            unresolved_directories: file
                .read_only
                .iter()
                .chain(&file.profiles_dir)
                .chain(&file.program_dirs)
                .chain(&file.scratch_dir)
                .map(|directory| base.join(directory))
                .collect(),
            reach: NetworkScope {
                networks: networks(file.lab_networks),
                exclude: networks(file.exclude),
                tcp,
                udp,
                interface: file.interface,
            },
            tools: file.tools,
            ping_max_count: file.ping_max_count.map_or(DEFAULT_PING_COUNT, u32::from),
            work_dir: base.join(file.work_dir.unwrap_or_default()),
            scratch_dir: file.scratch_dir.map(|directory| base.join(directory)),
            shell: file.shell,
            unchecked_tools: file.unchecked_tools,
            program_dirs: file
                .program_dirs
                .iter()
                .map(|directory| existing("program_dirs", directory))
                .collect::<Result<_>>()?,
            dns_server: file.dns_server,
            auto_approve: file.auto_approve,
            pipelines: file.pipelines,
            hosts: file.hosts,
            read_only: file
                .read_only
                .iter()
                .map(|directory| existing("read_only", directory))
                .collect::<Result<_>>()?,
            profiles_dir: file
                .profiles_dir
                .map(|directory| existing("profiles_dir", &directory))
                .transpose()?,
            timeout_seconds: file.timeout_seconds.map(u32::from),
            approval_seconds: file.approval_seconds.map_or(DEFAULT_APPROVAL_SECONDS, u32::from),
            hours: ValidityPeriod::parse(file.valid_from, file.valid_until)?,
            idle_seconds: file.idle_seconds.map_or(DEFAULT_IDLE_SECONDS, u32::from),
            redact: file.redact.unwrap_or_default(),
            listen_ports: file.listen_ports.map(|lists| [lists.tcp, lists.udp]).unwrap_or_default(),
            capture: file.capture,
            max_stored_mb: file.max_stored_mb.unwrap_or(DEFAULT_STORED_MB),
            engagement: file.engagement,
            sha256: sha256(&bytes),
            bytes,
            path,
        };
        scope.validate()?;
        Ok(scope)
    }

    fn validate(&self) -> Result<()> {
        let NetworkScope { networks, exclude, tcp, udp, .. } = &self.reach;
        let sizes = [
            ("lab_networks", networks.len()),
            ("exclude", exclude.len()),
            ("ports", tcp.ranges().count().max(udp.ranges().count())),
            ("read_only", self.read_only.len()),
            ("unchecked_tools", self.unchecked_tools.len()),
            ("program_dirs", self.program_dirs.len()),
        ];
        if let Some((key, _)) = sizes.iter().find(|(_, size)| *size > MAX_LIST_ITEMS) {
            bail!("{key}: more than the limit of {MAX_LIST_ITEMS} entries");
        }
        let overlap = |a: &IpNet, b: &IpNet| a.contains(b) || b.contains(a);
        let reserved =
            ["0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3", "::/16", "ff00::/8"].map(str::parse::<IpNet>);
        if let Some(network) = networks.iter().find(|net| reserved.iter().flatten().any(|r| overlap(r, net)))
        {
            bail!(
                "lab_networks: {network} includes loopback, multicast or reserved addresses; name the lab's own network"
            );
        }
        // A typo here would leave in scope the host that was meant to be excluded.
        if let Some(unmatched) = exclude.iter().find(|out| !networks.iter().any(|net| overlap(net, out))) {
            bail!("exclude: {unmatched} is not in lab_networks, so it excludes nothing");
        }
        if let Some((name, address)) =
            self.hosts.iter().find(|(_, ip)| !networks.iter().any(|net| net.contains(*ip)))
        {
            bail!("hosts: {name} is {address}, which is not in lab_networks");
        }
        if let Some(server) = self.dns_server {
            let is_reached =
                server.to_canonical() == server && self.reach.get_addresses().covers(&(server..=server));
            ensure!(is_reached, "dns_server: {server} is not in lab_networks, or is excluded");
            ensure!(
                udp.ranges().any(|range| range.contains(&DNS_PORT)),
                "dns_server: ports leaves out udp {DNS_PORT}, so {server} could not be asked"
            );
        }
        self.validate_tools()?;
        self.validate_directories()
    }

    fn validate_tools(&self) -> Result<()> {
        for tool in &self.unchecked_tools {
            spelling::check_tool_name(tool).context("unchecked_tools")?;
        }
        let named = || self.tools.iter().chain(&self.unchecked_tools).map(String::as_str);
        // Otherwise `shell` in auto_approve would be ambiguous.
        ensure!(
            !self
                .unchecked_tools
                .iter()
                .chain(self.tools.iter().filter(|_| self.shell))
                .any(|tool| tool == Self::SHELL),
            "shell is not a tool's name; write \"shell\": true to allow scripts"
        );
        for entry in &self.auto_approve {
            let (tool, suffix) = entry.split_at(entry.find(':').unwrap_or(entry.len()));
            if !named().any(|name| name == tool) {
                ensure!(
                    tool == Self::SHELL,
                    "auto_approve: {tool} is not in tools or unchecked_tools{}",
                    spelling::format_suggestion(tool, named())
                );
                ensure!(
                    suffix.is_empty(),
                    "auto_approve: {entry}: shell takes no suffix, since it covers changes already"
                );
                ensure!(self.shell, "auto_approve: shell needs \"shell\": true");
            }
            ensure!(
                suffix.is_empty() || suffix == Self::WRITE_SUFFIX,
                "auto_approve: {entry} has an unknown suffix; write {tool}, or {tool}:write to cover its changes to a lab host"
            );
        }
        Ok(())
    }

    fn validate_directories(&self) -> Result<()> {
        let exposes_whole_host = |directory: &&PathBuf| {
            directory.parent().is_none()
                || ["/proc", "/sys", "/dev"].iter().any(|top| directory.starts_with(top))
        };
        for (key, directories) in [("read_only", &self.read_only), ("program_dirs", &self.program_dirs)] {
            if let Some(directory) = directories.iter().find(exposes_whole_host) {
                bail!(
                    "{key}: {} would show tools the whole machine; name a narrower folder",
                    directory.display()
                );
            }
        }
        let may_contain_secrets = |directory: &&PathBuf| {
            ["/etc", "/run"].iter().any(|top| directory.starts_with(top))
                || ["/home", "/root", "/tmp", "/var", "/var/lib"]
                    .iter()
                    .any(|top| *directory == Path::new(top))
                || directory.parent() == Some(Path::new("/home"))
        };
        if let Some(directory) = self.program_dirs.iter().find(may_contain_secrets) {
            bail!("program_dirs: {} holds more than programs; name a narrower folder", directory.display());
        }
        Ok(())
    }
}

fn read_json(text: &str) -> Result<ScopeFile> {
    ensure!(!text.trim().is_empty(), "the file is empty; it needs lab_networks and tools");
    ensure!(text.trim_start().starts_with('{'), "line 1: expected a JSON object with lab_networks and tools");
    let describe = |key: String, error: serde_json::Error| {
        let message = error.to_string();
        let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message);
        let key = if key.len() > 1 { key + ": " } else { String::new() };
        anyhow!("line {}: {key}{}", error.line(), spelling::add_suggestion(message))
    };
    let mut json = serde_json::Deserializer::from_str(text);
    let file = serde_path_to_error::deserialize(&mut json)
        .map_err(|error| describe(error.path().to_string(), error.into_inner()))?;
    json.end().map_err(|error| describe(String::new(), error))?;
    Ok(file)
}
