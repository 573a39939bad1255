//! The files whose content a command may print in part. A model's client scans them first, since an excerpt
//! can lack the header or the name that marks a value as a secret.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::environment::{Environment, FileNode};
use super::list_element::{ListElement, ValidationLevel};
use super::policy::Policy;
use super::view::{Area, SHARED_DATA, SandboxView};
use crate::command::Redirect;

/// Tools that can print any part of the files that they name.
const TEXT_FILTERS: [&str; 24] = [
    "awk", "cat", "column", "comm", "cut", "diff", "egrep", "fgrep", "grep", "head", "join", "jq", "nl",
    "paste", "sed", "shuf", "sort", "strings", "tac", "tail", "tr", "uniq", "zcat", "zgrep",
];
/// Bounds the names that are resolved for one pipeline, including the entries of directories.
const MAX_RESOLVED_NAMES: usize = 1000;

/// The words of `clause` that may name an input file, and whether it reads directories recursively.
fn list_candidates(clause: &ListElement) -> (Vec<&str>, bool) {
    let mut words: Vec<&str> = match clause.trust {
        ValidationLevel::Script => {
            let is_separator =
                |character: char| character.is_whitespace() || "|;&<>()'\"=`".contains(character);
            clause.argv.last().into_iter().flat_map(|script| script.split(is_separator)).collect()
        }
        _ => clause.argv.iter().map(String::as_str).collect(),
    };
    let tools = if clause.trust == ValidationLevel::Script { &words[..] } else { &words[..1] };
    let has_filter = tools.iter().any(|tool| TEXT_FILTERS.contains(tool));
    let is_recursion_option = |word: &&str| {
        word.ends_with("-recursive")
            || word.starts_with('-') && !word.starts_with("--") && word.contains(['r', 'R'])
    };
    let is_recursive =
        tools.iter().any(|tool| tool.ends_with("grep")) && words.iter().any(is_recursion_option);
    words.extend(clause.redirects.iter().filter_map(|redirect| match redirect {
        Redirect::FromFile(path) => Some(path.as_str()),
        _ => None,
    }));
    words.retain(|word| has_filter && !word.is_empty() && !word.starts_with('-'));
    (words, is_recursive)
}

impl Policy {
    /// The host paths of the regular files that the text filters among `clauses` may read. Only files that the
    /// sandbox shows are listed, and none of the system's word lists.
    pub fn list_input_files(&self, clauses: &[ListElement], environment: &dyn Environment) -> Vec<PathBuf> {
        let view = SandboxView { policy: self, environment };
        let locate = |name: &str| {
            view.locate(name, true).ok().filter(|found| {
                found.area != Area::Outside
                    && !found.path.starts_with(SHARED_DATA)
                    && !self.is_private(&found.path)
            })
        };
        let mut queue = VecDeque::new();
        for (words, is_recursive) in clauses.iter().map(list_candidates) {
            queue.extend(words.iter().map(|word| (word.to_string(), is_recursive)));
            let is_present = |word: &&str| locate(word).is_some_and(|found| found.node != FileNode::Missing);
            if is_recursive && !words.iter().take(MAX_RESOLVED_NAMES).any(is_present) {
                queue.push_back((".".to_owned(), true));
            }
        }
        let mut files = Vec::new();
        for _ in 0..MAX_RESOLVED_NAMES {
            let Some((name, is_recursive)) = queue.pop_front() else { break };
            match locate(&name) {
                Some(found) if found.node == FileNode::File && !files.contains(&found.host_path) => {
                    files.push(found.host_path)
                }
                Some(found)
                    if found.node == FileNode::Directory
                        && is_recursive
                        && queue.len() < MAX_RESOLVED_NAMES =>
                {
                    let entries = environment.list_names(&found.host_path, &|_| true).unwrap_or_default();
                    let paths =
                        entries.iter().map(|entry| Path::new(&name).join(entry).display().to_string());
                    queue.extend(paths.take(MAX_RESOLVED_NAMES).map(|path| (path, true)));
                }
                _ => {}
            }
        }
        files
    }
}
