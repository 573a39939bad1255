//! The practice lab: a make-believe Kali machine and two hosts, in namespaces with no link to any real network.
//! The demo, `doctor` and the tests all use it.

pub mod probe;
mod services;

use anyhow::{Context, Result};

pub const NETWORK: &str = "192.168.56.0/24";
pub const TARGET: &str = "192.168.56.101";
pub const OUTSIDE: &str = "203.0.113.45";
/// This machine's address on the lab, and the port of a service that it runs for itself.
pub const OWN_SERVICE: &str = "192.168.56.1:8000";

/// A private folder for a lab's scope and log, removed when dropped. The lab has a /run of its own, so it is not there.
pub fn scratch_folder() -> Result<tempfile::TempDir> {
    let parent =
        Some(std::env::temp_dir()).filter(|folder| !folder.starts_with("/run")).unwrap_or("/tmp".into());
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new()
        .prefix("labguard-")
        .permissions(private)
        .tempdir_in(parent)
        .context("cannot make a temporary folder")
}

/// Runs `visit` in a process inside a new lab, and gives its exit code.
pub fn enter(visit: impl FnOnce() -> u8) -> Result<u8> {
    labguard_sandbox::practice::enter_practice_lab(
        services::listen_everywhere,
        |all| services::serve(all),
        visit,
    )
}
