//! A conversation that keeps to its budget.

use std::collections::HashMap;
use std::fmt;

use anyhow::{Result, ensure};
use labguard_display as display;
use serde::Serialize;

use super::client::{ContextFull, NoToolCalls};
use super::{Ending, Model, Reply, Request, Turn};

const MAX_CALLS_IN_A_TURN: usize = 8;
const MAX_SAME_CALLS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub turns: usize,
    pub tool_calls: usize,
    /// The sum over all requests, each of which repeats the conversation so far.
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Spent {
    pub turns: usize,
    pub tool_calls: usize,
    pub bytes: usize,
}

/// Why a conversation ended without an answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    Refused(String),
    CutOff,
    /// With the remedy.
    ContextFull(&'static str),
    Empty,
    Unknown(String),
    Turns(usize),
    ToolCalls(usize),
    Bytes(usize),
    CallsInOneTurn(usize),
    SameCall,
}

impl fmt::Display for Stop {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Refused(reason) if reason.is_empty() => write!(out, "the model refused"),
            Self::Refused(reason) => write!(out, "the model refused ({})", display::escape_line(reason)),
            Self::CutOff => write!(out, "the model's reply was cut off; raise --reply-tokens"),
            Self::ContextFull(remedy) => write!(out, "{ContextFull}; {remedy}"),
            Self::Empty => write!(out, "the model's reply was empty"),
            Self::Unknown(reason) => write!(out, "the model stopped without an answer ({reason:?})"),
            Self::Turns(most) => write!(out, "the budget of {most} turns is used up; raise --max-turns"),
            Self::ToolCalls(most) => {
                write!(out, "the budget of {most} tool calls is used up; raise --max-calls")
            }
            Self::Bytes(most) => write!(out, "the budget of {most} bytes is used up; raise --max-bytes"),
            Self::CallsInOneTurn(count) => {
                write!(
                    out,
                    "the model made {count} calls in one turn, where {MAX_CALLS_IN_A_TURN} are allowed; none ran"
                )
            }
            Self::SameCall => write!(out, "the model made the same call more than {MAX_SAME_CALLS} times"),
        }
    }
}

impl std::error::Error for Stop {}

pub struct Chat<'a> {
    pub request: Request,
    pub spent: Spent,
    model: &'a Model,
    budget: Budget,
    calls_made: HashMap<String, usize>,
}

impl<'a> Chat<'a> {
    pub fn new(model: &'a Model, budget: Budget, request: Request) -> Self {
        Self { request, spent: Spent::default(), model, budget, calls_made: HashMap::new() }
    }

    /// The model's next turn, however it ended.
    pub fn any_reply(&mut self) -> Result<Reply> {
        ensure!(self.spent.turns < self.budget.turns, Stop::Turns(self.budget.turns));
        let bytes = self.spent.bytes + self.model.body(&self.request).len();
        ensure!(bytes <= self.budget.bytes, Stop::Bytes(self.budget.bytes));
        self.spent.bytes = bytes;
        let reply = match self.model.ask(&self.request) {
            Err(error) if error.is::<NoToolCalls>() && !self.request.tools.is_empty() => {
                self.request.tools.clear();
                return self.any_reply();
            }
            Err(error) if error.is::<ContextFull>() && self.free_context() => return self.any_reply(),
            Ok(reply) if reply.ending == Ending::ContextFull && self.free_context() => {
                return self.any_reply();
            }
            reply => reply?,
        };
        self.spent.turns += 1;
        self.request.turns.push(Turn::Model(reply.clone()));
        Ok(reply)
    }

    /// Drops older results from the conversation. Returns false if none is left to drop.
    fn free_context(&mut self) -> bool {
        let drop_count = self.request.drop_older_results();
        if drop_count > 0 {
            self.model.notify_operator(&format!(
                "{ContextFull}; the {drop_count} oldest result(s) are no longer sent"
            ));
        }
        drop_count > 0
    }

    /// The model's next turn, if it is whole. Otherwise the error is a [`Stop`].
    pub fn reply(&mut self) -> Result<Reply> {
        let reply = self.any_reply()?;
        Err(match reply.ending {
            Ending::Complete if reply.text.is_empty() && reply.calls.is_empty() => Stop::Empty,
            Ending::Complete => return Ok(reply),
            Ending::CutOff => Stop::CutOff,
            Ending::ContextFull => Stop::ContextFull(self.model.get_context_remedy()),
            Ending::Refused(reason) => Stop::Refused(reason),
            Ending::Other(reason) => Stop::Unknown(reason),
        })?
    }

    /// Charges one turn's calls, each given as text, to the budget: all of them or none.
    pub fn admit(&mut self, calls: Vec<String>) -> Result<(), Stop> {
        if calls.len() > MAX_CALLS_IN_A_TURN {
            return Err(Stop::CallsInOneTurn(calls.len()));
        }
        if self.spent.tool_calls + calls.len() > self.budget.tool_calls {
            return Err(Stop::ToolCalls(self.budget.tool_calls));
        }
        let count = calls.len();
        for call in calls {
            let made = self.calls_made.entry(call).or_default();
            *made += 1;
            if *made > MAX_SAME_CALLS {
                return Err(Stop::SameCall);
            }
        }
        self.spent.tool_calls += count;
        Ok(())
    }
}
