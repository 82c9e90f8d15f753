//! Kinds of task: what their tasks share, what has been learned about them, and which workers can run them.

use std::time::Duration;

use callsheet_protocol::Result;
use callsheet_protocol::ids::{Function, PeerId, Ref};
use callsheet_protocol::messages::{Kind, ToWorker};
use rustc_hash::FxHashMap;

use super::window::WINDOW_TIME;
use super::workers::room_in;
use super::{Core, Fact, Violation, Worker};
use crate::journal::record::Record;

/// The guess before any task of a kind has finished. It fills a thread's window, so nothing queues behind it.
pub const UNKNOWN_DURATION: Duration = WINDOW_TIME;
/// A task that is expected to end sooner may use the slots that are being kept for an actor.
const LONG_DURATION: Duration = Duration::from_secs(1);
/// Each new measurement moves an estimate by one part in this many.
const SMOOTHING: u32 = 8;
/// A job that has run more distinct functions starts its guesses afresh.
const GUESSES_MAX: usize = 4096;

/// The mean duration and result size.
type Costs = (Duration, u64);

/// What a job's functions have cost, for kinds that differ from earlier ones only in their options.
pub type Guesses = FxHashMap<Vec<Function>, Costs>;

slotmap::new_key_type! {
    pub struct KindKey;
}

pub struct KindRecord {
    pub spec: Kind,
    /// What workers and the journal know it by. It is never used for another.
    pub serial: u64,

    /// Definitions, tasks, runs and actors that refer to it.
    pub users: u64,
    learned: Option<Costs>,
    /// How many of its own tasks have gone into that.
    samples: u64,
    workers: FxHashMap<PeerId, Fitness>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fitness {
    Unfit,
    Fit,
    /// Fit, and it has been sent the kind.
    Told,
}

impl KindRecord {
    pub fn duration(&self) -> Duration {
        self.learned.map_or(UNKNOWN_DURATION, |(duration, _)| duration)
    }

    pub fn is_long(&self) -> bool {
        self.learned.is_none_or(|(duration, _)| duration >= LONG_DURATION)
    }

    /// The slots that one of its tasks takes.
    pub fn task_threads(&self) -> u32 {
        self.spec.options.threads.max(1)
    }

    pub fn result_bytes(&self) -> u64 {
        self.learned.map_or(0, |(_, bytes)| bytes)
    }

    /// For when workers may have gained the code that they lacked.
    pub fn reconsider_workers(&mut self) {
        self.workers.retain(|_, fitness| *fitness != Fitness::Unfit);
    }

    /// Drops a mere preference for workers of which none is present.
    fn relax(&mut self, is_present: impl Fn(&String) -> bool) {
        let options = &mut self.spec.options;
        if options.allows_other_workers && !options.workers.iter().any(is_present) {
            options.workers.clear();
            self.reconsider_workers();
        }
    }

    pub fn fits(&mut self, id: PeerId, worker: &Worker) -> bool {
        let judge = || if worker.can_ever_run(&self.spec) { Fitness::Fit } else { Fitness::Unfit };
        !worker.is_retiring && *self.workers.entry(id).or_insert_with(judge) != Fitness::Unfit
    }
}

impl Core {
    /// A worker that is retiring counts as gone.
    pub fn relax_kind(&mut self, kind: KindKey) {
        let stays = |id: &PeerId| !self.workers[id].is_retiring;
        self.kinds[kind].relax(|name| self.directory.by_name.get(name).is_some_and(stays));
    }

    pub fn relax_kinds(&mut self) {
        self.kinds.keys().collect::<Vec<_>>().into_iter().for_each(|kind| self.relax_kind(kind));
        self.reconsider_queues();
    }

    pub(super) fn learn_costs(&mut self, key: KindKey, duration: Duration, bytes: u64) {
        let kind = &mut self.kinds[key];
        let (mean, mean_bytes) = kind.learned.filter(|_| kind.samples > 0).unwrap_or((duration, bytes));
        let parts = u64::from(SMOOTHING);
        let costs = (mean - mean / SMOOTHING + duration / SMOOTHING, mean_bytes - mean_bytes / parts + bytes / parts);
        (kind.learned, kind.samples) = (Some(costs), kind.samples + 1);
        // Ever more rarely, so that it costs a kind with many tasks nothing.
        if kind.samples.is_power_of_two() {
            let functions = kind.spec.functions.clone();
            let guesses = &mut self.job_of(key).guesses;
            if guesses.len() >= GUESSES_MAX {
                guesses.clear();
            }
            guesses.insert(functions, costs);
        }
    }

    /// Has a kind of which no task has finished expect what its functions have cost with other options.
    pub fn guess_costs(&mut self, key: KindKey) {
        let kind = &mut self.kinds[key];
        if kind.samples == 0 {
            kind.learned = self.jobs[&kind.spec.job].guesses.get(&kind.spec.functions).copied();
        }
    }

    pub fn define_kind(&mut self, peer: PeerId, number: u32, spec: Kind) {
        let (id, serial) = (spec.job, self.kinds_defined);
        self.kinds_defined += 1;
        self.recorder.add(|| Record::Kind(serial, spec.clone().into()));
        self.recorder.add(|| Record::Numbered(peer, number, serial));
        let kind = self.add_kind(serial, spec);
        self.job_of(kind).members.insert(peer);
        self.relax_kind(kind);
        self.name_program(Some(peer), kind);
        if let Some(replaced) = self.peer(peer).kinds.insert(number, kind) {
            self.release_kind(replaced);
        }
        self.end_job_if_over(id);
    }

    /// It has one user.
    pub fn add_kind(&mut self, serial: u64, spec: Kind) -> KindKey {
        self.jobs.entry(spec.job).or_default().kinds += 1;
        let (job, name, span) = (spec.job, spec.label(), spec.options.span.clone());
        let kind = self.kinds.insert(KindRecord {
            spec,
            serial,

            users: 1,
            learned: None,
            samples: 0,
            workers: FxHashMap::default(),
        });
        self.report(Fact::KindAdded(kind, job, name, span));
        kind
    }

    /// Has a worker that has come back forget its kinds that have gone, and be told afresh of those that it lacks.
    pub(super) fn reconcile_kinds(&mut self, worker: PeerId, held: &[u64]) {
        let mut held: std::collections::BTreeSet<_> = held.iter().copied().collect();
        for kind in self.kinds.values_mut() {
            if held.remove(&kind.serial) {
                kind.workers.insert(worker, Fitness::Told);
            } else {
                kind.workers.remove(&worker);
            }
        }
        held.into_iter().for_each(|kind| self.out.worker(worker, ToWorker::Forget { kind }));
    }

    pub fn undefine_kind(&mut self, peer: PeerId, number: u32) {
        if let Some(kind) = self.peer(peer).kinds.remove(&number) {
            self.recorder.add(|| Record::Unnumbered(peer, number));
            self.release_kind(kind);
        }
    }

    pub fn kind_numbered(&self, peer: PeerId, number: u32) -> Result<KindKey, Violation> {
        self.peers[&peer].kinds.get(&number).copied().ok_or("it used a kind of task that it had not defined")
    }

    /// The number by which a worker knows the kind, which is sent to it first if need be.
    pub(super) fn introduce_kind(&mut self, kind: KindKey, worker: PeerId) -> u64 {
        let (number, record) = (self.kinds[kind].serial, &mut self.kinds[kind]);
        if record.workers.insert(worker, Fitness::Told) != Some(Fitness::Told) {
            let spec = Box::new(record.spec.clone());
            self.deliver_program(kind, worker);
            self.out.worker(worker, ToWorker::Define { kind: number, spec });
        }
        number
    }

    pub(super) fn release_kind(&mut self, kind: KindKey) {
        self.kinds[kind].users -= 1;
        if self.kinds[kind].users > 0 {
            return;
        }
        self.job_of(kind).kinds -= 1;
        let Some(record) = self.kinds.remove(kind) else { return };
        self.recorder.add(|| Record::KindGone(record.serial));
        for (worker, fitness) in record.workers {
            if fitness == Fitness::Told && self.workers.contains_key(&worker) {
                self.out.worker(worker, ToWorker::Forget { kind: record.serial });
            }
        }
        if let Some(hash) = record.spec.program {
            self.unname_program(kind, hash);
        }
        self.end_job_if_over(record.spec.job);
    }

    /// Whether the worker may be given the kind, once it has room. The answer is cached.
    pub fn can_place(&mut self, kind: KindKey, id: PeerId) -> bool {
        self.kinds[kind].fits(id, &self.workers[&id])
    }

    /// Whether the worker can run the kind without an actor or a waiting task giving up its resources.
    pub fn will_afford(&self, worker: &Worker, kind: &Kind) -> bool {
        self.eventual_room(worker, kind) > 0
    }

    /// For how many of the kind at once that is so.
    pub fn eventual_room(&self, worker: &Worker, kind: &Kind) -> u32 {
        if worker.is_retiring || !worker.can_ever_run(kind) {
            return 0;
        }
        room_in(&kind.options, worker.window.unheld(), |name| {
            let running = worker.runs.iter().filter(|(run, booking)| {
                self.graph.waits.target_of(Ref::Task(run.task)).is_none() && !self.is_held_back(booking.task)
            });
            let running = running.flat_map(|(_, booking)| &self.kinds[booking.kind].spec.options.resources);
            let returning: u64 = running.filter(|(held, _)| held == name).map(|(_, amount)| amount).sum();
            worker.free_resources.get(name).unwrap_or(&0) + returning
        })
    }
}
