//! Tests a profile against its own examples, in a fixed fake lab.

use anyhow::{Context, Result};
use serde::Serialize;

use super::environment::FileNode;
use super::fake_environment::FakeEnvironment;
use super::lint;
use super::policy::Policy;
use super::scope::Scope;
use super::source::ProfileSource;
use super::view::SHARED_DATA;

const EXAMPLE_SCOPE: &str = r#"{
    "lab_networks": ["192.168.56.0/24", "fd56::/64"],
    "exclude": ["192.168.56.250"],
    "hosts": {"web.lab": "192.168.56.101"},
    "interface": "lab0",
    "work_dir": "work",
    "pipelines": true,
    "tools": []
}"#;

/// An example that got the wrong verdict.
#[derive(Debug, Serialize)]
pub struct Failure {
    pub example: String,
    pub problem: String,
}

/// Returns the number of examples in a profile, and those that fail.
pub fn test_examples(source: &ProfileSource) -> Result<(usize, Vec<Failure>)> {
    let profile = source.parse()?;
    lint::lint_profile(&profile).with_context(|| source.origin())?;
    let lab = tempfile::tempdir()?;
    std::fs::create_dir(lab.path().join("work"))?;
    let scope = Scope::parse(lab.path().join("scope.json"), EXAMPLE_SCOPE.into())?;
    let mut sources = ProfileSource::find_each(&profile.wraps, None).context("wraps")?;
    sources.push(source.clone());
    let policy = Policy::new(scope, sources)?;
    let (work, mut environment) = (policy.work_directory.path(), FakeEnvironment::default());
    environment.populated_directory = Some(SHARED_DATA.into());
    environment.add_file(work.join("a.txt"), "192.168.56.101\n");
    environment.add_file(work.join("b.txt"), "203.0.113.45\n");
    environment.add(work.join("notes"), FileNode::Directory);
    environment.add(work.join("link-out"), FileNode::Symlink("/etc/passwd".into()));

    let examples = &profile.examples;
    let mut failures = Vec::new();
    for (list, must_allow) in [(&examples.allow, true), (&examples.block, false)] {
        for example in list {
            let problem = match (policy.check(example, &environment)?, must_allow) {
                // Otherwise a misspelt tool name would satisfy a `block` example.
                _ if example.split(' ').next() != Some(&source.tool) => {
                    format!("does not start with {}", source.tool)
                }
                (Err(block), true) => format!("is blocked: {}", block.reason),
                (Ok(allowed), false) => format!("is allowed, as: {}", allowed.text()),
                _ => continue,
            };
            failures.push(Failure { example: example.clone(), problem });
        }
    }
    Ok((examples.allow.len() + examples.block.len(), failures))
}
