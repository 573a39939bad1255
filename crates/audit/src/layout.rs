//! The file names in a state directory.

use std::path::Path;

pub const LOG: &str = "actions.jsonl";
pub const HEAD: &str = "head.json";
pub const KEY: &str = "signing_key";
pub const PUBLIC_KEY: &str = "signing_key.pub";
/// Each action's stored output, named by [`format_output_path`].
pub const OUTPUTS: &str = "outputs";
/// Every scope and profile that an action used, named by its hash.
pub const POLICY: &str = "policy";
pub const ARCHIVE: &str = "archive";
/// One file for each account, named by its uid: the values that are redacted for its models.
pub const NAMES: &str = "names";
pub const MAX_NAMES_BYTES: u64 = 64 << 20;
/// One file for each account, named by its uid: the dotfiles that its terminal jobs may load.
pub const TRUSTED_FILES: &str = "trusted-files";
/// Partial lines left by crashes during a write.
pub const TORN: &str = "torn";
/// The contents of the work directory's files, for undo.
pub const VERSIONS: &str = "versions";
/// The path of the scope file under which an executor last used this directory.
pub const SCOPE_PATH: &str = "scope-path";
/// How much of the quota is used.
pub const STORED_BYTES: &str = "stored-bytes";
/// The file extensions in [`OUTPUTS`], in addition to the names of the two streams.
pub const CAPTURE: &str = "pcap";
pub const CHANGED: &str = "changed";
/// Present while the lab is stopped.
pub const STOPPED: &str = "stopped";
/// Every request holds this empty file open, and a stop removes it.
pub const RUN_LEASE: &str = "permit";

/// Whether a service's approvers may read `name`. The directory itself is included, for its lock.
pub fn is_readable_by_approvers(name: &Path) -> bool {
    [".", LOG, HEAD, PUBLIC_KEY, STOPPED].iter().any(|listed| name == Path::new(listed))
        || [OUTPUTS, POLICY, TORN, VERSIONS].iter().any(|directory| is_child_of(name, directory))
        || name.ends_with(LOG) && name.parent().is_some_and(|parent| is_child_of(parent, ARCHIVE))
}

fn is_child_of(name: &Path, directory: &str) -> bool {
    name.parent() == Some(Path::new(directory)) && name.file_name().is_some()
}

pub fn format_output_path(action: u64, extension: &str) -> String {
    format!("{OUTPUTS}/{action}.{extension}")
}
