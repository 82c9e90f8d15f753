//! Feeds the machine and carries out its effects.
//!
//! The machine sits behind a lock instead of on a thread of its own. So the thread that reads a task runs it, reports
//! it and takes the next one, and no other thread has to be woken.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{Ref, Run, Runtime};
use callsheet_protocol::measurements::{Timing, Waits};
use callsheet_protocol::messages::{
    Assignment, FromWorker, HandedTask, Inventory, Kind, Product, Selection, ToScheduler,
};
use callsheet_protocol::spans::Spans;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::{Activity, TaskEntry, Value, execute, find_actor, find_task};
use callsheet_transport::net::pool;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::executor_pool::machine::{Flavour, Task, gpus, share_a_batch};
use crate::intake::Intake;
use crate::lanes::{Lanes, Seat};
use crate::locks::{Mutex, rank};
use crate::machine::{Effect, Event, Machine, Start};
use crate::node::Node;
use crate::profiler::Label;
use crate::store::{Handle, Lease, Origin, Pin, Store, Stored, Unavailable};
use crate::worker::Worker;

/// An executor is handed this much work at once, which hides the cost of waking it.
const BATCH_TIME: Duration = Duration::from_millis(2);
const BATCH_TASKS_MAX: usize = 512;
/// The inputs of a batch take at most one part in this many of the memory limit.
const BATCH_INPUTS_DIVISOR: u64 = 32;

/// A kind of task, with the way to run it.
pub(crate) struct Code {
    pub number: u64,
    pub spec: Kind,
    /// Only for code that runs on the worker's own threads.
    label: Option<Label>,
    /// `None` for code that runs on the worker's own threads.
    flavour: Option<Flavour>,
    functions: Result<Vec<&'static TaskEntry>>,
    /// How long the latest such task took in an executor.
    nanoseconds: AtomicU64,
    /// The size of the latest result that was stored.
    result_bytes: AtomicU64,
}

pub(crate) struct Started {
    pub start: Start<Stored, Code>,
    activity: Arc<Activity>,
    pub began: Instant,
    /// Its inputs, once they are in memory.
    lease: Option<Lease>,
    /// Keeps open the inputs that its executor is to map.
    segments: Vec<Payload>,
}

impl Task for Started {
    fn run(&self) -> Run {
        self.start.run
    }

    fn kind(&self) -> &Kind {
        &self.start.kind.spec
    }

    fn is_cancelled(&self) -> bool {
        self.activity.is_cancelled()
    }
}

impl Started {
    /// Puts large inputs where an executor can map them, which is a copy the first time.
    fn prepare_handing(&mut self) -> Result<HandedTask> {
        let share = |input: &Value| {
            let payload = input.shareable()?;
            let portable = payload.portable();
            self.segments.extend(portable.is_named().then_some(payload));
            Ok(portable)
        };
        let inputs = self.lease.iter().flat_map(|lease| &lease.values).map(share).collect::<Result<_>>()?;
        let Start { run, origin, ref kind, ref body, .. } = self.start;
        Ok(HandedTask { run, origin, kind: kind.number, body: body.clone(), inputs })
    }
}

pub(crate) struct Tasks {
    worker: Weak<Worker>,
    pub node: Arc<Node>,
    pub store: Arc<Store>,
    pub intake: Mutex<Intake, { rank::LEAF }>,
    state: Mutex<State, { rank::TASKS }>,
}

struct State {
    machine: Machine<Stored, Code>,
    kinds: FxHashMap<u64, Arc<Code>>,
    /// Tasks that are running or with an executor. Only those that hold a slot have a seat.
    begun: FxHashMap<Run, (Arc<Activity>, Option<Seat>)>,
    lanes: Lanes,
    effects: Vec<Effect<Stored, Code>>,
}

/// The executor that such a task or actor needs, if any.
pub(crate) fn flavour_for(kind: &Kind, has_gpus: bool) -> Option<Flavour> {
    if kind.functions.iter().any(|function| function.runtime == Runtime::Python) {
        return Some(Flavour::python(kind.options.as_distributed));
    }
    let is_linked = kind.functions.iter().all(|function| find_task(function).is_ok() || find_actor(function).is_ok());
    let needs_own_gpus = has_gpus && gpus::need_of(kind) > 0;
    match is_linked {
        true => (kind.options.needs_executor() || needs_own_gpus).then_some(Flavour::Own),
        false => kind.program.clone().map(Flavour::Sent),
    }
}

impl Code {
    fn spans(&self, run: Run) -> Spans {
        Spans::new(self.spec.job, Ref::Task(run.task), || self.spec.name())
    }
}

impl Tasks {
    pub fn new(worker: Weak<Worker>, node: &Arc<Node>, store: Arc<Store>, threads: u32) -> Arc<Self> {
        let (kinds, begun, lanes, effects) = Default::default();
        let state = Mutex::new(State { machine: Machine::new(threads), kinds, begun, lanes, effects });
        Arc::new(Self { worker, node: Arc::clone(node), store, intake: Mutex::default(), state })
    }

    pub fn define(&self, number: u64, spec: Kind) {
        let has_gpus = self.worker.upgrade().is_some_and(|worker| worker.executors.has_gpus());
        let (flavour, functions) = (flavour_for(&spec, has_gpus), spec.functions.iter().map(find_task).collect());
        let label = flavour.is_none().then(|| Label::new(&spec, None));
        let (nanoseconds, result_bytes) = (u64::MAX.into(), 0.into());
        let code = Code { number, spec, label, flavour, functions, nanoseconds, result_bytes };
        self.state.lock().kinds.insert(number, Arc::new(code));
    }

    pub fn forget(&self, number: u64) {
        self.state.lock().kinds.remove(&number);
    }

    pub fn stored(&self, wanted: impl Into<Selection>) -> Option<Stored> {
        self.state.lock().machine.stored(wanted.into())
    }

    pub fn awaits(&self, result: Run) -> bool {
        self.state.lock().machine.awaits(result)
    }

    /// Gives up a result that cannot be read back, unless a sound copy has taken its place.
    pub fn discard_damaged(self: &Arc<Self>, damaged: &Arc<Handle>) {
        let stored = self.stored(damaged.result);
        if stored.as_ref().and_then(Stored::handle).is_some_and(|handle| Arc::ptr_eq(handle, damaged)) {
            self.handle(Event::Damaged(damaged.result));
        }
    }

    /// Completes it and sends it under the lock, so that it falls between the reports before and after.
    pub fn report_inventory(&self, others: Inventory) {
        let state = self.state.lock();
        let (kinds, actors, backups) = (state.kinds.keys().copied().collect(), others.actors, others.backups);
        let inventory = Inventory { kinds, actors, backups, ..state.machine.inventory() };
        self.node.session.control().enqueue(&ToScheduler::Worker(FromWorker::Inventory(Box::new(inventory))));
    }

    /// Each running task's lane and start.
    pub fn running(&self) -> Vec<(Run, u32, f64)> {
        let state = self.state.lock();
        let seated = state.begun.iter().filter_map(|(run, (_, seat))| Some((*run, (*seat)?)));
        seated.map(|(run, seat)| (run, seat.lane, self.node.transfers.scheduler_time(seat.since))).collect()
    }

    pub fn assign(self: &Arc<Self>, assignment: Assignment) {
        let code = self.state.lock().kinds.get(&assignment.kind).cloned();
        match code.map(|code| (code.spec.job, code)) {
            Some((job, code)) => self.handle(Event::Assigned(assignment, code, job)),
            None => self
                .node
                .session
                .close(&Error::new(ErrorKind::Invalid, "the scheduler sent a task of an undefined kind")),
        }
    }

    /// For a thread that has other things to do than run tasks.
    pub fn handle(self: &Arc<Self>, event: Event<Stored, Code>) {
        if let Some(task) = self.step(false, |_| event) {
            self.spawn(task);
        }
    }

    /// An executor has finished a task. If it goes on to `next`, that inherits the slot.
    pub fn finish_handed(
        self: &Arc<Self>,
        task: Started,
        outcome: Result<(Product, Value)>,
        duration: Duration,
        waits: Waits,
        next: Option<Run>,
    ) {
        let Started { start: Start { run, kind, .. }, lease, .. } = task;
        drop(lease);
        kind.nanoseconds.store(duration.as_nanos() as u64, Ordering::Relaxed);
        let (outcome, _pin) = self.keep(run, &kind, outcome);
        self.end_handed(run, duration, waits, next, |timing| Event::Finished(run, outcome, timing));
    }

    /// Like [`Self::finish_handed`], where the fault is the executor's and not an error that the task has returned.
    pub fn fail_handed(self: &Arc<Self>, task: Started, error: Error, duration: Duration, next: Option<Run>) {
        let (run, waits) = (task.start.run, Waits::default());
        if error.kind() != ErrorKind::Crashed {
            return self.finish_handed(task, Err(error), duration, waits, next);
        }
        task.start.kind.nanoseconds.store(u64::MAX, Ordering::Relaxed);
        drop(task);
        self.end_handed(run, duration, waits, next, |timing| Event::Crashed(run, error, timing));
    }

    fn end_handed(
        self: &Arc<Self>,
        run: Run,
        duration: Duration,
        waits: Waits,
        next: Option<Run>,
        event: impl FnOnce(Timing) -> Event<Stored, Code>,
    ) {
        let following = self.step(next.is_none(), |state| {
            let timing = self.unseat(state, run, next, duration, waits);
            if let Some(next) = next {
                state.machine.pass_slot(run, next);
            }
            event(timing)
        });
        if let Some(task) = following {
            self.spawn(task);
        }
    }

    /// Takes back tasks that an executor has not run.
    pub fn requeue(self: &Arc<Self>, tasks: VecDeque<Started>) {
        self.take_all_back(tasks, false);
    }

    /// With `is_final` they go back to the scheduler.
    pub fn take_all_back(self: &Arc<Self>, tasks: VecDeque<Started>, is_final: bool) {
        for Started { start, activity, .. } in tasks {
            let is_aborted = is_final || activity.is_cancelled();
            let following = self.step(false, |state| Self::take_back(state, start, is_aborted));
            if let Some(task) = following {
                self.spawn(task);
            }
        }
    }

    fn take_back(state: &mut State, start: Start<Stored, Code>, is_aborted: bool) -> Event<Stored, Code> {
        let seat = state.begun.remove(&start.run).and_then(|(_, seat)| seat);
        if let Some(seat) = seat {
            state.lanes.leave(seat, Instant::now());
        }
        Event::Requeue { start, is_aborted }
    }

    fn spawn(self: &Arc<Self>, task: Started) {
        let this = Arc::clone(self);
        pool::spawn(move || {
            let mut next = Some(task);
            while let Some(mut task) = next {
                next = match (this.provide(&mut task), task.start.kind.flavour.clone()) {
                    (Err(why), _) => this.turn_away(task, why),
                    (Ok(()), None) => this.run_here(task),
                    (Ok(()), Some(flavour)) => this.hand_over(task, &flavour),
                };
            }
        });
    }

    /// Waits for room, and brings the task's inputs into memory. Its own time begins after that.
    fn provide(&self, task: &mut Started) -> Result<(), Unavailable> {
        let Started { start: Start { run, kind, inputs, .. }, activity, began, .. } = task;
        let lease = self.store.lease(inputs, kind.result_bytes.load(Ordering::Relaxed), || !activity.is_cancelled())?;
        if !lease.waited.is_zero() {
            self.store.note_wait(kind.spec.job, lease.waited);
            *began = Instant::now();
            if let Some((_, Some(seat))) = self.state.lock().begun.get_mut(run) {
                (seat.since, seat.spilling) = (*began, lease.waited);
            }
        }
        task.lease = Some(lease);
        Ok(())
    }

    /// A task with a damaged input goes back to the scheduler, which has that input computed again.
    fn turn_away(self: &Arc<Self>, task: Started, why: Unavailable) -> Option<Started> {
        let run = task.start.run;
        match why {
            Unavailable::Damaged(input) => {
                self.discard_damaged(&input);
                self.step(true, |state| Self::take_back(state, task.start, true))
            }
            Unavailable::Refused(error) => self.step(true, |state| {
                Event::Finished(run, Err(error), self.unseat(state, run, None, Duration::ZERO, Waits::default()))
            }),
        }
    }

    /// Puts a large result in the store. The pin keeps the futures inside it alive until it has been reported.
    fn keep(&self, run: Run, kind: &Code, made: Result<(Product, Value)>) -> (Result<(Product, Stored)>, Option<Pin>) {
        match made {
            Err(error) => (Err(error), None),
            Ok((product, value)) if product.inline.is_some() => (Ok((product, Stored::Small(value))), None),
            Ok((product, value)) => {
                kind.result_bytes.store(product.size, Ordering::Relaxed);
                let kept = self.store.keep(run, value, product.size, Origin::New);
                kept.map_or_else(|error| (Err(error), None), |(stored, pin)| (Ok((product, stored)), Some(pin)))
            }
        }
    }

    /// Runs one task, and returns the next for this thread.
    fn run_here(self: &Arc<Self>, Started { start, activity, began, lease, .. }: Started) -> Option<Started> {
        let Start { run, ref kind, body, inputs, .. } = start;
        if let Some(label) = &kind.label {
            label.set(true);
        }
        let outcome = activity.run(move || {
            let (_inputs, values) = (inputs, lease.as_ref().map_or(&[][..], |lease| &lease.values));
            let functions = kind.functions.as_ref().map_err(Clone::clone)?;
            let value = kind.spans(run).in_scope(|| execute(functions, &body, values, &self.node.session))?;
            let product = value.describe()?;
            if !product.holds.is_empty() {
                self.node.session.hand_over(&product.holds)?;
            }
            Ok((product, value))
        });
        if let Some(label) = &kind.label {
            label.set(false);
        }
        let (duration, waits, calls) = (began.elapsed(), activity.finish_waiting(), activity.unconfirmed_calls());
        let (outcome, pin) = self.keep(run, kind, outcome);
        let are_deferred = calls.are_deferred();
        if calls.is_empty() || are_deferred {
            // Such calls wait for other tasks, and only a slot that is lent is one that the scheduler fills.
            let outcome = if are_deferred { activity.run(|| calls.wait()) } else { calls.wait() }.and(outcome);
            return self
                .step(true, |state| Event::Finished(run, outcome, self.unseat(state, run, None, duration, waits)));
        }
        let mut timing = Timing::default();
        let next = self.step(true, |state| {
            timing = self.unseat(state, run, None, duration, waits);
            Event::Returned(run)
        });
        let this = Arc::clone(self);
        calls.confirm(move |confirmed| {
            this.handle(Event::Finished(run, confirmed.and(outcome), timing));
            drop(pin);
        });
        next
    }

    /// Gives the task to an executor, with as many of the next ones as that will finish in a moment.
    fn hand_over(self: &Arc<Self>, first: Started, flavour: &Flavour) -> Option<Started> {
        let worker = self.worker.upgrade()?;
        let (mut budget, mut room) = (BATCH_TIME.as_nanos() as u64, self.store.limit() / BATCH_INPUTS_DIVISOR);
        let leader = Arc::clone(&first.start.kind);
        let mut fits = |code: &Code, inputs: &[Option<Stored>]| {
            budget = budget.saturating_sub(code.nanoseconds.load(Ordering::Relaxed));
            let input_bytes: u64 = inputs.iter().flatten().map(Stored::size).sum();
            room = room.saturating_sub(input_bytes + code.result_bytes.load(Ordering::Relaxed));
            let is_alike = code.flavour.as_ref() == Some(flavour) && share_a_batch(&code.spec, &leader.spec);
            budget > 0 && room > 0 && is_alike && inputs.iter().flatten().all(|input| input.confined().is_none())
        };
        let confined: Vec<_> = first.start.inputs.iter().filter_map(Stored::confined).collect();
        let is_short = confined.is_empty() && fits(&first.start.kind, &[]);
        let mut batch = vec![first];
        let mut state = self.state.lock();
        while is_short
            && batch.len() < BATCH_TASKS_MAX
            && let Some(start) = state.machine.line_up(&mut fits)
        {
            batch.push(self.begin(&mut state, start, None, batch[0].began));
        }
        drop(state);
        let mut lined_up = batch[1..].iter_mut();
        let unprovided = lined_up.position(|task| {
            task.lease = self.store.lease(&task.start.inputs, 0, || false).ok();
            task.lease.is_none()
        });
        if let Some(index) = unprovided {
            self.requeue(batch.split_off(index + 1).into());
        }
        match batch.iter_mut().map(Started::prepare_handing).collect::<Result<Vec<_>>>() {
            Ok(handed) if confined.is_empty() => worker.executors.step(|pool| pool.run(flavour, batch, handed)),
            Ok(handed) => worker.executors.step(|pool| pool.run_beside(&confined, flavour, batch, handed)),
            Err(error) => {
                self.requeue(batch.split_off(1).into());
                self.fail_handed(batch.pop()?, error, Duration::ZERO, None);
            }
        }
        None
    }

    fn begin(&self, state: &mut State, start: Start<Stored, Code>, seat: Option<Seat>, began: Instant) -> Started {
        start.kind.spans(start.run).in_scope(|| tracing::debug!(attempt = start.run.attempt, "is starting"));
        let activity = Activity::of_task(&self.node.session, &start.kind.spec, start.run, start.origin);
        state.begun.insert(start.run, (Arc::clone(&activity), seat));
        Started { start, activity, began, lease: None, segments: Vec::new() }
    }

    /// Frees a task's lane, or passes it to `heir`, and says where its time went.
    fn unseat(&self, state: &mut State, run: Run, heir: Option<Run>, duration: Duration, waits: Waits) -> Timing {
        let seat = state.begun.remove(&run).and_then(|(_, seat)| seat);
        let Some(seat) = seat else {
            return Timing {
                start: self.node.transfers.scheduler_time(Instant::now()),
                duration,
                waits,
                ..Timing::default()
            };
        };
        let end = seat.since + duration;
        match heir.and_then(|heir| state.begun.get_mut(&heir)) {
            Some((_, inherited)) => {
                *inherited = Some(Seat { since: end, fetching: Duration::ZERO, spilling: Duration::ZERO, ..seat })
            }
            None => state.lanes.leave(seat, end),
        }
        Timing {
            start: self.node.transfers.scheduler_time(seat.since),
            duration,
            lane: seat.lane,
            fetching: seat.fetching,
            spilling: seat.spilling,
            waits,
        }
    }

    /// Handles the event that `make` gives under the lock. Returns one of the tasks that can start, and hands the
    /// others to the pool. If a slot was freed and stays so, nothing more will be said soon, and the link is flushed.
    fn step(
        self: &Arc<Self>,
        frees_a_slot: bool,
        make: impl FnOnce(&mut State) -> Event<Stored, Code>,
    ) -> Option<Started> {
        let control = self.node.session.control();
        let (mut started, mut reported) = (SmallVec::<[Started; 1]>::new(), false);
        let mut unlocked_work = SmallVec::<[Effect<Stored, Code>; 1]>::new();
        let mut state = self.state.lock();
        let (event, mut effects) = (make(&mut state), std::mem::take(&mut state.effects));
        let has_fetched = matches!(event, Event::Arrived(..));
        state.machine.handle(event, &mut effects);
        for effect in effects.drain(..) {
            match effect {
                Effect::Report(message) => {
                    control.enqueue(&ToScheduler::Worker(message));
                    reported = true;
                }
                Effect::Start(start) => {
                    let seat = state.lanes.enter(has_fetched);
                    started.push(self.begin(&mut state, start, Some(seat), seat.since));
                    self.node.report_trigger.nudge();
                }
                Effect::Cancel(run) => {
                    let reason = Error::new(ErrorKind::Cancelled, "this task was cancelled");
                    if let Some((activity, _)) = state.begun.get(&run) {
                        activity.cancel(reason);
                    }
                }
                Effect::Fetch(..) | Effect::Discard(_) => unlocked_work.push(effect),
            }
        }
        state.effects = effects;
        let is_fetching = state.machine.is_fetching();
        state.lanes.note_fetching(is_fetching);
        drop(state);
        match (reported, frees_a_slot && started.is_empty()) {
            (true, true) => control.flush(),
            (true, false) => control.release(),
            (false, _) => {}
        }
        let mut fetches = Vec::new();
        for effect in unlocked_work {
            if let Effect::Fetch(host, wanted, size) = effect {
                fetches.push((host, wanted, size));
            }
        }
        if !fetches.is_empty() {
            self.fetch(fetches);
        }
        let mut started = started.into_iter();
        let first = started.next();
        started.for_each(|task| self.spawn(task));
        first
    }
}
