//! Futures in the order in which they finish.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;

use super::{Blocked, RawFuture, Slot, Wait};

/// Yields each future as it finishes or fails, with its position among those added.
#[derive(Default)]
pub struct Completions {
    pending: BTreeMap<usize, RawFuture>,
    added: usize,
    news: Arc<Mutex<News>>,
}

#[derive(Default)]
struct News {
    positions: VecDeque<usize>,
    listener: Option<Waker>,
}

struct CompletionWaker(usize, Arc<Mutex<News>>);

impl Wake for CompletionWaker {
    fn wake(self: Arc<Self>) {
        let mut news = self.1.lock();
        news.positions.push_back(self.0);
        let listener = news.listener.take();
        drop(news);
        if let Some(waker) = listener {
            waker.wake();
        }
    }
}

impl Completions {
    /// Adds a future, also in the midst of iterating, and returns its position.
    pub fn push(&mut self, future: RawFuture) -> usize {
        let position = self.added;
        self.added += 1;
        if self.watch(position, &future) {
            self.news.lock().positions.push_back(position);
        }
        self.pending.insert(position, future);
        position
    }

    /// The next item, for async code. As an iterator it blocks.
    pub fn poll_next(&mut self, context: &Context<'_>) -> Poll<Option<(usize, RawFuture)>> {
        self.poll(context)
    }

    /// Says whether the future is done, and otherwise asks for news of it.
    fn watch(&self, position: usize, future: &RawFuture) -> bool {
        future.0.poll(&Arc::new(CompletionWaker(position, Arc::clone(&self.news))).into(), |_| ()).is_ok()
    }
}

impl Wait for Completions {
    type Output = Option<(usize, RawFuture)>;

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
        announced.or(self.pending.values().next()).map(|future| &future.0)
    }
}

impl Iterator for Completions {
    type Item = (usize, RawFuture);

    fn next(&mut self) -> Option<Self::Item> {
        // If the wait itself fails, as in a cancelled task, waiting on the future handed out reports it.
        self.block(None).unwrap_or_else(|_| self.pending.pop_first())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.pending.len(), Some(self.pending.len()))
    }
}
