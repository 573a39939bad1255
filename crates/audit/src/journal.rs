//! Sends each head to the system journal, so that journal forwarding keeps a copy off the host.

use std::os::unix::net::UnixDatagram;
use std::path::Path;

use labguard_display as display;

use super::head::Head;

const SOCKET: &str = "/run/systemd/journal/socket";

/// Creating the socket takes longer than sending, so it is cached.
#[derive(Default)]
pub struct Journal(Option<UnixDatagram>);

impl Journal {
    /// Best effort: there may be no journal, and a busy one must not block a run.
    pub fn publish(&mut self, state: &Path, head: &Head) {
        let state = state.to_string_lossy();
        let (state, Head { lines, sha256, .. }) = (display::escape_line(&state), head);
        let fields = format!(
            "MESSAGE=log head: {lines} lines, sha256 {sha256}, in {state}\nPRIORITY=6\nSYSLOG_IDENTIFIER=labguard\n\
             LABGUARD_STATE={state}\nLABGUARD_LINES={lines}\nLABGUARD_HEAD={sha256}\n"
        );
        let open = || UnixDatagram::unbound().ok().filter(|socket| socket.set_nonblocking(true).is_ok());
        self.0 = self.0.take().or_else(open);
        let _ = self.0.as_ref().map(|socket| socket.send_to(fields.as_bytes(), SOCKET));
    }
}
