//! Actions as rows of Ghostwriter's operation log.

use std::io::Write;

use anyhow::Result;
use labguard_audit::StateDirectory;
use labguard_display as display;
use labguard_files::sha256;

use super::{Action, excerpt, mask_command, outputs};
use crate::redact::SecretMasker;

/// Ghostwriter refuses a file that has any other columns.
pub const HEADER: &str = "entry_identifier,start_date,end_date,source_ip,dest_ip,tool,user_context,command,description,output,comments,operator_name,tags\r\n";
/// A spreadsheet's cell holds 32,767 characters, and Ghostwriter's four times as many.
const MOST_BYTES_IN_A_CELL: usize = 32_000;
const MOST_BYTES_OF_A_STREAM: usize = 15_000;

pub fn write_row(
    out: &mut dyn Write,
    state: &StateDirectory,
    mut action: Action,
    masker: &mut SecretMasker,
) -> Result<()> {
    let (mut output, mut comments) = (String::new(), Vec::from_iter(action.reason().map(str::to_owned)));
    for (stream, stored) in outputs(state, &action)? {
        let (text, was_cut) = excerpt(stored.bytes(), MOST_BYTES_OF_A_STREAM, masker);
        output += &text;
        let caveats = stored.caveat().into_iter().chain(was_cut.then(|| "shortened here".to_owned()));
        comments.extend(caveats.map(|caveat| format!("{}: {caveat}", stream.name())));
    }
    if !action.denied().is_empty() {
        comments.push(format!("stopped by the kernel: {}", action.denied().join(", ")));
    }
    comments.extend(action.entry.decided_by.as_ref().map(|by| format!("answered by {by}")));
    mask_command(&mut action, masker);

    let (entry, asker) = (&action.entry, action.entry.asker.as_ref());
    let user = asker.map_or("", |asker| &asker.user);
    let marks = [(action.is_unchecked(), "unchecked"), (!action.denied().is_empty(), "denied")];
    let tags = ["labguard", action.status]
        .into_iter()
        .chain(marks.into_iter().filter_map(|(is, tag)| is.then_some(tag)));
    let mut safe = |text: &str| display::escape_line(&masker.mask(text)).into_owned();
    let cells = [
        // An import replaces the rows whose identifier it knows, so two logs must not share one.
        format!("labguard-{}-{}", &sha256(entry.sig.as_deref().unwrap_or_default())[..12], action.number()),
        safe(&entry.time),
        // Ghostwriter fails on an empty date.
        safe(&action.ended.as_ref().unwrap_or(entry).time),
        action.outcome().map(|outcome| outcome.sources.join(", ")).unwrap_or_default(),
        action.destinations().collect::<Vec<_>>().join(", "),
        safe(&action.tools().join(", ")),
        safe(user),
        safe(&action.command()),
        safe(&format!(
            "Action {}, {}, by {}",
            action.number(),
            action.status,
            asker.map_or("", |asker| &asker.via)
        )),
        output,
        safe(&comments.join("; ")),
        safe(user),
        tags.map(|tag| tag.replace(' ', "-")).collect::<Vec<_>>().join(","),
    ];
    Ok(write!(out, "{}\r\n", cells.map(|text| cell(&text)).join(","))?)
}

/// A spreadsheet takes a cell that starts with one of these signs for a formula, unless an apostrophe comes first.
fn cell(text: &str) -> String {
    let end = text.floor_char_boundary(MOST_BYTES_IN_A_CELL);
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || text.starts_with(['\t', '\n']);
    let (apostrophe, cut) =
        (if is_formula { "'" } else { "" }, if end < text.len() { " [shortened]" } else { "" });
    format!("\"{apostrophe}{}{cut}\"", text[..end].replace('"', "\"\""))
}
