//! Feeds the machine and carries out its effects.
//!
//! The machine sits behind a lock instead of on a thread of its own. So the thread that reads a task runs it, reports
//! it and takes the next one, and no other thread has to be woken.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use callsheet_client::host::{Activity, Fetched, TaskEntry, Value, execute, find_actor, find_task};
use callsheet_protocol::ids::{Host, Ref, Run, Runtime};
use callsheet_protocol::measurements::{Timing, Waits};
use callsheet_protocol::messages::{Assignment, Kind, Product, ToScheduler};
use callsheet_protocol::net::pool;
use callsheet_protocol::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::children::Flavour;
use crate::lanes::{Lanes, Seat};
use crate::machine::{Effect, Event, Machine, Start};
use crate::station::Station;
use crate::worker::Worker;

/// An executor is handed this much work at once, which hides the cost of waking it.
const BATCH_TIME: Duration = Duration::from_millis(2);
const BATCH_TASKS_MAX: usize = 512;

/// A kind of task, with the way to run it.
pub(crate) struct Code {
    pub number: u64,
    pub spec: Kind,
    /// `None` for code that runs on the worker's own threads.
    flavour: Option<Flavour>,
    functions: Result<Vec<&'static TaskEntry>>,
    /// How long the latest such task took in an executor.
    nanoseconds: AtomicU64,
}

pub(crate) struct Started {
    pub start: Start<Value, Code>,
    pub activity: Arc<Activity>,
    pub began: Instant,
}

pub(crate) struct Tasks {
    worker: Weak<Worker>,
    station: Arc<Station>,
    state: Mutex<State>,
}

struct State {
    machine: Machine<Value, Code>,
    kinds: FxHashMap<u64, Arc<Code>>,
    /// Tasks that are running or with an executor. Only those that hold a slot have a seat.
    begun: FxHashMap<Run, (Arc<Activity>, Option<Seat>)>,
    lanes: Lanes,
    effects: Vec<Effect<Value, Code>>,
}

/// The executor that such a task or actor needs, if any.
pub(crate) fn flavour_for(kind: &Kind) -> Option<Flavour> {
    if kind.functions.iter().any(|function| function.runtime == Runtime::Python) {
        return Some(Flavour::Python);
    }
    let is_linked = kind.functions.iter().all(|function| find_task(function).is_ok() || find_actor(function).is_ok());
    match is_linked {
        true => (kind.options.isolated || kind.options.time_limit.is_some()).then_some(Flavour::Own),
        false => kind.program.clone().map(Flavour::Sent),
    }
}

impl Tasks {
    pub fn new(worker: Weak<Worker>, station: &Arc<Station>, threads: u32) -> Arc<Self> {
        let (kinds, begun, lanes, effects) = Default::default();
        let state = Mutex::new(State { machine: Machine::new(threads), kinds, begun, lanes, effects });
        Arc::new(Self { worker, station: Arc::clone(station), state })
    }

    pub fn define(&self, number: u64, spec: Kind) {
        let (flavour, functions) = (flavour_for(&spec), spec.functions.iter().map(find_task).collect());
        self.state
            .lock()
            .kinds
            .insert(number, Arc::new(Code { number, spec, flavour, functions, nanoseconds: u64::MAX.into() }));
    }

    pub fn forget(&self, number: u64) {
        self.state.lock().kinds.remove(&number);
    }

    pub fn stored(&self, result: Run) -> Option<Value> {
        self.state.lock().machine.stored(result)
    }

    /// Each running task's lane and start.
    pub fn running(&self) -> Vec<(Run, u32, f64)> {
        let state = self.state.lock();
        let seated = state.begun.iter().filter_map(|(run, (_, seat))| Some((*run, (*seat)?)));
        seated.map(|(run, seat)| (run, seat.lane, self.station.transfers.scheduler_time(seat.since))).collect()
    }

    pub fn assign(self: &Arc<Self>, assignment: Assignment) {
        let code = self.state.lock().kinds.get(&assignment.kind).cloned();
        match code.map(|code| (code.spec.job, code)) {
            Some((job, code)) => self.handle(Event::Assigned(assignment, code, job)),
            None => self
                .station
                .session
                .close(&Error::new(ErrorKind::Invalid, "the scheduler sent a task of an undefined kind")),
        }
    }

    /// For a thread that has other things to do than run tasks.
    pub fn handle(self: &Arc<Self>, event: Event<Value, Code>) {
        self.step(false, |_| event).into_iter().for_each(|task| self.spawn(task));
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
        let run = task.start.run;
        task.start.kind.nanoseconds.store(duration.as_nanos() as u64, Ordering::Relaxed);
        let following = self.step(next.is_none(), |state| {
            let timing = self.unseat(state, run, next, duration, waits);
            next.inspect(|next| state.machine.pass_slot(run, *next));
            Event::Finished(run, outcome, timing)
        });
        following.into_iter().for_each(|task| self.spawn(task));
    }

    /// Takes back tasks that an executor has not run.
    pub fn requeue(self: &Arc<Self>, tasks: VecDeque<Started>) {
        for Started { start, activity, .. } in tasks {
            let following = self.step(false, |state| {
                state
                    .begun
                    .remove(&start.run)
                    .and_then(|(_, seat)| seat)
                    .inspect(|seat| state.lanes.leave(*seat, Instant::now()));
                Event::Requeue { start, is_aborted: activity.is_cancelled() }
            });
            following.into_iter().for_each(|task| self.spawn(task));
        }
    }

    fn spawn(self: &Arc<Self>, task: Started) {
        let this = Arc::clone(self);
        pool::spawn(move || {
            let mut next = Some(task);
            while let Some(task) = next {
                next = match task.start.kind.flavour.clone() {
                    None => this.run_here(task),
                    Some(flavour) => this.hand_over(task, &flavour),
                };
            }
        });
    }

    /// Runs one task, and returns the next for this thread.
    fn run_here(self: &Arc<Self>, Started { start, activity, began }: Started) -> Option<Started> {
        let Start { run, kind, body, inputs, .. } = start;
        let outcome = activity.run(move || {
            let value = execute(kind.functions.as_ref().map_err(Clone::clone)?, &body, &inputs, &self.station.session)?;
            Ok((value.describe()?, value))
        });
        let (duration, waits, calls) = (began.elapsed(), activity.finish_waiting(), activity.unconfirmed_calls());
        if calls.is_empty() {
            return self
                .step(true, |state| Event::Finished(run, outcome, self.unseat(state, run, None, duration, waits)));
        }
        let mut timing = Timing::default();
        let next = self.step(true, |state| {
            timing = self.unseat(state, run, None, duration, waits);
            Event::Returned(run)
        });
        let this = Arc::clone(self);
        calls.confirm(move || this.handle(Event::Finished(run, outcome, timing)));
        next
    }

    /// Gives the task to an executor, with as many of the next ones as that will finish in a moment.
    fn hand_over(self: &Arc<Self>, first: Started, flavour: &Flavour) -> Option<Started> {
        let worker = self.worker.upgrade()?;
        let mut budget = BATCH_TIME.as_nanos() as u64;
        let mut fits = |code: &Code| {
            budget = budget.saturating_sub(code.nanoseconds.load(Ordering::Relaxed));
            budget > 0 && code.flavour.as_ref() == Some(flavour)
        };
        let is_short = fits(&first.start.kind);
        let mut batch = vec![first];
        let mut state = self.state.lock();
        while is_short
            && batch.len() < BATCH_TASKS_MAX
            && let Some(start) = state.machine.line_up(&mut fits)
        {
            batch.push(self.begin(&mut state, start, None, batch[0].began));
        }
        drop(state);
        if let Err((mut batch, error)) = worker.children.run(flavour, batch) {
            self.requeue(batch.split_off(1).into());
            self.finish_handed(batch.pop()?, Err(error), Duration::ZERO, Waits::default(), None);
        }
        None
    }

    fn begin(&self, state: &mut State, start: Start<Value, Code>, seat: Option<Seat>, began: Instant) -> Started {
        let activity = Activity::new(&self.station.session, start.kind.spec.job, Ref::Task(start.run.task));
        state.begun.insert(start.run, (Arc::clone(&activity), seat));
        Started { start, activity, began }
    }

    /// Frees a task's lane, or passes it to `heir`, and says where its time went.
    fn unseat(&self, state: &mut State, run: Run, heir: Option<Run>, duration: Duration, waits: Waits) -> Timing {
        let seat = state.begun.remove(&run).and_then(|(_, seat)| seat);
        let Some(seat) = seat else {
            return Timing {
                start: self.station.transfers.scheduler_time(Instant::now()),
                duration,
                waits,
                ..Timing::default()
            };
        };
        let end = seat.since + duration;
        match heir.and_then(|heir| state.begun.get_mut(&heir)) {
            Some((_, inherited)) => *inherited = Some(Seat { since: end, fetching: Duration::ZERO, ..seat }),
            None => state.lanes.leave(seat, end),
        }
        Timing {
            start: self.station.transfers.scheduler_time(seat.since),
            duration,
            lane: seat.lane,
            fetching: seat.fetching,
            waits,
        }
    }

    /// Handles the event that `make` gives under the lock. Returns one of the tasks that can start, and hands the
    /// others to the pool. If a slot was freed and stays so, nothing more will be said soon, and the link is flushed.
    fn step(
        self: &Arc<Self>,
        frees_a_slot: bool,
        make: impl FnOnce(&mut State) -> Event<Value, Code>,
    ) -> Option<Started> {
        let control = self.station.session.control();
        let (mut started, mut reported) = (SmallVec::<[Started; 1]>::new(), false);
        let mut unlocked_work = SmallVec::<[Effect<Value, Code>; 1]>::new();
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
                    self.station.pulse.nudge();
                }
                Effect::Cancel(run) => {
                    let reason = Error::new(ErrorKind::Cancelled, "this task was cancelled");
                    state.begun.get(&run).inspect(|(activity, _)| activity.cancel(reason));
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
        for effect in unlocked_work {
            if let Effect::Fetch(host, result, size) = effect {
                self.fetch(host, result, size);
            }
        }
        let mut started = started.into_iter();
        let first = started.next();
        started.for_each(|task| self.spawn(task));
        first
    }

    fn fetch(self: &Arc<Self>, host: Host, result: Run, size: u64) {
        let this = Arc::clone(self);
        self.station.session.fetch(host, result, size, move |fetched| {
            this.handle(match fetched {
                Fetched::Value(payload) => Event::Arrived(result, payload.into()),
                Fetched::Unserialisable(error) => Event::FetchFailed(result, Some(error)),
                Fetched::Unavailable(why) => {
                    tracing::debug!("cannot fetch {} from {}: {why}", result.task, host.address);
                    Event::FetchFailed(result, None)
                }
            });
        });
    }
}
