//! The scripts that a command names, from the request to the sandbox.

use std::cell::Cell;
use std::fs::File;

use anyhow::{Context, Result};
use labguard_audit::ScriptRecord;
use labguard_files::sha256;
use labguard_policy::command::Redirect;
use labguard_policy::{AllowedCommand, Policy, PolicyDenial};
use labguard_sandbox::{Launch, PinnedScript, create_sealed_copy};

use crate::approval::{FilePreview, is_compiled_program};
use crate::host_environment::HostEnvironment;

/// Init keeps this many bytes of a command's scripts in memory. Above the limit, a script is pinned by its
/// hash alone.
const MAX_COPIED_BYTES: usize = 32 << 20;
pub const NOT_COVERED_NOTE: &str =
    "a script is pinned to the content shown, but files that it loads in turn are neither shown nor pinned";

struct Script {
    pin: PinnedScript,
    content: Vec<u8>,
    /// The index of the first stage whose redirection writes the script. Init cannot see those.
    redirected_in_stage: Option<usize>,
    /// An earlier stage has modified it.
    is_modified: Cell<bool>,
}

#[derive(Default)]
pub struct Scripts {
    scripts: Vec<Script>,
    /// A note for each script that cannot be shown.
    pub notes: Vec<String>,
    /// For each stage, the index of the script that is its standard input.
    stdin_indexes: Vec<Option<usize>>,
}

impl Scripts {
    /// Reads the scripts as they are now.
    pub fn read(policy: &Policy, allowed: &AllowedCommand) -> Result<Self, PolicyDenial> {
        let host_environment = HostEnvironment::new(policy);
        let named = policy.read_scripts(allowed, &host_environment)?;
        let resolve = |name: &String| policy.resolve_path(name, &host_environment);
        let (mut scripts, mut remaining_bytes) = (Vec::new(), MAX_COPIED_BYTES);
        for script in named.scripts {
            let is_written_by = |redirect: &Redirect| matches!(redirect, Redirect::File { path, .. } if resolve(path).is_some_and(|it| script.paths.contains(&it)));
            let redirected_in_stage =
                allowed.elements().iter().position(|step| step.redirects.iter().any(is_written_by));
            // The kernel reads a compiled program from disk, so a copy would be unused.
            let copy_length = Some(script.content.len())
                .filter(|length| *length <= remaining_bytes && !is_compiled_program(&script.content));
            remaining_bytes -= copy_length.unwrap_or(0);
            let (name, paths) = (script.name, Vec::from_iter(script.paths));
            scripts.push(Script {
                pin: PinnedScript { name, paths, sha256: sha256(&script.content), copy_length },
                content: script.content,
                redirected_in_stage,
                is_modified: Cell::new(false),
            });
        }
        let find_stdin_index = |redirects: &[Redirect]| {
            let Redirect::FromFile(name) = redirects.iter().rfind(|it| is_stdin_redirect(it))? else {
                return None;
            };
            let path = resolve(name)?;
            scripts.iter().position(|script| script.pin.paths.contains(&path))
        };
        let stages = allowed.elements().iter().filter(|_| !scripts.is_empty());
        let stdin_indexes = stages.map(|step| find_stdin_index(&step.redirects)).collect();
        Ok(Self { scripts, notes: named.notes, stdin_indexes })
    }

    pub fn is_empty(&self) -> bool {
        self.scripts.is_empty()
    }

    pub fn to_records(&self) -> Vec<ScriptRecord> {
        let to_record =
            |Script { pin, .. }: &Script| ScriptRecord { path: pin.name.clone(), sha256: pin.sha256.clone() };
        self.scripts.iter().map(to_record).collect()
    }

    pub fn to_previews(&self) -> Vec<FilePreview> {
        let scripts = self.scripts.iter();
        scripts
            .map(|it| FilePreview::from_script(&it.pin.name, &it.pin.sha256, &it.content, self.scripts.len()))
            .collect()
    }

    /// The pins for the stage at `stage_index`, and the content of those that have a copy.
    pub fn get_pins(&self, stage_index: usize) -> (Vec<PinnedScript>, Vec<u8>) {
        let scripts = Vec::from_iter(self.scripts.iter().filter(|script| script.is_pinned_in(stage_index)));
        let copies = scripts.iter().filter(|script| script.pin.copy_length.is_some());
        let copies = Vec::from_iter(copies.map(|script| &script.content[..])).concat();
        (scripts.iter().map(|script| script.pin.clone()).collect(), copies)
    }

    /// If `launch` would open a pinned script as its standard input, removes that redirection and returns
    /// the approved content in its place.
    pub fn take_stdin(&self, stage_index: usize, launch: &mut Launch) -> Result<Option<File>> {
        let script = self.stdin_indexes.get(stage_index).copied().flatten().map(|index| &self.scripts[index]);
        let Some(script) = script.filter(|script| script.is_pinned_in(stage_index)) else { return Ok(None) };
        launch.redirects.retain(|redirect| !is_stdin_redirect(redirect));
        create_sealed_copy(&script.content)
            .map(Some)
            .with_context(|| format!("cannot pin {}", script.pin.name))
    }

    /// Later stages read these scripts from the disk, since the command itself has changed them.
    pub fn mark_modified(&self, names: &[String]) {
        for script in self.scripts.iter().filter(|script| names.contains(&script.pin.name)) {
            script.is_modified.set(true);
        }
    }
}

impl Script {
    fn is_pinned_in(&self, stage_index: usize) -> bool {
        !self.is_modified.get() && self.redirected_in_stage.is_none_or(|index| index > stage_index)
    }
}

fn is_stdin_redirect(redirect: &Redirect) -> bool {
    matches!(redirect, Redirect::FromFile(_) | Redirect::FromText(_))
}
