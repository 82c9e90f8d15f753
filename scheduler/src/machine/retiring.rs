//! Empties a worker that is about to leave: its tasks finish, and its results, actors and backups go to others.

use std::collections::BTreeSet;
use std::mem;

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{ToClient, ToWorker};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::graph::State;
use super::{Machine, TaskKey, Worker};
use crate::journal::record::{ActorState, Record};

/// Results that are being copied off one worker at a time.
const BATCH_RESULTS_MAX: usize = 4096;
/// After this many batches in a row have moved nothing, the worker leaves with the rest.
const FRUITLESS_BATCHES_MAX: u32 = 100;

#[derive(Default)]
pub(super) struct Retirement {
    batch: Vec<TaskKey>,
    /// How many results only it had when that batch began.
    unique: usize,
    fruitless_batches: u32,
    is_dismissed: bool,
}

#[derive(Default)]
pub(super) struct Retirements {
    pub workers: BTreeSet<PeerId>,
    requests: Vec<Request>,
}

struct Request {
    peer: PeerId,
    request: u64,
    awaited: BTreeSet<PeerId>,
    losses: Vec<String>,
}

impl Retirements {
    pub fn forget_peer(&mut self, peer: PeerId) {
        self.requests.retain(|request| request.peer != peer);
    }
}

impl Machine {
    /// Answered, with a line for each worker that could not hand everything over, when all have left.
    pub(super) fn retire(&mut self, peer: PeerId, request: u64, names: &[String]) {
        match self.workers_to_retire(names) {
            Err(error) => self.answer(peer, request, Err::<(), _>(error)),
            Ok(awaited) if awaited.is_empty() => self.answer(peer, request, Ok(Vec::<String>::new())),
            Ok(awaited) => {
                // All are marked first, so that nothing is handed from one of them to another.
                awaited.iter().for_each(|&id| self.begin_retiring(id));
                awaited.iter().for_each(|&id| self.repeat_retirement(id));
                self.retirements.requests.push(Request { peer, request, awaited, losses: Vec::new() });
            }
        }
    }

    fn workers_to_retire(&self, names: &[String]) -> Result<BTreeSet<PeerId>> {
        let leaving = names.iter().map(|name| self.worker_named(name)).collect::<Result<BTreeSet<_>>>()?;
        let has_heir = self.workers.iter().any(|(id, worker)| !leaving.contains(id) && worker.retirement.is_none());
        let has_estate =
            |worker: &&Worker| worker.retirement.is_none() && !(worker.results.is_empty() && worker.actors.is_empty());
        match leaving.iter().map(|id| &self.workers[id]).find(has_estate).filter(|_| !has_heir) {
            Some(Worker { name, .. }) => {
                let message =
                    format!("no worker would be left to take the results and actors of {name}; start another first");
                Err(Error::new(ErrorKind::Invalid, message))
            }
            None => Ok(leaving),
        }
    }

    pub(super) fn begin_retiring(&mut self, id: PeerId) {
        if self.retirements.workers.insert(id) {
            self.recorder.add(|| Record::Retiring(id));
            self.worker(id).retirement = Some(Retirement::default());
            self.reopen_window(id);
            self.note_incident(format!("{} is retiring", self.workers[&id].name));
        }
    }

    /// Sets the emptying going, or going again.
    pub(super) fn repeat_retirement(&mut self, id: PeerId) {
        let Some(retirement) = &mut self.worker(id).retirement else { return };
        retirement.is_dismissed = false;
        self.relax_kinds();
        let worker = self.worker(id);
        let (queued, actors): (Vec<_>, _) = (worker.queue.tasks().collect(), &worker.actors | &worker.backups);
        for key in queued {
            self.dequeue(key, Some(id));
            self.enqueue(key);
        }
        self.out.worker(id, ToWorker::GiveBack(u32::MAX));
        actors.into_iter().for_each(|actor| self.protect_actor(actor));
    }

    pub(super) fn advance_retirements(&mut self) {
        for id in self.retirements.workers.difference(&self.out.unsquared).copied().collect::<Vec<_>>() {
            let heirs: Vec<_> = self.workers.keys().copied().filter(|&heir| self.is_available(heir)).collect();
            // One that is absent may come back.
            let has_heirs = self.workers.len() > self.retirements.workers.len();
            let has_results = has_heirs && self.hand_over_results(id, &heirs);
            let worker = &self.workers[&id];
            let is_moving = |actor| {
                let actor = &self.actors.records[actor];
                !matches!(actor.state, ActorState::Alive(_)) || actor.life.order.is_some_and(|order| order.is_final)
            };
            // Without other workers, tasks that wait for tasks would wait for ever.
            let is_working = worker.runs.len() > if has_heirs { 0 } else { worker.window.lent as usize };
            let is_needed = is_working || has_results || !worker.uploads.is_empty() || !worker.backups.is_empty();
            if !is_needed
                && !worker.actors.iter().any(is_moving)
                && let Some(retirement) = &mut self.worker(id).retirement
                && !mem::replace(&mut retirement.is_dismissed, true)
            {
                self.out.client(id, ToClient::Farewell(Error::new(ErrorKind::Cancelled, "it has retired")));
            }
        }
    }

    fn results_only_on(&self, worker: &Worker) -> Vec<TaskKey> {
        let stays = |holder: &PeerId| self.workers.get(holder).is_some_and(|worker| worker.retirement.is_none());
        let is_unique = |key: &TaskKey| matches!(&self.tasks[*key].state, State::Done(outcome) if !outcome.holders.iter().any(stays));
        worker.results.iter().copied().filter(is_unique).collect()
    }

    /// Says whether there is more to wait for.
    fn hand_over_results(&mut self, id: PeerId, heirs: &[PeerId]) -> bool {
        let worker = &self.workers[&id];
        let Some(before) = &worker.retirement else { return false };
        if heirs.is_empty() || before.batch.iter().any(|&key| self.copy_targets(key).next().is_some()) {
            return true;
        }
        let mut batch = self.results_only_on(worker);
        let unique = batch.len();
        let fruitless_batches = if unique == before.unique && unique > 0 { before.fruitless_batches + 1 } else { 0 };
        batch.truncate(if fruitless_batches < FRUITLESS_BATCHES_MAX { BATCH_RESULTS_MAX } else { 0 });
        for &key in &batch {
            let load = |heir: &&PeerId| self.workers[heir].stored_bytes + self.workers[heir].arriving_bytes;
            // The emptiest may be the one that keeps failing.
            let heir = if fruitless_batches == 0 {
                heirs.iter().min_by_key(load)
            } else {
                heirs.get(fruitless_batches as usize % heirs.len())
            };
            heir.into_iter().for_each(|&heir| self.copy_to(key, heir));
        }
        let (has_more, is_dismissed) =
            (!batch.is_empty(), self.workers[&id].retirement.as_ref().is_some_and(|it| it.is_dismissed));
        self.worker(id).retirement = Some(Retirement { batch, unique, fruitless_batches, is_dismissed });
        has_more
    }

    /// For a worker that has just been removed, before its results are.
    pub(super) fn report_departure(&mut self, id: PeerId, worker: &Worker) {
        let (name, was_retiring) = (&worker.name, self.retirements.workers.remove(&id));
        let counts = [
            (worker.runs.len(), "task"),
            (self.results_only_on(worker).len(), "result"),
            (worker.actors.len(), "actor"),
        ];
        let things = counts.iter().filter(|(count, _)| *count > 0);
        let things: Vec<_> =
            things.map(|(count, thing)| format!("{count} {thing}{}", if *count == 1 { "" } else { "s" })).collect();
        let how = if was_retiring { "has retired" } else { "has gone" };
        let loss = (!things.is_empty()).then(|| format!("{name} {how} with {}", things.join(", ")));
        self.note_incident(loss.clone().unwrap_or_else(|| format!("{name} {how}")));
        for request in self.retirements.requests.iter_mut().filter(|request| request.awaited.contains(&id)) {
            request.awaited.remove(&id);
            request.losses.extend(loss.clone());
        }
        let answered: Vec<_> = self.retirements.requests.extract_if(.., |request| request.awaited.is_empty()).collect();
        answered.into_iter().for_each(|Request { peer, request, losses, .. }| self.answer(peer, request, Ok(losses)));
    }
}
