//! Workers: their joining and leaving, the results that they hold, and what they report of their runs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use callsheet_protocol::ids::{ActorId, Function, PeerId, Run, Runtime};
use callsheet_protocol::measurements::Timing;
use callsheet_protocol::messages::{FromWorker, Kind, MemoryState, Product, Resources, ToWorker, WorkerSpec};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::graph::State;
use super::history::entries::Ending;
use super::history::workers::Watch;
use super::placement::{Booking, Lanes, Siblings, Window};
use super::{Machine, TaskKey};
use crate::journal::record::Record;

/// No task is believed to have run for longer, which keeps sums of durations from overflowing.
const DURATION_MAX: Duration = Duration::from_secs(365 * 24 * 3600);

pub(super) struct Worker {
    pub name: String,
    /// Its functions are sorted.
    pub spec: WorkerSpec,
    /// What it has been sent and has not answered, aborted runs included.
    pub runs: BTreeMap<Run, Booking>,
    /// Aborted runs from before a restart. Until they are answered, they may hold any of its resources.
    pub strays: BTreeSet<Run>,
    pub window: Window,
    /// Ready tasks whose inputs it holds.
    pub queue: Lanes,
    pub siblings: Siblings,
    pub memory: MemoryState,
    pub free_resources: BTreeMap<String, u64>,
    /// What a waiting actor needs. It is kept from others as it comes free.
    pub claimed: Resources,
    pub results: BTreeSet<TaskKey>,
    pub uploads: BTreeSet<TaskKey>,
    pub actors: BTreeSet<ActorId>,
    /// The actors whose backups it holds, or is about to.
    pub backups: BTreeSet<ActorId>,
    pub retirement: Option<super::retiring::Retirement>,
    /// The scheduler's programs that it can run, and whether it has been sent each.
    pub programs: BTreeMap<String, bool>,
    pub stored_bytes: u64,
    pub peak_stored_bytes: u64,
    pub arriving_bytes: u64,
    pub executed: u64,
    /// Incoming and outgoing.
    pub transferred_bytes: (u64, u64),
    pub watch: Watch,
}

#[derive(Default)]
pub(super) struct Directory {
    pub by_name: BTreeMap<String, PeerId>,
    pub threads: u64,
    /// Code that some worker has had, and so that one may have again.
    pub functions_seen: BTreeSet<Function>,
    pub pythons_seen: BTreeSet<String>,
    /// Queries that wait for a number of workers: that number, the peer and its request.
    pub awaited: BTreeSet<(u32, PeerId, u64)>,
}

impl Directory {
    pub fn forget_peer(&mut self, peer: PeerId) {
        self.awaited.retain(|(_, waiting, _)| *waiting != peer);
    }
}

impl Worker {
    pub fn has(&self, function: &Function) -> bool {
        match function.runtime {
            Runtime::Rust => self.spec.functions.binary_search(function).is_ok(),
            Runtime::Python => self.spec.python.as_ref() == Some(&function.program),
        }
    }

    /// Whether it can run the kind's code without being sent a program.
    pub fn links(&self, kind: &Kind) -> bool {
        kind.functions.iter().all(|function| self.has(function))
    }

    pub fn has_code(&self, kind: &Kind) -> bool {
        self.links(kind) || kind.program.as_ref().is_some_and(|hash| self.programs.contains_key(hash))
    }

    pub fn capacity(&self, resource: &str) -> u64 {
        self.spec.resources.iter().find(|(name, _)| name == resource).map_or(0, |(_, amount)| *amount)
    }

    pub fn can_ever_run(&self, kind: &Kind) -> bool {
        (kind.options.workers.is_empty() || kind.options.workers.contains(&self.name))
            && self.has_code(kind)
            && kind.options.resources.iter().all(|(name, amount)| self.capacity(name) >= *amount)
    }

    pub fn affords(&self, needs: &Resources) -> bool {
        needs.iter().all(|(name, amount)| {
            let claimed = self.claimed.iter().find(|(claimed, _)| claimed == name).map_or(0, |(_, amount)| *amount);
            self.strays.is_empty()
                && self.free_resources.get(name).is_some_and(|free| free.saturating_sub(claimed) >= *amount)
        })
    }

    pub fn reserve(&mut self, needs: &Resources) {
        self.adjust(needs, u64::saturating_sub);
    }

    pub fn restore(&mut self, needs: &Resources) {
        self.adjust(needs, u64::saturating_add);
    }

    fn adjust(&mut self, needs: &Resources, change: fn(u64, u64) -> u64) {
        for (name, amount) in needs {
            self.free_resources.get_mut(name).into_iter().for_each(|free| *free = change(*free, *amount));
        }
    }

    pub fn is_full(&self) -> bool {
        self.fullness() > 0
    }

    /// 0 with room in memory, 1 with room on disk, and 2 with neither.
    pub fn fullness(&self) -> u8 {
        if self.memory.trouble.is_some() { 2 } else { u8::from(self.stored_bytes >= self.spec.memory_limit) }
    }

    pub fn may_spill(&self) -> bool {
        self.stored_bytes > self.spec.memory_limit / 2 || self.memory.spilled_bytes > 0
    }
}

impl Machine {
    /// Returns the worker's name.
    pub(super) fn add_worker(&mut self, id: PeerId, mut spec: WorkerSpec) -> Result<String> {
        let mut unused = (u64::from(id.0)..).map(|number| format!("worker-{number}"));
        let name = spec.name.clone().or_else(|| unused.find(|name| !self.directory.by_name.contains_key(name)));
        let name = name.unwrap_or_default();
        if let Some(&namesake) = self.directory.by_name.get(&name) {
            if self.out.unsquared.contains(&namesake) || !self.is_responsive(namesake) {
                self.peer(namesake).presence.is_replaced = true;
                return Err(Error::new(
                    ErrorKind::Connection,
                    format!("an earlier `{name}` has yet to come back or be given up"),
                ));
            }
            let message = format!("a worker named `{name}` has already joined; give this one another --name");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        spec.threads = spec.threads.max(1);
        spec.functions.sort();
        tracing::info!(name, address = %spec.address, threads = spec.threads, "a worker has joined");
        self.directory.by_name.insert(name.clone(), id);
        self.directory.threads += u64::from(spec.threads);
        self.history.jobs.set_threads(self.directory.threads, self.now.as_secs_f64());
        self.directory.functions_seen.extend(spec.functions.iter().cloned());
        self.directory.pythons_seen.extend(spec.python.clone());
        self.reports.remember_worker(id, &name);
        let worker = Worker {
            name: name.clone(),
            runs: BTreeMap::new(),
            strays: BTreeSet::new(),
            window: Window::new(spec.threads),
            queue: Lanes::default(),
            siblings: Siblings::default(),
            memory: MemoryState::default(),
            free_resources: spec.resources.iter().cloned().collect(),
            claimed: Resources::new(),
            results: BTreeSet::new(),
            uploads: BTreeSet::new(),
            actors: BTreeSet::new(),
            backups: BTreeSet::new(),
            retirement: None,
            programs: BTreeMap::new(),
            stored_bytes: 0,
            peak_stored_bytes: 0,
            arriving_bytes: 0,
            executed: 0,
            transferred_bytes: (0, 0),
            watch: Watch::new(&name, self.seconds()),
            spec,
        };
        self.workers.insert(id, worker);
        self.actors.by_load.insert((0, id));
        self.offer_programs(id);
        self.touch(id);
        Ok(name)
    }

    /// For when a worker has joined, or has come back.
    pub(super) fn on_worker_available(&mut self) {
        self.ask_for_programs();
        self.replicas.on_worker_joined();
        self.place_waiting_actors();
        self.improve_backups();
        self.answer_awaited_workers();
    }

    pub(super) fn worker_named(&self, name: &str) -> Result<PeerId> {
        let unknown = || format!("no worker is named `{name}`; `callsheet status` lists them");
        self.directory.by_name.get(name).copied().ok_or_else(|| Error::new(ErrorKind::NotFound, unknown()))
    }

    pub(super) fn answer_awaited_workers(&mut self) {
        let joined = self.workers.len().saturating_sub(self.out.unsquared.len()) as u32;
        while let Some(&(_, peer, request)) = self.directory.awaited.first().filter(|(count, ..)| *count <= joined) {
            self.directory.awaited.pop_first();
            self.answer(peer, request, Ok(()));
        }
    }

    pub(super) fn remove_worker(&mut self, id: PeerId) {
        let Some(mut worker) = self.workers.remove(&id) else { return };
        self.out.unsquared.remove(&id);
        self.report_departure(id, &worker);
        self.directory.by_name.remove(&worker.name);
        self.relax_kinds();
        self.directory.threads -= u64::from(worker.spec.threads);
        self.history.jobs.set_threads(self.directory.threads, self.now.as_secs_f64());
        worker.watch.lanes.close(&mut self.history.spans);
        self.placement.forget_worker(id, &worker.window);
        self.actors.by_load.remove(&(worker.actors.len(), id));
        // First every record stops naming the worker; only then is it safe to decide anything.
        self.forget_backups_on(id, &worker.backups);
        let queued: Vec<_> = worker.queue.tasks().collect();
        queued.iter().for_each(|&key| drop(self.set_state(key, State::Deferred)));
        worker.results.iter().for_each(|&key| self.lose_copy(key, id));
        self.fail_copies_to(id);
        for key in queued {
            if matches!(self.tasks[key].state, State::Deferred) {
                self.evaluate(key);
            }
        }
        for (run, booking) in &worker.runs {
            if self.is_current(booking.task, *run) {
                self.enter(booking.task, Ending::Lost, Some(id), None);
                match worker.retirement {
                    Some(_) => self.evaluate(booking.task),
                    None => self.on_died_under(booking.task, &worker.name),
                }
            }
            self.release_kind(booking.kind);
        }
        self.excuse_from_questions(id, &worker.name);
        worker.uploads.iter().for_each(|&key| self.on_upload_failed(key));
        let how = format!("with its worker, {}", worker.name);
        worker.actors.iter().for_each(|&actor| self.recover_actor(actor, &how, true));
        worker.backups.iter().for_each(|&actor| self.replace_backup(actor, &worker.name));
    }

    pub(super) fn on_worker_message(&mut self, worker: PeerId, message: FromWorker) {
        match message {
            FromWorker::Finished { run, outcome, timing } => self.on_finished(worker, run, outcome, timing, false),
            FromWorker::Crashed { run, error, timing } => self.on_finished(worker, run, Err(error), timing, true),
            FromWorker::FirstUse { job, last_missed_chore } => self.warn_of_missed_run(worker, job, last_missed_chore),
            FromWorker::Returned { run, unreachable } => {
                match (self.unbook(worker, run, Duration::ZERO), unreachable) {
                    (Some(key), Some(host)) => self.on_input_unreachable(key, worker, host),
                    (Some(key), None) => self.evaluate(key),
                    (None, _) => {}
                }
            }
            FromWorker::Stored(result) => {
                self.on_stored(worker, result);
                self.settle_copy(result, worker, true);
            }
            FromWorker::Memory(news) => self.on_memory_news(worker, news),
            FromWorker::Lent(count) => {
                self.worker(worker).window.lent = count;
                self.touch(worker);
            }
            FromWorker::ActorStarted { actor, epoch, outcome } => self.on_actor_started(worker, actor, epoch, outcome),
            FromWorker::ActorDied { actor, epoch, reason } => self.on_executor_died(worker, actor, epoch, &reason),
            FromWorker::Retiring => {
                self.begin_retiring(worker);
                self.repeat_retirement(worker);
            }
            FromWorker::Inventory(inventory) => self.on_inventory(worker, *inventory),
            FromWorker::Answer { ticket, outcome } => {
                self.on_answer(worker, &self.workers[&worker].name.clone(), ticket, outcome);
            }
            FromWorker::Lines(lines) => {
                lines.iter().for_each(|line| self.record_line(worker, line));
                self.forward_output(&lines);
            }
            FromWorker::Report(report) => self.on_report(worker, *report),
        }
    }

    /// Whether the task is still waiting for this very run.
    pub(super) fn is_current(&self, key: TaskKey, run: Run) -> bool {
        self.tasks.get(key).is_some_and(|task| task.run() == run && matches!(task.state, State::Assigned(_)))
    }

    fn on_finished(&mut self, id: PeerId, run: Run, outcome: Result<Product>, timing: Timing, has_crashed: bool) {
        let timing = &Timing { duration: timing.duration.min(DURATION_MAX), ..timing };
        let (now, duration) = (self.now, timing.duration);
        let worker = self.worker(id);
        worker.executed += 1;
        worker.window.note_progress(now);
        if let Some(&booking) = worker.runs.get(&run) {
            self.record_slot_time(id, run, booking, timing, outcome.is_err());
        }
        match (self.unbook(id, run, duration), outcome) {
            (Some(key), Ok(product)) => {
                self.learn_costs(self.tasks[key].kind, duration, product.size);
                let chain = self.record_success(key, id, timing, &product);
                self.finish(key, product, id, chain);
            }
            (Some(key), Err(error)) => {
                self.record_failed_run(key, id, timing, &error);
                self.on_task_error(key, id, &error, has_crashed);
            }
            (None, Ok(Product { inline: None, .. })) => self.out.worker(id, ToWorker::Free(run)),
            (None, _) => {}
        }
    }

    pub(super) fn on_stored(&mut self, worker: PeerId, result: Run) {
        match self.task_keys.get(&result.task).map(|&key| (key, &self.tasks[key])) {
            Some((key, task))
                if task.run() == result && matches!(&task.state, State::Done(done) if done.inline.is_none()) =>
            {
                self.add_copy(worker, key)
            }
            Some((key, _)) => {
                if !self.on_uploaded(key, worker, result) {
                    self.skip_attempt(result);
                    self.out.worker(worker, ToWorker::Free(result));
                }
            }
            None => self.out.worker(worker, ToWorker::Free(result)),
        }
    }

    pub(super) fn add_copy(&mut self, id: PeerId, key: TaskKey) {
        if let (State::Done(outcome), Some(worker)) = (&mut self.tasks[key].state, self.workers.get_mut(&id))
            && worker.results.insert(key)
        {
            outcome.holders.push(id);
            worker.watch.by_size.insert((outcome.size, key));
            worker.stored_bytes += outcome.size;
            worker.peak_stored_bytes = worker.peak_stored_bytes.max(worker.stored_bytes);
            self.recorder.add(|| Record::Copy(self.tasks[key].id, id));
            self.end_fetch(key, id);
            self.touch(id);
        }
    }

    pub(super) fn free_copy(&mut self, id: PeerId, key: TaskKey, size: u64) {
        self.uncount_copy(id, key, size);
        self.out.worker(id, ToWorker::Free(self.tasks[key].run()));
    }

    pub(super) fn uncount_copy(&mut self, id: PeerId, key: TaskKey, size: u64) {
        let worker = self.worker(id);
        worker.results.remove(&key);
        worker.watch.by_size.remove(&(size, key));
        worker.siblings.forget_input(key);
        worker.stored_bytes -= size;
        self.touch(id);
    }

    /// Copies may serve later tasks, so they are only dropped from workers that are over half their memory limit.
    pub(super) fn drop_spare_copies(&mut self, key: TaskKey) {
        let (wanted, task) = (self.copies_wanted(key), &mut self.tasks[key]);
        let (State::Done(outcome), 0) = (&mut task.state, task.keepers) else { return };
        let staying = outcome.holders.iter().copied().filter(|id| self.workers[id].retirement.is_none());
        let (others, size) = (staying.skip(wanted), outcome.size);
        let spare: Vec<_> = others.filter(|id| self.workers[id].may_spill()).collect();
        outcome.holders.retain(|holder| !spare.contains(holder));
        spare.into_iter().for_each(|holder| self.free_copy(holder, key, size));
    }
}
