//! One validated stage of a command: checked by a profile, an unchecked tool, or a whole script.

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use labguard_display as display;

use super::checker::Checker;
use super::denial::{PolicyDenial, ValidationFailure};
use super::environment::{Environment, FileNode};
use super::error::ValidationError;
use super::lab_change::LabChange;
use super::policy::Policy;
use super::profile::Profile;
use super::source::ProfileSource;
use super::validated_command::{ValidatedCommand, ValidationContext};
use super::view::{SandboxView, expand_tilde};
use crate::command::{ControlOperator, Redirect, SimpleCommand, Word};
use crate::reach::NetworkAccess;

/// The search path for unchecked tools and scripts, after the scope's `program_dirs`.
pub const SYSTEM_PROGRAMS: [&str; 6] =
    ["/usr/local/bin", "/usr/local/sbin", "/usr/bin", "/usr/sbin", "/bin", "/sbin"];
/// An unchecked command has no profile to set its timeout, and is likely to include a scan.
const UNCHECKED_TIMEOUT_SECONDS: u32 = 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValidationLevel {
    Checked,
    /// A program in `unchecked_tools`, with its words as they were given.
    UncheckedTool,
    /// The command's whole text, in bash.
    Script,
}

pub struct ListElement {
    pub step: ValidatedCommand,
    pub joiner: ControlOperator,
    pub trust: ValidationLevel,
    /// The seconds after a leading `timeout`.
    pub timeout: Option<u32>,
    /// The stage as it was submitted, for revalidation just before it starts.
    typed: SimpleCommand,
    /// The stage's words, if they include globs whose expansion is deferred until it starts, since an earlier stage
    /// may create their files.
    late_globs: Vec<Word>,
}

impl std::ops::Deref for ListElement {
    type Target = ValidatedCommand;

    fn deref(&self) -> &ValidatedCommand {
        &self.step
    }
}

impl ListElement {
    /// The canonical form: safe to display, and it parses back to what runs.
    pub fn format_canonical(&self) -> String {
        let format_word = |word: &str, is_glob| match is_glob {
            true => word.split_inclusive(['*', '?', '[', ']']).map(format_glob_part).collect(),
            false => display::quote_word(word).into_owned(),
        };
        let globs = || self.late_globs.iter().filter(|word| word.pattern.is_some()).map(|glob| &glob.text);
        // If validation has rewritten a glob, the argv would make it look like a literal file name.
        let words: Vec<_> = if globs().all(|glob| self.argv.contains(glob)) {
            self.argv.iter().map(|word| format_word(word, globs().any(|glob| glob == word))).collect()
        } else {
            self.late_globs.iter().map(|word| format_word(&word.text, word.pattern.is_some())).collect()
        };
        let timeout = self.timeout.map(|seconds| format!("timeout {seconds}"));
        display::format_stage(timeout.into_iter().chain(words).collect::<Vec<_>>().join(" "), &self.redirects)
    }

    pub(super) fn script(text: &str) -> Self {
        let argv = ["bash", "--noprofile", "--norc", "-c", "--", text].map(str::to_owned).into();
        let profile = Profile::unchecked(["/usr/bin/bash", "/bin/bash"].map(PathBuf::from).into());
        let step = ValidatedCommand::unchecked(profile, argv);
        Self {
            step,
            joiner: ControlOperator::Sequence,
            trust: ValidationLevel::Script,
            timeout: None,
            typed: SimpleCommand::default(),
            late_globs: Vec::new(),
        }
    }
}

/// Quotes the text before a wildcard, and leaves the wildcard unquoted.
fn format_glob_part(part: &str) -> String {
    let (text, wildcard) = part.split_at(part.find(['*', '?', '[', ']']).unwrap_or(part.len()));
    if text.is_empty() { wildcard.to_owned() } else { format!("{}{wildcard}", display::quote_word(text)) }
}

impl Profile {
    fn unchecked(program: Vec<PathBuf>) -> Rc<Self> {
        let timeout_seconds = Some(UNCHECKED_TIMEOUT_SECONDS);
        Self { program, network: NetworkAccess::Raw, keeps_home: true, timeout_seconds, ..Self::default() }
            .into()
    }
}

impl ValidatedCommand {
    fn unchecked(profile: Rc<Profile>, argv: Vec<String>) -> Self {
        Self { fixed_arguments: argv[1..].to_vec(), argv, profile, ..Self::default() }
    }
}

/// Validates the stages of one command in order.
pub(super) struct CommandValidator<'a> {
    pub policy: &'a Policy,
    pub environment: &'a dyn Environment,
    /// The running total, since the limit on glob matches applies to the whole command.
    pub glob_match_count: usize,
    /// Whether an earlier pipeline will have run, and so may have changed the files.
    pub follows_pipeline: bool,
    /// Whether the stage gets a terminal, which accepts arbitrary input.
    pub is_on_terminal: bool,
    /// Whether a user runs the stage under `profile learn`, in which case it may be any program.
    pub is_traced: bool,
}

impl CommandValidator<'_> {
    /// Validates one stage. The outer error means that a profile is invalid.
    pub fn validate_stage(
        &mut self,
        typed: &SimpleCommand,
    ) -> Result<Result<ListElement, ValidationFailure>> {
        let (mut stage, timeout, note) = self.strip_wrappers(typed);
        if let Err(failure) = self.replace_tildes(&mut stage) {
            return Ok(Err(failure));
        }
        let mut validated = self.validate_command(&stage)?;
        let mut late_globs = Vec::new();
        if self.follows_pipeline && stage.words.iter().any(|word| word.pattern.is_some()) {
            let globs = stage.words.clone();
            stage.words.iter_mut().for_each(|word| word.pattern = None);
            let literal = self.validate_command(&stage)?;
            if !matches!((&validated, &literal), (Ok((expanded, ValidationLevel::Checked)), Ok((literal, _))) if !expanded.has_file_glob && expanded.argv == literal.argv)
            {
                (validated, late_globs) = (literal, globs);
            }
        }
        Ok(validated.and_then(|(mut step, trust)| {
            self.check_redirect_directories(&step)
                .map_err(|error| ValidationFailure::from_error(step.tool(), &step.profile, error))?;
            step.notes.extend(note);
            Ok(ListElement { step, joiner: typed.joiner, trust, timeout, typed: typed.clone(), late_globs })
        }))
    }

    /// Revalidates `before` after the earlier pipelines have run. Only its glob matches may differ.
    pub fn revalidate(&mut self, before: &ListElement) -> Result<Result<ListElement, PolicyDenial>> {
        Ok(self.validate_stage(&before.typed)?.map_err(ValidationFailure::into_denial).and_then(|now| {
            let is_same = now.argv == before.argv
                || !before.late_globs.is_empty()
                    && now.services == before.services
                    && now.targets == before.targets;
            if is_same && now.trust == before.trust && (before.changes_lab || !now.changes_lab) {
                return Ok(now);
            }
            let reason = format!("{} would no longer do what was approved", before.tool());
            Err(PolicyDenial { reason, hint: "Send that part as a command of its own.".into() })
        }))
    }

    /// Strips a leading `sudo` and `timeout SECONDS` from a stage. Returns the rest, the seconds and a note.
    fn strip_wrappers(&self, typed: &SimpleCommand) -> (SimpleCommand, Option<u32>, Option<String>) {
        let scope = &self.policy.scope;
        let (mut skipped, mut timeout, mut note) = (0, None, None);
        let is_wrapper = |word: &str, name| word == name && !scope.tools.iter().any(|tool| tool == name);
        // A scope that allows only single, checked commands treats the first word as the tool.
        while scope.pipelines || scope.shell || self.is_traced || !scope.unchecked_tools.is_empty() {
            match &typed.words[skipped..] {
                [first, next, ..] if is_wrapper(&first.text, "sudo") && !next.text.starts_with('-') => {
                    (skipped, note) =
                        (skipped + 1, Some("sudo is left out: it means nothing in the sandbox".into()));
                }
                [first, duration, _, ..] if is_wrapper(&first.text, "timeout") && timeout.is_none() => {
                    let Some(seconds) = parse_seconds(&duration.text) else { break };
                    (skipped, timeout) = (skipped + 2, Some(seconds));
                }
                _ => break,
            }
        }
        let tildes = typed.tildes.iter().filter_map(|index| index.checked_sub(skipped)).collect();
        (SimpleCommand { words: typed.words[skipped..].to_vec(), tildes, ..typed.clone() }, timeout, note)
    }

    fn replace_tildes(&self, stage: &mut SimpleCommand) -> Result<(), ValidationFailure> {
        for index in &stage.tildes {
            let word = &mut stage.words[*index];
            let replaced = expand_tilde(&word.text);
            if replaced != word.text && self.policy.scratch.is_some() {
                *word = Word { text: replaced, pattern: word.pattern.as_deref().map(expand_tilde) };
            } else if replaced == word.text && self.policy.scope.shell {
                return Err(ValidationFailure::requires_shell(format!(
                    "only a shell knows what {} stands for",
                    display::quote_word(&word.text)
                )));
            }
        }
        Ok(())
    }

    fn validate_command(
        &mut self,
        stage: &SimpleCommand,
    ) -> Result<Result<(ValidatedCommand, ValidationLevel), ValidationFailure>> {
        let tool = stage.words.first().map_or("", |word| &word.text);
        let profile = self.policy.profile(tool)?;
        let checked = match &profile {
            Some(profile) => self.build_checked_command(stage, profile),
            None => Err(ValidationFailure::unlisted(tool, &self.policy.scope)),
        };
        let is_listed = self.policy.scope.unchecked_tools.iter().any(|listed| listed == tool);
        let mut validated = match checked {
            Ok(_) | Err(ValidationFailure::Undecidable(_)) if self.is_traced && !tool.is_empty() => {
                self.build_unchecked_command(stage)
            }
            Ok(step) if is_listed && self.is_on_terminal => {
                self.build_unchecked_command(stage).map(|(unchecked, trust)| {
                    (
                        ValidatedCommand {
                            listen_ports: step.listen_ports,
                            targets: step.targets,
                            ..unchecked
                        },
                        trust,
                    )
                })
            }
            Err(ValidationFailure::Undecidable(_)) if is_listed => self.build_unchecked_command(stage),
            checked => checked.map(|step| (step, ValidationLevel::Checked)),
        };
        // Otherwise one unknown option would let any change be approved by the tool's bare name in `auto_approve`.
        if let Ok((step, ValidationLevel::UncheckedTool)) = &mut validated
            && profile.is_some_and(|profile| profile.network != NetworkAccess::None)
        {
            step.mark_lab_change(LabChange::Unchecked);
        }
        Ok(validated)
    }

    fn build_checked_command(
        &mut self,
        stage: &SimpleCommand,
        profile: &Rc<Profile>,
    ) -> Result<ValidatedCommand, ValidationFailure> {
        let is_input =
            |redirect: &Redirect| matches!(redirect, Redirect::FromFile(_) | Redirect::FromText(_));
        let has_input = stage.joiner == ControlOperator::Pipe || stage.redirects.iter().any(is_input);
        let setting = ValidationContext {
            policy: self.policy,
            environment: self.environment,
            has_input,
            glob_match_count: &mut self.glob_match_count,
        };
        let step = ValidatedCommand::check(stage, profile, setting)
            .map_err(|error| ValidationFailure::from_error(&stage.words[0].text, profile, error))?;
        // A profile expands a glob only where it expects files, but bash would do so anywhere.
        let is_kept_as_text = |word: &&Word| {
            self.policy.scope.shell && word.pattern.is_some() && step.argv.contains(&word.text)
        };
        let mut checker = Checker::new(self.policy, Rc::clone(profile), self.environment, stage);
        let is_replaced = |word: &&Word| {
            !self.expand_word(&mut checker, word).is_ok_and(|names| names == [word.text.as_str()])
        };
        match stage.words.iter().filter(is_kept_as_text).find(is_replaced) {
            Some(word) => Err(ValidationFailure::requires_shell(format!(
                "a shell would replace {} with file names",
                display::quote_word(&word.text)
            ))),
            None => Ok(step),
        }
    }

    /// Returns the files that `word` matches, or else the word itself, as a shell does.
    fn expand_word(&self, checker: &mut Checker, word: &Word) -> Result<Vec<String>, ValidationError> {
        match word.pattern.as_ref().map(|pattern| checker.expand_glob(&word.text, pattern)) {
            Some(Ok(names)) if !names.is_empty() => Ok(names),
            Some(Err(error)) if checker.exceeds_glob_limit() => Err(error),
            // The executor does not list system directories, though a shell in the sandbox can.
            Some(Err(_)) if self.policy.scope.shell && !self.is_traced && word.text.starts_with('/') => {
                Err(ValidationError::Form(format!(
                    "only a shell can tell what {} matches",
                    display::quote_word(&word.text)
                )))
            }
            _ => Ok(vec![word.text.clone()]),
        }
    }

    fn build_unchecked_command(
        &mut self,
        stage: &SimpleCommand,
    ) -> Result<(ValidatedCommand, ValidationLevel), ValidationFailure> {
        let tool = &stage.words[0].text;
        let profile = Profile::unchecked(
            self.policy.get_program_search_path().iter().map(|directory| directory.join(tool)).collect(),
        );
        let mut checker = Checker::new(self.policy, Rc::clone(&profile), self.environment, stage);
        checker.findings.glob_match_count = self.glob_match_count;
        let mut argv = vec![tool.clone()];
        for word in &stage.words[1..] {
            argv.extend(
                self.expand_word(&mut checker, word)
                    .map_err(|error| ValidationFailure::from_error(tool, &profile, error))?,
            );
        }
        self.glob_match_count = checker.findings.glob_match_count;
        let redirects =
            stage.redirects.iter().map(|redirect| checker.check_redirect(redirect)).collect::<Result<_, _>>();
        let redirects = redirects.map_err(|error| ValidationFailure::from_error(tool, &profile, error))?;
        let writes = checker.findings.writes;
        Ok((
            ValidatedCommand {
                redirects,
                written_paths: writes,
                ..ValidatedCommand::unchecked(profile, argv)
            },
            ValidationLevel::UncheckedTool,
        ))
    }

    /// The executor opens a redirection's file itself, so it reports an unusable path before the run.
    fn check_redirect_directories(&self, step: &ValidatedCommand) -> Result<(), ValidationError> {
        let view = SandboxView { policy: self.policy, environment: self.environment };
        let is_directory =
            |name: &str| view.locate(name, true).is_ok_and(|resolved| resolved.node == FileNode::Directory);
        for redirect in step.redirects.iter().filter(|_| !self.follows_pipeline) {
            if let Redirect::File { path, .. } = redirect
                && !path.starts_with("/dev/")
                && (path.ends_with('/')
                    || is_directory(path)
                    || !is_directory(path.rsplit_once('/').map_or("", |(parent, _)| parent)))
            {
                return Err(ValidationError::out_of_scope(
                    "cannot redirect into",
                    path,
                    "Name a file in a folder that exists; mkdir makes one.",
                ));
            }
        }
        Ok(())
    }

    /// Builds the stages that write `content` to `path`, first creating its directory if that is missing.
    pub fn validate_file_write(
        &mut self,
        path: &str,
        content: &str,
    ) -> Result<Result<Vec<ListElement>, ValidationFailure>> {
        let view = SandboxView { policy: self.policy, environment: self.environment };
        let path = &expand_tilde(path);
        let is_missing = |directory: &&str| {
            view.locate(directory, true).is_ok_and(|resolved| resolved.node == FileNode::Missing)
        };
        let directory = path.rsplit_once('/').map(|(directory, _)| directory).filter(is_missing);
        let file = Redirect::File { stderr: false, append: false, path: path.to_owned() };
        let mut stages =
            Vec::from_iter(directory.map(|directory| (vec!["mkdir", "-p", "--", directory], Vec::new())));
        stages.push((vec!["cat"], vec![file, Redirect::FromText(content.to_owned())]));
        let mut clauses = Vec::new();
        for (words, redirects) in stages {
            let profile = Rc::new(ProfileSource::find(words[0], None)?.parse()?);
            let words = words.iter().map(|text| Word { text: (*text).to_owned(), pattern: None }).collect();
            let stage =
                SimpleCommand { joiner: ControlOperator::And, words, redirects, ..SimpleCommand::default() };
            match self.build_checked_command(&stage, &profile) {
                // These stages are generated, so there is no source text to revalidate.
                Ok(step) => clauses.push(ListElement {
                    step,
                    joiner: stage.joiner,
                    trust: ValidationLevel::Checked,
                    ..ListElement::script("")
                }),
                Err(failure) => return Ok(Err(failure)),
            }
        }
        Ok(Ok(clauses))
    }
}

impl ListElement {
    /// Whether it came from command text, which [`CommandValidator::revalidate`] requires.
    pub(super) fn has_source_text(&self) -> bool {
        !self.typed.words.is_empty()
    }
}

/// Parses a `timeout` duration into whole seconds: `5`, `5s`, `2m` or `1h`.
fn parse_seconds(duration: &str) -> Option<u32> {
    let units = [("s", 1), ("m", 60), ("h", 3600), ("", 1)];
    let (digits, unit) =
        units.into_iter().find_map(|(suffix, unit)| Some((duration.strip_suffix(suffix)?, unit)))?;
    digits.parse::<u32>().ok().filter(|count| *count > 0)?.checked_mul(unit)
}
