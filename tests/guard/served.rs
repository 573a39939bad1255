//! A running service, for the tests that need one.

use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use nix::sys::signal::Signal;

use crate::common::*;

pub struct Served {
    pub service: Service,
    pub lab: Fixture,
}

impl Served {
    pub fn start(lab: Fixture, options: &[&str]) -> Self {
        let mut command = lab.command(&["serve", "--socket", "lab.sock"]);
        Self::start_as(command.args(options), lab)
    }

    pub fn start_as(command: &mut Command, lab: Fixture) -> Self {
        let mut service =
            command.stderr(std::fs::File::create(lab.path("journal")).unwrap()).spawn().unwrap();
        eventually("the service is ready", || {
            assert!(service.try_wait().unwrap().is_none(), "{}", lab.read("journal"));
            lab.read("journal").contains("serving")
        });
        Self { lab, service: Service(service) }
    }

    pub fn client(&self, args: &[&str]) -> Command {
        self.lab.command(&[&["--socket", "lab.sock"], args].concat())
    }

    pub fn ask(&self, command: &str) -> Child {
        spawn(&mut self.client(&["run", command]))
    }

    pub fn run(&self, command: &str) -> Ran {
        Ran::wait(self.ask(command))
    }

    pub fn connect(&self) -> UnixStream {
        UnixStream::connect(self.lab.path("lab.sock")).unwrap()
    }

    pub fn console(&self) -> Terminal {
        let mut console = Terminal::start(&self.client(&["approve"]));
        console.expect("Waiting for requests");
        console
    }

    pub fn jobs(&self) -> Vec<Value> {
        Ran::of(&mut self.client(&["approve", "--json"])).exits(0).json()["jobs"].as_array().unwrap().clone()
    }

    pub fn reload(&self, news: &str) {
        let times = |served: &Self| served.lab.read("journal").matches(news).count();
        let before = times(self);
        signal(&self.service, Signal::SIGHUP);
        eventually(news, || times(self) > before);
    }

    pub fn kill(self) -> Fixture {
        self.lab
    }

    pub fn stop(&mut self) {
        signal(&self.service, Signal::SIGTERM);
        assert!(self.service.0.wait().unwrap().success(), "{}", self.lab.read("journal"));
    }
}

/// Killed when a test ends, however it ends.
pub struct Service(Child);

impl std::ops::Deref for Service {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
