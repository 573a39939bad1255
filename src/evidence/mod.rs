//! Reading the log and what is stored beside it, and handing both over. Nothing here needs privilege.

mod actions;
pub mod csv;
mod facts;
mod inventory;
mod masking;
mod progress;
pub mod seal;
mod stored;
mod verification;

pub use actions::{Action, each_action};
pub use masking::{excerpt, mask_command, masker_for, outputs};
pub use progress::Progress;
pub use stored::{Stored, StoredFile};
pub use verification::{Verification, Verifier};

/// What the scope says of the engagement, as (label, text).
pub fn engagement_facts(
    engagement: &labguard_policy::Engagement,
) -> impl Iterator<Item = (&'static str, &str)> {
    let labguard_policy::Engagement { title, client, tester, authorisation } = engagement;
    let facts = [("Title", title), ("Client", client), ("Tester", tester), ("Authorisation", authorisation)];
    facts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| (label, text.as_str()))
}
