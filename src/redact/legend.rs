//! Tells a model, once for each name, what kind of value the name stands for.

use std::net::IpAddr;

use indexmap::IndexMap;

use super::find::Scanner;
use super::table::{Kind, Mark};
use super::{Redacted, Redactor, Rule, names};

const HEADING: &str = "New names: ";
/// More names than this with one description share an entry.
const MAX_SEPARATE_ENTRIES: usize = 4;
const HASH_SCHEMES: [(&str, &str); 12] = [
    ("$1$", "md5crypt hash"),
    ("$2", "bcrypt hash"),
    ("$5$", "sha256crypt hash"),
    ("$6$", "sha512crypt hash"),
    ("$y$", "yescrypt hash"),
    ("$apr1$", "Apache MD5 hash"),
    ("$argon2", "Argon2 hash"),
    ("$P$", "phpass hash"),
    ("$krb5tgs$", "Kerberos TGS-REP hash"),
    ("$krb5asrep$", "Kerberos AS-REP hash"),
    ("$DCC2$", "DCC2 hash"),
    ("*", "MySQL hash"),
];

/// A name's number, and the length of its value in characters if it is a secret.
type Member = (usize, Option<usize>);

impl Redactor {
    /// One line that describes the names in `texts` that no earlier legend described. Call it with the text
    /// that is really sent, after paging. Names that do not fit into `max_bytes` wait for their next occurrence.
    pub fn describe_new_names(&mut self, texts: &[&Redacted], max_bytes: usize) -> Option<Redacted> {
        let mut groups = IndexMap::<(Kind, &'static str), Vec<Member>>::new();
        let mut scanner = Scanner::default();
        for (kind, number) in texts.iter().flat_map(|text| names::list_numbers(text.as_str())) {
            let Some(value) = self.pseudonyms.value(kind, number).filter(|_| self.hides_values()) else {
                continue;
            };
            if self.described_names.insert((kind, number)) {
                let length = (kind == Kind::Secret).then(|| value.chars().count());
                groups
                    .entry((kind, self.describe_value(kind, value, &mut scanner)))
                    .or_default()
                    .push((number, length));
            }
        }
        let mut legend = String::new();
        for ((kind, description), members) in &mut groups {
            members.sort_unstable();
            let shares_entry = members.len() > MAX_SEPARATE_ENTRIES || *kind != Kind::Secret;
            for members in members.chunks(if shares_entry { members.len() } else { 1 }) {
                let entry = format_entry(*kind, description, members);
                if HEADING.len() + legend.len() + entry.len() + "; .".len() <= max_bytes {
                    legend.extend([if legend.is_empty() { "" } else { "; " }, &entry]);
                } else {
                    members.iter().for_each(|(number, _)| _ = self.described_names.remove(&(*kind, *number)));
                }
            }
        }
        // The entries hold only fixed words and numbers.
        (!legend.is_empty()).then(|| Redacted(format!("{HEADING}{legend}.")))
    }

    fn describe_value(&self, kind: Kind, value: &str, scanner: &mut Scanner) -> &'static str {
        match (kind, value.parse::<IpAddr>()) {
            (Kind::Ip, Ok(address)) => match (address.is_ipv4(), self.lab().contains(address)) {
                (true, true) => "IPv4 address in scope",
                (true, false) => "IPv4 address outside the scope",
                (false, true) => "IPv6 address in scope",
                (false, false) => "IPv6 address outside the scope",
            },
            (Kind::Ip, _) => "IP address",
            (Kind::User, _) => "account name",
            (Kind::Email, _) => "e-mail address",
            (Kind::Mac, _) => "MAC address",
            (Kind::Secret, _) => self.describe_secret(value, scanner),
        }
    }

    fn describe_secret(&self, value: &str, scanner: &mut Scanner) -> &'static str {
        scanner.context = Default::default();
        let rule =
            scanner.scan(value.as_bytes()).first().filter(|span| span.start == 0).map(|span| span.rule);
        let is_hex = value.bytes().all(|byte| byte.is_ascii_hexdigit());
        let scheme = || HASH_SCHEMES.iter().find(|(prefix, _)| value.starts_with(prefix));
        match (rule, value.len()) {
            (Some(Rule::Jwt), _) => "JWT",
            (Some(Rule::ApiKey | Rule::VcsToken), _) => "API token",
            (Some(Rule::PrivateKey), _) => "line of a private key",
            (Some(Rule::PasswordHash), _) => scheme().map_or("password hash", |(_, description)| description),
            (_, 32) if is_hex => "hex string like an MD5 or NT hash",
            (_, 40) if is_hex => "hex string like a SHA-1 hash",
            (_, 64) if is_hex => "hex string like a SHA-256 hash",
            (_, 128) if is_hex => "hex string like a SHA-512 hash",
            _ if self.pseudonyms.has_mark(Mark::Password, value) => "password",
            _ if self.pseudonyms.has_mark(Mark::Token, value) => "token or key",
            _ => "possible secret",
        }
    }
}

/// `SECRET_1 to SECRET_40, SECRET_44 = password, 6 to 12 characters`
fn format_entry(kind: Kind, description: &str, members: &[Member]) -> String {
    let word = kind.word();
    let format_run = |run: &[Member]| match run {
        [(first, _), .., (last, _)] => format!("{word}_{first} to {word}_{last}"),
        _ => format!("{word}_{}", run[0].0),
    };
    let runs: Vec<_> = members.chunk_by(|left, right| left.0 + 1 == right.0).map(format_run).collect();
    let lengths = || members.iter().filter_map(|(_, length)| *length);
    let length = match lengths().min().zip(lengths().max()) {
        Some((min, max)) if min == max => format!(", {min} characters"),
        Some((min, max)) => format!(", {min} to {max} characters"),
        None => String::new(),
    };
    format!("{} = {description}{length}", runs.join(", "))
}
