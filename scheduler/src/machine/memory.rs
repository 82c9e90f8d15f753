//! Acts on what workers say about their memory and disks.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use callsheet_protocol::Error;
use callsheet_protocol::ids::{JobId, PeerId, Run};
use callsheet_protocol::messages::{MemoryNews, ToClient};

use super::graph::State;
use super::history::clipped;
use super::history::entries::Ending;
use super::{Machine, TaskKey};
use crate::journal::record::Record;

const LEAKS_PER_JOB_MAX: usize = 16;
const TEXT_BYTES_MAX: usize = 4096;

/// What a lack of memory has cost one job.
#[derive(Default)]
pub(super) struct MemoryCosts {
    /// How long its tasks waited for room or for the disk, on each worker.
    pub waits: BTreeMap<PeerId, Duration>,
    /// By function.
    pub leaks: BTreeMap<String, Leak>,
}

#[derive(Default)]
pub(super) struct Leak {
    pub executors: u64,
    pub bytes: u64,
}

impl Machine {
    pub(super) fn on_memory_news(&mut self, id: PeerId, news: MemoryNews) {
        match news {
            MemoryNews::State(mut state) => {
                state.trouble = state.trouble.map(|trouble| clipped(&trouble, TEXT_BYTES_MAX));
                self.worker(id).memory = *state;
                self.touch(id);
            }
            MemoryNews::Damaged(result) => self.on_damaged(id, result),
            MemoryNews::NotStored(result, error) => self.on_not_stored(id, result, error),
            MemoryNews::Waited(job, wait) => {
                if let Some(costs) = self.memory_costs(job) {
                    let total = costs.waits.entry(id).or_default();
                    *total = total.saturating_add(wait);
                }
            }
            MemoryNews::Leaked { job, function, bytes } => self.on_leaked(id, job, &function, bytes),
        }
    }

    /// Stops counting on a copy that its worker no longer has. If it was the last, the result is lost.
    pub(super) fn lose_copy(&mut self, key: TaskKey, id: PeerId) {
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
        self.enter(key, Ending::Lost, Some(id), None);
        self.leave_state(key, State::Released);
        self.graph.tasks_to_review.push(key);
    }

    fn on_damaged(&mut self, id: PeerId, result: Run) {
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

    fn on_not_stored(&mut self, id: PeerId, result: Run, error: Option<Error>) {
        self.settle_copy(result, id, false);
        if let (Some(&key), Some(error)) = (self.task_keys.get(&result.task), error)
            && self.tasks[key].run() == result
            && self.workers[&id].uploads.contains(&key)
        {
            self.fail(key, &error.context(format!("{} cannot be stored", self.describe_task(key))));
        }
    }

    fn on_leaked(&mut self, id: PeerId, job: JobId, function: &str, bytes: u64) {
        let function = clipped(function, TEXT_BYTES_MAX);
        let Some(MemoryCosts { leaks, .. }) = self.memory_costs(job) else { return };
        if leaks.len() >= LEAKS_PER_JOB_MAX && !leaks.contains_key(&function) {
            return;
        }
        let leak = leaks.entry(function.clone()).or_default();
        (leak.executors, leak.bytes) = (leak.executors + 1, leak.bytes.saturating_add(bytes));
        if leak.executors == 1 {
            let warning = format!(
                "`{function}` leaks memory: it left {} behind in an executor of {}, which has been replaced; \
                 look for globals or caches that grow with each call",
                ByteSize(bytes).display().si(),
                self.workers[&id].name,
            );
            tracing::warn!("{warning}");
            let owner = self.jobs.get(&job).and_then(|job| job.owner);
            owner.into_iter().for_each(|owner| self.out.client(owner, ToClient::Warning(warning.clone())));
        }
    }

    fn memory_costs(&mut self, job: JobId) -> Option<&mut MemoryCosts> {
        let ledger = &mut self.history.jobs;
        Some(&mut ledger.records.get_mut(*ledger.by_id.get(&job)?)?.memory)
    }
}
