//! Finds the call in a log that kills every host which replays it, so that the actor can go on without it.
//!
//! Calls run in order, so nothing from a call that has never returned onwards can have been acknowledged.
//! The fatal one is found by replay, so a call that is sent again runs only once it is in the log. After two deaths in
//! one call whose reply nobody is known to have, that call fails in place of running.

use std::sync::Arc;

use callsheet_protocol::Result;
use callsheet_protocol::messages::{Durability, Origin, StartActor, ToScheduler};

use super::{Hosted, Request};

impl Hosted {
    /// Fails a replayed call that is known to be fatal, and returns any other. On a retry the scheduler first hears
    /// which it is.
    pub(super) fn screen(self: &Arc<Self>, start: &StartActor, mut request: Request) -> Result<Option<Request>> {
        let call = request.id();
        if let Some((_, error)) = start.fatal_calls.iter().find(|(fatal, _)| *fatal == call) {
            request.refuse(error);
            return Ok(None);
        }
        if start.is_retry && start.spec.options.durability == Durability::Logged {
            // Leaving out a call that was answered would lose an update. Another cluster's callers that have left
            // probably had their answers, and it is this build that cannot run their calls.
            let was_answered = self.change(|inner| inner.mailbox.was_answered(call));
            let call = (!was_answered.unwrap_or(start.origin == Origin::Saved)).then_some(call);
            self.tell_scheduler(&ToScheduler::Replaying { actor: self.id, epoch: self.epoch, call });
            self.node.session.barrier()?;
        }
        Ok(Some(request))
    }
}
