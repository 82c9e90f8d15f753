//! On a worker that spills, runs the tasks that take parts of one large result together, while it is in memory.
//!
//! In depth-first order, a rechunk would read every source block from disk again for each block that it makes.

use std::collections::{BTreeMap, VecDeque};

use callsheet_protocol::ids::PeerId;

use crate::machine::graph::State;
use crate::machine::{Machine, TaskKey};

/// Siblings go ahead of their turn until they are expected to have made this many times their input. Beyond that they
/// share it and do not divide it, and going breadth first would fill memory.
const OUTPUT_FACTOR: u64 = 2;
/// A thief notes this many siblings of what it steals.
const STOLEN_MAX: usize = 1024;
const RECENT_INPUTS: usize = 4;

#[derive(Default)]
pub(in crate::machine) struct Siblings {
    /// Tasks that were queued here, by their largest input. Some may have left the queue since.
    by_input: BTreeMap<TaskKey, VecDeque<TaskKey>>,
    /// Those of the latest task that had any, and the bytes that they may still make.
    next: VecDeque<TaskKey>,
    allowance: u64,
    /// The inputs of the latest such groups, newest first.
    recent: VecDeque<TaskKey>,
}

impl Siblings {
    pub fn forget_input(&mut self, input: TaskKey) {
        self.by_input.remove(&input);
    }
}

impl Machine {
    pub(super) fn note_sibling(&mut self, key: TaskKey, home: PeerId) {
        if self.workers[&home].may_spill()
            && let Some((_, input)) = self.largest_input(key, home)
            && self.tasks[input].keepers > 1
        {
            let task = &self.tasks[key];
            let (was_given_back, bytes) = (task.attempt > 0, self.kinds[task.kind].result_bytes());
            let siblings = &mut self.worker(home).siblings;
            // A worker is asked for its tasks back while it reads their input, which must not part them from it.
            if was_given_back && siblings.recent.contains(&input) {
                siblings.next.push_front(key);
                siblings.allowance += bytes;
            } else {
                siblings.by_input.entry(input).or_default().push_back(key);
            }
        }
    }

    /// The task to run in place of `best`: a sibling of an earlier one, if it is of the same job and as urgent.
    pub(super) fn prefer_sibling(&mut self, best: TaskKey, id: PeerId) -> TaskKey {
        while let Some(&key) = self.workers[&id].siblings.next.front() {
            if !self.tasks.get(key).is_some_and(|task| matches!(task.state, State::Queued(_))) {
                self.worker(id).siblings.next.pop_front();
                continue;
            }
            let [sibling, other] = [key, best].map(|key| (&self.kinds[self.tasks[key].kind], self.tasks[key].priority));
            let bytes = sibling.0.result_bytes();
            if sibling.0.spec.job != other.0.spec.job || sibling.1 < other.1 {
                return best;
            }
            if bytes > self.workers[&id].siblings.allowance || !self.may_take(id, key) {
                self.worker(id).siblings.next.clear();
                break;
            }
            self.worker(id).siblings.allowance -= bytes;
            return key;
        }
        if let State::Queued(Some(home)) = self.tasks[best].state
            && !self.workers[&home].siblings.by_input.is_empty()
            && let Some((size, input)) = self.largest_input(best, home)
        {
            let by_input = &mut self.worker(home).siblings.by_input;
            let stolen = |all: &VecDeque<_>| all.iter().rev().take(STOLEN_MAX).copied().collect();
            let next = if home == id { by_input.remove(&input) } else { by_input.get(&input).map(stolen) };
            let siblings = &mut self.worker(id).siblings;
            (siblings.next, siblings.allowance) = (next.unwrap_or_default(), size * OUTPUT_FACTOR);
            siblings.recent.push_front(input);
            siblings.recent.truncate(RECENT_INPUTS);
        }
        best
    }

    /// Of those that the worker holds, with its size.
    fn largest_input(&self, key: TaskKey, id: PeerId) -> Option<(u64, TaskKey)> {
        let held = self.tasks[key].inputs.iter().filter_map(|&input| match &self.tasks[input].state {
            State::Done(outcome) if outcome.holders.contains(&id) => Some((outcome.size, input)),
            _ => None,
        });
        held.max()
    }
}
