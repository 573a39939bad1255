//! A lab whose work and scratch directories are on a small tmpfs. Use it only inside `in_lab`.

use std::io::Write;

use crate::common::*;
use crate::workshop::*;

pub struct SmallDisk {
    pub lab: Fixture,
}

impl SmallDisk {
    /// Mounts a tmpfs with `mount_options` at `disk/`. `scope` is laid over that of [`scripted`].
    pub fn new(mount_options: &str, mut scope: Value) -> Self {
        (scope["work_dir"], scope["scratch_dir"]) = (json!("disk/work"), json!("disk/scratch"));
        let lab = scripted(scope);
        by_hand(
            &lab,
            &format!(
                "mkdir disk; mount -t tmpfs -o {mount_options},mode=755 none disk; mkdir -p disk/{{work,scratch/{{tmp,home}}}}"
            ),
        );
        Self { lab }
    }

    /// Runs `script` unconfined in the work directory.
    pub fn run_unconfined(&self, script: &str) -> String {
        by_hand(&self.lab, &format!("cd disk/work; {script}"))
    }

    /// Takes all but `free_bytes` of the free space, in a file outside the lab's directories.
    pub fn fill(&self, free_bytes: u64) {
        let mut filler = std::fs::File::create(self.lab.path("disk/filler")).unwrap();
        let error = std::iter::repeat_with(|| filler.write_all(&[0; 65_536])).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
        filler.set_len(filler.metadata().unwrap().len().saturating_sub(free_bytes)).unwrap();
    }

    pub fn remove_filler(&self) {
        self.lab.write("disk/filler", "");
    }

    /// Returns the free bytes and the free inodes.
    pub fn measure_free_space(&self) -> (u64, u64) {
        let status = nix::sys::statvfs::statvfs(&self.lab.path("disk")).unwrap();
        (status.blocks_available() * status.fragment_size(), status.files_available())
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = nix::mount::umount2(&self.lab.path("disk"), nix::mount::MntFlags::MNT_DETACH);
    }
}
