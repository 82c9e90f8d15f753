//! A request that the shards may not have answered yet.

use std::fmt;
use std::pin::Pin;
use std::time::{Duration, Instant};

use callsheet::{Remote, Result};

/// The future of a `get_async` or an `add_async`. [Wait](Self::wait) for it or `.await` it.
///
/// The request has been sent, and is carried out even if this is dropped.
pub struct Pending<T> {
    reads: Vec<Remote<Vec<f32>>>,
    writes: Vec<Remote<()>>,
    assemble: Box<dyn FnOnce(Vec<Vec<f32>>) -> T + Send + Sync>,
}

impl Pending<()> {
    pub(super) fn writing(writes: Vec<Remote<()>>) -> Self {
        Self { reads: Vec::new(), writes, assemble: Box::new(drop) }
    }
}

impl<T> Pending<T> {
    pub(super) fn reading(
        reads: Vec<Remote<Vec<f32>>>,
        assemble: impl FnOnce(Vec<Vec<f32>>) -> T + Send + Sync + 'static,
    ) -> Self {
        Self { reads, writes: Vec::new(), assemble: Box::new(assemble) }
    }

    /// The same request, whose answer is passed through `change`.
    pub fn map<U>(self, change: impl FnOnce(T) -> U + Send + Sync + 'static) -> Pending<U>
    where
        T: 'static,
    {
        let Self { reads, writes, assemble } = self;
        Pending { reads, writes, assemble: Box::new(|replies| change(assemble(replies))) }
    }

    /// Whether every shard involved has answered.
    pub fn is_done(&self) -> bool {
        self.reads.iter().all(Remote::is_done) && self.writes.iter().all(Remote::is_done)
    }

    /// Blocks until every shard involved has answered.
    pub fn wait(self) -> Result<T> {
        self.writes.into_iter().try_for_each(Remote::take)?;
        self.reads.into_iter().map(Remote::take).collect::<Result<_>>().map(self.assemble)
    }
}

impl<T: 'static> IntoFuture for Pending<T> {
    type Output = Result<T>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let Self { reads, writes, assemble } = self;
            for write in writes {
                write.await?;
            }
            let mut replies = Vec::with_capacity(reads.len());
            for read in reads {
                replies.push(read.await?);
            }
            Ok(assemble(replies))
        })
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_done() { "Pending(done)" } else { "Pending" })
    }
}

/// Blocks until [`Pending::wait`] no longer would, or gives up with [`TimedOut`](callsheet::ErrorKind::TimedOut).
pub fn settle_within<T>(pending: &Pending<T>, timeout: Duration) -> Result<()> {
    let began = Instant::now();
    let left = || timeout.saturating_sub(began.elapsed());
    pending.writes.iter().try_for_each(|write| write.wait_timeout(left()))?;
    pending.reads.iter().filter(|read| !read.is_done()).try_for_each(|read| read.wait_timeout(left()).map(drop))
}
