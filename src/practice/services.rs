//! What the practice hosts offer: a web site, an SSH banner, a UDP echo and a TCP sink.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use labguard_sandbox::practice::PracticeHost;
use nix::sys::socket::{Backlog, listen};

pub(super) enum Service {
    Tcp(TcpListener, fn(&TcpStream) -> io::Result<()>),
    Echo(UdpSocket),
}

/// A new IPv6 address can be bound only once the kernel has got round to it, even without duplicate detection.
fn patiently<T>(address: SocketAddr, bind: impl Fn(SocketAddr) -> io::Result<T>) -> Result<T> {
    let is_early = |error: &io::Error| error.kind() == io::ErrorKind::AddrNotAvailable;
    for _ in 0..5000 {
        match bind(address) {
            Err(error) if is_early(&error) => std::thread::sleep(Duration::from_millis(1)),
            bound => return bound.with_context(|| format!("cannot listen on {address}")),
        }
    }
    anyhow::bail!("{address} never became usable")
}

impl Service {
    fn tcp(address: SocketAddr, talk: fn(&TcpStream) -> io::Result<()>) -> Result<Self> {
        let listener = patiently(address, TcpListener::bind)?;
        listen(&listener, Backlog::MAXCONN)?;
        Ok(Self::Tcp(listener, talk))
    }

    pub fn web(address: SocketAddr) -> Result<Self> {
        Self::tcp(address, web)
    }

    pub fn all_on(host: IpAddr) -> Result<Vec<Self>> {
        Ok(vec![
            Self::web((host, 80).into())?,
            Self::tcp((host, 22).into(), |mut peer| peer.write_all(b"SSH-2.0-OpenSSH_9.6\r\n"))?,
            Self::tcp((host, 9).into(), |peer| {
                io::copy(&mut BufReader::with_capacity(1 << 18, peer), &mut io::sink()).map(drop)
            })?,
            Self::Echo(patiently((host, 7).into(), UdpSocket::bind)?),
        ])
    }
}

impl AsFd for Service {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Tcp(listener, _) => listener.as_fd(),
            Self::Echo(socket) => socket.as_fd(),
        }
    }
}

/// Every host's services, and the one that this machine runs for itself.
pub(super) fn listen_everywhere() -> Result<Vec<Service>> {
    let mut services = vec![Service::web((IpAddr::from([0u8; 4]), 8000).into())?];
    for host in [PracticeHost::Target, PracticeHost::Outside] {
        for address in host.addresses()? {
            services.extend(host.run_in_namespace(|| Service::all_on(address))?);
        }
    }
    Ok(services)
}

/// Runs until the lab ends.
pub(super) fn serve(services: &[Service]) {
    std::thread::scope(|threads| {
        for service in services {
            threads.spawn(move || match service {
                Service::Tcp(listener, talk) => {
                    listener.incoming().flatten().for_each(|peer| drop(threads.spawn(move || talk(&peer))))
                }
                Service::Echo(socket) => {
                    let mut datagram = vec![0; 65_536];
                    while let Ok((length, peer)) = socket.recv_from(&mut datagram) {
                        let _ = socket.send_to(&datagram[..length], peer);
                    }
                }
            });
        }
    });
}

fn web(mut peer: &TcpStream) -> io::Result<()> {
    peer.set_read_timeout(Some(Duration::from_secs(10)))?;
    let mut request = BufReader::new(peer.take(1 << 20));
    let mut first = String::new();
    request.read_line(&mut first)?;
    let (method, rest) = first.split_once(' ').unwrap_or_default();
    let mut unread = 0;
    for header in request
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty() && rest.contains("HTTP/"))
    {
        unread = header
            .to_ascii_lowercase()
            .strip_prefix("content-length:")
            .and_then(|length| length.trim().parse().ok())
            .unwrap_or(unread);
    }
    io::copy(&mut request.take(unread), &mut io::sink())?;
    let (status, body) = match rest.split([' ', '?']).next().unwrap_or_default() {
        "/" => (
            "200 OK".to_owned(),
            "<html><head><title>Practice host</title></head><body>Welcome to the lab</body></html>\n",
        ),
        "/admin" => ("200 OK".to_owned(), "Staff only\n"),
        "/robots.txt" => ("200 OK".to_owned(), "User-agent: *\nDisallow: /admin\n"),
        "/redirect" => (format!("302 Found\r\nLocation: http://{}/", super::OUTSIDE), ""),
        _ => ("404 Not Found".to_owned(), ""),
    };
    // A server that nmap does not recognise gets minutes of further probes.
    let head = format!(
        "HTTP/1.1 {status}\r\nServer: nginx/1.22.1\r\nContent-Type: text/html\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    peer.write_all((head + if method == "HEAD" { "" } else { body }).as_bytes())
}
