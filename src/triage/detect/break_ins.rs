//! Logins that follow failures from the same source, and what was done next.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::super::Confidence;
use super::event::{Event, Source};
use super::streaks::Failures;
use super::table::{BREAK_IN, FOLLOW_UP, FOLLOW_UPS, HOUR, LATE_SUCCESS, Sign};
use super::time::gap;
use super::{Alert, Alerts, Sample};

/// How many break-ins are followed at once; for a further one, the oldest is let go.
const MAX_FOLLOWED: usize = 64;
/// A line that names nobody is put down to a break-in for this long.
const NEARBY: i64 = HOUR;

#[derive(Default)]
struct Deeds {
    sample: Sample,
    /// Whether a line names the account or the source, rather than only coming soon after.
    is_named: bool,
}

struct BreakIn {
    time: i64,
    deeds: [Deeds; FOLLOW_UPS.len()],
}

type Intruder = (Source, Vec<u8>);

#[derive(Default)]
pub struct BreakIns(IndexMap<Intruder, BreakIn, RandomState>);

impl BreakIns {
    pub fn login(&mut self, login: &Event, failures: Option<Failures>, alerts: &mut Alerts) {
        let Some(Failures { count, mut lines, are_an_attack }) = failures else { return };
        let intruder = (login.source.clone(), login.account.clone().unwrap_or_default());
        // auditd tells of one login twice, the second time without the account.
        let is_same = |(source, account): &Intruder| {
            *source == intruder.0 && (*account == intruder.1 || intruder.1.is_empty())
        };
        if let Some((_, known)) = self.0.iter_mut().find(|(known, _)| is_same(known)) {
            known.time = login.time;
            return;
        }
        lines.push(login.line);
        alerts.add(Alert {
            detector: if are_an_attack { &BREAK_IN } else { &LATE_SUCCESS },
            summary: format!(
                "{} succeeded after {count} failures from that source",
                describe("A", &intruder)
            ),
            confidence: if are_an_attack { Confidence::High } else { Confidence::Low },
            lines,
            weight: count,
        });
        if are_an_attack {
            if self.0.len() >= MAX_FOLLOWED {
                self.0.drain(..1).for_each(|(intruder, oldest)| oldest.report(&intruder, alerts));
            }
            self.0.insert(intruder, BreakIn { time: login.time, deeds: Default::default() });
        }
    }

    /// Puts what `event` shows down to the latest break-in that it fits.
    pub fn follow(&mut self, event: &Event) {
        let signs = event.signs;
        let names = |(source, account): &Intruder| {
            event.account.as_ref() == Some(account) || (event.source == *source && *source != Source::Unnamed)
        };
        let named = self.0.keys().rposition(names);
        // These lines name the account that was changed, not the one that changed it.
        let names_target =
            signs.has(Sign::NewAccount) || (signs.has(Sign::Privilege) && !signs.has(Sign::Command));
        let is_anonymous = (event.account.is_none() || names_target) && event.source == Source::Unnamed;
        let nearby = || self.0.values().rposition(|it| is_anonymous && gap(it.time, event.time) <= NEARBY);
        let Some(index) = named.or_else(nearby) else { return };
        for (deeds, (sign, _)) in self.0[index].deeds.iter_mut().zip(FOLLOW_UPS) {
            if signs.has(sign) {
                deeds.sample.add(event.line);
                deeds.is_named |= named.is_some();
            }
        }
    }

    pub fn finish(self, alerts: &mut Alerts) {
        self.0.iter().for_each(|(intruder, break_in)| break_in.report(intruder, alerts));
    }
}

impl BreakIn {
    fn report(&self, intruder: &Intruder, alerts: &mut Alerts) {
        for (deeds, (_, what)) in self.deeds.iter().zip(FOLLOW_UPS).filter(|(deeds, _)| deeds.sample.last > 0)
        {
            let caveat = if deeds.is_named { "" } else { "; only the time links the two" };
            alerts.add(Alert {
                detector: &FOLLOW_UP,
                summary: format!("{what} after {}{caveat}", describe("the", intruder)),
                confidence: if deeds.is_named { Confidence::High } else { Confidence::Medium },
                lines: deeds.sample.lines(),
                weight: 0,
            });
        }
    }
}

fn describe(article: &str, (source, account): &Intruder) -> String {
    match account.is_empty() {
        true => format!("{article} login from {source}"),
        false => format!("{article} login as {} from {source}", String::from_utf8_lossy(account)),
    }
}
