//! Expands `*`, `?` and `[a-z]` in file arguments, as a shell would.

use glob::{MatchOptions, Pattern};

use super::checker::Checker;
use super::environment::FileNode;
use super::error::ValidationError;
use super::view::Area;

const MAX_MATCHES: usize = 10_000;
const MAX_DIRECTORIES: usize = 100_000;

impl Checker<'_> {
    /// Returns the names that `pattern` matches, sorted. The caller validates each like a literal argument.
    pub(super) fn expand_glob(&mut self, word: &str, pattern: &str) -> Result<Vec<String>, ValidationError> {
        let pattern =
            &if self.escape_quoted_tilde(word) == word { pattern.to_owned() } else { format!("./{pattern}") };
        let mut paths = vec![if pattern.starts_with('/') { "/".to_owned() } else { String::new() }];
        let parts: Vec<_> = pattern.split('/').filter(|part| !part.is_empty()).collect();
        for (index, part) in parts.iter().enumerate() {
            let slash = if index + 1 < parts.len() || pattern.ends_with('/') { "/" } else { "" };
            let mut extended_paths = Vec::new();
            for directory in &paths {
                for name in self.list_matches(directory, part, word)? {
                    // A wildcard that matches a file named `~` must not resolve to the home directory.
                    let directory =
                        if directory.is_empty() && name == "~" && *part != "~" { "./" } else { directory };
                    extended_paths.push(format!("{directory}{name}{slash}"));
                }
                self.findings.glob_directory_count += 1;
                if self.findings.glob_match_count + extended_paths.len() > MAX_MATCHES
                    || self.exceeds_glob_limit()
                {
                    self.findings.glob_match_count += extended_paths.len();
                    let what = format!("more than the limit of {MAX_MATCHES} files match");
                    return Err(ValidationError::out_of_scope(&what, word, "Use a narrower pattern."));
                }
            }
            paths = extended_paths;
        }
        paths.retain(|name| !self.is_absent(name));
        self.findings.glob_match_count += paths.len();
        // On its own, `-` would mean standard input.
        Ok(paths.into_iter().map(|path| if path == "-" { "./-".into() } else { path }).collect())
    }

    pub(super) fn exceeds_glob_limit(&self) -> bool {
        self.findings.glob_match_count > MAX_MATCHES || self.findings.glob_directory_count > MAX_DIRECTORIES
    }

    /// A name that resolves outside the allowed directories counts as present, so that it is rejected and not
    /// skipped.
    fn is_absent(&self, name: &str) -> bool {
        self.get_view().locate(name, false).is_ok_and(|resolved| {
            let is_missing = resolved.node == FileNode::Missing
                || name.ends_with('/') && resolved.node != FileNode::Directory;
            self.policy.is_private(&resolved.path) || resolved.area != Area::Outside && is_missing
        })
    }

    fn list_matches(&self, directory: &str, part: &str, word: &str) -> Result<Vec<String>, ValidationError> {
        const SHELL_MATCH_OPTIONS: MatchOptions = MatchOptions {
            case_sensitive: true,
            require_literal_separator: true,
            require_literal_leading_dot: true,
        };
        // An unclosed `[` is a literal.
        let pattern = Pattern::new(&part.replace("[^", "[!")).ok().filter(|_| part.contains(['*', '?', '[']));
        let Some(pattern) = pattern else { return Ok(vec![part.to_owned()]) };
        let expansion_error =
            |error: std::io::Error| ValidationError::out_of_scope("cannot expand", word, &error.to_string());
        let resolved = self.get_view().locate(directory, true).map_err(expansion_error)?;
        if resolved.area == Area::Outside {
            return Err(self.outside_path_error(word));
        }
        if resolved.node != FileNode::Directory || self.policy.is_private(&resolved.path) {
            return Ok(Vec::new());
        }
        self.environment
            .list_names(&resolved.host_path, &|name| pattern.matches_with(name, SHELL_MATCH_OPTIONS))
            .map_err(expansion_error)
    }
}
