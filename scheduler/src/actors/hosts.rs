//! Finds each actor a worker, and follows what that worker says of it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::messages::{Durability, Origin, Place, StartActor, Started, Stop, ToWorker};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::backups::{durability_of, raise};
use super::{Actor, Actors};
use crate::core::{Core, KindKey, Worker};
use crate::journal::record::ActorState;

impl Actors {
    pub(super) fn place_or_queue_actor(&mut self, core: &mut Core, id: ActorId) {
        if let Some(member) = self.membership(core, id) {
            self.waiting.push(id);
            // Members are spawned in the order of their ranks.
            if member.rank.saturating_add(1) == member.size {
                self.place_waiting(core);
            }
        } else if !self.place_actor(core, id) && self.waiting.last() != Some(&id) {
            self.waiting.push(id);
        }
    }

    pub fn place_waiting(&mut self, core: &mut Core) {
        for host in mem::take(&mut self.claimed) {
            core.drop_claim(host);
        }
        let mut unplaceable = BTreeSet::new();
        let mut waiting = mem::take(&mut self.waiting);
        let mut groups = self.waiting_groups(core, &waiting);
        waiting.retain(|&id| match self.records.get(&id) {
            Some(Actor { state: ActorState::Waiting, .. }) if self.membership(core, id).is_some() => {
                !groups.remove(&id).is_some_and(|members| self.place_group(core, &members))
            }
            Some(&Actor { kind, state: ActorState::Waiting, .. }) => {
                let stays = unplaceable.contains(&kind) || !self.place_actor(core, id);
                if stays && unplaceable.insert(kind) {
                    self.claim_resources(core, kind);
                }
                stays
            }
            _ => false,
        });
        self.waiting = waiting;
    }

    /// Without a claim, each resource that a task gives back would go straight to the next task.
    fn claim_resources(&mut self, core: &mut Core, kind: KindKey) {
        let spec = &core.kinds()[kind].spec;
        let will_do = |id: &PeerId| !core.workers()[id].has_claim() && core.will_afford(&core.workers()[id], spec);
        if let Some(host) = self.by_load.iter().map(|(_, id)| *id).find(will_do) {
            core.claim(host, kind, 1);
            self.claimed.push(host);
        }
    }

    /// Starts the actor on the worker with the fewest, if any can take it, and if possible not beside its backup.
    ///
    /// False if it has to wait for a worker. One whose backup is being saved is placed after that.
    fn place_actor(&mut self, core: &mut Core, id: ActorId) -> bool {
        let Some(actor) = self.records.get(&id) else { return false };
        if actor.life.order.is_some() {
            return true;
        }
        let is_holder = |id| matches!(actor.life.backup, Some(Place::Worker(holder)) if holder.id == id);
        let (mut first, mut best) = (None, None);
        for &(_, host) in &self.by_load {
            let (fits, worker) = (core.can_place(actor.kind, host), &core.workers()[&host]);
            if fits && worker.room_for(&core.kinds()[actor.kind].spec.options) > 0 {
                first = first.or(Some(host));
                let sees_backup = actor.life.written_at.is_none_or(|ip| ip == worker.spec.address.ip());
                if sees_backup && !is_holder(host) {
                    best = Some(host);
                    break;
                }
            }
        }
        let Some(host) = best.or(first.filter(|_| !self.recoveries.awaits_own_machine(id, core.now()))) else {
            return false;
        };
        // Whatever has killed the last host might take the backup with the next.
        let shares_fate = is_holder(host) && (actor.life.is_recovering || actor.life.deaths_while_starting > 0);
        if !((shares_fate || actor.life.is_backup_at_stake()) && self.save_backup(core, id)) {
            self.start_on(core, id, host);
        }
        true
    }

    pub(super) fn start_on(&mut self, core: &mut Core, id: ActorId, host: PeerId) {
        let actor = &self.records[&id];
        let (epoch, term) =
            (if actor.life.epoch == 0 { 1 } else { raise(core, actor.life.epoch) }, raise(core, actor.life.term));
        self.change_actor(core, id, |actor| {
            (actor.state, actor.life.epoch) = (ActorState::Starting(host), epoch);
            actor.life.term = if epoch > 1 { term } else { 0 };
        });
        self.list_on_host(core, id, host);
        self.send_start(core, id, host);
    }

    pub(super) fn list_on_host(&mut self, core: &mut Core, id: ActorId, host: PeerId) {
        let kind = self.records[&id].kind;
        self.change_actors_of(core, host, |core| core.add_hosted(host, id, kind));
    }

    /// `None` if it has nothing to start from.
    pub(super) fn start_of(&self, core: &Core, id: ActorId) -> Option<Box<StartActor>> {
        let Actor { kind, name, origin, life, .. } = &self.records[&id];
        let origin = life.backup.map(|place| Origin::Backup(place, life.term)).or_else(|| origin.clone())?;
        Some(Box::new(StartActor {
            actor: id,
            epoch: life.epoch,
            name: name.clone(),
            spec: core.kinds()[*kind].spec.clone(),
            origin,
            is_retry: life.deaths_while_starting > 0,
            fatal_calls: life.fatal_calls.clone(),
        }))
    }

    fn send_start(&self, core: &mut Core, id: ActorId, host: PeerId) {
        let Some(start) = self.start_of(core, id) else { return };
        core.deliver_program(self.records[&id].kind, host);
        core.out.worker(host, ToWorker::StartActor(start));
    }

    /// Takes the actor off its worker, if it has one, and puts it in a state without one.
    pub(super) fn unhost(&mut self, core: &mut Core, id: ActorId, state: ActorState, stop: Stop) {
        let Some((host, kind)) = self.records.get(&id).map(|actor| (actor.state.host(), actor.kind)) else {
            return;
        };
        self.change_actor(core, id, |actor| (actor.state, actor.life.apart) = (state, None));
        if let Some(host) = host.filter(|host| core.workers().contains_key(host)) {
            self.change_actors_of(core, host, |core| core.remove_hosted(host, id, kind));
            core.out.worker(host, ToWorker::StopActor { actor: id, stop });
        }
    }

    fn change_actors_of(&mut self, core: &mut Core, host: PeerId, change: impl FnOnce(&mut Core)) {
        let Some(worker) = core.workers().get(&host) else { return };
        self.by_load.remove(&(worker.actors.len(), host));
        change(core);
        self.by_load.insert((core.workers()[&host].actors.len(), host));
    }

    fn hosted(&self, worker: PeerId, id: ActorId, epoch: u32) -> Option<&Actor> {
        self.records.get(&id).filter(|actor| actor.state.host() == Some(worker) && actor.life.epoch == epoch)
    }

    pub fn on_actor_started(
        &mut self,
        core: &mut Core,
        worker: PeerId,
        id: ActorId,
        epoch: u32,
        outcome: Result<Started>,
    ) {
        let Some(actor @ Actor { state: ActorState::Starting(_), .. }) = self.hosted(worker, id, epoch) else { return };
        let (durability, is_recovering) = (core.kinds()[actor.kind].spec.options.durability, actor.life.is_recovering);
        let (who, host) = (self.describe_actor(core, id), &core.workers()[&worker].name);
        let has_backup = durability != Durability::Plain && actor.life.backup.is_some();
        let Started { apart, snapshot_time } = match outcome {
            Ok(started) => started,
            Err(error) if is_recovering || has_backup || actor.life.written_at.is_some() => {
                return self.on_recovery_failed(core, id, worker, &error);
            }
            Err(error) => {
                return self.end_actor(core, id, error.context(format!("{who} could not start on {host}")), true);
            }
        };
        let checkpoint =
            (is_recovering && durability == Durability::Checkpointed).then(|| snapshot_time.unwrap_or(actor.life.born));
        if epoch > 1 {
            let age =
                checkpoint.map(|time| format!(", rolled back to its checkpoint of {:.1} s ago", core.seconds() - time));
            core.note_incident(format!(
                "{who} {} {host}{}",
                if is_recovering { "is back, on" } else { "has moved to" },
                age.unwrap_or_default()
            ));
        }
        self.change_actor(core, id, |Actor { state, life, .. }| {
            (*state, life.apart, life.is_recovering, life.deaths_while_starting) =
                (ActorState::Alive(worker), apart, false, 0);
            life.suspect = None;
            life.recoveries.count += u32::from(is_recovering);
            life.recoveries.rolled_back_to = checkpoint.or(life.recoveries.rolled_back_to);
            life.backup.take_if(|_| durability == Durability::Plain);
        });
        self.recoveries.forget(id);
        if durability == Durability::Plain {
            self.spend_origin(core, id);
        }
        self.publish_actor(core, id);
        self.protect_actor(core, id);
    }

    pub fn on_executor_died(&mut self, core: &mut Core, worker: PeerId, id: ActorId, epoch: u32, reason: &Error) {
        if let Some(actor) = self.hosted(worker, id, epoch) {
            // A time limit is meant to end a plain one.
            let may_recover = reason.kind() == ErrorKind::Crashed || durability_of(core, actor) != Durability::Plain;
            self.recover_actor(core, id, &format!("on {}: {reason}", core.workers()[&worker].name), may_recover);
        }
    }

    /// `held` has the epoch of each actor that the worker has been told to start and not to stop.
    pub fn reconcile(
        &mut self,
        core: &mut Core,
        worker: PeerId,
        mut held: BTreeMap<ActorId, u32>,
        backups: &[(ActorId, u32)],
    ) {
        for (id, _) in held.extract_if(.., |id, epoch| self.hosted(worker, *id, *epoch).is_none()).collect::<Vec<_>>() {
            let stop = match self.records.get(&id).map(|actor| &actor.state) {
                Some(ActorState::Dead(reason)) => Stop::Killed(reason.clone()),
                Some(_) => Stop::Moved,
                None => Stop::Unneeded,
            };
            core.out.worker(worker, ToWorker::StopActor { actor: id, stop });
        }
        for &(actor, term) in backups {
            if !core.workers()[&worker].backups.contains(&actor) {
                core.out.worker(worker, ToWorker::DropBackup { actor, term });
            }
        }
        core.workers()[&worker].backups.clone().into_iter().for_each(|id| self.repeat_save_order(core, id));
        for id in core.workers()[&worker].actors.iter().copied().filter(|id| !held.contains_key(id)).collect::<Vec<_>>()
        {
            match self.records[&id].state {
                ActorState::Starting(_) => self.send_start(core, id, worker),
                _ => self.recover_actor(
                    core,
                    id,
                    &format!("on {}, which no longer has it", core.workers()[&worker].name),
                    true,
                ),
            }
        }
    }

    pub fn add_host(&mut self, id: PeerId) {
        self.by_load.insert((0, id));
    }

    /// For a worker that has just been removed, before anything is decided about its tasks or actors.
    pub fn remove_host(&mut self, core: &mut Core, worker: &Worker) {
        self.by_load.remove(&(worker.actors.len(), worker.id));
        self.forget_backups_on(core, worker.id, &worker.backups);
    }
}
