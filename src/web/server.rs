//! Accepts connections. Every account on the machine can open one, so none may crowd out the operator's.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::{Shared, routes};

/// Past this many connections that have not shown the secret, the oldest of them is closed.
const MOST_STRANGERS: usize = 256;
const MOST_HEADER_BYTES: usize = 64 * 1024;

pub(super) async fn accept(listener: std::net::TcpListener, shared: Arc<Shared>) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let mut strangers = Vec::<(JoinHandle<()>, Arc<AtomicBool>)>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, the socket would stay readable and the loop would spin.
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        strangers.retain(|(task, is_known)| !task.is_finished() && !is_known.load(Ordering::Relaxed));
        if strangers.len() >= MOST_STRANGERS {
            strangers.remove(0).0.abort();
        }
        let is_known = Arc::<AtomicBool>::default();
        strangers.push((tokio::spawn(converse(stream, shared.clone(), is_known.clone())), is_known));
        // The new connection is read before the next is accepted, so that a flood cannot push it out unheard.
        tokio::task::yield_now().await;
    }
}

async fn converse(stream: TcpStream, shared: Arc<Shared>, is_known: Arc<AtomicBool>) {
    let service = service_fn(|request: hyper::Request<_>| {
        is_known.fetch_or(shared.access.has_secret(request.headers()), Ordering::Relaxed);
        let shared = shared.clone();
        async move { Ok::<_, Infallible>(routes::respond(request, shared).await) }
    });
    let _ = stream.set_nodelay(true);
    // With a timer, hyper closes a connection whose request has not come within 30 seconds.
    let mut http = http1::Builder::new();
    let _ = http
        .timer(TokioTimer::new())
        .max_buf_size(MOST_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
