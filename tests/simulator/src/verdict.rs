//! Runs the cluster until it is at rest, and checks what must hold then.

use std::collections::BTreeSet;
use std::time::Duration;

use callsheet_protocol::ErrorKind;
use callsheet_protocol::messages::{Durability, ToScheduler};
use callsheet_protocol::status::ActorStatus;

use crate::world::World;

/// Far longer than any seed's work takes, so this catches both silence and work that goes round in circles.
const PATIENCE: Duration = Duration::from_secs(200);

impl World {
    pub fn settle(&mut self) {
        let deadline = self.net.now + PATIENCE;
        while !(self.step() && self.is_at_rest()) {
            let status = || self.scheduler.machine.as_ref().map(|machine| machine.status());
            assert!(self.net.now < deadline, "the cluster hangs: {:?}", status());
        }
    }

    fn is_at_rest(&self) -> bool {
        let Some(machine) = self.scheduler.machine.as_ref().filter(|_| self.net.is_quiet()) else { return false };
        let is_present = machine.unheard(false).is_empty() && self.scheduler.connections.keys().eq(self.peers.keys());
        is_present && self.book.groups.is_empty() && self.clients().all(|(_, client)| client.is_done()) && {
            let status = machine.status();
            let is_settled = |actor: &ActorStatus| match actor.state.as_str() {
                "alive" => actor.durability == Durability::Plain || actor.backup.is_some(),
                state => state == "dead" || actor.worker.is_none() && actor.durability == Durability::Plain,
            };
            status.tasks.waiting + status.tasks.queued + status.tasks.processing == 0
                && status.actors.iter().all(is_settled)
        }
    }

    pub fn check_stores(&self) {
        for (id, worker) in self.workers() {
            let (held, believed) = (worker.machine.results(), self.machine().results_on(id));
            assert_eq!(BTreeSet::from_iter(held), BTreeSet::from_iter(believed), "{id:?} and the scheduler disagree");
            assert!(worker.threads.is_empty(), "a task still runs on {id:?}");
        }
        assert!(self.machine().status().workers.iter().all(|worker| worker.assigned == 0), "a run was never answered");
    }

    pub fn dismiss_clients(&mut self) {
        let clients: Vec<_> = self.clients().map(|(id, _)| id).collect();
        clients.into_iter().for_each(|id| self.leave(id));
        let (survivor, _) = self.workers().next().expect("dead workers are replaced");
        self.named_actors.iter().for_each(|&actor| self.net.tell_scheduler(survivor, ToScheduler::Kill(actor)));
    }

    pub fn check_nothing_is_left(&self) {
        assert!(self.machine().is_empty(), "the scheduler leaks: {:?}", self.machine().status());
        for (id, worker) in self.workers() {
            assert!(worker.machine.is_empty() && worker.kinds.is_empty(), "{id:?} leaks");
            assert!(worker.hosting.actors.is_empty(), "{id:?} leaks an actor");
            // A snapshot that arrives just after an inventory stays until the next, if the order to drop it was lost.
            assert!(worker.hosting.backup_store.contents().is_empty() || worker.has_returned, "{id:?} leaks a backup");
        }
        for (id, _) in self.book.recipes.iter().enumerate().filter(|(_, recipe)| recipe.detached && !recipe.has_run) {
            let causes = [ErrorKind::Failed, ErrorKind::Cancelled, ErrorKind::Lost];
            let is_excused = self.book.has_lost_messages || causes.iter().any(|&cause| self.book.excuses(id, cause));
            assert!(is_excused, "detached recipe {id} never ran");
        }
    }
}
