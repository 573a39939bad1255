//! Passwords within URLs, and after the short options of well-known programs.

use std::ops::Range;
use std::sync::LazyLock;

use foldhash::HashMap;

use super::credentials::DEFAULT_COMMUNITIES;
use super::text::{
    byte, byte_before, ends_word, follows, has, is_one_of, quoted, run_end, run_start, within,
};
use super::value_shapes::is_generated;
use super::{Confidence, Found, Rule, Value};

/// A user name this long, with no password, is a token.
const TOKEN_LENGTH: usize = 20;
/// No program in `OPTIONS` has a longer name.
const MAX_PROGRAM: usize = 20;

/// `scheme://user:password@host`
pub fn url_password(line: &[u8], at: usize, found: &mut Found) -> usize {
    let Some(slashes) = ["://", ":\\/\\/"].into_iter().find(|slashes| has(line, at, slashes)) else {
        return at;
    };
    let start = at + slashes.len();
    let user_end = run_end(line, start, |byte| !ends_word(byte) && !b":/?#\"[".contains(&byte));
    if !has(line, user_end, ":") {
        let user = line.get(start..user_end).unwrap_or_default();
        if let Some(length) = memchr::memchr(b'@', user)
            .filter(|&length| length >= TOKEN_LENGTH && found.is_literal(&user[..length]))
        {
            found.text(Rule::UrlPassword, start..start + length);
        }
        return at;
    }
    let password = user_end + 1;
    let digits_end = run_end(line, password, |byte| byte.is_ascii_digit());
    if digits_end > password && matches!(byte(line, digits_end), b'/' | b'?' | b'\\') {
        return at;
    }
    let is_in_url = |byte: u8| !ends_word(byte) && byte != b'"';
    let first = run_end(line, password, |byte| is_in_url(byte) && byte != b'@');
    if byte(line, first) != b'@' {
        return first;
    }
    // People leave `/` and `@` in passwords unescaped: the host follows the last `@` before the path.
    let host_end = run_end(line, first, |byte| is_in_url(byte) && !matches!(byte, b'/' | b'?' | b','));
    let end = first + memchr::memrchr(b'@', &line[first..host_end]).unwrap_or(0);
    if is_key_as_user(&line[start..user_end], &line[password..end]) {
        found.text(Rule::UrlPassword, start..user_end);
    } else if found.is_literal(&line[password..end]) {
        found.add_secret(Rule::UrlPassword, password..end, Confidence::Password);
    }
    end
}

/// Many APIs take their key as the user name, with an empty or a dummy password.
fn is_key_as_user(user: &[u8], password: &[u8]) -> bool {
    is_generated(user)
        && (password.is_empty() || user.len() >= 12 && is_one_of(password, "x x-oauth-basic api_token"))
}

/// How an option is given its password.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `-pSECRET` only; a separate word is something else.
    Attached,
    /// `-pSECRET` or `-p SECRET`
    Either,
    /// After the user name and this byte: `-u alice:SECRET`.
    AfterUser(u8),
    /// `-b 'name=SECRET'`; without `=`, it is a file's name.
    Cookies,
    /// An SNMP community, unless it is a default, which is a finding and no secret.
    Community,
    /// The word after this one, unless it is an option: `smbclient //host/share SECRET`.
    NextOperand,
}

const WINDOWS_TOOLS: &str = "crackmapexec cme netexec nxc evil-winrm smbmap enum4linux enum4linux-ng \
    bloodhound-python ldapdomaindump certipy certipy-ad bloodyad rdesktop";
const SAMBA_TOOLS: &str = "smbclient rpcclient smbget smbcacls net winexe pth-winexe samba-tool";
const SNMP_TOOLS: &str = "snmpwalk snmpget snmpset snmpbulkwalk snmpgetnext snmp-check";

#[rustfmt::skip]
const OPTIONS: [(&str, &str, Form); 23] = [
    ("mysql mysqldump mysqladmin mariadb mariadb-dump 7z 7za unrar rar", "-p", Form::Attached),
    ("sshpass hydra medusa mongo mongosh mongodump steghide login", "-p", Form::Either),
    (WINDOWS_TOOLS, "-p", Form::Either),
    (WINDOWS_TOOLS, "-H", Form::Either),
    (WINDOWS_TOOLS, "--hash", Form::Either),
    ("zip unzip ipmitool sqlcmd sqsh gobuster mosquitto_sub mosquitto_pub", "-P", Form::Either),
    ("redis-cli", "-a", Form::Either),
    ("ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami ldappasswd", "-w", Form::Either),
    ("curl dirb whatweb", "-u", Form::AfterUser(b':')),
    ("curl whatweb", "--user", Form::AfterUser(b':')),
    ("curl", "-U", Form::AfterUser(b':')),
    ("curl", "--proxy-user", Form::AfterUser(b':')),
    ("smbclient", "//", Form::NextOperand),
    ("lftp", "-u", Form::AfterUser(b',')),
    (SAMBA_TOOLS, "-U", Form::AfterUser(b'%')),
    (SAMBA_TOOLS, "--user", Form::AfterUser(b'%')),
    ("curl ffuf wfuzz feroxbuster", "-b", Form::Cookies),
    ("gobuster dirb whatweb", "-c", Form::Cookies),
    (SNMP_TOOLS, "-c", Form::Community),
    (SNMP_TOOLS, "-A", Form::Either),
    (SNMP_TOOLS, "-X", Form::Either),
    ("xfreerdp xfreerdp3", "/p:", Form::Attached),
    ("xfreerdp xfreerdp3", "/pth:", Form::Attached),
];

/// For each program's name in lower case, one bit for each of its rows in `OPTIONS`.
static ROWS: LazyLock<HashMap<&[u8], u32>> = LazyLock::new(|| {
    let mut rows = HashMap::default();
    for (row, (programs, ..)) in OPTIONS.iter().enumerate() {
        for program in programs.split(' ') {
            *rows.entry(program.as_bytes()).or_default() |= 1 << row;
        }
    }
    rows
});

/// The word at or after `from`, and where it ends. In a JSON list and in an audit record
/// (`a1="-p"`), each argument has quotes of its own, which are left out.
fn next_word(line: &[u8], from: usize) -> (Range<usize>, usize) {
    let start = run_end(line, from, |byte| ends_word(byte) || byte == b',');
    let digits_end = run_end(line, start + 1, |byte| byte.is_ascii_digit());
    let is_audited = byte(line, start) == b'a' && digits_end > start + 1 && byte(line, digits_end) == b'=';
    let is_listed =
        matches!(byte_before(line, run_start(line, start.min(line.len()), ends_word)), b',' | b'[');
    let inside =
        (is_audited || is_listed).then(|| quoted(line, if is_audited { digits_end + 1 } else { start }));
    if let Some(Some(inside)) = inside {
        return (inside.clone(), inside.end + 1);
    }
    let opens_list = |at: usize| line[at] == b'"' && at > start && line[at - 1] == b'[';
    let end = (start..line.len()).find(|&at| ends_word(line[at]) || opens_list(at)).unwrap_or(line.len());
    (start.min(end)..end, end)
}

/// A command that the previous line continued with a backslash.
#[derive(Clone, Copy, Default)]
pub struct Continuation {
    /// One bit for each row of `OPTIONS` whose program the command has named.
    rows: u32,
    /// The row of an option whose value has not been read yet.
    pending_row: Option<u8>,
}

fn get_rows(word: &[u8]) -> u32 {
    let word = word.strip_suffix(b"\"").unwrap_or(word);
    let program = word.rsplit(|byte| b"/=\"'(`".contains(byte)).next().unwrap_or_default();
    let mut buffer = [0; MAX_PROGRAM];
    let Some(name) = buffer.get_mut(..program.len()) else { return 0 };
    name.copy_from_slice(program);
    name.make_ascii_lowercase();
    ROWS.get(&*name).copied().unwrap_or(0)
}

/// Whether the first word of `line` is a program that takes a password on its command line.
pub fn starts_with_login_tool(line: &[u8]) -> bool {
    let line = within(line, 0, 2 * MAX_PROGRAM);
    get_rows(&line[..run_end(line, 0, |byte| !ends_word(byte))]) != 0
}

/// The length of `option` at the start of `word`, including flags that are clustered before it: `-su`.
fn match_option(word: &[u8], (programs, option, _): (&str, &str, Form)) -> Option<usize> {
    const CURL_FLAGS: &[u8] = b"sSkLvifIgGNOJlq46#";
    match (option.as_bytes(), word) {
        ([b'-', letter], [b'-', flags @ ..]) if programs.starts_with("curl") => {
            let index = run_end(flags, 0, |flag| CURL_FLAGS.contains(&flag));
            (byte(flags, index) == *letter).then_some(index + 2)
        }
        ([b'-', b'-', ..], _) => match word.strip_prefix(option.as_bytes())? {
            [b'=', ..] => Some(option.len() + 1),
            rest => rest.is_empty().then_some(option.len()),
        },
        _ => word.starts_with(option.as_bytes()).then_some(option.len()),
    }
}

/// Carries a command's state over a backslash at the end of a line.
#[inline]
pub fn follow_continuation(line: &[u8], found: &mut Found) {
    let is_continued = line.ends_with(b"\\");
    if is_continued || found.context.command.rows != 0 {
        let state =
            read_options(&line[..line.len() - usize::from(is_continued)], found.context.command, found);
        found.context.command = if is_continued { state } else { Continuation::default() };
    }
}

pub fn password_options(line: &[u8], _: usize, found: &mut Found) -> usize {
    read_options(line.strip_suffix(b"\\").unwrap_or(line), Continuation::default(), found);
    usize::MAX
}

/// Reads the whole line once, word by word, remembering which programs it has named.
fn read_options(line: &[u8], mut state: Continuation, found: &mut Found) -> Continuation {
    let mut from = 0;
    while from < line.len() {
        let (range, word_end) = next_word(line, from);
        let word = &line[range.clone()];
        from = word_end;
        let find_option = || {
            let mut rows = (0..OPTIONS.len()).filter(|row| state.rows & 1 << row != 0);
            rows.find_map(|row| Some((row, match_option(word, OPTIONS[row])?)))
        };
        let is_operand = word.first().is_some_and(|first| !b"-|;&<>#".contains(first)) && !has(word, 1, ">");
        let pending_row = state
            .pending_row
            .map(usize::from)
            .filter(|&row| OPTIONS[row].2 != Form::NextOperand || is_operand);
        let option =
            pending_row.map(|row| (row, 0)).or_else(|| (state.rows != 0).then(find_option).flatten());
        if word.is_empty() {
            continue;
        }
        state.pending_row = None;
        match option {
            Some((row, length))
                if length > 0
                    && (OPTIONS[row].2 == Form::NextOperand
                        || length == word.len() && OPTIONS[row].2 != Form::Attached) =>
            {
                state.pending_row = Some(row as u8)
            }
            Some((row, length)) => {
                let value = range.start + length..range.end;
                // A word that already lost its quotes is taken as it is.
                let value = quoted(line, value.start).filter(|_| word_end == value.end).unwrap_or(value);
                from = word_end.max(value.end);
                take(line, value, OPTIONS[row].2, found);
                // In `sshpass -p x ssh -p 22`, the second is a port.
                state.rows &= !(1 << row);
            }
            None if matches!(word, b"|" | b";" | b"&&") => state.rows = 0,
            None => state.rows |= get_rows(word),
        }
    }
    state
}

fn take(line: &[u8], value: Range<usize>, form: Form, found: &mut Found) {
    let text = &line[value.clone()];
    match form {
        Form::AfterUser(separator) => match memchr::memchr(separator, text) {
            Some(at) if separator == b':' && is_key_as_user(&text[..at], &text[at + 1..]) => {
                found.text(Rule::Secret, value.start..value.start + at)
            }
            Some(at) => found.password(line, value.start + at + 1..value.end),
            None => {}
        },
        Form::Cookies if text.contains(&b'=') && found.is_literal(text) => {
            found.shaped(Rule::Header, Value::Cookies, value)
        }
        Form::Cookies => {}
        Form::Community if is_one_of(text, DEFAULT_COMMUNITIES) => {}
        // A list of passwords to try is named by its file.
        _ if text.ends_with(b".txt") => {}
        _ => found.password(line, value),
    }
}

/// auditd writes a command that holds blanks in hex. It is masked whole if it holds a secret.
pub fn in_audit_record(line: &[u8], at: usize, found: &mut Found) -> usize {
    let start = at + "cmd=".len();
    let end = run_end(line, start, |byte| byte.is_ascii_hexdigit());
    if (follows(line, start, "proctitle=") || follows(line, start, " cmd="))
        && let Ok(mut command) = hex::decode(&line[start..end])
    {
        for byte in command.iter_mut().filter(|byte| **byte == 0) {
            *byte = b' ';
        }
        let mut inner = Found::default();
        inner.search_all(&command);
        if inner.spans.iter().any(|span| span.rule.is_secret()) {
            found.text(Rule::Secret, start..end);
        }
    }
    end
}
