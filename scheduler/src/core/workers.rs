//! Workers: what they can run, and their joining and leaving.

use std::collections::{BTreeMap, BTreeSet};

use callsheet_protocol::ids::{ActorId, Function, Host, PeerId, Run, Runtime};
use callsheet_protocol::messages::{Kind, MemoryState, Resources, TaskOptions, ToWorker, WorkerSpec};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::queues::lanes::Lanes;
use super::window::Window;
use super::{Booking, Core, Fact, KindKey, State, TaskEnd, TaskKey};
use crate::journal::record::Record;

pub struct Worker {
    pub id: PeerId,
    pub name: String,
    /// Its functions are sorted.
    pub spec: WorkerSpec,
    /// What it has been sent and has not answered, aborted runs included.
    pub runs: BTreeMap<Run, Booking>,
    /// Aborted runs from before a restart. Until they are answered, they may hold any of its resources.
    pub stale_runs: BTreeSet<Run>,
    pub window: Window,
    /// Ready tasks whose inputs it holds.
    pub queue: Lanes,

    pub memory: MemoryState,
    pub free_resources: BTreeMap<String, u64>,
    /// What a waiting actor needs. It is kept from others as it comes free.
    pub claimed: Resources,
    pub results: BTreeSet<TaskKey>,
    pub results_by_size: BTreeSet<(u64, TaskKey)>,
    pub uploads: BTreeSet<TaskKey>,
    pub actors: BTreeSet<ActorId>,
    /// The actors whose backups it holds, or is about to.
    pub backups: BTreeSet<ActorId>,
    pub is_retiring: bool,
    /// The scheduler's programs that it can run, and whether it has been sent each.
    pub programs: BTreeMap<String, bool>,
    pub stored_bytes: u64,
    pub peak_stored_bytes: u64,
    pub arriving_bytes: u64,
}

#[derive(Default)]
pub struct Directory {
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

/// How many times these options fit in so many threads, and the amounts that `free` gives.
pub(super) fn room_in(options: &TaskOptions, threads: u32, free: impl Fn(&str) -> u64) -> u32 {
    let by_resources = options.resources.iter().filter_map(|(name, amount)| free(name).checked_div(*amount));
    by_resources.fold(threads.checked_div(options.threads).unwrap_or(u32::MAX).into(), u64::min) as u32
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
            && kind.options.threads <= self.spec.threads
            && kind.options.resources.iter().all(|(name, amount)| self.capacity(name) >= *amount)
    }

    fn available(&self, resource: &str) -> u64 {
        let claimed = self.claimed.iter().find(|(claimed, _)| claimed == resource).map_or(0, |(_, amount)| *amount);
        let free = self.free_resources.get(resource).filter(|_| self.stale_runs.is_empty());
        free.map_or(0, |free| free.saturating_sub(claimed))
    }

    pub fn affords(&self, needs: &Resources) -> bool {
        needs.iter().all(|(name, amount)| self.available(name) >= *amount)
    }

    /// How many actors with these options it could take now.
    pub fn room_for(&self, options: &TaskOptions) -> u32 {
        if self.window.is_shut { 0 } else { room_in(options, self.window.available(), |name| self.available(name)) }
    }

    pub fn has_claim(&self) -> bool {
        !self.claimed.is_empty() || self.window.claimed > 0
    }

    pub fn reserve(&mut self, needs: &Resources) {
        self.adjust(needs, u64::saturating_sub);
    }

    pub fn restore(&mut self, needs: &Resources) {
        self.adjust(needs, u64::saturating_add);
    }

    fn adjust(&mut self, needs: &Resources, change: fn(u64, u64) -> u64) {
        for (name, amount) in needs {
            if let Some(free) = self.free_resources.get_mut(name) {
                *free = change(*free, *amount);
            }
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

impl Core {
    /// Returns the worker's name.
    pub(super) fn add_worker(&mut self, id: PeerId, mut spec: WorkerSpec) -> Result<String> {
        let mut unused = (u64::from(id.0)..).map(|number| format!("worker-{number}"));
        let name = spec.name.clone().or_else(|| unused.find(|name| !self.directory.by_name.contains_key(name)));
        let name = name.unwrap_or_default();
        if let Some(&namesake) = self.directory.by_name.get(&name) {
            if self.out.awaiting_inventory.contains(&namesake) || !self.is_responsive(namesake) {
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

        self.directory.functions_seen.extend(spec.functions.iter().cloned());
        self.directory.pythons_seen.extend(spec.python.clone());
        self.report(Fact::WorkerJoined(id, name.clone()));
        let worker = Worker {
            id,
            name: name.clone(),
            runs: BTreeMap::new(),
            stale_runs: BTreeSet::new(),
            window: Window::new(spec.threads),
            queue: Lanes::default(),

            memory: MemoryState::default(),
            free_resources: spec.resources.iter().cloned().collect(),
            claimed: Resources::new(),
            results: BTreeSet::new(),
            results_by_size: BTreeSet::new(),
            uploads: BTreeSet::new(),
            actors: BTreeSet::new(),
            backups: BTreeSet::new(),
            is_retiring: false,
            programs: BTreeMap::new(),
            stored_bytes: 0,
            peak_stored_bytes: 0,
            arriving_bytes: 0,

            spec,
        };
        self.workers.insert(id, worker);

        self.offer_programs(id);
        self.mark_dirty(id);
        Ok(name)
    }

    pub fn worker_named(&self, name: &str) -> Result<PeerId> {
        let unknown = || format!("no worker is named `{name}`; `callsheet status` lists them");
        self.directory.by_name.get(name).copied().ok_or_else(|| Error::new(ErrorKind::NotFound, unknown()))
    }

    pub fn answer_awaited_workers(&mut self) {
        let joined = self.workers.len().saturating_sub(self.out.awaiting_inventory.len()) as u32;
        while let Some(&(_, peer, request)) = self.directory.awaited.first().filter(|(count, ..)| *count <= joined) {
            self.directory.awaited.pop_first();
            self.answer(peer, request, Ok(()));
        }
    }

    /// Tasks and actors still name the worker. [`Self::recover_work_of`] must follow.
    pub fn remove_worker(&mut self, id: PeerId) -> Option<Worker> {
        let worker = self.workers.remove(&id)?;
        self.out.awaiting_inventory.remove(&id);
        self.directory.by_name.remove(&worker.name);
        self.directory.threads -= u64::from(worker.spec.threads);
        self.relax_kinds();
        self.queues.backlogged.remove(&id);
        self.transfers.speeds.forget(id);
        Some(worker)
    }

    /// Sets going again the tasks, results and uploads of a worker that has been removed.
    pub fn recover_work_of(&mut self, worker: &Worker) {
        let id = worker.id;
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
                self.report_end(booking.task, TaskEnd::Lost(id));
                match worker.is_retiring {
                    true => self.evaluate(booking.task),
                    false => self.on_died_under(booking.task, &worker.name),
                }
            }
            self.release_kind(booking.kind);
        }
        worker.uploads.iter().for_each(|&key| self.on_upload_failed(key));
    }

    pub fn await_workers(&mut self, count: u32, peer: PeerId, request: u64) {
        self.directory.awaited.insert((count, peer, request));
        self.answer_awaited_workers();
    }

    pub fn set_lent_slots(&mut self, id: PeerId, count: u32) {
        self.worker(id).window.lent = count;
        self.mark_dirty(id);
    }

    pub fn set_memory_state(&mut self, id: PeerId, state: MemoryState) {
        self.worker(id).memory = state;
        self.mark_dirty(id);
    }

    /// It is given nothing new from now on.
    pub fn mark_retiring(&mut self, id: PeerId) {
        self.recorder.add(|| Record::Retiring(id));
        self.worker(id).is_retiring = true;
        self.reopen_window(id);
    }

    /// Keeps what `count` such actors need from tasks, as it comes free.
    pub fn claim(&mut self, id: PeerId, kind: KindKey, count: u32) {
        let TaskOptions { resources, threads, .. } = &self.kinds[kind].spec.options;
        let resources = resources.iter().map(|(name, amount)| (name.clone(), amount * u64::from(count))).collect();
        let threads = threads * count;
        let worker = self.worker(id);
        (worker.claimed, worker.window.claimed) = (resources, threads);
    }

    pub fn drop_claim(&mut self, id: PeerId) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.claimed.clear();
            worker.window.claimed = 0;
            self.mark_dirty(id);
        }
    }

    pub fn add_hosted(&mut self, host: PeerId, actor: ActorId, kind: KindKey) {
        if let Some(worker) = self.workers.get_mut(&host) {
            worker.reserve(&self.kinds[kind].spec.options.resources);
            worker.window.held += self.kinds[kind].spec.options.threads;
            worker.actors.insert(actor);
        }
    }

    pub fn remove_hosted(&mut self, host: PeerId, actor: ActorId, kind: KindKey) {
        if let Some(worker) = self.workers.get_mut(&host) {
            worker.restore(&self.kinds[kind].spec.options.resources);
            worker.window.held -= self.kinds[kind].spec.options.threads;
            worker.actors.remove(&actor);
            self.mark_dirty(host);
        }
    }

    pub fn add_backup(&mut self, holder: PeerId, actor: ActorId) {
        if let Some(worker) = self.workers.get_mut(&holder) {
            worker.backups.insert(actor);
        }
    }

    pub fn drop_backup(&mut self, holder: PeerId, actor: ActorId, term: u32) {
        if let Some(worker) = self.workers.get_mut(&holder) {
            worker.backups.remove(&actor);
            self.out.worker(holder, ToWorker::DropBackup { actor, term });
        }
    }

    pub fn host_of(&self, worker: PeerId) -> Host {
        Host { id: worker, address: self.workers[&worker].spec.address }
    }
}
