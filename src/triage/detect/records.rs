//! Lines whose meaning lies in a number: a web request's status, or a Windows event's ID.

use std::borrow::Cow;

use super::event::Signs;
use super::fields::Field;
use super::routine::ROUTINE_WINDOWS_EVENTS;
use super::table::{LOGIN_PATHS, Sign, WINDOWS_EVENTS};
use crate::redact::find::is_one_of;

const METHODS: &str = "GET POST HEAD PUT DELETE OPTIONS PATCH PROPFIND";
/// Windows logs these in all the time.
const SERVICE_ACCOUNTS: [&[u8]; 6] =
    [b"SYSTEM", b"LOCAL SERVICE", b"NETWORK SERVICE", b"ANONYMOUS", b"DWM-", b"UMFD-"];

pub struct Records {
    method: Field,
    path: Field,
    query: Field,
    ticket_encryption: Field,
    status: Field,
    web_user: Field,
    event_id: Field,
    windows_status: Field,
    pub windows_user: Field,
    /// Where a request or a login came from.
    pub source: Field,
}

impl Records {
    #[rustfmt::skip]
    pub fn new() -> Self {
        Self {
            method: Field::named(&["request_method", "method", "RequestMethod", "http_method", "verb"]),
            path: Field::named(&["request_uri", "uri", "path", "url", "RequestPath", "request"]),
            query: Field::named(&["query_string", "query", "args"]),
            ticket_encryption: Field::named(&["TicketEncryptionType", "Ticket Encryption Type"]),
            status: Field::named(&["status", "status_code", "statusCode", "DownstreamStatus", "response_code", "response"]),
            web_user: Field::named(&["remote_user", "user", "username", "user_id"]),
            event_id: Field::named(&["EventID", "EventId", "EventCode", "event_id", "Event ID", "event.code", "Id", "code"]),
            windows_status: Field::named(&["Status", "Error Code"]),
            windows_user: Field::named(&["TargetUserName"]),
            source: Field::named(&["IpAddress", "Source Network Address", "Source_Network_Address", "Client Address",
                "remote_addr", "remote_ip", "client_ip", "clientip", "ClientHost", "src_ip", "source_ip", "addr", "rip", "client"]),
        }
    }

    /// The path and query of the request on `line`, still encoded.
    pub fn get_target<'a>(&self, line: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        if let Some((_, path, after)) = request_line(line) {
            // A client may send spaces unencoded, so the target ends only at the protocol's name.
            let start = line.len() - after.len() - path.len();
            let length = path.len()
                + memchr::memchr_iter(b' ', after).find(|&at| after[at..].starts_with(b" HTTP")).unwrap_or(0);
            return Some(line[start..start + length].into());
        }
        let path = self.path.value_in(line)?;
        Some(self.query.value_in(line).map_or(path.into(), |query| [path, b"?", query].concat().into()))
    }

    /// What a line shows as a web request, if it is one.
    pub fn request(&self, line: &[u8]) -> Option<Signs> {
        let (method, path, after) = match request_line(line) {
            Some(parts) => parts,
            None => (
                self.method.value_in(line).filter(|it| is_one_of(it, METHODS))?,
                self.path.value_in(line)?,
                &[][..],
            ),
        };
        let status = status_after(after).or_else(|| self.status.number_in(line))?;
        let path_holds =
            |word: &&str| path.windows(word.len()).any(|it| it.eq_ignore_ascii_case(word.as_bytes()));
        let is_login_page = || LOGIN_PATHS.iter().any(path_holds);
        let is_form = (method == b"POST" || path.windows(4).any(|it| it == b"pass")) && is_login_page();
        let has_user = || match self.web_user.value_in(line).filter(|_| line.starts_with(b"{")) {
            Some(user) => !matches!(user, b"" | b"-" | b"null"),
            None => names_user(line),
        };
        let mut signs = Signs::of(Sign::Routine);
        match status {
            401 | 403 if is_form => signs.add(Sign::WrongPassword),
            401 if is_login_page() || has_user() => signs.add(Sign::WrongPassword),
            400 | 401 | 403..=405 => signs.add(Sign::WebMiss),
            // Many forms answer a wrong password by showing themselves again.
            200 if is_form => signs = Signs::of(Sign::Login).with(Sign::Attempt),
            200..400 if is_form || has_user() => signs.add(Sign::Login),
            _ => {}
        }
        Some(signs)
    }

    /// What a line shows as a Windows event, if it is one.
    pub fn windows_event(&self, line: &[u8]) -> Option<Signs> {
        let id = self.event_id.number_in(line)?;
        let is_service =
            |name: &[u8]| name.ends_with(b"$") || SERVICE_ACCOUNTS.iter().any(|it| name.starts_with(it));
        let has_failed = || {
            self.windows_status.value_in(line).is_some_and(|it| it.iter().any(|byte| !b"0x".contains(byte)))
        };
        // A service ticket with RC4 may have been requested in order to crack it.
        let is_aes_ticket = || {
            id == 4769
                && !has_failed()
                && matches!(self.ticket_encryption.value_in(line), Some(b"0x11" | b"0x12"))
        };
        Some(Signs::of(match WINDOWS_EVENTS.iter().find(|(ids, _)| ids.contains(&id)) {
            Some((_, Sign::TurnedAway)) if !has_failed() => Sign::Routine,
            Some((_, Sign::Login)) if self.windows_user.value_in(line).is_some_and(is_service) => {
                Sign::Routine
            }
            Some(&(_, sign)) => return Some(Signs::of(sign).with(Sign::Routine)),
            None if ROUTINE_WINDOWS_EVENTS.contains(&id) || is_aes_ticket() => Sign::Routine,
            // The rest of the Security log.
            None if (4608..=5999).contains(&id) => Sign::Unjudged,
            None => return None,
        }))
    }
}

/// The method and path of the first `GET /path`, and what follows them.
fn request_line(line: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    memchr::memchr_iter(b'/', line).find_map(|slash| {
        let before = &line[..slash];
        let at = before.strip_suffix(b"\\").unwrap_or(before).strip_suffix(b" ")?.len();
        let method = line[..at]
            .rsplit(|byte| !byte.is_ascii_uppercase())
            .next()
            .filter(|it| is_one_of(it, METHODS))?;
        let rest = &line[at + 1..];
        let (path, after) = rest.split_at(memchr::memchr(b' ', rest).unwrap_or(rest.len()));
        Some((method, path, after))
    })
}

/// The status in ` HTTP/1.1" 404 12`, or in ` 404 2ms`.
fn status_after(after: &[u8]) -> Option<u32> {
    let mut words = after.split(|&byte| byte == b' ').skip(1);
    let word =
        words.next().and_then(|word| if word.starts_with(b"HTTP/") { words.next() } else { Some(word) })?;
    str::from_utf8(word.strip_suffix(b",").unwrap_or(word))
        .ok()?
        .parse()
        .ok()
        .filter(|status| (100..600).contains(status))
}

/// Whether an access log's line names a user: `203.0.113.9 - alice [10/Oct/2026:13:55:36 +0000]`.
fn names_user(line: &[u8]) -> bool {
    let mut words = line.split(|&byte| byte == b' ').skip(1);
    matches!([words.next(), words.next(), words.next()], [Some(b"-"), Some(user), Some([b'[', ..])] if user != b"-")
}
