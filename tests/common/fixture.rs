//! A lab folder: `scope.json`, `work/`, `profiles/`, `state/`, and `outside/canary.txt` that no tool may read.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::{LABGUARD, Ran, sh};

/// `nobody`
pub const PLAIN_USER: u32 = 65_534;

pub struct Fixture {
    root: tempfile::TempDir,
    /// The account that runs labguard, if not root.
    user: Option<u32>,
}

impl Fixture {
    /// `scope` is laid over one for 192.168.56.0/24 with `work/` and `profiles/`; a null removes a key.
    /// `python3` has a profile that allows any argument, with the network that [`Fixture::python_network`] sets.
    pub fn new(scope: Value) -> Self {
        let root = tempfile::Builder::new()
            .prefix("lab ünï ")
            .permissions(Permissions::from_mode(0o755))
            .tempdir()
            .unwrap();
        let fixture = Self { root, user: None };
        fixture.write("work/.keep", "");
        fixture.write("outside/canary.txt", "CANARY\n");
        fixture.python_network("none");
        fixture.set_scope(scope);
        fixture
    }

    /// A fixture whose tools all run without a prompt, with pipelines on.
    pub fn approving(tools: &[&str]) -> Self {
        Self::approving_with(tools, json!({}))
    }

    pub fn approving_with(tools: &[&str], mut scope: Value) -> Self {
        (scope["tools"], scope["auto_approve"], scope["pipelines"]) =
            (json!(tools), json!(tools), json!(true));
        Self::new(scope)
    }

    pub fn set_scope(&self, changes: Value) {
        let mut scope = json!({ "lab_networks": ["192.168.56.0/24"], "tools": [], "work_dir": "work", "profiles_dir": "profiles" });
        let keys = scope.as_object_mut().unwrap();
        keys.extend(changes.as_object().unwrap().clone());
        keys.retain(|_, value| !value.is_null());
        self.write("scope.json", format!("{scope:#}"));
    }

    pub fn python_network(&self, network: &str) {
        self.write(
            "profiles/python3.toml",
            format!("program = ['/usr/bin/python3']\nnetwork = '{network}'\nargs = ['text*']\n"),
        );
    }

    /// Hands the folder, and the running of labguard, to a user.
    pub fn for_user(mut self, user: u32) -> Self {
        self.user = Some(user).filter(|user| *user != 0);
        sh(&format!("chown -R {user}:{user} '{}'", self.root().display()));
        self
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// labguard's binary, at a path that every account can reach.
    pub fn binary(&self) -> PathBuf {
        let copy = self.path("bin/labguard");
        if !copy.exists() {
            fs::create_dir_all(self.path("bin")).unwrap();
            // By another process: a copy that this one held open could not be run while its threads fork.
            Ran::of(
                Command::new("sh")
                    .args(["-c", r#"ln "$0" "$1" 2>/dev/null || cp "$0" "$1""#, LABGUARD])
                    .arg(&copy),
            )
            .exits(0);
        }
        copy
    }

    /// A program started in the lab folder as `user`, with no controlling terminal, and with this lab's state folder.
    pub fn program_as(&self, user: Option<u32>, groups: &[u32], program: &Path) -> Command {
        let mut command = Command::new("setsid");
        if let Some(user) = user {
            let groups: Vec<_> = groups.iter().chain([&user]).map(u32::to_string).collect();
            command.args([
                "setpriv",
                &format!("--reuid={user}"),
                &format!("--regid={user}"),
                "--groups",
                &groups.join(","),
            ]);
        }
        command.arg(program).current_dir(self.root()).stdin(std::process::Stdio::null());
        command.env("LABGUARD_STATE", self.path("state")).env("XDG_STATE_HOME", self.path("xdg"));
        command
            .env_remove("SUDO_UID")
            .env_remove("SUDO_GID")
            .env_remove("LABGUARD_SCOPE")
            .env_remove("LABGUARD_SOCKET");
        command
    }

    pub fn program(&self, program: &str) -> Command {
        self.program_as(self.user, &[], Path::new(program))
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command =
            self.program_as(self.user, &[], &self.user.map_or(LABGUARD.into(), |_| self.binary()));
        command.args(args);
        command
    }

    pub fn labguard(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    pub fn run(&self, command: &str) -> Ran {
        self.labguard(&["run", "--", command])
    }

    /// A command that runs Python code.
    pub fn python_command(code: &str) -> String {
        labguard_display::quote_words(&["python3", "-c", code])
    }

    pub fn python(&self, code: &str) -> Ran {
        self.run(&Self::python_command(code))
    }

    /// The control for [`Fixture::python`]: the same code and account, with nothing around it.
    pub fn unconfined_python(&self, code: &str) -> Ran {
        Ran::of(self.program("/usr/bin/python3").args(["-c", code]).current_dir(self.path("work")))
    }

    pub fn log(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.path("state/actions.jsonl")).unwrap_or_default();
        text.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn last_line(&self) -> Value {
        self.log().pop().unwrap()
    }
}
