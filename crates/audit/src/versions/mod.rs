//! Finds what each action changed in the work directory and the persistent `/tmp` and `~`, and stores the
//! file versions that undo needs.
//!
//! Each directory's index is updated before a tool starts, which also stores manual edits, and again after
//! it has ended. The difference is the action's `changed`.

mod change;
mod content;
mod delta;
mod forecast;
mod index;
mod name;
mod node;
mod omission;
mod snapshot;
mod stamp;
mod store;
mod tracking;
mod undo;
mod watch;
mod writers;

pub use change::{Change, ChangeSummary, Version};
pub use content::{Interruptible, MAX_HASHED_BYTES};
pub use forecast::WriteTargets;
pub use snapshot::{RootSelection, Tracker};
pub use store::Store;
pub use tracking::{Changes, Tracking};
pub use undo::{Conflict, Undo};

const MAX_LISTED_NAMES: usize = 5;

/// Joins the first few of `names` with commas, and counts the rest of `total_count`.
fn abbreviate_list(names: &[String], total_count: usize) -> String {
    let listed = names[..names.len().min(MAX_LISTED_NAMES)].join(", ");
    match total_count.saturating_sub(MAX_LISTED_NAMES) {
        0 => listed,
        unlisted_count => format!("{listed} and {unlisted_count} more"),
    }
}
