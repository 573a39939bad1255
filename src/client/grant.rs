//! Grants as people type them, and the one that a console proposes.

use anyhow::{Context, Result, bail};
use labguard_supervisor::{AccessKind, ApprovalRequest, GrantLimit, GrantScope};

/// Reads what follows the word `grant`: `30m`, `20 runs`, `checked ADDRESS... 1h` or `anything ADDRESS... 1h`.
pub fn parse(text: &str) -> Result<(GrantScope, GrantLimit)> {
    let words: Vec<_> = text.split([' ', '\t', ',']).filter(|word| !word.is_empty()).collect();
    // The term is the last word, or the last two if its unit stands apart.
    let split = |count: usize| {
        let (rest, last) = words.split_at(words.len().checked_sub(count)?);
        Some((rest, term(&last.join(" "))?))
    };
    let (rest, term) = split(1).or_else(|| split(2)).with_context(|| {
        format!(
            "End the grant with how long it lasts, such as 30m or 1h, or with a number of runs. {}",
            GrantLimit::LIMITS_MESSAGE
        )
    })?;
    let typed = |addresses: &[&str]| addresses.iter().map(ToString::to_string).collect();
    let breadth = match rest {
        [] => GrantScope::Like,
        ["checked", addresses @ ..] => GrantScope::Checked(typed(addresses)),
        ["anything", addresses @ ..] => GrantScope::Anything(typed(addresses)),
        _ => bail!("Type grant 30m, grant checked ADDRESS... 30m, or grant anything ADDRESS... 30m."),
    };
    Ok((breadth, term))
}

fn term(text: &str) -> Option<GrantLimit> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let count: u32 = digits.parse().ok()?;
    let term = match unit.trim() {
        "m" | "min" | "minute" | "minutes" => GrantLimit::Minutes(count),
        "h" | "hour" | "hours" => GrantLimit::Minutes(count.checked_mul(60)?),
        "" | "x" | "run" | "runs" => GrantLimit::Runs(count),
        _ => return None,
    };
    Some(term).filter(|term| term.is_within_limits())
}

/// The narrowest grant by reach that covers a request: its word, and its addresses.
///
/// A checked command such as `ip addr` needs the lab and names no host. Until one has been named, it gets no addresses.
pub fn propose(question: &ApprovalRequest) -> (&'static str, Option<String>) {
    let demand = &question.demand;
    let is_checked = demand.kind == AccessKind::Checked;
    let is_unknown = is_checked && demand.needs_network && demand.likely_hosts.is_empty();
    (if is_checked { "checked" } else { "anything" }, (!is_unknown).then(|| demand.likely_hosts.to_string()))
}

/// The grant that [`propose`] words, if its addresses are known.
pub fn propose_breadth(question: &ApprovalRequest) -> Option<GrantScope> {
    let (word, addresses) = propose(question);
    parse(&format!("{word} {} 1h", addresses?)).ok().map(|(breadth, _)| breadth)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_read_as_people_type_them() {
        let two = || vec!["10.0.0.1".to_owned(), "web.lab".to_owned()];
        for (text, breadth, term) in [
            ("10 minutes", GrantScope::Like, GrantLimit::Minutes(10)),
            ("20", GrantScope::Like, GrantLimit::Runs(20)),
            ("checked 1h", GrantScope::Checked(Vec::new()), GrantLimit::Minutes(60)),
            ("checked 10.0.0.1, web.lab  2 hours", GrantScope::Checked(two()), GrantLimit::Minutes(120)),
            ("anything 10.0.0.1 web.lab 5 runs", GrantScope::Anything(two()), GrantLimit::Runs(5)),
        ] {
            assert_eq!(parse(text).unwrap(), (breadth, term));
        }
        for text in ["", "9h", "0m", "1 0m", "checked 10.0.0.1", "10.0.0.1 1h", "all 1h", "71582789h"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
