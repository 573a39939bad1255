//! A pool of prebuilt sandboxes. Each is still used once, and only for the exact spec that it was built from.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use labguard_files::DirectoryHandle;
use labguard_policy::reach::NetworkScope;
use labguard_sandbox::{
    BuildingSandbox, CachedLabInterface, LabInterface, ReadySandbox, RunningSandbox, Spec,
    UnconfiguredSandbox,
};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::plans::Plan;

const MAX_SLOTS: usize = 4;
/// A prebuilt sandbox has reserved ports that were free on the host when it was built.
const PREBUILT_TTL: Duration = Duration::from_secs(60);

/// A sandbox for a command that is about to be recorded.
pub enum PreparedSandbox {
    Prebuilt(ReadySandbox),
    New(BuildingSandbox),
}

impl PreparedSandbox {
    pub fn finish(self) -> Result<ReadySandbox> {
        match self {
            Self::Prebuilt(ready) => Ok(ready),
            Self::New(building) => building.finish(),
        }
    }
}

/// A recently used spec.
struct Slot {
    spec: Spec,
    /// The link from which `spec.link` was derived, which must still be the route to the lab.
    base_link: Option<LabInterface>,
    prebuilt: Option<(Instant, ReadySandbox)>,
}

#[derive(Default)]
pub struct SandboxPool {
    /// The most recently used comes last.
    slots: Vec<Slot>,
    blank: Option<UnconfiguredSandbox>,
    /// Tearing down a used sandbox takes CPU time, so it is deferred until the caller has its reply.
    pub used_sandboxes: Vec<RunningSandbox>,
    /// `/proc/self/mountinfo`, opened before any prebuilt sandbox copied the mounts.
    mounts: Option<File>,
    pub link: Option<CachedLabInterface>,
}

impl SandboxPool {
    pub fn with_blank(blank: Option<UnconfiguredSandbox>) -> Self {
        Self { blank, ..Self::default() }
    }

    pub fn find_link(&self, reach: &NetworkScope) -> Result<LabInterface> {
        let cached = self.link.as_ref().and_then(|link| link.get_if_unchanged(reach));
        cached.map_or_else(|| LabInterface::find(reach), |cached| Ok(cached.clone()))
    }

    /// Returns a sandbox for each plan. Those that were not prebuilt are still being built when this returns.
    pub fn prepare(&mut self, plans: &[Plan]) -> Result<Vec<PreparedSandbox>> {
        if self.mounts.as_ref().is_some_and(have_mounts_changed) {
            for slot in &mut self.slots {
                slot.prebuilt = None;
            }
        }
        plans.iter().map(|plan| self.take_or_build(plan)).collect()
    }

    fn take_or_build(&mut self, Plan { spec, base_link, .. }: &Plan) -> Result<PreparedSandbox> {
        // A prebuilt sandbox would hold its ports open while no command runs.
        if spec.link.as_ref().is_some_and(LabInterface::has_listen_ports) {
            return self.start_build(spec);
        }
        let slot =
            self.slots.iter().position(|slot| slot.spec == *spec).map(|index| self.slots.remove(index));
        self.slots.push(Slot { spec: spec.clone(), base_link: base_link.clone(), prebuilt: None });
        self.slots.drain(..self.slots.len().saturating_sub(MAX_SLOTS));
        match slot.and_then(|slot| slot.prebuilt) {
            Some((built, ready)) if built.elapsed() < PREBUILT_TTL && ready.is_alive() => {
                Ok(PreparedSandbox::Prebuilt(ready))
            }
            _ => self.start_build(spec),
        }
    }

    fn start_build(&mut self, spec: &Spec) -> Result<PreparedSandbox> {
        self.blank
            .take()
            .map_or_else(UnconfiguredSandbox::spawn, Ok)?
            .build(spec, false)
            .map(PreparedSandbox::New)
    }

    /// Prebuilds a sandbox for each spec that has none, and evicts the specs that no longer match the host.
    pub fn refill(&mut self, work: &DirectoryHandle, reach: &NetworkScope) {
        self.used_sandboxes.clear();
        self.mounts = self.mounts.take().or_else(|| File::open("/proc/self/mountinfo").ok());
        if self.mounts.is_none() {
            return;
        }
        if self.slots.iter().any(|slot| slot.base_link.is_some()) {
            // The lab's link is looked up again each time, since the kernel removes some routes without a
            // notification.
            self.link = CachedLabInterface::find(reach).ok();
        }
        let link = self.link.as_ref().and_then(|link| link.get_if_unchanged(reach));
        self.slots.retain_mut(|Slot { spec, base_link, prebuilt }| {
            if spec.work_identity != work.identity() || base_link.is_some() && base_link.as_ref() != link {
                return false;
            }
            if prebuilt.is_none() {
                *prebuilt = prebuild_sandbox(spec).ok().map(|ready| (Instant::now(), ready));
            }
            prebuilt.is_some()
        });
        labguard_sys::memory::unshare_pages();
    }
}

fn prebuild_sandbox(spec: &Spec) -> Result<ReadySandbox> {
    let mut ready = UnconfiguredSandbox::spawn()?.build(spec, true)?.finish()?;
    ready.start_cleanup_process();
    Ok(ready)
}

/// Whether anything was mounted or unmounted since the last poll: see proc_pid_mounts(5).
fn have_mounts_changed(mounts: &File) -> bool {
    poll(&mut [PollFd::new(mounts.as_fd(), PollFlags::POLLPRI)], PollTimeout::ZERO) != Ok(0)
}
