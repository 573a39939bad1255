//! Tells a person on stderr how far a long job has come.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

const QUIET_AT_FIRST: Duration = Duration::from_secs(1);
const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Progress {
    due: Instant,
    is_on_terminal: bool,
    has_spoken: bool,
}

impl Progress {
    pub fn start() -> Self {
        Self {
            due: Instant::now() + QUIET_AT_FIRST,
            is_on_terminal: stderr().is_terminal(),
            has_spoken: false,
        }
    }

    /// Call this often. A terminal's line is redrawn, and anything else gets a new line now and then.
    pub fn tell(&mut self, text: impl FnOnce() -> String) {
        if Instant::now() >= self.due {
            let (start, end, pause) =
                if self.is_on_terminal { (CLEAR_LINE, "", 200) } else { ("", "\n", 5000) };
            let _ = write!(stderr(), "{start}labguard: {}{end}", text());
            (self.due, self.has_spoken) = (Instant::now() + Duration::from_millis(pause), true);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.has_spoken && self.is_on_terminal {
            let _ = write!(stderr(), "{CLEAR_LINE}");
        }
    }
}
