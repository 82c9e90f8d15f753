//! The depth-first order, which frees inputs early.
//!
//! Tasks arrive as a stream, so there is no whole graph to rank. They start in the order of their submission; but
//! when one finishes, its dependents and all that these still lack move to the front. A task is moved once.

use super::{State, TaskKey};
use crate::core::Core;

#[derive(Default)]
pub struct Ranks {
    front: i64,
    back: i64,
}

impl Ranks {
    /// What a task submits goes first, so that a recursion is walked depth first and few of its tasks wait at once.
    pub fn for_submission(&mut self, is_nested: bool) -> i64 {
        if is_nested {
            self.front -= 1;
            return self.front;
        }
        self.back += 1;
        self.back
    }
}

impl Core {
    pub(super) fn pull_forward(&mut self, dependents: &[TaskKey]) {
        let mut order = Vec::new();
        let mut path: Vec<(TaskKey, usize)> = Vec::new();
        for &dependent in dependents {
            // Even if it was moved before, it is about to free this result, so it goes ahead of further loads.
            if matches!(self.tasks[dependent].state, State::Waiting { missing: 1 }) {
                self.tasks[dependent].pulled = true;
                order.push(dependent);
            }
            path.extend(self.mark_pulled(dependent));
            while let Some((key, next)) = path.last_mut() {
                match self.tasks[*key].inputs.get(*next).copied() {
                    Some(input) => {
                        *next += 1;
                        path.extend(self.mark_pulled(input));
                    }
                    None => order.extend(path.pop().map(|(key, _)| key)),
                }
            }
        }
        self.graph.ranks.front -= order.len() as i64;
        for (key, rank) in order.into_iter().zip(self.graph.ranks.front..) {
            self.rerank(key, rank);
        }
    }

    fn mark_pulled(&mut self, key: TaskKey) -> Option<(TaskKey, usize)> {
        let task = &mut self.tasks[key];
        let has_not_started = matches!(task.state, State::Waiting { .. } | State::Ready | State::Queued(_));
        (has_not_started && !std::mem::replace(&mut task.pulled, true)).then_some((key, 0))
    }
}
