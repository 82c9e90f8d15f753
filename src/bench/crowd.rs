//! The scheduler's real state machine, with simulated workers and no sockets.

use std::collections::VecDeque;
use std::time::Duration;

use callsheet::{Error, Result};
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{Function, PeerId, Run, Runtime, job_id};
use callsheet_protocol::measurements::{Report, Timing};
use callsheet_protocol::messages::{
    FromScheduler, FromWorker, Join, Kind, Product, Role, Submission, ToScheduler, ToWorker, WorkerSpec,
};
use callsheet_scheduler::machine::{Effect, Event, Machine, TICK};
use uuid::Uuid;

use super::{Figures, check, repeat, timed};

const TASKS: u64 = 200_000;
const TASK_TIME: Duration = Duration::from_millis(100);
const TICKS_PER_BEAT: u32 = 20;

#[derive(Default)]
struct Crowd {
    machine: Machine,
    now: Duration,
    effects: Vec<Effect>,
    /// By when they end.
    running: VecDeque<(Duration, PeerId, Run)>,
}

pub fn cost_per_task(figures: &mut Figures) -> Result<()> {
    let [many, few] = repeat(|| Ok([microseconds_per_task(10_000)?, microseconds_per_task(10)?]))?;
    figures.set_against("simulated_10000_workers_us", many, "simulated_10_workers_us", few);
    Ok(())
}

/// Each worker has one thread, and sends all that a busy one does: results, a report each tick, and heartbeats.
fn microseconds_per_task(count: u32) -> Result<f64> {
    let function = Function { runtime: Runtime::Rust, program: "bench".into(), name: "work".into() };
    let spec = WorkerSpec {
        name: None,
        address: ([127, 0, 0, 1], 0).into(),
        pid: 0,
        threads: 1,
        memory_limit: u64::MAX,
        resources: Vec::new(),
        functions: vec![function.clone()],
        platform: Default::default(),
        python: None,
        packages: Vec::new(),
    };
    let mut crowd = Crowd::default();
    let mut join = |uuid, role| crowd.machine.join(Duration::ZERO, Join::new(uuid, role)).map(|admitted| admitted.id);
    let workers =
        (0..count).map(|_| join(Uuid::new_v4(), Role::Worker(spec.clone().into()))).collect::<Result<Vec<_>>>()?;
    let job = Uuid::new_v4();
    let client = join(job, Role::Client)?;
    let (code, options) = Default::default();
    let kind = Kind { job: job_id(job), functions: vec![function], program: None, code, options };
    crowd.turn(Event::Received(client, ToScheduler::Define(1, kind.into())));
    let (seconds, ()) = timed(|| {
        for counter in 1..=TASKS {
            let (inputs, holds, body) = Default::default();
            let submit = ToScheduler::Submit(Submission {
                counter,
                kind: 1,
                priority: 0,
                key: None,
                inputs,
                parts: Vec::new(),
                holds,
                body,
                origin: None,
            });
            crowd.machine.handle(crowd.now, Event::Received(client, submit), &mut crowd.effects);
        }
        for tick in 1.. {
            crowd.turn(Event::Tick);
            if crowd.running.is_empty() {
                break;
            }
            crowd.run_until(TICK * tick, workers.len());
            if tick % TICKS_PER_BEAT == 0 {
                workers.iter().chain([&client]).for_each(|peer| crowd.turn(Event::Received(*peer, ToScheduler::Beat)));
                crowd.turn(Event::Beat { is_synced: true });
            }
        }
        Ok::<_, Error>(())
    })?;
    check(crowd.machine.status().tasks.done == TASKS, "the simulated job").map(|()| seconds * 1e6 / TASKS as f64)
}

impl Crowd {
    fn turn(&mut self, event: Event) {
        self.machine.handle(self.now, event, &mut self.effects);
        self.machine.handle(self.now, Event::BatchEnded, &mut self.effects);
        for effect in self.effects.drain(..) {
            if let Effect::Send(worker, FromScheduler::Worker(ToWorker::Assign(assignment))) = effect {
                self.running.push_back((self.now + TASK_TIME, worker, assignment.run));
            }
        }
    }

    fn run_until(&mut self, end: Duration, workers: usize) {
        self.now = end;
        while let Some((_, worker, run)) = self.running.pop_front_if(|(due, ..)| *due <= end) {
            let inline = Some(Payload::message_pack(vec![0]));
            let (outcome, timing) = (
                Ok(Product { size: 1, inline, holds: Vec::new() }),
                Timing { duration: TASK_TIME, ..Timing::default() },
            );
            self.turn(Event::Received(worker, ToScheduler::Worker(FromWorker::Finished { run, outcome, timing })));
        }
        for index in 0..self.running.len().min(workers) {
            let (_, worker, run) = self.running[index];
            let report = Report { running: vec![(run, 0, end.as_secs_f64())], ..Report::default() };
            self.turn(Event::Received(worker, ToScheduler::Worker(FromWorker::Report(report.into()))));
        }
    }
}
