//! Tells an outage of the network from the death of a worker.
//!
//! Giving up a silent worker lets the others take over its work. Where they cannot, it would only turn a pause into a
//! loss, so the worker is waited for.

use std::mem;

use callsheet_protocol::ids::{ActorId, PeerId};
use callsheet_protocol::messages::{Durability, Place, ToClient};

use super::graph::State;
use super::{Machine, TaskKey};
use crate::journal::record::ActorState;

impl Machine {
    /// Whether the peer has its link, and its heartbeats arrive.
    pub(super) fn is_responsive(&self, id: PeerId) -> bool {
        !self.unlinked.contains(&id) && self.peers.get(&id).is_some_and(|peer| !peer.presence.is_silent())
    }

    /// The silence of a lone worker says nothing about the network.
    pub(super) fn are_all_workers_silent(&self) -> bool {
        self.workers.len() > 1 && !self.workers.keys().any(|&id| self.is_responsive(id))
    }

    /// One that has not been back since the scheduler's restart has probably been stopped with it.
    pub(super) fn reason_to_wait_for(&self, id: PeerId, is_total: bool) -> Option<String> {
        let worker = self.workers.get(&id).filter(|_| !self.unlinked.contains(&id))?;
        if is_total {
            return Some("all workers are, so the network may be down".to_owned());
        }
        let actor = worker.actors.union(&worker.backups).find(|actor| self.is_actor_cut_off(**actor));
        let value = || worker.results.iter().find(|key| self.is_value_cut_off(**key));
        let what = actor.map(|actor| self.describe_actor(*actor)).or_else(|| Some(self.describe_task(*value()?)))?;
        Some(format!("every copy of {what} is on a silent worker"))
    }

    fn is_actor_cut_off(&self, id: ActorId) -> bool {
        let actor = &self.actors.records[&id];
        let has_backup = match actor.life.backup {
            Some(Place::Worker(holder)) => self.is_responsive(holder.id),
            Some(Place::Disk) => true,
            None => actor.origin.is_some(),
        };
        let has_host = matches!(actor.state, ActorState::Alive(host) if self.is_responsive(host));
        self.durability_of(actor) != Durability::Plain && !has_backup && !has_host
    }

    /// Only for one that has asked for replicas, and cannot be computed again.
    fn is_value_cut_off(&self, key: TaskKey) -> bool {
        let task = &self.tasks[key];
        self.copies_wanted(key) > 1
            && task.body.is_none()
            && matches!(&task.state, State::Done(outcome) if !outcome.holders.iter().any(|&id| self.is_responsive(id)))
    }

    /// It is said at every beat, for the peers that have come back meanwhile.
    pub(super) fn announce_outage(&mut self, is_on: bool) {
        if mem::replace(&mut self.is_in_outage, is_on) || is_on {
            self.peers.keys().for_each(|&id| self.out.client(id, ToClient::Outage(is_on)));
        }
    }
}
