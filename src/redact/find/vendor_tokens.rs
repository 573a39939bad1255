//! Secrets known by their look: providers' keys, JWTs and Kerberos tickets.

use super::text::{byte, byte_before, follows, has, run_end, run_start, starts_word};
use super::words::WordSet;
use super::{Found, Rule};

pub const TRIGGERS: [&str; 9] = [
    "skD?,rk_L",
    "ghL_",
    "gith,glpa,glrt,gocs",
    "eyj?",
    "akia,asia,aiza",
    "xoxL,xapp",
    "npm_,dop_,doiF,doiL",
    "hf_?,sg.?",
    "hvs.,whse,hook,ya29,pypi",
];

/// A prefix, the fewest bytes that must follow it, and the rule.
const SHAPES: [(&str, usize, Rule); 35] = [
    ("sk-", 8, Rule::ApiKey),
    ("sk_live_", 8, Rule::ApiKey),
    ("sk_test_", 8, Rule::ApiKey),
    ("rk_live_", 8, Rule::ApiKey),
    ("rk_test_", 8, Rule::ApiKey),
    ("whsec_", 16, Rule::ApiKey),
    ("ghp_", 10, Rule::VcsToken),
    ("gho_", 10, Rule::VcsToken),
    ("ghu_", 10, Rule::VcsToken),
    ("ghs_", 10, Rule::VcsToken),
    ("ghr_", 10, Rule::VcsToken),
    ("github_pat_", 10, Rule::VcsToken),
    ("glpat-", 10, Rule::VcsToken),
    ("glrt-", 10, Rule::VcsToken),
    ("eyJ", 6, Rule::Jwt),
    // A Kerberos ticket in base64, as Rubeus prints it.
    ("doI", 60, Rule::Secret),
    ("AKIA", 16, Rule::ApiKey),
    ("ASIA", 16, Rule::ApiKey),
    ("AIza", 30, Rule::ApiKey),
    ("ya29.", 20, Rule::ApiKey),
    ("GOCSPX-", 20, Rule::ApiKey),
    ("xoxb-", 10, Rule::ApiKey),
    ("xoxp-", 10, Rule::ApiKey),
    ("xoxa-", 10, Rule::ApiKey),
    ("xoxr-", 10, Rule::ApiKey),
    ("xoxs-", 10, Rule::ApiKey),
    ("xapp-", 10, Rule::ApiKey),
    ("npm_", 30, Rule::ApiKey),
    ("pypi-", 40, Rule::ApiKey),
    ("hf_", 30, Rule::ApiKey),
    ("SG.", 40, Rule::ApiKey),
    ("dop_v1_", 30, Rule::ApiKey),
    ("hvs.", 20, Rule::ApiKey),
    ("hooks.slack.com/services/", 20, Rule::ApiKey),
    ("hooks.slack.com/workflows/", 20, Rule::ApiKey),
];
/// SSH's names for hardware keys start like one provider's API keys.
const KEY_TYPES: [&str; 2] = ["sk-ssh-ed25519", "sk-ecdsa-sha2-"];

pub fn find(line: &[u8], at: usize, found: &mut Found) -> usize {
    if !starts_word(line, at) {
        return at;
    }
    let Some(&(prefix, least, rule)) =
        SHAPES.iter().find(|(prefix, ..)| line[at..].starts_with(prefix.as_bytes()))
    else {
        return at;
    };
    let has_dots = rule == Rule::Jwt || prefix.ends_with('.') || prefix == "glpat-";
    let is_base64 = prefix == "doI";
    let has_slashes = prefix.ends_with('/') || is_base64;
    let body = at + prefix.len();
    let mut end = run_end(line, body, |byte| match byte {
        b'.' => has_dots,
        b'/' => has_slashes,
        b'+' | b'=' => is_base64,
        _ => byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'),
    });
    let is_token = rule != Rule::Jwt || line[body..end].contains(&b'.');
    let resume_at = end;
    while end > body && line[end - 1] == b'.' {
        end -= 1;
    }
    // `sk-learn-examples` and `npm_config_fetch_retry_maxtimeout_ms` are identifiers.
    let is_identifier = line[body..end].iter().all(|byte| byte.is_ascii_lowercase() || b"_-".contains(byte))
        && line[body..end].iter().any(|byte| b"_-".contains(byte));
    if end - body >= least && is_token && !is_identifier && !KEY_TYPES.iter().any(|name| has(line, at, name))
    {
        found.text(rule, at..end);
    }
    resume_at
}

/// The shortest random part of an unlisted vendor's token.
const MIN_RANDOM_BYTES: usize = 20;
const MAX_PREFIX_BYTES: usize = 24;
/// Prefixes of digests and of object identifiers, which look like tokens and grant nothing.
static IDENTIFIER_PREFIXES: WordSet = WordSet::new(
    "sha sha1 sha224 sha256 sha384 sha512 md5 blake2 hash digest checksum etag diff commit rev build chunk bundle cache \
     tmp temp file img image nonce boundary id uid uuid guid req request trace span msg message evt event txn \
     order ord inv invoice cus customer user usr acct org proj job run task thread call toolu chatcmpl resp \
     ch pi pm price prod sub pk pub",
);
/// A hexadecimal string is a token only after a prefix that ends in one of these.
const HEX_TOKEN_PREFIXES: [&str; 9] = ["key", "token", "tok", "pat", "secret", "live", "api", "sk", "auth"];

/// A short prefix and a long random string: `acme_live_Zk81mQp0...`. `at` is the letter before a separator.
pub fn find_unlisted(line: &[u8], at: usize, found: &mut Found) -> usize {
    let is_token_byte = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    if !is_token_byte(byte(line, at + 1 + MIN_RANDOM_BYTES)) {
        return at;
    }
    let end = run_end(line, at, is_token_byte);
    let mut start = run_start(line, at, is_token_byte);
    start = (start..at)
        .take(6)
        .find(|&index| {
            starts_word(line, index) && line[index].is_ascii_alphabetic() && byte_before(line, index) != b'\\'
        })
        .unwrap_or(start);
    // Base64 and a function's name go on with one of these, and a file's name with an extension.
    let is_part_of_other = matches!(byte(line, end), b'+' | b'=' | b'(')
        || byte(line, end) == b'.' && byte(line, end + 1).is_ascii_alphanumeric()
        || matches!(byte_before(line, start), b'+' | b'.');
    if end - at <= MIN_RANDOM_BYTES || is_part_of_other {
        return end;
    }
    let token = &line[start..end];
    let mut prefix_end = 0;
    for word in token.split(|byte| matches!(byte, b'_' | b'-')) {
        let letter_count = run_end(word, 0, |byte| byte.is_ascii_alphabetic());
        let is_one_case = word.iter().all(|byte| !byte.is_ascii_uppercase())
            || word.iter().all(|byte| !byte.is_ascii_lowercase());
        prefix_end += word.len() + 1;
        let is_prefix = letter_count > 0
            && word.len() - letter_count <= 2
            && is_one_case
            && prefix_end <= MAX_PREFIX_BYTES;
        let Some(body) = token.get(prefix_end..).filter(|_| is_prefix && !IDENTIFIER_PREFIXES.contains(word))
        else {
            break;
        };
        if is_random(body, word) {
            found.text(Rule::ApiKey, start..end);
            break;
        }
    }
    end
}

/// Random text changes between digits and the two letter cases far more often than an identifier does.
fn is_random(body: &[u8], prefix: &[u8]) -> bool {
    let count = |is_of_class: fn(&u8) -> bool| body.iter().filter(|byte| is_of_class(byte)).count();
    let (lower, upper, digits) =
        (count(u8::is_ascii_lowercase), count(u8::is_ascii_uppercase), count(u8::is_ascii_digit));
    let get_class = |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let changes = body.windows(2).filter(|pair| get_class(pair[0]) != get_class(pair[1])).count();
    let (length, separators) = (body.len(), body.len() - lower - upper - digits);
    let first_word = &body[..run_end(body, 0, |byte| byte.is_ascii_alphanumeric())];
    if length < MIN_RANDOM_BYTES || separators * 10 > length || IDENTIFIER_PREFIXES.contains(first_word) {
        false
    } else if body.iter().take(32).all(u8::is_ascii_hexdigit) {
        length >= 32 && HEX_TOKEN_PREFIXES.iter().any(|end| follows(prefix, prefix.len(), end))
    } else if lower > 0 && upper > 0 {
        (upper + digits) * 100 >= length * 33 && changes * 100 >= length * if digits > 0 { 35 } else { 50 }
    } else {
        // A ULID has 26 characters.
        length > 26 && separators == 0 && digits >= 3 && changes * 100 >= length * 20
    }
}
