//! nftables: rules and rulesets as plain values, their encoding for the kernel, and reading back what they record.

mod encode;
mod listing;
mod numbers;
mod rule;
mod ruleset;
mod table;

pub use rule::{Field, Rule};
pub use ruleset::{Hook, KeyType, Policy, Ruleset};
pub use table::{INET, NETDEV, Table, open, open_as_owner};
