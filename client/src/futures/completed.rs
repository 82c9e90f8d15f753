//! Futures in the order in which they finish.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use futures_util::Stream;
use parking_lot::Mutex;

use super::{Blocked, Remote, Slot, Wait};

/// Yields each future as it finishes or fails, with its position among those added.
///
/// It is an iterator that blocks; [`Self::into_stream`] makes it a stream.
pub struct AsCompleted<T> {
    pending: BTreeMap<usize, Remote<T>>,
    added: usize,
    news: Arc<Mutex<News>>,
}

#[derive(Default)]
struct News {
    positions: VecDeque<usize>,
    listener: Option<Waker>,
}

struct Herald(usize, Arc<Mutex<News>>);

impl Wake for Herald {
    fn wake(self: Arc<Self>) {
        let mut news = self.1.lock();
        news.positions.push_back(self.0);
        let listener = news.listener.take();
        drop(news);
        listener.into_iter().for_each(Waker::wake);
    }
}

impl<T> AsCompleted<T> {
    pub(crate) fn new() -> Self {
        Self { pending: BTreeMap::new(), added: 0, news: Arc::default() }
    }

    /// Adds a future, also in the midst of iterating, and returns its position.
    pub fn push(&mut self, future: Remote<T>) -> usize {
        let position = self.added;
        self.added += 1;
        if self.watch(position, &future) {
            self.news.lock().positions.push_back(position);
        }
        self.pending.insert(position, future);
        position
    }

    /// The same items, for async code.
    pub fn into_stream(mut self) -> impl Stream<Item = (usize, Remote<T>)> + Unpin {
        futures_util::stream::poll_fn(move |context: &mut Context<'_>| self.poll(context))
    }

    /// Says whether the future is done, and otherwise asks for news of it.
    fn watch(&self, position: usize, future: &Remote<T>) -> bool {
        future.slot.poll(&Arc::new(Herald(position, Arc::clone(&self.news))).into(), |_| ()).is_ok()
    }
}

impl<T> Wait for AsCompleted<T> {
    type Output = Option<(usize, Remote<T>)>;

    fn advance(&mut self, waker: &Waker) -> Result<Self::Output, Blocked> {
        while !self.pending.is_empty() {
            let mut news = self.news.lock();
            let Some(position) = news.positions.pop_front() else {
                news.listener = Some(waker.clone());
                return Err(Blocked { on: None, lends: true });
            };
            drop(news);
            // The news may only be that a call was parked.
            if self.pending.get(&position).is_some_and(|future| future.is_done() || self.watch(position, future)) {
                return Ok(self.pending.remove_entry(&position));
            }
        }
        Ok(None)
    }

    fn current(&self) -> Option<&Arc<Slot>> {
        let announced = self.news.lock().positions.front().and_then(|position| self.pending.get(position));
        announced.or(self.pending.values().next()).map(|future| &future.slot)
    }
}

impl<T> Iterator for AsCompleted<T> {
    type Item = (usize, Remote<T>);

    fn next(&mut self) -> Option<Self::Item> {
        // If the wait itself fails, as in a cancelled task, waiting on the future handed out reports it.
        self.block(None).unwrap_or_else(|_| self.pending.pop_first())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.pending.len(), Some(self.pending.len()))
    }
}
