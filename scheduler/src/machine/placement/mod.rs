//! Decides which worker runs a ready task, and when.
//!
//! A task whose inputs are stored waits in the queue of the worker that holds most of them; any other waits in the
//! shared queue. A worker with room in its window takes the best task from either, and one that finds neither steals.
//! Choosing this late means that the choice is made with the freshest durations and backlogs.

mod heads;
mod lanes;
mod siblings;
mod speeds;
mod spreading;
mod stealing;
mod window;

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use callsheet_protocol::ids::{PeerId, Run};
use callsheet_protocol::messages::{Assignment, Kind, Location, Resources, ToWorker};
pub(super) use lanes::{Entry, Lanes};
pub(super) use siblings::Siblings;
use smallvec::SmallVec;
pub(super) use window::{Booking, WINDOW_TIME, Window};

use super::graph::State;
use super::{KindKey, Machine, TaskKey};
use crate::journal::record::{Progress, Record};

/// Neighbours in the order go to one worker together, up to this many, since their dependents will want them so.
const NEIGHBOURS_MAX: u64 = 64;
/// A value that is everywhere says nothing about where its dependents should run.
const HOLDERS_CONSIDERED: usize = 16;
/// Sparing a full worker is worth it only for tasks whose results are at least this large.
const LARGE_RESULT_BYTES: u64 = 64 << 10;

/// Sorts workers by tasks per thread, then by memory in steps of 16 MiB.
type Load = (u64, u64, PeerId);

#[derive(Default)]
pub(super) struct Placement {
    pub shared: Lanes,
    /// Workers whose window or queue has changed since the last dispatch.
    touched: Vec<PeerId>,
    /// Workers that have room, and found nothing to take.
    hungry: BTreeSet<Load>,
    /// Workers with tasks in their queues.
    backlogged: BTreeSet<PeerId>,
    /// Whether the hungry should look at the shared queue again.
    offered: bool,
    /// The share of the job that was last served. A job that was idle starts from here, not from zero.
    fair_clock: Duration,
    stealing: stealing::Stealing,
    pub speeds: speeds::Speeds,
    pub spreading: spreading::Spreading,
}

impl Placement {
    pub fn needs_dispatch(&self) -> bool {
        self.offered || !self.touched.is_empty()
    }

    pub fn forget_worker(&mut self, id: PeerId, window: &Window) {
        window.hungry_as.inspect(|load| _ = self.hungry.remove(load));
        self.backlogged.remove(&id);
        self.speeds.forget(id);
        self.offered = true;
    }
}

/// A worker, as it looks through its own queue or another.
struct Seeker<'a> {
    machine: &'a mut Machine,
    id: PeerId,
    is_shared: bool,
}

impl heads::Taker for Seeker<'_> {
    fn id(&self) -> PeerId {
        self.id
    }

    fn fits(&mut self, kind: KindKey) -> bool {
        self.machine.kinds[kind].fits(self.id, &self.machine.workers[&self.id])
    }

    fn affords(&self, needs: &Resources) -> bool {
        needs.is_empty() || self.machine.workers[&self.id].affords(needs)
    }

    fn accepts(&mut self, kind: KindKey, head: Entry) -> bool {
        self.machine.may_take(self.id, head.task) && !(self.is_shared && self.machine.spares(self.id, kind))
    }
}

impl Machine {
    pub(super) fn touch(&mut self, id: PeerId) {
        if let Some(worker) = self.workers.get_mut(&id)
            && !mem::replace(&mut worker.window.touched, true)
        {
            worker.window.hungry_as.take().inspect(|load| _ = self.placement.hungry.remove(load));
            self.placement.touched.push(id);
        }
    }

    pub(super) fn enqueue(&mut self, key: TaskKey) {
        let place = self.home_of(key);
        self.set_state(key, State::Queued(place));
        let (kind, entry) = (self.tasks[key].kind, Entry::of(key, &self.tasks[key]));
        let (lanes, spec) = self.lanes(place, kind);
        lanes.insert(kind, spec, entry);
        match place {
            Some(worker) => {
                self.placement.backlogged.insert(worker);
                self.note_sibling(key, worker);
                self.touch(worker);
            }
            None => self.placement.offered = true,
        }
    }

    pub(super) fn dequeue(&mut self, key: TaskKey, place: Option<PeerId>) {
        let (kind, entry) = (self.tasks[key].kind, Entry::of(key, &self.tasks[key]));
        let (lanes, spec) = self.lanes(place, kind);
        lanes.remove(kind, spec, &entry);
        if let (Some(worker), 0) = (place, lanes.len()) {
            self.placement.backlogged.remove(&worker);
        }
    }

    pub(super) fn rerank(&mut self, key: TaskKey, rank: i64) {
        let task = &mut self.tasks[key];
        let (kind, old) = (task.kind, Entry::of(key, task));
        task.rank = rank;
        let new = Entry::of(key, task);
        if let State::Queued(place) = task.state {
            let (lanes, spec) = self.lanes(place, kind);
            lanes.insert(kind, spec, new);
            lanes.remove(kind, spec, &old);
        }
    }

    fn lanes(&mut self, place: Option<PeerId>, kind: KindKey) -> (&mut Lanes, &Kind) {
        let lanes = match place {
            Some(id) => &mut self.workers.get_mut(&id).expect("tasks are queued at present workers").queue,
            None => &mut self.placement.shared,
        };
        (lanes, &self.kinds[kind].spec)
    }

    fn queue_at(&mut self, place: Option<PeerId>) -> &mut Lanes {
        match place {
            Some(worker) => &mut self.worker(worker).queue,
            None => &mut self.placement.shared,
        }
    }

    /// The worker that may run the task and holds most of its inputs; among equals, the least busy.
    fn home_of(&mut self, key: TaskKey) -> Option<PeerId> {
        let task = &self.tasks[key];
        let mut copies: SmallVec<[(PeerId, u64); 4]> = SmallVec::new();
        for &input in &task.inputs {
            if let State::Done(outcome) = &self.tasks[input].state {
                copies.extend(outcome.holders.iter().take(HOLDERS_CONSIDERED).map(|&holder| (holder, outcome.size)));
            }
        }
        copies.sort_unstable();
        let kind = &mut self.kinds[task.kind];
        let holders = copies.chunk_by(|a, b| a.0 == b.0).filter_map(|held| {
            let (id, worker) = (held[0].0, &self.workers[&held[0].0]);
            let busy = (worker.runs.len() as u64 + worker.queue.len()) / u64::from(worker.spec.threads);
            kind.fits(id, worker).then(|| (held.iter().map(|(_, size)| size).sum::<u64>(), std::cmp::Reverse(busy), id))
        });
        holders.max().map(|(.., id)| id)
    }

    /// Fills the windows of the workers that may have something to take, the least loaded first.
    pub(super) fn dispatch(&mut self) {
        let offered = mem::take(&mut self.placement.offered);
        let mut eager = BTreeSet::new();
        for id in mem::take(&mut self.placement.touched) {
            if let Some(worker) = self.workers.get_mut(&id) {
                worker.window.touched = false;
                eager.extend(self.load_if_room(id));
            }
        }
        let mut unfed = Vec::new();
        loop {
            let hungry = self.placement.hungry.first().filter(|_| offered && self.placement.shared.len() > 0);
            let Some(&load) = [eager.first(), hungry].into_iter().flatten().min() else { break };
            let id = load.2;
            if !eager.remove(&load) {
                self.placement.hungry.remove(&load);
                self.worker(id).window.hungry_as = None;
            }
            let share = (self.placement.shared.len() / (2 * self.directory.threads)).clamp(1, NEIGHBOURS_MAX);
            if (0..share).all(|_| self.feed(id)) {
                eager.extend(self.load_if_room(id));
            } else {
                unfed.push(id);
            }
        }
        unfed.into_iter().for_each(|id| self.mark_hungry(id));
        self.steal();
    }

    fn load_if_room(&self, id: PeerId) -> Option<Load> {
        let worker = &self.workers[&id];
        let per_thread = (worker.runs.len() as u64 * 1024).div_ceil(u64::from(worker.spec.threads));
        worker.window.has_room().then_some((per_thread, worker.stored_bytes >> 24, id))
    }

    fn mark_hungry(&mut self, id: PeerId) {
        let load = self.load_if_room(id).filter(|_| !self.workers[&id].window.touched);
        if let Some(old) = mem::replace(&mut self.worker(id).window.hungry_as, load) {
            self.placement.hungry.remove(&old);
        }
        self.placement.hungry.extend(load);
    }

    /// Gives the worker its best task: of the job with the smallest share, the first by priority and rank.
    fn feed(&mut self, id: PeerId) -> bool {
        if !self.workers[&id].window.has_room() {
            return false;
        }
        let candidates = [Some(id), None].map(|place| {
            // What reads stored results goes before what loads more, however recently that was pulled forward.
            self.first_in_queue(place, id).map(|(share, entry)| (share, entry.priority, place.is_none(), entry))
        });
        let chosen = candidates.into_iter().flatten().min().map(|(.., entry)| self.prefer_sibling(entry.task, id));
        chosen.inspect(|&key| self.assign(key, id)).is_some()
    }

    /// The best task of a queue that the worker may take, with the share of its job.
    fn first_in_queue(&mut self, place: Option<PeerId>, id: PeerId) -> Option<(Duration, Entry)> {
        let mut queue = mem::take(self.queue_at(place));
        let mut best: Option<(Duration, Entry)> = None;
        for (job, heads) in queue.heads_by_job() {
            let share = self.jobs[&job].served.max(self.placement.fair_clock);
            if best.is_none_or(|(least, _)| share <= least) {
                let found = heads.first_for(&mut Seeker { machine: self, id, is_shared: place.is_none() });
                best = best.into_iter().chain(found.map(|entry| (share, entry))).min();
            }
        }
        *self.queue_at(place) = queue;
        best
    }

    fn may_take(&mut self, id: PeerId, key: TaskKey) -> bool {
        self.guess_costs(self.tasks[key].kind);
        let (task, worker) = (&self.tasks[key], &self.workers[&id]);
        let kind = &mut self.kinds[task.kind];
        // A task that a worker has died with starts at once or not at all, so that another death is surely its own.
        kind.fits(id, worker)
            && worker.affords(&kind.spec.options.resources)
            && (task.deaths == 0 || worker.window.has_free_slot())
            && self.has_sources(key, id)
    }

    /// A worker at its memory limit loads no more data while another could.
    fn spares(&self, id: PeerId, kind: KindKey) -> bool {
        let kind = &self.kinds[kind];
        kind.result_bytes() >= LARGE_RESULT_BYTES
            && self.workers[&id].is_full()
            && self
                .workers
                .values()
                .any(|other| other.fullness() < self.workers[&id].fullness() && self.will_afford(other, &kind.spec))
    }

    /// Sends a queued task to a worker, unless an input has been lost since it was queued.
    fn assign(&mut self, key: TaskKey, id: PeerId) {
        if let State::Queued(place) = self.set_state(key, State::Assigned(id)) {
            self.dequeue(key, place);
        }
        let inputs: Option<Vec<_>> = self.tasks[key].inputs.iter().map(|&input| self.location(input, id)).collect();
        let Some(inputs) = inputs else { return self.evaluate(key) };
        for (index, input) in inputs.iter().enumerate() {
            if let Location::Stored { size, host, .. } = input {
                self.begin_fetch(self.tasks[key].inputs[index], *size, host.id, id);
            }
        }
        let task = &mut self.tasks[key];
        task.attempt += 1;
        // A journal that has lost its end may not know of an attempt that the worker still has.
        while self.workers[&id].strays.contains(&task.run()) {
            task.attempt += 1;
        }
        let (run, kind, priority, rank) = (task.run(), task.kind, task.priority, task.rank);
        let body = task.body.clone().unwrap_or_default();
        self.book(key, id, inputs.iter().any(|input| matches!(input, Location::Stored { host, .. } if host.id != id)));
        let kind = self.introduce_kind(kind, id);
        let origin = self.origins.of(key);
        self.out.worker(id, ToWorker::Assign(Assignment { run, kind, priority, rank, inputs, body, origin }));
    }

    /// Puts an assigned task's present run in its worker's window.
    pub(super) fn book(&mut self, key: TaskKey, id: PeerId, fetches: bool) {
        let task = &self.tasks[key];
        let (run, kind, body_bytes) = (task.run(), task.kind, task.body.as_ref().map_or(0, |body| body.len() as u64));
        self.recorder.add(|| Record::Progress(run, Progress::Assigned(id)));
        let record = &mut self.kinds[kind];
        record.users += 1;
        let booking = Booking {
            task: key,
            kind,
            duration: record.duration(),
            bytes: record.result_bytes() + body_bytes,
            fetches,
        };
        let worker = self.workers.get_mut(&id).expect("tasks are assigned to present workers");
        worker.reserve(&record.spec.options.resources);
        worker.window.add(&booking, self.now);
        worker.runs.insert(run, booking);
        self.placement.fair_clock = self.job_of(kind).served.max(self.placement.fair_clock);
        self.job_of(kind).served = self.placement.fair_clock + booking.duration;
    }

    /// Takes an answered run out of its worker's window. Returns its task if that was still waiting for it.
    pub(super) fn unbook(&mut self, id: PeerId, run: Run, took: Duration) -> Option<TaskKey> {
        let worker = self.workers.get_mut(&id)?;
        let Some(booking) = worker.runs.remove(&run) else {
            worker.strays.remove(&run);
            self.touch(id);
            return None;
        };
        worker.window.remove(&booking);
        worker.restore(&self.kinds[booking.kind].spec.options.resources);
        let job = self.job_of(booking.kind);
        job.served = (job.served + took).saturating_sub(booking.duration);
        self.release_kind(booking.kind);
        self.touch(id);
        self.is_current(booking.task, run).then_some(booking.task)
    }
}
