//! Input to a command's terminal. Each input is approved and recorded before it is sent.
//!
//! An input may be a password, and that cannot be detected in advance: ssh disables echo for a whole login.
//! So its first log entry has only its length and a keyed hash, and its outcome has the text only if the
//! program echoed it.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use labguard_audit::{
    Decision, Entry, InputRecord, Log, Outcome, RecordedApproval, Requester, ReservedAction,
};
use labguard_display as display;
use labguard_ipc::is_readable;
use labguard_policy::AllowedCommand;
use labguard_policy::reach::{AddressSet, NetworkAccess};
use labguard_policy::task::{InputSource, TerminalInput, WindowSize};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer};
use rustix::termios::{LocalModes, SpecialCodeIndex, Winsize, tcgetattr, tcsetwinsize};

use super::input::{
    ERASE, INTERRUPT, Input, KILL_LINE, LineLength, MAX_LINE_BYTES, RejectedInput, ValidatedInput,
    validate_input,
};
use super::keys;
use super::lab_context::LabContext;
use super::lock_wait;
use crate::approval::{self, ApprovalRequest, Approved, Approver, InputContext, Unapproved};
use crate::caller::{Caller, Event};
use crate::reply::Reply;
use crate::screen::{Screen, ScreenTail};

const MAX_UNSENT_BYTES: usize = 1 << 20;
/// How much output is searched for an input's echo.
const ECHO_WINDOW_BYTES: usize = 256 * 1024;
/// A person's line that is longer than this is logged as several inputs.
const MAX_LOGGED_LINE_BYTES: usize = 64 * 1024;
const SHOWN_LINE_COUNT: usize = 6;
/// Before a request shows the screen, the terminal must have been idle this long, so that echoes have
/// arrived.
const IDLE_BEFORE_REQUEST: Duration = Duration::from_millis(30);
/// Output that never pauses delays an input by no more than this, before and after its request.
const SETTLE_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_APPROVAL_ATTEMPTS: usize = 3;
const REDACTION_REASON: &str = "the text is withheld, since it was not echoed as it was typed";

/// The job that receives the inputs, and the context needed to approve and record them.
pub struct JobContext<'a> {
    pub lab: &'a LabContext,
    pub log: &'a mut Log,
    pub approver: &'a mut Approver,
    pub allowed: &'a AllowedCommand,
    pub requester: &'a Requester,
    pub approved: &'a Approved,
    pub action: u64,
    pub input_source: InputSource,
}

/// An agent's input that waits for the screen to be up to date.
struct PendingInput {
    validated: ValidatedInput,
    since: Instant,
    reserved: Option<ReservedAction>,
    attempt_count: usize,
    /// A person's approval, with the cursor line in the request that they reviewed.
    approval: Option<(Approved, String)>,
}

/// An input that has been sent, and whose outcome waits for its echo.
struct SentInput {
    recorded: RecordedApproval,
    input: Input,
    /// The output offset when its first key was sent.
    start_offset: u64,
    /// The output offset when its last key was sent.
    end_offset: u64,
    /// The terminal was in canonical mode with echo off, as for a password, so the same text in the output is
    /// not an echo.
    is_echo_disabled: bool,
}

pub struct TerminalSession<'a> {
    job: JobContext<'a>,
    terminal: File,
    /// While the pty slave is open, the output does not end when a program closes it and later opens
    /// `/dev/tty`.
    _pty_slave: OwnedFd,
    /// The digest of the policy's files when the job started.
    initial_digest: Option<String>,
    unsent: Vec<u8>,
    output_bytes: u64,
    recent_output: Vec<u8>,
    awaiting_echo: Option<SentInput>,
    /// The line that a person is typing, and the output offset at which it began.
    line: (Vec<u8>, u64),
    /// The rest of a person's overlong line is being dropped.
    is_discarding_line: bool,
    /// Present for an agent's job.
    screen: Option<Screen>,
    pending: Option<PendingInput>,
    line_length: LineLength,
    /// When the terminal last carried bytes, in either direction.
    last_traffic: Instant,
    last_activity: Instant,
}

impl<'a> TerminalSession<'a> {
    pub fn new(job: JobContext<'a>, terminal: File, size: WindowSize) -> Result<Self> {
        // A program that does not read must not block the executor.
        rustix::io::ioctl_fionbio(&terminal, true)?;
        let mut terminal_session = Self {
            screen: (job.input_source == InputSource::Agent).then(|| Screen::new(size)).transpose()?,
            initial_digest: job.lab.read_digest_from_disk(),
            job,
            _pty_slave: ioctl_tiocgptpeer(&terminal, OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?,
            terminal,
            unsent: Vec::new(),
            output_bytes: 0,
            recent_output: Vec::new(),
            awaiting_echo: None,
            line: (Vec::new(), 0),
            is_discarding_line: false,
            pending: None,
            line_length: LineLength::default(),
            last_traffic: Instant::now(),
            last_activity: Instant::now(),
        };
        terminal_session.resize(size).map(|()| terminal_session)
    }

    /// The terminal, to read the program's output from.
    pub fn clone_reader(&self) -> std::io::Result<File> {
        self.terminal.try_clone()
    }

    /// Whether [`TerminalSession::process_input`] has work that no descriptor will signal.
    pub fn has_pending_input(&self) -> bool {
        !self.unsent.is_empty() || self.pending.is_some()
    }

    /// A description of the idle timeout, once there has been no input or output for that long.
    pub fn check_idle_timeout(&self) -> Option<String> {
        let seconds = self.job.lab.policy.scope.idle_seconds;
        (self.last_activity.elapsed() >= Duration::from_secs(seconds.into()))
            .then(|| format!("idle limit of {seconds} s"))
    }

    pub fn handle_output(&mut self, bytes: &[u8], caller: &mut dyn Caller) -> Result<()> {
        (self.last_activity, self.last_traffic) = (Instant::now(), Instant::now());
        if let Some(screen) = &mut self.screen {
            screen.push(bytes);
        }
        self.output_bytes += bytes.len() as u64;
        self.recent_output.extend_from_slice(bytes);
        // A complete echo has a line terminator for each line of the input.
        let is_echo_complete = |sent: &SentInput| {
            let line_ends =
                self.get_output_since(sent.end_offset).iter().filter(|byte| **byte == b'\n').count();
            line_ends > sent.input.text().matches('\n').count()
                || self.output_bytes - sent.start_offset > ECHO_WINDOW_BYTES as u64
        };
        if self.awaiting_echo.as_ref().is_some_and(is_echo_complete) {
            self.record_outcome(caller)?;
        }
        if self.recent_output.len() > 2 * ECHO_WINDOW_BYTES {
            self.recent_output.drain(..self.recent_output.len() - ECHO_WINDOW_BYTES);
        }
        Ok(())
    }

    /// Handles all queued input from `caller`, and writes as much as the terminal accepts.
    pub fn process_input(&mut self, caller: &mut dyn Caller) -> Result<()> {
        if let Some(pending) = self.pending.take() {
            self.advance_pending_input(pending, caller)?;
        }
        while self.pending.is_none()
            && let Some(terminal_input) = caller.take_input()
        {
            self.last_activity = Instant::now();
            match (terminal_input, self.job.input_source) {
                (TerminalInput::Resize(size), _) => self.resize(size)?,
                (TerminalInput::Keys(keys), InputSource::Person) => self.forward_keys(&keys, caller)?,
                (terminal_input, _) => self.receive_input(terminal_input, caller)?,
            }
        }
        ensure!(
            self.unsent.len() <= MAX_UNSENT_BYTES,
            "more than the limit of {MAX_UNSENT_BYTES} bytes were typed and not read"
        );
        if !self.unsent.is_empty()
            && let Ok(count) = self.terminal.write(&self.unsent)
        {
            self.unsent.drain(..count);
        }
        Ok(())
    }

    /// Records the inputs whose entries are incomplete. Call this when the job has ended.
    pub fn close(&mut self, caller: &mut dyn Caller) -> Result<()> {
        if let Some(pending) = self.pending.take() {
            let reason = "the job ended before the input could be sent".into();
            self.apply_decision(pending, Err(Unapproved::Unanswered { reason }), caller)?;
        }
        self.record_line(caller)?;
        self.record_outcome(caller)
    }

    fn resize(&mut self, size: WindowSize) -> Result<()> {
        if let Some(screen) = &mut self.screen {
            screen.resize(size);
        }
        let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(tcsetwinsize(&self.terminal, size)?)
    }

    /// A person's `keys` are forwarded immediately, but each line is on disk before the Enter that ends it.
    fn forward_keys(&mut self, keys: &[u8], caller: &mut dyn Caller) -> Result<()> {
        let is_continuation = |byte: u8| byte & 0xc0 == 0x80;
        let is_canonical = self.line.0.len() + keys.len() > MAX_LINE_BYTES
            && tcgetattr(&self.terminal)?.local_modes.contains(LocalModes::ICANON);
        for &key in keys {
            if self.line.0.is_empty() {
                self.line.1 = self.output_bytes;
            }
            match key {
                _ if self.is_discarding_line && key != INTERRUPT => {
                    self.is_discarding_line = !matches!(key, b'\r' | b'\n');
                    continue;
                }
                b'\r' | b'\n' => self.record_line(caller)?,
                INTERRUPT | KILL_LINE => (self.line.0, self.is_discarding_line) = (Vec::new(), false),
                ERASE => while self.line.0.pop().is_some_and(is_continuation) {},
                _ if is_canonical && self.line.0.len() >= MAX_LINE_BYTES => {
                    self.discard_line(caller)?;
                    continue;
                }
                _ => {
                    if self.line.0.len() >= MAX_LOGGED_LINE_BYTES && !is_continuation(key) {
                        self.record_line(caller)?;
                        self.line.1 = self.output_bytes;
                    }
                    self.line.0.push(key);
                }
            }
            self.unsent.push(key);
        }
        Ok(())
    }

    /// The terminal would deliver a truncated line to the program, so the whole line is discarded.
    fn discard_line(&mut self, caller: &mut dyn Caller) -> Result<()> {
        let text = String::from_utf8_lossy(&std::mem::take(&mut self.line.0)).into_owned();
        let reason = format!(
            "the line was refused, since this program's terminal takes lines of at most {MAX_LINE_BYTES} bytes"
        );
        self.unsent.push(tcgetattr(&self.terminal)?.special_codes[SpecialCodeIndex::VKILL]);
        self.is_discarding_line = true;
        let _ =
            caller.send_event(Event::Notice(format!("{reason}; keys are ignored up to the next Enter")), &[]);
        self.record_refusal(&text, Entry::refusal(Decision::Blocked, reason, None), caller).map(drop)
    }

    fn record_line(&mut self, caller: &mut dyn Caller) -> Result<()> {
        let (line, start_offset) = std::mem::take(&mut self.line);
        if line.is_empty() {
            return Ok(());
        }
        let by = format!("{}, with action {}", self.job.approved.by(), self.job.action);
        self.record_approval(
            Input::Line(String::from_utf8_lossy(&line).into_owned()),
            start_offset,
            (None, by),
            caller,
        )
        .map(drop)
    }

    /// Advances an agent's `pending` input as far as is possible now. An error means that the log failed.
    fn advance_pending_input(&mut self, mut pending: PendingInput, caller: &mut dyn Caller) -> Result<()> {
        let JobContext { lab, allowed, approved: job_approval, .. } = self.job;
        if let Some(approved) = approval::try_auto_approve(&lab.policy, allowed, job_approval.lease()) {
            return self.apply_decision(pending, Ok(approved), caller);
        }
        let is_settled = !is_readable(self.terminal.as_fd())
            && (pending.approval.is_some() || self.last_traffic.elapsed() >= IDLE_BEFORE_REQUEST);
        if pending.validated.submits_line() && !is_settled && pending.since.elapsed() < SETTLE_TIMEOUT {
            self.pending = Some(pending);
            return Ok(());
        }
        let tail = self.screen.as_ref().map(|screen| screen.get_tail(SHOWN_LINE_COUNT));
        let tail = tail.context("the job's terminal is not emulated")?;
        let cursor_line = tail.cursor_line.clone();
        let decision = match pending.approval.take() {
            Some((approved, shown_line)) if shown_line == cursor_line => Ok(approved),
            _ if pending.attempt_count == MAX_APPROVAL_ATTEMPTS => Err(Unapproved::Unanswered {
                reason: format!(
                    "the line at the cursor changed each of the {MAX_APPROVAL_ATTEMPTS} times that it was approved"
                ),
            }),
            _ => match self.request_input_approval(&mut pending, tail, caller)? {
                // Output that arrived during the review may have changed what Enter submits.
                Ok(approved) if approved.is_reviewed() && pending.validated.submits_line() => {
                    let approval = Some((approved, cursor_line));
                    self.pending = Some(PendingInput { approval, since: Instant::now(), ..pending });
                    return Ok(());
                }
                decision => decision,
            },
        };
        self.apply_decision(pending, decision, caller)
    }

    fn request_input_approval(
        &mut self,
        pending: &mut PendingInput,
        ScreenTail { lines, cursor_line }: ScreenTail,
        caller: &mut dyn Caller,
    ) -> Result<Result<Approved, Unapproved>> {
        let JobContext { lab, allowed, requester, approved, action: job, .. } = self.job;
        let mut wait = lock_wait::create_lock_waiter(&lab.state, |caller| caller.get_cancellation_reason());
        let reserved = match pending.reserved.take() {
            Some(reserved) => reserved,
            None => self.job.log.reserve_action(&mut |waited| wait(caller, waited))?,
        };
        let action = pending.reserved.insert(reserved).action;
        let is_cursor_line_shown = cursor_line.is_empty() || lines.last() == Some(&cursor_line);
        let context = InputContext {
            job,
            job_command: display::escape_line(&allowed.text()).into_owned(),
            screen: lines.iter().map(|line| display::escape_block(line)).collect(),
            cursor_line: (pending.validated.submits_line() && !is_cursor_line_shown)
                .then(|| display::escape_block(&cursor_line)),
            is_key: pending.validated.input.is_key(),
        };
        let hosts = self.get_reachable_addresses();
        let reach = if hosts.is_empty() { "no network".into() } else { hosts.to_string() };
        let mut approval_request = ApprovalRequest::new(&lab.policy, allowed, requester, action, reach)
            .for_input(pending.validated.input.describe(), context, hosts);
        if pending.attempt_count > 0 {
            approval_request
                .notes
                .push("ASKED AGAIN: the line at the cursor changed while you were asked".into());
        }
        pending.attempt_count += 1;
        let decision = self.job.approver.request_approval(&approval_request, approved.lease(), caller);
        self.last_activity = Instant::now();
        Ok(decision)
    }

    /// Records `decision`, sends the input if it is approved, and notifies `caller`.
    fn apply_decision(
        &mut self,
        PendingInput { validated: ValidatedInput { input, bytes }, reserved, .. }: PendingInput,
        decision: Result<Approved, Unapproved>,
        caller: &mut dyn Caller,
    ) -> Result<()> {
        let action = reserved.as_ref().map(|reserved| reserved.action);
        let decision =
            decision.and_then(|approved| match self.job.lab.read_digest_from_disk() == self.initial_digest {
                true => Ok(approved),
                false => Err(Unapproved::Unanswered {
                    reason: "the scope has changed since the job began; start it again".into(),
                }),
            });
        let reply = match decision {
            Ok(approved) => {
                let decided = (action, approved.by().to_owned());
                let action = self.record_approval(input, self.output_bytes, decided, caller)?;
                self.line_length = self.line_length.add_bytes(&bytes).unwrap_or_default();
                self.last_traffic = Instant::now();
                self.unsent.extend(bytes);
                Reply::from_input(action)
            }
            Err(unapproved) => {
                self.record_refusal(input.text(), Entry { action, ..unapproved.into_entry() }, caller)?
            }
        };
        let _ = caller.send_event(Event::Input(reply.into()), &[]);
        Ok(())
    }

    fn receive_input(&mut self, terminal_input: TerminalInput, caller: &mut dyn Caller) -> Result<()> {
        let validated = validate_input(terminal_input, self.line_length).and_then(|validated| {
            match self.unsent.len() + validated.bytes.len() <= MAX_UNSENT_BYTES {
                true => Ok(validated),
                false => Err(RejectedInput {
                    text: validated.input.text().to_owned(),
                    reason: "the program has not read the earlier input yet".into(),
                }),
            }
        });
        match validated {
            Ok(validated) => {
                let since = Instant::now();
                let pending =
                    PendingInput { validated, since, reserved: None, attempt_count: 0, approval: None };
                self.advance_pending_input(pending, caller)
            }
            Err(RejectedInput { text, reason }) => {
                let reply =
                    self.record_refusal(&text, Entry::refusal(Decision::Blocked, reason, None), caller)?;
                let _ = caller.send_event(Event::Input(reply.into()), &[]);
                Ok(())
            }
        }
    }

    /// The addresses to which the kernel lets the job send.
    fn get_reachable_addresses(&self) -> AddressSet {
        let has_network =
            self.job.allowed.elements().iter().any(|step| step.profile.network != NetworkAccess::None);
        let reach = self
            .job
            .approved
            .narrowing()
            .cloned()
            .unwrap_or_else(|| self.job.lab.policy.scope.reach.get_addresses());
        if has_network { reach } else { AddressSet::default() }
    }

    /// Builds an input's first log entry.
    fn build_first_entry(&self, text: &str, entry: Entry) -> Result<Entry> {
        let (job, offset) = (self.job.action, self.output_bytes);
        let keyed_hash = self.job.log.compute_keyed_hash(format!("{job} {offset} {text}").as_bytes())?;
        Ok(Entry {
            command: format!("input to job {job}"),
            asker: Some(self.job.requester.clone()),
            scope_sha256: Some(self.job.lab.policy.scope.sha256.clone()),
            input: Some(InputRecord { job, offset, bytes: text.len() as u64, keyed_hash }),
            ..entry.unchecked_because(Some("what is typed cannot be checked"))
        })
    }

    fn record_refusal(&mut self, text: &str, entry: Entry, caller: &mut dyn Caller) -> Result<Reply> {
        let reply = Reply::not_executed(entry.decision, entry.reason.clone().unwrap_or_default());
        let mut wait =
            lock_wait::create_lock_waiter(&self.job.lab.state, |caller| caller.get_cancellation_reason());
        let action =
            self.job.log.append(self.build_first_entry(text, entry)?, &mut |waited| wait(caller, waited))?;
        Ok(Reply { action, ..reply })
    }

    fn record_approval(
        &mut self,
        input: Input,
        start_offset: u64,
        (action, by): (Option<u64>, String),
        caller: &mut dyn Caller,
    ) -> Result<u64> {
        self.record_outcome(caller)?;
        let entry =
            self.build_first_entry(input.text(), Entry { action, decided_by: Some(by), ..Entry::default() })?;
        let mut wait =
            lock_wait::create_lock_waiter(&self.job.lab.state, |caller| caller.get_cancellation_reason());
        let recorded = self.job.log.record_approval(entry, &mut |waited| wait(caller, waited))?;
        let modes = tcgetattr(&self.terminal)?.local_modes;
        let is_echo_disabled = modes.contains(LocalModes::ICANON) && !modes.contains(LocalModes::ECHO);
        let sent =
            SentInput { recorded, input, start_offset, end_offset: self.output_bytes, is_echo_disabled };
        Ok(self.awaiting_echo.insert(sent).recorded.action())
    }

    /// Records the last input's text only if the output contains it too, so that this adds no secret to the
    /// log.
    fn record_outcome(&mut self, caller: &mut dyn Caller) -> Result<()> {
        let Some(sent) = self.awaiting_echo.take() else { return Ok(()) };
        let after = self.get_output_since(sent.end_offset).split_inclusive(|byte| *byte == b'\n');
        let unechoed: usize = after.skip(sent.input.text().lines().count().max(1)).map(<[u8]>::len).sum();
        let echo = self.get_output_since(sent.start_offset);
        // A line editor adds spaces and line terminators where the line wraps.
        let strip_whitespace = |text: &str| text.split_whitespace().collect::<String>();
        let echo = strip_whitespace(&keys::strip_escapes(&echo[..echo.len() - unechoed]));
        let job = self.job.action;
        let kind = if sent.input.is_key() { "key" } else { "input" };
        let is_echoed = |text: &str| {
            !sent.is_echo_disabled && text.lines().all(|line| echo.contains(&strip_whitespace(line)))
        };
        let (command, reason) = match &sent.input {
            Input::Line(text) | Input::Character(text) if !is_echoed(text) => {
                (format!("input to job {job}"), Some(REDACTION_REASON.to_owned()))
            }
            input => (format!("{kind} to job {job}: {}", input.text()), None),
        };
        let entry = Entry { command, reason, outcome: Some(Outcome::default()), ..Entry::default() };
        let mut wait = lock_wait::create_lock_waiter(&self.job.lab.state, |caller| {
            caller.should_abandon_outcome().then(String::new)
        });
        self.job.log.record_outcome(sent.recorded, entry, &mut |waited| wait(caller, waited), || ())
    }

    /// The output after `offset`, as far as it is still buffered.
    fn get_output_since(&self, offset: u64) -> &[u8] {
        &self.recent_output[self.recent_output.len().saturating_sub((self.output_bytes - offset) as usize)..]
    }
}
