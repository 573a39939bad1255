//! The state directory's lock, and the byte-range locks that identify running actions.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use labguard_sys::signals::InterruptTimer;
use nix::fcntl::{FcntlArg, fcntl};

use super::state::StateDirectory;

/// Called several times a second while another process holds the lock, with the elapsed time. An error aborts the
/// wait.
pub type WaitCallback<'a> = &'a mut dyn FnMut(Duration) -> Result<()>;

/// No process holds the lock this long unless something is wrong, so the user is then notified.
pub const LOCK_NOTICE_DELAY: Duration = Duration::from_secs(1);

/// The message for a user who has waited for the lock for [`LOCK_NOTICE_DELAY`].
pub fn format_lock_notice(state: &StateDirectory) -> String {
    format!(
        "waiting for the lock on the log in {}; another labguard holds it, and may be stopped",
        state.path().display()
    )
}

/// For a process with default signal handling: reports the wait once on stderr, and keeps waiting.
pub fn create_stderr_wait_callback(state: &StateDirectory) -> impl FnMut(Duration) -> Result<()> {
    let mut notice = Some(format_lock_notice(state));
    move |waited| {
        if let Some(notice) = notice.take_if(|_| waited >= LOCK_NOTICE_DELAY) {
            labguard_display::print_notice(&notice);
        }
        Ok(())
    }
}

/// Writers lock the directory exclusively; readers take a shared lock just long enough to read a consistent head.
pub(super) fn lock(state: &StateDirectory, is_exclusive: bool, on_wait: WaitCallback) -> Result<File> {
    let directory = state
        .open_file(".")
        .with_context(|| format!("cannot open the state folder {}", state.path().display()))?;
    if if is_exclusive { directory.try_lock() } else { directory.try_lock_shared() }.is_ok() {
        return Ok(directory);
    }
    let start = Instant::now();
    let _timer = InterruptTimer::start_periodic(Duration::from_millis(100))?;
    loop {
        match if is_exclusive { directory.lock() } else { directory.lock_shared() } {
            Err(error) if error.kind() == ErrorKind::Interrupted => on_wait(start.elapsed())?,
            locked => return locked.map(|()| directory).context("cannot lock the state folder"),
        }
    }
}

/// A lock on byte N of the log means that action N is running. `None` covers every action.
fn build_action_lock(kind: libc::c_int, action: Option<u64>) -> libc::flock {
    let (start, length) = action.map_or((0, 0), |action| (action.cast_signed(), 1));
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: start, l_len: length, l_pid: 0 }
}

/// The lock is held until `log` is closed, including by a crash.
pub fn mark_running(log: &File, action: u64) -> nix::Result<()> {
    fcntl(log, FcntlArg::F_OFD_SETLK(&build_action_lock(libc::F_RDLCK, Some(action)))).map(drop)
}

pub fn is_running(log: &File, action: Option<u64>) -> bool {
    let mut lock = build_action_lock(libc::F_WRLCK, action);
    fcntl(log, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok() && i32::from(lock.l_type) != libc::F_UNLCK
}

/// The actions that other open file descriptions have locked in `file`.
pub fn get_marked_actions(file: &File) -> nix::Result<BTreeSet<u64>> {
    let (mut actions, mut ranges) = (BTreeSet::new(), vec![(0, i64::MAX)]);
    // The kernel reports an arbitrary lock in a range, so the ranges on both sides of it are queried in turn.
    while let Some((start, end)) = ranges.pop() {
        let mut lock =
            libc::flock { l_start: start, l_len: end - start, ..build_action_lock(libc::F_WRLCK, None) };
        fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
        if i32::from(lock.l_type) != libc::F_UNLCK && lock.l_len == 1 {
            actions.insert(lock.l_start.cast_unsigned());
            ranges.extend(
                [(start, lock.l_start), (lock.l_start + 1, end)].into_iter().filter(|(from, to)| from < to),
            );
        }
    }
    Ok(actions)
}
