//! What an index records about one file, directory or symlink.

use jiff::Timestamp;
use nix::sys::stat::FileStat;

use super::change::{Kind, Version};
use super::content::Content;
use super::omission::Omission;
use super::stamp::Stamp;

#[derive(Clone, Copy)]
pub struct Node {
    pub kind: Kind,
    pub mode: u32,
    pub stamp: Stamp,
    /// The modification time's seconds and nanoseconds.
    pub modified: (i64, i32),
    /// 1 for anything but a regular file.
    pub link_count: u32,
    pub content: Content,
    /// Whether an equal stamp proves an equal content.
    pub is_settled: bool,
}

impl Node {
    /// A node whose content has not been read. Returns `None` for a FIFO, socket or device.
    pub fn from_status(status: &FileStat) -> Option<Self> {
        let kind = match status.st_mode & libc::S_IFMT {
            libc::S_IFREG => Kind::File,
            libc::S_IFDIR => Kind::Directory,
            libc::S_IFLNK => Kind::Symlink,
            _ => return None,
        };
        let link_count = if kind == Kind::File { u128::from(status.st_nlink) } else { 1 };
        Some(Self {
            kind,
            mode: status.st_mode & 0o7777,
            stamp: Stamp::new(status),
            modified: (status.st_mtime, status.st_mtime_nsec as i32),
            link_count: link_count.try_into().unwrap_or(u32::MAX),
            content: Content::UNREAD,
            is_settled: false,
        })
    }

    pub fn get_inode(&self) -> u64 {
        self.stamp.file_id().1
    }

    /// Why undo could not restore this node, if it could not.
    pub fn get_omission(&self) -> Option<Omission> {
        self.content.location.err().filter(|_| self.kind != Kind::Directory)
    }

    pub fn to_version(self) -> Version {
        let (seconds, nanoseconds) = self.modified;
        Version {
            kind: self.kind,
            mode: self.mode,
            bytes: if self.kind == Kind::Directory { 0 } else { self.stamp.bytes() },
            sha256: self.content.hash.map(hex::encode),
            kept: self.get_omission().is_none(),
            modified: Timestamp::new(seconds, nanoseconds).ok().map(|time| time.to_string()),
            inode: Some(self.get_inode()),
            links: Some(self.link_count).filter(|count| *count > 1),
        }
    }

    /// A new modification time alone is not a change. Replacing a hard link by an equal copy, or the reverse, is.
    pub fn differs_from(&self, other: &Self) -> bool {
        let has_same_content = match self.content.hash.zip(other.content.hash) {
            Some((hash, other_hash)) => hash == other_hash,
            None => self.kind == Kind::Directory || self.stamp == other.stamp,
        };
        let is_relinked = self.link_count.max(other.link_count) > 1 && self.get_inode() != other.get_inode();
        (self.kind, self.mode) != (other.kind, other.mode) || !has_same_content || is_relinked
    }
}
