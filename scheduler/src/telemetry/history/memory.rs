//! What a lack of memory has cost each job.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use callsheet_protocol::ids::{JobId, PeerId};

use crate::core::{Core, clipped};
use crate::telemetry::Telemetry;

const LEAKS_PER_JOB_MAX: usize = 16;
const TEXT_BYTES_MAX: usize = 4096;

/// What a lack of memory has cost one job.
#[derive(Default)]
pub struct MemoryCosts {
    /// How long its tasks waited for room or for the disk, on each worker.
    pub waits: BTreeMap<PeerId, Duration>,
    /// By function.
    pub leaks: BTreeMap<String, Leak>,
}

#[derive(Default)]
pub struct Leak {
    pub executors: u64,
    pub bytes: u64,
}

impl Telemetry {
    /// Returns a warning for the first leak of a function.
    pub fn on_leaked(&mut self, core: &Core, id: PeerId, job: JobId, function: &str, bytes: u64) -> Option<String> {
        let function = clipped(function, TEXT_BYTES_MAX);
        let leaks = &mut self.memory_costs(job)?.leaks;
        if leaks.len() >= LEAKS_PER_JOB_MAX && !leaks.contains_key(&function) {
            return None;
        }
        let leak = leaks.entry(function.clone()).or_default();
        (leak.executors, leak.bytes) = (leak.executors + 1, leak.bytes.saturating_add(bytes));
        (leak.executors == 1).then(|| {
            format!(
                "`{function}` leaks memory: it left {} behind in an executor of {}, which has been replaced; \
                 look for globals or caches that grow with each call",
                ByteSize(bytes).display().si(),
                core.workers()[&id].name,
            )
        })
    }

    fn memory_costs(&mut self, job: JobId) -> Option<&mut MemoryCosts> {
        let log = &mut self.jobs;
        Some(&mut log.records.get_mut(*log.by_id.get(&job)?)?.memory)
    }

    pub fn record_memory_wait(&mut self, id: PeerId, job: JobId, wait: Duration) {
        if let Some(costs) = self.memory_costs(job) {
            let total = costs.waits.entry(id).or_default();
            *total = total.saturating_add(wait);
        }
    }
}
