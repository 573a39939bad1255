//! What every subcommand shares when it prints.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use labguard_display as display;
use serde::Serialize;

use super::COULD_NOT_PROCEED;

/// What a shell reports for a program ended by SIGPIPE.
const PIPE_CLOSED: u8 = 141;

/// Prints one line on stdout, passing a closed pipe up as an error.
macro_rules! say {
    ($($format:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), $($format)*)?
    }};
}
pub(super) use say;

/// Prints a heading, bold on a terminal unless NO_COLOR is set.
pub fn heading(text: &str) -> Result<()> {
    let is_styled =
        io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if is_styled {
        say!("\n\x1b[1m{text}\x1b[0m")
    } else {
        say!("\n{text}")
    }
    Ok(())
}

/// Prints one line on stderr, safe for a terminal.
pub fn remark(text: &str) {
    let _ = io::stderr().write_all(format!("{}\n", display::escape_block(text)).as_bytes());
}

/// Prints a value as one line of JSON.
pub fn json(value: &impl Serialize) -> Result<()> {
    say!("{}", display::escape_json(&serde_json::to_string(value)?));
    Ok(())
}

/// Reports an error that ended a subcommand, and gives the exit code.
pub fn failure(error: &anyhow::Error, as_json: bool) -> u8 {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return PIPE_CLOSED;
    }
    let reason = format!("{error:#}");
    remark(&format!("labguard: {reason}"));
    if as_json {
        let _ = json(&serde_json::json!({ "error": reason }));
    }
    COULD_NOT_PROCEED
}
