//! Gives each running task a lane for the task stream, and notes how long that lane waited for data.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub(crate) struct Seat {
    pub lane: u32,
    pub since: Instant,
    pub fetching: Duration,
    pub spilling: Duration,
}

#[derive(Default)]
pub(crate) struct Lanes {
    /// Since when each lane has been free; `None` while it is taken.
    free_since: Vec<Option<Instant>>,
    fetching_since: Option<Instant>,
}

impl Lanes {
    /// Takes the lowest free lane, for a task that may have been waiting for its last input.
    pub fn enter(&mut self, has_fetched: bool) -> Seat {
        let since = Instant::now();
        let lane = self.free_since.iter().position(Option::is_some).unwrap_or_else(|| {
            self.free_since.push(None);
            self.free_since.len() - 1
        });
        let freed = self.free_since[lane].take();
        let stalled = self.fetching_since.filter(|_| has_fetched).max(freed.filter(|_| has_fetched));
        Seat {
            lane: lane as u32,
            since,
            spilling: Duration::ZERO,
            fetching: stalled.map_or(Duration::ZERO, |stalled| since.saturating_duration_since(stalled)),
        }
    }

    pub fn leave(&mut self, seat: Seat, end: Instant) {
        self.free_since[seat.lane as usize] = Some(end);
    }

    pub fn note_fetching(&mut self, is_fetching: bool) {
        self.fetching_since = is_fetching.then(|| self.fetching_since.unwrap_or_else(Instant::now));
    }
}
