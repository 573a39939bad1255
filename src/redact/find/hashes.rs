//! Password hashes and Kerberos material, as account files, Impacket, Responder, john and hashcat write them.

use super::text::{
    byte, byte_before, ends_word, follows, has, is_blank, is_one_of, run_end, run_start, starts_word, within,
};
use super::{Found, Rule};

/// The schemes of crypt(5) and of web applications, whose digests are not in hex.
const CRYPT_SCHEMES: &str = "y gy p h s apr1 md5 sha1 argon2i argon2d argon2id scrypt pbkdf2 pbkdf2-sha256 \
    pbkdf2-sha512 bcrypt-sha256 wp";
/// Django, Werkzeug and PostgreSQL write the scheme before the first `$`.
const LEADING_SCHEMES: [&str; 8] =
    ["pbkdf2_", "pbkdf2:", "scrypt", "bcrypt", "argon2", "SCRAM-SHA-", "sha1$", "md5$"];
/// What stands before a key in hex, in secretsdump's and mimikatz's output.
const KEY_LABELS: [&str; 19] = [
    "ntlm",
    "nt hash",
    "lm hash",
    "nthash",
    "lmhash",
    "nt_hash",
    "* lm",
    "* sha1",
    "* dpapi",
    "-hashes",
    "-sha1-96",
    "des-cbc-md5",
    "des-cbc-crc",
    "rc4_hmac",
    "rc4-hmac",
    "_hmac",
    "userkey",
    "nl$km",
    "hash.target......",
];
/// Before a colon and hex digits, these name a checksum or an object rather than an account.
const CHECKSUMS: &str = "md5 sha sha1 sha224 sha256 sha384 sha512 hash digest checksum commit id uuid guid etag \
    serial fingerprint nonce btih";
const SHORTEST_DIGEST: usize = 20;
const MAX_NAME: usize = 64;

fn is_in_digest(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"./+=".contains(&byte)
}

fn hex_end(line: &[u8], from: usize) -> usize {
    run_end(line, from, |byte| byte.is_ascii_hexdigit())
}

/// `$6$salt$digest`, `$krb5tgs$23$*...`, `$DCC2$10240#user#digest`, `pbkdf2_sha256$600000$salt$digest`
pub fn after_scheme(line: &[u8], at: usize, found: &mut Found) -> usize {
    let is_in_scheme = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    let scheme_end = run_end(within(line, at, 24), at + 1, is_in_scheme);
    let scheme = &line[at + 1..scheme_end];
    let reach = at.saturating_sub(32);
    let word_start = reach + run_start(&line[reach..], at - reach, |byte| is_in_scheme(byte) || byte == b':');
    let leading = (word_start..at).find(|&start| LEADING_SCHEMES.iter().any(|it| has(line, start, it)));
    if leading.is_none() && (byte(line, scheme_end) != b'$' || scheme.is_empty()) {
        return at;
    }
    if leading.is_some()
        || scheme[0].is_ascii_digit() && scheme.len() <= 2 && scheme != b"7z"
        || is_one_of(scheme, CRYPT_SCHEMES)
    {
        let has_colons = leading.is_some_and(|start| has(line, start, "SCRAM"));
        let end =
            run_end(line, at, |it| is_in_digest(it) || b"$,-_".contains(&it) || (has_colons && it == b':'));
        // Generated JavaScript has names such as `_blocks$0$attributes`.
        let is_identifier = leading.is_none() && found.context.source.is_source() && !starts_word(line, at);
        if end - run_start(line, end, |byte| byte != b'$') >= SHORTEST_DIGEST && !is_identifier {
            found.text(Rule::PasswordHash, leading.unwrap_or(at)..end);
            cracked(line, end, found);
        }
        return end;
    }
    // john's and hashcat's own formats are too many to list, but each has a long run of hex digits.
    let word_end = run_end(line, at, |byte| !ends_word(byte) && !b"\"'<".contains(&byte));
    let (mut digest_end, mut from) = (None, scheme_end);
    while from < word_end {
        let end = hex_end(line, from);
        digest_end = (end - from >= 32).then_some(end).or(digest_end);
        from = end + 1;
    }
    if let Some(digest_end) = digest_end {
        let end = run_end(&line[..word_end], digest_end, |byte| byte != b':');
        found.text(Rule::PasswordHash, at..end);
        cracked(line, end, found);
    }
    word_end
}

/// hashcat and john's pot file put the password after its hash; an account file has more fields there.
pub fn cracked(line: &[u8], hash_end: usize, found: &mut Found) {
    let Some([b':', rest @ ..]) = within(line, hash_end, 256).get(hash_end..) else { return };
    let is_age = matches!(rest, [b'1' | b'2', _, _, _, _]) && rest.iter().all(u8::is_ascii_digit);
    let first_field = run_end(rest, 0, |byte| byte.is_ascii_digit());
    if hash_end + 1 + rest.len() == line.len()
        && !is_age
        && byte(rest, first_field) != b':'
        && !is_blank(byte(rest, 0))
    {
        found.password(line, hash_end + 1..line.trim_ascii_end().len());
    }
}

/// Hex digits after a colon, or after MySQL's asterisk.
pub fn in_hex(line: &[u8], at: usize, found: &mut Found) -> usize {
    let mut start = run_end(line, at + 1, is_blank);
    start += if has(line, start, "0x") { 2 } else { 0 };
    let end = hex_end(line, start);
    let length = end - start;
    if length < 16 || byte(line, end).is_ascii_alphanumeric() {
        return end;
    }
    let next_length = if byte(line, end) == b':' { hex_end(line, end + 1) - end - 1 } else { 0 };
    let label_end = run_start(line, at, is_blank);
    let range = match (line[at], length, next_length) {
        (b'*', 40, _) if start == at + 1 && !line[start..end].iter().any(u8::is_ascii_lowercase) => at..end,
        (b'*', ..) => return end,
        // NetNTLM's challenge and responses.
        (_, 16, 32) | (_, 48, 48) => start..hex_end(line, end + next_length + 2).min(line.len()),
        // The LM and the NT hash get a name each, since tools take the second alone.
        (_, 32, 32) => {
            found.text(Rule::PasswordHash, start..end);
            end + 1..end + 33
        }
        _ if KEY_LABELS.iter().any(|label| follows(line, label_end, label)) => start..end,
        (_, 32, _) if is_lm_hash(line, at) => {
            found.text(Rule::PasswordHash, at - 32..at);
            start..end
        }
        (_, 32, _) if has(line, end, ":::") => start..end,
        (_, 32 | 40 | 64 | 128, _)
            if start == at + 1 && is_account(line, at) && matches!(byte(line, end), b'\n' | b':') =>
        {
            start..end
        }
        _ => return end,
    };
    found.text(Rule::PasswordHash, range.clone());
    cracked(line, range.end, found);
    range.end
}

/// Whether an LM hash ends at `at`, as in `-hashes LM:NT`.
fn is_lm_hash(line: &[u8], at: usize) -> bool {
    at >= 32
        && line[at - 32..at].iter().all(u8::is_ascii_hexdigit)
        && !byte_before(line, at - 32).is_ascii_alphanumeric()
}

/// Whether the line starts with an account's name, which ends at `end`.
pub fn is_account(line: &[u8], end: usize) -> bool {
    let name = &line[..end];
    (1..=MAX_NAME).contains(&end)
        && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || b"._-@\\$".contains(&byte))
        && !is_one_of(name, CHECKSUMS)
}
