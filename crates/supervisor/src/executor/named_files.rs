//! The files that a request shows: the scripts that it names, or the file that `write_file` replaces.

use std::rc::Rc;

use labguard_display as display;
use labguard_policy::task::Task;
use labguard_policy::{AllowedCommand, Policy, PolicyDenial};

use super::scripts::{NOT_COVERED_NOTE, Scripts};
use crate::approval::{ApprovalRequest, FilePreview, Pattern, RequestKind};
use crate::host_environment::HostEnvironment;

/// A larger file is not compared with the content that replaces it.
const MAX_COMPARED_BYTES: u64 = 256 * 1024;

/// A snapshot of those files.
pub struct NamedFiles {
    pub scripts: Rc<Scripts>,
    written: Option<WrittenFile>,
}

#[derive(PartialEq, Eq)]
struct WrittenFile {
    /// With symlinks resolved, since the person must see which file is written.
    name: String,
    /// If the file exists: its text, or why that cannot be read.
    existing: Option<Result<String, String>>,
}

impl NamedFiles {
    pub fn read(policy: &Policy, allowed: &AllowedCommand, task: &Task) -> Result<Self, PolicyDenial> {
        let written = task.content.as_ref().map(|_| {
            let host_environment = HostEnvironment::new(policy);
            let path = policy
                .resolve_path(&task.command, &host_environment)
                .unwrap_or_else(|| (&task.command).into());
            let existing = policy
                .read_existing_file(&task.command, MAX_COMPARED_BYTES, &host_environment)
                .map(|bytes| {
                    String::from_utf8(bytes.map_err(|error| error.to_string())?)
                        .map_err(|_| "it is not text".into())
                });
            let name = path
                .strip_prefix(policy.work_directory.path())
                .unwrap_or(&path)
                .to_string_lossy()
                .into_owned();
            WrittenFile { name, existing }
        });
        Ok(Self { scripts: Scripts::read(policy, allowed)?.into(), written })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.written == other.written && self.scripts.to_records() == other.scripts.to_records()
    }

    pub fn add_to_approval_request(&self, approval_request: &mut ApprovalRequest, task: &Task) {
        if let Some((file, content)) = self.written.as_ref().zip(task.content.as_ref()) {
            approval_request.kind = RequestKind::WriteFile;
            approval_request.command = format!("write_file {}", display::quote_word(&task.command));
            approval_request.demand.pattern = Pattern::from_write(&approval_request.command, content);
            approval_request.files.push(FilePreview::from_write(&file.name, content, file.existing.as_ref()));
        }
        approval_request.files.extend(self.scripts.to_previews());
        approval_request.demand.pattern.scripts = self.scripts.to_records();
        approval_request.notes.extend((!self.scripts.is_empty()).then(|| NOT_COVERED_NOTE.to_owned()));
        approval_request.notes.extend(self.scripts.notes.iter().cloned());
    }
}
