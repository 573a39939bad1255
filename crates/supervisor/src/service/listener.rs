//! The service's Unix socket: passed by systemd, named by the operator, or private to one lab's user.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use labguard_audit::StateDirectory;
use labguard_files::create_private_directory;
use labguard_sys as sys;

const PRIVATE_SOCKET_DIRECTORY: &str = "sockets";

pub struct Listener {
    pub(super) socket: UnixListener,
    /// Removed when the service stops. systemd's socket is not ours to remove.
    pub(super) path: Option<PathBuf>,
}

/// A socket's path must fit in 108 bytes, so a longer `path` is accessed through a descriptor of its
/// directory.
fn with_short_path<T>(path: &Path, call: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(directory), Some(name)) if path.as_os_str().len() >= 100 => {
            let directory = File::open(Path::new(".").join(directory))?;
            call(&Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string()).join(name))
        }
        _ => call(path),
    }
}

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    with_short_path(path, |path| UnixStream::connect(path))
}

/// The sockets of the private services that this user's `labguard mcp` processes have forked.
pub fn list_private_sockets(state: &StateDirectory) -> Vec<PathBuf> {
    state
        .path()
        .join(PRIVATE_SOCKET_DIRECTORY)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect()
}

impl Listener {
    pub fn from_systemd() -> Result<Option<Self>> {
        let Some(socket) = sys::socket::from_systemd()?.map(UnixListener::from) else { return Ok(None) };
        socket.local_addr().context("systemd passed a socket that is not a Unix socket")?;
        Ok(Some(Self { socket, path: None }))
    }

    /// With `shared`, any account may connect; its credentials then decide what it may do.
    pub fn bind(path: &Path, shared: bool) -> Result<Self> {
        if let Ok(metadata) = path.symlink_metadata() {
            ensure!(metadata.file_type().is_socket(), "{} exists and is not a socket", path.display());
            match connect(path) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path)?,
                _ => bail!("another service is listening on {}", path.display()),
            }
        }
        let socket = with_short_path(path, |path| UnixListener::bind(path));
        let socket = socket.with_context(|| format!("cannot listen on {}", path.display()))?;
        fs::set_permissions(path, Permissions::from_mode(if shared { 0o666 } else { 0o600 }))?;
        Ok(Self { socket, path: Some(std::path::absolute(path)?) })
    }

    pub(super) fn bind_private(state: &StateDirectory) -> Result<Self> {
        state.create()?;
        let directory = state.path().join(PRIVATE_SOCKET_DIRECTORY);
        create_private_directory(&directory)?;
        // Held so that a socket that another process has bound, but is not yet listening on, is not removed
        // as stale.
        let lock = File::open(&directory)?;
        lock.lock()?;
        for socket_path in list_private_sockets(state) {
            if connect(&socket_path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
                fs::remove_file(socket_path)?;
            }
        }
        Self::bind(&directory.join(format!("{:08x}", labguard_sys::generate_random_u32()?)), false)
    }
}
