//! Hosts actors. Each has a mailbox, and borrows a thread while that is not empty.

mod linked;
mod request;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use callsheet_client::host::Activity;
use callsheet_protocol::ids::{ActorId, Ref};
use callsheet_protocol::measurements::ActorReport;
use callsheet_protocol::messages::{Call, Kind};
use callsheet_protocol::{Error, ErrorKind, Result};
pub(crate) use linked::construct_linked;
use parking_lot::Mutex;
pub use request::Request;
use request::Tally;
use rustc_hash::FxHashMap;

use crate::peers::ReplyTo;
use crate::station::Station;

/// An actor's state and methods. It is called by one thread at a time.
pub trait Behaviour: Send {
    /// Takes a call. It may keep the request, and answer it later from any thread.
    fn serve(&mut self, request: Request);
    /// Ends the actor. Requests that it has kept should fail with `reason`.
    fn end(self: Box<Self>, reason: &Error);
}

/// Finds a thread for a job.
pub(crate) type Spawner = Arc<dyn Fn(Box<dyn FnOnce() + Send>) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Actors {
    hosted: Mutex<FxHashMap<ActorId, Arc<Hosted>>>,
    /// Those with something to report, so that idle ones cost nothing.
    active: Mutex<Vec<Arc<Hosted>>>,
}

struct Hosted {
    id: ActorId,
    epoch: u32,
    name: String,
    station: Arc<Station>,
    activity: Arc<Activity>,
    spawner: Spawner,
    mailbox: Mutex<Mailbox>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Mailbox {
    /// Bounded by the credit of its callers.
    requests: VecDeque<Request>,
    /// `None` while a thread is working on the actor.
    idle: Option<Box<dyn Behaviour>>,
    /// The error for calls that will not run, once it has been told to stop.
    stopped: Option<Error>,
    is_listed_as_active: bool,
}

impl Actors {
    pub fn start(
        &self,
        station: &Arc<Station>,
        (id, epoch): (ActorId, u32),
        kind: &Kind,
        spawner: Spawner,
        construct: impl FnOnce() -> Result<Box<dyn Behaviour>> + Send + 'static,
        report: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let activity = Activity::new(&station.session, kind.job, Ref::Actor(id));
        let (name, station, mailbox, tally) =
            (kind.name().to_owned(), Arc::clone(station), Mutex::default(), Mutex::default());
        let actor =
            Arc::new(Hosted { id, epoch, name, station, activity, spawner: Arc::clone(&spawner), mailbox, tally });
        self.hosted.lock().insert(id, Arc::clone(&actor));
        spawner(Box::new(move || match actor.activity.run(construct) {
            Ok(behaviour) => {
                // In an executor, the scheduler must hear of the handles that the actor keeps before it lets go of them.
                let is_apart = actor.station.session.id() != actor.station.session.station();
                report(if is_apart { actor.station.session.barrier() } else { Ok(()) });
                actor.work(behaviour);
            }
            Err(error) => {
                actor.station.actors.hosted.lock().remove(&id);
                report(Err(error));
            }
        }));
    }

    /// Says whether the actor was here.
    pub fn stop(&self, id: ActorId, reason: Option<Error>) -> bool {
        let Some(actor) = self.hosted.lock().remove(&id) else { return false };
        let mut mailbox = actor.mailbox.lock();
        mailbox.stopped = Some(reason.clone().unwrap_or_else(|| not_here(id)));
        let refused = reason.map(|reason| (mem::take(&mut mailbox.requests), reason));
        let idle = mailbox.idle.take();
        drop(mailbox);
        if let Some((requests, reason)) = refused {
            requests.into_iter().for_each(|request| request.refuse(&reason));
            actor.activity.cancel(reason);
        }
        actor.resume(idle);
        true
    }

    pub fn deliver(&self, call: Call, reply_to: &Arc<ReplyTo>) {
        let actor = self.hosted.lock().get(&call.actor).filter(|actor| actor.epoch == call.epoch).cloned();
        let Some(actor) = actor else { return reply_to.reply(call.sequence, Err(not_here(call.actor)), true) };
        let mut mailbox = actor.mailbox.lock();
        if let Some(reason) = &mailbox.stopped {
            return reply_to.reply(call.sequence, Err(reason.clone()), true);
        }
        mailbox.requests.push_back(Request::new(call, reply_to, &actor));
        let (idle, is_listed) = (mailbox.idle.take(), mem::replace(&mut mailbox.is_listed_as_active, true));
        drop(mailbox);
        if !is_listed {
            self.list_as_active(&actor);
        }
        actor.resume(idle);
    }

    fn list_as_active(&self, actor: &Arc<Hosted>) {
        self.active.lock().push(Arc::clone(actor));
        actor.station.pulse.nudge();
    }

    /// An actor is reported while it is busy, and once more when it no longer is.
    pub fn report(&self) -> Vec<ActorReport> {
        let active = mem::take(&mut *self.active.lock());
        let report = |actor: &Arc<Hosted>| {
            let mut mailbox = actor.mailbox.lock();
            let (queued, is_busy) =
                (mailbox.requests.len() as u32, mailbox.idle.is_none() && mailbox.stopped.is_none());
            mailbox.is_listed_as_active = is_busy;
            drop(mailbox);
            if is_busy {
                self.list_as_active(actor);
            }
            actor.tally.lock().report(actor.id, queued)
        };
        active.iter().map(report).collect()
    }
}

fn not_here(id: ActorId) -> Error {
    Error::new(ErrorKind::ActorDied, format!("actor {id} has been killed, or has ended with its last handle"))
}

impl Hosted {
    fn resume(self: &Arc<Self>, idle: Option<Box<dyn Behaviour>>) {
        if let Some(behaviour) = idle {
            let this = Arc::clone(self);
            (self.spawner)(Box::new(move || this.work(behaviour)));
        }
    }

    /// Runs calls until the mailbox is empty.
    fn work(&self, mut behaviour: Box<dyn Behaviour>) {
        loop {
            let mut mailbox = self.mailbox.lock();
            let Some(mut request) = mailbox.requests.pop_front() else {
                let Some(reason) = mailbox.stopped.clone() else { return mailbox.idle = Some(behaviour) };
                drop(mailbox);
                return self.guarded(|| behaviour.end(&reason));
            };
            request.begin(mailbox.requests.front());
            drop(mailbox);
            self.guarded(|| behaviour.serve(request));
        }
    }

    fn guarded(&self, work: impl FnOnce()) {
        let outcome = self.activity.run(|| {
            work();
            Ok(())
        });
        if let Err(error) = outcome {
            tracing::warn!("outside its methods, actor `{}` {error}", self.name);
        }
    }
}
