//! Cancels a whole job, a slice of the graph at a time.

use std::collections::VecDeque;
use std::ops::Bound;

use callsheet_protocol::ids::{JobId, PeerId, TaskId};
use callsheet_protocol::{Error, ErrorKind};

use crate::actors::Actors;
use crate::core::Core;
use crate::journal::record::ActorState;

const TASKS_PER_TURN: usize = 4096;

#[derive(Default)]
pub struct Cancellations {
    queue: VecDeque<Cancellation>,
}

pub struct Cancellation {
    pub job: JobId,
    pub asker: (PeerId, u64),
    /// How many of the job's tasks had been cancelled when it began.
    pub cancelled_before: u64,
    after: Bound<TaskId>,
}

impl Cancellations {
    /// The client stays connected, and may submit again.
    pub fn cancel_job(&mut self, job: JobId, asker: (PeerId, u64), cancelled_before: u64) {
        self.queue.push_back(Cancellation { job, asker, cancelled_before, after: Bound::Unbounded });
    }

    pub fn is_cancelling(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Returns the cancellation that this slice completes, with the number of actors that it has ended.
    pub fn advance(&mut self, core: &mut Core, actors: &mut Actors) -> Option<(Cancellation, u64)> {
        let cancellation = self.queue.pop_front()?;
        let Cancellation { job, after, .. } = cancellation;
        let slice = core.task_keys().range((after, Bound::Unbounded)).take(TASKS_PER_TURN);
        let slice: Vec<_> = slice.map(|(id, key)| (*id, *key)).collect();
        let error = Error::new(ErrorKind::Cancelled, "the job was cancelled from the dashboard");
        for &(_, key) in &slice {
            let task = &core.tasks()[key];
            if core.kinds()[task.kind].spec.job == job && task.state.stage().is_some_and(|stage| !stage.is_final()) {
                core.fail(key, &error);
            }
        }
        if let Some(&(last, _)) = slice.last().filter(|_| slice.len() == TASKS_PER_TURN) {
            self.queue.push_back(Cancellation { after: Bound::Excluded(last), ..cancellation });
            return None;
        }
        let living = actors.records().iter().filter(|(_, actor)| !matches!(actor.state, ActorState::Dead(_)));
        let ids: Vec<_> =
            living.filter(|(_, actor)| core.kinds()[actor.kind].spec.job == job).map(|(id, _)| *id).collect();
        for &id in &ids {
            let message = format!("{} was killed when its job was cancelled", actors.describe_actor(core, id));
            actors.end_actor(core, id, Error::new(ErrorKind::ActorDied, message), true);
        }
        Some((cancellation, ids.len() as u64))
    }
}
