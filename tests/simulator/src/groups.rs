//! Groups, with a model of their owners: each lets go of its members once they have been placed.

use std::mem;

use callsheet_protocol::ids::{ActorId, JobId, PeerId, Ref, actor_id};
use callsheet_protocol::messages::{Membership, Origin, Placement, Query, Spawn};
use uuid::Uuid;

use crate::client::Context;
use crate::recipes::Options;
use crate::world::World;

pub struct Group {
    owner: PeerId,
    members: Vec<ActorId>,
}

/// It always fits in the end, since there are two workers or more.
pub fn spawn_group(cx: &mut Context, job: JobId) {
    let (owner, size, placement) =
        (cx.session.id, cx.net.pick(&[1, 2, 2]), cx.net.pick(&[Placement::Packed, Placement::Spread]));
    let members: Vec<_> =
        (0..size).map(|_| actor_id(Uuid::from_u64_pair(owner.0.into(), cx.session.ticket()))).collect();
    for (rank, &actor) in (0..).zip(&members) {
        let member = Membership { coordinator: members[0], attempt: 0, rank, size, placement, host: None };
        let kind = cx.session.define(cx.net, job, Options { threads: 1, ..Options::default() }, Some(member));
        cx.session.claim_new(Ref::Actor(actor));
        let (name, holds, origin) = (None, Vec::new(), Origin::New(Vec::new()));
        cx.query(Query::Spawn(Box::new(Spawn { actor, kind, name, holds, origin })));
    }
    cx.book.groups.push(Group { owner, members });
}

impl World {
    /// Checks that no group has been placed in part, and ends some of those that have been placed.
    pub fn supervise_groups(&mut self) {
        let Some(machine) = self.scheduler.machine.as_ref().filter(|_| !self.book.groups.is_empty()) else { return };
        let actors = machine.status().actors;
        for group in mem::take(&mut self.book.groups) {
            let Some((session, _)) = self.peers.get_mut(&group.owner) else { continue };
            let known = group.members.iter().filter_map(|id| actors.iter().find(|actor| actor.id == id.to_string()));
            let known: Vec<_> = known.collect();
            let is_waiting = known.iter().any(|actor| actor.state == "waiting");
            assert!(
                !is_waiting || known.iter().all(|actor| actor.worker.is_none()),
                "a group is placed in part: {known:?}"
            );
            let is_placed = known.len() == group.members.len() && !is_waiting;
            let is_disowned = self.book.departed.contains(&group.owner);
            if (is_placed || is_disowned) && !self.frozen.contains_key(&group.owner) && self.net.chance(60) {
                group.members.into_iter().for_each(|id| session.release(&mut self.net, Ref::Actor(id)));
            } else {
                self.book.groups.push(group);
            }
        }
    }
}
