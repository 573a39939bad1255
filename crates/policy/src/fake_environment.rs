//! An in-memory host environment, for a profile's examples and for tests.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use ipnet::IpNet;

use super::environment::{Environment, FileNode};

#[derive(Default)]
pub(super) struct FakeEnvironment {
    /// All of them are on `lab0`.
    pub addresses: Vec<(u32, IpNet)>,
    /// Every path beneath this directory exists.
    pub populated_directory: Option<PathBuf>,
    nodes: BTreeMap<PathBuf, FileNode>,
    texts: BTreeMap<PathBuf, String>,
}

impl FakeEnvironment {
    /// Also adds the ancestor directories of `path`.
    pub fn add(&mut self, path: PathBuf, node: FileNode) {
        self.nodes
            .extend(path.ancestors().skip(1).map(|directory| (directory.to_owned(), FileNode::Directory)));
        self.nodes.insert(path, node);
    }

    pub fn add_file(&mut self, path: PathBuf, text: &str) {
        self.texts.insert(path.clone(), text.to_owned());
        self.add(path, FileNode::File);
    }
}

impl Environment for FakeEnvironment {
    fn get_addresses(&self) -> &[(u32, IpNet)] {
        &self.addresses
    }

    fn get_interface_name(&self, _index: u32) -> Option<String> {
        Some("lab0".into())
    }

    fn get_node(&self, path: &Path) -> io::Result<FileNode> {
        let exists =
            self.populated_directory.iter().any(|full| path.starts_with(full) || full.starts_with(path));
        Ok(self.nodes.get(path).cloned().unwrap_or(if exists {
            FileNode::Directory
        } else {
            FileNode::Missing
        }))
    }

    fn list_names(&self, directory: &Path, keep: &dyn Fn(&str) -> bool) -> io::Result<Vec<String>> {
        let inside = self.nodes.keys().filter(|path| path.parent() == Some(directory));
        let names = inside.filter_map(|path| path.file_name()?.to_str()).filter(|name| keep(name));
        Ok(names.map(str::to_owned).collect())
    }

    fn read_contents(&self, file: &Path, _limit: u64) -> io::Result<Vec<u8>> {
        self.texts.get(file).map(|text| text.clone().into_bytes()).ok_or(io::ErrorKind::NotFound.into())
    }
}
