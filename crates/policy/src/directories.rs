//! The directories that tools may write, and the locations where such a directory is not allowed.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use labguard_files::{DirectoryHandle, create_private_directory, resolve_existing_prefix};
use labguard_sys::Account;

/// The mount points of the two scratch subdirectories in the sandbox.
pub const LAB_TMP: &str = "/tmp";
pub const LAB_HOME: &str = "/home/lab";

/// The `/tmp` and `~` that persist from one command to the next.
#[derive(Clone)]
pub struct ScratchDirectories {
    pub tmp: DirectoryHandle,
    pub home: DirectoryHandle,
}

impl ScratchDirectories {
    /// Creates any missing directories, owned by the work directory's owner.
    pub(super) fn open(path: &Path, work: &DirectoryHandle) -> Result<Self> {
        let real = resolve_existing_prefix(path);
        ensure!(
            !real.starts_with(work.path()) && !work.contains_symlink_to(path),
            "{} lies in the work folder or behind a link in it, where a tool could turn it elsewhere; \
             keep the two side by side, as `labguard init` does",
            path.display()
        );
        reject_shared_directory(&real, work.owner(), "scratch")?;
        work.owner()
            .with_filesystem_ids(|| create_private_directory(&real))
            .or_else(|_| create_traversable_directory(&real))
            .with_context(|| format!("cannot make {}", real.display()))?;
        let open = |name: &str| {
            let path = real.join(name);
            create_directory_as(work.owner(), &path)
                .with_context(|| format!("cannot make {}", path.display()))?;
            let directory =
                DirectoryHandle::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
            ensure!(directory.path() == path, "{} is a link; remove it", path.display());
            ensure!(
                directory.owner().uid == work.owner().uid,
                "{} must belong to {}, as the work folder does",
                path.display(),
                work.owner().name()
            );
            Ok(directory)
        };
        Ok(Self { tmp: open("tmp")?, home: open("home")? })
    }

    /// Each subdirectory, with its mount point in the sandbox.
    pub fn mounts(&self) -> [(&'static str, &DirectoryHandle); 2] {
        [(LAB_TMP, &self.tmp), (LAB_HOME, &self.home)]
    }
}

/// Creates a directory that the executor owns and that the work directory's owner can traverse.
fn create_traversable_directory(directory: &Path) -> io::Result<()> {
    if directory.is_dir() {
        return Ok(());
    }
    fs::create_dir(directory).and_then(|()| fs::set_permissions(directory, Permissions::from_mode(0o711)))
}

fn create_directory_as(owner: Account, directory: &Path) -> io::Result<()> {
    if !directory.exists() && owner.with_filesystem_ids(Account::current).uid != owner.uid {
        return Err(io::Error::other(
            "it must be the work folder's owner's; the first `labguard run` makes it",
        ));
    }
    let make = || owner.with_filesystem_ids(|| create_private_directory(directory));
    match (make(), directory.parent()) {
        (Err(_), _) if directory.is_dir() => Ok(()),
        // The executor cannot chown a directory, so it temporarily lets `owner` write to the parent.
        (Err(error), Some(parent)) if error.kind() == ErrorKind::PermissionDenied => {
            let before = parent.metadata()?.permissions();
            fs::set_permissions(parent, Permissions::from_mode(0o1733))?;
            make().and(fs::set_permissions(parent, before))
        }
        (result, _) => result,
    }
}

pub fn open_work_directory(path: &Path) -> Result<DirectoryHandle> {
    let work = DirectoryHandle::open(path)
        .with_context(|| format!("cannot open the work folder {}", path.display()))?;
    reject_shared_directory(work.path(), work.owner(), "work")?;
    Ok(work)
}

pub(super) fn is_home_directory(path: &Path, owner: Account) -> bool {
    let homes = [std::env::home_dir(), owner.home(), Account::invoking().home()];
    homes.iter().flatten().any(|home| home == path || home.canonicalize().is_ok_and(|home| home == path))
}

/// `role` is `work` or `scratch`.
fn reject_shared_directory(path: &Path, owner: Account, role: &str) -> Result<()> {
    const SHARED: [&str; 13] = [
        "/", "/home", "/root", "/tmp", "/var", "/var/tmp", "/var/lib", "/var/log", "/opt", "/srv", "/run",
        "/dev", "/dev/shm",
    ];
    const SYSTEM: [&str; 9] = ["/usr", "/etc", "/proc", "/sys", "/boot", "/bin", "/sbin", "/lib", "/lib64"];

    let description = if is_home_directory(path, owner) {
        "a home folder"
    } else if SHARED.iter().any(|shared| path == Path::new(shared))
        || SYSTEM.iter().any(|system| path.starts_with(system))
        || path.parent() == Some(Path::new("/home"))
    {
        "a home or system folder"
    } else {
        return Ok(());
    };
    bail!(
        "the {role} folder {} is {description}, which tools could then rewrite; set {role}_dir to a folder made for this \
         lab, as `labguard init` does",
        path.display()
    )
}
