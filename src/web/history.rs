//! Keeps up with the log on two threads: one indexes what is added, and one verifies it.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use labguard_audit::StateDirectory;
use labguard_audit::layout::LOG;
use labguard_display as display;
use labguard_policy::task::WindowSize;
use serde_json::{Value, json};

use super::detail::LiveScreen;
use super::index::{Index, Search};
use super::view::replace;
use super::{Shared, detail};
use crate::evidence::{Verification, Verifier};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const SCREEN_TIMEOUT: Duration = Duration::from_secs(30);
/// Verification sleeps this many times as long as it worked, so that a busy lab keeps its processors.
const REST_FACTOR: u32 = 10;
/// The same while the log is unchanged, and only the files beside it can have been altered.
const IDLE_REST_FACTOR: u32 = 50;
const MAX_VERIFY_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct History {
    state: Mutex<Option<StateDirectory>>,
    index: RwLock<Index>,
    /// By job, with the time at which a page last asked for it.
    screens: Mutex<HashMap<u64, (Instant, LiveScreen)>>,
}

impl History {
    pub fn read_from(&self, state: Option<StateDirectory>) {
        *self.state.lock().unwrap_or_else(PoisonError::into_inner) = state;
    }

    fn state(&self) -> Result<StateDirectory> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).clone().context("there is no log yet")
    }

    fn index(&self) -> RwLockReadGuard<'_, Index> {
        self.index.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn search(&self, search: &Search) -> Value {
        self.index().search(search)
    }

    pub fn detail(&self, place: u64) -> Result<Value> {
        let action = self.index().action(place)?;
        detail::of_action(&self.state()?, &action)
    }

    /// `window` is the size of the job's terminal, if it has one.
    pub fn latest_output(&self, job: u64, window: Option<WindowSize>) -> Result<Value> {
        let Some(window) = window else { return detail::latest_output(&self.state()?, job) };
        let mut screens = self.screens.lock().unwrap_or_else(PoisonError::into_inner);
        screens.retain(|_, (last_use, _)| last_use.elapsed() < SCREEN_TIMEOUT);
        let mut screen = match screens.remove(&job) {
            Some((_, screen)) => screen,
            None => LiveScreen::open(&self.state()?, job, window)?,
        };
        let rendered = screen.render();
        screens.insert(job, (Instant::now(), screen));
        rendered
    }

    /// Reads a part of what the log has gained. True means that there is more.
    fn catch_up(&self) -> Result<bool> {
        let log = self.state()?.open_file(LOG)?;
        let added = self.index().read_on(&log)?;
        self.index.write().unwrap_or_else(PoisonError::into_inner).take_in(log, added)
    }
}

pub(super) fn follow(shared: &Arc<Shared>) {
    let (for_index, for_chain) = (shared.clone(), shared.clone());
    spawn(move || keep_index(&for_index));
    spawn(move || keep_checking(&for_chain));
}

fn keep_index(shared: &Shared) {
    let mut published = None;
    loop {
        // A log that cannot be read shows in the chain's status.
        let is_reading = shared.history.catch_up().unwrap_or(false);
        if replace(&mut published, Some((shared.history.index().revision, is_reading))) {
            let summary = shared.history.index().summary(is_reading);
            shared.publish(|view| replace(&mut view.records, summary));
        }
        if !is_reading {
            sleep(LOOK_EVERY);
        }
    }
}

fn keep_checking(shared: &Shared) {
    let (mut verifier, mut next_pass) = (Verifier::default(), Instant::now());
    loop {
        let start = Instant::now();
        if let Ok(state) = shared.history.state()
            && (start >= next_pass || verifier.has_chain_changed(&state))
        {
            let verification = verifier.verify_state(&state, None, &mut |_| ());
            // The process that lends a service's records ends with it, and the last verdict then stands.
            if !state.open_file(".").is_err_and(|error| error.kind() == ErrorKind::BrokenPipe) {
                shared.publish(|view| replace(&mut view.chain, describe_verification(verification)));
            }
            next_pass = Instant::now() + (start.elapsed() * IDLE_REST_FACTOR).min(MAX_VERIFY_INTERVAL);
        }
        sleep((start.elapsed() * REST_FACTOR).clamp(LOOK_EVERY, MAX_VERIFY_INTERVAL));
    }
}

fn describe_verification(verification: Result<Verification>) -> Value {
    let (is_intact, headline, detail) = match &verification {
        Ok(verification @ Verification { integrity: Ok(intact), .. }) => {
            let plural = if intact.actions == 1 { "" } else { "s" };
            (
                true,
                format!("Chain intact: {} action{plural}", intact.actions),
                verification.get_remarks().join(" "),
            )
        }
        Ok(Verification { integrity: Err(broken), .. }) => {
            (false, broken.get_headline(), broken.get_detail())
        }
        Err(error) => (false, "Chain not checked".into(), format!("{error:#}")),
    };
    json!({ "is_intact": is_intact, "headline": headline, "detail": display::escape_line(&detail) })
}
