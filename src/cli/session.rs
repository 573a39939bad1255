//! One command as the person at the command line sees it: the prompt, the output and the closing words.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use anyhow::Result;
use labguard_audit::{Decision, Stream};
use labguard_display as display;
use labguard_supervisor::{Caller, Event, Reply};
use labguard_sys::signals::{InterruptTimer, Signals};
use nix::errno::Errno;
use nix::sys::signal::Signal;

use super::output::{remark, say};
use super::plain_screen::PlainScreen;

/// stdout is passed on as it comes, so only stderr has to wait in memory for its place in the JSON.
const MOST_JSON_STDERR: usize = 1024 * 1024;
const QUIET_BEFORE_CLOCK: u64 = 2;

enum Form {
    /// Says of each stream whether it is a terminal. Others get the bytes as they are.
    Text([bool; 2]),
    Json {
        decoder: Box<encoding_rs::Decoder>,
        has_begun: bool,
        stderr: Vec<u8>,
    },
}

pub struct Session {
    signals: Signals,
    form: Form,
    /// Why the person wants the command to stop, until the guard has been told.
    cancellation: Option<String>,
    pub was_interrupted: bool,
    pub was_resized: bool,
    is_running: bool,
    is_clock_shown: bool,
    /// The clock is drawn only where it cannot overwrite a line of the tool's.
    screen: PlainScreen,
    write_failure: Option<ErrorKind>,
    /// The command that opens a console in which a waiting request can be answered.
    pub console_command: String,
}

impl Session {
    pub fn new(as_json: bool) -> Result<Self> {
        let form = if as_json {
            Form::Json {
                decoder: encoding_rs::UTF_8.new_decoder_without_bom_handling().into(),
                has_begun: false,
                stderr: Vec::new(),
            }
        } else {
            Form::Text([io::stdout().is_terminal(), io::stderr().is_terminal()])
        };
        // Ctrl-Z is caught too, so that it never stops this process while it holds the log's lock.
        let signals =
            Signals::catch(&[&Signals::TERMINATING[..], &[Signal::SIGTSTP, Signal::SIGWINCH]].concat())?;
        Ok(Self {
            signals,
            form,
            was_interrupted: false,
            is_clock_shown: false,
            screen: PlainScreen::default(),
            write_failure: None,
            cancellation: None,
            was_resized: false,
            is_running: false,
            console_command: "labguard approve".into(),
        })
    }

    /// Unbuffered. Waits for a reader that has stalled, unless the person has asked to stop.
    pub fn write(&mut self, stream: Stream, mut bytes: &[u8]) -> io::Result<()> {
        const STALLED: Duration = Duration::from_millis(500);
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let descriptor = if stream == Stream::Stdout { stdout.as_fd() } else { stderr.as_fd() };
        let _timer = (!bytes.is_empty()).then(|| InterruptTimer::start_periodic(STALLED / 5)).transpose()?;
        let mut last_progress = Instant::now();
        while !bytes.is_empty() {
            match nix::unistd::write(descriptor, bytes) {
                Ok(count) => (bytes, last_progress) = (&bytes[count..], Instant::now()),
                // Some parents hand down a pipe that does not block.
                Err(Errno::EAGAIN | Errno::EINTR) => std::thread::sleep(Duration::from_millis(1)),
                Err(errno) => return Err(errno.into()),
            }
            if last_progress.elapsed() > STALLED {
                self.take_signals();
                if self.was_interrupted {
                    return Err(ErrorKind::Interrupted.into());
                }
            }
        }
        Ok(())
    }

    fn take_signals(&mut self) {
        while let Some(signal) = self.signals.take() {
            let why = match signal {
                Signal::SIGHUP if self.signals.outlives_terminal => continue,
                Signal::SIGWINCH => {
                    self.was_resized = true;
                    continue;
                }
                Signal::SIGTSTP => {
                    self.suspend();
                    continue;
                }
                Signal::SIGINT => "cancelled by Ctrl-C".to_owned(),
                other => format!("cancelled by {other}"),
            };
            (self.cancellation, self.was_interrupted) = (Some(why), true);
        }
    }

    fn suspend(&mut self) {
        if self.is_running {
            self.clear_clock();
            remark(
                "\nlabguard: only labguard is stopping: the tool goes on running, and sending. Type fg and then Ctrl-C to end it",
            );
        }
        let _ = self.signals.suspend();
    }

    fn clear_clock(&mut self) {
        if std::mem::take(&mut self.is_clock_shown) {
            let _ = write!(io::stderr(), "\r{:40}\r", "");
        }
    }

    /// What to write for a piece of a stream, if not the piece itself.
    fn present(&mut self, stream: Stream, bytes: &[u8], is_last: bool) -> Option<String> {
        match &mut self.form {
            Form::Text(is_terminal) if !is_terminal[stream as usize] => None,
            Form::Text(_) if is_last => Some(self.screen.finish(stream)),
            Form::Text(_) => Some(self.screen.push(stream, bytes)),
            Form::Json { stderr, .. } if stream == Stream::Stderr => {
                stderr.extend(bytes.iter().take((MOST_JSON_STDERR + 1).saturating_sub(stderr.len())));
                Some(String::new())
            }
            Form::Json { decoder, has_begun, .. } => {
                let mut text =
                    String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
                let _ = decoder.decode_to_string(bytes, &mut text, is_last);
                let quoted = serde_json::Value::from(text).to_string();
                let opening = if std::mem::replace(has_begun, true) { "" } else { r#"{"stdout":""# };
                Some(format!("{opening}{}", display::escape_json(&quoted[1..quoted.len() - 1])))
            }
        }
    }

    /// Says how the command ended, and gives the exit code.
    pub fn finish(mut self, reply: &Reply) -> Result<u8> {
        self.clear_clock();
        match self.write_failure {
            Some(ErrorKind::BrokenPipe | ErrorKind::Interrupted) => return Ok(reply.get_process_exit_code()),
            Some(kind) => anyhow::ensure!(
                reply.get_process_exit_code() != 0,
                "the command ran, but its output could not be written: {kind}"
            ),
            None => {}
        }
        for stream in Stream::BOTH {
            let rest = self.present(stream, &[], true).unwrap_or_default();
            self.write(stream, rest.as_bytes())?;
        }
        let reason = display::escape_line(reply.reason.as_deref().unwrap_or_default());
        match (&self.form, reply.decision) {
            (Form::Json { stderr, .. }, _) => {
                let mut fields = serde_json::to_value(reply)?;
                fields["stderr"] =
                    String::from_utf8_lossy(&stderr[..stderr.len().min(MOST_JSON_STDERR)]).into();
                fields["stderr_truncated"] = (stderr.len() > MOST_JSON_STDERR).into();
                say!("\",{}", &display::escape_json(&fields.to_string())[1..]);
            }
            (_, Decision::Blocked) => {
                say!("BLOCKED: {reason}");
                remark(reply.hint.as_deref().unwrap_or_default());
            }
            (_, Decision::Refused | Decision::NotApproved) => {
                say!("Not run.");
                remark(&format!("labguard: {reason}"));
            }
            _ => {}
        }
        if matches!(reply.decision, Decision::Approved | Decision::Error) {
            if !self.screen.is_at_line_start() && reply.get_process_exit_code() != 0 {
                remark("");
            }
            reply.format_notes().iter().for_each(|text| remark(&format!("labguard: {text}")));
        }
        Ok(reply.get_process_exit_code())
    }
}

impl Session {
    fn show_output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        self.clear_clock();
        let text = self.present(stream, bytes, false);
        let written = self.write(stream, text.as_ref().map_or(bytes, String::as_bytes));
        written.inspect_err(|error| self.write_failure = Some(error.kind()))
    }

    fn show_clock(&mut self, seconds: u64) {
        if matches!(self.form, Form::Text([_, true]))
            && self.screen.is_at_line_start()
            && seconds >= QUIET_BEFORE_CLOCK
        {
            let _ =
                write!(io::stderr(), "\rrunning for {}:{:02}; Ctrl-C stops it ", seconds / 60, seconds % 60);
            self.is_clock_shown = true;
        }
    }
}

impl Caller for Session {
    fn send_event(&mut self, event: Event, bytes: &[u8]) -> io::Result<()> {
        match event {
            Event::Delayed(what) => display::print_notice(&what),
            Event::Waiting { action } => display::print_notice(&format!(
                "request {action} is waiting for an answer in `{}`",
                self.console_command
            )),
            Event::Started { .. } => self.is_running = true,
            Event::Output(stream) => return self.show_output(stream, bytes),
            Event::Input(_) | Event::InputFile { .. } | Event::Denied(_) | Event::Notice(_) => {}
            Event::Quiet { seconds } => self.show_clock(seconds),
        }
        Ok(())
    }

    fn get_poll_fds(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.signals.as_fd()]
    }

    fn get_cancellation_reason(&mut self) -> Option<String> {
        self.take_signals();
        let unwritten =
            self.write_failure.map(|kind| format!("cancelled: its output could not be written: {kind}"));
        self.cancellation.take().or(unwritten)
    }

    /// Only a further signal does that, not the one that cancelled the command.
    fn should_abandon_outcome(&mut self) -> bool {
        self.is_running = false;
        self.take_signals();
        self.cancellation.take().is_some()
    }
}
