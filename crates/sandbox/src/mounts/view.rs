//! Builds the view with the descriptor-based mount calls: see open_tree(2), fsopen(2) and move_mount(2).

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use labguard_sys::mount::add_attributes;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::{Mode, SFlag, fstat, mkdirat};
use nix::unistd::{fchdir, pivot_root, symlinkat};
use rustix::mount::{
    self as calls, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags,
};

use super::generated;
use super::plan::{MountKind, SCRATCH_DIRECTORIES, SYSTEM_DIRECTORIES, plan_mounts};
use crate::monitor::SOCKET_DIRECTORY;
use crate::spec::{FRESH_HOME, FRESH_TMP, GENERATED_DIRECTORY, Spec};

const DEVICES: [&str; 3] = ["/dev/null", "/dev/zero", "/dev/urandom"];
const SYMLINKS: [(&str, &str); 5] = [
    ("dev/random", "urandom"),
    ("dev/fd", "/proc/self/fd"),
    ("dev/stdin", "fd/0"),
    ("dev/stdout", "fd/1"),
    ("dev/stderr", "fd/2"),
];

const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
const NO_EXEC: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOEXEC;
/// This also makes the kernel ignore file capabilities. Otherwise ping and Kali's nmap would refuse to
/// start without theirs.
const NO_SETUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
const PLAIN: MountAttrFlags = NO_SETUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const PROGRAMS: MountAttrFlags = PLAIN.union(READ_ONLY);
const DATA: MountAttrFlags = PROGRAMS.union(NO_EXEC);
/// A device on a read-only mount can be written, but its mode cannot be changed.
const DEVICE: MountAttrFlags = READ_ONLY.union(NO_SETUID).union(NO_EXEC);

/// The host's directories that are mounted from a descriptor, so that no symlink can replace them.
pub struct MountSources {
    work: OwnedFd,
    etc_snapshot: OwnedFd,
    scratch: Option<OwnedFd>,
}

impl MountSources {
    /// Call this in the new mount namespace: a descriptor from another one cannot be mounted.
    pub fn open(spec: &Spec) -> Result<Self> {
        let open = |path: &Path| {
            open_directory(AT_FDCWD, path).with_context(|| format!("cannot open {}", path.display()))
        };
        let work = open(&spec.work_directory)?;
        let status = fstat(&work)?;
        ensure!(
            (status.st_dev, status.st_ino) == spec.work_identity,
            "the work folder was replaced just now; ask again"
        );
        Ok(Self {
            work,
            etc_snapshot: open(&spec.etc_snapshot)?,
            scratch: spec.scratch_directory.as_deref().map(open).transpose()?,
        })
    }
}

/// Builds the view, and makes it the root of every process in this mount namespace.
pub fn enter(spec: &Spec, sources: &MountSources) -> Result<()> {
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
        .context("cannot make mounts private")?;
    let writable = if spec.is_unchecked { PLAIN } else { PLAIN | NO_EXEC };
    let root =
        create_filesystem("tmpfs", &[("size", "512m"), ("nr_inodes", "64k"), ("mode", "755")], writable)?;
    // Until the pivot, absolute paths still start beneath this mount, in the host's own tree.
    attach(&root, AT_FDCWD, Path::new("/")).context("cannot attach the new root")?;
    let view = MountView { root, writable };
    view.mount_system_directories(spec, sources)?;
    view.mount_lab_directories(spec, sources)?;
    // Only the tool's own processes are visible here, so init, with the executor's command line, does not.
    view.attach_at(
        &create_filesystem("proc", &[("hidepid", "ptraceable")], DATA).context("/proc")?,
        Path::new("/proc"),
    )?;

    fchdir(&view.root).context("cannot enter the new root")?;
    pivot_root(".", ".").context("cannot pivot to the new root")?;
    umount2(".", MntFlags::MNT_DETACH).context("cannot detach the old root")
}

struct MountView {
    root: OwnedFd,
    writable: MountAttrFlags,
}

impl MountView {
    fn mount_system_directories(&self, spec: &Spec, sources: &MountSources) -> Result<()> {
        for directory in SCRATCH_DIRECTORIES.into_iter().chain([FRESH_HOME, FRESH_TMP]) {
            self.create_directory(strip_root(directory.as_ref()))?;
        }
        for (symlink, target) in SYMLINKS {
            symlinkat(target, &self.root, symlink)?;
        }
        for device in DEVICES {
            self.bind_mount(device.as_ref(), DEVICE)?;
        }
        if spec.has_pseudo_terminals() {
            // A new instance holds none of the host's terminals, and /dev/tty means the opener's own.
            let terminals =
                create_filesystem("devpts", &[("ptmxmode", "600"), ("max", "64")], NO_SETUID | NO_EXEC)?;
            self.attach_at(&terminals, Path::new("/dev/pts"))?;
            symlinkat("pts/ptmx", &self.root, "dev/ptmx")?;
            self.bind_mount(Path::new("/dev/tty"), DEVICE)?;
            symlinkat("/run", &self.root, "var/run")?;
        }
        for directory in SYSTEM_DIRECTORIES {
            match fs::read_link(directory) {
                Ok(target) => symlinkat(&target, &self.root, strip_root(directory.as_ref()))?,
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(_) => self.bind_mount(directory.as_ref(), PROGRAMS)?,
            }
        }
        self.bind(sources.etc_snapshot.as_fd(), Path::new(""), Path::new("/etc"), DATA)?;
        if spec.is_unchecked {
            self.create_directory(strip_root(SOCKET_DIRECTORY.as_ref()))?;
        }
        for (name, text) in generated::generate_files(spec) {
            let path = Path::new(GENERATED_DIRECTORY).join(name);
            let mut file = self.create_file(strip_root(&path))?;
            file.write_all(text.as_bytes()).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    fn mount_lab_directories(&self, spec: &Spec, sources: &MountSources) -> Result<()> {
        let mut deferred_read_only = Vec::new();
        for (path, kind) in plan_mounts(spec) {
            let bind_mount = |attributes| match path.strip_prefix(&spec.work_directory) {
                Ok(relative_path) => self.bind(sources.work.as_fd(), relative_path, &path, attributes),
                Err(_) => self.bind_mount(&path, attributes),
            };
            match kind {
                MountKind::Writable => bind_mount(self.writable)?,
                // A profile may list files that only some hosts have.
                MountKind::Programs if !path.exists() => {}
                MountKind::Programs => bind_mount(PROGRAMS)?,
                MountKind::Data => bind_mount(DATA)?,
                MountKind::Masked => {
                    self.attach_at(&create_filesystem("tmpfs", &[("mode", "0")], DATA)?, &path)?
                }
                MountKind::MountPointParent => self.attach_at(
                    deferred_read_only.push_mut(create_filesystem("tmpfs", &[("mode", "755")], PLAIN)?),
                    &path,
                )?,
                MountKind::Persistent(name) => {
                    let scratch = sources.scratch.as_ref().context("there is no scratch folder")?;
                    let _ = mkdirat(scratch, name, Mode::S_IRWXU);
                    let directory = open_directory(scratch.as_fd(), Path::new(name));
                    let directory =
                        directory.with_context(|| format!("cannot open {name} in scratch_dir"))?;
                    let mount = clone_tree(directory.as_fd(), Path::new(""), self.writable)
                        .with_context(|| format!("cannot mount {}", path.display()))?;
                    self.attach_at(&mount, &path)?;
                    deferred_read_only.extend((!spec.can_write_scratch()).then_some(mount));
                }
            }
        }
        // A `MountPointParent`, or a scratch directory that the tool only reads, stays writable until the
        // mount points in it have been created.
        deferred_read_only.iter().try_for_each(|mount| add_attributes(mount.as_fd(), READ_ONLY, false))?;
        Ok(())
    }

    /// Bind-mounts a host path at the same path in the view.
    fn bind_mount(&self, path: &Path, attributes: MountAttrFlags) -> Result<()> {
        self.bind(AT_FDCWD, path, path, attributes)
    }

    fn bind(&self, base: BorrowedFd, source: &Path, path: &Path, attributes: MountAttrFlags) -> Result<()> {
        let mount = clone_tree(base, source, attributes);
        self.attach_at(&mount.with_context(|| format!("cannot mount {}", path.display()))?, path)
    }

    fn attach_at(&self, mount: &OwnedFd, path: &Path) -> Result<()> {
        let target = strip_root(path);
        let attach_at = || {
            let is_directory =
                SFlag::from_bits_truncate(fstat(mount)?.st_mode) & SFlag::S_IFMT == SFlag::S_IFDIR;
            match if is_directory {
                self.create_directory(target)
            } else {
                self.create_file(target).map(drop)
            } {
                Ok(()) | Err(Errno::EEXIST) => attach(mount, self.root.as_fd(), target),
                Err(errno) => Err(errno.into()),
            }
        };
        attach_at().with_context(|| format!("cannot mount at {}", path.display()))
    }

    fn create_directory(&self, path: &Path) -> nix::Result<()> {
        self.with_parents(path, || mkdirat(&self.root, path, Mode::S_IRWXU))
    }

    fn create_file(&self, path: &Path) -> nix::Result<File> {
        let flags = OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_WRONLY | OFlag::O_CLOEXEC;
        self.with_parents(path, || {
            openat(&self.root, path, flags, Mode::S_IRUSR | Mode::S_IXUSR).map(File::from)
        })
    }

    /// Calls `create_entry`. On `ENOENT`, creates the parent directories of `path` and retries.
    fn with_parents<T>(&self, path: &Path, create_entry: impl Fn() -> nix::Result<T>) -> nix::Result<T> {
        match (create_entry(), path.parent()) {
            (Err(Errno::ENOENT), Some(parent)) => self.create_directory(parent).and_then(|()| create_entry()),
            (result, _) => result,
        }
    }
}

fn strip_root(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

fn open_directory(base: BorrowedFd, path: &Path) -> nix::Result<OwnedFd> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC);
    openat2(base, path, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

/// A detached copy of the mounts at and beneath `source`.
fn clone_tree(base: BorrowedFd, source: &Path, attributes: MountAttrFlags) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let tree = calls::open_tree(base, source, flags)?;
    add_attributes(tree.as_fd(), attributes, true)?;
    Ok(tree)
}

/// A detached mount of a new file system.
fn create_filesystem(kind: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> Result<OwnedFd> {
    let create_filesystem = || {
        let context = calls::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        options.iter().try_for_each(|(key, value)| calls::fsconfig_set_string(&context, *key, *value))?;
        calls::fsconfig_create(&context)?;
        calls::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
    };
    create_filesystem().with_context(|| format!("cannot mount a {kind}"))
}

/// Attaches a detached mount at `path`. A symlink at the end of `path` is not followed.
fn attach(mount: &OwnedFd, base: BorrowedFd, path: &Path) -> io::Result<()> {
    Ok(calls::move_mount(mount, "", base, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}
