//! Finds out why a sandbox cannot be built, by trying what it needs from the kernel one thing at a time.

use std::fs;
use std::process::Command;

use labguard_sandbox::{NetworkFeature, find_missing_network_feature};
use landlock::{AccessFs, LandlockStatus, Ruleset, RulesetAttr};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use serde::{Deserialize, Serialize};

/// The hidden option with which `doctor` runs [`try_each`].
pub const OPTION: &str = "try-requirements";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lack {
    Namespaces,
    Mounts,
    WholeProc,
    Landlock,
    /// The kernel has Landlock, but was started without it.
    LandlockEnabled,
    Seccomp,
    Network(NetworkFeature),
}

/// What this machine lacks, in the order in which a sandbox needs it.
pub fn lacks() -> Vec<Lack> {
    let tried = Command::new("/proc/self/exe").args(["doctor", &format!("--{OPTION}")]).output();
    tried.ok().and_then(|output| serde_json::from_slice(&output.stdout).ok()).unwrap_or_default()
}

/// This leaves the process in namespaces of its own and restricted, so it must do nothing else afterwards.
pub fn try_each() -> Vec<Lack> {
    let namespaces = CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWUTS
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWNET;
    // AppArmor may grant the namespaces and then deny every use of them.
    if unshare(namespaces).and_then(|()| nix::unistd::sethostname("labguard")).is_err() {
        return vec![Lack::Namespaces];
    }
    let can_mount = mount(Some("tmpfs"), "/dev", Some("tmpfs"), MsFlags::empty(), None::<&str>).is_ok()
        && rustix::mount::fsopen("tmpfs", rustix::mount::FsOpenFlags::FSOPEN_CLOEXEC).is_ok();
    let has_seccomp =
        fs::read_to_string("/proc/self/status").is_ok_and(|status| status.contains("\nSeccomp_filters:"));
    let lacks = [
        (!can_mount).then_some(Lack::Mounts),
        is_proc_covered().then_some(Lack::WholeProc),
        find_missing_network_feature().ok().flatten().map(Lack::Network),
        landlock(),
        (!has_seccomp).then_some(Lack::Seccomp),
    ];
    lacks.into_iter().flatten().collect()
}

/// The kernel mounts a new /proc only for one who can see all of the old one.
fn is_proc_covered() -> bool {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let mut points = mounts.lines().filter_map(|line| line.split(' ').nth(1));
    points.any(|point| point.starts_with("/proc/") && point != "/proc/sys/fs/binfmt_misc")
}

fn landlock() -> Option<Lack> {
    let restricted =
        Ruleset::default().handle_access(AccessFs::Execute).and_then(|rules| rules.create()?.restrict_self());
    match restricted.ok()?.landlock {
        LandlockStatus::NotEnabled => Some(Lack::LandlockEnabled),
        LandlockStatus::NotImplemented => Some(Lack::Landlock),
        LandlockStatus::Available { .. } => None,
    }
}
