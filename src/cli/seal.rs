//! `labguard seal`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use labguard_policy::{ProfileSource, Scope};

use super::output::remark;
use super::{Globals, verify};
use crate::evidence::seal::{self, LEFT_OUT, SourceDirectory, Surroundings};

/// Each subdirectory of `scratch_dir`, with its path in a seal.
const SCRATCH_DIRECTORIES: [(&str, &str); 2] = [("tmp", "scratch/tmp"), ("home", "scratch/home")];
/// The work directory and those. Each needs a delegate of its own.
pub const MAX_DIRECTORY_COUNT: usize = 1 + SCRATCH_DIRECTORIES.len();

#[derive(clap::Args)]
#[command(after_help = "Example:\n  labguard seal evidence-monday")]
pub struct Args {
    /// A new or empty folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Leave out the files of the work directory, and of the persistent /tmp and ~
    #[arg(long)]
    no_work: bool,
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let state = globals.state()?;
    let surroundings = match globals.scope_of(&state) {
        Ok(scope) => surroundings(scope, &args, globals)?,
        Err(error) => {
            remark(&format!(
                "labguard: today's scope and the work and scratch directories are left out: {error:#}"
            ));
            Surroundings::default()
        }
    };
    let sealed = seal::write(&state, &args.folder, surroundings)?;
    if sealed.verdict.is_err() {
        remark("labguard: nothing was sealed");
    } else if sealed.left_out > 0 {
        remark(&format!(
            "labguard: {LEFT_OUT} names {} item(s) in the work and scratch directories that are not sealed",
            sealed.left_out
        ));
    }
    let done = format!("Sealed into {}. Keep a copy where the agent cannot write.", args.folder.display());
    verify::report(&sealed.verdict.into(), Some(done), globals.json)
}

fn surroundings(scope: Scope, args: &Args, globals: &Globals) -> Result<Surroundings> {
    // The state folder has every scope and profile that was used; today's go in under their own names too.
    let profiles = ProfileSource::find_each(&scope.tools, scope.profiles_dir.as_deref())
        .inspect_err(|error| remark(&format!("labguard: today's profiles are left out: {error:#}")))
        .unwrap_or_default();
    let profiles =
        profiles.iter().map(|it| (format!("profiles/{}.toml", it.tool), it.text.as_bytes().to_vec()));
    let mut delegates = globals.directory_readers.iter().cloned();
    let mut open_directory = |path: &Path, path_in_seal| {
        let is_missing = path.try_exists().is_ok_and(|exists| !exists);
        let open = || SourceDirectory::open(path, path_in_seal, delegates.next());
        (!args.no_work && !is_missing).then(open).transpose().with_context(|| {
            format!("cannot seal {}; use sudo, or leave the tools' files out with --no-work", path.display())
        })
    };
    let work = open_directory(&scope.work_dir, "work")?;
    if work.is_none() && !args.no_work {
        remark(&format!("labguard: there is no work folder {} to seal", scope.work_dir.display()));
    }
    let mut scratch = Vec::new();
    for (name, path_in_seal) in SCRATCH_DIRECTORIES {
        let Some(path) = scope.scratch_dir.as_ref().map(|scratch_dir| scratch_dir.join(name)) else { break };
        ensure!(args.no_work || !path.is_symlink(), "{} is a symlink; remove it", path.display());
        scratch.extend(open_directory(&path, path_in_seal)?);
    }
    Ok(Surroundings {
        work,
        scratch,
        engagement: scope.engagement,
        files: profiles.chain([("scope.json".to_owned(), scope.bytes)]).collect(),
    })
}
