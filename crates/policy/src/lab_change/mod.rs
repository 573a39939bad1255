//! The one rule for whether a command changes a lab host.
//!
//! A command is a change if its profile says so of an option or value, or if it sends the host something to
//! carry out that is not known to be read-only. Each submodule recognises the read-only part of one language.

mod http;
mod input;
mod redis;
mod shell;
mod sql;

pub(super) use input::mark_unknown_input;

use super::checker::Findings;
use super::validated_command::ValidatedCommand;

/// A language in which a value is carried out by a lab host. Profiles name it as `remote:LANGUAGE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RemoteLanguage {
    Shell,
    Sql,
    /// Text that a tool inserts into a query of its own.
    SqlFragment,
    Redis,
    HttpMethod,
    /// Text that goes into the head of an HTTP request.
    HttpHeader,
}

impl RemoteLanguage {
    const NAMES: [(&str, Self); 6] = [
        ("shell", Self::Shell),
        ("sql", Self::Sql),
        ("sql-fragment", Self::SqlFragment),
        ("redis", Self::Redis),
        ("http-method", Self::HttpMethod),
        ("http-header", Self::HttpHeader),
    ];

    pub fn parse(name: &str) -> Result<Self, String> {
        let language = Self::NAMES.iter().find(|(known, _)| *known == name).map(|(_, language)| *language);
        language.ok_or_else(|| {
            let names = Self::NAMES.map(|(known, _)| known).join(", ");
            format!("unknown language {name:?} after remote:, expected one of {names}")
        })
    }

    /// Classifies all of one command's `values` in this language, in the order given.
    fn classify(self, values: &[&str]) -> Option<LabChange> {
        let all = |is_read_only: fn(&str) -> bool| values.iter().copied().all(is_read_only);
        let (is_read_only, change) = match self {
            Self::Shell => (shell::is_read_only(&values.join(" ")), LabChange::RemoteCommand),
            // psql sends each value alone, and mysql joins them.
            Self::Sql => (all(sql::is_read_only) && sql::is_read_only(&values.join(" ")), LabChange::Sql),
            Self::SqlFragment => (all(sql::is_read_only_fragment), LabChange::Sql),
            Self::Redis => (redis::is_read_only(values), LabChange::RemoteCommand),
            Self::HttpMethod => {
                (all(|method| http::is_safe_method(method) || http::is_post(method)), LabChange::HttpMethod)
            }
            Self::HttpHeader => (all(http::is_plain_header), LabChange::HttpHeader),
        };
        (!is_read_only).then_some(change)
    }
}

/// Why a step counts as changing a lab host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LabChange {
    /// The profile's `changes_lab` or `changes_lab_when` applies.
    Declared,
    RemoteCommand,
    Sql,
    HttpMethod,
    HttpHeader,
    HttpPost,
    Input,
    /// A network tool has a profile, but runs as an unchecked tool.
    Unchecked,
}

impl LabChange {
    /// It never quotes a value, which could be a secret.
    fn describe_cause(self) -> &'static str {
        match self {
            Self::Declared => "an argument writes there, runs a command or is intrusive",
            Self::RemoteCommand => "the remote command is not known to be read-only",
            Self::Sql => "the SQL is not known to be read-only",
            Self::HttpMethod => "the request's method is not a read-only one",
            Self::HttpHeader => "a header could replace the method, or add a second request",
            Self::HttpPost => "it sends a POST that is not a login",
            Self::Input => "the input that it sends is not known to be read-only",
            Self::Unchecked => "its profile could not check that it only reads",
        }
    }
}

impl Findings {
    /// Marks a change if one of `values`, sent as a query or a form, could replace the request's method.
    pub(super) fn find_method_override<'a>(&mut self, mut values: impl Iterator<Item = &'a str>) {
        self.changes_lab |= values.any(http::overrides_method);
    }

    pub(super) fn sends_post(&self) -> bool {
        let is_post = |(language, value): &(RemoteLanguage, String)| {
            *language == RemoteLanguage::HttpMethod && http::is_post(value)
        };
        self.has_post_option || self.remote_values.iter().any(is_post)
    }

    /// The first reason why the arguments change a lab host, if there is one.
    pub(super) fn find_lab_change(&self) -> Option<LabChange> {
        let classify = |(_, language): (&str, RemoteLanguage)| {
            let values = self.remote_values.iter().filter(|(other, _)| *other == language);
            let values: Vec<_> = values.map(|(_, value)| value.as_str()).collect();
            if values.is_empty() { None } else { language.classify(&values) }
        };
        let is_login =
            || !self.url_paths.is_empty() && self.url_paths.iter().all(|path| http::is_login(path));
        (self.changes_lab.then_some(LabChange::Declared))
            .or_else(|| RemoteLanguage::NAMES.into_iter().find_map(classify))
            .or_else(|| {
                self.url_paths
                    .iter()
                    .any(|path| http::overrides_method(path))
                    .then_some(LabChange::HttpMethod)
            })
            .or_else(|| (self.sends_post() && !is_login()).then_some(LabChange::HttpPost))
    }
}

impl ValidatedCommand {
    /// Sets `changes_lab`, and adds the note that the approval request and `check` show.
    pub(super) fn mark_lab_change(&mut self, change: LabChange) {
        if !std::mem::replace(&mut self.changes_lab, true) {
            let (tool, cause) = (self.tool(), change.describe_cause());
            self.notes.push(format!("{tool} counts as a command that changes a lab host: {cause}"));
        }
    }
}

/// Whether `word` is in the whitespace-separated `list`, in any letter case.
fn is_listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed.eq_ignore_ascii_case(word))
}
