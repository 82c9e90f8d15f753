//! Where a job's wall time has gone, along its critical path.
//!
//! A task's path goes on from that of its last input or, if the task was submitted after that, from the job's latest.

use callsheet_protocol::measurements::Timing;
use callsheet_protocol::views::WallTime;

/// From a job's start to `end`. Whatever its parts leave of that went to waiting for a slot.
#[derive(Clone, Copy, Default)]
pub struct Path {
    pub end: f64,
    compute: f64,
    waiting: f64,
    moving: f64,
    decoding: f64,
    spilling: f64,
    client: f64,
}

impl Path {
    pub fn starting_at(end: f64) -> Self {
        Self { end, ..Self::default() }
    }

    /// A task that submits is computing, and its own path will overtake this one.
    pub fn until_submitted(self, now: f64, is_by_task: bool) -> Self {
        if is_by_task { self.until(now, |path| &mut path.compute) } else { self.until(now, |path| &mut path.client) }
    }

    pub fn until_uploaded(self, now: f64) -> Self {
        self.until(now, |path| &mut path.moving)
    }

    /// For a job whose tasks are still running. How those divide is known only when they end.
    pub fn until_running(self, since: f64, now: f64) -> Self {
        Self { end: self.end.max(since), ..self }.until(now, |path| &mut path.compute)
    }

    fn until(mut self, now: f64, part: impl FnOnce(&mut Self) -> &mut f64) -> Self {
        *part(&mut self) += (now - self.end).max(0.0);
        Self { end: now.max(self.end), ..self }
    }

    pub fn after_run(mut self, timing: &Timing, now: f64) -> Self {
        let mut left = (now - self.end).max(0.0);
        let mut take = |seconds: f64| {
            let taken = seconds.min(left);
            left -= taken;
            taken
        };
        let [ran, fetching, spilling] =
            [timing.duration, timing.fetching, timing.spilling].map(|it| take(it.as_secs_f64()));
        let waiting = timing.waits.on_actors.saturating_add(timing.waits.lent).as_secs_f64().min(ran);
        let decoding = timing.waits.decoding.as_secs_f64().min(ran - waiting);
        self.compute += ran - waiting - decoding;
        self.waiting += waiting;
        self.decoding += decoding;
        self.moving += fetching;
        self.spilling += spilling;
        Self { end: now.max(self.end), ..self }
    }

    pub fn wall_time(self, started: f64) -> WallTime {
        let Self { end, compute, waiting, moving, decoding, spilling, client } = self;
        let (total, known) = (end - started, compute + waiting + moving + decoding + spilling + client);
        WallTime { total, compute, waiting, moving, decoding, spilling, slot: (total - known).max(0.0), client }
    }
}
