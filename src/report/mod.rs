//! One offline HTML page about the logged work. The templates escape every value, and the page may run
//! no script but its own.

mod hosts;
mod rows;
mod scans;
mod scopes;
mod timeline;

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use askama::Template;
use base64::Engine;
use jiff::Timestamp;
use labguard_audit::versions::Store as Versions;
use labguard_audit::{Decision, StateDirectory, layout};
use labguard_display as display;
use labguard_files::sha256;
use labguard_policy::Engagement;

use crate::evidence::{
    Action, Progress, Verification, each_action, engagement_facts, mask_command, masker_for, outputs,
};
use crate::redact::{Pattern, SecretMasker};
use hosts::{Hosts, Links};
use rows::Rows;
use scopes::UsedScope;
use timeline::Timeline;

/// Near the start of every report, by which an older one may be replaced.
pub const MARK: &str = r#"<meta name="generator" content="labguard">"#;
const STYLES: [&str; 2] = [include_str!("../web/shared/theme.css"), include_str!("page.css")];
const SCRIPT: &str = include_str!("page.js");
const MOST_SUMMARY_ROWS: usize = 50;
/// A larger file is not searched for a scan's results.
const LARGEST_SCAN: u64 = 16 << 20;

/// How an action ended, coarsely enough for a colour.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Succeeded,
    Failed,
    Refused,
    Blocked,
    Denied,
    Note,
}

impl Kind {
    const OF_ACTIONS: [Self; 5] = [Self::Succeeded, Self::Failed, Self::Refused, Self::Blocked, Self::Denied];

    fn of(action: &Action) -> Self {
        match action.entry.decision {
            Decision::Note => Self::Note,
            Decision::Blocked => Self::Blocked,
            Decision::Refused | Decision::NotApproved => Self::Refused,
            _ if !action.denied().is_empty() => Self::Denied,
            _ if action.status == "succeeded" => Self::Succeeded,
            _ => Self::Failed,
        }
    }

    fn name(self) -> &'static str {
        ["succeeded", "failed", "refused", "blocked", "denied", "note"][self as usize]
    }

    fn class(self) -> &'static str {
        ["good", "warn", "info", "bad", "kernel", "plain"][self as usize]
    }

    fn label(self) -> &'static str {
        ["succeeded", "failed or unfinished", "not approved", "blocked", "stopped by the kernel", "note"]
            [self as usize]
    }
}

/// Things that came up, each with the actions in which it did.
#[derive(Default)]
struct Tally(BTreeMap<String, Links>);

impl Tally {
    fn add(&mut self, name: &str, action: u64, masker: &mut SecretMasker) {
        self.0.entry(display::escape_line(&masker.mask(name)).into_owned()).or_default().add(action);
    }

    fn top(&self) -> Vec<(&String, &Links)> {
        let mut rows: Vec<_> = self.0.iter().collect();
        rows.sort_by_key(|(_, links)| (std::cmp::Reverse(links.count()), links.first.first()));
        rows.truncate(MOST_SUMMARY_ROWS);
        rows
    }

    fn left_out(&self) -> usize {
        self.0.len().saturating_sub(MOST_SUMMARY_ROWS)
    }
}

/// What the log's actions add up to.
#[derive(Default)]
struct Work {
    scopes: Vec<UsedScope>,
    times: Vec<(Timestamp, Kind)>,
    unchecked: usize,
    hosts: Hosts,
    approved: Tally,
    refused: Tally,
    blocked: Tally,
    denied: Tally,
    rows: Rows,
}

#[derive(Template)]
#[template(path = "page.html")]
pub struct Report {
    pub verification: Verification,
    engagement: Engagement,
    work: Work,
}

impl Report {
    /// Without an `engagement`, the heading is that of the last scope in the log.
    pub fn of(state: &StateDirectory, engagement: Option<Engagement>, patterns: &[Pattern]) -> Result<Self> {
        let mut verification = Verification::of_state(state, None)?;
        // The page is for other people, who have no use for this machine's paths.
        if let Ok(intact) = &mut verification.integrity {
            intact.key_file = Some("the lab's state folder".into());
        }
        let (mut work, mut masker) = (Work::default(), masker_for(state, patterns)?);
        let (versions, mut progress) = (Versions::for_reading(state).ok(), Progress::start());
        if state.has_file(layout::LOG) {
            each_action(state, None, |action| {
                progress.tell(|| format!("writing action {}", action.number()));
                work.add(state, versions.as_ref(), action, &mut masker).map(|()| true)
            })?;
        }
        work.rows.pack()?;
        let logged = || serde_json::from_value(work.scopes.last()?.json["engagement"].clone()).ok();
        Ok(Self { verification, engagement: engagement.or_else(logged).unwrap_or_default(), work })
    }

    pub fn write(&self, out: &mut impl Write) -> Result<()> {
        Ok(self.write_into(out)?)
    }

    fn title(&self) -> &str {
        if self.engagement.title.is_empty() { "labguard report" } else { &self.engagement.title }
    }

    fn heading_facts(&self) -> impl Iterator<Item = (&'static str, &str)> {
        engagement_facts(&self.engagement).skip(usize::from(!self.engagement.title.is_empty()))
    }

    fn script_hash(&self) -> String {
        base64::engine::general_purpose::STANDARD.encode(hex::decode(sha256(SCRIPT)).unwrap_or_default())
    }

    fn count(&self, kind: &Kind) -> usize {
        self.work.times.iter().filter(|(_, own)| own == kind).count()
    }

    fn tallies(&self) -> [(&'static str, &Tally); 4] {
        let work = &self.work;
        [
            ("Approved by", &work.approved),
            ("Not approved", &work.refused),
            ("Blocked before running", &work.blocked),
            ("Stopped by the kernel", &work.denied),
        ]
    }
}

impl Work {
    fn add(
        &mut self,
        state: &StateDirectory,
        versions: Option<&Versions>,
        mut action: Action,
        masker: &mut SecretMasker,
    ) -> Result<()> {
        let (entry, kind, number) = (&action.entry, Kind::of(&action), action.number());
        if let Some(hash) =
            entry.scope_sha256.as_ref().filter(|hash| self.scopes.iter().all(|it| it.sha256 != **hash))
        {
            self.scopes.push(UsedScope::read(state, hash, number, masker));
        }
        self.times.extend(entry.time.parse().ok().filter(|_| kind != Kind::Note).map(|time| (time, kind)));
        self.unchecked += usize::from(action.is_unchecked());
        let (by, reason) = (entry.decided_by.as_deref(), action.reason().unwrap_or_default());
        match entry.decision {
            Decision::Approved => self.approved.add(by.unwrap_or_default(), number, masker),
            Decision::Refused => {
                self.refused.add(&format!("{}: {reason}", by.unwrap_or_default()), number, masker)
            }
            Decision::NotApproved => self.refused.add(reason, number, masker),
            Decision::Blocked => self.blocked.add(reason, number, masker),
            Decision::Error | Decision::Outcome | Decision::Note => {}
        }
        for attempt in action.denied() {
            self.denied.add(attempt, number, masker);
        }

        let outputs = outputs(state, &action)?;
        self.hosts.add_target(&action);
        for (_, stored) in &outputs {
            self.hosts.add_findings(&action, stored.bytes(), masker);
        }
        let written = action.changed().iter().filter_map(|change| change.after.as_ref());
        for version in written.filter(|version| version.bytes <= LARGEST_SCAN && !action.reached().is_empty())
        {
            if let Some(content) = versions.and_then(|versions| versions.read(version)) {
                self.hosts.add_findings(&action, &content, masker);
            }
        }
        mask_command(&mut action, masker);
        self.rows.add(&action, &outputs, masker)
    }
}
