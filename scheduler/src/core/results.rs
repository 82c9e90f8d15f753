//! The results that each worker holds, and what follows when one is lost.

use callsheet_protocol::Error;
use callsheet_protocol::ids::{PeerId, Run, TaskId};
use callsheet_protocol::messages::ToWorker;

use super::{Core, Fact, Notice, State, TaskEnd, TaskKey};
use crate::journal::record::Record;

impl Core {
    /// Stops counting on a copy that its worker no longer has. If it was the last, the result is lost.
    pub(super) fn lose_copy(&mut self, key: TaskKey, id: PeerId) {
        self.forget_locations(None);
        let State::Done(outcome) = &mut self.tasks[key].state else { return };
        outcome.holders.retain(|holder| *holder != id);
        if !outcome.holders.is_empty() {
            return self.replace_replica(key);
        }
        if !outcome.contains.is_empty() {
            let contents = std::mem::take(&mut outcome.contains);
            // After a restart nobody knows which result held them, so they then last as long as the job.
            let job = self.kinds[self.tasks[key].kind].spec.job;
            contents.iter().for_each(|&reference| self.recorder.add(|| Record::Pin(job, reference)));
            self.graph.lost_contents.entry(key).or_default().extend(contents);
        }
        self.report_end(key, TaskEnd::Lost(id));
        self.leave_state(key, State::Released);
        self.graph.tasks_to_review.push(key);
    }

    pub fn on_damaged(&mut self, id: PeerId, result: Run) {
        let Some(&key) = self.task_keys.get(&result.task) else { return };
        if let State::Done(outcome) = &self.tasks[key].state
            && self.tasks[key].run() == result
            && outcome.holders.contains(&id)
        {
            // No `Free` is sent, since the worker may have fetched a sound copy by the time it came.
            self.uncount_copy(id, key, outcome.size);
            self.lose_copy(key, id);
        }
    }

    pub fn on_not_stored(&mut self, id: PeerId, result: Run, error: Option<Error>) {
        self.settle_copy(result, id, false);
        if let (Some(&key), Some(error)) = (self.task_keys.get(&result.task), error)
            && self.tasks[key].run() == result
            && (self.workers[&id].uploads.contains(&key) || self.awaited_storer(key, id, result).is_some())
        {
            self.fail(key, &error.context(format!("{} cannot be stored", self.describe_task(key))));
        }
    }

    pub fn on_stored(&mut self, worker: PeerId, result: Run) {
        match self.task_keys.get(&result.task).map(|&key| (key, &self.tasks[key])) {
            Some((key, task))
                if task.run() == result && matches!(&task.state, State::Done(done) if done.inline.is_none()) =>
            {
                self.add_copy(worker, key)
            }
            Some((key, _)) => {
                if !(self.on_uploaded(key, worker, result) || self.on_item_stored(key, worker, result)) {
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
            worker.results_by_size.insert((outcome.size, key));
            worker.stored_bytes += outcome.size;
            worker.peak_stored_bytes = worker.peak_stored_bytes.max(worker.stored_bytes);
            let size = outcome.size;
            self.report(Fact::Stored(id, self.tasks[key].kind, size));
            self.recorder.add(|| Record::Copy(self.tasks[key].id, id));
            self.end_fetch(key, id);
            self.mark_dirty(id);
        }
    }

    pub(super) fn free_copy(&mut self, id: PeerId, key: TaskKey, size: u64) {
        self.uncount_copy(id, key, size);
        self.out.worker(id, ToWorker::Free(self.tasks[key].run()));
    }

    pub(super) fn uncount_copy(&mut self, id: PeerId, key: TaskKey, size: u64) {
        let worker = self.worker(id);
        worker.results.remove(&key);
        worker.results_by_size.remove(&(size, key));
        worker.stored_bytes -= size;
        self.report(Fact::Freed(id, self.summary_of(key), size));
        self.notices.push_back(Notice::CopyDropped(id, key));
        self.mark_dirty(id);
    }

    /// Copies may serve later tasks, so they are only dropped from workers that are over half their memory limit.
    pub(super) fn drop_spare_copies(&mut self, key: TaskKey) {
        let (wanted, task) = (self.copies_wanted(key), &mut self.tasks[key]);
        let (State::Done(outcome), 0) = (&mut task.state, task.keepers) else { return };
        let staying = outcome.holders.iter().copied().filter(|id| !self.workers[id].is_retiring);
        let (others, size) = (staying.skip(wanted), outcome.size);
        let spare: Vec<_> = others.filter(|id| self.workers[id].may_spill()).collect();
        outcome.holders.retain(|holder| !spare.contains(holder));
        spare.into_iter().for_each(|holder| self.free_copy(holder, key, size));
    }

    /// Drops a result from all but these workers, if enough of them have it. An inline one is put down to the first.
    pub fn keep_copies(&mut self, task: TaskId, names: &[String]) {
        let kept: Vec<_> = names.iter().filter_map(|name| self.directory.by_name.get(name).copied()).collect();
        let (Some(&key), Some(&first)) = (self.task_keys.get(&task), kept.first()) else { return };
        let wanted = self.copies_wanted(key);
        let State::Done(outcome) = &mut self.tasks[key].state else { return };
        outcome.maker = first;
        let (staying, spare): (Vec<_>, Vec<_>) = outcome.holders.iter().partition(|holder| kept.contains(holder));
        if staying.len() >= wanted && !spare.is_empty() {
            let size = outcome.size;
            outcome.holders = staying.into();
            spare.into_iter().for_each(|holder| self.free_copy(holder, key, size));
            self.forget_locations(None);
        }
    }

    pub fn copies_wanted(&self, key: TaskKey) -> usize {
        let least = 1 + u32::from(self.graph.literals.needs_replica(self.tasks[key].id));
        self.kinds[self.tasks[key].kind].spec.options.replicas.max(least) as usize
    }

    /// For a result that has lost one of its copies, and has others.
    pub(super) fn replace_replica(&mut self, key: TaskKey) {
        if self.copies_wanted(key) > 1 {
            self.notices.push_back(Notice::ReplicaMissing(key));
        }
    }
}
