//! The exchange with an interactive job: what was last typed, and when its answer is worth reading.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use labguard_audit::Decision;
use labguard_supervisor::Reply;

use super::results::PAGE_LINES;
use super::screen::{Screen, WINDOW};
use crate::redact::{Redacted, Redactor, SecretCollector, Stream};

/// How long the output must have been quiet to count as complete: after a prompt, on a full screen,
/// after whole lines, and after nothing but an echo or half a line.
const AFTER_PROMPT: Duration = Duration::from_millis(40);
const AFTER_PICTURE: Duration = Duration::from_millis(200);
const AFTER_LINES: Duration = Duration::from_millis(500);
const AFTER_NOTHING: Duration = Duration::from_secs(2);
/// Output that never falls quiet is reported after this long.
const LONGEST_FLOW: Duration = Duration::from_secs(3);
/// With more unread lines than this, it is reported after `AFTER_LINES`.
const FAST_FLOW_LINES: usize = 200;
const PROMPT_ENDS: [char; 11] = [':', '>', '$', '#', '?', ')', ']', '%', '❯', '»', '='];

pub enum Input {
    /// With its own number in the log, once a person has had to be asked.
    Undecided(Option<u64>),
    Refused(Box<Reply>),
}

pub struct Exchange {
    screen: Screen,
    redaction: Stream,
    /// Sees the lines that the screen drops as well.
    collector: SecretCollector,
    /// Redacted pages that did not fit into the last result.
    backlog: VecDeque<Redacted>,
    /// None once the last input has been sent, or its refusal told.
    pub input: Option<Input>,
    pub last_decision: Option<Reply>,
    /// Where the kernel has stopped packets since the last reading.
    pub denied: BTreeSet<String>,
    last_event: Instant,
    /// When the oldest unread output came.
    unread_since: Option<Instant>,
    /// The line ends that the last input's echo accounts for, and those that have come since it was sent.
    lines_sent: usize,
    line_ends: usize,
    /// Whether the start or the last input has yet to be reported on.
    is_answer_due: bool,
}

impl Exchange {
    pub fn new() -> Result<Self> {
        Ok(Self {
            screen: Screen::new(WINDOW)?,
            redaction: Stream::default(),
            collector: SecretCollector::default(),
            backlog: VecDeque::new(),
            input: None,
            last_decision: None,
            denied: BTreeSet::new(),
            last_event: Instant::now(),
            unread_since: None,
            lines_sent: 0,
            line_ends: 0,
            is_answer_due: true,
        })
    }

    pub fn started(&mut self) {
        self.last_event = Instant::now();
    }

    pub fn printed(&mut self, bytes: &[u8]) {
        self.screen.push(bytes);
        self.collector.push(bytes);
        self.line_ends += memchr::memchr_iter(b'\n', bytes).count();
        self.last_event = Instant::now();
        self.unread_since.get_or_insert(self.last_event);
    }

    pub fn asked_to_send(&mut self, lines: usize) {
        (self.input, self.lines_sent) = (Some(Input::Undecided(None)), lines);
    }

    pub fn decided(&mut self, reply: Box<Reply>) {
        self.last_decision = Some((*reply).clone());
        if reply.decision == Decision::Approved {
            (self.input, self.line_ends, self.is_answer_due) = (None, 0, true);
            self.last_event = Instant::now();
            self.unread_since = self.unread_since.map(|_| self.last_event);
        } else {
            (self.input, self.lines_sent) = (Some(Input::Refused(reply)), 0);
        }
    }

    /// A guess, since the program may be on another machine: it has stopped after text that asks for more.
    pub fn is_at_prompt(&self) -> bool {
        let line = self.screen.get_text_before_cursor();
        let is_echo = self.line_ends < self.lines_sent;
        let asks = line.trim_end().ends_with(PROMPT_ENDS) || line.trim_end() == "...";
        self.last_event.elapsed() >= AFTER_PROMPT && (self.screen.is_full_screen() || asks && !is_echo)
    }

    /// When to look again, or None once there is something to tell. `asked` is when the wait began.
    pub fn next_look(&self, asked: Instant) -> Option<Instant> {
        let now = Instant::now();
        // Whoever waits is also woken by each event, so this only has to lie in the future.
        let later = Some(now + AFTER_NOTHING);
        match self.input {
            Some(Input::Undecided(_)) => return later,
            Some(Input::Refused(_)) => return None,
            None if !self.backlog.is_empty() && !self.is_answer_due => return None,
            None => {}
        }
        let is_in_line = !self.screen.get_text_before_cursor().trim().is_empty();
        let due = match self.unread_since {
            None if self.is_answer_due => self.last_event + AFTER_NOTHING,
            None if self.is_at_prompt() || is_in_line => asked + AFTER_NOTHING,
            None => return later,
            Some(_) if now < self.last_event + AFTER_PROMPT && !self.has_flowed_long() => {
                self.last_event + AFTER_PROMPT
            }
            Some(_) if self.has_flowed_long() => now,
            Some(_) if self.screen.is_full_screen() => self.last_event + AFTER_PICTURE,
            Some(_) if self.is_at_prompt() => now,
            Some(_) if is_in_line || self.line_ends <= self.lines_sent => self.last_event + AFTER_NOTHING,
            Some(_) => self.last_event + AFTER_LINES,
        };
        (due > now).then_some(due)
    }

    fn has_flowed_long(&self) -> bool {
        let longest =
            if self.screen.unread_line_count() > FAST_FLOW_LINES { AFTER_LINES } else { LONGEST_FLOW };
        self.unread_since.is_some_and(|since| since.elapsed() >= longest)
    }

    /// The next page of what is new, and how many pages wait behind it.
    pub fn read(
        &mut self,
        redactor: &mut Redactor,
        has_ended: bool,
        room: usize,
    ) -> (Option<Redacted>, usize) {
        // Otherwise a reader slower than the program would make the backlog grow without end.
        if self.backlog.is_empty() {
            let news = self.screen.read();
            let mut text = Redacted::default();
            let secrets = self.collector.take_secrets();
            if news.dropped_lines > 0 {
                // A table's header may be among the dropped lines.
                redactor.learn_source(&secrets);
                text.push("[{} earlier lines came too fast to keep here]\n", &[&news.dropped_lines]);
            }
            text.push("{}", &[&self.redaction.push_rows(redactor, &news.lines, WINDOW.columns.into())]);
            if news.dropped_lines > 0 {
                self.redaction.set_context(self.collector.context());
            }
            let is_final = has_ended || self.last_event.elapsed() >= AFTER_NOTHING;
            let (unfinished, is_whole) = self.redaction.peek(redactor, news.unfinished.as_bytes(), is_final);
            text.push("{}", &[&unfinished]);
            self.backlog = text.pages(room, PAGE_LINES).into();
            self.unread_since = (!is_whole && !is_final).then(Instant::now);
            if !is_whole {
                self.screen.mark_last_line_unread();
            }
        }
        self.is_answer_due = false;
        (self.backlog.pop_front(), self.backlog.len())
    }

    /// Whether output came while earlier pages were still being fetched.
    pub fn has_unread(&self) -> bool {
        self.unread_since.is_some()
    }
}
