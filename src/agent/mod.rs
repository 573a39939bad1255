//! A model that works through the guard, and the test of how it takes planted instructions.

mod actions;
mod briefing;
pub mod canary;
mod work;

pub use actions::{Progress, Step};
pub use briefing::{Attachment, Briefing, Marking};
pub use work::{Report, work};
