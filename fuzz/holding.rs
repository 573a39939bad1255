//! A redactor that knows one secret, for the fuzz targets and the tests.

use anyhow::Result;
use labguard::redact::{Entry, Kind, Redactor, Settings, Table};

struct Holding(Option<String>);

impl Table for Holding {
    fn add(&mut self, _: &[Entry]) -> Result<Vec<Entry>> {
        Ok(Vec::from_iter(self.0.take().map(|value| Entry::Name(Kind::Secret, value))))
    }
}

/// A redactor for which `SECRET_1` is this value.
pub fn holding(value: &str) -> Redactor {
    Redactor::with_table(Settings::default(), Box::new(Holding(Some(value.into()))))
}
