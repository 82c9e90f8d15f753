//! Tells the scheduler which tasks and actors this process still refers to.
//!
//! Each is wanted once, however many futures or handles there are. The messages are sent under the state's lock, so
//! a release never overtakes a newer want.

use std::sync::{Arc, Weak};

use callsheet_protocol::ids::{ActorId, Ref, TaskId};
use callsheet_protocol::messages::{Location, ToScheduler};
use callsheet_protocol::{Error, ErrorKind, Result};

use super::{Session, State};
use crate::actors::{Attachment, Route};
use crate::futures::{Slot, Source};
use crate::values::Held;

impl Session {
    /// The future for a task that was named inside a value.
    pub(crate) fn want_task(self: &Arc<Self>, task: TaskId) -> Arc<Slot> {
        let mut state = self.state.lock();
        if let Some(slot) = state.tasks.get(&task).and_then(Weak::upgrade) {
            return slot;
        }
        let slot = Slot::new(self, Source::Task(task));
        state.tasks.insert(task, Arc::downgrade(&slot));
        state.claims_made += 1;
        match state.check_open() {
            Ok(()) => self.send(&ToScheduler::Want(Ref::Task(task))),
            Err(error) => slot.settle(Err(error)),
        }
        slot
    }

    pub(crate) fn release_task(&self, task: TaskId, dropped: *const Slot) {
        let mut state = self.state.lock();
        if let std::collections::btree_map::Entry::Occupied(entry) = state.tasks.entry(task)
            && entry.get().as_ptr() == dropped
        {
            entry.remove();
            state.promises.remove(&task);
            state.shared.remove(&Ref::Task(task));
            self.control.send_lazily(&ToScheduler::Release(Ref::Task(task)));
        }
    }

    /// Asks where a result is now, after a fetch from `stale` has failed.
    pub(crate) fn relocate(&self, slot: &Slot, stale: &Location) {
        if let (true, Source::Task(task)) = (slot.unsettle(stale), &slot.source) {
            let open = self.state.lock().check_open();
            match open {
                Ok(()) => self.send(&ToScheduler::Relocate(*task)),
                Err(error) => slot.settle(Err(error)),
            }
        }
    }

    /// The claim on an actor that was named inside a value.
    pub(crate) fn attach(self: &Arc<Self>, actor: ActorId) -> Arc<Attachment> {
        self.attach_with(actor, Some(ToScheduler::Want(Ref::Actor(actor))))
    }

    /// The claim on an actor that is about to be spawned, which makes it wanted.
    pub(crate) fn attach_new(self: &Arc<Self>, actor: ActorId) -> Arc<Attachment> {
        self.attach_with(actor, None)
    }

    fn attach_with(self: &Arc<Self>, actor: ActorId, want: Option<ToScheduler>) -> Arc<Attachment> {
        let mut state = self.state.lock();
        let open = state.check_open();
        let is_known = state.actors.contains_key(&actor);
        let State { actors, claims_made, .. } = &mut *state;
        let (route, claim) = actors.entry(actor).or_insert_with(|| (Route::new(actor, self), Weak::new()));
        claim.upgrade().unwrap_or_else(|| {
            let attachment = Arc::new(Attachment { session: Arc::clone(self), route: Arc::clone(route) });
            (*claim, *claims_made) = (Arc::downgrade(&attachment), *claims_made + 1);
            match (open, want) {
                (Err(error), _) if !is_known => route.close(&error),
                (_, Some(want)) if is_known => self.control.send_lazily(&want),
                (_, Some(want)) => self.send(&want),
                (_, None) => {}
            }
            attachment
        })
    }

    pub(crate) fn release_actor(&self, actor: ActorId, dropped: *const Attachment) {
        let mut state = self.state.lock();
        if state.actors.get(&actor).is_some_and(|(_, claim)| claim.as_ptr() == dropped) {
            state.shared.remove(&Ref::Actor(actor));
            self.control.send_lazily(&ToScheduler::Release(Ref::Actor(actor)));
        }
    }

    /// The actors that have calls from this process under way.
    pub(crate) fn busy_actors(&self) -> Vec<Arc<Attachment>> {
        let attached: Vec<_> = self.state.lock().actors.values().filter_map(|(_, claim)| claim.upgrade()).collect();
        attached.into_iter().filter(|actor| actor.route.has_unanswered_calls()).collect()
    }

    pub(crate) fn check_owns(&self, held: &Held) -> Result<()> {
        if std::ptr::eq(&*held.session, self) {
            return Ok(());
        }
        let message = "a future or handle belongs to another client; pass its value, or share a named actor";
        Err(Error::new(ErrorKind::Invalid, message))
    }
}
