//! Typed messages between processes, over a Unix stream socket.
//!
//! A frame is two little-endian 32-bit lengths, a JSON message, and raw bytes that go with it.

#![forbid(unsafe_code)]

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

const HEADER_LENGTH: usize = 8;
/// The frame size limit between labguard's own processes. It fits the longest argv that a glob can expand to.
const TRUSTED_LIMIT: usize = 256 * 1024 * 1024;

pub fn encode_frame(message: &impl Serialize, data: &[u8]) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; HEADER_LENGTH];
    serde_json::to_writer(&mut frame, message)?;
    let lengths = [frame.len() - HEADER_LENGTH, data.len()].map(|length| (length as u32).to_le_bytes());
    frame[..HEADER_LENGTH].copy_from_slice(lengths.as_flattened());
    frame.extend_from_slice(data);
    Ok(frame)
}

fn parse_lengths(buffer: &[u8]) -> Option<[usize; 2]> {
    Some(buffer.as_chunks().0.first_chunk()?.map(|length| u32::from_le_bytes(length) as usize))
}

/// Removes and decodes the first frame of `buffer` once it is complete. A frame larger than `limit` is
/// rejected from its header alone.
pub fn decode_frame<T: DeserializeOwned>(
    buffer: &mut Vec<u8>,
    limit: usize,
) -> io::Result<Option<(T, Vec<u8>)>> {
    let Some([message, data]) = parse_lengths(buffer) else { return Ok(None) };
    if message.saturating_add(data) > limit {
        return Err(io::Error::new(
            ErrorKind::InvalidData,
            format!("the message is larger than the limit of {limit} bytes"),
        ));
    }
    let Some(body) = buffer.get(HEADER_LENGTH..HEADER_LENGTH + message + data) else { return Ok(None) };
    let parsed = serde_json::from_slice(&body[..message])
        .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
    let decoded = (parsed, body[message..].to_vec());
    buffer.drain(..HEADER_LENGTH + message + data);
    Ok(Some(decoded))
}

pub struct Channel {
    socket: UnixStream,
    received: Vec<u8>,
    /// None where the peer is not trusted: the kernel then discards any descriptors that it sends.
    descriptors: Option<Vec<OwnedFd>>,
    limit: usize,
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self::trusted(one), Self::trusted(other)))
    }

    pub fn trusted(socket: UnixStream) -> Self {
        Self { socket, received: Vec::new(), descriptors: Some(Vec::new()), limit: TRUSTED_LIMIT }
    }

    pub fn untrusted(socket: UnixStream, limit: usize) -> Self {
        Self { socket, received: Vec::new(), descriptors: None, limit }
    }

    pub fn socket(&self) -> &UnixStream {
        &self.socket
    }

    pub fn into_socket(self) -> UnixStream {
        self.socket
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with_data(message, &[], &[])
    }

    pub fn send_with_data(
        &self,
        message: &impl Serialize,
        data: &[u8],
        descriptors: &[BorrowedFd],
    ) -> io::Result<()> {
        self.send_frame(&encode_frame(message, data)?, descriptors, || false)
    }

    /// On a non-blocking socket, or one with a write timeout, `should_retry` is called after each `EAGAIN`.
    pub fn send_frame(
        &self,
        frame: &[u8],
        descriptors: &[BorrowedFd],
        should_retry: impl Fn() -> bool,
    ) -> io::Result<()> {
        let raw_descriptors: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let mut sent = 0;
        while sent < frame.len() {
            let rights = [ControlMessage::ScmRights(&raw_descriptors)];
            let rights = if sent == 0 && !raw_descriptors.is_empty() { &rights[..] } else { &[] };
            let rest = [IoSlice::new(&frame[sent..])];
            match sendmsg::<()>(self.socket.as_raw_fd(), &rest, rights, MsgFlags::MSG_NOSIGNAL, None) {
                Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN) if should_retry() => {}
                count => sent += count?,
            }
        }
        Ok(())
    }

    /// Reads once from the socket. Returns `false` if the peer has disconnected.
    pub fn fill_buffer(&mut self) -> io::Result<bool> {
        let buffered_length = self.received.len();
        // The buffer starts small, since most messages are short.
        self.received.resize(buffered_length + buffered_length.clamp(2048, 128 * 1024), 0);
        let unfilled = &mut self.received[buffered_length..];
        let count = match &mut self.descriptors {
            Some(descriptors) => receive_with_descriptors(self.socket.as_fd(), unfilled, descriptors),
            None => rustix::io::read(&self.socket, unfilled),
        };
        self.received.truncate(buffered_length + count.unwrap_or(0));
        match count {
            Ok(0) | Err(rustix::io::Errno::CONNRESET) => Ok(false),
            Ok(_) | Err(rustix::io::Errno::INTR | rustix::io::Errno::AGAIN) => Ok(true),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Returns the next completely buffered message, without reading from the socket.
    pub fn take_message<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        Ok(self.take_with_data()?.map(|(message, _)| message))
    }

    pub fn take_with_data<T: DeserializeOwned>(&mut self) -> io::Result<Option<(T, Vec<u8>)>> {
        decode_frame(&mut self.received, self.limit)
    }

    /// Waits for the next message. Returns `None` if the peer has disconnected.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        Ok(self.receive_with_data()?.map(|(message, _)| message))
    }

    pub fn receive_with_data<T: DeserializeOwned>(&mut self) -> io::Result<Option<(T, Vec<u8>)>> {
        loop {
            let decoded = self.take_with_data()?;
            if decoded.is_some() || !self.fill_buffer()? {
                return Ok(decoded);
            }
        }
    }

    pub fn take_descriptors(&mut self) -> Vec<OwnedFd> {
        self.descriptors.as_mut().map(std::mem::take).unwrap_or_default()
    }
}

impl From<OwnedFd> for Channel {
    /// For one end of a pair that this process was started with.
    fn from(socket: OwnedFd) -> Self {
        Self::trusted(socket.into())
    }
}

fn receive_with_descriptors(
    socket: BorrowedFd,
    buffer: &mut [u8],
    descriptors: &mut Vec<OwnedFd>,
) -> rustix::io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(8))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let message = recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    for part in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = part {
            descriptors.extend(received);
        }
    }
    Ok(message.bytes)
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Whether a descriptor can be read, or has hung up, right now.
pub fn is_readable(descriptor: BorrowedFd) -> bool {
    poll_readable(&[descriptor], Duration::ZERO).is_ok_and(|ready| ready[0])
}

/// Polls until a descriptor is readable or has hung up, and returns one flag for each. All are `false` after
/// `timeout`.
pub fn poll_readable(descriptors: &[BorrowedFd], timeout: Duration) -> io::Result<Vec<bool>> {
    let mut poll_descriptors: Vec<_> =
        descriptors.iter().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    // Rounded up, or the last millisecond before a deadline would be spent spinning.
    let timeout = PollTimeout::try_from(timeout.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
    match poll(&mut poll_descriptors, timeout) {
        Ok(_) | Err(Errno::EINTR) => Ok(poll_descriptors.iter().map(|fd| fd.any().unwrap_or(true)).collect()),
        Err(errno) => Err(errno.into()),
    }
}
