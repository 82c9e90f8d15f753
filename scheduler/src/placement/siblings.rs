//! On a worker that spills, runs the tasks that take parts of one large result together, while it is in memory.
//!
//! In depth-first order, a rechunk would read every source block from disk again for each block that it makes.

use std::collections::{BTreeMap, VecDeque};

use callsheet_protocol::ids::PeerId;

use super::{Placement, may_take};
use crate::core::{Core, State, TaskKey};

/// Siblings go ahead of their turn until they are expected to have made this many times their input. Beyond that they
/// share it and do not divide it, and going breadth first would fill memory.
const OUTPUT_FACTOR: u64 = 2;
/// A thief notes this many siblings of what it steals.
const STOLEN_MAX: usize = 1024;
const RECENT_INPUTS: usize = 4;

#[derive(Default)]
pub struct Siblings {
    /// Tasks that were queued here, by their largest input. Some may have left the queue since.
    by_input: BTreeMap<TaskKey, VecDeque<TaskKey>>,
    /// Those of the latest task that had any, and the bytes that they may still make.
    next: VecDeque<TaskKey>,
    allowance: u64,
    /// The inputs of the latest such groups, newest first.
    recent: VecDeque<TaskKey>,
}

impl Placement {
    pub(super) fn note_sibling(&mut self, core: &Core, key: TaskKey, home: PeerId) {
        if core.workers()[&home].may_spill()
            && let Some((_, input)) = largest_input(core, key, home)
            && core.tasks()[input].keepers > 1
        {
            let task = &core.tasks()[key];
            let (was_given_back, bytes) = (task.attempt > 0, core.kinds()[task.kind].result_bytes());
            let siblings = self.siblings.entry(home).or_default();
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
    pub(super) fn prefer_sibling(&mut self, core: &mut Core, best: TaskKey, id: PeerId) -> TaskKey {
        while let Some(siblings) = self.siblings.get_mut(&id)
            && let Some(&key) = siblings.next.front()
        {
            if !core.tasks().get(key).is_some_and(|task| matches!(task.state, State::Queued(_))) {
                siblings.next.pop_front();
                continue;
            }
            let [sibling, other] =
                [key, best].map(|key| (&core.kinds()[core.tasks()[key].kind], core.tasks()[key].priority));
            let bytes = sibling.0.result_bytes();
            if sibling.0.spec.job != other.0.spec.job || sibling.1 < other.1 {
                return best;
            }
            if bytes > siblings.allowance || !may_take(core, id, key) {
                siblings.next.clear();
                break;
            }
            siblings.allowance -= bytes;
            return key;
        }
        if let State::Queued(Some(home)) = core.tasks()[best].state
            && let Some(Siblings { by_input, .. }) = self.siblings.get_mut(&home)
            && !by_input.is_empty()
            && let Some((size, input)) = largest_input(core, best, home)
        {
            let stolen = |all: &VecDeque<_>| all.iter().rev().take(STOLEN_MAX).copied().collect();
            let next = if home == id { by_input.remove(&input) } else { by_input.get(&input).map(stolen) };
            let siblings = self.siblings.entry(id).or_default();
            (siblings.next, siblings.allowance) = (next.unwrap_or_default(), size * OUTPUT_FACTOR);
            siblings.recent.push_front(input);
            siblings.recent.truncate(RECENT_INPUTS);
        }
        best
    }

    pub fn on_copy_dropped(&mut self, id: PeerId, input: TaskKey) {
        if let Some(siblings) = self.siblings.get_mut(&id) {
            siblings.by_input.remove(&input);
        }
    }
}

/// Of those that the worker holds, with its size.
fn largest_input(core: &Core, key: TaskKey, id: PeerId) -> Option<(u64, TaskKey)> {
    let held = core.tasks()[key].inputs.iter().filter_map(|&input| match &core.tasks()[input].state {
        State::Done(outcome) if outcome.holders.contains(&id) => Some((outcome.size, input)),
        _ => None,
    });
    held.max()
}
