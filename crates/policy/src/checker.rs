//! The state of validating one tool's arguments. Each family of types adds its methods in its own file.

use std::net::IpAddr;
use std::rc::Rc;

use regex_lite::Regex;

use super::environment::Environment;
use super::error::ValidationError;
use super::kinds::Protocol;
use super::lab_change::RemoteLanguage;
use super::policy::Policy;
use super::profile::Profile;
use super::view::SandboxView;
use crate::command::SimpleCommand;
use crate::reach::Ports;

/// Ports that an argument names.
pub(super) struct NamedPorts {
    /// If `None`, the command's options determine the protocol.
    pub protocol: Option<Protocol>,
    pub ports: Ports,
    /// The target in the same argument, as in a URL. If `None`, the ports apply to every target.
    pub target: Option<String>,
    pub role: PortRole,
    /// The scheme of the URL that names them.
    pub scheme: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PortRole {
    /// They replace the tool's default ports.
    Named,
    /// They are used in addition to the tool's default ports.
    Extra,
    /// A scheme implies them, and an option that names a port overrides them.
    SchemeDefault,
}

/// What a command's arguments name. The fields that [`ValidatedCommand`](super::Step) shares are described there.
#[derive(Default)]
pub(super) struct Findings {
    pub targets: Vec<String>,
    /// The scope's names that were used, with their addresses.
    pub names: Vec<(String, IpAddr)>,
    pub ports: Vec<NamedPorts>,
    pub listens: Vec<u16>,
    pub writes: Vec<String>,
    pub notes: Vec<String>,
    /// The profile's `changes_lab` or `changes_lab_when` applies.
    pub changes_lab: bool,
    /// The profile's `posts_when` applies.
    pub has_post_option: bool,
    /// The values that a lab host will execute.
    pub remote_values: Vec<(RemoteLanguage, String)>,
    /// The part after the host in each URL.
    pub url_paths: Vec<String>,
    /// Each URL's scheme, such as `ftp://`.
    pub schemes: Vec<String>,
    /// The last segment of each URL's path.
    pub url_files: Vec<String>,
    /// `NAME:PORT`, with the address that an option assigned to it.
    pub aliases: Vec<(String, IpAddr)>,
    pub glob_match_count: usize,
    pub glob_directory_count: usize,
    pub names_scratch: bool,
}

/// A snapshot of the list lengths and `changes_lab` in [`Findings`], for backtracking.
#[derive(Clone, Copy)]
pub(super) struct Checkpoint {
    pub targets: usize,
    pub names: usize,
    pub ports: usize,
    listens: usize,
    writes: usize,
    notes: usize,
    remote_values: usize,
    url_paths: usize,
    changes_lab: bool,
}

impl Findings {
    pub fn create_checkpoint(&self) -> Checkpoint {
        Checkpoint {
            targets: self.targets.len(),
            names: self.names.len(),
            ports: self.ports.len(),
            listens: self.listens.len(),
            writes: self.writes.len(),
            notes: self.notes.len(),
            remote_values: self.remote_values.len(),
            url_paths: self.url_paths.len(),
            changes_lab: self.changes_lab,
        }
    }

    /// Discards the findings recorded since `checkpoint`, after a value failed to match a candidate type.
    pub fn restore_checkpoint(&mut self, checkpoint: Checkpoint) {
        self.targets.truncate(checkpoint.targets);
        self.names.truncate(checkpoint.names);
        self.ports.truncate(checkpoint.ports);
        self.listens.truncate(checkpoint.listens);
        self.writes.truncate(checkpoint.writes);
        self.notes.truncate(checkpoint.notes);
        self.remote_values.truncate(checkpoint.remote_values);
        self.url_paths.truncate(checkpoint.url_paths);
        self.changes_lab = checkpoint.changes_lab;
    }
}

pub(super) struct Checker<'p> {
    pub policy: &'p Policy,
    /// Replaced when a subcommand or an option selects a variant.
    pub profile: Rc<Profile>,
    pub environment: &'p dyn Environment,
    pub findings: Findings,
    /// The stage's words whose leading `~` was quoted, and so is a literal name in the work directory.
    pub quoted_tildes: Vec<String>,
    /// A long command may use one pattern thousands of times, so each is compiled once.
    compiled: Vec<(String, Regex)>,
}

impl<'p> Checker<'p> {
    pub fn new(
        policy: &'p Policy,
        profile: Rc<Profile>,
        environment: &'p dyn Environment,
        stage: &SimpleCommand,
    ) -> Self {
        let quoted_tildes = stage.quoted_tildes();
        Self {
            policy,
            profile,
            environment,
            findings: Findings::default(),
            quoted_tildes,
            compiled: Vec::new(),
        }
    }

    pub fn get_view(&self) -> SandboxView<'p> {
        SandboxView { policy: self.policy, environment: self.environment }
    }

    pub fn get_regex(&mut self, pattern: &str) -> Result<&Regex, ValidationError> {
        let cached_index = self.compiled.iter().position(|(text, _)| text == pattern);
        if cached_index.is_none() {
            let regex = Regex::new(pattern).map_err(|error| {
                ValidationError::invalid_profile(format!(
                    "the profile's pattern {pattern} is broken: {error}"
                ))
            })?;
            self.compiled.push((pattern.to_owned(), regex));
        }
        Ok(&self.compiled[cached_index.unwrap_or(self.compiled.len() - 1)].1)
    }
}
