//! Tasks whose results are read while they run.

use std::marker::PhantomData;
use std::task::Poll;
use std::time::{Duration, Instant};

use callsheet_protocol::{Error, ErrorKind, Result};
use callsheet_runtime::{Data, Encoded, Gathering, RawStream, RawYielder};
use futures_util::Stream;
use serde::{Deserialize, Serialize};

use crate::Remote;

/// What a task returns that yields items of type `T`. It is started with [`Client::stream`](crate::Client::stream).
///
/// If its worker dies it runs again, and each item still arrives once. It must then yield the same items.
///
/// ```standalone_crate
/// # use callsheet::prelude::*;
/// use callsheet::Generator;
///
/// #[callsheet::task]
/// fn squares(count: u64) -> callsheet::Result<Generator<u64>> {
///     Generator::run(|out| (0..count).try_for_each(|x| out.send(x * x)))
/// }
///
/// # #[callsheet::main]
/// # fn main() -> callsheet::Result<()> {
/// # let client = Client::local()?;
/// let mut total = 0;
/// for square in client.stream(squares, 100) {
///     total += square?.wait()?;
/// }
/// assert_eq!(total, 328_350);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Generator<T>(PhantomData<fn() -> T>);

impl<T: Data> Generator<T> {
    /// Runs the body of a generator, which must be the running task's only one.
    pub fn run<E: From<Error>>(body: impl FnOnce(&mut Yielder<T>) -> Result<(), E>) -> Result<Self, E> {
        let mut yielder = Yielder(RawYielder::current()?, PhantomData);
        body(&mut yielder)?;
        yielder.0.finish()?;
        Ok(Self(PhantomData))
    }
}

/// What a [`Generator`] yields through.
pub struct Yielder<T>(RawYielder, PhantomData<*const T>);

impl<T: Data> Yielder<T> {
    /// Yields an item. While the reader is [too far behind](crate::Client::with_prefetch) it waits, and lends out the
    /// task's slot. It fails once the reader has gone.
    pub fn send(&mut self, item: T) -> Result<()> {
        self.0.send(&Encoded::from_owned(item)?)
    }
}

/// A generator's items in order, each as a future that is done. If the generator fails, its error comes last.
///
/// It is an iterator that blocks; [`Self::into_stream`] makes it a stream. Dropping it stops the generator.
pub struct RemoteStream<T>(pub(crate) RawStream, pub(crate) PhantomData<fn() -> T>);

impl<T> RemoteStream<T> {
    /// Like `next`, but gives [`ErrorKind::TimedOut`] after this long, and the stream then goes on. A generator that has
    /// itself timed out gives [`ErrorKind::Failed`] here.
    pub fn next_timeout(&mut self, timeout: Duration) -> Option<Result<Remote<T>>> {
        match self.wait(Instant::now().checked_add(timeout)) {
            Err(error) => Some(Err(error)),
            Ok(()) => Some(self.take_done()?.map_err(|error| match error.kind() {
                ErrorKind::TimedOut => Error::new(ErrorKind::Failed, error.message()),
                _ => error,
            })),
        }
    }

    /// It fails only if the wait itself does, which ends the stream unless that has timed out.
    fn wait(&mut self, deadline: Option<Instant>) -> Result<()> {
        let upcoming = self.0.upcoming().cloned();
        match Gathering::new(upcoming.clone(), false).wait(deadline) {
            Err(error) if upcoming.is_some_and(|item| !item.is_done()) => {
                if error.kind() != ErrorKind::TimedOut {
                    self.0.close();
                }
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// The same items, for async code.
    pub fn into_stream(mut self) -> impl Stream<Item = Result<Remote<T>>> + Unpin {
        futures_util::stream::poll_fn(move |context| {
            let wait = Gathering::new(self.0.upcoming().cloned(), false).wait_async();
            match std::pin::pin!(wait).poll(context) {
                Poll::Ready(_) => Poll::Ready(self.take_done()),
                Poll::Pending => Poll::Pending,
            }
        })
    }

    fn take_done(&mut self) -> Option<Result<Remote<T>>> {
        Some(self.0.take()?.map(Remote::from))
    }
}

impl<T> Iterator for RemoteStream<T> {
    type Item = Result<Remote<T>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.wait(None).map_or_else(|error| Some(Err(error)), |()| self.take_done())
    }
}
