//! Says where each durable actor is backed up.
//!
//! A host relies on a backup only once the scheduler has accepted it, and the old one is kept until then. So the
//! backup that the scheduler knows of always has every acknowledged call.

use std::collections::BTreeSet;
use std::mem;

use callsheet_protocol::Result;
use callsheet_protocol::ids::{ActorId, Host, PeerId};
use callsheet_protocol::messages::{BackupFailure, BackupOrder, Durability, Place, ToClient, ToWorker};

use super::Machine;
use super::actors::Actor;
use crate::journal::record::{ActorState, Life};

#[derive(Default)]
pub(super) struct Backups {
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
    pub(super) fn holders(&self) -> BTreeSet<PeerId> {
        let places = self.backup.into_iter().chain(self.order.map(|order| order.place));
        places.filter_map(|place| if let Place::Worker(holder) = place { Some(holder.id) } else { None }).collect()
    }

    /// The backup that would survive its host.
    pub(super) fn standing_backup(&self) -> Option<Place> {
        self.order.filter(|order| order.is_accepted).map(|order| order.place)
    }
}

impl Machine {
    pub(super) fn durability_of(&self, actor: &Actor) -> Durability {
        self.kinds[actor.kind].spec.options.durability
    }

    /// An epoch or a term above all before it, even those that a damaged journal has forgotten.
    pub(super) fn raise(&self, number: u32) -> u32 {
        number.saturating_add(1).max(self.recorder.lives.saturating_sub(1).saturating_mul(1 << 12))
    }

    /// Moves all backups to disk, for a scheduler that is about to stop with a journal that outlasts it.
    pub fn prepare_to_stop(&mut self) {
        self.backups.is_stopping = true;
        self.actors.records.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.protect_actor(id));
    }

    /// Whether no backup is still on its way to disk.
    pub fn is_ready_to_stop(&self) -> bool {
        self.actors.records.iter().all(|(id, actor)| {
            let writer = match (actor.life.backup, &actor.state) {
                (Some(Place::Worker(holder)), state) => state.host().unwrap_or(holder.id),
                (None, ActorState::Alive(host)) => *host,
                _ => return true,
            };
            self.durability_of(actor) == Durability::Plain
                || self.backups.unwritable.contains(id)
                || !self.is_responsive(writer)
        })
    }

    /// Gives the actor's host a new order, if the present one is not the best.
    pub(super) fn protect_actor(&mut self, id: ActorId) {
        self.save_stranded_backup(id);
        let Some(actor @ &Actor { state: ActorState::Alive(host), .. }) = self.actors.records.get(&id) else { return };
        if !self.workers.contains_key(&host) {
            return;
        }
        let (is_plain, life) = (self.durability_of(actor) == Durability::Plain, &actor.life);
        let must_move = self.workers[&host].retirement.is_some() && life.is_stuck.is_none();
        let place = match is_plain {
            // One that has stopped for its last snapshot has to go on.
            true if life.order.is_some() || must_move && self.has_another_host(actor) => {
                Place::Worker(self.host_of(host))
            }
            true => return,
            false => self.choose_place(actor, host),
        };
        let is_final = must_move || is_plain;
        let is_as_ordered = life.order.is_some_and(|order| (order.place, order.is_final) == (place, is_final));
        let order = BackupOrder { term: self.raise(life.term), place, is_final, is_accepted: false };
        if place == Place::Disk && self.kinds[actor.kind].spec.options.backup_folder.is_none() {
            self.backups.wanting.insert(id);
        }
        if !is_as_ordered {
            self.change_actor(id, |actor| (actor.life.term, actor.life.order) = (order.term, Some(order)));
            self.send_order(id);
        }
    }

    pub(super) fn host_of(&self, worker: PeerId) -> Host {
        Host { id: worker, address: self.workers[&worker].spec.address }
    }

    fn has_another_host(&self, actor: &Actor) -> bool {
        let kind = &self.kinds[actor.kind].spec;
        self.workers.values().any(|worker| self.will_afford(worker, kind))
    }

    /// Where it is now, if that will do; or else the worker with the fewest backups; or else the disk.
    fn choose_place(&self, actor: &Actor, host: PeerId) -> Place {
        let present = actor.life.order.map(|order| order.place).or(actor.life.backup);
        let is_present = |id: PeerId| matches!(present, Some(Place::Worker(holder)) if holder.id == id);
        let candidates = self.workers.iter().filter(|&(&id, worker)| {
            let will_stay = worker.retirement.is_none() && (is_present(id) || self.is_available(id));
            will_stay && id != host && Some(id) != actor.life.shunned
        });
        let best = candidates.min_by_key(|&(&id, worker)| (!is_present(id), worker.backups.len()));
        let wants_disk = self.kinds[actor.kind].spec.options.backup_folder.is_some() || self.backups.is_stopping;
        best.filter(|_| !wants_disk).map_or(Place::Disk, |(&id, _)| Place::Worker(self.host_of(id)))
    }

    fn send_order(&mut self, id: ActorId) {
        if let Some(Actor { state: ActorState::Alive(host), life: life @ Life { order: Some(order), .. }, .. }) =
            self.actors.records.get(&id)
        {
            let process = life.apart.map_or(*host, |(_, executor)| executor);
            self.out.client(process, ToClient::Backup { actor: id, epoch: life.epoch, order: *order });
        }
    }

    pub(super) fn repeat_backup_orders(&mut self, peer: PeerId) {
        let hosted = self.workers.get(&self.reports.parent_of(peer)).map(|worker| worker.actors.clone());
        hosted.into_iter().flatten().for_each(|id| self.send_order(id));
    }

    pub(super) fn improve_backups(&mut self) {
        mem::take(&mut self.backups.wanting).into_iter().for_each(|id| self.protect_actor(id));
    }

    pub(super) fn on_backed_up(&mut self, id: ActorId, term: u32, outcome: Result<(), BackupFailure>) {
        let Some(actor) = self.actors.records.get(&id) else { return };
        let Some(order) = actor.life.order.filter(|order| order.term == term) else { return };
        match &outcome {
            Ok(()) => self.backups.unwritable.remove(&id),
            Err(failure) => *failure != BackupFailure::Unreachable && self.backups.unwritable.insert(id),
        };
        let ActorState::Alive(host) = actor.state else { return self.on_backup_saved(id, outcome) };
        let (has_had_backup, is_plain) = (actor.origin.is_none(), self.durability_of(actor) == Durability::Plain);
        let who = self.describe_actor(id);
        match outcome {
            Ok(()) if order.is_accepted => {}
            Ok(()) => {
                let accepted = BackupOrder { is_accepted: true, ..order };
                let written_at = (order.place == Place::Disk).then(|| self.host_of(host).address.ip());
                self.change_actor(id, |Actor { life, .. }| {
                    (life.backup, life.order, life.written_at) = (Some(order.place), Some(accepted), written_at);
                    life.fatal_calls.clear();
                });
                self.spend_origin(id);
                if order.is_final { self.move_actor(id) } else { self.send_order(id) }
            }
            Err(BackupFailure::Unreachable) => {
                let Place::Worker(holder) = order.place else { return };
                self.warn_of_incident(format!("the host of {who} cannot reach its backup at {}", holder.address));
                self.change_actor(id, |actor| actor.life.shunned = Some(holder.id));
                self.protect_actor(id);
            }
            Err(BackupFailure::Unserialisable(error) | BackupFailure::Unwritable(error))
                if order.is_final && has_had_backup =>
            {
                self.warn_of_incident(format!("{who} cannot be handed over: {error}"));
                self.change_actor(id, |actor| {
                    actor.life.is_stuck = Some(error);
                    actor.life.order.take_if(|_| is_plain);
                });
                self.protect_actor(id);
            }
            Err(BackupFailure::Unwritable(error)) if has_had_backup => {
                let warning = format!("{who} cannot be backed up, so a logged one answers no calls meanwhile: {error}");
                self.warn_owner_of_actor(id, warning);
            }
            Err(BackupFailure::Unserialisable(error) | BackupFailure::Unwritable(error)) => {
                self.lose_actor(id, format!("{who} is durable, but cannot be backed up: {error}"));
            }
        }
    }

    /// It is an incident too.
    pub(super) fn warn_owner_of_actor(&mut self, id: ActorId, warning: String) {
        let owner = self.jobs.get(&self.kinds[self.actors.records[&id].kind].spec.job).and_then(|job| job.owner);
        owner.inspect(|&owner| self.out.client(owner, ToClient::Warning(warning.clone())));
        self.warn_of_incident(warning);
    }

    /// For a worker that has just been removed, before anything is decided about the actors that it hosted.
    pub(super) fn forget_backups_on(&mut self, worker: PeerId, actors: &BTreeSet<ActorId>) {
        let is_there = |place: &Place| matches!(place, Place::Worker(holder) if holder.id == worker);
        for &id in actors {
            self.change_actor(id, |actor| {
                actor.life.backup.take_if(|place| is_there(place));
                actor.life.order.take_if(|order| is_there(&order.place));
            });
        }
    }

    pub(super) fn replace_backup(&mut self, id: ActorId, worker: &str) {
        match self.actors.records.get(&id) {
            Some(Actor { state: ActorState::Alive(_), .. }) => self.protect_actor(id),
            Some(Actor { life: Life { backup: None, .. }, origin: None, .. }) => {
                let message = format!(
                    "{} is lost: its backup died with {worker} before it had a new host",
                    self.describe_actor(id)
                );
                self.lose_actor(id, message);
            }
            _ => {}
        }
    }

    /// Keeps the workers' lists in step with an actor's record, whose holders were `before`.
    pub(super) fn relist_backups(&mut self, id: ActorId, before: &BTreeSet<PeerId>) {
        let Some(life) = self.actors.records.get(&id).map(|actor| &actor.life) else { return };
        let after = life.holders();
        for &holder in before.symmetric_difference(&after) {
            let Some(worker) = self.workers.get_mut(&holder) else { continue };
            if after.contains(&holder) {
                worker.backups.insert(id);
            } else {
                worker.backups.remove(&id);
                self.out.worker(holder, ToWorker::DropBackup { actor: id, term: life.term });
            }
        }
    }
}
