//! Formats a ruleset as text, so that tests can keep a snapshot of it.

use std::fmt::{self, Display, Formatter};

use super::rule::{Comparison, Field, Rule, Statement};
use super::ruleset::{Element, Item, Ruleset};
use crate::message::parse_address;

/// Guesses from its length what a value is: a number, an address, or bytes.
fn format_value(bytes: &[u8]) -> String {
    match (bytes, parse_address(bytes)) {
        (_, Some(address)) => address.to_string(),
        ([byte], _) => byte.to_string(),
        ([high, low], _) => u16::from_be_bytes([*high, *low]).to_string(),
        _ => hex::encode(bytes),
    }
}

fn format_key(fields: &[Field]) -> String {
    fields.iter().map(Field::to_string).collect::<Vec<_>>().join(" . ")
}

impl Display for Field {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Link(offset, length) => write!(f, "frame[{offset}+{length}]"),
            Self::Network(offset, length) => write!(f, "ip[{offset}+{length}]"),
            Self::Transport(offset, length) => write!(f, "l4[{offset}+{length}]"),
            Self::Fixed(bytes) => f.write_str(&format_value(bytes)),
            meta_key => write!(f, "{meta_key:?}"),
        }
    }
}

impl Display for Statement {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Compare { field, mask, comparison, value: bytes } => {
                let mask =
                    mask.as_ref().map(|mask| format!(" & 0x{}", hex::encode(mask))).unwrap_or_default();
                let sign = if matches!(comparison, Comparison::Equal) { "==" } else { "!=" };
                match field {
                    Field::EtherType | Field::Mark | Field::OutLink | Field::SocketOwner => {
                        write!(f, "{field} {sign} 0x{}", hex::encode(bytes))
                    }
                    _ => write!(f, "{field}{mask} {sign} {}", format_value(bytes)),
                }
            }
            Self::Between { field, first, last } => {
                write!(f, "{field} in {}-{}", format_value(first), format_value(last))
            }
            Self::MatchSet { key: fields, set, is_member } => {
                write!(f, "{} {} @{set}", format_key(fields), if *is_member { "in" } else { "not in" })
            }
            Self::UpdateSet { key: fields, set } => write!(f, "add {} to @{set}", format_key(fields)),
            Self::DeleteFromSet { key: fields, set } => {
                write!(f, "delete {} from @{set}", format_key(fields))
            }
            Self::Translate { offset, map, .. } => write!(f, "map ip[{offset}+1] through @{map}"),
            Self::SetMark(mark) => write!(f, "set mark {mark:#x}"),
            Self::TreatAsBroadcast => f.write_str("treat as broadcast"),
            Self::Count(counter) => write!(f, "count {counter}"),
            Self::Forward(link) => write!(f, "forward to link {link}"),
            Self::Copy(link) => write!(f, "copy to link {link}"),
            Self::ForwardPacket { link, .. } => write!(f, "frame anew for link {link}"),
            Self::Reset => f.write_str("reset"),
            Self::Accept => f.write_str("accept"),
            Self::Drop => f.write_str("drop"),
            Self::Goto(chain) => write!(f, "goto {chain}"),
        }
    }
}

impl Display for Rule {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&self.0.iter().map(Statement::to_string).collect::<Vec<_>>().join(", "))
    }
}

fn format_elements(elements: &[Element]) -> String {
    const MAX_LISTED_ELEMENTS: usize = 8;
    let shown = elements.iter().take(MAX_LISTED_ELEMENTS).map(|element| match element {
        Element::Key(key) => format_value(key),
        Element::Range(first, last) => format!("{}-{}", format_value(first), format_value(last)),
        Element::Mapping(from, to) => format!("{from}: {to}"),
    });
    shown.chain((elements.len() > MAX_LISTED_ELEMENTS).then(|| "...".into())).collect::<Vec<_>>().join(", ")
}

impl Display for Ruleset {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|item| match item {
            Item::Counter(name) => writeln!(f, "counter {name}"),
            Item::Set { name, key, kind } => writeln!(f, "set {name} {key:?} {kind:?}"),
            Item::Add { set, elements } => writeln!(f, "    @{set} += {{{}}}", format_elements(elements)),
            Item::Remove { set, elements } => writeln!(f, "    @{set} -= {{{}}}", format_elements(elements)),
            Item::Chain { name, hook, rules } => {
                let hook = hook.as_ref().map(|(hook, policy)| format!(" on {hook:?}, else {policy:?}"));
                writeln!(f, "chain {name}{}", hook.unwrap_or_default())?;
                rules.iter().try_for_each(|rule| writeln!(f, "    {rule}"))
            }
        })
    }
}
