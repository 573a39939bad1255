//! The types that a profile can give an argument.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess};

use super::lab_change::RemoteLanguage;
use super::spelling;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
}

impl std::fmt::Display for Protocol {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(if *self == Self::Tcp { "tcp" } else { "udp" })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub(super) enum Kind {
    #[default]
    Text,
    Int(RangeInclusive<u64>),
    Number(RangeInclusive<f64>),
    /// From 1 to the scope's `ping_max_count`.
    PingCount,
    OneOf(String),
    Match(String),
    Read,
    Write,
    /// A name that is removed or moved.
    Unlink,
    Wordlist,
    Host,
    Hosts,
    /// A host, which defaults to the scope's `dns_server` when omitted.
    DnsServer,
    /// `NAME:PORT:ADDRESS`, which maps a name to an address for this command.
    Alias,
    /// `HOST` or `HOST:PORT`.
    Endpoint,
    Url,
    /// The name of a scheme, as a separate argument.
    Scheme,
    Port,
    Ports,
    ListenPort,
    Interface,
    DnsName,
    AwkProgram,
    /// Text that a lab host executes.
    Remote(RemoteLanguage),
    /// One of the profile's own `[types]`. All are resolved when the profile is loaded.
    Named(String),
}

impl TryFrom<String> for Kind {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        const NAMES: &str = "text int number ping-count oneof match read write unlink wordlist host hosts \
                             dns-name dns-server alias endpoint url scheme port ports listen-port interface awk-program remote";
        fn parse_range<T: std::str::FromStr>(text: &str) -> Result<RangeInclusive<T>, String> {
            let parsed =
                text.split_once('-').and_then(|(low, high)| Some(low.parse().ok()?..=high.parse().ok()?));
            parsed.ok_or_else(|| format!("{text:?} is not a range such as 1-100"))
        }
        Ok(match text.split_once(':').unwrap_or((&text, "")) {
            ("text", "") => Self::Text,
            ("int", "") => Self::Int(0..=u64::MAX),
            ("int", range) => Self::Int(parse_range(range)?),
            ("number", range) => Self::Number(parse_range(range)?),
            ("ping-count", "") => Self::PingCount,
            ("oneof", choices) => Self::OneOf(choices.to_owned()),
            ("match", pattern) => Self::Match(pattern.to_owned()),
            ("read", "") => Self::Read,
            ("write", "") => Self::Write,
            ("unlink", "") => Self::Unlink,
            ("listen-port", "") => Self::ListenPort,
            ("wordlist", "") => Self::Wordlist,
            ("host", "") => Self::Host,
            ("hosts", "") => Self::Hosts,
            ("port", "") => Self::Port,
            ("dns-name", "") => Self::DnsName,
            (name, "") if name.starts_with('$') => Self::Named(name[1..].to_owned()),
            ("dns-server", "") => Self::DnsServer,
            ("alias", "") => Self::Alias,
            ("scheme", "") => Self::Scheme,
            ("awk-program", "") => Self::AwkProgram,
            ("remote", language) => Self::Remote(RemoteLanguage::parse(language)?),
            ("endpoint", "") => Self::Endpoint,
            ("url", "") => Self::Url,
            ("ports", "") => Self::Ports,
            ("interface", "") => Self::Interface,
            (name, _) => {
                return Err(format!(
                    "unknown type {text:?}{}",
                    spelling::format_suggestion(name, NAMES.split(' '))
                ));
            }
        })
    }
}

/// A kind, and the syntax around it in an argument.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct TypeRule {
    #[serde(rename = "type")]
    pub kind: Option<Kind>,
    /// Alternatives to `type`: the first that matches is used.
    pub any: Vec<Type>,
    /// A pattern that must match within the argument for it to be of this type.
    pub only: String,
    /// For a URL: it may contain `USER:PASSWORD@`.
    pub login: bool,
    /// A pattern for what must come before the value, such as `@`.
    pub prefix: String,
    /// A pattern for what may follow the value, such as `:FUZZ`.
    pub suffix: String,
    /// The argument is a list with this separator.
    pub separator: Option<char>,
    /// Characters that are special to the tool, and so may not be in the value.
    pub without: String,
    /// A pattern that must not match the value, nor any address, port or file that it resolves to.
    pub unless: String,
    /// A pattern that must not match the literal value; what it resolves to is not tested.
    pub unless_typed: String,
    /// A matching value can change a lab host.
    pub changes_lab: bool,
    /// For an operand: whether a grant must match it exactly.
    pub fixed: Option<bool>,
    /// The replacement that the tool receives for a matching value.
    pub becomes: Option<String>,
    /// For ports that the tool uses in addition to its main ones, such as those of a discovery probe.
    pub protocol: Option<Protocol>,
    /// Suffixes that the tool appends to an output file name.
    pub adds: Vec<String>,
    /// A description of the expected value, for the error message.
    pub hint: String,
    /// For an operand: `?`, `*` or `+`. For an option's value: `?`.
    pub repeat: Option<char>,
}

impl TypeRule {
    /// Replaces each named type with its definition in `types`.
    pub fn resolve(&mut self, types: &BTreeMap<String, Type>, depth: usize) -> anyhow::Result<()> {
        const MAX_DEPTH: usize = 8;
        if let Some(Kind::Named(name)) = &self.kind {
            anyhow::ensure!(depth < MAX_DEPTH, "types: {name} is defined by itself");
            let hint = || spelling::format_suggestion(name, types.keys().map(String::as_str));
            let named =
                types.get(name).ok_or_else(|| anyhow::anyhow!("types: there is no {name}{}", hint()))?;
            (self.kind, self.fixed, self.any) = (None, self.fixed.or(named.0.fixed), vec![named.clone()]);
            return self.any[0].0.resolve(types, depth + 1);
        }
        self.any.iter_mut().try_for_each(|choice| choice.0.resolve(types, depth))
    }

    pub fn takes_globs(&self) -> bool {
        match self.kind {
            Some(Kind::Read | Kind::Unlink) => true,
            Some(Kind::Write) => matches!(self.repeat, Some('*' | '+')),
            Some(_) => false,
            None => self.any.iter().any(|choice| choice.0.takes_globs()),
        }
    }

    /// Whether a `prefix` or a `oneof` choice of this type contains a literal `@`.
    pub fn expects_at_sign(&self) -> bool {
        self.prefix.contains('@')
            || matches!(&self.kind, Some(Kind::OneOf(choices)) if choices.contains('@'))
            || self.any.iter().any(|choice| choice.0.expects_at_sign())
    }

    /// Whether the argument can only select a target or a file, and never the operation performed on it.
    pub fn is_location_only(&self) -> bool {
        let is_location = match &self.kind {
            Some(
                Kind::Text
                | Kind::OneOf(_)
                | Kind::Match(_)
                | Kind::Scheme
                | Kind::AwkProgram
                | Kind::Remote(_),
            ) => false,
            Some(_) => true,
            None => self.any.iter().all(|choice| choice.0.is_location_only()),
        };
        is_location && self.prefix.is_empty() && self.suffix.is_empty()
    }
}

/// Written as a string, or as a table of [`TypeRule`]'s fields.
#[derive(Clone, Debug)]
pub(super) struct Type(pub TypeRule);

/// An option's values: one type, or a list for an option that takes several words.
#[derive(Debug)]
pub(super) struct Types(pub Vec<Type>);

/// A positional argument. As a string it may end in `?`, `*` or `+`, except after `match:`.
#[derive(Debug)]
pub(super) struct Operand(pub Type);

impl Operand {
    pub fn is_required(&self) -> bool {
        matches!(self.0.0.repeat, None | Some('+'))
    }

    pub fn repeats(&self) -> bool {
        matches!(self.0.0.repeat, Some('*' | '+'))
    }
}

/// Deserialises the string, table and list forms. serde's untagged enums would hide which part is invalid.
struct TypeVisitor {
    operand: bool,
}

impl<'de> de::Visitor<'de> for TypeVisitor {
    type Value = Vec<Type>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(r#"a type such as "text", or a table such as { type = "read", prefix = "@" }"#)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        let repeat =
            text.chars().last().filter(|c| "?*+".contains(*c) && self.operand && !text.starts_with("match:"));
        let kind = Kind::try_from(text[..text.len() - usize::from(repeat.is_some())].to_owned())
            .map_err(E::custom)?;
        Ok(vec![Type(TypeRule { kind: Some(kind), repeat, ..TypeRule::default() })])
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
        let rule = TypeRule::deserialize(MapAccessDeserializer::new(table))?;
        if rule.kind.is_some() != rule.any.is_empty() {
            return Err(de::Error::custom("give either `type` or `any`"));
        }
        if rule.repeat.is_some_and(|c| c != '?' && !(self.operand && "*+".contains(c))) {
            return Err(de::Error::custom("`repeat` is ?, or in `args` also * or +"));
        }
        Ok(vec![Type(rule)])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list))
    }
}

fn deserialize_single_type<'de, D: Deserializer<'de>>(input: D, operand: bool) -> Result<Type, D::Error> {
    let types = input.deserialize_any(TypeVisitor { operand })?;
    let [only] =
        <[Type; 1]>::try_from(types).map_err(|_| de::Error::custom("expected one type here, not a list"))?;
    Ok(only)
}

impl<'de> Deserialize<'de> for Type {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        deserialize_single_type(input, false)
    }
}

impl<'de> Deserialize<'de> for Operand {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        deserialize_single_type(input, true).map(Self)
    }
}

impl<'de> Deserialize<'de> for Types {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(TypeVisitor { operand: false }).map(Self)
    }
}
