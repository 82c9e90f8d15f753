//! The future that users hold.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use callsheet_protocol::ids::TaskId;
use callsheet_protocol::messages::ToScheduler;
use callsheet_protocol::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::{Retrieval, Slot, Source, Wait};
use crate::code::Atom;
use crate::values::{Data, decoding_session, hold};

/// A future for a value on the cluster: the result of a task, the reply to an actor call, or scattered data.
///
/// [Wait](Self::wait) for it, `.await` it, or pass it to a task in place of the value. It can also travel inside
/// arguments and results. A task is cancelled, and its result freed, once no future, task or stored value refers to
/// it; an actor call is made even if its future is dropped.
///
/// ```standalone_crate
/// # use callsheet::prelude::*;
/// #[callsheet::task]
/// fn square(x: u64) -> u64 {
///     x * x
/// }
///
/// # #[callsheet::main]
/// # fn main() -> callsheet::Result<()> {
/// # let client = Client::local()?;
/// let nine = client.submit(square, 3);
/// let fourth_power = client.submit(square, &nine); // starts when `nine` is done
/// assert_eq!(fourth_power.wait()?, 81);
/// assert_eq!(nine.wait()?, 9);
/// # Ok(())
/// # }
/// ```
pub struct Remote<T> {
    pub(crate) slot: Arc<Slot>,
    value: PhantomData<fn() -> T>,
}

impl<T> Remote<T> {
    pub(crate) fn new(slot: Arc<Slot>) -> Self {
        Self { slot, value: PhantomData }
    }

    pub(crate) fn atom(&self) -> Atom {
        Atom::Future(Arc::clone(&self.slot))
    }

    /// The id that `callsheet explain` takes. An actor call has none, unless a task depends on it.
    pub fn id(&self) -> Option<TaskId> {
        self.slot.task()
    }

    /// Whether the value or an error is there.
    pub fn is_done(&self) -> bool {
        self.slot.is_settled()
    }

    /// Fails the task and its dependents with [`ErrorKind::Cancelled`], unless it has finished.
    ///
    /// A running task goes on until it waits or checks [`is_cancelled`](crate::is_cancelled). An actor call that has
    /// been made cannot be taken back, so this does nothing to one.
    pub fn cancel(&self) {
        if let Source::Task(task) = self.slot.source {
            self.slot.session.send(&ToScheduler::Cancel(task));
        }
    }

    /// Lets the task run to its end although nobody waits for it, even after this client has gone.
    pub fn detach(self) {
        if let Source::Task(task) = self.slot.source {
            self.slot.session.detach(task);
        }
    }
}

impl<T: Data> Remote<T> {
    /// Blocks until the value is there, and returns a copy of it.
    pub fn wait(&self) -> Result<T> {
        self.clone().retrieve(None)
    }

    /// Like [`Self::wait`], but gives up with [`ErrorKind::TimedOut`]. The work goes on.
    ///
    /// After a wait of over half a second, the error [says what the task is waiting for](crate::Client::explain).
    /// Asking the scheduler for that takes up to 200 ms more.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<T> {
        self.clone().retrieve(Instant::now().checked_add(timeout))
    }

    /// Like [`Self::wait`], but gives up the future, which spares the copy of a large reply from an actor.
    pub fn take(self) -> Result<T> {
        self.retrieve(None)
    }

    fn retrieve(self, deadline: Option<Instant>) -> Result<T> {
        let mut retrieval = Retrieval::new(self.slot);
        let retrieved = retrieval.block(deadline)??;
        retrieval.finish(retrieved)
    }
}

impl<T> Clone for Remote<T> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.slot))
    }
}

impl<T> fmt::Debug for Remote<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.is_done() { "done" } else { "pending" };
        match self.id() {
            Some(task) => write!(f, "Remote({task}, {state})"),
            None => write!(f, "Remote({state})"),
        }
    }
}

impl<T> AsRef<Self> for Remote<T> {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl<T> Serialize for Remote<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (task, held) = self.slot.as_task().map_err(serde::ser::Error::custom)?;
        hold(held);
        task.serialize(serializer)
    }
}

impl<'de, T> Deserialize<'de> for Remote<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let task = TaskId::deserialize(deserializer)?;
        Ok(Self::new(decoding_session()?.want_task(task)))
    }
}

/// What awaiting a [`Remote`] polls. It works on any executor.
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

impl<T: Data> IntoFuture for Remote<T> {
    type Output = Result<T>;
    type IntoFuture = Awaiting<T>;

    fn into_future(self) -> Awaiting<T> {
        Awaiting { retrieval: Some(Retrieval::new(self.slot)), value: PhantomData }
    }
}

impl<T: Data> IntoFuture for &Remote<T> {
    type Output = Result<T>;
    type IntoFuture = Awaiting<T>;

    fn into_future(self) -> Awaiting<T> {
        self.clone().into_future()
    }
}
