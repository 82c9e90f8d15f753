//! Finds tasks and actors that wait for each other in a circle.
//!
//! Only waits that have lasted a second are reported, so there are few, and what they say is rarely out of date.

use std::collections::{BTreeMap, VecDeque};

use callsheet_protocol::ids::{PeerId, Ref};
use callsheet_protocol::messages::ToClient;
use callsheet_protocol::{Error, ErrorKind};

use super::Machine;
use super::graph::State;

/// A search gives up after this many tasks and actors.
const SEARCHED_MAX: usize = 100_000;

#[derive(Default)]
pub(super) struct Waits {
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

impl Machine {
    pub(super) fn wait_began(&mut self, peer: PeerId, token: u64, waiter: Ref, on: Ref) {
        if let Some(cycle) = self.path(on, waiter) {
            let names: Vec<_> = [waiter].into_iter().chain(cycle).map(|link| self.describe(link)).collect();
            let message = format!(
                "deadlock: {}; an actor runs one call at a time, so make one of these calls without waiting for it",
                names.join(" -> ")
            );
            return self
                .out
                .client(peer, ToClient::Deadlock { token, error: Error::new(ErrorKind::Deadlock, message) });
        }
        self.waits.by_token.insert((peer, token), waiter);
        self.waits.by_waiter.insert(waiter, Wait { on, peer, token });
        // A call does not lend its caller's slot, but the actor may be waiting for a task that needs that slot.
        let affected = match waiter {
            Ref::Task(_) => self.waits.by_waiter.range(waiter..=waiter),
            Ref::Actor(_) => self.waits.by_waiter.range(..),
        };
        for (waiter, wait) in affected {
            if matches!((waiter, wait.on), (Ref::Task(_), Ref::Actor(_))) && self.waits.leads_to_task(wait.on) {
                self.out.client(wait.peer, ToClient::Lend { token: wait.token });
            }
        }
    }

    /// The shortest chain of waits and unfinished inputs from `start` to `goal`, both included.
    fn path(&self, start: Ref, goal: Ref) -> Option<Vec<Ref>> {
        let mut reached_from = BTreeMap::from([(start, None)]);
        let mut frontier = VecDeque::from([start]);
        while let Some(link) = frontier.pop_front().filter(|_| reached_from.len() < SEARCHED_MAX) {
            if link == goal {
                let mut path: Vec<_> = std::iter::successors(Some(goal), |link| reached_from[link]).collect();
                path.reverse();
                return Some(path);
            }
            for next in self.awaited_by(link) {
                reached_from.entry(next).or_insert_with(|| {
                    frontier.push_back(next);
                    Some(link)
                });
            }
        }
        None
    }

    fn awaited_by(&self, waiter: Ref) -> Vec<Ref> {
        let Ref::Task(id) = waiter else { return self.waits.target_of(waiter).into_iter().collect() };
        match self.task_keys.get(&id).map(|&key| &self.tasks[key]) {
            Some(task) if matches!(task.state, State::Assigned(_)) => {
                self.waits.target_of(waiter).into_iter().collect()
            }
            Some(task) if task.state.is_active() => {
                task.inputs.iter().map(|&input| Ref::Task(self.tasks[input].id)).collect()
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn describe(&self, reference: Ref) -> String {
        match reference {
            Ref::Actor(actor) => self.describe_actor(actor),
            Ref::Task(id) => {
                self.task_keys.get(&id).map_or_else(|| format!("task {id}"), |&key| self.describe_task(key))
            }
        }
    }
}
