//! Starts actors in executors: a few at a time, and only as many as the worker's memory holds.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use callsheet_os::usage::Footprint;
use callsheet_protocol::ids::ActorId;
use callsheet_protocol::messages::{FromWorker, Origin, StartActor, Started, Stop};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::child::Child;
use super::{Children, Flavour, gpus};
use crate::worker::Worker;

/// One for each core starts at a time, within these bounds.
const AT_ONCE_MIN: usize = 2;
const AT_ONCE_MAX: usize = 16;
/// A constructor may be waiting for an actor behind it. So it makes way when it has not computed for this long,
const BLOCKED_AFTER: Duration = Duration::from_millis(200);
/// and in any case after this long.
const TURN_MAX: Duration = Duration::from_secs(10);
/// The rest of the memory limit is left to the worker and its tasks.
const MEMORY_PERCENT_MAX: u64 = 90;
const FAILED_SETUPS_MAX: u8 = 4;

pub(super) struct Actors {
    at_once: usize,
    queue: VecDeque<Request>,
    starting: Vec<Starting>,
    /// Those that are starting too.
    hosts: BTreeMap<ActorId, Arc<Child>>,
}

struct Request {
    flavour: Flavour,
    start: Box<StartActor>,
    failed_setups: u8,
}

struct Starting {
    request: Request,
    child: Arc<Child>,
    began: Instant,
    /// Its processor time, and when that last rose.
    progress: (Duration, Instant),
}

impl Default for Actors {
    fn default() -> Self {
        let at_once = std::thread::available_parallelism().map_or(1, usize::from).clamp(AT_ONCE_MIN, AT_ONCE_MAX);
        Self { at_once, queue: VecDeque::new(), starting: Vec::new(), hosts: BTreeMap::new() }
    }
}

impl Actors {
    /// The number of those that live, and their memory.
    fn load(&self) -> (usize, u64) {
        let states = self.hosts.values().map(|child| child.state.lock());
        states.filter(|state| state.fate.is_none()).fold((0, 0), |(count, sum), state| (count + 1, sum + state.bytes()))
    }

    fn take_starting(&mut self, child: &Child) -> Option<Request> {
        let index = self.starting.iter().position(|starting| std::ptr::eq(&*starting.child, child))?;
        Some(self.starting.remove(index).request)
    }
}

impl Starting {
    fn measure(&mut self) {
        let footprint = Footprint::of(self.child.pid).unwrap_or_default();
        self.child.state.lock().growth.bytes = footprint.private_bytes;
        if footprint.processor_time > self.progress.0 {
            self.progress = (footprint.processor_time, Instant::now());
        }
    }

    fn holds_others_up(&self) -> bool {
        !self.child.was_ever_ready() || (self.progress.1.elapsed() < BLOCKED_AFTER && self.began.elapsed() < TURN_MAX)
    }
}

impl Children {
    pub fn start_actor(&self, worker: &Worker, flavour: Flavour, start: Box<StartActor>) {
        let mut actors = self.actors.lock();
        actors.queue.push_back(Request { flavour, start, failed_setups: 0 });
        self.admit_actors(worker, &mut actors);
    }

    /// Says whether the actor is in an executor, or was waiting for one.
    pub fn stop_actor(&self, id: ActorId, stop: &Stop) -> bool {
        let mut actors = self.actors.lock();
        if let Some(child) = actors.hosts.remove(&id) {
            actors.take_starting(&child);
            child.stop_actor(stop.clone());
            return true;
        }
        let queued = actors.queue.iter().position(|request| request.start.actor == id);
        queued.and_then(|index| actors.queue.remove(index)).is_some()
    }

    /// Says whether any has yet to start.
    pub(super) fn review_actors(&self, worker: &Worker) -> bool {
        let mut actors = self.actors.lock();
        self.kill_excess(&mut actors);
        self.admit_actors(worker, &mut actors);
        !actors.starting.is_empty()
    }

    pub(super) fn on_actor_started(&self, worker: &Worker, child: &Child, outcome: Result<Started>) {
        let mut actors = self.actors.lock();
        self.kill_excess(&mut actors);
        if let Some(request) = actors.take_starting(child) {
            report(worker, &request, outcome);
        }
        self.admit_actors(worker, &mut actors);
    }

    /// For an executor that could not be set up.
    pub(super) fn start_actor_again(&self, worker: &Worker, child: &Child, reason: &Error) {
        let mut actors = self.actors.lock();
        let Some(mut request) = actors.take_starting(child) else { return };
        actors.hosts.remove(&request.start.actor);
        request.failed_setups += 1;
        match request.failed_setups {
            FAILED_SETUPS_MAX => report(worker, &request, Err(reason.clone())),
            _ => actors.queue.push_front(request),
        }
        self.admit_actors(worker, &mut actors);
    }

    fn memory_for_actors(&self) -> u64 {
        self.setup.memory_limit / 100 * MEMORY_PERCENT_MAX
    }

    /// Only a new actor is killed: one that is coming back or moving has state to lose. One alone has the whole limit.
    fn kill_excess(&self, actors: &mut Actors) {
        actors.starting.iter_mut().for_each(Starting::measure);
        loop {
            // One whose executor is unfit is about to be started again.
            actors.starting.retain(|starting| {
                let state = starting.child.state.lock();
                state.fate.is_none() || state.is_unfit
            });
            let living = actors.starting.iter().filter(|starting| starting.child.state.lock().fate.is_none());
            let new = living.filter(|it| !matches!(it.request.start.origin, Origin::Backup(..)));
            let Some(largest) = new.max_by_key(|starting| starting.child.state.lock().bytes()) else { return };
            let (count, bytes) = actors.load();
            if count == 1 || bytes <= self.memory_for_actors() {
                return;
            }
            let [bytes, limit] = [bytes, self.setup.memory_limit].map(|bytes| ByteSize(bytes).display().si());
            let message = format!(
                "there is no room for it: with it, the worker's {count} actors took {bytes}, which is over \
                 {MEMORY_PERCENT_MAX}% of its memory limit of {limit}; use fewer actors or more workers, or raise \
                 --memory-limit"
            );
            largest.child.kill(Some(Error::new(ErrorKind::Invalid, message)));
        }
    }

    fn admit_actors(&self, worker: &Worker, actors: &mut Actors) {
        if !actors.queue.is_empty() {
            // Nobody knows how much a constructor will take, so near the limit they run one by one.
            let at_once = if actors.load().1 > self.memory_for_actors() / 2 { 1 } else { actors.at_once };
            while actors.starting.iter().filter(|starting| starting.holds_others_up()).count() < at_once
                && let Some(request) = actors.queue.pop_front()
            {
                match self.host(worker, &request) {
                    Ok(child) => {
                        let began = Instant::now();
                        actors.hosts.insert(request.start.actor, Arc::clone(&child));
                        actors.starting.push(Starting { request, child, began, progress: (Duration::ZERO, began) });
                    }
                    Err(error) => report(worker, &request, Err(error)),
                }
            }
        }
        if !actors.starting.is_empty() {
            worker.node.pulse.nudge();
        }
    }

    fn host(&self, worker: &Worker, Request { flavour, start, failed_setups }: &Request) -> Result<Arc<Child>> {
        // One that has run tasks has their imports and caches, which the next tasks would have to load again.
        let suits: fn(&Child) -> bool = if *failed_setups == 0 { Child::is_unused } else { |_| false };
        loop {
            let child = self.take(flavour, gpus::need_of(&start.spec), suits)?;
            if child.begin_actor(worker, start) {
                self.later(|worker| worker.children.warm_up());
                return Ok(child);
            }
            if !child.was_ever_ready() {
                return Err(child.last_words());
            }
        }
    }
}

fn report(worker: &Worker, Request { start, .. }: &Request, outcome: Result<Started>) {
    worker.tell(FromWorker::ActorStarted { actor: start.actor, epoch: start.epoch, outcome });
    worker.node.pulse.nudge();
}
