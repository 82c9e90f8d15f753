//! The future that users hold.

use std::fmt;
use std::marker::PhantomData;
use std::time::{Duration, Instant};

use callsheet_protocol::Result;
use callsheet_protocol::ids::TaskId;
use callsheet_runtime::{Awaiting, Completions, Data, Expression, RawFuture};
use futures_util::Stream;
use serde::{Deserialize, Serialize};

#[cfg(doc)]
use crate::ErrorKind;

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
    pub(crate) raw: RawFuture,
    value: PhantomData<fn() -> T>,
}

impl<T> From<RawFuture> for Remote<T> {
    fn from(raw: RawFuture) -> Self {
        Self { raw, value: PhantomData }
    }
}

impl<T> Remote<T> {
    pub(crate) fn expression(&self) -> Expression {
        self.raw.clone().into()
    }

    /// The id that `callsheet explain` takes. An actor call has none, unless a task depends on it.
    pub fn id(&self) -> Option<TaskId> {
        self.raw.id()
    }

    /// Whether the value or an error is there.
    pub fn is_done(&self) -> bool {
        self.raw.is_done()
    }

    /// Fails the task and its dependents with [`ErrorKind::Cancelled`], unless it has finished.
    ///
    /// A running task goes on until it waits or checks [`is_cancelled`](crate::is_cancelled). An actor call that has
    /// been made cannot be taken back, so this does nothing to one.
    pub fn cancel(&self) {
        self.raw.cancel(None);
    }

    /// Like [`Self::cancel`], but an [isolated](crate::Client::with_isolation) task is killed only after this long,
    /// and not after half a second.
    pub fn cancel_with_grace(&self, grace: Duration) {
        self.raw.cancel(Some(grace));
    }

    /// Lets the task run to its end although nobody waits for it, even after this client has gone.
    pub fn detach(self) {
        self.raw.detach();
    }
}

impl<T: Data> Remote<T> {
    /// Blocks until the value is there, and returns a copy of it.
    pub fn wait(&self) -> Result<T> {
        self.raw.clone().take(None)
    }

    /// Like [`Self::wait`], but gives up with [`ErrorKind::TimedOut`]. The work goes on.
    ///
    /// After a wait of over half a second, the error [says what the task is waiting for](crate::Client::explain).
    /// Asking the scheduler for that takes up to 200 ms more.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<T> {
        self.raw.clone().take(Instant::now().checked_add(timeout))
    }

    /// Like [`Self::wait`], but gives up the future, which spares the copy of a large reply from an actor.
    pub fn take(self) -> Result<T> {
        self.raw.take(None)
    }
}

impl<T> Clone for Remote<T> {
    fn clone(&self) -> Self {
        self.raw.clone().into()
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
        self.raw.serialize(serializer)
    }
}

impl<'de, T> Deserialize<'de> for Remote<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        RawFuture::deserialize(deserializer).map(Self::from)
    }
}

impl<T: Data> IntoFuture for Remote<T> {
    type Output = Result<T>;
    type IntoFuture = Awaiting<T>;

    fn into_future(self) -> Awaiting<T> {
        self.raw.take_async()
    }
}

impl<T: Data> IntoFuture for &Remote<T> {
    type Output = Result<T>;
    type IntoFuture = Awaiting<T>;

    fn into_future(self) -> Awaiting<T> {
        self.clone().into_future()
    }
}

/// Yields each future as it finishes or fails, with its position among those added.
///
/// It is an iterator that blocks; [`Self::into_stream`] makes it a stream.
pub struct AsCompleted<T>(Completions, PhantomData<fn() -> T>);

impl<T> AsCompleted<T> {
    pub(crate) fn new() -> Self {
        Self(Completions::default(), PhantomData)
    }

    /// Adds a future, also in the midst of iterating, and returns its position.
    pub fn push(&mut self, future: Remote<T>) -> usize {
        self.0.push(future.raw)
    }

    /// The same items, for async code.
    pub fn into_stream(mut self) -> impl Stream<Item = (usize, Remote<T>)> + Unpin {
        futures_util::stream::poll_fn(move |context| self.0.poll_next(context).map(typed))
    }
}

fn typed<T>(item: Option<(usize, RawFuture)>) -> Option<(usize, Remote<T>)> {
    item.map(|(position, future)| (position, future.into()))
}

impl<T> Iterator for AsCompleted<T> {
    type Item = (usize, Remote<T>);

    fn next(&mut self) -> Option<Self::Item> {
        typed(self.0.next())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}
