//! Says what a task is waiting for, and what that is waiting for, down to the root cause.

use bytesize::ByteSize;
use callsheet_protocol::Result;
use callsheet_protocol::ids::{PeerId, Ref, TaskId};
use callsheet_protocol::status::{Explanation, TaskCounts};

use super::View;
use crate::core::{State, TaskKey, forgotten};
use crate::journal::record::ActorState;
use crate::watchdog::{actor_obstacle, task_obstacle};

/// Of a longer chain, only the start and the root cause are shown.
const STEPS_SHOWN: usize = 8;
const STEPS_FOLLOWED_MAX: usize = 10_000;

impl View<'_> {
    pub(super) fn explain(&self, id: TaskId) -> Result<Explanation> {
        let task = &self.core.tasks()[*self.core.task_keys().get(&id).ok_or_else(|| forgotten(id))?];
        let mut reasons = Vec::new();
        let mut next = Some(Ref::Task(id));
        while let Some(subject) = next.filter(|_| reasons.len() < STEPS_FOLLOWED_MAX) {
            let (doing, cause) = self.step(subject);
            reasons.push(format!("{} {doing}", self.actors.describe(self.core, subject)));
            next = cause;
        }
        if let skipped @ 2.. = reasons.len().saturating_sub(STEPS_SHOWN + 1) {
            reasons.splice(STEPS_SHOWN..STEPS_SHOWN + skipped, [format!("... and so on through {skipped} more ...")]);
        }
        let mut explanation = Explanation::default();
        explanation.task = id.to_string();
        explanation.name = self.core.kinds()[task.kind].spec.name().to_owned();
        explanation.state = task.state.tally(&mut TaskCounts::default()).0.to_owned();
        explanation.reasons = reasons;
        Ok(explanation)
    }

    /// What the subject is doing, and what that depends on.
    fn step(&self, subject: Ref) -> (String, Option<Ref>) {
        let unknown = || ("is no longer known".to_owned(), None);
        match subject {
            Ref::Task(id) => self.core.task_keys().get(&id).map_or_else(unknown, |&key| self.task_step(key)),
            Ref::Actor(id) => self.actors.records().get(&id).map_or_else(unknown, |actor| match &actor.state {
                ActorState::Waiting => {
                    (format!("has no worker: {}", actor_obstacle(self.core, &self.core.kinds()[actor.kind].spec)), None)
                }
                ActorState::Starting(host) => self.running_step(subject, "is starting", *host),
                ActorState::Alive(host) => self.running_step(subject, "is alive", *host),
                ActorState::Dead(reason) => (format!("is dead: {reason}"), None),
            }),
        }
    }

    fn running_step(&self, subject: Ref, doing: &str, worker: PeerId) -> (String, Option<Ref>) {
        let worker = &self.core.workers()[&worker].name;
        match self.core.waits().target_of(subject) {
            Some(target) => {
                (format!("is on {worker}, waiting for {}", self.actors.describe(self.core, target)), Some(target))
            }
            None => (format!("{doing} on {worker}"), None),
        }
    }

    fn task_step(&self, key: TaskKey) -> (String, Option<Ref>) {
        let task = &self.core.tasks()[key];
        let kind = &self.core.kinds()[task.kind].spec;
        let cannot_start = || task_obstacle(self.core, kind).map(|obstacle| format!("cannot start: {obstacle}"));
        let doing = match &task.state {
            State::Assigned(worker) if self.core.is_held_back(key) => {
                format!("is on {}, and waits for its reader to take more items", self.core.workers()[worker].name)
            }
            State::Assigned(worker) => return self.running_step(Ref::Task(task.id), "is running or lined up", *worker),
            State::Waiting { missing } => {
                let first =
                    task.inputs.iter().map(|&input| &self.core.tasks()[input]).find(|input| !input.state.is_settled());
                return (
                    format!("is waiting for {missing} of its {} inputs", task.inputs.len()),
                    first.map(|input| Ref::Task(input.id)),
                );
            }
            State::Queued(place) => {
                cannot_start().unwrap_or_else(|| self.describe_queue(*place, !kind.options.resources.is_empty()))
            }
            State::Ready => "is ready".to_owned(),
            State::Promised(None) => "is the reply to an actor call that has not been answered".to_owned(),
            State::Promised(Some(_)) => cannot_start().unwrap_or_else(|| "is being sent to a worker".to_owned()),
            State::Deferred => "could not fetch an input, and is about to try again".to_owned(),
            State::Released => "is not needed now, and is kept only so that others can be recomputed".to_owned(),
            State::Failed(error) => format!("has failed: {error}"),
            State::Done(outcome) => {
                let holders: Vec<_> =
                    outcome.holders.iter().map(|holder| self.core.workers()[holder].name.as_str()).collect();
                let place = if holders.is_empty() { "the scheduler".to_owned() } else { holders.join(", ") };
                format!("is done; its result of {} is on {place}", ByteSize(outcome.size).display().si())
            }
        };
        (doing, None)
    }

    fn describe_queue(&self, place: Option<PeerId>, needs_resources: bool) -> String {
        let need = if needs_resources { "a free slot and its resources" } else { "a free slot" };
        match place.map(|worker| &self.core.workers()[&worker]) {
            Some(worker) => format!(
                "is ready, and one of {} waiting for {need} on {}, which has its inputs",
                worker.queue.len(),
                worker.name
            ),
            None => {
                format!("is ready, and one of {} waiting for {need} on any worker", self.core.queues().shared.len())
            }
        }
    }
}
