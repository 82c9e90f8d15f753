//! Requests about locks, queues and the like, and the claims that they lead to.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use callsheet_protocol::coordination::{Ending, Operation, Request, STORED_BYTES_MAX, Series, Step, no_room};
use callsheet_protocol::messages::{Location, Query, ToScheduler};
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::fork;

use super::Session;
use crate::activity::Activity;
use crate::futures::{RawFuture, Slot, Source};
use crate::values::Held;

/// A request, and what it has been granted. Dropping one that has not been ended counts as [`Ending::Orphan`].
pub struct Claim {
    slot: Arc<Slot>,
    number: u64,
    /// For an update that a task makes: the attempt, the object and the update's place.
    step: Option<(Weak<Activity>, String, Step)>,
    has_ended: AtomicBool,
    /// The futures and actors in its value, which the scheduler keeps only once that is stored.
    _holds: Vec<Held>,
}

impl Session {
    pub(crate) fn coordinate(
        self: &Arc<Self>,
        name: String,
        operation: Operation,
        holds: Vec<Held>,
        waits: bool,
    ) -> Result<Claim> {
        holds.iter().try_for_each(|held| self.check_owns(held))?;
        if (name.len() + operation.value().map_or(0, |value| value.bytes.len())) as u64 > STORED_BYTES_MAX {
            return Err(no_room());
        }
        let step = Activity::current().zip(operation.series()).and_then(|(activity, series)| {
            let step = activity.numbering(self)?.next_step(&name, series);
            Some((Arc::downgrade(&activity), name.clone(), step))
        });
        let request = Request { name, operation, waits, step: step.as_ref().map(|(.., step)| *step) };
        let slot = Slot::new(self, Source::Local);
        let number = self.begin_query(&slot, Query::Coordinate(Box::new(request)));
        Ok(Claim { slot, number, step, has_ended: AtomicBool::new(false), _holds: holds })
    }
}

impl Claim {
    /// The scheduler's answer.
    pub fn answer(&self) -> RawFuture {
        RawFuture(Arc::clone(&self.slot))
    }

    /// Has the answer come at once, be it yes or no.
    pub fn stop_waiting(&self) {
        let session = &self.slot.session;
        let mut state = session.state.lock();
        if let Some((_, Query::Coordinate(request))) = state.queries.get_mut(&self.number) {
            request.waits = false;
            session.send(&ToScheduler::StopWaiting(self.number));
        }
    }

    /// Only the first call counts.
    pub fn end(&self, ending: Ending) {
        if fork::is_child() || self.has_ended.swap(true, Ordering::Relaxed) {
            return;
        }
        let session = &self.slot.session;
        if let Some((activity, name, step)) = &self.step
            && (self.was_refused() || (step.series == Series::Take && ending != Ending::Commit))
            && let Some(activity) = activity.upgrade()
            && let Some(mut numbering) = activity.numbering(session)
        {
            numbering.give_back(name, *step);
        }
        // Under the lock, so that a new link never has the request after its end.
        let mut state = session.state.lock();
        let unanswered = state.queries.remove(&self.number);
        session.send(&ToScheduler::EndClaim(self.number, ending));
        drop(state);
        if unanswered.is_some() {
            self.slot.abandon(&Error::new(ErrorKind::Cancelled, "the request was withdrawn"));
        }
    }

    /// Whether it is known to have changed nothing.
    fn was_refused(&self) -> bool {
        let is_refusal = |outcome: &Result<Location>| match outcome {
            Ok(Location::Inline(answer)) => matches!(rmp_serde::from_slice::<Option<u64>>(&answer.header), Ok(None)),
            _ => true,
        };
        self.slot.poll(std::task::Waker::noop(), is_refusal).unwrap_or(false)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.end(Ending::Orphan);
    }
}
