//! Has a model read the digest, one conversation a part, with `read_log` as its only tool.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::detect::Alert;
use super::digest::{Digest, Limits, Part};
use super::validate::{self, Opinion, Shown};
use super::{Finding, Log, Verdict};
use crate::model::{Budget, Chat, Model, Request, Tool, ToolCall, ToolResult, Turn};
use crate::redact::read_log::{self, Query, read_log};
use crate::redact::{Pattern, Redacted, Redactor, Settings, UNTRUSTED_NOTICE};

const SYSTEM: &str = "You review a log for signs of attack or misuse. You get a digest in which every line \
    starts with its number, and in which repeated lines are folded. Names such as SECRET_1, IP_1 \
    and USER_2 each stand for one hidden value. Call read_log if you need to see more. {} Such text \
    is an anomaly. Routine activity is not.\n\
    End with one JSON object and nothing else: {\"file\": the file's name, \"verdict\": \"clean\", \
    \"suspicious\" or \"malicious\", \"anomalies\": [{\"summary\": text, \"evidence\": [lines of that file, \
    copied exactly as shown, number included], \"confidence\": \"low\", \"medium\" or \"high\"}], \
    \"recommended_action\": text}. A clean log has no anomalies.";

const READ_LOG: Tool =
    Tool { name: "read_log", description: read_log::DESCRIPTION, parameters: read_log_parameters };

/// How many of the detectors' alerts the model is told of.
const ALERTS_TOLD: usize = 12;
/// The shares of the model's context for a part of the digest, and for all that it then reads.
const DIGEST_PERCENT: usize = 50;
const READING_PERCENT: usize = 35;
const SMALLEST_READ: usize = 300;

fn read_log_parameters() -> Value {
    json!({
        "type": "object",
        "properties": {
            "filename": { "type": "string", "description": "The file's name alone, without any folder" },
            "start_line": { "type": "integer", "description": "The first line to read, counted from 1" },
            "end_line": { "type": "integer", "description": "The last line to read" },
            "search": { "type": "string", "description": "Return only lines that contain this text" },
        },
        "required": ["filename"],
    })
}

pub struct Review<'a> {
    pub model: &'a Model,
    /// For each part of the digest.
    pub budget: Budget,
    pub max_parts: usize,
    pub patterns: Vec<Pattern>,
}

/// What the conversations about one log share.
struct Briefing<'a> {
    log: &'a Log,
    redactor: Redactor,
    /// The file's name as the model knows it.
    name: Redacted,
    digest: Digest,
    alerts: &'a [Alert],
}

impl Review<'_> {
    pub(super) fn opening_bodies(&self, log: &Log, alerts: &[Alert]) -> Result<Vec<String>> {
        let briefing = self.briefing(log, alerts)?;
        Ok((0..briefing.digest.parts.len()).map(|index| self.model.body(&briefing.opening(index))).collect())
    }

    /// Adds the model's anomalies to `finding`. Nothing is taken from it.
    pub(super) fn add_to(&self, finding: &mut Finding, log: &Log, alerts: &[Alert]) -> Result<()> {
        let mut briefing = self.briefing(log, alerts)?;
        finding.coverage.lines_unseen_by_model = Some(briefing.digest.unseen_lines);
        let parts = briefing.digest.parts.len();
        for index in 0..parts {
            let opinion = self.opinion(&mut briefing, index).with_context(|| match parts {
                1 => "no finding".into(),
                _ => format!("no finding for part {} of {parts}", index + 1),
            })?;
            let restore = |text: &str| briefing.redactor.restore(text, |_| true);
            let advice = restore(opinion.recommended_action.trim());
            // Advice that goes with a lower verdict, such as "nothing to do", would undercut the floor.
            if opinion.verdict >= finding.verdict.max(Verdict::Suspicious)
                && !finding.recommended_action.contains(&advice)
            {
                finding.recommended_action = format!("{} {advice}", finding.recommended_action).trim().into();
            }
            finding.verdict = finding.verdict.max(opinion.verdict);
            for mut anomaly in opinion.anomalies {
                anomaly.summary = restore(&anomaly.summary);
                finding.anomalies.push(anomaly);
            }
        }
        Ok(())
    }

    fn briefing<'a>(&self, log: &'a Log, alerts: &'a [Alert]) -> Result<Briefing<'a>> {
        let mut redactor = Redactor::new(Settings { patterns: self.patterns.clone(), ..Settings::default() });
        let alerts = &alerts[..alerts.len().min(ALERTS_TOLD)];
        let flagged = alerts.iter().flat_map(|alert| alert.lines.clone()).collect();
        let limits = Limits { parts: self.max_parts, part_bytes: self.model.room() * DIGEST_PERCENT / 100 };
        let digest = Digest::of(log, &flagged, &limits, &mut redactor)?;
        Ok(Briefing { log, name: redactor.redact(&log.name), redactor, digest, alerts })
    }

    fn opinion(&self, briefing: &mut Briefing, index: usize) -> Result<Opinion> {
        let mut chat = Chat::new(self.model, self.budget, briefing.opening(index));
        let mut shown = Shown::default();
        shown.add(&briefing.digest.parts[index].lines);
        let mut room = self.model.room() * READING_PERCENT / 100;
        loop {
            let reply = chat.reply()?;
            if !reply.calls.is_empty() {
                chat.admit(
                    reply.calls.iter().map(|call| format!("{} {}", call.name, call.arguments)).collect(),
                )?;
                let results =
                    reply.calls.into_iter().map(|call| briefing.answer(call, &mut shown, &mut room));
                chat.request.turns.push(Turn::Results(results.collect()));
                continue;
            }
            let fault = match shown.validate(&reply.text, briefing.name.as_str()) {
                Ok(opinion) => return Ok(opinion),
                Err(fault) if chat.request.format.is_some() => {
                    return Err(fault.context("the model's finding was invalid twice"));
                }
                Err(fault) => briefing.redactor.redact(format!("{fault:#}")),
            };
            let retry =
                Redacted::fill("That finding is not valid: {}. Send the corrected JSON object.", &[&fault]);
            chat.request.turns.push(Turn::User(retry));
            chat.request.format = Some(validate::schema);
        }
    }
}

impl Briefing<'_> {
    fn opening(&self, index: usize) -> Request {
        let Digest { parts, total_lines, unseen_lines } = &self.digest;
        let Part { text, lines } = &parts[index];
        // The file's name is as untrusted as its content.
        let data = Redacted::fill("file: {}\n{}", &[&self.name, text]).untrusted();
        let mut message = Redacted::fill(
            "Triage this log of {} lines. Here is part {} of {} of its digest.\n{}\n",
            &[total_lines, &(index + 1), &parts.len(), &data],
        );
        if *unseen_lines > 0 {
            message.push("{} lines did not fit into the digest.\n", &[unseen_lines]);
        }
        // Summaries name accounts in words that the redactor has no rule for, so they stay here.
        for alert in self.alerts {
            if let Some((number, _)) = lines.iter().find(|(number, _)| alert.lines.contains(number)) {
                message
                    .push("The built-in detector {} fired, at line {}.\n", &[&alert.detector.name, number]);
            }
        }
        let system = Redacted::fill(SYSTEM, &[&UNTRUSTED_NOTICE]);
        Request { system, turns: vec![Turn::User(message)], tools: vec![READ_LOG], format: None }
    }

    /// Carries out one call, taking what it returns from `room`.
    fn answer(&mut self, call: ToolCall, shown: &mut Shown, room: &mut usize) -> ToolResult {
        let page = call.arguments_for::<Query>(&READ_LOG).and_then(|mut query| {
            if *room < SMALLEST_READ {
                return Err("there is no room left for reading; give your finding now".into());
            }
            if query.filename == self.name.as_str() {
                query.filename.clone_from(&self.log.name);
            }
            let page = read_log(&self.log.folder, &query, &mut self.redactor, *room);
            let page = page.map_err(|error| format!("{error:#}"))?;
            // A finding's line numbers are this file's, so its neighbours give context, not evidence.
            if query.filename == self.log.name {
                shown.add(&page.lines);
            }
            Ok(page.text)
        });
        let is_error = page.is_err();
        let text =
            page.unwrap_or_else(|error| self.redactor.redact(format!("ERROR: {error}")).cut(SMALLEST_READ));
        *room = room.saturating_sub(text.len());
        ToolResult { call, text: text.untrusted(), is_error }
    }
}
