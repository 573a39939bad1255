//! A tool's profile: its program, its level of network access, and its arguments.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::kinds::{Operand, Type, Types};
use crate::reach::{NetworkAccess, Ports};

/// Keys of `flags`, `options`, `refuse` and the like hold one option's spellings, separated by spaces.
/// `docs/profiles.md` describes each field.
#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, default)]
pub struct Profile {
    #[serde(skip)]
    pub sha256: String,
    /// The full table of a profile that has layers, from which each variant is derived.
    #[serde(skip)]
    pub(super) table: toml::Table,
    /// These three are declared so that an error in them is reported with its line number. `layers` applies them.
    #[serde(rename = "extends")]
    pub(super) _extends: String,
    #[serde(rename = "subcommands")]
    pub(super) _subcommands: BTreeMap<String, Profile>,
    #[serde(rename = "when")]
    pub(super) _when: BTreeMap<String, Profile>,
    pub about: String,
    pub usage: String,
    pub program: Vec<PathBuf>,
    pub network: NetworkAccess,
    /// The tool guesses passwords or attacks a host, so `init` does not list it.
    pub intrusive: bool,
    /// The tool's `$HOME` is the lab's persistent one, and not an empty directory.
    pub keeps_home: bool,
    /// The tool must not see itself as root, even when the work directory is root's.
    pub not_as_root: bool,
    /// A command that names no file for writing gets the work directory read-only, so no change scan is needed.
    pub writes_only_named: bool,
    pub env: BTreeMap<String, String>,
    pub reads: Vec<PathBuf>,
    pub start_in_empty_folder: bool,
    pub timeout_seconds: Option<u32>,
    pub memory_mb: Option<u32>,
    pub file_mb: Option<u32>,
    pub output_mb: Option<u32>,
    pub fine_in_pipeline: Vec<i32>,
    pub(super) refuse_with_usage: bool,
    pub(super) prepend: Vec<String>,
    pub(super) append: Vec<String>,
    pub(super) sent_as: BTreeMap<String, String>,
    pub(super) help: String,
    pub(super) version: String,
    pub(super) wraps: Vec<String>,
    pub(super) unless_present: Vec<String>,
    pub(super) syntax: Syntax,
    pub(super) order: OperandOrder,
    pub(super) end_of_options: bool,
    /// If `None`, `syntax` determines it.
    pub(super) dash_values: Option<DashValues>,
    /// Unless this is false, the tool is assumed to replace a word `@FILE` with the arguments in that file.
    pub(super) response_files: Option<bool>,
    /// Text that the tool's argument parser expands, so that no argument may contain it.
    pub(super) reserved_text: Vec<String>,
    pub(super) octet_ranges: bool,
    pub(super) whole_ranges: bool,
    pub(super) range_in_two_words: bool,
    pub(super) types: BTreeMap<String, Type>,
    pub(super) targets_from: String,
    pub(super) downloads: Option<Downloads>,
    pub(super) changes_lab_when: String,
    pub(super) posts_when: String,
    pub(super) input_is_sent: bool,
    pub(super) input_is_commands: bool,
    pub(super) input_is_data_when: String,
    pub(super) whole_lab: String,
    pub(super) flags: Vec<String>,
    pub(super) options: BTreeMap<String, Types>,
    pub(super) attached: BTreeMap<String, Type>,
    pub(super) refuse: BTreeMap<String, String>,
    pub(super) implies: BTreeMap<String, Vec<String>>,
    pub(super) require: Vec<String>,
    pub(super) args: Vec<Operand>,
    pub(super) args_when: BTreeMap<String, Vec<Operand>>,
    pub(super) ports: PortRules,
    pub(super) examples: Examples,
}

#[derive(Deserialize, Default, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Syntax {
    /// `-abc` is three flags, and `-n5` an option with its value.
    #[default]
    Getopt,
    /// Every option is a whole word, like nmap's `-sV`.
    Words,
    /// As `Getopt`, and a first word without a dash is a cluster too.
    Tar,
}

#[derive(Deserialize, Default, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub(super) enum OperandOrder {
    #[default]
    Mixed,
    /// The first operand ends the options.
    OptionsFirst,
    /// The second operand ends the options, as ssh's remote command does.
    CommandLast,
    /// The tool requires its operands before any option.
    OperandsFirst,
}

/// How a tool is given an option's value that starts with a dash.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
pub(super) enum DashValues {
    /// In the option's own word: `-e-x` or `--regexp=-x`.
    Attached,
    /// In the next word, which the tool takes as the value whatever it contains.
    Separate,
    Refused,
}

/// The conditions under which a tool saves a URL under the last segment of its path.
#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Downloads {
    pub when: String,
    pub unless: String,
    /// The option that names the directory.
    pub into: String,
}

/// Which protocol a command's ports belong to, and which it uses when it names none.
#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, default)]
pub(super) struct PortRules {
    pub udp: bool,
    pub udp_when: String,
    pub tcp_when: String,
    pub default: Option<Ports>,
    pub default_when: BTreeMap<String, Ports>,
    pub none_when: String,
    /// Groups of URL schemes, with their default port.
    pub schemes: BTreeMap<String, u16>,
}

impl PortRules {
    /// The default port of a scheme that the tool may use.
    pub fn get_scheme_port(&self, scheme: &str) -> Option<u16> {
        match scheme {
            "http" if self.schemes.is_empty() => Some(80),
            "https" if self.schemes.is_empty() => Some(443),
            _ => {
                self.schemes.iter().find(|(group, _)| contains_spelling(group, scheme)).map(|(_, port)| *port)
            }
        }
    }
}

/// Whether a word is one of a group's spellings.
pub(super) fn contains_spelling(group: &str, word: &str) -> bool {
    group.split_ascii_whitespace().any(|spelling| spelling == word)
}

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Examples {
    pub allow: Vec<String>,
    pub block: Vec<String>,
}

impl Profile {
    /// The first listed program that exists. PATH is never searched.
    pub fn find_installed_program(&self) -> Option<&Path> {
        self.program.iter().map(PathBuf::as_path).find(|path| path.is_file())
    }

    /// A profile that lists no option passes every word on as an operand.
    pub(super) fn declares_options(&self) -> bool {
        !(self.flags.is_empty()
            && self.options.is_empty()
            && self.attached.is_empty()
            && self.refuse.is_empty())
    }

    /// Returns the profile's reason for refusing `option`, if it has one.
    pub(super) fn get_refusal_reason(&self, option: &str) -> Option<&String> {
        self.refuse.iter().find(|(group, _)| contains_spelling(group, option)).map(|(_, reason)| reason)
    }

    pub(super) fn resolve_types(&mut self) -> Result<()> {
        let values =
            self.options.values_mut().flat_map(|types| &mut types.0).chain(self.attached.values_mut());
        let operands = self.args.iter_mut().chain(self.args_when.values_mut().flatten());
        values
            .chain(operands.map(|operand| &mut operand.0))
            .try_for_each(|kind| kind.0.resolve(&self.types, 0))
    }

    pub(super) fn validate(&self) -> Result<()> {
        ensure!(!self.program.is_empty(), "program: name at least one, as in program = [\"/usr/bin/wc\"]");
        for (key, paths) in [("program", &self.program), ("reads", &self.reads)] {
            if let Some(path) = paths.iter().find(|path| !path.is_absolute() || path.parent().is_none()) {
                bail!("{key}: {} is not the absolute path of a file or folder", path.display());
            }
        }
        for (key, limit) in [("timeout_seconds", self.timeout_seconds), ("memory_mb", self.memory_mb)] {
            ensure!(limit != Some(0), "{key}: 0 would end the tool at once; give 1 or more, or leave it out");
        }
        if let Some(name) = self.env.keys().find(|name| name.is_empty() || name.contains('=')) {
            bail!("env: {name:?} is not a variable's name");
        }
        Ok(())
    }
}
