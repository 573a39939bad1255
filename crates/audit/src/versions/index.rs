//! The entries beneath one writable directory. They are read as its owner, symlinks are not followed, and
//! special files are omitted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use labguard_files::DirectoryHandle;
use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, readlinkat};
use nix::sys::stat::{fstat, fstatat};

use super::change::{Change, Kind};
use super::content::{Content, ContentReader};
use super::name::{Name, as_path, get_descendant_range, join_name, split_name};
use super::node::Node;
use super::omission::Omission;
use super::watch::Watch;
use crate::delegate::open_beneath;

/// Bounds the executor's memory. A directory that would take the index past it counts as unlisted.
const MAX_NODE_COUNT: usize = 1_000_000;

pub struct Index {
    pub root: DirectoryHandle,
    /// The root's path in a [`Change`]: empty for the work directory, and otherwise its mount point.
    pub prefix: &'static str,
    /// The executor's own files and directories, which no tool can write.
    excluded: Vec<Name>,
    nodes: BTreeMap<Name, Node>,
    /// Directories that could not be listed.
    unlisted: BTreeSet<Name>,
    /// Files with another hard link, through which they can change without an inotify event.
    linked: BTreeSet<Name>,
    /// Files whose content is not in the store.
    unstored: BTreeMap<Name, UnstoredFile>,
    watch: Option<Watch>,
    is_stale: bool,
}

pub struct UnstoredFile {
    pub omission: Omission,
    bytes: u64,
}

/// The intermediate state of one update.
#[derive(Default)]
struct Scan {
    /// The previous node of each name that may differ now. A new name has `None`.
    previous: BTreeMap<Name, Option<Node>>,
    /// The part of the index that is being replaced.
    replaced: BTreeMap<Name, Node>,
    pending_directories: Vec<Name>,
    has_written_link: bool,
    reports_changes: bool,
}

impl Scan {
    fn record_previous(&mut self, name: &Name, node: Option<Node>) {
        if self.reports_changes {
            self.previous.entry(name.clone()).or_insert(node);
        }
    }
}

/// What differs from the previous update.
#[derive(Default)]
pub struct Difference {
    /// Each change, with the reason if one of its versions is not stored.
    pub changes: Vec<(Change, Option<Omission>)>,
    /// Directories that may have changed, and that could not be listed before or after.
    pub unlisted: Vec<String>,
}

impl Index {
    pub fn new<'a>(
        root: &DirectoryHandle,
        prefix: &'static str,
        excluded: impl Iterator<Item = &'a Path>,
        watch: Option<Watch>,
    ) -> Self {
        let excluded = excluded.filter_map(|path| path.strip_prefix(root.path()).ok());
        Self {
            root: root.clone(),
            prefix,
            excluded: excluded.map(|path| path.as_os_str().as_bytes().to_vec()).collect(),
            nodes: BTreeMap::new(),
            unlisted: BTreeSet::new(),
            linked: BTreeSet::new(),
            unstored: BTreeMap::new(),
            watch,
            is_stale: true,
        }
    }

    /// The path by which a [`Change`] refers to `name`.
    pub fn qualify_name(&self, name: &[u8]) -> Name {
        join_name(self.prefix.as_bytes(), name)
    }

    pub fn display_name(&self, name: &[u8]) -> String {
        as_path(&self.qualify_name(name)).to_string_lossy().into_owned()
    }

    pub fn get_node(&self, name: &[u8]) -> Option<&Node> {
        self.nodes.get(name)
    }

    /// The next update examines the node again.
    pub fn edit_node(&mut self, name: &[u8], edit: impl FnOnce(&mut Node)) {
        if let Some(node) = self.nodes.get_mut(name) {
            edit(node);
            (node.is_settled, self.is_stale) = (false, true);
        }
    }

    pub fn iter_nodes(&self) -> impl Iterator<Item = (&Name, &Node)> {
        self.nodes.iter()
    }

    pub fn unstored(&self) -> &BTreeMap<Name, UnstoredFile> {
        &self.unstored
    }

    pub fn unlisted(&self) -> &BTreeSet<Name> {
        &self.unlisted
    }

    pub fn is_excluded(&self, name: &[u8]) -> bool {
        self.excluded.iter().any(|excluded| as_path(name).starts_with(as_path(excluded)))
    }

    /// Makes the next update examine every entry, whatever inotify has reported.
    pub fn invalidate(&mut self) {
        self.is_stale = true;
    }

    /// Makes the next update store the files for which there was no space, if `get_capacity` now allows them.
    pub fn retry_unstored(&mut self, get_capacity: impl Fn() -> u64) {
        let mut capacity = None;
        for (name, file) in &self.unstored {
            if matches!(file.omission, Omission::NoSpace(_))
                && file.bytes < *capacity.get_or_insert_with(&get_capacity)
                && let Some(node) = self.nodes.get_mut(name)
            {
                (node.is_settled, self.is_stale) = (false, true);
            }
        }
    }

    /// Brings the index up to date. If `difference` is given, adds to it what has changed.
    pub fn update(&mut self, reader: &mut ContentReader, difference: Option<&mut Difference>) {
        let mut touched = self.watch.as_mut().map(Watch::touched).unwrap_or_default();
        touched.extend(self.linked.iter().cloned());
        let is_full_scan = self.is_stale || self.watch.is_none() || touched.contains(&Name::new());
        let previously_unlisted = self.unlisted.clone();
        let mut scan = Scan { reports_changes: difference.is_some(), ..Scan::default() };
        if is_full_scan || !touched.is_empty() {
            self.root.owner().with_filesystem_ids(|| {
                for name in touched.iter().filter(|_| !is_full_scan) {
                    self.scan_subtree(name, reader, &mut scan);
                }
                if is_full_scan || scan.has_written_link {
                    self.scan_subtree(&[], reader, &mut scan);
                }
            });
        }
        self.is_stale = reader.was_interrupted;
        if let Some(difference) = difference {
            self.collect_changes(scan, &previously_unlisted, difference);
        }
    }

    fn collect_changes(&self, scan: Scan, previously_unlisted: &BTreeSet<Name>, difference: &mut Difference) {
        let unlisted = previously_unlisted | &self.unlisted;
        // To enter a directory without search permission, a tool must first change its mode, and so its stamp.
        let was_inaccessible = |name: &Name| {
            let enter = || fstatat(&self.root, &as_path(name).join("."), AtFlags::AT_SYMLINK_NOFOLLOW).err();
            !name.is_empty()
                && previously_unlisted.contains(name)
                && !scan.previous.contains_key(name)
                && self.root.owner().with_filesystem_ids(enter) == Some(Errno::EACCES)
        };
        let gaps = unlisted.iter().filter(|name| !was_inaccessible(name));
        difference.unlisted.extend(gaps.map(|name| self.display_name(name)));
        for (name, before) in scan.previous {
            let after = self.nodes.get(&name).copied();
            let differs = match (&before, &after) {
                (Some(before), Some(after)) => before.differs_from(after),
                _ => before.is_some() || after.is_some(),
            };
            let mut ancestors = as_path(&name).ancestors().skip(1);
            if !differs || ancestors.any(|ancestor| unlisted.contains(ancestor.as_os_str().as_bytes())) {
                continue;
            }
            let omission = before.iter().chain(&after).find_map(Node::get_omission);
            let [before, after] = [before, after].map(|node| node.map(Node::to_version));
            difference.changes.push((Change::new(&self.qualify_name(&name), before, after), omission));
        }
    }

    /// Replaces the nodes of `top` and of everything beneath it.
    fn scan_subtree(&mut self, top: &[u8], reader: &mut ContentReader, scan: &mut Scan) {
        let (parent, file_name) = split_name(top);
        if top.is_empty() {
            scan.replaced = std::mem::take(&mut self.nodes);
            (self.unlisted, self.linked, self.unstored) = Default::default();
            scan.pending_directories.push(Name::new());
        } else {
            // An event can refer to a directory that has since been moved or removed, and was scanned then.
            let is_parent_known =
                parent.is_empty() || self.nodes.get(parent).is_some_and(|node| node.kind == Kind::Directory);
            if !is_parent_known || self.unlisted.contains(parent) {
                return;
            }
            let descendants = get_descendant_range(top);
            scan.replaced = self.nodes.remove_entry(top).into_iter().collect();
            scan.replaced.extend(self.nodes.extract_if(descendants.clone(), |_, _| true));
            self.unstored.remove(top);
            self.unstored.extract_if(descendants.clone(), |_, _| true).for_each(drop);
            for set in [&mut self.unlisted, &mut self.linked] {
                set.remove(top);
                set.extract_if(descendants.clone(), |_| true).for_each(drop);
            }
            let result = open_beneath(&self.root, as_path(parent)).and_then(|directory| {
                // A directory gets no event of its own when a change to its entries updates this time.
                if let Some(node) = self.nodes.get_mut(parent) {
                    node.modified =
                        Node::from_status(&fstat(&directory)?).map_or(node.modified, |now| now.modified);
                }
                self.scan_entry(&directory, top.to_vec(), file_name, reader, scan)
            });
            if result.is_err_and(|errno| !is_absent(errno)) {
                self.unlisted.insert(parent.to_vec());
            }
        }
        while let Some(name) = scan.pending_directories.pop() {
            if self.scan_directory(&name, reader, scan).is_err_and(|errno| !is_absent(errno)) {
                self.unlisted.insert(name);
            }
        }
        for (name, node) in std::mem::take(&mut scan.replaced) {
            scan.record_previous(&name, Some(node));
        }
    }

    fn scan_directory(
        &mut self,
        name: &[u8],
        reader: &mut ContentReader,
        scan: &mut Scan,
    ) -> nix::Result<()> {
        let directory = open_beneath(&self.root, as_path(name))?;
        self.watch.take_if(|watch| !watch.add(&directory, name));
        let entries = Dir::from_fd(open_beneath(&directory, as_path(&[]))?.into())?.into_iter();
        let max_entry_count = MAX_NODE_COUNT.saturating_sub(self.nodes.len());
        let mut file_names = entries
            .take(max_entry_count + 1)
            .map(|entry| Ok(entry?.file_name().to_bytes().to_vec()))
            .collect::<nix::Result<Vec<_>>>()?;
        if file_names.len() > max_entry_count {
            return Err(Errno::E2BIG);
        }
        file_names.retain(|file_name| file_name != b"." && file_name != b"..");
        file_names.sort_unstable();
        for file_name in file_names {
            match self.scan_entry(&directory, join_name(name, &file_name), &file_name, reader, scan) {
                Err(errno) if !is_absent(errno) => return Err(errno),
                _ => {}
            }
        }
        Ok(())
    }

    fn scan_entry(
        &mut self,
        directory: &File,
        name: Name,
        file_name: &[u8],
        reader: &mut ContentReader,
        scan: &mut Scan,
    ) -> nix::Result<()> {
        let status = fstatat(directory, file_name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
        let Some(mut node) = Node::from_status(&status).filter(|_| !self.excluded.contains(&name)) else {
            return Ok(());
        };
        match scan.replaced.remove(&name) {
            Some(previous) if previous.stamp == node.stamp && previous.is_settled => node = previous,
            previous => {
                scan.record_previous(&name, previous);
                scan.has_written_link |=
                    node.link_count > 1 && previous.is_none_or(|previous| previous.stamp != node.stamp);
                let is_settled = node.stamp.is_settled();
                (node.content, node.is_settled) = match node.kind {
                    Kind::Directory => (Content::UNREAD, is_settled),
                    Kind::Symlink => {
                        let target = readlinkat(directory, file_name);
                        (
                            target.map_or(Content::UNREAD, |target| reader.store_symlink(target.as_bytes())),
                            is_settled,
                        )
                    }
                    Kind::File => {
                        let base = previous.and_then(|previous| previous.content.location.ok());
                        reader.read_file(node.stamp, base, || open_regular_file(directory, file_name))
                    }
                };
            }
        }
        if node.kind == Kind::Directory {
            scan.pending_directories.push(name.clone());
        }
        if node.link_count > 1 {
            self.linked.insert(name.clone());
        }
        if let Some(omission) = node.get_omission() {
            self.unstored.insert(name.clone(), UnstoredFile { omission, bytes: node.stamp.bytes() });
        }
        self.nodes.insert(name, node);
        Ok(())
    }
}

fn is_absent(errno: Errno) -> bool {
    matches!(errno, Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP)
}

pub fn open_regular_file(directory: &File, file_name: &[u8]) -> io::Result<File> {
    let file = open_beneath(directory, as_path(file_name))?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other("it is no longer a regular file"))
    }
}
