//! Finds the files that a command names as scripts, among those that other commands can write.

mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use labguard_display as display;
use labguard_files::normalize_path;

use crate::command::OutlineWord;
use crate::denial::PolicyDenial;
use crate::environment::{Environment, FileNode};
use crate::policy::Policy;
use crate::verdict::AllowedCommand;
use crate::view::{Area, ResolvedPath, SandboxView, expand_tilde};

const MAX_SCRIPT_COUNT: usize = 64;
const MAX_TOTAL_BYTES: u64 = 256 << 20;
/// Bounds the search. A step is one byte that is parsed, or one command that is visited.
const MAX_STEP_COUNT: usize = 2 << 20;
/// Each lookup costs the executor several system calls.
const LOOKUP_STEPS: usize = 64;
const MAX_NOTE_COUNT: usize = 5;

pub struct NamedScript {
    /// Relative to the work directory if it lies there, and otherwise absolute in the sandbox.
    pub name: String,
    /// Its absolute paths in the sandbox: as the command spells it, and with symlinks resolved.
    pub paths: BTreeSet<PathBuf>,
    pub content: Vec<u8>,
}

#[derive(Default)]
pub struct NamedScripts {
    pub scripts: Vec<NamedScript>,
    /// A sentence on each script that cannot be shown.
    pub notes: Vec<String>,
}

impl Policy {
    /// Reads each script that `allowed` names. One that cannot be read blocks the command.
    pub fn read_scripts(
        &self,
        allowed: &AllowedCommand,
        environment: &dyn Environment,
    ) -> Result<NamedScripts, PolicyDenial> {
        let mut finder = Finder {
            view: SandboxView { policy: self, environment },
            directories: vec![self.work_directory.path().to_owned()],
            found: BTreeMap::new(),
            notes: BTreeSet::new(),
            is_directory_unknown: false,
            search_path: BTreeSet::new(),
            step_count: 0,
        };
        match allowed.script() {
            Some(text) => finder.search_text(text, 0),
            None => finder.search_clauses(allowed),
        }
        let refuse =
            |reason: String| PolicyDenial { reason, hint: "Run fewer, smaller or readable scripts.".into() };
        if finder.step_count > MAX_STEP_COUNT {
            let reason = "the command is too complex to search for the script files that it names".into();
            return Err(PolicyDenial {
                reason,
                hint: "Split it, or use fewer levels of eval and cd.".into(),
            });
        }
        if finder.found.len() > MAX_SCRIPT_COUNT {
            return Err(refuse(format!(
                "the command names more than the limit of {MAX_SCRIPT_COUNT} scripts"
            )));
        }
        let (mut scripts, mut remaining_bytes) = (Vec::new(), MAX_TOTAL_BYTES);
        for (real_path, (host_path, paths)) in finder.found {
            let name =
                real_path.strip_prefix(self.work_directory.path()).unwrap_or(&real_path).to_string_lossy();
            let content = environment.read_contents(&host_path, remaining_bytes).map_err(|error| {
                refuse(format!("cannot read the script {}: {error}", display::quote_word(&name)))
            })?;
            remaining_bytes -= content.len() as u64;
            scripts.push(NamedScript { name: name.into_owned(), paths, content });
        }
        Ok(NamedScripts { scripts, notes: finder.notes.into_iter().take(MAX_NOTE_COUNT).collect() })
    }

    /// The path in the sandbox to which `name` leads, with symlinks resolved.
    pub fn resolve_path(&self, name: &str, environment: &dyn Environment) -> Option<PathBuf> {
        SandboxView { policy: self, environment }.locate(name, true).ok().map(|resolved| resolved.path)
    }

    /// The content of the file that `name` leads to, or None if there is no such file.
    pub fn read_existing_file(
        &self,
        name: &str,
        max_bytes: u64,
        environment: &dyn Environment,
    ) -> Option<std::io::Result<Vec<u8>>> {
        let resolved = SandboxView { policy: self, environment }.locate(name, true).ok()?;
        (resolved.area == Area::Writable && resolved.node != FileNode::Missing)
            .then(|| environment.read_contents(&resolved.host_path, max_bytes))
    }
}

struct Finder<'a> {
    view: SandboxView<'a>,
    /// Every directory that the command may be in by now. A `cd` may fail, or end with its subshell.
    directories: Vec<PathBuf>,
    /// It may also be in a directory that is known only at run time.
    is_directory_unknown: bool,
    /// The directories that the command has put on `PATH`.
    search_path: BTreeSet<String>,
    /// By resolved path in the sandbox: the path on the host, and every spelling.
    found: BTreeMap<PathBuf, (PathBuf, BTreeSet<PathBuf>)>,
    notes: BTreeSet<String>,
    step_count: usize,
}

impl Finder<'_> {
    fn note_unknown_code(&mut self) {
        self.notes
            .insert("it runs code that is known only at run time, and so is not shown or pinned".into());
    }

    fn change_directory(&mut self, operand: Option<&OutlineWord>) {
        if operand.is_some_and(|word| word.is_dynamic) {
            self.is_directory_unknown = true;
            return;
        }
        for spelling in self.get_spellings(operand.map_or("~", |word| &word.text)) {
            // As bash does, `..` removes the last name, even if that is a symlink's.
            let directory = normalize_path(&spelling);
            if !self.directories.contains(&directory)
                && self.locate(&directory).is_some_and(|it| it.node == FileNode::Directory)
            {
                self.directories.push(directory);
            }
        }
    }

    /// `list` is a value of `PATH`, less its unknown parts.
    fn add_search_path(&mut self, list: &str) {
        self.search_path.extend(list.split(':').filter(|directory| !directory.is_empty()).map(str::to_owned));
    }

    /// `name` has no slash, so bash looks for it along `PATH`.
    fn add_program(&mut self, name: &str) {
        for directory in self.search_path.clone() {
            self.add_file(&format!("{directory}/{name}"));
        }
    }

    /// The absolute paths that `name` may stand for by now.
    fn get_spellings(&mut self, name: &str) -> BTreeSet<PathBuf> {
        if !self.spend_steps(LOOKUP_STEPS * self.directories.len()) {
            return BTreeSet::new();
        }
        self.directories.iter().map(|directory| directory.join(expand_tilde(name))).collect()
    }

    /// False once the search has cost too much, and the command will be blocked.
    fn spend_steps(&mut self, step_count: usize) -> bool {
        self.step_count = self.step_count.saturating_add(step_count);
        self.step_count <= MAX_STEP_COUNT
    }

    /// As [`Finder::add_file`], with a note if the script could still appear where commands can write.
    fn require_file(&mut self, word: &OutlineWord) {
        let is_absolute = word.text.starts_with(['/', '~']);
        if word.is_dynamic || self.is_directory_unknown && !is_absolute {
            self.note_unknown_code();
        }
        if word.is_dynamic {
            return;
        }
        let is_writable =
            |view: SandboxView| view.locate(&word.text, true).is_ok_and(|it| it.area == Area::Writable);
        if !self.add_file(&word.text) && is_writable(self.view) {
            let name = display::quote_word(&word.text);
            self.notes
                .insert(format!("it may run {name}, which is not a file yet, and so is not shown or pinned"));
        }
    }

    /// Returns whether `name` leads to a regular file that commands can write.
    fn add_file(&mut self, name: &str) -> bool {
        let mut has_found = false;
        for spelling in self.get_spellings(name) {
            if let Some(resolved) = self.locate(&spelling)
                && (resolved.area, &resolved.node) == (Area::Writable, &FileNode::File)
            {
                let (_, paths) =
                    self.found.entry(resolved.path.clone()).or_insert((resolved.host_path, BTreeSet::new()));
                paths.extend([spelling, resolved.path]);
                has_found = true;
            }
        }
        has_found
    }

    /// A script sees the persistent `/tmp` and `~` by any path, also through a symlink in the work directory.
    fn locate(&self, path: &Path) -> Option<ResolvedPath> {
        let resolved = self.view.locate(path.to_str()?, true).ok()?;
        match resolved.area == Area::Outside && self.view.is_scratch(&resolved.path) {
            true => self.view.locate(resolved.path.to_str()?, true).ok(),
            false => Some(resolved),
        }
    }
}
