//! The state behind a future.

use std::sync::Arc;
use std::task::Waker;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{Ref, TaskId};
use callsheet_protocol::messages::Location;
use callsheet_protocol::{Error, Result};
use callsheet_transport::fork;
use callsheet_transport::net::Link;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Blocked, Explainer};
use crate::actors::Attachment;
use crate::session::{Session, claims_of};
use crate::values::{Encoded, Held};

/// Where a future's value comes from.
pub(crate) enum Source {
    /// Dropping the slot tells the scheduler that the task is no longer wanted.
    Task(TaskId),
    /// An unanswered call keeps its actor alive.
    Call(Arc<Attachment>),
    /// A [`Promise`](super::Promise). The box keeps slots small.
    Promise(Box<Explainer>),
    /// A query, or an error found before anything was sent.
    Local,
}

pub(crate) struct Slot {
    pub session: Arc<Session>,
    pub source: Source,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    outcome: Option<Result<Location>>,
    wakers: SmallVec<[Waker; 1]>,
    parked: bool,
    /// For a call that has not left: the task that holds it up.
    behind: Option<TaskId>,
    /// The task that stands for a reply, once other tasks depend on it.
    promoted: Option<Arc<Slot>>,
}

impl Slot {
    pub fn new(session: &Arc<Session>, source: Source) -> Arc<Self> {
        Arc::new(Self { session: Arc::clone(session), source, state: Mutex::default() })
    }

    pub fn failed(session: &Arc<Session>, error: Error) -> Arc<Self> {
        let slot = Self::new(session, Source::Local);
        slot.settle(Err(error));
        slot
    }

    /// Records the outcome. A stored result may settle again, when it has moved or was lost.
    pub fn settle(&self, outcome: Result<Location>) {
        let mut state = self.state.lock();
        let promoted = state.promoted.clone().map(|promoted| (promoted, outcome.clone()));
        state.outcome = Some(outcome);
        let wakers = std::mem::take(&mut state.wakers);
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
        if let Some((promoted, outcome)) = promoted {
            forward(&promoted, outcome);
        }
    }

    /// Fails a future that has no outcome yet.
    pub fn abandon(&self, error: &Error) {
        if !self.is_settled() {
            self.settle(Err(error.clone()));
        }
    }

    /// Forgets a location that did not work, unless a newer one has arrived.
    pub fn unsettle(&self, stale: &Location) -> bool {
        self.state.lock().outcome.take_if(|outcome| outcome.as_ref() == Ok(stale)).is_some()
    }

    /// For a task that is being retried.
    pub fn forget_failure(&self) {
        self.state.lock().outcome.take_if(|outcome| outcome.is_err());
    }

    pub fn park(&self) {
        let mut state = self.state.lock();
        state.parked = true;
        let wakers = std::mem::take(&mut state.wakers);
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }

    pub fn set_behind(&self, task: Option<TaskId>) {
        self.state.lock().behind = task;
    }

    pub fn is_settled(&self) -> bool {
        self.state.lock().outcome.is_some()
    }

    pub fn error(&self) -> Option<Error> {
        self.state.lock().outcome.as_ref()?.as_ref().err().cloned()
    }

    /// Looks at the outcome, or arranges for `waker` to hear of it.
    pub fn poll<R>(&self, waker: &Waker, read: impl FnOnce(&Result<Location>) -> R) -> Result<R, Blocked> {
        let mut state = self.state.lock();
        if let Some(outcome) = &state.outcome {
            return Ok(read(outcome));
        }
        if !state.wakers.iter().any(|known| known.will_wake(waker)) {
            state.wakers.push(waker.clone());
        }
        Err(match &self.source {
            Source::Task(task) => Blocked { on: Some(Ref::Task(*task)), lends: true },
            Source::Call(actor) => {
                Blocked { on: Some(state.behind.map_or(Ref::Actor(actor.route.actor), Ref::Task)), lends: state.parked }
            }
            Source::Promise(_) => Blocked { on: None, lends: true },
            Source::Local => Blocked { on: None, lends: state.parked },
        })
    }

    /// Like [`Self::poll`], for a slot with one reader and an inline value, which it moves out.
    pub fn take(&self, waker: &Waker) -> Result<Result<Payload>, Blocked> {
        self.poll(waker, |_| ())?;
        Ok(self.state.lock().outcome.take().expect("the one reader has just seen it").map(inline))
    }

    /// Gives up this slot's share of a value that nobody will ask for again, so that it need not be copied.
    ///
    /// A task's slot is never discarded, since the session may hand it to another reader at any moment.
    pub fn discard_if_unique(self: Arc<Self>) -> Arc<Self> {
        if Arc::strong_count(&self) == 1 && !matches!(self.source, Source::Task(_)) {
            self.state.lock().outcome = None;
        }
        self
    }

    /// The link that will bring the outcome, if a waiting thread may read it.
    pub fn link(&self) -> Option<Arc<Link>> {
        match &self.source {
            Source::Call(actor) => actor.route.link(),
            Source::Task(_) | Source::Promise(_) | Source::Local => self.session.link_to_wait_on(),
        }
    }

    /// The task that other tasks can depend on. For a reply, that is a promise which this process fulfils.
    pub fn as_task(self: &Arc<Self>) -> Result<(TaskId, Held)> {
        if let Source::Task(task) = self.source {
            let held = Held { reference: Ref::Task(task), session: Arc::clone(&self.session), _guard: self.clone() };
            return Ok((task, held));
        }
        let mut state = self.state.lock();
        if state.promoted.is_none() {
            let promoted = self.session.promise(self.session.current_job(), &Arc::default(), None)?;
            if let Some(outcome) = state.outcome.clone() {
                forward(&promoted, outcome);
            }
            state.promoted = Some(promoted);
        }
        state.promoted.as_ref().map(Self::as_task).expect("it was set above")
    }

    /// The task that stands for this future, if there is one.
    pub fn task(&self) -> Option<TaskId> {
        match self.source {
            Source::Task(task) => Some(task),
            _ => self.state.lock().promoted.as_ref()?.task(),
        }
    }
}

fn forward(promoted: &Arc<Slot>, outcome: Result<Location>) {
    let encoded = outcome.map(inline).map(|payload| Encoded { holds: claims_of(&payload.holds), payload });
    promoted.session.fulfil(promoted, encoded, false);
}

fn inline(location: Location) -> Payload {
    match location {
        Location::Inline(payload) => payload,
        Location::Stored { .. } => unreachable!("only tasks have stored results"),
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Source::Task(task) = self.source
            && !fork::is_child()
        {
            self.session.release_task(task, self);
        }
    }
}
