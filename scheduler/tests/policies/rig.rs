//! A scheduler whose peers are played by the test.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use callsheet_protocol::buffer::{INLINE_BYTES_MAX, Payload};
use callsheet_protocol::ids::{ActorId, Function, JobId, PeerId, Ref, Run, Runtime, TaskId, actor_id, job_id};
use callsheet_protocol::measurements::Timing;
use callsheet_protocol::messages::{
    FromScheduler, FromWorker, Join, Kind, Location, Origin, Part, Product, Query, Role, Spawn, Submission, ToClient,
    ToScheduler, ToWorker, WorkerSpec,
};
use callsheet_protocol::views::Inspection;
use callsheet_scheduler::machine::{Effect, Event, Machine, TICK};
use serde::de::DeserializeOwned;
use uuid::Uuid;

pub const MB: u64 = 1_000_000;

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn function(name: &str) -> Function {
    Function { runtime: Runtime::Rust, program: "test".to_owned(), name: name.to_owned() }
}

pub fn gpu() -> Vec<(String, u64)> {
    vec![("GPU".to_owned(), 1000)]
}

pub fn job_of(client: PeerId) -> JobId {
    job_id(Uuid::from_u128(client.0.into()))
}

pub fn product(size: u64) -> Product {
    let inline = (size <= INLINE_BYTES_MAX as u64).then(|| Payload::message_pack(Vec::new()));
    Product { size, inline, holds: Vec::new() }
}

/// A client and one of its kinds.
#[derive(Clone, Copy)]
pub struct Source(pub PeerId, pub u32);

#[derive(Default)]
pub struct Rig {
    pub machine: Machine,
    /// Runs that have not been answered, oldest first.
    pub runs: VecDeque<(PeerId, Run)>,
    /// The reader, the result and the holder of each input that was not where its task went.
    pub fetches: VecDeque<(PeerId, Run, PeerId)>,
    pub told: Vec<ToClient>,
    pub disconnected: Vec<(PeerId, String)>,
    pub companion_starts: Vec<u64>,
    pub now: Duration,
    pub peers: u32,
    pub counter: u64,
    present: Vec<PeerId>,
}

impl Rig {
    pub fn client(&mut self) -> PeerId {
        self.join(Role::Client)
    }

    /// It has one thread.
    pub fn worker(&mut self) -> PeerId {
        self.worker_with(|_| ())
    }

    pub fn worker_with(&mut self, change: impl FnOnce(&mut WorkerSpec)) -> PeerId {
        let mut spec = WorkerSpec::simulated(vec![function("f")]);
        change(&mut spec);
        self.join(Role::Worker(Box::new(spec)))
    }

    pub fn join(&mut self, role: Role) -> PeerId {
        self.peers += 1;
        let id = self.machine.join(self.now, Join::new(Uuid::from_u128(self.peers.into()), role)).unwrap().id;
        self.present.push(id);
        self.dispatch();
        id
    }

    pub fn kind(&mut self, client: PeerId) -> Source {
        self.kind_with(client, |_| ())
    }

    pub fn kind_with(&mut self, client: PeerId, change: impl FnOnce(&mut Kind)) -> Source {
        let (job, functions) = (job_of(client), vec![function("f")]);
        let mut kind = Kind { job, functions, program: None, code: Default::default(), options: Default::default() };
        change(&mut kind);
        self.counter += 1;
        self.send(client, ToScheduler::Define(self.counter as u32, Box::new(kind)));
        Source(client, self.counter as u32)
    }

    /// Has one task run, so that the scheduler knows what to expect of the kind.
    pub fn teach(&mut self, source: Source, duration: Duration, size: u64) {
        let task = self.submit(source, &[]);
        self.dispatch();
        self.finish(task, duration, size);
        self.release(task);
    }

    pub fn submit(&mut self, source: Source, inputs: &[TaskId]) -> TaskId {
        self.submit_at(source, 0, inputs)
    }

    pub fn submit_at(&mut self, source: Source, priority: i64, inputs: &[TaskId]) -> TaskId {
        self.submit_with_parts(source, priority, inputs, Vec::new())
    }

    pub fn submit_with_parts(
        &mut self,
        Source(client, kind): Source,
        priority: i64,
        inputs: &[TaskId],
        parts: Vec<Part>,
    ) -> TaskId {
        self.counter += 1;
        let (counter, inputs, (holds, body)) = (self.counter, inputs.to_vec(), Default::default());
        self.send(
            client,
            ToScheduler::Submit(Submission {
                counter,
                kind,
                priority,
                inputs,
                parts,
                holds,
                body,
                origin: None,
                key: None,
            }),
        );
        client.task(counter)
    }

    pub fn release(&mut self, task: TaskId) {
        self.send(PeerId::of(task), ToScheduler::Release(Ref::Task(task)));
    }

    pub fn worker_of(&self, task: TaskId) -> Option<PeerId> {
        self.runs.iter().find(|(_, run)| run.task == task).map(|(worker, _)| *worker)
    }

    pub fn finish(&mut self, task: TaskId, duration: Duration, size: u64) {
        self.answer(task, duration, Ok(product(size)));
    }

    pub fn answer(&mut self, task: TaskId, duration: Duration, outcome: callsheet_protocol::Result<Product>) {
        self.answer_timed(task, Timing { duration, ..Timing::default() }, outcome);
    }

    fn answer_timed(&mut self, task: TaskId, timing: Timing, outcome: callsheet_protocol::Result<Product>) {
        let index = self.runs.iter().position(|(_, run)| run.task == task).expect("the task has been assigned");
        let (worker, run) = self.runs.remove(index).unwrap();
        self.send(worker, ToScheduler::Worker(FromWorker::Finished { run, outcome, timing }));
        self.dispatch();
    }

    /// Lets time run while each worker runs its tasks in turn. The script's `start` is a pause before the task.
    pub fn play(&mut self, mut script: impl FnMut(TaskId) -> Timing) {
        let mut running = BTreeMap::new();
        self.dispatch();
        loop {
            for (worker, run) in &self.runs {
                running.entry(*worker).or_insert_with(|| {
                    let timing = script(run.task);
                    let start = self.now + Duration::from_secs_f64(timing.start) + timing.fetching;
                    (start + timing.duration, run.task, Timing { start: start.as_secs_f64(), ..timing })
                });
            }
            let Some((&worker, &(end, task, timing))) = running.iter().min_by_key(|(_, (end, ..))| *end) else {
                return;
            };
            running.remove(&worker);
            self.now = end;
            self.answer_timed(task, timing, Ok(product(8)));
        }
    }

    pub fn spawn(&mut self, Source(client, kind): Source) -> ActorId {
        self.counter += 1;
        let actor = actor_id(Uuid::from_u128(self.counter.into()));
        let spawn = Spawn { actor, kind, name: None, holds: Vec::new(), origin: Origin::New(Vec::new()) };
        self.send(client, ToScheduler::Query { request: 0, query: Query::Spawn(Box::new(spawn)) });
        actor
    }

    pub fn inspect<T: DeserializeOwned>(&mut self, inspection: Inspection) -> callsheet_protocol::Result<T> {
        let asker = *self.present.first().expect("somebody is there to ask");
        self.send(asker, ToScheduler::Query { request: 0, query: Query::Inspect(inspection) });
        self.dispatch();
        let Some(ToClient::Answer { outcome, .. }) = self.told.pop() else { panic!("no answer") };
        outcome.map(|answer| rmp_serde::from_slice(&answer.header).unwrap())
    }

    pub fn send(&mut self, peer: PeerId, message: ToScheduler) {
        self.handle(Event::Received(peer, message));
    }

    pub fn remove(&mut self, peer: PeerId) {
        self.runs.retain(|(worker, _)| *worker != peer);
        self.present.retain(|present| *present != peer);
        self.handle(Event::Left(peer));
        self.dispatch();
    }

    pub fn pass(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / TICK.as_millis() {
            self.now += TICK;
            if self.machine.needs_tick() {
                self.handle(Event::Tick);
            }
            self.dispatch();
        }
    }

    /// Lets this many heartbeats pass, in which only these peers are heard.
    pub fn beat(&mut self, count: u32, heard: &[PeerId]) {
        for _ in 0..count {
            heard.iter().for_each(|&peer| self.send(peer, ToScheduler::Beat));
            self.handle(Event::Beat { is_synced: true });
        }
    }

    pub fn dispatch(&mut self) {
        self.handle(Event::BatchEnded);
        while self.machine.has_work_left() {
            self.handle(Event::BatchEnded);
        }
    }

    fn handle(&mut self, event: Event) {
        let mut effects = Vec::new();
        self.machine.handle(self.now, event, &mut effects);
        // The check scans every task, which is too slow for large graphs.
        if self.counter < 50 {
            self.machine.check().unwrap();
        }
        for effect in effects {
            match effect {
                Effect::Send(to, FromScheduler::Worker(ToWorker::Assign(task))) => {
                    self.runs.push_back((to, task.run));
                    self.fetches.extend(task.inputs.iter().filter_map(|input| match input {
                        Location::Stored { result, host, .. } if host.id != to => Some((to, *result, host.id)),
                        _ => None,
                    }));
                }
                Effect::Send(_, FromScheduler::Worker(_)) => {}
                Effect::Send(_, FromScheduler::Client(message)) => self.told.push(message),
                Effect::StartCompanion(start) => self.companion_starts.push(start),
                Effect::Stop => panic!("nobody asked the scheduler to stop"),
                Effect::Disconnect(peer, reason) => self.disconnected.push((peer, reason)),
            }
        }
    }
}
