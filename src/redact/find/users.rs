//! User names, known by the words around them in login messages.

use memchr::memmem;

use super::text::{
    byte, byte_before, ends_word, follows, has, is_blank, is_one_of, quoted, run_end, starts_word, within,
};
use super::value_shapes::{is_template, is_variable_name, starts_with_expression};
use super::words::is_common_word;
use super::{Confidence, Found, Rule};

pub const TRIGGERS: [&str; 9] =
    ["user", "for ", "name", "acct,add ", "sudo,home", " by ,(to ", " - ?", "] ok,] fa", "uid="];

/// sshd cuts the names that it logs to 100 bytes, each of which it may write as four.
const MAX_NAME: usize = 420;
/// Words that follow "user" in ordinary sentences.
const NOT_A_NAME: &str = "from to is was has not and or in on with by id name input request interaction action \
    activity unknown null none consent approval session data";

type Name = Option<std::ops::Range<usize>>;

/// Reads the name that follows a cue, if the text there is one.
type Reader = fn(&[u8], usize) -> Name;

/// The words that lead up to a name, split where the trigger starts.
struct Cue(&'static str, &'static str, Reader);

/// For each trigger, the first cue that fits decides.
fn cues(trigger: [u8; 2]) -> &'static [Cue] {
    match &trigger {
        b"us" => &[
            Cue("", "user=", value),
            Cue("invalid ", "user ", as_typed),
            Cue("illegal ", "user ", as_typed),
            Cue("authenticating ", "user ", word),
            Cue("for ", "user ", in_sentence),
            Cue("of ", "user ", in_sentence),
            Cue("from ", "user ", in_sentence),
            Cue("as ", "user ", in_sentence),
            Cue("", "user ", quoted_or_refused),
            Cue("", "user\":", value),
            Cue("", "user\\\":", value),
            Cue("", "user':", value),
            Cue("", "username\":", value),
            Cue("", "username\\\":", value),
            Cue("", "username':", value),
            Cue("", "user_name\":", value),
            Cue("", "user.name\":", value),
            Cue("", "username\">", element),
            Cue("", "username'>", element),
            Cue("<", "username>", element),
            Cue("", "user name:", in_field),
            Cue("\\", "users\\", windows_folder),
            Cue("/", "users/", mac_folder),
            Cue("", "username=", value),
            Cue("", "user_name=", value),
            Cue("", "username:", in_field),
            Cue("", "username :", in_field),
            Cue("", "user: name=", value),
            Cue("", "user: ", in_sentence),
        ],
        b"fo" => &[
            Cue("", "for invalid user ", nothing),
            Cue("", "for illegal user ", nothing),
            Cue("failures ", "for ", word),
            Cue("password changed ", "for ", word),
            Cue("su ", "for ", word),
            Cue("password ", "for ", before_source),
            Cue("publickey ", "for ", before_source),
            Cue("none ", "for ", before_source),
            Cue("/pam ", "for ", before_source),
            Cue("interactive ", "for ", before_source),
            Cue("mic ", "for ", before_source),
            Cue("hostbased ", "for ", before_source),
            Cue("exceeded ", "for ", before_source),
            Cue("failure ", "for ", before_source),
            Cue("error ", "for ", before_source),
            Cue("attempt ", "for '", word),
            Cue("succeeded ", "for '", word),
            Cue("' ", "for '", word),
        ],
        b"na" => &[
            Cue("log", "name=", value),
            Cue("group: ", "name=", value),
            Cue("account ", "name:", in_field),
            Cue("account_", "name=", value),
            Cue("account", "name\":", value),
            Cue("\"user\":{\"", "name\":", value),
        ],
        b"ui" => &[Cue("", "uid=", in_quotes)],
        b"ac" => &[Cue("", "acct=", value)],
        b"su" => &[Cue("", "sudo", sudo_caller)],
        b"ho" => &[Cue("/", "home/", home_folder)],
        b" b" => &[Cue("", " by ", before_uid)],
        b"(t" => &[Cue("", "(to ", word)],
        b"ad" => &[Cue("", "add '", before_group)],
        b" -" => &[Cue("", " - ", before_request_time)],
        _ => &[],
    }
}

pub fn find(line: &[u8], at: usize, found: &mut Found) -> usize {
    let trigger = [line[at], line[at + 1]].map(|byte| byte.to_ascii_lowercase());
    if trigger == *b"] " {
        found.text(Rule::User, before_ftp_event(line, at).unwrap_or_default());
        return at;
    }
    let fits = |Cue(before, from, _): &&Cue| {
        // Comparing the last byte first turns most cues away at once.
        byte(line, at + from.len() - 1) == from.as_bytes()[from.len() - 1]
            && follows(line, at, before)
            && has(line, at, from)
    };
    let Some(Cue(before, from, read)) = cues(trigger).iter().find(fits) else { return at };
    let line = within(line, at, MAX_NAME);
    let Some(name) = read(line, at + from.len()) else { return at };
    let end = name.end;
    // In a log, `invalid user` is followed by whatever a client sent, which is never a variable.
    let is_source = found.context.source.is_source();
    if (is_source || !before.starts_with('i')) && is_variable(line, &name, from, is_source) {
        return at;
    }
    let is_login = follows(line, at, "Accepted password ") || follows(line, at, "Accepted publickey ");
    found.add_secret(
        Rule::User,
        name.clone(),
        if is_login { Confidence::Token } else { Confidence::Tentative },
    );
    if trigger == *b"ho" {
        find_in_account_record(line, name, found);
    }
    // `su` names the caller right after the target: `(to root) alice on pts/0`.
    if trigger == *b"(t"
        && has(line, end, ") ")
        && let Some(caller) = word(line, end + 2).filter(|caller| has(line, caller.end, " on "))
    {
        found.text(Rule::User, caller);
    }
    at
}

/// Whether the text after `cue` is a program's expression or a comment's prose, and no account.
fn is_variable(line: &[u8], name: &std::ops::Range<usize>, cue: &str, is_source: bool) -> bool {
    let text = &line[name.clone()];
    if !is_source
        && byte(line, name.end) != b'('
        && byte(line, name.end) != b'['
        && text.iter().all(u8::is_ascii_alphanumeric)
    {
        return false;
    }
    let is_quoted = matches!(byte_before(line, name.start), b'"' | b'\'');
    let is_path = cue.starts_with("home") || cue.starts_with("users");
    let is_field = !cue.starts_with("for ") && (cue != "user " || is_quoted);
    let is_query = is_source
        && is_field
        && !is_variable_name(text)
        && text.iter().all(u8::is_ascii_alphanumeric)
        && byte(line, name.end) == b'&';
    match is_source {
        true if is_quoted => {
            is_template(text, true)
                || is_common_word(text) && is_variable_name(text)
                || !byte(text, 0).is_ascii_alphanumeric()
                || text.contains(&b' ')
        }
        true => !is_query && (!is_path || is_variable_name(text)),
        false => {
            let is_call = matches!(byte(line, name.end), b'(' | b'[')
                && cue.ends_with('=')
                && starts_with_expression(&line[name.start..]);
            let has_receiver =
                ["self.", "this.", "request.", "req.", "args."].iter().any(|receiver| has(text, 0, receiver));
            is_field
                && (is_call
                    || has_receiver
                    || matches!(text, [b'$' | b'%' | b'"' | b'?'] | [b' ', b'.' | b'+', ..])
                    || is_template(text, false))
        }
    }
}

/// A line of `/etc/passwd` names the account of the home directory at `name` in its other fields too.
fn find_in_account_record(line: &[u8], name: std::ops::Range<usize>, found: &mut Found) {
    let home_start = name.start - "/home/".len();
    if home_start > MAX_NAME || byte_before(line, home_start) != b':' || byte(line, name.end) != b':' {
        return;
    }
    let mut start = 0;
    for field in line[..home_start].split(|byte| b":, ".contains(byte)) {
        if field == &line[name.clone()] {
            found.add_secret(Rule::User, start..start + field.len(), Confidence::Token);
        }
        start += field.len() + 1;
    }
}

fn nothing(_: &[u8], _: usize) -> Name {
    None
}

fn word(line: &[u8], start: usize) -> Name {
    let is_punctuation = |byte| {
        matches!(
            byte,
            b',' | b';'
                | b':'
                | b'('
                | b')'
                | b'['
                | b']'
                | b'{'
                | b'}'
                | b'<'
                | b'>'
                | b'"'
                | b'\''
                | b'&'
                | b'='
        )
    };
    let end = run_end(line, start, |byte| !ends_word(byte) && !is_punctuation(byte));
    // JSON encoders write `&`, `<` and `>` as escapes, and a nested URL has its `&` percent-encoded.
    let is_delimiter = |&index: &usize| match line[index] {
        b'\\' => has(line, index, "\\u002") || has(line, index, "\\u003"),
        b'%' => has(line, index, "%26"),
        _ => false,
    };
    let end = (start..end).find(is_delimiter).unwrap_or(end);
    let length = line.get(start..end)?.iter().rposition(|byte| !matches!(byte, b'.' | b'\\'))? + 1;
    Some(start..start + length)
}

/// After `=` or a JSON key. Numbers and objects, as in `user=0` and `user=Handle{0}`, are not names.
fn value(line: &[u8], at: usize) -> Name {
    let start = if line[at - 1] == b':' { run_end(line, at, is_blank) } else { at };
    let bracketed = usize::from(byte(line, start) == b'<');
    let name = quoted(line, start).or_else(|| word(line, start + bracketed))?;
    let text = &line[name.clone()];
    let is_name = text.iter().any(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii());
    (is_name && byte(line, name.end) != b'{' && !is_one_of(text, "null none true false")).then_some(name)
}

fn in_sentence(line: &[u8], start: usize) -> Name {
    value(line, start).filter(|name| !is_one_of(&line[name.clone()], NOT_A_NAME))
}

/// After a label and any blanks, as Windows lays out its events.
fn in_field(line: &[u8], start: usize) -> Name {
    let start = run_end(line, start, is_blank);
    let tabs = line[start..].chunks(2).take_while(|pair| pair == b"\\t").count();
    value(line, start + 2 * tabs)
}

/// `<Data Name="TargetUserName">alice</Data>`
fn element(line: &[u8], start: usize) -> Name {
    let end = run_end(line, start, |byte| byte != b'<');
    (has(line, end, "</") && line[start..end].iter().any(u8::is_ascii_alphabetic)).then_some(start..end)
}

/// auditd's `AUID="alice"`.
fn in_quotes(line: &[u8], start: usize) -> Name {
    quoted(line, start).and_then(|_| value(line, start)).filter(|name| line[name.clone()] != *b"unset")
}

/// `C:\Users\alice`, also with doubled backslashes. The name may hold a blank if the path goes on.
fn windows_folder(line: &[u8], start: usize) -> Name {
    let start = run_end(line, start, |byte| byte == b'\\');
    let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"._-$".contains(&byte);
    let first_end = run_end(line, start, is_in_name);
    let second_end = run_end(line, first_end + 1, is_in_name);
    let end =
        if byte(line, first_end) == b' ' && byte(line, second_end) == b'\\' { second_end } else { first_end };
    let is_shared = is_one_of(&line[start..first_end], "public default all");
    (!is_shared).then_some(start..end)
}

/// `/Users/alice`; in lower case it is more likely part of a URL.
fn mac_folder(line: &[u8], start: usize) -> Name {
    home_folder(line, start).filter(|_| line[..start].ends_with(b"/Users/"))
}

/// vsftpd's `[pid 7] [alice] OK LOGIN`, where `end` is the closing bracket.
fn before_ftp_event(line: &[u8], end: usize) -> Name {
    let reach = end.saturating_sub(MAX_NAME);
    (has(line, end, "] OK ") || has(line, end, "] FAIL ")).then_some(())?;
    let start = reach + memchr::memrchr(b'[', &line[reach..end])? + 1;
    (follows(line, start, "] [") || follows(line, start, ": [")).then_some(start..end)
}

/// `user 'alice'`, `User alice from host not allowed`, `user alice logged in`
fn quoted_or_refused(line: &[u8], start: usize) -> Name {
    const AFTER: [&str; 13] = [
        "'",
        "\"",
        "\\\"",
        " from ",
        " not allowed",
        " logged ",
        " authenticated",
        ": authentication ",
        ": password ",
        ": login ",
        ": no such user",
        " not found",
        " (login failed",
    ];
    let name = quoted(line, start).or_else(|| word(line, start))?;
    let is_contraction = has(line, name.end, "'t ");
    let is_followed = !is_contraction && AFTER.iter().any(|after| has(line, name.end, after));
    (is_followed && starts_word(line, start - "user ".len())).then(|| in_sentence(line, start))?
}

/// The client chooses this name freely: it may be empty, hold spaces, or be a mistyped password.
fn as_typed(line: &[u8], start: usize) -> Name {
    if let Some(name) = before_source(line, start) {
        return Some(name);
    }
    let rest = &line[start..];
    let length = match memmem::rfind(rest, b" port ") {
        Some(port) => memchr::memrchr(b' ', &rest[..port]).unwrap_or(0),
        None => match rest.strip_suffix(b" [preauth]") {
            Some(name) => name.len(),
            None => run_end(rest, run_end(rest, 0, is_blank), |byte| !ends_word(byte)),
        },
    };
    Some(start..start + length)
}

/// All up to the last ` from `: an earlier one may be part of the name.
fn before_source(line: &[u8], start: usize) -> Name {
    let from = memchr::memrchr_iter(b'f', &line[start..])
        .find(|at| line[start + at - 1..].starts_with(b" from "))?;
    Some(start..start.max(start + from - 1))
}

/// `sudo:    alice : TTY=pts/0`, with or without a process number.
fn sudo_caller(line: &[u8], at: usize) -> Name {
    let colon = run_end(line, at, |byte| byte.is_ascii_digit() || matches!(byte, b'[' | b']'));
    let name = word(line, run_end(line, colon + 1, is_blank))?;
    (byte(line, colon) == b':' && has(line, name.end, " : ")).then_some(name)
}

fn home_folder(line: &[u8], start: usize) -> Name {
    let end = run_end(line, start, |byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.'));
    // In a request such as `GET /home/index.html`, this is a page.
    let is_page = follows(line, start, "GET /home/") || follows(line, start, "POST /home/");
    word(&line[..end], start).filter(|_| !is_page)
}

/// `session opened for user root by alice(uid=1000)`, `Successful su for root by alice`
fn before_uid(line: &[u8], start: usize) -> Name {
    let is_su = || memmem::find(&line[start.saturating_sub(48)..start], b" su for ").is_some();
    word(line, start).filter(|name| has(line, name.end, "(uid=") || (name.end == line.len() && is_su()))
}

/// `add 'alice' to group 'sudo'`
fn before_group(line: &[u8], start: usize) -> Name {
    word(line, start).filter(|name| has(line, name.end, "' to "))
}

/// `203.0.113.9 - alice [10/Oct/2026:13:55:36 +0000]`
fn before_request_time(line: &[u8], start: usize) -> Name {
    let name = word(line, start)?;
    let is_access_log = has(line, name.end, " [") && byte(line, name.end + 4) == b'/';
    (is_access_log && line[name.clone()] != *b"-").then_some(name)
}
