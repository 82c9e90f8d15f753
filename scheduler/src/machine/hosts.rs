//! Finds each actor a worker, and follows what that worker says of it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::messages::{Durability, Origin, Place, StartActor, Started, Stop, ToWorker};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::actors::Actor;
use super::{KindKey, Machine};
use crate::journal::record::ActorState;

impl Machine {
    pub(super) fn place_or_queue_actor(&mut self, id: ActorId) {
        if !self.place_actor(id) && self.actors.waiting.last() != Some(&id) {
            self.actors.waiting.push(id);
        }
    }

    pub(super) fn place_waiting_actors(&mut self) {
        for host in mem::take(&mut self.actors.claimed) {
            self.workers.get_mut(&host).into_iter().for_each(|worker| worker.claimed.clear());
            self.touch(host);
        }
        let mut unplaceable = BTreeSet::new();
        let mut waiting = mem::take(&mut self.actors.waiting);
        waiting.retain(|&id| match self.actors.records.get(&id) {
            Some(&Actor { kind, state: ActorState::Waiting, .. }) => {
                let stays = unplaceable.contains(&kind) || !self.place_actor(id);
                if stays && unplaceable.insert(kind) {
                    self.claim_resources(kind);
                }
                stays
            }
            _ => false,
        });
        self.actors.waiting = waiting;
    }

    /// Without a claim, each resource that a task gives back would go straight to the next task.
    fn claim_resources(&mut self, kind: KindKey) {
        let spec = &self.kinds[kind].spec;
        let will_do = |id: &PeerId| self.workers[id].claimed.is_empty() && self.will_afford(&self.workers[id], spec);
        if let Some(host) = self.actors.by_load.iter().map(|(_, id)| *id).find(will_do) {
            self.worker(host).claimed = spec.options.resources.clone();
            self.actors.claimed.push(host);
        }
    }

    /// Starts the actor on the worker with the fewest, if any can take it, and if possible not beside its backup.
    ///
    /// False if it has to wait for a worker. One whose backup is being saved is placed after that.
    fn place_actor(&mut self, id: ActorId) -> bool {
        let Some(actor) = self.actors.records.get(&id) else { return false };
        if actor.life.order.is_some() {
            return true;
        }
        let kind = &mut self.kinds[actor.kind];
        let mut hosts = self.actors.by_load.iter().map(|(_, id)| *id).filter(|id| {
            let worker = &self.workers[id];
            !worker.window.is_shut && kind.fits(*id, worker) && worker.affords(&kind.spec.options.resources)
        });
        let Some(first) = hosts.next() else { return false };
        let is_holder = |id| matches!(actor.life.backup, Some(Place::Worker(holder)) if holder.id == id);
        let sees_backup = |id| actor.life.written_at.is_none_or(|ip| ip == self.workers[&id].spec.address.ip());
        let best = [first].into_iter().chain(hosts).find(|&id| !is_holder(id) && sees_backup(id));
        if best.is_none() && self.recoveries.awaits_own_machine(id, self.now) {
            return false;
        }
        let host = best.unwrap_or(first);
        // Whatever has killed the last host might take the backup with the next.
        if is_holder(host) && (actor.life.is_recovering || actor.life.deaths_while_starting > 0) && self.save_backup(id)
        {
            return true;
        }
        let actor = &self.actors.records[&id];
        let (epoch, term) =
            (if actor.life.epoch == 0 { 1 } else { self.raise(actor.life.epoch) }, self.raise(actor.life.term));
        self.change_actor(id, |actor| {
            (actor.state, actor.life.epoch) = (ActorState::Starting(host), epoch);
            actor.life.term = if epoch > 1 { term } else { 0 };
        });
        self.list_on_host(id, host);
        self.send_start(id, host);
        true
    }

    pub(super) fn list_on_host(&mut self, id: ActorId, host: PeerId) {
        let resources = self.kinds[self.actors.records[&id].kind].spec.options.resources.clone();
        self.change_actors_of(host, |worker| {
            worker.reserve(&resources);
            worker.actors.insert(id);
        });
    }

    /// `None` if it has nothing to start from.
    pub(super) fn start_of(&self, id: ActorId) -> Option<Box<StartActor>> {
        let Actor { kind, name, origin, life, .. } = &self.actors.records[&id];
        let origin = life.backup.map(|place| Origin::Backup(place, life.term)).or_else(|| origin.clone())?;
        Some(Box::new(StartActor {
            actor: id,
            epoch: life.epoch,
            name: name.clone(),
            spec: self.kinds[*kind].spec.clone(),
            origin,
            is_retry: life.deaths_while_starting > 0,
            fatal_calls: life.fatal_calls.clone(),
        }))
    }

    fn send_start(&mut self, id: ActorId, host: PeerId) {
        let Some(start) = self.start_of(id) else { return };
        self.deliver_program(self.actors.records[&id].kind, host);
        self.out.worker(host, ToWorker::StartActor(start));
    }

    /// Takes the actor off its worker, if it has one, and puts it in a state without one.
    pub(super) fn unhost(&mut self, id: ActorId, state: ActorState, stop: Stop) {
        let Some((host, kind)) = self.actors.records.get(&id).map(|actor| (actor.state.host(), actor.kind)) else {
            return;
        };
        self.change_actor(id, |actor| (actor.state, actor.life.apart) = (state, None));
        if let Some(host) = host.filter(|host| self.workers.contains_key(host)) {
            let resources = self.kinds[kind].spec.options.resources.clone();
            self.change_actors_of(host, |worker| {
                worker.restore(&resources);
                worker.actors.remove(&id);
            });
            self.out.worker(host, ToWorker::StopActor { actor: id, stop });
            self.touch(host);
        }
    }

    fn change_actors_of(&mut self, host: PeerId, change: impl FnOnce(&mut super::Worker)) {
        let Some(worker) = self.workers.get_mut(&host) else { return };
        self.actors.by_load.remove(&(worker.actors.len(), host));
        change(worker);
        self.actors.by_load.insert((worker.actors.len(), host));
    }

    fn hosted(&self, worker: PeerId, id: ActorId, epoch: u32) -> Option<&Actor> {
        self.actors.records.get(&id).filter(|actor| actor.state.host() == Some(worker) && actor.life.epoch == epoch)
    }

    pub(super) fn on_actor_started(&mut self, worker: PeerId, id: ActorId, epoch: u32, outcome: Result<Started>) {
        let Some(actor @ Actor { state: ActorState::Starting(_), .. }) = self.hosted(worker, id, epoch) else { return };
        let (durability, is_recovering) = (self.kinds[actor.kind].spec.options.durability, actor.life.is_recovering);
        let (who, host) = (self.describe_actor(id), &self.workers[&worker].name);
        let Started { apart, snapshot_time } = match outcome {
            Ok(started) => started,
            Err(error) if is_recovering || actor.life.written_at.is_some() => {
                return self.on_recovery_failed(id, worker, &error);
            }
            Err(error) => return self.end_actor(id, error.context(format!("{who} could not start on {host}")), true),
        };
        let checkpoint =
            (is_recovering && durability == Durability::Checkpointed).then(|| snapshot_time.unwrap_or(actor.life.born));
        if epoch > 1 {
            let age =
                checkpoint.map(|time| format!(", rolled back to its checkpoint of {:.1} s ago", self.seconds() - time));
            self.note_incident(format!(
                "{who} {} {host}{}",
                if is_recovering { "is back, on" } else { "has moved to" },
                age.unwrap_or_default()
            ));
        }
        self.change_actor(id, |Actor { state, life, .. }| {
            (*state, life.apart, life.is_recovering, life.deaths_while_starting) =
                (ActorState::Alive(worker), apart, false, 0);
            life.suspect = None;
            life.recoveries.count += u32::from(is_recovering);
            life.recoveries.rolled_back_to = checkpoint.or(life.recoveries.rolled_back_to);
            life.backup.take_if(|_| durability == Durability::Plain);
        });
        self.recoveries.forget(id);
        if durability == Durability::Plain {
            self.spend_origin(id);
        }
        self.publish_actor(id);
        self.protect_actor(id);
    }

    pub(super) fn on_executor_died(&mut self, worker: PeerId, id: ActorId, epoch: u32, reason: &Error) {
        if let Some(actor) = self.hosted(worker, id, epoch) {
            // A time limit is meant to end a plain one.
            let may_recover = reason.kind() == ErrorKind::Crashed || self.durability_of(actor) != Durability::Plain;
            self.recover_actor(id, &format!("on {}: {reason}", self.workers[&worker].name), may_recover);
        }
    }

    /// `held` has the epoch of each actor that the worker has been told to start and not to stop.
    pub(super) fn square_actors(
        &mut self,
        worker: PeerId,
        mut held: BTreeMap<ActorId, u32>,
        backups: &[(ActorId, u32)],
    ) {
        for (id, _) in held.extract_if(.., |id, epoch| self.hosted(worker, *id, *epoch).is_none()).collect::<Vec<_>>() {
            let stop = match self.actors.records.get(&id).map(|actor| &actor.state) {
                Some(ActorState::Dead(reason)) => Stop::Killed(reason.clone()),
                Some(_) => Stop::Moved,
                None => Stop::Unneeded,
            };
            self.out.worker(worker, ToWorker::StopActor { actor: id, stop });
        }
        for &(actor, term) in backups.iter().filter(|(id, _)| !self.workers[&worker].backups.contains(id)) {
            self.out.worker(worker, ToWorker::DropBackup { actor, term });
        }
        self.workers[&worker].backups.clone().into_iter().for_each(|id| self.repeat_save_order(id));
        for id in self.workers[&worker].actors.iter().copied().filter(|id| !held.contains_key(id)).collect::<Vec<_>>() {
            match self.actors.records[&id].state {
                ActorState::Starting(_) => self.send_start(id, worker),
                _ => {
                    self.recover_actor(id, &format!("on {}, which no longer has it", self.workers[&worker].name), true)
                }
            }
        }
    }
}
