//! The slot time that the whole cluster has offered and used, at any moment.

use super::jobs::{JobLog, JobRecord};

/// Three totals of the whole cluster, in seconds.
#[derive(Clone, Copy, Default)]
pub struct Meters {
    pub time: f64,
    pub offered: f64,
    /// With what running tasks have used so far.
    pub used: f64,
}

/// A task that its worker has reported as running.
pub struct Running {
    pub lane: u32,
    pub start: f64,
    /// False while it waits for other tasks.
    pub holds_slot: bool,
    /// The meters at the first such report.
    pub seen: Meters,
}

#[derive(Default)]
pub(super) struct SlotMeter {
    threads: f64,
    /// When that last changed, and the slot time offered until then.
    since: f64,
    offered: f64,
    /// How many tasks hold slots, and the sum of their starts. Whole microseconds leave no residue.
    running: i128,
    starts: i128,
}

fn microseconds(time: f64) -> i128 {
    ((time * 1e6) as i64).into()
}

impl Meters {
    pub(super) fn advanced(self, from: Self, to: Self) -> Self {
        Self {
            time: self.time + (to.time - from.time),
            offered: self.offered + (to.offered - from.offered),
            used: self.used + (to.used - from.used),
        }
    }
}

impl JobLog {
    pub fn set_threads(&mut self, threads: u64, now: f64) {
        let offered = self.meters(now).offered;
        (self.slots.threads, self.slots.since, self.slots.offered) = (threads as f64, now, offered);
    }

    pub(super) fn count_running(&mut self, run: &Running) {
        self.add_running(run, 1);
    }

    pub fn uncount_running(&mut self, run: &Running) {
        self.add_running(run, -1);
    }

    fn add_running(&mut self, run: &Running, sign: i128) {
        if run.holds_slot {
            self.slots.running += sign;
            self.slots.starts += sign * microseconds(run.start);
        }
    }

    pub(super) fn meters(&self, now: f64) -> Meters {
        let SlotMeter { threads, since, offered, running, starts } = self.slots;
        let so_far = if running == 0 { 0.0 } else { (running * microseconds(now) - starts) as f64 / 1e6 };
        Meters { time: now, offered: offered + threads * (now - since), used: self.spent.slot_time() + so_far }
    }

    pub fn idle_since(&self, from: Meters, now: f64) -> f64 {
        let moved = Meters::default().advanced(from, self.meters(now));
        (moved.offered - moved.used).max(0.0)
    }

    /// How far the meters have moved while the job had unfinished tasks.
    pub fn while_busy(&self, job: &JobRecord, now: f64) -> Meters {
        if job.unfinished == 0 { job.earlier } else { job.earlier.advanced(job.busy_from, self.meters(now)) }
    }
}
