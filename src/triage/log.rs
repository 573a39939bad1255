//! The file under triage, held open so that rotation cannot swap it between passes.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek};
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use labguard_files::DirectoryHandle;

use crate::redact::lines::Lines;

pub struct Log {
    pub folder: DirectoryHandle,
    pub name: String,
    file: File,
    /// The length when opened: every pass covers the same text, even while the log grows.
    length: u64,
}

impl Log {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let name = path.file_name().context("it is not a regular file")?;
            let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
            let folder = DirectoryHandle::open(parent.unwrap_or(Path::new(".")))?;
            let file = folder.open_file(name.as_ref())?;
            let length = file.metadata()?.len();
            ensure!(
                length > 0 || (&file).read(&mut [0])? == 0,
                "it has no fixed length; copy it to a file first"
            );
            anyhow::Ok(Self { folder, name: name.to_string_lossy().into_owned(), file, length })
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Calls `visit` with each line and its number; gives the number of lines.
    pub(super) fn each_line(&self, mut visit: impl FnMut(u64, &[u8])) -> Result<u64> {
        self.pass(|number, line| {
            visit(number, line);
            ControlFlow::Continue(())
        })
    }

    /// Goes as far as the last of `wanted`, telling `visit` of each line whether it is one of them.
    pub(super) fn fetch(
        &self,
        wanted: &BTreeSet<u64>,
        mut visit: impl FnMut(u64, &[u8], bool),
    ) -> Result<()> {
        let mut pending = wanted.iter().peekable();
        self.pass(|number, line| {
            visit(number, line, pending.next_if_eq(&&number).is_some());
            if pending.peek().is_some() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        ensure!(pending.peek().is_none(), "{} became shorter while it was being read", self.name);
        Ok(())
    }

    fn pass(&self, visit: impl FnMut(u64, &[u8]) -> ControlFlow<()>) -> Result<u64> {
        let read = || {
            (&self.file).rewind()?;
            Lines::new((&self.file).take(self.length))?.visit(visit)
        };
        read().with_context(|| format!("cannot read {}", self.name))
    }
}
