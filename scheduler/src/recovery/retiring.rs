//! Empties a worker that is about to leave: its tasks finish, and its results, actors and backups go to others.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use callsheet_protocol::ids::PeerId;
use callsheet_protocol::messages::{ToClient, ToWorker};
use callsheet_protocol::{Error, ErrorKind, Result};

use crate::actors::Actors;
use crate::core::{Core, State, TaskKey, Worker};
use crate::journal::record::ActorState;

/// Results that are being copied off one worker at a time.
const BATCH_RESULTS_MAX: usize = 4096;
/// After this many batches in a row have moved nothing, the worker leaves with the rest.
const FRUITLESS_BATCHES_MAX: u32 = 100;

#[derive(Default)]
struct Retirement {
    batch: Vec<TaskKey>,
    /// How many results only it had when that batch began.
    unique: usize,
    fruitless_batches: u32,
    is_dismissed: bool,
}

#[derive(Default)]
pub struct Retirements {
    workers: BTreeMap<PeerId, Retirement>,
    requests: Vec<Request>,
}

struct Request {
    peer: PeerId,
    request: u64,
    awaited: BTreeSet<PeerId>,
    losses: Vec<String>,
}

impl Retirements {
    pub fn needs_tick(&self) -> bool {
        !self.workers.is_empty()
    }

    pub fn forget_peer(&mut self, peer: PeerId) {
        self.requests.retain(|request| request.peer != peer);
    }

    /// Answered, with a line for each worker that could not hand everything over, when all have left.
    pub fn retire(&mut self, core: &mut Core, actors: &mut Actors, peer: PeerId, request: u64, names: &[String]) {
        match workers_to_retire(core, names) {
            Err(error) => core.answer(peer, request, Err::<(), _>(error)),
            Ok(awaited) if awaited.is_empty() => core.answer(peer, request, Ok(Vec::<String>::new())),
            Ok(awaited) => {
                // All are marked first, so that nothing is handed from one of them to another.
                awaited.iter().for_each(|&id| self.begin_retiring(core, id));
                awaited.iter().for_each(|&id| self.drain(core, actors, id));
                self.requests.push(Request { peer, request, awaited, losses: Vec::new() });
            }
        }
    }

    pub fn begin_retiring(&mut self, core: &mut Core, id: PeerId) {
        if !core.workers()[&id].is_retiring {
            self.workers.insert(id, Retirement::default());
            core.mark_retiring(id);
            core.note_incident(format!("{} is retiring", core.workers()[&id].name));
        }
    }

    /// Sets the emptying going, or going again.
    pub fn drain(&mut self, core: &mut Core, actors: &mut Actors, id: PeerId) {
        let Some(retirement) = self.workers.get_mut(&id) else { return };
        retirement.is_dismissed = false;
        core.relax_kinds();
        core.empty_queue(id);
        core.out.worker(id, ToWorker::GiveBack(u32::MAX));
        for actor in &core.workers()[&id].actors | &core.workers()[&id].backups {
            actors.protect_actor(core, actor);
        }
    }

    pub fn advance(&mut self, core: &mut Core, actors: &Actors) {
        for id in self.workers.keys().copied().filter(|&id| !core.awaits_inventory(id)).collect::<Vec<_>>() {
            let targets: Vec<_> = core.workers().keys().copied().filter(|&target| core.is_available(target)).collect();
            // One that is absent may come back.
            let has_others = core.workers().len() > self.workers.len();
            if has_others {
                core.evict_held_back(id);
            }
            let has_results = has_others && self.hand_over_results(core, id, &targets);
            let worker = &core.workers()[&id];
            let is_moving = |actor| {
                let actor = &actors.records()[actor];
                !matches!(actor.state, ActorState::Alive(_)) || actor.life.order.is_some_and(|order| order.is_final)
            };
            // Without other workers, tasks that wait for tasks would wait for ever.
            let is_working = worker.window.runs > if has_others { 0 } else { worker.window.lent };
            let is_needed = is_working || has_results || !worker.uploads.is_empty() || !worker.backups.is_empty();
            if !is_needed
                && !worker.actors.iter().any(is_moving)
                && let Some(retirement) = self.workers.get_mut(&id)
                && !mem::replace(&mut retirement.is_dismissed, true)
            {
                core.out.client(id, ToClient::Farewell(Error::new(ErrorKind::Cancelled, "it has retired")));
            }
        }
    }

    /// Says whether there is more to wait for.
    fn hand_over_results(&mut self, core: &mut Core, id: PeerId, targets: &[PeerId]) -> bool {
        let worker = &core.workers()[&id];
        let Some(before) = self.workers.get(&id) else { return false };
        if targets.is_empty() || before.batch.iter().any(|&key| core.copy_targets(key).next().is_some()) {
            return true;
        }
        let mut batch = results_only_on(core, worker);
        batch.retain(|&key| !core.is_confined(key));
        let unique = batch.len();
        let fruitless_batches = if unique == before.unique && unique > 0 { before.fruitless_batches + 1 } else { 0 };
        batch.truncate(if fruitless_batches < FRUITLESS_BATCHES_MAX { BATCH_RESULTS_MAX } else { 0 });
        for &key in &batch {
            let load = |target: &&PeerId| core.workers()[target].stored_bytes + core.workers()[target].arriving_bytes;
            // The emptiest may be the one that keeps failing.
            let target = if fruitless_batches == 0 {
                targets.iter().min_by_key(load)
            } else {
                targets.get(fruitless_batches as usize % targets.len())
            };
            if let Some(&target) = target {
                core.copy_to(key, target);
            }
        }
        let (has_more, is_dismissed) = (!batch.is_empty(), before.is_dismissed);
        self.workers.insert(id, Retirement { batch, unique, fruitless_batches, is_dismissed });
        has_more
    }

    /// For a worker that has just been removed, before its results are.
    pub fn report_departure(&mut self, core: &mut Core, id: PeerId, worker: &Worker) {
        let (name, was_retiring) = (&worker.name, self.workers.remove(&id).is_some());
        let counts = [
            (worker.runs.len(), "task"),
            (results_only_on(core, worker).len(), "result"),
            (worker.actors.len(), "actor"),
        ];
        let things = counts.iter().filter(|(count, _)| *count > 0);
        let things: Vec<_> =
            things.map(|(count, thing)| format!("{count} {thing}{}", if *count == 1 { "" } else { "s" })).collect();
        let how = if was_retiring { "has retired" } else { "has gone" };
        let loss = (!things.is_empty()).then(|| format!("{name} {how} with {}", things.join(", ")));
        core.note_incident(loss.clone().unwrap_or_else(|| format!("{name} {how}")));
        for request in self.requests.iter_mut().filter(|request| request.awaited.contains(&id)) {
            request.awaited.remove(&id);
            request.losses.extend(loss.clone());
        }
        let answered: Vec<_> = self.requests.extract_if(.., |request| request.awaited.is_empty()).collect();
        answered.into_iter().for_each(|Request { peer, request, losses, .. }| core.answer(peer, request, Ok(losses)));
    }
}

fn workers_to_retire(core: &Core, names: &[String]) -> Result<BTreeSet<PeerId>> {
    let leaving = names.iter().map(|name| core.worker_named(name)).collect::<Result<BTreeSet<_>>>()?;
    let has_successor = core.workers().iter().any(|(id, worker)| !leaving.contains(id) && !worker.is_retiring);
    let has_data = |worker: &&Worker| !worker.is_retiring && worker.results.len() + worker.actors.len() > 0;
    match leaving.iter().map(|id| &core.workers()[id]).find(has_data).filter(|_| !has_successor) {
        Some(Worker { name, .. }) => {
            let message =
                format!("no worker would be left to take the results and actors of {name}; start another first");
            Err(Error::new(ErrorKind::Invalid, message))
        }
        None => Ok(leaving),
    }
}

fn results_only_on(core: &Core, worker: &Worker) -> Vec<TaskKey> {
    let stays = |holder: &PeerId| core.workers().get(holder).is_some_and(|worker| !worker.is_retiring);
    let is_unique =
        |key: &TaskKey| matches!(&core.tasks()[*key].state, State::Done(outcome) if !outcome.holders.iter().any(stays));
    worker.results.iter().copied().filter(is_unique).collect()
}
