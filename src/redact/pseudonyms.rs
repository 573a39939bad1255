//! A redactor's copy of the table: from a value to its number, and back.

use std::borrow::Cow;
use std::net::IpAddr;

use anyhow::Result;
use foldhash::HashMap;

use super::Rule;
use super::find::{Span, Value};
use super::table::{Entry, InMemory, Kind, MAX_VALUE_BYTES, Mark, Table};

/// One value, in the spelling that all its others share.
pub enum Key<'a> {
    Address(IpAddr),
    Text(Kind, Cow<'a, str>),
}

impl Key<'_> {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Address(_) => Kind::Ip,
            Self::Text(kind, _) => *kind,
        }
    }
}

pub struct Pseudonyms {
    table: Box<dyn Table>,
    /// For each kind, the table's values in order.
    values: [Vec<String>; Kind::ALL.len()],
    /// The number is `None` while the value waits in `new`.
    address_numbers: HashMap<IpAddr, Option<usize>>,
    text_numbers: [HashMap<Box<str>, Option<usize>>; Kind::ALL.len()],
    /// For each value, one bit for each of its marks.
    mark_bits: HashMap<Box<str>, u8>,
    new: Vec<Entry>,
}

impl Default for Pseudonyms {
    fn default() -> Self {
        Self::new(Box::new(InMemory))
    }
}

impl Pseudonyms {
    pub fn new(table: Box<dyn Table>) -> Self {
        let (values, address_numbers, text_numbers, mark_bits, new) = Default::default();
        Self { table, values, address_numbers, text_numbers, mark_bits, new }
    }

    /// The value at `span`, unless no name could give it back exactly.
    pub fn key<'a>(&self, span: &Span, line: &'a [u8]) -> Option<Key<'a>> {
        let text = || str::from_utf8(&line[span.range()]).ok().filter(|it| it.len() <= MAX_VALUE_BYTES);
        Some(match (span.value, span.rule) {
            (Value::Ip(address), _) => Key::Address(address),
            (Value::IpInName(written), _) => {
                // Providers write the octets in either order; an address seen before settles which.
                let reversed = IpAddr::from(written.to_bits().swap_bytes().to_be_bytes());
                let mut orders = [written.into(), reversed].into_iter();
                Key::Address(
                    orders.find(|it| self.address_numbers.contains_key(it)).unwrap_or(written.into()),
                )
            }
            (Value::Mac(mac), _) => Key::Text(Kind::Mac, mac.map(|it| format!("{it:02x}")).join(":").into()),
            (_, Rule::Email) => {
                Key::Text(Kind::Email, text()?.to_lowercase().replace("%40", "@").replace("%2b", "+").into())
            }
            (_, Rule::User) => Key::Text(Kind::User, text()?.into()),
            _ => Key::Text(Kind::Secret, text()?.into()),
        })
    }

    /// `None` for a value that was never seen, and `Some(None)` for one that waits for its number.
    pub fn find_number(&self, key: &Key) -> Option<Option<usize>> {
        match key {
            Key::Address(address) => self.address_numbers.get(address).copied(),
            Key::Text(kind, text) => self.text_numbers[*kind as usize].get(&**text).copied(),
        }
    }

    /// The number of `key`. If it has none yet, the next [`sync`](Self::sync) asks for one.
    pub fn number(&mut self, key: &Key) -> Option<usize> {
        if let Some(number) = self.find_number(key) {
            return number;
        }
        let value = match key {
            Key::Address(address) => address.to_string(),
            Key::Text(_, text) => text.to_string(),
        };
        self.note(key.kind(), &value, None);
        self.new.push(Entry::Name(key.kind(), value));
        None
    }

    /// Gives another way of writing `value` the same name.
    pub fn add_spelling(&mut self, kind: Kind, value: &str, spelling: &str) {
        if let Some(&number @ Some(_)) = self.text_numbers[kind as usize].get(value) {
            self.note(kind, spelling, number);
        }
    }

    pub fn has_new(&self) -> bool {
        !self.new.is_empty()
    }

    /// Queues `mark` for the next [`sync`](Self::sync), unless `value` has it already.
    pub fn mark(&mut self, mark: Mark, value: &str) {
        if !self.has_mark(mark, value) {
            *self.mark_bits.entry(value.into()).or_default() |= 1 << mark as u8;
            self.new.push(Entry::Mark(mark, value.to_owned()));
        }
    }

    pub fn has_mark(&self, mark: Mark, value: &str) -> bool {
        self.mark_bits.get(value).is_some_and(|bits| bits & 1 << mark as u8 != 0)
    }

    /// Hands the new entries to the table. Calls `learn` with each mark that comes back, and with `None` for
    /// each secret that has no mark.
    pub fn sync(&mut self, mut learn: impl FnMut(Option<Mark>, &str)) -> Result<()> {
        for entry in self.table.add(&self.new)? {
            match entry {
                Entry::Mark(mark, value) => {
                    learn(Some(mark), &value);
                    *self.mark_bits.entry(value.into()).or_default() |= 1 << mark as u8;
                }
                Entry::Name(kind, value) => {
                    self.note(kind, &value, Some(self.values[kind as usize].len() + 1));
                    if kind == Kind::Secret && !self.mark_bits.contains_key(&*value) {
                        learn(None, &value);
                    }
                    self.values[kind as usize].push(value);
                }
            }
        }
        self.new.clear();
        Ok(())
    }

    pub fn value(&self, kind: Kind, number: usize) -> Option<&str> {
        self.values[kind as usize].get(number.checked_sub(1)?).map(String::as_str)
    }

    fn note(&mut self, kind: Kind, value: &str, number: Option<usize>) {
        let place = match value.parse().ok().filter(|_| kind == Kind::Ip) {
            Some(address) => self.address_numbers.entry(address).or_default(),
            None => self.text_numbers[kind as usize].entry(value.into()).or_default(),
        };
        *place = place.or(number);
    }
}
