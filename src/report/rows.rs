//! The report's list of actions. Past the first page they are kept compressed, so that a long report opens at once.

use std::io::Write;

use anyhow::Result;
use askama::Template;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use labguard_audit::Stream;
use labguard_display as display;

use super::Kind;
use crate::evidence::{Action, Stored, excerpt};
use crate::redact::SecretMasker;

pub const ON_FIRST_PAGE: usize = 1000;
const BYTES_IN_A_PACK: usize = 4 << 20;
/// While the output so far is below the first figure, a stream gets as many bytes as the second.
const OUTPUT_ALLOWANCE: [(usize, usize); 3] = [(8 << 20, 32 << 10), (40 << 20, 2 << 10), (usize::MAX, 200)];
/// The row's own line says these.
const FACTS_IN_THE_LINE: [&str; 3] = ["Asked as", "Status", "Time"];

#[derive(Template)]
#[template(path = "row.html")]
struct Row<'a> {
    action: &'a Action,
    kind: Kind,
    /// As it was asked for, which is shorter and plainer than what ran.
    command: String,
    /// All the lines of a script that has several.
    script: Option<String>,
    /// Who said yes or no, or why it did not run.
    remark: String,
    facts: Vec<(&'static str, String)>,
    /// Each is (stream, text, caveat).
    outputs: Vec<(&'static str, String, String)>,
}

#[derive(Default)]
pub struct Rows {
    pub count: usize,
    /// As HTML.
    pub first_page: String,
    /// Each is the Base64 of a gzip stream of HTML, in which a NUL ends each row.
    pub packs: Vec<String>,
    unpacked: String,
    output_bytes: usize,
}

impl Rows {
    pub fn add(
        &mut self,
        action: &Action,
        outputs: &[(Stream, Stored)],
        masker: &mut SecretMasker,
    ) -> Result<()> {
        let outputs = outputs
            .iter()
            .filter_map(|(stream, stored)| self.output(action, *stream, stored, masker))
            .collect();
        let script = action
            .script()
            .filter(|text| text.contains('\n'))
            .map(|text| display::escape_block(&masker.mask(text)));
        let mut safe = |text: &str| display::escape_line(&masker.mask(text)).into_owned();
        let kind = Kind::of(action);
        let (command, remark) = match kind {
            Kind::Note => (safe(action.reason().unwrap_or_default()), String::new()),
            _ => (
                safe(&if action.entry.stages.is_empty() {
                    action.command()
                } else {
                    action.entry.command.clone()
                }),
                safe(action.entry.decided_by.as_deref().or(action.reason()).unwrap_or_default()),
            ),
        };
        let facts = action.facts().into_iter().filter(|(label, _)| !FACTS_IN_THE_LINE.contains(label));
        let facts =
            facts.map(|(label, text)| (label, safe(&text))).filter(|(_, text)| *text != command).collect();
        let row = Row { action, kind, command, script, remark, facts, outputs };
        self.count += 1;
        if self.count <= ON_FIRST_PAGE {
            return Ok(row.render_into(&mut self.first_page)?);
        }
        row.render_into(&mut self.unpacked)?;
        self.unpacked.push('\0');
        if self.unpacked.len() >= BYTES_IN_A_PACK { self.pack() } else { Ok(()) }
    }

    fn output(
        &mut self,
        action: &Action,
        stream: Stream,
        stored: &Stored,
        masker: &mut SecretMasker,
    ) -> Option<(&'static str, String, String)> {
        let (_, most) = OUTPUT_ALLOWANCE.into_iter().find(|(below, _)| self.output_bytes < *below)?;
        let (text, was_cut) = excerpt(stored.bytes(), most, masker);
        self.output_bytes += text.len();
        let cut = was_cut.then(|| {
            format!("shortened here; `labguard log show {}` prints what was stored", action.number())
        });
        let caveat = stored.caveat().into_iter().chain(cut).collect::<Vec<_>>().join("; ");
        (!text.is_empty() || !caveat.is_empty()).then_some((stream.name(), text, caveat))
    }

    /// Call this after the last row too.
    pub fn pack(&mut self) -> Result<()> {
        if !self.unpacked.is_empty() {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::new(4));
            encoder.write_all(std::mem::take(&mut self.unpacked).as_bytes())?;
            self.packs.push(STANDARD.encode(encoder.finish()?));
        }
        Ok(())
    }
}
