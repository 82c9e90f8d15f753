//! Cancels a whole job, a slice of the graph at a time.

use std::collections::VecDeque;
use std::ops::Bound;

use callsheet_protocol::ids::{JobId, PeerId, TaskId};
use callsheet_protocol::views::Cancelled;
use callsheet_protocol::{Error, ErrorKind, Result};

use super::Machine;
use super::actors::ActorState;

const TASKS_PER_TURN: usize = 4096;

pub(super) type Cancellations = VecDeque<Cancellation>;

pub(super) struct Cancellation {
    job: JobId,
    asker: (PeerId, u64),
    after: Bound<TaskId>,
    cancelled_before: u64,
}

impl Machine {
    /// The client stays connected, and may submit again.
    pub(super) fn cancel_job(&mut self, peer: PeerId, request: u64, job: JobId) {
        match self.cancelled_in(job) {
            Ok(cancelled_before) => {
                let (asker, after) = ((peer, request), Bound::Unbounded);
                self.cancellations.push_back(Cancellation { job, asker, after, cancelled_before });
            }
            Err(error) => self.answer(peer, request, Err::<(), _>(error)),
        }
    }

    fn cancelled_in(&self, job: JobId) -> Result<u64> {
        Ok(self.job_view(self.job_record(job)?).tasks.cancelled)
    }

    pub(super) fn go_on_cancelling(&mut self) {
        let Some(cancellation) = self.cancellations.pop_front() else { return };
        let Cancellation { job, asker: (peer, request), after, cancelled_before } = cancellation;
        let slice = self.task_keys.range((after, Bound::Unbounded)).take(TASKS_PER_TURN);
        let slice: Vec<_> = slice.map(|(id, key)| (*id, *key)).collect();
        let error = Error::new(ErrorKind::Cancelled, "the job was cancelled from the dashboard");
        for &(_, key) in &slice {
            let task = &self.tasks[key];
            if self.kinds[task.kind].spec.job == job && task.state.stage().is_some_and(|stage| !stage.is_final()) {
                self.fail(key, &error);
            }
        }
        if let Some(&(last, _)) = slice.last().filter(|_| slice.len() == TASKS_PER_TURN) {
            return self.cancellations.push_back(Cancellation { after: Bound::Excluded(last), ..cancellation });
        }
        let living = self.actors.records.iter().filter(|(_, actor)| !matches!(actor.state, ActorState::Dead(_)));
        let actors: Vec<_> =
            living.filter(|(_, actor)| self.kinds[actor.kind].spec.job == job).map(|(id, _)| *id).collect();
        for &id in &actors {
            let message = format!("{} was killed when its job was cancelled", self.describe_actor(id));
            self.end_actor(id, Error::new(ErrorKind::ActorDied, message), true);
        }
        let tasks = self.cancelled_in(job).unwrap_or(0).saturating_sub(cancelled_before);
        if self.peers.contains_key(&peer) {
            self.answer(peer, request, Ok(Cancelled { tasks, actors: actors.len() as u64 }));
        }
    }
}
