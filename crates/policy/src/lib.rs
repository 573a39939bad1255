//! The scope and its profiles, and the validation of commands against them.
//!
//! [`Policy::check`] is the entry point. It queries the host only through [`Environment`].

#![forbid(unsafe_code)]

mod arguments;
mod argv;
mod awk;
mod built_in;
mod checker;
pub mod command;
mod denial;
mod directories;
mod environment;
mod error;
mod examples;
mod fake_environment;
mod globs;
mod hours;
mod input_files;
mod kinds;
mod lab_change;
mod layers;
mod lint;
mod list_element;
mod paths;
mod policy;
mod ports;
mod profile;
pub mod reach;
mod redirects;
mod scope;
mod scripts;
mod source;
mod spelling;
mod split;
mod summary;
mod targets;
pub mod task;
#[cfg(test)]
mod tests;
mod unchecked;
mod validated_command;
mod values;
mod verdict;
mod view;

pub use denial::PolicyDenial;
pub use directories::LAB_HOME;
pub use directories::open_work_directory;
pub use environment::{Environment, FileNode};
pub use examples::test_examples;
pub use kinds::Protocol;
pub use list_element::{ListElement, ValidationLevel};
pub use policy::{Policy, PolicyText};
pub use scope::{Engagement, Redaction, Scope};
pub use source::ProfileSource;
pub use summary::ScopeSummary;
pub use verdict::AllowedCommand;
