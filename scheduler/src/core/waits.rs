//! What running tasks and actors are waiting for.
//!
//! Only waits that have lasted a second are reported, so there are few, and what they say is rarely out of date.

use std::collections::BTreeMap;

use callsheet_protocol::ids::{PeerId, Ref};
use callsheet_protocol::messages::ToClient;

use super::Core;

#[derive(Default)]
pub struct Waits {
    by_waiter: BTreeMap<Ref, Wait>,
    by_token: BTreeMap<(PeerId, u64), Ref>,
}

#[derive(Clone, Copy)]
struct Wait {
    on: Ref,
    peer: PeerId,
    token: u64,
}

impl Waits {
    pub fn target_of(&self, waiter: Ref) -> Option<Ref> {
        self.by_waiter.get(&waiter).map(|wait| wait.on)
    }

    pub fn end(&mut self, peer: PeerId, token: u64) {
        if let Some(waiter) = self.by_token.remove(&(peer, token))
            && self.by_waiter.get(&waiter).is_some_and(|wait| (wait.peer, wait.token) == (peer, token))
        {
            self.by_waiter.remove(&waiter);
        }
    }

    pub fn forget_peer(&mut self, peer: PeerId) {
        let tokens: Vec<_> = self.by_token.range((peer, 0)..=(peer, u64::MAX)).map(|((_, token), _)| *token).collect();
        tokens.into_iter().for_each(|token| self.end(peer, token));
    }

    /// Whether following the reported waits of actors from `start` ends at a task.
    fn leads_to_task(&self, start: Ref) -> bool {
        let chain = std::iter::successors(Some(start), |&waiter| self.target_of(waiter));
        chain.take(self.by_waiter.len() + 1).any(|link| matches!(link, Ref::Task(_)))
    }
}

impl Core {
    pub fn begin_wait(&mut self, peer: PeerId, token: u64, waiter: Ref, on: Ref) {
        self.graph.waits.by_token.insert((peer, token), waiter);
        self.graph.waits.by_waiter.insert(waiter, Wait { on, peer, token });
        // A call does not lend its caller's slot, but the actor may be waiting for a task that needs that slot.
        let affected = match waiter {
            Ref::Task(_) => self.graph.waits.by_waiter.range(waiter..=waiter),
            Ref::Actor(_) => self.graph.waits.by_waiter.range(..),
        };
        for (waiter, wait) in affected {
            if matches!((waiter, wait.on), (Ref::Task(_), Ref::Actor(_))) && self.graph.waits.leads_to_task(wait.on) {
                self.out.client(wait.peer, ToClient::Lend { token: wait.token });
            }
        }
    }

    pub fn end_wait(&mut self, peer: PeerId, token: u64) {
        self.graph.waits.end(peer, token);
    }
}
