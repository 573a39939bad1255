//! The remote commands that only read, when a POSIX shell runs them.

use regex_lite::Regex;

use crate::command::{self, Redirect, SimpleCommand};

/// Programs that write nothing, whatever their arguments.
const READ_PROGRAMS: &str = "id whoami groups uname arch nproc pwd cd ls stat readlink realpath basename dirname \
    cat tac zcat head tail wc nl od hexdump strings base64 grep egrep fgrep zgrep cut tr rev column diff cmp \
    md5sum sha1sum sha256sum sha512sum echo printf true false test sleep exit printenv which whereis type locate \
    ps pgrep pstree w who last uptime free df du lsblk lscpu lsmod lsof lsb_release netstat getent getcap getfacl lsattr";

enum ArgumentRule {
    /// The arguments, each after a space, must match this pattern as a whole.
    Only(&'static str),
    /// No argument may match this pattern.
    Except(&'static str),
}
use ArgumentRule::{Except, Only};

/// Programs that only read with some arguments.
const RESTRICTED_PROGRAMS: [(&str, ArgumentRule); 17] = [
    ("find", Except("^-(delete|exec|ok|fprint|fls)")),
    ("sort", Except("^-[^-]*o|^--(o|co)")),
    ("file", Except("^-[^-]*C|^--co")),
    ("ss", Except("^-[^-]*[KD]|^--(k|di)")),
    ("uniq", Only("( -[cdiu]+)*")),
    ("env mount ipconfig systeminfo", Only("")),
    ("hostname", Only("( -[AIdfis])*")),
    ("date", Only(r"( -u)?( \+\S+)?")),
    ("ifconfig", Only(r"( -a| \w+)?")),
    ("arp route", Only("( -[aen]+)*")),
    ("ip", Only(r"( -(4|6|br|c|d|j|o|s))* (a|addr|address|r|route|link|n|neigh)( (show|list)( [\w.]+)*)?")),
    ("crontab", Only(" -l")),
    ("sudo", Only("( -n)? -n?ll?")),
    ("dpkg", Only(r" (-[lLsS]|--list)( [\w*/][\w*/.+-]*)*")),
    ("rpm", Only(" -qa")),
    (
        "systemctl",
        Only(r" (status|cat|is-active|is-enabled|list-units|list-unit-files|list-timers)( [\w@.=-]+)*"),
    ),
    ("sed", Only(r" -n \d+(,(\d+|\$))?p( [\w/.][^ ]*)*")),
];

pub(super) fn is_read_only(command_text: &str) -> bool {
    // The lexer follows bash. In dash, `$'...'` ends at a different quote.
    !command_text.contains("$'")
        && command::parse(command_text, true).is_ok_and(|stages| stages.iter().all(is_read_only_stage))
}

fn is_read_only_stage(stage: &SimpleCommand) -> bool {
    let writes_file =
        |redirect: &Redirect| matches!(redirect, Redirect::File { path, .. } if path != "/dev/null");
    let words: Vec<_> = stage.words.iter().map(|word| word.text.as_str()).collect();
    !stage.redirects.iter().any(writes_file) && is_read_only_argv(&words)
}

fn is_read_only_argv(argv: &[&str]) -> bool {
    let [path, arguments @ ..] = argv else { return true };
    let directories = ["/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"];
    let program = directories.iter().find_map(|directory| path.strip_prefix(directory)).unwrap_or(path);
    let is_among = |programs: &str| programs.split_ascii_whitespace().any(|listed| listed == program);
    let rule = RESTRICTED_PROGRAMS.iter().find(|(programs, _)| is_among(programs)).map(|(_, rule)| rule);
    match (program, arguments, rule) {
        ("sudo", ["-n", command @ ..] | command, _)
            if command.first().is_some_and(|it| !it.starts_with('-')) =>
        {
            // Without this limit, the recursion would be as deep as the command is long.
            !command[0].ends_with("sudo") && is_read_only_argv(command)
        }
        // bash's builtins evaluate the subscript in `-v NAME[...]`, command substitutions included.
        ("printf" | "test", ..) if arguments.iter().any(|argument| argument.starts_with("-v")) => false,
        (_, _, Some(Only(pattern))) => {
            let joined: String = arguments.iter().flat_map(|argument| [" ", argument]).collect();
            Regex::new(&format!("^(?:{pattern})$")).is_ok_and(|regex| regex.is_match(&joined))
        }
        (_, _, Some(Except(pattern))) => {
            Regex::new(pattern).is_ok_and(|regex| !arguments.iter().any(|argument| regex.is_match(argument)))
        }
        (_, _, None) => is_among(READ_PROGRAMS),
    }
}
