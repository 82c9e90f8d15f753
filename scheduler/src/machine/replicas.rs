//! Keeps as many copies of a result as its kind asks for, and makes a lost one again.
//!
//! Those who wait for such a result hear of it only when its first copies stand, so that it is safe from then on.

use std::collections::{BTreeMap, BTreeSet};

use callsheet_protocol::ids::PeerId;

use super::graph::State;
use super::{Machine, TaskKey};

/// Failed copies of one result, a tick apart, after which it waits for a worker to join.
const FAILURES_MAX: u8 = 20;

#[derive(Default)]
pub(super) struct Replicas {
    /// Results with too few copies.
    short: BTreeMap<TaskKey, Shortage>,
    /// Those of them to look at again at the next tick.
    due: BTreeSet<TaskKey>,
}

#[derive(Default)]
struct Shortage {
    failures: u8,
    is_withheld: bool,
}

impl Replicas {
    pub fn forget(&mut self, key: TaskKey) {
        self.short.remove(&key);
    }

    pub fn withholds(&self, key: TaskKey) -> bool {
        self.short.get(&key).is_some_and(|shortage| shortage.is_withheld)
    }

    pub fn needs_tick(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn on_worker_joined(&mut self) {
        self.short.values_mut().for_each(|shortage| shortage.failures = 0);
        self.due.extend(self.short.keys());
    }
}

impl Machine {
    pub(super) fn copies_wanted(&self, key: TaskKey) -> usize {
        let least = 1 + u32::from(self.graph.literals.needs_replica(self.tasks[key].id));
        self.kinds[self.tasks[key].kind].spec.options.replicas.max(least) as usize
    }

    /// For a result that has just been stored, and has not been announced.
    pub(super) fn make_replicas(&mut self, key: TaskKey) {
        if self.copies_wanted(key) > 1 {
            self.top_up(key);
            let is_withheld = self.copy_targets(key).next().is_some();
            self.replicas.short.entry(key).and_modify(|shortage| shortage.is_withheld = is_withheld);
        }
    }

    /// For a result that has lost one of its copies, and has others.
    pub(super) fn replace_replica(&mut self, key: TaskKey) {
        if self.copies_wanted(key) > 1 {
            self.replicas.due.insert(key);
        }
    }

    pub(super) fn on_replica_ended(&mut self, key: TaskKey, has_arrived: bool) {
        match self.replicas.short.get_mut(&key) {
            Some(_) if has_arrived => self.top_up(key),
            Some(shortage) => {
                shortage.failures = shortage.failures.saturating_add(1);
                self.replicas.due.insert(key);
            }
            None => {}
        }
    }

    pub(super) fn mend_replicas(&mut self) {
        std::mem::take(&mut self.replicas.due).into_iter().for_each(|key| self.top_up(key));
    }

    /// Starts the copies that are missing, on the emptiest workers.
    fn top_up(&mut self, key: TaskKey) {
        let Some(State::Done(outcome)) = self.tasks.get(key).map(|task| &task.state) else { return };
        if outcome.inline.is_some() {
            return;
        }
        let mut shortage = self.replicas.short.remove(&key).unwrap_or_default();
        let missing = self.copies_wanted(key).saturating_sub(outcome.holders.len());
        let under_way = self.copy_targets(key).count();
        if missing > under_way && shortage.failures < FAILURES_MAX {
            let mut targets = self.replica_targets(key);
            // The emptiest may be the one that keeps failing.
            let turn = usize::from(shortage.failures) % targets.len().max(1);
            targets.rotate_left(turn);
            targets.into_iter().take(missing - under_way).for_each(|target| self.copy_to(key, target));
        }
        let is_over = missing == 0 || self.copy_targets(key).next().is_none();
        let is_announced = is_over && std::mem::take(&mut shortage.is_withheld);
        if missing > 0 {
            self.replicas.short.insert(key, shortage);
        }
        if is_announced {
            self.tasks[key].wanted_by.clone().into_iter().for_each(|peer| self.tell_outcome(peer, key));
        }
    }

    fn replica_targets(&mut self, key: TaskKey) -> Vec<PeerId> {
        let kind = &mut self.kinds[self.tasks[key].kind];
        // A task's options say where it runs, but a scattered value's where it is kept.
        let is_scattered = kind.spec.functions.is_empty();
        let lacking = self.workers.iter().filter(|&(id, worker)| {
            !worker.window.is_shut && !worker.results.contains(&key) && !self.copies.contains_key(&(key, *id))
        });
        let fit = lacking.filter(|(id, worker)| !is_scattered || kind.fits(**id, worker));
        let mut targets: Vec<_> = fit.map(|(id, worker)| (worker.stored_bytes + worker.arriving_bytes, *id)).collect();
        targets.sort_unstable();
        targets.into_iter().map(|(_, id)| id).collect()
    }

    pub(super) fn replica_warning(&self) -> Option<String> {
        let is_exposed = |key: &TaskKey| {
            matches!(&self.tasks[*key].state, State::Done(outcome) if outcome.holders.len() == 1)
                && self.copy_targets(*key).next().is_none()
        };
        let key = self.replicas.short.keys().copied().find(is_exposed)?;
        Some(format!(
            "{} should have replicas, but no other worker can take one; add a worker",
            self.describe_task(key)
        ))
    }
}
