//! Requests about the whole cluster. These are rare, and may look at every task.

use callsheet_protocol::ids::{PeerId, Ref, TaskId};
use callsheet_protocol::measurements::Line;
use callsheet_protocol::messages::{Question, ToClient};
use callsheet_protocol::{Error, ErrorKind};

use super::graph::State;
use super::{Machine, TaskKey};

impl Machine {
    /// The id, size and holders of results. One that the scheduler keeps itself has no holder.
    pub(super) fn holdings(&self, tasks: Option<Vec<TaskId>>) -> Vec<(TaskId, u64, Vec<String>)> {
        let keys: Vec<TaskKey> = match tasks {
            Some(tasks) => tasks.iter().filter_map(|task| self.task_keys.get(task)).copied().collect(),
            None => self.task_keys.values().copied().collect(),
        };
        let holding = |key: TaskKey| {
            let State::Done(outcome) = &self.tasks[key].state else { return None };
            Some((
                self.tasks[key].id,
                outcome.size,
                outcome.holders.iter().map(|holder| self.workers[holder].name.clone()).collect(),
            ))
        };
        keys.into_iter().filter_map(holding).collect()
    }

    pub(super) fn restart(&mut self, peer: PeerId, request: u64) {
        let error = Error::new(ErrorKind::Cancelled, "the cluster was restarted");
        for key in self.task_keys.values().copied().collect::<Vec<_>>() {
            self.fail(key, &error);
        }
        for actor in self.actors.records.keys().copied().collect::<Vec<_>>() {
            self.end_actor(actor, Error::new(ErrorKind::ActorDied, error.to_string()), true);
        }
        self.coordination.clear_values();
        self.ask(peer, request, &[], &Question::Restart);
    }

    /// Sends what tasks and actors have printed to the clients whose jobs they belong to.
    pub(super) fn forward_output(&mut self, lines: &[Line]) {
        for line in lines {
            let Some((source, job)) = line.source else { continue };
            let Some(owner) = self.jobs.get(&job).and_then(|job| job.owner) else { continue };
            let source = match source {
                Ref::Task(id) => match self.task_keys.get(&id) {
                    Some(&key) => format!("{} {id}", self.kinds[self.tasks[key].kind].spec.name()),
                    None => id.to_string(),
                },
                Ref::Actor(id) => {
                    let name = self.actors.records.get(&id).map_or("actor", |actor| self.kinds[actor.kind].spec.name());
                    format!("{name} {:.8}", id.to_string())
                }
            };
            self.out.client(owner, ToClient::Output { source, stream: line.stream, text: line.text.clone() });
        }
    }
}
