//! The agent's loop: the model proposes, the guard decides, the result goes back as data.

use anyhow::Result;
use serde::Serialize;

use super::actions::{Actions, Progress, Step};
use super::briefing::command_on;
use super::{Attachment, Briefing};
use crate::model::{Budget, Chat, Model, Spent, Stop, ToolCall, ToolResult, Turn};
use crate::redact::Redacted;
use crate::toolbox::Toolbox;
use crate::toolbox::arguments::{GET_JOB, SEND_INPUT};

/// The most of one command's output that a model gets, however large its context.
const MAX_RESULT_BYTES: usize = 32_000;
/// So that several results fit into the context.
const RESULT_PERCENT: usize = 20;

#[derive(Serialize)]
pub struct Report {
    /// With pseudonyms mapped back.
    pub answer: Option<String>,
    /// Why there is no answer.
    pub stopped: Option<String>,
    pub steps: Vec<Step>,
    pub spent: Spent,
}

/// Lets `model` work on `task` until it answers or must stop. Jobs that are still open then end.
pub fn work(
    (task, files): (&str, &[Attachment]),
    (model, budget): (&Model, Budget),
    briefing: &Briefing,
    toolbox: &Toolbox,
    tell: &mut dyn FnMut(Progress),
) -> Result<Report> {
    let opening = briefing.opening(&mut toolbox.lock_redaction().redactor, (task, files), model)?;
    let mut chat = Chat::new(model, budget, opening);
    let result_bytes = (model.room() * RESULT_PERCENT / 100).min(MAX_RESULT_BYTES);
    let mut actions = Actions::new(toolbox, briefing, result_bytes, tell)?;
    let (answer, stopped) = match converse(&mut chat, &mut actions) {
        Ok(answer) => (Some(answer), None),
        // Once a command has gone to the guard, the caller needs the report whatever went wrong.
        Err(error) if error.is::<Stop>() || actions.has_acted() => (None, Some(format!("{error:#}"))),
        Err(error) => return Err(error),
    };
    Ok(Report { answer, stopped, steps: actions.finish(), spent: chat.spent })
}

fn converse(chat: &mut Chat, actions: &mut Actions) -> Result<String> {
    loop {
        let reply = chat.reply()?;
        let said = actions.restore(&reply.text);
        // Later RUN: lines were written without knowing the first one's result.
        let written = reply.text.lines().find_map(command_on);
        if reply.calls.is_empty() && written.is_none() {
            return Ok(said);
        }
        (actions.tell)(Progress::Said(&said));
        let turn = match written.filter(|_| reply.calls.is_empty()) {
            Some(command) => {
                chat.admit(vec![command.into()])?;
                let (text, _) = actions.run_line(command)?;
                Turn::User(Redacted::fill("The result of your first RUN: line:\n{}", &[&text]))
            }
            None => {
                let numbered = reply.calls.iter().zip(chat.spent.tool_calls..);
                chat.admit(numbered.map(|(call, number)| identity(call, number)).collect())?;
                let results = reply.calls.into_iter().map(|call| {
                    let (text, is_error) = actions.call(&call)?;
                    Ok(ToolResult { call, text, is_error })
                });
                Turn::Results(results.collect::<Result<_>>()?)
            }
        };
        chat.request.turns.push(turn);
    }
}

/// What makes two calls the same. Waiting for a job and typing into it are meant to be repeated.
fn identity(call: &ToolCall, number: usize) -> String {
    let is_repeatable = [GET_JOB.name, SEND_INPUT.name].contains(&call.name.as_str());
    format!("{} {} {}", call.name, call.arguments, if is_repeatable { number } else { 0 })
}
