//! The logs and running counts.
//!
//! Every log here has a limit, and the counts beside it stay exact when it rolls over. Recording is on the path of
//! every task, so it only counts and appends; [`super::reports`] does the rest when somebody asks.

pub(super) mod actors;
pub(super) mod causes;
pub(super) mod entries;
pub(super) mod jobs;
pub(super) mod memory;
pub(super) mod names;
mod stream;
pub(super) mod workers;

use callsheet_protocol::ids::{PeerId, Run};
use callsheet_protocol::measurements::Timing;
use callsheet_protocol::messages::Product;
use callsheet_protocol::{ErrorKind, Result};

use self::causes::CauseId;
use self::entries::{Chain, Ending, Ran};
use self::stream::Piece;
use super::Telemetry;
use crate::core::{Booking, Core, State, TaskKey};

/// What is kept of a task for as long as the core has it.
#[derive(Clone, Copy, Default)]
pub struct TaskStats {
    pub submitted: f64,
    /// How long after that it was last queued.
    pub ready: f32,
    /// Why it failed.
    pub cause: Option<CauseId>,
    /// The longest that led to its latest result.
    pub chain: Chain,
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
    /// Must be shown a worker's answer before the core is, which may then forget the task's inputs.
    pub fn record_run(&mut self, core: &Core, id: PeerId, run: Run, timing: &Timing, outcome: &Result<Product>) {
        self.worker_stats(id).executed += 1;
        let Some(&booking) = core.workers()[&id].runs.get(&run) else { return };
        if callsheet_protocol::spans::are_enabled() {
            self.log_run(core, id, run, booking.kind, timing, outcome);
        }
        let has_failed = outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::Reschedule);
        self.record_slot_time(core, id, run, booking, timing, has_failed);
        match outcome {
            _ if !core.is_current(booking.task, run) => {}
            Ok(product) => self.record_success(core, booking.task, id, timing, product),
            Err(error) => self.record_failed_run(core, booking.task, id, timing, error),
        }
    }

    /// Counts the slot time of a run, even if nobody is waiting for it any more.
    fn record_slot_time(&mut self, core: &Core, id: PeerId, run: Run, booking: Booking, timing: &Timing, failed: bool) {
        let (spent, key) = (Spent::of(timing), self.kinds[booking.kind]);
        // A pause in which the task still lacked an input is not its own cost.
        let stats = core.tasks().get(booking.task).filter(|task| task.run() == run).map(|_| &self.tasks[booking.task]);
        let since_ready = stats.map_or(0.0, |stats| core.seconds() - stats.submitted - f64::from(stats.ready));
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let group = &self.jobs.groups[key];
        let piece = Piece { group, task: run.task, timing, spent, failed };
        let gap = worker.lanes.add(&worker.name, &piece, &mut self.spans);
        self.jobs.add_run(key, run.task, id, &spent, gap.min(since_ready).max(0.0));
        if let Some(actor) = timing.waits.actor.filter(|_| spent.actor_wait > 0.0) {
            self.jobs.add_actor_wait(key, actor, spent.actor_wait);
            self.actors.add_task_wait(actor, spent.actor_wait);
        }
    }

    /// Also works out the longest chain of tasks that ends in this one.
    fn record_success(&mut self, core: &Core, key: TaskKey, worker: PeerId, timing: &Timing, made: &Product) {
        let spent = Spent::of(timing);
        let chains = core.tasks()[key].inputs.iter().filter_map(|&input| match &core.tasks()[input].state {
            State::Done(_) => Some(self.tasks[input].chain),
            _ => None,
        });
        let before = chains.max_by(|a, b| a.seconds.total_cmp(&b.seconds)).unwrap_or_default();
        let ran = Ran::new(timing.start, &spent);
        let entry = self.enter_run(core, key, Ending::Done { size: made.size, before }, worker, ran);
        let seconds = before.seconds + (spent.duration() + spent.transfer) as f32;
        let chain = Chain { seconds, tasks: before.tasks.saturating_add(1), last: entry };
        self.jobs.offer_chain(self.kinds[core.tasks()[key].kind], chain);
        self.tasks[key].chain = chain;
    }
}
