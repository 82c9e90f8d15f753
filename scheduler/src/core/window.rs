//! How many tasks a worker is sent ahead of need.
//!
//! Short tasks go hundreds deep, so that the worker never waits for the scheduler. Long ones and those with large
//! results go about one per thread, so that loading cannot outrun what consumes the data.

use std::mem;
use std::time::Duration;

use super::{KindKey, TaskKey};

/// Work lined up for each thread. It bounds how long a newcomer or an urgent task waits behind short tasks.
pub const WINDOW_TIME: Duration = Duration::from_millis(10);
/// Bodies and expected results lined up for each thread.
const WINDOW_BYTES: u64 = 12 << 20;
const WINDOW_TASKS: u32 = 2048;

/// What one run was expected to cost.
#[derive(Clone, Copy)]
pub struct Booking {
    pub task: TaskKey,
    pub kind: KindKey,
    pub duration: Duration,
    pub bytes: u64,
    /// Whether an input has to come from another worker.
    pub fetches: bool,
    pub threads: u32,
    /// Whether an actor that needs its threads has to wait for it.
    pub is_long: bool,
}

#[derive(Default)]
pub struct Window {
    threads: u32,
    /// Slots of tasks that are waiting for other tasks.
    pub lent: u32,
    /// Slots that actors hold.
    pub held: u32,
    /// Slots that a waiting actor or group needs. Only short tasks may use them meanwhile.
    pub claimed: u32,
    /// Its worker is absent or retiring, and is sent nothing.
    pub is_shut: bool,
    /// The slots that its runs take, and that the long ones among them take.
    pub runs: u32,
    long_runs: u32,
    fetching: u32,
    bytes: u64,
    /// Each run counts for at most [`WINDOW_TIME`], so that one long task does not shut the other threads' windows.
    filled: Duration,
    expected: Duration,
    last_progress: Duration,
    finished_since_tick: u32,
    surplus_at_last_tick: bool,
    /// Its tasks are slower than expected, so nothing is lined up until one finishes.
    stalled: bool,
    /// Whether its worker is among those that placement has yet to look at.
    pub dirty: bool,
}

impl Window {
    pub fn new(threads: u32) -> Self {
        Self { threads, ..Self::default() }
    }

    /// How many tasks can run at once.
    pub fn slots(&self) -> u32 {
        self.unheld().saturating_add(self.lent)
    }

    pub fn unheld(&self) -> u32 {
        self.threads.saturating_sub(self.held)
    }

    /// The slots that an actor could take now. It does not wait for short tasks, which no more will follow.
    pub fn available(&self) -> u32 {
        self.unheld().saturating_sub(self.long_runs.saturating_sub(self.lent)).saturating_sub(self.claimed)
    }

    /// Whether actors and their claims leave enough slots for such a task.
    pub fn admits(&self, threads: u32, is_long: bool) -> bool {
        threads <= if is_long && self.claimed > 0 { self.available() } else { self.slots() }
    }

    pub fn has_free_slot(&self) -> bool {
        self.runs < self.slots() && !self.is_shut
    }

    pub fn is_fetching(&self) -> bool {
        self.fetching > 0
    }

    pub fn has_room(&self) -> bool {
        let overlaps_a_fetch = self.runs < self.slots().saturating_add(self.fetching.min(self.unheld()));
        let is_shallow = self.filled < WINDOW_TIME * self.unheld()
            && self.bytes < WINDOW_BYTES * u64::from(self.threads)
            && self.runs < WINDOW_TASKS.saturating_mul(self.threads);
        self.has_free_slot() || (!self.stalled && !self.is_shut && (overlaps_a_fetch || is_shallow))
    }

    pub fn add(&mut self, booking: &Booking, now: Duration) {
        if self.runs == 0 {
            self.note_progress(now);
        }
        self.runs += booking.threads;
        self.long_runs += booking.threads * u32::from(booking.is_long);
        self.fetching += u32::from(booking.fetches);
        self.bytes += booking.bytes;
        self.filled += booking.duration.min(WINDOW_TIME) * booking.threads;
        self.expected += booking.duration;
    }

    pub fn remove(&mut self, booking: &Booking) {
        self.runs -= booking.threads;
        self.long_runs -= booking.threads * u32::from(booking.is_long);
        self.fetching -= u32::from(booking.fetches);
        self.bytes -= booking.bytes;
        self.filled -= booking.duration.min(WINDOW_TIME) * booking.threads;
        self.expected -= booking.duration;
    }

    pub fn note_progress(&mut self, now: Duration) {
        self.last_progress = now;
        self.finished_since_tick += 1;
        self.stalled = false;
    }

    /// When a task behind `queued` more work would start. A task that overruns is expected to take as long again.
    pub fn wait(&self, queued: Duration, now: Duration) -> Duration {
        let own = if self.has_free_slot() {
            Duration::ZERO
        } else {
            (self.expected / self.threads).max(now.saturating_sub(self.last_progress))
        };
        own + queued / self.threads
    }

    /// At a tick: how many lined-up tasks to ask back, because at this pace they would wait beyond the next tick.
    pub fn take_surplus(&mut self, others_idle: bool) -> Option<u32> {
        let surplus = self.runs.saturating_sub(self.slots());
        let is_slow = mem::take(&mut self.finished_since_tick) < surplus;
        let has_lasted = mem::replace(&mut self.surplus_at_last_tick, surplus > 0);
        let asks = is_slow && has_lasted && (others_idle || surplus > self.unheld());
        self.stalled |= asks;
        asks.then_some(surplus)
    }
}
