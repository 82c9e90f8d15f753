//! Gets from futures to their values, fetching those that are stored on workers.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::TaskId;
use callsheet_protocol::messages::{Location, Query};
use callsheet_protocol::status::Explanation;
use callsheet_protocol::views::Inspection;
use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_transport::net::{Link, block_on};

use super::{Blocked, RawFuture, Slot, Source, block};
use crate::activity::Activity;
use crate::session::{Fetched, Session};
use crate::values::{Data, Value, decode};

/// The scheduler spaces the tries. They also go on for long enough that it would have given up a dead worker.
const FETCH_TRIES_MIN: u32 = 20;
/// A shorter wait is taken for polling, and does not ask why it has timed out.
const EXPLAINED_WAIT_MIN: Duration = Duration::from_millis(500);
const EXPLANATION_PATIENCE: Duration = Duration::from_millis(200);
const LEND_AFTER: Duration = Duration::from_secs(1);
/// Searching many futures for an error takes one part in so many of a wait.
const SEARCH_SPACING: u32 = 100;
const SEARCH_PAUSE_MAX: Duration = Duration::from_millis(500);

/// Something that can be waited for by blocking or by polling.
pub(crate) trait Wait: Sized {
    type Output;

    fn advance(&mut self, waker: &Waker) -> Result<Self::Output, Blocked>;
    /// The future that it is waiting for now.
    fn current(&self) -> Option<&Arc<Slot>>;

    fn block(&mut self, deadline: Option<Instant>) -> Result<Self::Output> {
        if self.current().is_none_or(|slot| slot.is_settled())
            && let Ok(output) = self.advance(Waker::noop())
        {
            return Ok(output);
        }
        let link = self.link();
        let is_long = deadline.is_some_and(|end| end.saturating_duration_since(Instant::now()) >= EXPLAINED_WAIT_MIN);
        block(link.as_ref(), deadline, |waker| self.advance(waker)).map_err(|error| {
            let awaited = self.current().filter(|_| is_long && error.kind() == ErrorKind::TimedOut);
            match awaited.and_then(|slot| explain(slot)) {
                Some(explanation) => Error::new(error.kind(), format!("{error}\n{explanation}")),
                None => error,
            }
        })
    }

    fn poll(&mut self, context: &Context<'_>) -> Poll<Self::Output> {
        self.advance(context.waker()).map_or_else(
            |_| {
                if let Some(link) = self.link() {
                    link.flush();
                    link.resume();
                }
                Poll::Pending
            },
            Poll::Ready,
        )
    }

    fn link(&self) -> Option<Arc<Link>> {
        self.current()?.link()
    }
}

/// Why a task has not finished, if the scheduler says so at once.
fn explain(slot: &Slot) -> Option<String> {
    let task = match &slot.source {
        Source::Task(task) => *task,
        Source::Promise(explain) => return Some(explain()),
        Source::Call(_) | Source::Local => return None,
    };
    let asked = slot.session.query(Query::Inspect(Inspection::Explain(task)));
    Some(asked.take::<Explanation>(Some(Instant::now() + EXPLANATION_PATIENCE)).ok()?.to_string())
}

/// The way to one value.
pub(crate) struct Retrieval {
    slot: Arc<Slot>,
    /// The location being fetched from, and the slot that the fetch settles.
    fetch: Option<Box<(Location, Arc<Slot>)>>,
    /// How many fetches have failed, and since when.
    failures: Option<Box<(u32, Instant)>>,
    /// Whether this process's worker fetches it, once for all who want it there.
    is_through_worker: bool,
}

pub(crate) enum Retrieved {
    Arrived(Payload),
    Shared(Value),
}

impl Retrieved {
    pub fn into_payload(self) -> Result<Payload> {
        match self {
            Self::Arrived(payload) => Ok(payload),
            Self::Shared(value) => value.payload(),
        }
    }

    fn decode<T: Data>(self, session: &Arc<Session>) -> Result<T> {
        match self {
            Self::Arrived(mut payload) => decode(&mut payload, session),
            Self::Shared(value) => value.into_owned(session),
        }
    }
}

impl Retrieval {
    pub fn new(slot: Arc<Slot>) -> Self {
        Self { slot, fetch: None, failures: None, is_through_worker: false }
    }

    /// The slot outlives the decoding, since it keeps the futures inside the value alive.
    pub fn finish<T: Data>(self, retrieved: Retrieved) -> Result<T> {
        retrieved.decode(&self.slot.discard_if_unique().session)
    }

    fn start_fetch(&mut self, location: Location) -> Option<Retrieved> {
        let session = &self.slot.session;
        let Location::Stored { result, size, host } = location else { return None };
        if let Some(value) = session.stored_here(result) {
            return Some(Retrieved::Shared(value));
        }
        let arrival = Slot::new(session, Source::Local);
        self.fetch = Some(Box::new((location, Arc::clone(&arrival))));
        let then = move |fetched| {
            arrival.settle(match fetched {
                Fetched::Value(payload) => Ok(Location::Inline(payload)),
                Fetched::Unserialisable(error) => Err(error),
                Fetched::Postponed => Err(Error::other("a whole result was taken for a part")),
                Fetched::Unavailable(why) => {
                    let message =
                        format!("cannot fetch result {} from the worker at {}: {why}", result.task, host.address);
                    Err(Error::new(ErrorKind::Connection, message))
                }
            });
        };
        match session.embedding().filter(|_| self.is_through_worker) {
            Some(worker) => worker.obtain(
                host,
                result,
                size,
                Box::new(move |found| {
                    then(match found {
                        Some(outcome) => outcome.map_or_else(Fetched::Unserialisable, Fetched::Value),
                        None => Fetched::Unavailable("this worker could not get it".into()),
                    })
                }),
            ),
            None => session.fetch(host, result.into(), size, then),
        }
        None
    }
}

impl Wait for Retrieval {
    type Output = Result<Retrieved>;

    fn advance(&mut self, waker: &Waker) -> Result<Self::Output, Blocked> {
        loop {
            let Some(fetch) = &self.fetch else {
                match self.slot.poll(waker, Clone::clone)? {
                    Err(error) => return Ok(Err(error)),
                    Ok(Location::Inline(payload)) => return Ok(Ok(Retrieved::Arrived(payload))),
                    Ok(stored) => match self.start_fetch(stored) {
                        Some(shared) => return Ok(Ok(shared)),
                        None => continue,
                    },
                }
            };
            let (location, arrival) = &**fetch;
            let outcome = arrival.take(waker)?;
            let error = match outcome {
                Err(error) if error.kind() == ErrorKind::Connection => error,
                outcome => return Ok(outcome.map(Retrieved::Arrived)),
            };
            let (tries, since) = &mut **self.failures.get_or_insert_with(|| Box::new((0, Instant::now())));
            *tries += 1;
            let patience = self.slot.session.control().patience_with_workers();
            if *tries >= FETCH_TRIES_MIN && patience.is_some_and(|patience| since.elapsed() > patience) {
                return Ok(Err(error));
            }
            // The first few may have spanned a restart of the scheduler.
            if *tries <= FETCH_TRIES_MIN / 2 || patience.is_none() {
                *since = Instant::now();
            }
            self.slot.session.relocate(&self.slot, location);
            self.fetch = None;
        }
    }

    fn current(&self) -> Option<&Arc<Slot>> {
        Some(&self.slot)
    }
}

impl Session {
    /// Blocks for these results, which the worker fetches once for all its actors.
    ///
    /// If that takes long, the actor lends out a slot, since a result that was lost may need one.
    pub fn obtain(self: &Arc<Self>, actor: &Activity, tasks: impl Iterator<Item = TaskId>) -> Result<Vec<Payload>> {
        let mut gathering = Gathering::new(tasks.map(|task| RawFuture(self.want_task(task))), true);
        gathering.retrievals.iter_mut().for_each(|(retrieval, _)| retrieval.is_through_worker = true);
        self.flush();
        let mut wait = |deadline| block_on(None, deadline, |waker| gathering.poll(&Context::from_waker(waker)));
        let mut outcome = wait(Some(Instant::now() + LEND_AFTER));
        if let Ok(None) = outcome {
            actor.lend(true);
            outcome = wait(None);
            actor.lend(false);
        }
        outcome?.transpose()?;
        gathering.into_payloads()
    }
}

/// The way to many values, or just to the end of their tasks. It stops at the first error in their order.
pub struct Gathering {
    retrievals: Vec<(Retrieval, Option<Retrieved>)>,
    fetches: bool,
    /// Those before this index have settled, and their fetches are under way.
    settled: usize,
    retrieved: usize,
    /// When to look next for an error among those that are not yet in turn, if at all.
    next_search: Option<Instant>,
}

impl Gathering {
    /// Without `fetches` it leaves the values where they are, and gives none.
    pub fn new(futures: impl IntoIterator<Item = RawFuture>, fetches: bool) -> Self {
        let retrievals = futures.into_iter().map(|future| (Retrieval::new(future.0), None)).collect();
        Self { retrievals, fetches, settled: 0, retrieved: 0, next_search: None }
    }

    /// Stops at any error, without waiting for those before it. It is noticed when the wait next wakes.
    pub fn failing_early(self) -> Self {
        Self { next_search: Some(Instant::now()), ..self }
    }

    fn later_error(&mut self) -> Option<Error> {
        let began = self.next_search.and_then(|due| Some(Instant::now()).filter(|now| *now >= due))?;
        let error = self.retrievals[self.settled..].iter().find_map(|(retrieval, _)| retrieval.slot.error());
        self.next_search = Some(began + SEARCH_PAUSE_MAX.min(began.elapsed() * SEARCH_SPACING));
        error
    }

    /// Blocks until all are there.
    pub fn wait(mut self, deadline: Option<Instant>) -> Result<Self> {
        self.block(deadline)?.map(|()| self)
    }

    /// Like [`Self::wait`], for async code.
    pub async fn wait_async(mut self) -> Result<Self> {
        std::future::poll_fn(|context| self.poll(context)).await.map(|()| self)
    }

    /// The values that a wait has brought, unopened.
    pub fn into_payloads(self) -> Result<Vec<Payload>> {
        self.retrievals.into_iter().filter_map(|(_, value)| Some(value?.into_payload())).collect()
    }

    /// The same values, decoded.
    pub fn finish<T: Data>(self) -> Result<Vec<T>> {
        self.retrievals.into_iter().filter_map(|(retrieval, value)| Some(retrieval.finish(value?))).collect()
    }
}

impl Wait for Gathering {
    type Output = Result<()>;

    fn advance(&mut self, waker: &Waker) -> Result<Self::Output, Blocked> {
        while let Some((retrieval, value)) = self.retrievals.get_mut(self.settled) {
            match retrieval.slot.poll(waker, |outcome| outcome.as_ref().err().cloned()) {
                Ok(None) => {}
                Ok(Some(error)) => return Ok(Err(error)),
                Err(blocked) => return self.later_error().map(Err).ok_or(blocked),
            }
            match self.fetches.then(|| retrieval.advance(waker)) {
                Some(Ok(Err(error))) => return Ok(Err(error)),
                Some(Ok(Ok(retrieved))) => *value = Some(retrieved),
                Some(Err(_)) | None => {}
            }
            self.settled += 1;
        }
        while let Some((retrieval, value)) = self.retrievals.get_mut(self.retrieved).filter(|_| self.fetches) {
            if value.is_none() {
                match retrieval.advance(waker)? {
                    Ok(retrieved) => *value = Some(retrieved),
                    Err(error) => return Ok(Err(error)),
                }
            }
            self.retrieved += 1;
        }
        Ok(Ok(()))
    }

    fn current(&self) -> Option<&Arc<Slot>> {
        self.retrievals.get(self.settled).or(self.retrievals.last()).map(|(retrieval, _)| &retrieval.slot)
    }
}
