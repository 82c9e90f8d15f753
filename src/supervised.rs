//! A child daemon that is started again when it dies.

use std::ffi::OsString;
use std::process::ExitStatus;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::Result;
use crate::launch::{Daemon, LaunchCommand};

/// One that keeps dying sooner than this after its start is started again after a pause, which doubles each time.
const SOUND_LIFE: Duration = Duration::from_secs(1);
const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_secs(10);
/// Deaths count as being in a row unless a life this long has come between them.
const LONG_LIFE: Duration = Duration::from_secs(60);

/// The child is killed when this is dropped.
#[derive(Debug)]
pub(crate) struct Supervised(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    has_changed: Condvar,
}

#[derive(Debug)]
struct State {
    daemon: Option<Daemon>,
    restarts: bool,
    /// How it ended, if it has for good.
    ending: Option<ExitStatus>,
}

fn pause_after(short_lives: u32) -> Duration {
    let doubled = |times| PAUSE_MIN.saturating_mul(2_u32.saturating_pow(times)).min(PAUSE_MAX);
    short_lives.checked_sub(2).map_or(Duration::ZERO, doubled)
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watch(&self, command: &LaunchCommand, words: impl Fn(u32) -> Vec<OsString>, role: &str) {
        let (mut state, mut short_lives, mut deaths) = (self.lock(), 0, 0);
        while let Some(pid) = state.daemon.as_ref().map(|daemon| Pid::from_child(&daemon.0)) {
            drop(state);
            let began = Instant::now();
            // It is reaped under the lock, so that no signal goes to a process id that has been used again.
            let _ =
                rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
            state = self.lock();
            let Some(mut daemon) = state.daemon.take() else { return };
            let status = daemon.0.wait().unwrap_or_default();
            // With 0 it has finished, and with 1 it has said why it cannot run.
            if state.restarts && !matches!(status.code(), Some(0 | 1)) {
                tracing::warn!("{role} has died ({status}), and is being started again");
                short_lives = if began.elapsed() < SOUND_LIFE { short_lives + 1 } else { 0 };
                deaths = if began.elapsed() < LONG_LIFE { deaths + 1 } else { 1 };
                state = self
                    .has_changed
                    .wait_timeout_while(state, pause_after(short_lives), |state| state.restarts)
                    .unwrap_or_else(PoisonError::into_inner)
                    .0;
                let started = state
                    .restarts
                    .then(|| command.start(&words(deaths)).inspect_err(|error| tracing::warn!("{error}")));
                state.daemon = started.and_then(Result::ok);
            }
            state.ending = state.daemon.is_none().then_some(status);
            self.has_changed.notify_all();
        }
    }
}

impl Supervised {
    /// Starts a child with these arguments of the `callsheet` command. The log calls it `role`.
    pub fn start(command: &LaunchCommand, words: Vec<OsString>, role: String, restarts: bool) -> Result<Self> {
        Self::start_with(command, move |_| words.clone(), role, restarts)
    }

    /// Starts a scheduler, which is told when it has been started again.
    pub fn start_scheduler(command: &LaunchCommand, words: Vec<OsString>, restarts: bool) -> Result<Self> {
        let words = move |deaths| [&words[..], &[format!("--deaths={deaths}").into()]].concat();
        Self::start_with(command, words, "the scheduler".into(), restarts)
    }

    /// `words` is given the number of the child's deaths in a row.
    fn start_with(
        command: &LaunchCommand,
        words: impl Fn(u32) -> Vec<OsString> + Send + 'static,
        role: String,
        restarts: bool,
    ) -> Result<Self> {
        let state = Mutex::new(State { daemon: Some(command.start(&words(0))?), restarts, ending: None });
        let supervised = Self(Arc::new(Shared { state, has_changed: Condvar::new() }));
        let (shared, command) = (Arc::clone(&supervised.0), command.clone());
        std::thread::Builder::new().spawn(move || shared.watch(&command, words, &role))?;
        Ok(supervised)
    }

    pub fn set_restarts(&self, restarts: bool) {
        self.0.lock().restarts = restarts;
        self.0.has_changed.notify_all();
    }

    /// Sends it `SIGTERM`, and lets it stay ended.
    pub fn terminate(&self) {
        self.set_restarts(false);
        if let Some(daemon) = &self.0.lock().daemon {
            // One that has been stopped must wake to hear it.
            let _ = [Signal::TERM, Signal::CONT].map(|signal| kill_process(Pid::from_child(&daemon.0), signal));
        }
    }

    /// Has it end at once, in order, and lets it stay ended.
    pub fn hang_up(&self) {
        self.set_restarts(false);
        if let Some(daemon) = &mut self.0.lock().daemon {
            daemon.hang_up();
        }
    }

    pub fn process_id(&self) -> Option<u32> {
        self.0.lock().daemon.as_ref().map(|daemon| daemon.0.id())
    }

    /// How it has ended for good, if it does so within `patience`.
    pub fn ending(&self, patience: Duration) -> Option<ExitStatus> {
        let waited = self.0.has_changed.wait_timeout_while(self.0.lock(), patience, |state| state.ending.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.ending
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        self.set_restarts(false);
        self.0.lock().daemon = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_its_limit() {
        let pauses = [0, 1, 2, 3, 9, 11, u32::MAX].map(|short_lives| pause_after(short_lives).as_millis());
        assert_eq!(pauses, [0, 0, 20, 40, 2560, 10_000, 10_000]);
    }
}
