//! Joins the pool to the task machine as the worker does, and checks each decision against what the executors have done.

use std::cell::Cell;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use callsheet_os::shared_word::SharedWord;
use callsheet_os::usage::Footprint;
use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::ids::{JobId, Ref, Run};
use callsheet_protocol::measurements::Timing;
use callsheet_protocol::messages::{HandedTask, Kind, Product, Started};
use callsheet_protocol::{Error, ErrorKind};
use callsheet_transport::gauge::Gauge;
use callsheet_worker::executor_pool::machine::{Effect, ExecutorId, Pool, Task};
use callsheet_worker::machine::{Effect as TaskEffect, Event, Start};
use rand::Rng;

use super::process::{Frame, LEAK_BYTES, Process};
use super::scheduler::{Behaviour, Code};
use super::{MEMORY, World};

pub struct Handle {
    id: ExecutorId,
    pub gauge: Gauge,
}

impl AsRef<Gauge> for Handle {
    fn as_ref(&self) -> &Gauge {
        &self.gauge
    }
}

pub struct Handed(Start<Payload, Code>, Rc<Cell<bool>>);

impl Task for Handed {
    fn run(&self) -> Run {
        self.0.run
    }

    fn kind(&self) -> &Kind {
        &self.0.kind.spec
    }

    fn is_cancelled(&self) -> bool {
        self.1.get()
    }
}

/// What a thread does outside the locks.
pub enum Job {
    Effect(Effect<Handed, Handle>),
    HandOver(Start<Payload, Code>),
    Finish { run: Run, heir: Option<Run>, is_result_lost: bool },
}

impl World {
    pub fn step<R>(&mut self, event: impl FnOnce(&mut Pool<Handed, Handle>) -> R) -> R {
        let (result, effects) = self.pool.step(self.now, event);
        for effect in effects {
            match effect {
                Effect::Send(handle, message) => {
                    self.processes.entry(handle.id).and_modify(|process| process.inbox.push_back(message));
                }
                Effect::Report(report) => self.on_report(&report),
                Effect::Spawn(id, ..) | Effect::Retire(id) => {
                    self.newest[0] = self.newest[0].max(Some(id));
                    self.threads.push(([Job::Effect(effect)].into(), None));
                }
                Effect::Requeue(ref tasks) => {
                    for run in tasks.iter().map(Handed::run) {
                        assert!(self.processes.values().all(|it| it.running() != Some(run)), "{run:?} is running");
                        self.note_handing(run);
                    }
                    self.jobs.push_back(Job::Effect(effect));
                }
                _ => self.jobs.push_back(Job::Effect(effect)),
            }
        }
        result
    }

    pub fn handle(&mut self, event: Event<Payload, Code>) {
        let mut effects = Vec::new();
        self.machine.handle(event, &mut effects);
        for effect in effects {
            match effect {
                TaskEffect::Report(report) => self.on_report(&report),
                TaskEffect::Start(start) => {
                    let busy = self.processes.values().filter_map(Process::running).count() as u32;
                    assert!(busy < self.slots + self.machine.inventory().lent, "{:?} has no free slot", start.run);
                    self.threads.push(([Job::HandOver(start)].into(), None));
                }
                TaskEffect::Cancel(_) | TaskEffect::Fetch(..) | TaskEffect::Discard(_) => {}
            }
        }
    }

    pub fn carry_out(&mut self, job: Job) {
        let effect = match job {
            Job::Effect(effect) => effect,
            Job::HandOver(first) => return self.hand_over(first),
            Job::Finish { run, heir, is_result_lost } => {
                if let Some(heir) = heir {
                    self.machine.pass_slot(run, heir);
                }
                let product = Product { size: 0, inline: Some(nothing()), holds: Vec::new() };
                let outcome = if is_result_lost { Err(Error::other("it is lost")) } else { Ok((product, nothing())) };
                return self.handle(Event::Finished(run, outcome, Timing::default()));
            }
        };
        match effect {
            Effect::Spawn(id, ..) if self.chance(self.fault_percent * 3) => {
                self.step(|pool| pool.on_spawn_failed(id, Error::other("no more processes")))
            }
            Effect::Spawn(id, flavour, devices, _) => {
                let handle = Arc::new(Handle { id, gauge: Gauge(SharedWord::create().expect("memory is free")) });
                self.processes.insert(id, Process::new(Arc::clone(&handle), flavour, devices.len()));
                self.step(|pool| pool.on_spawned(id, handle));
            }
            Effect::Kill(handle) => self.crash(handle.id),
            Effect::Measure(handle, job, function) => self.check_for_leak(handle.id, job, function),
            Effect::Retire(id) => self.step(|pool| pool.dismiss(id)),
            Effect::Requeue(tasks) => {
                for Handed(start, is_cancelled) in tasks {
                    self.handle(Event::Requeue { start, is_aborted: is_cancelled.get() });
                }
            }
            Effect::GiveBack(tasks) => {
                tasks.into_iter().for_each(|Handed(start, _)| self.handle(Event::Requeue { start, is_aborted: true }))
            }
            Effect::Lost(result) => self.handle(Event::Damaged(result)),
            Effect::Fail(task, error) => self.handle(Event::Crashed(task.run(), error, Timing::default())),
            Effect::Wait(waits) => self.counted_waits += if waits { 1 } else { -1 },
            Effect::Lend(change) => self.handle(Event::Lend(change)),
            Effect::Warn(warning) => self.trace(format_args!("{warning}")),
            Effect::Send(..) | Effect::Report(_) => unreachable!("messages are queued under the lock"),
        }
    }

    fn hand_over(&mut self, first: Start<Payload, Code>) {
        let (lead, length) = (Arc::clone(&first.kind), self.dice.random_range(1..8));
        let uses_gpu = |code: &Code| code.behaviour == Behaviour::UsesGpu;
        let input = self.scheduler.tasks[&first.run].input;
        let fits = |code: &Code, inputs: &[_]| {
            code.flavour == lead.flavour && uses_gpu(code) == uses_gpu(&lead) && input.is_none() && inputs.is_empty()
        };
        let lined_up = std::iter::from_fn(|| self.machine.line_up(fits));
        let starts: Vec<_> = [first].into_iter().chain(lined_up).take(length).collect();
        let prepare = |start: Start<Payload, Code>| {
            let (run, body) = (start.run, Buffer::from(vec![self.note_handing(start.run)]));
            let handed = HandedTask { run, origin: None, kind: start.kind.number, body, inputs: Vec::new() };
            (Handed(start, Rc::clone(&self.scheduler.tasks[&run].is_cancelled)), handed)
        };
        let (tasks, handed) = starts.into_iter().map(prepare).unzip();
        self.step(|pool| match input {
            Some(input) => pool.run_beside(&[input], &lead.flavour, tasks, handed),
            None => pool.run(&lead.flavour, tasks, handed),
        });
    }

    fn note_handing(&mut self, run: Run) -> u8 {
        let task = self.scheduler.tasks.get_mut(&run).expect("it was assigned");
        task.handing = task.handing.wrapping_add(1);
        task.handing
    }

    /// Takes an executor's next frame, or else the end of its link.
    pub fn read(&mut self, id: ExecutorId) {
        let process = self.process(id);
        let (is_dead, bytes) = (process.is_dead(), process.bytes);
        let Some(frame) = process.outbox.pop_front() else {
            return if is_dead {
                self.reap(id)
            };
        };
        self.trace(format_args!("{id:?} says {frame:?}"));
        match frame {
            Frame::Ready => self.step(|pool| pool.on_ready(id, bytes)),
            Frame::Finished(run) => {
                assert_eq!(self.pool.writers(id)[0].map(|it| it.0), Some(Ref::Task(run.task)), "output goes astray");
                self.process(id).last_reported = Some(run);
                let is_result_lost = is_dead && self.chance(30);
                let is_requeued = is_result_lost && self.process(id).last_claimed != Some(run);
                let is_confined = self.process(id).confined.contains(&run) && !is_result_lost;
                let finished = self.step(|pool| {
                    let finished = pool.on_finished(id, is_result_lost);
                    if is_confined {
                        pool.add_confined(id, run);
                    }
                    finished
                });
                assert_eq!(finished.as_ref().map(|(task, _)| task.run()), (!is_requeued).then_some(run));
                self.jobs.extend(finished.map(|(_, heir)| Job::Finish { run, heir, is_result_lost }));
            }
            Frame::Lend(is_lent) => {
                _ = if is_lent { self.waiting.insert(id) } else { self.waiting.remove(&id) };
                self.step(|pool| pool.on_lend(id, is_lent.into()));
            }
            Frame::Unfit => self.step(|pool| pool.on_unfit(id, &Error::other("a plugin has failed"))),
            Frame::ActorStarted => {
                self.pool.starting_actors().iter().for_each(|handle| self.measure(handle.id));
                self.step(|pool| pool.on_actor_started(id, Ok(Started::default())));
            }
            Frame::BroadcastDone(ticket) => {
                // What it has by now counts as the broadcast's.
                let process = self.process(id);
                let bytes = process.bytes;
                process.at_rest = None;
                self.step(|pool| pool.on_broadcast_done(id, ticket, Ok(nothing()), bytes));
            }
        }
    }

    /// The task that was running is blamed, for a reason that applies to it. So may the first be, if none has run.
    fn reap(&mut self, id: ExecutorId) {
        let Process { last_claimed, last_reported, .. } = self.processes.remove(&id).expect("it has died");
        self.waiting.remove(&id);
        self.step(|pool| pool.on_exited(id, ExitStatus::from_raw(9), None, ""));
        let blamed = self.jobs.iter().find_map(|job| match job {
            Job::Effect(Effect::Fail(task, error)) => Some((task, error)),
            _ => None,
        });
        if last_claimed.is_some() {
            let running = last_claimed.filter(|_| last_claimed != last_reported);
            assert_eq!(blamed.map(|(task, _)| task.run()), running, "the wrong task is blamed for {id:?}");
        }
        if let Some((task, error)) = blamed {
            let applies = match error.kind() {
                ErrorKind::Cancelled => task.is_cancelled() || Some(id) <= self.newest[1],
                ErrorKind::TimedOut => task.kind().options.time_limit.is_some(),
                _ => true,
            };
            assert!(applies, "{} fails for another task's sake: {error}", task.run().task);
        }
    }

    pub fn measure(&mut self, id: ExecutorId) {
        let footprint = Footprint { private_bytes: self.process(id).bytes, processor_time: Duration::ZERO };
        self.step(|pool| pool.on_footprint(id, footprint));
    }

    fn check_for_leak(&mut self, id: ExecutorId, job: JobId, function: String) {
        let process = self.process(id);
        let (bytes, has_leaked) = (process.bytes, process.has_leaked());
        let before = process.at_rest.replace((function.clone(), bytes)).filter(|(before, _)| *before == function);
        let before = before.filter(|_| !process.has_confined);
        process.must_retire |= bytes > MEMORY / 2 && before.is_some_and(|(_, before)| bytes >= before + LEAK_BYTES);
        let threads = self.threads.len();
        self.step(|pool| pool.check_for_leak(id, job, &function, bytes));
        assert!(has_leaked || self.threads.len() == threads, "{id:?} is retired without a leak");
    }
}

pub fn nothing() -> Payload {
    Payload::message_pack(Buffer::default())
}
