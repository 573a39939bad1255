//! Name validation, and suggestions for a misspelt name.

pub fn check_tool_name(tool: &str) -> anyhow::Result<()> {
    let is_name = tool.starts_with(|c: char| c.is_ascii_alphanumeric())
        && tool.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c));
    anyhow::ensure!(is_name, "{tool:?} is not a tool's name");
    Ok(())
}

/// Whether every resolver treats `text` as a host name. libc parses `0x7f.1` and `3405803821` as addresses.
pub fn is_host_name(text: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let last = text.rsplit('.').next().unwrap_or(text);
    text.len() <= 253
        && text.split('.').all(is_label)
        && last.starts_with(|c: char| c.is_ascii_alphabetic())
        && !last.eq_ignore_ascii_case("localhost")
}

/// Returns `; did you mean X?`, or an empty string if no candidate is close to `typed`.
pub fn format_suggestion<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_NAME_LENGTH: usize = 64;
    if typed.len() > MAX_NAME_LENGTH {
        return String::new();
    }
    let lower = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&lower, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= typed.len() / 3)
        .min()
        .map_or_else(String::new, |(_, candidate)| format!("; did you mean {candidate}?"))
}

/// Adds a suggestion to serde's "unknown field `a`, expected one of `b`, `c`".
pub fn add_suggestion(message: &str) -> String {
    let mut names = message.split('`').skip(1).step_by(2);
    match names
        .next()
        .filter(|_| message.starts_with("unknown "))
        .map(|typed| (typed, format_suggestion(typed, names)))
    {
        Some((typed, hint)) if !hint.is_empty() => format!("unknown name `{typed}`{hint}"),
        _ => message.to_owned(),
    }
}
