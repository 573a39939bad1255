//! Takes secrets and identifiers out of text.
//!
//! `find` says where they are; [`Redactor`] replaces them. Only a `Redactor` can turn run-time text
//! into [`Redacted`], and a model accepts nothing else. A model gets a name for each value, which
//! [`Redactor::fill_buffer`] turns back into the value.

mod collector;
mod escapes;
mod fill;
pub mod find;
mod journal;
mod known;
mod learning;
mod legend;
pub mod lines;
mod masker;
mod names;
mod pseudonyms;
pub mod read_log;
mod recorder;
mod redacted;
mod redactor;
mod rule;
mod settings;
mod spaces;
mod stored;
mod stream;
mod table;

pub use collector::{CollectedSecrets, SecretCollector};
pub use escapes::{readable, without_escapes};
pub use fill::Purpose;
pub use learning::RequestSecrets;
pub use masker::{SecretMasker, mask_secrets};
pub use names::{NAMES_NOTICE, Name, Refusal};
pub use recorder::SecretRecorder;
pub use redacted::{Redacted, Safe, UNTRUSTED_NOTICE};
pub use redactor::Redactor;
pub use rule::Rule;
pub use settings::{Lab, Level, Pattern, Settings};
pub use spaces::PlainSpaces;
pub use stored::Stored;
pub use stream::Stream;
pub use table::{Entry, InMemory, Kind, Mark, Table};
