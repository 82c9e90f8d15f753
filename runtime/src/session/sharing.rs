//! Futures and handles that go through actors' calls, where the scheduler cannot count them.
//!
//! The sender keeps its own claim until the scheduler has heard the receiver's: a caller until the reply, and an actor
//! until the receipt. What a backup refers to must outlast every process, and so is pinned until its job ends.

use std::any::Any;
use std::mem;
use std::sync::Arc;

use callsheet_protocol::Result;
use callsheet_protocol::buffer::{Holds, Keeper};
use callsheet_protocol::ids::Ref;
use callsheet_protocol::messages::{References, ToScheduler};
use callsheet_transport::fork;
use callsheet_transport::net::pool;

use super::Session;
use crate::values::Held;

struct Claims(Vec<Held>);

impl Keeper for Claims {
    fn references(&self) -> Vec<Ref> {
        self.0.iter().map(|held| held.reference).collect()
    }
}

impl Drop for Claims {
    /// A payload may be dropped under any lock, and a release takes the session's.
    fn drop(&mut self) {
        if !self.0.is_empty() && !fork::is_child() {
            let claims = mem::take(&mut self.0);
            pool::spawn(move || drop(claims));
        }
    }
}

/// Copies of the claims, for a payload that is sent on without being decoded.
pub(crate) fn claims_of(holds: &Holds) -> Vec<Held> {
    let claims = holds.keeper().and_then(|keeper| (keeper as &dyn Any).downcast_ref::<Claims>());
    claims.map_or_else(Vec::new, |claims| claims.0.clone())
}

impl Session {
    /// For what this process is about to send.
    pub(crate) fn share(self: &Arc<Self>, holds: Vec<Held>) -> Result<Holds> {
        if holds.is_empty() {
            return Ok(Holds::default());
        }
        holds.iter().try_for_each(|held| self.check_owns(held))?;
        let state = self.state.lock();
        let fresh: Vec<_> = holds.iter().map(|held| held.reference).filter(|it| !state.shared.contains(it)).collect();
        drop(state);
        if !fresh.is_empty() {
            fresh.iter().for_each(|&reference| self.control.enqueue(&ToScheduler::Share(reference)));
            // The receiver talks to the scheduler on another link, and must not get there first.
            self.barrier()?;
            self.state.lock().shared.extend(fresh);
        }
        Ok(Holds::new(Claims(holds)))
    }

    /// For what has just arrived. [`Self::confirm_claims`] must come before the sender is told so.
    pub fn claim(self: &Arc<Self>, references: &[Ref]) -> Holds {
        let claim = |&reference| match reference {
            Ref::Task(task) => Held { reference, session: Arc::clone(self), _guard: self.want_task(task) },
            Ref::Actor(actor) => self.attach(actor).held(),
        };
        Holds::new(Claims(references.iter().map(claim).collect()))
    }

    /// Like [`Self::claim`], for a call that may be replayed from a backup.
    pub fn pin_arguments(&self, References { job, inside, containers, .. }: &References) -> Holds {
        let mut state = self.state.lock();
        inside.iter().for_each(|&reference| self.control.send_lazily(&ToScheduler::Pin(*job, reference)));
        containers.iter().for_each(|&task| self.control.send_lazily(&ToScheduler::PinContents(*job, task)));
        state.claims_made += 1;
        Holds::new(Claims(Vec::new()))
    }

    /// Returns once the scheduler has heard of all that this process refers to.
    pub fn confirm_claims(self: &Arc<Self>) -> Result<()> {
        let state = self.state.lock();
        let (made, confirmed) = (state.claims_made, state.claims_confirmed);
        drop(state);
        if confirmed < made {
            self.barrier()?;
            let mut state = self.state.lock();
            state.claims_confirmed = state.claims_confirmed.max(made);
        }
        Ok(())
    }

    /// Keeps them until the running job ends.
    pub fn pin(self: &Arc<Self>, references: impl IntoIterator<Item = Ref>) -> Result<()> {
        let mut fresh: Vec<_> = references.into_iter().map(|reference| (self.current_job(), reference)).collect();
        if !fresh.is_empty() {
            let state = self.state.lock();
            fresh.retain(|pin| !state.pinned.contains(pin));
        }
        if !fresh.is_empty() {
            fresh.iter().for_each(|&(job, reference)| self.control.enqueue(&ToScheduler::Pin(job, reference)));
            self.barrier()?;
            self.state.lock().pinned.extend(fresh);
        }
        Ok(())
    }
}
