//! Records the changes that one action makes.

use std::io;

use super::abbreviate_list;
use super::change::{Change, ChangeSummary};
use super::index::Difference;
use super::omission::OmissionSummary;
use super::snapshot::Snapshot;
use super::writers::Writer;
use crate::StateDirectory;

/// An action that may write, from before its first scan until after its last.
pub struct Tracking<'a> {
    pub snapshot: Snapshot<'a>,
    state: &'a StateDirectory,
    action: u64,
    writer: io::Result<Writer>,
    /// The mode of each index's root before the action.
    root_modes: Vec<io::Result<u32>>,
}

/// The parts of an outcome that describe files.
#[derive(Default)]
pub struct Changes {
    pub listed: Vec<Change>,
    pub summary: Option<ChangeSummary>,
    /// Names the versions that were not stored, if there are any.
    pub not_kept: Option<String>,
}

impl<'a> Tracking<'a> {
    /// Registers `action` as a writer. Refresh the snapshot after this call, and before the action can write.
    pub fn begin(snapshot: Snapshot<'a>, state: &'a StateDirectory, action: u64) -> Self {
        let root_modes = snapshot.indexes.iter().map(|index| index.root.mode()).collect();
        Self { snapshot, state, action, writer: Writer::join(state, action), root_modes }
    }

    /// Call this once every process of the action has exited. Reports the changes that satisfy `is_reported`.
    pub fn end(
        mut self,
        is_reported: impl Fn(&Change) -> bool,
        should_continue: &mut dyn FnMut() -> bool,
    ) -> Changes {
        self.restore_root_modes();
        let mut difference = Difference::default();
        self.snapshot.update_indexes(Some(&mut difference), should_continue);
        let Difference { changes, unlisted } = difference;
        let (mut listed, mut omissions) = (Vec::new(), OmissionSummary::default());
        for (change, omission) in changes.into_iter().filter(|(change, _)| is_reported(change)) {
            omission.into_iter().for_each(|omission| omissions.add(omission, || change.path.clone()));
            listed.push(change);
        }
        if listed.is_empty() && unlisted.is_empty() {
            return Changes::default();
        }
        let not_kept = omissions.describe(|paths, cause| format!("versions of {paths}, for undo: {cause}"));
        let mut summary = ChangeSummary { count: listed.len(), ..ChangeSummary::default() };
        if !unlisted.is_empty() {
            summary.gaps.push(format!(
                "changes are not listed in directories that could not be read, or that contain too many files: {}",
                abbreviate_list(&unlisted, unlisted.len())
            ));
        }
        match self.writer.and_then(Writer::others) {
            Ok(others) => summary.alongside = others,
            Err(error) => {
                summary.gaps.push(format!("it is not known which actions ran concurrently: {error}"))
            }
        }
        summary.set_aside_excess(&mut listed, self.state, self.action);
        Changes { listed, summary: Some(summary), not_kept }
    }

    /// A tool owns each root. It could open one to other accounts, or close it to the scan and to later tools.
    fn restore_root_modes(&self) {
        for (index, original_mode) in self.snapshot.indexes.iter().zip(&self.root_modes) {
            if let (Ok(original_mode), Ok(current_mode)) = (original_mode, index.root.mode())
                && let restored_mode = (current_mode | libc::S_IRWXU) & original_mode
                && restored_mode != current_mode
            {
                let _ = index.root.set_mode(restored_mode);
            }
        }
    }
}
