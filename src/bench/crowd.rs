//! The scheduler's real state machine, with simulated workers and no sockets.
//!
//! The job has two blocks for each worker. It loads them, maps them, joins each with its neighbour and maps them again.
//! Then it shuffles them: each task that splits takes ten blocks, and there are as many outputs as workers.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use callsheet::Result;
use callsheet_protocol::ids::{Function, JobId, PeerId, Ref, Run, Runtime, TaskId, job_id};
use callsheet_protocol::measurements::{Report, Timing};
use callsheet_protocol::messages::{
    Assignment, FromScheduler, FromWorker, Join, Kind, Location, Part, Product, Role, Submission, ToScheduler,
    ToWorker, WorkerSpec,
};
use callsheet_scheduler::machine::{Effect, Event, Machine, TICK};
use uuid::Uuid;

use super::{Figures, check, repeat, timed};

const TASK_TIME: Duration = Duration::from_millis(100);
const TICKS_PER_BEAT: u32 = 20;
const BLOCK_BYTES: u64 = 8_000_000;
const BLOCKS_PER_SPLIT: usize = 10;
const STEPS: [&str; 6] = ["load", "map", "join", "map_again", "split", "gather"];

struct Crowd {
    machine: Machine,
    ticks: u32,
    effects: Vec<Effect>,
    workers: Vec<PeerId>,
    busy: BTreeMap<PeerId, Worker>,
    client: PeerId,
    job: JobId,
    kinds: u32,
    submitted: u64,
    /// The whole inputs of the tasks so far, and how many of them had to be fetched.
    inputs: u64,
    fetches: u64,
}

/// It has one thread, and sends all that a busy one does: results, copies, a report each tick, and heartbeats.
struct Worker {
    /// The first is running.
    runs: VecDeque<Run>,
    ends: Duration,
    /// These arrive by the next tick.
    fetching: Vec<Run>,
}

pub fn cost_per_task(figures: &mut Figures, workers: u32) -> Result<()> {
    let [blocks_us, shuffle_us, local, few_blocks_us, few_shuffle_us] = repeat(|| {
        let ([blocks_us, shuffle_us, local], few) = (job(workers, workers)?, job(10, workers)?);
        Ok([blocks_us, shuffle_us, local, few[0], few[1]])
    })?;
    figures.set_against("simulated_block_task_us", blocks_us, "block_task_on_10_workers_us", few_blocks_us);
    figures.set_against("simulated_shuffle_task_us", shuffle_us, "shuffle_task_on_10_workers_us", few_shuffle_us);
    figures.set("simulated_share_of_local_inputs", local);
    Ok(())
}

/// The microseconds for a task before the shuffle and in it, and the share of the former's inputs that did not move.
fn job(workers: u32, outputs: u32) -> Result<[f64; 3]> {
    let (mut crowd, count) = (Crowd::new(workers)?, 2 * outputs as usize);
    let (blocks_s, blocks) = timed(|| {
        let blocks = crowd.submit(Some("load"), &[], (0..count).map(|_| (vec![], None)));
        let blocks = crowd.submit(Some("map"), &blocks, blocks.iter().map(|&block| (vec![block], None)));
        let pairs = (0..count).map(|index| (vec![blocks[index], blocks[(index + 1) % count]], None));
        let blocks = crowd.submit(Some("join"), &blocks, pairs);
        let blocks = crowd.submit(Some("map_again"), &blocks, blocks.iter().map(|&block| (vec![block], None)));
        crowd.finish(&blocks).map(|()| blocks)
    })?;
    let (block_tasks, local) = (crowd.submitted, 1.0 - crowd.fetches as f64 / crowd.inputs as f64);
    let (shuffle_s, ()) = timed(|| {
        let splits =
            crowd.submit(Some("split"), &blocks, blocks.chunks(BLOCKS_PER_SPLIT).map(|some| (some.into(), None)));
        let group = crowd.submit(None, &splits, [(splits.clone(), None)]);
        let parts = (0..outputs).map(|index| (group.clone(), Some(Part { index, count: outputs })));
        let gathered = crowd.submit(Some("gather"), &group, parts);
        crowd.finish(&gathered)
    })?;
    Ok([blocks_s * 1e6 / block_tasks as f64, shuffle_s * 1e6 / (crowd.submitted - block_tasks) as f64, local])
}

fn function(name: &str) -> Function {
    Function { runtime: Runtime::Rust, program: "bench".into(), name: name.into() }
}

impl Crowd {
    fn new(workers: u32) -> Result<Self> {
        let spec = WorkerSpec::simulated(STEPS.map(function).into());
        let (mut machine, uuid) = (Machine::default(), Uuid::new_v4());
        let mut join = |uuid, role| machine.join(Duration::ZERO, Join::new(uuid, role)).map(|admitted| admitted.id);
        let workers = (0..workers).map(|_| join(Uuid::new_v4(), Role::Worker(spec.clone().into())));
        let (workers, client) = (workers.collect::<Result<_>>()?, join(uuid, Role::Client)?);
        let (ticks, effects, busy, kinds, submitted, inputs, fetches) = Default::default();
        Ok(Self {
            machine,
            ticks,
            effects,
            workers,
            busy,
            client,
            job: job_id(uuid),
            kinds,
            submitted,
            inputs,
            fetches,
        })
    }

    fn now(&self) -> Duration {
        TICK * self.ticks
    }

    /// Submits tasks by their inputs, and lets go of the `earlier` ones. Without a function a task is a group.
    fn submit(
        &mut self,
        name: Option<&str>,
        earlier: &[TaskId],
        tasks: impl IntoIterator<Item = (Vec<TaskId>, Option<Part>)>,
    ) -> Vec<TaskId> {
        let (functions, (code, options)) = (name.map(function).into_iter().collect(), Default::default());
        self.kinds += 1;
        self.send(ToScheduler::Define(
            self.kinds,
            Kind { job: self.job, functions, program: None, code, options }.into(),
        ));
        let mut submitted = Vec::new();
        for (inputs, part) in tasks {
            self.submitted += 1;
            let (counter, kind, parts) = (self.submitted, self.kinds, part.into_iter().collect());
            let (priority, holds, body, origin, key) = Default::default();
            self.send(ToScheduler::Submit(Submission {
                counter,
                kind,
                priority,
                inputs,
                parts,
                holds,
                body,
                origin,
                key,
            }));
            submitted.push(self.client.task(counter));
        }
        earlier.iter().for_each(|&task| self.send(ToScheduler::Release(Ref::Task(task))));
        submitted
    }

    fn send(&mut self, message: ToScheduler) {
        self.machine.handle(self.now(), Event::Received(self.client, message), &mut self.effects);
    }

    /// Lets time pass until no worker is busy. Just these results must then be left.
    fn finish(&mut self, results: &[TaskId]) -> Result<()> {
        self.turn(Event::Tick);
        while !self.busy.is_empty() {
            self.ticks += 1;
            self.busy.keys().copied().collect::<Vec<_>>().into_iter().for_each(|worker| self.work(worker));
            if self.ticks.is_multiple_of(TICKS_PER_BEAT) {
                let peers = [&self.workers[..], &[self.client]].concat();
                peers.into_iter().for_each(|peer| self.turn(Event::Received(peer, ToScheduler::Beat)));
                self.turn(Event::Beat { is_synced: true });
            }
            self.turn(Event::Tick);
        }
        let tasks = self.machine.status().tasks;
        let unfinished = tasks.waiting + tasks.queued + tasks.processing + tasks.failed;
        check((tasks.done, unfinished) == (results.len() as u64, 0), "the simulated job")
    }

    /// One tick of a busy worker.
    fn work(&mut self, id: PeerId) {
        let now = self.now();
        let Some(worker) = self.busy.get_mut(&id) else { return };
        let mut news: Vec<_> = worker.fetching.drain(..).map(FromWorker::Stored).collect();
        if let Some(run) = worker.runs.pop_front_if(|_| worker.ends <= now) {
            let outcome = Ok(Product { size: BLOCK_BYTES, inline: None, holds: Vec::new() });
            news.push(FromWorker::Finished {
                run,
                outcome,
                timing: Timing { duration: TASK_TIME, ..Timing::default() },
            });
            worker.ends = now + TASK_TIME;
        }
        let running = Vec::from_iter(worker.runs.front().map(|&run| (run, 0, (worker.ends - TASK_TIME).as_secs_f64())));
        if running.is_empty() {
            self.busy.remove(&id);
        }
        news.push(FromWorker::Report(Report { running, ..Report::default() }.into()));
        news.into_iter().for_each(|message| self.turn(Event::Received(id, ToScheduler::Worker(message))));
    }

    fn turn(&mut self, event: Event) {
        let (now, mut effects, mut returned) = (self.now(), std::mem::take(&mut self.effects), Vec::new());
        self.machine.handle(now, event, &mut effects);
        self.machine.handle(now, Event::BatchEnded, &mut effects);
        for effect in effects.drain(..) {
            match effect {
                Effect::Send(id, FromScheduler::Worker(ToWorker::Assign(assignment))) => self.assign(id, &assignment),
                Effect::Send(id, FromScheduler::Worker(ToWorker::GiveBack(count))) => {
                    let unstarted = self.busy.get_mut(&id).into_iter().flat_map(|worker| {
                        worker.runs.split_off(worker.runs.len().saturating_sub(count as usize).max(1))
                    });
                    returned.extend(unstarted.map(|run| (id, FromWorker::Returned { run, unreachable: None })));
                }
                _ => {}
            }
        }
        self.effects = effects;
        returned.into_iter().for_each(|(id, message)| self.turn(Event::Received(id, ToScheduler::Worker(message))));
    }

    fn assign(&mut self, id: PeerId, assignment: &Assignment) {
        let idle = Worker { runs: VecDeque::new(), ends: self.now() + TASK_TIME, fetching: Vec::new() };
        let worker = self.busy.entry(id).or_insert(idle);
        worker.runs.push_back(assignment.run);
        for input in &assignment.inputs {
            self.inputs += 1;
            if let Location::Stored { result, host, .. } = input
                && host.id != id
            {
                self.fetches += 1;
                worker.fetching.push(*result);
            }
        }
    }
}
