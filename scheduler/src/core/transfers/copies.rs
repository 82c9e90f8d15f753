//! Has a worker fetch a stored result that none of its tasks has asked for.
//!
//! [`Core::copy_to`] starts a copy, and every one that it starts ends in a [`Notice::CopyEnded`], unless the
//! result is released first.

use callsheet_protocol::ids::{PeerId, Run};
use callsheet_protocol::messages::{Location, ToWorker};

use crate::core::{Core, Notice, TaskKey};

impl Core {
    /// Does nothing for a result that is not stored on a worker, is confined, or is on `target` or on its way there.
    pub fn copy_to(&mut self, key: TaskKey, target: PeerId) {
        if let Some(Location::Stored { result, size, host }) = self.location(key, target)
            && host.id != target
            && !self.is_confined(key)
            && self.transfers.copies.insert((key, target), size).is_none()
        {
            self.worker(target).arriving_bytes += size;
            self.begin_fetch(key, size, host.id, target);
            self.out.worker(target, ToWorker::Copy { result, size, host });
        }
    }

    /// The workers that the result is on its way to.
    pub fn copy_targets(&self, key: TaskKey) -> impl Iterator<Item = PeerId> {
        self.transfers.copies.range((key, PeerId(0))..=(key, PeerId(u32::MAX))).map(|((_, target), _)| *target)
    }

    /// A worker has said that it has a result, or could not get it. That may end a copy.
    pub fn settle_copy(&mut self, result: Run, target: PeerId, has_arrived: bool) {
        if let Some(&key) = self.task_keys.get(&result.task)
            && self.tasks[key].run() == result
            && self.forget_copy(key, target)
        {
            self.notices.push_back(Notice::CopyEnded { task: key, has_arrived });
        }
    }

    /// Copies from the worker that has left are reported as failed by their targets.
    pub(in crate::core) fn fail_copies_to(&mut self, departed: PeerId) {
        let failed = self.transfers.copies.extract_if(.., |(_, target), _| *target == departed);
        self.notices.extend(failed.map(|((task, _), _)| Notice::CopyEnded { task, has_arrived: false }));
    }

    /// For a result that is being released. A copy that still arrives is freed like any that nobody wants.
    pub(in crate::core) fn abandon_copies(&mut self, key: TaskKey) {
        for target in self.copy_targets(key).collect::<Vec<_>>() {
            self.forget_copy(key, target);
        }
        self.notices.push_back(Notice::ResultGone(key));
        self.forget_spread(key);
    }

    fn forget_copy(&mut self, key: TaskKey, target: PeerId) -> bool {
        let Some(size) = self.transfers.copies.remove(&(key, target)) else { return false };
        self.end_fetch(key, target);
        if let Some(worker) = self.workers.get_mut(&target) {
            worker.arriving_bytes -= size;
        }
        true
    }
}
