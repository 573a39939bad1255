//! The queries about the host that validation may make.

use std::io;
use std::path::{Path, PathBuf};

use ipnet::IpNet;

/// The type of the file at a path. A symlink is reported, not followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileNode {
    File,
    Directory,
    Symlink(PathBuf),
    /// A pipe, socket or device.
    Special,
    Missing,
}

/// Every path argument is absolute, and has no symlink before its last component.
pub trait Environment {
    /// The host's addresses, each with the index of its interface.
    fn get_addresses(&self) -> &[(u32, IpNet)];
    fn get_interface_name(&self, index: u32) -> Option<String>;
    fn get_node(&self, path: &Path) -> io::Result<FileNode>;
    /// The names in a directory that `keep` accepts, sorted.
    fn list_names(&self, directory: &Path, keep: &dyn Fn(&str) -> bool) -> io::Result<Vec<String>>;
    /// The bytes of a regular file. A file longer than `limit` is an error.
    fn read_contents(&self, file: &Path, limit: u64) -> io::Result<Vec<u8>>;
}
