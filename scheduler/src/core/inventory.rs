//! Reconciles what a worker has with what the scheduler believes, when the worker comes back on a new link.
//!
//! Any message to it may have been lost, so it is told nothing until its inventory arrives, and then what is missing.

use std::collections::BTreeSet;
use std::time::Duration;

use callsheet_protocol::ids::{PeerId, Run};
use callsheet_protocol::messages::{Inventory, ToWorker};

use super::{Core, State};

impl Core {
    pub(super) fn await_inventory(&mut self, id: PeerId) {
        if self.workers.contains_key(&id) {
            self.out.awaiting_inventory.insert(id);
            self.reopen_window(id);
        }
    }

    /// Whether the worker can be given anything new.
    pub fn is_available(&self, id: PeerId) -> bool {
        self.workers.get(&id).is_some_and(|worker| !worker.window.is_shut)
    }

    pub fn reopen_window(&mut self, id: PeerId) {
        let is_absent = self.out.awaiting_inventory.contains(&id);
        let worker = self.worker(id);
        worker.window.is_shut = is_absent || worker.is_retiring;
        self.mark_dirty(id);
    }

    fn reconcile_results(&mut self, id: PeerId, held: &BTreeSet<Run>) {
        let believed = self.workers[&id].results.iter().copied();
        for key in believed.filter(|&key| !held.contains(&self.tasks[key].run())).collect::<Vec<_>>() {
            if let State::Done(outcome) = &self.tasks[key].state {
                self.uncount_copy(id, key, outcome.size);
                self.lose_copy(key, id);
            }
        }
        held.iter().for_each(|&result| self.on_stored(id, result));
    }

    fn reconcile_runs(&mut self, id: PeerId, held: &BTreeSet<Run>) {
        for run in self.workers[&id].runs.keys().copied().filter(|run| !held.contains(run)).collect::<Vec<_>>() {
            if let Some(key) = self.unbook(id, run, Duration::ZERO) {
                self.evaluate(key);
            }
        }
        let worker = self.worker(id);
        worker.stale_runs = held.iter().copied().filter(|run| !worker.runs.contains_key(run)).collect();
        for &run in held {
            if !self.workers[&id].runs.get(&run).is_some_and(|booking| self.is_current(booking.task, run)) {
                self.out.worker(id, ToWorker::Abort(run));
                self.skip_attempt(run);
            }
        }
    }

    /// A journal that has lost its end does not know every attempt, and none may be numbered twice.
    pub(super) fn skip_attempt(&mut self, run: Run) {
        let Some(task) = self.task_keys.get(&run.task).map(|&key| &mut self.tasks[key]) else { return };
        let is_in_use = match &task.state {
            State::Promised(Some(upload)) => upload.target.is_some(),
            state => matches!(state, State::Assigned(_) | State::Done(_)),
        };
        if !is_in_use {
            task.attempt = task.attempt.max(run.attempt.min(u32::MAX / 2));
        }
    }

    pub fn awaits_inventory(&self, id: PeerId) -> bool {
        self.out.awaiting_inventory.contains(&id)
    }

    /// Takes the part of an inventory that is about tasks. [`Self::reopen_window`] must follow.
    pub fn reconcile_tasks(&mut self, id: PeerId, inventory: &Inventory) {
        self.graph.located_groups.retain(|(_, worker), _| *worker != id);
        self.out.awaiting_inventory.remove(&id);
        inventory.groups.iter().for_each(|&group| self.out.worker(id, ToWorker::Group(group, None)));
        self.reconcile_kinds(id, &inventory.kinds);
        self.worker(id).programs.values_mut().for_each(|was_sent| *was_sent = false);
        self.worker(id).window.lent = inventory.lent;
        self.reconcile_results(id, &inventory.results.iter().copied().collect());
        self.reconcile_runs(id, &inventory.runs.iter().copied().collect());
        self.fail_copies_to(id);
    }
}
