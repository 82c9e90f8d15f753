//! Says where each durable actor is backed up.
//!
//! A host relies on a backup only once the scheduler has accepted it, and the old one is kept until then. So the
//! backup that the scheduler knows of always has every acknowledged call.

use std::collections::BTreeSet;
use std::mem;

use callsheet_protocol::Result;
use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::messages::{BackupFailure, BackupOrder, Durability, Place, ToClient};

use super::{Actor, Actors};
use crate::core::Core;
use crate::journal::record::{ActorState, Life};

#[derive(Default)]
pub struct Backups {
    /// Actors whose backups could be better placed if there were another worker.
    wanting: BTreeSet<ActorId>,
    /// Those whose latest try at a backup on disk has failed.
    pub unwritable: BTreeSet<ActorId>,
    /// The scheduler is about to stop, and its workers may follow, so every backup belongs on disk.
    pub is_stopping: bool,
}

impl Backups {
    pub fn forget(&mut self, id: ActorId) {
        self.wanting.remove(&id);
        self.unwritable.remove(&id);
    }
}

impl Life {
    /// The workers that hold, or are about to hold, a backup.
    pub(crate) fn holders(&self) -> BTreeSet<PeerId> {
        let places = self.backup.into_iter().chain(self.order.map(|order| order.place));
        places.filter_map(|place| if let Place::Worker(holder) = place { Some(holder.id) } else { None }).collect()
    }

    /// The backup that would survive its host.
    pub(crate) fn standing_backup(&self) -> Option<Place> {
        self.order.filter(|order| order.is_accepted).map(|order| order.place)
    }
}

impl Actors {
    pub fn prepare_to_stop(&mut self, core: &mut Core) {
        self.backups.is_stopping = true;
        self.records.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.protect_actor(core, id));
    }

    pub fn is_ready_to_stop(&self, core: &Core) -> bool {
        self.records.iter().all(|(id, actor)| {
            let writer = match (actor.life.backup, &actor.state) {
                (Some(Place::Worker(holder)), state) => state.host().unwrap_or(holder.id),
                (None, ActorState::Alive(host)) => *host,
                _ => return true,
            };
            durability_of(core, actor) == Durability::Plain
                || self.backups.unwritable.contains(id)
                || !core.is_responsive(writer)
        })
    }

    /// Gives the actor's host a new order, if the present one is not the best.
    pub fn protect_actor(&mut self, core: &mut Core, id: ActorId) {
        self.save_stranded_backup(core, id);
        let Some(actor @ &Actor { state: ActorState::Alive(host), .. }) = self.records.get(&id) else { return };
        if !core.workers().contains_key(&host) {
            return;
        }
        if core.workers()[&host].is_retiring && self.membership(core, id).is_some() {
            let why = format!(
                "{} has ended, since {} is retiring",
                self.describe_actor(core, id),
                core.workers()[&host].name
            );
            return self.lose_actor(core, id, why);
        }
        let (is_plain, life) = (durability_of(core, actor) == Durability::Plain, &actor.life);
        let must_move = core.workers()[&host].is_retiring && life.is_stuck.is_none();
        let place = match is_plain {
            // One that has stopped for its last snapshot has to go on.
            true if life.order.is_some() || must_move && has_another_host(core, actor) => {
                Place::Worker(core.host_of(host))
            }
            true => return,
            false => self.choose_place(core, actor, host),
        };
        let is_final = must_move || is_plain;
        let is_as_ordered = life.order.is_some_and(|order| (order.place, order.is_final) == (place, is_final));
        let order = BackupOrder { term: raise(core, life.term), place, is_final, is_accepted: false };
        if place == Place::Disk && core.kinds()[actor.kind].spec.options.backup_folder.is_none() {
            self.backups.wanting.insert(id);
        }
        if !is_as_ordered {
            self.change_actor(core, id, |actor| (actor.life.term, actor.life.order) = (order.term, Some(order)));
            self.send_order(core, id);
        }
    }

    /// Where it is now, if that will do; or else the worker with the fewest backups; or else the disk.
    fn choose_place(&self, core: &Core, actor: &Actor, host: PeerId) -> Place {
        let present = actor.life.order.map(|order| order.place).or(actor.life.backup);
        let is_present = |id: PeerId| matches!(present, Some(Place::Worker(holder)) if holder.id == id);
        let candidates = core.workers().iter().filter(|&(&id, worker)| {
            let will_stay = !worker.is_retiring && (is_present(id) || core.is_available(id));
            will_stay && id != host && Some(id) != actor.life.shunned
        });
        let best = candidates.min_by_key(|&(&id, worker)| (!is_present(id), worker.backups.len()));
        let wants_disk = core.kinds()[actor.kind].spec.options.backup_folder.is_some() || self.backups.is_stopping;
        best.filter(|_| !wants_disk).map_or(Place::Disk, |(&id, _)| Place::Worker(core.host_of(id)))
    }

    fn send_order(&self, core: &mut Core, id: ActorId) {
        if let Some(Actor { state: ActorState::Alive(host), life: life @ Life { order: Some(order), .. }, .. }) =
            self.records.get(&id)
        {
            let process = life.apart.map_or(*host, |(_, executor)| executor);
            core.out.client(process, ToClient::Backup { actor: id, epoch: life.epoch, order: *order });
        }
    }

    pub fn repeat_backup_orders(&self, core: &mut Core, peer: PeerId) {
        let worker = core.peers()[&peer].presence.parent.unwrap_or(peer);
        let hosted = core.workers().get(&worker).map(|worker| worker.actors.clone());
        for id in hosted.unwrap_or_default() {
            self.send_order(core, id);
        }
    }

    pub fn improve_backups(&mut self, core: &mut Core) {
        mem::take(&mut self.backups.wanting).into_iter().for_each(|id| self.protect_actor(core, id));
    }

    pub fn on_backed_up(&mut self, core: &mut Core, id: ActorId, term: u32, outcome: Result<(), BackupFailure>) {
        let Some(actor) = self.records.get(&id) else { return };
        let Some(order) = actor.life.order.filter(|order| order.term == term) else { return };
        match &outcome {
            Ok(()) => self.backups.unwritable.remove(&id),
            Err(failure) => *failure != BackupFailure::Unreachable && self.backups.unwritable.insert(id),
        };
        let ActorState::Alive(host) = actor.state else { return self.on_backup_saved(core, id, outcome) };
        let (has_had_backup, is_plain) = (actor.origin.is_none(), durability_of(core, actor) == Durability::Plain);
        let who = self.describe_actor(core, id);
        match outcome {
            Ok(()) if order.is_accepted => {}
            Ok(()) => {
                let accepted = BackupOrder { is_accepted: true, ..order };
                let written_at = (order.place == Place::Disk).then(|| core.host_of(host).address.ip());
                self.change_actor(core, id, |Actor { life, .. }| {
                    (life.backup, life.order, life.written_at) = (Some(order.place), Some(accepted), written_at);
                    life.fatal_calls.clear();
                });
                self.spend_origin(core, id);
                if order.is_final { self.move_actor(core, id) } else { self.send_order(core, id) }
            }
            Err(BackupFailure::Unreachable) => {
                let Place::Worker(holder) = order.place else { return };
                core.warn_of_incident(format!("the host of {who} cannot reach its backup at {}", holder.address));
                self.change_actor(core, id, |actor| actor.life.shunned = Some(holder.id));
                self.protect_actor(core, id);
            }
            Err(BackupFailure::Unserialisable(error) | BackupFailure::Unwritable(error))
                if order.is_final && has_had_backup =>
            {
                core.warn_of_incident(format!("{who} cannot be handed over: {error}"));
                self.change_actor(core, id, |actor| {
                    actor.life.is_stuck = Some(error);
                    actor.life.order.take_if(|_| is_plain);
                });
                self.protect_actor(core, id);
            }
            Err(BackupFailure::Unwritable(error)) if has_had_backup => {
                let warning = format!("{who} cannot be backed up, so a logged one answers no calls meanwhile: {error}");
                self.warn_owner_of_actor(core, id, warning);
            }
            Err(BackupFailure::Unserialisable(error) | BackupFailure::Unwritable(error)) => {
                self.lose_actor(core, id, format!("{who} is durable, but cannot be backed up: {error}"));
            }
        }
    }

    /// It is an incident too.
    pub(super) fn warn_owner_of_actor(&self, core: &mut Core, id: ActorId, warning: String) {
        core.warn_owner(core.kinds()[self.records[&id].kind].spec.job, &warning);
        core.warn_of_incident(warning);
    }

    pub(super) fn forget_backups_on(&mut self, core: &mut Core, worker: PeerId, actors: &BTreeSet<ActorId>) {
        let is_there = |place: &Place| matches!(place, Place::Worker(holder) if holder.id == worker);
        for &id in actors {
            self.change_actor(core, id, |actor| {
                actor.life.backup.take_if(|place| is_there(place));
                actor.life.order.take_if(|order| is_there(&order.place));
            });
        }
    }

    pub(super) fn replace_backup(&mut self, core: &mut Core, id: ActorId, worker: &str) {
        match self.records.get(&id) {
            Some(Actor { state: ActorState::Alive(_), .. }) => self.protect_actor(core, id),
            Some(Actor { life: Life { backup: None, .. }, origin: None, .. }) => {
                let message = format!(
                    "{} is lost: its backup died with {worker} before it had a new host",
                    self.describe_actor(core, id)
                );
                self.lose_actor(core, id, message);
            }
            _ => {}
        }
    }

    /// Keeps the workers' lists in step with an actor's record, whose holders were `before`.
    pub(super) fn relist_backups(&self, core: &mut Core, id: ActorId, before: &BTreeSet<PeerId>) {
        let Some(life) = self.records.get(&id).map(|actor| &actor.life) else { return };
        let after = life.holders();
        for &holder in before.symmetric_difference(&after) {
            if after.contains(&holder) { core.add_backup(holder, id) } else { core.drop_backup(holder, id, life.term) }
        }
    }
}

pub fn durability_of(core: &Core, actor: &Actor) -> Durability {
    core.kinds()[actor.kind].spec.options.durability
}

/// An epoch or a term above all before it, even those that a damaged journal has forgotten.
pub(super) fn raise(core: &Core, number: u32) -> u32 {
    number.saturating_add(1).max(core.recorder.lives.saturating_sub(1).saturating_mul(1 << 12))
}

fn has_another_host(core: &Core, actor: &Actor) -> bool {
    let kind = &core.kinds()[actor.kind].spec;
    core.workers().values().any(|worker| core.will_afford(worker, kind))
}
