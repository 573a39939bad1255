//! The `/etc` snapshot that tools see: their own configuration, and none of the host's secrets.
//!
//! A file that is still as its package shipped it is public, whatever it holds. Those files are copied once
//! into a directory of the executor's, which each sandbox mounts whole.

use std::collections::HashMap;
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use labguard_files::{create_private_directory, sha256, try_lock_with_timeout};
use labguard_sys::Account;
use md5::{Digest, Md5};

use super::spec::GENERATED_DIRECTORY;

const ETC: &str = "/etc";
/// dpkg and ucf each record the MD5 of every configuration file that they install.
const PACKAGE_RECORDS: [&str; 2] = ["/var/lib/dpkg/status", "/var/lib/ucf/hashfile"];
/// Paths that hold nothing private even when they have been changed, and that tools need as they are now.
const ALWAYS_PUBLIC: [&str; 9] = [
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/alternatives",
    "/etc/services",
    "/etc/protocols",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/ssl/kali.cnf",
    "/etc/ssl/openssl.cnf.d",
];
/// Each sandbox has its own of these.
const PER_SANDBOX_FILES: [&str; 4] = ["passwd", "group", "hosts", "resolv.conf"];
const NSSWITCH_CONF: &str = "passwd: files\ngroup: files\nhosts: files dns\n";
const MAX_FILE_BYTES: u64 = 4 << 20;
/// No run lasts this long, so a copy that was superseded before then is no longer mounted anywhere.
const SUPERSEDED_SNAPSHOT_TTL: Duration = Duration::from_hours(7 * 24);

/// Returns the directory in `cache` that holds the current snapshot of `/etc`, and creates it if the host's
/// configuration has changed.
///
/// It is mounted read-only, so those of `mount_points` that lie in `/etc` are created in it beforehand.
pub fn ensure_etc_snapshot<'a>(
    cache: &Path,
    reader: Account,
    mount_points: impl Iterator<Item = &'a PathBuf>,
) -> Result<PathBuf> {
    let get_file_version =
        |path: &str| fs::metadata(path).ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()));
    let file_versions: Vec<_> =
        PACKAGE_RECORDS.into_iter().chain(ALWAYS_PUBLIC).map(get_file_version).collect();
    let mode = if reader.uid == Account::effective().uid { 0o700 } else { 0o755 };
    let directory =
        cache.join(&sha256(format!("{} {mode} {file_versions:?}", env!("CARGO_PKG_VERSION")))[..16]);
    let prepare = || {
        if !directory.exists() {
            create_snapshot(cache, &directory, mode)?;
        }
        for path in mount_points.filter(|path| path.starts_with(ETC)) {
            let mount_point = get_snapshot_path(path, &directory);
            match path.metadata() {
                Ok(metadata) if mount_point.symlink_metadata().is_err() && metadata.is_dir() => {
                    _ = create_directory(&mount_point)?
                }
                Ok(_) if mount_point.symlink_metadata().is_err() => write_file(&mount_point, b"")?,
                _ => {}
            }
        }
        io::Result::Ok(())
    };
    prepare().with_context(|| format!("cannot copy the tools' settings into {}", cache.display()))?;
    Ok(directory)
}

fn create_snapshot(cache: &Path, directory: &Path, mode: u32) -> io::Result<()> {
    create_private_directory(cache)?;
    // After an upgrade every executor comes here at once, and one copy serves them all.
    let _lock = try_lock_with_timeout(fs::File::open(cache)?, Duration::from_secs(3));
    if directory.exists() {
        return Ok(());
    }
    remove_superseded(cache)?;
    let staging = tempfile::tempdir_in(cache)?;
    fs::set_permissions(staging.path(), Permissions::from_mode(mode))?;
    for name in PER_SANDBOX_FILES {
        symlink(Path::new(GENERATED_DIRECTORY).join(name), staging.path().join(name))?;
    }
    write_file(&staging.path().join("nsswitch.conf"), NSSWITCH_CONF.as_bytes())?;
    let mut always_public = ALWAYS_PUBLIC.map(PathBuf::from).to_vec();
    always_public.extend(find_openssl_includes(Path::new("/etc/ssl/openssl.cnf"), 4));
    Copier { shipped: read_package_hashes(), always_public, destination: staging.path() }
        .copy_directory(Path::new(ETC))?;
    // Samba's clients do not start without this file, and the host's own may name its shares.
    let samba = staging.path().join("samba/smb.conf");
    if !samba.exists() {
        write_file(&samba, b"")?;
    }
    // A crash must not leave an apparently complete copy with empty files.
    nix::unistd::syncfs(fs::File::open(staging.path())?)?;
    // The rename fails if another executor finished first, and then its copy is used.
    fs::rename(staging.path(), directory)
        .or_else(|error| if directory.exists() { Ok(()) } else { Err(error) })
}

/// Keeps the newest copy, which running tools may still have mounted.
fn remove_superseded(cache: &Path) -> io::Result<()> {
    let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
    let mut copies: Vec<_> =
        cache.read_dir()?.flatten().filter_map(|copy| Some((age(&copy.path())?, copy.path()))).collect();
    copies.sort();
    for pair in copies.windows(2).filter(|pair| pair[0].0 > SUPERSEDED_SNAPSHOT_TTL) {
        let _ = fs::remove_dir_all(&pair[1].1);
    }
    Ok(())
}

/// Both records have lines that start with a path and its hash, in one order or the other.
fn read_package_hashes() -> HashMap<PathBuf, String> {
    let texts = PACKAGE_RECORDS.map(|path| fs::read_to_string(path).unwrap_or_default());
    let pair = |line: &str| match line.split_ascii_whitespace().take(2).collect::<Vec<_>>()[..] {
        [path, hash] | [hash, path] if path.starts_with(ETC) && hash.len() == 32 => {
            Some((path.into(), hash.to_owned()))
        }
        _ => None,
    };
    texts
        .iter()
        .flat_map(|text| text.lines())
        .filter(|line| line.contains("/etc/"))
        .filter_map(pair)
        .collect()
}

/// OpenSSL aborts, or falls back to other protocols, when a file that its configuration includes is missing.
fn find_openssl_includes(file: &Path, depth: u32) -> Vec<PathBuf> {
    let text = fs::read_to_string(file).ok().filter(|_| depth > 0).unwrap_or_default();
    let named = text.lines().filter_map(|line| line.trim().strip_prefix(".include"));
    let paths = named.map(|rest| Path::new("/etc/ssl").join(rest.trim_start_matches([' ', '\t', '='])));
    paths.flat_map(|path| find_openssl_includes(&path, depth - 1).into_iter().chain([path])).collect()
}

struct Copier<'a> {
    shipped: HashMap<PathBuf, String>,
    always_public: Vec<PathBuf>,
    destination: &'a Path,
}

impl Copier<'_> {
    fn copy_directory(&self, directory: &Path) -> io::Result<()> {
        for entry in directory.read_dir().into_iter().flatten().flatten() {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            let copy = get_snapshot_path(&path, self.destination);
            // What other accounts may not read is never public.
            if metadata.mode() & 0o004 == 0 || copy.symlink_metadata().is_ok() {
                continue;
            }
            if metadata.is_dir() {
                self.copy_directory(&path)?;
            } else if metadata.is_symlink() && self.is_public_symlink(&path) {
                create_directory(copy.parent().unwrap_or(self.destination))?;
                symlink(path.read_link()?, copy)?;
            } else if let Some(bytes) = self.read_public_file(&path, &metadata) {
                write_file(&copy, &bytes)?;
            }
        }
        Ok(())
    }

    fn is_always_public(&self, path: &Path) -> bool {
        self.always_public.iter().any(|always_public| path.starts_with(always_public))
    }

    /// The symlinks that enable the host's services are left out, since their names tell what it runs.
    fn is_public_symlink(&self, link: &Path) -> bool {
        let is_public_target =
            |target: PathBuf| target.starts_with("/usr") || self.shipped.contains_key(&target);
        self.is_always_public(link)
            || !link.starts_with("/etc/systemd") && link.canonicalize().is_ok_and(is_public_target)
    }

    fn read_public_file(&self, path: &Path, metadata: &Metadata) -> Option<Vec<u8>> {
        let (is_always_public, shipped) = (self.is_always_public(path), self.shipped.get(path));
        let may_be_public =
            metadata.is_file() && metadata.len() <= MAX_FILE_BYTES && (is_always_public || shipped.is_some());
        let bytes = may_be_public.then(|| fs::read(path).ok())??;
        (is_always_public || shipped == Some(&hex::encode(Md5::digest(&bytes)))).then_some(bytes)
    }
}

fn get_snapshot_path(path: &Path, copy: &Path) -> PathBuf {
    copy.join(path.strip_prefix(ETC).unwrap_or(Path::new("")))
}

/// Each new file and directory takes its mode from the directory above it, whatever the executor's umask is,
/// since the tool may be another account. Returns the directory's mode.
fn create_directory(path: &Path) -> io::Result<u32> {
    if let Some(parent) = path.parent().filter(|_| !path.exists()) {
        let mode = create_directory(parent)?;
        fs::create_dir_all(path)?;
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    Ok(path.metadata()?.mode() & 0o755)
}

fn write_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mode = create_directory(path.parent().unwrap_or(path))?;
    fs::write(path, bytes)?;
    fs::set_permissions(path, Permissions::from_mode(mode & 0o644))
}
