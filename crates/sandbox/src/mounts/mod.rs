//! The mount view: an empty root that holds only what a tool needs.
//!
//! Landlock alone would leave stat, chmod, utime and path sockets open on the whole host.

mod generated;
mod plan;
mod view;

pub use plan::{SCRATCH_DIRECTORIES, SYSTEM_DIRECTORIES};
pub use view::{MountSources, enter};
