//! Tells which other actions could write the work directory during one action.
//!
//! Each such action holds a lock on the byte that has its number, and appends that number to the file.
//! So of any two that overlap, one finds the other's lock when it starts, or its number when it ends.

use std::collections::BTreeSet;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};

use crate::layout::VERSIONS;
use crate::{StateDirectory, get_marked_actions, mark_running};

pub struct Writer {
    file: File,
    earlier: BTreeSet<u64>,
}

impl Writer {
    pub fn join(state: &StateDirectory, action: u64) -> io::Result<Self> {
        let path = state.path().join(VERSIONS).join("writers");
        let mut file = StateDirectory::open_private(&path, OpenOptions::new().read(true).append(true))?;
        mark_running(&file, action)?;
        file.write_all(&action.to_le_bytes())?;
        Ok(Self { earlier: get_marked_actions(&file)?, file })
    }

    pub fn others(mut self) -> io::Result<Vec<u64>> {
        let mut later = Vec::new();
        self.file.read_to_end(&mut later)?;
        self.earlier.extend(later.as_chunks().0.iter().map(|number| u64::from_le_bytes(*number)));
        Ok(self.earlier.into_iter().collect())
    }
}
