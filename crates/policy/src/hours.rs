//! The validity period of an engagement. It uses the wall clock, which advances while the host is suspended.

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;

#[derive(Clone, Copy, Debug, Default)]
pub struct ValidityPeriod {
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl ValidityPeriod {
    pub(super) fn parse(from: Option<String>, until: Option<String>) -> Result<Self> {
        let parse = |key: &str, text: Option<String>| {
            let parse_error = |text| {
                anyhow!("{key}: {text:?} is not a time with its offset, such as 2027-03-01T17:00:00+01:00")
            };
            text.map(|text| text.parse::<Timestamp>().map_err(|_| parse_error(text))).transpose()
        };
        let (from, until) = (parse("valid_from", from)?, parse("valid_until", until)?);
        ensure!(
            from.zip(until).is_none_or(|(from, until)| from < until),
            "valid_until must come after valid_from"
        );
        Ok(Self { from, until })
    }

    /// If `now` is outside the period, returns the reason that nothing may run.
    pub fn get_inactive_reason(&self, now: Timestamp) -> Option<String> {
        let early = self.from.filter(|from| now < *from);
        let late = self.until.filter(|until| now >= *until);
        early
            .map(|from| format!("the scope's hours begin at {from} (valid_from)"))
            .or_else(|| late.map(|until| format!("the scope's hours ended at {until} (valid_until)")))
    }
}
