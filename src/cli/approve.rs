//! `labguard approve`

use std::net::TcpListener;

use anyhow::{Context, Result};
use labguard_supervisor::Terminal;

use super::Globals;
use super::output::{self, remark, say};
use crate::client::{Console, Place, Services};
use crate::web;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  labguard approve\n  labguard approve --web --socket /run/labguard/web.sock"
)]
pub struct Args {
    /// Print the jobs and grants, and leave
    #[arg(long)]
    list: bool,
    /// Serve the console as a page, on loopback
    #[arg(long, conflicts_with = "list")]
    web: bool,
    /// The page's port [default: a free one]
    #[arg(long, requires = "web")]
    port: Option<u16>,
}

pub fn run(args: Args, globals: &Globals) -> Result<u8> {
    let place = globals.place()?;
    if args.web {
        return serve_page(web::listen(args.port.unwrap_or(0))?, place, globals.json);
    }
    let services = Services::at(place)?;
    if !args.list && !globals.json {
        let terminal =
            Terminal::open().context("the console takes answers from a terminal only, and there is none")?;
        Console::new(services, terminal).attend()?;
        return Ok(0);
    }
    let listing = services.listing()?;
    if globals.json {
        output::json(&listing)?
    } else {
        say!("{listing}")
    }
    Ok(0)
}

/// No browser is started, since its arguments would show the secret in the process list.
pub fn serve_page(listener: TcpListener, place: Place, as_json: bool) -> Result<u8> {
    web::serve(listener, place, |address| {
        if as_json {
            output::json(&serde_json::json!({ "url": address }))?
        } else {
            say!("{address}")
        }
        remark(
            "Open that address in a browser, and keep it to yourself: whoever has it can approve. Ctrl-C ends the console.",
        );
        Ok(())
    })?;
    Ok(0)
}
