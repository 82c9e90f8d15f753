//! Has a worker fetch a stored result that none of its tasks has asked for.
//!
//! [`Machine::copy_to`] starts a copy, and every one that it starts ends in [`Machine::on_copy_ended`], unless the
//! result is released first. Those who want copies say there what comes next.

use std::collections::BTreeMap;

use callsheet_protocol::ids::{PeerId, Run};
use callsheet_protocol::messages::{Location, ToWorker};

use super::{Machine, TaskKey};

/// The size of each copy that is under way, by its result and its target.
pub(super) type Copies = BTreeMap<(TaskKey, PeerId), u64>;

impl Machine {
    /// Does nothing for a result that is not stored on a worker, or is on `target` or on its way there already.
    pub(super) fn copy_to(&mut self, key: TaskKey, target: PeerId) {
        if let Some(Location::Stored { result, size, host }) = self.location(key, target)
            && host.id != target
            && self.copies.insert((key, target), size).is_none()
        {
            self.worker(target).arriving_bytes += size;
            self.begin_fetch(key, size, host.id, target);
            self.out.worker(target, ToWorker::Copy { result, size, host });
        }
    }

    /// The workers that the result is on its way to.
    pub(super) fn copy_targets(&self, key: TaskKey) -> impl Iterator<Item = PeerId> {
        self.copies.range((key, PeerId(0))..=(key, PeerId(u32::MAX))).map(|((_, target), _)| *target)
    }

    /// A worker has said that it has a result, or could not get it. That may end a copy.
    pub(super) fn settle_copy(&mut self, result: Run, target: PeerId, has_arrived: bool) {
        if let Some(&key) = self.task_keys.get(&result.task)
            && self.tasks[key].run() == result
            && self.forget_copy(key, target)
        {
            self.on_copy_ended(key, has_arrived);
        }
    }

    /// Copies from the worker that has left are reported as failed by their targets.
    pub(super) fn fail_copies_to(&mut self, departed: PeerId) {
        let failed: Vec<_> = self.copies.extract_if(.., |(_, target), _| *target == departed).collect();
        failed.into_iter().for_each(|((key, _), _)| self.on_copy_ended(key, false));
    }

    /// For a result that is being released. A copy that still arrives is freed like any that nobody wants.
    pub(super) fn abandon_copies(&mut self, key: TaskKey) {
        for target in self.copy_targets(key).collect::<Vec<_>>() {
            self.forget_copy(key, target);
        }
        self.replicas.forget(key);
        self.forget_spread(key);
    }

    fn forget_copy(&mut self, key: TaskKey, target: PeerId) -> bool {
        let Some(size) = self.copies.remove(&(key, target)) else { return false };
        self.end_fetch(key, target);
        self.workers.get_mut(&target).into_iter().for_each(|worker| worker.arriving_bytes -= size);
        true
    }

    fn on_copy_ended(&mut self, key: TaskKey, has_arrived: bool) {
        self.on_replica_ended(key, has_arrived);
    }
}
