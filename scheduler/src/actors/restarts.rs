//! Brings a durable actor back from its backup when its host dies or retires, without putting that backup at risk.

use std::collections::BTreeMap;
use std::time::Duration;

use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::messages::{BackupFailure, BackupOrder, CallId, Durability, Place, Stop, ToWorker};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::backups::{durability_of, raise};
use super::{Actor, Actors};
use crate::core::{Core, Worker};
use crate::journal::record::{ActorState, Life};

/// After this many deaths in a row before it has started, its state is taken for the cause.
const DEATHS_WHILE_STARTING_MAX: u32 = 4;

/// Of actors that have yet to start again.
#[derive(Default)]
pub struct Recoveries {
    /// The call that each host has last said it would replay.
    replaying: BTreeMap<ActorId, Option<CallId>>,
    /// Until when each waits for a worker on the machine that has its backup.
    deadlines: BTreeMap<ActorId, Duration>,
}

impl Recoveries {
    pub fn forget(&mut self, id: ActorId) {
        self.replaying.remove(&id);
        self.deadlines.remove(&id);
    }

    pub fn awaits_own_machine(&self, id: ActorId, now: Duration) -> bool {
        self.deadlines.get(&id).is_some_and(|deadline| now < *deadline)
    }
}

impl Life {
    /// Whether a failure of its next start would end the actor, and so drop a backup that is only in memory.
    pub(crate) fn is_backup_at_stake(&self) -> bool {
        matches!(self.backup, Some(Place::Worker(_))) && self.deaths_while_starting + 1 >= DEATHS_WHILE_STARTING_MAX
    }
}

impl Actors {
    /// Its host has died in the way that `how` says. Ends it, unless it has something to start from.
    pub(super) fn recover_actor(&mut self, core: &mut Core, id: ActorId, how: &str, may_recover: bool) {
        let replayed = self.recoveries.replaying.remove(&id).flatten();
        let Some(actor) = self.records.get(&id) else { return };
        let (durability, life, who) = (durability_of(core, actor), &actor.life, self.describe_actor(core, id));
        let (is_durable, was_alive) = (durability != Durability::Plain, matches!(actor.state, ActorState::Alive(_)));
        let fatal_call = replayed.filter(|_| replayed == life.suspect);
        let deaths = match fatal_call {
            _ if was_alive => 0,
            // Each fatal call has a count of its own.
            Some(_) => 1,
            None => life.deaths_while_starting + 1,
        };
        let obstacle = match &life.is_stuck {
            _ if !may_recover || self.membership(core, id).is_some() => Some(String::new()),
            Some(why) if !is_durable => Some(format!("; it could not be handed over, since {why}")),
            _ if life.backup.is_none() && !is_durable => {
                Some("; its state is lost, as a durable actor's would not be".to_owned())
            }
            _ if life.backup.is_none() && actor.origin.is_none() => {
                Some("; its backup was lost too, before another stood".to_owned())
            }
            _ if deaths >= DEATHS_WHILE_STARTING_MAX => {
                Some(format!("; that has happened at {deaths} starts in a row"))
            }
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            return self.lose_actor(core, id, format!("{who} died {how}{obstacle}"));
        }
        let verdict = format!("{who} died each time it ran one call, last {how}; it goes on without that call");
        match fatal_call {
            Some(_) => self.warn_owner_of_actor(core, id, verdict.clone()),
            None => core.warn_of_incident(format!("{who} died {how}; it is being brought back")),
        }
        self.change_actor(core, id, |Actor { life, .. }| {
            life.is_recovering |= was_alive;
            (life.deaths_while_starting, life.suspect) = (deaths, replayed);
            life.fatal_calls.extend(fatal_call.map(|call| (call, Error::new(ErrorKind::ActorDied, verdict))));
        });
        self.move_actor(core, id);
    }

    pub fn on_replaying(&mut self, id: ActorId, epoch: u32, call: Option<CallId>) {
        let is_starting = |actor: &Actor| matches!(actor.state, ActorState::Starting(_)) && actor.life.epoch == epoch;
        if self.records.get(&id).is_some_and(is_starting) {
            self.recoveries.replaying.insert(id, call);
        }
    }

    /// For an actor that could not start from its backup on this worker.
    pub(super) fn on_recovery_failed(&mut self, core: &mut Core, id: ActorId, worker: PeerId, error: &Error) {
        let (who, host) = (self.describe_actor(core, id), &core.workers()[&worker]);
        let failure = format!("{who} could not be brought back on {}: {error}", host.name);
        let life = &self.records[&id].life;
        // A host whose replay has diverged has saved the backup itself.
        let is_in_memory = matches!(life.backup, Some(Place::Worker(_))) && error.kind() != ErrorKind::Diverged;
        if is_in_memory && !life.is_backup_at_stake() {
            core.warn_of_incident(format!("{failure}; it is tried once more, from disk"));
            self.change_actor(core, id, |actor| actor.life.deaths_while_starting = DEATHS_WHILE_STARTING_MAX - 1);
            return self.move_actor(core, id);
        }
        let elsewhere = life.written_at.filter(|ip| *ip != host.spec.address.ip());
        match elsewhere.filter(|_| !self.recoveries.deadlines.contains_key(&id)) {
            Some(ip) => {
                let patience = core.terms().outage_patience();
                self.recoveries.deadlines.insert(id, core.now() + patience);
                self.warn_owner_of_actor(
                    core,
                    id,
                    format!("{failure}; it waits up to {patience:?} for a worker at {ip}"),
                );
                self.move_actor(core, id);
            }
            None => self.lose_actor(core, id, failure),
        }
    }

    /// Ends an actor that nobody meant to end.
    pub(super) fn lose_actor(&mut self, core: &mut Core, id: ActorId, why: String) {
        if self.records.get(&id).is_some_and(|actor| durability_of(core, actor) != Durability::Plain) {
            core.warn_of_incident(why.clone());
        }
        self.end_actor(core, id, Error::new(ErrorKind::ActorDied, why), true);
    }

    pub(super) fn move_actor(&mut self, core: &mut Core, id: ActorId) {
        self.unhost(core, id, ActorState::Waiting, Stop::Moved);
        self.change_actor(core, id, |actor| {
            (actor.life.order, actor.life.shunned, actor.life.is_stuck) = (None, None, None)
        });
        self.place_or_queue_actor(core, id);
        self.save_stranded_backup(core, id);
    }

    /// An actor without a host cannot make a new backup, so one whose holder is about to leave goes to disk as it is.
    pub(super) fn save_stranded_backup(&mut self, core: &mut Core, id: ActorId) {
        if let Some(Place::Worker(holder)) = self.records.get(&id).and_then(|actor| actor.life.backup)
            && core.workers().get(&holder.id).is_some_and(|it| it.is_retiring || self.backups.is_stopping)
        {
            self.save_backup(core, id);
        }
    }

    /// Has the holder of a waiting actor's backup write it to disk. Says whether that is under way.
    pub(super) fn save_backup(&mut self, core: &mut Core, id: ActorId) -> bool {
        let actor = &self.records[&id];
        let may_save = matches!(actor.state, ActorState::Waiting)
            && durability_of(core, actor) != Durability::Plain
            && !self.backups.unwritable.contains(&id);
        if may_save && actor.life.order.is_none() {
            let term = raise(core, actor.life.term);
            let order = BackupOrder { term, place: Place::Disk, is_final: true, is_accepted: false };
            self.change_actor(core, id, |actor| (actor.life.term, actor.life.order) = (term, Some(order)));
            self.repeat_save_order(core, id);
        }
        may_save
    }

    pub(super) fn repeat_save_order(&self, core: &mut Core, id: ActorId) {
        let Actor { state, life, .. } = &self.records[&id];
        if let (ActorState::Waiting, Some(Place::Worker(holder)), Some(_)) = (state, life.backup, life.order)
            && let Some(start) = self.start_of(core, id)
        {
            core.out.worker(holder.id, ToWorker::SaveBackup(start));
        }
    }

    pub(super) fn on_backup_saved(&mut self, core: &mut Core, id: ActorId, outcome: Result<(), BackupFailure>) {
        let Some(Place::Worker(holder)) = self.records[&id].life.backup else { return };
        if let Err(BackupFailure::Unwritable(error)) = &outcome {
            core.warn_of_incident(format!(
                "the only backup of {} stays in memory: {error}",
                self.describe_actor(core, id)
            ));
        }
        self.change_actor(core, id, |Actor { life, .. }| {
            life.order = None;
            if outcome.is_ok() {
                (life.backup, life.written_at) = (Some(Place::Disk), Some(holder.address.ip()));
            }
        });
        // Its holder is about to drop it.
        core.recorder.must_sync = true;
        self.place_or_queue_actor(core, id);
    }

    /// Restarts the actors of a worker that has been removed, and replaces the backups that it held.
    pub fn recover_actors_of(&mut self, core: &mut Core, worker: &Worker) {
        let how = format!("with its worker, {}", worker.name);
        worker.actors.iter().for_each(|&actor| self.recover_actor(core, actor, &how, true));
        worker.backups.iter().for_each(|&actor| self.replace_backup(core, actor, &worker.name));
    }
}
