//! A worker: a single-threaded process that passes one request at a time to the executor.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use labguard_audit::Requester;
use labguard_display as display;
use labguard_ipc::{Channel, poll_readable};
use labguard_sys::signals::{self, Signals};
use nix::sys::signal::Signal;
use nix::unistd::{Pid, setpgid};
use serde::Serialize;

use super::connection::Connection;
use super::wire::{ClientKind, FromWorker, Request, Response, ToWorker};
use crate::approval::Approver;
use crate::executor::{Executor, LabContext, LabContextData};
use crate::reply::Reply;

/// After being idle this long, a worker releases its sandboxes, network links and rules.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// The destination of a service's approval requests.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
pub enum ApprovalMode {
    Console,
    Terminal,
}

#[derive(Serialize)]
pub struct WorkerConfig {
    pub lab: LabContextData,
    pub approval_mode: ApprovalMode,
    pub prebuilds_sandboxes: bool,
}

/// `control` delivers requests, and `approval_channel` carries approval requests and their decisions. The
/// broker writes a reason to `stop`, or closes it, to terminate the job and the worker.
pub fn main(config: WorkerConfig, [control, approval_channel, stop]: [OwnedFd; 3]) -> u8 {
    let Err(error) = serve_requests(&config, control.into(), &approval_channel, stop.into()) else {
        return 0;
    };
    // A broken pipe only means that the broker has removed this worker.
    if error.downcast_ref::<std::io::Error>().is_none_or(|io| io.kind() != std::io::ErrorKind::BrokenPipe) {
        display::print_notice(&format!("a worker failed: {error:#}"));
    }
    1
}

fn serve_requests(
    config: &WorkerConfig,
    mut control: Channel,
    approval_channel: &OwnedFd,
    mut stop: Channel,
) -> Result<()> {
    // With SIGCHLD ignored, the kernel reaps each sandbox's init automatically. The broker handles SIGHUP.
    [Signal::SIGCHLD, Signal::SIGPIPE, Signal::SIGHUP].into_iter().try_for_each(signals::ignore)?;
    let signals = Signals::catch(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT])?;
    if config.approval_mode == ApprovalMode::Console {
        // Outside the terminal's foreground group, Ctrl-Z cannot stop this process while it holds the log's lock.
        setpgid(Pid::this(), Pid::this())?;
    }
    let open_executor = || {
        let approver = match config.approval_mode {
            ApprovalMode::Console => Approver::Console(approval_channel.try_clone()?.into()),
            ApprovalMode::Terminal => Approver::Terminal,
        };
        Executor::new(LabContext::from_data(config.lab.clone())?, approver)
    };
    // If the lab cannot be opened now, the next request retries and its client receives the error.
    let mut executor = open_executor();
    loop {
        let Some(ToWorker::Serve(request, requester)) = control.take_message()? else {
            let ready = poll_readable(&[control.as_fd(), signals.as_fd()], IDLE_TIMEOUT)?;
            if !ready.contains(&true) {
                executor.iter_mut().for_each(Executor::clear_sandbox_pool);
            } else if !ready[0] || !control.fill_buffer()? {
                return Ok(());
            }
            continue;
        };
        let socket = control.take_descriptors().pop().context("a request came without its connection")?;
        let mut connection = Connection::new(socket, &control, &mut stop, &signals)?;
        executor = executor.or_else(|_| open_executor());
        let response = match &mut executor {
            Ok(executor) => handle_request(executor, request, &requester, &mut connection),
            Err(error) => Ok(Response::Done(Reply::error(error))),
        };
        let response = response.unwrap_or_else(|error| Response::Done(Reply::error(&error)));
        let is_stopped = connection.close(&response);
        if let Response::Done(Reply { storage_warning: Some(warning), .. }) = &response {
            control.send(&FromWorker::LowStorage(warning.clone()))?;
        }
        control.send(&FromWorker::Finished(response.summarize()))?;
        match &mut executor {
            _ if is_stopped => return Ok(()),
            Ok(executor) if config.prebuilds_sandboxes => executor.refill_sandbox_pool(),
            Ok(executor) => executor.clear_sandbox_pool(),
            Err(_) => {}
        }
        control.send(&FromWorker::Idle)?;
    }
}

fn handle_request(
    executor: &mut Executor,
    request: Request,
    requester: &Requester,
    connection: &mut Connection,
) -> Result<Response> {
    executor.lab().policy.reopen_work_directory()?;
    Ok(match request {
        Request::Run { task, via } => {
            if via != ClientKind::Run {
                connection.defer_response(&Response::Scope(executor.lab().policy.scope.sha256.clone()))?;
            }
            Response::Done(executor.run(&task, requester, connection)?)
        }
        Request::Undo(task) => Response::Done(executor.undo(task, requester)?),
        Request::Check { command } => Response::Checked(executor.lab().check(&command)?),
        // The broker handles the other requests itself.
        _ => Response::Described(executor.lab().get_summary()?),
    })
}
