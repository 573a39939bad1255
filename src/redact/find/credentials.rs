//! Passwords that tools report having found or tried, each in its own words.

use std::ops::Range;

use memchr::{memchr, memmem};

use super::named::looks_generated;
use super::text::{byte, ends_word, follows, has, is_blank, is_one_of, quoted, run_end, run_start, within};
use super::{Found, Rule, hashes};

pub const TRIGGERS: [&str; 9] = [
    "[+] ,[-] ,[*] ,ss] ",
    "ess:,ful:,led:,gin:",
    " val",
    "pw ',und!,: 'L,: '9",
    "nity,ied ,-sec",
    "sha},md5}",
    "chpa,t us,- pa",
    "ect(,qli(,pdo(",
    "ion(",
];

/// That a device still has one of these is a finding, and no secret.
pub const DEFAULT_COMMUNITIES: &str = "public private";
/// No tool's report of one login is longer. This bounds every search here.
const REACH: usize = 300;
/// netexec starts each line with one of these.
const PROTOCOLS: &str = "smb ldap ldaps winrm ssh ftp mssql rdp wmi vnc nfs";
/// What tools write after a password.
const REMARKS: [&str; 8] = [
    " (Pwn3d!)",
    " (Guest)",
    " STATUS_",
    " KDC_ERR",
    " (Incorrect",
    " (Unable ",
    "  Linux - ",
    "  Windows - ",
];

type Place = Option<Range<usize>>;

/// The words that lead up to a password, split where the trigger starts, and the reader of what follows.
struct Cue(&'static str, &'static str, fn(&[u8], usize) -> Place);

const CUES: [Cue; 26] = [
    Cue("", "[+] ", in_netexec_line),
    Cue("", "[-] ", in_netexec_line),
    Cue("", "[*] ", in_netexec_line),
    Cue("[SUCCE", "SS] - ", after_slash),
    Cue("- Succ", "ess: ", in_pair),
    Cue("Login Success", "ful: ", in_pair),
    Cue("- LOGIN FAI", "LED: ", in_pair),
    Cue("- Fai", "led: ", in_pair),
    Cue("VALID LO", "GIN:", in_pair),
    Cue(" -", " Valid credentials", before_verdict),
    Cue(" =>", " Valid credentials", before_verdict),
    Cue(", ", "PW ", quoted),
    Cue("KEY FO", "UND! [ ", |line, start| Some(start..start + memmem::rfind(&line[start..], b" ]")?)),
    Cue("", ": '", in_ncrack_line),
    Cue("commu", "nity ", community),
    Cue("identif", "ied by ", in_sql_account),
    Cue("ConvertTo", "-SecureString ", quoted),
    Cue("\" ", "- pass ", quoted),
    Cue("ne", "t user ", after_account),
    Cue("| ", "chpasswd", before_pipe),
    Cue("_conn", "ect(", third_argument),
    Cue("getConnect", "ion(", third_argument),
    Cue("mys", "qli(", third_argument),
    Cue("", "PDO(", third_argument),
    Cue("", "SHA}", ldap_digest),
    Cue("", "MD5}", ldap_digest),
];

pub fn find(line: &[u8], at: usize, found: &mut Found) -> usize {
    let fits = |Cue(before, from, _): &&Cue| {
        line[at].eq_ignore_ascii_case(&from.as_bytes()[0]) && has(line, at, from) && follows(line, at, before)
    };
    let read = |Cue(_, from, read): &Cue| read(within(line, at, REACH), at + from.len());
    if let Some(password) = CUES.iter().find(fits).and_then(read) {
        found.password(line, password);
    }
    at
}

/// The password of `user:password`, in quotes or up to the tool's remark.
fn in_pair(line: &[u8], start: usize) -> Place {
    let start = run_end(line, start, is_blank);
    let pair = quoted(line, start).unwrap_or_else(|| {
        let remark =
            REMARKS.iter().filter_map(|remark| memmem::find(&line[start..], remark.as_bytes())).min();
        start..line[..remark.map_or(line.len(), |length| start + length)].trim_ascii_end().len().max(start)
    });
    let colon = run_end(&line[..pair.end], pair.start, |byte| byte != b':' && !is_blank(byte));
    (colon < pair.end && line[colon] == b':' && !has(line, colon, "://") && !is_blank(byte(line, colon + 1)))
        .then_some(colon + 1..pair.end)
}

/// `SMB  192.168.56.101  445  DC01  [+] lab.local\deploy:password (Pwn3d!)`
fn in_netexec_line(line: &[u8], start: usize) -> Place {
    let protocol = &line[..run_end(within(line, 0, 8), 0, |byte| byte.is_ascii_uppercase())];
    let password = in_pair(line, start)?;
    let has_domain = line[start..password.start].contains(&b'\\') && !follows(line, password.start, "\\:");
    let is_status = line[start - 3] == b'*';
    ((is_one_of(protocol, PROTOCOLS) || has_domain) && !is_status).then_some(password)
}

/// `CREATE USER app IDENTIFIED BY 'password'`. Prose has the same words, in lower case and without the verb.
fn in_sql_account(line: &[u8], start: usize) -> Place {
    let reach = start.saturating_sub(REACH);
    let has_verb =
        || (reach..start).any(|index| ["user ", "grant ", "role "].iter().any(|word| has(line, index, word)));
    quoted(line, start).filter(|_| line[start] != b'`' && (line[..start].ends_with(b"BY ") || has_verb()))
}

/// WPScan's `[SUCCESS] - admin / password`
fn after_slash(line: &[u8], start: usize) -> Place {
    Some(start + memmem::find(&line[start..], b" / ")? + 3..line.trim_ascii_end().len())
}

/// nmap's `|     deploy:password - Valid credentials`; snmp-brute gives a community alone.
fn before_verdict(line: &[u8], after: usize) -> Place {
    let end = run_start(line, after - " Valid credentials".len(), |byte| byte != b' ') - 1;
    let start = run_end(line, end.saturating_sub(REACH), |byte| b"|_ \t".contains(&byte)).min(end);
    let password = memchr(b':', &line[start..end]).map_or(start, |colon| start + colon + 1)..end;
    (password.start > start || !is_one_of(&line[password.clone()], DEFAULT_COMMUNITIES)).then_some(password)
}

/// `192.168.56.101 22/tcp ssh: 'deploy' 'password'`
fn in_ncrack_line(line: &[u8], start: usize) -> Place {
    memmem::find(&line[start.saturating_sub(24)..start], b"/tcp ")?;
    quoted(line, quoted(line, start - 1)?.end + 2)
}

/// `rocommunity word`, `snmp-server community word`
fn community(line: &[u8], start: usize) -> Place {
    let is_setting =
        ["rocommunity ", "rwcommunity ", "snmp-server community "].iter().any(|it| follows(line, start, it));
    let end = run_end(line, start, |byte| !ends_word(byte));
    (is_setting && !is_one_of(&line[start..end], DEFAULT_COMMUNITIES)).then_some(start..end)
}

/// Windows's `net user deploy password /add`
fn after_account(line: &[u8], start: usize) -> Place {
    let password = run_end(line, run_end(line, start, |byte| !ends_word(byte)), is_blank);
    let end = run_end(line, password, |byte| !ends_word(byte));
    has(line, end, " /add").then(|| quoted(line, password).unwrap_or(password..end))
}

/// `echo 'deploy:password' | chpasswd`
fn before_pipe(line: &[u8], after: usize) -> Place {
    let (reach, pipe) = (after.saturating_sub(REACH), after - "| chpasswd".len());
    in_pair(&line[..pipe], reach + memmem::rfind(&line[reach..pipe], b"echo ")? + "echo ".len())
}

/// PHP's `mysqli_connect("localhost", "root", "password")`
fn third_argument(line: &[u8], start: usize) -> Place {
    let next = |from: usize| {
        let comma =
            run_end(line, quoted(line, from).map_or(from, |it| it.end), |byte| !b",)".contains(&byte));
        (byte(line, comma) == b',').then(|| run_end(line, comma + 1, is_blank))
    };
    quoted(line, next(next(run_end(line, start, is_blank))?)?)
}

/// `{SSHA}base64`
fn ldap_digest(line: &[u8], start: usize) -> Place {
    let scheme =
        ["{SSHA}", "{SHA}", "{SMD5}", "{MD5}"].into_iter().find(|scheme| follows(line, start, scheme))?;
    let end = run_end(line, start, |byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
    (end - start >= 20).then_some(start - scheme.len()..end)
}

/// Impacket's `domain/user:password@host`, and Go's `user:password@tcp(host)`. `at` is the `@`.
pub fn before_host(line: &[u8], at: usize, found: &mut Found) {
    if !byte(line, at + 1).is_ascii_alphanumeric() || line[at] != b'@' {
        return;
    }
    let reach = at.saturating_sub(128);
    let start = reach + run_start(&line[reach..], at - reach, |byte| !ends_word(byte));
    let Some(colon) = memchr(b':', &line[start..at]).map(|offset| start + offset) else { return };
    let account = &line[start..colon];
    let slashes = account.iter().filter(|&&byte| byte == b'/').count();
    let has_domain = slashes == 1 && account[0] != b'/' && !account.contains(&b'"');
    let is_target = has_domain
        || has(line, at, "@tcp(")
        || ["impacket-", "exec.py ", "secretsdump", "client.py "]
            .iter()
            .any(|it| memmem::find(&line[reach..start], it.as_bytes()).is_some());
    // grep writes `folder/file.txt:ann@example.org`.
    let is_file = has_domain
        && account
            .rsplit(|&byte| byte == b'/')
            .next()
            .is_some_and(|name| matches!(name, [.., b'.', _, _, _]));
    if is_target && !is_file && byte(line, colon + 1) != b'/' {
        let inside = quoted(&line[..at], colon + 1).filter(|inside| inside.end + 1 == at);
        found.password(line, inside.unwrap_or(colon + 1..at));
    }
}

/// Lines that hold little but a password: what john and hashcat print, and account files.
pub fn whole_line(line: &[u8], found: &mut Found) {
    if line.len() > REACH {
        return;
    }
    let line = line.trim_ascii_end();
    let first_end = run_end(line, 0, |byte| !matches!(byte, b' ' | b'\t' | b':'));
    if byte(line, first_end) == b':' {
        in_fields(line, first_end, found);
    } else if line.ends_with(b")") && !found.context.source.is_source() {
        // Without john's padding, a JSON string of this form is more often a label: `Name1984 (deprecated)`.
        let password =
            in_john_line(line).filter(|password| !found.is_in_string || byte(line, password.end + 1) == b' ');
        found.password(line, password.unwrap_or_default());
    }
    if line.starts_with(b"(Unknown User):") {
        found.password(line, "(Unknown User):".len()..line.len());
    }
}

/// john pads a cracked password to 16 bytes, and adds the account in brackets.
fn in_john_line(line: &[u8]) -> Place {
    const WIDTH: usize = 16;
    let bracket = memchr::memrchr(b'(', line).filter(|&at| at > WIDTH && line[at - 1] == b' ')?;
    let password = line[..bracket].trim_ascii_end();
    let account = &line[bracket + 1..line.len() - 1];
    let is_padded = bracket == WIDTH + 1 && password.len() < WIDTH;
    let is_long = bracket == password.len() + 1
        && looks_generated(line, 0)
        && !password.iter().any(|byte| b" /.".contains(byte));
    let is_account =
        !account.is_empty() && !account.contains(&b' ') && !account.iter().all(u8::is_ascii_digit);
    ((is_padded || is_long) && is_account && !is_blank(line[0])).then_some(0..password.len())
}

/// A line of fields, the first of which ends at `colon`.
fn in_fields(line: &[u8], colon: usize, found: &mut Found) {
    if matches!(colon, 32 | 40 | 64 | 128) && line[..colon].iter().all(u8::is_ascii_hexdigit) {
        found.text(Rule::PasswordHash, 0..colon);
        return hashes::cracked(line, colon, found);
    }
    // A line that starts with a date is by far the most common.
    if line[0].is_ascii_digit() && byte(line, 4) == b'-'
        || is_blank(byte(line, colon + 1))
        || !hashes::is_account(line, colon)
    {
        return;
    }
    let mut fields = [&line[..0]; 10];
    let count =
        line.split(|&byte| byte == b':').zip(&mut fields).map(|(field, place)| *place = field).count();
    let is_number = |field: &[u8]| !field.is_empty() && field.iter().all(u8::is_ascii_digit);
    let second = colon + 1..colon + 1 + fields[1].len();
    let is_set = fields[1].len() > 2 && !matches!(fields[1][0], b'!' | b'*' | b'$') && !is_number(fields[1]);
    match count {
        // `john --show` puts the password in the place of the hash, in passwd's, shadow's or pwdump's format.
        7 | 9
            if is_number(fields[2])
                && fields[1].len() > 2
                && !matches!(fields[1][0], b'!' | b'*' | b'$')
                && (is_number(fields[3]) || fields[3].is_empty())
                && !fields[..4].iter().any(|it| it.contains(&b' ')) =>
        {
            found.password(line, second);
        }
        8 if is_set && is_number(fields[2]) && line.ends_with(b":::") => found.password(line, second),
        // PostgreSQL's password file: host, port, database, user and password.
        5 if (fields[1] == b"*" || fields[1].starts_with(b"543")) && !line.contains(&b' ') => {
            found.password(line, line.len() - fields[4].len()..line.len());
        }
        2 if is_set
            && looks_like_password(fields[1])
            && !matches!(fields[0], [.., b'.', _, _, _] | [.., b'.', _, _]) =>
        {
            found.password(line, second);
        }
        _ => {}
    }
}

/// Letters with digits, and nothing that a path, a version or a sentence would have.
fn looks_like_password(text: &[u8]) -> bool {
    (6..32).contains(&text.len())
        && text.iter().any(u8::is_ascii_digit)
        && text.iter().filter(|byte| byte.is_ascii_alphabetic()).count() >= 4
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"!@#$%^&*?_+".contains(byte))
}
