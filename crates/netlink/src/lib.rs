//! A minimal netlink client for interfaces, addresses, routes, sockets, IPsec policies and nftables.

#![forbid(unsafe_code)]

pub mod diagnostics;
pub mod ipsec;
mod message;
pub mod nftables;
pub mod route;
mod socket;

pub use message::{parse_address, to_octets};
pub use socket::Socket;
