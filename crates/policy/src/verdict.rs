//! Decides whether a task may run. Only this module constructs an [`AllowedCommand`].
//!
//! Profile validation is tried first. What it finds to be outside the scope stays blocked; what it merely cannot
//! decide becomes a script, if the scope has `shell`.

use std::path::Path;

use anyhow::Result;
use labguard_display as display;

use super::denial::{PolicyDenial, ValidationFailure};
use super::environment::Environment;
use super::kinds::Protocol;
use super::lab_change::mark_unknown_input;
use super::list_element::{CommandValidator, ListElement, ValidationLevel};
use super::policy::Policy;
use crate::command::{self, ControlOperator, MAX_COMMAND_BYTES, Redirect, SimpleCommand};
use crate::reach::{NetworkAccess, format_network};
use crate::task::Task;

const MAX_ARGV_BYTES: usize = 1024 * 1024;
const TERMINAL_INPUT_REASON: &str = "what is typed at its terminal cannot be checked";

/// A command that the scope allows.
pub struct AllowedCommand {
    clauses: Vec<ListElement>,
    unchecked: Option<String>,
}

impl AllowedCommand {
    pub fn elements(&self) -> &[ListElement] {
        &self.clauses
    }

    /// If only the kernel and the approver constrain this command, the reason that it is unchecked.
    pub fn unchecked_reason(&self) -> Option<&str> {
        self.unchecked.as_deref()
    }

    /// The text that bash will receive, if the command is a script.
    pub fn script(&self) -> Option<&str> {
        self.clauses
            .first()
            .filter(|clause| clause.trust == ValidationLevel::Script)?
            .argv
            .last()
            .map(String::as_str)
    }

    /// What will run, safe to display: the canonical command on one line, or a script's own lines.
    pub fn text(&self) -> String {
        let canonical = || {
            ControlOperator::join(
                self.clauses.iter().map(|clause| (clause.joiner, clause.format_canonical())),
            )
        };
        self.script().map_or_else(canonical, display::escape_script)
    }

    /// Concatenates `list` over all stages, sorted and deduplicated.
    pub fn collect_unique(&self, list: impl Fn(&ListElement) -> &Vec<String>) -> Vec<String> {
        let mut items: Vec<_> = self.clauses.iter().flat_map(list).cloned().collect();
        items.sort_unstable();
        items.dedup();
        items
    }
}

fn build_denial(reason: impl Into<String>, hint: impl Into<String>) -> PolicyDenial {
    PolicyDenial { reason: reason.into(), hint: hint.into() }
}

fn references_parent_directory(stage: &SimpleCommand) -> bool {
    let files = stage.redirects.iter().filter_map(|redirect| match redirect {
        Redirect::File { path, .. } | Redirect::FromFile(path) => Some(path),
        Redirect::StderrToStdout | Redirect::FromText(_) => None,
    });
    let words = stage.words.iter().map(|word| &word.text).chain(files);
    words.flat_map(|word| word.split(['=', '@'])).any(|name| Path::new(name).starts_with(".."))
}

impl Policy {
    /// Validates a plain command. The outer error means that a profile is invalid.
    pub fn check(
        &self,
        text: &str,
        environment: &dyn Environment,
    ) -> Result<Result<AllowedCommand, PolicyDenial>> {
        self.check_task(&text.into(), environment)
    }

    pub fn check_task(
        &self,
        task: &Task,
        environment: &dyn Environment,
    ) -> Result<Result<AllowedCommand, PolicyDenial>> {
        let is_on_terminal = task.terminal.is_some();
        let mut validator = CommandValidator {
            policy: self,
            environment,
            glob_match_count: 0,
            follows_pipeline: false,
            is_on_terminal,
            is_traced: task.tracer.is_some(),
        };
        let allowed = match &task.content {
            Some(content) => self.validate_write_task(task, content, &mut validator)?,
            None => self.validate_command_task(task, &mut validator)?,
        };
        Ok(allowed.and_then(|mut allowed| {
            self.assign_listen_ports(&mut allowed, &task.listen)?;
            let bytes: usize =
                allowed.clauses.iter().flat_map(|clause| &clause.argv).map(|word| word.len() + 1).sum();
            if bytes > MAX_ARGV_BYTES {
                let reason =
                    format!("the expanded command is longer than the limit of {MAX_ARGV_BYTES} bytes");
                return Err(build_denial(reason, "Use a narrower pattern."));
            }
            Ok(allowed)
        }))
    }

    /// Revalidates `clause` of a later pipeline just before it starts. `None` means that it is unchanged.
    pub fn revalidate_element(
        &self,
        clause: &ListElement,
        environment: &dyn Environment,
    ) -> Result<Result<Option<ListElement>, PolicyDenial>> {
        let mut validator = CommandValidator {
            policy: self,
            environment,
            glob_match_count: 0,
            follows_pipeline: false,
            is_on_terminal: false,
            is_traced: false,
        };
        Ok(if clause.has_source_text() { validator.revalidate(clause)?.map(Some) } else { Ok(None) })
    }

    fn validate_write_task(
        &self,
        task: &Task,
        content: &str,
        validator: &mut CommandValidator,
    ) -> Result<Result<AllowedCommand, PolicyDenial>> {
        if !self.scope.pipelines || task.terminal.is_some() {
            return Ok(Err(build_denial(
                "writing a file needs pipelines in the scope",
                "Ask the operator to set it, or do without the file.",
            )));
        }
        if task.command.len() + content.len() > MAX_COMMAND_BYTES {
            let reason = format!("the file is longer than the limit of {MAX_COMMAND_BYTES} bytes");
            return Ok(Err(build_denial(reason, "Write it in parts, and join them with cat.")));
        }
        let clauses =
            validator.validate_file_write(&task.command, content)?.map_err(ValidationFailure::into_denial);
        Ok(clauses.map(|clauses| AllowedCommand { clauses, unchecked: None }))
    }

    fn validate_command_task(
        &self,
        task: &Task,
        validator: &mut CommandValidator,
    ) -> Result<Result<AllowedCommand, PolicyDenial>> {
        let (mut clauses, mut failures) = (Vec::new(), Vec::new());
        match command::parse(&task.command, self.scope.pipelines && !validator.is_traced) {
            Ok(stages) => {
                let mut has_changed_directory = false;
                for (index, stage) in stages.iter().enumerate() {
                    validator.follows_pipeline |= index > 0 && stage.joiner != ControlOperator::Pipe;
                    match validator.validate_stage(stage)? {
                        Ok(clause) => clauses.push(clause),
                        // After a `cd`, the executor cannot resolve `..`.
                        Err(failure) if has_changed_directory && references_parent_directory(stage) => {
                            failures.push(ValidationFailure::Undecidable(failure.into_denial()))
                        }
                        Err(failure) => failures.push(failure),
                    }
                    has_changed_directory |=
                        stage.words.first().is_some_and(|word| ["cd", "pushd"].contains(&&*word.text));
                }
            }
            Err(error) => failures.push(ValidationFailure::from_syntax_error(error, &self.scope)),
        }
        let is_lone_tool = matches!(&clauses[..], [only] if only.trust == ValidationLevel::UncheckedTool);
        if validator.is_on_terminal && failures.is_empty() && !is_lone_tool {
            let hint = "That needs shell in the scope, or the tool alone and in unchecked_tools. Without a terminal it can run.";
            failures.push(ValidationFailure::Undecidable(build_denial(TERMINAL_INPUT_REASON, hint)));
        }

        let may_be_script = self.scope.shell
            && !validator.is_traced
            && !task.command.trim().is_empty()
            && !task.command.contains('\0');
        let is_final = |failure: &ValidationFailure| {
            !may_be_script || matches!(failure, ValidationFailure::Forbidden(_))
        };
        if let Some(index) = failures.iter().position(is_final) {
            return Ok(Err(failures.swap_remove(index).into_denial()));
        }
        let mut unchecked = failures.into_iter().next().map(|failure| failure.into_denial().reason);
        if unchecked.is_some() {
            let mut script = ListElement::script(&task.command);
            script.step.listen_ports =
                clauses.iter().flat_map(|clause| clause.listen_ports.clone()).collect();
            clauses = vec![script];
        }
        mark_unknown_input(&mut clauses);
        for clause in clauses.iter_mut().filter(|clause| clause.trust != ValidationLevel::Checked) {
            let text = if clause.trust == ValidationLevel::Script {
                task.command.clone()
            } else {
                clause.argv.join(" ")
            };
            clause.step.targets = self.find_named_targets(&text);
            clause.step.notes.extend(self.get_unchecked_notes(&text));
            unchecked.get_or_insert_with(|| format!("the arguments of {} are not checked", clause.tool()));
        }
        Ok(Ok(AllowedCommand { clauses, unchecked }))
    }

    /// Assigns `requested_ports` to the first stage with a network, and checks all listening ports against
    /// `listen_ports`.
    fn assign_listen_ports(
        &self,
        allowed: &mut AllowedCommand,
        requested_ports: &[u16],
    ) -> Result<(), PolicyDenial> {
        let [tcp, udp] = &self.scope.listen_ports;
        let is_open = |(protocol, port): &(Protocol, u16)| {
            let ports = if *protocol == Protocol::Tcp { tcp } else { udp };
            *port != 0 && ports.ranges().any(|range| range.contains(port))
        };
        for port in requested_ports {
            let listener =
                allowed.clauses.iter_mut().find(|clause| clause.profile.network != NetworkAccess::None);
            let listener = listener.ok_or_else(|| {
                build_denial("the command has no network, so it cannot listen", "Leave the port out.")
            })?;
            let open: Vec<_> =
                [(Protocol::Tcp, *port), (Protocol::Udp, *port)].into_iter().filter(is_open).collect();
            listener.step.listen_ports.extend(if open.is_empty() {
                vec![(Protocol::Tcp, *port)]
            } else {
                open
            });
        }
        match allowed.clauses.iter().flat_map(|clause| &clause.listen_ports).find(|listen| !is_open(listen)) {
            Some((protocol, port)) => Err(build_denial(
                format!("listening is not allowed on {protocol} {port}"),
                format!("The scope's listen_ports are: tcp {tcp}; udp {udp}."),
            )),
            None => Ok(()),
        }
    }

    /// Describes, for the approver, what the kernel will let a command access.
    pub fn describe_access(&self, allowed: &AllowedCommand) -> String {
        self.describe_access_with_network(
            allowed,
            allowed.clauses.iter().map(|clause| clause.profile.network).max().unwrap_or_default(),
        )
    }

    /// As [`Policy::describe_access`], for a command that gets this `network`, whatever its profiles request.
    pub fn describe_access_with_network(&self, allowed: &AllowedCommand, network: NetworkAccess) -> String {
        let reach = &self.scope.reach;
        let list =
            |networks: &[ipnet::IpNet]| networks.iter().map(format_network).collect::<Vec<_>>().join(", ");
        let except = if reach.exclude.is_empty() {
            String::new()
        } else {
            format!(" except {}", list(&reach.exclude))
        };
        let lab = format!("{}{except} (tcp {}; udp {})", list(&reach.networks), reach.tcp, reach.udp);
        let mut text = match network {
            NetworkAccess::None => "no network".to_owned(),
            NetworkAccess::Lab => lab,
            NetworkAccess::Raw => lab + ", with raw packets",
        };
        let listens: std::collections::BTreeSet<_> = allowed
            .clauses
            .iter()
            .flat_map(|clause| &clause.listen_ports)
            .map(|(protocol, port)| format!("{protocol} {port}"))
            .collect();
        if !listens.is_empty() {
            text += &format!("; it listens for those hosts on {}", Vec::from_iter(listens).join(", "));
        }
        text += &format!("; files in {}", self.work_directory.path().display());
        if allowed.unchecked.is_some() && self.scratch.is_some() {
            text += ", /tmp and ~";
        }
        for directory in &self.scope.read_only {
            text += &format!("; reads {}", directory.display());
        }
        display::escape_line(&text).into_owned()
    }
}
