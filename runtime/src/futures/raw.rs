//! A future without a type.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use callsheet_protocol::buffer::Payload;
use callsheet_protocol::ids::TaskId;
use callsheet_protocol::messages::{Location, ToScheduler};
use callsheet_protocol::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::{Retrieval, Slot, Source, Wait};
use crate::values::{Data, Held, decoding_session, hold};

/// The result of a task, the reply to a call or a query, or scattered data. A task is wanted while a clone lives.
#[derive(Clone)]
pub struct RawFuture(pub(crate) Arc<Slot>);

impl RawFuture {
    /// Its task. A reply has none until it is [held](Self::hold).
    pub fn id(&self) -> Option<TaskId> {
        self.0.task()
    }

    /// Whether the value or an error is there.
    pub fn is_done(&self) -> bool {
        self.0.is_settled()
    }

    /// Whether the value is in this process already.
    pub fn is_inline(&self) -> bool {
        self.0.poll(Waker::noop(), |outcome| matches!(outcome, Ok(Location::Inline(_)))).unwrap_or(false)
    }

    /// Fails a task and its dependents, unless it has finished. It does nothing to a reply.
    ///
    /// With a `grace`, a task that is running in an executor has that long to end by itself.
    pub fn cancel(&self, grace: Option<Duration>) {
        match self.0.source {
            Source::Task(task) => self.0.session.send(&ToScheduler::Cancel(task, grace)),
            Source::Promise(_) => self.0.abandon(&Error::new(ErrorKind::Cancelled, "it was cancelled")),
            Source::Call(_) | Source::Local => {}
        }
    }

    /// Lets a task run to its end although nobody waits for it.
    pub fn detach(self) {
        if let Source::Task(task) = self.0.source {
            self.0.session.detach(task);
        }
    }

    /// Blocks for the value, and decodes it. The last clone of a reply gives up its memory, which spares a copy.
    pub fn take<T: Data>(self, deadline: Option<Instant>) -> Result<T> {
        let mut retrieval = Retrieval::new(self.0);
        let retrieved = retrieval.block(deadline)??;
        retrieval.finish(retrieved)
    }

    /// Like [`Self::take`], for async code.
    pub fn take_async<T: Data>(self) -> Awaiting<T> {
        Awaiting { retrieval: Some(Retrieval::new(self.0)), value: PhantomData }
    }

    /// Its id, which a reply gets by this, and what a value that contains it must carry.
    pub fn hold(&self) -> Result<(TaskId, Held)> {
        self.0.as_task()
    }

    /// Blocks for the value. The future must outlive the decoding, for the sake of futures inside the value.
    pub fn payload(&self, deadline: Option<Instant>) -> Result<Payload> {
        Retrieval::new(Arc::clone(&self.0)).block(deadline)??.into_payload()
    }

    /// Like [`Self::payload`], for async code.
    pub async fn payload_async(&self) -> Result<Payload> {
        let mut retrieval = Retrieval::new(Arc::clone(&self.0));
        std::future::poll_fn(|context| retrieval.poll(context)).await?.into_payload()
    }

    /// Whether it has succeeded or failed; or else `None`, and `waker` is woken when there may be news.
    ///
    /// Wakers run on the threads that read sockets, and must not block.
    pub fn poll_outcome(&self, waker: &Waker) -> Option<Result<()>> {
        self.0.poll(waker, |outcome| outcome.as_ref().map(drop).map_err(Clone::clone)).ok()
    }
}

impl Serialize for RawFuture {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (task, held) = self.0.as_task().map_err(serde::ser::Error::custom)?;
        hold(held);
        task.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for RawFuture {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let task = TaskId::deserialize(deserializer)?;
        Ok(Self(decoding_session()?.want_task(task)))
    }
}

/// What awaiting a `Remote` polls. It works on any executor.
pub struct Awaiting<T> {
    retrieval: Option<Retrieval>,
    value: PhantomData<fn() -> T>,
}

impl<T: Data> Future for Awaiting<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let spent = || Error::new(ErrorKind::Invalid, "a future was polled after it gave its value");
        let retrieved = ready!(self.retrieval.as_mut().ok_or_else(spent)?.poll(context));
        Poll::Ready(self.retrieval.take().ok_or_else(spent)?.finish(retrieved?))
    }
}
