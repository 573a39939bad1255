//! A cgroup for each run, beneath the one that systemd delegates to the service: see cgroups(7).

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{Pid, getpid};
use serde::{Deserialize, Serialize};

/// Headroom for the scratch file system, init and kernel buffers, so that init detects the limit first and
/// reports it.
const HEADROOM_MB: u64 = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delegation(PathBuf);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cgroup {
    pub parent: Delegation,
    pub memory_mb: u32,
    pub processes: u32,
}

fn write_control_file(group: &Path, file: &str, value: impl ToString) -> Result<()> {
    fs::write(group.join(file), value.to_string())
        .with_context(|| format!("cannot write {}", group.join(file).display()))
}

impl Delegation {
    /// Takes over this process's cgroup. The process moves into a leaf, since a parent cannot hold any.
    pub fn claim() -> Result<Self> {
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let own = memberships
            .lines()
            .find_map(|line| line.strip_prefix("0::/"))
            .context("this machine has no cgroup v2")?;
        let root = Path::new("/sys/fs/cgroup").join(own);
        let leaf = root.join("service");
        fs::create_dir_all(&leaf)
            .with_context(|| format!("cannot make {}; the unit needs Delegate=yes", leaf.display()))?;
        write_control_file(&leaf, "cgroup.procs", getpid())?;
        write_control_file(&root, "cgroup.subtree_control", "+memory +pids")?;
        Ok(Self(root))
    }

    /// Removes the cgroups of runs that have ended. The kernel refuses while a process is in one.
    pub fn remove_stale_cgroups(&self) {
        for entry in self.0.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name();
            // A cgroup whose init is alive may be empty only because init has not been added yet.
            if name
                .to_str()
                .and_then(|name| name.strip_prefix("run-"))
                .is_some_and(|init| !Path::new("/proc").join(init).exists())
            {
                let _ = fs::remove_dir(entry.path());
            }
        }
    }
}

impl Cgroup {
    pub(super) fn add_process(&self, init: Pid) -> Result<()> {
        self.parent.remove_stale_cgroups();
        let group = self.parent.0.join(format!("run-{init}"));
        match fs::create_dir(&group) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => result.with_context(|| format!("cannot make {}", group.display()))?,
        }
        write_control_file(&group, "memory.max", (u64::from(self.memory_mb) + HEADROOM_MB) << 20)?;
        // The kernel has this file only if it counts swap.
        if group.join("memory.swap.max").exists() {
            write_control_file(&group, "memory.swap.max", 0)?;
        }
        write_control_file(&group, "memory.oom.group", 1)?;
        write_control_file(&group, "pids.max", self.processes * 2)?;
        write_control_file(&group, "cgroup.procs", init)
    }
}
