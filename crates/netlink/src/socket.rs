//! A netlink socket, which sends each change as one batch and never waits for the kernel.

use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{self, MsgFlags, NetlinkAddr, sockopt};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, socket_with};

use super::message::{Message, parse_u32_ne};

const HEADER_LENGTH: usize = 16;
const REQUEST: u16 = libc::NLM_F_REQUEST as u16;
/// The kernel fits each part of a dump to the reader's buffer.
const READ_BUFFER_BYTES: usize = 8192;

pub struct Socket(OwnedFd);

impl Socket {
    /// The socket belongs to the network namespace that this thread is in now.
    pub(super) fn open(protocol: i32) -> nix::Result<Self> {
        let protocol = NonZeroU32::new(protocol.cast_unsigned()).map(Protocol::from_raw);
        let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol);
        socket.map(Self).map_err(|error| Errno::from_raw(error.raw_os_error()))
    }

    pub(super) fn bind(self, port_id: u32, groups: u32) -> nix::Result<Self> {
        socket::bind(self.0.as_raw_fd(), &NetlinkAddr::new(port_id, groups)).map(|()| self)
    }

    /// Whether the receive queue is empty. Nothing is consumed, so once this is `false` it stays so.
    pub fn is_queue_empty(&self) -> bool {
        socket::recv(self.0.as_raw_fd(), &mut [], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_PEEK)
            == Err(Errno::EAGAIN)
    }

    fn send(&self, messages: &[Message]) -> nix::Result<()> {
        let mut batch =
            Vec::with_capacity(messages.iter().map(|message| HEADER_LENGTH + message.body.0.len()).sum());
        for Message { kind, flags, body } in messages {
            batch.extend(((HEADER_LENGTH + body.0.len()) as u32).to_ne_bytes());
            batch.extend([kind.to_ne_bytes(), (flags | REQUEST).to_ne_bytes()].as_flattened());
            batch.extend([0; 8]);
            batch.extend_from_slice(&body.0);
        }
        if batch.len() > 64 * 1024 {
            socket::setsockopt(&self.0, sockopt::SndBuf, &batch.len())?;
        }
        socket::send(self.0.as_raw_fd(), &batch, MsgFlags::empty()).map(drop)
    }

    /// Applies changes. The kernel handles them during the send, so any error is already queued.
    pub fn apply_changes(&self, messages: &[Message]) -> nix::Result<()> {
        self.send(messages)?;
        self.drain(|_, _| {})
    }

    /// Sends `request` and passes the body of each reply to `read`. The kernel continues a dump as it is
    /// read.
    pub(super) fn request<T>(
        &self,
        request: Message,
        mut read: impl FnMut(&[u8]) -> Option<T>,
    ) -> nix::Result<Vec<T>> {
        self.send(&[request])?;
        let mut replies = Vec::new();
        self.drain(|_, body| replies.extend(read(body)))?;
        Ok(replies)
    }

    /// Passes the type and body of every queued message to `handle_message`, and returns the first error
    /// among them.
    pub(super) fn drain(&self, mut handle_message: impl FnMut(u16, &[u8])) -> nix::Result<()> {
        let mut buffer = [0; READ_BUFFER_BYTES];
        let mut result = Ok(());
        loop {
            let mut replies = match socket::recv(self.0.as_raw_fd(), &mut buffer, MsgFlags::MSG_DONTWAIT) {
                Err(Errno::EAGAIN) => return result,
                count => &buffer[..count?],
            };
            while let Some(length) =
                parse_u32_ne(replies).map(|length| length as usize).filter(|_| replies.len() >= HEADER_LENGTH)
            {
                let body = &replies[HEADER_LENGTH..length.clamp(HEADER_LENGTH, replies.len())];
                let kind = u16::from_ne_bytes([replies[4], replies[5]]);
                match i32::from(kind) {
                    libc::NLMSG_ERROR | libc::NLMSG_DONE => {
                        let code = parse_u32_ne(body).unwrap_or(0).cast_signed();
                        result = result.and(if code < 0 { Err(Errno::from_raw(-code)) } else { Ok(()) });
                    }
                    _ if length > replies.len() => result = Err(Errno::EMSGSIZE),
                    _ => handle_message(kind, body),
                }
                replies = replies.get(length.max(HEADER_LENGTH).next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

impl From<OwnedFd> for Socket {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
