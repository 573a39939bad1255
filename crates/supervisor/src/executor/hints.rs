//! Reports what a failed tool lacked in its sandbox, and which key of the scope would allow it.
//!
//! The hints are derived only from the tail of the tool's stderr and the spec. The host is never queried, so
//! a tool learns nothing about files outside the sandbox by printing their names.

use std::path::Path;

use labguard_display as display;
use labguard_sandbox::{Spec, UNIX_SOCKET_RESTRICTION_ABI};

pub fn get_failure_hint(stderr_tail: &str, spec: &Spec, landlock_abi: u32) -> Option<String> {
    stderr_tail.lines().rev().find_map(|line| get_line_hint(line, spec, landlock_abi))
}

fn get_line_hint(line: &str, spec: &Spec, landlock_abi: u32) -> Option<String> {
    let contains_any = |phrases: &[&str]| phrases.iter().any(|phrase| line.contains(phrase));
    let path = line
        .split([' ', '\'', '"', '‘', '’', ':', '(', ')', ','])
        .rfind(|word| word.starts_with('/') && word.len() > 1);
    if spec.is_unchecked
        && contains_any(&[
            "command not found",
            "required file not found",
            "bad interpreter",
            "No module named",
        ])
    {
        Some(
            "programs and modules are looked for under /usr; the scope's program_dirs adds other folders"
                .into(),
        )
    } else if contains_any(&["Address family not supported"]) && !spec.has_unix_sockets() {
        Some(match spec.is_unchecked {
            true => format!(
                "Unix sockets need Landlock ABI {}, which keeps the machine's own out of reach; this kernel has {landlock_abi}",
                UNIX_SOCKET_RESTRICTION_ABI as u32
            ),
            false => {
                "checked commands have no Unix sockets; the scope's shell or unchecked_tools allows them"
                    .into()
            }
        })
    } else if contains_any(&["Read-only file system"]) {
        Some("a tool can write only the work folder, /tmp and ~; the scope's scratch_dir makes the last two last".into())
    } else if contains_any(&["No such file", "not found", "does not exist", "annot open"]) {
        let path = path.filter(|path| !spec.is_path_visible(Path::new(path)))?;
        Some(format!(
            "the sandbox does not show {} as the machine has it; the scope's read_only adds a folder",
            display::quote_word(path)
        ))
    } else {
        None
    }
}
