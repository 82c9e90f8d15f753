//! Tasks that are not free to run anywhere: readers of a confined result, and those that have asked for another worker.
//!
//! A confined result cannot leave the executor that made it, so it has one holder, is never copied, and is computed
//! again if that holder goes.

use callsheet_protocol::ids::{PeerId, Ref, Run};
use callsheet_protocol::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use super::{State, TaskKey};
use crate::core::Core;
use crate::journal::record::Record;

#[derive(Default)]
pub struct Affinity {
    /// The attempt whose result is confined.
    pub confined: FxHashMap<TaskKey, u32>,
    /// The worker that each has asked to leave.
    pub declined: FxHashMap<TaskKey, PeerId>,
}

impl Affinity {
    pub fn forget(&mut self, key: TaskKey) {
        if !self.is_empty() {
            self.confined.remove(&key);
            self.declined.remove(&key);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.confined.is_empty() && self.declined.is_empty()
    }
}

impl Core {
    pub fn on_confined(&mut self, run: Run) {
        if let Some(&key) = self.task_keys.get(&run.task).filter(|&&key| self.is_current(key, run)) {
            self.recorder.add(|| Record::Confined(run));
            self.graph.affinity.confined.insert(key, run.attempt);
        }
    }

    pub fn is_confined(&self, key: TaskKey) -> bool {
        self.graph.affinity.confined.get(&key) == Some(&self.tasks[key].attempt)
    }

    /// Each with its holder.
    pub(in crate::core) fn confined_inputs(&self, key: TaskKey) -> impl Iterator<Item = (TaskKey, PeerId)> {
        let inputs = if self.graph.affinity.confined.is_empty() { &[][..] } else { &self.tasks[key].inputs };
        inputs.iter().filter(|&&input| self.is_confined(input)).filter_map(|&input| match &self.tasks[input].state {
            State::Done(outcome) => Some((input, *outcome.holders.first()?)),
            _ => None,
        })
    }

    /// Whether it must stay in the queue that it was given.
    pub fn has_affinity(&self, key: TaskKey) -> bool {
        let affinity = &self.graph.affinity;
        !affinity.is_empty() && (affinity.declined.contains_key(&key) || self.confined_inputs(key).next().is_some())
    }

    /// Queues a ready task that [has an affinity](Self::has_affinity), or has it wait for its input, or fails it.
    pub fn place_by_affinity(&mut self, key: TaskKey) {
        let inputs: Vec<_> = self.confined_inputs(key).collect();
        if let Some(&(input, holder)) = inputs.iter().find(|(_, holder)| self.workers[holder].is_retiring) {
            self.free_copy(holder, input, self.size_of(Ref::Task(self.tasks[input].id)));
            self.lose_copy(input, holder);
            return self.evaluate(key);
        }
        let place = if inputs.is_empty() { Ok(self.next_worker(key)) } else { self.holder_of(key, &inputs).map(Some) };
        match place {
            Ok(place) => self.enqueue(key, place),
            Err(error) => self.fail(key, &error),
        }
    }

    /// The first that can run it after the one that it has declined, going round.
    fn next_worker(&mut self, key: TaskKey) -> Option<PeerId> {
        let (declined, kind) = (self.graph.affinity.declined[&key], self.tasks[key].kind);
        let mut others: Vec<_> = self.workers.keys().copied().filter(|&id| id != declined).collect();
        others.sort_by_key(|&id| (id < declined, id));
        others.into_iter().find(|&id| self.is_available(id) && self.can_place(kind, id))
    }

    fn holder_of(&mut self, key: TaskKey, inputs: &[(TaskKey, PeerId)]) -> Result<PeerId> {
        let (first, holder) = inputs[0];
        let obstacle = match inputs.iter().find(|(_, other)| *other != holder) {
            Some((input, other)) => format!(
                "that of {} cannot leave {}; make both in one task",
                self.describe_task(*input),
                self.workers[other].name
            ),
            None if self.can_place(self.tasks[key].kind, holder) => return Ok(holder),
            None => "its options keep it from running there; give both tasks the same workers and resources".to_owned(),
        };
        let (task, input, name) = (self.describe_task(key), self.describe_task(first), &self.workers[&holder].name);
        let message = format!(
            "{task} cannot start: the result of {input} cannot be pickled, so it stays on {name}, and {obstacle}"
        );
        Err(Error::new(ErrorKind::Invalid, message))
    }

    /// It waits for a tick, so that a task which keeps asking does not spin.
    pub(super) fn reschedule(&mut self, key: TaskKey, worker: PeerId) {
        self.graph.affinity.declined.insert(key, worker);
        self.set_state(key, State::Deferred);
        self.graph.deferred.push(key);
    }
}
