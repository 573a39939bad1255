//! The result of triage.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Log;
use super::detect::{Alert, Scan};
use crate::redact::{Pattern, SecretMasker, mask_secrets};

/// A line of evidence is quoted up to here; `lines` says where to find the rest.
const MAX_EVIDENCE_BYTES: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Clean,
    /// Nothing was found, but the log has lines that no detector can judge. No model may claim it.
    #[serde(skip_deserializing)]
    Unknown,
    Suspicious,
    Malicious,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    Low,
    Medium,
    High,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub file: String,
    pub verdict: Verdict,
    pub anomalies: Vec<Anomaly>,
    pub recommended_action: String,
    pub coverage: Coverage,
    /// Examples of the lines that no detector can judge, for `recommended_action`.
    #[serde(skip)]
    unjudged_lines: Vec<u64>,
}

#[derive(Debug, Serialize)]
pub struct Anomaly {
    pub summary: String,
    /// The file's own text for each of `lines`, with secrets masked.
    pub evidence: Vec<String>,
    pub confidence: Confidence,
    pub lines: Vec<u64>,
    /// A detector's name, or `model`.
    pub found_by: &'static str,
}

#[derive(Debug, Serialize)]
pub struct Coverage {
    /// The detectors read them all.
    pub lines: u64,
    /// Lines that a detector can judge.
    pub lines_understood: u64,
    /// Their share of the lines that are not blank, rounded down.
    pub percent_understood: u64,
    /// Lines that the digest neither showed whole nor folded into one that it showed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines_unseen_by_model: Option<u64>,
}

impl Finding {
    /// The floor that the detectors set. The evidence is still to be quoted.
    pub(super) fn of(log: &Log, scan: &Scan) -> Self {
        let &Scan { ref alerts, ref unjudged_lines, lines, understood, blank } = scan;
        let percent_understood = understood * 100 / (lines - blank);
        let is_all_judged = percent_understood == 100 && unjudged_lines.is_empty();
        let least = if is_all_judged { Verdict::Clean } else { Verdict::Unknown };
        let mut actions = Vec::new();
        for alert in alerts {
            if !actions.contains(&alert.detector.action) {
                actions.push(alert.detector.action);
            }
        }
        let anomaly = |alert: &Alert| Anomaly {
            summary: alert.summary.clone(),
            evidence: Vec::new(),
            confidence: alert.confidence,
            lines: alert.lines.clone(),
            found_by: alert.detector.name,
        };
        Self {
            file: log.name.clone(),
            verdict: alerts.iter().map(|alert| alert.detector.verdict).max().unwrap_or(least),
            anomalies: alerts.iter().map(anomaly).collect(),
            recommended_action: actions.join(" "),
            coverage: Coverage {
                lines,
                lines_understood: understood,
                percent_understood,
                lines_unseen_by_model: None,
            },
            unjudged_lines: unjudged_lines.clone(),
        }
    }

    /// Quotes the evidence from the file itself, so that nothing a model wrote can pass for it.
    pub(super) fn with_evidence(mut self, log: &Log, patterns: &[Pattern]) -> Result<Self> {
        let wanted: BTreeSet<u64> = self.anomalies.iter().flat_map(|anomaly| anomaly.lines.clone()).collect();
        let (mut masker, mut quoted) = (SecretMasker::new(patterns.to_vec()), BTreeMap::new());
        log.fetch(&wanted, |number, line, is_wanted| {
            if !is_wanted {
                return masker.pass_over(line);
            }
            let text = masker.mask_next(line);
            let end = text.floor_char_boundary(MAX_EVIDENCE_BYTES);
            quoted.insert(
                number,
                format!("{}{}", &text[..end], if end < text.len() { " [cut here]" } else { "" }),
            );
        })?;
        for anomaly in &mut self.anomalies {
            anomaly.evidence = anomaly.lines.iter().map(|number| quoted[number].clone()).collect();
            anomaly.summary = SecretMasker::new(patterns.to_vec()).mask_next(anomaly.summary.as_bytes());
        }
        self.recommended_action = match &*self.recommended_action {
            "" if self.verdict == Verdict::Unknown => {
                let numbers: Vec<_> = self.unjudged_lines.iter().map(u64::to_string).collect();
                let examples = if numbers.is_empty() {
                    String::new()
                } else {
                    format!(", such as {}", numbers.join(", "))
                };
                format!(
                    "Read the log yourself: nothing was found, but it has lines that no detector can judge{examples}."
                )
            }
            "" => "None: nothing was found.".into(),
            action => mask_secrets(action),
        };
        Ok(self)
    }
}
