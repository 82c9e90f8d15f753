//! Keeps as many copies of a result as its kind asks for, and makes a lost one again.
//!
//! Those who wait for such a result hear of it only when its first copies stand, so that it is safe from then on.

use std::collections::{BTreeMap, BTreeSet};

use callsheet_protocol::ids::PeerId;

use crate::core::{Core, State, TaskKey};

/// Failed copies of one result, a tick apart, after which it waits for a worker to join.
const FAILURES_MAX: u8 = 20;

#[derive(Default)]
pub struct Replicas {
    /// Results with too few copies, and how many copies of each have failed.
    short: BTreeMap<TaskKey, u8>,
    /// Those of them to look at again at the next tick.
    due: BTreeSet<TaskKey>,
}

impl Replicas {
    pub fn forget(&mut self, key: TaskKey) {
        self.short.remove(&key);
    }

    pub fn check_later(&mut self, key: TaskKey) {
        self.due.insert(key);
    }

    pub fn needs_tick(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn on_worker_joined(&mut self) {
        self.short.values_mut().for_each(|failures| *failures = 0);
        self.due.extend(self.short.keys());
    }

    pub fn on_copy_ended(&mut self, core: &mut Core, key: TaskKey, has_arrived: bool) {
        match self.short.get_mut(&key) {
            Some(_) if has_arrived => self.replicate(core, key),
            Some(failures) => {
                *failures = failures.saturating_add(1);
                self.due.insert(key);
            }
            None => {}
        }
    }

    pub fn repair(&mut self, core: &mut Core) {
        std::mem::take(&mut self.due).into_iter().for_each(|key| self.replicate(core, key));
    }

    /// Starts the copies that are missing, on the emptiest workers.
    pub fn replicate(&mut self, core: &mut Core, key: TaskKey) {
        let Some(State::Done(outcome)) = core.tasks().get(key).map(|task| &task.state) else { return };
        if outcome.inline.is_some() {
            return;
        }
        let failures = self.short.remove(&key).unwrap_or_default();
        let missing = core.copies_wanted(key).saturating_sub(outcome.holders.len());
        let under_way = core.copy_targets(key).count();
        if missing > under_way && failures < FAILURES_MAX {
            let mut targets = replica_targets(core, key);
            // The emptiest may be the one that keeps failing.
            let turn = usize::from(failures) % targets.len().max(1);
            targets.rotate_left(turn);
            targets.into_iter().take(missing - under_way).for_each(|target| core.copy_to(key, target));
        }
        if missing > 0 {
            self.short.insert(key, failures);
        }
        if missing == 0 || core.copy_targets(key).next().is_none() {
            core.release_outcome(key);
        }
    }

    pub fn replica_warning(&self, core: &Core) -> Option<String> {
        let is_exposed = |key: &TaskKey| {
            matches!(&core.tasks()[*key].state, State::Done(outcome) if outcome.holders.len() == 1)
                && core.copy_targets(*key).next().is_none()
        };
        let key = self.short.keys().copied().find(is_exposed)?;
        Some(format!(
            "{} should have replicas, but no other worker can take one; add a worker",
            core.describe_task(key)
        ))
    }
}

fn replica_targets(core: &mut Core, key: TaskKey) -> Vec<PeerId> {
    let (kind, under_way) = (core.tasks()[key].kind, core.copy_targets(key).collect::<BTreeSet<_>>());
    let lacking = core
        .workers()
        .values()
        .filter(|worker| !worker.window.is_shut && !worker.results.contains(&key) && !under_way.contains(&worker.id));
    let mut targets: Vec<_> = lacking.map(|it| (it.stored_bytes + it.arriving_bytes, it.id)).collect();
    // A task's options say where it runs, but a scattered value's where it is kept.
    if core.kinds()[kind].spec.functions.is_empty() {
        targets.retain(|&(_, id)| core.can_place(kind, id));
    }
    targets.sort_unstable();
    targets.into_iter().map(|(_, id)| id).collect()
}
