//! The task or actor that the current thread is running.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use callsheet_protocol::ids::{JobId, Ref, Run, TaskId, TaskOrigin};
use callsheet_protocol::measurements::Waits;
use callsheet_protocol::messages::{Kind, Membership, Origin, StartActor};
use callsheet_protocol::{Error, ErrorKind, Result};
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use crate::actors::Line;
use crate::actors::numbering::{self, Mismatch, Numbering};
use crate::futures::{Gathering, RawFuture, Slot, Source, Wait};
use crate::session::Session;

/// One attempt at a task, or one actor.
pub struct Activity {
    pub(crate) session: Arc<Session>,
    pub(crate) job: JobId,
    pub(crate) span: Option<Arc<str>>,
    /// Whether it may be doing again what an earlier attempt or host has done.
    pub(crate) is_rerun: bool,
    pub(crate) identity: Ref,
    pub(crate) run: Option<Run>,
    pub(crate) caller: u64,
    /// Those that it holds, and so can lend.
    slots: u32,
    membership: Option<Box<Membership>>,
    endings: Mutex<Vec<Ending>>,
    /// An actor has none, since its calls are never made again.
    numbering: Option<Mutex<Numbering>>,
    state: Mutex<State>,
}

/// What is called as an attempt ends, with whether it has succeeded.
type Ending = Box<dyn FnOnce(bool) + Send>;

#[derive(Default)]
struct State {
    cancelled: Option<Error>,
    /// It ends one wait.
    verdict: Option<Error>,
    /// Whether it has been interrupted and, if so, whether its code has yet to hear of that.
    interruption: Option<bool>,
    told_to_lend: bool,
    waits: Waits,
    longest_actor_wait: Duration,
    /// Waits and explicit lendings can nest, and the slot is lent once.
    lendings: u32,
    listener: Option<Waker>,
    /// The latest call to each actor. Once that is answered, the earlier ones have been accepted.
    latest_calls: FxHashMap<Ref, Weak<Slot>>,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Activity>>> = const { RefCell::new(None) };
    static PANIC_PLACE: Cell<Option<String>> = const { Cell::new(None) };
}

/// Whether the running task has been cancelled, or the running actor killed. Long loops should check it.
pub fn is_cancelled() -> bool {
    Activity::current().is_some_and(|activity| activity.is_cancelled())
}

/// The name of the worker that runs this task or actor, or `None` outside of one.
pub fn worker_name() -> Option<String> {
    Activity::current().map(|activity| activity.session.name().to_owned())
}

/// Lends out the running task's slot, or takes it back.
pub fn lend_slot(lent: bool) {
    if let Some(activity) = Activity::current() {
        activity.lend(lent);
    }
}

/// Makes a panic in a task note its place for the error, instead of printing it.
pub fn capture_panics() {
    let outer = panic::take_hook();
    panic::set_hook(Box::new(move |info| match Activity::current() {
        Some(_) => PANIC_PLACE.set(info.location().map(ToString::to_string)),
        None => outer(info),
    }));
}

impl Activity {
    /// An attempt at a task that is about to run. Only a nested one has an `origin`.
    pub fn of_task(session: &Arc<Session>, kind: &Kind, run: Run, origin: Option<TaskOrigin>) -> Arc<Self> {
        Arc::new(Self {
            run: Some(run),
            is_rerun: run.attempt > 1,
            ..Self::new(session, kind, Ref::Task(run.task), Some(Numbering::new(run, origin)))
        })
    }

    /// An actor that is about to start.
    pub fn of_actor(session: &Arc<Session>, start: &StartActor) -> Arc<Self> {
        let is_rerun = matches!(start.origin, Origin::Backup(..));
        Arc::new(Self { is_rerun, ..Self::new(session, &start.spec, Ref::Actor(start.actor), None) })
    }

    fn new(session: &Arc<Session>, kind: &Kind, identity: Ref, numbering: Option<Numbering>) -> Self {
        static CALLERS: AtomicU64 = AtomicU64::new(1);
        let (caller, numbering) = (CALLERS.fetch_add(1, Ordering::Relaxed), numbering.map(Mutex::new));
        let (job, span, (is_rerun, run, endings, state)) = (kind.job, kind.options.span.clone(), Default::default());
        let (slots, membership) =
            (kind.options.threads.max(numbering.is_some().into()), kind.options.group.map(Box::new));
        let session = Arc::clone(session);
        Self { session, job, span, is_rerun, identity, run, caller, slots, membership, endings, numbering, state }
    }

    /// A task's positions. They mean nothing to another session, which may be of another cluster.
    pub(crate) fn numbering(&self, session: &Session) -> Option<MutexGuard<'_, Numbering>> {
        self.numbering.as_ref().filter(|_| std::ptr::eq(&*self.session, session)).map(Mutex::lock)
    }

    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
    }

    /// The task that this thread is running.
    pub fn current_task() -> Option<TaskId> {
        Some(Self::current()?.run?.task)
    }

    /// The place in its group of the actor that this thread is running.
    pub fn current_membership() -> Option<Membership> {
        Self::current()?.membership.as_deref().copied()
    }

    /// Counts time that this thread's task has spent on decoding or encoding.
    pub fn count_decoding(time: Duration) {
        if let Some(activity) = Self::current() {
            activity.state.lock().waits.decoding += time;
        }
    }

    /// Has this thread's attempt, if there is one, call `then` as it ends, with whether it has succeeded.
    pub fn at_end_of_attempt(then: impl FnOnce(bool) + Send + 'static) {
        if let Some(activity) = Self::current().filter(|activity| matches!(activity.identity, Ref::Task(_))) {
            activity.endings.lock().push(Box::new(then));
        }
    }

    /// Runs users' code as this activity, and turns a panic into an error.
    pub fn run<T>(self: &Arc<Self>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let outer = CURRENT.replace(Some(Arc::clone(self)));
        let outcome = panic::catch_unwind(AssertUnwindSafe(work));
        let endings = std::mem::take(&mut *self.endings.lock());
        endings.into_iter().for_each(|then| then(matches!(outcome, Ok(Ok(_)))));
        CURRENT.set(outer);
        if let Ref::Task(_) = self.identity {
            // What a task wrote to its board must not be overtaken by what its dependents write.
            self.session.board.flush(self.session.control());
        }
        outcome.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            let place = PANIC_PLACE.take().map(|place| format!(" at {place}")).unwrap_or_default();
            Err(Error::new(ErrorKind::Panicked, format!("panicked{place}: {}", text.unwrap_or("no message"))))
        })
    }

    /// Makes its waits fail with `reason`, and [`is_cancelled`] true.
    pub fn cancel(&self, reason: Error) {
        self.tell(|state| state.cancelled = Some(reason));
    }

    /// Ends the wait that it is in, if any, and has `signal` tell its code. Later waits work, so that it can clean up.
    pub fn interrupt(&self, reason: Error, signal: fn()) {
        self.tell(|state| {
            (state.verdict, state.interruption) = (Some(reason), Some(true));
            signal();
        });
    }

    /// Whether this thread's task has been interrupted since it last asked. A signal may have been meant for another.
    pub fn take_interruption() -> bool {
        let Some(activity) = Self::current() else { return false };
        let mut state = activity.state.lock();
        let is_news = state.interruption == Some(true);
        if is_news {
            (state.verdict, state.interruption) = (None, Some(false));
        }
        is_news
    }

    /// Whether it has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.state.lock().cancelled.is_some()
    }

    /// Where its blocked time has gone. It also takes back a slot that is still lent and, if it was cancelled, its
    /// parked calls.
    pub fn finish_waiting(&self) -> Waits {
        let mut state = self.state.lock();
        let (waits, is_lent, is_cancelled) =
            (state.waits, state.lendings > 0, state.cancelled.is_some() || state.interruption.is_some());
        state.lendings = state.lendings.min(1);
        drop(state);
        if is_lent {
            self.lend(false);
        }
        if is_cancelled {
            self.session.busy_actors().iter().for_each(|actor| actor.route.disown(self));
        }
        waits
    }

    pub(crate) fn count_wait(&self, on: Option<Ref>, lent: bool, time: Duration) {
        let mut state = self.state.lock();
        match on {
            _ if lent => state.waits.lent += time,
            Some(Ref::Actor(actor)) => {
                state.waits.on_actors += time;
                if time > state.longest_actor_wait {
                    (state.longest_actor_wait, state.waits.actor) = (time, Some(actor));
                }
            }
            _ => {}
        }
    }

    /// The calls that must reach their actors before the task counts as finished.
    pub fn unconfirmed_calls(&self) -> Unconfirmed {
        let latest = std::mem::take(&mut self.state.lock().latest_calls);
        let calls = latest.values().filter_map(Weak::upgrade).filter(|call| !call.is_settled()).collect();
        Unconfirmed {
            calls,
            line: Line::of(Some(self)),
            mismatch: self.numbering(&self.session).and_then(|numbering| numbering.mismatch()),
        }
    }

    pub(crate) fn note_call(&self, actor: Ref, call: &Arc<Slot>) {
        if let Ref::Task(_) = self.identity {
            self.state.lock().latest_calls.insert(actor, Arc::downgrade(call));
        }
    }

    /// Registers a waiting thread. It fails if the wait must end, and otherwise says whether to lend the slot.
    pub(crate) fn listen(&self, waker: &Waker) -> Result<bool> {
        let mut state = self.state.lock();
        state.listener = Some(waker.clone());
        state.cancelled.clone().or(state.verdict.take()).map_or(Ok(state.told_to_lend), Err)
    }

    pub(crate) fn lend(&self, lent: bool) {
        let mut state = self.state.lock();
        let has_changed = state.lendings == u32::from(!lent);
        state.lendings = if lent { state.lendings + 1 } else { state.lendings.saturating_sub(1) };
        drop(state);
        if let (true, Some(embedding)) = (has_changed && self.slots > 0, self.session.embedding()) {
            embedding.lend(self.slots, lent);
        }
    }

    pub(crate) fn report_deadlock(&self, error: Error) {
        self.tell(|state| state.verdict = Some(error));
    }

    pub(crate) fn ask_to_lend(&self) {
        self.tell(|state| state.told_to_lend = true);
    }

    pub(crate) fn clear_verdicts(&self) {
        let mut state = self.state.lock();
        (state.verdict, state.told_to_lend) = (None, false);
    }

    fn tell(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let listener = state.listener.take();
        drop(state);
        if let Some(waker) = listener {
            waker.wake();
        }
    }
}

/// Calls that a task made without waiting, and that may not have reached their actors.
///
/// Its methods fail if the task must, because it has made other calls than an earlier attempt.
pub struct Unconfirmed {
    calls: Vec<Arc<Slot>>,
    line: Line,
    mismatch: Option<Mismatch>,
}

impl Unconfirmed {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// Whether any still waits in this process, for a future among its arguments.
    pub fn are_deferred(&self) -> bool {
        let defers = |call: &Arc<Slot>| matches!(&call.source, Source::Call(actor) if actor.route.deferring_lines().contains(&self.line));
        self.calls.iter().any(defers)
    }

    /// Blocks until each is queued at its actor or has failed, or the task is cancelled.
    pub fn wait(self) -> Result<()> {
        for call in self.calls {
            if let Source::Call(actor) = &call.source {
                let _ = Gathering::new([RawFuture(actor.confirm_line(self.line))], false).block(None);
            }
        }
        numbering::check(self.mismatch.as_ref())
    }

    /// Runs `then`, which must not block, once each is queued at its actor or has failed.
    pub fn confirm(self, then: impl FnOnce(Result<()>) + Send + 'static) {
        let Self { calls, line, mismatch } = self;
        let then = move || then(numbering::check(mismatch.as_ref()));
        // Each confirmation keeps the waker until it settles, so the last one drops it.
        let countdown = Waker::from(Arc::new(OnDrop(Mutex::new(Some(Box::new(then))))));
        for call in calls {
            if let Source::Call(actor) = &call.source {
                let _ = actor.confirm_line(line).poll(&countdown, |_| ());
            }
        }
    }
}

struct OnDrop(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Wake for OnDrop {
    fn wake(self: Arc<Self>) {}
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        if let Some(then) = self.0.get_mut().take() {
            then();
        }
    }
}
