//! Attacks in the target of a web request, which is decoded as a server would decode it.

use std::borrow::Cow;

use anyhow::Result;
use regex::bytes::Regex;

use super::event::compile_pattern;
use super::table::Sign;

/// Attackers encode twice to pass a filter that decodes once.
const MAX_DECODING_PASSES: usize = 3;

const ATTACKS: &str = r#"(?x)
    # SQL injection
      union (\W|/\*.*?\*/|\d{5})+ ((all|distinct) (\W|/\*.*?\*/)+)? select (\W|/\*.*?\*/)* (null|\d|['"@*]|\w+\s*[,(]|\w+\s+from)
    | ['"\d)] [\s)]* (\b(or|and|xor|having)\b|\|\||&&) [\s(]* (not\s+)? ['"]?\w*['"]? \s* (=|<>|\slike\s) \s* ['"(\d]
    | ['")] \s* (or|and) \s+ (true|false|\d+) \s* (--|\#|$)
    | ['"\d)] \s+ order \s+ by \s+ \d+ \s* (--|\#) | ' [\s)]* (--(\s|$)|\#$)
    | \b (pg_)?sleep \( \d | \b(benchmark|extractvalue|updatexml|load_file) \s* \( | waitfor \s+ delay \s+ ['@]
    | \( \s* case \s+ when \s | \bdbms_\w+\.
    | information_schema\. | sqlite_master | @@version | xp_cmdshell | into \s+ (out|dump)file | \( \s* select \s [^&]* (\b(from|case)\b|\w\()
    | ; \s* (drop\s+(table|database) | delete\s+from | insert\s+into | update\s+\S+\s+set | select\s+\w+\()
    | \[\$(ne|gt|regex|where)\]
    # Cross-site scripting
    | </?script | <(iframe|object|embed)\b | [\s/"'] on(error|load|focus|click|toggle|mouse\w+) \s* = | javascript \s* :
    # Path traversal and file inclusion
    | \.\.;?[/\\]+ \.\. | /etc/(passwd|shadow) | /proc/self/ | \b(win|boot)\.ini | = (php|file|expect|phar|zip|gopher|dict)://
    | = https?://169\.254\.169\.254
    # Command and code injection
    | ([;|`\n]|&&|\$\() \s* (/\w+)* /? (id|whoami|uname|cat|ls|pwd|echo|ping|sleep|wget|curl|nc|sh|bash|python3?|perl|powershell|rm)
      ([\s;|`)$]|&|$)
    | \b(cmd|exec|command) = (id|whoami|uname|cat|ls|wget|curl|nc|bash) (\s|&|$)
    | <\?php | \b(system|shell_exec|passthru|eval|base64_decode) \( | allow_url_include | class\.module\.classloader
    | [{]{2} \s* (\d+\s*\*|config|self|\S*__) | \$\{ (\d+\*|\$\{|[\#(]) | <!entity"#;

/// Syntax that could be an injection of a kind that [`ATTACKS`] lacks.
const CODE_SYNTAX: &str = r#"[<`\x00-\x08\n\r]|[$%#]\{|\$\(|\{\{|\.\.[/\\]|[;|] |'[ )]*([;|#(]|--|(or|and)\b)|=\d*'($|&)|\w\(.*\)|/\*"#;

pub struct PayloadMatcher {
    attacks: Regex,
    code_syntax: Regex,
}

impl PayloadMatcher {
    pub fn new() -> Result<Self> {
        Ok(Self { attacks: compile_pattern(ATTACKS)?, code_syntax: compile_pattern(CODE_SYNTAX)? })
    }

    /// What the path and query in `target` are a sign of, if they are not ordinary.
    pub fn classify(&self, target: &[u8]) -> Option<Sign> {
        let decoded = decode(target);
        if self.attacks.is_match(&decoded) {
            return Some(Sign::WebAttack);
        }
        // Brackets are common in the names of pages and files, so only a query is held to this.
        let query_start = memchr::memchr2(b'?', b';', &decoded)?;
        self.code_syntax.is_match(&decoded[query_start..]).then_some(Sign::Unjudged)
    }
}

/// `text` without percent-encoding, `+` for a space, or the backslash escapes of JSON, nginx and Apache.
pub fn decode(text: &[u8]) -> Cow<'_, [u8]> {
    let mut decoded = Cow::Borrowed(text);
    for _ in 0..MAX_DECODING_PASSES {
        if memchr::memchr3(b'%', b'\\', b'+', &decoded).is_none() {
            break;
        }
        decoded = decode_once(&decoded).into();
    }
    decoded
}

fn decode_once(mut text: &[u8]) -> Vec<u8> {
    let parse_hex = |high: &u8, low: &u8| {
        Some((char::from(*high).to_digit(16)? * 16 + char::from(*low).to_digit(16)?) as u8)
    };
    let mut decoded = Vec::with_capacity(text.len());
    while let Some(index) = memchr::memchr3(b'%', b'\\', b'+', text) {
        decoded.extend_from_slice(&text[..index]);
        let escape = match &text[index..] {
            [b'+', ..] => Some((b' ', 1)),
            [_, b'u', b'0', b'0', high, low, ..] => parse_hex(high, low).zip(Some(6)),
            [b'%', high, low, ..] => parse_hex(high, low).zip(Some(3)),
            [b'\\', b'x', high, low, ..] => parse_hex(high, low).zip(Some(4)),
            [b'\\', escaped @ (b'/' | b'"'), ..] => Some((*escaped, 2)),
            _ => None,
        };
        let (byte, length) = escape.unwrap_or((text[index], 1));
        decoded.push(byte);
        text = &text[index + length..];
    }
    decoded.extend_from_slice(text);
    decoded
}
