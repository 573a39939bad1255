//! Checks a model's finding: its shape, and that it quotes only what it was shown.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Anomaly, Confidence, Verdict};
use crate::redact::Redacted;

/// Part of a line passes for the line if it is this long.
const SHORTEST_EXCERPT: usize = 24;

/// Deriving these also rejects a key that is given twice.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Claim {
    file: String,
    verdict: Verdict,
    anomalies: Vec<ClaimedAnomaly>,
    recommended_action: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ClaimedAnomaly {
    summary: String,
    evidence: Vec<String>,
    confidence: Confidence,
    /// Not asked for, but it tells identical lines apart.
    #[serde(default)]
    lines: Vec<u64>,
}

/// A valid finding of a model's, still in pseudonyms.
pub struct Opinion {
    pub verdict: Verdict,
    pub anomalies: Vec<Anomaly>,
    pub recommended_action: String,
}

/// In the subset of JSON Schema that all three providers enforce.
pub fn schema() -> Value {
    let object = |properties: Value| {
        let required: Vec<_> =
            properties.as_object().into_iter().flat_map(|map| map.keys().cloned()).collect();
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
    };
    let text = json!({ "type": "string" });
    let anomaly = object(json!({
        "summary": text,
        "evidence": { "type": "array", "items": text },
        "confidence": { "type": "string", "enum": ["low", "medium", "high"] },
    }));
    object(json!({
        "file": text,
        "verdict": { "type": "string", "enum": ["clean", "suspicious", "malicious"] },
        "anomalies": { "type": "array", "items": anomaly },
        "recommended_action": text,
    }))
}

/// The lines of the log that a model has seen, by number.
#[derive(Default)]
pub struct Shown(BTreeMap<u64, String>);

/// Marking text as data rewrites some `<`; a quotation may have either form.
fn comparable(text: &str) -> String {
    text.trim().replace("&lt;", "<")
}

impl Shown {
    pub fn add(&mut self, lines: &[(u64, Redacted)]) {
        self.0.extend(lines.iter().map(|(number, text)| (*number, comparable(text.as_str()))));
    }

    pub fn validate(&self, reply: &str, file: &str) -> Result<Opinion> {
        let text = without_fence(reply);
        ensure!(text.starts_with('{'), "the reply is not one JSON object");
        let claim: Claim =
            serde_json::from_str(text).context("the reply is not the JSON that was asked for")?;
        ensure!(claim.file == file, "\"file\" must be {file:?}");
        let is_consistent = (claim.verdict == Verdict::Clean) == claim.anomalies.is_empty();
        ensure!(is_consistent, "a clean verdict goes with no anomalies, and any other with at least one");
        let check = |(anomaly, position): (ClaimedAnomaly, usize)| {
            self.anomaly(anomaly).with_context(|| format!("anomaly {position}"))
        };
        let anomalies = claim.anomalies.into_iter().zip(1..).map(check).collect::<Result<_>>()?;
        Ok(Opinion { verdict: claim.verdict, anomalies, recommended_action: claim.recommended_action })
    }

    fn anomaly(&self, claimed: ClaimedAnomaly) -> Result<Anomaly> {
        let ClaimedAnomaly { summary, evidence, confidence, lines: hints } = claimed;
        ensure!(!summary.trim().is_empty(), "its summary is empty");
        ensure!(!evidence.is_empty(), "it has no evidence");
        ensure!(hints.iter().all(|number| self.0.contains_key(number)), "it names a line that was not shown");
        let mut lines = BTreeSet::new();
        for quote in &evidence {
            let excerpt: String = quote.chars().take(120).collect();
            let number = self.locate(&comparable(quote), &hints, &lines);
            lines.insert(
                number.with_context(|| format!("its evidence {excerpt:?} is not a line that was shown"))?,
            );
        }
        Ok(Anomaly {
            summary,
            evidence: Vec::new(),
            confidence,
            lines: Vec::from_iter(lines),
            found_by: "model",
        })
    }

    /// The line that `quote` comes from. Of several, one that is `hinted` and not yet `taken`.
    fn locate(&self, quote: &str, hinted: &[u64], taken: &BTreeSet<u64>) -> Option<u64> {
        let is_from = |quote: &str, line: &str| {
            !quote.is_empty() && (quote == line || (quote.len() >= SHORTEST_EXCERPT && line.contains(quote)))
        };
        let numbered = quote.split_once(':').and_then(|(number, rest)| {
            let number = number.parse().ok()?;
            is_from(rest.trim_start(), self.0.get(&number)?).then_some(number)
        });
        let holders = self.0.iter().filter(|(_, line)| is_from(quote, line)).map(|(&number, _)| number);
        numbered.or_else(|| holders.min_by_key(|number| (taken.contains(number), !hinted.contains(number))))
    }
}

/// What stands in the reply's one code fence, or else the whole reply.
fn without_fence(reply: &str) -> &str {
    let inside = || {
        let (before, rest) = reply.split_once("```")?;
        let (inside, after) = rest.rsplit_once("```")?;
        // Braces outside could be a second finding.
        let is_alone = !before.contains('{') && !after.contains('{');
        is_alone.then(|| inside.trim_start_matches(char::is_alphabetic))
    };
    inside().unwrap_or(reply).trim()
}
