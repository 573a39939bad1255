//! The web console: one page, served on loopback by an unprivileged client of the service.
//!
//! `links` keeps the [`view::View`] in step with the services, `history` with the log, and `routes` gives it to the page.

mod access;
mod detail;
mod history;
mod hosts;
mod index;
mod links;
mod routes;
mod server;
mod view;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::watch;

use crate::client::Place;
use access::Access;
use history::History;
use view::View;

/// What the server's tasks and threads share.
struct Shared {
    access: Access,
    place: Place,
    view: watch::Sender<View>,
    history: History,
}

impl Shared {
    /// Changes the view, and wakes every page that waits for that.
    fn publish(&self, change: impl FnOnce(&mut View) -> bool) {
        self.view.send_if_modified(|view| {
            let has_changed = change(view);
            view.version += u64::from(has_changed);
            has_changed
        });
    }
}

/// Port 0 takes any free one.
pub fn listen(port: u16) -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on 127.0.0.1:{port}"))
}

/// Serves until the process is ended. `announce` gets the page's address, with its secret, once the service has let us in.
pub fn serve(listener: TcpListener, place: Place, announce: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let access = Access::new(listener.local_addr()?.port())?;
    let shared =
        Arc::new(Shared { access, place, view: watch::Sender::default(), history: History::default() });
    history::follow(&shared);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        links::start(&shared).await?;
        announce(&shared.access.address())?;
        server::accept(listener, shared).await
    })
}
