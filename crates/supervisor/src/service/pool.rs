//! The broker's view of its workers and their jobs.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use labguard_audit::Requester;
use labguard_ipc::Channel;
use labguard_policy::task::WindowSize;
use labguard_sys as sys;
use nix::sched::CloneFlags;

use super::wire::{Request, ToWorker};
use super::worker::{self, ApprovalMode, WorkerConfig};
use crate::approval::ApprovalRequest;
use crate::executor::LabContext;

const MAX_JOBS: usize = 256;
const MAX_JOBS_PER_ACCOUNT: usize = 128;
/// This many workers are persistent, and prebuild sandboxes. The rest are spawned and removed with the load.
const PERSISTENT_WORKER_COUNT: usize = 4;
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// A request that a worker is serving.
pub struct Job {
    /// Its action number in the log, once it is pending approval or running.
    pub action: Option<u64>,
    pub requester: Requester,
    pub command: String,
    /// The size of its terminal, if it has one.
    pub window: Option<WindowSize>,
    pub since: Instant,
    /// Present while it awaits a person's decision.
    pub approval_request: Option<ApprovalRequest>,
    /// Whether the consoles have been notified of it.
    pub was_shown: bool,
    /// The grant under which it was started.
    pub grant: Option<u64>,
}

pub struct Worker {
    pub control: Channel,
    pub approval_channel: Channel,
    pub job: Option<Job>,
    pub idle_since: Option<Instant>,
    stop: Option<Channel>,
    is_persistent: bool,
    /// It has an outdated scope, or has been told to stop, so it gets no further job.
    pub is_draining: bool,
}

impl Worker {
    pub fn stop(&mut self, reason: &str) {
        self.is_draining = true;
        let _ = self.stop.take().map(|stop| stop.send(&reason));
    }
}

pub struct Pool {
    pub workers: Vec<Worker>,
    approval_mode: ApprovalMode,
}

impl Pool {
    pub fn new(approval_mode: ApprovalMode) -> Self {
        Self { workers: Vec::new(), approval_mode }
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.workers.iter().filter_map(|worker| worker.job.as_ref())
    }

    pub fn find_worker(&mut self, job: u64) -> Option<&mut Worker> {
        self.workers.iter_mut().find(|worker| {
            worker.job.as_ref().is_some_and(|current| {
                current.action == Some(job)
                    || current
                        .approval_request
                        .as_ref()
                        .is_some_and(|approval_request| approval_request.action == job)
            })
        })
    }

    /// Passes `request` and its `connection` to a worker.
    pub fn dispatch(
        &mut self,
        lab: &LabContext,
        request: Request,
        requester: Requester,
        connection: &Channel,
    ) -> Result<()> {
        ensure!(
            self.jobs().count() < MAX_JOBS
                && self.jobs().filter(|job| job.requester.uid == requester.uid).count()
                    < MAX_JOBS_PER_ACCOUNT,
            "the service is at its limit of {MAX_JOBS_PER_ACCOUNT} requests from one account, or {MAX_JOBS} in all; try again later"
        );
        let index =
            match self.workers.iter().position(|worker| worker.idle_since.is_some() && !worker.is_draining) {
                Some(index) => index,
                None => self.spawn_worker(lab)?,
            };
        let command = match &request {
            Request::Run { task, .. } => task.describe().into_owned(),
            Request::Undo(task) => task.format_command(),
            Request::Check { command } => command.clone(),
            _ => String::new(),
        };
        let window = match &request {
            Request::Run { task, .. } => task.terminal.map(|(_, size)| size),
            _ => None,
        };
        let worker = &mut self.workers[index];
        worker.idle_since = None;
        worker
            .control
            .send_with_data(&ToWorker::Serve(request, requester.clone()), &[], &[connection.as_fd()])
            .context("a worker has gone")?;
        worker.job = Some(Job {
            action: None,
            requester,
            command,
            window,
            since: Instant::now(),
            approval_request: None,
            was_shown: false,
            grant: None,
        });
        Ok(())
    }

    /// Forks a worker, and returns its index.
    pub fn spawn_worker(&mut self, lab: &LabContext) -> Result<usize> {
        let is_persistent =
            self.workers.iter().filter(|worker| worker.is_persistent && !worker.is_draining).count()
                < PERSISTENT_WORKER_COUNT;
        let [(control, worker_control), (approval_channel, worker_approval_channel), (stop, worker_stop)] =
            [Channel::pair()?, Channel::pair()?, Channel::pair()?];
        let config = WorkerConfig {
            lab: lab.to_data(),
            approval_mode: self.approval_mode,
            prebuilds_sandboxes: is_persistent,
        };
        let worker_fds = [worker_control.as_fd(), worker_approval_channel.as_fd(), worker_stop.as_fd()];
        sys::process::spawn(CloneFlags::empty(), worker::main, config, worker_fds)
            .context("cannot fork a worker")?;
        let idle_since = Some(Instant::now());
        let worker = Worker {
            control,
            approval_channel,
            job: None,
            idle_since,
            stop: Some(stop),
            is_persistent,
            is_draining: false,
        };
        // Persistent workers come first, so that `dispatch` prefers them.
        let index = if is_persistent {
            self.workers.iter().take_while(|worker| worker.is_persistent).count()
        } else {
            self.workers.len()
        };
        self.workers.insert(index, worker);
        Ok(index)
    }

    /// Stops the jobs that match `predicate`, and returns whether there were any.
    pub fn stop_jobs(&mut self, predicate: impl Fn(&Job) -> bool, reason: &str) -> bool {
        let workers = self.workers.iter_mut().filter(|worker| worker.job.as_ref().is_some_and(&predicate));
        workers.map(|worker| worker.stop(reason)).count() > 0
    }

    pub fn drain_all(&mut self) {
        self.workers.iter_mut().for_each(|worker| worker.is_draining = true);
    }

    /// Removes the workers without a job that are draining or past `IDLE_TIMEOUT`; each exits when its
    /// channel closes.
    pub fn remove_idle_workers(&mut self) {
        self.workers.retain(|worker| {
            let is_expired = !worker.is_persistent
                && worker.idle_since.is_some_and(|since| since.elapsed() > IDLE_TIMEOUT);
            worker.job.is_some() || !worker.is_draining && !is_expired
        });
    }

    /// Whether [`Pool::remove_idle_workers`] may have work to do later.
    pub fn has_temporary_workers(&self) -> bool {
        self.workers.iter().any(|worker| !worker.is_persistent)
    }
}
