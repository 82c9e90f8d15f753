//! Blocks a thread. Inside a task or actor it also lends the slot, heeds cancellation, and reports a long wait.

use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use callsheet_protocol::ids::Ref;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::fork;
use callsheet_transport::net::{Link, block_on};

use crate::activity::Activity;

/// A wait for the same thing that lasts this long is reported, so that the scheduler can find cycles.
const REPORT_AFTER: Duration = Duration::from_secs(1);
const INTERRUPT_CHECK_EVERY: Duration = Duration::from_millis(50);

static INTERRUPTED: OnceLock<fn() -> bool> = OnceLock::new();

/// Has blocked threads outside tasks call `check` twenty times a second. If it says so, the wait fails as cancelled.
pub fn set_interrupt_check(check: fn() -> bool) {
    INTERRUPTED.get_or_init(|| check);
}

/// Why a wait cannot end yet.
#[derive(Clone, Copy, Default)]
pub(crate) struct Blocked {
    pub on: Option<Ref>,
    /// Whether another task may have to run first.
    pub lends: bool,
}

pub(crate) fn block<T>(
    link: Option<&Arc<Link>>,
    deadline: Option<Instant>,
    mut advance: impl FnMut(&Waker) -> Result<T, Blocked>,
) -> Result<T> {
    fork::check()?;
    let timed_out =
        || Error::new(ErrorKind::TimedOut, "the wait timed out; the work goes on, and can be waited for again");
    let Some(activity) = Activity::current() else {
        let is_interrupted = INTERRUPTED.get();
        loop {
            let until =
                [deadline, is_interrupted.map(|_| Instant::now() + INTERRUPT_CHECK_EVERY)].into_iter().flatten().min();
            match block_on(link, until, |waker| advance(waker).map_or(Poll::Pending, Poll::Ready))? {
                Some(output) => {
                    crate::output::catch_up();
                    return Ok(output);
                }
                None if until == deadline => return Err(timed_out()),
                None if is_interrupted.is_some_and(|check| check()) => {
                    return Err(Error::new(ErrorKind::Cancelled, "the wait was interrupted"));
                }
                None => {}
            }
        }
    };
    let began = Instant::now();
    let mut wait = ActivityWait { activity: &activity, on: None, began, since: began, report: None, lent: false };
    loop {
        let look_again = Instant::now() + REPORT_AFTER;
        let until = deadline.map_or(look_again, |deadline| deadline.min(look_again));
        let polled = block_on(link, Some(until), |waker| match advance(waker) {
            Ok(output) => Poll::Ready(Ok(output)),
            Err(blocked) => {
                wait.on_blocked(blocked, waker).map_or_else(|error| Poll::Ready(Err(error)), |()| Poll::Pending)
            }
        })?;
        match polled {
            Some(outcome) => return outcome,
            None if Some(until) == deadline => return Err(timed_out()),
            // A wait with a deadline ends by itself, so it is never part of a deadlock.
            None if deadline.is_none() => wait.report_if_long(),
            None => {}
        }
    }
}

struct ActivityWait<'a> {
    activity: &'a Arc<Activity>,
    on: Option<Ref>,
    began: Instant,
    /// When it began to wait for what it is waiting for now.
    since: Instant,
    report: Option<u64>,
    lent: bool,
}

impl ActivityWait<'_> {
    fn on_blocked(&mut self, blocked: Blocked, waker: &Waker) -> Result<()> {
        if self.on.is_some() && self.on != blocked.on {
            self.since = Instant::now();
            self.end_report();
        }
        self.on = blocked.on;
        let told_to_lend = self.activity.listen(waker)?;
        // An actor that holds slots keeps them while it meets other actors, as the members of a group do.
        let is_between_actors = matches!((self.activity.identity, blocked.on), (Ref::Actor(_), Some(Ref::Actor(_))));
        if ((blocked.lends && !is_between_actors) || told_to_lend) && !self.lent {
            self.lent = true;
            self.activity.lend(true);
        }
        self.activity.session.flush();
        Ok(())
    }

    fn report_if_long(&mut self) {
        if self.report.is_none() && self.since.elapsed() >= REPORT_AFTER {
            self.report = self.on.map(|on| self.activity.session.report_wait(self.activity, on));
        }
    }

    fn end_report(&mut self) {
        if let Some(token) = self.report.take() {
            self.activity.session.end_wait(token);
            self.activity.clear_verdicts();
        }
    }
}

impl Drop for ActivityWait<'_> {
    fn drop(&mut self) {
        self.end_report();
        self.activity.count_wait(self.on, self.lent, self.began.elapsed());
        if self.lent {
            self.activity.lend(false);
        }
    }
}
