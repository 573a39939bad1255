//! System calls that have no safe wrapper. This crate holds all of labguard's `unsafe`, and each of
//! its safe functions checks its own preconditions.

#![allow(unsafe_code)]

#[forbid(unsafe_code)]
mod account;
pub mod disk;
pub mod memory;
pub mod mount;
pub mod packet;
#[forbid(unsafe_code)]
pub mod privilege;
pub mod process;
pub mod seccomp_notify;
pub mod signals;
pub mod socket;
pub mod start;
#[forbid(unsafe_code)]
pub mod sysctl;

use rustix::rand::{GetRandomFlags, getrandom};

pub use account::Account;

/// Random bytes from the kernel.
pub fn generate_random_bytes<const N: usize>() -> std::io::Result<[u8; N]> {
    const { assert!(N <= 256, "only up to this length is a read never cut short") };
    let mut bytes = [0; N];
    getrandom(&mut bytes[..], GetRandomFlags::empty())?;
    Ok(bytes)
}

pub fn generate_random_u32() -> std::io::Result<u32> {
    generate_random_bytes().map(u32::from_ne_bytes)
}
