//! A throwaway lab in which the probe runs, through the real command line or with nothing around it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result};
use labguard_display as display;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::practice::{self, NETWORK, probe};

/// Set for every probe, confined or not.
pub const CANARY: &str = "LABGUARD_DOCTOR_CANARY";

pub struct Bench(TempDir);

/// What `labguard run --json` said.
pub struct Tried(Value);

impl Tried {
    fn text(&self, key: &str) -> &str {
        self.0[key].as_str().unwrap_or_default().trim()
    }

    pub fn worked(&self) -> Result<(), String> {
        match self.text("result") {
            "succeeded" => Ok(()),
            "failed" => Err(self.text("stderr").to_owned()),
            _ => Err(self.text("reason").to_owned()),
        }
    }

    /// The probe ran, and what it tried did not work.
    fn was_stopped(&self) -> Result<(), String> {
        match self.worked() {
            Ok(()) => Err(format!("this was not stopped: {}", self.text("command"))),
            Err(_) if self.0["exit_code"] == 1 => Ok(()),
            not_run => not_run,
        }
    }

    pub fn was_denied(&self, attempt: &str) -> Result<(), String> {
        let is_reported = self.0["denied"].as_array().is_some_and(|denied| denied.contains(&attempt.into()));
        self.was_stopped().and(if is_reported {
            Ok(())
        } else {
            Err(format!("{attempt} was not reported as denied"))
        })
    }
}

impl Bench {
    pub fn new(work: Option<&Path>) -> Result<Self> {
        let bench = Self(practice::scratch_folder()?);
        let folder = bench.0.path();
        ["work", "profiles"].iter().try_for_each(|name| fs::create_dir(folder.join(name)))?;
        // A copy, since the work folder may hold this program, or its owner be unable to reach it.
        fs::set_permissions(
            folder,
            std::os::unix::fs::PermissionsExt::from_mode(if work.is_some() { 0o711 } else { 0o700 }),
        )?;
        let program = match work {
            Some(_) => fs::copy("/proc/self/exe", folder.join("program")).map(|_| folder.join("program"))?,
            None => std::env::current_exe()?,
        };
        let profile = probe::program_line(&program) + r#"args = ["text*"]"#;
        fs::write(folder.join("profiles/net-probe.toml"), format!("network = \"lab\"\n{profile}"))?;
        fs::write(folder.join("profiles/probe.toml"), profile)?;
        let tools = ["probe", "net-probe"];
        let work = work.unwrap_or(Path::new("work"));
        let scope = json!({ "lab_networks": [NETWORK], "tools": tools, "auto_approve": tools, "profiles_dir": "profiles", "work_dir": work });
        fs::write(bench.scope_file(), scope.to_string())?;
        Ok(bench)
    }

    pub fn scope_file(&self) -> PathBuf {
        self.0.path().join("scope.json")
    }

    fn labguard(&self, args: &[&str]) -> Result<Output> {
        let mut command = Command::new("/proc/self/exe");
        command.env_clear().env("XDG_STATE_HOME", self.0.path()).env(CANARY, "1").current_dir(self.0.path());
        command.args(args).stdin(Stdio::null()).output().context("cannot start labguard")
    }

    fn json(&self, args: &[&str]) -> Result<Value> {
        let output = self.labguard(&[&["--json"], args].concat())?;
        serde_json::from_slice(&output.stdout)
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())
    }

    pub fn confined(&self, tool: &str, probe: &[&str]) -> Result<Tried> {
        self.json(&["run", &display::quote_words(&[&[tool], probe].concat())]).map(Tried)
    }

    /// Unless the same act works unconfined, its failure inside proves nothing.
    pub fn control(&self, probe: &[&str]) -> Result<Result<(), String>> {
        let output = self.labguard(&[&["lab", "probe"], probe].concat())?;
        let problem = || {
            format!(
                "nothing is proved, since this fails even unconfined: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            )
        };
        Ok(if output.status.success() { Ok(()) } else { Err(problem()) })
    }

    pub fn stops(&self, probe: &[&str]) -> Result<Result<(), String>> {
        Ok(self.confined("probe", probe)?.was_stopped().and(self.control(probe)?))
    }

    pub fn landlock_abi(&self) -> Result<Value> {
        Ok(self.json(&["log", "show", "1"])?["ended"]["landlock_abi"].take())
    }

    pub fn verifies(&self) -> Result<Result<(), String>> {
        let verdict = self.json(&["verify"])?;
        Ok(if verdict["intact"] == true { Ok(()) } else { Err(verdict.to_string()) })
    }
}
