//! Grants: one decision that approves many requests of one account, for a limited time.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use labguard_policy::Scope;
use labguard_policy::reach::{AddressSet, Span, parse_span, resolve_host_name, span};
use serde::{Deserialize, Serialize};

use super::approval_request::ApprovalRequest;
use super::required_access::{AccessKind, Pattern, RequiredAccess};

const MAX_MINUTES: u32 = 480;
const MAX_RUNS: u32 = 10_000;
const MAX_ADDRESSES: usize = 256;

/// The coverage that a console requests for a grant. Addresses are unparsed operator input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GrantScope {
    Like,
    Checked(Vec<String>),
    Anything(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GrantCoverage {
    /// Requests of one pattern, with their full reach.
    Like(Pattern),
    /// Checked commands that name no other host, narrowed to these addresses.
    Checked(AddressSet),
    /// Checked and unchecked commands, and input to jobs that reach only these addresses.
    Anything(AddressSet),
}

/// The `pending` requests that a grant for `approved_request` would approve immediately, in the order given.
/// `hosts` are the scope's. Fails as the grant itself would, except on an address outside the scope.
pub fn find_covered_requests<'a>(
    approved_request: &ApprovalRequest,
    (grant_scope, grant_limit): (&GrantScope, GrantLimit),
    hosts: &BTreeMap<String, IpAddr>,
    pending: impl Iterator<Item = &'a ApprovalRequest>,
) -> Result<Vec<&'a ApprovalRequest>> {
    let coverage = GrantCoverage::new(&approved_request.demand, grant_scope, |specifier| {
        parse_target(specifier, hosts)
    })?;
    let grant = Grant::new(
        approved_request.action,
        coverage,
        &approved_request.demand,
        String::new(),
        grant_limit,
        SystemTime::now(),
    );
    let covered =
        pending.filter(|other| other.action != approved_request.action && grant.covers(&other.demand));
    Ok(covered.take(grant.runs_left.map_or(usize::MAX, |runs| runs.saturating_sub(1) as usize)).collect())
}

impl GrantCoverage {
    /// The coverage of a grant that approves `access`. Fails if it would not cover `access`, or exceeds
    /// `scope`.
    pub fn from_request(access: &RequiredAccess, grant_scope: &GrantScope, scope: &Scope) -> Result<Self> {
        let (networks, allowed) =
            (AddressSet::from_iter(scope.reach.networks.iter().map(span)), scope.reach.get_addresses());
        Self::new(access, grant_scope, |specifier| {
            let target = parse_target(specifier, &scope.hosts)?;
            ensure!(
                networks.covers(&target) && allowed.overlaps(&target),
                "{specifier} is outside the scope, so no grant can cover it."
            );
            Ok(target)
        })
    }

    fn new(
        access: &RequiredAccess,
        grant_scope: &GrantScope,
        resolve_target: impl Fn(&str) -> Result<Span>,
    ) -> Result<Self> {
        let resolve_all = |specifiers: &[String]| {
            ensure!(
                specifiers.len() <= MAX_ADDRESSES,
                "A grant names at most {MAX_ADDRESSES} addresses or networks."
            );
            specifiers.iter().map(|word| resolve_target(word)).collect()
        };
        let coverage = match grant_scope {
            GrantScope::Like => Self::Like(access.pattern.clone()),
            GrantScope::Checked(specifiers) => Self::Checked(resolve_all(specifiers)?),
            GrantScope::Anything(specifiers) => Self::Anything(resolve_all(specifiers)?),
        };
        ensure!(coverage.covers(access), "That grant would not cover this request, so it was not given.");
        Ok(coverage)
    }

    fn covers(&self, access: &RequiredAccess) -> bool {
        match (self, access.kind) {
            (Self::Like(pattern), _) => access.pattern == *pattern,
            // The hosts that an unchecked command names are only a hint. The kernel enforces what it reaches.
            (Self::Anything(_), AccessKind::Unchecked) => true,
            (Self::Checked(addresses), AccessKind::Checked) | (Self::Anything(addresses), _) => {
                access.is_within(addresses)
            }
            (Self::Checked(_), _) => false,
        }
    }

    /// The addresses to which the kernel narrows each run.
    fn narrowing(&self) -> Option<&AddressSet> {
        match self {
            Self::Like(_) => None,
            Self::Checked(addresses) | Self::Anything(addresses) => Some(addresses),
        }
    }
}

/// An address, a network, a range, or a name in `hosts`.
fn parse_target(specifier: &str, hosts: &BTreeMap<String, IpAddr>) -> Result<Span> {
    if let Some(network) = specifier.parse::<IpNet>().ok().filter(|network| *network != network.trunc()) {
        bail!(
            "{specifier} is ambiguous, since it has host bits set; write {} for the network, or {} for one host.",
            network.trunc(),
            network.addr()
        );
    }
    let resolve_name =
        || resolve_host_name(&specifier.to_ascii_lowercase(), hosts).map(|address| address..=address);
    parse_span(specifier)
        .or_else(resolve_name)
        .with_context(|| format!("{specifier} is not an address, a network or a name in the scope's hosts."))
}

impl std::fmt::Display for GrantCoverage {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (label, addresses) = match self {
            Self::Like(pattern) => return pattern.fmt(f),
            Self::Checked(addresses) => ("checked commands", addresses),
            Self::Anything(addresses) => ("anything", addresses),
        };
        if addresses.is_empty() {
            write!(f, "{label} with no network")
        } else {
            write!(f, "{label} on {addresses}")
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GrantLimit {
    Minutes(u32),
    /// Includes the request that is being approved. Such a grant also expires after `MAX_MINUTES`.
    Runs(u32),
}

impl GrantLimit {
    pub const LIMITS_MESSAGE: &str = "A grant lasts at most 480 minutes or 10000 runs.";

    pub fn is_within_limits(self) -> bool {
        matches!(self, Self::Minutes(1..=MAX_MINUTES) | Self::Runs(1..=MAX_RUNS))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub id: u64,
    pub cover: GrantCoverage,
    pub by: String,
    /// The account whose requests it covers.
    pub user: String,
    uid: u32,
    policy: String,
    /// Wall-clock time, which advances while the host is suspended.
    pub until: SystemTime,
    pub runs_left: Option<u32>,
}

/// One use of a grant.
pub struct GrantUse {
    pub grant: u64,
    /// For the log.
    pub by: String,
    pub narrowing: Option<AddressSet>,
}

impl Grant {
    pub fn new(
        id: u64,
        coverage: GrantCoverage,
        access: &RequiredAccess,
        by: String,
        grant_limit: GrantLimit,
        now: SystemTime,
    ) -> Self {
        let (minutes, runs_left) = match grant_limit {
            GrantLimit::Minutes(minutes) => (minutes, None),
            GrantLimit::Runs(runs) => (MAX_MINUTES, Some(runs)),
        };
        let (user, uid, policy) = (access.user.clone(), access.uid, access.policy.clone());
        Self {
            id,
            cover: coverage,
            by,
            user,
            uid,
            policy,
            until: now + Duration::from_mins(minutes.into()),
            runs_left,
        }
    }

    fn get_remaining_time(&self, now: SystemTime) -> Option<Duration> {
        self.until.duration_since(now).ok().filter(|_| self.runs_left != Some(0))
    }

    fn covers(&self, access: &RequiredAccess) -> bool {
        (self.uid, &self.policy) == (access.uid, &access.policy) && self.cover.covers(access)
    }

    /// Higher for a grant under which the run is more likely to reach its targets.
    fn rank(&self, access: &RequiredAccess) -> (bool, bool, bool) {
        let narrowing = self.cover.narrowing();
        let covers_likely_hosts =
            |addresses: &AddressSet| access.likely_hosts.spans().all(|span| addresses.covers(&span));
        (
            narrowing.is_none_or(|addresses| access.is_within(addresses)),
            narrowing.is_none_or(covers_likely_hosts),
            narrowing.is_none_or(|addresses| !addresses.is_empty()),
        )
    }
}

impl std::fmt::Display for Grant {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "grant {} by {}: {}", self.id, self.by, self.cover)?;
        match self.runs_left {
            Some(runs) => write!(f, " ({runs} runs left)"),
            None => write!(
                f,
                " ({} min left)",
                self.get_remaining_time(SystemTime::now()).unwrap_or_default().as_secs().div_ceil(60)
            ),
        }?;
        write!(f, ", for {}", self.user)
    }
}

#[derive(Default)]
pub struct Grants {
    active: Vec<Grant>,
}

impl Grants {
    pub fn add(&mut self, grant: Grant) {
        self.active.push(grant);
    }

    /// Consumes one run of the highest-ranked grant that covers `access`. The newest grant wins a tie.
    pub fn consume(&mut self, access: &RequiredAccess, now: SystemTime) -> Option<GrantUse> {
        self.list(now);
        let grant = self
            .active
            .iter_mut()
            .filter(|grant| grant.covers(access))
            .max_by_key(|grant| grant.rank(access))?;
        grant.runs_left = grant.runs_left.map(|runs| runs - 1);
        let narrowing = grant.cover.narrowing().cloned();
        let coverage_suffix = if narrowing.is_some() { format!(": {}", grant.cover) } else { String::new() };
        Some(GrantUse {
            grant: grant.id,
            by: format!("grant {} by {}{coverage_suffix}", grant.id, grant.by),
            narrowing,
        })
    }

    pub fn list(&mut self, now: SystemTime) -> &[Grant] {
        self.active.retain(|grant| grant.get_remaining_time(now).is_some());
        &self.active
    }

    pub fn revoke(&mut self, id: u64) -> bool {
        self.active.extract_if(.., |grant| grant.id == id).count() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_addresses(text: &str) -> AddressSet {
        text.split_whitespace().filter_map(parse_span).collect()
    }

    fn build_access(kind: AccessKind, hosts: &str) -> RequiredAccess {
        let (user, policy, hosts) = ("agent".into(), "p".into(), parse_addresses(hosts));
        let (needs_network, likely_hosts) = (!hosts.is_empty(), hosts.clone());
        RequiredAccess {
            user,
            uid: 1,
            policy,
            kind,
            pattern: Pattern::default(),
            hosts,
            likely_hosts,
            needs_network,
        }
    }

    fn build_grants(coverages: impl IntoIterator<Item = GrantCoverage>, now: SystemTime) -> Grants {
        let first = build_access(AccessKind::Checked, "");
        let grant =
            |(coverage, id)| Grant::new(id, coverage, &first, "kali".into(), GrantLimit::Minutes(5), now);
        Grants { active: coverages.into_iter().zip(1..).map(grant).collect() }
    }

    #[test]
    fn a_grant_is_limited_to_its_account_policy_and_expiry() {
        let (now, requested) = (SystemTime::now(), build_access(AccessKind::Checked, "10.0.0.1"));
        let mut grants = build_grants([GrantCoverage::Checked(parse_addresses("10.0.0.1"))], now);
        let grant_use = grants.consume(&requested, now + Duration::from_secs(299)).unwrap();
        assert_eq!(grant_use.by, "grant 1 by kali: checked commands on 10.0.0.1");
        assert!(grants.consume(&RequiredAccess { uid: 2, ..requested.clone() }, now).is_none());
        assert!(grants.consume(&RequiredAccess { policy: "q".into(), ..requested.clone() }, now).is_none());
        assert!(grants.consume(&requested, now + Duration::from_secs(301)).is_none());
    }

    #[test]
    fn each_grant_scope_covers_the_expected_requests() {
        use AccessKind::*;
        let (checked, anything) = (
            GrantCoverage::Checked(parse_addresses("10.0.0.1")),
            GrantCoverage::Anything(parse_addresses("10.0.0.1")),
        );
        for (kind, hosts, expected) in [
            (Checked, "", [true, true]),
            (Checked, "10.0.0.1", [true, true]),
            (Checked, "10.0.0.1-2", [false, false]),
            (Unchecked, "10.0.0.2", [false, true]),
            (Typing, "10.0.0.1", [false, true]),
            (Typing, "10.0.0.0/24", [false, false]),
        ] {
            let requested = build_access(kind, hosts);
            assert_eq!(
                [checked.covers(&requested), anything.covers(&requested)],
                expected,
                "{kind:?} {hosts}"
            );
        }
    }

    #[test]
    fn a_script_runs_under_the_grant_for_the_host_that_it_names() {
        let now = SystemTime::now();
        let mut grants = build_grants(
            ["10.0.0.1", "10.0.0.2", ""].map(|text| GrantCoverage::Anything(parse_addresses(text))),
            now,
        );
        for (hosts, id) in [("10.0.0.1", 1), ("10.0.0.2", 2), ("", 2)] {
            assert_eq!(grants.consume(&build_access(AccessKind::Unchecked, hosts), now).unwrap().grant, id);
        }
    }
}
