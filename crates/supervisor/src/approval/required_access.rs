//! The access that a request requires, against which grants are matched.

use labguard_audit::{Requester, ScriptRecord};
use labguard_display as display;
use labguard_files::sha256;
use labguard_policy::command::ControlOperator;
use labguard_policy::reach::{AddressSet, NetworkAccess, parse_span, span};
use labguard_policy::{AllowedCommand, Policy};
use serde::{Deserialize, Serialize};

/// With more addresses and ranges than this, a console proposes a grant for the whole lab.
const MAX_PROPOSED_SPANS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AccessKind {
    Checked,
    Unchecked,
    /// Input to a job.
    Typing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RequiredAccess {
    pub(super) user: String,
    pub(super) uid: u32,
    /// The policy's digest.
    pub(super) policy: String,
    pub kind: AccessKind,
    pub pattern: Pattern,
    /// The lab hosts that the request names. For an input, all hosts that its job can reach.
    pub(crate) hosts: AddressSet,
    /// The hosts for which a console proposes a grant.
    pub likely_hosts: AddressSet,
    pub needs_network: bool,
}

impl RequiredAccess {
    pub(super) fn new(policy: &Policy, allowed: &AllowedCommand, requester: &Requester) -> Self {
        let lab_addresses = || AddressSet::from_iter(policy.scope.reach.networks.iter().map(span));
        let kind =
            if allowed.unchecked_reason().is_some() { AccessKind::Unchecked } else { AccessKind::Checked };
        let needs_network = allowed.elements().iter().any(|step| step.profile.network != NetworkAccess::None);
        // A name that only the lab's DNS server resolves may refer to any host.
        let named_hosts = allowed
            .collect_unique(|step| &step.targets)
            .iter()
            .map(|target| parse_span(target))
            .collect::<Option<_>>();
        let hosts: AddressSet = named_hosts.unwrap_or_else(lab_addresses);

        let likely_hosts =
            if hosts.spans().count() > MAX_PROPOSED_SPANS { lab_addresses() } else { hosts.clone() };
        let (user, uid, pattern) = (requester.user.clone(), requester.uid, Pattern::new(allowed));
        Self { user, uid, policy: policy.compute_digest(), kind, pattern, hosts, likely_hosts, needs_network }
    }

    /// The access required by an input to `job`, which this request started and which can reach `hosts`.
    pub(super) fn for_input(self, job: u64, hosts: AddressSet) -> Self {
        let pattern = Pattern { form: format!("any input to job {job}"), ..Pattern::default() };
        Self {
            kind: AccessKind::Typing,
            pattern,
            needs_network: !hosts.is_empty(),
            likely_hosts: hosts.clone(),
            hosts,
            ..self
        }
    }

    /// Whether the request can still reach everything that it names when narrowed to `addresses`.
    pub(super) fn is_within(&self, addresses: &AddressSet) -> bool {
        self.hosts.spans().all(|span| addresses.covers(&span))
            && !(self.needs_network && addresses.is_empty())
    }
}

/// What must be identical under a `GrantCoverage::Like` grant. Only the other operands may differ: a search
/// pattern, a file that is read, the path of a URL.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern {
    /// Each stage's tool, options with their values, remote command and redirections; or a whole script.
    form: String,
    is_script: bool,
    targets: Vec<String>,
    /// The targets with their ports.
    services: Vec<String>,
    listens: Vec<String>,
    writes: Vec<String>,
    /// The scripts that the command names, so that a changed script needs approval again.
    pub(crate) scripts: Vec<ScriptRecord>,
    /// An approval for a job whose inputs each need approval must not cover a job whose inputs need none.
    pub(crate) has_free_typing: bool,
}

impl Pattern {
    /// For `write_file`, whose stages are an implementation detail that the operator is not shown.
    pub(crate) fn from_write(command: &str, content: &str) -> Self {
        Self { form: format!("{command} with the content of sha256 {}", sha256(content)), ..Self::default() }
    }

    fn new(allowed: &AllowedCommand) -> Self {
        let stages = allowed.elements().iter().map(|step| {
            let fixed = display::quote_words(&[&step.argv[..1], &step.fixed_arguments].concat());
            let ellipsis = if step.fixed_arguments.len() + 1 < step.argv.len() { " ..." } else { "" };
            (step.joiner, display::format_stage(fixed + ellipsis, &step.redirects))
        });
        let listens = allowed.elements().iter().flat_map(|step| &step.listen_ports);
        Self {
            form: allowed.script().map_or_else(|| ControlOperator::join(stages), str::to_owned),
            is_script: allowed.script().is_some(),
            targets: allowed.collect_unique(|step| &step.targets),
            services: allowed.collect_unique(|step| &step.services),
            listens: listens.map(|(protocol, port)| format!("{protocol}/{port}")).collect(),
            writes: allowed.collect_unique(|step| &step.written_paths),
            scripts: Vec::new(),
            has_free_typing: false,
        }
    }
}

/// Abbreviated to fit beside an approval request, which already shows the whole command.
impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}{}", if self.is_script { "the very script " } else { "" }, abbreviate(&self.form))?;
        let destinations = if self.services.is_empty() { &self.targets } else { &self.services };
        for (label, list) in
            [("on", destinations), ("listening on", &self.listens), ("writing", &self.writes)]
        {
            if !list.is_empty() {
                write!(f, ", {label} {}", abbreviate(&list.join(", ")))?;
            }
        }
        if !self.scripts.is_empty() {
            let paths = Vec::from_iter(self.scripts.iter().map(|script| script.path.as_str()));
            write!(f, ", while {} is unchanged", abbreviate(&paths.join(", ")))?;
        }
        f.write_str(if self.has_free_typing { ", with anything typed into it" } else { "" })
    }
}

/// Returns `text` as one short, sanitised line. Long words are truncated in the middle first, and then the
/// line is.
pub(super) fn abbreviate(text: &str) -> String {
    let truncate = |text: &str, max_length: usize| {
        let characters: Vec<_> = text.chars().collect();
        match characters.len() > max_length {
            true => String::from_iter(
                [&characters[..max_length * 2 / 3], &['…'], &characters[characters.len() - max_length / 3..]]
                    .concat(),
            ),
            false => text.to_owned(),
        }
    };
    let words: Vec<_> =
        text.split_whitespace().map(|word| truncate(&display::escape_line(word), 48)).collect();
    truncate(&words.join(" "), 132)
}
