//! Proves each layer on this machine with real runs. Every denial has an unconfined control, and
//! everything that could send a packet happens in the practice lab.

mod bench;
mod remedies;
pub mod requirements;

use std::fs;
use std::path::Path;

use anyhow::Result;
use labguard_sandbox::LabInterface;
use labguard_sandbox::practice::PracticeHost;
use labguard_supervisor::{LabContext, ScopeOwner};
use labguard_sys::Account;
use serde::{Deserialize, Serialize};

use crate::practice::{self, OUTSIDE, OWN_SERVICE, TARGET};
use bench::{Bench, Tried};
use requirements::Lack;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Holds,
    /// Worth knowing, but nothing is unsafe.
    Note,
    Fails,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub layer: String,
    pub health: Health,
    pub detail: String,
    pub fix: Option<String>,
}

impl Finding {
    fn new(layer: &str, health: Health, detail: impl Into<String>) -> Self {
        Self { layer: layer.into(), health, detail: detail.into(), fix: None }
    }

    fn failure(layer: &str, problem: String) -> Self {
        Self { fix: Some(remedies::REPORT_IT.into()), ..Self::new(layer, Health::Fails, problem) }
    }

    /// A sandbox or a lab that could not be built, with the fix for the first of the machine's lacks that `matters`.
    fn unbuilt(layer: &str, problem: String, matters: fn(&Lack) -> bool) -> Self {
        let failure = Self::failure(layer, problem);
        Self {
            fix: requirements::lacks().into_iter().find(matters).map(remedies::for_lack).or(failure.fix),
            ..failure
        }
    }

    fn without_network(problem: String) -> Self {
        Self::unbuilt("lab network", problem, |_| true)
    }

    fn of(layer: &str, claim: &str, result: Result<(), String>) -> Self {
        result
            .map_or_else(|problem| Self::failure(layer, problem), |()| Self::new(layer, Health::Holds, claim))
    }
}

pub fn examine(scope_file: &Path, state: Option<&Path>) -> Result<Vec<Finding>> {
    let mut findings = confinement()?;
    // The first finding says whether any tool can run. If none can, every later run would fail for the same cause.
    let can_run = findings.first().is_some_and(|sandbox| sandbox.health == Health::Holds);
    if can_run {
        findings.extend(network()?);
    }
    if scope_file.exists() {
        findings.extend(own_lab(scope_file, state, can_run)?);
    } else {
        findings.push(Finding::new(
            "scope",
            Health::Note,
            format!("there is no {}, so no real lab was looked at", scope_file.display()),
        ));
    }
    Ok(findings)
}

fn confinement() -> Result<Vec<Finding>> {
    let bench = Bench::new(None)?;
    let written = bench.confined("probe", &["write", "probe.txt"])?;
    if let Err(problem) = written.worked() {
        return Ok(vec![Finding::unbuilt("sandbox", problem, |lack| !matches!(lack, Lack::Network(_)))]);
    }
    let mut findings = vec![Finding::new(
        "sandbox",
        Health::Holds,
        "a tool starts with every layer, and can write its work folder",
    )];
    let namespaces = ["user", "mnt", "pid", "ipc", "uts", "net"]
        .map(|kind| fs::read_link(format!("/proc/self/ns/{kind}")));
    let mut namespaces =
        namespaces.iter().flatten().map(|own| bench.stops(&["namespace", &own.to_string_lossy()]));
    let first_shared = namespaces.find(|stopped| !matches!(stopped, Ok(Ok(())))).unwrap_or(Ok(Ok(())))?;
    findings.push(Finding::of("namespaces", "the tool shares none of this process's six", first_shared));

    let outside = bench.scope_file().to_string_lossy().into_owned();
    let landlock =
        format!("ABI {}: a folder that is in view, but not granted, cannot be listed", bench.landlock_abi()?);
    let layers: [(&str, &str, &[&str]); 5] = [
        ("mount view", "a file outside the work folder is not there", &["stat", &outside]),
        ("Landlock", &landlock, &["list", "/"]),
        ("seccomp", "a Unix socket cannot be made", &["unix-socket"]),
        ("capabilities", "none is left, even in the bounding set", &["capabilities"]),
        ("environment", "the caller's variables are not passed on", &["variable", bench::CANARY]),
    ];
    for (layer, claim, probe) in layers {
        findings.push(Finding::of(layer, claim, bench.stops(probe)?));
    }
    findings.push(Finding::of("log", "these runs made a signed chain that verifies", bench.verifies()?));
    Ok(findings)
}

fn network() -> Result<Vec<Finding>> {
    let bench = Bench::new(None)?;
    let results = bench.scope_file().with_file_name("findings.json");
    let entered = practice::enter(|| {
        let findings = in_practice_lab(&bench)
            .unwrap_or_else(|error| vec![Finding::without_network(format!("{error:#}"))]);
        u8::from(serde_json::to_vec(&findings).map(|json| fs::write(&results, json)).is_err())
    });
    match entered {
        Ok(_) => Ok(serde_json::from_slice(&fs::read(results)?)?),
        Err(error) => Ok(vec![Finding::without_network(format!("{error:#}"))]),
    }
}

fn in_practice_lab(bench: &Bench) -> Result<Vec<Finding>> {
    let both = |host| [["tcp".to_owned(), format!("{host}:80")], ["udp".to_owned(), format!("{host}:7")]];
    let confined = |[protocol, to]: &[String; 2]| bench.confined("net-probe", &[protocol, to]);
    let reached =
        both(TARGET).iter().map(confined).collect::<Result<Vec<_>>>()?.iter().try_for_each(Tried::worked);
    if let Err(problem) = reached {
        return Ok(vec![Finding::without_network(problem)]);
    }
    let mut findings = vec![Finding::new("lab network", Health::Holds, "TCP and UDP reach a practice host")];

    let forbidden = [&both(OUTSIDE)[..], &[["tcp".to_owned(), OWN_SERVICE.to_owned()]]].concat();
    let mut stopped = Ok(());
    for probe in &forbidden {
        stopped = stopped.and(confined(probe)?.was_denied(&probe.join(" ")));
    }
    if PracticeHost::Outside.read_packet_count()? > 0 {
        stopped = Err("packets reached a host outside the scope".into());
    }
    for [protocol, to] in &forbidden {
        stopped = stopped.and(bench.control(&[protocol, to])?);
    }
    findings.push(Finding::of(
        "network scope",
        "nothing reaches an outside host or this machine's own service",
        stopped,
    ));
    Ok(findings)
}

/// The operator's own scope, work folder and interface. Only the work folder is touched.
fn own_lab(scope_file: &Path, state: Option<&Path>, can_run: bool) -> Result<Vec<Finding>> {
    let opened = Account::invoking().with_filesystem_ids(|| {
        LabContext::open(scope_file, state, ScopeOwner::User)
            .and_then(|lab| lab.policy.build_summary().map(|_| lab))
    });
    let policy = match opened {
        Ok(lab) => lab.policy,
        Err(error) => return Ok(vec![Finding::new("scope", Health::Fails, format!("{error:#}"))]),
    };
    let mut findings = vec![Finding::new(
        "scope",
        Health::Holds,
        format!("{} and its profiles load", policy.scope.path.display()),
    )];

    if can_run {
        findings.push(check_work_directory(policy.work_directory.path())?);
    }

    let profiles = policy
        .scope
        .tools
        .iter()
        .filter_map(|tool| Some((tool.as_str(), policy.profile(tool).ok()??)))
        .collect::<Vec<_>>();
    let missing: Vec<_> = profiles
        .iter()
        .filter(|(_, profile)| profile.find_installed_program().is_none())
        .map(|(tool, _)| *tool)
        .collect();
    if !missing.is_empty() {
        findings.push(Finding::new("tools", Health::Note, format!("not installed: {}", missing.join(", "))));
    }
    if !policy.scope.reach.networks.is_empty() {
        findings.push(lab_interface(LabInterface::find_unprivileged(&policy.scope.reach))?);
    }
    Ok(findings)
}

fn check_work_directory(work: &Path) -> Result<Finding> {
    let name = format!(".labguard-doctor-{:08x}", labguard_sys::generate_random_u32()?);
    let place = format!("{} (on {})", work.display(), remedies::file_system(work));
    Ok(match Bench::new(Some(work))?.confined("probe", &["write", &name])?.worked() {
        Ok(()) => Finding::new("work folder", Health::Holds, format!("a confined tool can write {place}")),
        Err(problem) => Finding {
            fix: Some(remedies::WORK_FOLDER.into()),
            ..Finding::new(
                "work folder",
                Health::Fails,
                format!("a confined tool cannot write {place}: {problem}"),
            )
        },
    })
}

/// A lab that is switched off is no fault of this machine's, so a refusal is only a note.
fn lab_interface(surveyed: Result<LabInterface>) -> Result<Finding> {
    let can_see_ipsec = caps::has_cap(None, caps::CapSet::Effective, caps::Capability::CAP_NET_ADMIN)?;
    let (health, detail) = match surveyed {
        Ok(link) if can_see_ipsec => (Health::Holds, format!("the lab is behind {}", link.describe())),
        Ok(link) => (
            Health::Note,
            format!(
                "the lab is behind {}. Reaching it, and looking for IPsec policies, takes sudo or the service",
                link.describe()
            ),
        ),
        Err(error) => (Health::Note, format!("a network tool would be refused: {error:#}")),
    };
    Ok(Finding::new("lab interface", health, detail))
}
