//! Finds a lab's default state directory, also after the lab has been renamed or moved.
//!
//! A state directory is named after the path at which its scope file was first used. Beside the state directories,
//! `labs/` holds symlinks from the inodes of the lab's directory and scope file to that name, and from the name back
//! to the scope file's last known path.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use labguard_files::{create_private_directory, get_persistent_id, sha256};
use labguard_sys::Account;

const INDEX_DIRECTORY: &str = "labs";

/// The directories that may contain this account's state directories: the effective one first, then the one that a
/// program started without `XDG_STATE_HOME` would use.
pub fn get_state_roots() -> impl Iterator<Item = PathBuf> {
    let configured_root =
        std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let home =
        std::iter::once_with(|| Account::get_sudo_invoker().map_or_else(std::env::home_dir, Account::home));
    let default_root = home.flatten().map(|home| home.join(".local/state"));
    configured_root.into_iter().chain(default_root).map(|base| base.join("labguard"))
}

/// The state directory under `root` for the absolute path `scope_file`. It need not exist yet.
pub fn find(root: &Path, scope_file: &Path) -> PathBuf {
    let by_path = derive_name(scope_file, "");
    let name =
        look_up_index(root, scope_file).or_else(|| find_after_cross_device_move(root, scope_file, &by_path));
    root.join(name.unwrap_or_else(|| match read_last_scope_path(root, &by_path) {
        // The lab that was first used at this path has moved, and keeps its log.
        Some(other) if other != scope_file && look_up_index(root, &other).as_ref() == Some(&by_path) => {
            derive_name(scope_file, &get_index_keys(scope_file).concat())
        }
        _ => by_path,
    }))
}

/// Records which lab uses a state directory. If that fails, the lab is still found by its path.
pub fn update_index(state: &Path, scope_file: &Path) {
    let Some((root, name)) = state.parent().zip(state.file_name()).filter(|_| state.exists()) else { return };
    let index = root.join(INDEX_DIRECTORY);
    let forward = get_index_keys(scope_file).into_iter().map(|key| (index.join(key), Path::new(name)));
    for (symlink_path, target) in forward.chain([(index.join(name), scope_file)]) {
        if symlink_path.read_link().ok().as_deref() != Some(target) {
            let _ = fs::remove_file(&symlink_path);
            let _ = create_private_directory(&index).and_then(|()| symlink(target, &symlink_path));
        }
    }
}

fn get_label(scope_file: &Path) -> String {
    let lab = scope_file.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    lab.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(24).collect()
}

fn derive_name(scope_file: &Path, salt: &str) -> PathBuf {
    let hash = sha256([scope_file.as_os_str().as_encoded_bytes(), salt.as_bytes()].concat());
    format!("{}-{}", get_label(scope_file), &hash[..12]).into()
}

/// The first key is stable when an editor replaces the scope file, and the second when that file is renamed.
fn get_index_keys(scope_file: &Path) -> Vec<String> {
    let name = sha256(scope_file.file_name().unwrap_or_default().as_encoded_bytes());
    let directory_key = scope_file
        .parent()
        .and_then(get_persistent_id)
        .map(|directory| format!("{directory}.{}", &name[..12]));
    directory_key.into_iter().chain(get_persistent_id(scope_file)).collect()
}

fn look_up_index(root: &Path, scope_file: &Path) -> Option<PathBuf> {
    let mut names = get_index_keys(scope_file)
        .into_iter()
        .filter_map(|key| root.join(INDEX_DIRECTORY).join(key).read_link().ok());
    names.find(|name| root.join(name).exists())
}

fn read_last_scope_path(root: &Path, name: &Path) -> Option<PathBuf> {
    root.join(INDEX_DIRECTORY).join(name).read_link().ok()
}

/// A move to another file system changes every inode. The lab is then identified by three conditions together: its
/// directory has the same name, its scope has the same text, and the old path no longer exists.
fn find_after_cross_device_move(root: &Path, scope_file: &Path, by_path: &Path) -> Option<PathBuf> {
    let scope = sha256(fs::read(scope_file).ok().filter(|_| !root.join(by_path).exists())?);
    let mut names = root.read_dir().ok()?.flatten().map(|entry| PathBuf::from(entry.file_name()));
    names.find(|name| {
        read_last_scope_path(root, name)
            .is_some_and(|old| !old.exists() && get_label(&old) == get_label(scope_file))
            && root.join(name).join(super::layout::POLICY).join(&scope).exists()
    })
}
