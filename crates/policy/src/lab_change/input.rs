//! Standard input that a tool such as nc sends to a lab host as it is.

use super::{LabChange, http, is_listed};
use crate::command::{ControlOperator, Redirect};
use crate::list_element::{ListElement, ValidationLevel};

/// Greetings and queries of SMTP, FTP, POP3, Redis and memcached, and the `Q` that ends `openssl s_client`.
const PROBE_COMMANDS: &str =
    "q quit help hello noop helo ehlo vrfy expn syst feat capa ping info stats version";

/// Marks each clause whose profile has `input_is_sent`, unless its input is text that is known to be read-only.
pub(crate) fn mark_unknown_input(clauses: &mut [ListElement]) {
    for index in 0..clauses.len() {
        let clause = &clauses[index];
        if !clause.profile.input_is_sent {
            continue;
        }
        let redirected = clause.redirects.iter().rev().find_map(|redirect| match redirect {
            Redirect::FromText(text) => Some(is_read_only(text)),
            Redirect::FromFile(path) => Some(path == "/dev/null"),
            Redirect::File { .. } | Redirect::StderrToStdout => None,
        });
        let producer = clauses[..index].last().filter(|_| clause.joiner == ControlOperator::Pipe);
        let is_pipe_read_only = |producer| predict_output(producer).is_some_and(|text| is_read_only(&text));
        if !redirected.unwrap_or_else(|| producer.is_none_or(is_pipe_read_only)) {
            clauses[index].step.mark_lab_change(LabChange::Input);
        }
    }
}

/// What a checked `echo` or `printf` prints, with every `\r` and `\n` taken for a line break.
fn predict_output(clause: &ListElement) -> Option<String> {
    let is_echo_option = |word: &&String| ["-n", "-e", "-ne", "-en"].contains(&word.as_str());
    let text = match (clause.tool(), &clause.argv[1..]) {
        _ if clause.trust != ValidationLevel::Checked => return None,
        ("echo", words) => Vec::from_iter(words.iter().skip_while(is_echo_option).cloned()).join(" "),
        ("printf", [format]) if !format.contains('%') => format.clone(),
        ("true" | "sleep", _) => String::new(),
        _ => return None,
    };
    Some(text.replace("\\r", "\r").replace("\\n", "\n"))
}

/// Whether each line is blank, a probe, or part of the head of a read-only HTTP request.
fn is_read_only(text: &str) -> bool {
    let is_read_only_line = |line: &str| {
        let first_word = line.split(' ').next().unwrap_or(line);
        let is_header = first_word
            .strip_suffix(':')
            .is_some_and(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'));
        line.is_empty()
            || is_header
            || http::is_safe_method(first_word)
            || is_listed(PROBE_COMMANDS, first_word)
    };
    // The peer may be a shell.
    !text.contains([';', '|', '&', '$', '`', '<', '>', '\\'])
        && !http::overrides_method(text)
        && text.split(['\r', '\n']).all(is_read_only_line)
}
