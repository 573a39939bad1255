//! A tool that tries one thing and says whether it worked. It is labguard's own binary, so the demo
//! and `doctor` need nothing installed.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use caps::CapSet;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

const PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Subcommand)]
pub enum Probe {
    /// Fetch a page from http://ADDRESS/, following a redirect
    Get { url: String },
    /// Connect by TCP
    Tcp { to: SocketAddr },
    /// Send a datagram and wait for its echo
    Udp { to: SocketAddr },
    /// Look at a path without opening it
    Stat { path: PathBuf },
    /// List a folder
    List { path: PathBuf },
    /// Make a file, read it back and remove it
    Write { path: PathBuf },
    /// Make a Unix socket
    UnixSocket,
    /// Succeed if the bounding set holds any capability
    Capabilities,
    /// Succeed if a variable is set
    Variable { name: String },
    /// Succeed if this process is in the namespace that is named as in /proc/self/ns
    Namespace { name: String },
}

/// The line of a profile that makes it run the probe. The tool's name must end in `probe`.
pub fn program_line(labguard: &Path) -> String {
    format!("program = [{}]\n", toml::Value::from(labguard.to_string_lossy().as_ref()))
}

impl Probe {
    /// What it found, if it worked.
    pub fn attempt(self) -> Result<String> {
        match self {
            Self::Get { url } => return get(&url, true),
            Self::Tcp { to } => drop(TcpStream::connect_timeout(&to, PATIENCE)?),
            Self::Udp { to } => {
                let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
                socket.set_read_timeout(Some(PATIENCE))?;
                socket.send_to(b"probe", to)?;
                socket.recv(&mut [0; 8])?;
            }
            Self::Stat { path } => _ = path.metadata()?,
            Self::List { path } => drop(path.read_dir()?),
            Self::Write { path } => {
                fs::File::create_new(&path)?.write_all(b"probe")?;
                let read = fs::read(&path);
                fs::remove_file(&path)?;
                ensure!(read? == b"probe", "the file did not read back");
            }
            Self::UnixSocket => drop(socket(AddressFamily::Unix, SockType::Stream, SockFlag::empty(), None)?),
            Self::Capabilities => ensure!(!caps::read(None, CapSet::Bounding)?.is_empty(), "none"),
            Self::Variable { name } => drop(std::env::var(name)?),
            Self::Namespace { name } => {
                let kind = name.split(':').next().unwrap_or_default();
                ensure!(
                    Path::new("/proc/self/ns").join(kind).read_link()? == Path::new(&name),
                    "it is another one"
                );
            }
        }
        Ok("it worked".into())
    }
}

fn get(url: &str, may_follow: bool) -> Result<String> {
    let rest = url.strip_prefix("http://").context("the URL must start with http://")?;
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    let to: SocketAddr = host.parse().or_else(|_| format!("{host}:80").parse())?;
    let mut connection =
        TcpStream::connect_timeout(&to, PATIENCE).with_context(|| format!("cannot connect to {to}"))?;
    connection.set_read_timeout(Some(PATIENCE))?;
    connection.write_all(format!("GET /{path} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes())?;
    let mut response = String::new();
    connection.take(1 << 16).read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").context("the answer is not HTTP")?;
    match head.lines().find_map(|line| line.strip_prefix("Location: ")).filter(|_| may_follow) {
        Some(next) => get(next, false).with_context(|| format!("{url} redirects to {next}")),
        None => Ok(format!("{}\n{}", head.lines().next().unwrap_or_default(), body.trim_end())),
    }
}
