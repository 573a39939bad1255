//! Which of the lab's own directories are mounted where, and in what order. Nothing here touches the host.

use std::path::{Path, PathBuf};

use crate::spec::{LAB_HOME, Spec};

/// Directories on older systems, symlinks into /usr on newer ones.
pub const SYSTEM_DIRECTORIES: [&str; 5] = ["/usr", "/bin", "/sbin", "/lib", "/lib64"];
/// Directories that a tool may write beside the work directory. They are in memory unless the plan mounts
/// over them.
pub const SCRATCH_DIRECTORIES: [&str; 6] = ["/scratch", "/tmp", "/var/tmp", "/dev/shm", "/run", LAB_HOME];

/// What appears at a path. Where one path has several, they are stacked in this order, so the strictest
/// applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MountKind {
    /// The subdirectory of this name in the lab's scratch directory.
    Persistent(&'static str),
    /// An empty, read-only directory that only holds mount points.
    MountPointParent,
    /// The host's own path.
    Writable,
    Programs,
    Data,
    /// An empty directory that nobody can open.
    Masked,
}

/// The mounts, outer paths first.
pub fn plan_mounts(spec: &Spec) -> Vec<(PathBuf, MountKind)> {
    let is_system = |path: &Path| SYSTEM_DIRECTORIES.iter().any(|system| path.starts_with(system));
    let programs = spec.programs.iter().map(|path| (path.clone(), MountKind::Programs));
    let data = spec
        .readable_directories
        .iter()
        .chain(&spec.read_only_paths)
        .map(|path| (path.clone(), MountKind::Data));
    let mut plan: Vec<_> = programs.chain(data).filter(|(path, _)| !is_system(path)).collect();
    if !spec.read_only_paths.contains(&spec.work_directory) {
        plan.push((spec.work_directory.clone(), MountKind::Writable));
    }

    let is_visible =
        |path: &&PathBuf| is_system(path) || plan.iter().any(|(mounted, _)| path.starts_with(mounted));
    let masked: Vec<_> =
        spec.masked_paths.iter().filter(is_visible).map(|path| (path.clone(), MountKind::Masked)).collect();
    plan.extend(masked);

    let mut added = Vec::new();
    for directory in plan.iter().flat_map(|(path, _)| path.ancestors().skip(1)) {
        let nearest = plan.iter().filter(|(path, _)| directory.starts_with(path)).max();
        let is_in_scratch = directory
            .parent()
            .is_some_and(|parent| SCRATCH_DIRECTORIES.iter().any(|it| parent == Path::new(it)));
        match nearest {
            // A tool could rename this directory along with the mounts beneath it, but it cannot rename a
            // mount point.
            Some((path, MountKind::Writable)) if path != directory => {
                added.push((directory.to_owned(), MountKind::Writable))
            }
            // Beside a work directory in /tmp, a write to `../file` would seem to work and then be lost.
            None if is_in_scratch => added.push((directory.to_owned(), MountKind::MountPointParent)),
            _ => {}
        }
    }
    plan.extend(added);
    if spec.scratch_directory.is_some() {
        plan.extend([
            ("/tmp".into(), MountKind::Persistent("tmp")),
            (LAB_HOME.into(), MountKind::Persistent("home")),
        ]);
    }
    plan.sort();
    plan.dedup();
    let masked: Vec<_> = plan.iter().filter(|(_, kind)| *kind == MountKind::Masked).cloned().collect();
    plan.retain(|(path, _)| !masked.iter().any(|(outer, _)| path != outer && path.starts_with(outer)));
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_paths(list: &[&str]) -> Vec<PathBuf> {
        list.iter().map(PathBuf::from).collect()
    }

    fn format_plan(spec: &Spec) -> Vec<String> {
        plan_mounts(spec).iter().map(|(path, kind)| format!("{} {kind:?}", path.display())).collect()
    }

    #[test]
    fn system_paths_and_unmounted_private_directories_need_no_mount() {
        let spec = Spec {
            programs: to_paths(&["/usr/bin/wc", "/opt/tool"]),
            readable_directories: to_paths(&["/usr/share/lists"]),
            masked_paths: to_paths(&["/home/kali/.local/state/labguard"]),
            ..Spec::example("/home/kali/lab/work")
        };
        assert_eq!(format_plan(&spec), ["/home/kali/lab/work Writable", "/opt/tool Programs"]);
    }

    #[test]
    fn parents_of_read_only_paths_in_the_work_directory_cannot_be_renamed() {
        let spec = Spec {
            read_only_paths: to_paths(&["/w/a/b/scope.json", "/w/state/inner"]),
            masked_paths: to_paths(&["/w/state"]),
            ..Spec::example("/w")
        };
        let expected =
            ["/w Writable", "/w/a Writable", "/w/a/b Writable", "/w/a/b/scope.json Data", "/w/state Masked"];
        assert_eq!(format_plan(&spec), expected);
    }

    #[test]
    fn the_stricter_of_two_mounts_on_one_path_goes_on_top() {
        let spec = Spec {
            readable_directories: to_paths(&["/w"]),
            programs: to_paths(&["/w"]),
            ..Spec::example("/w")
        };
        assert_eq!(format_plan(&spec), ["/w Writable", "/w Programs", "/w Data"]);
    }

    #[test]
    fn work_directory_in_tmp_gets_a_read_only_parent_over_the_persistent_tmp() {
        let spec =
            Spec { scratch_directory: Some("/tmp/lab/scratch".into()), ..Spec::example("/tmp/lab/work") };
        let expected = [
            "/home/lab Persistent(\"home\")",
            "/tmp Persistent(\"tmp\")",
            "/tmp/lab MountPointParent",
            "/tmp/lab/work Writable",
        ];
        assert_eq!(format_plan(&spec), expected);
    }
}
