//! Actors' records: their names, who refers to them, and what callers are told. Calls never come through here.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use callsheet_protocol::ids::{ActorId, Function, Host, PeerId, Ref, Runtime};
use callsheet_protocol::messages::{Origin, Place, Spawn, Stop, ToClient, Whereabouts};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::{Breach, KindKey, Machine};
use crate::journal::StoredActor;
pub(super) use crate::journal::record::ActorState;
use crate::journal::record::{Birth, Life, Record};

#[derive(Default)]
pub(super) struct Actors {
    pub records: BTreeMap<ActorId, Actor>,
    names: BTreeMap<String, ActorId>,
    /// Those that no worker can take yet, oldest first.
    pub waiting: Vec<ActorId>,
    /// Workers that are saving up resources for one of those.
    pub claimed: Vec<PeerId>,
    /// Workers by their number of actors.
    pub by_load: BTreeSet<(usize, PeerId)>,
}

pub(super) struct Actor {
    pub kind: KindKey,
    pub name: Option<String>,
    pub state: ActorState,
    pub life: Life,
    /// Kept until a plain actor has started, or a durable one has its first backup.
    pub origin: Option<Origin>,
    /// Futures and handles in the origin.
    pub holds: Box<[Ref]>,
    pub wanted_by: BTreeSet<PeerId>,
    pub keepers: u32,
    /// Peers that remember where it is.
    watchers: BTreeSet<PeerId>,
}

impl Actor {
    fn new(kind: KindKey, name: Option<String>) -> Self {
        let (state, life, origin, holds, wanted_by, keepers, watchers) = Default::default();
        Self { kind, name, state, life, origin, holds, wanted_by, keepers, watchers }
    }
}

impl ActorState {
    pub(super) fn host(&self) -> Option<PeerId> {
        match self {
            Self::Starting(worker) | Self::Alive(worker) => Some(*worker),
            Self::Waiting | Self::Dead(_) => None,
        }
    }
}

impl Machine {
    /// [`Self::was_spawned`] then says whether its name was free.
    pub(super) fn spawn_actor(&mut self, peer: PeerId, spawn: Spawn) -> Result<(), Breach> {
        let Spawn { actor: id, kind, name, holds, origin } = spawn;
        let kind = self.kind_numbered(peer, kind)?;
        if self.actors.records.contains_key(&id) || matches!(origin, Origin::Backup(..)) {
            return Err("it spawned two actors with one id, or one from another's backup");
        }
        if name.as_ref().is_some_and(|name| self.actors.names.contains_key(name)) {
            self.out.client(peer, ToClient::ActorGone(id));
            return Ok(());
        }
        let holds = self.existing(holds);
        holds.iter().for_each(|&reference| self.keep(reference));
        self.recorder.add(|| {
            let (kind, name, holds) = (self.kinds[kind].serial, name.clone(), holds.to_vec());
            Record::Actor(id, Birth { kind, name, holds, origin: Some(origin.clone()) }.into())
        });
        let life = Life { born: self.seconds(), ..Life::default() };
        self.insert_actor(id, Actor { life, origin: Some(origin), holds, ..Actor::new(kind, name) });
        self.want_actor(peer, id);
        self.place_or_queue_actor(id);
        Ok(())
    }

    pub(super) fn was_spawned(&self, id: ActorId, name: Option<&str>) -> Result<()> {
        let taken = |name| format!("an actor named `{name}` already exists; find it with `actor`, or kill it first");
        name.filter(|_| !self.actors.records.contains_key(&id))
            .map_or(Ok(()), |name| Err(Error::new(ErrorKind::Invalid, taken(name))))
    }

    fn insert_actor(&mut self, id: ActorId, actor: Actor) {
        if let Some(name) = actor.name.clone().filter(|_| !matches!(actor.state, ActorState::Dead(_))) {
            self.actors.names.insert(name, id);
            self.job_of(actor.kind).anchors += 1;
        }
        self.kinds[actor.kind].users += 1;
        self.record_actor(id, actor.kind, actor.name.clone());
        self.actors.records.insert(id, actor);
    }

    /// Returns what its origin holds, which may not be there yet.
    pub(super) fn restore_actor(
        &mut self,
        id: ActorId,
        stored: StoredActor,
        kinds: &BTreeMap<u64, KindKey>,
    ) -> Option<(ActorId, Vec<Ref>)> {
        let StoredActor { birth: Birth { kind, name, holds, origin }, state, mut life, wanted_by } = stored;
        let is_gone = |place: &Place| matches!(place, Place::Worker(holder) if !self.workers.contains_key(&holder.id));
        life.backup.take_if(|place| is_gone(place));
        life.order.take_if(|order| is_gone(&order.place));
        let is_wanting = |peer: &PeerId| self.peers.get_mut(peer).is_some_and(|peer| peer.wants.insert(Ref::Actor(id)));
        let actor = Actor::new(*kinds.get(&kind)?, name);
        let (host, wanted_by) = (state.host(), wanted_by.into_iter().filter(is_wanting).collect());
        self.insert_actor(id, Actor { state: state.clone(), life, origin, wanted_by, ..actor });
        if let ActorState::Dead(reason) = &state {
            self.history.actors.end(id, self.now.as_secs_f64(), &self.actors.records[&id], Some(reason));
        }
        host.into_iter().for_each(|host| self.list_on_host(id, host));
        self.relist_backups(id, &BTreeSet::new());
        Some((id, holds))
    }

    pub(super) fn review_restored_actors(&mut self) {
        for id in self.actors.records.keys().copied().collect::<Vec<_>>() {
            let Actor { state, life, origin, .. } = &self.actors.records[&id];
            let has_nothing = life.backup.is_none()
                && origin.is_none()
                && matches!(state, ActorState::Waiting | ActorState::Starting(_));
            if has_nothing || state.host().is_some_and(|host| !self.workers.contains_key(&host)) {
                self.recover_actor(id, "with the end of the scheduler's journal", false);
            } else if matches!(state, ActorState::Waiting) {
                self.actors.waiting.push(id);
            }
            self.protect_actor(id);
            self.graph.actors_to_review.push(id);
        }
    }

    /// Every change to an actor's state or life goes through here.
    pub(super) fn change_actor(&mut self, id: ActorId, change: impl FnOnce(&mut Actor)) {
        let Some(actor) = self.actors.records.get_mut(&id) else { return };
        let (holders, era) = (actor.life.holders(), (actor.life.epoch, actor.life.term));
        change(actor);
        self.recorder.add(|| Record::ActorChanged(id, (actor.state.clone(), actor.life.clone()).into()));
        // Hosts and callers act on epochs and backups at once, so no scheduler may ever be without them.
        self.recorder.must_sync |= (actor.life.epoch, actor.life.term) != era || actor.life.order.is_some();
        self.relist_backups(id, &holders);
    }

    pub(super) fn spend_origin(&mut self, id: ActorId) {
        if let Some(actor) = self.actors.records.get_mut(&id)
            && actor.origin.take().is_some()
        {
            self.recorder.add(|| Record::OriginSpent(id));
            mem::take(&mut actor.holds).into_iter().for_each(|reference| self.unkeep(reference));
        }
    }

    pub(super) fn find_actor(&self, name: &str, expected: &Function) -> Result<ActorId> {
        let missing = || format!("no actor is named `{name}`; start one with `spawn_named`");
        let id = *self.actors.names.get(name).ok_or_else(|| Error::new(ErrorKind::NotFound, missing()))?;
        let is_any_python_class =
            |actual: &Function| expected.runtime == Runtime::Python && actual.program == expected.program;
        match self.kinds[self.actors.records[&id].kind].spec.functions.last() {
            Some(actual) if actual != expected && !is_any_python_class(actual) => Err(Error::new(
                ErrorKind::Invalid,
                format!(
                    "the actor named `{name}` is a `{}` of {}, not a `{}` of {}; ask for that type from that \
                     program, or give the type a `version`",
                    actual.name, actual.program, expected.name, expected.program
                ),
            )),
            _ => Ok(id),
        }
    }

    pub(super) fn kill_actor(&mut self, id: ActorId) {
        if self.actors.records.contains_key(&id) {
            self.end_actor(
                id,
                Error::new(ErrorKind::ActorDied, format!("{} was killed", self.describe_actor(id))),
                true,
            );
        }
    }

    /// Unless it ends `at_once`, the calls that it has accepted still run.
    pub(super) fn end_actor(&mut self, id: ActorId, reason: Error, at_once: bool) {
        let is_living = |actor: &&Actor| !matches!(actor.state, ActorState::Dead(_));
        let Some(actor) = self.actors.records.get(&id).filter(is_living) else { return };
        let (kind, name) = (actor.kind, actor.name.clone());
        self.history.actors.end(id, self.now.as_secs_f64(), actor, at_once.then_some(&reason));
        self.unhost(id, ActorState::Dead(reason.clone()), if at_once { Stop::Killed(reason) } else { Stop::Unneeded });
        self.change_actor(id, |actor| (actor.life.backup, actor.life.order) = (None, None));
        self.backups.forget(id);
        self.recoveries.forget(id);
        self.spend_origin(id);
        if let Some(name) = name {
            self.actors.names.remove(&name);
            self.drop_anchor(kind);
        }
        self.publish_actor(id);
        self.graph.actors_to_review.push(id);
    }

    /// For an actor that has just started or died.
    pub(super) fn publish_actor(&mut self, id: ActorId) {
        let Some(actor) = self.actors.records.get_mut(&id) else { return };
        actor.watchers.retain(|watcher| self.peers.contains_key(watcher));
        actor.watchers.clone().into_iter().for_each(|watcher| self.tell_actor(watcher, id));
    }

    fn tell_actor(&mut self, peer: PeerId, id: ActorId) {
        let Actor { state, life, .. } = &self.actors.records[&id];
        let outcome = match state {
            ActorState::Alive(worker) => {
                let host =
                    life.apart.map_or_else(|| self.host_of(*worker), |(address, _)| Host { id: *worker, address });
                Ok(Whereabouts { host, epoch: life.epoch, recoveries: life.recoveries })
            }
            ActorState::Dead(reason) => Err(reason.clone()),
            ActorState::Waiting | ActorState::Starting(_) => return,
        };
        self.out.client(peer, ToClient::Actor { actor: id, outcome });
    }

    pub(super) fn want_actor(&mut self, peer: PeerId, id: ActorId) {
        self.watch_actor(peer, id, false);
        if self.actors.records.get_mut(&id).is_some_and(|actor| actor.wanted_by.insert(peer)) {
            self.peer(peer).wants.insert(Ref::Actor(id));
            self.recorder.add(|| Record::Want(peer, Ref::Actor(id)));
        }
    }

    /// Has the peer told where the actor is, now and whenever that changes.
    pub(super) fn watch_actor(&mut self, peer: PeerId, id: ActorId, may_have_missed_it: bool) {
        let Some(actor) = self.actors.records.get_mut(&id) else {
            return self.out.client(peer, ToClient::ActorGone(id));
        };
        if actor.watchers.insert(peer) || may_have_missed_it {
            // A named actor sees clients come and go for ever.
            if actor.watchers.len() > 2 * self.peers.len() {
                actor.watchers.retain(|watcher| self.peers.contains_key(watcher));
            }
            self.tell_actor(peer, id);
        }
    }

    pub(super) fn unwant_actor(&mut self, peer: PeerId, id: ActorId) {
        self.actors.records.get_mut(&id).map(|actor| actor.wanted_by.remove(&peer));
        self.graph.actors_to_review.push(id);
    }

    pub(super) fn review_actor(&mut self, id: ActorId) {
        let Some(actor) = self.actors.records.get_mut(&id) else { return };
        let has_name = actor.name.is_some() && !matches!(actor.state, ActorState::Dead(_));
        if has_name || actor.keepers > 0 || !actor.wanted_by.is_empty() {
            return;
        }
        for watcher in mem::take(&mut actor.watchers) {
            self.out.client(watcher, ToClient::ActorGone(id));
        }
        self.end_actor(id, Error::new(ErrorKind::ActorDied, "no handle to the actor is left"), false);
        if let Some(actor) = self.actors.records.remove(&id) {
            self.recorder.add(|| Record::ActorGone(id));
            self.release_kind(actor.kind);
        }
    }

    pub(super) fn describe_actor(&self, id: ActorId) -> String {
        let Some(actor) = self.actors.records.get(&id) else { return format!("actor {id}") };
        let label = actor.name.clone().unwrap_or_else(|| format!("{:.8}", id.to_string()));
        format!("actor `{}` ({label})", self.kinds[actor.kind].spec.name())
    }
}
