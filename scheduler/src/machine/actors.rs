//! Places actors, tells callers where they are, and ends them. Calls never come through here.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::SocketAddr;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{ActorId, Function, Host, PeerId, Ref, Runtime};
use callsheet_protocol::messages::{Passed, Spawn, ToClient, ToWorker};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::{Breach, KindKey, Machine};

/// An actor that dies stays dead, so none has a second epoch.
const EPOCH: u32 = 1;

#[derive(Default)]
pub(super) struct Actors {
    pub records: BTreeMap<ActorId, Actor>,
    names: BTreeMap<String, ActorId>,
    /// Those that no worker can take yet, oldest first.
    pub waiting: Vec<ActorId>,
    /// Workers that are saving up resources for one of those.
    claimed: Vec<PeerId>,
    /// Workers by their number of actors.
    pub by_load: BTreeSet<(usize, PeerId)>,
}

pub(super) struct Actor {
    pub kind: KindKey,
    pub name: Option<String>,
    pub state: ActorState,
    pub wanted_by: BTreeSet<PeerId>,
    pub keepers: u32,
    /// Where it takes calls, if that is not at its worker's address.
    address: Option<SocketAddr>,
    /// Futures and handles in the constructor's arguments, kept until it has run.
    pub holds: Box<[Ref]>,
    /// Peers that remember where it is.
    watchers: BTreeSet<PeerId>,
}

pub(super) enum ActorState {
    Waiting(Vec<Passed<Payload>>),
    Starting(PeerId),
    Alive(PeerId),
    Dead(Error),
}

impl ActorState {
    pub fn host(&self) -> Option<PeerId> {
        match self {
            Self::Starting(worker) | Self::Alive(worker) => Some(*worker),
            Self::Waiting(_) | Self::Dead(_) => None,
        }
    }
}

impl Machine {
    /// The inner error refuses a name that is taken.
    pub(super) fn spawn_actor(&mut self, peer: PeerId, spawn: Spawn) -> Result<Result<()>, Breach> {
        let Spawn { actor: id, kind, name, holds, arguments } = spawn;
        let kind = self.kind_numbered(peer, kind)?;
        if self.actors.records.contains_key(&id) {
            return Err("it spawned two actors with one id");
        }
        if let Some(name) = &name {
            if self.actors.names.contains_key(name) {
                self.out.client(peer, ToClient::ActorGone(id));
                let message = format!("an actor named `{name}` already exists; find it with `actor`, or kill it first");
                return Ok(Err(Error::new(ErrorKind::Invalid, message)));
            }
            self.actors.names.insert(name.clone(), id);
            self.job_of(kind).anchors += 1;
        }
        self.kinds[kind].users += 1;
        self.record_actor(id, kind, name.clone());
        let holds = self.existing(holds);
        holds.iter().for_each(|&reference| self.keep(reference));
        let (state, wanted_by, watchers) = (ActorState::Waiting(arguments), BTreeSet::new(), BTreeSet::new());
        self.actors
            .records
            .insert(id, Actor { kind, name, state, wanted_by, keepers: 0, address: None, holds, watchers });
        self.want_actor(peer, id);
        if !self.place_actor(id) {
            self.actors.waiting.push(id);
        }
        Ok(Ok(()))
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

    pub(super) fn place_waiting_actors(&mut self) {
        for host in mem::take(&mut self.actors.claimed) {
            self.workers.get_mut(&host).into_iter().for_each(|worker| worker.claimed.clear());
            self.touch(host);
        }
        let mut unplaceable = BTreeSet::new();
        let mut waiting = mem::take(&mut self.actors.waiting);
        waiting.retain(|&id| match self.actors.records.get(&id) {
            Some(&Actor { kind, state: ActorState::Waiting(_), .. }) => {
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

    /// Starts the actor on the worker with the fewest, if any can take it.
    fn place_actor(&mut self, id: ActorId) -> bool {
        let Some(actor) = self.actors.records.get_mut(&id) else { return false };
        let kind = &mut self.kinds[actor.kind];
        let can_host = |(_, id): &(usize, PeerId)| {
            kind.fits(*id, &self.workers[id]) && self.workers[id].affords(&kind.spec.options.resources)
        };
        let Some((_, host)) = self.actors.by_load.iter().copied().find(can_host) else { return false };
        let ActorState::Waiting(arguments) = mem::replace(&mut actor.state, ActorState::Starting(host)) else {
            unreachable!("only waiting actors are placed");
        };
        let (spec, kind) = (Box::new(kind.spec.clone()), actor.kind);
        self.deliver_program(kind, host);
        self.change_actors_of(host, |worker| {
            worker.reserve(&spec.options.resources);
            worker.actors.insert(id);
        });
        self.out.worker(host, ToWorker::StartActor { actor: id, epoch: EPOCH, spec, arguments });
        true
    }

    fn change_actors_of(&mut self, host: PeerId, change: impl FnOnce(&mut super::Worker)) {
        let Some(worker) = self.workers.get_mut(&host) else { return };
        self.actors.by_load.remove(&(worker.actors.len(), host));
        change(worker);
        self.actors.by_load.insert((worker.actors.len(), host));
    }

    pub(super) fn on_actor_started(&mut self, worker: PeerId, id: ActorId, outcome: Result<Option<SocketAddr>>) {
        let is_starting = |actor: &&mut Actor| matches!(actor.state, ActorState::Starting(host) if host == worker);
        let Some(actor) = self.actors.records.get_mut(&id).filter(is_starting) else { return };
        match outcome {
            Ok(address) => {
                (actor.state, actor.address) = (ActorState::Alive(worker), address);
                self.publish_actor(id);
            }
            Err(error) => {
                let context = format!("{} could not start on {}", self.describe_actor(id), self.workers[&worker].name);
                self.end_actor(id, error.context(context), true);
            }
        }
    }

    pub(super) fn on_host_died(&mut self, id: ActorId, worker: &str) {
        let message = format!("{} died with its worker, {worker}, and its state is lost", self.describe_actor(id));
        self.end_actor(id, Error::new(ErrorKind::ActorDied, message), true);
    }

    pub(super) fn on_executor_died(&mut self, worker: PeerId, id: ActorId, reason: &Error) {
        if self.actors.records.get(&id).is_some_and(|actor| actor.state.host() == Some(worker)) {
            let message = format!("{} died on {}: {reason}", self.describe_actor(id), self.workers[&worker].name);
            self.end_actor(id, Error::new(ErrorKind::ActorDied, message), true);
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
        let is_living = |actor: &&mut Actor| !matches!(actor.state, ActorState::Dead(_));
        let Some(actor) = self.actors.records.get_mut(&id).filter(is_living) else { return };
        let (kind, name) = (actor.kind, actor.name.clone());
        let host = mem::replace(&mut actor.state, ActorState::Dead(reason.clone())).host();
        self.history.actors.end(id, self.now.as_secs_f64(), host, at_once.then_some(&reason));
        if let Some(host) = host.filter(|host| self.workers.contains_key(host)) {
            let resources = self.kinds[kind].spec.options.resources.clone();
            self.change_actors_of(host, |worker| {
                worker.restore(&resources);
                worker.actors.remove(&id);
            });
            self.out.worker(host, ToWorker::StopActor { actor: id, reason: at_once.then_some(reason) });
            self.touch(host);
        }
        if let Some(name) = name {
            self.actors.names.remove(&name);
            self.drop_anchor(kind);
        }
        self.publish_actor(id);
        self.graph.actors_to_review.push(id);
    }

    /// For an actor that has just started or died.
    fn publish_actor(&mut self, id: ActorId) {
        let Some(actor) = self.actors.records.get_mut(&id) else { return };
        actor.watchers.retain(|watcher| self.peers.contains_key(watcher));
        let (holds, watchers) = (mem::take(&mut actor.holds), actor.watchers.clone());
        holds.iter().for_each(|&reference| self.unkeep(reference));
        watchers.into_iter().for_each(|watcher| self.tell_actor(watcher, id));
    }

    fn tell_actor(&mut self, peer: PeerId, id: ActorId) {
        let outcome = match &self.actors.records[&id].state {
            ActorState::Alive(host) => Ok(Host {
                id: *host,
                address: self.actors.records[&id].address.unwrap_or(self.workers[host].spec.address),
            }),
            ActorState::Dead(reason) => Err(reason.clone()),
            ActorState::Waiting(_) | ActorState::Starting(_) => return,
        };
        self.out.client(peer, ToClient::Actor { actor: id, epoch: EPOCH, outcome });
    }

    pub(super) fn want_actor(&mut self, peer: PeerId, id: ActorId) {
        let Some(actor) = self.actors.records.get_mut(&id) else {
            return self.out.client(peer, ToClient::ActorGone(id));
        };
        actor.wanted_by.insert(peer);
        if actor.watchers.insert(peer) {
            // A named actor sees clients come and go for ever.
            if actor.watchers.len() > 2 * self.peers.len() {
                actor.watchers.retain(|watcher| self.peers.contains_key(watcher));
            }
            self.tell_actor(peer, id);
        }
        self.peer(peer).wants.insert(Ref::Actor(id));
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
            self.release_kind(actor.kind);
        }
    }

    pub(super) fn describe_actor(&self, id: ActorId) -> String {
        let Some(actor) = self.actors.records.get(&id) else { return format!("actor {id}") };
        let label = actor.name.clone().unwrap_or_else(|| format!("{:.8}", id.to_string()));
        format!("actor `{}` ({label})", self.kinds[actor.kind].spec.name())
    }
}
