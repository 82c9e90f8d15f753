//! Whose results each worker holds.

use std::collections::VecDeque;
use std::sync::Arc;

use callsheet_protocol::ids::{PeerId, TaskId};
use rustc_hash::FxHashMap;

use super::jobs::{GroupKey, JobLog};
use crate::core::{Core, KindKey, TaskSummary};
use crate::telemetry::Telemetry;

/// A transfer is reported a moment after it has ended, and its result may have gone by then.
const FREED_KEPT: usize = 20_000;

/// A task's group, and the key that its submitter gave it.
type Identity = (GroupKey, Option<Arc<str>>);

#[derive(Default)]
pub struct FreedResults {
    identities: FxHashMap<TaskId, Identity>,
    order: VecDeque<TaskId>,
}

impl JobLog {
    pub fn uncount_stored(&mut self, group: GroupKey, bytes: u64) {
        if let Some(group) = self.groups.get_mut(group) {
            group.stored_bytes -= bytes;
        }
    }
}

impl Telemetry {
    pub(in crate::telemetry) fn record_stored(&mut self, worker: PeerId, kind: KindKey, size: u64) {
        let Some(worker) = self.workers.get_mut(&worker) else { return };
        *worker.stored.entry(self.kinds[kind]).or_default() += size;
        let group = &mut self.jobs.groups[self.kinds[kind]];
        group.stored_bytes += size;
        group.peak_stored_bytes = group.peak_stored_bytes.max(group.stored_bytes);
    }

    pub(in crate::telemetry) fn record_freed(&mut self, worker: PeerId, task: &TaskSummary, size: u64) {
        let (group, freed) = (self.kinds[task.kind], &mut self.freed);
        if let Some(worker) = self.workers.get_mut(&worker) {
            match worker.stored.get(&group).map_or(0, |bytes| bytes - size) {
                0 => worker.stored.remove(&group),
                left => worker.stored.insert(group, left),
            };
            self.jobs.uncount_stored(group, size);
        }
        if freed.identities.insert(task.id, (group, self.tasks[task.key].key.clone())).is_none() {
            freed.order.push_back(task.id);
        }
        if freed.order.len() > FREED_KEPT
            && let Some(oldest) = freed.order.pop_front()
        {
            freed.identities.remove(&oldest);
        }
    }

    pub(super) fn identity_of(&self, core: &Core, task: TaskId) -> Option<Identity> {
        let known = core.task_keys().get(&task);
        let known = known.map(|&key| (self.kinds[core.tasks()[key].kind], self.tasks[key].key.clone()));
        known.or_else(|| self.freed.identities.get(&task).cloned())
    }
}
