//! The program's entry. Rust's own also reads `/proc/self/maps`, only so that it could name a stack overflow.

use std::os::fd::{AsRawFd, IntoRawFd};

use nix::fcntl::{OFlag, open};
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;

/// Makes this function, which returns the exit code, the entry of a `no_main` program.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        // SAFETY: linking fails if anything else has this name.
        #[unsafe(no_mangle)]
        extern "C" fn main() -> std::ffi::c_int {
            $crate::start::start($main)
        }
    };
}

/// Does the rest of what Rust's own entry does, around `main`.
pub fn start(main: fn() -> u8) -> ! {
    // Otherwise a file opened later, such as the log, could get the descriptor number of a closed stream, and
    // receive its output.
    let open_null = || open("/dev/null", OFlag::O_RDWR, Mode::empty()).ok();
    while let Some(stream) = open_null().filter(|opened| opened.as_raw_fd() <= 2) {
        let _ = stream.into_raw_fd();
    }
    let _ = super::signals::ignore(Signal::SIGPIPE);
    // Unlike a return, this flushes stdout.
    std::process::exit(main().into())
}
