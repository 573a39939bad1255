//! Stores each account's table of redacted values for its clients, which cannot open the state directory.
//!
//! The service never reads a table. A client gets its own account's table read-only, and appends to it only
//! through a request, so that it can neither rewrite a name nor fill the log's disk.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use labguard_audit::{StateDirectory, layout};
use labguard_ipc::Channel;
use labguard_sys::Account;

use super::wire::Response;

/// Appends `lines` to the table of `account`, and sends `client` a read-only descriptor for it.
pub fn append_and_share(
    state: &StateDirectory,
    account: Account,
    lines: &str,
    client: &Channel,
) -> Result<()> {
    let name = format!("{}/{}", layout::NAMES, account.uid);
    let path = state.path().join(&name);
    let append = || {
        let mut table = StateDirectory::open_private(&path, File::options().append(true))?;
        ensure!(
            lines.is_empty() || table.metadata()?.len() + lines.len() as u64 <= layout::MAX_NAMES_BYTES,
            "it is at its limit of {} bytes; remove it, and start the clients again",
            layout::MAX_NAMES_BYTES
        );
        table.write_all(lines.as_bytes())?;
        Ok(state.open_file(&name)?)
    };
    let table = append().with_context(|| format!("cannot add to {}", path.display()))?;
    Ok(client.send_with_data(&Response::Names, &[], &[table.as_fd()])?)
}
