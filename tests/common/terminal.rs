//! A program on a pseudo-terminal, and the person in front of it.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command};

use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};

use super::PATIENCE;

pub struct Terminal {
    pub child: Child,
    master: File,
    screen: Vec<u8>,
    /// How much of the screen has been waited for.
    seen: usize,
}

impl Terminal {
    pub const PROMPT: &str = "Type yes to run it, anything else to refuse: ";

    /// Starts a fixture's command with a terminal as its controlling one and all three streams.
    pub fn start(command: &Command) -> Self {
        Self::start_after(command, "")
    }

    /// As [`Terminal::start`], with something typed before the program runs.
    pub fn start_after(command: &Command, typed: &str) -> Self {
        let mut master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let mut options = File::options();
        std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NOCTTY);
        let device = options.read(true).write(true).open(ptsname_r(&master).unwrap()).unwrap();
        master.write_all(typed.as_bytes()).unwrap();

        assert_eq!(command.get_program(), "setsid");
        let mut attached = Command::new("setsid");
        attached.arg("--ctty").args(command.get_args()).current_dir(command.get_current_dir().unwrap());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => attached.env(name, value),
                None => attached.env_remove(name),
            };
        }
        attached.stdin(device.try_clone().unwrap()).stdout(device.try_clone().unwrap()).stderr(device);
        Self {
            child: attached.spawn().unwrap(),
            master: OwnedFd::from(master).into(),
            screen: Vec::new(),
            seen: 0,
        }
    }

    fn read_more(&mut self) -> bool {
        let is_ready = labguard_ipc::poll_readable(&[self.master.as_fd()], PATIENCE).unwrap()[0];
        assert!(is_ready, "nothing more came after:\n{}", self.screen());
        let mut piece = [0; 4096];
        let count = self.master.read(&mut piece).unwrap_or(0);
        self.screen.extend(&piece[..count]);
        count > 0
    }

    /// Waits for text that comes after what was last waited for, and returns all up to its end.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        loop {
            if let Some(at) = memchr::memmem::find(&self.screen[self.seen..], text.as_bytes()) {
                let start = self.seen;
                self.seen = start + at + text.len();
                return String::from_utf8_lossy(&self.screen[start..self.seen]).into_owned();
            }
            assert!(self.read_more(), "expected {text:?} in:\n{}", self.screen());
        }
    }

    pub fn type_in(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for the prompt and types a line. Returns what was shown before.
    #[track_caller]
    pub fn answer(&mut self, line: &str) -> String {
        let shown = self.expect(Self::PROMPT);
        self.type_in(&format!("{line}\n"));
        shown
    }

    /// Closes the terminal's window, and gives the program's exit code.
    pub fn hang_up(mut self) -> Option<i32> {
        self.master = File::open("/dev/null").unwrap();
        self.child.wait().unwrap().code()
    }

    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen).replace("\r\n", "\n")
    }

    /// Waits for the program to end, and gives its exit code.
    pub fn ends(&mut self) -> Option<i32> {
        while self.read_more() {}
        self.child.wait().unwrap().code()
    }

    /// Waits for the program to end with this code, and returns the whole screen.
    #[track_caller]
    pub fn exits(mut self, code: i32) -> String {
        assert_eq!(self.ends(), Some(code), "{}", self.screen());
        self.screen()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
