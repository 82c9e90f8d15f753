//! Replaces executors that grow from task to task, before they crowd out the results.
//!
//! What a function leaves behind the first time is taken for imports and caches, which a new executor would only
//! load again. What it adds after that is its leak. Beyond the memory limit, that distinction is dropped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use callsheet_os::usage::Footprint;
use callsheet_protocol::messages::{FromWorker, Kind, MemoryNews};

use super::Children;
use super::child::Child;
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
    by_function: BTreeMap<String, Added>,
}

struct Added {
    at_first: u64,
    later: u64,
}

impl Growth {
    fn note(&mut self, function: &str, bytes: u64) {
        let added = bytes.saturating_sub(self.highest_at_rest);
        (self.bytes, self.highest_at_rest) = (bytes, self.highest_at_rest + added);
        if let Some(known) = self.by_function.get_mut(function) {
            known.later += added;
        } else if self.by_function.len() < FUNCTIONS_MAX {
            self.by_function.insert(function.to_owned(), Added { at_first: added, later: 0 });
        }
    }

    /// The worst function and what all have left behind, if that is at least `bytes_min`.
    fn culprit(&self, bytes_min: u64, counts_first_calls: bool) -> Option<(String, u64)> {
        let weigh = |added: &Added| added.later + if counts_first_calls { added.at_first } else { 0 };
        let leaked = self.by_function.values().map(weigh).sum::<u64>().min(self.bytes);
        let (function, _) = self.by_function.iter().max_by_key(|(_, added)| weigh(added))?;
        (leaked >= bytes_min.max(1)).then(|| (function.clone(), leaked))
    }
}

impl Children {
    /// The sum of the latest readings of the executors and their descendants.
    pub(super) fn executor_bytes(&self) -> u64 {
        self.all().iter().map(|child| child.state.lock().bytes()).sum()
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
        drop(state);
        let (total, limit) = (self.executor_bytes(), self.setup.memory_limit);
        worker.tasks.store.note_executors(total);
        let culprit = || child.state.lock().growth.culprit(limit / 8 / u64::from(self.setup.threads), total > limit);
        let Some((function, bytes)) = (total > limit / 2).then(culprit).flatten() else { return false };
        tracing::info!("replacing an executor in which `{function}` has leaked {}", ByteSize(bytes).display().si());
        worker.tell(FromWorker::Memory(MemoryNews::Leaked { job: kind.job, function, bytes }));
        true
    }

    /// Ends an executor, once the scheduler has heard of the futures that its results hold.
    pub(super) fn recycle(&self, child: &Arc<Child>) {
        let child = Arc::clone(child);
        self.later(move |worker| {
            let _ = worker.node.session.barrier();
            child.dismiss();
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
            assert_eq!(growth.culprit(50, false), None);
        }
        [("leak", 600), ("load_model", 601)].into_iter().for_each(|(function, bytes)| growth.note(function, bytes));
        assert_eq!(growth.culprit(50, false), Some(("leak".into(), 51)));
        assert_eq!(growth.culprit(50, true), Some(("load_model".into(), 601)));
    }
}
