//! The two calls on a packet socket that have no safe wrapper: see packet(7).

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;

/// Binds `socket` so that it receives every frame that one interface sends or receives.
pub fn bind_to_interface(socket: BorrowedFd, link: u32) -> nix::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: link.cast_signed(),
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let length = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the address is as long as is stated, and the kernel only reads it.
    Errno::result(unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), length) }).map(drop)
}

/// The number of frames dropped because the socket's queue was full, since the last call.
pub fn take_drop_count(socket: BorrowedFd) -> nix::Result<u32> {
    let mut counts = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
    let mut length = size_of_val(&counts) as libc::socklen_t;
    // SAFETY: `length` is the size of the buffer, and the kernel writes no more than that.
    let result = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_PACKET,
            libc::PACKET_STATISTICS,
            (&raw mut counts).cast(),
            &mut length,
        )
    };
    Errno::result(result).map(|_| counts.tp_drops)
}
