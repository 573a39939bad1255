//! Dropping root and capabilities. A process can only reduce its privileges.

use std::ffi::CString;

use anyhow::{Context, Result};
use nix::unistd::{geteuid, getgrouplist, setgroups, setresgid, setresuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::Account;

/// What a subcommand needs beyond an ordinary account's rights.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CapabilityProfile {
    Unprivileged,
    /// It builds the practice lab in a user namespace.
    PracticeLab,
    /// It runs tools, which may reach the lab.
    Executor,
    /// It starts other copies of labguard that run tools.
    ExecutorInChildren,
}

/// NET_ADMIN attaches a sandbox to the lab, and NET_BIND_SERVICE claims a low port for a listener. SETUID and
/// SETGID let a tool be the work directory's owner, and SETFCAP lets that owner be root.
const EXECUTOR_CAPABILITIES: CapabilitySet = CapabilitySet::NET_ADMIN
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETFCAP);

/// Switches to `account` permanently, and keeps only the capabilities that `need` requires.
pub fn drop_privileges(account: Account, need: CapabilityProfile) -> Result<()> {
    let required = match need {
        CapabilityProfile::PracticeLab if account.uid.is_root() => CapabilitySet::SETFCAP,
        CapabilityProfile::Unprivileged | CapabilityProfile::PracticeLab => CapabilitySet::empty(),
        CapabilityProfile::Executor | CapabilityProfile::ExecutorInChildren => EXECUTOR_CAPABILITIES,
    };
    let drop = || {
        let permitted = thread::capabilities(None)?.permitted;
        if permitted.is_empty() && !geteuid().is_root() {
            return Ok(());
        }
        limit_bounding_set(required)?;
        if account != Account::effective() {
            become_account(account)?;
        }
        thread::set_no_new_privs(true)?;
        set_capabilities(permitted & required, need == CapabilityProfile::ExecutorInChildren)
    };
    drop().context("cannot give up privileges")
}

/// Drops the capabilities that an executor needs only for a work directory that `owner` does not own.
pub fn retain_capabilities_for_owner(owner: Account) -> Result<()> {
    let mut required = EXECUTOR_CAPABILITIES;
    required.set(CapabilitySet::SETUID, owner.uid != geteuid());
    required.set(CapabilitySet::SETFCAP, owner.uid.is_root());
    retain_capabilities(required).context("cannot give up privileges")
}

/// Keeps those of `required` that this process has, and passes none on to a program that it starts.
pub fn retain_capabilities(required: CapabilitySet) -> Result<()> {
    set_capabilities(thread::capabilities(None)?.permitted & required, false)
}

/// After this, no program that the process starts can have any other capability.
pub fn limit_bounding_set(required: CapabilitySet) -> Result<()> {
    // Without SETPCAP the set cannot be changed, and no_new_privs does the same job.
    if !thread::capabilities(None)?.effective.contains(CapabilitySet::SETPCAP) {
        return Ok(());
    }
    for capability in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        if !required.contains(capability) {
            match thread::remove_capability_from_bounding_set(capability) {
                // The kernel knows no capability from here on.
                Err(rustix::io::Errno::INVAL) => break,
                removed => removed?,
            }
        }
    }
    Ok(())
}

/// Leaves the process with exactly `kept`. With `is_inherited`, programs that it starts have them too.
pub fn set_capabilities(kept: CapabilitySet, is_inherited: bool) -> Result<()> {
    // The kernel empties the ambient set of whatever is not inheritable.
    let inheritable = if is_inherited { kept } else { CapabilitySet::empty() };
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?;
    for capability in inheritable {
        thread::configure_capability_in_ambient_set(capability, true)?;
    }
    Ok(())
}

fn become_account(account: Account) -> Result<()> {
    let Account { uid, gid } = account;
    setgroups(&getgrouplist(&CString::new(account.name())?, gid)?)?;
    setresgid(gid, gid, gid)?;
    // Otherwise leaving root would drop the capabilities that are still required.
    thread::set_keep_capabilities(true)?;
    setresuid(uid, uid, uid)?;
    Ok(thread::set_keep_capabilities(false)?)
}
