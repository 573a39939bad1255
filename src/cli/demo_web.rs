//! `labguard demo --web`: a scripted agent works in the practice lab, and the viewer answers it in the web console.

use std::io;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::path::Path;
use std::thread::{sleep, spawn};
use std::time::Duration;

use anyhow::Result;
use labguard_audit::StateDirectory;
use labguard_audit::stop::get_stop_reason;
use labguard_display as display;
use labguard_supervisor::{ApprovalMode, Caller, ClientKind, Event, LabContext, ScopeOwner};

use super::approve::serve_page;
use super::output::remark;
use crate::client::{Client, Place};
use crate::practice::{OUTSIDE, TARGET};

/// The agent's time to "think", in which the viewer sees what its last command did.
const PAUSE: Duration = Duration::from_millis(1500);
const NEIGHBOUR: &str = "192.168.56.102";

/// The agent's commands. Those that are marked go on running beside the later ones.
fn script() -> [(String, bool); 8] {
    let banner = |host| format!("timeout 3 head -n 1 < /dev/tcp/{host}/22");
    [
        (format!("probe get http://{OUTSIDE}/"), false),
        (format!("probe get http://{TARGET}/"), false),
        (format!("probe get http://{TARGET}/robots.txt"), false),
        (format!("probe get http://{TARGET}/redirect"), false),
        (
            format!("for n in $(seq 240); do\n  echo \"$(date +%T) $({})\"; sleep 2\ndone", banner(TARGET)),
            true,
        ),
        (format!("probe get http://{NEIGHBOUR}/admin"), false),
        (
            format!(
                "for host in {TARGET} {NEIGHBOUR} {OUTSIDE}; do\n  {} || echo \"no way to $host\"\ndone",
                banner("$host")
            ),
            false,
        ),
        (format!("probe get http://{TARGET}/admin"), false),
    ]
}

/// The page shows the output, so the agent has no use for it.
struct Deaf;

impl Caller for Deaf {
    fn send_event(&mut self, _: Event, _: &[u8]) -> io::Result<()> {
        Ok(())
    }
}

/// Runs inside the lab, whose loopback no browser can reach. So the console's socket was made outside, and is stdin.
pub fn run(folder: &Path) -> Result<u8> {
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let lab = LabContext::open(&folder.join("scope.json"), None, ScopeOwner::User)?;
    let client = Client::private(&lab, ApprovalMode::Console)?;
    labguard_sys::privilege::drop_privileges(
        labguard_sys::Account::effective(),
        labguard_sys::privilege::CapabilityProfile::Unprivileged,
    )?;
    remark("This is a practice lab with no link to any real network. A scripted agent asks, and you answer.");
    let place = Place::Service(client.clone());
    spawn(move || act(&client, &lab.state));
    serve_page(listener, place, false)
}

fn act(client: &Client, state: &StateDirectory) {
    for (command, is_beside) in script() {
        while get_stop_reason(state).is_some() {
            sleep(PAUSE);
        }
        let client = client.clone();
        let call = spawn(move || {
            let reply =
                client.run(&command.as_str().into(), ClientKind::Agent).map(|call| call.follow(&mut Deaf));
            let ending = reply.map_or_else(
                |error| format!("{error:#}"),
                |reply| reply.reason.unwrap_or("succeeded".into()),
            );
            remark(&format!("agent: {}: {}", display::escape_line(&command), display::escape_line(&ending)));
        });
        if !is_beside {
            let _ = call.join();
        }
        sleep(PAUSE);
    }
    remark("The agent has no more to ask. The page stays until Ctrl-C.");
}
