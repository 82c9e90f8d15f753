//! The logs and running counts.
//!
//! Every log here has a limit, and the counts beside it stay exact when it rolls over. Recording is on the path of
//! every task, so it only counts and appends; [`super::reports`] does the rest when somebody asks.

pub(super) mod actors;
pub(super) mod causes;
pub(super) mod entries;
pub(super) mod jobs;
pub(super) mod memory;
pub(super) mod meters;
pub(super) mod names;
pub(super) mod path;
pub(super) mod profile;
pub(super) mod results;
mod stream;
pub(super) mod workers;

use std::sync::Arc;

use callsheet_protocol::ids::{PeerId, Run, TaskId};
use callsheet_protocol::measurements::Timing;
use callsheet_protocol::messages::Product;
use callsheet_protocol::{ErrorKind, Result};

use self::causes::CauseId;
use self::entries::{Chain, Ending, Ran};
use self::jobs::Slowest;
use self::path::Path;
use self::stream::{Piece, RunEnd};
use super::Telemetry;
use crate::core::{Booking, Core, KindKey, State, TaskKey, clipped};

const KEY_BYTES_MAX: usize = 200;

/// What is kept of a task for as long as the core has it.
#[derive(Default)]
pub struct TaskStats {
    /// What its submitter calls it.
    pub key: Option<Arc<str>>,
    pub submitted: f64,
    /// How long after that it was last queued.
    pub ready: f32,
    /// Why it failed.
    pub cause: Option<CauseId>,
    /// The longest that led to its latest result.
    pub chain: Chain,
    /// To that result, or until it has one to its submission.
    path: Path,
}

/// Where slots' time went, in seconds.
#[derive(Clone, Copy, Default)]
pub struct Spent {
    pub compute: f64,
    pub transfer: f64,
    pub actor_wait: f64,
    /// Others used the slot meanwhile, so this is no part of its time.
    pub lent: f64,
}

impl Spent {
    fn of(timing: &Timing) -> Self {
        let duration = timing.duration.as_secs_f64();
        let lent = timing.waits.lent.as_secs_f64().min(duration);
        let actor_wait = timing.waits.on_actors.as_secs_f64().min(duration - lent);
        Self { compute: duration - lent - actor_wait, transfer: timing.fetching.as_secs_f64(), actor_wait, lent }
    }

    pub fn add(&mut self, other: &Self) {
        self.compute += other.compute;
        self.transfer += other.transfer;
        self.actor_wait += other.actor_wait;
        self.lent += other.lent;
    }

    pub fn slot_time(&self) -> f64 {
        self.compute + self.transfer + self.actor_wait
    }

    /// From the start of the code to its end.
    pub fn duration(&self) -> f64 {
        self.compute + self.actor_wait + self.lent
    }
}

impl Telemetry {
    pub(super) fn record_task(&mut self, core: &Core, task: TaskKey, id: TaskId, kind: KindKey, key: Option<&str>) {
        let (submitted, is_by_task) =
            (core.seconds(), core.peers().get(&PeerId::of(id)).is_some_and(|it| it.runs_tasks));
        let path = self.jobs.records[self.group_of(kind).record].path.until_submitted(submitted, is_by_task);
        let key =
            key.map(|key| if key.len() > KEY_BYTES_MAX { clipped(key, KEY_BYTES_MAX).into() } else { key.into() });
        self.tasks.insert(task, TaskStats { key, submitted, path, ..TaskStats::default() });
    }

    /// Must be shown a worker's answer before the core is, which may then forget the task's inputs.
    pub fn record_run(&mut self, core: &Core, id: PeerId, run: Run, timing: &Timing, outcome: &Result<Product>) {
        self.worker_stats(id).executed += 1;
        let Some(&booking) = core.workers()[&id].runs.get(&run) else { return };
        if callsheet_protocol::spans::are_enabled() {
            self.log_run(core, id, run, booking.kind, timing, outcome);
        }
        let is_current = core.is_current(booking.task, run);
        let end = match outcome.as_ref().map_err(|error| error.kind()) {
            Ok(_) | Err(ErrorKind::Reschedule) => RunEnd::Returned,
            Err(kind) if kind == ErrorKind::Cancelled || !is_current => RunEnd::Cancelled,
            Err(_) => RunEnd::Failed,
        };
        self.record_slot_time(core, id, run, booking, timing, end);
        if is_current {
            let (before, path) = self.lead_up_to(core, booking.task);
            self.set_path(booking.task, booking.kind, path.after_run(timing, core.seconds()));
            match outcome {
                Ok(product) => self.record_success(core, booking.task, id, timing, product, before),
                Err(error) => self.record_failed_run(core, booking.task, id, timing, error),
            }
        }
    }

    /// Counts the slot time of a run, even if nobody is waiting for it any more.
    fn record_slot_time(&mut self, core: &Core, id: PeerId, run: Run, booking: Booking, timing: &Timing, end: RunEnd) {
        let (spent, key) = (Spent::of(timing), self.kinds[booking.kind]);
        // A pause in which the task still lacked an input is not its own cost.
        let stats = core.tasks().get(booking.task).filter(|task| task.run() == run).map(|_| &self.tasks[booking.task]);
        let since_ready = stats.map_or(0.0, |stats| core.seconds() - stats.submitted - f64::from(stats.ready));
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let running = worker.running.remove(&run);
        let idle = running.as_ref().map_or(f64::INFINITY, |running| self.jobs.idle_since(running.seen, core.seconds()));
        if let Some(running) = &running {
            self.jobs.uncount_running(running);
        }
        let piece = Piece { group: &self.jobs.groups[key], task: run.task, timing, spent, end };
        let gap = worker.lanes.add(&worker.name, &piece, &mut self.spans);
        self.jobs.add_run(
            key,
            Slowest { compute: spent.compute, task: run.task, worker: id, idle },
            &spent,
            gap.min(since_ready).max(0.0),
        );
        self.jobs.groups[key].note_period(timing.start, timing.start + spent.duration());
        if let Some(actor) = timing.waits.actor.filter(|_| spent.actor_wait > 0.0) {
            self.jobs.add_actor_wait(key, actor, spent.actor_wait);
            self.actors.add_task_wait(actor, spent.actor_wait);
        }
    }

    /// The longest chain of tasks before this one, and the path of what it has waited for last.
    fn lead_up_to(&self, core: &Core, key: TaskKey) -> (Chain, Path) {
        let task = &core.tasks()[key];
        let (mut chain, mut path, job) = (Chain::default(), &self.tasks[key].path, self.group_of(task.kind).record);
        for &input in task.inputs.iter().filter(|&&input| matches!(core.tasks()[input].state, State::Done(_))) {
            let stats = &self.tasks[input];
            if stats.chain.seconds >= chain.seconds {
                chain = stats.chain;
            }
            if stats.path.end > path.end && self.group_of(core.tasks()[input].kind).record == job {
                path = &stats.path;
            }
        }
        (chain, *path)
    }

    fn set_path(&mut self, key: TaskKey, kind: KindKey, path: Path) {
        let job = self.group_of(kind).record;
        (self.tasks[key].path, self.jobs.records[job].path) = (path, path);
    }

    /// For a value that a client has sent, or one that only stands for its inputs.
    fn record_supplied(&mut self, core: &Core, key: TaskKey, id: TaskId) {
        if let Some(task) = core.tasks().get(key).filter(|task| task.id == id) {
            let (chain, path) = self.lead_up_to(core, key);
            self.tasks[key].chain = chain;
            self.set_path(key, task.kind, path.until_uploaded(core.seconds()));
        }
    }

    fn record_success(
        &mut self,
        core: &Core,
        key: TaskKey,
        worker: PeerId,
        timing: &Timing,
        made: &Product,
        before: Chain,
    ) {
        let spent = Spent::of(timing);
        let ran = Ran::new(timing.start, &spent);
        let entry = self.enter_run(core, key, Ending::Done { size: made.size, before }, worker, ran);
        let seconds = before.seconds + (spent.duration() + spent.transfer) as f32;
        let chain = Chain { seconds, tasks: before.tasks.saturating_add(1), last: entry };
        self.jobs.offer_chain(self.kinds[core.tasks()[key].kind], chain);
        self.tasks[key].chain = chain;
    }
}
