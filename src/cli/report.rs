//! `labguard report`

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::redact::Patterns;
use super::{Globals, verify};
use crate::evidence::engagement_facts;
use crate::report::{self, Report};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  labguard report --output monday.html\n\nExit codes: 0 written, 1 written but the evidence is broken, 5 not written"
)]
pub struct Args {
    /// The page to write
    #[arg(long, short, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
    #[command(flatten)]
    patterns: Patterns,
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let path = &args.output;
    ensure!(
        is_replaceable(path),
        "{} exists and is not a labguard report; choose another name with --output",
        path.display()
    );
    let state = globals.state()?;
    // A heading that was written into the scope after the last action counts too.
    let engagement = globals.scope_of(&state).ok().map(|scope| scope.engagement);
    let engagement = engagement.filter(|it| engagement_facts(it).next().is_some());
    let report = Report::of(&state, engagement, &args.patterns.list)?;
    let write = || -> Result<()> {
        // Renamed into place, so a link that a tool left under this name is never followed.
        let mut draft = BufWriter::new(tempfile::NamedTempFile::new_in(
            Path::new(".").join(path).parent().unwrap_or(path),
        )?);
        report.write(&mut draft)?;
        draft.flush()?;
        Ok(draft.into_parts().0.persist(path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    if report.verification.integrity.is_err() {
        super::output::remark(&format!(
            "labguard: wrote {}, which says that the evidence is broken",
            path.display()
        ));
    }
    verify::report(&report.verification, Some(format!("Wrote {}.", path.display())), globals.json)
}

fn is_replaceable(path: &Path) -> bool {
    let Ok(found) = path.symlink_metadata() else { return true };
    let mut start = String::new();
    let is_read = found.is_file()
        && File::open(path).and_then(|file| file.take(200).read_to_string(&mut start)).is_ok();
    is_read && (start.is_empty() || start.contains(report::MARK))
}
