//! The way from this process to one actor. It reconnects after a broken link, and follows the actor from host to host.

use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::{ActorId, Ref};
use callsheet_protocol::messages::{ActorLocation, Location, Notice, Recoveries, ToActor};
use callsheet_protocol::transfers::wall_clock;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::net::{Link, pool};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::CallLink;
use super::credit::{Charge, Credit};
use super::deferred::{Deferred, Line};
use super::numbering::Mismatch;
use super::pending::Pending;
use crate::activity::Activity;
use crate::futures::{Blocked, Slot};
use crate::session::{Session, warn};

const RETRY_PAUSE_MAX: Duration = Duration::from_millis(250);
/// A link that breaks sooner than this after it was made does not count as restored.
const STABLE_AFTER: Duration = Duration::from_secs(1);
const UNKNOWN_OUTCOME: &str = "the outcome is unknown, since this call may or may not have run";

/// It outlives the handles, so that a stream of tasks does not look the actor up again and again.
pub(crate) struct Route {
    pub actor: ActorId,
    session: Weak<Session>,
    state: Mutex<State>,
    has_news: Condvar,
}

struct State {
    location: Option<ActorLocation>,
    /// With the time when it was attached.
    link: Option<(Arc<CallLink>, Instant)>,
    /// The epoch that a thread is connecting to.
    connecting: Option<u32>,
    failing_since: Option<Instant>,
    death: Option<Error>,
    pending: Pending<Awaited>,
    deferred: Deferred,
    credit: Credit,
    last_warning: Option<Error>,
    ends_with_caller: bool,
}

/// A call that has not been answered.
pub(super) struct Awaited {
    pub slot: Arc<Slot>,
    /// A confirmation has none.
    pub charge: Option<Charge>,
    /// Only a numbered call has one.
    pub mismatch: Option<Mismatch>,
    /// The futures among its arguments, each with its place. They are kept until its reply, for the sake of other hosts.
    pub futures: Vec<(u32, Arc<Slot>)>,
    /// The size of those of their values that the actor's host fetches.
    pub fetched_bytes: u64,
}

/// Lets a line's calls go on.
struct Resume(Weak<Route>, Line);

impl Wake for Resume {
    fn wake(self: Arc<Self>) {
        if let Some(route) = self.0.upgrade() {
            pool::spawn(move || route.release(&mut route.state.lock(), self.1));
        }
    }
}

impl Route {
    pub fn new(actor: ActorId, session: &Arc<Session>) -> Arc<Self> {
        let (location, link, connecting, failing_since, death, deferred, credit, last_warning, ends_with_caller) =
            Default::default();
        let pending = Pending::new(actor, session.id());
        let state = State {
            location,
            link,
            connecting,
            failing_since,
            death,
            pending,
            deferred,
            credit,
            last_warning,
            ends_with_caller,
        };
        Arc::new(Self { actor, session: Arc::downgrade(session), state: Mutex::new(state), has_news: Condvar::new() })
    }

    pub fn link(&self) -> Option<Arc<Link>> {
        self.state.lock().link.as_ref().map(|(link, _)| Arc::clone(&link.link))
    }

    pub fn has_unanswered_calls(&self) -> bool {
        let state = self.state.lock();
        state.pending.has_calls() || !state.deferred.is_empty()
    }

    pub(super) fn end_with_caller(&self) {
        self.state.lock().ends_with_caller = true;
    }

    /// Whether a process that is about to leave should wait for its calls to arrive.
    pub fn is_worth_flushing(&self) -> bool {
        let state = self.state.lock();
        state.location.is_some() || !state.ends_with_caller
    }

    /// The lines whose calls have not all left.
    pub fn deferring_lines(&self) -> Vec<Line> {
        self.state.lock().deferred.lines()
    }

    pub fn death(&self) -> Option<Error> {
        self.state.lock().death.clone()
    }

    pub fn recoveries(&self) -> Recoveries {
        self.state.lock().location.map(|known| known.recoveries).unwrap_or_default()
    }

    pub(super) fn charge(&self, charge: Charge, waker: Option<&Waker>) -> Result<(), Blocked> {
        self.state
            .lock()
            .credit
            .charge(charge, waker)
            .map_err(|lends| Blocked { on: Some(Ref::Actor(self.actor)), lends })
    }

    pub(super) fn send(self: &Arc<Self>, line: Line, request: ToActor, awaited: Awaited) {
        let mut guard = self.state.lock();
        if let Some(death) = guard.death.clone() {
            return self.settle(guard, [(awaited, Err(death))]);
        }
        let (is_first, state) = (!guard.deferred.has(line), &mut *guard);
        if is_first && awaited.futures.is_empty() {
            return self.dispatch(state, request, awaited);
        }
        state.deferred.push(line, (request, awaited));
        if is_first {
            self.release(state, line);
        }
        state.deferred.park_last(line, &mut state.credit);
    }

    fn release(self: &Arc<Self>, state: &mut State, line: Line) {
        let waker = Waker::from(Arc::new(Resume(Arc::downgrade(self), line)));
        while let Some((request, awaited)) = state.deferred.pop(line, &mut state.credit, &waker) {
            self.dispatch(state, request, awaited);
        }
    }

    fn dispatch(self: &Arc<Self>, state: &mut State, request: ToActor, awaited: Awaited) {
        let message = state.pending.add(request, awaited, state.link.is_some());
        match &state.link {
            Some((link, _)) => link.send(message),
            None => self.connect_if_needed(state),
        }
    }

    pub(super) fn on_notice(self: &Arc<Self>, epoch: u32, sequence: u64, mut notice: Notice, inside: &[Ref]) {
        if let (Notice::Reply(Ok(reply)), false) = (&mut notice, inside.is_empty())
            && let Some(session) = self.session.upgrade()
        {
            reply.holds = session.claim(inside);
        }
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let Notice::Reply(outcome) = notice else {
            let Some(awaited) = state.pending.park(epoch, sequence) else { return };
            if let Some(charge) = &mut awaited.charge {
                state.credit.park(charge);
            }
            // It may take a later call to release it.
            state.credit.refund_fetch(std::mem::take(&mut awaited.fetched_bytes));
            let slot = Arc::clone(&awaited.slot);
            self.withdraw(guard, &[sequence]);
            return slot.park();
        };
        let awaited = state.pending.answer(epoch, sequence, outcome.as_ref().map_or(0, Payload::size));
        if awaited.is_some() && !inside.is_empty() && state.pending.withhold_receipt() {
            let route = Arc::clone(self);
            pool::spawn(move || route.send_withheld_receipts());
        }
        if let (Some(receipt), Some((link, _))) = (state.pending.overdue_receipt(), &state.link) {
            link.link.send_lazily(&receipt);
        }
        self.settle(guard, awaited.map(|awaited| (awaited, outcome)));
    }

    /// The actor lets go of what is inside a reply at its receipt, so the scheduler must first hear that it is wanted here.
    fn send_withheld_receipts(&self) {
        let Some(session) = self.session.upgrade() else { return };
        let mut state = self.state.lock();
        while let count @ 1.. = state.pending.withheld_receipts() {
            // It fails only if the session has ended, and nothing is wanted then.
            let _ = MutexGuard::unlocked(&mut state, || session.confirm_claims());
            let receipt = state.pending.release_receipts(count);
            if let Some((link, _)) = &state.link {
                link.link.send_lazily(&receipt);
            }
        }
    }

    /// Withdraws the calls of a cancelled task that nothing else waits for, now or when they are parked.
    pub fn disown(&self, task: &Activity) {
        let mut state = self.state.lock();
        let disowned = state.pending.disown(|Awaited { slot, charge, .. }| {
            charge.is_some_and(|charge| charge.is_owed_by(task))
                && Arc::strong_count(slot) == 1
                && slot.task().is_none()
        });
        self.withdraw(state, &disowned);
    }

    fn withdraw(&self, mut guard: MutexGuard<'_, State>, sequences: &[u64]) {
        let (state, mut withdrawn) = (&mut *guard, Vec::new());
        for (mut awaited, message) in sequences.iter().filter_map(|&sequence| state.pending.withdraw(sequence)) {
            if let Some((link, _)) = state.link.as_ref() {
                link.send(&message);
            }
            // Without its charge, it causes no warning of a failed call.
            if let Some(charge) = awaited.charge.take() {
                state.credit.refund(charge);
            }
            withdrawn.push((awaited, Err(Error::new(ErrorKind::Cancelled, "the calling task was cancelled"))));
        }
        self.settle(guard, withdrawn);
    }

    /// Takes the scheduler's word on where the actor is.
    pub fn locate(self: &Arc<Self>, location: ActorLocation) {
        let mut state = self.state.lock();
        if !state.pending.enter_epoch(location.epoch) {
            return;
        }
        let before = state.location.replace(location);
        (state.link, state.failing_since) = (None, None);
        let has_recovered = before.is_some_and(|before| before.recoveries.count < location.recoveries.count);
        let checkpoint = location.recoveries.rolled_back_to.filter(|_| has_recovered);
        let culprit = checkpoint.and_then(|_| state.pending.blame());
        self.connect_if_needed(&mut state);
        self.has_news.notify_all();
        if let Some(time) = checkpoint {
            let age = (wall_clock() - time).max(0.0);
            warn(&format!(
                "actor {} lost its host and has rolled back to its checkpoint of {age:.1} s ago; later calls are undone",
                self.actor
            ));
        }
        let fatal = || {
            Error::new(ErrorKind::Crashed, "the actor's host died each time it was sent this call")
                .context(UNKNOWN_OUTCOME)
        };
        self.settle(state, culprit.map(|awaited| (awaited, Err(fatal()))));
    }

    /// Fails the unanswered calls and all later ones.
    pub fn close(&self, reason: &Error) {
        let mut state = self.state.lock();
        let reason = state.death.get_or_insert_with(|| reason.clone()).clone();
        state.link = None;
        self.has_news.notify_all();
        self.abandon(state, &reason);
    }

    pub(super) fn on_link_closed(self: &Arc<Self>, link: &Arc<Link>) {
        let mut state = self.state.lock();
        if let Some((_, attached)) = state.link.take_if(|(own, _)| Arc::ptr_eq(&own.link, link)) {
            let is_same_trouble = attached.elapsed() < STABLE_AFTER && !state.pending.is_empty();
            state.failing_since = is_same_trouble.then(|| state.failing_since.unwrap_or_else(Instant::now));
            self.connect_if_needed(&mut state);
        }
    }

    fn abandon(&self, mut state: MutexGuard<'_, State>, cause: &Error) {
        let (mut calls, uncertain) = (state.pending.abandon(), cause.context(UNKNOWN_OUTCOME));
        calls.extend(state.deferred.abandon().map(|awaited| (awaited, false)));
        let fail = |(awaited, was_sent): (Awaited, bool)| {
            let error = if was_sent && awaited.charge.is_some() { &uncertain } else { cause };
            (awaited, Err(error.clone()))
        };
        self.settle(state, calls.into_iter().map(fail).collect::<Vec<_>>());
    }

    /// Gives back the calls' credit, and then settles them outside the lock.
    fn settle<C>(&self, mut state: MutexGuard<'_, State>, calls: C)
    where
        C: IntoIterator<Item = (Awaited, Result<Payload>)>,
        for<'a> &'a C: IntoIterator<Item = &'a (Awaited, Result<Payload>)>,
    {
        let mut unheeded = None;
        for (Awaited { slot, charge, mismatch, fetched_bytes, .. }, outcome) in &calls {
            state.credit.refund_fetch(*fetched_bytes);
            if let Some(charge) = charge {
                state.credit.refund(*charge);
            }
            let error = outcome.as_ref().err().filter(|error| match (error.kind(), mismatch) {
                // A call that outlasts its client's connection has not failed: the actor still runs it.
                (ErrorKind::Connection, _) => false,
                // Nor has a repeat whose first reply is gone.
                (ErrorKind::NotFound, Some(_)) => false,
                (ErrorKind::Diverged, Some(mismatch)) => {
                    mismatch.get_or_init(|| Error::clone(error));
                    false
                }
                _ => true,
            });
            if error.is_some() && charge.is_some() && Arc::strong_count(slot) == 1 {
                unheeded = error.cloned().map(|error| (error, Arc::clone(slot)));
            }
        }
        // A dead actor fails a whole stream of calls in the same words, and once is enough.
        let is_news = unheeded
            .as_ref()
            .is_some_and(|(error, _)| state.last_warning.replace(error.clone()).as_ref() != Some(error));
        let waiting = state.credit.take_waiting();
        drop(state);
        if let Some((error, _)) = unheeded.filter(|(_, slot)| is_news && slot.task().is_none()) {
            warn(&format!("an actor call that nobody waits for has failed: {error}"));
        }
        waiting.into_iter().for_each(Waker::wake);
        calls.into_iter().for_each(|(awaited, outcome)| awaited.slot.settle(outcome.map(Location::Inline)));
    }

    fn connect_if_needed(self: &Arc<Self>, state: &mut State) {
        if let Some(location) = state.location.filter(|_| !state.pending.is_empty())
            && state.connecting.replace(location.epoch) != Some(location.epoch)
        {
            let route = Arc::clone(self);
            pool::spawn(move || route.connect(location));
        }
    }

    /// Keeps trying until there is a link, or the scheduler says that the actor has moved or died.
    fn connect(self: Arc<Self>, ActorLocation { host, epoch, .. }: ActorLocation) {
        let is_wanted = |state: &State| state.connecting == Some(epoch) && state.death.is_none();
        let mut state = self.state.lock();
        loop {
            if let Some(since) = state.failing_since {
                let pause = (since.elapsed() / 2).clamp(Duration::from_millis(1), RETRY_PAUSE_MAX);
                self.has_news.wait_while_for(&mut state, |state| is_wanted(state), pause);
            }
            let dial = || {
                let session = self.session.upgrade()?;
                Some((session.call_link(host), session.control().patience_with_workers()))
            };
            let dialled = is_wanted(&state).then(|| MutexGuard::unlocked(&mut state, dial)).flatten();
            let Some((connected, patience)) = dialled.filter(|_| is_wanted(&state)) else { return };
            // Without a scheduler, nobody can say yet whether the host is dead.
            let since = patience.and(state.failing_since).unwrap_or_else(Instant::now);
            let is_too_late = patience.is_some_and(|patience| since.elapsed() > patience);
            match connected {
                Ok(link) if !is_too_late && link.enrol(&self) => {
                    state.pending.attach(|message| link.enqueue(message));
                    link.link.flush();
                    return (state.link, state.connecting) = (Some((link, Instant::now())), None);
                }
                failed if is_too_late => {
                    let why = failed.err().map_or("its link keeps breaking".to_owned(), |error| error.to_string());
                    let message = format!("the actor at {} cannot be reached ({why}); check the network", host.address);
                    (state.connecting, state.failing_since) = (None, None);
                    return self.abandon(state, &Error::new(ErrorKind::Connection, message));
                }
                _ => state.failing_since = Some(since),
            }
        }
    }
}
