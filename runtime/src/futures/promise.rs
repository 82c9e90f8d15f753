//! A future that this process settles itself.

use std::sync::Arc;

use callsheet_protocol::Result;
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::messages::Location;

use super::{RawFuture, Slot, Source};
use crate::Scope;

/// Gives what a wait that times out is to say.
pub type Explainer = Arc<dyn Fn() -> String + Send + Sync>;

/// The other end of such a future.
pub struct Promise(Arc<Slot>);

impl Promise {
    /// A task that waits for the future lends out its slot.
    pub fn new(scope: &Scope, explainer: Explainer) -> (Self, RawFuture) {
        let slot = Slot::new(&scope.session, Source::Promise(Box::new(explainer)));
        (Self(Arc::clone(&slot)), RawFuture(slot))
    }

    /// Whether its future has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_settled()
    }

    /// Whether its future is left, or has ever been given to a task.
    pub fn is_wanted(&self) -> bool {
        Arc::strong_count(&self.0) > 1 || self.0.task().is_some()
    }

    /// It does nothing to a future that has been cancelled.
    pub fn settle(self, outcome: Result<Payload>) {
        if !self.is_cancelled() {
            self.0.settle(outcome.map(Location::Inline));
        }
    }
}
