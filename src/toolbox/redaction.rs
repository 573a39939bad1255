//! The toolbox's one redactor, and how a job's output passes through it.
//!
//! Each function here may block, so none runs on the runtime's thread. The lock is fair, and long work
//! releases it between steps, so that one call does not delay another.

use anyhow::Result;
use labguard_audit::Stream;
use labguard_policy::ScopeSummary;
use labguard_policy::task::Task;
use tokio::sync::MutexGuard;

use super::captured::Segment;
use super::screen::without_progress;
use super::{Job, Toolbox};
use crate::redact::find::Context;
use crate::redact::read_log::RedactorAccess;
use crate::redact::{Redacted, Redactor, RequestSecrets, SecretCollector};

/// How much text of one compressed input file is scanned.
const MAX_UNPACKED_BYTES: usize = 16 << 20;

/// A larger file may have more secrets than a collector keeps.
const MAX_COLLECTED_FILE_BYTES: usize = 1 << 20;

/// The redactor, and the scope by which it was last set.
pub struct RedactionState {
    pub redactor: Redactor,
    pub scope: ScopeSummary,
}

/// A task with real values in place of its names.
pub struct PreparedTask {
    pub task: Task,
    pub(super) secrets: RequestSecrets,
}

/// What is known about the secrets in a job's output before it is read.
#[derive(Default)]
pub struct JobSecrets {
    request: RequestSecrets,
    /// The secrets of input files that `request` does not have yet.
    input_files: SecretCollector,
    /// The context after an input file whose secrets were not all collected.
    initial_context: Context,
    /// Whether the output may start inside a value, as that of `tail -c` does, and whether it may end inside one.
    has_byte_offsets: [bool; 2],
}

impl JobSecrets {
    pub(super) fn new(PreparedTask { task, secrets }: &PreparedTask) -> Self {
        let has_byte_count = |tool: &str| {
            task.command.split(['|', ';', '&', '\n']).any(|stage| {
                let mut arguments = stage.split_whitespace().skip_while(|word| *word != tool);
                arguments.any(|word| word.starts_with("-c") || word.starts_with("--bytes"))
            })
        };
        Self {
            request: secrets.clone(),
            has_byte_offsets: ["tail", "head"].map(has_byte_count),
            ..Self::default()
        }
    }

    pub(super) fn scan_input_file(&mut self, bytes: &[u8], is_truncated: bool) {
        let is_gzip = bytes.starts_with(b"\x1f\x8b");
        let end = memchr::memrchr(b'\n', bytes)
            .filter(|_| is_truncated && !is_gzip)
            .map_or(bytes.len(), |end| end + 1);
        // Binary content and a truncated archive are errors here, after whatever text preceded them.
        let is_complete = self.input_files.push_file(&bytes[..end], MAX_UNPACKED_BYTES).unwrap_or(true);
        if is_truncated || !is_complete || bytes.len() > MAX_COLLECTED_FILE_BYTES {
            self.initial_context = self.input_files.context().for_later_excerpt();
        }
    }
}

/// The toolbox's redactor, set up for one job at each step.
pub(super) struct JobRedactor<'a>(pub &'a Toolbox, pub &'a Job);

impl RedactorAccess for JobRedactor<'_> {
    fn with_redactor<T>(&mut self, step: impl FnOnce(&mut Redactor) -> T) -> T {
        step(&mut self.0.lock_for_job(self.1).redactor)
    }
}

impl Toolbox {
    /// For text that belongs to no request.
    pub fn lock_redaction(&self) -> MutexGuard<'_, RedactionState> {
        let mut state = self.redaction.blocking_lock();
        state.redactor.set_request(RequestSecrets::default());
        state
    }

    /// For the results of `job`. Take this lock before the job's own.
    pub(super) fn lock_for_job(&self, job: &Job) -> MutexGuard<'_, RedactionState> {
        let mut state = self.lock_redaction();
        let (request, secrets) = {
            let secrets = &mut job.progress().secrets;
            (std::mem::take(&mut secrets.request), secrets.input_files.take_secrets())
        };
        state.redactor.set_request(request);
        state.redactor.learn_source(&secrets);
        job.progress().secrets.request = state.redactor.request().clone();
        state
    }

    /// Calls `fill`, and adds the values that it fills in to those that the results of `job` must not show.
    pub(super) fn fill_for_job<T>(
        &self,
        job: &Job,
        fill: impl FnOnce(&mut Redactor) -> Result<T>,
    ) -> Result<T> {
        let redactor = &mut self.lock_for_job(job).redactor;
        let filled = fill(redactor);
        job.progress().secrets.request = redactor.request().clone();
        filled
    }

    /// The job's stdout and stderr so far, as a person would have seen them. Each is redacted whole, and
    /// with the secrets of the other, so that no page depends on where it starts.
    pub fn redact_streams(&self, job: &Job) -> [Redacted; 2] {
        let (mut streams, dropped_secrets, initial_context, [has_start_offset, has_end_offset]) = {
            let progress = &mut *job.progress();
            let streams =
                progress.streams.each_ref().map(|stream| stream.copy_segments(progress.reply.is_some()));
            let dropped_secrets = progress.streams.each_mut().map(|stream| stream.take_dropped_secrets());
            (streams, dropped_secrets, progress.secrets.initial_context, progress.secrets.has_byte_offsets)
        };
        for (segments, stream) in streams.iter_mut().zip(Stream::BOTH) {
            for segment in segments {
                segment.bytes = without_progress(&segment.bytes, stream == Stream::Stderr).into_owned();
            }
        }
        // The first segment teaches the redactor its own secrets.
        let mut collector = SecretCollector::default();
        for segment in streams.iter().flatten().skip(1) {
            collector.push(&segment.bytes);
            collector.finish();
        }

        let redactor = &mut self.lock_for_job(job).redactor;
        dropped_secrets.iter().chain([&collector.take_secrets()]).for_each(|secrets| redactor.learn(secrets));
        let stdout = &mut streams[Stream::Stdout as usize][0];
        stdout.context = Some(initial_context);
        if has_start_offset {
            redactor.request().mask_truncated_start(&mut stdout.bytes);
        }
        if has_end_offset {
            redactor.request().mask_truncated_end(&mut stdout.bytes);
        }
        streams.map(|segments| {
            let mut text = Redacted::default();
            for Segment { omitted_bytes, context, line_start, bytes } in segments {
                if omitted_bytes > 0 {
                    let separator = if text.as_str().ends_with('\n') { "" } else { "\n" };
                    text.push("{}[{} bytes are left out here]\n", &[&separator, &omitted_bytes]);
                }
                text.push(
                    "{}",
                    &[&redactor.redact_excerpt(context.unwrap_or_default(), &line_start, &bytes)],
                );
            }
            text
        })
    }

    /// Describes the names that first appear in `texts`, which are about to be sent.
    pub fn describe_new_names(&self, texts: &[&Redacted], max_bytes: usize) -> Option<Redacted> {
        self.lock_redaction().redactor.describe_new_names(texts, max_bytes)
    }
}
