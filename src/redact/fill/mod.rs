//! Puts the real values in place of the names in what a model sends.
//!
//! A value is whatever a stranger wrote. So it is quoted for its place, or else refused: it never adds
//! a word, an option or a command.

mod places;

use labguard_policy::command::MAX_COMMAND_BYTES;

use super::{Name, Redacted, Redactor};
use places::{Place, Site};

const TYPED_UNQUOTED: &str = "has characters that the program may read as syntax. Send it alone on its \
    line, as at a password prompt, or put it in single quotes";

/// What a text is going to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Command,
    /// A line to type into a program, whose syntax is unknown.
    Input,
    /// A file's content or path, which nothing splits into words.
    Data,
}

impl Redactor {
    /// `text` with real values for its names, or else why that cannot be done safely.
    pub fn fill(&mut self, text: &str, purpose: Purpose) -> Result<String, Redacted> {
        // The guard refuses such a text, and records that.
        if text.len() > MAX_COMMAND_BYTES {
            return Ok(text.to_owned());
        }
        let names = self.names_in(text).map_err(|error| self.redact(format!("{error:#}")))?;
        let spans: Vec<_> = names.iter().map(|name| name.span.clone()).collect();
        let (mut filled, mut copied) = (String::with_capacity(text.len()), 0);
        for (Name { span, kind, value }, site) in names.into_iter().zip(places::sites(text, &spans)) {
            if purpose == Purpose::Command && site.place == Place::Comment {
                continue;
            }
            let value = value.map_err(|refusal| refusal.explanation())?;
            let (before, after) = (&text[..span.start], &text[span.end..]);
            let written = match purpose {
                _ if kind.is_none() => Ok(value.clone()),
                Purpose::Data => Ok(value.clone()),
                Purpose::Command => in_command(&value, site, text, after),
                Purpose::Input => typed(&value, site, before, after),
            };
            // A name is a fixed word and digits, so it can go back to the model as it is.
            let name = Redacted(text[span.clone()].to_owned());
            let written = written.map_err(|cause| Redacted::fill("the value of {} {}", &[&name, &cause]))?;
            if let Some(kind) = kind {
                self.record_filled(kind, &value, text, span.clone());
            }
            filled.extend([&text[copied..span.start], &written]);
            copied = span.end;
            if filled.len() > MAX_COMMAND_BYTES {
                let limit = "with its values put in, the text is longer than the limit of {} bytes";
                return Err(Redacted::fill(limit, &[&MAX_COMMAND_BYTES]));
            }
        }
        Ok(filled + &text[copied..])
    }
}

/// Whether a shell, a string in a program and a line of SQL all take the value as plain text.
fn is_inert(value: &str) -> bool {
    value.starts_with(|c: char| c.is_alphanumeric() || "_.@/:%".contains(c))
        && value.chars().all(|c| c.is_alphanumeric() || "_.@/:%+-=!#^".contains(c))
        && !value.contains("..")
}

fn stays_operand(value: &str, site: Site) -> Result<(), &'static str> {
    match site.dashes_before {
        Some(0) if value.starts_with('-') => Err("starts with a dash, and would be read as an option. \
            Attach it to its option, as in -pNAME or --password=NAME"),
        Some(1..) => Err("would become an option there"),
        _ => Ok(()),
    }
}

fn escaped(value: &str, special: &str) -> String {
    value.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}

fn in_command(value: &str, site: Site, text: &str, after: &str) -> Result<String, &'static str> {
    if value.contains('\0') {
        return Err("holds a NUL character, which no argument can");
    }
    stays_operand(value, site)?;
    // Around the value there may be more of the line, so any part of a delimiter could complete one.
    let may_end_document = || {
        value.contains(['\n', '\r'])
            || places::delimiters(text).any(|it| it.contains(value.trim_matches('\t')))
    };
    let in_quotes = || value.replace('\'', r"'\''");
    Ok(match site.place {
        Place::Document { .. } | Place::Code | Place::Unclear if may_end_document() => {
            return Err("would end a line or the here-document. Use write_file");
        }
        // Before `>`, a number names a descriptor, and before `=` a word names a variable.
        Place::Bare if is_inert(value) && !value.contains('=') && !after.starts_with(['<', '>', '=']) => {
            value.to_owned()
        }
        Place::Bare => format!("'{}'", in_quotes()),
        Place::SingleQuotes => in_quotes(),
        Place::DoubleQuotes => escaped(value, "\\\"$`"),
        Place::EscapeQuotes => escaped(value, "\\'"),
        Place::Document { expands: true } => escaped(value, "\\$`"),
        Place::Document { expands: false } | Place::Comment => value.to_owned(),
        Place::Code | Place::Unclear if is_inert(value) => value.to_owned(),
        Place::Code => {
            return Err("has characters that would be read as code there. Pass it as an argument of its \
                own, or put it in a file with write_file");
        }
        Place::Unclear => {
            return Err("has characters that cannot be quoted safely after such shell syntax. Set a \
                variable to it on the first line, and use that");
        }
        Place::Syntax => {
            return Err("cannot stand after a backslash or in a variable's name. Put it in quotes of its \
                own, or double its underscore to mean the text itself");
        }
    })
}

fn typed(value: &str, site: Site, before: &str, after: &str) -> Result<String, &'static str> {
    if value.chars().any(char::is_control) {
        return Err("holds a control character, which a terminal would take for a key");
    }
    let is_alone = (before.is_empty() || before.ends_with('\n'))
        && (after.is_empty() || after.starts_with(['\r', '\n']));
    // Elsewhere, an interactive shell replaces a `!` with an earlier command.
    let ends_word = after.is_empty() || after.starts_with(char::is_whitespace);
    let is_plain =
        is_inert(value) && !value.strip_suffix('!').filter(|_| ends_word).unwrap_or(value).contains('!');
    if !is_alone {
        stays_operand(value, site)?;
        let is_quoted = site.place == Place::SingleQuotes && !value.contains(['\'', '\\']);
        (is_plain || is_quoted).then_some(()).ok_or(TYPED_UNQUOTED)?;
    }
    Ok(value.to_owned())
}
