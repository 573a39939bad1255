//! All that the page shows apart from the history's rows, and its form as JSON. `page/types.d.ts` describes that form.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use labguard_display as display;
use labguard_policy::task::WindowSize;
use labguard_supervisor::{
    ApprovalRequest, Grant, GrantLimit, GrantScope, JobSummary, Listing, Overview, RequestKind,
    find_covered_requests,
};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::links::Order;
use crate::client::grant;

const MOST_ENDINGS: usize = 64;

/// Sets a value, and says whether that changed it.
pub fn replace<T: PartialEq>(slot: &mut T, value: T) -> bool {
    std::mem::replace(slot, value) != *slot
}

/// One service.
pub struct Link {
    pub orders: UnboundedSender<Order>,
    /// Each with its ticket. A number alone could name another request once a log has been started anew.
    requests: Vec<(String, ApprovalRequest)>,
    jobs: Vec<JobSummary>,
    grants: Vec<Grant>,
}

impl Link {
    pub fn new(orders: UnboundedSender<Order>) -> Self {
        Self { orders, requests: Vec::new(), jobs: Vec::new(), grants: Vec::new() }
    }

    pub fn get_request(&self, id: u64, ticket: &str) -> Option<&ApprovalRequest> {
        let request = self.requests.iter().find(|(own, question)| question.action == id && own == ticket);
        request.map(|(_, question)| question)
    }

    pub fn has_job(&self, id: u64) -> bool {
        self.jobs.iter().any(|job| job.id == id)
    }

    pub fn has_grant(&self, id: u64) -> bool {
        self.grants.iter().any(|grant| grant.id == id) || self.jobs.iter().any(|job| job.grant == Some(id))
    }
}

/// The methods that change it say whether they did.
#[derive(Default)]
pub struct View {
    pub version: u64,
    /// By their sockets.
    pub links: BTreeMap<PathBuf, Link>,
    pub trouble: Option<String>,
    pub lab: Option<Overview>,
    pub stopped: Option<String>,
    pub records: Value,
    pub chain: Value,
    /// How the latest requests ended, by ticket.
    endings: VecDeque<(String, String)>,
}

impl View {
    /// A request that the service sends again, after a grant that it rejected, keeps its ticket.
    pub fn add_request(&mut self, service: &Path, ticket: String, question: ApprovalRequest) -> bool {
        let is_new =
            |link: &&mut Link| link.requests.iter().all(|(_, known)| known.action != question.action);
        self.links
            .get_mut(service)
            .filter(is_new)
            .map(|link| link.requests.push((ticket, question)))
            .is_some()
    }

    pub fn end_request(&mut self, service: &Path, id: u64, how: &str) -> bool {
        let Some(link) = self.links.get_mut(service) else { return false };
        let ended = link.requests.extract_if(.., |(_, question)| question.action == id);
        self.endings.extend(ended.map(|(ticket, _)| (ticket, display::escape_line(how).into_owned())));
        self.endings.drain(..self.endings.len().saturating_sub(MOST_ENDINGS));
        true
    }

    /// `is_whole_lab` says that this service speaks for the lab, since the console has no other way to it.
    pub fn take_listing(&mut self, service: &Path, listing: Listing, is_whole_lab: bool) -> bool {
        let Some(link) = self.links.get_mut(service) else { return false };
        let running = listing.jobs.into_iter().filter(|job| job.state == JobSummary::RUNNING).collect();
        let has_changed = replace(&mut link.jobs, running) | replace(&mut link.grants, listing.grants);
        has_changed
            | (is_whole_lab
                && replace(&mut self.trouble, None)
                    | replace(&mut self.stopped, listing.stopped)
                    | replace(&mut self.lab, listing.lab))
    }

    /// The size of a running job's terminal, if it has one.
    pub fn get_window(&self, job_id: u64) -> Option<WindowSize> {
        self.links.values().flat_map(|link| &link.jobs).find(|job| job.id == job_id)?.window
    }

    /// The numbers of the other waiting requests that a grant for request `id` would run at once.
    pub fn preview_grant(&self, id: u64, ticket: &str, grant: (&GrantScope, GrantLimit)) -> Result<Vec<u64>> {
        let found = self.links.values().find_map(|link| Some((link, link.get_request(id, ticket)?)));
        let (link, answered) = found.with_context(|| format!("Request {id} is no longer waiting."))?;
        let mut waiting = Vec::from_iter(link.requests.iter().map(|(_, question)| question));
        waiting.sort_by_key(|question| question.action);
        let hosts = self.lab.as_ref().map(|lab| lab.hosts.clone()).unwrap_or_default();
        let covered = find_covered_requests(answered, grant, &hosts, waiting.into_iter())?;
        Ok(covered.iter().map(|question| question.action).collect())
    }

    pub fn requests(&self) -> Value {
        let mut requests: Vec<_> = self.links.values().flat_map(|link| &link.requests).collect();
        requests.sort_by_key(|(_, question)| question.action);
        requests.into_iter().map(|(ticket, question)| request(ticket, question)).collect()
    }

    pub fn whole(&self) -> Value {
        let mut jobs: Vec<_> = self.links.values().flat_map(|link| &link.jobs).collect();
        jobs.sort_by_key(|job| job.id);
        let grants = self.links.values().flat_map(|link| &link.grants).map(|grant| {
            let Grant { id, cover, by, user, until, runs_left, .. } = grant;
            let (by, user) = (display::escape_line(by), display::escape_line(user));
            json!({ "id": id, "covers": cover.to_string(), "by": by, "user": user, "until": milliseconds(*until), "runs_left": runs_left })
        });
        json!({
            "version": self.version,
            "now": milliseconds(SystemTime::now()),
            "trouble": self.trouble.as_deref().map(display::escape_line),
            "has_service": !self.links.is_empty(),
            "lab": self.lab,
            "stopped": self.stopped,
            "requests": self.requests(),
            "endings": BTreeMap::from_iter(self.endings.iter().cloned()),
            "jobs": jobs,
            "grants": Vec::from_iter(grants),
            "records": self.records,
            "chain": self.chain,
        })
    }
}

fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

fn request(ticket: &str, question: &ApprovalRequest) -> Value {
    let (kind, input) = match &question.kind {
        RequestKind::Command => ("command", None),
        RequestKind::Script => ("script", None),
        RequestKind::WriteFile => ("write_file", None),
        RequestKind::Input(context) => (if context.is_key { "key" } else { "line" }, Some(context)),
    };
    let asker = &question.asker;
    let verdict = match &question.unchecked {
        Some(why) => {
            ("Not checked", format!("{why}. Only the kernel's limits and your answer stand behind it."))
        }
        None if question.kind == RequestKind::WriteFile => {
            ("Checked", "The path lies where tools may write. The content is not checked.".to_owned())
        }
        None => ("Checked", "Every argument fits its tool's profile and the scope.".to_owned()),
    };
    let job = input.map(|context| ("Typed into", context.job_command.clone()));
    let notes = question.notes.iter().map(|note| ("Note", display::escape_line(note).into_owned()));
    let facts = job.into_iter().chain([verdict, ("May reach", question.reach.clone())]).chain(notes);
    let (breadth, addresses) = grant::propose(question);
    json!({
        "id": question.action,
        "ticket": ticket,
        "command": question.command,
        "checked": question.unchecked.is_none(),
        "kind": kind,
        "job": input.map(|context| context.job),
        "screen": input.map(|context| context.screen.join("\n")),
        "cursor_line": input.and_then(|context| context.cursor_line.as_ref()),
        "files": question.files,
        "user": display::escape_line(&asker.user),
        "facts": Vec::from_iter(facts),
        "asker": display::escape_line(&format!("{} (uid {}, pid {}), by {}", asker.user, asker.uid, asker.pid, asker.via)),
        "expires": milliseconds(question.expires),
        "grant": { "kind": breadth, "addresses": addresses, "like": question.demand.pattern.to_string() },
    })
}
