//! The way from this process to one actor: where it is, and how much credit is left.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::thread::{self, ThreadId};
use std::time::Duration;

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{ActorId, Host, Ref};
use callsheet_protocol::messages::{Caller, Location, Method, Passed, Query, Spawn, ToScheduler, arguments_size};
use callsheet_protocol::net::{Link, pool};
use callsheet_protocol::{Error, ErrorKind, Result};
use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;
use uuid::Uuid;

use super::CallLink;
use super::call_link::host_lost;
use crate::activity::Activity;
use crate::futures::{Blocked, Slot, Source, block};
use crate::session::{Session, warn};
use crate::values::Held;

/// A process with this many bytes of unanswered calls to one actor waits before it makes another.
///
/// A parked call counts only against its own caller, since it may take a call from a neighbour to release it.
const CREDIT_BYTES: u64 = 64 << 20;
/// What a call costs besides its arguments, so that empty calls are bounded too.
const CALL_OVERHEAD_BYTES: u64 = 512;
/// The scheduler knows why a link has ended within milliseconds, unless the actor is in fact alive.
const VERDICT_PATIENCE: Duration = Duration::from_secs(2);

/// This process's claim on an actor, shared by all its handles.
pub(crate) struct Attachment {
    pub session: Arc<Session>,
    pub route: Arc<Route>,
}

/// It outlives the handles, so that a stream of tasks does not look the actor up again and again.
pub(crate) struct Route {
    pub actor: ActorId,
    state: Mutex<State>,
    has_died: Condvar,
}

#[derive(Default)]
struct State {
    location: Option<(Host, u32)>,
    link: Option<Arc<CallLink>>,
    connecting: bool,
    death: Option<Error>,
    /// Calls made before there was a link.
    unsent: VecDeque<Request>,
    /// The cost of the unanswered calls that are not parked.
    owed_bytes: u64,
    parked_bytes: FxHashMap<Debtor, u64>,
    short_of_credit: Vec<Waker>,
    /// Calls whose link has ended, and whether each had been sent.
    orphans: Vec<(Awaited, bool)>,
    last_warning: Option<Error>,
}

/// What is held up when it runs out of credit.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Debtor {
    Activity(u64),
    Thread(ThreadId),
}

/// The credit that one call has taken.
#[derive(Clone, Copy)]
struct Debt {
    debtor: Debtor,
    bytes: u64,
    is_parked: bool,
}

/// A call or, without a method, a request to confirm the earlier ones.
pub(super) struct Request {
    pub reply: Awaited,
    pub call: Option<(Caller, Method, Vec<Passed<Payload>>)>,
}

/// A call that has not been answered. It gives its credit back when it is.
pub(super) struct Awaited {
    pub slot: Arc<Slot>,
    /// A confirmation has none.
    debt: Option<Debt>,
}

impl Awaited {
    pub fn settle(self, outcome: Result<Payload>) {
        if let (Source::Call(actor), Some(debt)) = (&self.slot.source, self.debt) {
            actor.route.refund(debt);
            let is_unheeded = || Arc::strong_count(&self.slot) == 1 && self.slot.task().is_none();
            // A call that outlasts its client's connection has not failed: the actor still runs it.
            if let Some(error) =
                outcome.as_ref().err().filter(|error| error.kind() != ErrorKind::Connection && is_unheeded())
            {
                actor.route.warn_of_unawaited(error);
            }
        }
        self.slot.settle(outcome.map(Location::Inline));
    }

    /// Fails a call whose link has ended, once the scheduler has said why or has had its chance to.
    pub fn abandon(self, link_error: &Error, was_sent: bool) {
        let Source::Call(actor) = &self.slot.source else { return self.settle(Err(link_error.clone())) };
        let route = Arc::clone(&actor.route);
        let mut state = route.state.lock();
        state.orphans.push((self, was_sent));
        if state.orphans.len() == 1 {
            let (route, link_error) = (Arc::clone(&route), link_error.clone());
            pool::spawn(move || route.fail_orphans(link_error));
        }
    }

    /// Returns the rest of the work, which must not be done under the link's lock.
    pub fn park(&mut self) -> impl FnOnce() + use<> {
        let (slot, unparked) = (Arc::clone(&self.slot), self.debt.filter(|debt| !debt.is_parked));
        self.debt.iter_mut().for_each(|debt| debt.is_parked = true);
        move || {
            if let (Source::Call(actor), Some(debt)) = (&slot.source, unparked) {
                actor.route.change_credit(|state| {
                    state.owed_bytes -= debt.bytes;
                    *state.parked_bytes.entry(debt.debtor).or_default() += debt.bytes;
                });
            }
            slot.park();
        }
    }
}

impl Attachment {
    /// Asks the scheduler for a new actor. Only a name needs its answer.
    pub fn spawn(
        session: &Arc<Session>,
        name: Option<&str>,
        holds: &[Held],
        describe: impl FnOnce(ActorId, Option<String>, Vec<Ref>) -> Spawn,
    ) -> Result<Arc<Self>> {
        holds.iter().try_for_each(|held| session.check_owns(held))?;
        let actor = ActorId::new(Uuid::new_v4());
        let spawn = describe(actor, name.map(str::to_owned), holds.iter().map(|held| held.reference).collect());
        let attachment = session.attach_new(actor);
        let accepted = session.query::<()>(Query::Spawn(Box::new(spawn)));
        if name.is_some() {
            accepted.wait()?;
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

    pub fn call(self: &Arc<Self>, method: Method, arguments: Vec<Passed<Payload>>) -> Result<Arc<Slot>> {
        let activity = Activity::current();
        let debt = Debt {
            debtor: activity
                .as_ref()
                .map_or_else(|| Debtor::Thread(thread::current().id()), |activity| Debtor::Activity(activity.caller)),
            bytes: arguments_size(&arguments) + CALL_OVERHEAD_BYTES,
            is_parked: false,
        };
        if self.route.charge(debt, None).is_err() {
            block(self.route.link().as_ref(), None, |waker| self.route.charge(debt, Some(waker)))?;
        }
        let slot = Slot::new(&self.session, Source::Call(Arc::clone(self)));
        if let Some(activity) = &activity {
            activity.note_call(Ref::Actor(self.route.actor), &slot);
        }
        let caller = Caller(self.session.id(), activity.map_or(0, |activity| activity.caller));
        self.send(Request {
            reply: Awaited { slot: Arc::clone(&slot), debt: Some(debt) },
            call: Some((caller, method, arguments)),
        });
        Ok(slot)
    }

    /// A future that settles once the actor has started and all earlier calls are queued at it.
    pub fn confirm(self: &Arc<Self>) -> Arc<Slot> {
        let slot = Slot::new(&self.session, Source::Call(Arc::clone(self)));
        self.send(Request { reply: Awaited { slot: Arc::clone(&slot), debt: None }, call: None });
        if let Some(link) = self.route.link() {
            link.flush();
            link.resume();
        }
        slot
    }

    fn send(&self, request: Request) {
        let mut state = self.route.state.lock();
        if let Some(death) = state.death.clone() {
            drop(state);
            return request.reply.settle(Err(death));
        }
        let refused = match (&state.link, state.location) {
            (Some(link), Some((_, epoch))) => link.send(self.route.actor, epoch, request),
            _ => Some(request),
        };
        if let Some(request) = refused {
            state.link = None;
            state.unsent.push_back(request);
            self.route.connect_if_needed(&mut state, &self.session);
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.session.release_actor(self.route.actor, self);
    }
}

impl Route {
    pub fn new(actor: ActorId) -> Arc<Self> {
        Arc::new(Self { actor, state: Mutex::default(), has_died: Condvar::new() })
    }

    pub fn link(&self) -> Option<Arc<Link>> {
        self.state.lock().link.as_ref().map(|link| Arc::clone(&link.link))
    }

    pub fn has_unanswered_calls(&self) -> bool {
        let state = self.state.lock();
        state.owed_bytes > 0 || !state.parked_bytes.is_empty()
    }

    /// Takes the scheduler's word on where the actor is.
    pub fn locate(self: &Arc<Self>, session: &Arc<Session>, host: Host, epoch: u32) {
        let mut state = self.state.lock();
        if state.location.is_none_or(|(_, known)| known < epoch) {
            state.location = Some((host, epoch));
            state.link = None;
            self.connect_if_needed(&mut state, session);
        }
    }

    /// Fails the unsent calls and all later ones. Those already sent are failed by their host, or by their link.
    pub fn close(&self, reason: &Error) {
        let mut state = self.state.lock();
        let reason = state.death.get_or_insert_with(|| reason.clone()).clone();
        self.has_died.notify_all();
        let unsent = mem::take(&mut state.unsent);
        drop(state);
        unsent.into_iter().for_each(|request| request.reply.settle(Err(reason.clone())));
    }

    fn fail_orphans(&self, link_error: Error) {
        let mut state = self.state.lock();
        self.has_died.wait_while_for(&mut state, |state| state.death.is_none(), VERDICT_PATIENCE);
        let (orphans, cause) = (mem::take(&mut state.orphans), state.death.clone().unwrap_or(link_error));
        drop(state);
        let uncertain = cause.context("this call may or may not have run");
        orphans
            .into_iter()
            .for_each(|(orphan, was_sent)| orphan.settle(Err(if was_sent { &uncertain } else { &cause }.clone())));
    }

    fn charge(&self, debt: Debt, waker: Option<&Waker>) -> Result<(), Blocked> {
        let mut state = self.state.lock();
        let parked_bytes = state.parked_bytes.get(&debt.debtor).copied().unwrap_or(0);
        if state.owed_bytes + parked_bytes >= CREDIT_BYTES && state.death.is_none() {
            state.short_of_credit.extend(waker.cloned());
            return Err(Blocked { on: Some(Ref::Actor(self.actor)), lends: parked_bytes > 0 });
        }
        state.owed_bytes += debt.bytes;
        Ok(())
    }

    fn refund(&self, debt: Debt) {
        self.change_credit(|state| {
            if !debt.is_parked {
                state.owed_bytes -= debt.bytes;
            } else if let Some(left @ 1..) = state.parked_bytes.remove(&debt.debtor).map(|bytes| bytes - debt.bytes) {
                state.parked_bytes.insert(debt.debtor, left);
            }
        });
    }

    /// A dead actor fails a whole stream of calls in the same words, and once is enough.
    fn warn_of_unawaited(&self, error: &Error) {
        let previous = self.state.lock().last_warning.replace(error.clone());
        if previous.as_ref() != Some(error) {
            warn(&format!("an actor call that nobody waits for has failed: {error}"));
        }
    }

    fn change_credit(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let wakers = mem::take(&mut state.short_of_credit);
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
    }

    fn connect_if_needed(self: &Arc<Self>, state: &mut State, session: &Arc<Session>) {
        let Some((host, epoch)) = state.location.filter(|_| !state.connecting && !state.unsent.is_empty()) else {
            return;
        };
        state.connecting = true;
        let (route, session) = (Arc::clone(self), Arc::downgrade(session));
        pool::spawn(move || route.connect(&session, host, epoch));
    }

    fn connect(&self, session: &Weak<Session>, host: Host, epoch: u32) {
        let Some(session) = session.upgrade() else { return };
        let connected = session.call_link(host);
        let mut state = self.state.lock();
        state.connecting = false;
        let mut refused = mem::take(&mut state.unsent);
        if let Ok(link) = &connected {
            refused = refused.into_iter().filter_map(|request| link.send(self.actor, epoch, request)).collect();
            link.link.flush();
            state.link = Some(Arc::clone(link));
        }
        drop(state);
        let why = connected.err().map_or("the connection was closed".to_owned(), |error| error.to_string());
        refused.into_iter().for_each(|request| request.reply.abandon(&host_lost(host, &why), false));
    }
}
