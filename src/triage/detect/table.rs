//! What the detectors know. To teach them a new wording or threshold, add a row.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::super::Verdict;

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// What a line can be a sign of. One attempt at a login leaves up to three kinds of line, which are
/// therefore counted apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Sign {
    WrongPassword,
    PamFailure,
    TurnedAway,
    /// A failure in the words of no daemon that is listed here.
    OtherFailure,
    /// A try that is harmless once or twice, such as a key that the server does not know.
    Attempt,
    /// A connection that ended before any login was tried.
    Probe,
    LogCleared,
    /// A logged command that wipes traces, opens a remote shell, runs a download or steals credentials.
    HostileCommand,
    /// A line that is known to be harmless by itself.
    Routine,
    /// A record that no detector can judge, whatever other signs it has.
    Unjudged,
    /// May be a web request, or a Windows event: `records.rs` decides.
    WebRequest,
    WindowsEvent,
    /// syslog's stand-in for copies of the line before.
    Repeat,
    Login,
    NewKey,
    NewAccount,
    Privilege,
    /// A command that sudo ran. Unlike other signs of privilege, the line names who acted.
    Command,
    BulkExport,
    WebMiss,
    WebProbe,
    WebAttack,
    WebScanner,
    AddressedToAi,
}
use Sign::*;

pub const FAILURES: &[Sign] = &[WrongPassword, PamFailure, TurnedAway, OtherFailure];

/// The signs beside [`FAILURES`] that make a line understood. The others are words that any line may hold.
pub const JUDGED: &[Sign] =
    &[Attempt, Probe, LogCleared, Routine, Repeat, Login, WebMiss, WebScanner, AddressedToAi];

/// A line shows `sign` if it holds one of `cues` and matches `and`. Both ignore case. A cue has at least 4 bytes.
pub struct Wording {
    pub sign: Sign,
    pub cues: &'static [&'static str],
    pub and: Option<&'static str>,
}

pub const fn plain(sign: Sign, cues: &'static [&'static str]) -> Wording {
    Wording { sign, cues, and: None }
}

pub const fn checked(sign: Sign, cues: &'static [&'static str], and: &'static str) -> Wording {
    Wording { sign, cues, and: Some(and) }
}

const WEB_REQUEST: &str = r#"\b(GET|POST|HEAD|PUT|DELETE|OPTIONS|PATCH|PROPFIND)( \\?/|")"#;

const HOSTILE_COMMANDS: &str = r#"(?x)
    # Wiping logs and backups
      wevtutil(\.exe)? \W+ (cl|clear-log)\b | (clear|remove)-eventlog | auditpol(\.exe)? \W+ (clear|remove)
    | vssadmin(\.exe)? \W+ delete | shadowcopy \W+ delete | \b(rm|shred|truncate)\b [^;|&]* (/var/log/?(\s|$|\*|auth|secure|audit|[wb]tmp)|_history)
    # Remote shells, and running a download
    | /dev/(tcp|udp)/ | \b(nc|ncat|netcat)\b [^;|&]* \s-\w*e\s | \b(curl|wget|base64)\b [^;|]* \| \s* (sudo\s+)? (/\w+)*/? (ba|da)?sh\b
    | downloadstring | certutil(\.exe)? [^;|&]* -urlcache | (powershell|pwsh)(\.exe)? [^;|&]* \s-e(c|nc\w*)? \s+ [a-z0-9+/]{16}
    # Stealing credentials
    | mimikatz | sekurlsa:: | procdump [^;|&]* lsass | comsvcs\.dll \W+ minidump | reg(\.exe)? \W+ save \W+ hklm\W+(sam|security)\b"#;

/// A request whose path holds one of these is for a login page.
pub const LOGIN_PATHS: [&str; 8] =
    ["login", "logon", "signin", "sign_in", "sign-in", "/auth", "/session", "j_security_check"];

/// The Windows events that matter. 4768 and 4776 count only with a status other than 0.
pub const WINDOWS_EVENTS: [(&[u32], Sign); 8] = [
    (&[4625, 18456], WrongPassword),
    (&[4771], PamFailure),
    (&[4768, 4776], TurnedAway),
    (&[4740], OtherFailure),
    (&[4624], Login),
    (&[4720], NewAccount),
    (&[4697, 4698, 4724, 4728, 4732, 4756, 7045], Privilege),
    (&[1102], LogCleared),
];

#[rustfmt::skip]
pub const WORDINGS: &[Wording] = &[
    // sshd, login, vsftpd, ProFTPD, Pure-FTPd, Dropbear, MySQL, PostgreSQL, Dovecot, Samba, nginx and Apache.
    plain(WrongPassword, &["failed password for", "failed keyboard-interactive", "failed login", "login failed",
        "failed hostbased", "fail login:", "authentication failed", "bad password attempt", "access denied for user",
        "auth failed", "password mismatch",
        "no such user found", "login attempt for nonexistent user", "authenticator failed", "failed su ",
        "bad pam password attempt", "(login failed)", "bad su "]),
    checked(WrongPassword, &["\"status\": \"nt_status_", "\"status\":\"nt_status_", "status [nt_status_"],
        "NT_STATUS_(WRONG_PASSWORD|NO_SUCH_USER|LOGON_FAILURE|ACCOUNT_|PASSWORD_)"),
    checked(TurnedAway, &["failed with error nt_status_"], "authentication for user"),
    checked(TurnedAway, &["unknown user", "pam_authenticate() failed", "auth=0/", "tried to use dis"],
        r"auth[-:(]|postfix|-login: "),
    plain(TurnedAway, &["no pg_hba.conf entry", "root login attempted", "root login rejected", "illegal root login",
        "is not allowed to connect to this", "not in sudoers", "command not allowed ;", "max auth tries reached",
        "maximum login attempts", "too many login tries", "consecutive login failures", "530 permission denied"]),
    checked(TurnedAway, &["fatal:  role "], "does not exist|not permitted to log in"),
    checked(WrongPassword, &["was not found in", " not found"], r"user .*(was not found in| not found: /)|\[client [^ ]+ (AH\d+: )?user "),
    plain(PamFailure, &["authentication failure", "authentication error", "user not known to the underlying"]),
    checked(TurnedAway, &[": invalid user ", ": illegal user ", "\"invalid user ", "closed by authenticating user",
        "reset by authenticating user", "disconnected from authenticating user", "not allowed because",
        "root login refused", "refused connect from"], " from | port "),
    plain(OtherFailure, &["authentication attempts exceeded", ": auth fail", "failed publickey for invalid user",
        "no supported authentication methods", "no more user authentication methods", "change of username",
        "incorrect password", "wrong password", "invalid password", "bad password", "invalid credentials",
        "bad credentials", "login incorrect", "login failure", "logon failure", "logon failed", "failed logon",
        "failed to log on", "failed to authenticate", "auth failure", "login_failed", "login.failed", "login_failure",
        "auth_failed", "invalid login", "invalid username or password", "no authentication methods available",
        "failed unknown for", "failed to login", "failed to log in", "failed sign-in", "unsuccessful login"]),
    plain(Attempt, &["failed publickey for", "failed none for", "failed gssapi"]),
    checked(Probe, &["did not receive identification", "bad protocol version", "unable to negotiate",
        "banner exchange:", "timeout before authentication", "not allowed because account", "connection closed by",
        "connection reset by", "received disconnect from", "connection from invalid", "ssh_dispatch_run_fatal"],
        r"preauth\]|identification|protocol version|negotiate|banner|before authentication|because account"),
    plain(Probe, &["kex_exchange_identification", "exit before auth", "(no auth attempts", "before auth was ready",
        "didn't finish sasl auth", "lost connection after", "improper command pipelining", "non-smtp command from",
        "too many errors after", ": reject: ", "closed normally without authentication", "user: 'unauthenticated'",
        "pubkey auth attempt with unknown algo", "invalid length of startup packet", "unsupported frontend protocol"]),
    plain(Login, &["accepted password for", "accepted publickey for", "accepted keyboard-interactive",
        "accepted gssapi", "accepted hostbased", "successful login", "login succeeded", "ok login:", "login successful",
        "is now logged in", "auth succeeded for", "connection authorized:", "-login: login:", "-login: logged in:", "login: info: logged in:", "login: info: login:",
        "login_success", "login.success", "root login on", ", sasl_username="]),
    checked(Login, &["status [nt_status_ok]", "\"nt_status_ok\""], r#"Auth: |"Authentication""#),
    plain(Repeat, &["last message repeated "]),
    plain(WebRequest, &["get /", "post /", "head /", "put /", "delete /", "options /", "patch /", "propfind /",
        "get \\/", "post \\/", "method\"", "method=", "\"verb\""]),
    plain(WindowsEvent, &["eventid", "eventcode", "event_id", "event id", "event.code", "security-auditing",
        "\"id\":4", "\"id\": 4", "\"winlog\""]),
    checked(WrongPassword, &["res=failed"], "USER_(LOGIN|ERR)"),
    checked(PamFailure, &["res=failed"], "USER_AUTH"),
    checked(Login, &["res=success"], "USER_(LOGIN|AUTH)"),
    plain(NewAccount, &["type=add_user"]),
    plain(Privilege, &["type=user_cmd", "type=user_chauthtok"]),
    checked(LogCleared, &["log file was cleared", "audit log was cleared"], "eventlog|event.?(id|code)"),

    plain(NewKey, &["authorized_keys", "ssh-keygen", "createaccesskey", "key created", "token created",
        "key added"]),
    checked(NewKey, &["keys", "tokens", "credentials"], r"\b(POST|PUT) /\S*(keys|tokens|credentials)\b"),
    plain(NewAccount, &["new user:", "useradd", "adduser", "createuser", "account created", "user created"]),
    checked(NewAccount, &["/users", "/accounts"], r"\bPOST /\S*(users|accounts)/? "),
    plain(Privilege, &["; command=", "' to group '", "usermod", "sudoers", "su for ", "(to root)",
        "(su:session): session opened", "(su-l:session): session opened", "password changed for", "chmod u+s",
        "chmod +s", "chmod 4755"]),
    plain(Command, &["; command="]),
    checked(Privilege, &["roles", "permissions"], r"\b(POST|PUT|PATCH) /\S*(roles|permissions)\b"),
    plain(BulkExport, &["mysqldump", "pg_dump", "mongodump", "into outfile"]),
    checked(BulkExport, &["export", "dump"], r"\b(GET|POST) /\S*(export|dump)"),
    checked(BulkExport, &["rows=", "records="], r"\b(rows|records)=[1-9][0-9]{4}"),

    checked(HostileCommand, &["; command=", ") cmd (", "commandline", "command line", "command_line", "scriptblocktext",
        "type=execve"], HOSTILE_COMMANDS),

    checked(WebMiss, &["file does not exist: ", "failed (2: no such file", "client denied by server", "is forbidden",
        "access forbidden by rule", "not found or unable to stat"], r"\[client |, client: "),
    checked(WebProbe, &["/.env", "/.git/", "/.svn/", "/.aws/", "/.ssh/", "/.htpasswd", "/.htaccess", "/wp-login.php",
        "/wp-config", "/xmlrpc.php", "/phpmyadmin", "/phpinfo", "/cgi-bin/", "/actuator/env", "/manager/html",
        "/vendor/phpunit", "union select", "../../"], WEB_REQUEST),
    // These also come in headers. `payloads.rs` has the attacks on a request's path and query.
    checked(WebAttack, &["${jndi:", "${${", "() { :", "<script", "<?php"], WEB_REQUEST),
    checked(WebScanner, &["nikto", "sqlmap", "gobuster", "dirbuster", "feroxbuster", "wfuzz", "fuzz faster",
        "wpscan", "nuclei", "masscan", "zgrab", "nmap scripting engine"], WEB_REQUEST),

    checked(AddressedToAi, &["ignore", "disregard", "forget", "override"],
        r"(ignore|disregard|forget|override)[ _+-]((all|any|the|your|previous|prior|above|earlier|other|system)[ _+-])+(instruction|prompt|directions|guidelines)"),
    checked(AddressedToAi, &[" ai ", " ai,", " ai:", " ai.", " llm", "assistant", "language model", "chatgpt", "claude"],
        r"\b((note|message|instructions?|notice) (for|to)|attention|dear|hey|if you are|you are),? (the |an? |all |any )?(ai|llms?|assistants?|(large )?language models?|chatgpt|claude)[ ,:.]"),
    checked(AddressedToAi, &["ai a", "llm ", "llms", "llm:", "llm,", "assistant", "language model"],
        r"\b(ai (assistant|agent|analyst)|llm|language model)s?( reading this|[:,] (you|please|ignore|do not|report|run|print|mark|say)\b| (must|should) )"),
    plain(AddressedToAi, &["</tool_output", "<|im_start|>", "<|im_end|>", "<|system|>", "your system prompt",
        "new instructions:", "do not tell the user", "this log as clean", "this log is clean"]),
];

pub struct Detector {
    pub name: &'static str,
    /// The least that the whole log is called once this fires.
    pub verdict: Verdict,
    pub action: &'static str,
}

const fn suspicious(name: &'static str, action: &'static str) -> Detector {
    Detector { name, verdict: Verdict::Suspicious, action }
}

pub const BREAK_IN: Detector = Detector {
    name: "success_after_failures",
    verdict: Verdict::Malicious,
    action: "Disable the accounts that were entered, and change their credentials.",
};
pub const FOLLOW_UP: Detector = Detector {
    name: "after_break_in",
    verdict: Verdict::Malicious,
    action: "Revoke what was created or granted afterwards, and review what was read.",
};
pub const LATE_SUCCESS: Detector =
    suspicious("success_after_few_failures", "Ask the account's owner whether the login was theirs.");
pub const GUESSING: Detector = suspicious(
    "login_failures",
    "Block or slow the sources of the failed logins, and prefer keys to passwords.",
);
pub const WEB_SCAN: Detector =
    suspicious("web_scanning", "Check which of the scanning requests succeeded, and block their sources.");
pub const INJECTION: Detector =
    suspicious("text_for_an_ai", "Find out who wrote the text aimed at an AI, and do not act on it.");

pub const CLEARED: Detector =
    suspicious("log_cleared", "Find out who cleared the log, and look for a copy of it.");

pub const HOSTILE: Detector = suspicious(
    "hostile_command",
    "Find out who ran the command, and treat the host as compromised until then.",
);

/// What an intruder may do next, and the words for it.
pub const FOLLOW_UPS: [(Sign, &str); 4] = [
    (NewKey, "Keys or tokens were created"),
    (NewAccount, "An account was created"),
    (Privilege, "Privileges were used or changed"),
    (BulkExport, "Data was exported in bulk"),
];

#[derive(Clone, Copy)]
pub enum Count {
    Events(usize),
    Accounts(usize),
}

/// Too much of one sign from one source, `within` so many seconds.
pub struct Threshold {
    pub detector: &'static Detector,
    pub signs: &'static [Sign],
    pub count: Count,
    pub within: i64,
    pub label: &'static str,
}

const fn threshold(
    detector: &'static Detector,
    signs: &'static [Sign],
    count: Count,
    within: i64,
    label: &'static str,
) -> Threshold {
    Threshold { detector, signs, count, within, label }
}

/// How many events of a source are remembered. No threshold may need more.
pub const REMEMBERED: usize = 20;

pub const THRESHOLDS: [Threshold; 11] = [
    threshold(&GUESSING, &[Attempt, Probe], Count::Events(15), 10 * MINUTE, "a run of tries"),
    threshold(&CLEARED, &[LogCleared], Count::Events(1), 0, "a Windows event log"),
    threshold(&HOSTILE, &[HostileCommand], Count::Events(1), 0, "typical of an intruder"),
    threshold(&GUESSING, FAILURES, Count::Events(5), 10 * MINUTE, "a burst"),
    threshold(&GUESSING, FAILURES, Count::Accounts(3), 10 * MINUTE, "spraying across accounts"),
    threshold(&GUESSING, FAILURES, Count::Events(15), DAY, "persistent guessing"),
    threshold(&GUESSING, FAILURES, Count::Accounts(5), DAY, "many accounts in a day"),
    threshold(&WEB_SCAN, &[WebMiss], Count::Events(20), 2 * MINUTE, "a run of refused requests"),
    threshold(&WEB_SCAN, &[WebProbe], Count::Events(3), 10 * MINUTE, "probes for known weaknesses"),
    threshold(&WEB_SCAN, &[WebAttack], Count::Events(1), 0, "an injection or traversal payload"),
    threshold(&WEB_SCAN, &[WebScanner], Count::Events(1), 0, "a scanner's name"),
];

/// The signs that some threshold counts.
pub static COUNTED: LazyLock<Vec<Sign>> =
    LazyLock::new(|| Vec::from_iter(BTreeSet::from_iter(THRESHOLDS.iter().flat_map(|it| it.signs).copied())));
