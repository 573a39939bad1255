//! Named fields, in whichever syntax a log writes them: JSON, XML, `name=value` or `Name: value`.

use memchr::memmem::Finder;

use crate::redact::find::quoted;

/// The names that one field goes by, the most telling first.
pub struct Field(Vec<Finder<'static>>);

impl Field {
    pub fn named(names: &[&'static str]) -> Self {
        Self(names.iter().copied().map(Finder::new).collect())
    }

    pub fn value_in<'a>(&self, line: &'a [u8]) -> Option<&'a [u8]> {
        self.0.iter().find_map(|name| {
            // In a JSON string, a name may follow a written-out tab or line end.
            let starts_word = |at: &usize| match line[..*at] {
                [.., b'\\', b't' | b'n'] => true,
                [.., last] => !last.is_ascii_alphabetic() && last != b'_',
                [] => true,
            };
            name.find_iter(line)
                .filter(starts_word)
                .find_map(|at| value_after(&line[at + name.needle().len()..]))
        })
    }

    pub fn number_in(&self, line: &[u8]) -> Option<u32> {
        let value = self.value_in(line)?;
        str::from_utf8(value.strip_suffix(b".0").unwrap_or(value)).ok()?.parse().ok()
    }
}

fn value_after(rest: &[u8]) -> Option<&[u8]> {
    let rest = rest.strip_prefix(b"\"").or(rest.strip_prefix(b"'")).unwrap_or(rest);
    let [b':' | b'=' | b'>', rest @ ..] = rest.trim_ascii_start() else { return None };
    let mut rest = rest.trim_ascii_start();
    while let Some(after_tab) = rest.strip_prefix(b"\\t") {
        rest = after_tab;
    }
    let bare = || rest.split(|byte| b" \t,;<}'\"\\".contains(byte)).next().unwrap_or_default();
    Some(quoted(rest, 0).map_or_else(bare, |inside| &rest[inside]))
}
