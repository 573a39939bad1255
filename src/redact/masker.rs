//! Masks secrets and leaves identifiers, for text that stays with the operator.

use anyhow::Result;
use foldhash::HashSet;
use labguard_audit::StateDirectory;

use super::learning::{WeakPasswords, learn_entry};
use super::redactor::Style;
use super::{Entry, Kind, Level, Mark, Pattern, Redactor, Settings, lines, readable, stored};

pub struct SecretMasker(Redactor);

impl SecretMasker {
    pub fn new(patterns: Vec<Pattern>) -> Self {
        let mut redactor = Redactor::new(Settings { patterns, ..Settings::default() });
        redactor.set_level(Level::Secrets);
        Self(redactor)
    }

    /// A masker that also knows every secret in the lab's tables of names, and masks weak passwords too.
    pub fn for_lab(state: &StateDirectory, patterns: Vec<Pattern>) -> Result<Self> {
        let mut masker = Self::new(patterns);
        masker.0.weak_passwords = WeakPasswords::InFields;
        for table in stored::read_all_tables(state)? {
            let mut marked_values = HashSet::default();
            for entry in &table {
                let (mark, value) = match entry {
                    Entry::Mark(mark, value) => (Some(*mark), value),
                    Entry::Name(Kind::Secret, value) if !marked_values.contains(value) => (None, value),
                    Entry::Name(..) => continue,
                };
                marked_values.insert(value);
                // A model may fill in a false hit, or a password that is a word of some path.
                let mark = match mark {
                    Some(Mark::Account) => continue,
                    Some(Mark::Filled) => None,
                    _ => mark,
                };
                learn_entry(&mut masker.0.known, mark, value, WeakPasswords::InFields);
            }
        }
        Ok(masker)
    }

    /// A tool's name is masked only where it is another command's password.
    pub fn add_tool_name(&mut self, name: &str) {
        self.0.known.add_tool_name(name);
    }

    /// Remembers the secrets in a text, so that they are masked in every text from now on.
    pub fn learn(&mut self, text: impl AsRef<[u8]>) {
        self.0.restart();
        self.0.make_plan(readable(text.as_ref(), &mut Vec::new()), Style::Masks);
        self.0.restart();
    }

    /// A text of its own.
    pub fn mask(&mut self, text: impl AsRef<[u8]>) -> String {
        self.learn(&text);
        self.mask_next(text.as_ref())
    }

    /// Whole lines that continue the text given before. Escape codes are evidence, so they stay
    /// unless the line holds a secret: pass the result through `command::display`.
    pub fn mask_next(&mut self, block: &[u8]) -> String {
        let (mut out, mut scratch) = (Vec::with_capacity(block.len()), Vec::new());
        for line in lines::split(block) {
            let (mut text, context) = (readable(line, &mut scratch), self.0.scanner.context);
            if !self.0.make_plan(text, Style::Masks) && text != line {
                // A code can carry a secret of its own: a window title, say.
                let context_after = std::mem::replace(&mut self.0.scanner.context, context);
                text = line;
                self.0.make_plan(text, Style::Masks);
                self.0.scanner.context = context_after;
            }
            self.0.write(text, 0, Style::Masks, &mut out);
        }
        String::from_utf8_lossy(&out).into_owned()
    }

    pub fn pass_over(&mut self, line: &[u8]) {
        self.0.pass_over(line);
    }
}

/// One text with its secrets masked by the built-in rules; see [`SecretMasker::mask_next`].
pub fn mask_secrets(text: impl AsRef<[u8]>) -> String {
    SecretMasker::new(Vec::new()).mask(text)
}
