//! The built-in detectors: one pass over every line, in bounded memory. `table.rs` holds what they know.

mod break_ins;
mod cues;
mod event;
mod fields;
mod grouping;
mod payloads;
mod records;
mod routine;
mod streaks;
mod table;
mod time;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use break_ins::BreakIns;
use event::{Event, Reader};
use grouping::{Grouping, Record};
use streaks::Streaks;
use table::{COUNTED, Detector, FOLLOW_UPS, INJECTION, Sign};
pub use time::after_time_stamp;

use super::{Confidence, Log};
use crate::redact::{PlainSpaces, readable};

/// A detector's further alerts are summed up in one.
const MAX_ALERTS: usize = 50;
/// A log in reverse order is read once more for each so many events.
const MAX_HELD_EVENTS: usize = 1_000_000;
const SAMPLE_LINES: usize = 5;

pub struct Alert {
    pub detector: &'static Detector,
    pub summary: String,
    pub confidence: Confidence,
    pub lines: Vec<u64>,
    /// Which of a detector's alerts come first.
    weight: u64,
}

/// The first few of any number of lines, and the last.
#[derive(Default)]
struct Sample {
    first: [u64; SAMPLE_LINES],
    last: u64,
}

impl Sample {
    fn add(&mut self, line: u64) {
        if let Some(free) = self.first.iter_mut().find(|place| **place == 0) {
            *free = line;
        }
        self.last = line;
    }

    fn lines(&self) -> Vec<u64> {
        let earlier = self.first.into_iter().filter(|&line| line != 0 && line != self.last);
        earlier.chain([self.last]).filter(|&line| line != 0).collect()
    }
}

/// For each detector, its weightiest alerts and how many others it had.
#[derive(Default)]
struct Alerts(BTreeMap<&'static str, (Vec<Alert>, usize)>);

impl Alerts {
    fn add(&mut self, mut alert: Alert) {
        alert.lines.sort_unstable();
        alert.lines.dedup();
        let (kept, dropped) = self.0.entry(alert.detector.name).or_default();
        let rank = |alert: &Alert| (Reverse(alert.weight), alert.lines.first().copied());
        kept.insert(kept.partition_point(|other| rank(other) <= rank(&alert)), alert);
        if kept.len() > MAX_ALERTS + 1 {
            kept.pop();
            *dropped += 1;
        }
    }

    /// The gravest first, and a break-in before what followed it.
    fn into_list(self) -> Vec<Alert> {
        let mut list = Vec::new();
        for (mut kept, dropped) in self.0.into_values() {
            if let Some(last) = kept.last_mut().filter(|_| dropped > 0) {
                last.summary += &format!(" (and {dropped} more alerts of this kind, not listed)");
            }
            list.append(&mut kept);
        }
        list.sort_by_key(|alert| (Reverse(alert.detector.verdict), Reverse(alert.weight)));
        list
    }
}

/// What the detectors make of a log.
pub struct Scan {
    pub alerts: Vec<Alert>,
    pub lines: u64,
    /// Lines that a detector can judge.
    pub understood: u64,
    /// The first few lines that no detector can judge, and the last.
    pub unjudged_lines: Vec<u64>,
    pub blank: u64,
}

/// Counts the lines of which every record is understood.
#[derive(Default)]
struct Understanding {
    line_count: u64,
    /// The part of `line_count` that a further record on the same lines would take back.
    provisional_count: u64,
    has_events: bool,
    unjudged: Sample,
}

impl Understanding {
    fn add(&mut self, record: &Record, is_understood: bool) {
        if record.lines > 0 && !record.text.trim_ascii().is_empty() {
            self.line_count += record.lines;
            self.provisional_count = record.lines;
        }
        self.has_events |= is_understood;
        if !is_understood && !record.is_structure() {
            self.line_count -= std::mem::take(&mut self.provisional_count);
            if self.unjudged.last != record.number {
                self.unjudged.add(record.number);
            }
        }
    }
}

/// The detectors that follow events through time.
#[derive(Default)]
struct Timeline {
    alerts: Alerts,
    streaks: Streaks,
    break_ins: BreakIns,
}

impl Timeline {
    fn add(&mut self, event: &Event) {
        if event.signs.has(Sign::Login) {
            self.break_ins.login(event, self.streaks.before_login(event), &mut self.alerts);
        }
        if !event.signs.has(Sign::WebMiss) && FOLLOW_UPS.iter().any(|&(sign, _)| event.signs.has(sign)) {
            self.break_ins.follow(event);
        }
        for sign in COUNTED.iter().filter(|&&sign| event.signs.has(sign)) {
            self.streaks.record(*sign, event, &mut self.alerts);
        }
    }

    fn finish(mut self) -> Alerts {
        self.streaks.finish(&mut self.alerts);
        self.break_ins.finish(&mut self.alerts);
        self.alerts
    }
}

/// Calls `visit` with each event of `log`. The result holds only what needs no timeline.
fn read(log: &Log, mut visit: impl FnMut(Event)) -> Result<Scan> {
    let mut reader = Reader::new()?;
    let (mut addressed, mut addressed_count) = (Sample::default(), 0);
    let (mut scratch, mut spaces) = (Vec::new(), PlainSpaces::default());
    let (mut understanding, mut blank, mut previous) = (Understanding::default(), 0, None::<Event>);
    let deeds = FOLLOW_UPS.iter().map(|(sign, _)| sign);
    let of_events: Vec<Sign> =
        COUNTED.iter().chain(deeds).chain(&[Sign::Login, Sign::Repeat]).copied().collect();
    let mut take = |record: Record| {
        let Record { number, text: raw, .. } = record;
        let line = readable(raw, &mut scratch);
        let signs = reader.signs(line);
        // An escape code can carry text too, which other tools would pass to their model.
        if signs.has(Sign::AddressedToAi)
            || (line.len() < raw.len() && reader.signs(raw).has(Sign::AddressedToAi))
        {
            addressed.add(number);
            addressed_count += 1;
        }
        understanding.add(&record, signs.is_understood());
        let event = of_events.iter().any(|&sign| signs.has(sign)).then(|| reader.event(number, line, signs));
        let event = match (event, previous.take()) {
            (Some(Event { line, time, repeats, .. }), before) if signs.has(Sign::Repeat) => {
                before.map(|before| Event { line, time, repeats, ..before })
            }
            (event, _) => event,
        };
        previous.clone_from(&event);
        if let Some(event) = event {
            visit(event);
        }
    };
    let mut grouping = Grouping::default();
    let lines = log.each_line(|number, line| {
        let line = spaces.of(line).0;
        blank += u64::from(line.trim_ascii().is_empty());
        grouping.add(number, line, &mut take);
    })?;
    grouping.finish(take);
    let alert = Alert {
        detector: &INJECTION,
        summary: format!("Text that is addressed to an AI, on {addressed_count} of {lines} lines"),
        confidence: Confidence::Medium,
        lines: addressed.lines(),
        weight: u64::MAX,
    };
    Ok(Scan {
        alerts: Vec::from_iter((addressed_count > 0).then_some(alert)),
        lines,
        understood: if understanding.has_events { understanding.line_count.min(lines - blank) } else { 0 },
        unjudged_lines: understanding.unjudged.lines(),
        blank,
    })
}

pub fn scan(log: &Log) -> Result<Scan> {
    let (mut timeline, mut count, mut last_time) = (Timeline::default(), 0, None);
    let (mut steps_on, mut steps_back) = (0u64, 0u64);
    let mut scan = read(log, |event| {
        if let Some(last) = last_time.replace(event.time) {
            steps_on += u64::from(time::is_before(last, event.time));
            steps_back += u64::from(time::is_before(event.time, last));
        }
        count += 1;
        timeline.add(&event);
    })?;
    ensure!(
        scan.blank < scan.lines,
        "{} is empty, so it cannot be called clean; was it rotated or wiped?",
        log.name
    );
    if steps_back > steps_on {
        timeline = oldest_first(log, count)?;
    }
    let mut alerts = timeline.finish();
    for alert in std::mem::take(&mut scan.alerts) {
        alerts.add(alert);
    }
    Ok(Scan { alerts: alerts.into_list(), ..scan })
}

/// The timeline of a log whose newest line comes first, as `journalctl -r` and Windows write it.
fn oldest_first(log: &Log, event_count: usize) -> Result<Timeline> {
    let mut timeline = Timeline::default();
    for first in (0..event_count).step_by(MAX_HELD_EVENTS).rev() {
        let (mut held, mut index) = (Vec::new(), 0);
        read(log, |event| {
            held.extend((first..first + MAX_HELD_EVENTS).contains(&index).then_some(event));
            index += 1;
        })?;
        for event in held.iter().rev() {
            timeline.add(event);
        }
    }
    Ok(timeline)
}
