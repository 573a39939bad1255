//! File arguments.

use std::path::Path;

use labguard_display as display;
use labguard_files::text;

use super::checker::Checker;
use super::environment::FileNode;
use super::error::{ValidationError, invalid_value_error};
use super::view::{Area, ResolvedPath, SHARED_DATA, expand_tilde};

const MAX_TARGET_FILE_BYTES: u64 = 256 * 1024;

/// Device paths that refer to no file, or to one of the tool's own streams.
pub(super) const DEVICES: [&str; 4] = ["/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"];

/// Where Debian's and Kali's packages install word lists, relative to `SHARED_DATA`.
const WORDLIST_DIRECTORIES: [&str; 9] = [
    "dirb/wordlists",
    "wordlists",
    "dirbuster/wordlists",
    "seclists/Discovery/Web-Content",
    "seclists/Discovery/DNS",
    "wfuzz/wordlist/general",
    "john",
    "nmap/nselib/data",
    "dict",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
    /// The name itself is removed or moved, so a symlink there is not followed.
    Unlink,
}

impl Checker<'_> {
    /// Prefixes `name` with `./` if its `~` was quoted, so that nothing expands it to the home directory.
    pub(super) fn escape_quoted_tilde(&self, name: &str) -> String {
        let is_quoted = self.quoted_tildes.iter().any(|word| word == name) && expand_tilde(name) != name;
        if is_quoted { format!("./{name}") } else { name.to_owned() }
    }

    /// Resolves `name`, if a tool is allowed this `access` to it.
    pub(super) fn resolve_path(&self, name: &str, access: Access) -> Result<ResolvedPath, ValidationError> {
        if name.is_empty() {
            return Err(invalid_value_error(name, "a file name"));
        }
        let refuse = |what: &str, hint: &str| Err(ValidationError::out_of_scope(what, name, hint));
        let resolved = match self.get_view().locate(&self.escape_quoted_tilde(name), access != Access::Unlink)
        {
            Ok(resolved) => resolved,
            Err(error) => return refuse("cannot look at file", &error.to_string()),
        };
        let changes = access != Access::Read;
        if self.policy.is_private(&resolved.path)
            || changes && self.policy.get_policy_paths().any(|own| resolved.path.starts_with(own))
        {
            return refuse("file belongs to the guard", "Tools cannot change the scope or reach the log.");
        }
        match (resolved.area, &resolved.node) {
            (Area::Outside, _) => Err(self.outside_path_error(name)),
            (Area::Readable, _) if changes && resolved.path.starts_with(SHARED_DATA) => {
                Err(self.outside_path_error(name))
            }
            (Area::Readable, _) if changes => {
                refuse("file is in a read_only folder", "Write into the work folder.")
            }
            (_, FileNode::Special) if access != Access::Unlink => {
                refuse("not a regular file or folder", "Name an ordinary file.")
            }
            _ => Ok(resolved),
        }
    }

    pub(super) fn outside_path_error(&self, name: &str) -> ValidationError {
        let mut hint = "Name a file inside the work folder, by its relative path.".to_owned();
        if self.policy.scratch.is_none() && self.get_view().is_scratch(Path::new(&expand_tilde(name))) {
            hint += " /tmp and ~ need scratch_dir in the scope.";
        }
        ValidationError::out_of_scope("file outside the work folder", name, &hint)
    }

    /// Validates `name`, and returns a path that resolves to the same file from the work directory in the sandbox.
    pub(super) fn check_sandbox_path(
        &mut self,
        name: &str,
        access: Access,
    ) -> Result<String, ValidationError> {
        if DEVICES.contains(&name) && access != Access::Unlink {
            return Ok(name.to_owned());
        }
        let resolved = self.resolve_path(name, access)?;
        let name = if resolved.needs_canonical_path {
            // To cp and mv, these suffixes mark the name as a directory.
            let suffix = ["/", "/."].into_iter().find(|suffix| name.ends_with(suffix)).unwrap_or_default();
            let real = resolved
                .path
                .to_str()
                .ok_or_else(|| invalid_value_error(name, "a path whose real name is UTF-8"))?;
            format!("{real}{suffix}")
        } else {
            expand_tilde(&self.escape_quoted_tilde(name))
        };
        self.findings.names_scratch |= self.get_view().is_scratch(Path::new(&name));
        if access != Access::Read {
            self.findings.writes.push(name.clone());
        }
        Ok(name)
    }

    /// Validates a file name, and returns it as the tool will receive it.
    pub(super) fn check_path(&mut self, name: &str, access: Access) -> Result<String, ValidationError> {
        if name == "-" && access == Access::Read {
            return Ok(name.to_owned());
        }
        let name = self.check_sandbox_path(name, access)?;
        Ok(if self.profile.start_in_empty_folder {
            self.policy
                .work_directory
                .path()
                .join(name.trim_start_matches("./"))
                .to_string_lossy()
                .into_owned()
        } else if name != "-" && name.starts_with(['-', '+', '@']) {
            format!("./{name}")
        } else {
            name
        })
    }

    /// No command can create a list under `SHARED_DATA`, so a missing one is rejected before approval is requested.
    pub(super) fn check_wordlist(&mut self, name: &str) -> Result<String, ValidationError> {
        let checked = self.check_path(name, Access::Read)?;
        if checked.starts_with(SHARED_DATA) && !self.exists(&checked) {
            return Err(ValidationError::out_of_scope(
                "word list is not installed",
                name,
                &self.format_wordlist_hint(name),
            ));
        }
        Ok(checked)
    }

    fn exists(&self, name: &str) -> bool {
        self.resolve_path(name, Access::Read).is_ok_and(|resolved| resolved.node != FileNode::Missing)
    }

    /// Formats a hint that names an installed list with the same file name, or else some other installed lists.
    fn format_wordlist_hint(&self, missing: &str) -> String {
        let file = missing.rsplit('/').next().unwrap_or(missing);
        let installed = |file: &str| {
            let mut names =
                WORDLIST_DIRECTORIES.iter().map(|directory| format!("{SHARED_DATA}/{directory}/{file}"));
            names.find(|name| self.exists(name))
        };
        if let Some(same) = installed(file) {
            return format!("It is installed as {same}.");
        }
        if let Some(compressed) = installed(&format!("{file}.gz")) {
            return format!("Only {compressed} is there, which the operator must unpack first.");
        }
        let others: Vec<_> =
            ["common.txt", "big.txt", "password.lst"].into_iter().filter_map(installed).collect();
        if others.is_empty() {
            "Write a list into the work folder.".to_owned()
        } else {
            format!("Installed lists include {}.", others.join(", "))
        }
    }

    /// Reads the targets that a file lists. They become operands, so the tool never reads a file that may have
    /// changed.
    pub(super) fn read_targets(&self, name: &str) -> Result<Vec<String>, ValidationError> {
        if name == "-" || DEVICES.contains(&name) {
            return Err(invalid_value_error(name, "a file that the guard can read beforehand"));
        }
        let read_error = |reason: String| {
            ValidationError::Form(format!("cannot read {} beforehand: {reason}", display::quote_word(name)))
        };
        let bytes = self
            .environment
            .read_contents(&self.resolve_path(name, Access::Read)?.host_path, MAX_TARGET_FILE_BYTES);
        let text = text::decode(&bytes.map_err(|error| read_error(error.to_string()))?);
        let text = text.map_err(|error| read_error(error.to_string()))?;
        let lines = text.lines().map(|line| line.split('#').next().unwrap_or(line));
        let targets: Vec<_> = lines.flat_map(str::split_whitespace).map(str::to_owned).collect();
        if targets.is_empty() {
            Err(invalid_value_error(name, "a list of targets: it names none"))
        } else {
            Ok(targets)
        }
    }

    /// A tool with `keeps_home` would load the `unless_present` files, which a script may have written.
    pub(super) fn reject_writable_config_files(&self) -> Result<(), ValidationError> {
        let is_present = |name: &&String| {
            let is_absent = |resolved: ResolvedPath| {
                resolved.area == Area::Writable && resolved.node == FileNode::Missing
            };
            self.policy.scratch.is_some() && !self.get_view().locate(name, false).is_ok_and(is_absent)
        };
        match self.profile.unless_present.iter().find(is_present) {
            Some(name) => Err(ValidationError::Form(format!(
                "it would load {name}, which any command can write; remove that file"
            ))),
            None => Ok(()),
        }
    }

    /// Validates a `stem` from which the tool derives one output file for each of `suffixes`.
    pub(super) fn check_stem(&mut self, stem: &str, suffixes: &[String]) -> Result<String, ValidationError> {
        let mut stems = Vec::new();
        for suffix in suffixes {
            let name = format!("{stem}{suffix}");
            let checked = self.check_path(&name, Access::Write)?;
            let is_symlink = matches!(self.resolve_path(&name, Access::Unlink)?.node, FileNode::Symlink(_));
            stems.push(checked.strip_suffix(suffix).filter(|_| !is_symlink).map(str::to_owned));
        }
        stems.dedup();
        match &stems[..] {
            [Some(checked)] if !stem.is_empty() => Ok(checked.clone()),
            // If one is a symlink, no single stem refers to the files that were validated.
            _ => Err(invalid_value_error(stem, "the start of a file name, free of links")),
        }
    }
}
