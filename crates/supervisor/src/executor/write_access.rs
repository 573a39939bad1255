//! What a command's sandboxes can write, and the warning for changes that could not be undone.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use labguard_audit::versions::{RootSelection, Tracker, WriteTargets};
use labguard_policy::command::Redirect;
use labguard_policy::{AllowedCommand, ListElement, Policy, ValidationLevel};

use super::lab_context::LabContext;
use super::outcome_builder::locate_file;
use super::plans::Plan;
use crate::caller::Caller;

pub struct WriteAccess {
    pub roots: RootSelection,
    pub targets: WriteTargets,
    /// The entries of the persistent `/tmp` and `~` that a sandbox creates as its own mount points.
    pub mount_points: BTreeSet<PathBuf>,
}

impl WriteAccess {
    /// Returns `None` for a command that cannot write. `plans` has one plan for each step of `allowed`.
    pub fn new(policy: &Policy, allowed: &AllowedCommand, plans: &[Plan]) -> Option<Self> {
        let roots = RootSelection {
            has_work: plans.iter().any(Plan::can_write),
            has_scratch: plans.iter().any(|plan| plan.spec.can_write_scratch()),
        };
        (roots.has_work || roots.has_scratch).then(|| Self {
            roots,
            targets: find_targets(policy, allowed),
            mount_points: find_mount_points(policy, plans),
        })
    }
}

/// Whether the step may write files that the command does not name. A checked tool that may write, and whose
/// arguments name no destination, is assumed to choose its own file names, as `tar x` does.
fn chooses_file_names(step: &ListElement) -> bool {
    let is_redirection = |name: &String| {
        step.redirects.iter().any(|redirect| matches!(redirect, Redirect::File { path, .. } if path == name))
    };
    step.trust != ValidationLevel::Checked
        || !step.profile.writes_only_named && step.written_paths.iter().all(is_redirection)
}

fn find_targets(policy: &Policy, allowed: &AllowedCommand) -> WriteTargets {
    if allowed.elements().iter().any(chooses_file_names) {
        return WriteTargets::Any;
    }
    let mut paths = Vec::new();
    for name in allowed.collect_unique(|step| &step.written_paths) {
        let (directory, name) = locate_file(policy, Path::new(&name));
        // `rm` acts on a symlink itself, and a redirection on its target.
        paths.extend([directory.path().join(name), directory.resolve(name)]);
    }
    paths.dedup();
    WriteTargets::Paths(paths)
}

fn find_mount_points(policy: &Policy, plans: &[Plan]) -> BTreeSet<PathBuf> {
    let mounted = plans.iter().flat_map(|Plan { spec, .. }| {
        spec.programs.iter().chain(&spec.readable_directories).chain([&spec.work_directory])
    });
    let is_scratch_root = |parent: &Path| {
        policy.scratch.iter().flat_map(|scratch| scratch.mounts()).any(|(root, _)| parent == Path::new(root))
    };
    let ancestors = mounted.flat_map(|path| path.ancestors());
    ancestors.filter(|path| path.parent().is_some_and(is_scratch_root)).map(Path::to_owned).collect()
}

/// Stores the current file versions, and returns a warning if some change of the command could not be undone.
/// The error is the reason why the caller cancelled meanwhile.
pub fn forecast_undo(
    lab: &LabContext,
    tracker: &mut Tracker,
    allowed: &AllowedCommand,
    plans: &[Plan],
    caller: &mut dyn Caller,
) -> Result<Option<String>, String> {
    let Some(access) = WriteAccess::new(&lab.policy, allowed, plans) else { return Ok(None) };
    let mut snapshot = tracker.open_snapshot(&lab.policy, &lab.state, &lab.open_quota(), access.roots);
    let mut cancellation = None;
    snapshot.refresh(&mut || {
        cancellation = cancellation.take().or_else(|| caller.get_cancellation_reason());
        cancellation.is_none()
    });
    cancellation.map_or_else(|| Ok(snapshot.forecast_undo(&access.targets)), Err)
}
