//! One tool's part of a command, after its arguments have been validated against its profile.

use std::rc::Rc;

use super::checker::Checker;
use super::environment::Environment;
use super::error::ValidationError;
use super::kinds::Protocol;
use super::policy::Policy;
use super::profile::Profile;
use crate::command::{Redirect, SimpleCommand};

#[derive(Default)]
pub struct ValidatedCommand {
    pub profile: Rc<Profile>,
    /// The canonical argv. Its first word is the tool's name.
    pub argv: Vec<String>,
    /// Their paths are valid inside the sandbox.
    pub redirects: Vec<Redirect>,
    /// The arguments that determine the operation, which a grant must match exactly: the subcommand, the options with
    /// their values, and operands such as a remote command.
    pub fixed_arguments: Vec<String>,
    /// Addresses, networks and ranges. A name that only the lab's DNS server resolves stays a name.
    pub targets: Vec<String>,
    /// The targets with their ports, such as `192.168.56.101 tcp/80 (http)`. Those that share their ports share an entry.
    pub services: Vec<String>,
    /// The ports on which the tool accepts inbound connections from lab hosts.
    pub listen_ports: Vec<(Protocol, u16)>,
    /// Files that the arguments or redirections name for writing, as the sandbox names them.
    pub written_paths: Vec<String>,
    /// An argument or a redirection names a file in the persistent `/tmp` or `~`.
    pub uses_scratch: bool,
    /// A file argument was a glob, whether or not it matched.
    pub has_file_glob: bool,
    /// The step counts as changing a lab host, so the tool's bare name in `auto_approve` does not cover it.
    pub changes_lab: bool,
    /// Notes for the approver, such as an address excluded from a range.
    pub notes: Vec<String>,
}

/// The inputs to a stage's validation other than its own words.
pub(super) struct ValidationContext<'a> {
    pub policy: &'a Policy,
    pub environment: &'a dyn Environment,
    /// A pipe or a redirection feeds the stage's standard input.
    pub has_input: bool,
    /// The limit on glob matches applies to the whole command, so each stage adds to this count.
    pub glob_match_count: &'a mut usize,
}

impl ValidatedCommand {
    pub fn tool(&self) -> &str {
        &self.argv[0]
    }

    pub(super) fn check(
        stage: &SimpleCommand,
        profile: &Rc<Profile>,
        context: ValidationContext,
    ) -> Result<Self, ValidationError> {
        let mut checker = Checker::new(context.policy, Rc::clone(profile), context.environment, stage);
        checker.findings.glob_match_count = *context.glob_match_count;
        let canonical = checker.canonicalize_arguments(&stage.words[1..])?;
        let redirects = stage.redirects.iter().map(|redirect| checker.check_redirect(redirect));
        let redirects = redirects.collect::<Result<_, _>>()?;
        let argv = [vec![stage.words[0].text.clone()], canonical.arguments].concat();
        if canonical.reads_commands && context.has_input {
            return Err(ValidationError::Form(
                "it would take commands from its input, where they cannot be checked; give them as arguments"
                    .into(),
            ));
        }
        let findings = checker.findings;
        *context.glob_match_count = findings.glob_match_count;
        let lab_change = findings.find_lab_change();
        // Only its URL identifies a POST as a login, so a grant for one must not cover another path.
        let is_login = findings.sends_post() && lab_change.is_none();
        let mut step = Self {
            profile: canonical.profile,
            fixed_arguments: if is_login { argv[1..].to_vec() } else { canonical.fixed },
            argv,
            redirects,
            targets: findings.targets,
            services: canonical.services,
            listen_ports: canonical.listens,
            written_paths: findings.writes,
            has_file_glob: findings.glob_directory_count > 0,
            uses_scratch: findings.names_scratch,
            changes_lab: false,
            notes: findings.notes,
        };
        if let Some(change) = lab_change {
            step.mark_lab_change(change);
        }
        Ok(step)
    }
}
