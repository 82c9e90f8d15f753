//! Hosts actors. Each has a mailbox, and borrows a thread while that is not empty.

mod backing;
mod backlog;
mod backup_channel;
mod beginning;
mod fatal_calls;
mod hosted;
mod line;
mod linked;
mod overlapping;
mod request;
mod tally;

use std::mem;
use std::sync::{Arc, Weak};

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{ActorId, TaskId};
use callsheet_protocol::measurements::ActorReport;
use callsheet_protocol::messages::{BackupOrder, Passed, StartActor, Stop, Watched};
use callsheet_protocol::{Error, Result};
use callsheet_runtime::Encoded;
use hosted::Hosted;
pub(crate) use line::Line;
pub(crate) use linked::construct_linked;
pub use request::{LoopMeter, Request};
use rustc_hash::FxHashMap;

use crate::locks::{Mutex, rank};
use crate::node::Node;

/// An actor's state and methods. It is called by one thread at a time.
pub trait Behaviour: Send {
    /// Takes a call. It may keep the request, and answer it later from any thread.
    fn serve(&mut self, request: Request);
    /// Its state, or `None` while it has kept a request.
    fn save(&mut self) -> Result<Option<Encoded>>;
    /// The names of its methods, if calls give them by index.
    fn method_names(&self) -> Vec<String> {
        Vec::new()
    }
    /// Whether two replies whose headers differ have the same value.
    ///
    /// A hash map is written in another order by each process, so by default it is enough that they have the same bytes.
    fn is_same_reply(&self, first: Payload, again: Payload) -> bool {
        let [first, again] = [first, again].map(|reply| {
            let mut bytes = reply.header.to_vec();
            bytes.sort_unstable();
            bytes
        });
        first == again
    }
    /// Whether its saved state is only how to construct it, so that calls which a snapshot caught must not run again.
    fn starts_afresh(&self) -> bool {
        false
    }
    /// Ends the actor. Requests that it has kept should fail with `reason`.
    fn end(self: Box<Self>, reason: &Error);
}

/// What a [`Behaviour`] is made from.
pub enum Constructor {
    /// The arguments of its constructor.
    New(Vec<Passed<Payload>>),
    /// What [`Behaviour::save`] gave.
    Saved(Payload),
}

/// Finds a thread for a job.
pub(crate) type Spawner = Arc<dyn Fn(Box<dyn FnOnce() + Send>) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Actors {
    hosted: Mutex<FxHashMap<ActorId, Arc<Hosted>>, { rank::LEAF }>,
    /// Those with something to report, so that idle ones cost nothing.
    active: Mutex<Vec<Arc<Hosted>>, { rank::LEAF }>,
    watchers: Mutex<FxHashMap<Watched, Vec<Weak<Hosted>>>, { rank::LEAF }>,
}

impl Actors {
    /// `report` gets the time of the snapshot that the actor has started from, if it has.
    pub fn start(
        &self,
        node: &Arc<Node>,
        start: StartActor,
        spawner: Spawner,
        build: impl FnOnce(Constructor) -> Result<Box<dyn Behaviour>> + Send + 'static,
        report: impl FnOnce(Result<Option<f64>>) + Send + 'static,
    ) {
        let actor = Hosted::new(node, &start, Arc::clone(&spawner));
        actor.spans.in_scope(|| tracing::debug!(epoch = start.epoch, "is starting"));
        let _dropped_outside_the_lock = self.hosted.lock().insert(start.actor, Arc::clone(&actor));
        spawner(Box::new(move || match actor.activity.run(|| actor.label.during(|| actor.begin(start, build))) {
            Ok((behaviour, snapshot_time)) => {
                // In an executor, the scheduler must hear of the handles that the actor keeps before it lets go of them.
                let session = &actor.node.session;
                let is_apart = session.id() != session.node();
                report(if is_apart { session.barrier() } else { Ok(()) }.map(|()| snapshot_time));
                actor.work(behaviour);
            }
            Err(error) => {
                let mut hosted = actor.node.actors.hosted.lock();
                if hosted.get(&actor.id).is_some_and(|listed| Arc::ptr_eq(listed, &actor)) {
                    hosted.remove(&actor.id);
                }
                drop(hosted);
                report(Err(error));
            }
        }));
    }

    /// Says whether the actor was here.
    pub fn stop(&self, id: ActorId, stop: Stop) -> bool {
        let Some(actor) = self.hosted.lock().remove(&id) else { return false };
        actor.stop(stop);
        true
    }

    pub fn on_order(&self, id: ActorId, epoch: u32, order: BackupOrder) {
        if let Some(actor) = self.find(id, epoch) {
            actor.on_order(order);
        }
    }

    pub fn on_ended(&self, ended: Watched) {
        let watchers = self.watchers.lock().remove(&ended).unwrap_or_default();
        watchers.iter().filter_map(Weak::upgrade).for_each(|actor| actor.on_ended(ended));
    }

    pub fn on_tasks_ended(&self, id: ActorId, tasks: Vec<TaskId>) {
        let actor = self.hosted.lock().get(&id).cloned();
        if let Some(actor) = actor {
            actor.change(|inner| inner.mailbox.on_tasks_ended(tasks));
        }
    }

    fn find(&self, id: ActorId, epoch: u32) -> Option<Arc<Hosted>> {
        self.hosted.lock().get(&id).filter(|actor| actor.epoch == epoch).cloned()
    }

    fn watch(&self, actor: &Arc<Hosted>, subject: Watched) {
        let mut all = self.watchers.lock();
        let watchers = all.entry(subject).or_default();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|watcher| watcher.strong_count() > 0);
            watchers.reserve(watchers.len());
        }
        watchers.push(Arc::downgrade(actor));
        drop(all);
        actor.node.session.watch(subject);
    }

    fn list_as_active(&self, actor: &Arc<Hosted>) {
        self.active.lock().push(Arc::clone(actor));
        actor.node.report_trigger.nudge();
    }

    /// For a scheduler that may have lost what it was told.
    pub fn report_afresh(&self) {
        let all: Vec<_> = self.hosted.lock().values().cloned().collect();
        all.iter().for_each(|actor| actor.change(|inner| inner.tally.is_reported = false));
    }

    /// An actor is reported while it is busy, and once more when it no longer is.
    pub fn report(&self) -> Vec<ActorReport> {
        let active = mem::take(&mut *self.active.lock());
        active.iter().map(Hosted::report).collect()
    }
}
