//! Tells an outage of the network from the death of a worker.
//!
//! Giving up a silent worker lets the others take over its work. Where they cannot, it would only turn a pause into a
//! loss, so the worker is waited for.

use std::mem;

use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::messages::{Durability, Place, ToClient, ToWorker};

use crate::actors::{Actors, durability_of};
use crate::core::{Core, Presence, State, TaskKey};
use crate::journal::record::ActorState;

#[derive(Default)]
pub struct Outage {
    /// Some silent workers are waited for beyond their timeout.
    is_on: bool,
}

impl Outage {
    /// It is said at every beat, for the peers that have come back meanwhile.
    pub fn announce(&mut self, core: &mut Core, silent: &[PeerId]) {
        let is_on =
            silent.iter().any(|id| core.workers().contains_key(id) && core.peers()[id].presence.excused_beats > 0);
        if mem::replace(&mut self.is_on, is_on) || is_on {
            for id in core.peers().keys().copied().collect::<Vec<_>>() {
                core.out.client(id, ToClient::Outage(is_on));
            }
        }
    }
}

/// The silence of a lone worker says nothing about the network.
pub fn are_all_workers_silent(core: &Core) -> bool {
    core.workers().len() > 1 && !core.workers().keys().any(|&id| core.is_responsive(id))
}

/// One that has not been back since the scheduler's restart has probably been stopped with it.
fn reason_to_wait_for(core: &Core, actors: &Actors, id: PeerId, is_total: bool) -> Option<String> {
    let worker = core.workers().get(&id).filter(|_| core.is_linked(id))?;
    if is_total {
        return Some("all workers are, so the network may be down".to_owned());
    }
    let actor = worker.actors.union(&worker.backups).find(|actor| is_actor_cut_off(core, actors, **actor));
    let value = || worker.results.iter().find(|key| is_value_cut_off(core, **key));
    let what =
        actor.map(|actor| actors.describe_actor(core, *actor)).or_else(|| Some(core.describe_task(*value()?)))?;
    Some(format!("every copy of {what} is on a silent worker"))
}

fn is_actor_cut_off(core: &Core, actors: &Actors, id: ActorId) -> bool {
    let actor = &actors.records()[&id];
    let has_backup = match actor.life.backup {
        Some(Place::Worker(holder)) => core.is_responsive(holder.id),
        Some(Place::Disk) => true,
        None => actor.origin.is_some(),
    };
    let has_host = matches!(actor.state, ActorState::Alive(host) if core.is_responsive(host));
    durability_of(core, actor) != Durability::Plain && !has_backup && !has_host
}

/// Only for one that has asked for replicas, and cannot be computed again.
fn is_value_cut_off(core: &Core, key: TaskKey) -> bool {
    let task = &core.tasks()[key];
    core.copies_wanted(key) > 1
        && task.body.is_none()
        && matches!(&task.state, State::Done(outcome) if !outcome.holders.iter().any(|&id| core.is_responsive(id)))
}

/// Returns how many of a silent peer's beats count. One that was excused has a whole timeout to come back in.
fn excuse_silence(core: &mut Core, actors: &Actors, id: PeerId, is_total: bool) -> u32 {
    let Presence { parent, silent_beats, excused_beats, is_replaced, .. } = core.peers()[&id].presence;
    let (timeout, limit) = (core.terms().worker_timeout, core.terms().outage_patience());
    let is_excused = match parent {
        // Its worker may be about to be given up too, and is then the better one to blame.
        Some(worker) => core.peers().get(&worker).is_some_and(|worker| worker.presence.is_silent()),
        None if is_replaced || silent_beats > core.terms().beats_in(limit) => return silent_beats,
        None if silent_beats <= core.terms().beats_in(timeout) => false,
        None => {
            let reason = reason_to_wait_for(core, actors, id, is_total);
            if let (Some(reason), 0) = (&reason, excused_beats) {
                let name = &core.peers()[&id].name;
                core.warn_of_incident(format!("{name} is silent, but is waited for up to {limit:?}: {reason}"));
            }
            reason.is_some()
        }
    };
    if is_excused {
        core.excuse(id);
    }
    silent_beats - core.peers()[&id].presence.excused_beats
}

fn give_up(core: &mut Core, id: PeerId) {
    let peer = &core.peers()[&id];
    let patience = core.terms().beat() * (peer.presence.silent_beats - 1);
    let (parent, pid) = (peer.presence.parent, peer.presence.process.pid);
    let who = if parent.is_some() { format!("an executor of {}", peer.name) } else { peer.name.clone() };
    let flag = if peer.runs_tasks { "--worker-timeout" } else { "--client-timeout" };
    if let Some(worker) = parent {
        core.out.worker(worker, ToWorker::KillExecutor(pid));
    }
    core.warn_of_incident(format!("{who} was given up: nothing was heard from it for {patience:?} ({flag})"));
}

/// Says whether a silent peer has run out of time, and so has to be dismissed.
pub fn judge_silence(core: &mut Core, actors: &Actors, id: PeerId, is_total: bool) -> bool {
    let Some(peer) = core.peers().get(&id) else { return false };
    let patience = if peer.runs_tasks { core.terms().worker_timeout } else { core.terms().client_timeout };
    let is_overdue = excuse_silence(core, actors, id, is_total) > core.terms().beats_in(patience);
    if is_overdue {
        give_up(core, id);
    }
    is_overdue
}
