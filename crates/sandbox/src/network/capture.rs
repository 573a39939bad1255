//! Captures the sandbox interface's packets in both directions, and writes them as a pcap file.

use std::io::{self, IoSliceMut, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use labguard_ipc::poll_readable;
use labguard_sys as sys;
use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockType, recvmsg, setsockopt, socket, sockopt,
};
use nix::sys::time::TimeSpec;
use serde::{Deserialize, Serialize};

use super::checksum;
use super::flows::{ClosingConnections, FragmentFilter};

/// The kernel coalesces several TCP segments into one packet, which may be as long as this.
const MAX_PACKET_BYTES: usize = 1 << 18;
const ETHERNET_HEADER: usize = 14;
/// How long a capture waits, after its run has ended, for the peers of closed connections to close too.
const CLOSING_TIMEOUT: Duration = Duration::from_millis(500);

/// Opens a socket that receives nothing until [`start`] is called. It requires CAP_NET_RAW in the namespace.
pub(super) fn open() -> nix::Result<OwnedFd> {
    socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)
}

pub(super) fn start(socket: &OwnedFd, link: u32) -> nix::Result<()> {
    const QUEUE_BYTES: usize = 32 << 20;
    // Exceeding net.core.rmem_max requires CAP_NET_ADMIN on the host.
    setsockopt(socket, sockopt::RcvBufForce, &QUEUE_BYTES)
        .or_else(|_| setsockopt(socket, sockopt::RcvBuf, &QUEUE_BYTES))?;
    setsockopt(socket, sockopt::ReceiveTimestampns, &true)?;
    sys::packet::bind_to_interface(socket.as_fd(), link)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CaptureCounts {
    pub packets: u64,
    /// These came faster than they were read, and are not in the file.
    pub dropped: u64,
}

/// Its descriptor is readable while packets are queued.
pub struct Capture<W> {
    socket: OwnedFd,
    /// The bytes to strip from each frame. A tunnel's Ethernet headers are synthesised for the sandbox
    /// interface, so they are omitted.
    skipped: usize,
    buffer: Vec<u8>,
    packets: u64,
    fragments: FragmentFilter,
    closing: ClosingConnections,
    file: W,
}

impl<W: Write> Capture<W> {
    pub(super) fn new(socket: OwnedFd, is_tunnel: bool, mut file: W) -> io::Result<Self> {
        const MAGIC: u32 = 0xa1b2_c3d4;
        const VERSION: [u16; 2] = [2, 4];
        const LINKTYPE_ETHERNET: u32 = 1;
        const LINKTYPE_RAW: u32 = 101;
        let (link_type, skipped) =
            if is_tunnel { (LINKTYPE_RAW, ETHERNET_HEADER) } else { (LINKTYPE_ETHERNET, 0) };
        file.write_all(&MAGIC.to_le_bytes())?;
        file.write_all(VERSION.map(u16::to_le_bytes).as_flattened())?;
        file.write_all([0, 0, MAX_PACKET_BYTES as u32, link_type].map(u32::to_le_bytes).as_flattened())?;
        let (fragments, closing) = Default::default();
        Ok(Self { socket, skipped, buffer: vec![0; MAX_PACKET_BYTES], packets: 0, fragments, closing, file })
    }

    /// Writes a bounded number of queued packets, so that a flood cannot starve the caller's other work.
    pub fn write_queued_packets(&mut self) -> io::Result<()> {
        self.write_up_to(256)
    }

    /// Writes the rest. Call it once the run has ended.
    pub fn finish(mut self) -> io::Result<(W, CaptureCounts)> {
        // This is more than the queue can hold, but a peer that goes on sending cannot make it endless.
        self.write_up_to(1 << 18)?;
        let deadline = Instant::now() + CLOSING_TIMEOUT;
        while let Some(timeout) = deadline.checked_duration_since(Instant::now())
            && !self.closing.is_empty()
        {
            poll_readable(&[self.socket.as_fd()], timeout)?;
            self.write_queued_packets()?;
        }
        self.file.flush()?;
        let dropped = sys::packet::take_drop_count(self.socket.as_fd())?.into();
        Ok((self.file, CaptureCounts { packets: self.packets, dropped }))
    }

    fn write_up_to(&mut self, max_packets: usize) -> io::Result<()> {
        for _ in 0..max_packets {
            let (length, time) = match self.receive() {
                Err(Errno::EAGAIN) => break,
                // The socket reports once that its interface is down, and still holds the earlier packets.
                Err(Errno::ENETDOWN | Errno::EINTR) => continue,
                received => received?,
            };
            let frame = &mut self.buffer[..length.min(MAX_PACKET_BYTES)];
            if let Some(packet) = frame.get_mut(ETHERNET_HEADER..) {
                checksum::finish(packet);
            }
            let kept = frame.get(self.skipped..).unwrap_or_default();
            let (seconds, microseconds) = (time.tv_sec() as u32, (time.tv_nsec() / 1000) as u32);
            let header =
                [seconds, microseconds, kept.len() as u32, length.saturating_sub(self.skipped) as u32];
            let record = [header.map(u32::to_le_bytes).as_flattened(), kept].concat();
            let packet = frame.get(ETHERNET_HEADER..).unwrap_or_default();
            self.closing.add_packet(packet);
            for record in self.fragments.filter_record(packet, record) {
                self.file.write_all(&record)?;
                self.packets += 1;
            }
        }
        Ok(())
    }

    /// Reads one frame into the buffer, and returns its full length and its timestamp.
    fn receive(&mut self) -> nix::Result<(usize, TimeSpec)> {
        let (mut buffers, mut space) = ([IoSliceMut::new(&mut self.buffer)], nix::cmsg_space!(TimeSpec));
        let message =
            recvmsg::<()>(self.socket.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::MSG_TRUNC)?;
        let time = message.cmsgs()?.find_map(|control| match control {
            ControlMessageOwned::ScmTimestampns(time) => Some(time),
            _ => None,
        });
        Ok((message.bytes, time.ok_or(Errno::ENODATA)?))
    }
}

impl<W> AsFd for Capture<W> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
