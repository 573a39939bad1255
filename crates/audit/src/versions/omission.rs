//! Why contents are missing from the version store.

use super::store::MAX_VERSION_BYTES;
use super::{MAX_LISTED_NAMES, abbreviate_list};
use crate::QuotaError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Omission {
    TooLarge,
    Unreadable,
    NoSpace(QuotaError),
}

impl Omission {
    fn describe(self) -> String {
        match self {
            Self::TooLarge => format!("larger than {} MiB", MAX_VERSION_BYTES >> 20),
            Self::Unreadable => "unreadable".into(),
            Self::NoSpace(cause) => cause.reason().into(),
        }
    }
}

/// For each cause, the first few paths and the total count.
#[derive(Default)]
pub struct OmissionSummary(Vec<(Omission, Vec<String>, usize)>);

impl OmissionSummary {
    /// Calls `get_path` only if the path will be shown.
    pub fn add(&mut self, omission: Omission, get_path: impl FnOnce() -> String) {
        match self.0.iter_mut().find(|(cause, ..)| *cause == omission) {
            Some((_, paths, count)) => {
                paths.extend((*count < MAX_LISTED_NAMES).then(get_path));
                *count += 1;
            }
            None => self.0.push((omission, vec![get_path()], 1)),
        }
    }

    /// Joins what `format_group` makes of each cause's paths and description.
    pub fn describe(&self, format_group: impl Fn(&str, &str) -> String) -> Option<String> {
        let groups = self
            .0
            .iter()
            .map(|(cause, paths, count)| format_group(&abbreviate_list(paths, *count), &cause.describe()));
        groups.reduce(|first, second| format!("{first}; {second}"))
    }
}
