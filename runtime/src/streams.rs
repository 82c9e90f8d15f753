//! The two ends of a stream: a generator that yields items, and the reader that asks for them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use callsheet_protocol::buffer::{Buffer, Payload};
use callsheet_protocol::ids::Run;
use callsheet_protocol::messages::{Location, Mark, Offer, Part, Product, Query, TaskOptions};
use callsheet_protocol::{Error, ErrorKind, Result};

use crate::{Activity, Encoded, RawFuture, Scope};

/// How many items a generator makes ahead of its reader, unless the reader says otherwise.
pub const DEFAULT_PREFETCH: u32 = 16;
/// Each is a task, which is submitted at once.
pub const PREFETCH_MAX: u32 = 100_000;

/// What the running task yields through.
pub struct RawYielder {
    activity: Arc<Activity>,
    run: Run,
    mark: Mark,
}

impl RawYielder {
    /// That of the task which this thread is running.
    pub fn current() -> Result<Self> {
        let running = Activity::current().and_then(|activity| Some((activity.run?, activity)));
        let (run, activity) =
            running.ok_or_else(|| Error::new(ErrorKind::Invalid, "only a task can be a generator"))?;
        Ok(Self { activity, run, mark: Mark::default() })
    }

    /// Blocks until the reader has asked for a later item.
    pub fn send(&mut self, item: &Encoded) -> Result<()> {
        let (payload, session) = (&item.payload, &self.activity.session);
        let too_many = || Error::new(ErrorKind::Invalid, format!("a generator yields at most {} items", u32::MAX));
        // Futures have new ids in each attempt.
        self.mark = self.mark.after(item.holds.is_empty().then_some(payload)).ok_or_else(too_many)?;
        item.holds.iter().try_for_each(|held| session.check_owns(held))?;
        let holds: Vec<_> = item.holds.iter().map(|held| held.reference).collect();
        if !holds.is_empty() {
            session.hand_over(&holds)?;
        }
        // Whoever has an item sees the updates that came before it.
        self.activity.unconfirmed_calls().wait()?;
        let product = Product::of(payload, holds);
        let mut stored_as = None;
        while let Some(name) = self.offer(Some(product.clone()), stored_as)? {
            session.embedding().expect("tasks run on workers").store_item(name, item.clone());
            stored_as = Some(name);
        }
        Ok(())
    }

    /// Says that there are no more.
    pub fn finish(&mut self) -> Result<()> {
        self.mark.is_end = true;
        self.offer(None, None).map(drop)
    }

    fn offer(&self, item: Option<Product>, stored_as: Option<Run>) -> Result<Option<Run>> {
        let offer = Offer { run: self.run, mark: self.mark, item, stored_as };
        self.activity.session.query(Query::Yield(Box::new(offer))).take(None)
    }
}

/// The reader's end. Dropping it stops the generator, unless an item that has been taken is needed again.
pub struct RawStream {
    scope: Scope,
    /// Until the end.
    generator: Option<RawFuture>,
    /// The items that have been asked for, and not yet taken.
    pending: VecDeque<RawFuture>,
    asked: u32,
}

impl RawStream {
    /// Asks for the first `prefetch` items of a task that has been submitted as a generator, with `scope`'s options.
    pub fn new(scope: &Scope, generator: RawFuture, prefetch: u32) -> Self {
        let scope = scope.with_options(|own| *own = TaskOptions { replicas: own.replicas, ..TaskOptions::default() });
        let mut stream = Self { scope, generator: Some(generator), pending: VecDeque::new(), asked: 0 };
        (0..prefetch.clamp(1, PREFETCH_MAX)).for_each(|_| stream.ask());
        stream
    }

    fn ask(&mut self) {
        let Some(generator) = &self.generator else { return };
        let item = generator.hold().and_then(|(task, _held)| {
            let part = Part { index: self.asked, count: 1 };
            self.scope.session.stand_in(self.scope.job(), &self.scope.options, vec![task], vec![part])
        });
        self.pending.push_back(self.scope.settled_if_failed(item));
        self.asked = self.asked.saturating_add(1);
    }

    /// What must be done before [`Self::take`] gives anything. `None` once the stream has ended.
    pub fn upcoming(&self) -> Option<&RawFuture> {
        self.pending.front()
    }

    /// The next item, or the error that ends the stream. `None` at the end, or if the upcoming one is not done.
    pub fn take(&mut self) -> Option<Result<RawFuture>> {
        let is_end = |location: &Location| *location == Location::Inline(Payload::message_pack(Buffer::default()));
        let outcome = |outcome: &Result<Location>| outcome.as_ref().map(is_end).map_err(Clone::clone);
        match self.upcoming()?.0.poll(Waker::noop(), outcome).ok()? {
            Ok(false) => {
                let item = self.pending.pop_front();
                // One that is done has been asked for more than it has.
                if self.pending.is_empty() || !self.generator.as_ref().is_some_and(RawFuture::is_done) {
                    self.ask();
                }
                item.map(Ok)
            }
            ending => {
                self.close();
                ending.err().map(Err)
            }
        }
    }

    /// Ends it early.
    pub fn close(&mut self) {
        self.pending.clear();
        self.generator = None;
    }
}
