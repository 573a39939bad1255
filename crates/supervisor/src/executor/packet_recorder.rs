//! Joins the captures of an action's sandboxes into one pcap file.

use std::cell::RefCell;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use anyhow::Result;
use labguard_audit::{CaptureRecord, OutputRecorder};
use labguard_sandbox::{Capture, CaptureCounts, RunningSandbox};

/// Captured bytes that have not yet been passed to the recorder. Always ends on a packet boundary.
#[derive(Clone, Default)]
struct PacketBuffer(Rc<RefCell<Vec<u8>>>);

impl Write for PacketBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct PacketRecorder {
    pub recorder: OutputRecorder,
    pending: PacketBuffer,
    captures: Vec<Capture<PacketBuffer>>,
    counts: CaptureCounts,
}

impl PacketRecorder {
    pub fn new(recorder: OutputRecorder) -> Self {
        Self {
            recorder,
            pending: PacketBuffer::default(),
            captures: Vec::new(),
            counts: CaptureCounts::default(),
        }
    }

    pub fn add(&mut self, sandbox: &mut RunningSandbox) -> Result<()> {
        self.captures.extend(sandbox.capture(self.pending.clone())?);
        // Each capture begins with the same header, and the file needs it once.
        if self.recorder.bytes() > 0 {
            self.pending.0.borrow_mut().clear();
        }
        self.flush_buffer();
        Ok(())
    }

    pub fn get_poll_fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.captures.iter().map(AsFd::as_fd)
    }

    pub fn read_captures(&mut self) -> io::Result<()> {
        self.captures.iter_mut().try_for_each(Capture::write_queued_packets).map(|()| self.flush_buffer())
    }

    /// Call this once the sandboxes that were added have ended.
    pub fn drain(&mut self) -> io::Result<()> {
        for capture in std::mem::take(&mut self.captures) {
            let (_, counts) = capture.finish()?;
            self.counts.packets += counts.packets;
            self.counts.dropped += counts.dropped;
            self.flush_buffer();
        }
        Ok(())
    }

    fn flush_buffer(&mut self) {
        let mut pending = self.pending.0.borrow_mut();
        self.recorder.push(&pending);
        pending.clear();
    }

    /// `None` if no stage had access to the lab's network.
    pub fn finish(self) -> Option<CaptureRecord> {
        let ((sha256, file), CaptureCounts { packets, dropped }) = (self.recorder.finish(), self.counts);
        (file.bytes > 0).then_some(CaptureRecord { packets, dropped, sha256, file })
    }
}
