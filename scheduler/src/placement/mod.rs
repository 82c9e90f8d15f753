//! Decides which worker runs a ready task, and when.
//!
//! A task whose inputs are stored waits in the queue of the worker that holds most of them; any other waits in the
//! shared queue. A worker with room in its window takes the best task from either, and one that finds neither steals.
//! Choosing this late means that the choice is made with the freshest durations and backlogs.

mod siblings;
mod stealing;

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::Resources;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::siblings::Siblings;
use self::stealing::Stealing;
use crate::core::{Core, Entry, HOLDERS_CONSIDERED, KindKey, State, Taker, Task, TaskKey, Worker};

/// Neighbours in the order go to one worker together, up to this many, since their dependents will want them so.
const NEIGHBOURS_MAX: u64 = 64;
/// Results that a task combines are made on one worker if they are at most this many.
const PARTNERS_MAX: usize = 4;
/// Where a task's result will lie matters only if it is at least this large.
const LARGE_RESULT_BYTES: u64 = 64 << 10;

/// Sorts workers by tasks per thread, then by memory in steps of 16 MiB.
type Load = (u64, u64, PeerId);

#[derive(Default)]
pub struct Placement {
    /// Workers that have room, and found nothing to take.
    hungry: BTreeSet<Load>,
    /// The load that each of them is listed under.
    hungry_as: FxHashMap<PeerId, Load>,
    /// Whether the hungry should look at the shared queue again.
    offered: bool,
    stealing: Stealing,
    /// Only of workers that have had any.
    siblings: FxHashMap<PeerId, Siblings>,
}

/// A worker, as it looks through its own queue or another.
struct Candidate<'a> {
    core: &'a mut Core,
    id: PeerId,
    is_shared: bool,
}

impl Taker for Candidate<'_> {
    fn id(&self) -> PeerId {
        self.id
    }

    fn fits(&mut self, kind: KindKey) -> bool {
        self.core.can_place(kind, self.id)
    }

    fn affords(&self, needs: &Resources) -> bool {
        needs.is_empty() || self.core.workers()[&self.id].affords(needs)
    }

    fn accepts(&mut self, kind: KindKey, head: Entry) -> bool {
        may_take(self.core, self.id, head.task) && !(self.is_shared && spares(self.core, self.id, kind))
    }
}

impl Placement {
    /// Puts a task that has become ready in a queue.
    pub fn on_ready(&mut self, core: &mut Core, key: TaskKey) {
        if !core.tasks().get(key).is_some_and(|task| matches!(task.state, State::Ready)) {
            return;
        }
        if let Some(place) = core.item_of(key) {
            return core.finish_item(key, place);
        }
        if core.is_group(key) {
            return core.finish_group(key);
        }
        if core.has_affinity(key) {
            core.place_by_affinity(key);
            self.offered = true;
            return;
        }
        let place = home_of(core, key);
        core.enqueue(key, place);
        match place {
            Some(worker) => self.note_sibling(core, key, worker),
            None => self.offered = true,
        }
    }

    pub fn needs_dispatch(&self, core: &Core) -> bool {
        self.offered || !core.queues().dirty.is_empty()
    }

    pub fn forget_worker(&mut self, id: PeerId) {
        self.unmark_hungry(id);
        self.siblings.remove(&id);
        self.offered = true;
    }

    /// Fills the windows of the workers that may have something to take, the least loaded first.
    pub fn dispatch(&mut self, core: &mut Core) {
        let offered = mem::take(&mut self.offered);
        let mut eager = BTreeSet::new();
        while let Some(id) = core.next_dirty() {
            self.unmark_hungry(id);
            eager.extend(load_if_room(core, id));
        }
        let mut unfed = Vec::new();
        loop {
            let hungry = self.hungry.first().filter(|_| offered && core.queues().shared.len() > 0);
            let Some(&load) = [eager.first(), hungry].into_iter().flatten().min() else { break };
            let id = load.2;
            if !eager.remove(&load) {
                self.unmark_hungry(id);
            }
            let share = (core.queues().shared.len() / (2 * core.directory().threads)).clamp(1, NEIGHBOURS_MAX);
            if (0..share).all(|_| self.feed(core, id)) {
                eager.extend(load_if_room(core, id));
            } else {
                unfed.push(id);
            }
        }
        unfed.into_iter().for_each(|id| self.mark_hungry(core, id));
        self.steal(core);
    }

    fn mark_hungry(&mut self, core: &Core, id: PeerId) {
        self.unmark_hungry(id);
        if let Some(load) = load_if_room(core, id).filter(|_| !core.workers()[&id].window.dirty) {
            self.hungry_as.insert(id, load);
            self.hungry.insert(load);
        }
    }

    /// Gives the worker its best task: of the job with the smallest share, the first by priority and rank.
    fn feed(&mut self, core: &mut Core, id: PeerId) -> bool {
        if !core.workers()[&id].window.has_room() {
            return false;
        }
        let candidates = [Some(id), None].map(|place| {
            // What reads stored results goes before what loads more, however recently that was pulled forward.
            first_in_queue(core, place, id).map(|(share, entry)| (share, entry.priority, place.is_none(), entry))
        });
        let Some((.., best)) = candidates.into_iter().flatten().min() else { return false };
        let key = self.prefer_sibling(core, best.task, id);
        let is_shared = matches!(core.tasks()[key].state, State::Queued(None));
        core.assign(key, id);
        if is_shared {
            attract_partners(core, key, id);
        }
        true
    }

    fn unmark_hungry(&mut self, id: PeerId) {
        if let Some(load) = self.hungry_as.remove(&id) {
            self.hungry.remove(&load);
        }
    }

    /// Ticks would hide a lost wake-up, as a delay. A full worker may be spared, and claimed slots need not be used.
    pub fn check(&self, core: &Core) -> Result<(), String> {
        let is_idle = |(id, worker): &(&PeerId, &Worker)| {
            worker.window.has_free_slot() && worker.window.claimed == 0 && !core.waits_for_source(**id)
        };
        for (_, worker) in core.workers().iter().filter(is_idle) {
            for (kind, head) in worker.queue.heads().chain(core.queues().shared.heads().filter(|_| !worker.is_full())) {
                let could_start = worker.can_ever_run(&core.kinds()[kind].spec) && has_means(core, worker, kind);
                ensure!(!could_start, "{} is idle, though {} is ready", worker.name, core.describe_task(head.task));
            }
        }
        Ok(())
    }
}

/// The worker that may run the task and holds most of its inputs; among equals, the least busy.
fn home_of(core: &mut Core, key: TaskKey) -> Option<PeerId> {
    let task = &core.tasks()[key];
    let mut copies: SmallVec<[(PeerId, u64); 4]> = SmallVec::new();
    for (_, outcome, bytes) in core.inputs_taken(key) {
        copies.extend(outcome.holders.iter().take(HOLDERS_CONSIDERED).map(|&holder| (holder, bytes)));
    }
    copies.sort_unstable();
    let kind = task.kind;
    let holders = copies.chunk_by(|a, b| a.0 == b.0).filter_map(|held| {
        let (id, worker) = (held[0].0, &core.workers()[&held[0].0]);
        let busy = (worker.runs.len() as u64 + worker.queue.len()) / u64::from(worker.spec.threads);
        core.can_place(kind, id).then(|| (held.iter().map(|(_, size)| size).sum::<u64>(), std::cmp::Reverse(busy), id))
    });
    holders.max().map(|(.., id)| id)
}

/// Moves to the worker's queue the tasks whose large results will be combined with this one's, so that none has to travel.
fn attract_partners(core: &mut Core, key: TaskKey, id: PeerId) {
    if core.kinds()[core.tasks()[key].kind].result_bytes() < LARGE_RESULT_BYTES {
        return;
    }
    let dependents = core.tasks()[key].waiters.iter().take(PARTNERS_MAX);
    let inputs = dependents.filter_map(|(dependent, _)| Some(&core.tasks().get(*dependent)?.inputs));
    let partners: SmallVec<[TaskKey; PARTNERS_MAX]> =
        inputs.filter(|inputs| inputs.len() <= PARTNERS_MAX).flatten().copied().collect();
    for partner in partners {
        let Task { kind, ref state, .. } = core.tasks()[partner];
        if matches!(state, State::Queued(None)) && core.can_place(kind, id) {
            core.dequeue(partner, None);
            core.enqueue(partner, Some(id));
        }
    }
}

fn load_if_room(core: &Core, id: PeerId) -> Option<Load> {
    let worker = &core.workers()[&id];
    let per_thread = (u64::from(worker.window.runs) * 1024).div_ceil(u64::from(worker.spec.threads));
    worker.window.has_room().then_some((per_thread, worker.stored_bytes >> 24, id))
}

/// The best task of a queue that the worker may take, with the share of its job.
fn first_in_queue(core: &mut Core, place: Option<PeerId>, id: PeerId) -> Option<(Duration, Entry)> {
    core.search_queue(place, |core, queue| {
        let mut best: Option<(Duration, Entry)> = None;
        for (job, heads) in queue.heads_by_job() {
            let share = core.share_of(job);
            if best.is_none_or(|(least, _)| share <= least) {
                let found = heads.first_for(&mut Candidate { core, id, is_shared: place.is_none() });
                best = best.into_iter().chain(found.map(|entry| (share, entry))).min();
            }
        }
        best
    })
}

fn may_take(core: &mut Core, id: PeerId, key: TaskKey) -> bool {
    let Task { kind, deaths, ref state, .. } = core.tasks()[key];
    if matches!(*state, State::Queued(Some(place)) if place != id) && core.has_affinity(key) {
        return false;
    }
    core.guess_costs(kind);
    let (fits, worker) = (core.can_place(kind, id), &core.workers()[&id]);
    // A task that a worker has died with starts at once or not at all, so that another death is surely its own.
    fits && has_means(core, worker, kind) && (deaths == 0 || worker.window.has_free_slot()) && core.has_sources(key, id)
}

/// Whether others leave the worker the resources and threads for such a task.
fn has_means(core: &Core, worker: &Worker, kind: KindKey) -> bool {
    let kind = &core.kinds()[kind];
    worker.affords(&kind.spec.options.resources) && worker.window.admits(kind.task_threads(), kind.is_long())
}

/// A worker at its memory limit loads no more data while another could.
fn spares(core: &Core, id: PeerId, kind: KindKey) -> bool {
    let kind = &core.kinds()[kind];
    kind.result_bytes() >= LARGE_RESULT_BYTES
        && core.workers()[&id].is_full()
        && core
            .workers()
            .values()
            .any(|other| other.fullness() < core.workers()[&id].fullness() && core.will_afford(other, &kind.spec))
}
