//! From a line to what it is a sign of, and who was involved.

use std::fmt;
use std::net::IpAddr;

use anyhow::Result;
use memchr::memmem;
use regex::bytes::{Regex, RegexBuilder};

use super::cues::CueMatcher;
use super::payloads::{PayloadMatcher, decode};
use super::records::Records;
use super::routine::ROUTINE_WORDINGS;
use super::table::{FAILURES, JUDGED, Sign, WORDINGS};
use super::time;
use crate::redact::Rule;
use crate::redact::find::{Scanner, Span, Value};

/// Names are kept up to here, so that long ones cannot fill the memory.
const MAX_NAME: usize = 100;

#[derive(Clone, Copy, Default)]
pub struct Signs(u32);

impl Signs {
    pub fn of(sign: Sign) -> Self {
        Self(1 << sign as u32)
    }

    pub fn with(self, sign: Sign) -> Self {
        Self(self.0 | Self::of(sign).0)
    }

    pub fn add(&mut self, sign: Sign) {
        *self = self.with(sign);
    }

    fn remove(&mut self, signs: &[Sign]) {
        for &sign in signs {
            self.0 &= !Self::of(sign).0;
        }
    }

    pub fn has(self, sign: Sign) -> bool {
        self.0 & 1 << sign as u32 != 0
    }

    /// Whether a detector can judge the line: it fires, or it counts the line, or the line is known to be harmless.
    pub fn is_understood(self) -> bool {
        let has_any = |signs: &[Sign]| signs.iter().any(|&sign| self.has(sign));
        has_any(&[Sign::HostileCommand, Sign::WebAttack])
            || !self.has(Sign::Unjudged) && (has_any(FAILURES) || has_any(JUDGED))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Address(IpAddr),
    Name(Box<str>),
    /// The console, `su` and `sudo`, or a log that does not say.
    Unnamed,
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(out),
            Self::Name(name) => name.fmt(out),
            Self::Unnamed => out.write_str("an unnamed source"),
        }
    }
}

#[derive(Clone)]
pub struct Event {
    pub signs: Signs,
    pub line: u64,
    /// Seconds. A line without a time stamp takes that of the event before.
    pub time: i64,
    pub source: Source,
    pub account: Option<Vec<u8>>,
    /// How many events the line stands for: "message repeated 5 times".
    pub repeats: u64,
}

pub struct Reader {
    cues: CueMatcher,
    /// Each wording's sign, and the pattern that confirms it.
    rows: Vec<(Sign, Option<Regex>)>,
    repeated: [memmem::Finder<'static>; 3],
    records: Records,
    payloads: PayloadMatcher,
    scanner: Scanner,
    time: i64,
}

/// Compiles a pattern that matches bytes and ignores ASCII case.
pub fn compile_pattern(pattern: &str) -> Result<Regex> {
    Ok(RegexBuilder::new(pattern).unicode(false).case_insensitive(true).build()?)
}

impl Reader {
    pub fn new() -> Result<Self> {
        const { assert!(WORDINGS.len() + ROUTINE_WORDINGS.len() <= u64::BITS as usize) };
        let wordings = WORDINGS.iter().chain(ROUTINE_WORDINGS);
        let cues = CueMatcher::new(wordings.clone().map(|wording| wording.cues))?;
        let rows = wordings.map(|wording| Ok((wording.sign, wording.and.map(compile_pattern).transpose()?)));
        Ok(Self {
            cues,
            rows: rows.collect::<Result<_>>()?,
            repeated: [" message repeated ", ": PAM ", "(auth failed, "].map(memmem::Finder::new),
            records: Records::new(),
            payloads: PayloadMatcher::new()?,
            scanner: Scanner::default(),
            time: 0,
        })
    }

    /// The signs of those rows in `row_bits` whose pattern `line` matches.
    fn confirm_rows(&self, mut row_bits: u64, line: &[u8]) -> impl Iterator<Item = Sign> {
        let rows = std::iter::from_fn(move || {
            let row = (row_bits != 0).then(|| &self.rows[row_bits.trailing_zeros() as usize])?;
            row_bits &= row_bits - 1;
            Some(row)
        });
        rows.filter(|(_, pattern)| pattern.as_ref().is_none_or(|it| it.is_match(line))).map(|(sign, _)| *sign)
    }

    pub fn signs(&self, line: &[u8]) -> Signs {
        const ROUTINE_ROWS: u64 = u64::MAX << WORDINGS.len();
        let row_bits = self.cues.find_rows(line);
        let mut signs = self.confirm_rows(row_bits & !ROUTINE_ROWS, line).fold(Signs::default(), Signs::with);
        if signs.has(Sign::WebRequest) {
            self.add_decoded_signs(line, &mut signs);
        }
        signs = self.resolve_conflicts(line, signs);
        // The routine patterns are the slowest, and matter only if nothing else judges the line.
        if !signs.is_understood() && self.confirm_rows(row_bits & ROUTINE_ROWS, line).next().is_some() {
            signs.add(Sign::Routine);
        }
        signs
    }

    /// Adds what the web request on `line` shows once it is decoded.
    fn add_decoded_signs(&self, line: &[u8], signs: &mut Signs) {
        if let Some(sign) = self.records.get_target(line).and_then(|target| self.payloads.classify(&target)) {
            signs.add(sign);
        }
        if memchr::memchr2(b'%', b'\\', line).is_some() {
            let decoded = decode(line);
            let in_decoded = self.confirm_rows(self.cues.find_rows(&decoded), &decoded);
            let web_signs = [Sign::WebProbe, Sign::WebAttack, Sign::WebScanner, Sign::AddressedToAi];
            in_decoded.filter(|sign| web_signs.contains(sign)).for_each(|sign| signs.add(sign));
        }
    }

    /// Lets a request's status or an event's ID overrule the `signs` that the words of `line` gave.
    fn resolve_conflicts(&self, line: &[u8], mut signs: Signs) -> Signs {
        let request = signs.has(Sign::WebRequest).then(|| self.records.request(line)).flatten();
        let record =
            request.or_else(|| signs.has(Sign::WindowsEvent).then(|| self.records.windows_event(line))?);
        signs.remove(&[Sign::WebRequest, Sign::WindowsEvent]);
        if let Some(record) = record {
            // The number decides. The words around it may be a client's, or Windows's explanation.
            let is_failure_in_words =
                FAILURES.iter().any(|&sign| signs.has(sign)) && memmem::find(line, b"sshd").is_some();
            if !is_failure_in_words {
                signs.remove(FAILURES);
                signs.remove(&[Sign::Login, Sign::Attempt, Sign::Probe, Sign::Repeat]);
                return Signs(signs.0 | record.0);
            }
        }
        // A client chooses its user name and its URL, and could make either read "Accepted password for".
        if signs.has(Sign::Login) && is_quoted_login(line, signs) {
            signs.remove(&[Sign::Login]);
        }
        if FAILURES.iter().any(|&sign| signs.has(sign)) {
            signs.remove(&[Sign::Repeat]);
        }
        signs
    }

    pub fn event(&mut self, number: u64, line: &[u8], signs: Signs) -> Event {
        self.time = time::of(line).unwrap_or(self.time);
        let count_after = |finder: &memmem::Finder| {
            let rest = &line[finder.find(line)? + finder.needle().len()..];
            str::from_utf8(rest.split(|&byte| byte == b' ').next()?).ok()?.parse::<u32>().ok()
        };
        let repeats = self.repeated.iter().find_map(count_after).map_or(1, |count| count.max(1).into());
        let spans = self.scanner.identifiers(line);
        let remote_host =
            memchr::memchr_iter(b'=', line).find(|&at| line[..at].ends_with(b"rhost")).map(|at| at + 1);
        // PAM names the caller before the remote host, and the account that was tried after it.
        let is_account = |span: &&Span| span.rule == Rule::User && span.start > remote_host.unwrap_or(0);
        let account = spans.iter().find(is_account).map(|span| &line[span.range()]);
        // sshd writes no fields, so any in its lines are part of a name that a client chose.
        let has_fields = line.starts_with(b"{") && memmem::find(line, b"\"MESSAGE\"").is_none()
            || memmem::find(line, b"sshd").is_none()
            || line.starts_with(b"type=");
        let stated = has_fields.then(|| self.records.source.value_in(line)).flatten().and_then(address);
        let account = has_fields.then(|| self.records.windows_user.value_in(line)).flatten().or(account);
        let account = account.map(|name| name[..name.len().min(MAX_NAME)].to_vec());
        let source = stated.unwrap_or_else(|| source(line, spans, remote_host));
        Event { signs, line: number, time: self.time, source, account, repeats }
    }
}

fn address(text: &[u8]) -> Option<Source> {
    Some(Source::Address(str::from_utf8(text).ok()?.parse::<IpAddr>().ok()?.to_canonical()))
}

fn is_quoted_login(line: &[u8], signs: Signs) -> bool {
    let has = |text: &str| memmem::find(line, text.as_bytes()).is_some();
    FAILURES.iter().any(|&sign| signs.has(sign))
        || signs.has(Sign::Attempt)
        || has("nvalid user ")
        || has("[preauth]")
        || has(" HTTP/1.")
}

fn source(line: &[u8], spans: &[Span], remote_host: Option<usize>) -> Source {
    let address_in = |place: std::ops::Range<usize>| {
        spans.iter().filter(|span| place.contains(&span.start)).find_map(|span| match span.value {
            Value::Ip(address) => Some(Source::Address(address)),
            Value::IpInName(address) => Some(Source::Address(address.into())),
            _ => None,
        })
    };
    // What follows the account comes from the server; the line's start may name the server itself.
    let account_end = spans.iter().find(|span| span.rule == Rule::User).map(|span| span.end);
    let after_from =
        account_end.filter(|&end| line[end..].starts_with(b" from ")).map(|end| end + " from ".len());
    let Some(start) = remote_host.or(after_from) else {
        let is_request = || memmem::find(line, b" HTTP/").is_some();
        let after_account = account_end.filter(|_| !is_request()).and_then(|end| address_in(end..line.len()));
        return after_account.or_else(|| address_in(0..line.len())).unwrap_or(Source::Unnamed);
    };
    let length = line[start..].iter().take(MAX_NAME).take_while(|byte| !b" \"],".contains(byte)).count();
    address_in(start..start + length).unwrap_or_else(|| match length {
        0 => Source::Unnamed,
        _ => Source::Name(String::from_utf8_lossy(&line[start..start + length]).into()),
    })
}
