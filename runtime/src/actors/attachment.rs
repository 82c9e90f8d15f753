//! A process's claim on an actor, and the making of calls.

use std::sync::Arc;

use callsheet_protocol::buffer::{Holds, Payload};
use callsheet_protocol::ids::{Ref, actor_id};
use callsheet_protocol::messages::{
    Method, Once, Origin, Passed, Query, References, Spawn, ToActor, ToScheduler, arguments_size,
};
use callsheet_protocol::{Error, ErrorKind, Result};
use uuid::Uuid;

use super::credit::Charge;
use super::deferred::Line;
use super::numbering::{Mismatch, OnRerun};
use super::pending::new_call;
use super::route::{Awaited, Route};
use crate::activity::Activity;
use crate::futures::{RawFuture, Slot, Source, block};
use crate::session::Session;
use crate::values::Held;

const KEY_BYTES_MAX: usize = 1024;

/// It is shared by all of this process's handles to the actor.
pub(crate) struct Attachment {
    pub session: Arc<Session>,
    pub route: Arc<Route>,
}

impl Attachment {
    /// Asks the scheduler for an actor. Only a name needs its answer.
    pub fn spawn(
        session: &Arc<Session>,
        kind: u32,
        name: Option<&str>,
        origin: Origin,
        holds: &[Held],
    ) -> Result<Arc<Self>> {
        holds.iter().try_for_each(|held| session.check_owns(held))?;
        let (actor, is_saved) = (actor_id(Uuid::new_v4()), origin == Origin::Saved);
        let holds = holds.iter().map(|held| held.reference).collect();
        let spawn = Spawn { actor, kind, name: name.map(str::to_owned), holds, origin };
        let attachment = session.attach_new(actor);
        let accepted = session.query(Query::Spawn(Box::new(spawn)));
        if name.is_some() {
            accepted.take::<()>(None)?;
        }
        if is_saved {
            RawFuture(attachment.confirm()).take::<()>(None)?;
        }
        Ok(attachment)
    }

    pub fn held(self: &Arc<Self>) -> Held {
        Held { reference: Ref::Actor(self.route.actor), session: Arc::clone(&self.session), _guard: self.clone() }
    }

    pub fn kill(&self) {
        let id = self.route.actor;
        self.route.close(&Error::new(ErrorKind::ActorDied, format!("actor {id} was killed")));
        self.session.send(&ToScheduler::Kill(id));
    }

    /// Each of `futures` has its place among the items of `arguments`.
    pub fn call(
        self: &Arc<Self>,
        method: Method,
        arguments: Vec<Passed<Payload>>,
        holds: Holds,
        futures: Vec<(u32, Arc<Slot>)>,
        on_rerun: OnRerun<'_>,
    ) -> Result<Arc<Slot>> {
        if matches!(on_rerun, OnRerun::Key(key) if key.len() > KEY_BYTES_MAX) {
            let message = format!("a key for `once` may have at most {KEY_BYTES_MAX} bytes; use a hash of it");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let activity = Activity::current();
        let charge = Charge::new(activity.as_deref(), arguments_size(&arguments));
        if self.route.charge(charge, None).is_err() {
            block(self.route.link().as_ref(), None, |waker| self.route.charge(charge, Some(waker)))?;
        }
        let (once, mismatch) = self.identify(activity.as_deref(), on_rerun);
        let slot = Slot::new(&self.session, Source::Call(Arc::clone(self)));
        if let Some(activity) = &activity {
            activity.note_call(Ref::Actor(self.route.actor), &slot);
        }
        let mut request = new_call(method, arguments, once);
        if let (ToActor::Call(call, _, references), true) =
            (&mut request, holds.keeper().is_some() || !futures.is_empty())
        {
            let (job, (results, containers)) = (self.session.current_job(), Default::default());
            *references = Some(Box::new(References { job, results, inside: holds.references(), containers }));
            call.holds = holds;
        }
        let awaited = Awaited { slot: Arc::clone(&slot), charge: Some(charge), mismatch, futures, fetched_bytes: 0 };
        self.route.send(Line::of(activity.as_deref()), request, awaited);
        Ok(slot)
    }

    fn identify(&self, activity: Option<&Activity>, on_rerun: OnRerun<'_>) -> (Once, Option<Mismatch>) {
        let is_getter = match on_rerun {
            OnRerun::Repeat => return (Once::No, None),
            OnRerun::Key(key) => return (Once::Key(Box::new((self.session.current_job(), key.to_owned()))), None),
            OnRerun::Skip => false,
            OnRerun::SkipIfKept => true,
        };
        match activity.and_then(|activity| activity.numbering(&self.session)) {
            Some(mut numbering) => {
                (Once::Numbered(numbering.next_call(self.route.actor, is_getter)), Some(numbering.watch()))
            }
            None => (Once::No, None),
        }
    }

    /// Asks how far the running task has come with the actor, in all its attempts.
    pub fn progress(self: &Arc<Self>) -> Arc<Slot> {
        let task = Activity::current().and_then(|activity| Some(activity.numbering(&self.session)?.origin()));
        self.request(own_line(), new_call(Method::Index(0), Vec::new(), Once::Progress(task)))
    }

    /// A future that settles once the actor has started and has accepted all earlier calls.
    pub fn confirm(self: &Arc<Self>) -> Arc<Slot> {
        self.confirm_line(own_line())
    }

    pub fn confirm_line(self: &Arc<Self>, line: Line) -> Arc<Slot> {
        self.request(line, ToActor::Confirm { sequence: 0, checkpoint: false })
    }

    /// A future that settles once the actor's backup takes in all earlier calls.
    pub fn checkpoint(self: &Arc<Self>) -> Arc<Slot> {
        self.request(own_line(), ToActor::Confirm { sequence: 0, checkpoint: true })
    }

    fn request(self: &Arc<Self>, line: Line, request: ToActor) -> Arc<Slot> {
        let slot = Slot::new(&self.session, Source::Call(Arc::clone(self)));
        let awaited =
            Awaited { slot: Arc::clone(&slot), charge: None, mismatch: None, futures: Vec::new(), fetched_bytes: 0 };
        self.route.send(line, request, awaited);
        if let Some(link) = self.route.link() {
            link.flush();
            link.resume();
        }
        slot
    }
}

fn own_line() -> Line {
    Line::of(Activity::current().as_deref())
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if !callsheet_transport::fork::is_child() {
            self.session.release_actor(self.route.actor, self);
        }
    }
}
