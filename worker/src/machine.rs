//! Every decision of a worker about tasks and results. It has no sockets, threads or clock, so the simulator can
//! drive it; `V` stands for a value.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::ids::{Host, JobId, Run, TaskId, TaskOrigin};
use callsheet_protocol::measurements::Timing;
use callsheet_protocol::messages::{
    Assignment, Divided, FromWorker, Inventory, LENT_SLOTS_MAX, Location, MemoryNews, Part, Product, Selection,
};
use callsheet_protocol::{Error, Result};
use rustc_hash::FxHashMap;

/// What the machine needs of a value.
pub trait Value: Clone + From<Payload> {
    /// One part of it, which is not read until it is used.
    fn part(&self, index: u32) -> Self;
}

impl Value for Payload {
    fn part(&self, index: u32) -> Self {
        self.part(index)
    }
}

/// Something that has happened.
pub enum Event<V, K> {
    /// The scheduler has sent a task, of this kind and job.
    Assigned(Assignment, Arc<K>, JobId),
    /// The scheduler has said where a group's members are, or to forget that.
    Group(TaskId, Option<Vec<Location>>),
    /// The scheduler no longer wants a run.
    Abort(Run),
    /// The scheduler asks for up to this many runs that have not started.
    GiveBack(u32),
    /// The scheduler no longer wants a result.
    Free(Run),
    /// The scheduler wants a copy of a result, of this size, to be kept here.
    Copy(Host, Run, u64),
    /// A stored result cannot be read back from disk.
    Damaged(Run),
    /// A result has come from another worker or a client. A part of one is kept only for the tasks that await it.
    Arrived(Selection, V),
    /// A fetch has failed: with an error for those who need the result, or else because its holder is out of reach.
    FetchFailed(Selection, Option<Error>),
    /// A run's code has returned, though its calls may not have been accepted yet.
    Returned(Run),
    /// A run is over.
    Finished(Run, Result<(Product, V)>, Timing),
    /// A run's executor has died under it.
    Crashed(Run, Error, Timing),
    /// An executor has not run a task after all.
    Requeue {
        /// The task.
        start: Start<V, K>,
        /// Whether the scheduler has aborted it meanwhile.
        is_aborted: bool,
    },
    /// Tasks that wait for others lend out this many slots more, or fewer.
    Lend(i32),
    /// Actors now hold this many slots.
    Hold(u32),
}

/// Something to do.
pub enum Effect<V, K> {
    /// Tell the scheduler.
    Report(FromWorker),
    /// Run a task on a thread.
    Start(Start<V, K>),
    /// Fetch a result or a part, of about this size.
    Fetch(Host, Selection, u64),
    /// Ask a running task to stop.
    Cancel(Run),
    /// Drop a value, after the reports before this have been queued.
    Discard(V),
}

/// A task with all its inputs.
pub struct Start<V, K> {
    /// Which run it is.
    pub run: Run,
    /// Where it comes from, if it is nested.
    pub origin: Option<TaskOrigin>,
    /// What it calls.
    pub kind: Arc<K>,
    /// Its steps.
    pub body: Buffer,
    /// In the order of its assignment.
    pub inputs: Vec<V>,
    order: Order,
    threads: usize,
}

/// The scheduler's order, within each job.
type Order = (JobId, Reverse<i64>, i64, Run);

struct Unstarted<V, K> {
    order: Order,
    threads: usize,
    origin: Option<TaskOrigin>,
    kind: Arc<K>,
    body: Buffer,
    inputs: Vec<Option<V>>,
    missing: usize,
}

/// A result on its way here.
struct Fetch {
    host: Host,
    /// Which input of which run it is.
    readers: Vec<(Run, usize)>,
    /// Whether the scheduler has asked for it.
    is_copy: bool,
}

/// A worker's tasks and results. `K` is what it knows about a kind of task.
pub struct Machine<V, K> {
    threads: usize,
    /// Below zero for a moment if a loan's end, on one thread, has overtaken its beginning on another.
    lent_slots: i32,
    held: usize,
    /// Each with the slots that it takes, and their sum.
    running: BTreeMap<Run, usize>,
    taken: usize,
    /// With an executor, behind a running task whose slot they will inherit.
    lined_up: BTreeSet<Run>,
    /// Their code has returned, and they wait for their calls to be accepted.
    confirming: BTreeSet<Run>,
    unstarted: BTreeMap<Run, Unstarted<V, K>>,
    ready: BTreeSet<Order>,
    /// Jobs take turns, so that a newcomer does not wait for a whole window.
    last_job: Option<JobId>,
    fetching: FxHashMap<Selection, Fetch>,
    store: FxHashMap<Run, V>,
    groups: BTreeMap<TaskId, Arc<[Location]>>,
}

impl<V: Value, K> Machine<V, K> {
    /// An idle worker with this many slots.
    pub fn new(threads: u32) -> Self {
        Self {
            threads: threads as usize,
            lent_slots: 0,
            held: 0,
            running: BTreeMap::new(),
            taken: 0,
            lined_up: BTreeSet::new(),
            confirming: BTreeSet::new(),
            unstarted: BTreeMap::new(),
            ready: BTreeSet::new(),
            last_job: None,
            fetching: FxHashMap::default(),
            store: FxHashMap::default(),
            groups: BTreeMap::new(),
        }
    }

    /// A stored result, or a part of one.
    pub fn stored(&self, Selection { result, part }: Selection) -> Option<V> {
        self.store.get(&result).map(|value| part.map_or_else(|| value.clone(), |index| value.part(index)))
    }

    /// The names of all stored results, in no order.
    pub fn results(&self) -> impl Iterator<Item = Run> {
        self.store.keys().copied()
    }

    /// Its runs, results, groups and lent slots.
    pub fn inventory(&self) -> Inventory {
        let runs = self.running.keys().chain(&self.lined_up).chain(&self.confirming).chain(self.unstarted.keys());
        let (runs, results) = (runs.copied().collect(), self.results().collect());
        Inventory {
            runs,
            results,
            groups: self.groups.keys().copied().collect(),
            lent: self.lent(),
            ..Inventory::default()
        }
    }

    /// Whether it has no task, fetch or result.
    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
            && self.lined_up.is_empty()
            && self.confirming.is_empty()
            && self.unstarted.is_empty()
            && self.ready.is_empty()
            && self.fetching.is_empty()
            && self.store.is_empty()
            && self.groups.is_empty()
            && self.lent_slots == 0
    }

    /// Takes one event, and appends what follows from it to `effects`.
    pub fn handle(&mut self, event: Event<V, K>, effects: &mut Vec<Effect<V, K>>) {
        match event {
            Event::Assigned(assignment, kind, job) => self.admit(assignment, kind, job, effects),
            Event::Group(group, Some(members)) => drop(self.groups.insert(group, members.into())),
            Event::Group(group, None) => drop(self.groups.remove(&group)),
            Event::Abort(run) if self.running.contains_key(&run) || self.lined_up.contains(&run) => {
                effects.push(Effect::Cancel(run))
            }
            Event::Abort(run) => self.give_back(run, None, effects),
            Event::GiveBack(count) => {
                // The scheduler may not know yet that some slots are free, and those need their tasks.
                let free = if self.ready.is_empty() { self.slots().saturating_sub(self.taken) } else { 0 };
                let spare = self.unstarted.len().saturating_sub(free);
                let mut last_first: Vec<_> = self.unstarted.values().map(|task| Reverse(task.order)).collect();
                last_first.sort_unstable();
                for Reverse((.., run)) in last_first.into_iter().take(spare.min(count as usize)) {
                    self.give_back(run, None, effects);
                }
            }
            Event::Free(result) => effects.extend(self.store.remove(&result).map(Effect::Discard)),
            Event::Copy(_, result, _) if self.store.contains_key(&result) => {}
            Event::Copy(host, result, size) => self.fetch(host, result.into(), size, effects).is_copy = true,
            Event::Damaged(result) => {
                effects.push(Effect::Report(FromWorker::Memory(MemoryNews::Damaged(result))));
                effects.extend(self.store.remove(&result).map(Effect::Discard));
            }
            Event::Arrived(wanted, value) => self.on_arrived(wanted, value, effects),
            Event::FetchFailed(wanted, error) => self.on_fetch_failed(wanted, error, effects),
            Event::Returned(run) => {
                self.vacate(run);
                self.confirming.insert(run);
            }
            Event::Requeue { start: Start { run, origin, kind, body, inputs, order, threads }, is_aborted } => {
                self.vacate(run);
                self.lined_up.remove(&run);
                self.ready.insert(order);
                let inputs = inputs.into_iter().map(Some).collect();
                self.unstarted.insert(run, Unstarted { order, threads, origin, kind, body, inputs, missing: 0 });
                if is_aborted {
                    self.give_back(run, None, effects);
                }
            }
            Event::Finished(run, outcome, timing) => {
                self.confirming.remove(&run);
                self.vacate(run);
                self.lined_up.remove(&run);
                let (outcome, value) =
                    outcome.map_or_else(|error| (Err(error), None), |(product, value)| (Ok(product), Some(value)));
                let is_stored = outcome.as_ref().is_ok_and(|product| product.inline.is_none());
                effects.push(Effect::Report(FromWorker::Finished { run, outcome, timing }));
                let spent = value.and_then(|value| if is_stored { self.store.insert(run, value) } else { Some(value) });
                effects.extend(spent.map(Effect::Discard));
            }
            Event::Crashed(run, error, timing) => {
                self.confirming.remove(&run);
                self.vacate(run);
                self.lined_up.remove(&run);
                effects.push(Effect::Report(FromWorker::Crashed { run, error, timing }));
            }
            Event::Lend(change) => {
                self.lent_slots += change;
                effects.push(Effect::Report(FromWorker::Lent(self.lent())));
            }
            Event::Hold(slots) => self.held = slots as usize,
        }
        while let free @ 1.. = self.slots().saturating_sub(self.taken)
            && let Some(start) = self.next_ready(|task| task.threads <= free)
        {
            self.running.insert(start.run, start.threads);
            self.taken += start.threads;
            effects.push(Effect::Start(start));
        }
    }

    /// Takes the next ready task without a slot, if `accept` agrees, for an executor to run after the one it has.
    pub fn line_up(&mut self, accept: impl FnOnce(&K, &[Option<V>]) -> bool) -> Option<Start<V, K>> {
        let start = self.next_ready(|task| accept(&task.kind, &task.inputs))?;
        self.lined_up.insert(start.run);
        Some(start)
    }

    /// A lined-up task inherits the slot of one that is about to be reported finished.
    pub fn pass_slot(&mut self, from: Run, to: Run) {
        if let threads @ 1.. = self.vacate(from)
            && self.lined_up.remove(&to)
        {
            self.running.insert(to, threads);
            self.taken += threads;
        }
    }

    /// Returns how many slots the run had.
    fn vacate(&mut self, run: Run) -> usize {
        let threads = self.running.remove(&run).unwrap_or(0);
        self.taken -= threads;
        threads
    }

    /// Whether this result is on its way here.
    pub fn awaits(&self, result: Run) -> bool {
        self.fetching.contains_key(&result.into())
    }

    /// Whether any result is on its way here.
    pub fn is_fetching(&self) -> bool {
        !self.fetching.is_empty()
    }

    fn lent(&self) -> u32 {
        self.lent_slots.max(0).unsigned_abs().min(LENT_SLOTS_MAX)
    }

    fn slots(&self) -> usize {
        self.threads.saturating_sub(self.held) + self.lent() as usize
    }

    fn admit(&mut self, assignment: Assignment, kind: Arc<K>, job: JobId, effects: &mut Vec<Effect<V, K>>) {
        let Assignment { run, priority, rank, threads, inputs: whole, parts, body, origin, .. } = assignment;
        let (threads, mut inputs) = (threads as usize, Vec::with_capacity(whole.len()));
        for location in whole {
            inputs.push(self.resolve(location, None, (run, inputs.len()), effects));
        }
        for (divided, part) in parts {
            let locations = match divided {
                Divided::Result(location) => Arc::from([location]),
                Divided::Group(group) => Arc::clone(&self.groups[&group]),
            };
            for location in locations.iter().cloned() {
                inputs.push(self.resolve(location, Some(part), (run, inputs.len()), effects));
            }
        }
        let (order, missing) =
            ((job, Reverse(priority), rank, run), inputs.iter().filter(|input| input.is_none()).count());
        self.ready.extend((missing == 0).then_some(order));
        self.unstarted.insert(run, Unstarted { order, threads, origin, kind, body, inputs, missing });
    }

    /// The value, if it is here. Otherwise it is fetched for `reader`, which is a run and the index of its input.
    fn resolve(
        &mut self,
        location: Location,
        part: Option<Part>,
        reader: (Run, usize),
        effects: &mut Vec<Effect<V, K>>,
    ) -> Option<V> {
        match (location, part) {
            (Location::Inline(payload), None) => Some(V::from(payload)),
            (Location::Inline(payload), Some(part)) => Some(V::from(payload.part(part.index))),
            (Location::Stored { result, size, host }, part) => {
                let wanted = Selection { result, part: part.map(|part| part.index) };
                let size = size.div_ceil(part.map_or(1, |part| part.count.max(1).into()));
                self.stored(wanted).or_else(|| {
                    self.fetch(host, wanted, size, effects).readers.push(reader);
                    None
                })
            }
        }
    }

    fn fetch(&mut self, host: Host, wanted: Selection, size: u64, effects: &mut Vec<Effect<V, K>>) -> &mut Fetch {
        self.fetching.entry(wanted).or_insert_with(|| {
            effects.push(Effect::Fetch(host, wanted, size));
            Fetch { host, readers: Vec::new(), is_copy: false }
        })
    }

    fn next_ready(&mut self, accept: impl FnOnce(&Unstarted<V, K>) -> bool) -> Option<Start<V, K>> {
        let (first, last) = (*self.ready.first()?, *self.ready.last()?);
        let order = match self.last_job.filter(|job| (first.0..last.0).contains(job)) {
            Some(job) => *self.ready.range((job, Reverse(i64::MIN), i64::MAX, last.3)..).find(|order| order.0 > job)?,
            None => first,
        };
        let Entry::Occupied(task) = self.unstarted.entry(order.3) else { return None };
        let Unstarted { origin, kind, body, inputs, threads, .. } = accept(task.get()).then(|| task.remove())?;
        self.ready.remove(&order);
        self.last_job = Some(order.0);
        Some(Start { run: order.3, origin, kind, body, inputs: inputs.into_iter().flatten().collect(), order, threads })
    }

    fn withdraw(&mut self, run: Run, effects: &mut Vec<Effect<V, K>>) -> bool {
        let Some(task) = self.unstarted.remove(&run) else { return false };
        self.ready.remove(&task.order);
        effects.extend(task.inputs.into_iter().flatten().map(Effect::Discard));
        true
    }

    fn give_back(&mut self, run: Run, unreachable: Option<Host>, effects: &mut Vec<Effect<V, K>>) {
        if self.withdraw(run, effects) {
            effects.push(Effect::Report(FromWorker::Returned { run, unreachable }));
        }
    }

    fn on_arrived(&mut self, wanted: Selection, value: V, effects: &mut Vec<Effect<V, K>>) {
        for (run, index) in self.fetching.remove(&wanted).into_iter().flat_map(|fetch| fetch.readers) {
            if let Some(task) = self.unstarted.get_mut(&run) {
                task.inputs[index] = Some(value.clone());
                task.missing -= 1;
                self.ready.extend((task.missing == 0).then_some(task.order));
            }
        }
        let Selection { result, part: None } = wanted else { return effects.push(Effect::Discard(value)) };
        effects.push(Effect::Report(FromWorker::Stored(result)));
        effects.extend(self.store.insert(result, value).map(Effect::Discard));
    }

    fn on_fetch_failed(&mut self, wanted: Selection, error: Option<Error>, effects: &mut Vec<Effect<V, K>>) {
        let Some(Fetch { host, readers, is_copy }) = self.fetching.remove(&wanted) else { return };
        let result = wanted.result;
        if is_copy {
            effects.push(Effect::Report(FromWorker::Memory(MemoryNews::NotStored(result, error.clone()))));
        }
        for (run, _) in readers {
            match &error {
                None => self.give_back(run, Some(host), effects),
                Some(error) if self.withdraw(run, effects) => {
                    let outcome = Err(error.context(format!("cannot get input {}", result.task)));
                    effects.push(Effect::Report(FromWorker::Finished { run, outcome, timing: Timing::default() }));
                }
                Some(_) => {}
            }
        }
    }
}
