//! Replaces executors that grow from task to task, before they crowd out the results.
//!
//! What a function leaves behind the first time is taken for imports and caches, which a new executor would only
//! load again. What it adds after that is its leak.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use callsheet_protocol::messages::{FromWorker, Kind, MemoryNews};

use super::child::Child;
use super::{Children, Footprint};
use crate::worker::Worker;

/// Measuring costs several short tasks' time.
const MEASURE_EVERY: Duration = Duration::from_millis(5);
const FUNCTIONS_MAX: usize = 1024;

/// How an executor's memory has grown between tasks.
#[derive(Default)]
pub(super) struct Growth {
    /// The latest reading, between tasks or not.
    pub bytes: u64,
    highest_at_rest: u64,
    measured: Option<Instant>,
    leaked_by: BTreeMap<String, u64>,
}

impl Growth {
    fn note(&mut self, function: &str, bytes: u64) {
        let added = bytes.saturating_sub(self.highest_at_rest);
        (self.bytes, self.highest_at_rest) = (bytes, self.highest_at_rest + added);
        if let Some(leaked) = self.leaked_by.get_mut(function) {
            *leaked += added;
        } else if self.leaked_by.len() < FUNCTIONS_MAX {
            self.leaked_by.insert(function.to_owned(), 0);
        }
    }

    /// The worst function and all leaks together, if those are at least `bytes_min`.
    fn culprit(&self, bytes_min: u64) -> Option<(&str, u64)> {
        let leaked = self.leaked_by.values().sum::<u64>().min(self.bytes);
        let (function, _) = self.leaked_by.iter().max_by_key(|(_, bytes)| **bytes)?;
        (leaked >= bytes_min.max(1)).then_some((function, leaked))
    }
}

impl Children {
    /// The sum of the executors' latest readings.
    pub(super) fn executor_bytes(&self) -> u64 {
        self.all().iter().map(|child| child.state.lock().growth.bytes).sum()
    }

    /// For an executor that has just run out of tasks, the last being of this kind. Says whether it should be replaced:
    /// when executors take half the worker's memory, and its leaks an eighth of one thread's share.
    pub(super) fn has_leaked(&self, worker: &Worker, child: &Child, kind: &Kind) -> bool {
        let mut state = child.state.lock();
        if state.growth.measured.is_some_and(|last| last.elapsed() < MEASURE_EVERY) {
            return false;
        }
        state.growth.measured = Some(Instant::now());
        state.growth.note(kind.name(), Footprint::of(child.pid).unwrap_or_default().private_bytes);
        let culprit = state.growth.culprit(self.setup.memory_limit / 8 / u64::from(self.setup.threads));
        let culprit = culprit.map(|(function, bytes)| (function.to_owned(), bytes));
        drop(state);
        let total = self.executor_bytes();
        worker.tasks.store.note_executors(total);
        let Some((function, bytes)) = culprit.filter(|_| total > self.setup.memory_limit / 2) else { return false };
        tracing::info!("replacing an executor in which `{function}` has leaked {}", ByteSize(bytes).display().si());
        worker.tell(FromWorker::Memory(MemoryNews::Leaked { job: kind.job, function, bytes }));
        true
    }

    /// Ends an executor, once the scheduler has heard of the futures that its results hold.
    pub(super) fn recycle(&self, child: &Arc<Child>) {
        let child = Arc::clone(child);
        self.later(move |worker| {
            let _ = worker.station.session.barrier();
            child.kill(None);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_is_no_leak_and_the_function_that_goes_on_growing_is_named() {
        let mut growth = Growth::default();
        for (function, bytes) in [("load_model", 500), ("leak", 550), ("load_model", 550), ("tidy", 540)] {
            growth.note(function, bytes);
            assert_eq!(growth.culprit(50), None);
        }
        [("leak", 600), ("load_model", 601)].into_iter().for_each(|(function, bytes)| growth.note(function, bytes));
        assert_eq!(growth.culprit(50), Some(("leak", 51)));
    }
}
