//! Cancels a whole job, a slice of the graph at a time, except for what other jobs need.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Bound;

use callsheet_protocol::ids::{ActorId, JobId, PeerId, Ref, TaskId};
use callsheet_protocol::views::Cancelled;
use callsheet_protocol::{Error, ErrorKind};

use crate::actors::Actors;
use crate::core::{Core, State, Task};
use crate::journal::record::ActorState;

const TASKS_PER_TURN: usize = 4096;

#[derive(Default)]
pub struct Cancellations {
    queue: VecDeque<Cancellation>,
    /// Named actors that somebody other than their own client has looked up, and may again.
    looked_up: BTreeSet<ActorId>,
}

pub struct Cancellation {
    pub job: JobId,
    pub asker: (PeerId, u64),
    /// How many of the job's tasks had been cancelled when it began.
    pub cancelled_before: u64,
    after: Bound<TaskId>,
    /// A first pass over the graph finds these, and a second cancels the rest.
    needed: BTreeSet<Ref>,
    is_surveyed: bool,
    spared_tasks: u64,
}

impl Cancellations {
    /// The client stays connected, and may submit again.
    pub fn cancel_job(&mut self, job: JobId, asker: (PeerId, u64), cancelled_before: u64) {
        let (after, (needed, is_surveyed, spared_tasks)) = (Bound::Unbounded, Default::default());
        self.queue.push_back(Cancellation { job, asker, cancelled_before, after, needed, is_surveyed, spared_tasks });
    }

    pub fn note_lookup(&mut self, core: &Core, actors: &Actors, peer: PeerId, id: ActorId) {
        if core.peers()[&peer].job != core.kinds()[actors.records()[&id].kind].spec.job && self.looked_up.insert(id) {
            self.looked_up.retain(|id| actors.records().contains_key(id));
        }
    }

    pub fn is_cancelling(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Returns the cancellation that this slice completes, with all its counts but that of cancelled tasks.
    pub fn advance(&mut self, core: &mut Core, actors: &mut Actors) -> Option<(Cancellation, Cancelled)> {
        let cancellation = self.queue.front_mut()?;
        let slice = core.task_keys().range((cancellation.after, Bound::Unbounded)).take(TASKS_PER_TURN);
        let slice: Vec<_> = slice.map(|(id, key)| (*id, *key)).collect();
        let error = Error::new(ErrorKind::Cancelled, "the job was cancelled from the dashboard");
        for &(id, key) in &slice {
            let task = &core.tasks()[key];
            if !cancellation.is_surveyed {
                cancellation.survey(core, task);
            } else if core.kinds()[task.kind].spec.job == cancellation.job && is_unfinished(task) {
                match cancellation.needed.contains(&Ref::Task(id)) {
                    true => cancellation.spared_tasks += 1,
                    false => core.fail(key, &error),
                }
            }
        }
        let last = slice.last().filter(|_| slice.len() == TASKS_PER_TURN);
        cancellation.after = last.map_or(Bound::Unbounded, |(id, _)| Bound::Excluded(*id));
        if last.is_some() || !std::mem::replace(&mut cancellation.is_surveyed, true) {
            return None;
        }
        let cancellation = self.queue.pop_front()?;
        let counts = self.kill_actors(core, actors, &cancellation);
        Some((cancellation, counts))
    }

    fn kill_actors(&self, core: &mut Core, actors: &mut Actors, cancellation: &Cancellation) -> Cancelled {
        let &Cancellation { job, ref needed, spared_tasks, .. } = cancellation;
        let is_shared = |id: ActorId| {
            self.looked_up.contains(&id)
                || needed.contains(&Ref::Actor(id))
                || core.holders_of_actor(id).any(|peer| is_other_client(core, peer, job))
                || core.jobs().iter().any(|(other, state)| *other != job && state.pins.contains(&Ref::Actor(id)))
        };
        let own = actors.records().iter().filter(|(_, actor)| core.kinds()[actor.kind].spec.job == job);
        let living = own.filter(|(_, actor)| !matches!(actor.state, ActorState::Dead(_)));
        let living: Vec<_> = living.map(|(id, actor)| (*id, is_shared(*id), actor.name.is_some())).collect();
        // Nobody knows which handles an actor keeps. One without a name ends by itself with its last.
        let has_shared = living.iter().any(|(_, is_shared, _)| *is_shared);
        let doomed = living.iter().filter(|(_, is_shared, is_named)| !is_shared && (*is_named || !has_shared));
        let mut counts = Cancelled { spared_tasks, spared_actors: living.len() as u64, ..Cancelled::default() };
        for &(id, ..) in doomed {
            let message = format!("{} was killed when its job was cancelled", actors.describe_actor(core, id));
            actors.end_actor(core, id, Error::new(ErrorKind::ActorDied, message), true);
            (counts.actors, counts.spared_actors) = (counts.actors + 1, counts.spared_actors - 1);
        }
        counts
    }
}

impl Cancellation {
    /// Notes all that a task needs, if it is another job's or another client wants it.
    fn survey(&mut self, core: &Core, task: &Task) {
        let is_own = core.kinds()[task.kind].spec.job == self.job;
        if is_own && !task.wanted_by.iter().any(|&peer| is_other_client(core, peer, self.job)) {
            return;
        }
        let mut found: Vec<_> = if is_own { vec![Ref::Task(task.id)] } else { needs_of(core, task).collect() };
        while let Some(reference) = found.pop() {
            let task = if let Ref::Task(id) = reference { core.task_keys().get(&id) } else { None };
            let task = task.map(|&key| &core.tasks()[key]);
            if task.is_none_or(|task| core.kinds()[task.kind].spec.job == self.job) && self.needed.insert(reference) {
                found.extend(task.into_iter().flat_map(|task| needs_of(core, task)));
            }
        }
    }
}

fn is_unfinished(task: &Task) -> bool {
    task.state.stage().is_some_and(|stage| !stage.is_final())
}

fn is_other_client(core: &Core, peer: PeerId, job: JobId) -> bool {
    core.peers().get(&peer).is_some_and(|peer| !peer.runs_tasks && peer.job != job)
}

fn needs_of<'a>(core: &'a Core, task: &'a Task) -> impl Iterator<Item = Ref> {
    let (inputs, holds) = match &task.state {
        State::Done(outcome) => (&[][..], &outcome.contains[..]),
        _ if is_unfinished(task) => (&task.inputs[..], &task.holds[..]),
        _ => Default::default(),
    };
    inputs.iter().map(|&input| Ref::Task(core.tasks()[input].id)).chain(holds.iter().copied())
}
