//! The exact fix for each way in which a machine can lack a layer.

use std::fs;
use std::path::Path;

use labguard_sandbox::NetworkFeature;

use super::requirements::Lack;

pub const WORK_FOLDER: &str = "make the folder writable by its owner; if it is a shared folder (vboxsf, 9p, vmhgfs, NFS), \
    set work_dir to a folder on a local disk and copy results over";

pub const REPORT_IT: &str =
    "do not rely on labguard on this machine; please report this output, as SECURITY.md describes";

/// Each setting that restricts user namespaces, as its file under /proc/sys, the value that restricts, and the fix.
const SETTINGS: [(&str, &str, &str); 3] = [
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor grants the user namespace and then denies its capabilities. Install the .deb, whose profile \
         /etc/apparmor.d/labguard lifts that for /usr/bin/labguard alone; or copy packaging/apparmor/labguard there, \
         put this program's path in it, and run `sudo apparmor_parser -r /etc/apparmor.d/labguard`",
    ),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "run `sudo sysctl kernel.unprivileged_userns_clone=1`, or use sudo or the service",
    ),
    ("user/max_user_namespaces", "0", "run `sudo sysctl user.max_user_namespaces=15000`"),
];

pub fn for_lack(lack: Lack) -> String {
    let is_set = |file: &str, value: &str| {
        fs::read_to_string(Path::new("/proc/sys").join(file)).is_ok_and(|found| found.trim() == value)
    };
    let by_setting = || SETTINGS.iter().find(|(file, value, _)| is_set(file, value)).map(|(.., fix)| *fix);
    let forbidden = |what: &str| {
        let by_policy = format!(
            "a container, a chroot or a security module forbids {what} here; run labguard on the machine itself or in a VM"
        );
        by_setting().map_or(by_policy, str::to_owned)
    };
    let built_without = |options: &str, such_as: &str| {
        format!(
            "this kernel was built without {options}{such_as}, and no setting can add that; use a Debian or Kali kernel, in a VM if need be"
        )
    };
    match lack {
        Lack::Namespaces => forbidden("namespaces"),
        Lack::Mounts => forbidden("mounts"),
        Lack::WholeProc => "something is mounted over part of /proc, as in most containers; run labguard on the machine itself or in a VM".into(),
        Lack::LandlockEnabled => "add landlock to the lsm= list on the kernel's command line, and reboot".into(),
        Lack::Landlock => built_without("Landlock (CONFIG_SECURITY_LANDLOCK, Linux 5.13 or later)", ", as Raspberry Pi's is"),
        Lack::Seccomp => built_without("CONFIG_SECCOMP_FILTER", ""),
        Lack::Network(feature) => {
            let (modules, options, such_as) = match feature {
                NetworkFeature::Veth => ("veth", "CONFIG_VETH", ""),
                NetworkFeature::Nftables => ("nf_tables", "CONFIG_NF_TABLES_INET or its named counters", ""),
                NetworkFeature::Forwarding => {
                    ("nft_fwd_netdev nft_dup_netdev", "CONFIG_NFT_FWD_NETDEV and CONFIG_NFT_DUP_NETDEV", ", as WSL2's is")
                }
                NetworkFeature::Rejecting => ("nft_reject_inet", "CONFIG_NFT_REJECT_INET", ""),
                NetworkFeature::SocketDiagnostics => ("tcp_diag udp_diag", "CONFIG_INET_DIAG and CONFIG_INET_UDP_DIAG", ""),
            };
            match modules.split(' ').all(is_module_installed) {
                true => format!("load the modules: `sudo modprobe -a {modules}`"),
                false => built_without(options, such_as) + ". If the kernel was just upgraded, reboot first. File tools work as it is",
            }
        }
    }
}

fn is_module_installed(module: &str) -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let modules = fs::read_to_string(format!("/lib/modules/{}/modules.dep", release.trim()));
    modules.is_ok_and(|modules| modules.contains(&format!("/{module}.ko")))
}

/// The type of the file system that holds a path, as `mount` names it.
pub fn file_system(path: &Path) -> String {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let holders = mounts.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, point, kind, ..] if path.starts_with(point.replace("\\040", " ")) => Some((point.len(), kind)),
        _ => None,
    });
    holders.max_by_key(|(depth, _)| *depth).map_or("an unknown file system", |(_, kind)| kind).to_owned()
}
