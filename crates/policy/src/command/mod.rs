//! Parses command text into words and stages.

mod braces;
mod lexer;
mod outline;
mod stages;
mod words;

pub use outline::{OutlineCommand, OutlineWord, outline_script};
pub use stages::{ControlOperator, MAX_COMMAND_BYTES, Redirect, SimpleCommand, parse};
pub use words::{SyntaxError, Word};
