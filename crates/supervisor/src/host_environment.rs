//! The host's implementation of the queries that command validation makes. All lookups are lazy.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;

use ipnet::IpNet;
use labguard_netlink::route;
use labguard_policy::{Environment, FileNode, Policy};
use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2, readlinkat};

/// Create one for each command, since it caches the host's addresses.
pub struct HostEnvironment<'p> {
    policy: &'p Policy,
    addresses: OnceCell<Vec<(u32, IpNet)>>,
}

impl<'p> HostEnvironment<'p> {
    pub fn new(policy: &'p Policy) -> Self {
        Self::with_addresses(policy, None)
    }

    /// As `new`, but uses `addresses` as the host's addresses if the caller has them cached.
    pub fn with_addresses(policy: &'p Policy, addresses: Option<&[(u32, IpNet)]>) -> Self {
        Self { policy, addresses: addresses.map_or_else(OnceCell::new, |cached| cached.to_vec().into()) }
    }

    /// Opens `path` with the permissions of the account that tools run as. No symlink is followed, so a
    /// running tool cannot redirect the path after validation.
    fn open(&self, path: &Path, flags: OFlag) -> nix::Result<File> {
        // That account may lack search permission on the ancestors of its own directories.
        let mut writable_directories = self.policy.writable_directories();
        let relative_path = writable_directories
            .find_map(|directory| Some((directory.as_fd(), path.strip_prefix(directory.path()).ok()?)));
        let (base, path) = relative_path.unwrap_or((AT_FDCWD, path));
        let how = OpenHow::new()
            .flags(flags | OFlag::O_CLOEXEC | OFlag::O_NOFOLLOW)
            .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        self.policy
            .work_directory
            .owner()
            .with_filesystem_ids(|| openat2(base, &Path::new(".").join(path), how))
            .map(File::from)
    }

    /// The first `max_bytes` of a regular file.
    pub(crate) fn read_prefix(&self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        // Without O_NONBLOCK, opening a named pipe would wait for a writer.
        let file = self.open(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        file.take(max_bytes).read_to_end(&mut bytes).map(|_| bytes)
    }
}

impl Environment for HostEnvironment<'_> {
    fn get_addresses(&self) -> &[(u32, IpNet)] {
        // If this fails, the kernel's rules still exclude the host.
        self.addresses.get_or_init(|| {
            route::open().and_then(|socket| route::list_addresses(&socket)).unwrap_or_default()
        })
    }

    fn get_interface_name(&self, index: u32) -> Option<String> {
        route::get_link(&route::open().ok()?, index).ok().map(|link| link.name)
    }

    fn get_node(&self, path: &Path) -> io::Result<FileNode> {
        let file = match self.open(path, OFlag::O_PATH) {
            Err(Errno::ENOENT | Errno::ENOTDIR) => return Ok(FileNode::Missing),
            opened => opened?,
        };
        Ok(match file.metadata()?.file_type() {
            kind if kind.is_file() => FileNode::File,
            kind if kind.is_dir() => FileNode::Directory,
            kind if kind.is_symlink() => FileNode::Symlink(readlinkat(&file, "")?.into()),
            _ => FileNode::Special,
        })
    }

    fn list_names(&self, directory: &Path, filter: &dyn Fn(&str) -> bool) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in Dir::from_fd(self.open(directory, OFlag::O_RDONLY | OFlag::O_DIRECTORY)?.into())? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy();
            if name != "." && name != ".." && filter(&name) {
                if entry.file_name().to_str().is_err() {
                    return Err(io::Error::other(format!("the name {name} is not UTF-8")));
                }
                names.push(name.into_owned());
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    fn read_contents(&self, file: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let bytes = self.read_prefix(file, limit + 1)?;
        if bytes.len() as u64 > limit {
            return Err(io::Error::other(format!("it is larger than the limit of {limit} bytes")));
        }
        Ok(bytes)
    }
}
