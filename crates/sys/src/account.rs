//! Whose permissions a file operation uses.

use std::cell::RefCell;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use nix::unistd::{Gid, Uid, User, getegid, geteuid, setfsgid, setfsuid};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(u32, u32)", into = "(u32, u32)")]
pub struct Account {
    pub uid: Uid,
    pub gid: Gid,
}

impl From<(u32, u32)> for Account {
    fn from((uid, gid): (u32, u32)) -> Self {
        Self { uid: uid.into(), gid: gid.into() }
    }
}

impl From<Account> for (u32, u32) {
    fn from(account: Account) -> Self {
        (account.uid.as_raw(), account.gid.as_raw())
    }
}

impl Account {
    pub fn effective() -> Self {
        Self { uid: geteuid(), gid: getegid() }
    }

    /// The account that the thread's file operations use now.
    pub fn current() -> Self {
        // No account has this ID, so nothing changes.
        Self { uid: u32::MAX.into(), gid: u32::MAX.into() }.set_filesystem_ids()
    }

    /// The user behind `sudo`, if this process was started through it. The result is cached, since it can be
    /// trusted only while the process is still root.
    pub fn get_sudo_invoker() -> Option<Self> {
        static SUDO_ACCOUNT: OnceLock<Option<Account>> = OnceLock::new();
        let id = |name| std::env::var(name).ok()?.parse::<u32>().ok();
        *SUDO_ACCOUNT.get_or_init(|| {
            let account = Self::from(id("SUDO_UID").zip(id("SUDO_GID"))?);
            (geteuid().is_root() && !account.uid.is_root()).then_some(account)
        })
    }

    /// The user behind `sudo`, or else this process's own account.
    pub fn invoking() -> Self {
        Self::get_sudo_invoker().unwrap_or_else(Self::effective)
    }

    pub fn from_file_owner(file: &Metadata) -> Self {
        Self::from((file.uid(), file.gid()))
    }

    /// Uses this account for the thread's file operations from now on; returns the one used so far.
    /// Without the privilege to switch, nothing changes.
    pub fn set_filesystem_ids(self) -> Self {
        Self { gid: setfsgid(self.gid), uid: setfsuid(self.uid) }
    }

    /// Runs `work` with this account's file permissions.
    pub fn with_filesystem_ids<T>(self, work: impl FnOnce() -> T) -> T {
        let before = self.set_filesystem_ids();
        let result = work();
        before.set_filesystem_ids();
        result
    }

    /// The login name, or the uid where there is none.
    pub fn name(self) -> String {
        self.look_up_user().map_or_else(|| self.uid.to_string(), |user| user.name)
    }

    pub fn home(self) -> Option<PathBuf> {
        self.look_up_user().map(|user| user.dir)
    }

    fn look_up_user(self) -> Option<User> {
        // A run looks up the same account several times, and each look-up reads the user database.
        thread_local!(static USER_CACHE: RefCell<Vec<User>> = const { RefCell::new(Vec::new()) });
        USER_CACHE.with_borrow_mut(|cache| {
            if !cache.iter().any(|user| user.uid == self.uid) {
                cache.extend(User::from_uid(self.uid).ok()?);
            }
            cache.iter().find(|user| user.uid == self.uid).cloned()
        })
    }
}
