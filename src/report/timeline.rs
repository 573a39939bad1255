//! The report's timeline: actions over time, as stacked bars.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Kind;

/// The drawing is this many units wide, a bar to each, and 100 high.
pub const BARS: i64 = 80;

pub(super) struct Timeline {
    pub first: String,
    pub last: String,
    pub tallest: usize,
    pub blocks: Vec<Block>,
}

pub(super) struct Block {
    pub bar: i64,
    pub top: f64,
    pub height: f64,
    pub kind: Kind,
    pub count: usize,
}

impl Timeline {
    pub fn of(actions: &[(Timestamp, Kind)]) -> Option<Self> {
        let times = || actions.iter().map(|(time, _)| *time);
        let (first, last) = (times().min()?, times().max()?);
        let span = last.as_millisecond() - first.as_millisecond() + 1;
        let mut bars = BTreeMap::<i64, BTreeMap<Kind, usize>>::new();
        for (time, kind) in actions {
            *bars
                .entry((time.as_millisecond() - first.as_millisecond()) * BARS / span)
                .or_default()
                .entry(*kind)
                .or_default() += 1;
        }
        let tallest = bars.values().map(|kinds| kinds.values().sum()).max()?;
        let mut blocks = Vec::new();
        for (bar, kinds) in bars {
            let mut top = 100.0;
            for (kind, count) in kinds {
                let height = 100.0 * count as f64 / tallest as f64;
                top -= height;
                blocks.push(Block { bar, top, height, kind, count });
            }
        }
        let label = |time: Timestamp| time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string();
        Some(Self { first: label(first), last: label(last), tallest, blocks })
    }
}
