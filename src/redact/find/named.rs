//! Secrets known by their name: `DB_PASSWORD=x`, `"token": "x"`, `--api-key x`, `Cookie: x`.

use std::ops::Range;

use super::classify::classify;
use super::text::{
    byte, byte_before, follows, has, is_blank, is_one_of, run_end, run_start, starts_word, within,
};
use super::value_shapes::is_generated;
use super::values::{Given, value_of};
use super::{Found, Rule, Value, json, replies, tables};

pub const TRIGGERS: [&str; 10] =
    ["pass", "pwd?,psk?,pwB?", "secr", "toke", "key?", "auth", "cook", "cred", "sess", "sig?"];

const MAX_NAME: usize = 64;
/// How much of the text after a name decides whether its value is a secret.
const VALUE_WINDOW_BYTES: usize = 320;
/// A keyword this near the start of a line may be part of a directive, such as `requirepass`.
const FIRST_WORD: usize = 7;
/// A name that ends in one of these describes a secret without holding it: `password_file`.
const ABOUT_A_SECRET: &str = "file path dir url uri endpoint name id type count length len size limit policy \
    authentication auth required enabled expires expiry expiration ttl timeout age days stdin prompt changed \
    reset method format usage used set time date properties complexity history threshold attempts \
    strength hint label field mode status flags";
/// `key` alone is any map's key; after these it is a credential.
const KEY_KINDS: &str = "api access secret private auth app account client license signing encryption master \
    boot machine session shared subscription ssh storage consumer service admin";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Password,
    Token,
    Authorization,
    Cookie,
    /// Common in prose and in other senses (`pass: 3`), so it counts only before `=` or in quotes.
    Weak,
}

/// For a trigger's first letter, the words that it may start. The first that fits decides.
fn keywords(initial: u8) -> &'static [(&'static str, Kind)] {
    use Kind::*;
    match initial.to_ascii_lowercase() {
        b'p' => &[
            ("password", Password),
            ("passwd", Password),
            ("passphrase", Password),
            ("passcode", Password),
            ("pass", Weak),
            ("pwd", Password),
            ("pw", Weak),
            ("psk", Password),
        ],
        b's' => &[
            ("secret", Token),
            ("session_id", Weak),
            ("sessionid", Weak),
            ("sessid", Weak),
            ("signature", Weak),
            ("sig", Weak),
        ],
        b't' => &[("token", Token)],
        b'k' => &[("key", Token)],
        b'a' => &[("authorization", Authorization), ("auth", Weak)],
        b'c' => &[("cookie", Cookie), ("credential", Token)],
        _ => &[],
    }
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

pub fn find(line: &[u8], at: usize, found: &mut Found) -> usize {
    let name_end = run_end(within(line, at, MAX_NAME), at, is_in_name);
    // Most triggers are words in a sentence.
    if byte(line, name_end) == b' '
        && at > FIRST_WORD
        && byte(line, name_end + 2) != b' '
        && byte(line, name_end + 1).is_ascii_alphanumeric()
        && !looks_generated(line, name_end + 1)
        && !has(line, name_end, " hash")
        && !has(line, name_end, " eq ")
    {
        let reach = at.saturating_sub(MAX_NAME);
        if line[reach + run_start(&line[reach..], at - reach, is_in_name)] != b'-' {
            return name_end;
        }
    }
    let Some((kind, name)) = secret_name(line, at, name_end) else {
        tables::detect_header(line, found);
        return at;
    };
    if is_other_name(line, &name) {
        return at;
    }
    let is_source = found.context.source.is_source();
    // A rejected value is searched for further names, so reading all of each would be quadratic.
    let value_start =
        run_end(line, name.end, |byte| is_blank(byte) || matches!(byte, b'=' | b':' | b'"' | b'\''));
    let window = within(line, value_start, VALUE_WINDOW_BYTES);
    let assignment = match value_of(window, kind, &name) {
        Some(Given::Text(assignment)) => assignment,
        // In source code, such a list is as often a schema or a list of labels.
        Some(Given::Json(start, _))
            if is_source
                && (kind != Kind::Password || line[start] == b'{' || !follows(line, name.end, "s")) =>
        {
            return at;
        }
        Some(Given::Json(start, depth)) => return json::secret_value(line, start, depth, found),
        None => {
            tables::detect_header(line, found);
            replies::detect_key(line, &name, kind == Kind::Password, found);
            return at;
        }
    };
    if let Some(confidence) = classify(window, &assignment, is_source) {
        let value = match (window.len() < line.len()).then(|| value_of(line, kind, &name)).flatten() {
            Some(Given::Text(whole)) => whole.value,
            _ => assignment.value,
        };
        match kind {
            Kind::Authorization => found.shaped(Rule::Header, Value::Credentials, value.clone()),
            Kind::Cookie => found.shaped(Rule::Header, Value::Cookies, value.clone()),
            _ => found.add_secret(Rule::Secret, value.clone(), confidence),
        }
        // In `token: password: x`, the value is itself a name.
        let may_be_name = value.len() <= MAX_NAME
            && (matches!(line[value.clone()], [.., b':' | b'=']) && is_blank(byte(line, value.end))
                || byte(line, value.end + 1) == b':');
        return if may_be_name { at } else { value.end };
    }
    at
}

/// Whether a long word of both letters and digits starts at `at`. After `password` and a blank, as
/// in `.netrc`, only such a word is taken for a value.
pub fn looks_generated(line: &[u8], at: usize) -> bool {
    let word = &line[at..run_end(within(line, at, MAX_NAME), at, is_in_name)];
    word.len() >= 8 && word.iter().any(u8::is_ascii_digit) && word.iter().any(u8::is_ascii_alphabetic)
}

/// The whole name around the keyword at `at`, if it names a secret.
fn secret_name(line: &[u8], at: usize, end: usize) -> Option<(Kind, Range<usize>)> {
    let &(keyword, mut kind) = keywords(line[at]).iter().find(|(keyword, _)| has(line, at, keyword))?;
    let mut tail = &line[at + keyword.len()..end];
    // `max_tokens` counts something; `passwords` and `credentials` hold something.
    if !matches!(keyword, "token" | "pass" | "sig") && tail.eq_ignore_ascii_case(b"s") {
        tail = b"";
    }
    let is_word_end = match (line[at + keyword.len() - 1], tail) {
        (last, [next, ..]) if next.is_ascii_alphabetic() => {
            last.is_ascii_lowercase() && next.is_ascii_uppercase()
        }
        _ => true,
    };
    if !is_word_end
        || (!tail.is_empty() && (kind == Kind::Weak || is_one_of(last_word(tail), ABOUT_A_SECRET)))
    {
        return None;
    }
    let reach = at.saturating_sub(MAX_NAME);
    let start = reach + run_start(&line[reach..], at - reach, is_in_name);
    let head = &line[start..at];
    let is_in_query = matches!(byte_before(line, start), b'?' | b'&');
    let is_variable = head.ends_with(b"_") && line[at].is_ascii_uppercase();
    match keyword {
        "key" => {
            let head_end = run_start(line, at, |byte| matches!(byte, b'_' | b'-' | b'.' | b' '));
            let is_credential = KEY_KINDS.split(' ').any(|word| follows(line, head_end, word));
            let is_public = follows(line, head_end, "public") || follows(line, head_end, "pub");
            (is_credential || (tail.is_empty() && !is_public && (is_variable || is_in_query))).then_some(())?
        }
        "sig" | "signature" => is_in_query.then_some(())?,
        "pass" | "pw" | "auth" => {
            let is_hump = line[at].is_ascii_uppercase() && byte_before(line, at).is_ascii_lowercase();
            let is_known =
                ["db", "ssh", "smb", "user", "admin", "require", "master", "root", "bind", "store", "key"]
                    .iter()
                    .any(|word| follows(line, at, word));
            (starts_word(line, at) || is_hump || is_known).then_some(())?;
            if !head.is_empty() && (keyword != "auth" || follows(line, at, "master")) {
                kind = Kind::Password;
            }
        }
        _ => {}
    }
    Some((kind, start..end))
}

/// The last word of `snake_case`, `kebab-case` or `camelCase`.
fn last_word(name: &[u8]) -> &[u8] {
    let starts = |at: &usize| {
        !name[at - 1].is_ascii_alphanumeric()
            || (name[at - 1].is_ascii_lowercase() && name[*at].is_ascii_uppercase())
    };
    &name[(1..name.len()).rfind(starts).unwrap_or(0)..]
}

/// `/etc/passwd:`, `pam_unix(passwd:chauthtok)`, and what sudo logs: `NOPASSWD:`, `PWD=/root`
fn is_other_name(line: &[u8], name: &Range<usize>) -> bool {
    match &line[name.clone()] {
        b"passwd" => {
            let is_message = [" files", " compat", " password ", " Authentication "]
                .iter()
                .any(|words| has(line, run_end(line, name.end + 1, is_blank) - 1, words));
            byte(line, name.end) == b':'
                && (is_message || matches!(byte_before(line, name.start), b'/' | b'('))
        }
        // A parser's complaint.
        b"token" => ["unexpected ", "unrecognized "].iter().any(|word| follows(line, name.start, word)),
        // nginx's directives.
        b"proxy_pass" | b"fastcgi_pass" | b"uwsgi_pass" | b"grpc_pass" => {
            byte(line, run_end(line, name.end, is_blank)).is_ascii_alphanumeric()
        }
        b"PWD" | b"OLDPWD" => has(line, name.end, "=/"),
        other => other == b"NOPASSWD",
    }
}

/// `Bearer x`, wherever it stands.
pub fn bearer(line: &[u8], at: usize, found: &mut Found) -> usize {
    if !has(line, at, "bearer ") || follows(line, at, "type=") {
        return at;
    }
    let start = at + "bearer ".len();
    let end = run_end(line, start, |byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte));
    // A short word of letters is prose: "bearer token missing".
    if end - start >= 20
        || is_generated(&line[start..end])
        || (end - start >= 6 && line[start..end].iter().all(u8::is_ascii_digit))
    {
        found.text(Rule::Header, start..end);
    }
    at
}
