//! Where ready tasks wait: in the queue of one worker, or in the shared one. [`crate::placement`] says which.

pub(super) mod heads;
pub(super) mod lanes;

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::Kind;

use self::lanes::{Entry, Lanes};
use super::{Core, KindKey, Notice, State, TaskKey};

#[derive(Default)]
pub struct Queues {
    pub shared: Lanes,
    /// Workers with tasks in their queues.
    pub backlogged: BTreeSet<PeerId>,
    /// Workers whose window or queue has changed since the last dispatch.
    pub dirty: Vec<PeerId>,
    /// The share of the job that was last served. A job that was idle starts from here, not from zero.
    pub fair_clock: Duration,
}

impl Core {
    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    pub(super) fn mark_dirty(&mut self, id: PeerId) {
        if let Some(worker) = self.workers.get_mut(&id)
            && !mem::replace(&mut worker.window.dirty, true)
        {
            self.queues.dirty.push(id);
        }
    }

    pub fn next_dirty(&mut self) -> Option<PeerId> {
        while let Some(id) = self.queues.dirty.pop() {
            if let Some(worker) = self.workers.get_mut(&id) {
                worker.window.dirty = false;
                return Some(id);
            }
        }
        None
    }

    pub(super) fn make_ready(&mut self, key: TaskKey) {
        self.set_state(key, State::Ready);
        self.notices.push_back(Notice::Ready(key));
    }

    /// For a task that is [`State::Ready`], or has just left another queue.
    pub fn enqueue(&mut self, key: TaskKey, place: Option<PeerId>) {
        let task = &mut self.tasks[key];
        // Counts, journal and telemetry do not tell the two states apart.
        task.state = State::Queued(place);
        let (kind, entry) = (task.kind, Entry::of(key, task));
        let (lanes, spec) = self.lanes(place, kind);
        lanes.insert(kind, spec, entry);
        if let Some(worker) = place {
            self.queues.backlogged.insert(worker);
            self.mark_dirty(worker);
        }
    }

    /// Has the tasks in the worker's queue placed afresh.
    pub fn empty_queue(&mut self, id: PeerId) {
        for key in self.workers[&id].queue.tasks().collect::<Vec<_>>() {
            self.dequeue(key, Some(id));
            self.make_ready(key);
        }
    }

    /// Lends a queue to a search, which fills caches both in it and in the core. The search must move no task.
    pub fn search_queue<T>(&mut self, place: Option<PeerId>, search: impl FnOnce(&mut Self, &mut Lanes) -> T) -> T {
        let mut queue = mem::take(self.queue_at(place));
        let found = search(self, &mut queue);
        *self.queue_at(place) = queue;
        found
    }

    pub fn dequeue(&mut self, key: TaskKey, place: Option<PeerId>) {
        let (kind, entry) = (self.tasks[key].kind, Entry::of(key, &self.tasks[key]));
        let (lanes, spec) = self.lanes(place, kind);
        lanes.remove(kind, spec, &entry);
        if let (Some(worker), 0) = (place, lanes.len()) {
            self.queues.backlogged.remove(&worker);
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
            None => &mut self.queues.shared,
        };
        (lanes, &self.kinds[kind].spec)
    }

    fn queue_at(&mut self, place: Option<PeerId>) -> &mut Lanes {
        match place {
            Some(worker) => &mut self.worker(worker).queue,
            None => &mut self.queues.shared,
        }
    }

    /// For when workers may have become fit for queued kinds.
    pub(super) fn reconsider_queues(&mut self) {
        self.queues.shared.reconsider_workers();
        self.workers.iter_mut().for_each(|(_, worker)| worker.queue.reconsider_workers());
    }
}
