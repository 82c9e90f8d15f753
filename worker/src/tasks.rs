//! Feeds the machine and carries out its effects.
//!
//! The machine sits behind a lock instead of on a thread of its own. So the thread that reads a task runs it, reports
//! it and takes the next one, and no other thread has to be woken.

use std::sync::Arc;
use std::time::Instant;

use callsheet_client::host::{Activity, Fetched, Session, TaskEntry, Value, execute, find_task};
use callsheet_protocol::ids::{Host, JobId, Ref, Run};
use callsheet_protocol::messages::{Assignment, Kind, ToScheduler};
use callsheet_protocol::net::pool;
use callsheet_protocol::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::machine::{Effect, Event, Machine, Start};

/// A kind of task, with its functions looked up.
pub(crate) struct Code {
    job: JobId,
    functions: Result<Vec<&'static TaskEntry>>,
}

pub(crate) struct Tasks {
    session: Arc<Session>,
    state: Mutex<State>,
}

struct State {
    machine: Machine<Value, Code>,
    kinds: FxHashMap<u64, Arc<Code>>,
    running: FxHashMap<Run, Arc<Activity>>,
    effects: Vec<Effect<Value, Code>>,
}

type Started = (Start<Value, Code>, Arc<Activity>);

impl Tasks {
    pub fn new(session: &Arc<Session>, threads: u32) -> Arc<Self> {
        let (kinds, running, effects) = Default::default();
        let state = Mutex::new(State { machine: Machine::new(threads), kinds, running, effects });
        Arc::new(Self { session: Arc::clone(session), state })
    }

    pub fn define(&self, number: u64, kind: &Kind) {
        let code = Code { job: kind.job, functions: kind.functions.iter().map(find_task).collect() };
        self.state.lock().kinds.insert(number, Arc::new(code));
    }

    pub fn forget(&self, number: u64) {
        self.state.lock().kinds.remove(&number);
    }

    pub fn stored(&self, result: Run) -> Option<Value> {
        self.state.lock().machine.stored(result)
    }

    pub fn assign(self: &Arc<Self>, assignment: Assignment) {
        let code = self.state.lock().kinds.get(&assignment.kind).cloned();
        match code.map(|code| (code.job, code)) {
            Some((job, code)) => self.handle(Event::Assigned(assignment, code, job)),
            None => {
                self.session.close(&Error::new(ErrorKind::Invalid, "the scheduler sent a task of an undefined kind"))
            }
        }
    }

    /// For a thread that has other things to do than run tasks.
    pub fn handle(self: &Arc<Self>, event: Event<Value, Code>) {
        self.step(event, None).into_iter().for_each(|task| self.spawn(task));
    }

    fn spawn(self: &Arc<Self>, task: Started) {
        let this = Arc::clone(self);
        pool::spawn(move || {
            let mut next = Some(task);
            while let Some(task) = next {
                next = this.run(task);
            }
        });
    }

    /// Runs one task, and returns the next for this thread.
    fn run(self: &Arc<Self>, (Start { run, kind, body, inputs }, activity): Started) -> Option<Started> {
        let began = Instant::now();
        let outcome = activity.run(move || {
            let value = execute(kind.functions.as_ref().map_err(Clone::clone)?, &body, &inputs, &self.session)?;
            Ok((value.describe()?, value))
        });
        let finished = Event::Finished(run, outcome, began.elapsed());
        let calls = activity.unconfirmed_calls();
        if calls.is_empty() {
            return self.step(finished, Some(run));
        }
        let this = Arc::clone(self);
        calls.confirm(move || this.handle(finished));
        self.step(Event::Returned(run), Some(run))
    }

    /// Returns one of the tasks that can start, and hands the others to the pool.
    fn step(self: &Arc<Self>, event: Event<Value, Code>, ended: Option<Run>) -> Option<Started> {
        let control = self.session.control();
        let (mut started, mut reported) = (SmallVec::<[Started; 1]>::new(), false);
        let mut unlocked_work = SmallVec::<[Effect<Value, Code>; 1]>::new();
        let mut guard = self.state.lock();
        let state = &mut *guard;
        ended.map(|run| state.running.remove(&run));
        state.machine.handle(event, &mut state.effects);
        for effect in state.effects.drain(..) {
            match effect {
                Effect::Report(message) => {
                    control.enqueue(&ToScheduler::Worker(message));
                    reported = true;
                }
                Effect::Start(start) => {
                    let activity = Activity::new(&self.session, start.kind.job, Ref::Task(start.run.task));
                    state.running.insert(start.run, Arc::clone(&activity));
                    started.push((start, activity));
                }
                Effect::Cancel(run) => {
                    let reason = Error::new(ErrorKind::Cancelled, "this task was cancelled");
                    state.running.get(&run).inspect(|activity| activity.cancel(reason));
                }
                Effect::Fetch(..) | Effect::Discard(_) => unlocked_work.push(effect),
            }
        }
        drop(guard);
        match (reported, ended.is_some() && started.is_empty()) {
            (_, true) => control.flush(),
            (true, false) => control.release(),
            (false, false) => {}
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
        self.session.fetch(host, result, size, move |fetched| {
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
