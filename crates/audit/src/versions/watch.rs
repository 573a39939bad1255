//! Asks the kernel which names in the work directory have been touched, so that a service need not walk it.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};
use nix::sys::statfs::{self, FsType, fstatfs};

use super::name::{Name, join_name};

/// On any other file system, such as a virtual machine's shared directory, files can change without an event.
const LOCAL: [FsType; 6] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::XFS_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
];
/// A running tool can make events without end.
const MOST_EVENTS: usize = 1 << 15;
const REPLACED: Flags = Flags::IN_DELETE.union(Flags::IN_MOVED_TO);
const WANTED: Flags = REPLACED
    .union(Flags::IN_CREATE)
    .union(Flags::IN_MOVED_FROM)
    .union(Flags::IN_MODIFY)
    .union(Flags::IN_CLOSE_WRITE)
    .union(Flags::IN_ATTRIB);

pub struct Watch {
    inotify: Inotify,
    folders: HashMap<WatchDescriptor, Name>,
}

impl Watch {
    pub fn new() -> Option<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok()?;
        Some(Self { inotify, folders: HashMap::new() })
    }

    /// Call this before listing the directory. False means that its changes would go unseen.
    pub fn add(&mut self, folder: &File, name: &[u8]) -> bool {
        let add =
            || self.inotify.add_watch(format!("/proc/self/fd/{}", folder.as_raw_fd()).as_str(), WANTED).ok();
        let watch =
            fstatfs(folder).is_ok_and(|found| LOCAL.contains(&found.filesystem_type())).then(add).flatten();
        watch.map(|watch| self.folders.insert(watch, name.to_vec())).is_some()
    }

    /// The names touched since the last call. The empty name stands for the whole directory.
    pub fn touched(&mut self) -> BTreeSet<Name> {
        let (mut names, mut count, mut is_complete) = (BTreeSet::new(), 0, true);
        loop {
            let events = match self.inotify.read_events() {
                Ok(events) if count < MOST_EVENTS => events,
                Err(Errno::EAGAIN) if is_complete => return names,
                _ => return BTreeSet::from([Name::new()]),
            };
            count += events.len();
            for event in events {
                is_complete &= !event.mask.intersects(Flags::IN_Q_OVERFLOW | Flags::IN_UNMOUNT);
                if event.mask.contains(Flags::IN_IGNORED) {
                    self.folders.remove(&event.wd);
                }
                let Some(folder) = self.folders.get(&event.wd) else { continue };
                let name = event
                    .name
                    .map_or_else(|| folder.clone(), |own| join_name(folder, own.as_encoded_bytes()));
                // A name that came and went may have been a hard link, through which any file was written.
                let was_touched = !names.insert(name);
                is_complete &= !(was_touched
                    && event.mask.intersects(REPLACED)
                    && !event.mask.contains(Flags::IN_ISDIR));
            }
        }
    }
}
