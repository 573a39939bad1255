//! The preview of a file in an approval request: a script that will run, or what `write_file` will write.

use std::time::Duration;

use labguard_display as display;
use serde::{Deserialize, Serialize};
use similar::{ChangeTag, TextDiff};

/// The limit on the total bytes of a command's scripts that an approval request shows.
const MAX_SHOWN_BYTES: usize = 256 * 1024;
const DIFF_CONTEXT_LINES: usize = 3;
/// After this long the diff is still correct, but no longer minimal.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LineKind {
    Unchanged,
    Added,
    Removed,
    /// labguard's own placeholder for lines that are not shown.
    Omitted,
}

/// All of its text is sanitised for display.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilePreview {
    pub title: String,
    pub lines: Vec<(LineKind, String)>,
}

impl FilePreview {
    /// One of a command's `script_count` scripts.
    pub(crate) fn from_script(name: &str, sha256: &str, content: &[u8], script_count: usize) -> Self {
        let title =
            format!("Script {} ({} bytes, sha256 {sha256})", display::quote_word(name), content.len());
        if is_compiled_program(content) {
            return Self {
                title,
                lines: vec![(LineKind::Omitted, "a binary file, whose content is NOT SHOWN".into())],
            };
        }
        let (shown, omitted) = content.split_at(content.len().min(MAX_SHOWN_BYTES / script_count));
        let mut lines = format_lines(LineKind::Unchanged, shown);
        lines.extend((!omitted.is_empty()).then(|| {
            (LineKind::Omitted, format!("{} more bytes are NOT SHOWN, and run too", omitted.len()))
        }));
        Self { title, lines }
    }

    /// `existing` is the file that `content` would replace, if there is one.
    pub(crate) fn from_write(name: &str, content: &str, existing: Option<&Result<String, String>>) -> Self {
        let (name, byte_count) = (display::quote_word(name), content.len());
        let title = match existing {
            None => format!("New file {name} ({byte_count} bytes)"),
            Some(Err(error)) => {
                format!("Replaces {name}, which cannot be compared ({error}), with {byte_count} bytes")
            }
            Some(Ok(old)) => format!("Changes to {name} ({} bytes now, {byte_count} after)", old.len()),
        };
        let lines = match existing {
            Some(Ok(old)) => format_diff(old, content),
            _ => format_lines(LineKind::Added, content.as_bytes()),
        };
        Self { title: display::escape_line(&title).into_owned(), lines }
    }
}

/// Also checks the ELF header's padding, so that text cannot spoof a binary with the four magic bytes alone.
pub fn is_compiled_program(content: &[u8]) -> bool {
    content.starts_with(b"\x7fELF") && content.get(9..16) == Some(&[0; 7])
}

fn format_lines(kind: LineKind, content: &[u8]) -> Vec<(LineKind, String)> {
    let lines = content.split_inclusive(|byte| *byte == b'\n');
    lines.map(|line| (kind, display::escape_script(&String::from_utf8_lossy(line)))).collect()
}

fn format_diff(old: &str, new: &str) -> Vec<(LineKind, String)> {
    // A bare carriage return must not be treated as a line terminator.
    let [old_lines, new_lines] = [old, new].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_slices(&old_lines, &new_lines);
    let (mut lines, mut next_line_index) = (Vec::new(), 0);
    let describe_gap =
        |count: usize| (count > 0).then(|| (LineKind::Omitted, format!("{count} unchanged line(s)")));
    for operation in diff.grouped_ops(DIFF_CONTEXT_LINES).iter().flatten() {
        lines.extend(describe_gap(operation.new_range().start.saturating_sub(next_line_index)));
        next_line_index = next_line_index.max(operation.new_range().end);
        for change in diff.iter_changes(operation) {
            let kind = match change.tag() {
                ChangeTag::Equal => LineKind::Unchanged,
                ChangeTag::Insert => LineKind::Added,
                ChangeTag::Delete => LineKind::Removed,
            };
            lines.extend(format_lines(kind, change.value().as_bytes()));
        }
    }
    lines.extend(describe_gap(new_lines.len() - next_line_index));
    lines
}

#[cfg(test)]
mod tests {
    use super::LineKind::*;
    use super::*;

    #[test]
    fn a_replaced_file_is_shown_as_a_diff_with_its_gaps_counted() {
        let old: String = (1..=20).map(|number| format!("line {number}\n")).collect();
        let new = old.replace("line 10\n", "evil\rline 10\n");
        let preview = FilePreview::from_write("a.txt", &new, Some(&Ok(old)));
        let expected = [
            (Omitted, "6 unchanged line(s)"),
            (Removed, "line 10"),
            (Added, "evil\\rline 10"),
            (Omitted, "7 unchanged line(s)"),
        ];
        let changed = preview.lines.iter().filter(|(kind, _)| *kind != Unchanged);
        assert_eq!(Vec::from_iter(changed.map(|(kind, text)| (*kind, text.as_str()))), expected);
    }
}
