//! Counts each source's signs, and holds them against the thresholds.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::super::Confidence;
use super::event::{Event, Source};
use super::table::{
    CLEARED, Count, DAY, FAILURES, GUESSING, HOSTILE, MINUTE, REMEMBERED, Sign, THRESHOLDS, Threshold,
    WEB_SCAN,
};
use super::time::gap;
use super::{Alert, Alerts, Sample};

/// Past this, the less active half is reported and forgotten.
const MAX_SOURCES: usize = 100_000;
/// Fewer failures than this before a login are somebody's typing.
const FEW_FAILURES: usize = 3;

/// One sign from one source.
struct Streak {
    sign: Sign,
    total: u64,
    sample: Sample,
    /// The newest events first: time, and a hash of the account.
    recent: VecDeque<(i64, Option<u32>)>,
    /// One bit for each row of `THRESHOLDS` that was reached.
    reached: u32,
}

/// The failures that came before a login from the same source.
pub struct Failures {
    pub count: u64,
    pub lines: Vec<u64>,
    /// Whether they reached a threshold.
    pub are_an_attack: bool,
}

#[derive(Default)]
pub struct Streaks {
    by_source: IndexMap<Source, Vec<Streak>, RandomState>,
    has_overflowed: bool,
}

impl Streak {
    fn within(&self, time: i64, seconds: i64) -> impl Iterator<Item = Option<u32>> + Clone {
        self.recent.iter().filter(move |(then, _)| gap(time, *then) <= seconds).map(|&(_, account)| account)
    }

    fn reaches(&self, threshold: &Threshold, time: i64) -> bool {
        let events = self.within(time, threshold.within);
        match threshold.count {
            Count::Events(least) => self.recent.len() >= least && events.count() >= least,
            Count::Accounts(least) => {
                let mut distinct = Vec::new();
                for account in events.flatten() {
                    if !distinct.contains(&account) {
                        distinct.push(account);
                    }
                }
                distinct.len() >= least
            }
        }
    }
}

impl Streaks {
    pub fn record(&mut self, sign: Sign, event: &Event, alerts: &mut Alerts) {
        if self.by_source.len() >= MAX_SOURCES && !self.by_source.contains_key(&event.source) {
            self.make_room(event, alerts);
        }
        let account = self.hash(event.account.as_deref());
        let streaks = self.by_source.entry(event.source.clone()).or_default();
        let index = streaks.iter().position(|streak| streak.sign == sign).unwrap_or_else(|| {
            streaks.reserve_exact(1);
            streaks.push(Streak {
                sign,
                total: 0,
                sample: Sample::default(),
                recent: VecDeque::new(),
                reached: 0,
            });
            streaks.len() - 1
        });
        let streak = &mut streaks[index];
        streak.total += event.repeats;
        streak.sample.add(event.line);
        let is_new_account = streak.recent.front().is_none_or(|&(_, last)| last != account);
        for _ in 0..event.repeats.min(REMEMBERED as u64) {
            streak.recent.truncate(REMEMBERED - 1);
            streak.recent.push_front((event.time, account));
        }
        for (row, threshold) in THRESHOLDS.iter().enumerate() {
            let may_change = is_new_account || matches!(threshold.count, Count::Events(_));
            let is_open = streak.reached & 1 << row == 0 && threshold.signs.contains(&sign);
            if is_open && may_change && streak.reaches(threshold, event.time) {
                streak.reached |= 1 << row;
            }
        }
    }

    /// The failures from the source of `login` that make it worth a look, if any do.
    pub fn before_login(&mut self, login: &Event) -> Option<Failures> {
        let account = self.hash(login.account.as_deref());
        let streaks = self.by_source.get_mut(&login.source)?;
        let mut worst: Option<Failures> = None;
        // A login that may itself be one more try says nothing about the tries before it.
        let ends_tries = !login.signs.has(Sign::Attempt);
        let is_relevant = |sign| FAILURES.contains(&sign) || (sign == Sign::Attempt && ends_tries);
        for streak in streaks.iter_mut().filter(|streak| is_relevant(streak.sign)) {
            let are_an_attack = streak.reached != 0 && streak.within(login.time, DAY).next().is_some();
            let are_few = streak.within(login.time, 10 * MINUTE).count() >= FEW_FAILURES;
            let counts = are_an_attack || (are_few && streak.sign != Sign::Attempt);
            if counts
                && worst
                    .as_ref()
                    .is_none_or(|it| (are_an_attack, streak.total) > (it.are_an_attack, it.count))
            {
                worst = Some(Failures { count: streak.total, lines: streak.sample.lines(), are_an_attack });
            }
            if streak.reached == 0 {
                // The owner's slips must not add up over a day. Failures on other accounts still do.
                streak.recent.retain(|&(_, tried)| tried != account);
                if streak.recent.is_empty() {
                    (streak.total, streak.sample) = (0, Sample::default());
                }
            }
        }
        worst
    }

    pub fn finish(self, alerts: &mut Alerts) {
        self.by_source.iter().for_each(|(source, streaks)| report(source, streaks, alerts));
    }

    fn hash(&self, account: Option<&[u8]>) -> Option<u32> {
        account.map(|name| self.by_source.hasher().hash_one(name) as u32)
    }

    fn make_room(&mut self, event: &Event, alerts: &mut Alerts) {
        // Forgetting could hide a slow attack, so such a log is never called clean.
        if !std::mem::replace(&mut self.has_overflowed, true) {
            let summary =
                format!("Failed logins or refused requests came from more than {MAX_SOURCES} sources");
            alerts.add(Alert {
                detector: &GUESSING,
                summary,
                confidence: Confidence::Low,
                lines: vec![event.line],
                weight: u64::MAX,
            });
        }
        let rank = |streaks: &[Streak]| {
            streaks.iter().map(|it| (it.reached != 0, it.recent.len(), it.sample.last)).max()
        };
        self.by_source.sort_by_cached_key(|_, streaks| std::cmp::Reverse(rank(streaks)));
        self.by_source
            .drain(MAX_SOURCES / 2..)
            .for_each(|(source, streaks)| report(&source, &streaks, alerts));
    }
}

/// One alert for each detector whose thresholds the source reached.
fn report(source: &Source, streaks: &[Streak], alerts: &mut Alerts) {
    for (detector, one, many) in [
        (&GUESSING, "failed login", "failed logins"),
        (&WEB_SCAN, "web request", "web requests"),
        (&CLEARED, "cleared log", "cleared logs"),
        (&HOSTILE, "command", "commands"),
    ] {
        let rows =
            THRESHOLDS.iter().enumerate().filter(|(_, threshold)| threshold.detector.name == detector.name);
        let own_rows = rows.clone().fold(0, |bits, (row, _)| bits | 1 << row);
        let reaching = streaks.iter().filter(|streak| streak.reached & own_rows != 0);
        let Some(longest) = reaching.clone().max_by_key(|it| (it.total, std::cmp::Reverse(it.sign))) else {
            continue;
        };
        let reached = reaching.fold(0, |bits, streak| bits | streak.reached);
        let labels: Vec<_> =
            rows.filter(|(row, _)| reached & 1 << row != 0).map(|(_, it)| it.label).collect();
        let what = if longest.total == 1 { one } else { many };
        alerts.add(Alert {
            detector,
            summary: format!("{} {what} from {source}: {}", longest.total, labels.join(", ")),
            confidence: if *source == Source::Unnamed { Confidence::Medium } else { Confidence::High },
            lines: longest.sample.lines(),
            weight: longest.total,
        });
    }
}
