//! Gives the worker work, and checks that each piece is reported once.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use callsheet_protocol::buffer::Buffer;
use callsheet_protocol::ids::{ActorId, Function, PeerId, Run, Runtime, actor_id, job_id};
use callsheet_protocol::messages::{
    Assignment, FromWorker, Kind, Location, MemoryNews, Origin, StartActor, Stop, TaskOptions,
};
use callsheet_worker::GPU_RESOURCE;
use callsheet_worker::executor_pool::machine::Flavour;
use callsheet_worker::machine::Event;
use rand::Rng;
use rand::rngs::SmallRng;
use uuid::Uuid;

use super::World;
use super::driver::nothing;

/// More than are lent at once, and fewer than can be.
const WAITS_MAX: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behaviour {
    Returns,
    UsesGpu,
    Leaks,
    /// For a task that it submits.
    Waits,
    Crashes,
    /// Until it is cancelled, which it may or may not notice.
    Hangs,
    /// It has a time limit, and may run past that.
    Dawdles,
    /// It takes more than the worker's memory.
    Hoards,
    /// Its result stays in its executor.
    Confines,
}

pub struct Code {
    pub number: u64,
    pub spec: Kind,
    pub flavour: Flavour,
    pub behaviour: Behaviour,
}

pub struct Task {
    pub code: Arc<Code>,
    pub is_cancelled: Rc<Cell<bool>>,
    /// Rises whenever it is handed to the pool or taken back, so that a stale copy is known.
    pub handing: u8,
    pub is_reported: bool,
    /// A confined result that it reads.
    pub input: Option<Run>,
}

#[derive(Default)]
pub struct Actor {
    has_started: bool,
    /// It was stopped, or has been reported as failed or dead.
    is_over: bool,
}

pub struct Scheduler {
    /// The first returns.
    codes: Vec<Arc<Code>>,
    pub tasks: BTreeMap<Run, Task>,
    pub actors: BTreeMap<ActorId, Actor>,
    tickets: u8,
    unanswered: BTreeSet<u64>,
    /// The body of the broadcast that every Python executor must have run.
    pub plugin: Option<Buffer>,
    /// The confined results that have been reported, and neither freed nor lost.
    pub confined: BTreeSet<Run>,
    waits: usize,
}

impl Actor {
    pub fn is_living(&self) -> bool {
        self.has_started && !self.is_over
    }
}

impl Scheduler {
    /// Each seed has only some behaviours, so that they do not always mask each other.
    pub fn new(dice: &mut SmallRng) -> Self {
        use Behaviour::*;
        let mut behaviours = vec![Returns];
        behaviours.extend(
            [UsesGpu, Leaks, Waits, Crashes, Hangs, Dawdles, Hoards, Confines].iter().filter(|_| dice.random()),
        );
        let code = |(number, behaviour): (u64, Behaviour)| {
            let options = TaskOptions {
                time_limit: (behaviour == Dawdles).then(|| Duration::from_millis(dice.random_range(1..100))),
                resources: (behaviour == UsesGpu).then(|| (GPU_RESOURCE.to_owned(), 1000)).into_iter().collect(),
                ..TaskOptions::default()
            };
            let function =
                Function { runtime: Runtime::Python, program: String::new(), name: format!("{behaviour:?}") };
            let job = job_id(Uuid::nil());
            let spec = Kind { job, functions: vec![function], program: None, code: Buffer::default(), options };
            let flavour = if dice.random_ratio(1, 5) { Flavour::Own } else { Flavour::Python };
            Arc::new(Code { number, spec, flavour, behaviour })
        };
        let (tasks, actors, tickets, unanswered, plugin, confined, waits) = Default::default();
        Self {
            codes: (0..).zip(behaviours).map(code).collect(),
            tasks,
            actors,
            tickets,
            unanswered,
            plugin,
            confined,
            waits,
        }
    }

    pub fn is_answered(&self) -> bool {
        self.tasks.values().all(|task| task.is_reported)
            && self.actors.values().all(|actor| actor.has_started || actor.is_over)
            && self.unanswered.is_empty()
    }
}

impl World {
    pub fn give_orders(&mut self) {
        let code = self.pick(self.scheduler.codes.clone()).expect("one returns");
        match self.dice.random_range(0..100) {
            0..8 => _ = self.submit(code),
            8..10 => (0..self.dice.random_range(2..8)).for_each(|_| _ = self.submit(Arc::clone(&code))),
            10..14 => {
                let unreported = self.scheduler.tasks.iter().filter(|(_, task)| !task.is_reported);
                if let Some(run) = self.pick(unreported.map(|(run, _)| *run).take(8).collect()) {
                    self.abort(run);
                }
            }
            14..16 => {
                let actor = actor_id(Uuid::from_u128(self.scheduler.actors.len() as u128));
                self.scheduler.actors.insert(actor, Actor::default());
                let (spec, origin) = (self.scheduler.codes[0].spec.clone(), Origin::New(Vec::new()));
                let start =
                    StartActor { actor, epoch: 0, name: None, spec, origin, is_retry: false, fatal_calls: Vec::new() };
                self.step(|pool| pool.start_actor(code.flavour.clone(), Box::new(start)));
            }
            16 => {
                if let Some(actor) = self.pick(self.scheduler.actors.keys().copied().collect()) {
                    self.stop_actor(actor, Stop::Moved);
                }
            }
            17 => {
                self.scheduler.tickets += 1;
                let (ticket, body) = (self.scheduler.tickets.into(), Buffer::from(vec![self.scheduler.tickets]));
                self.scheduler.unanswered.insert(ticket);
                self.scheduler.plugin = Some(body.clone());
                self.step(|pool| pool.broadcast(Flavour::Python, ticket, &body, Some("plugin".into())));
            }
            18 if self.scheduler.tasks.values().all(|task| task.is_reported || task.code.number != code.number) => {
                self.step(|pool| pool.forget_kind(code.number));
            }
            19 => {
                if let Some(result) = self.pick(self.scheduler.confined.iter().copied().collect()) {
                    self.free(result);
                }
            }
            _ => {}
        }
    }

    pub fn free(&mut self, result: Run) {
        self.scheduler.confined.remove(&result);
        let readers = self.scheduler.tasks.iter().filter(|(_, task)| task.input == Some(result) && !task.is_reported);
        readers.map(|(run, _)| *run).collect::<Vec<_>>().into_iter().for_each(|run| self.abort(run));
        self.step(|pool| pool.free_confined(result));
    }

    fn submit(&mut self, code: Arc<Code>) -> Run {
        let run = Run { task: PeerId(1).task(self.scheduler.tasks.len() as u64), attempt: 1 };
        self.trace(format_args!("{} {:?}", run.task, code.behaviour));
        let input = self.pick(self.scheduler.confined.iter().copied().collect()).filter(|_| self.chance(40));
        let task = Task { code: Arc::clone(&code), is_cancelled: Rc::default(), handing: 0, is_reported: false, input };
        self.scheduler.tasks.insert(run, task);
        let (kind, job, (priority, rank, body, origin)) = (code.number, code.spec.job, Default::default());
        let inputs = input.map(|_| Location::Inline(nothing())).into_iter().collect();
        self.handle(Event::Assigned(
            Assignment { run, kind, priority, rank, threads: 1, inputs, parts: Vec::new(), body, origin },
            code,
            job,
        ));
        run
    }

    /// The task that `parent` is to wait for, if any. It mostly waits for another in its turn.
    pub fn submit_nested(&mut self, parent: Run) -> Option<Run> {
        self.scheduler.waits += 1;
        let code = if self.chance(85) { &self.scheduler.tasks[&parent].code } else { &self.scheduler.codes[0] };
        let code = Arc::clone(code);
        (self.scheduler.waits <= WAITS_MAX).then(|| self.submit(code))
    }

    pub fn abort(&mut self, run: Run) {
        self.trace(format_args!("{} is cancelled", run.task));
        self.scheduler.tasks[&run].is_cancelled.set(true);
        self.handle(Event::Abort(run));
    }

    pub fn stop_actor(&mut self, id: ActorId, stop: Stop) {
        let actor = self.scheduler.actors.get_mut(&id).expect("it was started");
        let was_over = std::mem::replace(&mut actor.is_over, true);
        assert!(self.step(|pool| pool.stop_actor(id, &stop)) || was_over, "the pool has lost actor {id}");
    }

    pub fn on_report(&mut self, report: &FromWorker) {
        self.trace(format_args!("the worker reports {report:?}"));
        std::mem::discriminant(report).hash(&mut self.history);
        let Scheduler { tasks, actors, unanswered, confined, .. } = &mut self.scheduler;
        match report {
            FromWorker::Finished { run, .. } | FromWorker::Crashed { run, .. } | FromWorker::Returned { run, .. } => {
                run.hash(&mut self.history);
                let task = tasks.get_mut(run).expect("it was assigned");
                assert!(!std::mem::replace(&mut task.is_reported, true), "{} is reported twice", run.task);
                let is_returned = matches!(report, FromWorker::Returned { .. });
                assert!(!is_returned || task.is_cancelled.get() || task.input.is_some(), "{} is given back", run.task);
                if task.code.behaviour == Behaviour::Confines
                    && matches!(report, FromWorker::Finished { outcome: Ok(_), .. })
                {
                    confined.insert(*run);
                }
            }
            FromWorker::Memory(MemoryNews::Damaged(result)) => _ = confined.remove(result),
            FromWorker::ActorStarted { actor: id, outcome, .. } => {
                let actor = actors.get_mut(id).expect("it was started");
                assert!(!actor.has_started && !actor.is_over, "actor {id} starts again");
                (actor.has_started, actor.is_over) = (true, outcome.is_err());
            }
            FromWorker::ActorDied { actor: id, .. } => {
                let actor = actors.get_mut(id).expect("it was started");
                assert!(!std::mem::replace(&mut actor.is_over, true), "actor {id} dies again");
            }
            FromWorker::Answer { ticket, .. } => assert!(unanswered.remove(ticket), "{ticket} is answered twice"),
            _ => {}
        }
    }
}
