//! Landlock: read and execute system files, write the work directory and scratch, and nothing else.

use std::path::Path;

use anyhow::{Context, Result, bail};
use labguard_policy::reach::NetworkAccess;
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, LandlockStatus, PathBeneath,
    Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope, make_bitflags,
};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use super::mounts::{SCRATCH_DIRECTORIES, SYSTEM_DIRECTORIES};
use super::spec::{GENERATED_DIRECTORY, Spec};

/// The newest ABI whose rights have been considered here. An older kernel enforces those that it has.
const MAX_ABI: ABI = ABI::V9;

/// From this ABI on, a process can connect only to the Unix sockets that its own sandbox created. No rule
/// here grants the right to reach any other.
pub const UNIX_SOCKET_RESTRICTION_ABI: ABI = ABI::V9;

pub fn can_restrict_unix_sockets() -> bool {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    strict.handle_access(AccessFs::from_all(UNIX_SOCKET_RESTRICTION_ABI)).is_ok()
}

const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir});
const EXECUTE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir | Execute});
const DEVICES: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate});
const TERMINALS: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir | WriteFile | IoctlDev});
const UNCHECKED: BitFlags<AccessFs> = make_bitflags!(AccessFs::{Execute | MakeSock | MakeFifo});
const WRITE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
    ReadFile | ReadDir | WriteFile | Truncate | MakeReg | MakeDir | MakeSym | RemoveFile | RemoveDir | Refer
});

/// Restricts this process, inside the mount view. Returns the ABI in force.
pub fn restrict(spec: &Spec) -> Result<u32> {
    let mut ruleset =
        Ruleset::default().handle_access(AccessFs::from_all(MAX_ABI))?.scope(Scope::from_all(MAX_ABI))?;
    if spec.link.is_none() {
        ruleset = ruleset.handle_access(AccessNet::from_all(MAX_ABI))?;
    }
    let mut ruleset = ruleset.create()?;

    let mut write = if spec.is_unchecked { WRITE | UNCHECKED } else { WRITE };
    if spec.network == NetworkAccess::Raw {
        write.remove(AccessFs::MakeSock);
    }
    let fixed = |paths: &'static [&str], access| paths.iter().map(move |path| (Path::new(path), access));
    let grants = fixed(&SYSTEM_DIRECTORIES, EXECUTE)
        .filter(|(directory, _)| !directory.is_symlink())
        .chain(fixed(&["/etc", "/proc"], READ))
        .chain(fixed(&[GENERATED_DIRECTORY], EXECUTE))
        .chain(fixed(&["/dev"], DEVICES))
        .chain(fixed(&["/dev/pts", "/dev/tty"], TERMINALS))
        .chain(fixed(&SCRATCH_DIRECTORIES, write))
        .chain([(spec.work_directory.as_path(), write)])
        .chain(spec.readable_directories.iter().map(|path| (path.as_path(), READ)))
        .chain(spec.programs.iter().map(|path| (path.as_path(), EXECUTE)));
    for (path, access) in grants {
        match open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()) {
            // A skipped grant only restricts what the tool can do.
            Err(Errno::ENOENT | Errno::EACCES) => {}
            opened => {
                ruleset = ruleset
                    .add_rule(PathBeneath::new(opened.with_context(|| path.display().to_string())?, access))?
            }
        }
    }
    // The crate counts a kernel without Landlock as success.
    let status = ruleset.restrict_self()?;
    match status.landlock {
        LandlockStatus::Available { effective_abi, .. } if status.ruleset != RulesetStatus::NotEnforced => {
            Ok(effective_abi.min(MAX_ABI) as u32)
        }
        _ => {
            bail!("this kernel does not enforce it; `labguard doctor` says why")
        }
    }
}
