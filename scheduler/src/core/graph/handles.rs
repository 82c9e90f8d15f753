//! Who refers to each actor. What an actor is, and where, is for [`crate::actors`].

use std::collections::BTreeSet;

use callsheet_protocol::ids::{ActorId, PeerId, Ref};

use crate::core::{Core, KindKey};
use crate::journal::record::Record;

#[derive(Default)]
pub struct Referrers {
    pub wanted_by: BTreeSet<PeerId>,
    /// Unfinished tasks and values that contain its handle, and pins.
    pub keepers: u32,
}

impl Core {
    /// An anchor keeps its job going until [`Self::drop_anchor`].
    pub fn add_actor(&mut self, id: ActorId, kind: KindKey, is_anchor: bool) {
        self.job_of(kind).anchors += u64::from(is_anchor);
        self.kinds[kind].users += 1;
        self.graph.actors.insert(id, Referrers::default());
    }

    pub fn remove_actor(&mut self, id: ActorId, kind: KindKey) {
        self.graph.actors.remove(&id);
        self.recorder.add(|| Record::ActorGone(id));
        self.release_kind(kind);
    }

    pub fn add_handle(&mut self, peer: PeerId, id: ActorId) {
        if let (Some(holder), Some(actor)) = (self.peers.get_mut(&peer), self.graph.actors.get_mut(&id))
            && actor.wanted_by.insert(peer)
        {
            holder.wants.insert(Ref::Actor(id));
            self.recorder.add(|| Record::Want(peer, Ref::Actor(id)));
        }
    }

    pub(in crate::core) fn unwant_actor(&mut self, peer: PeerId, id: ActorId) {
        if let Some(actor) = self.graph.actors.get_mut(&id) {
            actor.wanted_by.remove(&peer);
        }
        self.review_actor_later(id);
    }

    pub fn holders_of_actor(&self, id: ActorId) -> impl Iterator<Item = PeerId> {
        self.graph.actors.get(&id).into_iter().flat_map(|actor| actor.wanted_by.iter().copied())
    }

    pub fn is_referred_to(&self, id: ActorId) -> bool {
        self.graph.actors.get(&id).is_some_and(|actor| actor.keepers > 0 || !actor.wanted_by.is_empty())
    }

    pub fn review_actor_later(&mut self, id: ActorId) {
        self.graph.actors_to_review.push(id);
    }

    pub fn next_actor_to_review(&mut self) -> Option<ActorId> {
        self.graph.actors_to_review.pop()
    }
}
