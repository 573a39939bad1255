//! A lab's context: a policy that is verified to be the operator's, and its state directory.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use labguard_audit::stop::get_stop_reason;
use labguard_audit::{Quota, StateDirectory};
use labguard_display as display;
use labguard_files::resolve_existing_prefix;
use labguard_policy::{Policy, PolicyDenial, PolicyText, ScopeSummary};
use labguard_sandbox::{Delegation, LabInterface, ensure_etc_snapshot};
use serde::Serialize;

use super::scope_integrity::{self, WorkDirectoryRegistry, WriteMarker};
use super::scripts::Scripts;
use crate::host_environment::HostEnvironment;
use crate::reply::CheckResult;

/// Who owns the scope, which decides how it is protected.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
pub enum ScopeOwner {
    /// The user who runs labguard. A change is untrusted if a tool could have made it.
    User,
    /// Root, for a service that other accounts send requests to. They must not be able to write the scope.
    System,
}

#[derive(Clone)]
pub struct LabContext {
    pub policy: Policy,
    pub state: StateDirectory,
    /// The parent of each run's cgroup, in a service to which systemd has delegated a subtree.
    pub cgroups: Option<Delegation>,
    /// The path as the operator gave it: a symlink in it may be retargeted to another scope.
    scope_file: PathBuf,
    scope_owner: ScopeOwner,
    registry: WorkDirectoryRegistry,
    /// The real path of the directory that this account's labs share, if it has a home.
    shared_directory: Option<PathBuf>,
}

/// A lab's context as plain data, for a process that must use an identical policy.
#[derive(Clone, Serialize)]
pub struct LabContextData {
    policy: PolicyText,
    work: PathBuf,
    state: PathBuf,
    cgroups: Option<Delegation>,
    scope_file: PathBuf,
    scope_owner: ScopeOwner,
}

impl LabContext {
    /// Creates nothing.
    pub fn open(scope_file: &Path, state: Option<&Path>, scope_owner: ScopeOwner) -> Result<Self> {
        let lab = Self::load(scope_file, state, scope_owner)?;
        match scope_owner {
            ScopeOwner::User => lab.registry.check(&lab.policy, &lab.scope_file)?,
            ScopeOwner::System => scope_integrity::check_ownership(&lab.policy, &lab.scope_file)?,
        }
        Ok(lab)
    }

    /// Opens a lab whose scope may be untrusted, for the operator to [`LabContext::confirm`].
    pub fn load(scope_file: &Path, state: Option<&Path>, scope_owner: ScopeOwner) -> Result<Self> {
        let policy = Policy::load(scope_file)?;
        let state =
            state.map_or_else(|| StateDirectory::for_lab(&policy.scope.path), StateDirectory::from_path)?;
        Self::new(policy, state, scope_file, scope_owner)
    }

    pub(crate) fn to_data(&self) -> LabContextData {
        LabContextData {
            policy: self.policy.to_text(),
            work: self.policy.work_directory.path().to_owned(),
            state: self.state.path().to_owned(),
            cgroups: self.cgroups.clone(),
            scope_file: self.scope_file.clone(),
            scope_owner: self.scope_owner,
        }
    }

    pub(crate) fn from_data(data: LabContextData) -> Result<Self> {
        let policy = Policy::from_text(data.policy)?;
        ensure!(
            policy.work_directory.path() == data.work,
            "the work folder {} has become a link",
            data.work.display()
        );
        let lab =
            Self::new(policy, StateDirectory::from_path(&data.state)?, &data.scope_file, data.scope_owner)?;
        Ok(Self { cgroups: data.cgroups, ..lab })
    }

    fn new(
        mut policy: Policy,
        state: StateDirectory,
        scope_file: &Path,
        scope_owner: ScopeOwner,
    ) -> Result<Self> {
        let shared_directory = StateDirectory::get_default_root().map(|home| resolve_existing_prefix(&home));
        let registry = WorkDirectoryRegistry::new(shared_directory.as_deref(), &state);
        for private in [state.path().to_owned()].into_iter().chain(shared_directory.clone()) {
            ensure!(
                !policy.work_directory.path().starts_with(&private),
                "the work folder {} lies in labguard's own folder {}; keep the two apart",
                policy.work_directory.path().display(),
                private.display()
            );
            policy.add_private_directory(private)?;
        }
        Ok(Self {
            policy,
            state,
            cgroups: None,
            scope_file: std::path::absolute(scope_file)?,
            scope_owner,
            registry,
            shared_directory,
        })
    }

    /// Opens the lab again from its files on disk.
    pub(crate) fn reload(&self) -> Result<Self> {
        let reloaded = Self::open(&self.scope_file, Some(self.state.path()), self.scope_owner)?;
        Ok(Self { cgroups: self.cgroups.clone(), ..reloaded })
    }

    /// Drops the capabilities that this lab's work directory does not require. A system service keeps them,
    /// since a reload may select a directory with another owner.
    pub fn drop_unneeded_privileges(&self) -> Result<()> {
        match self.scope_owner {
            ScopeOwner::User => {
                labguard_sys::privilege::retain_capabilities_for_owner(self.policy.work_directory.owner())
            }
            ScopeOwner::System => Ok(()),
        }
    }

    /// Why all commands are currently blocked, if they are.
    pub(super) fn check_availability(&self) -> Option<PolicyDenial> {
        let stopped = get_stop_reason(&self.state)
            .map(|reason| (reason, "Only an operator can allow work again, with `labguard resume`."));
        let closed = || {
            self.policy
                .scope
                .hours
                .get_inactive_reason(Timestamp::now())
                .map(|reason| (reason, "Work only within the agreed hours."))
        };
        stopped.or_else(closed).map(|(reason, hint)| PolicyDenial { reason, hint: hint.into() })
    }

    /// Validates `command` without running it.
    pub fn check(&self, command: &str) -> Result<CheckResult> {
        if let Some(denial) = self.check_availability() {
            return Ok(CheckResult::Blocked(denial));
        }
        let allowed = self.policy.check(command, &HostEnvironment::new(&self.policy))?;
        Ok(match allowed.and_then(|allowed| Ok((Scripts::read(&self.policy, &allowed)?, allowed))) {
            Err(denial) => CheckResult::Blocked(denial),
            Ok((scripts, allowed)) => {
                let script_notes = scripts.to_records().into_iter().map(|script| {
                    format!(
                        "it names the script {}, which is shown and pinned",
                        display::quote_word(&script.path)
                    )
                });
                let missing =
                    allowed.elements().iter().filter(|step| step.profile.find_installed_program().is_none());
                let notes = missing.map(|step| format!("{} is not installed", step.tool()));
                CheckResult::Allowed {
                    command: allowed.text(),
                    checked: allowed.unchecked_reason().is_none(),
                    unchecked_because: allowed.unchecked_reason().map(str::to_owned),
                    reach: self.policy.describe_access(&allowed),
                    needs_approval: crate::approval::find_auto_approve_rule(&self.policy, &allowed).is_none(),
                    notes: notes
                        .chain(allowed.collect_unique(|step| &step.notes))
                        .chain(script_notes)
                        .chain(scripts.notes)
                        .collect(),
                }
            }
        })
    }

    /// The scope's summary for an agent, with the addresses that lab hosts should connect to.
    pub fn get_summary(&self) -> Result<ScopeSummary> {
        let mut summary = self.policy.build_summary()?;
        if summary.listen_ports.is_some() {
            let own = LabInterface::find_unprivileged(&self.policy.scope.reach)
                .map(|link| link.own_addresses())
                .unwrap_or_default();
            summary.own_addresses = own.iter().map(ToString::to_string).collect();
        }
        Ok(summary)
    }

    /// Records that the operator trusts the current scope.
    pub fn confirm(&self) -> Result<()> {
        self.registry.confirm(&self.policy, &self.scope_file)
    }

    pub(crate) fn matches_disk(&self) -> bool {
        self.policy.matches_files_on_disk(&self.scope_file)
    }

    /// The digest of the policy on disk, or the hash of the scope file alone if the policy does not load.
    pub(crate) fn read_digest_from_disk(&self) -> Option<String> {
        if self.matches_disk() {
            return Some(self.policy.compute_digest());
        }
        let hash_scope_file =
            || labguard_files::text::open(&self.scope_file).and_then(labguard_files::sha256_reader).ok();
        Policy::load(&self.scope_file).ok().map(|policy| policy.compute_digest()).or_else(hash_scope_file)
    }

    /// The directory that sandboxes mount as `/etc`. A user's labs share one, if there is a home directory to
    /// store it in.
    pub(super) fn get_etc_snapshot(&self, mount_points: &[&PathBuf]) -> Result<PathBuf> {
        let create_snapshot_in = |directory: &Path| {
            let cache = directory.join("settings");
            ensure_etc_snapshot(
                &if cache.is_symlink() { resolve_existing_prefix(&cache) } else { cache },
                self.policy.work_directory.owner(),
                mount_points.iter().copied(),
            )
        };
        let shared_directory =
            self.shared_directory.as_ref().filter(|_| self.scope_owner == ScopeOwner::User);
        shared_directory
            .and_then(|home| create_snapshot_in(home).ok())
            .map_or_else(|| create_snapshot_in(self.state.path()), Ok)
    }

    pub(super) fn open_quota(&self) -> Quota {
        Quota::open(&self.state, self.policy.scope.max_stored_mb)
    }

    /// Call this before a tool may write the work directory.
    pub(super) fn mark_writable(&self) -> Result<WriteMarker> {
        match self.scope_owner {
            ScopeOwner::User => self.registry.mark_writable(&self.policy),
            ScopeOwner::System => Ok(WriteMarker::default()),
        }
    }
}
