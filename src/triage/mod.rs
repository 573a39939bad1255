//! A validated finding about one log.
//!
//! The detectors read every line and set a floor. A model, if there is one, reads a digest and can
//! only add to that. Both work with line numbers; evidence is quoted from the file at the end.

mod confine;
mod detect;
mod digest;
mod finding;
mod log;
mod review;
mod validate;

use anyhow::{Result, ensure};
pub use confine::confine;
pub use finding::{Anomaly, Confidence, Coverage, Finding, Verdict};
pub use log::Log;
pub use review::Review;

use crate::redact::Pattern;

/// What the built-in detectors make of `log`.
pub fn without_model(log: &Log, patterns: &[Pattern]) -> Result<Finding> {
    Finding::of(log, &detect::scan(log)?).with_evidence(log, patterns)
}

/// The detectors' finding, with what a model adds to it.
pub fn with_model(log: &Log, review: &Review) -> Result<Finding> {
    let scan = detect::scan(log)?;
    let (mut finding, lines) = (Finding::of(log, &scan), scan.lines);
    review.add_to(&mut finding, log, &scan.alerts)?;
    let unseen = finding.coverage.lines_unseen_by_model.unwrap_or_default();
    ensure!(
        finding.verdict > Verdict::Unknown || unseen == 0,
        "nothing was found, but {unseen} of {lines} lines did not fit into the model's digest, so the log \
         cannot be called clean; raise --max-parts or --context-tokens, or use --no-model"
    );
    finding.with_evidence(log, &review.patterns)
}

/// The opening request for each part of the digest, exactly as [`with_model`] would send it.
pub fn outbound(log: &Log, review: &Review) -> Result<Vec<String>> {
    review.opening_bodies(log, &detect::scan(log)?.alerts)
}
