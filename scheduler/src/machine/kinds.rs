//! Kinds of task: what their tasks share, what has been learned about them, and which workers can run them.

use std::collections::BTreeMap;
use std::time::Duration;

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{Kind, ToWorker};
use slotmap::Key;

use super::history::jobs::GroupKey;
use super::{Breach, Machine};

/// The guess before any task of a kind has finished. It fills a thread's window, so nothing queues behind it.
pub(super) const UNKNOWN_DURATION: Duration = super::placement::WINDOW_TIME;
/// Each new measurement moves an estimate by one part in this many.
const SMOOTHING: u32 = 8;

slotmap::new_key_type! {
    pub(super) struct KindKey;
}

pub(super) struct KindRecord {
    pub spec: Kind,
    pub group: GroupKey,
    /// Definitions, tasks, runs and actors that refer to it.
    pub users: u64,
    /// The mean duration and result size.
    learned: Option<(Duration, u64)>,
    workers: BTreeMap<PeerId, Fitness>,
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

    pub fn result_bytes(&self) -> u64 {
        self.learned.map_or(0, |(_, bytes)| bytes)
    }

    pub fn learn(&mut self, duration: Duration, bytes: u64) {
        let (mean, mean_bytes) = self.learned.unwrap_or((duration, bytes));
        let parts = u64::from(SMOOTHING);
        self.learned =
            Some((mean - mean / SMOOTHING + duration / SMOOTHING, mean_bytes - mean_bytes / parts + bytes / parts));
    }

    /// For when workers may have gained the code that they lacked.
    pub fn reconsider_workers(&mut self) {
        self.workers.retain(|_, fitness| *fitness != Fitness::Unfit);
    }

    /// Drops a mere preference for workers of which none is present.
    pub fn relax(&mut self, is_present: impl Fn(&String) -> bool) {
        let options = &mut self.spec.options;
        if options.allows_other_workers && !options.workers.iter().any(is_present) {
            options.workers.clear();
            self.reconsider_workers();
        }
    }

    pub fn fits(&mut self, id: PeerId, worker: &super::Worker) -> bool {
        let judge = || if worker.can_ever_run(&self.spec) { Fitness::Fit } else { Fitness::Unfit };
        *self.workers.entry(id).or_insert_with(judge) != Fitness::Unfit
    }
}

impl Machine {
    pub(super) fn define_kind(&mut self, peer: PeerId, number: u32, spec: Kind) {
        let id = spec.job;
        let job = self.jobs.entry(id).or_default();
        job.kinds += 1;
        job.members.insert(peer);
        let group = self.group_for(&spec);
        let kind = self.kinds.insert(KindRecord { spec, group, users: 1, learned: None, workers: BTreeMap::new() });
        self.kinds[kind].relax(|name| self.directory.by_name.contains_key(name));
        self.name_program(peer, kind);
        if let Some(replaced) = self.peer(peer).kinds.insert(number, kind) {
            self.release_kind(replaced);
        }
        self.end_job_if_over(id);
    }

    pub(super) fn undefine_kind(&mut self, peer: PeerId, number: u32) {
        if let Some(kind) = self.peer(peer).kinds.remove(&number) {
            self.release_kind(kind);
        }
    }

    pub(super) fn kind_numbered(&self, peer: PeerId, number: u32) -> Result<KindKey, Breach> {
        self.peers[&peer].kinds.get(&number).copied().ok_or("it used a kind of task that it had not defined")
    }

    /// The number by which a worker knows the kind, which is sent to it first if need be.
    pub(super) fn introduce_kind(&mut self, kind: KindKey, worker: PeerId) -> u64 {
        let (record, number) = (&mut self.kinds[kind], kind.data().as_ffi());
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
        for (worker, fitness) in record.workers {
            if fitness == Fitness::Told && self.workers.contains_key(&worker) {
                self.out.worker(worker, ToWorker::Forget { kind: kind.data().as_ffi() });
            }
        }
        record.spec.program.into_iter().for_each(|hash| self.unname_program(kind, hash));
        self.end_job_if_over(record.spec.job);
    }
}
