//! Actors: their names, their hosts and backups, and what callers are told. Calls never come through here.

mod backups;
mod groups;
mod hosts;
mod restarts;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use callsheet_protocol::ids::{ActorId, Function, Host, PeerId, Ref, Runtime};
use callsheet_protocol::messages::{ActorLocation, Origin, Place, Spawn, Stop, ToClient};
use callsheet_protocol::{Error, ErrorKind, Result};

use self::backups::Backups;
pub use self::backups::durability_of;
use self::restarts::Recoveries;
use crate::core::{Core, Fact, KindKey, Violation};
use crate::journal::StoredActor;
use crate::journal::record::{ActorRecipe, ActorState, Life, Record};

#[derive(Default)]
pub struct Actors {
    records: BTreeMap<ActorId, Actor>,
    names: BTreeMap<String, ActorId>,
    /// Those that no worker can take yet, oldest first.
    waiting: Vec<ActorId>,
    /// Workers that are saving up resources for one of those.
    claimed: Vec<PeerId>,
    /// Workers by their number of actors.
    by_load: BTreeSet<(usize, PeerId)>,
    backups: Backups,
    recoveries: Recoveries,
}

pub struct Actor {
    pub kind: KindKey,
    pub name: Option<String>,
    pub state: ActorState,
    pub life: Life,
    /// Kept until a plain actor has started, or a durable one has its first backup.
    pub origin: Option<Origin>,
    /// Futures and handles in the origin.
    pub holds: Box<[Ref]>,

    /// Peers that remember where it is.
    watchers: BTreeSet<PeerId>,
}

impl Actor {
    fn new(kind: KindKey, name: Option<String>) -> Self {
        let (state, life, origin, holds, watchers) = Default::default();
        Self { kind, name, state, life, origin, holds, watchers }
    }

    fn ended(&self, id: ActorId, reason: Option<&Error>) -> Fact {
        Fact::ActorEnded(id, self.state.host(), self.life.recoveries, reason.cloned())
    }
}

impl ActorState {
    pub(crate) fn host(&self) -> Option<PeerId> {
        match self {
            Self::Starting(worker) | Self::Alive(worker) => Some(*worker),
            Self::Waiting | Self::Dead(_) => None,
        }
    }
}

impl Actors {
    /// [`Self::was_spawned`] then says whether its name was free.
    pub fn spawn_actor(&mut self, core: &mut Core, peer: PeerId, spawn: Spawn) -> Result<(), Violation> {
        let Spawn { actor: id, kind, name, holds, origin } = spawn;
        let kind = core.kind_numbered(peer, kind)?;
        if self.records.contains_key(&id) || matches!(origin, Origin::Backup(..)) {
            return Err("it spawned two actors with one id, or one from another's backup");
        }
        if name.as_ref().is_some_and(|name| self.names.contains_key(name)) {
            core.out.client(peer, ToClient::ActorGone(id));
            return Ok(());
        }
        let holds = core.keep_existing(holds);
        let serial = core.kinds()[kind].serial;
        core.recorder.add(|| {
            let (kind, name, holds) = (serial, name.clone(), holds.to_vec());
            Record::Actor(id, ActorRecipe { kind, name, holds, origin: Some(origin.clone()) }.into())
        });
        let life = Life { born: core.seconds(), ..Life::default() };
        self.insert_actor(core, id, Actor { life, origin: Some(origin), holds, ..Actor::new(kind, name) });
        self.want_actor(core, peer, id);
        self.place_or_queue_actor(core, id);
        Ok(())
    }

    pub fn was_spawned(&self, id: ActorId, name: Option<&str>) -> Result<()> {
        let taken = |name| format!("an actor named `{name}` already exists; find it with `actor`, or kill it first");
        name.filter(|_| !self.records.contains_key(&id))
            .map_or(Ok(()), |name| Err(Error::new(ErrorKind::Invalid, taken(name))))
    }

    fn insert_actor(&mut self, core: &mut Core, id: ActorId, actor: Actor) {
        let name = actor.name.clone().filter(|_| !matches!(actor.state, ActorState::Dead(_)));
        core.add_actor(id, actor.kind, name.is_some());
        self.names.extend(name.map(|name| (name, id)));
        let durability = durability_of(core, &actor);
        core.report(Fact::ActorAdded(id, actor.kind, actor.name.clone(), durability));
        self.records.insert(id, actor);
    }

    /// Returns what its origin holds, which may not be there yet.
    pub fn restore_actor(
        &mut self,
        core: &mut Core,
        id: ActorId,
        stored: StoredActor,
        kinds: &BTreeMap<u64, KindKey>,
    ) -> Option<(ActorId, Vec<Ref>)> {
        let StoredActor { birth: ActorRecipe { kind, name, holds, origin }, state, mut life, wanted_by } = stored;
        let is_gone =
            |place: &Place| matches!(place, Place::Worker(holder) if !core.workers().contains_key(&holder.id));
        life.backup.take_if(|place| is_gone(place));
        life.order.take_if(|order| is_gone(&order.place));

        let actor = Actor::new(*kinds.get(&kind)?, name);
        let host = state.host();
        self.insert_actor(core, id, Actor { state: state.clone(), life, origin, ..actor });
        wanted_by.into_iter().for_each(|peer| core.add_handle(peer, id));
        if let ActorState::Dead(reason) = &state {
            core.report(self.records[&id].ended(id, Some(reason)));
        }
        if let Some(host) = host {
            self.list_on_host(core, id, host);
        }
        self.relist_backups(core, id, &BTreeSet::new());
        Some((id, holds))
    }

    pub fn review_restored(&mut self, core: &mut Core) {
        for id in self.records.keys().copied().collect::<Vec<_>>() {
            let Actor { state, life, origin, .. } = &self.records[&id];
            let has_nothing = life.backup.is_none()
                && origin.is_none()
                && matches!(state, ActorState::Waiting | ActorState::Starting(_));
            if has_nothing || state.host().is_some_and(|host| !core.workers().contains_key(&host)) {
                self.recover_actor(core, id, "with the end of the scheduler's journal", false);
            } else if matches!(state, ActorState::Waiting) {
                self.waiting.push(id);
            }
            self.protect_actor(core, id);
            core.review_actor_later(id);
        }
    }

    /// Every change to an actor's state or life goes through here.
    fn change_actor(&mut self, core: &mut Core, id: ActorId, change: impl FnOnce(&mut Actor)) {
        let Some(actor) = self.records.get_mut(&id) else { return };
        let (holders, era) = (actor.life.holders(), (actor.life.epoch, actor.life.term));
        change(actor);
        core.recorder.add(|| Record::ActorChanged(id, (actor.state.clone(), actor.life.clone()).into()));
        // Hosts and callers act on epochs and backups at once, so no scheduler may ever be without them.
        core.recorder.must_sync |= (actor.life.epoch, actor.life.term) != era || actor.life.order.is_some();
        self.relist_backups(core, id, &holders);
    }

    fn spend_origin(&mut self, core: &mut Core, id: ActorId) {
        if let Some(actor) = self.records.get_mut(&id)
            && actor.origin.take().is_some()
        {
            core.recorder.add(|| Record::OriginSpent(id));
            mem::take(&mut actor.holds).into_iter().for_each(|reference| core.unkeep(reference));
        }
    }

    pub fn find_actor(&self, core: &Core, name: &str, expected: &Function) -> Result<ActorId> {
        let missing = || format!("no actor is named `{name}`; start one with `spawn_named`");
        let id = *self.names.get(name).ok_or_else(|| Error::new(ErrorKind::NotFound, missing()))?;
        let is_any_python_class =
            |actual: &Function| expected.runtime == Runtime::Python && actual.program == expected.program;
        match core.kinds()[self.records[&id].kind].spec.functions.last() {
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

    pub fn kill_actor(&mut self, core: &mut Core, id: ActorId) {
        if self.records.contains_key(&id) {
            self.end_actor(
                core,
                id,
                Error::new(ErrorKind::ActorDied, format!("{} was killed", self.describe_actor(core, id))),
                true,
            );
        }
    }

    /// Unless it ends `at_once`, the calls that it has accepted still run.
    pub fn end_actor(&mut self, core: &mut Core, id: ActorId, reason: Error, at_once: bool) {
        let is_living = |actor: &&Actor| !matches!(actor.state, ActorState::Dead(_));
        let Some(actor) = self.records.get(&id).filter(is_living) else { return };
        let (kind, name) = (actor.kind, actor.name.clone());
        core.report(actor.ended(id, at_once.then_some(&reason)));
        self.unhost(
            core,
            id,
            ActorState::Dead(reason.clone()),
            if at_once { Stop::Killed(reason) } else { Stop::Unneeded },
        );
        self.change_actor(core, id, |actor| (actor.life.backup, actor.life.order) = (None, None));
        self.backups.forget(id);
        self.recoveries.forget(id);
        self.spend_origin(core, id);
        if let Some(name) = name {
            self.names.remove(&name);
            core.drop_anchor(kind);
        }
        self.publish_actor(core, id);
        core.review_actor_later(id);
    }

    /// For an actor that has just started or died.
    fn publish_actor(&mut self, core: &mut Core, id: ActorId) {
        let Some(actor) = self.records.get_mut(&id) else { return };
        actor.watchers.retain(|watcher| core.peers().contains_key(watcher));
        actor.watchers.clone().into_iter().for_each(|watcher| self.tell_actor(core, watcher, id));
    }

    fn tell_actor(&self, core: &mut Core, peer: PeerId, id: ActorId) {
        let Actor { state, life, .. } = &self.records[&id];
        let outcome = match state {
            ActorState::Alive(worker) => {
                let host =
                    life.apart.map_or_else(|| core.host_of(*worker), |(address, _)| Host { id: *worker, address });
                Ok(ActorLocation { host, epoch: life.epoch, recoveries: life.recoveries })
            }
            ActorState::Dead(reason) => Err(reason.clone()),
            ActorState::Waiting | ActorState::Starting(_) => return,
        };
        core.out.client(peer, ToClient::Actor { actor: id, outcome });
    }

    pub fn want_actor(&mut self, core: &mut Core, peer: PeerId, id: ActorId) {
        self.watch_actor(core, peer, id, false);
        core.add_handle(peer, id);
    }

    /// Has the peer told where the actor is, now and whenever that changes.
    pub fn watch_actor(&mut self, core: &mut Core, peer: PeerId, id: ActorId, may_have_missed_it: bool) {
        let Some(actor) = self.records.get_mut(&id) else {
            return core.out.client(peer, ToClient::ActorGone(id));
        };
        if actor.watchers.insert(peer) || may_have_missed_it {
            // A named actor sees clients come and go for ever.
            if actor.watchers.len() > 2 * core.peers().len() {
                actor.watchers.retain(|watcher| core.peers().contains_key(watcher));
            }
            self.tell_actor(core, peer, id);
        }
    }

    pub fn review_actor(&mut self, core: &mut Core, id: ActorId) {
        let Some(actor) = self.records.get_mut(&id) else { return };
        let has_name = actor.name.is_some() && !matches!(actor.state, ActorState::Dead(_));
        if has_name || core.is_referred_to(id) {
            return;
        }
        for watcher in mem::take(&mut actor.watchers) {
            core.out.client(watcher, ToClient::ActorGone(id));
        }
        self.end_actor(core, id, Error::new(ErrorKind::ActorDied, "no handle to the actor is left"), false);
        if let Some(actor) = self.records.remove(&id) {
            core.remove_actor(id, actor.kind);
        }
    }

    pub fn describe_actor(&self, core: &Core, id: ActorId) -> String {
        let Some(actor) = self.records.get(&id) else { return format!("actor {id}") };
        let label = actor.name.clone().unwrap_or_else(|| format!("{:.8}", id.to_string()));
        format!("actor `{}` ({label})", core.kinds()[actor.kind].spec.name())
    }

    pub fn records(&self) -> &BTreeMap<ActorId, Actor> {
        &self.records
    }

    /// Those that no worker can take yet, oldest first. Some may have ended since.
    pub fn waiting(&self) -> &[ActorId] {
        &self.waiting
    }

    pub fn restore_holds(&mut self, core: &mut Core, id: ActorId, holds: Vec<Ref>) {
        let holds = core.keep_existing(holds);
        self.records.entry(id).and_modify(|actor| actor.holds = holds);
    }

    pub fn check(&self, core: &Core) -> Result<(), String> {
        for (id, actor) in &self.records {
            let is_hosted = |host| core.workers().get(&host).is_some_and(|worker| worker.actors.contains(id));
            ensure!(actor.state.host().is_none_or(is_hosted), "actor {id} is not listed by its host");
            let is_held = |holder| core.workers().get(holder).is_some_and(|worker| worker.backups.contains(id));
            ensure!(actor.life.holders().iter().all(is_held), "the backup of actor {id} is not listed by its holder");
        }
        Ok(())
    }

    pub fn describe(&self, core: &Core, reference: Ref) -> String {
        match reference {
            Ref::Actor(actor) => self.describe_actor(core, actor),
            Ref::Task(id) => {
                core.task_keys().get(&id).map_or_else(|| format!("task {id}"), |&key| core.describe_task(key))
            }
        }
    }
}
