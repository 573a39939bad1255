//! Triage gives up everything that it does not need, before it reads a byte of the log.

use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use labguard_files::DirectoryHandle;
use landlock::{
    ABI, Access, AccessFs, AccessNet, NetPort, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope, path_beneath_rules,
};

use crate::model::Model;

/// The newest that this code knows. An older kernel enforces as much of it as it has.
const ABI_KNOWN: ABI = ABI::V10;
const RESOLVER_FILES: [&str; 5] =
    ["/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/host.conf", "/etc/gai.conf"];
const DNS_PORT: u16 = 53;

/// From here on, this thread and those that it starts can read files in `folder` and connect to
/// `model`'s port. They can write no file and run no program.
pub fn confine(folder: &DirectoryHandle, model: Option<&Model>) -> Result<()> {
    let restrict = || {
        let mut rules = Ruleset::default()
            .handle_access(AccessFs::from_all(ABI_KNOWN))?
            .handle_access(AccessNet::from_all(ABI_KNOWN))?
            .scope(Scope::from_all(ABI_KNOWN))?
            .create()?
            .add_rule(PathBeneath::new(folder.as_fd(), AccessFs::ReadFile))?;
        if let Some(model) = model {
            rules = rules
                .add_rule(NetPort::new(model.port(), AccessNet::ConnectTcp))?
                .add_rules(path_beneath_rules(RESOLVER_FILES, AccessFs::ReadFile))?;
            if !model.is_local() {
                rules = rules
                    .add_rule(NetPort::new(DNS_PORT, AccessNet::ConnectTcp | AccessNet::ConnectSendUdp))?
                    .add_rule(NetPort::new(0, AccessNet::BindUdp))?;
            }
        }
        rules.restrict_self()
    };
    let status = restrict().context("cannot confine triage with Landlock")?;
    ensure!(
        status.ruleset != RulesetStatus::NotEnforced,
        "cannot confine triage: this kernel has no Landlock; add `landlock` to its lsm= boot option"
    );
    Ok(())
}
