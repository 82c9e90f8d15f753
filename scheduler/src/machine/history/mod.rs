//! What the scheduler remembers for the sake of viewers. No decision depends on it.
//!
//! Every log here has a limit, and the counts beside it stay exact when it rolls over. Recording is on the path of
//! every task, so it only counts and appends; [`super::reports`] does the rest when somebody asks.

pub(super) mod actors;
pub(super) mod causes;
pub(super) mod entries;
pub(super) mod jobs;
pub(super) mod stream;
pub(super) mod workers;

use std::sync::Arc;

use callsheet_protocol::ErrorKind;
use callsheet_protocol::ids::{PeerId, Ref, Run};
use callsheet_protocol::measurements::Timing;
use callsheet_protocol::messages::Product;
use callsheet_protocol::ring::Ring;
use callsheet_protocol::views::{LogLine, Sample, Span, Stage};

use self::entries::{Chain, Ending, Ran};
use super::graph::State;
use super::placement::Booking;
use super::{Machine, TaskKey};

const SPANS_KEPT: usize = 50_000;
/// Ten minutes of a hundred workers.
const SAMPLES_KEPT: usize = 60_000;
const PRINTED_LINES_KEPT: usize = 10_000;

pub(super) struct History {
    pub jobs: jobs::Ledger,
    pub entries: entries::Entries,
    pub causes: causes::Causes,
    pub actors: actors::ActorLog,
    pub spans: Ring<Span>,
    pub samples: Ring<Sample>,
    pub printed: Ring<(Ref, Arc<LogLine>)>,
    /// How often any board has changed.
    pub board_revisions: u64,
}

impl Default for History {
    fn default() -> Self {
        let (jobs, entries, causes, actors) = Default::default();
        let (spans, samples, printed) = (Ring::new(SPANS_KEPT), Ring::new(SAMPLES_KEPT), Ring::new(PRINTED_LINES_KEPT));
        Self { jobs, entries, causes, actors, spans, samples, printed, board_revisions: 0 }
    }
}

/// What a task carries for its history.
#[derive(Clone, Copy, Default)]
pub(super) struct Trail {
    pub submitted: f64,
    /// How long after that it was last queued.
    pub ready: f32,
    /// Why it failed.
    pub cause: Option<causes::CauseId>,
}

/// Where slots' time went, in seconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Spent {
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

impl State {
    /// `None` for a task that has been released, which says nothing of how it ended.
    pub(super) fn stage(&self) -> Option<Stage> {
        Some(match self {
            Self::Released => return None,
            Self::Waiting { .. } | Self::Promised(_) | Self::Deferred => Stage::Waiting,
            Self::Queued(_) => Stage::Queued,
            Self::Assigned(_) => Stage::Processing,
            Self::Done(_) => Stage::Done,
            Self::Failed(error) if error.kind() == ErrorKind::Cancelled => Stage::Cancelled,
            Self::Failed(_) => Stage::Failed,
        })
    }
}

impl Machine {
    pub(super) fn seconds(&self) -> f64 {
        self.now.as_secs_f64()
    }

    /// Follows a task that has just left the state `old`.
    pub(super) fn record_change(&mut self, key: TaskKey, old: &State) {
        let (now, task) = (self.seconds(), &mut self.tasks[key]);
        let from = old.stage().filter(|stage| !stage.is_final());
        let Some(to) = task.state.stage().or(from.map(|_| Stage::Cancelled)).filter(|to| Some(*to) != from) else {
            return;
        };
        // A restart cancels even what has ended.
        if (from, to) == (None, Stage::Cancelled) {
            return;
        }
        if to == Stage::Queued {
            task.trail.ready = (now - task.trail.submitted) as f32;
        }
        self.history.jobs.count(self.kinds[task.kind].group, from, to, now);
        // A run that succeeds is entered with its timing.
        if to.is_final() && (from, to) != (Some(Stage::Processing), Stage::Done) {
            self.enter_settled(key, to);
        }
    }

    /// Counts the slot time of a run, even if nobody is waiting for it any more.
    pub(super) fn record_slot_time(&mut self, id: PeerId, run: Run, booking: Booking, timing: &Timing, failed: bool) {
        let (spent, key) = (Spent::of(timing), self.kinds[booking.kind].group);
        // A pause in which the task still lacked an input is not its own cost.
        let task = self.tasks.get(booking.task).filter(|task| task.run() == run);
        let since_ready = task.map_or(0.0, |task| self.seconds() - task.trail.submitted - f64::from(task.trail.ready));
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let group = &self.history.jobs.groups[key];
        let piece = stream::Piece { group, task: run.task, timing, spent, failed };
        let gap = worker.watch.lanes.add(&worker.watch.name, &piece, &mut self.history.spans);
        self.history.jobs.add_run(key, run.task, id, &spent, gap.min(since_ready).max(0.0));
        if let Some(actor) = timing.waits.actor.filter(|_| spent.actor_wait > 0.0) {
            self.history.jobs.add_actor_wait(key, actor, spent.actor_wait);
            self.history.actors.add_task_wait(actor, spent.actor_wait);
        }
    }

    /// Returns the longest chain of tasks that ends in this one.
    pub(super) fn record_success(&mut self, key: TaskKey, worker: PeerId, timing: &Timing, made: &Product) -> Chain {
        let spent = Spent::of(timing);
        let chains = self.tasks[key].inputs.iter().filter_map(|&input| match &self.tasks[input].state {
            State::Done(outcome) => Some(outcome.chain),
            _ => None,
        });
        let before = chains.max_by(|a, b| a.seconds.total_cmp(&b.seconds)).unwrap_or_default();
        let ran = Ran::new(timing.start, &spent);
        let entry = self.enter(key, Ending::Done { size: made.size, before }, Some(worker), Some(ran));
        let seconds = before.seconds + (spent.duration() + spent.transfer) as f32;
        let chain = Chain { seconds, tasks: before.tasks.saturating_add(1), last: entry };
        self.history.jobs.offer_chain(self.kinds[self.tasks[key].kind].group, chain);
        chain
    }
}

/// Users' text, cut to a length that a log can afford.
pub(super) fn clipped(text: &str, bytes_max: usize) -> String {
    if text.len() <= bytes_max {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(bytes_max)])
    }
}
