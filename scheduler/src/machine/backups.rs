//! Says where each durable actor is backed up, and brings it back from there when its host dies or retires.
//!
//! A host relies on a backup only once the scheduler has accepted it, and the old one is kept until then. So the
//! backup that the scheduler knows of always has every acknowledged call.

use std::collections::BTreeSet;
use std::mem;

use callsheet_protocol::ids::{ActorId, Host, PeerId};
use callsheet_protocol::messages::{BackupFailure, BackupOrder, Durability, Place, Stop, ToClient, ToWorker};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::Machine;
use super::actors::Actor;
use crate::journal::record::{ActorState, Life};

/// After this many deaths in a row before it has started, its state or its log is taken for the cause.
const DEATHS_WHILE_STARTING_MAX: u32 = 4;

#[derive(Default)]
pub(super) struct Backups {
    /// Actors whose backups could be better placed if there were another worker.
    wanting: BTreeSet<ActorId>,
}

impl Backups {
    pub fn forget(&mut self, id: ActorId) {
        self.wanting.remove(&id);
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
    fn durability_of(&self, actor: &Actor) -> Durability {
        self.kinds[actor.kind].spec.options.durability
    }

    /// An epoch or a term above all before it, even those that a damaged journal has forgotten.
    pub(super) fn raise(&self, number: u32) -> u32 {
        number.saturating_add(1).max(self.recorder.lives.saturating_sub(1).saturating_mul(1 << 12))
    }

    /// Gives the actor's host a new order, if the present one is not the best.
    pub(super) fn protect_actor(&mut self, id: ActorId) {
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
        let wants_disk = self.kinds[actor.kind].spec.options.backup_folder.is_some();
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
        let Some(actor @ &Actor { state: ActorState::Alive(_), .. }) = self.actors.records.get(&id) else { return };
        let Some(order) = actor.life.order.filter(|order| order.term == term) else { return };
        let (has_had_backup, is_plain) = (actor.origin.is_none(), self.durability_of(actor) == Durability::Plain);
        let who = self.describe_actor(id);
        match outcome {
            Ok(()) if order.is_accepted => {}
            Ok(()) => {
                let accepted = BackupOrder { is_accepted: true, ..order };
                self.change_actor(id, |actor| {
                    (actor.life.backup, actor.life.order) = (Some(order.place), Some(accepted))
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
                let owner = self.jobs.get(&self.kinds[actor.kind].spec.job).and_then(|job| job.owner);
                owner.inspect(|&owner| self.out.client(owner, ToClient::Warning(warning.clone())));
                self.warn_of_incident(warning);
            }
            Err(BackupFailure::Unserialisable(error) | BackupFailure::Unwritable(error)) => {
                let message = format!("{who} is durable, but cannot be backed up: {error}");
                self.end_actor(id, Error::new(ErrorKind::ActorDied, message), true);
            }
        }
    }

    /// Its host has died in the way that `how` says. Ends it, unless it has something to start from.
    pub(super) fn recover_actor(&mut self, id: ActorId, how: &str, may_recover: bool) {
        let Some(actor) = self.actors.records.get(&id) else { return };
        let (durability, life, who) = (self.durability_of(actor), &actor.life, self.describe_actor(id));
        let (is_durable, was_alive) = (durability != Durability::Plain, matches!(actor.state, ActorState::Alive(_)));
        let deaths = if was_alive { 0 } else { life.deaths_while_starting + 1 };
        let obstacle = match &life.is_stuck {
            _ if !may_recover => Some(String::new()),
            Some(why) if !is_durable => Some(format!("; it could not be handed over, since {why}")),
            _ if life.backup.is_none() && !is_durable => {
                Some("; its state is lost, as a durable actor's would not be".to_owned())
            }
            _ if life.backup.is_none() && actor.origin.is_none() => {
                Some("; its backup was lost too, before another stood".to_owned())
            }
            _ if deaths >= DEATHS_WHILE_STARTING_MAX => {
                Some(format!("; that has happened at {deaths} starts in a row, so a call in its log may be the cause"))
            }
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            return self.end_actor(id, Error::new(ErrorKind::ActorDied, format!("{who} died {how}{obstacle}")), true);
        }
        self.warn_of_incident(format!("{who} died {how}; it is being brought back"));
        self.change_actor(id, |actor| {
            actor.life.is_recovering |= was_alive;
            actor.life.deaths_while_starting = deaths;
        });
        self.move_actor(id);
    }

    fn move_actor(&mut self, id: ActorId) {
        self.unhost(id, ActorState::Waiting, Stop::Moved);
        self.change_actor(id, |actor| (actor.life.order, actor.life.shunned, actor.life.is_stuck) = (None, None, None));
        self.place_or_queue_actor(id);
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
                self.end_actor(id, Error::new(ErrorKind::ActorDied, message), true);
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
