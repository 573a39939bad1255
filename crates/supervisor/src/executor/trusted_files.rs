//! Persists which dotfiles in `~` a person's terminal jobs wrote, from one job to the next.

use std::path::PathBuf;

use anyhow::Result;
use labguard_audit::{StateDirectory, layout};
use labguard_sandbox::TrustedFiles;

const MAX_RECORD_BYTES: u64 = 64 << 20;

/// One account's record in the state directory.
#[derive(Clone)]
pub struct TrustedFileRecord {
    state: StateDirectory,
    name: String,
}

impl TrustedFileRecord {
    pub fn new(state: &StateDirectory, uid: u32) -> Self {
        Self { state: state.clone(), name: format!("{}/{uid}", layout::TRUSTED_FILES) }
    }

    /// A record that is missing or unreadable trusts nothing.
    pub fn load(&self) -> TrustedFiles {
        let bytes = self.state.read_limited(&self.name, MAX_RECORD_BYTES).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    pub fn add_files(&self, written: TrustedFiles) -> Result<()> {
        if written.is_empty() {
            return Ok(());
        }
        let (mut trusted, path): (_, PathBuf) = (self.load(), self.state.path().join(&self.name));
        trusted.extend(written);
        StateDirectory::write_durably(&path, &serde_json::to_vec(&trusted)?)
    }
}
