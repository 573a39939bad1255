//! The specification of a sandbox, and of the program that it runs.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use labguard_policy::command::Redirect;
use labguard_sys::Account;
use serde::{Deserialize, Serialize};

use super::cgroup::Cgroup;
use super::network::LabInterface;
pub(super) use labguard_policy::LAB_HOME;
use labguard_policy::reach::NetworkAccess;

/// Empty directories that end with the sandbox, so that nothing planted earlier can be in them.
pub const FRESH_HOME: &str = "/scratch/home";
pub const FRESH_TMP: &str = "/scratch/tmp";
/// Holds the files that are written for each sandbox, such as its `passwd` and `hosts`.
pub const GENERATED_DIRECTORY: &str = "/labguard";

/// Where init answers for host names, on the sandbox's own loopback.
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);

/// All that must be known before a sandbox can be built. Two equal specs give interchangeable sandboxes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub network: NetworkAccess,
    /// Present unless `network` is none.
    pub link: Option<LabInterface>,
    pub names: DnsConfig,
    /// Whether the tool may run the files that it can write, and use Unix sockets of its own.
    pub is_unchecked: bool,
    /// Whether the tool runs on a terminal of its own.
    pub has_terminal: bool,
    /// Whether the tool may trace the other processes of its sandbox.
    pub may_trace: bool,
    /// Whether init gives the tool the approved content of the command's scripts.
    pub pins_scripts: bool,
    /// Whether init withholds the dotfiles that other commands wrote.
    pub protects_startup_files: bool,
    pub work_directory: PathBuf,
    /// The tool runs as the work directory's owner.
    pub owner: Account,
    pub owner_name: String,
    /// The owner's uid as the sandbox sees it. It differs only for root, and a tool that must not see itself as root.
    pub inner_uid: u32,
    /// The directory that appears as `/etc`.
    pub etc_snapshot: PathBuf,
    /// The directory whose `tmp` and `home` appear as `/tmp` and [`LAB_HOME`]. Without it they start empty.
    pub scratch_directory: Option<PathBuf>,
    /// Whether `$HOME` is [`LAB_HOME`] rather than [`FRESH_HOME`].
    pub keeps_home: bool,
    /// Files and directories that the tool may read and run, beside the system's.
    pub programs: Vec<PathBuf>,
    /// Directories that it may read.
    pub readable_directories: Vec<PathBuf>,
    /// Paths in the work directory that it may not change, or that directory itself.
    pub read_only_paths: Vec<PathBuf>,
    /// Directories that it may not see, wherever they lie.
    pub masked_paths: Vec<PathBuf>,
    pub cgroup: Option<Cgroup>,
    /// Device and inode of the work directory.
    pub work_identity: (u64, u64),
    /// The same for everything else that is mounted, since a mount follows the inode and not the path.
    pub identities: Vec<(u64, u64)>,
}

impl Spec {
    pub fn inner_account(&self) -> Account {
        Account { uid: self.inner_uid.into(), ..self.owner }
    }

    pub fn home(&self) -> &'static str {
        if self.keeps_home { LAB_HOME } else { FRESH_HOME }
    }

    /// Whether the tool can write the persistent `/tmp` or `~`.
    pub fn can_write_scratch(&self) -> bool {
        self.scratch_directory.is_some()
            && (self.keeps_home || !self.read_only_paths.contains(&self.work_directory))
    }

    /// Whether a path means the same in the sandbox as it would to an unconfined tool.
    pub fn is_path_visible(&self, path: &Path) -> bool {
        let always =
            ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/proc", "/dev", "/tmp", "/scratch", LAB_HOME]
                .map(Path::new);
        let lab_paths = self
            .programs
            .iter()
            .chain(&self.readable_directories)
            .chain([&self.work_directory])
            .map(PathBuf::as_path);
        lab_paths.chain(always).any(|visible| path.starts_with(visible))
    }

    /// Older kernels cannot keep a tool that has Unix sockets from the host's, in the directories that it
    /// sees.
    pub fn has_unix_sockets(&self) -> bool {
        self.is_unchecked && super::landlock::can_restrict_unix_sockets()
    }

    /// Whether init binds the tool's Unix sockets, so that no host process can be sent its packet socket.
    pub fn relocates_unix_sockets(&self) -> bool {
        self.network == NetworkAccess::Raw && self.has_unix_sockets()
    }

    /// Whether the tool may open terminals, as `sshpass` and `script` do.
    pub fn has_pseudo_terminals(&self) -> bool {
        self.is_unchecked || self.link.is_some()
    }
}

/// The host names that a tool can resolve.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DnsConfig {
    /// In lower case. A name that starts with `*.` stands for every name that ends as it does.
    pub hosts: BTreeMap<String, IpAddr>,
    /// The lab host that is asked for any other name.
    pub server: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub seconds: u32,
    pub processes: u32,
    pub memory_mb: u32,
    pub file_mb: u32,
}

/// The program to run in a sandbox that is ready.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub program: PathBuf,
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub redirects: Vec<Redirect>,
    pub start_in_empty_directory: bool,
    pub limits: Limits,
}

#[cfg(test)]
impl Spec {
    /// A checked file tool's sandbox, for tests to vary.
    pub fn example(work: &str) -> Self {
        Self {
            network: NetworkAccess::None,
            link: None,
            names: DnsConfig::default(),
            is_unchecked: false,
            has_terminal: false,
            may_trace: false,
            pins_scripts: false,
            protects_startup_files: false,
            work_directory: work.into(),
            owner: Account::from((1000, 1000)),
            owner_name: "kali".into(),
            inner_uid: 1000,
            etc_snapshot: "/state/settings".into(),
            scratch_directory: None,
            keeps_home: false,
            programs: Vec::new(),
            readable_directories: Vec::new(),
            read_only_paths: Vec::new(),
            masked_paths: Vec::new(),
            cgroup: None,
            work_identity: (0, 0),
            identities: Vec::new(),
        }
    }
}
