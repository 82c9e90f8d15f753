//! Replaces executors that grow from task to task, before they crowd out the results.
//!
//! What a function leaves behind the first time is taken for imports and caches, which a new executor would only
//! load again. What it adds after that is its leak. Beyond the memory limit, that distinction is dropped.
//! What plugins load, and results that are confined to the executor, never count.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use callsheet_protocol::ids::JobId;
use callsheet_protocol::messages::{FromWorker, MemoryNews};
use callsheet_transport::gauge::Gauge;

use super::executor::{Executor, dismissed};
use super::{Effect, ExecutorId, Pool, Task};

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
    pub fn is_reading_due(&self, now: Instant) -> bool {
        self.measured.is_none_or(|last| now >= last + MEASURE_EVERY)
    }

    /// Takes a reading of memory that is meant to be there.
    pub fn accept(&mut self, bytes: u64) {
        (self.bytes, self.highest_at_rest) = (bytes, self.highest_at_rest.max(bytes));
    }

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

impl<T: Task, P: AsRef<Gauge>> Pool<T, P> {
    /// The sum of the latest readings of the executors and their descendants.
    pub fn bytes(&self) -> u64 {
        self.executors.values().map(Executor::bytes).sum()
    }

    /// Takes the reading that [`Effect::Measure`] asked for. The executor is retired if executors take half the
    /// worker's memory, and its leaks an eighth of one thread's share. Otherwise it is free for more work.
    pub fn check_for_leak(&mut self, id: ExecutorId, job: JobId, function: &str, bytes: u64) {
        let (others, limit) = (self.bytes(), self.capacity.memory);
        let Some(executor) = self.executors.get_mut(&id).filter(|executor| executor.is_idle()) else { return };
        let total = others - executor.growth.bytes + bytes;
        executor.growth.measured = Some(self.now);
        if !executor.confined.is_empty() {
            executor.growth.accept(bytes);
            return self.release(id);
        }
        executor.growth.note(function, bytes);
        let culprit = || executor.growth.culprit(limit / 8 / u64::from(self.capacity.threads), total > limit);
        let Some((function, bytes)) = (total > limit / 2).then(culprit).flatten() else { return self.release(id) };
        executor.fate = Some(dismissed());
        self.effects.push(Effect::Report(FromWorker::Memory(MemoryNews::Leaked { job, function, bytes })));
        self.effects.push(Effect::Retire(id));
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
