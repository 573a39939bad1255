//! `labguard verify`

use std::path::PathBuf;

use anyhow::{Context, Result};
use labguard_audit::layout::{HEAD, LOG};
use labguard_audit::{IntegrityFailure, StateDirectory, TrustedKey, verify_file, verify_state};
use labguard_files::text;
use serde_json::json;

use super::Globals;
use super::output::{self, say};
use crate::evidence::{Verification, seal};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  labguard verify\n  labguard verify evidence --key signing_key.pub\n  labguard verify --against evidence\n\n\
    Exit codes: 0 intact, 1 broken, 5 could not read"
)]
pub struct Args {
    /// A log file or a sealed folder [default: the state folder's log]
    #[arg(value_name = "FILE")]
    path: Option<PathBuf>,
    /// The public key to trust [default: the state folder's]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// Also prove that the log extends this earlier seal
    #[arg(long, value_name = "DIR")]
    against: Option<PathBuf>,
    /// Skip the files that are stored beside the log
    #[arg(long)]
    chain_only: bool,
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let trusted = match (&args.key, globals.state()) {
        (Some(file), _) => Some(TrustedKey::read(file)?),
        (None, Ok(state)) => TrustedKey::from_state(&state)?,
        (None, Err(_)) => None,
    };
    let required = || {
        trusted
            .as_ref()
            .context("a seal proves nothing by its own key: name the operator's signing_key.pub with --key")
    };
    let checks_stored = !args.chain_only && args.path.as_ref().is_none_or(|path| path.is_dir());
    let in_state = |state: StateDirectory| {
        let verification = match checks_stored {
            true => Verification::of_state(&state, trusted.as_ref())?,
            false => verify_state(&state, trusted.as_ref())?.into(),
        };
        anyhow::Ok((verification, state.open_file(LOG)))
    };
    let (Verification { integrity: mut verdict, inventory }, log) = match &args.path {
        None => in_state(globals.state()?)?,
        Some(folder) if seal::is_seal(folder) => {
            (seal::verify(folder, required()?)?.into(), text::open(&folder.join(LOG)))
        }
        Some(folder) if folder.is_dir() => in_state(StateDirectory::from_path(folder)?)?,
        Some(file) => match std::path::absolute(file)?.parent().map(StateDirectory::from_path).transpose()? {
            Some(state)
                if file.ends_with(LOG) && (state.has_file(HEAD) || state.public_key_path().exists()) =>
            {
                in_state(state)?
            }
            _ => (verify_file(file, trusted.as_ref())?.into(), text::open(file)),
        },
    };
    if args.key.is_some() && verdict.as_ref().is_ok_and(|intact| intact.signed_by.is_none()) {
        verdict =
            Err(IntegrityFailure { line: 1, problem: "it is not signed, although --key was given".into() });
    }
    let mut proof = None;
    if let Some(sealed) = &args.against
        && let Ok(intact) = verdict
    {
        verdict = seal::verify_extension(&log?, intact, sealed, required()?)?;
        proof = Some(format!("It extends the log sealed in {}.", sealed.display()));
    }
    report(&Verification { integrity: verdict, inventory }, proof, globals.json)
}

/// Prints a verdict, with one more sentence if it is good, and gives the exit code.
pub fn report(verification: &Verification, more: Option<String>, as_json: bool) -> Result<u8> {
    match &verification.integrity {
        Ok(intact) if as_json => {
            let mut fields = serde_json::to_value(intact)?;
            fields["intact"] = true.into();
            if let Some(inventory) = &verification.inventory {
                fields["stored"] = serde_json::to_value(inventory)?;
            }
            output::json(&fields)?;
        }
        Err(broken) if as_json => {
            output::json(&json!({ "intact": false, "line": broken.line, "problem": broken.problem }))?
        }
        Ok(intact) => {
            say!("Chain intact: {} actions", intact.actions);
            for sentence in verification.get_remarks().into_iter().chain(more) {
                say!("{}", labguard_display::escape_line(&sentence));
            }
        }
        Err(broken) => say!("{broken}"),
    }
    Ok(u8::from(verification.integrity.is_err()))
}
