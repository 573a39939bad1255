//! The messages that are known to be harmless. Any other line of the same program is not understood.

use super::table::Sign::Routine;
use super::table::{Wording, checked, plain};

/// A pattern for a message that starts with one of the `alternatives`, in syslog or the journal's JSON.
macro_rules! message {
    ($($alternatives:literal),+ $(,)?) => {
        concat!(r#"(: +|\] +|"MESSAGE" ?: ?")("#, $($alternatives),+, ")")
    };
}

/// Windows Security events that record a logoff, a lock, a query or the system's own start.
pub const ROUTINE_WINDOWS_EVENTS: [u32; 22] = [
    4608, 4627, 4634, 4647, 4672, 4689, 4770, 4778, 4779, 4798, 4799, 4800, 4801, 4802, 4803, 4826, 4902,
    5024, 5033, 5058, 5061, 5379,
];

#[rustfmt::skip]
pub const ROUTINE_WORDINGS: &[Wording] = &[
    // Lines that accompany a failure which is counted on another line are here too.
    checked(Routine, &["sshd", "dropbear"], message!(
        r"Server listening|Received (signal|SIGHUP|disconnect)|Disconnected from|Connection (from|closed|reset)|",
        r"Clos(e|ing) (session|connection)|Starting session|Transferred:|User child is on|subsystem request for sftp|",
        r"(Postponed|Partial) \S+ for|Accepted (key|certificate)|Timeout, client not|input_userauth_request: |",
        r"Read error from remote|fatal: (Write|Read from socket) failed|PAM service\(sshd\) ignoring|",
        r"reverse mapping checking|Address \S+ maps to|Child connection from|Exit \(\S+\)|Running in background")),
    checked(Routine, &["pam_"], message!(
        r"session (opened|closed) for user|check pass; user unknown|password changed for|",
        r"deprecated reading of user environment|Unable to open env file")),
    checked(Routine, &["; command="],
        r#"USER=[^;]+; COMMAND=(list|(/usr)?/s?bin/(((id|whoami|true|ls|df|du|ps|ss|netstat|lsof|lsblk|dmesg|reboot|pg_dump|mysqldump|(apt|apt-get|dnf|yum) (update|upgrade|dist-upgrade|full-upgrade|autoremove|install|list)|systemctl (status|start|restart|reload|daemon-reload)|service \S+ (status|start|restart|reload)|(docker|ufw) (ps|logs|status)|nginx -t)( [\w./@:=+-]+)*)|journalctl( -?-?[a-uw-z0-9][\w.@:=-]*)*|(cat|less|head|tail)( -?\w+)* /var/log/[\w/.-]+))\s*("|$)"#),
    checked(Routine, &[" su:", " su[", " login[", " login:"], message!(
        r"\(to \S+\) \S+ on |Successful su for|[+] \S+ \S+:\S+|(DIALUP AT|LOGIN ON) \S+ BY")),
    checked(Routine, &["useradd", "usermod", "groupadd"], message!(
        r"new (user|group): |add '[^']+' to (shadow )?group|group added to")),
    checked(Routine, &["cron"], message!(
        r"\(\S+\) (CMD|CMDEND) \(([^`$]*\b(run-parts|debian-sa1|sessionclean|e2scrub_all|anacron|certbot|logrotate)\b[^`$]*|",
        r" */(usr/(local|lib\w*|share)|opt)/[\w./-]+( [\w./=-]+)*( *2?>>? *[\w/.&-]+)*)\)|",
        r"\(CRON\) (INFO|STARTUP)|Anacron \S+ started|Job `cron\.\w+' |Normal exit|Will run job|Jobs will be")),
    checked(Routine, &["systemd"], message!(
        r"Start(ing|ed) |Finished |Stop(ping|ped) (target |User |Session |Daily )|Reached target|Listening on|Closed |",
        r"(Created|Removed) slice|Mount(ing|ed) |Reload(ing|ed)|Startup finished|Queued start job|Activating special unit|",
        r"\S+: (Deactivated successfully|Succeeded|Consumed )|Condition check resulted|",
        r"New (session|seat)|Removed session|Session \S+ logged out|Watching system buttons|",
        r"(Initial (clock )?)?synchroniz|Contacted time server|Journal (started|stopped)|(Runtime|System) Journal")),
    checked(Routine, &["kernel"], message!(
        r"Linux version|usb \S+ (new|USB disconnect|Product|Manufacturer|SerialNumber)|EXT4-fs \S+ (re-)?mounted|",
        r"[\w:. -]*Link is (Up|Down)|IPv6: ADDRCONF|\S+ port \d+\S* entered (blocking|disabled|forwarding) state")),
    checked(Routine, &["polkitd"], message!("(Unr|R)egistered Authentication Agent|Load(ing|ed) rules|Finished loading")),
    plain(Routine, &["] connect: client", "] ok download:", "] ok upload:", "ftp session opened", "ftp session closed",
        "connection matched pg_hba.conf", "connection matched file"]),
    checked(Routine, &["] ftp command:", "] ftp response:"],
        r#", "(USER|PASS|SYST|FEAT|PWD|CWD|TYPE|[EP]P?A?SV|LIST|NLST|SIZE|MDTM|RETR|STOR|QUIT|OPTS|NOOP|[123]\d\d|530)\b"#),
    checked(Routine, &["pure-ftpd"], r"\[INFO\] (New connection|Logout|Timeout)|\[NOTICE\] .* (down|up)loaded "),
    checked(Routine, &["dovecot", "imap(", "pop3(", "lmtp("], message!(
        r"(Disconnected: )?(Logged out|Connection closed|Inactivity)|Disconnected for inactivity|(Connect|Disconnect) from|",
        r"(saved mail to|stored mail into)|Dovecot v\S+ .*starting up")),
    checked(Routine, &["postfix"], message!(
        r"(dis)?connect from |\w+: (client=|message-id=|from=<|to=<.*status=sent|uid=\d+ from=|removed)|statistics: |",
        r"\w+ TLS connection established|daemon started|starting the Postfix")),
    // Samba writes each message's time and origin on a line of their own.
    checked(Routine, &["] ../", "] smbd/", "] auth/"], r"^\[[\d/]+ [\d:.]+, +\d+[^\]]*\] \S+\.c:\d+\(\w+\)\s*$"),
    checked(Routine, &["to service ", "successful authz", "smbd version", "daemon_ready"],
        r"connect(ion)? to service |Successful AuthZ|smbd version \S+ started|finished starting up"),
    checked(Routine, &["log:  ", "detail:  "], message!(
        r"connection (received|authenticated)|disconnection: |checkpoint (starting|complete)|starting PostgreSQL|",
        r"database system (is|was) (ready|shut down)|listening on |automatic (vacuum|analyze)|autovacuum launcher|",
        r"(Role|User) \S+ (does not exist|has no password)|Password does not match")),
    checked(Routine, &["[note] ", "[system] "], r"InnoDB|ready for connections|Server socket created|Normal shutdown|Shutdown complete|Starting MariaDB"),
    checked(Routine, &["msg=audit("],
        r"type=(USER_(ACCT|START|END|LOGOUT)|CRED_(ACQ|DISP|REFR)|LOGIN|CRYPTO_\w+|SERVICE_START|DAEMON_START) .*res=(success|1)"),
];
